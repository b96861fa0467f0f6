"""Read `radius=`."""

import math
import re
from collections.abc import Mapping
from datetime import timedelta
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..geometry.metric import ENDLESS

Radius = float | str | Mapping[str, float | str | timedelta]

HORIZONTAL = "horizontal"
CELL = "cell"
"""The radius with which a row covers only the cell that holds it."""
EARTH_KM = 6371.0
SPHERE = {"km": EARTH_KM, "m": EARTH_KM * 1000, "deg": 180 / math.pi}
"""The Earth's radius in each unit of great-circle distance."""
LOG = "scale heights"
DURATIONS = {"s": 1.0, "min": 60.0, "h": 3600.0, "day": 86400.0, "week": 604800.0}
"""In seconds."""

_UNITS = {
    "km": r"km|kilomet(er|re)s?",
    "m": r"m|met(er|re)s?",
    "deg": r"°|deg(ree)?s?",
    LOG: r"scale[ _]heights?|log|ln",
    "s": r"s|secs?|seconds?",
    "min": r"mins?|minutes?",
    "h": r"h|hrs?|hours?",
    "day": r"d|days?",
    "week": r"w|weeks?",
}
_LENGTH = re.compile(r"\s*(?P<number>[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?)\s*(?P<unit>[^\d,.\s].*?)?\s*")
_INFINITE = re.compile(r"\s*\+?(inf(inity|inite)?\b|∞)\s*(?P<unit>[^\d,.\s].*?)?\s*", re.IGNORECASE)
_LARGEST = 1e100


class Cutoff(NamedTuple):
    """One entry of a radius. A radius that is no mapping has one, called `HORIZONTAL`."""

    name: str
    size: float
    """A finite number. For an infinite entry it is `ENDLESS`, so that arithmetic needs no special cases."""
    unit: str | None
    is_endless: bool = False
    has_assumed_unit: bool = False
    """Whether it is a bare infinity that was given a unit, which says nothing about the user's other bare numbers."""

    def assuming(self, unit: str) -> "Cutoff":
        return self._replace(unit=unit, has_assumed_unit=True)

    def __str__(self) -> str:
        size = "inf" if self.is_endless else f"{self.size:g}"
        return f"{size} {self.unit}" if self.unit else size


def is_cell(radius: Any) -> bool:
    return isinstance(radius, str) and radius.strip().casefold() == CELL


def parse_radius(radius: Radius, argument: str = "radius") -> list[Cutoff]:
    """Return the entries of a radius. `argument` is the keyword that gave it, for the error messages."""
    if argument == "radius" and is_cell(radius):
        return [Cutoff(HORIZONTAL, 1.0, None)]
    if not isinstance(radius, Mapping):
        return [_entry(HORIZONTAL, radius, argument, argument)]
    if argument == "radius" and any(map(is_cell, radius.values())):
        raise ValueError(
            "radius='cell' stands alone, and goes with no other entry and no at=: a row then acts in the one level and "
            "time that hold it"
        )

    cutoffs = [_entry(name, length, argument, f"{argument}[{name!r}]") for name, length in radius.items()]
    timed = [each for each in cutoffs if each.unit in DURATIONS or "time" in str(each.name).casefold()]
    most_spatial = 2 if HORIZONTAL in radius else 3
    if not cutoffs or len(timed) > 1 or len(cutoffs) - len(timed) > most_spatial:
        raise ValueError(
            f"{argument}={dict(radius)!r} must name one to three dimensions, or 'horizontal' and a vertical "
            f"coordinate, and may add time: such as {{'row': 5, 'col': 5}} or {{'horizontal': '300 km', 'level': 200}}"
        )
    # Distances are in the unit of the first entry, which should be a length.
    return sorted(cutoffs, key=lambda each: each.unit in DURATIONS)


def _entry(name: str, length: Any, argument: str, label: str) -> Cutoff:
    """Read one entry. Only a radius may be infinite: cells of that size, as `thin` would make, are a mistake."""
    if argument == "radius":
        is_number = isinstance(length, Real) or getattr(length, "shape", None) == ()
        infinite = _INFINITE.fullmatch(str(np.asarray(length).item() if is_number else length))
        if infinite:
            return Cutoff(name, ENDLESS, unit_name(infinite["unit"]), is_endless=True)
    return Cutoff(name, *parse_length(length, label))


