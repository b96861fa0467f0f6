"""Recognise latitudes and longitudes, and convert them to degrees north and east."""

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from ..units import convert

PLAIN_NAMES = {"latitude": ("latitude", "lat"), "longitude": ("longitude", "lon")}
STEMS = {"latitude": r"lat(?:itude)?|gphi", "longitude": r"lon(?:gitude|g)?|glam"}
_BEFORE = r"(nav_|grid_?|geo|[xgctuv]|(\w+_)?(face|node|edge|cell|center|centre)_?)?"
_AFTER = r"s?(_[a-z0-9]{1,6}|cell|edge|vertex|[tuvfhq])?"
_FILL = 1e14


def clue(kind: str, name: Hashable, attrs: Mapping[Any, Any]) -> str | None:
    """Return the evidence that a variable is of this `kind`, "latitude" or "longitude", or None if there is none.

    It is "declared" for CF attributes, "plain" for a name such as `lat`, and "usual" for a name such as `nav_lat`.
    """
    from cf_xarray.criteria import coordinate_criteria

    lower = str(name).casefold()
    unit = str(attrs.get("units", "deg")).lower()
    if any(str(attrs.get(attr)) in allowed for attr, allowed in coordinate_criteria[kind].items()):
        return "declared"
    if lower in PLAIN_NAMES[kind]:
        return "plain"
    is_usual = re.fullmatch(f"{_BEFORE}({STEMS[kind]}){_AFTER}", lower)
    return "usual" if is_usual and unit.startswith(("deg", "rad")) else None


def is_reversed(unit: str | None) -> bool:
    """Return whether a unit counts degrees to the west or to the south, as "degrees_west" and "degW" do."""
    # Remove a "deg" that is joined to the direction.
    words = re.sub(r"^(o|deg|degree)(?=[WS]$)|(?i:^deg(ree)?s?(?=w|south))", "", str(unit).strip())
    if "east" in words.lower() or "north" in words.lower():
        return False
    # "West is negative" describes the usual direction.
    return bool(re.search(r"(?<![a-z])(w|west\w*|s|south\w*)(?![a-z0-9])(?!.*(neg|<))", words, re.I))


def in_degrees(values: np.ndarray, unit: str | None, what: str) -> np.ndarray:
    """Convert angles to degrees north or east. `what` names them in an error message."""
    if is_reversed(unit):
        return -values
    if re.fullmatch(r"None|(°|º|(decimal[ _])?deg).*|n|north|e|east", str(unit).strip(), re.I):
        return values
    return np.degrees(values) if str(unit).lower().startswith("rad") else convert(values, unit, "degree", what=what)


def without_fills(values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of some positions, with NaN in place of huge values, which are undeclared fill values."""
    values = values.astype(np.float64, order="C")
    values[np.abs(values) > _FILL] = np.nan
    return values
