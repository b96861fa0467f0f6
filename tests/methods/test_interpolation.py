import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle

AXES = {"lat": np.arange(60.0, 48, -1), "lon": np.arange(-6.0, 8)}


def case(count=150):
    rng = np.random.default_rng(0)
    fields = {
        "t": rng.normal(size=(12, 14)),
        "elevation": rng.uniform(0, 900, (12, 14)),
        "sigma": rng.uniform(1, 2, (12, 14)),
    }
    columns = {"lat": (49, 60), "lon": (-6, 7), "value": (-2, 2), "error": (0.3, 1), "elevation": (0, 900)}
    table = pd.DataFrame({name: rng.uniform(*ends, count) for name, ends in columns.items()})
    return xr.Dataset({name: (("lat", "lon"), each) for name, each in fields.items()}, AXES), table


def brute(ds, table, radius, background_error, elevation_scale=np.inf, max_observations=None):
    sigma = ds.sigma.values if background_error == "sigma" else np.full(ds.t.shape, background_error)
    innovations, sigmas = (
        table.value.values - oracle.linear(ds.t.values, AXES, table),
        oracle.linear(sigma, AXES, table),
    )
    lat, lon, height = (table[name].values for name in ("lat", "lon", "elevation"))
    correlation = lambda distance, rise: np.exp(-0.5 * (distance / 120) ** 2 - 0.5 * (rise / elevation_scale) ** 2)
    between = correlation(oracle.great_circle(lat[:, None], lon[:, None], lat, lon), height[:, None] - height)
    between = between * np.outer(sigmas, sigmas) + np.diag(table.error**2)
    result = ds.t.values.copy()
    for j, i in np.ndindex(result.shape):
        distances = oracle.great_circle(ds.lat[j], ds.lon[i], lat, lon)
        near = np.argsort(distances)[: (distances <= radius).sum()][:max_observations]
        toward = sigma[j, i] * sigmas * correlation(distances, ds.elevation.values[j, i] - height)
        result[j, i] += toward[near] @ np.linalg.solve(between[np.ix_(near, near)], innovations[near])
    return result


@pytest.mark.parametrize("radius", [70, 400, 3000])
@pytest.mark.parametrize(
    "keywords",
    [
        {"background_error": 1.5},
        {"background_error": "sigma", "elevation_scale": 300},
        {"background_error": 1, "max_observations": 9},
    ],
)
def test_it_equals_brute_force_and_blocks_change_no_bit(radius, keywords):
    ds, table = case()
    call = {"radius": f"{radius} km", "length_scale": "120 km", "variable": "t"} | keywords
    result = md.optimal_interpolation(ds, table, **call).compute()
    np.testing.assert_allclose(result.t, brute(ds, table, radius, **keywords), atol=1e-10)
    xr.testing.assert_identical(
        md.optimal_interpolation(ds, table, blocks={"lat": 5, "lon": 3}, **call).compute(), result
    )


@pytest.mark.parametrize("error", [1, 1e-3, 1e-12])
def test_two_observations_at_one_place_stay_finite(error):
    ds = xr.Dataset({"t": ("x", [0.0, 0.0, np.nan])})
    result = md.optimal_interpolation(
        ds, {"x": [0, 0], "value": [1, 3]}, radius=5, length_scale=1, background_error=1, error=error
    )
    assert 1 <= result.t[0] <= 3
    assert result.t.isnull().values.tolist() == [False, False, True]


def test_outliers_are_rejected():
    ds, table = xr.Dataset({"t": ("x", np.zeros(3))}), {"x": [0, 2], "value": [14.9, 15.1]}
    with md.monitor(progress=False) as report:
        md.optimal_interpolation(ds, table, radius=5, length_scale=1, background_error=3, error=4, outlier=3).compute()
    assert (report.used, report.dropped) == (1, {"outlier": 1})


def test_too_many_observations_at_a_point_are_refused():
    ds, table = xr.Dataset({"t": ("x", np.zeros(3))}), {"x": np.ones(2001), "value": 1}
    with pytest.raises(ValueError, match="2,001 observations.*max_observations"):
        md.optimal_interpolation(ds, table, radius=5, length_scale=1, background_error=1, error=1).compute()


@pytest.mark.filterwarnings("ignore:dropped")
def test_it_matches_gridpp(data):
    folder = data / "pair-t2m-synop"
    keywords = {"radius": "364.565 km", "length_scale": "100 km", "background_error": 1, "error": 0.5**0.5}
    result = md.optimal_interpolation(
        md.open_state(folder / "t2m_fc_europe_0p5.nc"), folder / "synop_2018112012.csv", value="t2m_K", **keywords
    )
    np.testing.assert_allclose(
        result.t2m, xr.open_dataset(folder / "expected_gridpp_oi.nc").t2m, rtol=0, atol=0.125
    )  # gridpp measures chords, and cuts off correlations


@pytest.mark.parametrize(("dim", "message"), [("member", "one number at each point"), ("z", "no one value at each")])
def test_a_background_error_with_a_dimension_too_many_is_refused(dim, message):
    ds = xr.Dataset({"t": ("x", np.zeros(3)), "sigma": ((dim, "x"), np.ones((2, 3)))})
    table = {"x": [0, 1], "z": 0, "value": 1, "error": 1}
    with pytest.raises(ValueError, match=message):
        md.optimal_interpolation(ds, table, radius=5, length_scale=1, background_error="sigma")
