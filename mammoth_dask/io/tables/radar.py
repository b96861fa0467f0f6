"""Radar volumes in ODIM and CfRadial, through xradar: one row for each gate with an echo."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..errors import FileError, require
from ..formats.locks import NETCDF_LOCK
from ..formats.netcdf import open_cf

_UNITS = {"latitude": "degrees_north", "longitude": "degrees_east", "azimuth": "degrees", "elevation": "degrees"}
_UNITS |= dict.fromkeys(["altitude", "x", "y", "z", "range"], "m")
_INHERITED = ("gain", "offset", "nodata", "undetect", "quantity")


def is_cfradial(ds: xr.Dataset) -> bool:
    return "sweep_start_ray_index" in ds.variables or "sweep_group_name" in ds.variables


def read_radar(path: Path, layout: str, variables: Sequence[str] | None) -> pd.DataFrame:
    """Read a volume whose layout is "odim", "cfradial1" or "cfradial2"."""
    xradar = require("xradar", "radar", "Reading radar volumes")
    tree = _load(xradar, path, layout)
    sweeps = [node.to_dataset() for name, node in tree.children.items() if name.startswith("sweep")]
    turns = [0.0] * len(sweeps)
    if layout == "odim":
        turns, inherited = _odim_attributes(path)
        sweeps = [_inheriting(*each) for each in zip(sweeps, inherited)]
    units = {str(name): sweep[name].attrs.get("units") for sweep in sweeps for name in _moments(sweep)}
    missing = [name for name in variables or () if name not in units]
    if missing:
        raise FileError(f"has no variable {missing[0]!r}; it has {list(units)}")
    if not units:
        raise FileError("holds no radar sweeps")
    site = _site(tree)
    echoes = [_echoes(sweep, turns[number], variables).assign(sweep=number) for number, sweep in enumerate(sweeps)]
    gates = pd.concat(echoes, ignore_index=True)
    table = pd.concat([_positions(xradar, gates, **site), gates], axis=1)
    table.attrs["units"] = _UNITS | {name: unit for name, unit in units.items() if unit and name in table}
    table.attrs["site"] = site
    return table


def _load(xradar: Any, path: Path, layout: str) -> xr.DataTree:
    if layout == "cfradial1":  # opened here, since xradar would read the metadata without a lock
        with open_cf(path, "netCDF", None) as ds:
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
    slant, azimuth, elevation = (gates[name].to_numpy() for name in ("range", "azimuth", "elevation"))
    x, y, height = xradar.georeference.antenna_to_cartesian(slant, azimuth, elevation, site_altitude=altitude)
    geodesic = require("pyproj", "radar", "Reading radar volumes").Geod(ellps="WGS84")
    lon, lat, _ = geodesic.fwd(np.full(x.size, longitude), np.full(x.size, latitude), azimuth, np.hypot(x, y))
    return pd.DataFrame({"latitude": lat, "longitude": lon, "altitude": height, "x": x, "y": y, "z": height - altitude})


def _odim_attributes(path: Path) -> tuple[list[float], list[dict[str, dict[str, Any]]]]:
    """Read what xradar skips: each sweep's first azimuth, and the packing that it inherits."""
    import h5py

    turns = []
    inherited = []
    with NETCDF_LOCK, h5py.File(path, "r") as file:

        def merged(kind: str, *groups: str) -> dict[str, Any]:
            found = (file[at].attrs for group in groups if (at := f"{group}/{kind}") in file)
            return {key: np.ravel(value)[0] for attrs in found for key, value in attrs.items() if np.size(value)}

        for name in sorted((name for name in file if name.startswith("dataset")), key=lambda name: int(name[7:])):
            how = merged("how", "", name)
            # Where rays have no angles of their own, xradar starts the first at north.
            turns.append(0.0 if "startazA" in how else float(how.get("astart", 0)))
            groups = {group: merged("what", f"{name}/{group}") for group in file[name] if group.startswith("data")}
            above = {key: value for key, value in merged("what", "", name).items() if key in _INHERITED}
            quantities = {_text(own.get("quantity", group)): own for group, own in groups.items()}
            inherited.append({key: above | own for key, own in quantities.items() if above.keys() - own.keys()})
    return turns, inherited


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


def _inheriting(sweep: xr.Dataset, packings: dict[str, dict[str, Any]]) -> xr.Dataset:
    """Decode quantities again from their stored numbers, with the packing that they inherit from the groups above."""
    for name, what in packings.items():
        if name in sweep:
            moment = sweep[name]
            quantity = _text(what.get("quantity", name))
            stored = (moment - moment.encoding.get("add_offset", 0)) / moment.encoding.get("scale_factor", 1)
            stored = stored.round() if np.dtype(moment.encoding.get("dtype", float)).kind in "iu" else stored
            values = stored.where(~stored.isin([what.get(key, np.nan) for key in ("nodata", "undetect")]))
            units = moment.attrs.get("units") or ("dBZ" if quantity.startswith(("DBZ", "TH", "TV")) else None)
            values = (values * what.get("gain", 1) + what.get("offset", 0)).drop_attrs().assign_attrs(units=units)
            sweep = sweep.drop_vars([name]).assign({quantity: values})
    return sweep


def _moments(sweep: xr.Dataset) -> list[str]:
    """Return the names of the quantities that a sweep has at each gate."""
    return [str(name) for name, array in sweep.data_vars.items() if array.ndim == 2 and array.dims[1] == "range"]


def _echoes(sweep: xr.Dataset, turn: float, variables: Sequence[str] | None) -> pd.DataFrame:
    """Return a row for each gate of a sweep that has an echo. `turn` is added to the azimuths."""
    moments = {name: _detected(sweep[name]) for name in _moments(sweep) if variables is None or name in variables}
    # Phase, noise and quality fields have a value at every gate, so reflectivity decides where there is any.
    reflectivities = [name for name in moments if str(sweep[name].attrs.get("units")).lower() == "dbz"]
    corrected = [name for name in reflectivities if name.upper().startswith("DBZ")]
    echo = np.zeros((sweep["azimuth"].size, sweep["range"].size), bool)
    for name in moments if variables else corrected or reflectivities or moments:
        echo |= ~np.isnan(moments[name])
    rays, gates = np.nonzero(echo)
    columns = {"time": sweep["time"].values[rays]} | {name: values[echo] for name, values in moments.items()}
    columns["range"] = sweep["range"].values.astype(float)[gates]
    columns["azimuth"] = (sweep["azimuth"].values.astype(float)[rays] + turn) % 360
    columns["elevation"] = sweep["elevation"].values.astype(float)[rays]
    return pd.DataFrame(columns)


def _detected(moment: xr.DataArray) -> np.ndarray:
    """Return the values, with NaN also where the radar saw no echo. xradar decodes that code as a number."""
    values = moment.values
    code = moment.attrs.get("_Undetect")
    if code is None:
        return values
    scale = moment.encoding.get("scale_factor", 1)
    offset = moment.encoding.get("add_offset", 0)
    is_whole = np.dtype(moment.encoding.get("dtype", values.dtype)).kind in "iu"
    stored = (values - offset) / scale
    tolerance = 0.25 if is_whole else 1e-6 * abs(code)
    return np.where(np.abs(stored - code) <= tolerance, np.nan, values)
