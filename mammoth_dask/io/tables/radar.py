"""Radar volumes in ODIM and CfRadial, through xradar: one row for each gate with an echo."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import FileError, require
from ..formats.locks import NETCDF_LOCK
from ..formats.netcdf import open_valid
from ..formats.packing import Packing

_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east", "azimuth": "degrees", "elevation": "degrees"}
_UNITS |= dict.fromkeys(["altitude", "x", "y", "z", "range"], "m")
_INHERITED = ("gain", "offset", "nodata", "undetect", "quantity")


class _SweepNotes(NamedTuple):
    """What xradar skips in a sweep of an ODIM file."""

    first_azimuth: float
    packings: dict[str, dict[str, Any]]
    """For each quantity that inherits some of it from the groups above, its whole packing."""


def is_cfradial(ds: xr.Dataset) -> bool:
    return "sweep_start_ray_index" in ds.variables or "sweep_group_name" in ds.variables


def read_radar(path: Path, layout: str, variables: Sequence[str] | None) -> pd.DataFrame:
    """Read a volume whose layout is "odim", "cfradial1" or "cfradial2"."""
    xradar = require("xradar", "radar", "Reading radar volumes")
    tree = _load(xradar, path, layout)
    sweeps = [node.to_dataset() for name, node in tree.children.items() if name.startswith("sweep")]
    if layout == "odim":
        sweeps = [_completed(sweep, notes) for sweep, notes in zip(sweeps, _odim_notes(path))]

    units: dict[str, str | None] = {}
    for sweep in sweeps:
        units |= {name: sweep[name].attrs.get("units") for name in _moments(sweep)}
    for name in variables or ():
        if name not in units:
            raise FileError(f"has no variable {name!r}; it has {list(units)}")
    if not units:
        raise FileError("holds no radar sweeps")

    site = _site(tree)
    echoes = [_echoes(sweep, variables).assign(sweep=number) for number, sweep in enumerate(sweeps)]
    gates = pd.concat(echoes, ignore_index=True)
    table = pd.concat([_positions(xradar, gates, **site), gates], axis=1)
    table.attrs["units"] = _UNITS | {name: unit for name, unit in units.items() if unit and name in table}
    table.attrs["site"] = site
    return table


def _load(xradar: Any, path: Path, layout: str) -> xr.DataTree:
    if layout == "cfradial1":  # opened here, since xradar would read the metadata without a lock
        with open_valid(path, "netCDF", None) as ds:
            return xradar.transform.to_cfradial2(ds.load())
    with warnings.catch_warnings():
        # xradar 0.12, the last for Python 3.11, has no other way to open these.
        warnings.filterwarnings("ignore", r".open_\w+_datatree. is deprecated")
        with getattr(xradar.io, f"open_{layout}_datatree")(str(path)) as tree:
            return tree.load()


def _site(tree: xr.DataTree) -> dict[str, float]:
    if any(np.ptp(tree.dataset[name].values) > 1e-3 for name in ("latitude", "longitude")):
        raise FileError("is from a moving radar, which is not supported: georeference it and save the gates as a table")
    return {name: float(tree[name].mean()) for name in ("latitude", "longitude", "altitude")}


def _positions(xradar: Any, gates: pd.DataFrame, latitude: float, longitude: float, altitude: float) -> pd.DataFrame:
    """Return where the gates lie, both on the Earth and relative to the antenna."""
    slant = gates["range"].to_numpy()
    azimuth = gates["azimuth"].to_numpy()
    elevation = gates["elevation"].to_numpy()
    x, y, height = xradar.georeference.antenna_to_cartesian(slant, azimuth, elevation, site_altitude=altitude)
    geodesic = require("pyproj", "radar", "Reading radar volumes").Geod(ellps="WGS84")
    lon, lat, _ = geodesic.fwd(np.full(x.size, longitude), np.full(x.size, latitude), azimuth, np.hypot(x, y))
    return pd.DataFrame({"latitude": lat, "longitude": lon, "altitude": height, "x": x, "y": y, "z": height - altitude})


def _odim_notes(path: Path) -> list[_SweepNotes]:
    import h5py

    with NETCDF_LOCK, h5py.File(path, "r") as file:
        numbers = sorted(int(name.removeprefix("dataset")) for name in file if name.startswith("dataset"))
        return [_sweep_notes(file, f"dataset{number}") for number in numbers]


def _sweep_notes(file: Any, sweep: str) -> _SweepNotes:
    how = _attributes(file, "how") | _attributes(file, f"{sweep}/how")
    # Where rays have no angles of their own, xradar starts the first at north.
    first_azimuth = 0.0 if "startazA" in how else float(how.get("astart", 0))

    what = _attributes(file, "what") | _attributes(file, f"{sweep}/what")
    inherited = {key: value for key, value in what.items() if key in _INHERITED}
    packings = {}
    for group in file[sweep]:
        own = _attributes(file, f"{sweep}/{group}/what")
        if group.startswith("data") and inherited.keys() - own.keys():
            packings[_text(own.get("quantity", group))] = inherited | own
    return _SweepNotes(first_azimuth, packings)


def _attributes(file: Any, group: str) -> dict[str, Any]:
    attrs = file[group].attrs if group in file else {}
    return {key: np.ravel(value)[0] for key, value in attrs.items() if np.size(value)}


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _completed(sweep: xr.Dataset, notes: _SweepNotes) -> xr.Dataset:
    """Record a sweep's first azimuth, and decode quantities again with the packing that they inherit."""
    for name, what in notes.packings.items():
        if name not in sweep:
            continue
        quantity = _text(what.get("quantity", name))
        units = sweep[name].attrs.get("units")
        if not units and quantity.startswith(("DBZ", "TH", "TV")):
            units = "dBZ"
        packing = Packing(
            stored=np.dtype(float),
            fills=tuple(what[key] for key in ("nodata", "undetect") if key in what),
            scale=what.get("gain", 1),
            offset=what.get("offset", 0),
        )
        values = packing.decode(_stored(sweep[name]), np.dtype(float))
        sweep = sweep.drop_vars([name]).assign({quantity: (sweep[name].dims, values, {"units": units})})
    return sweep.assign_attrs(first_azimuth=notes.first_azimuth)


