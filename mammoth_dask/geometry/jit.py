"""How the package's own loops are compiled."""

from collections.abc import Callable
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from numba import njit
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher

_INTRINSICS = {str(files(__package__) / name) for name in ("lanes.py", "tiles.py", "jit.py")}


class _Cache(FunctionCache):
    """Numba's cache watches only a kernel's own file. This one also watches those of all that is compiled into it."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        sources = b"".join(Path(name).read_bytes() for name in sorted(_INTRINSICS | _files_of(self._py_func)))
        return (*super()._index_key(signature, codegen), xxhash.xxh64_hexdigest(sources))


def _files_of(function: Any) -> set[str]:
    used = (function.__globals__.get(name) for name in function.__code__.co_names)
    called = (each.py_func for each in used if isinstance(each, Dispatcher) and each.py_func is not function)
    return {function.__code__.co_filename}.union(*map(_files_of, called))


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, keep the result on disk, and run without the GIL."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    compiled._cache = _Cache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A step of a kernel, compiled into it. It allocates nothing, so it need not count references."""
    return njit(error_model="numpy", forceinline=True, _nrt=False)(function)  # type: ignore[call-overload]


def read_only(array: np.ndarray) -> np.ndarray:
    """Some inputs are read-only. Passing all so leaves a kernel one type to compile for, and needs no copy."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
