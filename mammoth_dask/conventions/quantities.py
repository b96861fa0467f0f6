"""Decide what kind of quantity a variable or a column holds: part of a vector, a direction, or a difference.

Each needs other arithmetic than a plain number does. A component must be turned, a direction wraps round, and a
difference of temperature is converted with no offset. The standard name decides first, and then the unit. Other words
only choose among the candidates that those leave.
"""

import re
from collections.abc import Hashable, Mapping
from enum import Enum
from typing import Any

import xarray as xr

from ..units import full_turn, is_speed, is_stress, is_temperature
from .models import models_of


class Velocity(Enum):
    """What a variable is as a velocity, a stress or another horizontal vector. Each value completes "it is ..."."""

    NONE = "no velocity or stress"
    EARTH = "eastward or northward"
    VERTICAL = "vertical"
    SPEED = "a speed"
    GRID = "a component along one of the grid's axes"
    NORMAL = "the component across the edges of a mesh"
    UNDECLARED = "a velocity or a stress that does not say which way it points"

    @property
    def may_follow_grid(self) -> bool:
        """Whether it must be named in `winds=` before it is compared with observations on a turned grid."""
        return self in (Velocity.GRID, Velocity.UNDECLARED)


_EARTH = r"\b(east|north|west|south)ward\b"
_AXIS = r"\bgrid (east|north)ward\b|\b[xy] (?!.*\b(coordinate|edges?)\b)"
_VERTICAL = r"\b(upward|downward|vertical|z wind|updraft|fall|sinking|settling)\b"
_SPEED = r"\b(speed|w?spd|windspeed|magnitude|gusts?|friction|radial|piston)\b"
_COMPONENT = r"\b([uv]|components?|zonal|meridional)\b"
_VECTOR = r"\b(velocity|winds?|currents?|stress|drift|momentum)\b"
_SCALAR = r"\b(rain\w*|precip\w*|snow\w*|evap\w*|melt\w*|runoff|growth|pressure|sound|deposition|conduct\w*)\b"

# These short names serve only where a file declares too little to decide by.
_SHORT_COMPONENT = (
    r"(si|ss|s)?[uv](vel|wi?nd|grd|bar|ice|oce|ocn|atm|cur+|sur\w*|os?|as?|[nb])?( .*)?"
    r"|(.* )?(tau ?[uvxy]|[uv]tau|[xy] ?(wi?nd|vel\w*))( .*)?"
)
_SHORT_VERTICAL = r"w(vel|[oanb]|w)?( \d+)?"
_SHORT_SPEED = r"(ws|ff|si|sfc wind|ust|ustar)( \d+( m)?)?"


def velocity_of(ds: xr.Dataset, name: str, observed_unit: str | None = None) -> Velocity:
    """Return what a variable is as a velocity. The unit of its observations serves if it declares none itself."""
    attrs = ds.variables[name].attrs
    velocity = _by_standard_name(attrs) or _by_model(ds, name) or _by_unit_and_words(ds, name, observed_unit)

    # GRIB's tables call every wind eastward or northward, and a flag says whether it really is.
    flag = attrs.get("GRIB_uvRelativeToGrid")
    if flag is not None and velocity in (Velocity.EARTH, Velocity.UNDECLARED):
        return Velocity.GRID if flag == 1 else Velocity.EARTH
    return velocity


def _by_standard_name(attrs: Mapping[Any, Any]) -> Velocity | None:
    """Return what the standard name declares, or None if it leaves the question open."""
    standard = _standard_words(attrs)
    if not standard:
        return None
    if re.search(_AXIS, standard):
        return Velocity.GRID
    if re.search(_EARTH, standard):
        return Velocity.EARTH
    if re.search(r"\b(normal|tangential) (velocity|wind)\b", standard):
        return Velocity.NORMAL
    if re.search(_COMPONENT, standard):
        return None
    if re.search(_SPEED, standard):
        return Velocity.SPEED
    if not re.search(_VECTOR, standard) or re.search(r"\b(direction|waves?)\b", standard):
        # CF's names have several words. A single one is only the variable's own name, copied.
        return Velocity.NONE if " " in standard else None
    return Velocity.VERTICAL if re.search(_VERTICAL, standard) else None


def _by_model(ds: xr.Dataset, name: str) -> Velocity | None:
    """Return what the variable is by the habits of the model that wrote it, or None."""
    if re.search(_EARTH, _described(name, ds.variables[name].attrs)):
        return None
    for model in models_of(ds):
        if re.fullmatch(model.winds, name):
            return Velocity.GRID
        if re.fullmatch(model.normal_winds, name):
            return Velocity.NORMAL
    return None


