"""Recognise latitudes and longitudes, and convert them to degrees north and east."""

import re
from collections.abc import Hashable, Mapping
from enum import Enum, auto
from typing import Any

import numpy as np

from ..units import convert

PLAIN_NAMES = {"latitude": ("latitude", "lat"), "longitude": ("longitude", "lon")}
STEMS = {"latitude": r"lat(?:itude)?|gphi", "longitude": r"lon(?:gitude|g)?|glam"}
_BEFORE = r"(nav_|grid_?|geo|[xgctuv]|(\w+_)?(face|node|edge|cell|center|centre)_?)?"
_AFTER = r"s?(_[a-z0-9]{1,6}|cell|edge|vertex|[tuvfhq])?"
_FILL = 1e14

_USUAL_WAY = r"(?<![a-z])(?:e|east\w*|n|north\w*)(?![a-z0-9])"
_OTHER_WAY = r"(?<![a-z])(?:w|west\w*|s|south\w*)(?![a-z0-9])"
_NEGATIVE = r"(?:\s+is)?[ :=]*(?:neg|<|-(?![a-z]))"
_POSITIVE = r"(?:\s+is)?[ :=]*(?:pos|>|\+)"


class Clue(Enum):
    """The evidence that a variable is a latitude or a longitude."""

    DECLARED = auto()
    """Its CF attributes say so."""
    PLAIN = auto()
    """It has a name such as `lat`."""
    USUAL = auto()
    """It has a name such as `nav_lat`."""


def clue(kind: str, name: Hashable, attrs: Mapping[Any, Any]) -> Clue | None:
    """Return the evidence that a variable is of this `kind`, "latitude" or "longitude", or None if there is none."""
    from cf_xarray.criteria import coordinate_criteria

    for attr, allowed in coordinate_criteria[kind].items():
        if str(attrs.get(attr)) in allowed:
            return Clue.DECLARED

    lower = str(name).casefold()
    if lower in PLAIN_NAMES[kind]:
        return Clue.PLAIN
    if re.fullmatch(f"{_BEFORE}({STEMS[kind]}){_AFTER}", lower) and is_angle_unit(attrs.get("units", "degrees")):
        return Clue.USUAL
    return None


def is_angle_unit(unit: object) -> bool:
    """Return whether a unit begins like degrees or radians."""
    return str(unit).lower().startswith(("deg", "rad"))


def is_reversed(unit: str | None) -> bool:
    """Return whether a unit counts degrees to the west or to the south, as "degrees_west", "degW" and "W+/E-" do."""
    # Remove a "deg" that is joined to the direction.
    words = re.sub(r"^(o|deg|degree)(?=[WS]$|[NE]\b)|(?i:^deg(ree)?s?(?=w|south|east|north))", "", str(unit).strip())
    words = words.lower()

    if re.search(f"{_OTHER_WAY}{_POSITIVE}|{_USUAL_WAY}{_NEGATIVE}", words):
        return True
    if re.search(_USUAL_WAY, words):  # alone, or beside the other as in "N/S"
        return False
    # "West is negative" describes the usual direction.
    return bool(re.search(_OTHER_WAY, words)) and not re.search(f"neg|<|{_OTHER_WAY}{_NEGATIVE}", words)


def in_degrees(values: np.ndarray, unit: str | None, what: str) -> np.ndarray:
    """Convert angles to degrees north or east. `what` names them in an error message."""
    if is_reversed(unit):
        return -values
    if re.fullmatch(r"None|(°|º|(decimal[ _])?deg).*|n|north|e|east", str(unit).strip(), re.I):
        return values
    if str(unit).lower().startswith("rad"):
        return np.degrees(values)
    return convert(values, unit, "degree", what=what)


def without_fills(values: np.ndarray) -> np.ndarray:
    """Return a float64 copy of some positions, with NaN in place of huge values, which are undeclared fill values."""
    values = values.astype(np.float64, order="C")
    values[np.abs(values) > _FILL] = np.nan
    return values


def unit_vectors(latitude: np.ndarray, longitude: np.ndarray) -> np.ndarray:
    """Convert latitudes and longitudes in degrees to points on the unit sphere. The first axis is x, y and z."""
    north, east = np.broadcast_arrays(np.radians(latitude), np.radians(longitude))
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
