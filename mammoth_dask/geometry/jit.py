"""How the package's own loops are compiled."""

from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
import xxhash
from numba import njit
from numba.core.caching import FunctionCache

# Numba's cache watches only a kernel's own file. These are the files whose helpers other files compile in.
_SOURCES = (files(__package__) / name for name in ("lanes.py", "tiles.py", "metric.py", "rows.py", "jit.py"))
_HELPERS = xxhash.xxh64_hexdigest(b"".join(source.read_bytes() for source in _SOURCES))


class _Cache(FunctionCache):
    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), _HELPERS)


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