def _by_unit_and_words(ds: xr.Dataset, name: str, observed_unit: str | None) -> Velocity:
    """Decide for a variable that neither its standard name nor its model explains."""
    attrs = ds.variables[name].attrs
    unit = attrs.get("units") or observed_unit
    words = _described(name, attrs)
    short = _words(name)
    if is_temperature(unit) or full_turn(unit):
        return Velocity.NONE

    is_component = _has_partner(ds, name) or bool(re.fullmatch(_SHORT_COMPONENT, short))
    if is_speed(unit) or is_stress(unit):
        is_vector = is_component or not re.search(_SCALAR, words)
    elif unit:  # Pascals, metres a year and the like are mostly not vectors.
        is_named_vector = bool(re.search(_VECTOR, words))
        is_vector = _has_partner(ds, name) or (is_named_vector and (is_component or "stress" in words))
    else:
        is_vector = is_component or bool(re.search(_VECTOR, words) and not re.search(r"\bdir", words))
    if not is_vector:
        return Velocity.NONE

    if re.search(_AXIS, words):
        return Velocity.GRID
    if re.search(_EARTH, words):
        return Velocity.EARTH
    is_horizontal_part = re.search(_COMPONENT, words) and not re.search(_VERTICAL, words)
    if is_component or is_horizontal_part:
        return Velocity.UNDECLARED
    if re.search(_SPEED, words) or re.fullmatch(_SHORT_SPEED, short):
        return Velocity.SPEED
    if re.search(_VERTICAL, words) or re.fullmatch(_SHORT_VERTICAL, short):
        return Velocity.VERTICAL
    return Velocity.UNDECLARED


def _has_partner(ds: xr.Dataset, name: str) -> bool:
    """Return whether another variable is like this one, but has v for a u in its name, y for an x, or the reverse."""
    values = ds.variables[name]
    swapped = name.translate(str.maketrans("uvxyUVXY", "vuyxVUYX"))
    for place, letter in enumerate(swapped):
        partner = ds.variables.get(name[:place] + letter + name[place + 1 :])
        if partner is None or partner is values:
            continue
        if partner.ndim == values.ndim and partner.attrs.get("units") == values.attrs.get("units"):
            return True
    return False


_DIRECTION = r"\b(direction|dir|wdir|winddir|azimuth|bearing|heading|phase)\b"
_FLOWING = r"\b(winds?|waves?|currents?|gusts?|swell|drift)\b"
_BOUNDED_ANGLE = (
    r"\b(lat|lon|latitude|longitude|zenith|elevation|incidence|slope|tilt|spread|spreading|width|deviation|std|error"
    r"|temp|temperature|sst|t|tas|dew\w*)\b"
)


def period_of(name: Hashable, attrs: Mapping[Any, Any]) -> float | None:
    """Return a full turn in the variable's unit if it is a direction, such as that of the wind, or else None.

    Any angle is a direction, unless it says that it is something else, such as a latitude, a spread or a grid's angle.
    """
    unit = attrs.get("units")
    turn = full_turn(unit)
    if unit and turn is None:
        return None

    standard = _standard_words(attrs)
    words = standard if " " in standard else _described(name, attrs)
    if re.search(_BOUNDED_ANGLE, words) and not re.search(r"(from|to) direction$", words):
        return None
    is_named_direction = re.search(_DIRECTION, words)
    if turn is None:
        return 360.0 if is_named_direction and not re.search(r"\b(phase|[xyzij])\b", words) else None
    is_geometry = re.search(r"\b(angle\w*|rotation)\b", words) and not re.search(_FLOWING, words)
    return None if is_geometry and not is_named_direction else turn


_DIFFERENCE = r"\b(anomal\w+|anom|ssta|increments?|incr|differences?|departures?|depression|temperature range)\b"
_STANDARD_DIFFERENCE = r"^change\b|\b(standard error|excess|correction|bias|range)\b"
_SPREADS = r":\s*(standard_deviation|range)\b"


def is_difference(name: Hashable, attrs: Mapping[Any, Any]) -> bool:
    """Return whether a variable or a column is a difference, such as an anomaly, so that 1 °C of it is 1 K."""
    declared = re.search(r"temperature:\s*(difference|on_scale)", str(attrs.get("units_metadata")))
    if declared:
        return declared[1] == "difference"
    if str(attrs.get("units")).startswith("delta_") or re.search(_SPREADS, str(attrs.get("cell_methods"))):
        return True

    standard = _standard_words(attrs)
    if re.search(_STANDARD_DIFFERENCE, standard):
        return True
    # An anomaly often keeps the standard name of the field that it was computed from.
    return bool(re.search(_DIFFERENCE, f"{standard} {_described(name, attrs)}"))


def _standard_words(attrs: Mapping[Any, Any]) -> str:
    """Return the words of the standard name. GRIB's readers write "unknown" where there is none."""
    words = _words(attrs.get("standard_name") or "")
    return "" if words == "unknown" else words


def _described(name: Hashable, attrs: Mapping[Any, Any]) -> str:
    """Return the words of a variable's name and of its description."""
    return _words(f"{name} {attrs.get('long_name', '')} {attrs.get('description', '')}")


def _words(text: object) -> str:
    """Split a text into lower-case words and numbers: "sfcWind_10m" gives "sfc wind 10 m"."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(text))
    return " ".join(re.findall(r"[a-z]+|\d+", spaced.lower()))
