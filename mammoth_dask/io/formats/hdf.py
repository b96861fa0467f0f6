"""Datasets from HDF4 and plain HDF5 files, with names, values and coordinates."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from ...observations.roles import is_horizontal
from ..errors import FileError, report_left_out
from . import hdf4, hdf5
from .decoding import described_by_cf, refused, unpack, why_unusable
from .eos import with_eos_grids
from .hdf4_rules import TRMM_FILLS, is_trmm, rule_of
from .packing import declared_fills, packing_of
from .tai import in_utc


def open_hdf4(
    path: Path, scale_rule: str | None = None, mask_and_scale: bool = True, wanted: Sequence[str] | None = None
) -> xr.Dataset:
    """Open an HDF4 file lazily. `wanted` names the arrays that the caller needs, if it knows them.

    Without `scale_rule`, the attributes choose the rule. Where they leave it open, reading that array is refused.
    """
    arrays, attrs, unreadable = hdf4.contents(path)
    left_out: dict[Hashable, str] = dict.fromkeys(unreadable, "cannot be read by pyhdf (hrepack can remove SZIP)")
    fills = TRMM_FILLS if is_trmm(attrs) else declared_fills(attrs)
    variables = {}
    doubts = {}
    for name, raw in arrays.items():
        if raw.dtype.kind not in "iuf":
            variables[name] = raw
            continue
        rule = scale_rule or rule_of(name, raw, attrs)
        packing = packing_of(name, raw.attrs, raw.dtype, rule=rule or "hdf4", file_fills=fills, is_netcdf=False)
        reason = why_unusable(raw, packing)
        if reason:
            left_out[name] = reason
        elif not mask_and_scale:
            variables[name] = described_by_cf(raw, packing) if rule else raw
        elif rule:
            variables[name] = unpack(raw, packing)
        else:
            doubts[name] = (
                f"{path}: {name!r} has scale factor {packing.scale:g} and offset {packing.offset:g}, which products "
                "apply in several ways. See yours in its guide, and pass scale_rule='hdf4' for scale * (x - offset), "
                "scale_rule='cf' for scale * x + offset, or scale_rule='divide' for (x - offset) / scale"
            )
            variables[name] = refused(unpack(raw, packing), doubts[name])

    report_left_out(path, left_out, wanted)
    structure = "".join(attrs[key] for key in sorted(attrs) if key.startswith("StructMetadata"))
    ds = _assemble(variables, attrs, structure, convert_times=mask_and_scale)
    if doubts and ds.data_vars.keys() <= doubts.keys():  # no call could use the file
        raise FileError(next(iter(doubts.values())))
    return ds


def open_hdf5(
    path: Path,
    group: str | None = None,
    scale_rule: str | None = None,
    strict: bool = False,
    wanted: Sequence[str] | None = None,
) -> xr.Dataset:
    """Open an HDF5 file lazily, with all the groups below `group` merged.

    Pass `strict` for a netCDF file with groups, so that only CF's own attributes scale its variables.
    """
    arrays, attrs = hdf5.contents(path, group)
    fills = declared_fills(attrs)
    variables = {}
    left_out: dict[Hashable, str] = {}
    for name, raw in _with_short_names(arrays).items():
        if raw.dtype.kind not in "iuf":
            variables[name] = raw
            continue
        packing = packing_of(name, raw.attrs, raw.dtype, rule=scale_rule or "cf", file_fills=fills, is_netcdf=strict)
        reason = why_unusable(raw, packing)
        if reason:
            left_out[name] = reason
        else:
            variables[name] = unpack(raw, packing)

    report_left_out(path, left_out, wanted)
    return _assemble(variables, attrs, hdf5.eos_structure(path), convert_times=True)


def _with_short_names(arrays: Mapping[str, xr.Variable]) -> dict[str, xr.Variable]:
    """Name "NS/SLV/z" as "z", or as "NS_SLV_z" if another group has a "z" too."""
    leaves = {path: path.rpartition("/")[2] for path in arrays}
    uses = Counter(leaves.values())
    renamed = {}
    for path, leaf in leaves.items():
        name = leaf if uses[leaf] == 1 else path.replace("/", "_")
        renamed[name] = arrays[path]
        if name != path:
            renamed[name].attrs["hdf5_path"] = path
    return renamed


def _assemble(
    variables: Mapping[str, xr.Variable], attrs: dict[str, Any], structure: str, convert_times: bool
) -> xr.Dataset:
    """Make a dataset with its coordinates. `structure` is the text in which an HDF-EOS file describes itself."""
    if not variables:
        raise FileError("holds no arrays (HDF4 images and Vdata tables are not read)")
    if convert_times:
        variables = {name: in_utc(name, each, is_eos=bool(structure)) for name, each in variables.items()}
    ds = xr.Dataset(variables, attrs=attrs)

    coords = {name for name, variable in variables.items() if is_horizontal(name, variable.attrs)}
    for variable in ds.variables.values():
        listed = [path.rpartition("/")[2] for path in str(variable.attrs.pop("coordinates", "")).split()]
        coords.update(listed)
    ds = ds.set_coords([name for name in variables if name in coords])
    return with_eos_grids(ds, structure)
