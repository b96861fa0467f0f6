"""Tell which columns of a table hold the date, the time of day and the zone of its rows."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from ...observations.roles import find, words
from ..errors import FileError
from .dates import NAMED_ZONE, is_zone, is_zone_cell

Attributes = Mapping[Hashable, Mapping[Any, Any]]

MIDNIGHT = r"[\sT_]0?0:00(:00(\.0+)?)?$"
"""Spreadsheets add this to a bare date."""
WITH_CLOCK = r".*[\sT_]\d\d?:\d\d.*|\d\d?:\d\d(:\d\d)?(?![\d:]).*|\d{10,14}(\.0)?"
_CLOCK = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?\s*([A-Za-z]{1,5}\s*){0,2}([-+−][\d:]+)?"
_SHORT_CLOCK = r"\d\d?\s*(?i:h(\d\d)?|z|utc|[ap]m)"
_BARE_DATE = r"\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|(19|20)\d\d[01]\d[0-3]\d"
_COUNT = r"\d{1,6}(\.\d*)?"

_UTC_WORDS = {"utc", "gmt", "ut", "z"}
_CLOCK_WORDS = {"time", "hour", "hr", "hh", "hhmm", "hhmmss", "hrmn"}
_WHICH_HOUR = {"ending", "beginning", "synoptic", "observation", "report"}
"""Words that leave an hour the row's own, as in `hour_ending`."""
COUNT_OF_DAY = re.compile(r"(utc_?)?(?P<unit>(milli)?sec(ond)?s?|min(ute)?s?)[_ ]?of[_ ]?(the[_ ])?day(_utc)?", re.I)
_TIME_WORDS = {"date", "datetime", "timestamp", "obs", "valid", "of", "day", "24", "mm", "ss", *_CLOCK_WORDS}
_OTHER_CLOCKS = re.compile(r"sun|moon|duration|length|max|min|peak|gust|elapsed|lead|offset|zone|tz", re.IGNORECASE)
"""In the name of a column of clock times that are not those of the rows."""
_FORMAT_AS_NAME = re.compile(r"yyyy[-_/]?mm[-_/]?dd.*", re.IGNORECASE)
_ZONE_NAME = re.compile(
    r"(.*[_ ])?(tz|time[_ ]?zone|(utc|gmt|tz|zone)[_ ]?offset|offset[_ ](from|to)[_ ](utc|gmt))"
    r"([_ ]?(cd|code|name|id|abbr\w*|h|hrs?|hours?|min(ute)?s?|s|sec(ond)?s?))?",
    re.IGNORECASE,
)


def first_matches(column: pd.Series, pattern: str) -> bool:
    """Tell whether the first value of a column, as text, matches a pattern."""
    index = column.head(100).first_valid_index()  # without looking through a long column
    if index is None:
        index = column.first_valid_index()
    return index is not None and re.fullmatch(pattern, str(column[index]).strip()) is not None


def date_column(table: pd.DataFrame, attrs: Attributes) -> Hashable | None:
    """Return the column that holds the dates, with or without a time of day."""
    candidates = {name: own for name, own in attrs.items() if not _is_time_of_day(table, name, own)}
    plain = [name for name in candidates if _is_plain_date_name(name)]
    for name in plain:  # beside local times, a file may have the same in UTC
        if _remarks(name) & _UTC_WORDS and first_matches(table[name], r".*\d{4}.+"):
            return name

    found = find("time", candidates)
    if found is not None:
        return found
    if "time" in candidates:  # the start of a forecast, and the only time that the file has
        return "time"
    if plain:
        return plain[0] if len(plain) == 1 else None
    return _date_with_a_companion(table)


def clock_column(table: pd.DataFrame, date: Hashable | None) -> Hashable | None:
    """Return the column of times of day, such as 06:30, that completes a column of bare dates."""
    clocks = [name for name in _texts(table) if name != date and _is_clock(table, name)]
    if not clocks:
        return None
    if date is not None:
        text = table[date].astype("string").str.strip().str.replace(MIDNIGHT, "", regex=True)
        if text.str.fullmatch(WITH_CLOCK).any():
            return None

    alike = [name for name in clocks if _remarks(name) == _remarks(date or "")]
    if len(clocks) > 1 and len(alike) != 1:
        raise FileError(f"has several times of day, {clocks}, beside its dates: call the one of the rows 'time'")
    return clocks[0] if len(clocks) == 1 else alike[0]


