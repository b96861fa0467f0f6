"""Turn stored numbers into physical values, by their fill values, valid ranges, scale rules and time units."""

from __future__ import annotations

import re
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ..storage.lazy import Slices, lazy_array
from .names import find

SCALE_RULES = {
    "hdf4": lambda stored, scale, offset: scale * (stored - offset),
    "cf": lambda stored, scale, offset: scale * stored + offset,
    "divide": lambda stored, scale, offset: (stored - offset) / scale,
}
_FILL = re.compile(r"_?fill[_ ]?value|(code)?missing[_ ]?(data[_ ]?)?(value|mask)|bad_value(_scaled)?", re.IGNORECASE)
_SCALE = re.compile(r"scale[_ ]?factor|slope", re.IGNORECASE)
_OFFSET = re.compile(r"(add[_ ]?)?offset|intercept", re.IGNORECASE)
_CF_SCALE = re.compile("scale_factor")
_CF_OFFSET = re.compile("add_offset")
_CALIBRATION_NOTES = ("scale_factor_err", "add_offset_err", "calibrated_nt")


@dataclass(frozen=True)
class _Packing:
    """How one variable's values are stored."""

    stored: np.dtype
    fills: tuple[Any, ...]
    valid: tuple[float, float] | None
    rule: str
    scale: float
    offset: float
    base: float | None
    """On a logarithmic scale, the value is this to the power of the scaled number."""

    @property
    def scaled(self) -> bool:
        return (self.scale, self.offset, self.base) != (1, 0, None)

    @property
    def decoded(self) -> np.dtype:
        return np.dtype(np.float64) if self.scaled else np.result_type(self.stored, np.float32)

    def cf_attributes(self) -> dict[str, Any]:
        """Return the attributes that describe this packing to a reader that follows CF."""
        attrs = {"_FillValue": self.fills[0]} if self.fills else {}
        if self.base:
            return attrs | {"Scaling": "logarithmic", "Base": self.base, "Slope": self.scale, "Intercept": self.offset}
        if self.scaled:
            attrs["scale_factor"] = 1 / self.scale if self.rule == "divide" else self.scale
            attrs["add_offset"] = SCALE_RULES[self.rule](0.0, self.scale, self.offset) + 0.0
        return attrs


def check_rule(rule: str | None) -> None:
    if rule is not None and rule not in SCALE_RULES:
        raise ValueError(f"scale_rule must be one of {list(SCALE_RULES)}, not {rule!r}")


def declared_fills(attrs: Mapping[Any, Any]) -> list[Any]:
    """Return the fill values that attributes declare under any of their usual names, with `_FillValue` first."""
    keys = sorted((key for key in attrs if _FILL.fullmatch(str(key))), key=lambda key: key != "_FillValue")
    return [number for key in keys for number in _numbers(attrs[key])]


def unpack(
    name: Hashable, raw: xr.Variable, rule: str, fills: Sequence[Any] = (), apply: bool = True, strict: bool = False
) -> xr.Variable:
    """Decode a variable lazily, using `fills` if it declares none. If `strict`, only CF's own attributes scale it.

    The attributes that were used are removed, and the encoding says the same by the CF rule, so that no reader applies
    them again. With `apply` false the stored numbers remain, under those CF attributes.
    """
    if raw.dtype.kind not in "iuf":
        return raw
    attrs = {key: value for key, value in raw.attrs.items() if key not in _CALIBRATION_NOTES}
    packing = _take_packing(name, attrs, raw.dtype, rule, fills, strict)
    if not apply or not (packing.scaled or packing.fills or packing.valid):
        result = raw.copy(deep=False)
        result.attrs = attrs | packing.cf_attributes()
        return result
    data = lazy_array(partial(_decode, raw, packing), raw.shape, packing.decoded)
    encoding = {key: value for key, value in raw.encoding.items() if key != "dtype"}
    can_store_nan = packing.fills or not packing.valid  # a valid range makes NaNs that only a fill value can store
    if can_store_nan and not packing.base:
        encoding |= {"dtype": packing.stored, **packing.cf_attributes()}
    return xr.Variable(raw.dims, data, attrs, encoding)


