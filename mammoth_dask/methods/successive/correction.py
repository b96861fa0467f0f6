"""The aggregate of Cressman and Barnes: it adds the weighted mean of the innovations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...geometry.cover import Pairs
from ...geometry.rows import Rows, as_rows
from ...geometry.space import Space
from ...kernels.aggregate import Aggregated, AggregateWork, costs, point_bytes
from ...kernels.arrivals import Shared, shared
from ...kernels.block import Block, PointState
from ...kernels.transitions import Transitions, join
from ...kernels.work import BATCH_BYTES
from ...simd.jit import read_only
from ..correcting import by_member, clipped
from ..keywords import Limits
from ..observing.buddies import others
from ..observing.priors import mean_of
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
        shape = tuple(map(len, rows[:3]))
        ends = np.unravel_index([self.first + start, self.first + stop - 1], shape)
        for axis, (low, high), column, sign in zip(rows[:3], ends, rows.columns, rows.signs):
            along = sites[:, column] * sign
            reach = sites[:, -1] * 1.001
            near &= (along + reach >= axis[low]) & (along - reach <= axis[high])
            if low != high:  # the run spans several rows, so it includes the whole of every later axis
                break
        return _AlongRows(rows, self.first + start, self.transitions.take(np.flatnonzero(near)))


class Weights(NamedTuple):
    """How a mean is weighted. `most` is `max_observations`."""

    decay: float
    """1/2L² for Barnes, and zero for Cressman."""
    most: int | None

    def means(self, pairs: Pairs, values: np.ndarray) -> np.ndarray:
        """Return each point's weighted mean from a list of its pairs, or NaN where all weights are zero."""
        if self.decay:
            weights = np.exp(-self.decay * pairs.distance**2)
        else:
            squared = pairs.scaled_distance**2
            weights = np.where(squared <= 1 - 1e-12, (1 - squared) / (1 + squared), 0)

        count = len(pairs.starts) - 1
        point = np.repeat(np.arange(count), np.diff(pairs.starts))
        totals = np.bincount(point, weights, count)
        return np.bincount(point, weights * values[pairs.index], count) / np.where(totals > 0, totals, np.nan)


@dataclass(frozen=True)
class Correction:
    """The aggregate for the variable `name`."""

    name: str
    member: int | None
    """The position of the members among the variable's axes at one point."""
    weights: Weights
    limits: Limits
    is_creating: bool
    """Whether the variable is new, so that the mean is its value and not an increment."""
    row_order: tuple[int, ...] | None
    """The grid's dimensions, outermost first, if it is a lattice. None for other grids, which need a search."""

    steady = True

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        """Return the work for one block, which is then done in batches of points."""
        grid = block.points.grid
        if self.row_order is None:
            points, counts, arrivals = shared(incoming, grid)
            return AggregateWork(self._searching, arrivals, block.at(points), costs(8 * counts, block)), {}

        transitions = join(incoming)
        point_cost = max(BATCH_BYTES // _batch_points(transitions, grid.metric.radius), point_bytes(block))
        cost = np.arange(0, (grid.size + 1) * point_cost, point_cost)
        steps = [np.arange(grid.shape[dim]) * math.prod(grid.shape[dim + 1 :]) for dim in self.row_order]
        state = block.at(reduce(np.add.outer, steps).ravel())
        along = _AlongRows(as_rows(grid, self.row_order), 0, transitions)
        return AggregateWork(self._along_rows, along, state, cost), {}

    def _searching(self, arrivals: Shared, state: PointState, start: int, stop: int) -> Aggregated:
        cover, fields = arrivals.search(start, stop, self.weights.most)
        if self.weights.most:
            means = [self.weights.means(cover.pairs, values) for values in _columns(fields)]
        else:
            means_of = partial(gathered_mean, cover.space, cover.points, cover.sites, cover.candidates)
            means = [means_of(values, self.weights.decay)[cover.covered] for values in _columns(fields)]
        return self._added(state.take(start + cover.covered), means)

    def _along_rows(self, along: _AlongRows, state: PointState, start: int, stop: int) -> Aggregated:
        sites = along.transitions.routes["site"]
        means_of = partial(scattered_mean, along.rows, along.first + start, along.first + stop, sites)
        means = [means_of(values, self.weights.decay) for values in _columns(along.transitions.fields)]
        return self._added(state.take(slice(start, stop)), means)

    def _added(self, state: PointState, means: list[np.ndarray]) -> Aggregated:
        """Add each member's mean innovation to the state. A NaN mean leaves the point as it is."""
        view = state.views[self.name]
        stacked = np.stack(means, axis=1) if len(means) > 1 else means[0]
        steps = by_member(stacked, 1 + view.ndim - len(state.shape), self.member)
        if self.is_creating:
            new = clipped(steps, self.limits)
        else:
            old = state.read(self.name)
            new = np.where(np.isnan(steps), old, clipped(old + steps, self.limits))
        return Aggregated(state.points, {self.name: new.astype(view.dtype, copy=False)})


def _batch_points(transitions: Transitions, radius: float) -> int:
    """Choose the points of a batch. Its sums should stay in the cache, but each batch also looks at every transition.

    Observations that come as neighbours, like a radar's gates, stay in the cache by themselves.
    """
    jumps = np.abs(np.diff(transitions.routes["site"][:1000, :-2], axis=0, prepend=0)).max(axis=1)
    are_in_sequence = np.median(jumps) < radius
    return max(2**18, len(transitions)) if are_in_sequence else 2**18


def _columns(fields: Fields) -> list[np.ndarray]:
    """Return one array of innovations for each member, or a single array if there are no members."""
    innovations = fields["innovation"]
    return [read_only(innovations)] if innovations.ndim == 1 else list(map(read_only, innovations.T))


@dataclass(frozen=True)
class MeanOfOthers:
    """Estimates each row as its prior plus the weighted mean of the other rows' innovations."""

    space: Space
    weights: Weights
    limits: Limits
    is_creating: bool

    @property
    def columns(self) -> tuple[str, ...]:
        return ("estimate",) if self.is_creating else ("prior", "estimate")

    def fields(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        return {"mean innovation": obs.value if self.is_creating else obs.value - mean_of(priors)}

    def estimates(self, transitions: Transitions, priors: np.ndarray, usable: np.ndarray) -> Fields:
        sites = transitions.routes["site"]
        steps = np.full(len(sites), np.nan)
        for rows, pairs in others(self.space, sites, np.arange(len(sites)), usable, self.weights.most):
            steps[rows] = self.weights.means(pairs, transitions.fields["mean innovation"])
        if self.is_creating:
            return {"estimate": clipped(steps, self.limits)}
        means = mean_of(priors)
        return {"prior": means, "estimate": np.where(np.isnan(steps), means, clipped(means + steps, self.limits))}
