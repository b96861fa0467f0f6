"""Put the times of a table's rows on the same scale as a state's."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import time
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.clock import Clock
from ..conventions.dimensions import is_time
from ..units import convert
from .columns import as_column, first_known, holds_dates
from .polls import Summary
from .roles import time_parts
from .schema import COUNTERS, DATE_NUMBER, date_columns, is_named_as_days
from .table import Table

DAY = 86400
_SECOND = np.timedelta64(1, "s")
_EPOCH = np.datetime64(0, "s")
_MOST_SECONDS = 1e11
"""A larger count since 1970 is one of milliseconds."""
_SECONDS_IN = {"hour": 3600, "minute": 60, "second": 1}


def time_column(table: Table, clock: Clock | None = None) -> str | None:
    """Return the column that gives the rows' times along a clock, or None if the table has none."""
    names = ["valid_time", clock.name, clock.dim, "time"] if clock else ["valid_time", "time"]
    if clock and not is_time(clock.labels):
        return table.find(clock.dim, "time")

    named = [column for column in map(table.find, names) if column]
    for column in named:
        if holds_dates(table.columns[column]):
            return column

    dated = date_columns(table)
    if len(dated) > 1:
        return _finest(table, dated)
    return next(iter(dated + named), None)  # a named column without dates is refused when it is read