def hour_column(table: pd.DataFrame, date: Hashable | None) -> Hashable | None:
    """Return the column of numbers that gives the time of day. An "hour" comes before a "time"."""
    candidates = [name for name in table.columns if name != date and _is_clock_name(name, date)]
    candidates.sort(key=lambda name: (_remarks(name) != _remarks(date or ""), "time" in words(str(name))))
    return next((name for name in candidates if _is_count(table[name])), None)


def zone_column(table: pd.DataFrame) -> Hashable | None:
    """Return the column that gives each row's time zone. One that is only called "zone" must hold nothing else."""
    for name in table.columns:
        if _ZONE_NAME.fullmatch(str(name)) and table[name].notna().any():
            return name
    for name in _texts(table):
        if {"zone", "offset"} & set(words(str(name))):
            cells = table[name].dropna().astype(str).unique()
            if len(cells) and all(map(is_zone_cell, cells)):
                return name
    return None


def _texts(table: pd.DataFrame) -> list[Hashable]:
    return [name for name, dtype in table.dtypes.items() if dtype.kind == "O"]


def _remarks(name: Hashable) -> set[str]:
    """Return what a name says beside that its column is a date or a time, such as "local" or "launch"."""
    return set(words(NAMED_ZONE.sub(" local", str(name)))) - _TIME_WORDS


def _is_plain_date_name(name: Hashable) -> bool:
    """Tell whether a name says no more than that its column is the time, perhaps with a zone, as `date_local` does."""
    if _FORMAT_AS_NAME.fullmatch(str(name)):
        return True
    says_time = not {"date", "time", "datetime", "timestamp"}.isdisjoint(words(str(name)))
    return says_time and all(map(is_zone, _remarks(name)))


def _is_clock_name(name: Hashable, date: Hashable | None) -> bool:
    """Tell whether a name is that of a time of day, as `hour_utc` is, or `launch_time` beside `launch_date`."""
    own = set(words(str(name)))
    if own in ({"utc"}, {"gmt"}) or COUNT_OF_DAY.fullmatch(str(name)):
        return True
    if own.isdisjoint(_CLOCK_WORDS) or "date" in own:
        return False
    return all(is_zone(word) or word in _remarks(date or "") for word in _remarks(name) - _WHICH_HOUR)


def _is_clock(table: pd.DataFrame, name: Hashable) -> bool:
    if _OTHER_CLOCKS.search(str(name)):
        return False
    is_named = _is_clock_name(name, date=None)
    return first_matches(table[name], _CLOCK) or (is_named and first_matches(table[name], _SHORT_CLOCK))


def _is_count(column: pd.Series) -> bool:
    """Tell whether a column may count the time since midnight."""
    return column.dtype.kind == "m" or first_matches(column, _COUNT)


def _is_time_of_day(table: pd.DataFrame, name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Tell a time of day that stands beside a date from a column that may be the date."""
    if not _is_clock_name(name, date=None) or " since " in str(attrs.get("units")):
        return False
    if first_matches(table[name], f"{_CLOCK}|{_SHORT_CLOCK}"):
        return True
    has_date = any("date" in words(str(other)) or _FORMAT_AS_NAME.fullmatch(str(other)) for other in table.columns)
    return has_date and _is_count(table[name])


def _date_with_a_companion(table: pd.DataFrame) -> Hashable | None:
    """Return the only column of bare dates that has a time of day beside it, whatever the two are called."""
    named = [name for name in table.columns if "date" in words(str(name))]
    dates = [name for name in dict.fromkeys([*_texts(table), *named]) if first_matches(table[name], _BARE_DATE)]
    dates = [name for name in dates if name in named or not first_matches(table[name], r"\d+")]
    if len(dates) != 1:
        return None
    has_clock = any(_is_clock(table, name) for name in _texts(table))
    return dates[0] if has_clock or hour_column(table, dates[0]) is not None else None
