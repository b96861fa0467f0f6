"""Put a table's times together, from one column or from several, and convert them to UTC."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import pandas as pd

from ...observations.roles import Evidence, best, find, time_parts, words
from ...units import convert
from ..errors import FileError
from .dates import Dates, from_zones, is_zone, parse_dates, zone_in_heading

Attributes = Mapping[Hashable, Mapping[Any, Any]]

_CLOCK = re.compile(r"\s*\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([A-Za-z]{1,5}\s*){0,2}([-+−][\d:]+)?\s*")
_WITH_CLOCK = r".*[\sT_]\d\d?:\d\d.*|\d\d?:\d\d(:\d\d)?(?![\d:]).*|\d{10,14}(\.0)?"
_MIDNIGHT = r"[\sT_]0?0:00(:00(\.0+)?)?$"
"""Spreadsheets add this to a bare date."""
_UTC_WORDS = {"utc", "gmt", "ut", "z"}
_TIME_WORDS = {"date", "time", "datetime", "timestamp", "obs", "valid"}
_OTHER_CLOCKS = re.compile(r"sun|moon|duration|length|max|min|peak|gust|elapsed|lead|offset|zone|tz", re.IGNORECASE)
"""In the name of a column of clock times that are not those of the rows."""
_CLOCK_NUMBER = re.compile(r"(obs_?)?(time|hh_?mm(_?ss)?|hrmn)(_?(utc|gmt|local))?", re.IGNORECASE)
_DATE_NUMBER = re.compile(r"yyyy_?mm_?dd(_?hh(_?mm)?)?", re.IGNORECASE)
_ZONE_COLUMN = re.compile(r"(.*[_ ])?(tz|time[_ ]?zone|(utc|gmt|tz)[_ ]?offset)([_ ]?(cd|code|name|id|hours?))?", re.I)


class Times(NamedTuple):
    """The times of a table's rows."""

    values: pd.Series
    replaces: Hashable | None
    """The column whose place they take, if any."""
    spent: tuple[Hashable, ...] = ()
    """Columns of local hours, which would be misread beside times in UTC."""


def find_times(table: pd.DataFrame, attrs: Attributes, time_format: str | None) -> Times | None:
    """Return the rows' times in UTC, or None if the table has none. Plain numbers and labels stay as they are."""
    date = _date_column(table, attrs)
    parts = time_parts(table.columns)
    clock = None
    dates = None
    if date is not None:
        clock = _clock_column(table, date)
        cells = table[date] if clock is None else _joined(table[date], table[clock])
        dates = parse_dates(cells, time_format, attrs[date].get("units"))

    if dates is None and (date is None or table[date].dtype.kind in "iuf"):
        date = None
        dates = _from_parts(table, parts)
        clock = None if dates is None else _clock_column(table, date=None)
        if dates is not None and clock is not None:
            dates = parse_dates(_joined(dates.local, table[clock]), time_format=None, unit=None)
    if dates is None:
        name = find("time", attrs)
        return None if name is None else Times(table[name], replaces=name)

    hours = _hour_column(table, parts, date) if clock is None else None
    if hours is not None and dates.lacks_time_of_day:
        dates = dates._replace(local=dates.local + _time_of_day(table, hours, attrs[hours].get("units"), parts))
    else:
        hours = None

    used = [name for name in (date, clock, hours) if name is not None]
    zones = _zones(table, attrs, used)
    if zones is not None and hours is None and dates.lacks_time_of_day:
        has_clock = any(_first(table[name], _WITH_CLOCK) for name in used)
        zones = zones if has_clock else None  # a whole day keeps its date
    values = dates.local if zones is None else from_zones(dates, zones)

    if "time" in (clock, hours):
        return Times(values, replaces="time")
    is_usual_name = date is not None and date in ("time", find("time", attrs))
    spent = () if zones is None or hours is None else (hours,)
    return Times(values, replaces=date if is_usual_name else None, spent=spent)


def _joined(dates: pd.Series, clocks: pd.Series) -> pd.Series:
    bare_dates = dates.astype("string").str.strip().str.replace(_MIDNIGHT, "", regex=True)
    return bare_dates + " " + clocks.astype("string").str.strip()


