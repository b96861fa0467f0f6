"""Optimal interpolation's transition and aggregate."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...kernels.aggregate import Aggregated, AggregateWork, costs
from ...kernels.arrivals import Shared, shared
from ...kernels.block import Block, PointState
from ...kernels.transitions import Transitions, join
from ...kernels.work import cumulative
from ..correcting import by_member, clipped
from ..keywords import Limits
from ..observing.background import BackgroundError, noise
from ..observing.columns import HEIGHT
from .network import Network
from .weights import Correlation, Stations, Systems, increments, solve, weighted_sums

KEPT = "_kept"
"""The name of the output that holds the analysis error divided by the background error."""

_LEAST_NOISE = 1e-11
"""Less noise would vanish beside a correlation of 1, and of two rows at one place only one would count."""


class Settings(NamedTuple):
    """What decides the estimate of one variable. `most` is `max_observations`."""

    correlation: Correlation
    most: int | None
    limits: Limits
    background: BackgroundError


class Terrain(NamedTuple):
    """The state's elevation, and the difference in it over which the correlation falls."""

    ground: str
    scale: float


@dataclass(frozen=True)
class ScaledTransition:
    """Makes each observation's innovation, height and noise.

    They are in units of the background error, so that the systems hold only correlations.
    """

    background: BackgroundError
    limits: Limits | None
    """The buddy check clips its estimates, so it needs the bounds as increments."""

    def __call__(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        sigma = self.background.at(state)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            fields = {
                "innovation": ((obs.value - priors.T) / sigma).T,
                "height": obs[HEIGHT],
                "noise": np.maximum(noise(obs.error, sigma), _LEAST_NOISE),
            }
            if self.limits:
                mean = priors.reshape(len(priors), -1).mean(axis=1)
                fields["_lowest"] = (self.limits[0] - mean) / sigma
                fields["_highest"] = (self.limits[1] - mean) / sigma
        return fields


@dataclass(frozen=True)
class Estimating:
    """The aggregate that adds optimal interpolation's increments to the variable `name`."""

    name: str
    member: int | None
    settings: Settings
    terrain: Terrain | None
    with_error: bool
    is_network: bool
    """Whether the same stations report at many steps, or layers, whose points have the same positions."""

    steady = True

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        """Return the work of one block."""
        if not self.is_network:
            points, counts, arrivals = shared(incoming, block.points.grid)
            return AggregateWork(self._each, arrivals, block.at(points), costs(8 * counts, block)), {}
        points, counts, network = Network.of(block, join(incoming))
        distinct = (network.reports.kinds.max() + 1) / len(network.reports.kinds)
        cost = cumulative((counts * (1 + 2 * distinct)).astype(np.int64) + 64)
        return AggregateWork(self._shared, network, block.at(points), cost), {}

    def _each(self, arrivals: Shared, at: PointState, start: int, stop: int) -> Aggregated:
        """Update a batch of points by solving a system for each one."""
        cover, fields = arrivals.search(start, stop, self.settings.most)
        at = at.take(start + cover.covered)
        if not len(at.points):
            return Aggregated(at.points, {})
        pairs = cover.pairs
        systems = Systems(pairs.starts, pairs.index, pairs.distance, fields["noise"][pairs.index], self._heights(at))
        stations = Stations(cover.sites, fields["height"])
        weights, left = solve(cover.space, systems, stations, self.settings.correlation)
        return self._added(at, increments(systems, weights, fields["innovation"]), left)

    def _shared(self, network: Network, at: PointState, start: int, stop: int) -> Aggregated:
        """Update a batch of points and steps by solving each distinct system once."""
        systems, covered, system_of, steps = network.systems(start, stop, self.settings.most)
        if not len(covered):
            return Aggregated(covered, {})
        # `heights` arrives holding each system's first item, whose height is read here.
        systems = systems._replace(heights=self._heights(at.take(start + systems.heights)))
        weights, left = solve(network.space, systems, network.stations, self.settings.correlation)
        sums = weighted_sums(systems.starts, systems.index, weights, system_of, steps, network.innovations)
        return self._added(at.take(start + covered), sums, left[system_of])

    def _heights(self, at: PointState) -> np.ndarray:
        """Return the points' elevations divided by the elevation scale, or zeros if there is none."""
        if self.terrain is None:
            return np.zeros(len(at.points))
        elevations = at.read(self.terrain.ground).reshape(len(at.points), -1)[:, 0]
        return elevations.astype(float) / self.terrain.scale

    def _added(self, at: PointState, sums: np.ndarray, left: np.ndarray) -> Aggregated:
        """Scale the increments `sums` by the background error, add them to the background, and clip."""
        old = at.read(self.name)
        background = self.settings.background
        sigma: Any = background.error
        if isinstance(sigma, str):
            sigma = at.read(sigma).reshape(len(old), -1)[:, :1] * background.factor

        steps = by_member(sums * sigma, old.ndim, self.member)
        new = clipped(np.where(np.isnan(steps), old, old + steps), self.settings.limits)
        values = {self.name: new.astype(old.dtype, copy=False)}
        if self.with_error:
            values[KEPT] = np.sqrt(left)
        return Aggregated(at.points, values)
