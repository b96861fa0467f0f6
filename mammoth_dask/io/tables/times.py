"""Put a table's times together, from one column or from several, and convert them to UTC."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import NamedTuple

import pandas as pd

from ...observations.roles import find, time_parts, words
from ...units import convert
from ..errors import FileError
from .dates import Dates, from_zones, parse_dates, zone_in_heading
from .time_columns import (
    COUNT_OF_DAY,
    MIDNIGHT,
    WITH_CLOCK,
    Attributes,
    clock_column,
    date_column,
    first_matches,
    hour_column,
    zone_column,
)

_SHORT_UNIT = r"s|(milli)?sec(ond)?s?|min(ute)?s?|ms"


class Times(NamedTuple):
    """The times of a table's rows."""

    values: pd.Series
    replaces: Hashable | None
    """The column whose place they take, if any."""
    spent: tuple[Hashable, ...] = ()
    """Columns of local hours, which would be misread beside times in UTC."""


def find_times(table: pd.DataFrame, attrs: Attributes, time_format: str | None) -> Times | None:
    """Return the rows' times in UTC, or None if the table has none. Plain numbers and labels stay as they are."""
    date = date_column(table, attrs)
    parts = _parts(table, attrs)
    clock = None
    dates = None
    if date is not None:
        clock = clock_column(table, date)
        cells = table[date] if clock is None else _joined(table[date], table[clock])
        dates = parse_dates(cells, time_format, attrs[date].get("units"))

    if dates is None and (date is None or table[date].dtype.kind in "iuf"):
        date = None
        dates = _from_parts(table, parts)
        clock = None if dates is None else clock_column(table, date=None)
        if dates is not None and clock is not None:
            dates = parse_dates(_joined(dates.local, table[clock]), time_format=None, unit=None)
    if dates is None:
        name = find("time", attrs)
        return None if name is None else Times(table[name], replaces=name)

    hours = None
    if clock is None:
        counts = {name: own for name, own in attrs.items() if re.fullmatch(_SHORT_UNIT, str(own.get("units")))}
        hours = hour_column(table, date) or _described_as(counts, r"\b(milli)?seconds of (the )?day\b")
    if hours is not None and dates.lacks_time_of_day:
        dates = dates._replace(local=dates.local + _time_of_day(table, hours, attrs[hours].get("units"), parts))
    else:
        hours = None

    used = [name for name in (date, clock, hours) if name is not None]
    zones = _zones(table, attrs, used)
    if zones is not None and hours is None and _are_whole_days(table, dates, used):
        zones = None  # a day keeps its date
    values = dates.local if zones is None else from_zones(dates, zones)

    if "time" in (clock, hours):
        return Times(values, replaces="time")
    is_usual_name = date is not None and date in ("time", find("time", attrs))
    spent = () if zones is None or hours is None else (hours,)
    return Times(values, replaces=date if is_usual_name else None, spent=spent)


def _parts(table: pd.DataFrame, attrs: Attributes) -> dict[str, Hashable]:
    """Return the columns that hold a part of the time. A "day" may describe itself as the day of the year."""
    parts = time_parts(table.columns)
    if "day" in parts and _described_as({parts["day"]: attrs[parts["day"]]}, r"\bday of (the )?year\b"):
        parts["day of year"] = parts.pop("day")
    return parts


def _described_as(attrs: Attributes, pattern: str) -> Hashable | None:
    """Return the first column in whose long name a pattern occurs."""
    return next((name for name, own in attrs.items() if re.search(pattern, str(own.get("long_name")).lower())), None)


def _are_whole_days(table: pd.DataFrame, dates: Dates, used: list[Hashable]) -> bool:
    """Tell dates that have no time of day from those that are written as midnight."""
    return dates.lacks_time_of_day and not any(first_matches(table[name], WITH_CLOCK) for name in used)


def _joined(dates: pd.Series, clocks: pd.Series) -> pd.Series:
    """Join bare dates and times of day, which may be as short as 6h30, 06Z or 6 PM."""
    dates = dates.astype("string").str.strip().str.replace(MIDNIGHT, "", regex=True)
    clocks = clocks.astype("string").str.strip()
    clocks = clocks.str.replace(r"(?i)^(\d\d?)\s*h(?=\d\d$)", r"\1:", regex=True)
    clocks = clocks.str.replace(r"(?i)^(\d\d?)\s*(?:h$|(?=[a-z]))", r"\1:00 ", regex=True)
    return dates + " " + clocks.str.strip()


