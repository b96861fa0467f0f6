"""How the package's own loops are compiled."""

import gc
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from numba import njit
from numba.core.compiler import Compiler
from numba.core.registry import CPUDispatcher

from .cache import ForgivingCache

_OBJECTS_A_COLLECTION = 200_000


class _Compiler(Compiler):
    """Numba's compiler, with fewer garbage collections. Each would look through all that Dask and xarray have made."""

    def compile_extra(self, func: Callable[..., Any]) -> Any:
        usual = gc.get_threshold()
        if usual[0]:  # zero means that collections are off
            gc.set_threshold(max(usual[0], _OBJECTS_A_COLLECTION), *usual[1:])
        try:
            return super().compile_extra(func)
        finally:
            gc.set_threshold(*usual)


class _Helper(CPUDispatcher):
    """A function that has no entry for Python, which would take as long to compile as the function itself."""

    def __call__(self, *arguments: Any, **keywords: Any) -> NoReturn:
        raise TypeError(f"{self.py_func.__name__} is a helper, which only compiled code can call: make it a kernel")


def kernel(function: Callable[..., Any]) -> Any:
    """Make a function a kernel: it is compiled on first use, cached on disk, and runs without the GIL."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    compiled: Any = njit(pipeline_class=_Compiler, **options)(function)  # type: ignore[call-overload]
    compiled._cache = ForgivingCache(function)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Make a function a step that is compiled into kernels. It must allocate nothing: it counts no references."""
    options = {"error_model": "numpy", "forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    compiled = njit(_nrt=False, **options)(function)  # type: ignore[call-overload]
    if type(compiled) is CPUDispatcher:  # it stays a plain function if Numba is switched off
        compiled.__class__ = _Helper
    return compiled


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a contiguous, read-only view. Numba would compile a kernel once more for a writable array."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
