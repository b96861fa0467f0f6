"""Read a table's times, and convert them to UTC without a zone."""

from __future__ import annotations

import re
from zoneinfo import ZoneInfo

import pandas as pd

from ..errors import FileError

_YEAR_LAST = r"^(\d\d?)[./-](\d\d?)[./-](\d{4})"
_ZONE_LAST = r"(:\d\d(?:\.\d+)?(?:\s*[AaPp][Mm])?)\s*(?![AaPp][Mm]$)((?i:UTC?|GMT)\s*[-+−]\s*[\d:]+|[A-Za-z]{2,5})$"
# In hours. Those that name several zones, as CST, IST and BST do, are left out.
_ZONES = {
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "AKST": -9,
    "AKDT": -8,
    "HST": -10,
}
_ZONES |= {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "MEZ": 1, "MESZ": 2, "EET": 2, "EEST": 3, "MSK": 3, "SAST": 2}
_ZONES |= {"JST": 9, "KST": 9, "AWST": 8, "AEST": 10, "AEDT": 11, "NZST": 12, "NZDT": 13}


def parse_times(column: pd.Series, time_format: str | None, heading: str | None = None) -> pd.Series:
    """Parse dates as UTC. Numbers, labels and dates of model calendars stay as they are.

    Times that name no zone of their own are in that of the `heading`, such as "EST" in "time (EST)".
    """
    if column.dtype.kind == "M" or pd.api.types.infer_dtype(column) in ("datetime", "date"):
        times = pd.to_datetime(column, utc=True).dt.tz_localize(None)
        return times if getattr(column.dtype, "tz", None) else _from_zone(times, heading)
    if time_format is None and pd.api.types.infer_dtype(column) != "string":
        return column
    text = column.convert_dtypes().astype("string").str.strip().replace("", pd.NA)
    if time_format is None:
        if not text.str.contains(r"\d{4}|\d+[./-]\d+[./-]\d+").any():
            return column
        text = _year_first(text.str.replace(r"(?<=\d)_(?=\d)", " ", regex=True))
        text = text.str.replace(_ZONE_LAST, _with_offset, regex=True)
    times = pd.to_datetime(text, utc=True, format=time_format or "ISO8601", errors="coerce")
    if time_format is None:
        # A month in words leaves nothing to guess.
        worded = times.isna() & text.str.contains(r"[A-Za-z]{3}") & text.str.contains(r"\d{4}")
        if worded.any():
            times = times.fillna(pd.to_datetime(text[worded], utc=True, format="mixed", errors="coerce"))
    failed = times.isna() & text.notna()
    if failed.any():
        raise FileError(
            f"the time {column[failed].iloc[0]!r} in row {failed.argmax() + 1} cannot be read: "
            "write times as 2018-11-20T12:00:00Z, or pass time_format="
        )
    times = times.dt.tz_localize(None)
    if not heading:
        return times
    has_own_zone = text.str.contains(r":\d\d(?:\.\d+)?\s*(?:[AaPp][Mm])?\s*(?:Z|[-+]\d[\d:]*)$").fillna(False)
    return times.where(has_own_zone, _from_zone(times.mask(has_own_zone), heading))


def _with_offset(match: re.Match[str]) -> str:
    """Rewrite a time's zone as an offset. pandas would read "UTC-5" as POSIX has it, five hours ahead."""
    return match[1] + _offset(match[2])


def _offset(zone: str) -> str:
    """Return a zone such as "EST" or "UTC-5" as an offset such as "-05:00"."""
    parts = re.fullmatch(r"(?:UTC?|GMT|Z)?\s*(?:([-+−])\s*(\d\d?)(?::?(\d\d))?)?", zone, re.IGNORECASE)
    if parts:
        return f"{'+' if parts[1] in (None, '+') else '-'}{int(parts[2] or 0):02}:{parts[3] or '00'}"
    if zone.upper() not in _ZONES:
        raise FileError(
            f"the time zone {zone!r} is unknown, or names several: write it as an offset such as UTC-6, "
            "or in the heading as a place, such as time (America/Chicago)"
        )
    return f"{_ZONES[zone.upper()]:+03}:00"


def _from_zone(times: pd.Series, heading: str | None) -> pd.Series:
    """Convert times from the zone that a heading names. It may hold a format or a unit instead, and name none."""
    place = re.search(r"\b[A-Z][a-z]+/[A-Z][A-Za-z_/-]+|\bUS/\w+", heading or "")
    if place:
        try:
            return times.dt.tz_localize(ZoneInfo(place[0])).dt.tz_convert(None)
        except Exception as error:  # pandas and its versions raise several kinds
            raise FileError(f"times cannot be read in the zone {place[0]!r} ({error}): write them in UTC") from None
    found = re.search(
        r"\b(?i:UTC|GMT)\s*[-+−]\s*[\d:]+|^[-+−]\d[\d:]*$|\b[A-Z]{1,4}T\b|(?i:\blocal\b|^[a-z]{1,3}[sde]t$)",
        heading or "",
    )
    if not found:
        return times
    return times - pd.Timestamp("2000-01-01 00:00" + _offset(found[0])).utcoffset()


def _year_first(text: pd.Series) -> pd.Series:
    """Rewrite dates that end with the year, if the values show whether the day or the month comes first."""
    if not text.str.match(_YEAR_LAST).any():
        return text
    parts = text.str.extract(_YEAR_LAST).dropna().astype(int)
    if parts[0].max() > 12 or (parts[0] == parts[1]).all():
        return text.str.replace(_YEAR_LAST, r"\3-\2-\1", regex=True)
    if parts[1].max() > 12:
        return text.str.replace(_YEAR_LAST, r"\3-\1-\2", regex=True)
    raise FileError(
        f"the time {text[parts.index[0]]!r} may have the day or the month first: "
        "write times as 2018-11-20T12:00:00Z, or pass a time_format such as '%d/%m/%Y %H:%M'"
    )
