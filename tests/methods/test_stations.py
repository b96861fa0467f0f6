"""Optimal interpolation as a station product: its keywords, cross-validation, buddies and many steps."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import case, etkf

OI = partial(md.optimal_interpolation, radius=100, length_scale=30, background_error=2, error=0.5)
LINE = xr.Dataset({"t": ("x", np.full(100, 0.2))})


def test_soar_and_its_error_equal_brute_force():
    x, values = np.array([10.0, 30, 35.5, 80]), np.array([1.0, -2, 0.5, 3])
    soar = lambda gaps: (1 + abs(gaps) / 30) * np.exp(-abs(gaps) / 30)
    c = soar(np.arange(100)[:, None] - x)
    weights = c @ np.linalg.inv(soar(x[:, None] - x) + np.eye(4) / 16)
    result = OI(LINE, {"x": x, "value": values}, correlation="soar", outputs=["error"])
    np.testing.assert_allclose(result.t, 0.2 + weights @ (values - 0.2), atol=1e-12)
    np.testing.assert_allclose(result.t_error, 2 * np.sqrt(1 - (weights * c).sum(1)), atol=1e-12)


@pytest.mark.parametrize("bounds", [{"t": (0, None)}, (0, None)])
def test_with_bounds_rain_is_never_negative(bounds):
    table = {"x": [40, 50], "value": [30.0, 0]}
    free = OI(LINE, table).t
    assert free.min() < -1
    np.testing.assert_array_equal(OI(LINE, table, bounds=bounds).t, free.clip(0))


@pytest.mark.parametrize("as_coordinate", [False, True])
def test_a_lapse_rate_explains_a_valley_station(as_coordinate):
    ds = xr.Dataset({"t": ("x", np.full(100, 278.5)), "elevation": ("x", np.ones(100), {"units": "km"})})
    ds = ds.set_coords("elevation") if as_coordinate else ds
    table = pd.DataFrame({"x": [50, 60], "elevation": [800, 1000], "value": [285 - 0.0065 * 800, 278.5]})
    table.attrs["units"] = {"elevation": "m"}
    result = OI(ds, table, lapse_rate=-0.0065)
    xr.testing.assert_allclose(result, ds)
    rows = md.diagnose(ds, result, table, **OI.keywords, lapse_rate=-0.0065).observations
    np.testing.assert_allclose(rows[["prior", "posterior"]].T, [table.value] * 2)
    seen = md.observe(ds, table, **OI.keywords, lapse_rate=-0.0065)
    xr.testing.assert_allclose(OI(ds, seen, lapse_rate=-0.0065, prior="prior"), ds)


def test_an_operator_makes_the_priors():
    ds, table = LINE.assign(bias=LINE.t * 5), {"x": [40, 50], "value": np.array([3.0, 1])}
    result = OI(ds, table, variable="t", operator=lambda state, obs: state.t + state.bias)
    xr.testing.assert_allclose(result.t, OI(LINE, table | {"value": table["value"] - 1}).t)


STATIONS = {"length_scale": 2, "background_error": 1.5}


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (md.optimal_interpolation, STATIONS | {"outputs": ["error"]}),
        (
            md.optimal_interpolation,
            STATIONS | {"correlation": "soar", "max_observations": 3, "bounds": {"t": (-0.5, 1)}},
        ),
        (
            md.optimal_interpolation,
            {"length_scale": 2, "background_error": "sigma", "outlier": 1.5, "outputs": ["error"]},
        ),
        (md.cressman, {}),
        (md.barnes, {"length_scale": 2}),
        (md.letkf, {"inflation": 1.2, "rtps": 0.5, "rtpp": 0.2, "bounds": {"t": (-1, None)}, "max_observations": 4}),
        (md.letkf, {"taper": lambda arrived, state: arrived.error / (1 + arrived.distance + state.sigma)}),
        (md.ensemble_filter, {"transform": etkf}),
    ],
)
def test_cross_validation_equals_leaving_each_row_out(method, keywords):
    ds, table = case(count=20)
    ds = ds[["t"]].assign(sigma=1 + abs(ds.u[..., 0, 0]))
    ds = ds if method in (md.letkf, md.ensemble_filter) else ds.isel(member=0)
    table[["y", "x"]] = table[["y", "x"]].round().astype(int)
    table.loc[1:5, ["y", "x"]] = 4
    found = md.cross_validate(method, ds, table.set_index(table.index + 7), radius=3, **keywords)
    assert found.index[0] == 7
    for row in range(len(table)):
        there = method(ds, table.drop(row), radius=3, **keywords).isel(y=table.y[row], x=table.x[row]).compute()
        assert found.estimate.iloc[row] == pytest.approx(there.t.mean().item(), abs=1e-8)
        if "t_error" in there or "member" in there.dims:
            error = there.t_error if "t_error" in there else there.t.std(ddof=1)
            assert found.estimate_error.iloc[row] == pytest.approx(error.item(), abs=1e-8)


def test_cross_validation_keeps_steps_and_variables_apart():
    ds = xr.Dataset({name: (("time", "x"), np.zeros((2, 3))) for name in "ab"}, {"time": [0, 1]})
    table = {"x": 1, "time": [0, 0, 1, 1, 0, 0], "variable": list("aaaabb"), "value": [1.0, 2, 3, 4, 5, np.nan]}
    with pytest.warns(UserWarning, match="no value"):
        found = md.cross_validate(md.cressman, ds, table, radius=2)
    np.testing.assert_array_equal(found.estimate, [2, 1, 4, 3, 0, np.nan])


@pytest.mark.parametrize(
    ("method", "keywords", "message"),
    [
        (md.ensrf, {}, "not ensrf"),
        (md.cressman, {"radius": [3, 2]}, "one pass"),
        (md.optimal_interpolation, {}, "length_scale"),
    ],
)
def test_what_cannot_be_cross_validated(method, keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        md.cross_validate(method, *case(), **{"radius": 3} | keywords)


def test_one_bad_station_does_not_take_its_neighbours():
    table = pd.DataFrame({"x": np.arange(5.0, 100, 5), "value": 1.0})
    table.loc[[8, 10], "value"] = 30, -12
    plain = md.cross_validate(md.optimal_interpolation, LINE, table, **OI.keywords)
    assert (abs(plain.value - plain.estimate) > 4 * np.hypot(0.5, plain.estimate_error)).sum() > 2
    with md.monitor(progress=False) as report:
        result = OI(LINE, table, buddy=4, outputs=["count", "error"], blocks={"x": 7}).compute()
    xr.testing.assert_identical(result, OI(LINE, table.drop([8, 10]), outputs=["count", "error"]))
    assert (report.used, report.dropped) == (17, {"buddy": 2})
    for rows in (
        md.diagnose(LINE, result, table, **OI.keywords, buddy=4).observations,
        md.cross_validate(md.optimal_interpolation, LINE, table, **OI.keywords, buddy=4),
    ):
        assert rows.rejected[rows.rejected != ""].to_dict() == {8: "buddy", 10: "buddy"}


@pytest.mark.filterwarnings("ignore:dropped")
def test_the_buddy_check_on_real_temperatures(data):
    ds = md.open_state(data / "pair-t2m-synop/t2m_fc_europe_0p5.nc")
    table, rng = (
        md.read_observations(data / "pair-t2m-synop/synop_2018112012.csv").dropna(subset="t2m_K"),
        np.random.default_rng(0),
    )
    planted = rng.random(len(table)) < 0.05
    table["t2m_K"] += planted * rng.choice([-1, 1], len(table)) * rng.uniform(10, 20, len(table))
    keywords = {
        "value": "t2m_K",
        "radius": "365 km",
        "length_scale": "100 km",
        "background_error": 2,
        "error": 1.4,
        "buddy": 4,
    }
    reasons = md.observe(ds, table, **keywords).rejected.values
    judged = np.isin(reasons, ["", "buddy"])
    caught, wrong = ((reasons[judged & each] == "buddy").mean() for each in (planted, ~planted))
    assert caught > 0.9 and wrong < 0.02
    xr.testing.assert_identical(
        md.optimal_interpolation(ds, table, **keywords, blocks={"latitude": 20, "longitude": 30}),
        md.optimal_interpolation(ds, table[reasons != "buddy"], **keywords | {"buddy": None}),
    )


@pytest.mark.parametrize(
    "keywords",
    [{}, {"max_observations": 4, "correlation": "soar"}, {"background_error": "sigma", "elevation_scale": 1}],
)
@pytest.mark.parametrize("seed", range(3))
def test_many_steps_have_the_bits_of_each_step_alone(keywords, seed):
    rng = np.random.default_rng(seed)
    ds = xr.Dataset({"t": (("y", "time", "member", "x"), rng.normal(size=(9, 12, 2, 11)).astype("f4"))})
    ds = ds.assign(sigma=(("y", "x"), rng.uniform(1, 2, (9, 11))), elevation=(("y", "x"), rng.random((9, 11))))
    stations = pd.DataFrame(
        {"y": rng.integers(0, 9, 25), "x": rng.integers(0, 8, 25), "elevation": rng.integers(0, 2, 25)}
    )
    table = stations.merge(pd.DataFrame({"time": range(11)}), how="cross")
    table = table.assign(value=rng.normal(size=len(table)), error=rng.choice([0.5, 1], len(table), p=[0.98, 0.02]))
    table = table[(rng.random(len(table)) > 0.1) | (table.time < 4)]
    table = pd.concat([table[table.time != 7], table[table.time == 7].sample(frac=1, random_state=0)])
    call = partial(md.optimal_interpolation, **STATIONS | keywords, radius=3, variable="t", outputs=["error"])
    expected = xr.concat(
        [call(ds.isel(time=n), table[table.time == n].drop(columns="time")).compute() for n in range(12)], "time"
    )
    for blocks in (None, {"time": 5, "x": 4}):
        result = call(ds.chunk(time=1), table, blocks=blocks).compute()
        for name in ("t", "t_error"):
            np.testing.assert_array_equal(result[name], expected[name].transpose(*result[name].dims))


def test_the_error_matches_gridpps_variance(data):
    gridpp = pytest.importorskip("gridpp")
    ds = md.open_state(data / "pair-t2m-synop/t2m_fc_europe_0p5.nc").compute()
    keywords = {
        "radius": "364.565 km",
        "length_scale": "100 km",
        "background_error": 1,
        "error": 0.5**0.5,
        "value": "t2m_K",
    }
    table = md.read_observations(data / "pair-t2m-synop/synop_2018112012.csv").dropna(subset="t2m_K")
    rows = md.observe(ds, table, **keywords).query("rejected == ''")
    grid, ones = gridpp.Grid(*np.meshgrid(ds.latitude, ds.longitude, indexing="ij")), np.ones(len(rows))
    points, structure = gridpp.Points(rows.latitude.values, rows.longitude.values), gridpp.BarnesStructure(1e5)
    _, variance = gridpp.optimal_interpolation_full(
        grid,
        ds.t2m.values,
        np.ones(ds.t2m.shape),
        points,
        rows.value.values,
        ones / 2,
        rows.prior.values,
        ones,
        structure,
        0,
    )
    ours = md.optimal_interpolation(ds, table, **keywords, outputs=["error"]).t2m_error ** 2
    np.testing.assert_allclose(ours, variance, atol=0.01)