def has_offset(attrs: Mapping[Any, Any]) -> bool:
    """Tell whether the order of the scale and the offset matters, and their names do not give it."""
    scale, offset = (_take(dict(attrs), pattern) for pattern in (_SCALE, _OFFSET))
    return any(offset) and scale not in ([], [0], [1]) and "slope" not in map(str.lower, attrs)


def hide_invalid(name: Hashable, decoded: xr.Variable) -> xr.Variable:
    """Lazily mask what xarray's decoding leaves: netCDF's default fill, and values outside the valid range.

    The range is removed, so that it cannot hide an analysis that leaves it.
    """
    from netCDF4 import default_fillvals

    if decoded.dtype.kind != "f" or not decoded.ndim or decoded.dims == (name,):
        return decoded
    attrs = dict(decoded.attrs)
    encoding = decoded.encoding
    dtype = np.dtype(encoding.get("dtype", decoded.dtype)).newbyteorder("=")
    stored = np.dtype(f"u{dtype.itemsize}") if str(encoding.get("_Unsigned")).lower() == "true" else dtype
    declares_fill = bool(encoding.keys() & {"_FillValue", "missing_value"})
    has_default_fill = dtype.kind == "f" or (dtype.itemsize > 1 and not declares_fill)
    fills = [default_fillvals[dtype.str[1:]]] if has_default_fill and dtype.str[1:] in default_fillvals else []
    packing = float(encoding.get("scale_factor", 1)), float(encoding.get("add_offset", 0))
    read = partial(_hide, decoded, packing, dtype.kind != "f", fills, _take_valid_range(name, attrs, dtype, stored))
    return xr.Variable(decoded.dims, lazy_array(read, decoded.shape, decoded.dtype), attrs, encoding)


def _hide(
    decoded: xr.Variable, packing: tuple[float, float], is_whole: bool, fills: list[Any], valid: Any, key: Slices
) -> np.ndarray:
    stored = values = decoded[key].values
    if packing != (1, 0):
        stored = (values.astype(float) - packing[1]) / packing[0]
        stored = np.rint(stored) if is_whole else stored
    invalid = stored == fills[0] if fills else np.zeros(values.shape, bool)
    if valid:
        invalid |= (stored < valid[0]) | (stored > valid[1])
    return np.where(invalid, np.nan, values) if invalid.any() else values


def decode_times(ds: xr.Dataset) -> xr.Dataset:
    """Decode each variable in units "... since ...", and leave as numbers those that fit no calendar."""
    decoded = {}
    for name, variable in ds.variables.items():
        if " since " in str(variable.attrs.get("units")) and variable.dtype.kind in "iuf":
            # HDF-EOS writes "Seconds since 1993-1-1 00:00:00.0 0", which xarray reads but cannot write.
            unit, _, origin = variable.attrs["units"].partition(" since ")
            tidy = variable.to_base_variable().copy(deep=False)
            tidy.attrs["units"] = f"{unit.lower()} since {origin.removesuffix(' 0')}"
            with suppress(ValueError, OverflowError):
                decoded[name] = xr.coders.CFDatetimeCoder().decode(tidy, name)
    coords = {name: decoded.pop(name) for name in list(decoded) if name in ds.coords}
    return ds.assign_coords(coords).assign(decoded)


def _decode(raw: xr.Variable, packing: _Packing, key: Slices) -> np.ndarray:
    stored = raw[key].values.astype(packing.stored, copy=False)
    values = stored.astype(packing.decoded)
    for fill in packing.fills:
        values[stored == fill] = np.nan
    if packing.valid:
        values[(stored < packing.valid[0]) | (stored > packing.valid[1])] = np.nan
    values = SCALE_RULES[packing.rule](values, packing.scale, packing.offset) if packing.scaled else values
    return packing.base**values if packing.base else values


