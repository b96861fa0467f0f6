"""Observations' times on the scale of a state's, and the cell of a time layer that each falls in."""

import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.clock import Clock
from ..conventions.dimensions import is_time
from ..units import convert
from .columns import as_column
from .polls import Summary
from .table import Table

WINDOWS = (None, "ending", "starting")
_SECOND = np.timedelta64(1, "s")
_DAY = 86400
_UNEVEN = 1.12
"""A step of up to this many usual ones is no gap: months have 28 to 31 days."""


def time_column(table: Table, clock: Clock) -> str | None:
    """Return the column that gives the observations' times along a clock."""
    names = ["valid_time", clock.name, clock.dim, "time"] if is_time(clock.labels) else [clock.dim, "time"]
    found = [column for name in names if (column := table.find(name))]
    return max(found, key=lambda column: table.columns[column].dtype.kind in "MOm", default=None)


def seconds(clock: Clock) -> np.ndarray:
    """Return a clock's labels as numbers, which are seconds unless they were numbers already. They must be in order."""
    labels = _numbers(clock.labels.values, clock)
    steps = np.diff(labels) * (1 if len(labels) < 2 or labels[-1] >= labels[0] else -1)
    if np.isnan(labels).any():
        raise ValueError(f"{clock.name!r} has a missing label: drop that step, or give it its time")
    if len(np.unique(labels)) < len(labels):
        twice = clock.labels.values[pd.Index(labels).duplicated()][0]
        raise ValueError(f"{clock.name!r} has the label {twice} repeated: use ds.drop_duplicates({clock.dim!r})")
    if (steps < 0).any():
        raise ValueError(
            f"the labels of {clock.name!r} are not sorted, at {clock.labels.values[1:][steps < 0][0]}: "
            f"use ds.sortby({clock.name!r})"
        )
    return labels


def _numbers(values: np.ndarray, clock: Clock) -> np.ndarray:
    if clock.is_numeric or values.dtype.kind == "m":
        return values.astype(float) if clock.is_numeric else np.asarray(values / _SECOND)
    gaps = values - clock.labels.values[0]
    return np.asarray(
        gaps / _SECOND if values.dtype.kind == "M" else np.vectorize(lambda gap: gap.total_seconds())(gaps)
    )


def cell_of(
    clock: Clock, window: str | None, table: Table, values: np.ndarray, warn: Callable[[str], None]
) -> np.ndarray:
    """Return the cell that holds each row of a table, or -1. `values` are its times on the scale of `seconds`."""
    labels = seconds(clock)
    order = np.argsort(labels)
    is_ending = window == "ending"
    if clock.bounds is not None:
        low, high = np.sort(_numbers(clock.bounds.values, clock)[order], axis=1).T
        if (low[1:] < high[:-1]).any():
            raise ValueError(
                f"the bounds of {clock.name!r} overlap, so an observation would belong to several steps: "
                f"drop the bounds, or give the radius an entry for time"
            )
        # Bounds without a width mark instants.
        if (low < high).any():
            return _holding(low, high, values, order, closed_above=is_ending)
    if len(labels) == 1:
        if window:
            raise ValueError(
                f"window={window!r} needs a step, but {clock.name!r} has one label: give it bounds instead"
            )
        return np.zeros(len(values), int)
    low, high = _cells(clock, labels[order], order, window)
    if window:
        return _holding(low, high, values, order, closed_above=is_ending)
    before, after = (_holding(low, high, values, order, closed_above) for closed_above in (True, False))
    is_placed = (before >= 0) | (after >= 0)
    ties = np.where(is_placed, before != after, np.nan)
    times = np.where(is_placed, values, np.nan)
    if table.decide(f"ties along {clock.name}", _are_all_ties, ties, times):
        if is_time(clock.labels) and high[0] - low[0] == _DAY and _first(clock).hour == 12:
            return after  # dates, against days that are stamped at noon
        warn(
            f"every observation is a tie, midway between two labels of {clock.name!r}, and goes to the earlier. "
            f"Say which it belongs to with window='starting' or window='ending', or shift the times"
        )
    return np.where(before >= 0, before, after)


def _are_all_ties(ties: Summary, times: Summary) -> bool:
    """Tell whether nearly all rows, at more than one time, lie midway between two labels."""
    return ties.total > 0.9 * ties.size and times.least < times.most


def loaded(clock: Clock) -> Clock:
    """Return a clock that is in memory, and so can be sent to a worker."""
    return clock._replace(
        labels=clock.labels.compute(), bounds=None if clock.bounds is None else clock.bounds.compute()
    )


