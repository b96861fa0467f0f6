"""Tell which scale rule an array of an HDF4 file follows. Producers give the same two attributes three meanings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from .packing import Packing, has_slope, packing_of

TRMM_FILLS = (-9999, -9999.9, -8888)
"""TRMM's files declare no fill values. These stand for missing, and -8888 for ground clutter."""

_SUBTRACTS = re.compile(r"scale\w*\s*\*\s*\([^()]*-\s*\w*offset|-\s*\w*offset\s*\)\s*\*\s*scale", re.I)
_ADDS = re.compile(r"(\*\s*scale\w*|scale\w*\s*\*[^+()]*)\)?\s*\+\s*\w*offset", re.I)
_DIVIDES = re.compile(r"[\w)]\s*/\s*scale[_ ]?factor|divided? by (the )?scale", re.I)
_SMALL_QUANTITY = re.compile(r"reflectance|albedo|emissivity|\b(ndvi|evi)\b|^(degrees?|percent|%)$", re.I)
"""Quantities that stay below a few hundred, so that they cannot be counted in steps of ten or more."""


def is_trmm(file_attrs: Mapping[Any, Any]) -> bool:
    return "TRMM" in str(file_attrs.get("FileInfo"))


def rule_of(name: str, raw: xr.Variable, file_attrs: Mapping[Any, Any]) -> str | None:
    """Return the rule that the file states, or the only one that can be meant. Return None if several can."""
    if is_trmm(file_attrs):
        return "divide"
    stated = _stated_rule(raw.attrs) or _stated_rule(file_attrs)
    if stated or has_slope(raw.attrs):
        return stated or "cf"

    packing = packing_of(name, raw.attrs, raw.dtype, is_netcdf=False)
    if packing.scale in (10, 100, 1000, 10_000) and raw.dtype.kind in "iu":
        # MODIS's land products store the number of steps in one unit.
        descriptions = (str(raw.attrs.get(key, "")) for key in ("units", "long_name"))
        if any(_SMALL_QUANTITY.search(text) for text in descriptions):
            return "divide"
        if packing.scale > 10:
            return None
    if packing.offset == 0 or _offset_is_in_steps(packing, raw.attrs):
        return "hdf4"
    return None


def _stated_rule(attrs: Mapping[Any, Any]) -> str | None:
    """Return the scale rule that an attribute writes out as an equation, or that AMSR-E's names imply."""
    for key, text in attrs.items():
        if isinstance(text, str) and not key.startswith("StructMetadata"):
            for rule, equation in (("hdf4", _SUBTRACTS), ("cf", _ADDS), ("divide", _DIVIDES)):
                if equation.search(text):
                    return rule
    return "cf" if {"SCALE FACTOR", "OFFSET"} <= attrs.keys() else None


def _offset_is_in_steps(packing: Packing, attrs: Mapping[Any, Any]) -> bool:
    """Tell whether the offset is a stored number, as HDF4 defines it, and not a physical value, as CF does."""
    if packing.stored.kind == "f" or not packing.offset.is_integer():
        return False
    if "calibrated_nt" in attrs:  # written by the library's own call, whose manual gives the rule
        return True
    # As in MODIS's temperatures, where CF's rule would put every possible value thousands below zero.
    return packing.scale * np.iinfo(packing.stored).max + packing.offset < -1000
