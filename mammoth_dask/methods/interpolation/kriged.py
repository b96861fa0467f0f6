"""Kriging's transition and aggregate, and its estimates at the observations' own places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...geometry.cover import Pairs
from ...geometry.space import Space
from ...kernels.aggregate import Aggregated, AggregateWork, costs
from ...kernels.arrivals import Shared, shared
from ...kernels.block import Block, PointState
from ...kernels.transitions import Transitions
from ..correcting import by_member, clipped
from ..keywords import Limits
from ..observing.buddies import others
from ..observing.columns import DRIFTS
from ..observing.priors import mean_of
from .covariance import Covariance
from .unbiased import INDEFINITE, LACKING, SINGULAR, UNDETERMINED, Samples, krige
from .weights import increments

DEVIATION = "_deviation"
"""The name of the output that holds the kriging standard deviation."""

_CAUSES = {
    INDEFINITE: "covariance is not positive definite for the {count} rows there. Choose a model that is valid in this "
    "number of dimensions, such as the exponential",
    SINGULAR: "the covariance cannot tell the {count} rows there apart, so rounding would decide the result. Their "
    "matrix is singular, or not positive definite. Give a larger error=, or merge close rows with md.thin",
    UNDETERMINED: "the drift {drift} is constant among the {count} rows there, or follows from the other drifts, but "
    "has another value at the point. Raise the radius or max_observations, or leave that drift out",
}


class Model(NamedTuple):
    """What decides the estimate of one variable. `most` is `max_observations`."""

    covariance: Covariance
    drift: tuple[str, ...]
    most: int | None
    limits: Limits
    is_creating: bool
    """Whether the variable is new, so that the values are kriged and not the innovations."""

    def transition(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        innovations = obs.value if self.is_creating else (obs.value - priors.T).T
        fields = {"innovation": innovations, "nugget": obs.error**2}
        return fields | {"drifts": obs[DRIFTS]} if self.drift else fields

    def estimate(
        self,
        space: Space,
        pairs: Pairs,
        sites: np.ndarray,
        fields: Fields,
        drifts: np.ndarray,
        describe: Callable[[int], str],
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's kriged innovation for each member, and its variance. Both are NaN where there is none."""
        samples = Samples(sites, fields["nugget"], _drifts_of(fields))
        weights, variances, outcomes = krige(space, pairs, samples, drifts, self.covariance)
        failed = np.flatnonzero(outcomes > LACKING)
        if len(failed):
            first = int(failed[0])
            count = pairs.starts[first + 1] - pairs.starts[first]
            cause = _CAUSES[outcomes[first]].format(count=count, drift=" or ".join(map(repr, self.drift)))
            raise ValueError(f"kriging fails at {describe(first)}: {cause}")

        steps = increments(pairs, weights, fields["innovation"])
        steps[np.isnan(variances)] = np.nan
        return steps, variances


def _drifts_of(fields: Fields) -> np.ndarray:
    return fields.get("drifts", np.empty((len(fields["nugget"]), 0)))


@dataclass(frozen=True)
class KrigingAggregate:
    """The aggregate for the variable `name`."""

    name: str
    member: int | None
    model: Model
    with_error: bool

    steady = True

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        """Return the work of one block."""
        points, counts, arrivals = shared(incoming, block.points.grid)
        return AggregateWork(self._update, arrivals, block.at(points), costs(8 * counts, block)), {}

    def _update(self, arrivals: Shared, at: PointState, start: int, stop: int) -> Aggregated:
        model = self.model
        cover, fields = arrivals.search(start, stop, model.most)
        at = at.take(start + cover.covered)
        if not len(at.points):
            return Aggregated(at.points, {})

        old = at.read(self.name)
        drifts = np.empty((len(old), len(model.drift)))
        for column, name in enumerate(model.drift):
            drifts[:, column] = at.read(name).reshape(len(old), -1)[:, 0]
        if not model.is_creating:  # a point that stays NaN needs no drift, and must not fail for lack of one
            drifts[np.isnan(old).reshape(len(old), -1).all(axis=1)] = np.nan
        steps, variances = model.estimate(cover.space, cover.pairs, cover.sites, fields, drifts, at.describe)

        steps = by_member(steps, old.ndim, self.member)
        new = steps if model.is_creating else old + steps
        new = np.where(np.isnan(steps), old, clipped(new, model.limits))
        values = {self.name: new.astype(old.dtype, copy=False)}
        if self.with_error:
            values[DEVIATION] = np.sqrt(variances)
        return Aggregated(at.points, values)


@dataclass(frozen=True)
class KrigingOthers:
    """Kriges at each row's own place and drift, from the other rows."""

    space: Space
    model: Model

    @property
    def columns(self) -> tuple[str, ...]:
        estimates = ("estimate", "estimate_error")
        return estimates if self.model.is_creating else ("prior", *estimates)

    def fields(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        return {}

    def estimates(self, transitions: Transitions, priors: np.ndarray, usable: np.ndarray) -> Fields:
        limits = self.model.limits
        if self.model.is_creating:
            steps, variances = self._solve(transitions, np.arange(len(priors)), usable)
            return {"estimate": clipped(steps, limits), "estimate_error": np.sqrt(variances)}

        means = mean_of(priors)
        steps, variances = self._solve(transitions, np.flatnonzero(np.isfinite(means)), usable)
        estimates = np.where(np.isnan(steps), means, clipped(means + steps, limits))
        return {"prior": means, "estimate": estimates, "estimate_error": np.sqrt(variances)}

    def misfits(self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray) -> np.ndarray:
        """Return how many standard deviations each of `rows` lies from what the other `usable` rows estimate."""
        steps, variances = self._solve(transitions, rows, usable)
        innovations = mean_of(transitions.fields["innovation"])
        # A row that an exact twin confirms differs from its estimate by rounding, and has no variance to allow for it.
        rounding = 1e-9 * (abs(innovations) + abs(self.model.covariance.sill) ** 0.5)
        deviations = np.sqrt(transitions.fields["nugget"] + variances) + rounding
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(np.nan_to_num(abs(innovations - steps) / deviations)[rows])

    def _solve(self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return every row's kriged innovation, averaged over any members, and its variance. Only `rows` have them."""
        fields = transitions.fields
        sites = transitions.routes["site"]
        steps, variances = np.full((2, len(sites)), np.nan)
        for own, pairs in others(self.space, sites, rows, usable, self.model.most):
            describe = _describing(transitions.routes["row"][own])
            drifts = _drifts_of(fields)[own]
            by_members, variances[own] = self.model.estimate(self.space, pairs, sites, fields, drifts, describe)
            steps[own] = by_members.mean(axis=1)
        return steps, variances


def _describing(rows: np.ndarray) -> Callable[[int], str]:
    return lambda item: f"the point of row {rows[item]} of the observations"
