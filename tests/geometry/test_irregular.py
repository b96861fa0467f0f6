import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests.geometry.cases import census, distances_on, expected_census, sampled, scattered


def test_unstructured_grids_sample_the_nearest_point_within_a_cell(data):
    ds, table = xr.open_dataset(data / "pair-t2m-synop/t2m_fc_native_O160.nc"), scattered(60)
    nearest = distances_on(ds.latitude, ds.longitude, table)
    found = sampled(ds, table, "t2m", radius="200 km", blocks={"values": 9000})
    np.testing.assert_array_equal(found[:-2], ds.t2m.values[nearest.argmin(0)][:-2])
    assert np.isfinite(found).all()
    north = ds.isel(values=ds.latitude.values > 30)
    assert np.isnan(sampled(north, {"lat": [31, 28], "lon": [5, 5]}, "t2m", radius="900 km")).tolist() == [False, True]
    with pytest.raises(ValueError, match="sample='nearest'"):
        md.plan(ds, radius="200 km", observations=table, sample="linear")


def test_linear_sampling_on_a_curvilinear_grid_is_exact_for_a_plane():
    j, i = np.mgrid[:20, :24]
    x, y = i + 1.5 * j + 0.02 * i * j, j - 0.3 * i
    ds = xr.Dataset({"t": (("j", "i"), 2 * x - 3 * y)}, {"x": (("j", "i"), x), "y": (("j", "i"), y)})
    j, i = np.random.default_rng(0).uniform(0, [[19], [23]], (2, 200))
    table = {"x": np.r_[i + 1.5 * j + 0.02 * i * j, -4], "y": np.r_[j - 0.3 * i, 0]}
    found = sampled(ds, table, radius=5, sample="linear", blocks={"j": 3, "i": 5})
    np.testing.assert_allclose(found, np.r_[(2 * table["x"] - 3 * table["y"])[:-1], np.nan], atol=1e-8)


def test_linear_sampling_on_the_ocean_grid_follows_a_smooth_field(data):
    ds = xr.open_dataset(data / "ocean-curvilinear/orca2_votemper.nc")
    smooth = lambda lat, lon: np.cos(np.radians(lat)) * np.sin(np.radians(lon))
    ds["t"] = smooth(ds.nav_lat.astype(float), ds.nav_lon).where(ds.votemper.notnull())
    table = {"lat": np.array([0.3, -50, 88, 90, 40, -30]), "lon": np.array([179.9, -179.5, 10, 0, -40, 79.5])}
    found = sampled(ds, table, radius="400 km", sample="linear", blocks={"dim0": 20, "dim1": 20})
    np.testing.assert_allclose(found, smooth(table["lat"], table["lon"]), atol=5e-4)


def test_a_moving_nest_is_followed_layer_by_layer(data):
    ds = xr.open_dataset(data / "wrf-katrina/wrfout_katrina.nc")[["T2"]]
    table = {
        "lat": np.array([24.0, 24.5]),
        "lon": np.array([-90.0, -90.5]),
        "time": ["2005-08-28 12:10", "2005-08-28 21:00"],
    }
    near = distances_on(ds.XLAT, ds.XLONG, table)
    near[1:, ..., 0] = near[:3, ..., 1] = np.inf
    np.testing.assert_allclose(census(ds, table, "T2", radius="50 km"), expected_census(near, 50))
    np.testing.assert_array_equal(
        sampled(ds, table, "T2", radius="50 km"), ds.T2.values.ravel()[near.reshape(-1, 2).argmin(0)]
    )
    with pytest.raises(ValueError, match="'XLAT' changes along 'Time'"):
        md.plan(ds, radius="50 km", observations={"lat": [24], "lon": [-90]})
