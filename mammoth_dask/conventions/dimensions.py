"""Recognise dimensions: members, time, the faces of a cube, and staggered pairs."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

MEMBER_NAMES = ("member", "number", "realization", "ensemble", "ens")
_FACES = r"nf|n?_?(faces?|tiles?|panels?|patch(es)?)|cube_?faces?"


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
    return hasattr(next((each for each in np.asarray(values).flat if each is not None), None), "calendar")


def is_time_dim(ds: xr.Dataset, dim: str) -> bool:
    """Return whether a dimension is named like a time, or has a coordinate of dates."""
    along = (ds.variables[name] for name in ds.coords if ds.variables[name].dims == (dim,))
    return bool(re.fullmatch(r"(\w+_)?time(_\w+)?", dim, re.I)) or any(map(is_time, along))


def is_face_name(dim: str) -> bool:
    """Return whether a dimension is named like the faces of a cubed sphere."""
    return bool(re.fullmatch(_FACES, dim, re.I))


def named(ds: xr.Dataset, name: str) -> xr.Variable:
    """Return the variable of this name, or the indices if it is a dimension without coordinates."""
    return ds.variables[name] if name in ds.variables else xr.Variable(name, np.arange(ds.sizes[name]))


def twins(ds: xr.Dataset, dim: str, other: str) -> bool:
    """Return whether two dimensions are the same axis, staggered: their names are alike, and their sizes nearly so."""
    short, long = sorted((dim, other), key=len)
    alike = (
        long.startswith(short + "_")  # bottom_top, bottom_top_stag
        or short in (long[1:], long[:-1], long.removesuffix("P1"))  # lev, ilev; nVertLevels, nVertLevelsP1
        or short[:-1] == long[:-1] != ""  # deptht, depthw
        or ("_" in short and short.rpartition("_")[0] == long.rpartition("_")[0])  # s_w, s_rho
        or {dim, other} == {"pfull", "phalf"}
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
        if ds.sizes[twin] == ds.sizes[dim] and values.ndim == 1:
            continue
        data = np.moveaxis(values.values.astype(float), values.get_axis_num(dim), 0)
        if ds.sizes[twin] > ds.sizes[dim]:  # extrapolate one point at each end
            data = np.pad(data, [(1, 1)] + [(0, 0)] * (data.ndim - 1), "reflect", reflect_type="odd")
        if ds.sizes[twin] != ds.sizes[dim]:
            data = (data[1:] + data[:-1]) / 2
        moved = [twin if each == dim else each for each in values.dims]
        attrs = {key: value for key, value in values.attrs.items() if key != "bounds"}
        values = xr.Variable(moved, np.moveaxis(data, 0, values.get_axis_num(dim)), attrs)
    return values
