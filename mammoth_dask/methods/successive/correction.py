"""The aggregate of Cressman and Barnes: it adds the weighted mean of the innovations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from ...functions.arguments import Fields
from ...geometry.rows import Rows, as_rows
from ...kernels.aggregate import Aggregated, AggregateWork, costs, point_bytes
from ...kernels.arrivals import Shared, shared
from ...kernels.block import Block, PointState
from ...kernels.transitions import Transitions, join
from ...kernels.work import BATCH_BYTES
from ...simd.jit import read_only
from .weighted_means import gathered_mean, scattered_mean


@dataclass(frozen=True)
class _AlongRows:
    """The transitions for a run of points on a lattice: a flat, rectilinear grid.

    The points are numbered row by row, and the run begins at the point `first`.
    """

    rows: Rows
    first: int
    transitions: Transitions

    def share(self, start: int, stop: int) -> "_AlongRows":
        """Narrow the run to its points from `start` to `stop`, and drop transitions that cannot reach them."""
        rows = self.rows
        sites = self.transitions.routes["site"]
        near = np.ones(len(sites), bool)
        ends = np.unravel_index([self.first + start, self.first + stop - 1], tuple(map(len, rows[:3])))
        for axis, (low, high), column, sign in zip(rows[:3], ends, rows.columns, rows.signs):
            along = sites[:, column] * sign
            reach = sites[:, -1] * 1.001
            near &= (along + reach >= axis[low]) & (along - reach <= axis[high])
            if low != high:  # the run spans several rows, so it includes the whole of every later axis
                break
        return _AlongRows(rows, self.first + start, self.transitions.take(np.flatnonzero(near)))


@dataclass(frozen=True)
class Correction:
    """The aggregate for the variable `name`. `decay` is 1/2L² for Barnes, and zero for Cressman."""

    name: str
    member: int | None
    """The position of the members among the variable's axes at one point."""
    decay: float
    creating: bool
    """Whether the variable is new, so that the mean is its value and not an increment."""
    rows: tuple[int, ...] | None
    """The grid's dimensions, outermost first, if it is a lattice. None for other grids, which need a search."""
    steady = True

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        """Return the work for one block, which is then done in batches of points."""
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
        batch_points = max(2**18, len(transitions) if in_sequence else 0)
        point_cost = max(BATCH_BYTES // batch_points, point_bytes(block))
        along = _AlongRows(as_rows(grid, self.rows), 0, transitions)
        state = block.at(reduce(np.add.outer, steps).ravel())
        return AggregateWork(self._along_rows, along, state, np.arange(0, (grid.size + 1) * point_cost, point_cost)), {}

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
        """Add each member's mean innovation to the state. A NaN mean leaves the point as it is."""
        view = state.views[self.name]
        stacked = np.stack(means, axis=1) if len(means) > 1 else means[0]
        new = by_member(stacked, 1 + view.ndim - len(state.shape), self.member)
        if not self.creating:
            old = state.read(self.name)
            new = np.where(np.isnan(new), old, old + new)
        return Aggregated(state.points, {self.name: new.astype(view.dtype, copy=False)})


def by_member(values: np.ndarray, ndim: int, member: int | None) -> np.ndarray:
    """Reshape values of shape (points, members) to broadcast against a variable with `ndim` axes, points first."""
    members = math.prod(values.shape[1:])
    return values.reshape(len(values), *(members if axis == member else 1 for axis in range(ndim - 1)))


def _columns(fields: Fields) -> list[np.ndarray]:
    """Return one array of innovations for each member, or a single array if there are no members."""
    innovations = fields["innovation"]
    return [read_only(innovations)] if innovations.ndim == 1 else list(map(read_only, innovations.T))
