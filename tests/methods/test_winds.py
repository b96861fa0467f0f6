from functools import partial

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import mammoth_dask as md
from tests.conventions.cases import ensemble_of, priors

TURN = np.radians(20)
TABLE = pd.DataFrame({"lat": 0.01, "lon": 0.02, "variable": ["U", "V"], "value": [20.0, 0.0], "error": 0.1})


def westerly():
    """20 m/s eastward, on a staggered grid whose x points 20° north of east."""
    ds, centres, edges = xr.Dataset(), np.linspace(-0.4, 0.4, 9), np.linspace(-0.45, 0.45, 10)
    for name, dims, axes, speed in (
        ("U", ("south_north", "west_east_stag"), (edges, centres), np.cos(TURN)),
        ("V", ("south_north_stag", "west_east"), (centres, edges), -np.sin(TURN)),
    ):
        x, y = np.meshgrid(*axes)
        ds[name] = dims, np.full(x.shape, 20 * speed)
        ds.coords[f"XLAT_{name}"] = dims, x * np.sin(TURN) + y * np.cos(TURN)
        ds.coords[f"XLONG_{name}"] = dims, x * np.cos(TURN) - y * np.sin(TURN)
    return ds


@pytest.mark.parametrize(
    "change",
    [
        lambda ds: ds,
        lambda ds: ds.transpose("west_east", "west_east_stag", ...),
        lambda ds: ds.isel(south_north=slice(None, None, -1)),
        lambda ds: ds.isel(west_east_stag=slice(None, None, -1)),
    ],
)
def test_priors_are_eastward_and_northward(change):
    assert priors(change(westerly()), TABLE, "50 km", winds=("U", "V")) == pytest.approx([20, 0], abs=1e-3)


@pytest.mark.parametrize(
    "method", [md.letkf, md.ensrf, md.cressman, partial(md.optimal_interpolation, length_scale=900, background_error=9)]
)
def test_an_analysis_is_turned_back_onto_the_grid(method):
    ds, rng = westerly(), np.random.default_rng(0)
    calm = (0 * ds + xr.Dataset({name: ("member", rng.normal(0, 9, 12)) for name in "UV"})).astype(np.float32)
    result = method(calm, TABLE, radius="900 km", winds=("U", "V")).mean("member")
    assert abs(result.U - ds.U).max() < 1 and abs(result.V - ds.V).max() < 1


def test_on_a_projection():
    crs = pyproj.CRS("+proj=lcc +lat_1=30 +lat_2=60 +lat_0=45 +lon_0=-100 +R=6371000")
    x, y = pyproj.Proj(crs)(-75, 45)
    steps, turn = np.arange(-5e4, 6e4, 1e4), np.radians(pyproj.Proj(crs).get_factors(-75, 45).meridian_convergence)
    ds = xr.Dataset({"U": (("y", "x"), np.full((11, 11), 10.0)), "V": (("y", "x"), np.zeros((11, 11)))})
    ds = ds.assign_coords(y=y - steps, x=x - steps + 3e3, crs=((), 0, crs.to_cf()))
    found = priors(ds, TABLE.assign(lat=45, lon=-75), 3e4, winds=("U", "V"))
    assert found == pytest.approx([10 * np.cos(turn), -10 * np.sin(turn)], abs=1e-3)


def test_conflicts_are_refused():
    ds = ensemble_of(westerly())
    with pytest.raises(ValueError, match=r"'U' is .*do not point east and north.*winds=\(\)"):
        md.letkf(ds, TABLE, radius="50 km")
    md.letkf(ds, TABLE, radius="50 km", winds=())
    ds.U.attrs["standard_name"] = "eastward_wind"
    with pytest.raises(ValueError, match="declares that it is eastward"):
        md.letkf(ds, TABLE, radius="50 km", winds=("U", "V"))
    with pytest.raises(ValueError, match="must name the components"):
        md.letkf(ds, TABLE, radius="50 km", winds=("U", "W"))


def test_several_pairs():
    ds = westerly()
    ds, table = ds.assign(U10=ds.U / 2, V10=ds.V / 2), pd.concat([TABLE, TABLE.assign(variable=["U10", "V10"])])
    assert priors(ds, table, "50 km", winds=[("U", "V"), ("U10", "V10")]) == pytest.approx([20, 0, 10, 0], abs=1e-3)
    with pytest.raises(ValueError, match="'U10' is .*winds="):
        priors(ds, table, "50 km", winds=("U", "V"))
