"""Read one column of dates, written as text or as numbers, and the zones that they are in."""

from __future__ import annotations

import re
from datetime import timedelta
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import xarray as xr

from ...observations.roles import words
from ..errors import FileError
from ..formats.time_units import decode_times, is_time_unit
from ..formats.zones import offset_of, written

_YEAR_LAST = r"^(\d\d?)[./:-](\d\d?)[./:-](\d{4})"
_ZONE_LAST = r"(:\d\d(?:\.\d+)?(?:\s*[AaPp][Mm])?)\s*(?![AaPp][Mm]$)((?i:UTC?|GMT)\s*[-+−]\s*[\d:]+|[A-Za-z]{2,5})$"
_ZONE_THEN_YEAR = r"(\d\d?:\d\d\S*(?:\s*[AaPp][Mm])?\s+[-+A-Za-z]\S*)\s+(\d{4})$"
"""As the command `date` prints a time."""
_OFFSET_LAST = r"(?::\d\d|T\d{2,6})(?:\.\d+)?\s*(?:[AaPp][Mm])?\s*(?:Z|[-+]\d[\d:]*)$"
_END_OF_DAY = r"(?<=[\sT])24(?=:00(?::00)?(?![\d.:]))"
_NUMBER_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
"""By the number of digits."""
NAMED_ZONE = re.compile(r"(?i:(?<![a-z])(?:UTC|GMT)\s*[-+−]\s*\d[\d:]*)|(?<=[a-z][_ ])(?!GMT)[A-Z]{2,3}T$")
"""A zone in the name of a column, as in "Time UTC+1" and "time_NPT"."""
_PLACE = re.compile(r"\b(?:[A-Z][a-z]+|US)/[A-Z][a-z][\w/+-]+|\bEtc/[A-Z][\w+-]+")
_HEADING_OFFSET = re.compile(r"\b(?:UTC?|GMT)\s*[-+−]\s*\d[\d:]*|(?<![\w:%])[-+−]\d[\d:]*", re.IGNORECASE)
_FORMAT_WORD = re.compile(
    r"(?![a-z]{1,3}t$)(y{2,4}|m{1,4}|d{1,3}|t|h{1,2}|n{2}|mi|s{1,6}|f{1,9})+z?|[a-y]|iso|rfc|am|pm|mon|jj|tt|"
    r"(date|time|stamp|text|string|none|unit|format|year|yr|mo|month|day|dy|hour|hr|min|minute|sec|second)s?|datetime|"
    r"milliseconds?|"
    r"of|the|in|at|start|end|ending|begin|beginning|mid|middle|cent(re|er)|interval|period|obs|observation|valid|dec\w*",
    re.IGNORECASE,
)
"""Words in brackets after a heading that describe the format or the meaning of the times, and so are no zone."""
_UTC = re.compile(r"utc?|gmt|z|zulu|universal|coordinated", re.IGNORECASE)
_LOCAL_WORDS = {"local", "lst", "ldt", "lt", "solar", "cst", "ist", "bst", "ast"}
_ADVICE = "write times as 2018-11-20T12:00:00Z"


class Dates(NamedTuple):
    """Dates and times as they are written, without a zone."""

    local: pd.Series
    is_utc: pd.Series | bool = False
    """Which of them named a zone of their own, and have been converted already."""

    @property
    def lacks_time_of_day(self) -> bool:
        ticks = self.local.dropna().to_numpy()
        return not np.any(self.is_utc) and bool((ticks == ticks.astype("M8[D]")).all())


