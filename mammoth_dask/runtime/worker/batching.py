"""Choosing the size of a task's batches, so that it can report its progress and be split between any two."""

from typing import NamedTuple

from ...kernels.work import Work

_BATCH_SECONDS = 0.05
"""How long a batch should take, unless the task need not report soon."""


class _Limits(NamedTuple):
    """The first and the largest batch, as shares of all the work, and the factor by which a batch may grow."""

    first: float
    largest: float
    growth: float


_STEADY = _Limits(first=1 / 32, largest=1, growth=32)
_UNSTEADY = _Limits(first=1 / 256, largest=1 / 8, growth=4)
"""Where cost is only a guess, no batch takes so much that a slow stretch could not be shared."""


class Pacer:
    """Learns from each batch how fast the work goes. The time of `steady` work follows its cost."""

    def __init__(self, work: Work, steady: bool) -> None:
        limits = _STEADY if steady else _UNSTEADY
        total = work.cost[-1]
        first = total * limits.first
        self.growth = limits.growth
        self.largest = min(total * limits.largest, work.ceiling)
        # Smaller batches of steady work would gain nothing, and one with a fixed cost would shrink without end.
        self.smallest = first if steady else 0

        self.budget = min(first, self.largest)
        """The cost of the next batch."""
        self.pace = 0.0
        """The seconds that the last batch took for each unit of cost."""
        self.previous_pace = 0.0

    def note_batch(self, cost: float, seconds: float, quiet_seconds: float) -> None:
        """Set the next budget. For `quiet_seconds` the task need not report, so its batches can be longer."""
        self.previous_pace = self.pace
        self.pace = max(seconds, 1e-6) / cost

        wanted_seconds = max(_BATCH_SECONDS, quiet_seconds / 4)
        wanted = min(wanted_seconds / self.pace, self.growth * cost)
        self.budget = min(max(wanted, self.smallest), self.largest)

    def seconds_for(self, cost: float) -> float:
        """Estimate the time of some work. This is 0 until two batches are done, since one may hold a compilation."""
        return float(min(self.pace, self.previous_pace) * cost)
