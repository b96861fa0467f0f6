"""List everything in a dataset that may be a latitude or a longitude, and compute those that it only implies."""

import re
from collections.abc import Hashable, Mapping
from dataclasses import replace

import numpy as np
import xarray as xr

from .angles import PLAIN_NAMES, STEMS, Clue, clue, is_angle_unit
from .dimensions import link
from .healpix import cell_positions
from .maps import from_map
from .meshes import centres
from .models import Model, known
from .place import Angle
from .plane import projected
from .projection import Projection

_ROTATED = {"latitude": r"s?rlat\w*|grid_latitude\w*", "longitude": r"s?rlon\w*|grid_longitude\w*"}
_LETTERS = {"latitude": "y", "longitude": "x"}


def candidates_in(
    ds: xr.Dataset, models: list[Model], projection: Projection | None, needs_north: bool
) -> dict[str, list[Angle]]:
    """Return the candidates under the keys "latitude" and "longitude". With `needs_north`, any map gives some."""
    mapping = projection.kind if projection else None
    bounds = {link(values, "bounds") for values in ds.variables.values()}
    variables = {
        str(name): values
        for name, values in ds.variables.items()
        if values.ndim and values.dtype.kind in "iuf" and name not in bounds and not str(name).startswith("obs_")
    }
    found = _among(variables | centres(ds), ds, models, mapping)
    if all(found.values()) or projection is None:
        return _with_renamed_axes(found)

    if mapping == "healpix":
        return _among(cell_positions(ds, projection), ds, models, mapping)
    if mapping == "projected":
        latitudes, longitudes = from_map(ds, projection, always=needs_north)
        return {"latitude": latitudes, "longitude": longitudes}
    return found


def _among(
    variables: Mapping[str, xr.Variable], ds: xr.Dataset, models: list[Model], mapping: str | None
) -> dict[str, list[Angle]]:
    found = {}
    for kind in PLAIN_NAMES:
        angles = (_angle(kind, name, values, ds, models, mapping) for name, values in variables.items())
        found[kind] = list(filter(None, angles))
    return found


def _angle(
    kind: str, name: str, values: xr.Variable, ds: xr.Dataset, models: list[Model], mapping: str | None
) -> Angle | None:
    """Return a variable as a candidate of this `kind`, or None if nothing suggests that it is one.

    `mapping` is the kind of the dataset's grid mapping.
    """
    attrs = values.attrs
    unit = attrs.get("units")
    standard = attrs.get("standard_name")
    habit = known(models, "angles", name)
    if habit and not is_angle_unit(unit):  # such as ROMS's "meter"
        attrs = {}
        unit = "degrees" if habit.value == "degrees" else None
    evidence = clue(kind, name, attrs)
    is_declared = evidence is Clue.DECLARED

    rotated = standard == f"grid_{kind}"
    if re.fullmatch(_ROTATED[kind], name, re.I) and standard != kind:
        rotated |= not is_declared or mapping == "rotated"

    # Under these two mappings, the grid's y and x are angles whatever they are called.
    if mapping in ("rotated", "geographic") and not is_declared and values.dims == (name,):
        axis = projected(ds, _LETTERS[kind], [name])
        is_axis = axis is not None and axis[0] == name
        if mapping == "rotated":
            rotated |= is_axis or evidence is Clue.PLAIN
        if is_axis and evidence is None:
            evidence = Clue.DECLARED

    if rotated:
        evidence = Clue.DECLARED
    if evidence is None:
        return None
    stem = re.sub(STEMS[kind], "*", name.casefold(), count=1)
    return Angle(name, values, unit=unit, clue=evidence, rotated=rotated, stem=stem)


def _with_renamed_axes(found: dict[str, list[Angle]]) -> dict[str, list[Angle]]:
    """Add each position in two dimensions again, on any other pair of axes that have the same labels as its own.

    MOM6's static file has `geolat` on `yh` and `xh`, which its restarts call `lath` and `lonh`.
    """
    same: dict[Hashable, Hashable] = {}
    for angles in found.values():
        axes = [angle for angle in angles if angle.values.dims == (angle.name,)]
        for axis in axes:
            for other in axes:
                if other is not axis and _have_same_labels(axis, other):
                    same[axis.name] = other.name

    extended = {}
    for kind, angles in found.items():
        movable = [angle for angle in angles if angle.values.ndim == 2 and set(angle.values.dims) <= same.keys()]
        extended[kind] = angles + [_renamed(angle, same) for angle in movable]
    return extended


def _have_same_labels(axis: Angle, other: Angle) -> bool:
    is_same_size = axis.values.size == other.values.size
    return is_same_size and np.allclose(axis.values.values, other.values.values, rtol=0, atol=1e-4)


def _renamed(angle: Angle, names: Mapping[Hashable, Hashable]) -> Angle:
    dims = [names[dim] for dim in angle.values.dims]
    return replace(angle, values=xr.Variable(dims, angle.values.data, angle.values.attrs))
