"""Find reasons to doubt that a latitude and a longitude are true positions.

Each function returns the message of an error, which names the cause and the override, or "" if there is no doubt.
"""

import math
import re
from collections.abc import Sequence

import numpy as np
import xarray as xr

from .dimensions import link
from .models import Model
from .place import Place, agree
from .projection import Projection

_BENT_LATITUDE = 65
"""North of this, the tripolar grids of ocean models leave their nominal latitudes and longitudes."""


def contradicted(place: Place, others: Sequence[Place]) -> str:
    """Doubt a regular grid that shares an axis with true positions in two dimensions, and disagrees with them."""
    if place.latitude.rotated:
        return ""
    for true in others:
        if true.latitude.values.ndim < 2 or not true.is_main or true.dims == place.dims:
            continue
        for own, other in zip(place.angles, true.angles):
            if set(own.values.dims) <= true.dims and not agree([own], [other]):
                return (
                    f"{place.names!r} are only nominal, as {true.names!r} show, and ds has no true positions for "
                    f"the dimensions {sorted(map(str, place.dims))}: add them from the model's static file"
                )
    return ""


def only_indices(place: Place) -> str:
    """Doubt FV3's axes, which declare degrees but count from 1."""
    for angle in place.angles:
        counts = np.arange(1, angle.values.size + 1)
        if not angle.name.startswith("grid_") or not np.array_equal(angle.values.values, counts):
            return ""
    return f"{place.names!r} only number the points of a tile: add the true positions from the model's grid_spec"


def nominal(place: Place, others: Sequence[Place], models: Sequence[Model]) -> str:
    """Doubt axes that are nominal by their own words or by their model, where the true positions may be others."""
    north, east = place.angles
    notes = f"{north.values.attrs.get('long_name')} {east.values.attrs.get('long_name')}"
    is_nominal_by_model = any(re.fullmatch(model.nominal_angles, north.name) for model in models)
    if re.search("nominal|fake", notes, re.I):
        claim = "call themselves nominal"
        override = "remove their attribute long_name"
    elif is_nominal_by_model and north.values.attrs.get("standard_name") != "latitude":
        claim = "are nominal in this model's files"
        override = f"set ds[{north.name!r}].attrs['standard_name'] = 'latitude'"
    else:
        return ""

    # True positions that fit these axes would have been chosen, unless they show the grid to be regular.
    pointwise = [other for other in others if other.latitude.values.ndim == 2]
    if any(other.dims & place.dims and not _is_bent(other) for other in pointwise):
        return ""
    if np.nanmax(north.degrees.values) <= _BENT_LATITUDE and not any(map(_is_bent, pointwise)):
        return ""
    return (
        f"{place.names!r} {claim}, and may be far from true, as they are in the Arctic of a tripolar grid. Merge in "
        f"the true positions of these points, such as geolat and geolon. If these are true, {override}"
    )


def _is_bent(place: Place) -> bool:
    """Return whether latitude changes along both dimensions of a grid."""
    latitudes = place.latitude.degrees.values
    return all((abs(np.diff(latitudes, axis=axis)) > 1e-4).any() for axis in (0, 1))


def unrotated(place: Place, projection: Projection | None, values: xr.Variable) -> str:
    """Doubt axes that declare true positions beside a rotated pole, unless the variable `values` has left that grid."""
    if projection is None or projection.kind != "rotated" or place.latitude.rotated or not place.is_separable:
        return ""
    if place.latitude.values.attrs.get("standard_name") == "latitude" and not link(values, "grid_mapping"):
        return ""
    return (
        f"{place.names!r} declare that they are true positions, but {projection.name!r} has a rotated pole. If they "
        f"are true, drop that variable. If not, give them the standard names grid_longitude and grid_latitude"
    )


def all_zero(place: Place) -> str:
    """Doubt a grid whose every position is zero, as FVCOM's and WRF's are when they run on a plane."""
    if place.is_separable or not place.is_main or place.latitude.values.size < 2:
        return ""
    if any(angle.degrees.values.any() for angle in place.angles):
        return ""
    return (
        f"{place.names!r} are zero everywhere, as in a model that runs on x and y in metres. Drop them and give the "
        f"observations' x and y, or fill them with the true positions"
    )


def could_be_radians(place: Place) -> bool:
    """Return whether angles declare no unit, and lie within the range of radians."""
    if place.latitude.unit or place.longitude.unit or not place.latitude.values.size:
        return False
    return bool(
        np.nanmax(abs(place.latitude.degrees.values)) <= 1.571
        and np.nanmax(abs(place.longitude.degrees.values)) <= 6.284
    )


def unknown_unit(place: Place, model_uses_either: bool) -> str:
    """Doubt angles that could be radians, if they would then fill the globe or their model uses both units."""
    is_globe = (
        not place.is_separable
        and np.ptp(place.latitude.degrees.values) > 0.8 * math.pi
        and np.ptp(place.longitude.degrees.values) > 1.6 * math.pi
    )
    if not is_globe and not model_uses_either:
        return ""
    return (
        f"{place.names!r} declare no unit, and their range suggests radians. Set the attribute units of both to "
        f"'radians' or 'degrees'"
    )