def _from_parts(table: pd.DataFrame, parts: Mapping[str, Hashable]) -> Dates | None:
    """Return the dates in columns of years, months and days, or of years and days of the year."""
    has_months = {"month", "day"} <= parts.keys()
    if "year" not in parts or not (has_months or "day of year" in parts):
        return None
    needed = ("year", "month", "day") if has_months else ("year", "day of year")
    numbers = pd.DataFrame({part: _numbers(table[parts[part]]) for part in needed}).dropna()
    if not numbers["year"].between(1678, 2261).any():
        return None  # a model's years, or years without their century

    if has_months:
        dates = pd.to_datetime(numbers, errors="coerce")
    else:
        new_year = pd.to_datetime(numbers[["year"]].assign(month=1, day=1), errors="coerce")
        days = numbers["day of year"]
        dates = new_year + pd.to_timedelta(days.where((days >= 1) & (days < 367)) - 1, "D")
    if 2 * dates.isna().sum() > len(dates):  # a few may be fill values
        raise FileError(f"the columns {[parts[part] for part in needed]} do not make dates: rename those that are none")

    return Dates(dates.reindex(table.index))


def _time_of_day(table: pd.DataFrame, name: Hashable, unit: str | None, parts: Mapping[str, Hashable]) -> pd.Series:
    """Return the time since midnight in a column of hours, with any minutes and seconds, or of numbers such as 0630."""
    if table[name].dtype.kind == "m":
        return table[name]
    numbers = _numbers(table[name])
    counted = COUNT_OF_DAY.fullmatch(str(name))
    if counted and not unit:
        unit = counted["unit"].lower()
    form = re.search(r"hh_?mm(_?ss)?", f"{unit} {name}", re.IGNORECASE)
    digits = len(str(table[name].dropna().iloc[0])) if table[name].dtype.kind == "O" else 0
    if str(unit).lower() == "hh.mm":
        seconds = _packed_clock(name, (10_000 * numbers).round())
    elif re.fullmatch(rf"{_SHORT_UNIT}|days?", str(unit)):
        seconds = pd.Series(convert(numbers.to_numpy(), unit, "s", what=repr(name)), numbers.index)
    elif form or digits >= 4 or numbers.max() >= 100:
        has_seconds = bool(form[1]) if form else digits == 6 or numbers.max() > 86400
        seconds = _packed_clock(name, numbers if has_seconds else 100 * numbers)
    elif numbers.max() > 24 or (not unit and "time" in words(str(name)) and (numbers % 1 > 0).any()):
        # 6.30 may be half past six, and 0.25 a quarter of the day.
        raise _no_time_of_day(name)
    else:
        seconds = 3600 * numbers + _finer_parts(table, parts)
    return pd.to_timedelta((1000 * seconds).round(), "ms")


def _packed_clock(name: Hashable, numbers: pd.Series) -> pd.Series:
    """Return the seconds since midnight in numbers of the form hhmmss."""
    hours, rest = divmod(numbers, 10_000)
    minutes, seconds = divmod(rest, 100)
    if ((numbers < 0) | (numbers > 240_000) | (minutes >= 60) | (seconds >= 60)).any():
        raise _no_time_of_day(name)
    return 3600 * hours + 60 * minutes + seconds


def _no_time_of_day(name: Hashable) -> FileError:
    return FileError(
        f"the column {name!r} beside the dates holds neither hours nor times such as 0630: "
        f"give its unit in the heading, as in '{name} (h)', '{name} (s)' or '{name} (hhmmss)', or rename it"
    )


def _finer_parts(table: pd.DataFrame, parts: Mapping[str, Hashable]) -> pd.Series | float:
    """Return the seconds since the hour."""
    lower = {str(name).lower(): name for name in table.columns}
    if "minute" not in parts or (str(parts["minute"]).lower() == "min" and "max" in lower):
        return 0.0
    seconds = 60 * _numbers(table[parts["minute"]])
    if "second" in parts:
        seconds += _numbers(table[parts["second"]])
    if "millisecond" in lower:
        seconds += _numbers(table[lower["millisecond"]]) / 1000
    return seconds


def _numbers(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column, errors="coerce").astype(float)


def _zones(table: pd.DataFrame, attrs: Attributes, used: list[Hashable]) -> pd.Series | None:
    """Return each row's zone, as the headings of the columns `used` or a column of zones give it. None means UTC."""
    stated = [zone for name in used if (zone := zone_in_heading(str(name), attrs[name].get("units")))]
    known = [zone for zone in stated if zone.lower() != "local"]
    if len(set(map(str.upper, known))) > 1:
        raise FileError(f"the headings of {used} name different time zones, {known}: write the times in UTC")
    if known:
        return None if known[0] == "UTC" else pd.Series(known[0], table.index)

    column = zone_column(table)
    if column is not None:
        return _zones_in(table[column], attrs[column].get("units"))

    declared = next((attrs[name].get("file_zone") for name in used), None)
    zone = zone_in_heading("", declared) or next(iter(stated), "UTC")
    return None if zone == "UTC" else pd.Series(zone, table.index)


def _zones_in(column: pd.Series, unit: str | None) -> pd.Series:
    """Return a column of zones, with any offsets that it counts in seconds or minutes converted to hours."""
    unit = unit or words(str(column.name))[-1]
    if column.dtype.kind in "iuf" and re.fullmatch(_SHORT_UNIT, unit):
        return pd.Series(convert(column.to_numpy(), unit, "hour", what=repr(column.name)), column.index)
    return column