def parse_dates(column: pd.Series, time_format: str | None, unit: str | None) -> Dates | None:
    """Return the dates in a column, or None if it holds plain numbers, labels or the dates of a model's calendar."""
    kind = pd.api.types.infer_dtype(column)
    if column.dtype.kind == "M" or kind in ("datetime", "date"):
        has_zone = getattr(column.dtype, "tz", None) is not None
        return Dates(pd.to_datetime(column, utc=True).dt.tz_localize(None), is_utc=has_zone)
    if time_format is None and column.dtype.kind in "iuf":
        return _from_numbers(column, unit)
    if time_format is None and kind != "string":
        return None

    text = column.convert_dtypes().astype("string").str.strip().replace("", pd.NA)
    if time_format is not None:
        times = pd.to_datetime(text, utc=True, format=time_format, errors="coerce")
    elif text.str.contains(r"\d{4}|\d+[./-]\d+[./-]\d+").any():
        text = _year_first(text.str.replace(r"(?<=\d)_(?=\d)", " ", regex=True), unit)
        if text.dropna().head(100).str.contains(r"\s\d{4}$").any():
            text = text.str.replace(_ZONE_THEN_YEAR, r"\2 \1", regex=True)
        text = text.str.replace(_ZONE_LAST, _with_offset, regex=True)
        times = _from_text(text)
    else:
        return None

    failed = times.isna() & text.notna()
    if failed.any():
        row = failed.argmax()
        fault = f"the time {column.iloc[row]!r} in row {row + 1} cannot be read"
        raise FileError(f"{fault}: {_ADVICE}, or pass time_format=")
    return Dates(times.dt.tz_localize(None), is_utc=_have_zones(text))


def _have_zones(text: pd.Series) -> pd.Series:
    codes, distinct = pd.factorize(text)  # most tables have few distinct times
    has_zone = np.append(np.asarray(distinct.str.contains(_OFFSET_LAST), bool), False)
    return pd.Series(has_zone[codes], text.index)


def _from_text(text: pd.Series) -> pd.Series:
    """Parse dates that start with the year, or have their month in words. Others become NaT."""
    times = pd.to_datetime(text, utc=True, format="ISO8601", errors="coerce")
    rest = text[times.isna()].dropna()
    if rest.empty:
        return times

    extra_days = pd.to_timedelta(rest.str.contains(_END_OF_DAY).astype(int), "D")
    rest = rest.str.replace(_END_OF_DAY, "00", regex=True)
    rest = rest.str.replace(r"^(\d{4})(\d\d)(\d\d)(\d\d)(\d\d)?(\d\d)?$", r"\1-\2-\3T\4\5\6", regex=True)
    has_month_in_words = rest.str.contains(r"[A-Za-z]{3}") & rest.str.contains(r"\d{4}")
    starts_with_year = rest.str.match(r"\d{4}([-/.])(0?[1-9]|1[0-2])\1\d\d?(?!\d)")
    parsed = pd.to_datetime(rest[has_month_in_words | starts_with_year], utc=True, format="mixed", errors="coerce")
    return times.fillna(parsed + extra_days)


def _from_numbers(column: pd.Series, unit: str | None) -> Dates | None:
    """Return the dates in numbers whose unit is "days since ...", or that are all of a form such as yyyymmddhh."""
    if is_time_unit(unit):
        counted = xr.Dataset({"time": ("row", column.to_numpy(), {"units": unit})})
        dates = decode_times(counted)["time"].values
        return Dates(pd.Series(dates, column.index)) if dates.dtype.kind == "M" else None

    numbers = column.dropna()
    if numbers.empty or not np.isfinite(numbers.max()) or (unit and "yy" not in unit.lower() and not is_zone(unit)):
        return None
    digits = len(str(int(numbers.max())))
    if digits not in _NUMBER_FORMATS or (numbers % 1 != 0).any():
        return None
    years = numbers // 10 ** (digits - 4)
    is_declared = str(unit).lower().startswith("yyyy")
    if not is_declared and not years.between(1850, 2100).all():
        return None
    dates = pd.to_datetime(numbers.astype(np.int64).astype(str), format=_NUMBER_FORMATS[digits], errors="coerce")
    return None if dates.isna().any() else Dates(dates.reindex(column.index))


