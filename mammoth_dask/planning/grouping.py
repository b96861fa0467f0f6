"""Sort the rows of a table by their home block."""

import numpy as np

from ..kernels.work import cumulative
from ..simd.jit import kernel


class Grouping:
    """The rows of a table, grouped by block. `blocks` gives each row's block, and `spans` each block's rows."""

    def __init__(self, blocks: np.ndarray, count: int) -> None:
        self.blocks = blocks
        self.counts = np.bincount(blocks, minlength=count)
        starts = cumulative(self.counts)
        self.spans = {}
        for block in np.flatnonzero(self.counts).tolist():
            self.spans[block] = slice(int(starts[block]), int(starts[block + 1]))
        self._slots = _slots(blocks, starts) if len(self.spans) > 1 else None

    def arranged(self, values: np.ndarray, axis: int = 0) -> np.ndarray:
        """Return the values sorted by block, and in input order within a block. With one block they are not copied.

        They are moved in one pass, since picking out each block's own would miss the cache at every row.
        """
        if self._slots is None:
            return values
        arranged = np.empty(values.shape, values.dtype)
        parts = zip(values, arranged) if axis else [(values, arranged)]
        for source, target in parts:
            _rows(target)[self._slots] = _rows(np.ascontiguousarray(source))
        return arranged


def places_by_block(blocks: np.ndarray) -> dict[int, np.ndarray]:
    """Return the places at which each block appears in the array, in order."""
    order = np.argsort(blocks, kind="stable")
    counts = np.bincount(blocks)
    starts = cumulative(counts).tolist()
    return {block: order[starts[block] : starts[block + 1]] for block in np.flatnonzero(counts).tolist()}


def _rows(values: np.ndarray) -> np.ndarray:
    """Return a view in which each row is one item, which NumPy moves far faster."""
    if values.ndim == 1 or values.dtype.hasobject or not values.size:
        return values
    return values.reshape(len(values), -1).view(f"V{values[0].nbytes}")[:, 0]


@kernel
def _slots(blocks: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Return the place of each row in the sorted order."""
    slots = np.empty(len(blocks), np.int64)
    cursors = starts.copy()
    for row, block in enumerate(blocks):
        slots[row] = cursors[block]
        cursors[block] += 1
    return slots
