"""Replace the values of one variable in a netCDF file, and change nothing else."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.dimensions import is_time
from ...units import convert
from ..formats.locks import NETCDF_LOCK


def patch(path: Path, template: str, name: str, values: xr.Variable, unit: str | None) -> list[str]:
    """Store values as the file does, and return any warnings. A cell that stays missing keeps its bits."""
    import netCDF4

    with NETCDF_LOCK, netCDF4.Dataset(path, "r+") as file:
        variable = file[name]
        attrs = {key: variable.getncattr(key) for key in variable.ncattrs()}
        variable.set_auto_chartostring(False)
        dims = [dim for dim in variable.dimensions if values.sizes.get(dim, 1) > 1]
        new = values.squeeze().transpose(*dims).values
        if new.dtype.kind in "SUO" and not is_time(new):
            is_chars = variable.dtype == "S1" and new.size != variable.size
            new = new.astype(f"S{variable.shape[-1]}").reshape(-1).view("S1") if is_chars else new
            variable[...] = new.reshape(variable.shape)
            return []
        if is_time(new):
            dates = pd.DatetimeIndex(new.ravel()).to_pydatetime() if new.dtype.kind == "M" else new.ravel()
            new = np.array(cftime.date2num(dates, attrs["units"], attrs.get("calendar", "standard")))
        else:
            new = convert(new, unit, attrs.get("units"), what=repr(name))
        variable.set_auto_scale(False)
        old = np.ma.asarray(variable[...])
        stored = _stored(new.reshape(variable.shape), old, attrs, f"{template}: {name!r}")
        variable.set_auto_mask(False)
        variable[...] = stored
    low, high = np.ravel(attrs.get("valid_range", [attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)]))
    is_new_value = (stored != old.data) & pd.notna(new.reshape(stored.shape))
    if low < high and (is_new_value & ((stored < low) | (stored > high))).any():
        return [
            f"{name!r} leaves its template's valid range, so readers may hide some of it: set bounds= in the analysis"
        ]
    return []


def _stored(new: np.ndarray, old: np.ma.MaskedArray, attrs: dict[str, Any], what: str) -> np.ndarray:
    """Return `new` as the numbers that the file stores. `old` is what it has now, and `what` names it in errors."""
    is_unsigned = str(attrs.get("_Unsigned")).lower() == "true" and old.dtype.kind == "i"
    dtype = np.dtype(f"u{old.dtype.itemsize}") if is_unsigned else old.dtype
    if new.dtype.kind != "f" and new.dtype == dtype:
        return new.astype(old.dtype)
    fills = [np.array(attrs[key]).astype(dtype).flat[0] for key in ("_FillValue", "missing_value") if key in attrs]
    exact = (new.astype(float) - attrs.get("add_offset", 0)) / attrs.get("scale_factor", 1)
    is_missing = np.isnan(exact)
    is_kept = is_missing & (np.ma.getmaskarray(old) | pd.isna(old.data))
    if dtype.kind == "f":
        fits = ~(np.isfinite(exact) & (abs(exact) > np.finfo(dtype).max))
    else:
        whole = np.rint(exact)
        limits = np.iinfo(dtype)
        fits = (whole >= limits.min) & (whole <= limits.max) & (~np.isin(whole, fills) | (whole == old.data))
        fits &= "scale_factor" in attrs or whole == exact
        fits = fits | is_kept | (is_missing & bool(fills))
        exact = np.nan_to_num(whole)
    if not fits.all():
        raise ValueError(
            f"{what} is stored as {dtype}, which cannot hold the value {new[~fits].flat[0]}: set bounds= in the "
            f"analysis, leave the variable out of ds, or give a template with a wider type"
        )
    stored = np.where(is_missing, fills[0], exact.astype(dtype)) if fills else exact.astype(dtype)
    return np.where(is_kept, old.data, stored.astype(old.dtype))