class EllipseSizes(NamedTuple):
    """The half axes of an ellipse on the sphere, in the unit of the horizontal entry that stands for both."""

    east: float
    north: float
    has_round_distance: bool
    """Whether the ellipse only chooses the rows, and distances stay great circles, as a covariance needs."""


def joined_ellipse(cutoffs: list[Cutoff], has_round_distance: bool) -> tuple[list[Cutoff], EllipseSizes | None]:
    """Replace the entries "east" and "north" by one horizontal entry, which is the first that is finite."""
    halves = {each.name: each for each in cutoffs if each.name in ("east", "north")}
    if not halves:
        return cutoffs, None
    is_length = [each.unit in SPHERE or (each.is_endless and not each.unit) for each in halves.values()]
    if len(halves) < 2 or not all(is_length) or any(each.name == HORIZONTAL for each in cutoffs):
        raise ValueError(
            "an ellipse on the sphere needs both 'east' and 'north', each in km, m or deg, in place of 'horizontal': "
            "as in radius={'east': '600 km', 'north': '240 km'}"
        )

    first, second = sorted(halves.values(), key=lambda each: each.is_endless)
    joined = [first._replace(name=HORIZONTAL) if each is first else each for each in cutoffs if each is not second]
    if first.is_endless:
        return joined, None

    sizes = {first.name: first.size, second.name: first.size * ENDLESS}
    if not second.is_endless:
        sizes[second.name] = in_unit_of(f"{second.size!r} {second.unit}", first, "radius")
    return joined, EllipseSizes(sizes["east"], sizes["north"], has_round_distance)


def parse_length(length: Any, argument: str) -> tuple[float, str | None]:
    """Return a positive number, and its unit if it has one."""
    if isinstance(length, timedelta | np.timedelta64):
        length = f"{pd.Timedelta(length).total_seconds()!r} s"
    if getattr(length, "shape", None) == ():  # such as 3 * ds.x.diff("x").mean()
        length = np.asarray(length).item()

    advice = f"{argument}={length!r} is no distance: give a number, or one with a unit such as '300 km'"
    if isinstance(length, str) and _INFINITE.fullmatch(length):
        size = math.inf
        unit = None
    elif isinstance(length, str):
        parts = _LENGTH.fullmatch(length)
        if not parts:
            raise ValueError(advice)
        size = float(parts["number"])
        unit = unit_name(parts["unit"])
    elif isinstance(length, Real) and not isinstance(length, bool):
        size = float(length)
        unit = None
    else:
        raise TypeError(advice)

    if not 0 < size < _LARGEST:
        raise ValueError(f"{argument}={length!r} must be positive and finite, such as 10 or '300 km'")
    return size, unit


def unit_name(unit: str | None) -> str | None:
    """Return the one spelling that is used for a unit of a radius. An unknown unit stays as it is."""
    for name, form in _UNITS.items():
        if unit and re.fullmatch(form, unit, re.IGNORECASE):
            return name
    return unit


def in_unit_of(length: Any, cutoff: Cutoff, argument: str) -> float:
    """Convert a second distance to the unit of the radius. A bare number is in that unit already."""
    size, unit = parse_length(length, argument)
    if unit is None and cutoff.has_assumed_unit:
        raise ValueError(f"{argument}={length!r} has no unit, nor has the radius: write '{size:g} {cutoff.unit}'")
    if unit and cutoff.is_endless and not cutoff.unit:
        raise ValueError(f"{argument}={length!r} has a unit, but the radius has none: write radius='inf {unit}'")
    if unit is None or unit == cutoff.unit:
        return size
    if unit in SPHERE and cutoff.unit in SPHERE:
        return size * SPHERE[cutoff.unit] / SPHERE[unit]
    if unit in DURATIONS and cutoff.unit in DURATIONS:
        return size * DURATIONS[unit] / DURATIONS[cutoff.unit]
    expected = f"in {cutoff.unit}" if cutoff.unit else "as a bare number"
    raise ValueError(f"{argument}={length!r} cannot be compared with the radius: give it {expected}, like the radius")
