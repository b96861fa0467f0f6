"""From the state at an observation to its prior, and whether the observation can be used."""

from collections.abc import Sequence

import distributed
import numpy as np

from ..compiler.functions import Function
from ..kernels.records import Argument, Batch, Lazy
from .callbacks import call
from .measurements import QUANTITY

NO_PRIOR, OUTLIER = "no prior", "outlier"
GIVEN = "_prior"
"""The column of priors that were computed elsewhere."""

_ABSURD = 50
"""Standard deviations. No weather is so far off, and °C against K is further."""

Source = str | Function
"""A variable that is observed directly, or an operator."""


def priors(state: Lazy, obs: Lazy, sources: Sequence[Source], members: tuple[int, ...]) -> np.ndarray:
    """One for each observation, or a row with one for each member. NaN where the state has none."""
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


def screen(innovation: np.ndarray, deviation: np.ndarray | None, outlier: float | None) -> dict[str, np.ndarray]:
    """The observations that cannot be used, by reason. `deviation` is the innovations' expected size, if known."""
    columns = innovation.reshape(len(innovation), -1 if len(innovation) else 1)
    reasons = {NO_PRIOR: ~np.isfinite(columns).all(axis=1)}
    if deviation is None:
        return reasons
    size = np.abs(columns.mean(axis=1))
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
