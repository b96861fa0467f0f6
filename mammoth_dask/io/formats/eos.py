"""The coordinates of HDF-EOS grids, which their files give only as corners and a projection's code."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from ...warning import warn

# By GCTP's name: PROJ's, and the parameters that are packed angles, by their places in ProjParams.
_PROJECTIONS = {
    "SNSOID": ("sinu", {"lon_0": 4}),
    "LAMAZ": ("laea", {"lon_0": 4, "lat_0": 5}),
    "PS": ("stere", {"lon_0": 4, "lat_ts": 5}),
    "CEA": ("cea", {"lon_0": 4, "lat_ts": 5}),
    "MERCAT": ("merc", {"lon_0": 4, "lat_ts": 5}),
    "ALBERS": ("aea", {"lat_1": 2, "lat_2": 3, "lon_0": 4, "lat_0": 5}),
    "LAMCC": ("lcc", {"lat_1": 2, "lat_2": 3, "lon_0": 4, "lat_0": 5}),
    "UTM": ("utm", {}),
}
_SPHERES: dict[int, dict[str, Any]] = {
    0: {"ellps": "clrk66"},
    8: {"ellps": "GRS80"},
    12: {"ellps": "WGS84"},
    19: {"R": 6370997},
    20: {"R": 6371228},
}


def with_eos_grids(ds: xr.Dataset, structure: str) -> xr.Dataset:
    """Add the coordinates and the grid mapping of each grid that a file's StructMetadata describes."""
    texts = re.findall(r"\bGROUP=(?:GRID_\d+)\s(.*?)END_GROUP=GRID_\d", structure, re.S)
    for number, text in enumerate(texts, 1):
        ds = _with_grid(ds, text, mapping_name="crs" if number == 1 else f"crs_{number}")
    return ds


def _with_grid(ds: xr.Dataset, text: str, mapping_name: str) -> xr.Dataset:
    grid: dict[str, str] = {}
    for key, value in re.findall(r"(\w+)=(.*)", text):
        grid.setdefault(key, value.strip().strip('"'))
    code = grid.get("Projection", "").rpartition("GCTP_")[2]
    is_geographic = code == "GEO"
    try:
        mapping = None if is_geographic else _mapping(code, grid)
        axes = _axes(grid, is_geographic)
    except (KeyError, ValueError):
        # Without positions, a call that needs them is refused.
        warn(f"the HDF-EOS grid {grid.get('GridName')!r}, in {code}, gets no coordinates")
        return ds

    for name, dims in _fields(ds, text, grid).items():
        ds = ds.assign_coords({dim: (dim, *axes[axis]) for axis, dim in dims.items() if dim not in ds.variables})
        if mapping:
            ds = ds.assign_coords({mapping_name: ((), 0, mapping)})
            ds.variables[name].attrs["grid_mapping"] = mapping_name
    return ds


def _fields(ds: xr.Dataset, text: str, grid: dict[str, str]) -> dict[Hashable, dict[str, Hashable]]:
    """Return each variable of a grid, with those of its dimensions that are the grid's YDim and XDim."""
    dimension_lists = dict(re.findall(r'DataFieldName="(.*?)".*?DimList=\((.*?)\)', text, re.S))
    found: dict[Hashable, dict[str, Hashable]] = {}
    for name, values in ds.variables.items():
        field = str(values.attrs.get("hdf5_path", name)).rpartition("/")[2]
        eos_names = re.findall(r'"(.*?)"', dimension_lists.get(field, ""))
        if len(eos_names) != values.ndim:
            eos_names = [str(dim).removesuffix(f":{grid.get('GridName')}") for dim in values.dims]
        named = dict(zip(eos_names, values.dims))
        dims: dict[str, Hashable] = {axis: named[axis] for axis in ("YDim", "XDim") if axis in named}
        if len(dims) == 2 and all(str(ds.sizes[dim]) == grid.get(axis) for axis, dim in dims.items()):
            found[name] = dims
    return found


def _numbers(text: str) -> np.ndarray:
    return np.array(text.strip("()").split(","), float)


def _degrees(packed: Any) -> Any:
    """Convert GCTP's packed angles to degrees. It writes 12° 30' 15" as 12030015."""
    size = abs(packed)
    degrees = size // 1e6
    minutes = size % 1e6 // 1e3
    seconds = size % 1e3
    return np.sign(packed) * (degrees + minutes / 60 + seconds / 3600)


def _axes(grid: dict[str, str], is_geographic: bool) -> dict[str, tuple[np.ndarray, dict[str, str]]]:
    """Return the values and the attributes of a grid's XDim and YDim."""
    corners = np.array([_numbers(grid[key]) for key in ("UpperLeftPointMtrs", "LowerRightMtrs")])
    if is_geographic and abs(corners).max() > 360:
        corners = _degrees(corners)
    (left, top), (right, bottom) = corners

    # Some producers name the corners by where the first pixel lies, so those are obeyed where they are turned.
    origin = grid.get("GridOrigin", "UL")[-2:]
    x_ends = (right, left) if origin[1] == "R" and left < right else (left, right)
    y_ends = (bottom, top) if origin[0] == "L" and top >= bottom else (top, bottom)
    x = _pixels(grid, "XDim", *x_ends)
    y = _pixels(grid, "YDim", *y_ends)

    if is_geographic:
        return {"XDim": (x, {"units": "degrees_east"}), "YDim": (y, {"units": "degrees_north"})}
    return {
        "XDim": (x, {"units": "m", "standard_name": "projection_x_coordinate"}),
        "YDim": (y, {"units": "m", "standard_name": "projection_y_coordinate"}),
    }


def _pixels(grid: dict[str, str], axis: str, first: float, last: float) -> np.ndarray:
    """Return the positions of the pixels between two edges of a grid."""
    size = int(grid[axis])
    shift = 0 if "CORNER" in grid.get("PixelRegistration", "") else 0.5
    return first + (np.arange(size) + shift) * (last - first) / size


def _mapping(code: str, grid: dict[str, str]) -> dict[str, Any]:
    """Return the attributes of the CF grid mapping for a projection of GCTP, the library that HDF-EOS uses."""
    import pyproj

    name, angles = _PROJECTIONS[code]
    parameters = _numbers(grid["ProjParams"]) if "ProjParams" in grid else np.zeros(13)
    options: dict[str, Any] = {"proj": name}
    for key, place in angles.items():
        options[key] = float(_degrees(parameters[place]))
    if code == "PS":
        options["lat_0"] = np.copysign(90, options["lat_ts"])

    if code == "UTM":
        zone = int(grid["ZoneCode"])
        options["zone"] = abs(zone)
        if zone < 0:
            options["south"] = True
    else:
        options |= {"x_0": parameters[6], "y_0": parameters[7]}

    major_axis, shape = parameters[:2]
    if code == "UTM" or not major_axis:
        options |= _SPHERES[int(grid.get("SphereCode", 0))]
    elif abs(shape) > 1:  # the minor axis
        options |= {"a": major_axis, "b": abs(shape)}
    else:  # the eccentricity squared
        options |= {"a": major_axis, "es": abs(shape)}
    return dict(pyproj.CRS.from_dict(options).to_cf())
