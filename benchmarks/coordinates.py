"""The share of a whole call that goes to working out what the coordinates mean, on a million points.

python -m benchmarks.coordinates
"""

from functools import partial

import numpy as np
import pandas as pd
import pyproj
import xarray as xr

import mammoth_dask as md
from benchmarks.timing import best, computed, cores
from mammoth_dask.grids.grids import Grids
from mammoth_dask.observations.table import from_frame


def states():
    lat = xr.DataArray(np.linspace(40, 50, 1000), dims="y")
    lon = xr.DataArray(np.linspace(0, 12, 1000), dims="x")
    field = xr.Dataset({"t": (("y", "x"), np.random.default_rng(0).random((1000, 1000), np.float32))})
    north, east = xr.broadcast(lat + lon / 50, lon)

    yield "rectilinear", field.assign_coords(lat=lat, lon=lon)
    yield "curvilinear, beside nominal axes", field.assign_coords(lat=lat, lon=lon, geolat=north, geolon=east)

    mesh = {"t": field.t, "latCell": np.radians(north), "lonCell": np.radians(east)}
    yield "MPAS", xr.Dataset({name: ("nCells", values.values.ravel()) for name, values in mesh.items()})

    metres = np.arange(1000) * 1e3
    crs = pyproj.CRS.from_epsg(32631).to_cf()
    axes = {"y": ("y", metres + 4.5e6, {"units": "m"}), "x": ("x", metres + 2e5, {"units": "m"})}
    yield "UTM", field.assign_coords(axes | {"crs": ((), 0, crs)})


def interpret(ds, table):
    return Grids(ds, from_frame(table), "10 km", None).variables()


def main():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lat": rng.uniform(42, 48, 20_000), "lon": rng.uniform(1, 10, 20_000), "value": 0.5})
    with cores(1):
        for name, ds in states():
            calls = computed(md.cressman, ds, table, radius="10 km"), partial(interpret, ds, table)
            (whole, meaning), _ = best(*calls, repeat=5)
            print(f"{name}: {meaning * 1e3:.1f} ms of Cressman's {whole * 1e3:.0f} ms, {meaning / whole:.1%} (aim 10%)")


if __name__ == "__main__":
    main()