def _year_first(text: pd.Series, stated_format: str | None) -> pd.Series:
    """Rewrite dates that end with the year, if the heading or the values show whether the day or the month is first."""
    if not text.str.match(_YEAR_LAST).any():
        return text
    parts = text.str.extract(_YEAR_LAST).dropna().astype(int)
    first = parts[0]
    second = parts[1]
    stated = re.search(r"(d+|m+)\W(?:d+|m+)\Wy+", str(stated_format).lower())
    if stated:
        is_day_first = stated[1].startswith("d")
    elif first.max() > 12 or second.max() > 12 or (first == second).all():
        is_day_first = first.max() > 12
    else:
        raise FileError(
            f"the time {text[parts.index[0]]!r} may have the day or the month first: "
            f"{_ADVICE}, or pass a time_format such as '%d/%m/%Y %H:%M'"
        )
    return text.str.replace(_YEAR_LAST, r"\3-\2-\1" if is_day_first else r"\3-\1-\2", regex=True)


def _with_offset(match: re.Match[str]) -> str:
    """Rewrite the zone at the end of a time as an offset."""
    clock, zone = match.groups()
    return clock + written(_offset(zone))


def is_zone(word: str) -> bool:
    """Tell whether a word in a name says which zone times are in, as in `time_local` and `time_est`."""
    return word.lower() in _LOCAL_WORDS or (word.isalpha() and offset_of(word) is not None)


def is_zone_cell(text: str) -> bool:
    """Tell whether a cell can hardly be anything but a time zone."""
    is_offset = re.fullmatch(r"(UTC|GMT)\s*[-+−][\d:]+|[-+−]\d\d?:\d\d", text)
    return bool(is_offset or _PLACE.fullmatch(text)) or (text != "WEST" and text.isupper() and is_zone(text))


def zone_in_heading(name: str, unit: str | None) -> str | None:
    """Return what a column's heading says of its zone. Words in its brackets that are not understood may be a zone."""
    if is_time_unit(unit):
        return "UTC"  # decoding has applied its zone
    brackets = unit or ""
    found = _PLACE.search(brackets) or _HEADING_OFFSET.search(brackets) or NAMED_ZONE.search(name)
    if found:
        return found[0]

    remarks = [word for word in re.findall(r"[^\W\d_]+", brackets) if not _FORMAT_WORD.fullmatch(word)]
    remarks += [word for word in words(name) if is_zone(word)]
    remarks = list(dict.fromkeys("UTC" if _UTC.fullmatch(word) else word for word in remarks))
    if "UTC" in remarks and not any(map(is_zone, set(remarks) - {"UTC"})):
        return "UTC"
    specific = [word for word in remarks if word.lower() != "local"]
    return " ".join(specific or remarks) or None


def from_zones(dates: Dates, zones: pd.Series) -> pd.Series:
    """Convert dates to UTC, given the zone of each: a place, an abbreviation, an offset or a number of hours."""
    times = dates.local.copy()
    is_local = dates.local.notna() & ~pd.Series(dates.is_utc, times.index)
    if (is_local & zones.isna()).any():
        raise FileError(f"row {(is_local & zones.isna()).argmax() + 1} has a time, but no time zone: fill it in")
    for zone, local in dates.local[is_local].groupby(zones[is_local], observed=True):
        times[local.index] = _from_place(local, zone) if _PLACE.fullmatch(str(zone)) else local - _offset(zone)
    return times


def _from_place(local: pd.Series, place: Any) -> pd.Series:
    try:
        return local.dt.tz_localize(ZoneInfo(place)).dt.tz_convert(None)
    except Exception as error:  # pandas and its versions raise several kinds
        raise FileError(f"times cannot be read in the zone {place!r} ({error}): write them in UTC") from None


def _offset(zone: Any) -> timedelta:
    offset = None
    if isinstance(zone, str):
        offset = offset_of(zone)
    elif abs(zone) <= 14:
        offset = timedelta(hours=float(zone))
    if offset is None:
        raise FileError(
            f"the time zone {zone!r} is unknown, or names several: write it as an offset such as UTC-6, or in the "
            "heading as a place, such as time (America/Chicago). names= can replace the headings"
        )
    return offset
