"""Read rows that lie in many arrays, without joining the arrays first.

Per-point transitions are far larger than the cache, so each copy of them costs about as much as using them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from ..simd.jit import kernel
from ..simd.lanes import prefetch
from .slabs import room


@dataclass(frozen=True)
class Column:
    """One field of several groups of transitions.

    It holds their arrays, so that the addresses in `origins` stay valid. It is never pickled.
    """

    arrays: Sequence[np.ndarray]
    origins: np.ndarray

    @classmethod
    def of(cls, arrays: Sequence[np.ndarray]) -> "Column":
        dtype = np.result_type(*{array.dtype for array in arrays})
        arrays = [np.ascontiguousarray(array, dtype) for array in arrays]
        return cls(arrays, np.array([array.ctypes.data for array in arrays], np.int64))

    def at(self, groups: np.ndarray, rows: np.ndarray) -> "Scattered":
        """Return the given row of each given group. The rows must exist, since nothing checks them."""
        row_bytes = np.int64(self.arrays[0][:1].nbytes)
        return Scattered(self, self.origins.take(groups) + rows * row_bytes)

    def room(self, count: int) -> np.ndarray:
        """Allocate an array for `count` rows."""
        return room((count, *self.arrays[0].shape[1:]), self.arrays[0].dtype)


@dataclass(frozen=True)
class Scattered:
    """Some rows of a column, by their addresses in memory."""

    column: Column
    addresses: np.ndarray

    def __getitem__(self, span: slice) -> np.ndarray:
        """Copy a range of the rows into one array."""
        addresses = self.addresses[span]
        values = self.column.room(len(addresses))
        fetch(addresses, values.ctypes.data, values[:1].nbytes)
        return values


@kernel
def fetch(addresses: np.ndarray, target: int, size: int) -> None:
    """Copy `size` bytes from each address, one after another, to the address `target`."""
    if size == 8:  # as a constant, it needs no call
        for entry in range(len(addresses)):
            _copy_bytes(target + 8 * entry, addresses[entry], 8)
        return

    for entry in range(len(addresses)):
        if entry + 4 < len(addresses):  # ask early for the first cache lines of a later row
            for offset in range(0, min(size, 512), 64):
                prefetch(addresses[entry + 4] + offset)
        _copy_bytes(target + size * entry, addresses[entry], size)


@intrinsic
def _copy_bytes(typing: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        target_pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        source_pointer = builder.inttoptr(args[1], cgutils.voidptr_t)
        cgutils.raw_memcpy(builder, target_pointer, source_pointer, args[2], itemsize=1)

    return types.none(types.int64, types.int64, types.int64), emit
