"""The coordinates of HDF-EOS grids, which their files give only as corners and a projection's code."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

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
    for number, text in enumerate(re.findall(r"\bGROUP=(?:GRID_\d+)\s(.*?)END_GROUP=GRID_\d", structure, re.S)):
        grid = {key: value.strip().strip('"') for key, value in reversed(re.findall(r"(\w+)=(.*)", text))}
        code = grid.get("Projection", "").rpartition("GCTP_")[2]
        fields = _fields(ds, text, grid)
        try:
            attrs = _mapping(code, grid) if code != "GEO" else None
            axes = _axes(grid, code == "GEO")
        except (KeyError, ValueError):
            warnings.warn(f"the HDF-EOS grid {grid.get('GridName')!r}, in {code}, gets no coordinates", stacklevel=2)
            continue
        for name, dims in fields.items():
            ds = ds.assign_coords({dim: (dim, *axes[axis]) for axis, dim in dims.items() if dim not in ds.variables})
            if attrs:
                ds = ds.assign_coords({(mapping := f"crs_{number + 1}" if number else "crs"): ((), 0, attrs)})
                ds.variables[name].attrs["grid_mapping"] = mapping
    return ds


def _fields(ds: xr.Dataset, text: str, grid: dict[str, str]) -> dict[Hashable, dict[str, Hashable]]:
    """Return each variable of a grid, with those of its dimensions that are the grid's YDim and XDim."""
    listed = dict(re.findall(r'DataFieldName="(.*?)".*?DimList=\((.*?)\)', text, re.S))
    found: dict[Hashable, dict[str, Hashable]] = {}
    for name, values in ds.variables.items():
        own = re.findall(r'"(.*?)"', listed.get(str(values.attrs.get("hdf5_path", name)).rpartition("/")[2], ""))
        named = {str(dim).removesuffix(f":{grid.get('GridName')}"): dim for dim in values.dims}
        named = dict(zip(own, values.dims)) if len(own) == values.ndim else named
        dims: dict[str, Hashable] = {axis: named[axis] for axis in ("YDim", "XDim") if axis in named}
        if len(dims) == 2 and all(str(ds.sizes[dim]) == grid.get(axis) for axis, dim in dims.items()):
            found[name] = dims
    return found


def _numbers(text: str) -> np.ndarray:
    return np.array(text.strip("()").split(","), float)


def _degrees(packed: Any) -> Any:
    """Convert GCTP's packed angles to degrees. It writes 12° 30' 15" as 12030015."""
    size = abs(packed)
    return np.sign(packed) * (size // 1e6 + size % 1e6 // 1e3 / 60 + size % 1e3 / 3600)


def _axes(grid: dict[str, str], is_geographic: bool) -> dict[str, tuple[np.ndarray, dict[str, str]]]:
    """Return the values and the attributes of a grid's XDim and YDim."""
    corners = np.array([_numbers(grid[key]) for key in ("UpperLeftPointMtrs", "LowerRightMtrs")])
    corners = _degrees(corners) if is_geographic and abs(corners).max() > 360 else corners
    origin = grid.get("GridOrigin", "UL")[-2:]
    shift = 0 if "CORNER" in grid.get("PixelRegistration", "") else 0.5
    axes = {}
    for axis, ends, is_reversed in zip(("XDim", "YDim"), corners.T, (origin[1] == "R", origin[0] == "L")):
        # Some producers name the corners by where the first pixel lies, so those are obeyed where they are turned.
        first, last = ends[::-1] if is_reversed and (ends[0] < ends[1]) == (axis == "XDim") else ends
        size = int(grid[axis])
        letter = axis[0].lower()
        values = first + (np.arange(size) + shift) * (last - first) / size
        if is_geographic:
            axes[axis] = values, {"units": "degrees_east" if letter == "x" else "degrees_north"}
        else:
            axes[axis] = values, {"units": "m", "standard_name": f"projection_{letter}_coordinate"}
    return axes


def _mapping(code: str, grid: dict[str, str]) -> dict[str, Any]:
    """Return the attributes of the CF grid mapping for a projection of GCTP, the library that HDF-EOS uses."""
    import pyproj

    name, angles = _PROJECTIONS[code]
    given = _numbers(grid.get("ProjParams", ",".join("0" * 13)))
    options: dict[str, Any] = {"proj": name} | {key: float(_degrees(given[at])) for key, at in angles.items()}
    if code == "UTM":
        options |= {"zone": abs(zone := int(grid["ZoneCode"]))} | ({"south": True} if zone < 0 else {})
    else:
        options |= {"x_0": given[6], "y_0": given[7]}
    if code == "PS":
        options["lat_0"] = np.copysign(90, options["lat_ts"])
    if code == "UTM" or not given[0]:
        options |= _SPHERES[int(grid.get("SphereCode", 0))]
    else:  # the second number is the minor axis, or the eccentricity squared
        options |= {"a": given[0], "b" if abs(given[1]) > 1 else "es": abs(given[1])}
    return dict(pyproj.CRS.from_dict(options).to_cf())
