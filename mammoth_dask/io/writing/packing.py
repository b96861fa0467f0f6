"""Check that values fit the integers that their variable is written as, and drop that packing if they do not."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

PACKING = ("dtype", "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
VALID = ("valid_range", "valid_min", "valid_max")
ZARR_CODECS = ("compressors", "filters", "serializer")


class PackingError(ValueError):
    """A value does not fit the integers that its variable is stored in, or its valid range."""


def is_packed(variable: xr.Variable) -> bool:
    if variable.dtype.kind not in "iuf" or "dtype" not in variable.encoding:
        return False
    stored = np.dtype(variable.encoding["dtype"])
    return stored.kind in "iu" and (stored != variable.dtype or "scale_factor" in variable.encoding)


def drop_packing(variable: xr.Variable) -> None:
    variable.encoding = {key: value for key, value in variable.encoding.items() if key not in (*PACKING, *ZARR_CODECS)}


def guard_packing(name: Hashable, variable: xr.Variable) -> None:
    """Make computing the variable raise PackingError for a value that would wrap or be read as missing."""
    packing = {key: value for key, value in variable.encoding.items() if key in PACKING and value is not None}
    if variable.chunks:
        variable.data = variable.data.map_blocks(_check_fit, str(name), packing, meta=variable.data._meta)
    else:
        _check_fit(variable.values, str(name), packing)


def guard_range(name: Hashable, variable: xr.Variable) -> None:
    """Make computing the variable raise PackingError for a value that readers would hide as invalid."""
    limits = [variable.attrs.get("valid_min", -np.inf), variable.attrs.get("valid_max", np.inf)]
    limits = np.ravel(variable.attrs.get("valid_range", limits)).tolist()
    if len(limits) != 2 or not all(isinstance(limit, int | float) for limit in limits) or not limits[0] < limits[1]:
        return
    scale = variable.encoding.get("scale_factor", 1)
    offset = variable.encoding.get("add_offset", 0)
    slack = 0.5 * is_packed(variable)
    ends = sorted(float((limit + margin) * scale + offset) for limit, margin in zip(limits, (-slack, slack)))
    if variable.chunks:
        variable.data = variable.data.map_blocks(_check_range, str(name), *ends, meta=variable.data._meta)
    else:
        _check_range(variable.values, str(name), *ends)


def _check_range(values: np.ndarray, name: str, low: float, high: float) -> np.ndarray:
    outside = (values < low) | (values > high)
    if outside.any():
        raise PackingError(f"{name!r} has the value {values[outside][0]:g}, which is outside its valid range")
    return values


def _check_fit(values: np.ndarray, name: str, packing: Mapping[Hashable, Any]) -> np.ndarray:
    dtype = np.dtype(packing["dtype"])
    if "_Unsigned" in packing:
        dtype = np.dtype(f"{'u' if str(packing['_Unsigned']).lower() == 'true' else 'i'}{dtype.itemsize}")
    fills = [np.array(packing[key]).astype(dtype) for key in ("_FillValue", "missing_value") if key in packing]
    # In the values' own precision, as xarray will do it: at the ends of the range the rounding decides.
    exact = np.array(values, dtype=values.dtype if values.dtype.kind == "f" else np.float64)
    exact -= packing.get("add_offset", 0)
    exact /= packing.get("scale_factor", 1)
    stored = np.rint(exact).astype(np.float64)
    fits = (stored >= np.iinfo(dtype).min) & (stored < np.iinfo(dtype).max + 1) & ~np.isin(stored, fills)
    if "scale_factor" not in packing:
        fits &= stored == exact  # whole numbers were no statement of precision
    if fills:
        fits |= np.isnan(exact)
    if not fits.all():
        raise PackingError(f"{name!r} has the value {np.asarray(values)[~fits][0]:g}, which its {dtype} cannot hold")
    return values