def _first(clock: Clock) -> Any:
    first = clock.labels.values[0]
    return first if hasattr(first, "calendar") else pd.Timestamp(first)


def _cells(clock: Clock, labels: np.ndarray, order: np.ndarray, window: str | None) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's two ends. Neighbours meet, and beside a gap or an end a cell has the usual length."""
    gaps = np.diff(labels)
    usual = np.quantile(gaps, 0.5, method="lower")
    lengths = np.full(len(labels), usual)
    share = {None: 0.5, "ending": 1.0, "starting": 0.0}[window]
    if window and is_time(clock.labels) and usual % _DAY == 0 and 28 <= usual / _DAY <= 31:
        lengths = _DAY * np.array([_month(each, window) for each in clock.labels.values[order]], float)
    low = labels - share * lengths
    high = labels + (1 - share) * lengths
    meet = gaps <= _UNEVEN * usual
    shared = (labels[:-1] + labels[1:]) / 2 if window is None else labels[:-1] if share else labels[1:]
    low[1:], high[:-1] = np.where(meet, shared, low[1:]), np.where(meet, shared, high[:-1])
    return low, high


def _month(label: Any, window: str) -> int:
    """Return the days in the month that a label starts or ends."""
    date = label if hasattr(label, "calendar") else pd.Timestamp(label)
    if window == "ending" and date.day < date.daysinmonth:
        date = date - timedelta(days=date.day)
    return int(date.daysinmonth)


def _holding(
    low: np.ndarray, high: np.ndarray, values: np.ndarray, order: np.ndarray, closed_above: bool
) -> np.ndarray:
    cell = np.searchsorted(low, values, "left" if closed_above else "right") - 1
    return np.where((cell >= 0) & (values <= high[cell] if closed_above else values < high[cell]), order[cell], -1)


def comparable(labels: xr.Variable, column: str, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return a coordinate and a column as numbers on one scale."""
    values = table.columns[column]
    points = labels.values.ravel()
    what = f"the column {column!r}"
    if labels.dtype.kind == "m":
        return points / _SECOND, _durations(values, table.units.get(column), what)
    if not is_time(labels):
        units = table.units.get(column), labels.attrs.get("units")
        return points.astype(float), convert(table.numbers(column), *units, what=what)
    if labels.dtype.kind == "M":
        return (points - points[0]) / _SECOND, (as_dates(values, column) - points[0]) / _SECOND
    codes, dates = pd.factorize(values)
    seconds = [(_in_calendar(date, points[0], column) - points[0]).total_seconds() for date in dates]
    return np.array([(point - points[0]).total_seconds() for point in points]), np.array([*seconds, np.nan])[codes]


def _durations(values: np.ndarray, unit: str | None, what: str) -> np.ndarray:
    """Return a column of durations in seconds."""
    if values.dtype.kind in "mO":
        return pd.to_timedelta(values).to_numpy() / _SECOND
    if unit is None and not pd.isna(values).all():
        raise ValueError(
            f"{what} of observations holds {values.dtype} without a unit, but the state's labels are durations: "
            f"convert it, as in pd.to_timedelta(values, unit='h')"
        )
    return convert(values.astype(float), unit, "s", what=what)


def as_dates(values: np.ndarray, column: str) -> np.ndarray:
    try:
        if values.dtype.kind in "MO" or pd.isna(values).all():
            return pd.to_datetime(values, utc=True, format="ISO8601").tz_localize(None).to_numpy()
        cause = f"it holds {values.dtype}, such as {values[0]}"
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
    raise ValueError(
        f"the column {column!r} of observations must hold dates, such as '2024-01-31 12:00', "
        f"as the state's times do: {cause}"
    )


def _in_calendar(date: Any, like: cftime.datetime, column: str) -> cftime.datetime:
    # Text is split here, since pandas knows no 30 February.
    if isinstance(date, str) and re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}Z?)?", date):
        parts = [int(part) for part in re.findall(r"\d+", date)]
    else:
        date = date if hasattr(date, "calendar") else pd.Timestamp(as_dates(as_column([date]), column)[0])
        parts = [date.year, date.month, date.day, date.hour, date.minute, date.second]
    year, month, day, hour, minute, second, *_ = *parts, 0, 0, 0
    try:
        return like.replace(year=year, month=month, day=day, hour=hour, minute=minute, second=second, microsecond=0)
    except ValueError:
        raise ValueError(
            f"the column {column!r} has the date {date}, which the state's {like.calendar} calendar lacks: "
            f"give dates of that calendar"
        ) from None
