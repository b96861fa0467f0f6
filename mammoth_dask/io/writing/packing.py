"""Check that values fit the integers that their variable is written as, and drop that packing if they do not."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

PACKING = ("dtype", "_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
_VALID = ("valid_range", "valid_min", "valid_max")
ZARR_CODECS = ("compressors", "filters", "serializer")


class PackingError(ValueError):
    """A value does not fit the integers that its variable is stored in, or its valid range."""


def guard(name: Hashable, variable: xr.Variable, is_coordinate: bool) -> None:
    """Make computing the variable raise PackingError for a value that would wrap, or be read as missing or invalid."""
    ends = _valid_values(variable)
    if ends and not is_coordinate:
        _check_when_computed(variable, _check_range, str(name), *ends)
    if _is_packed(variable):
        packing = {key: value for key, value in variable.encoding.items() if key in PACKING and value is not None}
        _check_when_computed(variable, _check_fit, str(name), packing)


def drop_packing(variable: xr.Variable, is_coordinate: bool) -> None:
    """Let a variable be written as it is in memory, with no valid range."""
    is_packed = _is_packed(variable)
    if is_packed or not is_coordinate:
        variable.attrs = {key: value for key, value in variable.attrs.items() if key not in _VALID}
    if is_packed:
        dropped = (*PACKING, *ZARR_CODECS)
        variable.encoding = {key: value for key, value in variable.encoding.items() if key not in dropped}


def _is_packed(variable: xr.Variable) -> bool:
    if variable.dtype.kind not in "iuf" or "dtype" not in variable.encoding:
        return False
    stored = np.dtype(variable.encoding["dtype"])
    return stored.kind in "iu" and (stored != variable.dtype or "scale_factor" in variable.encoding)


def _valid_values(variable: xr.Variable) -> list[float] | None:
    """Return the least and the greatest value that readers will not hide, or None if there is no usable range."""
    attrs = variable.attrs
    if variable.dtype.kind != "f" or not attrs.keys() & _VALID:
        return None
    ends = [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]
    limits = np.ravel(attrs.get("valid_range", ends))
    if limits.size != 2 or limits.dtype.kind not in "iuf" or not limits[0] < limits[1]:
        return None

    low, high = limits.tolist()
    if _is_packed(variable):  # a value is rounded to the nearest integer
        low -= 0.5
        high += 0.5
    scale = variable.encoding.get("scale_factor", 1)
    offset = variable.encoding.get("add_offset", 0)
    return sorted(float(limit * scale + offset) for limit in (low, high))


def _check_when_computed(variable: xr.Variable, check: Callable[..., np.ndarray], *arguments: Any) -> None:
    if variable.chunks:
        variable.data = variable.data.map_blocks(check, *arguments, meta=variable.data._meta)
    else:
        check(variable.values, *arguments)


def _check_range(values: np.ndarray, name: str, low: float, high: float) -> np.ndarray:
    outside = (values < low) | (values > high)
    if outside.any():
        raise PackingError(f"{name!r} has the value {values[outside][0]:g}, which is outside its valid range")
    return values


def _check_fit(values: np.ndarray, name: str, packing: Mapping[Hashable, Any]) -> np.ndarray:
    dtype = np.dtype(packing["dtype"])
    if "_Unsigned" in packing:
        kind = "u" if str(packing["_Unsigned"]).lower() == "true" else "i"
        dtype = np.dtype(f"{kind}{dtype.itemsize}")
    fills = [np.array(packing[key]).astype(dtype) for key in ("_FillValue", "missing_value") if key in packing]

    # In the values' own precision, as xarray will do it: at the ends of the range the rounding decides.
    exact = np.array(values, dtype=values.dtype if values.dtype.kind == "f" else np.float64)
    exact -= packing.get("add_offset", 0)
    exact /= packing.get("scale_factor", 1)
    stored = np.rint(exact).astype(np.float64)

    limits = np.iinfo(dtype)
    fits = (stored >= limits.min) & (stored < limits.max + 1)
    fits &= ~np.isin(stored, fills)
    if "scale_factor" not in packing:
        fits &= stored == exact  # whole numbers were no statement of precision
    if fills:
        fits |= np.isnan(exact)
    if not fits.all():
        raise PackingError(f"{name!r} has the value {np.asarray(values)[~fits][0]:g}, which its {dtype} cannot hold")
    return values
