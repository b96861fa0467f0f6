import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests.cases import GRID, SPARSE, copied
from tests.geometry.cases import census, distances_on, expected_census, globe, sampled


def test_a_period_shorter_than_the_grid_is_refused():
    with pytest.raises(ValueError, match="period 3, but its points span 20"):
        copied(GRID, SPARSE, periodic={"x": 3})


def test_a_radius_along_latitude_and_longitude():
    ds, table = GRID.rename(y="lat", x="lon"), {"lat": [0], "lon": [10], "value": [1]}
    assert copied(ds, table, {"lat": "3 deg", "lon": "10 deg"}) == [[1, 1, 1], [0, 0, 0]]
    with pytest.raises(ValueError, match="must keep both"):
        copied(ds.isel(lat=0), table, "300 km")


def test_mistakes_on_the_sphere():
    ds = globe(np.arange(40, 60), np.arange(0, 10))
    with pytest.raises(ValueError, match="radius='300 km'"):
        md.plan(ds, radius=300, observations={"lat": [50], "lon": [5]})
    with pytest.raises(ValueError, match="latitude 95 in row 1"):
        md.plan(ds, radius="300 km", observations={"lat": [50, 95], "lon": [5, 5]})
    with pytest.raises(ValueError, match="unit 'parsecs'"):
        md.plan(ds, radius="3 parsecs", observations={"lat": [50], "lon": [5]})
    with pytest.warns(UserWarning, match="every observation is outside the grid.*latitude and longitude swapped"):
        md.cressman(ds, {"lat": [5], "lon": [50], "value": [1]}, radius="300 km")


@pytest.mark.parametrize("varying", [False, True])
@pytest.mark.parametrize(
    ("cutoff", "scale"),
    [(200, lambda p: p / 200), ("20000 Pa", lambda p: p / 200), ("0.4 scale heights", lambda p: np.log(p) / 0.4)],
)
def test_a_vertical_radius(varying, cutoff, scale):
    rng = np.random.default_rng(1)
    ds = globe(np.arange(40.0, 50), np.arange(0.0, 12)).expand_dims(level=6).copy(deep=True)
    pressure = xr.DataArray(np.linspace(1000, 200, 6), dims="level") * (1 - 0.01 * ds.lon if varying else 1)
    ds["p"] = pressure.assign_attrs(units="hPa")
    ds["t"] = scale(ds.p).broadcast_like(ds.t)
    table = {"lat": rng.uniform(40, 49, 30), "lon": rng.integers(0, 11, 30) * 1.0, "p": rng.uniform(210, 880, 30)}
    keywords = {"radius": {"horizontal": "300 km", "p": cutoff}, "blocks": {"level": 2, "lat": 4, "lon": 5}}
    lats, lons = np.meshgrid(ds.lat, ds.lon, indexing="ij")
    distances = np.hypot(distances_on(lats, lons, table), 300 * (ds.t.values[..., None] - scale(table["p"])))
    np.testing.assert_allclose(census(ds, table, **keywords), expected_census(distances, 300))
    np.testing.assert_allclose(sampled(ds, table, **keywords), scale(table["p"]))
