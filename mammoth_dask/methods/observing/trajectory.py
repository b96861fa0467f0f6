"""Reading `at=`: the times of a trajectory that are analysed, and those that the priors need."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...conventions.clock import Clock
from ...conventions.meaning import Meaning
from ...grids.radius import HORIZONTAL, Radius
from ...observations.polls import Summary
from ...observations.table import SAMPLED, Table, from_columns
from ...observations.times import comparable, loaded, seconds, time_column
from ...warning import Warnings

OUTSIDE_TRAJECTORY = "outside the trajectory"


class Trajectory(NamedTuple):
    """A forecast at several times, split into the times that are `analysed` and those `sampled` for priors."""

    clock: Clock
    chosen: Any
    """The index or indices of the times that are analysed."""
    needed: Any
    """Those of the times that the priors need."""
    analysed: xr.Dataset
    sampled: xr.Dataset
    radius: Radius
    """The call's radius plus an entry for time, of any size, so that priors are interpolated along time too."""

    @classmethod
    def of(cls, ds: xr.Dataset, at: Any, table: Table, radius: Radius, member: str | None) -> "Trajectory":
        meaning = Meaning(ds, member, lambda dim: False)
        entries = _entries(radius)
        clocks = meaning.clocks("time")
        if not clocks:
            raise ValueError(f"at= chooses from a trajectory, but ds has no time dimension: it has {list(ds.dims)}")
        if any(map(meaning.clocks, entries)):
            raise ValueError("with at=, every observation acts at the chosen time: leave time out of the radius")
        clock = loaded(clocks[0])
        is_list = np.ndim(at) > 0
        times = list(getattr(at, "values", at)) if is_list else [at]
        chosen = _indices(clock, times)

        around = np.concatenate(table.collect(partial(_labels_around, clock)))
        needed = _as_slice(np.unique(around if len(around) else chosen[:1]))
        chosen = chosen if is_list else chosen[0]
        analysed = ds.isel({clock.dim: chosen})
        sampled = ds.isel({clock.dim: needed})
        instant = 1e-6 if clock.is_numeric else "1 s"
        return cls(clock, chosen, needed, analysed, sampled, radius=entries | {clock.dim: instant})

    def within(self, table: Table, warn: Warnings) -> Table:
        """Drop the rows that need a prior from before the trajectory's first label or after its last."""
        return table.apply(partial(_within, self.clock, warn))


def _labels_around(clock: Clock, table: Table) -> np.ndarray:
    """Return the indices of the labels just before and just after each observation. Only those need to be read."""
    labels = seconds(clock)
    times = _times(clock, table)
    ordered = np.sort(labels)
    times = times[(times >= ordered[0]) & (times <= ordered[-1])]
    before = np.searchsorted(ordered, times, "right") - 1
    after = np.searchsorted(ordered, times)
    return np.unique(np.argsort(labels)[np.concatenate([before, after])])


def _within(clock: Clock, warn: Warnings, table: Table) -> Table:
    labels = seconds(clock)
    times = _times(clock, table)
    outside = ((times < labels.min()) | (times > labels.max())) & table.columns.get(SAMPLED, True)
    if table.decide("all rows are outside", _is_every, outside):
        warn("every observation is outside the trajectory: are they of another date?")
    return table.without(outside, OUTSIDE_TRAJECTORY)


def _is_every(marks: Summary) -> bool:
    return marks.total == marks.size > 0


def _entries(radius: Radius) -> dict[str, Any]:
    return dict(radius) if isinstance(radius, Mapping) else {HORIZONTAL: radius}


def _as_slice(index: np.ndarray) -> np.ndarray | slice:
    """Turn consecutive indices into a slice, since selecting with a slice copies nothing."""
    return slice(index[0], index[-1] + 1) if index[-1] - index[0] + 1 == len(index) else index


def _times(clock: Clock, table: Table) -> np.ndarray:
    """Return each row's time, on the same scale as `seconds(clock)`."""
    if not len(table):
        return np.empty(0)
    column = time_column(table, clock) or table.require(["time"], "for at=, which needs each observation's time")
    return comparable(clock.labels, column, table)[1]


def _indices(clock: Clock, at: list[Any]) -> np.ndarray:
    """Return the index of each time in `at`. Each must be one of the trajectory's labels."""
    at = [each.values[()] if isinstance(each, xr.DataArray) else each for each in at]
    if not at:
        raise ValueError("at=[] chooses no time: give a label of the trajectory, or a list of them")
    try:
        labels, wanted = comparable(clock.labels, "at", from_columns({"at": at}))
    except (TypeError, ValueError):
        raise ValueError(
            f"at={at[0]!r} cannot be read as a time like {clock.labels.values[0]}, of {clock.name!r}"
        ) from None
    index = abs(labels - wanted[:, None]).argmin(axis=1)
    for each, time, nearest in zip(at, wanted, index):
        if not np.isclose(labels[nearest], time, rtol=1e-12, atol=1e-9):
            where = "between the labels of" if labels.min() < time < labels.max() else "outside"
            first, last = clock.labels.values[[0, -1]]
            raise ValueError(
                f"at={each!r} lies {where} the trajectory, which runs from {first} to {last}: "
                f"choose one of its labels, such as {clock.labels.values[nearest]}"
            )
    return np.asarray(index)
