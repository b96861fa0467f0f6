"""Decide what a vertical coordinate measures, which way it counts, and at which end of it the surface is."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..units import is_length, is_pressure
from .dimensions import link
from .models import Model, known

_NAMES = r"z|k|p|i?lev(el)?s?|plev|height|alt(itude)?|depth\w?|pres(sure)?|sigma|layer|bottom_top"
_PRESSURES = r"p|plev|pres(sure)?(_\w+)?|isobaric\w*|air_pressure"
_DEPTHS = r"(\w+_)?dep(th)?\w*"
_HEIGHTS = r"(\w+_)?(height|alt(itude)?|hgt)(_\w+|Above\w+)?"


class Vertical(NamedTuple):
    """The kind of a vertical coordinate, and the `reason` for thinking so."""

    measure: str | None
    """It is "pressure" or "length", or None for a model's own numbering."""
    positive: str | None
    """The direction in which it increases: "up", "down", or None if unknown."""
    ocean: bool
    reason: str

    @property
    def described(self) -> str:
        what = self.measure or "levels"
        if self.ocean:
            what += " in the ocean"
        if self.positive:
            return f"{what}, positive {self.positive}, {self.reason}"
        return f"{what}, named by the radius"

    def columns(self, standard_name: str | None) -> tuple[str, ...]:
        """Return the plain column names, such as "depth", under which observations may give this coordinate."""
        if self.measure == "pressure":
            return ("pressure", "sea_water_pressure" if self.ocean else "air_pressure")
        if self.measure == "length" and self.ocean:
            return ("depth",)
        if self.measure == "length" and standard_name in ("height", "altitude"):
            return (standard_name,)
        return ()


def is_vertical(name: str, values: xr.Variable, models: list[Model]) -> bool:
    """Return whether a coordinate is vertical, by its attributes, its model, its name or its unit."""
    if "positive" in values.attrs or values.attrs.get("axis") == "Z" or is_generalized_height(values):
        return True
    if known(models, "levels", name) or re.fullmatch(_NAMES, name, re.I):
        return True
    return is_pressure(values.attrs.get("units"))


def is_generalized_height(values: xr.Variable) -> bool:
    """Return whether a coordinate numbers levels from the top, though ICON and CDO give it the standard name height."""
    is_generalized = str(values.attrs.get("long_name")).replace(" ", "_") == "generalized_height"
    return is_generalized and not is_length(values.attrs.get("units"))


def is_named_like_a_height(name: str) -> bool:
    return bool(re.fullmatch(_HEIGHTS, name, re.I))


def direction(name: str, attrs: Mapping[Any, Any], values: np.ndarray) -> str | None:
    """Return which way a height or a depth increases. Depths that are all negative count up, whatever their name."""
    declared = str(attrs.get("positive")).strip().lower()
    if declared in ("up", "down"):
        return declared

    names = (str(attrs.get("standard_name")), name)
    if any(re.fullmatch(_DEPTHS, each, re.I) for each in names):
        return "up" if _are_negative(values) else "down"
    if any(map(is_named_like_a_height, names)):
        return "up"
    return None


def vertical_of(ds: xr.Dataset, name: str, values: xr.Variable, models: list[Model]) -> Vertical:
    """Return the kind of a vertical coordinate. Its own attributes override those that its model implies."""
    if is_generalized_height(values):
        return Vertical(None, values.attrs.get("positive", "down"), ocean=False, reason="as a generalized height")

    habit = known(models, "levels", name)
    usual = habit.value if habit else {}
    attrs = {**usual, **values.attrs}
    numbers = values.values
    if "positive" in values.attrs or "standard_name" in values.attrs:
        reason = "by its CF attributes"
    elif habit:
        reason = f"by {habit.model}'s conventions"
    else:
        reason = "by its unit and name"

    ocean = _is_in_the_sea(ds, name, values, attrs)
    measure = _measure(name, attrs, models)
    if measure == "pressure":
        return Vertical(measure, "down", ocean, reason)

    positive = direction(name, attrs, numbers)
    # MOM6 has written positive="up" on its depths, which would put the whole sea in the air.
    if habit and usual.get("standard_name") == "depth" and positive == "up" and _are_negative(-numbers):
        positive = "down"
        reason = f"by {habit.model}'s conventions"

    if measure == "length":
        # Heights in the sea are negative, except that waves can lift the top cells above zero.
        mostly_negative = np.count_nonzero(numbers < 0) > 3 * np.count_nonzero(numbers > 0)
        if mostly_negative and not positive:
            positive = "up"
        is_below_zero = positive == ("up" if mostly_negative else "down")
        return Vertical(measure, positive, ocean or is_below_zero, reason)
    return Vertical(None, positive or _direction_of_sigma(name, attrs, numbers), ocean, reason)


