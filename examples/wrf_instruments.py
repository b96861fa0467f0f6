"""A twin experiment on a WRF hurricane: a Doppler radar, a satellite's precipitable water and soundings in one call.

The truth is the storm where the file has it. Each member is that storm moved by a few cells, with smooth noise added.
The observations are the truth as each instrument would see it, with their own noise.

python -m examples.wrf_instruments WRFOUT.nc
"""

import sys

import numpy as np
import pandas as pd
import pyproj
import xarray as xr

import mammoth_dask as md
from examples.wrf import moved

SPREAD = {"U": 2.0, "V": 2.0, "T": 0.7, "QVAPOR": "0.7 g/kg"}
WATER = md.operators.column_integral("QVAPOR", pressure="pressure", surface_pressure="PSFC")
SETTINGS = {
    "radius": {"horizontal": "100 km", "pressure": "0.4 scale heights"},
    "operator": {
        "radial wind": md.operators.radial_wind("U", "V", "W"),
        "water": md.Operator(WATER, footprint="15 km"),
    },
    "winds": ("U", "V"),
    "sample": "linear",
}


def radar(lat, lon, rng):
    """Return gates that have altitudes, and no pressures."""
    azimuth = rng.uniform(0, 360, 500)
    slant = rng.uniform(2e4, 2e5, 500)
    elevation = rng.choice([0.5, 0.9], 500)
    altitude = slant * np.sin(np.radians(elevation)) + slant**2 / (2 * 4 / 3 * 6371e3)
    east, north, _ = pyproj.Geod(ellps="WGS84").fwd(np.full(500, lon), np.full(500, lat), azimuth, slant)
    beam = {"azimuth": azimuth, "elevation": elevation, "range": slant, "altitude": altitude}
    return pd.DataFrame({"system": "radar", "variable": "radial wind", "lat": north, "lon": east, "error": 1.5} | beam)


def observations(truth, rng):
    lat = truth.XLAT.values
    lon = truth.XLONG.values
    pixels = {"lat": lat[2::4, 2::4].ravel(), "lon": lon[2::4, 2::4].ravel()}
    satellite = pd.DataFrame({"system": "satellite", "variable": "water", "error": 1.0} | pixels)

    sites = pd.DataFrame({"system": "soundings", "lat": lat[8::16, 8::16].ravel(), "lon": lon[8::16, 8::16].ravel()})
    levels = pd.DataFrame({"pressure": [92500.0, 85000, 70000, 60000]})
    sensors = pd.DataFrame({"variable": ["U", "V", "T", "QVAPOR"], "error": [1, 1, 0.5, 5e-4]})
    soundings = sites.merge(levels, how="cross").merge(sensors, how="cross")

    table = pd.concat([radar(lat.mean(), lon.mean(), rng), satellite, soundings], ignore_index=True).assign(value=0.0)
    exact = md.observe(truth, table, outlier=np.inf, **SETTINGS).prior
    return table.assign(value=rng.normal(exact, table.error))


def main(path, seed=0):
    """Return the RMS error of each variable's mean over the forecast's, for each choice of instruments."""
    rng = np.random.default_rng(seed)
    truth = md.open_state(path).isel(Time=0)[[*SPREAD, "W", "P", "PB", "PH", "PHB", "PSFC"]].load()
    table = observations(truth, rng)

    shifts = rng.normal(-3, 3, (30, 2)).round().astype(int)
    members = xr.concat([moved(truth, *shift) for shift in shifts], "member", coords="minimal", compat="override")
    noisy = md.perturb(members, SPREAD, {"horizontal": "60 km", "pressure": "0.2 scale heights"}, seed=seed).compute()
    # Like any member, the truth lies a draw of that noise from the ensemble's mean.
    ensemble = noisy.isel(member=slice(1, None))
    for name in SPREAD:
        ensemble[name].values -= (noisy[name] - members[name]).isel(member=0).values

    choices = {system: table.system == system for system in table.system.unique()}
    choices |= {f"all but {system}": ~rows for system, rows in choices.items()}
    choices["all"] = table.system.notna()
    states = {"forecast": ensemble}
    for name, rows in choices.items():
        states[name] = md.letkf(ensemble, table[rows], update=list(SPREAD), **SETTINGS)

    squares = {name: (state[list(SPREAD)].mean("member") - truth) ** 2 for name, state in states.items()}
    errors = pd.DataFrame({name: each.mean().compute().to_pandas() ** 0.5 for name, each in squares.items()}).T
    return errors.drop("forecast") / errors.loc["forecast"]


if __name__ == "__main__":
    print(main(sys.argv[1]).round(2))
