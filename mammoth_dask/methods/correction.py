"""The aggregate of Cressman and Barnes: it adds the weighted mean of the innovations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ..geometry.jit import read_only
from ..geometry.rows import Rows, as_rows
from ..kernels.aggregate import Aggregated, AggregateWork, costs, point_bytes
from ..kernels.arrivals import Shared, shared
from ..kernels.block import Block, PointState
from ..kernels.records import Fields
from ..kernels.transitions import Transitions, join
from ..kernels.work import BATCH_BYTES
from .weighted_means import gathered_mean, scattered_mean


@dataclass(frozen=True)
class _AlongRows:
    """The transitions at a lattice, whose points are taken row by row from the `first`."""

    rows: Rows
    first: int
    transitions: Transitions

    def share(self, start: int, stop: int) -> "_AlongRows":
        rows, sites = self.rows, self.transitions.routes["site"]
        near = np.ones(len(sites), bool)
        ends = np.unravel_index([self.first + start, self.first + stop - 1], tuple(map(len, rows[:3])))
        for axis, (low, high), column, sign in zip(rows[:3], ends, rows.columns, rows.signs):
            along, reach = sites[:, column] * sign, sites[:, -1] * 1.001
            near &= (along + reach >= axis[low]) & (along - reach <= axis[high])
            if low != high:
                break
        return _AlongRows(rows, self.first + start, self.transitions.take(np.flatnonzero(near)))


@dataclass(frozen=True)
class Correction:
    name: str
    member: int | None
    decay: float
    creating: bool
    """The variable is new, so the mean is its value."""
    rows: tuple[int, ...] | None
    """On a lattice, which needs no search, the order of its dimensions."""
    steady = True

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        grid = block.points.grid
        if self.rows is None:
            points, counts, arrivals = shared(incoming, grid)
            return AggregateWork(self._searching, arrivals, block.at(points), costs(8 * counts, block)), {}
        transitions = join(incoming)
        steps = [np.arange(grid.shape[dim]) * math.prod(grid.shape[dim + 1 :]) for dim in self.rows]
        # A batch's sums should stay in the cache, but each batch also looks at every transition. Observations that come
        # as neighbours, like a radar's gates, stay in the cache by themselves.
        jumps = np.abs(np.diff(transitions.routes["site"][:1000, :-2], axis=0, prepend=0)).max(axis=1)
        in_sequence = np.median(jumps) < grid.metric.radius
        each = max(BATCH_BYTES // max(2**18, len(transitions) * int(in_sequence)), point_bytes(block))
        along = _AlongRows(as_rows(grid, self.rows), 0, transitions)
        state = block.at(reduce(np.add.outer, steps).ravel())
        return AggregateWork(self._along_rows, along, state, np.arange(0, (grid.size + 1) * each, each)), {}

    def _searching(self, arrivals: Shared, state: PointState, start: int, stop: int) -> Aggregated:
        cover, fields = arrivals.search(start, stop)
        mean_of = partial(gathered_mean, cover.space, cover.points, cover.sites, cover.candidates)
        means = [mean_of(values, self.decay)[cover.covered] for values in _columns(fields)]
        return self._added(state.take(start + cover.covered), means)

    def _along_rows(self, along: _AlongRows, state: PointState, start: int, stop: int) -> Aggregated:
        span = along.rows, along.first + start, along.first + stop, along.transitions.routes["site"]
        means = [scattered_mean(*span, values, self.decay) for values in _columns(along.transitions.fields)]
        return self._added(state.take(slice(start, stop)), means)

    def _added(self, state: PointState, means: list[np.ndarray]) -> Aggregated:
        view = state.views[self.name]
        new = by_member(
            np.stack(means, axis=1) if len(means) > 1 else means[0], 1 + view.ndim - len(state.shape), self.member
        )
        if not self.creating:
            old = state.read(self.name)
            new = np.where(np.isnan(new), old, old + new)
        return Aggregated(state.points, {self.name: new.astype(view.dtype, copy=False)})


def by_member(values: np.ndarray, ndim: int, member: int | None) -> np.ndarray:
    """Values by point and member, shaped to broadcast against a variable's at those points."""
    return values.reshape(
        len(values), *(math.prod(values.shape[1:]) if axis == member else 1 for axis in range(ndim - 1))
    )


def _columns(fields: Fields) -> list[np.ndarray]:
    """The innovations of each member."""
    innovations = fields["innovation"]
    return [read_only(innovations)] if innovations.ndim == 1 else list(map(read_only, innovations.T))