def _measure(name: str, attrs: Mapping[Any, Any], models: list[Model]) -> str | None:
    """Return "pressure" or "length", by a coordinate's unit or else its names, or None if it is neither."""
    long_name = str(attrs.get("long_name"))
    if any(re.fullmatch(model.nominal_levels, long_name) for model in models if model.nominal_levels):
        return None

    unit = attrs.get("units")
    if unit:
        if is_pressure(unit):
            return "pressure"
        return "length" if is_length(unit) else None

    standard = str(attrs.get("standard_name"))
    if re.fullmatch(_PRESSURES, name, re.I) or standard.endswith("_pressure"):
        return "pressure"
    if re.fullmatch(f"z|{_DEPTHS}|{_HEIGHTS}", name, re.I) or standard in ("depth", "height", "altitude"):
        return "length"
    return None


def _is_in_the_sea(ds: xr.Dataset, name: str, values: xr.Variable, attrs: Mapping[Any, Any]) -> bool:
    """Return whether a coordinate's names or unit, or the variables along it, belong to the sea."""
    if str(attrs.get("standard_name")).startswith(("depth", "sea_", "ocean_")) or re.fullmatch(_DEPTHS, name, re.I):
        return True
    if str(attrs.get("units")).lower() in ("dbar", "decibar"):
        return True
    if values.ndim != 1:
        return False
    along = (each for each in ds.variables.values() if values.dims[0] in each.dims)
    return any(str(each.attrs.get("standard_name")).startswith("sea_water") for each in along)


def _direction_of_sigma(name: str, attrs: Mapping[Any, Any], numbers: np.ndarray) -> str | None:
    """Return which way a dimensionless coordinate counts: the atmosphere's sigma down, and a negative one up."""
    standard = str(attrs.get("standard_name"))
    if standard.startswith("atmosphere_") and "sigma" in standard:
        return "down"
    if name.casefold() == "sigma" and (numbers >= 0).all():
        return "down"
    return "up" if _are_negative(numbers) else None


def _are_negative(numbers: np.ndarray) -> bool:
    """Return whether some numbers are below zero, and none is above it."""
    return bool((numbers < 0).any() and not (numbers > 0).any())


def surface_level(vertical: Vertical, profile: np.ndarray) -> int | None:
    """Return the index of the level at the ground or the sea's surface, or None if nothing says which end that is."""
    if vertical.measure == "length" and not (vertical.ocean and vertical.positive):
        return int(np.nanargmin(np.abs(profile)))
    if vertical.positive is None:
        return int(np.nanargmin(np.abs(profile))) if vertical.ocean else None

    towards_the_surface = "up" if vertical.ocean else "down"
    # Levels that count up from the sea's surface are all negative.
    if vertical.positive == towards_the_surface or not (profile > 0).any():
        return int(np.nanargmax(profile))
    return int(np.nanargmin(profile))


def extent(ds: xr.Dataset, values: xr.Variable, vertical: Vertical, log: bool) -> tuple[float, float]:
    """Return the lowest and highest values that the levels' cells reach.

    Those are the cells' bounds if the file has them, or else half a spacing beyond the outermost levels. In the sea,
    the top cell reaches to the surface.
    """
    bounds = ds.variables.get(link(values, "bounds"))
    levels = np.unique(values.values[np.isfinite(values.values)])
    ends = levels[[0, -1]].astype(float)
    if bounds is not None and values.dims[0] in bounds.dims:
        ends = np.array([np.nanmin(bounds.values, initial=ends[0]), np.nanmax(bounds.values, initial=ends[1])])
    elif len(levels) > 1 and log:
        ends = ends * np.sqrt(ends / levels[[1, -2]])
    elif len(levels) > 1:
        ends = ends + (ends - levels[[1, -2]]) / 2

    if vertical.ocean and vertical.measure:
        if levels[0] >= 0:
            return 0.0, float(ends[1])
        if levels[-1] <= 0:
            return float(ends[0]), 0.0
    return float(ends[0]), float(ends[1])
