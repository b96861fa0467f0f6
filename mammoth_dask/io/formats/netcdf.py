"""Open netCDF and Zarr. xarray reads the stored numbers, and `decoding.py` turns them into values."""

from __future__ import annotations

import mmap
import re
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from ..errors import report_left_out
from ..storage.locations import Location, Remote
from .decoding import unpack, unpack_as_xarray, why_unusable
from .locks import NETCDF_LOCK
from .packing import VALID_RANGE, Packing, declared_fills, default_fill, packing_of
from .tai import in_utc
from .time_units import decode_times


def open_valid(path: Location, kind: str, group: str | None) -> xr.Dataset:
    """Open a state lazily, with NaN for what is missing, and with dates. It is written back as it came."""
    return open_with_packings(path, kind, group)[0]


def open_with_packings(path: Location, kind: str, group: str | None) -> tuple[xr.Dataset, dict[Hashable, Packing]]:
    """Open a state as `open_valid` does. Also return the packing of each array that nothing else decodes."""
    raw = _open_stored(path, kind, group)
    variables = {}
    packings = {}
    for name, (variable, packing) in _packed_variables(path, raw, rule="cf", wanted=None).items():
        is_fine_time = variable.dtype == np.int64 and re.match("(micro|nano)", str(variable.attrs.get("units")))
        if packing is None or is_fine_time:
            variables[name] = _masked_by_xarray(variable)
        elif variable.dims in ((), (name,)):  # a setting or an axis, which only a declared fill value hides
            variables[name] = unpack_as_xarray(variable, replace(packing, valid=None, unwritten=None))
        else:
            variables[name] = unpack_as_xarray(variable, packing)
            if not re.search(" (since|as) ", str(variable.attrs.get("units")), re.IGNORECASE):
                packings[name] = packing
            if variables[name].dtype.kind == "f":
                for key in VALID_RANGE:  # so that it cannot hide an analysis that leaves it
                    variables[name].attrs.pop(key, None)

    ds = decode_times(_like(raw, variables))
    ds.encoding = raw.encoding
    ds.set_close(raw.close)
    return ds, packings


def open_masked(
    path: Location, kind: str, group: str | None, scale_rule: str | None, wanted: Sequence[str] | None = None
) -> xr.Dataset:
    """Open observations lazily, with NaN for what is missing. Times stay numbers until their rows are chosen."""
    raw = _open_stored(path, kind, group)
    variables = {}
    for name, (variable, packing) in _packed_variables(path, raw, scale_rule or "cf", wanted).items():
        if packing is not None and kind == "netCDF" and name not in raw.dims:
            packing = with_unwritten_integers(variable, packing)
        variables[name] = variable if packing is None else unpack(variable, packing)

    ds = _like(raw, variables)
    ds.set_close(raw.close)
    return ds


def with_unwritten_integers(raw: xr.Variable, packing: Packing) -> Packing:
    """Return a packing in which plain integers are missing where they were never written. This reads them."""
    if not packing.is_plain or packing.stored == np.uint8:
        return packing
    unwritten = default_fill(packing.stored)
    return replace(packing, unwritten=unwritten) if (raw == unwritten).any() else packing


def zarr_source(store: Location) -> Any:
    """Return what xarray and Zarr need to read a store."""
    from ..storage.zarr_reader import ZarrReader  # Zarr is slow to import

    return ZarrReader(store) if isinstance(store, Remote) else store


def _packed_variables(
    path: Location, raw: xr.Dataset, rule: str, wanted: Sequence[str] | None
) -> dict[Hashable, tuple[xr.Variable, Packing | None]]:
    """Return each variable that can be decoded, with its packing if it holds numbers."""
    file_fills = declared_fills(raw.attrs)
    found: dict[Hashable, tuple[xr.Variable, Packing | None]] = {}
    left_out: dict[Hashable, str] = {}
    for name, variable in raw.variables.items():
        variable = variable.to_base_variable()
        if variable.dtype.kind not in "iuf":
            found[name] = variable, None
            continue
        if variable.dims == (name,):  # an axis has no gaps, and one that was extended may keep a stale range
            packing = replace(packing_of(name, variable.attrs, variable.dtype, rule=rule), valid=None, unwritten=None)
        else:
            packing = packing_of(name, variable.attrs, variable.dtype, rule=rule, file_fills=file_fills)
        reason = why_unusable(variable, packing)
        if reason:
            left_out[name] = reason
        else:
            found[name] = variable, packing
    report_left_out(path, left_out, wanted)
    return found


def _masked_by_xarray(raw: xr.Variable) -> xr.Variable:
    """Decode text, or times that are counted more finely than a float could."""
    if not raw.attrs.keys() & {"_FillValue", "missing_value", "scale_factor", "add_offset"}:
        return raw
    alone = xr.Dataset({"array": raw})
    return xr.decode_cf(alone, decode_coords=False, decode_timedelta=False, concat_characters=False).variables["array"]


def _like(raw: xr.Dataset, variables: dict[Hashable, xr.Variable]) -> xr.Dataset:
    """Return a dataset of decoded variables, with the attributes and the choice of coordinates of the stored one."""
    variables = {name: in_utc(name, variable, is_eos=False) for name, variable in variables.items()}
    return xr.Dataset(variables, attrs=raw.attrs).set_coords([name for name in raw.coords if name in variables])


def _open_stored(path: Location, kind: str, group: str | None) -> xr.Dataset:
    options: dict[str, Any] = {"mask_and_scale": False, "decode_times": False, "decode_timedelta": False}
    if kind == "Zarr":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Failed to open Zarr store with consolidated")
            return xr.open_dataset(zarr_source(path), engine="zarr", group=group, cache=False, **options)
    with NETCDF_LOCK:
        return _open_netcdf(path, group, options)


def _open_netcdf(path: Location, group: str | None, options: dict[str, Any]) -> xr.Dataset:
    """Open a netCDF file lazily, but for its strings and other arrays of varying length, which come from an image.

    HDF5 shares a file among its handles. If those are read through one that is then closed while another stays
    open, the next opening of that file crashes the process. An image in memory is shared with nothing.
    """
    import netCDF4

    store = xr.backends.NetCDF4DataStore.open(str(path), group=group, lock=NETCDF_LOCK)
    varying = [name for name, variable in store.ds.variables.items() if isinstance(variable.datatype, netCDF4.VLType)]
    ds = xr.open_dataset(store, cache=False, drop_variables=varying, **options)
    if not varying:
        return ds

    with (
        open(str(path), "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as image,
        netCDF4.Dataset(str(path), memory=image) as root,
    ):
        whole = xr.open_dataset(xr.backends.NetCDF4DataStore(root, group=group, lock=NETCDF_LOCK), **options)
        variables = {name: whole.variables[name].load() for name in varying} | dict(ds.variables)
    result = xr.Dataset({name: variables[name] for name in whole.variables}, attrs=ds.attrs).set_coords(
        list(whole.coords)
    )
    result.encoding = ds.encoding
    result.set_close(ds.close)
    return result
