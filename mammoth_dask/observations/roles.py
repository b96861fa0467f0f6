"""Tell which variables are positions and times, from their names and CF attributes.

The readers of files use this by itself, before there is a table. `schema.py` adds what a table's values show.
"""

import re
from collections.abc import Hashable, Iterable, Mapping
from enum import IntEnum
from functools import lru_cache
from typing import Any

Attributes = Mapping[Any, Any]

VERTICAL = re.compile(r"n?_?(z|lev(el)?s?|plev|depth|height|alt(itude)?|pres(sure)?)", re.IGNORECASE)
"""The usual names of a vertical dimension."""

_USUAL_NAMES = {
    "latitude": ("latitude", "lat", "lats", "latitudes", "nav_lat", "xlat", "lat_deg", "lat_degrees"),
    "longitude": (
        "longitude",
        "lon",
        "long",
        "lng",
        "lons",
        "longitudes",
        "nav_lon",
        "xlong",
        "lon_deg",
        "lon_degrees",
    ),
    "time": ("time", "datetime", "date_time", "valid_time", "timestamp", "obs_time", "date"),
}
_UNITS = {
    "latitude": re.compile(r"degrees?_?(n(orth)?|south)", re.IGNORECASE),
    "longitude": re.compile(r"degrees?_?(e(ast)?|west)", re.IGNORECASE),
    "time": re.compile(r"\w+ since .+", re.IGNORECASE),
}
WORDS = {
    "latitude": {"lat", "lats", "latitude", "latitudes"},
    "longitude": {"lon", "lons", "long", "lng", "longitude", "longitudes"},
    "time": {"time", "times", "datetime", "timestamp", "date", "dates"},
}
_ABOUT_ANOTHER = re.compile(
    r"err(or)?|sd|std|sigma|uncertainty|accuracy|qc|flag|quality|units?|min|max|bnds|bounds|index|idx|name|id"
    r"|offset|displacement|increment|delta|diff|dir(ection)?|hemisphere|ref|sign|minutes|sec(onds)?"
    r"|grid|rot(ated)?|(geo)?magnetic|solar|sat(ellite)?"
)
"""Words that make a column something other than the row's own position, as in `lat_error` and `grid_latitude`."""
_TIME_PARTS = {
    "year": r"years?|yr|yy|yyyy",
    "month": r"months?|mon?|mm",
    "day": r"days?|dy|dd|day_?of_?month",
    "day of year": r"doy|day_?of_?year|yday|jday|julian_?day",
    "hour": r"hours?|hr|hh",
    "minute": r"minutes?|min|mn",
    "second": r"seconds?|sec|ss",
}


class Evidence(IntEnum):
    """Why a variable may have a role. The strongest reason comes first."""

    EXACT_NAME = 0
    STANDARD_NAME = 1
    USUAL_NAME = 2
    UNIT = 3
    WORD = 4
    """One word of its name fits, as in `station_lat`."""


def best(role: str, attributes: Mapping[Any, Attributes], weakest: Evidence = Evidence.UNIT) -> list[Any]:
    """Return the variables that fit a role best. There are several if nothing chooses among them.

    The role is "latitude", "longitude" or "time", and `attributes` has those of each variable.
    """
    ranks = {}
    for name, attrs in attributes.items():
        rank = _rank(role, name, attrs)
        if rank is not None and rank[0] <= weakest:
            ranks[name] = rank

    strongest = min(ranks.values(), default=None)
    return [name for name, rank in ranks.items() if rank == strongest]


def find(role: str, attributes: Mapping[Any, Attributes]) -> Hashable | None:
    """Return the first of the variables that fit a role best, or None if none fits."""
    return next(iter(best(role, attributes)), None)


def is_horizontal(name: Hashable, attrs: Attributes) -> bool:
    """Tell whether a variable is a latitude or a longitude."""
    return any(best(role, {name: attrs}) for role in ("latitude", "longitude"))


def time_parts(names: Iterable[Any]) -> dict[str, Any]:
    """Return the names that hold a part of a time, by that part: "year", "day of year", "hour" and so on."""
    found: dict[str, Any] = {}
    for name in names:
        part = _time_part(str(name))
        if part == "month" and part in found and str(name).casefold() == "mm":
            part = "minute"  # as in YYYY MM DD hh mm
        if part:
            found.setdefault(part, name)
    return found


@lru_cache(maxsize=4096)
def words(name: str) -> tuple[str, ...]:
    """Split a name such as "stationLat_deg" into its words, in lower case."""
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name.replace("hPa", "hpa").replace("kPa", "kpa"))
    return tuple(part.lower() for part in parts)


@lru_cache(maxsize=4096)
def is_about_another(name: str) -> bool:
    """Tell whether a name marks a remark on another column, such as its error or its flag."""
    own = words(name)
    return len(own) > 1 and any(map(_ABOUT_ANOTHER.fullmatch, own))


@lru_cache(maxsize=4096)
def _time_part(name: str) -> str | None:
    for part, pattern in _TIME_PARTS.items():
        if re.fullmatch(rf"(obs_?)?({pattern})(_utc)?", name, re.IGNORECASE):
            return part
    return None


def _rank(role: str, name: Hashable, attrs: Attributes) -> tuple[Evidence, int] | None:
    """Return the evidence that a variable has a role, and its place among usual names. Return None if there is none."""
    standard_name = attrs.get("standard_name")
    text = str(name)
    if standard_name == "forecast_reference_time":  # often called "time", beside the valid time
        return None
    if name == role:
        return Evidence.EXACT_NAME, 0
    if standard_name == role:
        return Evidence.STANDARD_NAME, 0
    if text.lower() in _USUAL_NAMES[role]:
        return Evidence.USUAL_NAME, _USUAL_NAMES[role].index(text.lower())
    if _UNITS[role].fullmatch(str(attrs.get("units", ""))):
        return Evidence.UNIT, 0
    if not standard_name and not WORDS[role].isdisjoint(words(text)) and not is_about_another(text):
        return Evidence.WORD, 0
    return None
