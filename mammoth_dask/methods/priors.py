"""From the state at an observation to its prior, and whether the observation can be used."""

from collections.abc import Sequence
from dataclasses import dataclass

import distributed
import numpy as np

from ..compiler.functions import Function
from ..kernels.records import Argument, Batch, Fields, Lazy
from .background import HEIGHT, Background, noise
from .callbacks import call
from .measurements import QUANTITY

NO_PRIOR, OUTLIER = "no prior", "outlier"
GIVEN = "_prior"
"""The column of priors that were computed elsewhere."""
REJECTED = "_rejected"
"""The column that marks the outliers which were found with them."""

_ABSURD = 50
"""Standard deviations. No weather is so far off, and °C against K is further."""

Source = str | Function
"""A variable that is observed directly, or an operator."""


@dataclass(frozen=True)
class Observer:
    """The *observe* step of every method, for a batch of observations and the state sampled there."""

    sources: tuple[Source, ...]
    """For each observed quantity. With given priors there are none."""
    members: tuple[int, ...]
    """The shape of one prior."""
    outlier: float | None
    background: Background | None
    has_errors: bool

    def priors(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """One for each observation, or a row with one for each member. NaN where the state has none."""
        with np.errstate(invalid="ignore"):
            return _priors(state, obs, self.sources, self.members)

    def unusable(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        """The observations that cannot be used, by reason."""
        members = priors.reshape(len(priors), -1)
        with np.errstate(invalid="ignore", over="ignore"):
            innovation = obs.value - members.mean(axis=1)
            sigma = self.background.error_in(state) if self.background else 0.0
            if not self.background and self.has_errors and members.shape[1] > 1:
                sigma = members.std(axis=1, ddof=1)
        reasons = _screen(innovation, np.hypot(obs.error, sigma) if self.has_errors else None, self.outlier)
        if REJECTED in obs:
            reasons[OUTLIER] = obs[REJECTED]
        if self.background:
            lacking = ~np.isfinite(noise(obs.error if self.has_errors else np.zeros(len(priors)), sigma))
            reasons |= {"no background error": lacking, "no elevation": ~np.isfinite(obs[HEIGHT])}
        return reasons


def _priors(state: Lazy, obs: Lazy, sources: Sequence[Source], members: tuple[int, ...]) -> np.ndarray:
    if GIVEN in obs:
        return np.asarray(obs[GIVEN])
    if len(sources) == 1 and isinstance(sources[0], str):
        return np.asarray(state[sources[0]])
    result = np.empty((len(obs.value), *members))
    for number, source in enumerate(sources):
        if len(rows := np.flatnonzero(obs[QUANTITY] == number)):
            result[rows] = (
                state[source][rows] if isinstance(source, str) else _operate(source, state, obs, rows, members)
            )
    return result


def _operate(operator: Function, state: Lazy, obs: Lazy, rows: np.ndarray, members: tuple[int, ...]) -> np.ndarray:
    def some(values: Lazy) -> Argument:
        return Argument(Lazy([name for name in dir(values) if name[0] != "_"], lambda name: values[name][rows]))

    batch = Batch("operator", len(rows), (some(state), some(obs)), lambda item: f"the value {obs.value[rows[item]]}")
    return call(operator, batch, members, "one value for each member")


def _screen(innovation: np.ndarray, deviation: np.ndarray | None, outlier: float | None) -> Fields:
    """`deviation` is the innovations' expected size, if that is known."""
    reasons = {NO_PRIOR: ~np.isfinite(innovation)}
    if deviation is None:
        return reasons
    size = np.abs(innovation)
    if outlier is not None:
        reasons[OUTLIER] = size > outlier * deviation
    absurd = (size > _ABSURD * deviation)[~reasons[NO_PRIOR] & (deviation > 0)]
    # With `outlier`, a few are what it is for. The text is fixed, so that Python shows it once.
    if absurd.any() if outlier is None else len(absurd) >= 10 and absurd.all():
        distributed.warn(
            f"observations lie over {_ABSURD} standard deviations from the background. If they are in another unit, "
            f"declare it, as in table.attrs['units'] = {{'value': 'degC'}}; if they are fill values, set outlier="
        )
    return reasons
