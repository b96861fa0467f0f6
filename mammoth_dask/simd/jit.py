"""How the package's own loops are compiled."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from .cache import ForgivingCache


def kernel(function: Callable[..., Any]) -> Any:
    """Make a function a kernel: it is compiled on first use, cached on disk, and runs without the GIL."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    compiled._cache = ForgivingCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Make a function a step that is compiled into kernels. It must allocate nothing: it counts no references."""
    return njit(error_model="numpy", forceinline=True, _nrt=False)(function)  # type: ignore[call-overload]


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous, read-only view. Numba would compile a kernel once more for a writable array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
