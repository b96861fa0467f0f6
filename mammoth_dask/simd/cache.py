"""Keeping compiled kernels on disk. Where the disk fails, they are compiled in memory, with one warning."""

import pickle
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import xxhash
from numba.core.caching import FunctionCache, NullCache
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

_INTRINSICS = {str(files(__package__) / name) for name in ("lanes.py", "tiles.py", "jit.py")}
"""The files that any kernel may depend on without calling a compiled function in them."""

_has_warned = False


class ForgivingCache(NullCache):
    """The cache of one kernel. It touches the disk only when that kernel is first needed, and never raises."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def on_disk(self) -> "_CheckedCache":
        return _CheckedCache(self.function)  # it raises if no folder is writable

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return self.on_disk.load_overload(signature, context)
        except Exception as error:  # unpickling a damaged file can raise anything
            with suppress(Exception):
                self.on_disk.flush()  # an empty index lets this compilation mend the cache
            _warn_once(error)
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            self.on_disk.save_overload(signature, compiled)
        except Exception as error:
            _warn_once(error)


class _CheckedCache(FunctionCache):
    """Numba's cache, made to notice two more things: a change to any file compiled into a kernel, and wrong code.

    Numba writes the index before the code. After a full disk, or a race between two processes, the index can
    therefore point to other code. So the code is stored with a checksum of itself and of its key.
    """

    def _index_key(self, signature: Any, codegen: Any) -> str:
        """Return text, since an index that held our types could not be read after one of them is renamed."""
        paths = sorted(_INTRINSICS | _files_of(self._py_func))
        sources = b"".join(Path(path).read_bytes() for path in paths)
        _, *machine_and_bytecode = super()._index_key(signature, codegen)
        return repr((str(signature), machine_and_bytecode, xxhash.xxh64_hexdigest(sources)))

    def _load_overload(self, signature: Any, context: Any) -> Any:
        key = self._index_key(signature, context.codegen())
        stored = self._cache_file.load(key)
        if stored is None or stored[0] != key:
            return None
        _, checksum, code = stored
        if checksum != xxhash.xxh64_hexdigest(code):
            raise ValueError(f"the compiled code of {self._py_func.__name__} is damaged")
        return self._impl.rebuild(context, pickle.loads(code))

    def _save_overload(self, signature: Any, compiled: Any) -> None:
        if self._impl.check_cachable(compiled):
            self._impl.locator.ensure_cache_path()
            key = self._index_key(signature, compiled.codegen)
            code = dumps(self._impl.reduce(compiled))
            self._cache_file.save(key, (key, xxhash.xxh64_hexdigest(code), code))


def _files_of(function: Any) -> set[str]:
    """Return the source files of a function and of all the compiled functions that it calls."""
    paths = {function.__code__.co_filename}
    for name in function.__code__.co_names:
        used = function.__globals__.get(name)
        if isinstance(used, Dispatcher) and used.py_func is not function:
            paths |= _files_of(used.py_func)
    return paths


def _warn_once(error: Exception) -> None:
    global _has_warned
    if not _has_warned:
        _has_warned = True
        warnings.warn(
            f"Numba's cache could not be used ({type(error).__name__}: {error}), so kernels are compiled in memory. "
            "Results are the same. If this happens again, set NUMBA_CACHE_DIR to a writable folder with free space",
            stacklevel=1,
        )
