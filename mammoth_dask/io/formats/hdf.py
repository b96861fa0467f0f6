"""Datasets from HDF4 and plain HDF5 files: names, coordinates and each producer's rules."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import FileError
from . import hdf4, hdf5
from .decoding import declared_fills, has_offset, unpack
from .eos import with_eos_grids
from .names import is_horizontal
from .tai import in_utc

# TRMM's HDF4 files declare no fill values. These stand for missing, and -8888 for ground clutter.
_TRMM_FILLS = (-9999, -9999.9, -8888)


def open_hdf4(path: Path, scale_rule: str | None = None, mask_and_scale: bool = True) -> xr.Dataset:
    """Open an HDF4 file lazily. Without `scale_rule`, its attributes choose the rule."""
    variables, attrs = hdf4.contents(path)
    fills = declared_fills(attrs)
    rules = dict.fromkeys(variables, scale_rule)
    if "TRMM" in str(attrs.get("FileInfo")):
        fills = list(_TRMM_FILLS)
        rules = dict.fromkeys(variables, scale_rule or "divide")
    elif scale_rule is None:
        usual = _stated_rule(attrs)
        rules = {name: _stated_rule(variable.attrs) or usual for name, variable in variables.items()}
        if mask_and_scale:
            _warn_of_divisors(path, variables)
            doubtful = [name for name, each in variables.items() if not rules[name] and has_offset(each.attrs)]
            _warn_of_offsets(path, doubtful)
    decoded = {name: unpack(name, raw, rules[name] or "hdf4", fills, mask_and_scale) for name, raw in variables.items()}
    structure = "".join(attrs[key] for key in sorted(attrs) if _is_structure(key))
    return _assemble(decoded, attrs, structure, mask_and_scale)


def open_hdf5(path: Path, group: str | None = None, scale_rule: str | None = None, strict: bool = False) -> xr.Dataset:
    """Open an HDF5 file lazily, with all the groups below `group` merged.

    Pass `strict` for a netCDF file with groups, so that only CF's own attributes scale its variables.
    """
    variables, attrs = hdf5.contents(path, group)
    leaves = {name: name.rpartition("/")[2] for name in variables}
    uses = Counter(leaves.values())
    renamed = {name: leaf if uses[leaf] == 1 else name.replace("/", "_") for name, leaf in leaves.items()}
    for name, variable in variables.items():
        if renamed[name] != name:
            variable.attrs["hdf5_path"] = name
    rule = scale_rule or "cf"
    fills = declared_fills(attrs)
    decoded = {renamed[k]: unpack(renamed[k], raw, rule, fills, strict=strict) for k, raw in variables.items()}
    return _assemble(decoded, attrs, hdf5.eos_structure(path), True)


def _is_structure(key: str) -> bool:
    return key.startswith("StructMetadata")


def _stated_rule(attrs: Mapping[Any, Any]) -> str | None:
    """Return the scale rule that an attribute writes out as an equation, or that AMSR-E's names imply."""
    for text in (value for key, value in attrs.items() if isinstance(value, str) and not _is_structure(key)):
        if re.search(r"scale\w*\s*\*\s*\([^()]*-\s*\w*offset|-\s*\w*offset\s*\)\s*\*\s*scale", text, re.I):
            return "hdf4"
        if re.search(r"(\*\s*scale\w*|scale\w*\s*\*[^+()]*)\)?\s*\+\s*\w*offset", text, re.I):
            return "cf"
    return "cf" if {"SCALE FACTOR", "OFFSET"} <= attrs.keys() else None


def _assemble(variables: Mapping[str, xr.Variable], attrs: dict[str, Any], structure: str, decode: bool) -> xr.Dataset:
    """Make a dataset with its coordinates. `structure` is the text in which an HDF-EOS file describes itself."""
    if not variables:
        raise FileError("holds no arrays (HDF4 images and Vdata tables are not read)")
    if decode:
        variables = {name: in_utc(name, each, is_eos=bool(structure)) for name, each in variables.items()}
    ds = xr.Dataset(variables, attrs=attrs)
    coords = {name for name, variable in variables.items() if is_horizontal(name, variable.attrs)}
    for variable in ds.variables.values():
        coords |= {name.rpartition("/")[2] for name in str(variable.attrs.pop("coordinates", "")).split()}
    return with_eos_grids(ds.set_coords([name for name in variables if name in coords]), structure)


def _warn_of_offsets(path: Path, names: list[str]) -> None:
    if names:
        warnings.warn(
            f"{path}: the offset of {names[0]!r} is subtracted before scaling, by HDF4's rule. Some products add it "
            "afterwards: pass scale_rule='cf' if this one does, or scale_rule='hdf4' if not",
            stacklevel=2,
        )


def _warn_of_divisors(path: Path, variables: Mapping[str, xr.Variable]) -> None:
    for name, variable in variables.items():
        scale = variable.attrs.get("scale_factor")
        if variable.dtype.kind in "iu" and isinstance(scale, np.number) and scale in (100, 1000, 10_000):
            warnings.warn(
                f"{path}: {name!r} is multiplied by its scale factor of {scale:g}, by HDF4's rule. Some products "
                "divide by it: pass scale_rule='divide' if this one does, or scale_rule='hdf4' if not",
                stacklevel=2,
            )
            return
