import numpy as np
import pytest
import xarray as xr
from numpy import nan

import mammoth_dask as md
from tests.geometry.cases import globe, sampled


def test_sampling_wraps_on_a_global_grid_but_not_on_a_regional_one():
    table = {"lat": [0.0] * 3, "lon": [357.5, 2.5, 100]}
    sines = np.sin(np.radians([355, 5, 100]))
    np.testing.assert_allclose(
        sampled(globe([-1, 0, 1], np.arange(0, 360, 5)), table, radius="180 deg"), sines * [0.5, 0.5, 1]
    )
    regional = globe([-1, 0, 1], [350, 355, 0, 5, 10])
    np.testing.assert_allclose(sampled(regional, table, radius="180 deg"), sines * [0.5, 0.5, np.nan])


def test_a_point_whose_coordinate_is_nan_is_left_out():
    ds = xr.Dataset({"t": ("x", [0.0, 2, 99, 6])}, {"x": [0, 1, nan, 3]})
    np.testing.assert_allclose(sampled(ds, {"x": [0.5, 2, 3.5]}, radius=2), [1, 4, nan])
    assert md.cressman(0 * ds, {"x": [2], "value": [1]}, radius=9).t.values == pytest.approx([1, 1, 0, 1])
    sphere = ds.rename(x="lon").expand_dims(lat=[0, 1])
    np.testing.assert_allclose(sampled(sphere, {"lat": [0, 0], "lon": [2, 3.5]}, radius="2 deg"), [4, nan])
