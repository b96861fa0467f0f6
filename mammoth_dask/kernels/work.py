"""A task as an ordered range of observations or points, which can be cut between any two."""

from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np

from ..geometry.cover import PATCH

BATCH_BYTES = 2**23
"""About the most that one batch gathers. Larger ones leave the cache, and the allocator returns their pages."""

# glibc returns freed pages to the system until it has seen one large block freed. Without this, batches spend
# much of their time faulting the same pages in again, and threads wait for each other to do so.
np.empty(2**25 - 2**16, np.uint8)


class Work(Protocol):
    @property
    def cost(self) -> np.ndarray:
        """The estimated cost before each item, and lastly the total."""

    @property
    def ceiling(self) -> float:
        """The highest cost of a batch, which bounds its memory."""

    def run(self, start: int, stop: int) -> Any:
        """Do a range. The piece that results says itself where it belongs."""

    def bytes_to_move(self, start: int, stop: int, piece: Any) -> int:
        """The bytes of per-point transitions that would have travelled, had a part made this piece."""

    def share(self, start: int, stop: int) -> "Work":
        """A range as work of its own, holding only the data that it needs."""


def batch_bytes(per_point: bool, compiled: bool) -> int:
    """A compiled loop holds only one item's per-point transitions in the cache, so its batches can be larger."""
    return BATCH_BYTES * (3 if per_point and compiled else 1)


def cumulative(costs: np.ndarray) -> np.ndarray:
    total = np.zeros(len(costs) + 1, np.int64)
    np.cumsum(costs, out=total[1:])
    return total


def advance(work: Work, start: int, stop: int, budget: float) -> int:
    """Where a range from `start` ends if it is to cost at most `budget`. It has at least one item."""
    end = int(np.searchsorted(work.cost, work.cost[start] + int(budget), side="right")) - 1
    if end >= stop:
        return stop
    return end - end % PATCH if end - start > 4 * PATCH else max(end, start + 1)


def in_batches(work: Work, start: int = 0, stop: int | None = None) -> Iterator[Any]:
    """The driver for work that nobody will cut: batches as large as memory allows."""
    stop = len(work.cost) - 1 if stop is None else stop
    while start < stop:
        end = advance(work, start, stop, work.ceiling)
        yield work.run(start, end)
        start = end
