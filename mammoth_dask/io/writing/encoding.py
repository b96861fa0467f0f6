"""Make a dataset's encoding and attributes fit the format it is about to be written in."""

from __future__ import annotations

import json
import re
from collections.abc import Hashable, Mapping
from typing import Any

import dask
import numpy as np
import xarray as xr

from .packing import PACKING, ZARR_CODECS, drop_packing, guard

_CF = (*PACKING, "units", "calendar", "coordinates", "bounds", "grid_mapping")


def prepare(ds: xr.Dataset, *, zarr: bool, pack: bool) -> xr.Dataset:
    """Return a copy to write. With `pack`, computing it raises PackingError rather than let an integer wrap."""
    ds = ds.copy()
    _load_small(ds)
    ds.attrs = _storable(ds.attrs, zarr)
    unlimited = ds.encoding.get("unlimited_dims", ())
    ds.encoding = {"unlimited_dims": [dim for dim in unlimited if dim in ds.dims]}

    for name, variable in ds.variables.items():
        is_coordinate = name in ds.coords
        attrs = {key: value for key, value in variable.attrs.items() if not is_checksum(key, value)}
        variable.attrs = _storable(attrs, zarr)
        if name not in ds.indexes:
            _restore_blanks(variable)
        variable.encoding = _portable(variable, zarr, is_coordinate)
        if pack:
            guard(name, variable, is_coordinate)
        else:
            drop_packing(variable, is_coordinate)
        if zarr and variable.chunks and not all(map(_is_regular, variable.chunks)):
            variable.data = variable.data.rechunk([max(sizes) for sizes in variable.chunks])
    return ds


def is_checksum(key: Hashable, value: Any) -> bool:
    """Tell whether an attribute is a sum over its variable's bits, which new values make untrue.

    The models built on FMS, such as MOM6 and FV3, write one in hexadecimal. They stop if it does not match, and read
    a variable that has none.
    """
    return str(key).lower() == "checksum" and re.fullmatch(r"[\s\da-fA-F,]+", str(value)) is not None


def _load_small(ds: xr.Dataset) -> None:
    """Compute times, text and scalars. They are small, and xarray needs their values to choose how to store them."""
    small = [variable for variable in ds.variables.values() if variable.dtype.kind not in "biufc" or not variable.ndim]
    lazy = [variable for variable in small if variable.chunks is not None]
    computed = dask.compute(*(variable.data for variable in lazy))
    for variable, values in zip(lazy, computed):
        variable.data = np.asarray(values, variable.dtype)


def _restore_blanks(variable: xr.Variable) -> None:
    """xarray reads blank characters as NaN among bytes, and cannot write that mixture back."""
    if isinstance(variable.encoding.get("_FillValue"), bytes):
        blank = variable.encoding.pop("_FillValue")
        variable.data = variable.fillna(blank).values.astype("S")
        variable.encoding.pop("dtype", None)


def _is_regular(sizes: tuple[int, ...]) -> bool:
    """Tell whether Zarr can store these chunks: all are equal, but for a last one that may be smaller."""
    return len(set(sizes[:-1])) <= 1 and 0 < sizes[-1] <= sizes[0]


def _portable(variable: xr.Variable, zarr: bool, is_coordinate: bool) -> dict[Hashable, Any]:
    """Return a variable's encoding without what the new format cannot use."""
    encoding = dict(variable.encoding)
    if zarr:
        # Only Zarr 3 records a serializer; the codecs of Zarr 2 are of no use to it.
        has_codecs = "serializer" in encoding and variable.dtype.kind in "iuf"
        keep = (*_CF, *ZARR_CODECS) if has_codecs else _CF
        encoding = {key: value for key, value in encoding.items() if key in keep}
    elif is_coordinate and "_FillValue" not in variable.attrs:
        encoding.setdefault("_FillValue", None)  # xarray would add one

    is_text = variable.dtype.kind in "OUT" and "calendar" not in encoding and "units" not in encoding
    if is_text and (zarr or encoding.get("dtype") != "S1"):
        encoding.pop("dtype", None)

    fill = encoding.get("_FillValue")
    missing = encoding.get("missing_value")
    if missing is None:
        return encoding
    has_several_codes = np.size(missing) > 1 or (fill is not None and fill != missing)
    if has_several_codes:  # NaN no longer tells which of them it came from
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
