"""Finding the coordinates that place a variable: by CF conventions, then by their usual names."""

import re
from collections.abc import Hashable, Sequence

import numpy as np
import xarray as xr

from ..units import is_pressure

MEMBER_NAMES = ("member", "number", "realization", "ensemble", "ens")

PLAIN_NAMES = {"latitude": ("latitude", "lat"), "longitude": ("longitude", "lon")}
_USUAL_NAMES = {
    "latitude": r"(nav_|grid_?|geo|[xgctuv])?lat(itude)?s?(_[a-z0-9]{1,4}|cell|edge|vertex)?|gphi[tuvf]",
    "longitude": r"(nav_|grid_?|geo|[xgctuv])?lon(g|gitude)?s?(_[a-z0-9]{1,4}|cell|edge|vertex)?|glam[tuvf]",
}
_VERTICAL_NAMES = r"z|k|p|i?lev(el)?s?|plev|height|alt(itude)?|depth\w?|pres(sure)?|sigma|layer|bottom_top"


def geographic(ds: xr.Dataset, kind: str) -> dict[str, bool]:
    """The candidates for "latitude" or "longitude", and whether each is certain rather than merely named so."""
    from cf_xarray.criteria import coordinate_criteria

    found = {}
    for key, values in ds.variables.items():
        name, attrs = str(key).casefold(), values.attrs
        if not values.ndim or values.dtype.kind not in "iuf" or name.startswith("obs_"):
            continue
        declared = any(str(attrs.get(attr)) in allowed for attr, allowed in coordinate_criteria[kind].items())
        angle = str(attrs.get("units", "deg")).lower().startswith(("deg", "rad"))
        if declared or name in PLAIN_NAMES[kind]:
            found[str(key)] = True
        elif angle and re.fullmatch(_USUAL_NAMES[kind], name):
            found[str(key)] = False
    return found


def best(ds: xr.Dataset, candidates: dict[str, bool], dims: Sequence[Hashable], listed: str) -> str | None:
    """The candidate for a variable with these dimensions, whose `coordinates` attribute is `listed`."""
    fitting = [name for name in candidates if set(ds.variables[name].dims) <= set(dims)]
    return max(fitting, key=lambda n: (n in listed.split(), candidates[n], n in ds.coords, -len(n)), default=None)


def cartesian(ds: xr.Dataset, letter: str, dims: Sequence[Hashable]) -> tuple[str, xr.Variable] | None:
    """The `x` or `y` of a variable with these dimensions: a coordinate, indices, or a staggered twin."""
    names = [str(name) for name in (*ds.coords, *ds.dims) if str(name).casefold() == letter]
    for name in names:
        values = named(ds, name)
        if values.ndim and set(values.dims) <= set(dims):
            return name, values
    for dim in map(str, dims) if names else ():
        if re.fullmatch(rf"{letter}(_\w+|[uvhfgc])", dim, re.I):
            twin = ds.variables[dim] if dim in ds.variables else staggered(ds, named(ds, names[0]), dims)
            if twin.dims == (dim,):
                return dim, twin
    return None


def named(ds: xr.Dataset, name: str) -> xr.Variable:
    return ds.variables[name] if name in ds.variables else xr.Variable(name, np.arange(ds.sizes[name]))


def staggered(ds: xr.Dataset, values: xr.Variable, dims: Sequence[Hashable]) -> xr.Variable:
    """A coordinate moved onto the staggered twins of its dimensions, where `dims` has those instead."""
    for dim in map(str, values.dims):
        alike = [other for other in map(str, dims) if other not in values.dims and twins(ds, dim, other)]
        if dim in dims or not alike:
            continue
        twin = alike[0]
        if values.ndim == 1 and twin in ds.variables and ds[twin].attrs.get("units") == values.attrs.get("units"):
            return ds.variables[twin]
        if ds.sizes[twin] != ds.sizes[dim]:
            data = np.moveaxis(values.values.astype(float), values.get_axis_num(dim), 0)
            if ds.sizes[twin] > ds.sizes[dim]:
                data = np.pad(data, [(1, 1)] + [(0, 0)] * (data.ndim - 1), "reflect", reflect_type="odd")
            data = np.moveaxis((data[1:] + data[:-1]) / 2, 0, values.get_axis_num(dim))
            values = xr.Variable([twin if each == dim else each for each in values.dims], data, values.attrs)
    return values


def twins(ds: xr.Dataset, dim: str, other: str) -> bool:
    """Such as bottom_top and bottom_top_stag, lev and ilev, s_rho and s_w, or deptht and depthw."""
    short, long = sorted((dim, other), key=len)
    alike = long.startswith(short + "_") or short in (long[1:], long[:-1]) or short[:-1] == long[:-1] != ""
    alike = alike or ("_" in short and short.rpartition("_")[0] == long.rpartition("_")[0])
    return alike and other not in MEMBER_NAMES and abs(ds.sizes[dim] - ds.sizes[other]) <= 1


def is_vertical(name: str, values: xr.Variable) -> bool:
    declared = "positive" in values.attrs or values.attrs.get("axis") == "Z"
    return declared or bool(re.fullmatch(_VERTICAL_NAMES, name, re.I)) or is_pressure(values.attrs.get("units"))


def surface_level(name: str, values: xr.Variable, dim: str, log: bool) -> int:
    """The level of highest pressure; otherwise that of least height, or least depth."""
    profile = values.mean([other for other in values.dims if other != dim]).values
    unit = values.attrs.get("units")
    pressure = is_pressure(unit) if unit else re.fullmatch(r"p|plev|pres(sure)?|isobaric\w*|sigma", name, re.I)
    ocean = "sea_water" in values.attrs.get("standard_name", "") or str(unit).lower() in ("dbar", "decibar")
    falling = (
        log or pressure or (values.attrs.get("positive") == "down" and str(unit or 1) == "1" and "dep" not in name)
    )
    return int(np.nanargmax(profile) if falling and not ocean else np.nanargmin(np.abs(profile)))


def is_time(values: xr.Variable | np.ndarray) -> bool:
    if values.dtype != object or not values.size:
        return values.dtype.kind == "M"
    return hasattr(next((each for each in np.asarray(values).flat if each is not None), None), "calendar")
