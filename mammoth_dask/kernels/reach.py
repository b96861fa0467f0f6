"""Find the points that each observation covers, for a trigger that sends each point its own transition."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Argument, Fields, Lazy
from ..geometry.boxes import bound, candidates
from ..geometry.cover import Cover, workload
from ..geometry.curve import scattered_order
from ..geometry.grid import Grid
from ..geometry.metric import Metric
from ..geometry.space import Space, clear_traces, covers, ellipse_distances
from .state import Window
from .transitions import POINT_BITS
from .work import cumulative


class Neighbour(NamedTuple):
    """A block that a trigger's observations may reach. The trigger's own block is one of them."""

    number: int
    grid: Grid
    window: Window
    valid: np.ndarray | None
    """With a mask, the points that can change, as an array that broadcasts against the block."""


class Reach(NamedTuple):
    """The covered points of a batch of observations.

    `reaching` marks the observations that cover a valid point. The `i`th of those has the entries
    `starts[i]:starts[i + 1]`. `argument` is what the trigger sees as `reach`, and `routes` says where each transition
    goes.
    """

    reaching: np.ndarray
    starts: np.ndarray
    argument: Argument
    routes: Fields


@dataclass(frozen=True)
class Surroundings:
    """The points near some observations, in the C order of the whole grid, so that no block shows in `reach`.

    They are held as sites that reach as far as any observation: the search then finds the points of each of those.
    """

    metric: Metric
    points: np.ndarray
    targets: np.ndarray

    @classmethod
    def of(cls, neighbours: Sequence[Neighbour], sites: np.ndarray) -> "Surroundings":
        metric = neighbours[0].grid.metric
        cutoffs = metric.endless_cutoffs(sites)
        points = []
        targets = []
        order = []
        for number, grid, window, valid in neighbours:
            block = metric.sites(grid.coordinates, cutoffs=cutoffs)
            near = _near(metric, block, sites)
            if valid is not None:
                near = near[np.broadcast_to(valid, window.shape)[np.unravel_index(near, window.shape)]]
            points.append(block[near])
            targets.append((number << POINT_BITS) + near)
            order.append(window.to_grid(near))
        rank = np.argsort(np.concatenate(order), kind="stable")
        return cls(metric, np.concatenate(points)[rank], np.concatenate(targets)[rank])

    def near(self, sites: np.ndarray) -> "Surroundings":
        near = _near(self.metric, self.points, sites)
        return Surroundings(self.metric, self.points[near], self.targets[near])

    def workload(self, sites: np.ndarray) -> np.ndarray:
        """About how many points each site covers."""
        positions = _positions(sites)
        order = scattered_order(positions)
        counts = np.empty(len(sites), np.int64)
        counts[order] = workload(self._space, positions.take(order, axis=1), self.points, size=1)
        return counts

    @property
    def _space(self) -> Space:
        """The search runs from the points, so it takes the circle around each observation's ellipse."""
        return self.metric.space._replace(ellipse=())

    def _at(self, points: np.ndarray) -> np.ndarray:
        return _positions(self.points[points])

    def reach(self, sites: np.ndarray) -> Reach:
        positions = _positions(sites)
        order = scattered_order(positions)
        cover = Cover(self._space, positions.take(order, axis=1), self.points)
        pairs = cover.pairs
        owner = np.repeat(order[cover.covered], np.diff(pairs.starts))
        entries = np.argsort(owner, kind="stable")
        if not self.metric.is_round:  # each observation reaches a shape of its own
            entries = entries[covers(self.metric.space, sites[owner[entries]], self._at(pairs.index[entries]))]
        elif (sites[:, -1] < self.metric.radius).any():
            entries = entries[pairs.distance[entries] <= np.sqrt(sites[owner[entries], -2])]
        owner = owner[entries]
        point = pairs.index[entries]

        distance = pairs.distance[entries]
        if self.metric.ellipse:
            distance = ellipse_distances(self.metric.space, self._at(point), sites[owner])
        if not self.metric.is_round:
            scaled_distance = self.metric.scaled_distance(self._at(point), sites[owner])
        else:
            radius = sites[:, -1].take(owner)
            distance = np.minimum(distance, radius)
            scaled_distance = distance / radius
        clear_traces(self.metric.space, distance, scaled_distance)
        counts = np.bincount(owner, minlength=len(sites))
        reaching = counts > 0
        starts = cumulative(counts[reaching])
        routes = {"target": self.targets[point], "distance": distance, "scaled_distance": scaled_distance}

        def offset() -> Lazy:
            offsets = self.metric.offsets(self.points[point].T, sites[owner])
            return Lazy(offsets, offsets.__getitem__)

        values = Lazy.of({"distance": distance.copy, "scaled_distance": scaled_distance.copy, "offset": offset})
        return Reach(reaching, starts, Argument(values, lambda: starts), routes)


def _positions(sites: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(sites[:, :-2].T)


def _near(metric: Metric, points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    return candidates(metric.space, bound(_positions(sites), len(sites)), points).index.astype(np.int64)
