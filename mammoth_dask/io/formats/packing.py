"""How a variable's numbers are stored, as its attributes declare: fill values, a valid range, a scale and an offset."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...conventions.angles import clue

SCALE_RULES = {
    "hdf4": lambda stored, scale, offset: scale * (stored - offset),
    "cf": lambda stored, scale, offset: scale * stored + offset,
    "divide": lambda stored, scale, offset: (stored - offset) / scale,
}
VALID_RANGE = ("valid_range", "valid_min", "valid_max")
FILL = re.compile(
    r"_?fill[_ ]?value|_?(code)?missing([_ ]?data)?([_ ]?(value|mask))?|bad_value(_scaled)?|no_?data(_?value)?", re.I
)
SCALE = re.compile(r"scale[_ ]?factor|slope", re.I)
OFFSET = re.compile(r"(add[_ ]?)?offset|intercept", re.I)
LOGARITHM = re.compile(r"base|scaling", re.I)
_NOT_A_FILL = re.compile(r"missing([_ ]?data)?", re.I)
"""Attributes that may hold a count or a percentage of the missing values instead."""


@dataclass(frozen=True)
class Packing:
    """How one variable's values are stored."""

    stored: np.dtype
    fills: tuple[Any, ...] = ()
    """The stored numbers that the file declares as missing."""
    unwritten: Any = None
    """The stored number that netCDF gives for a cell that was never written."""
    valid: tuple[Any, Any] | None = None
    rule: str = "cf"
    scale: float = 1.0
    offset: float = 0.0
    base: float | None = None
    """On a logarithmic scale, the value is this to the power of the scaled number."""

    @property
    def is_scaled(self) -> bool:
        return self.scale != 1 or self.offset != 0 or self.base is not None

    @property
    def is_plain(self) -> bool:
        """Whether the stored numbers are the values."""
        return not (self.is_scaled or self.fills or self.valid) and self.unwritten is None

    def is_missing(self, stored: np.ndarray) -> np.ndarray:
        """Mark the stored numbers that stand for no value."""
        stored = stored.astype(self.stored, copy=False)
        missing = np.zeros(stored.shape, bool)
        for fill in self.fills:
            missing |= stored == fill
        if self.unwritten is not None:
            missing |= stored == self.unwritten
        if self.valid:
            low, high = self.valid
            missing |= (stored < low) | (stored > high)
        return missing

    def decode(self, stored: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Return the values of stored numbers, computed in `dtype`, with NaN where they are missing."""
        missing = self.is_missing(stored)
        values = stored.astype(self.stored, copy=False).astype(dtype, copy=False)
        if missing.any():
            values = np.where(missing, np.nan, values)
        if self.is_scaled:
            values = SCALE_RULES[self.rule](values, self.scale, self.offset)
        if self.base:
            values = self.base**values
        return np.asarray(values)

    def stored_as(self, value: float) -> float:
        """Return the number, not yet rounded, that a value on a linear scale is stored as."""
        scaled = SCALE_RULES[self.rule]
        origin = scaled(0.0, self.scale, self.offset)
        step = 1 / self.scale if self.rule == "divide" else self.scale
        return float((value - origin) / step)

    def cf_attributes(self) -> dict[str, Any]:
        """Return the attributes that describe this packing to a reader that follows CF."""
        attrs = {}
        if self.fills:
            attrs["_FillValue"] = self.fills[0]
        if self.base:
            return attrs | {"Scaling": "logarithmic", "Base": self.base, "Slope": self.scale, "Intercept": self.offset}
        if self.is_scaled:
            attrs["scale_factor"] = 1 / self.scale if self.rule == "divide" else self.scale
            attrs["add_offset"] = SCALE_RULES[self.rule](0.0, self.scale, self.offset) + 0.0  # never -0.0
        return attrs


def check_rule(rule: str | None) -> None:
    if rule is not None and rule not in SCALE_RULES:
        raise ValueError(f"scale_rule must be one of {list(SCALE_RULES)}, not {rule!r}")


def packing_of(
    name: Hashable,
    attrs: Mapping[Any, Any],
    dtype: np.dtype,
    *,
    rule: str = "cf",
    file_fills: Sequence[Any] = (),
    is_netcdf: bool = True,
) -> Packing:
    """Return the packing that the attributes of an array of numbers declare.

    `file_fills` apply if the array declares no fill value. In netCDF only CF's own attributes scale an array, and the
    library's default fill value is missing. In HDF, producers name the scale and the offset in several ways.
    """
    stored = _stored_type(dtype, attrs)
    declared = declared_fills(attrs) or file_fills
    fills = _stored_fills(declared, dtype, stored)

    base = None
    if is_netcdf:
        scale = _first(numbers_in(attrs.get("scale_factor")), 1.0)
        offset = _first(numbers_in(attrs.get("add_offset")), 0.0)
    else:
        scale = _first(_matching(attrs, SCALE), 1.0)
        offset = _first(_matching(attrs, OFFSET), 0.0)
        if has_slope(attrs):
            rule = "cf"  # a slope and an intercept mean only one thing
            base = _logarithm_base(attrs)

    if dtype.kind != "f" and not fills and scale == 1 and offset == 0 and base is None:
        return Packing(stored)  # plain integers stay integers

    unwritten = None
    if is_netcdf and (dtype.kind == "f" or (dtype.itemsize > 1 and not fills)):
        unwritten = default_fill(stored)
    packing = Packing(stored, fills, unwritten, rule=rule, scale=scale, offset=offset, base=base)
    if dtype.kind != "f" and packing.is_scaled and scale != 0 and base is None:
        packing = replace(packing, fills=(*fills, *_packed_codes(declared, packing)))
    return replace(packing, valid=_valid_range(name, attrs, dtype, packing))


def declared_fills(attrs: Mapping[Any, Any]) -> list[Any]:
    """Return the fill values that attributes declare under any of their usual names, with `_FillValue` first."""
    fills = numbers_in(attrs.get("_FillValue"))
    for key, value in attrs.items():
        if key == "_FillValue" or not FILL.fullmatch(str(key)):
            continue
        numbers = numbers_in(value)
        if _NOT_A_FILL.fullmatch(str(key)):
            numbers = [number for number in numbers if number < 0]
        fills += numbers
    return fills


def default_fill(dtype: np.dtype) -> Any:
    """Return what netCDF gives for a cell of this type that was never written, or None if it lacks the type."""
    from netCDF4 import default_fillvals

    fill = default_fillvals.get(dtype.str[1:])
    return None if fill is None else dtype.type(fill)


def has_slope(attrs: Mapping[Any, Any]) -> bool:
    return any(str(key).lower() == "slope" for key in attrs)


def numbers_in(attribute: Any) -> list[Any]:
    """Return the numbers in an attribute, which may be written as text. Anything else gives none."""
    if isinstance(attribute, bytes):
        attribute = attribute.decode(errors="replace")
    if isinstance(attribute, str):
        # CDL's suffix, as in "-999.f", survives in some files.
        attribute = [re.sub(r"(?<=[\d.])[fF]$", "", word) for word in re.findall(r"[^\s,;\0]+", attribute)]
    if attribute is None:
        return []
    array = np.ravel(attribute)
    try:
        return (array if array.dtype.kind in "iuf" else array.astype(float)).tolist()
    except (TypeError, ValueError):
        return []


def _first(numbers: list[Any], default: float) -> float:
    return float(numbers[0]) if numbers else default


def _matching(attrs: Mapping[Any, Any], pattern: re.Pattern[str]) -> list[Any]:
    """Return the numbers of the attributes whose names match."""
    return [number for key in attrs if pattern.fullmatch(str(key)) for number in numbers_in(attrs[key])]


def _stored_type(dtype: np.dtype, attrs: Mapping[Any, Any]) -> np.dtype:
    """Return the type that the bits of an array have. Classic netCDF marks unsigned integers with an attribute."""
    unsigned = str(attrs.get("_Unsigned")).lower()
    if dtype.kind == "i" and unsigned == "true":
        return np.dtype(f"u{dtype.itemsize}")
    if dtype.kind == "u" and unsigned == "false":
        return np.dtype(f"i{dtype.itemsize}")
    return dtype.newbyteorder("=")


def _logarithm_base(attrs: Mapping[Any, Any]) -> float | None:
    scaling = str(attrs.get("Scaling", attrs.get("scaling")))
    if not scaling.strip().lower().startswith("log"):
        return None
    return _first(_matching(attrs, LOGARITHM), 10.0)


def _stored_fills(fills: Sequence[Any], dtype: np.dtype, stored: np.dtype) -> tuple[Any, ...]:
    """Return fill values in the array's own type, without those that it cannot hold."""
    candidates = list(fills)
    if stored == np.float64:
        # A code such as -99.9 that has been in single precision, in the attribute or in the array, has other digits.
        for fill in fills:
            if abs(fill) <= float(np.finfo(np.float32).max):
                single = np.float32(fill)
                candidates += [float(single), float(str(single))]
    converted = (_as_stored(fill, dtype, stored) for fill in candidates)
    return tuple(dict.fromkeys(fill for fill in converted if fill is not None))


def _packed_codes(declared: Sequence[Any], packing: Packing) -> list[Any]:
    """Return the integers that unpack to a declared code such as -999.0, which a writer has packed like any value."""
    codes = []
    for code in declared:
        if isinstance(code, float) and -np.inf < code <= -99:  # a higher one may well be a value
            whole = np.rint(packing.stored_as(code))
            codes.append(_as_stored(whole, packing.stored, packing.stored))
    return [code for code in codes if code is not None and code not in packing.fills]


def _valid_range(name: Hashable, attrs: Mapping[Any, Any], dtype: np.dtype, packing: Packing) -> tuple[Any, Any] | None:
    """Return the ends of the valid range as stored numbers, or None if there is none that can be trusted."""
    limits = numbers_in(attrs.get("valid_range"))
    if not limits:
        limits = numbers_in(attrs.get("valid_min", -np.inf)) + numbers_in(attrs.get("valid_max", np.inf))
    finite = [limit for limit in limits if np.isfinite(limit)]
    if len(limits) != 2 or not finite:
        return None
    if clue("longitude", name, attrs):
        return None  # longitudes from 0 to 360 are often declared to end at 180
    if dtype.kind != "f" and any(isinstance(limit, float) for limit in finite):
        return _range_of_either_reading(limits, packing)

    ends = []
    for limit in limits:
        converted = _as_stored(limit, dtype, packing.stored)
        ends.append(limit if converted is None else converted)
    low, high = ends
    return (low, high) if low < high else None


def _range_of_either_reading(limits: Sequence[float], packing: Packing) -> tuple[float, float] | None:
    """Return a range for integers whose limits are floats. Producers mean values by those, or else stored numbers.

    It holds both, so it hides only what is invalid either way.
    """
    if packing.base or packing.scale == 0 or limits[0] >= limits[1]:
        return None
    ends = [*limits, *(packing.stored_as(limit) for limit in limits)]
    return float(np.floor(min(ends))), float(np.ceil(max(ends)))


def _as_stored(number: Any, dtype: np.dtype, stored: np.dtype) -> Any:
    """Return the number in the array's own type, or None if the array cannot hold it."""
    if dtype.kind == "f":
        return stored.type(number) if abs(number) <= float(np.finfo(dtype).max) else None
    if not np.isfinite(number) or number != int(number):
        return None
    lowest = min(np.iinfo(dtype).min, np.iinfo(stored).min)
    highest = max(np.iinfo(dtype).max, np.iinfo(stored).max)
    return np.array(int(number)).astype(stored)[()] if lowest <= number <= highest else None
