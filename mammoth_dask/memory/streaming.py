"""Write wide per-point transitions straight to memory, past the cache.

They are far larger than the cache, and are not read until their aggregate runs. An ordinary store would first fetch
each cache line that it is about to overwrite, which takes more than half of the time of a copy.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..simd.jit import kernel
from ..simd.lanes import ALL, WIDTH, address, at_most, load_at

_LINE_BYTES = 64


def is_wide(transitions: Any) -> bool:
    """True for an array of float64 transitions that each fill at least a cache line."""
    is_floats = isinstance(transitions, np.ndarray) and transitions.dtype == np.float64 and transitions.ndim > 1
    return is_floats and transitions[:1].nbytes >= _LINE_BYTES


@kernel
def copy_past_cache(source: np.ndarray, target: np.ndarray) -> bool:
    """Copy between two contiguous float64 vectors of the same length. Return whether any value is NaN."""
    # Only whole cache lines can skip the cache. The values before the first and after the last are copied as usual.
    first = min(-int(np.int64(target.ctypes.data)) % _LINE_BYTES // target.itemsize, len(source))
    last = first + (len(source) - first) // WIDTH * WIDTH
    numbers = ALL  # a bit for each lane that has not held a NaN
    for index in range(first, last, WIDTH):
        values = load_at(source, index)
        numbers &= at_most(values, values)
        _store_past_cache(target, index, values)
    has_nan = numbers != ALL
    for start, stop in ((0, first), (last, len(source))):
        for index in range(start, stop):
            target[index] = source[index]
            has_nan |= source[index] != source[index]
    _finish_stores()
    return has_nan


@intrinsic
def _store_past_cache(typing: Any, array: Any, index: Any, values: Any) -> Any:
    """Store eight values at a flat index, which must be the start of a cache line."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        store = builder.store(args[2], address(context, builder, array, *args[:2]), align=_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([cgutils.int32_t(1)]))

    return types.none(array, types.int64, values), emit


@intrinsic
def _finish_stores(typing: Any) -> Any:
    """Wait until other threads can see the stores that skipped the cache, which are not ordered like the rest."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), emit