def _date_column(table: pd.DataFrame, attrs: Attributes) -> Hashable | None:
    """Return the column that holds the dates, with or without a time of day."""
    dated = {name: own for name, own in attrs.items() if _may_hold_dates(table, name, own)}
    for name in dated:  # beside local times, a file may have the same in UTC
        own_words = set(words(str(name)))
        if own_words & _UTC_WORDS and own_words - _UTC_WORDS <= _TIME_WORDS and _first(table[name], r".*\d{4}.+"):
            return name

    found = find("time", dated)
    if found is not None:
        return found
    if any(attrs[name].get("standard_name") == "forecast_reference_time" for name in dated if name == "time"):
        return "time"
    numbered = [name for name in dated if _DATE_NUMBER.fullmatch(str(name))]
    candidates = numbered or [name for name in best("time", dated, Evidence.WORD) if _is_plainly_named(name)]
    return candidates[0] if len(candidates) == 1 else None


def _is_plainly_named(name: Hashable) -> bool:
    """Tell whether a name says no more than that its column is the time, perhaps with a zone, as `date_local` does."""
    return all(word in _TIME_WORDS or is_zone(word) for word in words(str(name)))


def _may_hold_dates(table: pd.DataFrame, name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Tell a column that may be the date from a time of day that stands beside a date."""
    if table[name].dtype.kind == "O" and _first(table[name], _CLOCK):
        return False
    if not _CLOCK_NUMBER.fullmatch(str(name)) or " since " in str(attrs.get("units")):
        return True
    has_date = any("date" in words(str(other)) or _DATE_NUMBER.fullmatch(str(other)) for other in table.columns)
    return not (has_date and _is_count(table[name]))


def _is_count(column: pd.Series) -> bool:
    """Tell whether a column may count the time since midnight."""
    return column.dtype.kind == "m" or _first(column, r"\d{1,6}(\.\d*)?")


def _first(column: pd.Series, pattern: str | re.Pattern[str]) -> bool:
    """Tell whether the first value of a column, as text, matches a pattern."""
    index = column.head(100).first_valid_index()  # without looking through a long column
    if index is None:
        index = column.first_valid_index()
    return index is not None and re.fullmatch(pattern, str(column[index]).strip()) is not None


def _clock_column(table: pd.DataFrame, date: Hashable | None) -> Hashable | None:
    """Return the column of times of day, such as 06:30, that completes a column of bare dates."""
    texts = [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]
    clocks = [name for name in texts if not _OTHER_CLOCKS.search(str(name)) and _first(table[name], _CLOCK)]
    if not clocks:
        return None
    if date is not None:
        text = table[date].astype("string").str.strip().str.replace(_MIDNIGHT, "", regex=True)
        if text.str.fullmatch(_WITH_CLOCK).any():
            return None

    remarks = set(words(str(date or ""))) - _TIME_WORDS
    alike = [name for name in clocks if set(words(str(name))) - _TIME_WORDS == remarks]
    if len(clocks) > 1 and len(alike) != 1:
        raise FileError(f"has several times of day, {clocks}, beside its dates: call the one of the rows 'time'")
    return clocks[0] if len(clocks) == 1 else alike[0]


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


def _hour_column(table: pd.DataFrame, parts: Mapping[str, Hashable], date: Hashable | None) -> Hashable | None:
    """Return the column of numbers that gives the time of day."""
    candidates = [name for name in table.columns if name != date and _CLOCK_NUMBER.fullmatch(str(name))]
    if "hour" in parts and str(parts["hour"]).lower() != "hours":  # those are of sunshine, or the like
        candidates.insert(0, parts["hour"])
    return next((name for name in candidates if _is_count(table[name])), None)


def _time_of_day(table: pd.DataFrame, name: Hashable, unit: str | None, parts: Mapping[str, Hashable]) -> pd.Series:
    """Return the time since midnight in a column of hours, with any minutes and seconds, or of numbers such as 0630."""
    if table[name].dtype.kind == "m":
        return table[name]
    numbers = _numbers(table[name])
    form = re.search(r"hh_?mm(_?ss)?", f"{unit} {name}", re.IGNORECASE)
    digits = len(str(table[name].dropna().iloc[0])) if table[name].dtype.kind == "O" else 0
    if re.fullmatch(r"s|sec(ond)?s?|min(ute)?s?|ms", str(unit)):
        seconds = pd.Series(convert(numbers.to_numpy(), unit, "s", what=repr(name)), numbers.index)
    elif form or digits >= 4 or numbers.max() >= 100:
        has_seconds = bool(form[1]) if form else digits == 6 or numbers.max() > 86400
        seconds = _packed_clock(name, numbers if has_seconds else 100 * numbers)
    elif numbers.max() > 24:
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
        f"give its unit in the heading, as in '{name} (s)' or '{name} (hhmmss)', or rename it"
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

    for name in table.columns:
        if _ZONE_COLUMN.fullmatch(str(name)) and table[name].notna().any():
            return table[name]
    return pd.Series(stated[0], table.index) if stated else None
