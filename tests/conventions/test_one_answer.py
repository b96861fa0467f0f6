"""One physical problem, written in many ways, has one answer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

RNG = np.random.default_rng(0)
LAT, LON, DEPTH = np.arange(40.0, 47), np.arange(-4.0, 5), np.array([2.0, 10, 30, 70])
WET = DEPTH[:, None, None] < RNG.uniform(-10, 150, (7, 9))
FIELD, HEIGHT = 285 + RNG.normal(size=(6, 4, 7, 9)), RNG.normal(size=(6, 7, 9))
# On the points, since a grid in two dimensions has cells of another shape between them.
ROWS = pd.DataFrame({"lat": RNG.choice(LAT, 30), "lon": RNG.choice(LON, 30), "depth": RNG.uniform(0, 80, 30)})
ROWS = ROWS.assign(value=RNG.normal(285, 1, 30), error=0.7)
NAMES = [("lat", "lon"), ("latitude", "longitude"), ("nav_lat", "nav_lon"), ("geolat", "geolon"), ("a", "b")]


def analysis(rng=None):
    """Written as it is, or in a random way and then turned back."""

    def pick(*choices):
        return choices[rng.integers(len(choices))] if rng else choices[0]

    ds = xr.Dataset({"t": (("member", "k", "j", "i"), FIELD), "ssh": (("member", "j", "i"), HEIGHT)})
    ds["wet"], keywords = (("k", "j", "i"), WET), {}
    if pick(False, True):
        ds = ds.assign(t=ds.t.where(ds.wet, pick(0, 1e20)), ssh=ds.ssh.where(ds.wet[0], 0))
        keywords["mask"] = pick("wet", None)
    else:
        ds = ds.assign(t=ds.t.where(ds.wet), ssh=ds.ssh.where(ds.wet[0])).drop_vars("wet")
    unit, offset = pick(("K", 0), ("degC", 273.15))
    ds["t"] = (ds.t - offset).assign_attrs(units=unit)

    (north, east), (angle, scale) = pick(*NAMES), pick(("degrees", 1), ("radians", np.pi / 180))
    lat, lon = xr.DataArray(LAT * scale, dims="j"), xr.DataArray(pick(LON, LON % 360, LON - 360) * scale, dims="i")
    lat, lon = pick((lat, lon), xr.broadcast(lat, lon))
    for name, values, standard in ((north, lat, "latitude"), (east, lon, "longitude")):
        ds.coords[name] = values.assign_attrs(
            {"units": angle} | ({"standard_name": standard} if len(name) == 1 else {})
        )
    level, (length, metres), (way, sign) = (
        pick("depth", "z", "deptht"),
        pick(("m", 1), ("cm", 0.01)),
        pick(("down", 1), ("up", -1)),
    )
    ds.coords[level] = "k", sign * DEPTH / metres, {"units": length, "positive": way}
    turns = {dim: slice(None, None, pick(1, -1)) for dim in "kji"}
    ds = ds.isel(turns).transpose(*(rng.permutation(list(ds.dims)) if rng else [...]))
    if keywords == {"mask": None}:
        keywords["mask"], ds = ds.wet, ds.drop_vars("wet")

    (unit, offset), (length, metres), (way, sign) = (
        pick(("K", 0), ("°C", 273.15)),
        pick(("m", 1), ("km", 1e3)),
        pick(("down", 1), ("up", -1)),
    )
    (degrees, westward), column = pick(("degrees_east", 1), ("degrees_west", -1)), pick("depth", level)
    table = ROWS.assign(value=ROWS.value - offset, depth=sign * ROWS.depth / metres, lon=westward * ROWS.lon % 360)
    table = table.rename(columns={"depth": column, "lat": pick("lat", "Latitude")})
    table.attrs = {"units": {"value": unit, column: length, "lon": degrees}, "positive": {column: way}}
    radius = {"horizontal": pick("250 km", "250000 m"), pick(level, "depth"): pick("40 m", "0.04 km")}
    result = md.letkf(pick(ds, ds.chunk(i=4)), table, radius=radius, variable="t", **keywords)
    increments = (result[["t", "ssh"]] - ds[["t", "ssh"]]).fillna(0).isel(turns).transpose("member", "k", "j", "i")
    return increments.t.values, increments.ssh.values


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("seed", range(60))
def test_equivalent_ways_give_one_answer(seed):
    for ours, plain in zip(analysis(np.random.default_rng(seed)), analysis()):
        np.testing.assert_allclose(ours, plain, atol=1e-9)
        assert (plain != 0).mean() > 0.3
