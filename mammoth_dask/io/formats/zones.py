"""Time zones that are written as an offset or an abbreviation."""

from __future__ import annotations

import re
from datetime import timedelta

_OFFSET = re.compile(r"(?:UTC?|GMT|Z)?\s*(?:([-+−]?)\s*(\d\d?)(?::?(\d\d))?)?\s*(?:UTC?|GMT)?", re.IGNORECASE)
_ABBREVIATIONS = {
    -10: "HST",
    -9: "AKST",
    -8: "PST AKDT",
    -7: "MST PDT",
    -6: "MDT",
    -5: "EST CDT",
    -4: "EDT",
    0: "WET",
    1: "CET MEZ WEST",
    2: "CEST MESZ EET SAST",
    3: "EEST MSK",
    7: "WIB",
    8: "AWST HKT SGT WITA",
    9: "JST KST WIT",
    10: "AEST",
    11: "AEDT",
    12: "NZST",
    13: "NZDT",
}
"""By hours ahead of UTC. Those that name several zones, as CST, IST and BST do, are left out."""
_HOURS = {name: hours for hours, names in _ABBREVIATIONS.items() for name in names.split()}


def offset_of(zone: str) -> timedelta | None:
    """Return how far a zone such as "EST", "UTC-5" or "+05:30" is ahead of UTC, or None if it is not known.

    pandas would read "UTC-5" as POSIX has it, five hours ahead.
    """
    zone = zone.strip()
    if zone.upper() in _HOURS:
        return timedelta(hours=_HOURS[zone.upper()])
    parts = _OFFSET.fullmatch(zone)
    if not parts:
        return None
    sign, hours, minutes = parts.groups()
    size = timedelta(hours=int(hours or 0), minutes=int(minutes or 0))
    if size > timedelta(hours=14):
        return None
    return -size if sign in ("-", "−") else size


def written(offset: timedelta) -> str:
    """Write an offset as ISO 8601 does, such as "-05:00"."""
    hours, minutes = divmod(abs(offset) // timedelta(minutes=1), 60)
    sign = "-" if offset < timedelta() else "+"
    return f"{sign}{hours:02}:{minutes:02}"
