"""Open netCDF and Zarr, which xarray reads itself."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import xarray as xr

from ..storage.locations import Location, Remote
from .decoding import declared_fills, decode_times, hide_invalid, unpack
from .locks import NETCDF_LOCK
from .tai import in_utc


def open_cf(path: Location, kind: str, group: str | None) -> xr.Dataset:
    """Open a state, decoded exactly as xarray does it, so that it is written back as it came."""
    try:
        return _open(path, kind, group)
    except ValueError as error:
        if "unable to decode time" not in str(error):
            raise
        return decode_times(_open(path, kind, group, decode_times=False))  # such as "months since"


def open_valid(path: Location, kind: str, group: str | None) -> xr.Dataset:
    """Open a state as `open_cf` does, with NaN also for the default fill value and outside a valid range."""
    source = open_cf(path, kind, group)
    hidden = {name: hide_invalid(name, each) for name, each in source.variables.items() if name not in source.indexes}
    ds = source.assign_coords({name: each for name, each in hidden.items() if name in source.coords})
    ds = ds.assign({name: each for name, each in hidden.items() if name in source.data_vars})
    ds.set_close(source.close)
    return ds


def open_masked(path: Location, kind: str, group: str | None, scale_rule: str | None) -> xr.Dataset:
    """Open observations, masking also what xarray does not: valid ranges and fill values that are only implied."""
    raw = _open(path, kind, group, decode_times=False, mask_and_scale=False)
    # Writers often declare their fill value on most variables and use it on all.
    common = {fill for variable in raw.variables.values() for fill in declared_fills(variable.attrs)}
    implied = [fill for fill in common if fill <= -9999 or fill >= 1e10] + declared_fills(raw.attrs)
    variables = {}
    for name, variable in raw.variables.items():
        fills = [] if name in raw.dims else implied_fills(variable, implied, kind)
        variables[name] = unpack(name, variable.to_base_variable(), scale_rule or "cf", fills, strict=True)
        variables[name] = in_utc(name, variables[name], is_eos=False)
    ds = xr.Dataset(variables, attrs=raw.attrs).set_coords(list(raw.coords))
    ds.set_close(raw.close)
    return ds


def implied_fills(variable: xr.Variable, common: list[Any], kind: str) -> list[Any]:
    """Return the fill values of a variable that declares none. `common` are those that the file's others declare."""
    dtype = variable.dtype
    fills = common if dtype.kind == "f" else []
    if kind != "netCDF" or dtype.kind not in "iuf" or (dtype.itemsize == 1 and "scale_factor" in variable.attrs):
        return fills
    from netCDF4 import default_fillvals

    # What netCDF gives for cells that were never written. Integers stay integers if they have none of those.
    default = default_fillvals[dtype.str[1:]]
    uses_default = dtype.kind == "f" or (dtype != np.uint8 and (variable == default).any())
    return [*fills, default] if uses_default else fills


def zarr_source(store: Location) -> Any:
    """Return what xarray and Zarr need to read a store."""
    from ..storage.zarr_reader import ZarrReader  # Zarr is slow to import

    return ZarrReader(store) if isinstance(store, Remote) else store


def _open(path: Location, kind: str, group: str | None, **decoding: Any) -> xr.Dataset:
    options: dict[str, Any] = {"group": group, "cache": False, "decode_timedelta": False, **decoding}
    if kind == "Zarr":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Failed to open Zarr store with consolidated")
            return xr.open_dataset(zarr_source(path), engine="zarr", **options)
    with NETCDF_LOCK:
        return xr.open_dataset(str(path), engine="netcdf4", lock=NETCDF_LOCK, **options)
