"""From the state at an observation to its prior, and whether the observation can be used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...functions.arguments import Argument, Batch, Fields, Lazy
from ...functions.callbacks import call
from ...functions.preparing import Function
from ...planning.losses import MONITORED, NO_BACKGROUND_ERROR, NO_ELEVATION, NO_PRIOR
from .alarms import Roster, check_innovations, check_values
from .background import ELEVATION, HEIGHT, Background, noise
from .measurements import GIVEN, QUANTITY, SAMPLED
from .winds import earth_relative

OUTLIER = "outlier"
BUDDY = "buddy"
PASSIVE = "_passive"
"""The column that marks the rows which are scored, and never assimilated."""
REJECTED = "_rejected"
"""The column that marks the outliers which were found with them."""

Source = str | Function | None
"""A variable that is observed directly, an operator, or None where all priors are given."""


@dataclass(frozen=True)
class Observer:
    """The *observe* step of every method, for a batch of observations and the state sampled there."""

    sources: tuple[Source, ...]
    units: tuple[str | None, ...]
    """`sources` and `units` have an entry for each observed quantity."""
    members: tuple[int, ...]
    """The shape of one prior."""
    outlier: float | None
    background: Background | None
    has_errors: bool
    winds: tuple[str, ...]
    roster: Roster | None

    def priors(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """Return each observation's prior, or a row with one for each member. It is NaN where the state has none."""
        with np.errstate(invalid="ignore"):
            priors = _priors(earth_relative(state, obs, self.winds), obs, self.sources, self.members)
            if self.background and self.background.lapse_rate:
                lapse = self.background.lapse(state, obs)
                return (priors.T + (np.where(obs[SAMPLED], lapse, 0) if SAMPLED in obs else lapse)).T  # type: ignore[no-any-return]
            return priors

    def unusable(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        """Mark the observations that cannot be used, by reason."""
        members = priors.reshape(len(priors), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            means = members.mean(axis=1) if priors.ndim > 1 else priors
            sizes = abs(obs.value - means)
            sigma = self.background.error_in(state) if self.background else 0.0
            if self.roster and members.shape[1] > 1:
                spread = members.std(axis=1, ddof=1)
                self.roster.check_priors(members, spread, obs.error if self.has_errors else abs(obs.value) / 100 + 1)
                sigma = sigma if self.background else spread
        reasons = {NO_ELEVATION: np.isnan(obs[ELEVATION])} if ELEVATION in obs else {}
        reasons[NO_PRIOR] = ~np.isfinite(sizes)
        if self.has_errors:
            deviations = np.hypot(obs.error, sigma)
            check_innovations(sizes, deviations, self.outlier is not None)
            reasons |= {} if self.outlier is None else {OUTLIER: sizes > self.outlier * deviations}
        elif len(self.units) == 1:
            check_values(obs.value, means, self.units[0])
        if REJECTED in obs:
            reasons[OUTLIER] = obs[REJECTED]
        if self.background:
            lacking = ~np.isfinite(noise(obs.error if self.has_errors else np.zeros(len(priors)), sigma))
            reasons[NO_BACKGROUND_ERROR] = lacking
            reasons.setdefault(NO_ELEVATION, ~np.isfinite(obs[HEIGHT]))
        return reasons | only_monitored(obs)


def only_monitored(obs: Lazy) -> Fields:
    return {MONITORED: obs[PASSIVE]} if PASSIVE in obs else {}


def _priors(state: Lazy, obs: Lazy, sources: Sequence[Source], members: tuple[int, ...]) -> np.ndarray:
    """Take each prior from its source. A variable may have dimensions of length one beside the members."""
    if GIVEN not in obs and len(sources) == 1 and isinstance(sources[0], str):
        return np.reshape(state[sources[0]], (-1, *members))
    result = obs[GIVEN] if GIVEN in obs else np.empty((len(obs.value), *members))
    for number, source in enumerate(sources):
        if source and len(rows := np.flatnonzero((obs[QUANTITY] == number) & (SAMPLED not in obs or obs[SAMPLED]))):
            found = state[source][rows] if isinstance(source, str) else _operate(source, state, obs, rows, members)
            result[rows] = found.reshape((len(rows), -1) if members else -1)
    return result


def _operate(operator: Function, state: Lazy, obs: Lazy, rows: np.ndarray, members: tuple[int, ...]) -> np.ndarray:
    def some(values: Lazy) -> Argument:
        return Argument(Lazy([name for name in dir(values) if name[0] != "_"], lambda name: values[name][rows]))

    batch = Batch("operator", len(rows), (some(state), some(obs)), lambda item: f"the value {obs.value[rows[item]]}")
    return call(operator, batch, members, "one value for each member")
