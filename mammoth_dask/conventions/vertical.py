"""Decide what a vertical coordinate measures, which way it counts, and at which end of it the surface is."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..units import is_length, is_pressure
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
        what = f"{self.measure or 'levels'}{' in the ocean' * self.ocean}"
        return f"{what}, positive {self.positive}, {self.reason}" if self.positive else f"{what}, named by the radius"

    def columns(self, standard_name: str | None) -> tuple[str, ...]:
        """Return the plain column names, such as "depth", under which observations may give this coordinate."""
        if self.measure == "pressure":
            return ("pressure", "sea_water_pressure" if self.ocean else "air_pressure")
        if self.measure == "length" and self.ocean:
            return ("depth",)
        return (standard_name,) if standard_name in ("height", "altitude") else ()


def is_vertical(name: str, values: xr.Variable, models: list[Model]) -> bool:
    """Return whether a coordinate is vertical, by its attributes, its model, its name or its unit."""
    declared = "positive" in values.attrs or values.attrs.get("axis") == "Z" or known(models, "levels", name)
    return bool(declared or re.fullmatch(_NAMES, name, re.I)) or is_pressure(values.attrs.get("units"))


def direction(name: str, attrs: Mapping[Any, Any], values: np.ndarray) -> str | None:
    """Return which way a height or a depth increases. Depths that are all negative count up, whatever their name."""
    declared = str(attrs.get("positive")).strip().lower()
    if declared in ("up", "down"):
        return declared
    names = str(attrs.get("standard_name")), name
    if any(re.fullmatch(_DEPTHS, each, re.I) for each in names):
        return "up" if (values < 0).any() and not (values > 0).any() else "down"
    return "up" if any(re.fullmatch(_HEIGHTS, each, re.I) for each in names) else None


def vertical_of(ds: xr.Dataset, name: str, values: xr.Variable, models: list[Model]) -> Vertical:
    """Return the kind of a vertical coordinate. Its own attributes override those that its model implies."""
    model, usual = known(models, "levels", name) or ("", {})
    assert isinstance(usual, Mapping)
    attrs = {**usual, **values.attrs}
    numbers = values.values
    unit = attrs.get("units") or None
    standard = str(attrs.get("standard_name"))
    if "positive" in values.attrs or "standard_name" in values.attrs:
        reason = "by its CF attributes"
    else:
        reason = f"by {model}'s conventions" if model else "by its unit and name"
    along = (each for each in ds.variables.values() if values.ndim == 1 and values.dims[0] in each.dims)
    ocean = standard.startswith(("depth", "sea_", "ocean_")) or bool(re.fullmatch(_DEPTHS, name, re.I))
    ocean |= str(unit).lower() in ("dbar", "decibar")
    ocean |= any(str(each.attrs.get("standard_name")).startswith("sea_water") for each in along)
    if is_pressure(unit) if unit else re.fullmatch(_PRESSURES, name, re.I) or standard.endswith("_pressure"):
        return Vertical("pressure", "down", ocean, reason)
    positive = direction(name, attrs, numbers)
    if is_length(unit) if unit else re.fullmatch(f"z|{_DEPTHS}|{_HEIGHTS}", name, re.I) or standard == "depth":
        # Heights in the sea are negative, except that waves can lift the top cells above zero.
        mostly_negative = bool(np.count_nonzero(numbers < 0) > 3 * np.count_nonzero(numbers > 0))
        ocean |= mostly_negative != (positive == "down")
        return Vertical("length", positive or ("up" if mostly_negative else None), ocean, reason)
    is_sigma = standard.startswith("atmosphere_") and "sigma" in standard
    if not positive and (is_sigma or (name.casefold() == "sigma" and (numbers >= 0).all())):
        positive = "down"
    if not positive and (numbers < 0).any() and (numbers <= 0).all():
        positive = "up"
    return Vertical(None, positive, ocean, reason)


def surface_level(vertical: Vertical, profile: np.ndarray) -> int | None:
    """Return the index of the level at the ground or the sea's surface, or None if nothing says which end that is."""
    if vertical.measure == "length" and not (vertical.ocean and vertical.positive):
        return int(np.nanargmin(np.abs(profile)))
    if vertical.positive is None:
        return int(np.nanargmin(np.abs(profile))) if vertical.ocean else None
    # Levels that count up from the sea's surface are all negative.
    is_greatest = (vertical.positive == "down") != vertical.ocean or (profile[np.isfinite(profile)] <= 0).all()
    return int(np.nanargmax(profile) if is_greatest else np.nanargmin(profile))


def likely_surface_level(profile: np.ndarray) -> int:
    """Guess the index of the surface from the values alone.

    A largest value near 1,000 suggests hPa, near 100,000 Pa, and near 1 sigma. Otherwise the level nearest zero is
    taken.
    """
    top = np.nanmax(profile)
    fractional = (profile % 1 > 0).any()
    is_pressure_like = 800 <= top <= 1100 or 8e4 <= top <= 1.1e5 or (0.8 <= top <= 1 and fractional)
    return int(np.nanargmax(profile) if is_pressure_like else np.nanargmin(np.abs(profile)))


def extent(ds: xr.Dataset, values: xr.Variable, vertical: Vertical, log: bool) -> tuple[float, float]:
    """Return the lowest and highest values that the levels' cells reach.

    Those are the cells' bounds if the file has them, or else half a spacing beyond the outermost levels. In the sea,
    the top cell reaches to the surface.
    """
    bounds = ds.variables.get(values.attrs.get("bounds", values.encoding.get("bounds")))
    levels = np.unique(values.values[np.isfinite(values.values)])
    ends = levels[[0, -1]].astype(float)
    if bounds is not None and values.dims[0] in bounds.dims:
        ends = np.array([np.nanmin(bounds.values, initial=ends[0]), np.nanmax(bounds.values, initial=ends[1])])
    elif len(levels) > 1:
        ends = ends * np.sqrt(ends / levels[[1, -2]]) if log else ends + (ends - levels[[1, -2]]) / 2
    if vertical.ocean and vertical.measure:
        if levels[0] >= 0:
            return 0.0, float(ends[1])
        if levels[-1] <= 0:
            return float(ends[0]), 0.0
    return float(ends[0]), float(ends[1])
