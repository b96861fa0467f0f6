"""The work of a task, as a row of items (observations or points) that can be cut between any two."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ..geometry.cover import PATCH, TILE

BATCH_BYTES = 2**23
"""About the most that one batch gathers. Larger ones leave the cache, and the allocator returns their pages."""

# glibc returns freed pages to the system until it has seen one large block freed. Without this, batches spend
# much of their time faulting the same pages in again, and threads wait for each other to do so.
np.empty(2**25 - 2**16, np.uint8)


class Work(Protocol):
    """What a trigger or an aggregate task has to do. The runtime does it in batches, and may split it."""

    @property
    def cost(self) -> np.ndarray:
        """The estimated cost of all items before each one, followed by the total."""

    @property
    def ceiling(self) -> float:
        """The highest cost of a batch, which bounds its memory."""

    def run(self, start: int, stop: int) -> Any:
        """Do the items from `start` to `stop`, and return the result, which is called a piece."""

    def bytes_to_move(self, start: int, stop: int, piece: Any) -> int:
        """Return the bytes of per-point transitions that would have travelled if another worker had made this piece."""

    def share(self, start: int, stop: int) -> "Work":
        """Return a range of the items as work of its own, which holds only the data that it needs."""


def batch_bytes(streamed: bool, transitions: float, rest: float) -> float:
    """Return about the most bytes that one batch should handle, given those of its `transitions` and the `rest`.

    Only the ratio of those two matters. Per-point transitions in a compiled loop are `streamed`: only one item's are in
    the cache at a time, so they count for little and the batch can be larger.
    """
    if not streamed:
        return BATCH_BYTES
    in_cache = transitions / 8 + rest
    return 3 * BATCH_BYTES * (transitions + rest) / in_cache


def cumulative(costs: np.ndarray) -> np.ndarray:
    """Return the running total of some costs, starting with zero."""
    total = np.zeros(len(costs) + 1, np.int64)
    np.cumsum(costs, out=total[1:])
    return total


def advance(work: Work, start: int, stop: int, budget: float) -> int:
    """Return the end of a batch that begins at `start` and costs at most `budget`. It has at least one item."""
    end = int(np.searchsorted(work.cost, work.cost[start] + int(budget), side="right")) - 1
    if end >= stop:
        return stop
    if end - start > 4 * PATCH:  # end with a whole patch, so that the next batch's search has compact boxes
        return end - end % PATCH
    if end - start > 2 * TILE:  # or with a whole tile, so that vectors are full and begin on cache lines
        return end - end % TILE
    return max(end, start + 1)


def in_batches(work: Work, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """Do work that nobody will split, in batches as large as memory allows, and yield the pieces."""
    if stop is None:
        stop = len(work.cost) - 1
    while start < stop:
        end = advance(work, start, stop, work.ceiling)
        yield work.run(start, end)
        start = end