def _take_packing(
    name: Hashable, attrs: dict[Any, Any], dtype: np.dtype, rule: str, fills: Sequence[Any], strict: bool
) -> _Packing:
    """Remove the attributes that describe a variable's packing from `attrs`, and return that packing."""
    stored = dtype.newbyteorder("=")
    if str(attrs.pop("_Unsigned", "")).lower() == "true" and dtype.kind == "i":
        stored = np.dtype(f"u{dtype.itemsize}")
    candidates = [_as_stored(fill, dtype, stored) for fill in declared_fills(attrs) or fills]
    usable = tuple(dict.fromkeys(fill for fill in candidates if fill is not None))
    _take(attrs, _FILL)
    base = None
    if not strict and any(str(key).lower() == "slope" for key in attrs):
        rule = "cf"  # a slope and an intercept mean only one thing
        if str(attrs.get("Scaling", attrs.get("scaling"))).strip().lower().startswith("log"):
            base = float((_take(attrs, re.compile("base|scaling", re.I)) or [10])[0])
    scales, offsets = (_CF_SCALE, _CF_OFFSET) if strict else (_SCALE, _OFFSET)
    scale = (_take(attrs, scales) or [1])[0]
    offset = (_take(attrs, offsets) or [0])[0]
    if scale == 0 or not np.isfinite([scale, offset]).all():
        warnings.warn(f"{name!r} has scale factor {scale} and offset {offset}: left as stored", stacklevel=2)
        attrs["unusable_calibration"] = f"scale_factor {scale}, add_offset {offset}"
        scale = 1
        offset = 0
    # Units such as "0.01 degC" beside a scale of 0.01 describe the stored numbers.
    factor, _, unit = str(attrs.get("units", "")).partition(" ")
    if scale != 1 and unit and np.allclose(_numbers(factor) or [np.nan], 1 / scale if rule == "divide" else scale):
        attrs["units"] = unit
    valid = None
    if dtype.kind == "f" or usable or (scale, offset) != (1, 0):  # plain integers stay integers
        valid = _take_valid_range(name, attrs, dtype, stored)
    return _Packing(stored, usable, valid, rule, float(scale), float(offset), base)


def _take_valid_range(name: Hashable, attrs: dict[Any, Any], dtype: np.dtype, stored: np.dtype) -> Any:
    """Remove the valid range from `attrs`. Return its ends as stored numbers, or None if it cannot be trusted."""
    low = _numbers(attrs.pop("valid_min", -np.inf))
    high = _numbers(attrs.pop("valid_max", np.inf))
    limits = _numbers(attrs.pop("valid_range", [])) or low + high
    finite = [limit for limit in limits if np.isfinite(limit)]
    # Longitudes from 0 to 360 are often declared to end at 180.
    if len(limits) != 2 or not finite or find("longitude", {name: attrs}):
        return None
    if dtype.kind != "f" and any(isinstance(limit, float) for limit in finite):
        return None  # in physical units, against the conventions
    first, last = (limit if (cast := _as_stored(limit, dtype, stored)) is None else cast for limit in limits)
    return (first, last) if first < last else None


def _as_stored(number: Any, dtype: np.dtype, stored: np.dtype) -> Any:
    """Return the number in the array's own type, or None if the array cannot hold it."""
    if dtype.kind == "f":
        return stored.type(number) if abs(number) <= float(np.finfo(dtype).max) else None
    if np.isfinite(number) and number == int(number) and np.iinfo(dtype).min <= number <= np.iinfo(stored).max:
        return np.array(int(number)).astype(stored)[()]
    return None


def _take(attrs: dict[Any, Any], pattern: re.Pattern[str]) -> list[Any]:
    """Remove the attributes whose names match, and return their numbers."""
    keys = [key for key in attrs if pattern.fullmatch(str(key))]
    return [number for key in keys for number in _numbers(attrs.pop(key))]


def _numbers(value: Any) -> list[Any]:
    array = np.ravel(value)
    try:
        return (array if array.dtype.kind in "iuf" else array.astype(float)).tolist()
    except ValueError:
        return []
