"""Make a dataset's encoding and attributes fit the format it is about to be written in."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any

import dask
import numpy as np
import xarray as xr

from .packing import PACKING, VALID, ZARR_CODECS, drop_packing, guard_packing, guard_range, is_packed

_CF = (*PACKING, "units", "calendar", "coordinates", "bounds", "grid_mapping")


def prepare(ds: xr.Dataset, *, zarr: bool, pack: bool) -> xr.Dataset:
    """Return a copy to write. With `pack`, computing it raises PackingError rather than let an integer wrap."""
    ds = ds.copy()
    # Times, text and scalars are small, and xarray needs their values to choose how to store them.
    small = [item for item in ds.variables.values() if item.dtype.kind not in "biufc" or item.ndim == 0]
    lazy = [variable for variable in small if variable.chunks is not None]
    for variable, values in zip(lazy, dask.compute(*(variable.data for variable in lazy))):
        variable.data = np.asarray(values, variable.dtype)
    ds.attrs = _storable(ds.attrs, zarr)
    ds.encoding = {"unlimited_dims": [dim for dim in ds.encoding.get("unlimited_dims", ()) if dim in ds.dims]}
    for name, variable in ds.variables.items():
        variable.attrs = _storable(variable.attrs, zarr)
        if isinstance(variable.encoding.get("_FillValue"), bytes) and name not in ds.indexes:
            # xarray reads blank characters as NaN among bytes, and cannot write that mixture back.
            variable.data = variable.fillna(variable.encoding.pop("_FillValue")).values.astype("S")
            variable.encoding.pop("dtype", None)
        variable.encoding = _portable(variable, zarr, is_coordinate=name in ds.coords)
        if not pack and (is_packed(variable) or name not in ds.coords):
            variable.attrs = {key: value for key, value in variable.attrs.items() if key not in VALID}
        elif variable.dtype.kind == "f" and name not in ds.coords and variable.attrs.keys() & VALID:
            guard_range(name, variable)
        if is_packed(variable) and not pack:
            drop_packing(variable)
        elif is_packed(variable):
            guard_packing(name, variable)
        if zarr and variable.chunks and not all(map(_is_regular, variable.chunks)):
            variable.data = variable.data.rechunk([max(sizes) for sizes in variable.chunks])
    return ds


def _is_regular(sizes: tuple[int, ...]) -> bool:
    """Tell whether Zarr can store these chunks: all are equal, but for a last one that may be smaller."""
    return len(set(sizes[:-1])) <= 1 and 0 < sizes[-1] <= sizes[0]


def _portable(variable: xr.Variable, zarr: bool, is_coordinate: bool) -> dict[Hashable, Any]:
    """Return a variable's encoding without what the new format cannot use."""
    encoding = dict(variable.encoding)
    if zarr:
        # Only Zarr 3 records a serializer; the codecs of Zarr 2 are of no use to it.
        keep = (*_CF, *ZARR_CODECS) if "serializer" in encoding and variable.dtype.kind in "iuf" else _CF
        encoding = {key: value for key, value in encoding.items() if key in keep}
    elif is_coordinate and "_FillValue" not in variable.attrs:
        encoding.setdefault("_FillValue", None)  # xarray would add one
    is_text = variable.dtype.kind in "OUT" and "calendar" not in encoding and "units" not in encoding
    if is_text and (zarr or encoding.get("dtype") != "S1"):
        encoding.pop("dtype", None)
    fill = encoding.get("_FillValue")
    missing = encoding.get("missing_value")
    if missing is not None and (np.size(missing) > 1 or (fill is not None and fill != missing)):
        # NaN no longer tells which of several codes it came from.
        encoding["_FillValue"] = np.ravel(missing)[0] if fill is None else fill
        del encoding["missing_value"]
    return encoding


def _storable(attrs: Mapping[Any, Any], zarr: bool) -> dict[Any, Any]:
    """Return attributes with names and values that the format can hold."""
    result = {}
    for key, value in attrs.items():
        if isinstance(value, bytes):
            value = value.decode(errors="replace")
        if not zarr:
            key = re.sub(r"^[^\w]|/", "_", str(key).strip())  # netCDF's rules for names
            if isinstance(value, bool | np.bool_):
                value = np.int8(value)
            elif value is None or isinstance(value, dict) or (isinstance(value, list) and not _is_flat(value)):
                value = json.dumps(value, default=str)
        result[key] = value
    return result


def _is_flat(items: list[Any]) -> bool:
    numbers = all(isinstance(item, int | float | np.number) and not isinstance(item, bool) for item in items)
    return numbers or all(isinstance(item, str) for item in items)
