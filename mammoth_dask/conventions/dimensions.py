"""Recognise dimensions: members, time, the faces of a cube, and staggered pairs."""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import xarray as xr

MEMBER_NAMES = ("member", "number", "realization", "ensemble", "ens")
_FACES = r"nf|n?_?(faces?|tiles?|panels?|patch(es)?)|cube_?faces?"
_UNLIKE_TWINS = ({"pfull", "phalf"}, {"Layer", "Interface"}, {"siglay", "siglev"})
"""The levels and their interfaces in FV3, MOM6 and FVCOM."""


def members_of(ds: xr.Dataset) -> dict[str, str]:
    """Return the dimensions that may be the ensemble's members, each with the reason for thinking so."""
    found = {str(dim): "by its name" for dim in ds.dims if str(dim).casefold() in MEMBER_NAMES}
    for values in ds.variables.values():
        if values.ndim == 1 and values.attrs.get("standard_name") == "realization":
            found[str(values.dims[0])] = "by its standard_name"
    return found


def is_time(values: xr.Variable | np.ndarray) -> bool:
    """Return whether these values are dates, of NumPy's type or of cftime's."""
    if values.dtype != object or not values.size:
        return values.dtype.kind == "M"
    present = (each for each in np.asarray(values).flat if each is not None)
    return hasattr(next(present, None), "calendar")


def is_time_dim(ds: xr.Dataset, dim: str) -> bool:
    """Return whether a dimension is named like a time, or has a coordinate of dates."""
    if re.fullmatch(r"(\w+_)?time(_\w+)?", dim, re.I):
        return True
    coordinates = (ds.variables[name] for name in ds.coords)
    return any(values.dims == (dim,) and is_time(values) for values in coordinates)


def is_face_name(dim: str) -> bool:
    """Return whether a dimension is named like the faces of a cubed sphere."""
    return bool(re.fullmatch(_FACES, dim, re.I))


def named(ds: xr.Dataset, name: str) -> xr.Variable:
    """Return the variable of this name, or the indices if it is a dimension without coordinates."""
    if name in ds.variables:
        return ds.variables[name]
    return xr.Variable(name, np.arange(ds.sizes[name]))


def link(values: xr.Variable, attribute: str) -> Any:
    """Return an attribute that names other variables, such as `bounds`. xarray may have moved it to the encoding."""
    return values.attrs.get(attribute, values.encoding.get(attribute))


def twins(ds: xr.Dataset, dim: str, other: str) -> bool:
    """Return whether two dimensions are the same axis, staggered: their names are alike, and their sizes nearly so."""
    short, long = sorted((dim, other), key=len)
    alike = (
        long.startswith(short + "_")  # bottom_top, bottom_top_stag
        or short in (long[1:], long[:-1], long.removesuffix("P1"))  # lev, ilev; nVertLevels, nVertLevelsP1
        or short[:-1] == long[:-1] != ""  # deptht, depthw
        or ("_" in short and short.rpartition("_")[0] == long.rpartition("_")[0])  # s_w, s_rho
        or {dim, other} in _UNLIKE_TWINS
    )
    return alike and other not in MEMBER_NAMES and abs(ds.sizes[dim] - ds.sizes[other]) <= 1


def staggered(ds: xr.Dataset, values: xr.Variable, dims: Sequence[Hashable]) -> xr.Variable:
    """Move a coordinate onto the dimensions `dims`, where those are staggered versions of its own.

    The staggered dimension's own coordinate is used if it has the same unit. Otherwise, where the sizes differ by one,
    the new values lie midway between the old.
    """
    for dim in map(str, values.dims):
        alike = [other for other in map(str, dims) if other not in values.dims and twins(ds, dim, other)]
        if dim in dims or not alike:
            continue
        twin = alike[0]
        if values.ndim == 1 and twin in ds.variables and ds[twin].attrs.get("units") == values.attrs.get("units"):
            return ds.variables[twin]
        if values.ndim > 1 or ds.sizes[twin] != ds.sizes[dim]:
            values = _midway(values, dim, twin, ds.sizes[twin])
    return values


def _midway(values: xr.Variable, dim: str, twin: str, size: int) -> xr.Variable:
    """Move values from `dim` to its `twin`, which has this `size`: one more, one less or the same."""
    axis = values.get_axis_num(dim)
    data = np.moveaxis(values.values.astype(float), axis, 0)
    if size > len(data):  # extrapolate one point at each end
        widths = [(1, 1)] + [(0, 0)] * (data.ndim - 1)
        data = np.pad(data, widths, "reflect", reflect_type="odd")
    if size < len(data):
        data = (data[1:] + data[:-1]) / 2

    dims = list(values.dims)
    dims[axis] = twin
    attrs = {key: value for key, value in values.attrs.items() if key != "bounds"}
    return xr.Variable(dims, np.moveaxis(data, 0, axis), attrs)
