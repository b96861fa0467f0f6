"""Optimal interpolation's trigger and aggregate."""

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
from ..observing.background import HEIGHT, Background, noise
from ..observing.priors import Observer
from ..successive.correction import by_member
from .network import Network
from .weights import Correlation, Stations, Systems, increments, solve, weighted_sums

KEPT = "_kept"
"""The name of the output that holds the analysis error divided by the background error."""
_LEAST_NOISE = 1e-11
"""Less noise would vanish beside a correlation of 1, and of two rows at one place only one would count."""


class Settings(NamedTuple):
    """The checked keywords for one variable. `most` is `max_observations`, and `buddy` is the check's threshold."""

    correlation: Correlation
    most: int | None
    bounds: tuple[float, float]
    buddy: float | None


def transition(state: Lazy, obs: Lazy, observer: Observer, settings: Settings) -> dict[str, Any]:
    """The trigger: return each observation's transition, and whether to drop it."""
    priors = observer.priors(state, obs)
    return scaled(state, obs, priors, observer, settings) | {"drop": observer.unusable(state, obs, priors)}


def scaled(state: Lazy, obs: Lazy, priors: np.ndarray, observer: Observer, settings: Settings) -> Fields:
    """Return each observation's innovation, height and noise.

    They are in units of the background error, so that the systems hold only correlations.
    """
    assert observer.background
    sigma = observer.background.error_in(state)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        fields = {"innovation": ((obs.value - priors.T) / sigma).T, "height": obs[HEIGHT]}
        fields["noise"] = np.maximum(noise(obs.error, sigma), _LEAST_NOISE)
        if settings.buddy:  # the buddy check clips its estimates, so it needs the bounds as increments
            mean = priors.reshape(len(priors), -1).mean(axis=1)
            fields |= {"low": (settings.bounds[0] - mean) / sigma, "high": (settings.bounds[1] - mean) / sigma}
    return fields


@dataclass(frozen=True)
class Estimating:
    """The aggregate that adds optimal interpolation's increments to the variable `name`."""

    name: str
    member: int | None
    background: Background
    settings: Settings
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
        systems = Systems(*cover.pairs[:3], fields["noise"][cover.pairs.index], self._heights(at))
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
        scale = self.background.elevation_scale
        if not scale:
            return np.zeros(len(at.points))
        return at.read(self.background.elevation).reshape(len(at.points), -1)[:, 0].astype(float) / scale

    def _added(self, at: PointState, sums: np.ndarray, left: np.ndarray) -> Aggregated:
        """Scale the increments `sums` by the background error, add them to the background, and clip."""
        old = at.read(self.name)
        error = self.background.error
        low, high = self.settings.bounds
        if isinstance(error, str):
            error = at.read(error).reshape(len(old), -1)[:, :1] * self.background.factor
        steps = by_member(sums * error, old.ndim, self.member)
        new = np.where(np.isnan(steps), old, old + steps)
        new = np.clip(new, low, high) if low > -np.inf or high < np.inf else new
        values = {self.name: new.astype(old.dtype, copy=False)}
        if self.with_error:
            values[KEPT] = np.sqrt(left)
        return Aggregated(at.points, values)
