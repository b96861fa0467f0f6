"""Finding a kernel's compiled code, so that it is compiled as seldom as possible.

It is sought on disk, then from a process that is compiling `ahead`, and then on a cluster's `Shelf`. Where the disk
fails, kernels are compiled in memory, with one warning.
"""

import logging
import pickle
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, Protocol

import llvmlite
import numba
import numpy as np
import xxhash
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps

from ..version import __version__
from . import ahead

logger = logging.getLogger(__name__)

_INTRINSICS = {str(files(__package__) / name) for name in ("lanes.py", "tiles.py", "jit.py")}
"""The files that any kernel may depend on without calling a compiled function in them."""

_has_warned = False
_has_announced = False
_has_failed_to_save = False


class Shelf(Protocol):
    """A place where the workers of a cluster leave compiled code for each other."""

    def take(self, name: str) -> bytes | None:
        """Return the code of this name, waiting if another worker is making it. None means that this one must."""

    def put(self, name: str, code: bytes | None) -> None:
        """Leave the code of this name. None says that it cannot be shared."""


def _no_shelf() -> Shelf | None:
    return None


find_shelf: Callable[[], Shelf | None] = _no_shelf
"""Returns the shelf of the cluster for which this thread is working, if any. The runtime replaces it on workers."""


def announce() -> None:
    """Say, once in a process, why a call is slow."""
    global _has_announced
    if not _has_announced:
        _has_announced = True
        logger.warning("mammoth_dask is compiling its kernels, which can take a minute. Later runs will reuse them.")


def has_failed() -> bool:
    """Return whether a kernel that this process compiled could not be kept on disk."""
    return _has_failed_to_save


class ForgivingCache(NullCache):
    """The cache of one kernel. It touches the disk only when that kernel is first needed, and never raises."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    @cached_property
    def on_disk(self) -> "_CheckedCache":
        return _CheckedCache(self.function)  # it raises if no folder is writable

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = self._from_disk(signature, context)
        if compiled is not None:
            return compiled

        shelf = find_shelf()
        if shelf:
            return self._from_shelf(shelf, signature, context)
        announce()
        return self._from_another_process(signature, context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        self._to_disk(signature, compiled)
        shelf = find_shelf()
        if shelf:
            with suppress(Exception):  # the other workers then compile it themselves
                code = None if compiled.library.has_dynamic_globals else dumps(compiled._reduce())
                shelf.put(shelf_name(self.function, signature, compiled.codegen), code)

    def _from_disk(self, signature: Any, context: Any) -> Any:
        try:
            return self.on_disk.load_overload(signature, context)
        except Exception as error:  # unpickling a damaged file can raise anything
            with suppress(Exception):
                self.on_disk.flush()  # an empty index lets this compilation mend the cache
            _warn_once(error)
            return None

    def _to_disk(self, signature: Any, compiled: Any) -> None:
        global _has_failed_to_save
        try:
            self.on_disk.save_overload(signature, compiled)
        except Exception as error:
            _has_failed_to_save = True
            _warn_once(error)

    def _from_another_process(self, signature: Any, context: Any) -> Any:
        if _has_warned:  # the disk is of no use
            return None
        ahead.begin(self.function)
        for _ in ahead.chances(self.function):
            compiled = self._from_disk(signature, context)
            if compiled is not None:
                return compiled
        return None

    def _from_shelf(self, shelf: Shelf, signature: Any, context: Any) -> Any:
        try:
            code = shelf.take(shelf_name(self.function, signature, context.codegen()))
            if code is None:
                return None
            context.refresh()
            payload = pickle.loads(code)
            compiled = CompileResult._rebuild(context, *payload)
        except Exception:  # the shelf changes only speed
            logger.debug("compiled code could not be taken from the cluster", exc_info=True)
            return None
        with suppress(Exception):  # a disk that fails has been warned of already
            self.on_disk.save_code(signature, context.codegen(), code)
        return compiled


class _CheckedCache(FunctionCache):
    """Numba's cache, made to notice two more things: a change to any file compiled into a kernel, and wrong code.

    Numba writes the index before the code. After a full disk, or a race between two processes, the index can
    therefore point to other code. So the code is stored with a checksum of itself and of its key.
    """

    def _index_key(self, signature: Any, codegen: Any) -> str:
        """Return text, since an index that held our types could not be read after one of them is renamed."""
        _, *machine_and_bytecode = super()._index_key(signature, codegen)
        return repr((str(signature), machine_and_bytecode, _digest_of_sources(self._py_func)))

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
            self.save_code(signature, compiled.codegen, dumps(self._impl.reduce(compiled)))

    def save_code(self, signature: Any, codegen: Any, code: bytes) -> None:
        """Store compiled code that is already pickled."""
        self._impl.locator.ensure_cache_path()
        key = self._index_key(signature, codegen)
        self._cache_file.save(key, (key, xxhash.xxh64_hexdigest(code), code))


def shelf_name(function: Callable[..., Any], signature: Any, codegen: Any) -> str:
    """Return a name that two processes share only if each can run the other's code for this kernel."""
    kernel = (function.__module__, function.__qualname__, str(signature), _digest_of_sources(function))
    processor = codegen.magic_tuple()  # the system, the processor's model and its instructions
    software = (__version__, sys.version, numba.__version__, llvmlite.__version__, np.__version__)
    options = (str(numba.config.OPT), numba.config.BOUNDSCHECK)
    return f"{function.__qualname__}-{xxhash.xxh3_128_hexdigest(repr((kernel, processor, software, options)).encode())}"


def _digest_of_sources(function: Callable[..., Any]) -> str:
    paths = sorted(_INTRINSICS | _files_of(function))
    return xxhash.xxh64_hexdigest(b"".join(Path(path).read_bytes() for path in paths))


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
