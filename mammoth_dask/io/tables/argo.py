"""Argo profile files, with the adjustments and quality flags that they carry applied."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from .arrays import read_arrays

_DIMS = ("N_PROF", "N_LEVELS")
_BAD = (3, 4, 9)  # probably bad, bad and missing
_FLAGS_OF_POSITIONS = {"pressure": "PRES_QC", "latitude": "POSITION_QC", "longitude": "POSITION_QC", "time": "JULD_QC"}


def is_argo(ds: xr.Dataset) -> bool:
    return "JULD" in ds and "PRES" in ds and ds["PRES"].dims == _DIMS


def read_argo(ds: xr.Dataset, variables: Sequence[str] | None, qc: bool) -> pd.DataFrame:
    """Return a row for each level of each profile. With `qc`, values that are flagged as bad are NaN."""
    modes = _modes(ds)
    ds = ds.drop_dims([dim for dim in ds.dims if dim not in _DIMS]).load()
    for name in map(str, list(ds.data_vars)):
        if name.endswith("_QC") and not name.startswith("PROFILE_"):  # those are grades, A to F
            ds[name] = ds[name].dims, _as_numbers(ds[name].values)

    measured = [str(name) for name in ds.data_vars if ds[name].dims == _DIMS and f"{name}_QC" in ds]
    for name in measured:
        if f"{name}_ADJUSTED" in measured:
            _adjust(ds, name, modes.get(name))

    ds["PRES"].attrs |= {"axis": "Z", "standard_name": "sea_water_pressure"}
    # As coordinates, the flags of the pressure outlive a choice of variables.
    table = read_arrays(ds.set_coords([name for name in ("PRES", "PRES_QC") if name in ds]), variables)
    if qc:
        flags = {name: f"{name}_QC" for name in measured} | _FLAGS_OF_POSITIONS
        for name, flag in flags.items():
            if name in table and flag in table:
                table[name] = table[name].mask(table[flag].isin(_BAD))
    return table


def _as_numbers(flags: np.ndarray) -> np.ndarray:
    """Convert flags, which are stored as characters, to numbers. A blank is NaN."""
    characters = flags.astype("S1")
    return np.where(np.char.isdigit(characters), characters, b"nan").astype(np.float32)


def _modes(ds: xr.Dataset) -> dict[str, xr.DataArray]:
    """Return, for each parameter, the profiles in which it is adjusted. Only biogeochemical files say that."""
    if not {"STATION_PARAMETERS", "PARAMETER_DATA_MODE"} <= set(ds.variables):
        return {}
    names = np.char.strip(ds["STATION_PARAMETERS"].values.astype("S"))
    letters = ds["PARAMETER_DATA_MODE"].values.astype("S")
    if letters.ndim == 1:  # xarray has joined the letters of a profile into one text
        letters = letters.astype(f"S{names.shape[1]}").view("S1").reshape(names.shape)
    is_adjusted = np.isin(letters, [b"A", b"D"])

    modes = {}
    for name in np.unique(names):
        by_profile = (is_adjusted & (names == name)).any(axis=1)
        modes[name.decode()] = xr.DataArray(by_profile, dims="N_PROF")
    return modes


def _adjust(ds: xr.Dataset, name: str, adjusted: xr.DataArray | None) -> None:
    """Put the adjusted values of a parameter, in the profiles that have them, under its plain name."""
    if adjusted is None and "DATA_MODE" in ds:
        adjusted = ds["DATA_MODE"].astype("S1").isin([b"A", b"D"])
    elif adjusted is None:
        adjusted = ds[f"{name}_ADJUSTED_QC"].notnull().any("N_LEVELS")
    for suffix in ("", "_QC"):
        raw = ds[name + suffix]
        corrected = ds[f"{name}_ADJUSTED{suffix}"]
        ds[name + suffix] = raw.where(~adjusted, corrected).assign_attrs(raw.attrs)
    error = ds.get(f"{name}_ADJUSTED_ERROR")
    if error is not None and error.notnull().any():
        ds[f"{name}_error"] = error
