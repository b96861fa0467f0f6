"""Tell which variables are positions, by their CF attributes first and by the usual names after."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

VERTICAL = re.compile(r"n?_?(z|lev(el)?s?|plev|depth|height|alt(itude)?|pres(sure)?)", re.IGNORECASE)

_NAMES = {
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
_UNITS = {"latitude": r"degrees?_?(n(orth)?|south)", "longitude": r"degrees?_?(e(ast)?|west)", "time": r"\w+ since .+"}


def find(role: str, attributes: Mapping[Hashable, Mapping[Any, Any]]) -> Hashable | None:
    """Pick the latitude, longitude or time among variables, given each one's attributes."""
    ranks = {name: rank for name, attrs in attributes.items() if (rank := _rank(role, name, attrs)) is not None}
    return min(ranks, key=ranks.__getitem__, default=None)


def is_horizontal(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    return any(_rank(role, name, attrs) is not None for role in ("latitude", "longitude"))


def _rank(role: str, name: Hashable, attrs: Mapping[Any, Any]) -> int | None:
    """Return how well a variable fits a role, where 0 is best, or None if it does not fit."""
    if attrs.get("standard_name") == "forecast_reference_time":  # often called "time", beside the valid time
        return None
    clues = [
        name == role,
        attrs.get("standard_name") == role,
        *(str(name).lower() == usual for usual in _NAMES[role]),
        re.fullmatch(_UNITS[role], str(attrs.get("units", "")), re.IGNORECASE) is not None,
    ]
    return clues.index(True) if any(clues) else None
