"""The output that every built-in method can add: the number of observations that are used at each point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..functions.arguments import Fields
from ..geometry.cover import PATCH, Cover
from ..kernels.aggregate import Aggregate, AggregateWork
from ..kernels.block import Block
from ..kernels.transitions import Transitions
from ..planning.schedule import Use

COUNT = "observation_count"

_POINTS = 16 * PATCH
"""Searched at a time."""


def counting(use: Use, most: int | None = None) -> Use:
    """Return the same use with one more output, the count of observations at each point."""
    outputs = {**use.outputs, COUNT: np.dtype(np.int64)}
    return replace(use, aggregate=_Counting(use.aggregate, most), outputs=outputs, searches=True)


@dataclass(frozen=True)
class _Counting:
    inner: Aggregate | None
    most: int | None

    @property
    def steady(self) -> bool:
        return self.inner is None or self.inner.steady

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork | None, Fields]:
        grid = block.points.grid
        sites = np.concatenate([each.routes["site"] for each in incoming])
        points, positions = grid.walk()
        counts = np.empty(grid.size, np.int64)
        for start in range(0, grid.size, _POINTS):
            part = slice(start, start + _POINTS)
            padded = Cover(grid.metric.space, positions[:, part], sites).counts()
            counts[points[part]] = padded[: len(points[part])]

        work, filled = self.inner.begin(block, incoming) if self.inner else (None, {})
        return work, filled | {COUNT: counts.clip(max=self.most or len(sites)).reshape(grid.shape)}
