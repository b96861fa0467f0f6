"""Stop a cycle before it commits a ruined state: one that has blown up, or has another time's observations."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.clock import dates_in
from ..inputs import as_table, is_table
from ..io.writing.members import member_dimension
from ..observations.roles import is_about_another
from .digests import is_lazy

_HUGE = 1e30
"""From here on, a number is a fill value or an overflow, and counts as infinite."""


class _Health(NamedTuple):
    """How much of a variable holds numbers."""

    finite: np.ndarray
    """The share of its cells that are finite, for each member."""
    has_infinity: bool


class GapWatch:
    """Compares each state of a run with the one before it. Land, or ice that comes and goes, may be missing in both.

    Only the variables `names` are watched, since what an analysis adds may be missing wherever it has no observations.
    """

    def __init__(self, names: Iterable[Hashable]) -> None:
        self._names = list(names)
        self._last: dict[Hashable, _Health] | None = None

    def reset(self) -> None:
        """Forget the last state, since the run goes on from another."""
        self._last = None

    def begin(self, state: xr.Dataset) -> None:
        """Note the state that a cycle starts from, if it is not the one that was last checked."""
        if self._last is None:
            self._last = _health_of(state, self._names)

    def check(self, state: xr.Dataset, role: str, cycle: int) -> None:
        """Refuse the forecast or the analysis of a cycle if it has lost values that the state before it had."""
        now = _health_of(state, self._names)
        for name, before in (self._last or {}).items():
            damage = _damage(before, now[name]) if name in now else None
            if damage:
                raise ValueError(
                    f"the {role} of cycle {cycle} is ruined, and is not committed: {name!r} {damage}. If the variable "
                    f"is meant to have such gaps, fill them, or leave it out of the state with drop_variables="
                )
        self._last = now


def _health_of(state: xr.Dataset, names: list[Hashable]) -> dict[Hashable, _Health]:
    member = member_dimension(state)
    measures = {}
    for name in names:
        variable = state.variables.get(name)
        if variable is None or variable.dtype.kind != "f" or not variable.size:
            continue
        axes = tuple(axis for axis, dim in enumerate(variable.dims) if dim != member)
        sizes = abs(variable.data)
        huge = min(_HUGE, float(np.finfo(variable.dtype).max))
        measures[name] = ((sizes < huge).mean(axes), (sizes >= huge).any())
    if any(state.variables[name].chunks is not None for name in measures):
        (measures,) = dask.compute(measures)
    return {name: _Health(np.ravel(finite), bool(has_infinity)) for name, (finite, has_infinity) in measures.items()}


def _damage(before: _Health, now: _Health) -> str | None:
    """Describe what shows that a variable has blown up, or return None."""
    if now.has_infinity and not before.has_infinity:
        return "has become infinite, or as huge as a fill value"
    worst = now.finite.min()
    was_whole = before.finite.min() == 1
    has_lost_most = worst < before.finite.min() / 2
    are_now_unlike = np.ptp(before.finite) == 0 and np.ptp(now.finite) > 0 and worst < before.finite.min()
    if not ((was_whole and worst < 1) or has_lost_most or are_now_unlike):
        return None
    share = f"{100 * (1 - worst):.3g}%"
    where = f" of member {now.finite.argmin() + 1} of {now.finite.size}" if np.ptp(now.finite) else ""
    return f"is NaN in {share} of the cells{where}, against {100 * (1 - before.finite.min()):.3g}% before"


def valid_time(state: xr.Dataset) -> pd.Timestamp | None:
    """Return the one time at which a state is valid, or None if it has no such date."""
    with suppress(ValueError):  # a model's calendar has dates that ours lacks
        for dates in dates_in(state).values():
            distinct = pd.unique(np.ravel(dates.values))
            if len(distinct) != 1 or pd.isna(distinct[0]):
                return None
            return pd.Timestamp(distinct[0].isoformat() if dates.dtype == object else distinct[0])
    return None


def check_observed_times(
    observations: Any, state: xr.Dataset, began_at: pd.Timestamp, now: pd.Timestamp, cycle: int
) -> None:
    """Refuse a set whose rows all lie a whole forecast or more from the state's time, on one side of it.

    They are another cycle's. One missing file shifts every later set in this way.
    """
    step = abs(now - began_at)
    spans = _time_spans(observations, state)
    if not spans or any(first < now + step and last > now - step for first, last in spans.values()):
        return
    name, (first, last) = next(iter(spans.items()))
    when = f"at {first}" if first == last else f"from {first} to {last}"
    raise ValueError(
        f"the observations of cycle {cycle} are another cycle's: they are {when}, but the forecast went from "
        f"{began_at} to {now}. Is a set missing? Give an empty one in its place, which is [] in a job's list. "
        f"To use them all the same, drop their column {name!r}"
    )


def _time_spans(observations: Any, state: xr.Dataset) -> dict[str, tuple[pd.Timestamp, pd.Timestamp]]:
    """Return the first and the last date, in UTC, in each column of dates."""
    columns: dict[str, Any] = {}
    if is_lazy(observations):
        columns = {name: observations[name] for name, dtype in observations.dtypes.items() if dtype.kind == "M"}
    elif is_table(observations):
        with suppress(TypeError, ValueError):  # an analysis of the user's own may take what our methods do not
            table = as_table(observations, state)
            columns = {name: pd.Series(each.ravel()) for name, each in table.columns.items() if each.dtype.kind == "M"}
    columns = {name: column for name, column in columns.items() if not is_about_another(str(name))}
    (ends,) = dask.compute({name: (column.min(), column.max()) for name, column in columns.items()})
    return {name: (_in_utc(first), _in_utc(last)) for name, (first, last) in ends.items() if pd.notna(first)}


def _in_utc(time: Any) -> pd.Timestamp:
    stamp = pd.Timestamp(time)
    return stamp.tz_convert(None) if stamp.tzinfo else stamp
