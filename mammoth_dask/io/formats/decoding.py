"""Turn stored numbers into physical values, lazily. States and observations of every format pass through here."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..errors import FileError
from ..storage.lazy import Slices, lazy_array
from .packing import FILL, LOGARITHM, OFFSET, SCALE, VALID_RANGE, Packing, numbers_in

_CF_PACKING = ("_FillValue", "missing_value", "scale_factor", "add_offset", "_Unsigned")
_CALIBRATION_NOTES = ("scale_factor_err", "add_offset_err", "calibrated_nt")


def unpack(raw: xr.Variable, packing: Packing) -> xr.Variable:
    """Decode an array of numbers. Scaled ones become float64.

    The attributes that were used are removed, and the encoding says the same by the CF rule, so that no reader applies
    them again.
    """
    if packing.is_plain and packing.stored.kind == raw.dtype.kind:
        return described_by_cf(raw, packing)

    encoding = {key: value for key, value in raw.encoding.items() if key != "dtype"}
    can_store_nan = packing.fills or not packing.valid  # a valid range makes NaNs that only a fill value can store
    if can_store_nan and not packing.base:
        encoding |= {"dtype": packing.stored, **packing.cf_attributes()}

    data = _decoded(raw, packing, np.dtype(np.float64) if packing.is_scaled else _masked_type(packing))
    return xr.Variable(raw.dims, data, _other_attributes(raw.attrs, packing), encoding)


def unpack_as_xarray(raw: xr.Variable, packing: Packing) -> xr.Variable:
    """Decode an array of a netCDF or Zarr state with the type and the encoding that xarray would give it.

    It is then written back as it came.
    """
    attrs = dict(raw.attrs)
    encoding = dict(raw.encoding)
    for key in _CF_PACKING:
        if key in attrs:
            value = attrs.pop(key)
            if key == "_Unsigned" or not isinstance(value, str | bytes):
                encoding[key] = value
            elif numbers_in(value):
                encoding[key] = numbers_in(value)[0]
    if packing.fills and not encoding.keys() & {"_FillValue", "missing_value"}:
        encoding["_FillValue"] = packing.fills[0]

    dtype = _xarray_type(packing, encoding)
    if dtype.kind != "f":  # no stored number can equal the fill value, if there is one
        encoding = {key: value for key, value in encoding.items() if key not in ("_FillValue", "missing_value")}
    if packing.scale == 0:  # a constant field, whose analysis could not be packed so
        encoding = {key: value for key, value in encoding.items() if key not in (*_CF_PACKING, "dtype")}
    if packing.is_plain and dtype == raw.dtype:
        plain = raw.copy(deep=False)
        plain.attrs = attrs
        plain.encoding = encoding
        return plain
    return xr.Variable(raw.dims, _decoded(raw, packing, dtype), attrs, encoding)


def described_by_cf(raw: xr.Variable, packing: Packing) -> xr.Variable:
    """Return the stored numbers, with CF's attributes for their packing in place of the producer's."""
    result = raw.copy(deep=False)
    result.attrs = _other_attributes(raw.attrs, packing) | packing.cf_attributes()
    return result


def why_unusable(raw: xr.Variable, packing: Packing) -> str | None:
    """Say why no rule can unpack an array, or return None if one can."""
    if np.isfinite([packing.scale, packing.offset]).all() and packing.scale != 0:
        return None
    if packing.scale == 0 and packing.rule == "cf":
        # A program that packs each field between its extremes gives a constant field this scale.
        stored = raw.values
        if np.unique(stored[~packing.is_missing(stored)]).size <= 1:
            return None
    return f"has scale factor {packing.scale:g} and offset {packing.offset:g}, which cannot unpack it"


def refused(variable: xr.Variable, message: str) -> xr.Variable:
    """Return a variable whose values raise an error when they are read, so that only a call that uses it stops."""
    data = lazy_array(partial(_refuse, message), variable.shape, variable.dtype)
    return xr.Variable(variable.dims, data, variable.attrs, variable.encoding | {"refused": True})


def _refuse(message: str, key: Slices) -> np.ndarray:
    raise FileError(message)


def _decoded(raw: xr.Variable, packing: Packing, dtype: np.dtype) -> Any:
    return lazy_array(partial(_read, raw, packing, dtype), raw.shape, dtype)


def _read(raw: xr.Variable, packing: Packing, dtype: np.dtype, key: Slices) -> np.ndarray:
    return packing.decode(raw[key].values, dtype)


def _masked_type(packing: Packing) -> np.dtype:
    """Return the smallest type that holds the stored numbers, and NaN if any can be missing."""
    return packing.stored if packing.is_plain else np.result_type(packing.stored, np.float32)


def _xarray_type(packing: Packing, encoding: Mapping[Any, Any]) -> np.dtype:
    """Return the type in which xarray unpacks an array. By CF, it is that of the scale and the offset."""
    types = [np.asarray(encoding[key]).dtype for key in ("scale_factor", "add_offset") if key in encoding]
    if not types:
        return _masked_type(packing)
    is_single = "scale_factor" in encoding and all(dtype == np.float32 for dtype in types)
    is_wide_integer = packing.stored.kind in "iu" and packing.stored.itemsize == 4
    if is_single and not (is_wide_integer and len(types) == 2):
        return np.dtype(np.float32)
    return np.dtype(np.float64)


def _other_attributes(attrs: Mapping[Any, Any], packing: Packing) -> dict[Any, Any]:
    """Return the attributes that do not describe the packing."""
    others = {key: value for key, value in attrs.items() if not _describes(key, packing)}
    # Units such as "0.01 degC" beside a scale of 0.01 describe the stored numbers.
    factor, _, unit = str(others.get("units", "")).partition(" ")
    if unit and packing.is_scaled and not packing.base:
        with suppress(ValueError):
            step = packing.cf_attributes()["scale_factor"]
            if step != 1 and np.isclose(float(factor), step):
                others["units"] = unit
    return others


def _describes(key: Hashable, packing: Packing) -> bool:
    """Tell whether an attribute is one of those that gave this packing."""
    name = str(key)
    if name in _CF_PACKING or name in _CALIBRATION_NOTES or FILL.fullmatch(name):
        return True
    if name in VALID_RANGE:
        return not packing.is_plain or packing.stored.kind == "f"
    if LOGARITHM.fullmatch(name):
        return packing.base is not None
    return packing.is_scaled and bool(SCALE.fullmatch(name) or OFFSET.fullmatch(name))