def _finest(table: Table, columns: Sequence[str]) -> str:
    """Choose among columns of dates that say the same, though some may give only the day."""
    chosen = min(columns, key=is_named_as_days)
    own = rough_seconds(table, chosen)
    for column in columns:
        other = rough_seconds(table, column)
        if not (np.isnan(other) | (other == own) | (other == own // DAY * DAY)).all():
            raise ValueError(
                f"observations has the columns of dates {list(columns)}, and either could be the rows' time: "
                f"name one of them 'time'"
            )
    return chosen


def loaded(clock: Clock) -> Clock:
    """Return a clock that is in memory, and so can be sent to a worker."""
    bounds = None if clock.bounds is None else clock.bounds.compute()
    return clock._replace(labels=clock.labels.compute(), bounds=bounds)


def seconds(clock: Clock) -> np.ndarray:
    """Return a clock's labels as numbers, which are seconds unless they were numbers already. They must be in order."""
    given = clock.labels.values
    labels = on_scale(given, clock)
    if np.isnan(labels).any():
        raise ValueError(f"{clock.name!r} has a missing label: drop that step, or give it its time")
    if len(np.unique(labels)) < len(labels):
        twice = given[pd.Index(labels).duplicated()][0]
        raise ValueError(f"{clock.name!r} has the label {twice} repeated: use ds.drop_duplicates({clock.dim!r})")

    steps = np.diff(labels)
    is_backward = steps > 0 if steps.sum() < 0 else steps < 0
    if is_backward.any():
        raise ValueError(
            f"the labels of {clock.name!r} are not sorted, at {given[1:][is_backward][0]}: "
            f"use ds.sortby({clock.name!r})"
        )
    return labels


def on_scale(values: np.ndarray, clock: Clock) -> np.ndarray:
    """Return a clock's labels or bounds as numbers. Dates become seconds after its first label."""
    if clock.is_numeric:
        return values.astype(float)
    if values.dtype.kind == "m":
        return np.asarray(values / _SECOND)
    return dates_after(clock.labels.values[0], values)


def comparable(labels: xr.Variable, column: str, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return a coordinate and a column as numbers on one scale.

    A row that gives only a year, or a year and a month, lies at the label of that period. If there is none it is inf.
    """
    points = labels.values.ravel()
    what = f"the column {column!r}"
    if labels.dtype.kind == "m":
        return points / _SECOND, durations(table.columns[column], table.units.get(column), what)
    if not is_time(labels):
        values = convert(table.numbers(column), table.units.get(column), labels.attrs.get("units"), what=what)
        return points.astype(float), values

    own = dates_after(points[0], points)
    if gives_only_periods(table, column):
        index = _period_of(points, table, _date_parts(table, column))
        return own, np.append(own, [np.inf, np.nan])[index]
    return own, seconds_after(points[0], table, column)


def seconds_after(origin: Any, table: Table, column: str) -> np.ndarray:
    """Return the rows' times in seconds after a date, in that date's calendar."""
    values = table.columns[column]
    parts = _date_parts(table, column)
    if parts:
        return _from_parts(origin, table, parts) + _time_of_day(table, column)
    if values.dtype.kind in "iuf" and " since " in table.units.get(column, ""):
        return _from_counts(origin, values, table.units[column], column)

    times = _from_dates(origin, values, column)
    if is_named_as_days(column) and _clock_columns(table, column):
        into_the_day = (times + seconds_into_day(origin)) % DAY
        if table.decide(f"{column} has only days", _is_all_zero, into_the_day):
            return times + _time_of_day(table, column)
    return times


def rough_seconds(table: Table, column: str, origin: Any = None) -> np.ndarray:
    """Like `seconds_after`, for a check that must not fail on a date's spelling. What cannot be read is NaN.

    Without an origin only the differences between the rows mean anything, so plain numbers count as seconds.
    """
    values = table.columns[column]
    start = epoch_for(values) if origin is None else origin
    with suppress(ValueError):
        return seconds_after(start, table, column)

    if holds_dates(values):
        codes, distinct = pd.factorize(values)
        texts = pd.Series([*distinct, start]).astype(str).str.replace("_", " ")
        dates = pd.to_datetime(texts, format="mixed", utc=True, errors="coerce")
        gaps = (dates[:-1] - dates.iloc[-1]).dt.total_seconds()
        return np.append(gaps, np.nan)[codes]
    if origin is None and not _date_parts(table, column):
        with suppress(ValueError):
            return _elapsed(table, column)
    return np.full(len(table), np.nan)


def _elapsed(table: Table, column: str) -> np.ndarray:
    """Return a column that counts time from some unknown start, in seconds."""
    values = table.columns[column]
    if values.dtype.kind == "m" or column in table.units:
        return durations(values, table.units.get(column), column)
    numbers = table.numbers(column)
    if column.casefold() in COUNTERS:
        return numbers * COUNTERS[column.casefold()] * DAY
    return np.where(numbers > _MOST_SECONDS, numbers / 1000, numbers)


def epoch_for(values: np.ndarray) -> Any:
    """Return the start of 1970, in the calendar of a column of dates."""
    first = first_known(values)
    return cftime.datetime(1970, 1, 1, calendar=first.calendar) if hasattr(first, "calendar") else _EPOCH


def gives_only_days(table: Table, column: str) -> bool:
    """Tell whether the rows' times are whole days, by the columns that give them."""
    return (is_named_as_days(column) or bool(_date_parts(table, column))) and not _clock_columns(table, column)


def gives_only_periods(table: Table, column: str) -> bool:
    """Tell whether the rows give only a year, or a year and a month."""
    parts = _date_parts(table, column)
    return bool(parts) and parts.keys().isdisjoint(("day", "day of year"))


def durations(values: np.ndarray, unit: str | None, what: str) -> np.ndarray:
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
    """Return dates, or ISO text, as NumPy's dates in UTC. A period stands for its start."""
    if values.dtype.kind == "M":
        return values
    try:
        if isinstance(first_known(values), pd.Period):
            return pd.PeriodIndex(values).to_timestamp().to_numpy()
        if values.dtype.kind == "O" or pd.isna(values).all():
            return pd.to_datetime(values, utc=True, format="ISO8601").tz_localize(None).to_numpy()
        cause = f"it holds {values.dtype}, such as {values[0]}"
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
    raise ValueError(
        f"the column {column!r} of observations must hold dates, such as '2024-01-31 12:00', "
        f"as the state's times do: {cause}"
    )


def as_stamp(date: Any) -> Any:
    """Return a date of any calendar as an object with the attributes `year`, `month` and so on."""
    return date if hasattr(date, "calendar") else pd.Timestamp(date)


def seconds_into_day(date: Any) -> float:
    """Return how long after midnight a date of any calendar lies."""
    stamp = as_stamp(date)
    return float(3600 * stamp.hour + 60 * stamp.minute + stamp.second)


def dates_after(origin: Any, dates: np.ndarray) -> np.ndarray:
    """Return dates of the origin's own type in seconds after it."""
    gaps = dates - origin
    if dates.dtype.kind == "M":
        return np.asarray(gaps / _SECOND)
    return np.array([gap.total_seconds() for gap in gaps.flat]).reshape(dates.shape)


def _from_dates(origin: Any, values: np.ndarray, column: str) -> np.ndarray:
    if isinstance(origin, np.datetime64) and values.dtype.kind == "M":
        return dates_after(origin, values)

    codes, distinct = pd.factorize(values)  # each is read once, since a table has few distinct times
    if distinct.dtype.kind in "iuf":
        distinct = _spelt_out(distinct)
    if isinstance(origin, np.datetime64):
        dates = as_dates(distinct, column)
    else:
        dates = np.array([_in_calendar(date, origin, column) for date in distinct], object)
    return np.append(dates_after(origin, dates), np.nan)[codes]


def _spelt_out(numbers: np.ndarray) -> np.ndarray:
    """Return numbers such as 20240131 or 2024013112 as ISO text. Any others stay as they are."""
    texts = []
    for number in numbers:
        match = DATE_NUMBER.fullmatch(f"{number:.15g}")
        if not match:
            return numbers
        texts.append("{}-{}-{} {}:{}:{}".format(*match.groups("00")))
    return np.array(texts, object)


def _from_counts(origin: Any, values: np.ndarray, unit: str, column: str) -> np.ndarray:
    """Read numbers in a unit such as "days since 1950-01-01"."""
    if re.search(r"\d\s*(?!UTC$|GMT$|Z$)[A-Za-z]+$", unit.strip()):
        raise ValueError(f"the column {column!r} counts {unit!r}: write the zone as an offset, such as -05:00")
    zero, one = cftime.num2date([0, 1], unit, getattr(origin, "calendar", "standard"))
    start = zero if hasattr(origin, "calendar") else np.datetime64(zero.isoformat())
    return dates_after(origin, np.array([start]))[0] + values.astype(float) * (one - zero).total_seconds()


def _date_parts(table: Table, column: str) -> dict[str, str]:
    """Return the columns with the parts of a date, by part, if this column holds its years."""
    if table.columns[column].dtype.kind not in "iuf" or "year" not in time_parts([column]):
        return {}
    parts = time_parts(table.names)
    if "day" in parts and "month" not in parts:
        parts["day of year"] = parts.pop("day")
    return parts | {"year": column}


def _whole_numbers(table: Table, parts: dict[str, str], part: str) -> np.ndarray:
    """Return one part of the rows' dates. A month or a day that the table lacks is the first."""
    if part not in parts:
        return np.ones(len(table))
    values = table.numbers(parts[part])
    is_odd = (values % 1 > 0) | (values < (100 if part == "year" else 1))
    table.refuse(is_odd, f"the {part}", values, "give whole numbers and years in full, or a column of dates")
    return values


def _from_parts(origin: Any, table: Table, parts: dict[str, str]) -> np.ndarray:
    """Return the start of each row's day."""
    if "day" not in parts and "day of year" in parts:
        into_the_year = (table.numbers(parts["day of year"]) - 1) * DAY
        return _from_parts(origin, table, {"year": parts["year"]}) + into_the_year

    year, month, day = (_whole_numbers(table, parts, part) for part in ("year", "month", "day"))
    codes, distinct = pd.factorize(10_000 * year + 100 * month + day)
    texts = [f"{number // 10_000:04}-{number // 100 % 100:02}-{number % 100:02}" for number in distinct.astype(int)]
    return np.append(_from_dates(origin, np.array(texts, object), parts["year"]), np.nan)[codes]


def _period_of(labels: np.ndarray, table: Table, parts: dict[str, str]) -> np.ndarray:
    """Return the index of the label in each row's year or month. It is -2 if there is none, and -1 without a date."""
    stamps = [as_stamp(label) for label in labels]
    period = "month" if "month" in parts else "year"
    own = pd.Index([100 * stamp.year + (stamp.month if period == "month" else 1) for stamp in stamps])
    if not own.is_unique:
        raise ValueError(
            f"observations gives only the {period} of each row, in {parts[period]!r}, but ds has several times in one "
            f"{period}: give the rows a column of dates"
        )
    wanted = 100 * _whole_numbers(table, parts, "year") + _whole_numbers(table, parts, "month")
    index = own.get_indexer(wanted)
    return np.select([np.isnan(wanted), index < 0], [-1, -2], index)


def _clock_columns(table: Table, days: str) -> dict[str, str]:
    """Return the columns that give the time of day beside a column of days: "time", or else "hour" and finer parts."""
    for name in table.names:
        values = table.columns[name]
        is_named = name.casefold() in ("time", "time_utc", "utc", "time_of_day")
        if name != days and not holds_dates(values) and (is_named or _holds_times_of_day(values)):
            return {"time": name}
    parts = time_parts(table.names)
    return {part: parts[part] for part in _SECONDS_IN if part in parts and "hour" in parts}


def _holds_times_of_day(values: np.ndarray) -> bool:
    return values.ndim == 1 and values.dtype.kind == "O" and isinstance(first_known(values), time)


def _time_of_day(table: Table, days: str) -> np.ndarray:
    """Return the seconds since midnight that the columns beside a column of days give, or zeros."""
    columns = _clock_columns(table, days)
    if "time" in columns:
        return _from_clock(table, columns["time"])

    total = np.zeros(len(table))
    for part, column in columns.items():
        values = table.numbers(column)
        most = 24 if part == "hour" else 60
        table.refuse((values < 0) | (values > most), f"the {part}", values, f"beside {days!r} it must be 0 to {most}")
        total += values * _SECONDS_IN[part]
    return total


def _from_clock(table: Table, column: str) -> np.ndarray:
    """Read times of day such as "13:30", or durations."""
    values = table.columns[column]
    if values.dtype.kind == "m":
        return np.asarray(values / _SECOND)

    codes, distinct = pd.factorize(values)
    found = []
    for each in distinct:
        match = re.fullmatch(r"\s*(\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?\s*(?:Z|UTC)?\s*", str(each))
        if not match:
            raise ValueError(
                f"the column {column!r} of observations holds {each}, which is neither a date nor a time of day in UTC "
                f"such as '13:30': give one column of whole dates, called 'time'"
            )
        found.append(3600 * int(match[1]) + 60 * int(match[2]) + float(match[3] or 0))
    return np.append(found, np.nan)[codes]


def _is_all_zero(values: Summary) -> bool:
    return values.total == 0


def _in_calendar(date: Any, like: cftime.datetime, column: str) -> cftime.datetime:
    """Return the date with the same year, month, day and time in a model's calendar."""
    # Text is split here, since pandas knows no 30 February.
    if isinstance(date, str) and re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}Z?)?", date):
        parts = [int(part) for part in re.findall(r"\d+", date)]
    else:
        if not hasattr(date, "calendar"):
            date = pd.Timestamp(as_dates(as_column([date]), column)[0])
        parts = [date.year, date.month, date.day, date.hour, date.minute, date.second]

    year, month, day, hour, minute, second, *_ = *parts, 0, 0, 0
    try:
        return like.replace(year=year, month=month, day=day, hour=hour, minute=minute, second=second, microsecond=0)
    except ValueError:
        raise ValueError(
            f"the column {column!r} has the date {date}, which the state's {like.calendar} calendar lacks: "
            f"give dates of that calendar"
        ) from None