def _stored(moment: xr.DataArray) -> np.ndarray:
    """Return the numbers that xradar has decoded a quantity from."""
    stored = (moment.values - moment.encoding.get("add_offset", 0)) / moment.encoding.get("scale_factor", 1)
    is_whole = np.dtype(moment.encoding.get("dtype", moment.dtype)).kind in "iu"
    return stored.round() if is_whole else stored


def _moments(sweep: xr.Dataset) -> list[str]:
    """Return the names of the quantities that a sweep has at each gate."""
    return [str(name) for name, array in sweep.data_vars.items() if array.ndim == 2 and array.dims[1] == "range"]


def _echoes(sweep: xr.Dataset, variables: Sequence[str] | None) -> pd.DataFrame:
    """Return a row for each gate of a sweep that has an echo."""
    moments = {name: _detected(sweep[name]) for name in _moments(sweep) if variables is None or name in variables}
    deciding = list(moments)
    if not variables:
        # Phase, noise and quality fields have a value at every gate, so reflectivity decides where there is any.
        reflectivities = [name for name in moments if str(sweep[name].attrs.get("units")).lower() == "dbz"]
        corrected = [name for name in reflectivities if name.upper().startswith("DBZ")]
        deciding = corrected or reflectivities or deciding
    has_echo = np.zeros((sweep["azimuth"].size, sweep["range"].size), bool)
    for name in deciding:
        has_echo |= ~np.isnan(moments[name])

    rays, gates = np.nonzero(has_echo)
    columns = {"time": sweep["time"].values[rays]}
    columns |= {name: values[has_echo] for name, values in moments.items()}
    columns["range"] = sweep["range"].values.astype(float)[gates]
    columns["azimuth"] = (sweep["azimuth"].values.astype(float)[rays] + sweep.attrs.get("first_azimuth", 0.0)) % 360
    columns["elevation"] = sweep["elevation"].values.astype(float)[rays]
    return pd.DataFrame(columns)


def _detected(moment: xr.DataArray) -> np.ndarray:
    """Return the values, with NaN also where the radar saw no echo. xradar decodes that code as a number."""
    code = moment.attrs.get("_Undetect")
    if code is None:
        return moment.values
    is_undetected = np.abs(_stored(moment) - code) <= 1e-6 * abs(code)
    return np.where(is_undetected, np.nan, moment.values)
