"""Infinite radii, and rows that have no limit or no position along an axis."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.grids.grids import Grids
from mammoth_dask.grids.radius import parse_radius
from mammoth_dask.observations.table import from_frame

INF = np.inf
MEMBERS = 6
DEPTHS = np.array([0.0, 50, 200, 1000, 3000])
BLOCKS = {"x": 4, "y": 3, "depth": 2}


def ocean() -> xr.Dataset:
    rng = np.random.default_rng(0)
    variables = {
        "t": (("member", "depth", "y", "x"), rng.normal(size=(MEMBERS, 5, 6, 9))),
        "ssh": (("member", "y", "x"), rng.normal(size=(MEMBERS, 6, 9))),
    }
    return xr.Dataset(variables, {"depth": ("depth", DEPTHS, {"units": "m"}), "y": np.arange(6.0), "x": np.arange(9.0)})


def profiles(count: int = 12) -> pd.DataFrame:
    rng = np.random.default_rng(1)
    places = {"x": rng.uniform(0, 8, count), "y": rng.uniform(0, 5, count), "depth": rng.uniform(0, 400, count)}
    return pd.DataFrame(places | {"variable": "t", "value": rng.normal(size=count), "error": 0.7})


def priors_of(ds: xr.Dataset, table: pd.DataFrame) -> np.ndarray:
    rows = []
    for row in table.to_dict("records"):
        field = ds[row["variable"]]
        rows.append(field.interp({dim: row[dim] for dim in field.dims[1:]}).values)
    return np.array(rows)


def taper(scaled: np.ndarray) -> np.ndarray:
    z = np.maximum(2 * scaled, 1e-300)
    inner = 1 - 5 / 3 * z**2 + 5 / 8 * z**3 + z**4 / 2 - z**5 / 4
    outer = 4 - 5 * z + 5 / 3 * z**2 + 5 / 8 * z**3 - z**4 / 2 + z**5 / 12 - 2 / (3 * z)
    return np.where(z <= 1, inner, np.where(z < 2, outer, 0))


def etkf(members: np.ndarray, priors: np.ndarray, table: pd.DataFrame, weights: np.ndarray | float) -> np.ndarray:
    """Update `members`, which lie along the first axis."""
    seen = priors - priors.mean(axis=1, keepdims=True)
    weighted = seen.T * (weights / table.error.to_numpy() ** 2)
    values, vectors = np.linalg.eigh((MEMBERS - 1) * np.eye(MEMBERS) + weighted @ seen)
    shift = (vectors / values) @ vectors.T @ weighted @ (table.value.to_numpy() - priors.mean(axis=1))
    matrix = (vectors * np.sqrt((MEMBERS - 1) / values)) @ vectors.T + shift[:, None]
    mean = members.mean(axis=0)
    return mean + np.tensordot(matrix, members - mean, axes=(0, 0))


def by_brute_force(ds: xr.Dataset, table: pd.DataFrame, horizontal, vertical, priors=None) -> np.ndarray:
    priors = priors_of(ds, table) if priors is None else priors
    result = np.empty(ds.t.shape)
    for k, j, i in np.ndindex(ds.t.shape[1:]):
        across = np.hypot(table.x - i, table.y - j).to_numpy() / horizontal
        down = (table.depth.fillna(0) - DEPTHS[k]).to_numpy() / vertical
        result[:, k, j, i] = etkf(ds.t.values[:, k, j, i], priors, table, taper(np.hypot(across, down)))
    return result


@pytest.mark.parametrize("spelling", [INF, np.float32("inf"), xr.DataArray(INF), "inf", " Infinity ", "INF km", "∞"])
def test_spellings(spelling):
    assert parse_radius(spelling)[0].is_endless
    assert parse_radius({"horizontal": 3, "depth": spelling})[1].is_endless


@pytest.mark.parametrize("radius", [-INF, np.nan, "-inf", "information"])
def test_other_words_are_refused(radius):
    with pytest.raises(ValueError, match="radius"):
        parse_radius(radius)


@pytest.mark.parametrize("spacing", [INF, "inf", {"horizontal": 2, "depth": INF}])
def test_thin_refuses_it(spacing):
    with pytest.raises(ValueError, match="spacing.*positive and finite"):
        md.thin(profiles(), spacing)


@pytest.mark.parametrize(("horizontal", "vertical"), [(4, INF), (INF, 600), (INF, INF)])
def test_letkf(horizontal, vertical):
    ds, table = ocean(), profiles()
    result = md.letkf(ds, table, radius={"horizontal": horizontal, "depth": vertical}).compute()
    np.testing.assert_allclose(result.t, by_brute_force(ds, table, horizontal, vertical), atol=1e-10)
    cut = md.letkf(ds, table, radius={"horizontal": horizontal, "depth": vertical}, blocks=BLOCKS)
    xr.testing.assert_identical(cut.compute(), result)


def test_sea_level_reaches_the_deep_beside_profiles():
    ds = ocean()
    altimeter = {"x": [2.5, 6], "y": [1, 4.2], "variable": "ssh", "value": 1.0, "error": 0.5, "radius_depth": INF}
    table = pd.concat([profiles(), pd.DataFrame(altimeter)], ignore_index=True)
    table.loc[0, "radius_depth"] = 200
    analyse = partial(md.letkf, ds, radius={"horizontal": 4, "depth": 300})
    result = analyse(table).compute()

    expected = by_brute_force(ds, table, 4, table.radius_depth.fillna(300).to_numpy())
    np.testing.assert_allclose(result.t, expected, atol=1e-10)
    assert (result.t != ds.t).sel(depth=3000, x=6, y=4).all()
    xr.testing.assert_identical(analyse(table, blocks=BLOCKS).compute(), result)
    xr.testing.assert_identical(analyse(dd.from_pandas(table, npartitions=3), blocks=BLOCKS).compute(), result)


def test_rows_keep_their_own_radii_under_an_infinite_one():
    ds, table = ocean(), profiles()
    table["radius"] = np.tile([3, INF, np.nan], 4)
    table["radius_depth"] = np.tile([400, np.nan], 6)
    result = md.letkf(ds, table, radius={"horizontal": INF, "depth": INF}, blocks=BLOCKS)
    expected = by_brute_force(ds, table, table.radius.fillna(INF).to_numpy(), table.radius_depth.fillna(INF).to_numpy())
    np.testing.assert_allclose(result.t, expected, atol=1e-10)


def test_a_row_is_not_wider_than_the_call():
    with pytest.raises(ValueError, match="make the call's np.inf"):
        md.letkf(ocean(), profiles().assign(radius=INF), radius={"horizontal": 4, "depth": 300})
    with pytest.raises(ValueError, match="Write np.inf for no limit"):
        md.letkf(ocean(), profiles().assign(radius_depth=400), radius={"horizontal": 4, "depth": 300})


def states():
    rng = np.random.default_rng(2)
    noise = rng.normal(size=(MEMBERS, 4, 6))
    lat, lon = np.meshgrid(np.linspace(-60, 80, 4), np.arange(6) * 60.0, indexing="ij")
    on = partial(xr.Dataset, {"k": (("member", "j", "i"), noise)})
    yield "bare", on(), {}
    yield "named", on({"i": list("abcdef")}), {}
    yield "periodic", on().rename(i="x", j="y"), {"periodic": {"x": 6}}
    yield "sphere", on({"j": lat[:, 0], "i": lon[0]}).rename(j="lat", i="lon"), {}
    yield "curvilinear", on({"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}), {}
    cells = {"lat": ("cell", lat.ravel()), "lon": ("cell", lon.ravel())}
    yield "mesh", xr.Dataset({"k": (("member", "cell"), noise.reshape(MEMBERS, -1))}, cells), {}


@pytest.mark.parametrize(("ds", "keywords"), [pytest.param(*each[1:], id=each[0]) for each in states()])
def test_given_priors_need_no_position(ds, keywords):
    priors = np.random.default_rng(3).normal(size=(5, MEMBERS))
    table = pd.DataFrame({"value": np.arange(5.0) / 4, "error": 0.8, "h": list(priors)})
    blocks = {ds.k.dims[-1]: 4}
    result = md.letkf(ds, table, radius=INF, prior="h", blocks=blocks, **keywords)
    np.testing.assert_allclose(result.k, etkf(ds.k.values, priors, table, 1.0), atol=1e-10)
    serial = md.ensrf(ds, table, radius=INF, prior="h", blocks=blocks, **keywords)
    np.testing.assert_allclose(serial.k.mean("member"), result.k.mean("member"), atol=1e-10)


def test_rows_with_and_without_positions():
    ds, table = ocean(), profiles()
    priors = priors_of(ds, table)
    table["radius_depth"] = np.tile([INF, np.nan], 6)
    expected = by_brute_force(ds, table, 4, table.radius_depth.fillna(300).to_numpy(), priors)
    table.loc[::2, "depth"] = np.nan
    result = md.letkf(
        ds, table.assign(h=list(priors)), radius={"horizontal": 4, "depth": 300}, prior="h", blocks=BLOCKS
    )
    np.testing.assert_allclose(result.t, expected, atol=1e-10)


def test_a_column_beside_profiles():
    ds = ocean()
    columns = pd.DataFrame({"x": [2.5, 6], "y": [1, 4.2], "variable": "mean", "value": 1.0, "error": 0.5})
    means = [ds.t.interp(x=row.x, y=row.y).mean("depth") for row in columns.itertuples()]
    priors = np.vstack([priors_of(ds, profiles()), means])
    table = pd.concat([profiles(), columns], ignore_index=True)
    operator = {"mean": md.Operator(lambda state: state.t.mean(axis=1), column=True)}

    result = md.letkf(ds, table, radius={"horizontal": 4, "depth": 300}, operator=operator, blocks=BLOCKS)
    expected = by_brute_force(ds, table, 4, np.where(table.depth.isna(), INF, 300), priors)
    np.testing.assert_allclose(result.t, expected, atol=1e-10)


def test_in_a_serial_step_a_row_without_a_level_is_near_rows_at_any():
    """Both rows have the weight 1 at the deep point and at each other, so there the EnSRF is a Kalman filter."""
    ds = ocean()[["t"]]
    deep = ds.t.sel(depth=3000, y=2, x=3)
    priors = np.stack([deep, deep + ds.t.sel(depth=0, y=2, x=3)])
    table = pd.DataFrame({"x": 3, "y": 2, "depth": [3000, np.nan], "variable": ["t", "ends"], "value": [2.0, -1]})
    table["error"] = 0.5
    operator = {"ends": md.Operator(lambda state: state.t[:, 0] + state.t[:, -1], column=True)}
    result = md.ensrf(ds, table, radius={"horizontal": 4, "depth": 300}, operator=operator)
    expected = etkf(deep.values, priors, table, 1.0)
    np.testing.assert_allclose(result.t.sel(depth=3000, y=2, x=3).mean(), expected.mean(), atol=1e-10)


def test_barnes_needs_positions_even_with_priors():
    rows = {"x": [1, np.nan], "y": 1, "value": [1.0, 50], "h": 0.0}
    ds = xr.zeros_like(ocean()[["ssh"]].mean("member"))
    with pytest.warns(UserWarning, match="1 with no position"):
        result = md.barnes(ds, rows, prior="h", radius=INF, length_scale=2)
    np.testing.assert_allclose(result.ssh, 1)


def test_a_row_that_is_sampled_needs_its_position():
    with pytest.raises(ValueError, match="no column 'depth'"):
        md.letkf(ocean(), profiles().drop(columns="depth"), radius={"horizontal": 4, "depth": INF})


def passing(state, obs):
    return {"value": obs.value}


def reaching(state, obs, reach):
    return {"value": obs.value + 0 * reach.distance}


def measuring(transitions, state):
    offset = transitions.offset
    return {
        "n": len(transitions.value),
        "distance": transitions.distance[0],
        "scaled": transitions.scaled_distance[0],
        "east": offset.x[0],
        "down": offset.depth[0],
    }


MEASURES = {"n": int, "distance": float, "scaled": float, "east": float, "down": float}


@pytest.mark.parametrize("trigger", [passing, reaching])
@pytest.mark.parametrize("radius", [(20, INF), (INF, 4000), (INF, INF)])
def test_distances_and_offsets(trigger, radius):
    horizontal, vertical = radius
    ds = ocean()[["t"]].isel(member=0)
    row = {"x": [8.0], "y": [2.0], "depth": [120.0], "value": [1.0]}
    radius = {"depth": vertical, "horizontal": horizontal}
    result = md.run(
        ds, trigger, measuring, radius=radius, observations=row, outputs=MEASURES, periodic={"x": 9}, blocks=BLOCKS
    ).compute()

    east = (ds.x - 8 + 4) % 9 - 4
    across = np.hypot(east, ds.y - 2)
    scaled = np.hypot(across / horizontal, (ds.depth - 120) / vertical)
    for name, expected in {"distance": across, "scaled": scaled, "east": east, "down": ds.depth - 120}.items():
        np.testing.assert_allclose(result[name], expected.broadcast_like(ds.t).transpose(*ds.t.dims), rtol=1e-12)


def test_reach_finds_the_points_of_a_row_without_limit():
    ds = ocean()[["t"]].isel(member=0)
    table = profiles().assign(radius_depth=np.tile([INF, 100, np.nan], 4))
    run = partial(md.run, ds, radius={"horizontal": 3, "depth": 300}, observations=table, outputs=MEASURES)
    shared = run(trigger=passing, aggregate=measuring).compute()
    assert shared.n.sel(depth=3000).sum() > 0
    xr.testing.assert_allclose(run(trigger=reaching, aggregate=measuring, blocks=BLOCKS).compute(), shared)


def nearest(transitions, state):
    return {"which": transitions.value[0], "km": transitions.distance[0]}


@pytest.mark.parametrize("trigger", [passing, reaching])
def test_the_nearest_on_the_whole_sphere(trigger):
    globe = xr.Dataset(coords={"lat": np.arange(-75.0, 90, 30), "lon": np.arange(0.0, 360, 40)})
    table = pd.DataFrame({"lat": [10, -50, 71], "lon": [13, 171, -62], "value": [0.0, 1, 2]})
    outputs = {"which": float, "km": float}
    result = md.run(globe, trigger, nearest, radius=INF, observations=table, outputs=outputs, max_observations=1)

    lat, lon = np.meshgrid(np.radians(globe.lat), np.radians(globe.lon), indexing="ij")
    north, east = np.radians(table[["lat", "lon"]].to_numpy()).T[..., None, None]
    arcs = 6371 * np.arccos(np.sin(lat) * np.sin(north) + np.cos(lat) * np.cos(north) * np.cos(lon - east))
    np.testing.assert_array_equal(result.which, arcs.argmin(axis=0))
    np.testing.assert_allclose(result.km, arcs.min(axis=0), rtol=1e-9)


@pytest.mark.parametrize(
    "method",
    [
        md.cressman,
        partial(md.barnes, length_scale=2),
        partial(md.optimal_interpolation, length_scale=2, background_error=1),
        partial(md.kriging, covariance=lambda d: np.exp(-d / 3)),
    ],
)
def test_other_methods_agree_with_a_huge_radius(method):
    ds = ocean()[["t"]].isel(member=0, depth=0, drop=True)
    table = profiles().drop(columns="depth")
    xr.testing.assert_allclose(method(ds, table, radius=INF), method(ds, table, radius=1e7), rtol=1e-9)


def test_time_without_limit():
    times = np.datetime64("2024-01-01") + np.array([0, 6, 900], "m8[h]")
    ds = xr.Dataset({"t": (("time", "x"), np.arange(3.0)[:, None] * np.ones(5))}, {"time": times})
    row = {"x": [0], "time": [times[0] + np.timedelta64(3, "h")], "value": [2.5]}
    result = md.cressman(ds, row, radius={"horizontal": 2.5, "time": INF})
    np.testing.assert_allclose(result.t - ds.t, np.tile([2, 2, 2, 0, 0], (3, 1)))


def test_one_infinite_axis_of_a_curvilinear_grid():
    j, i = np.indices((5, 7)).astype(float)
    ds = xr.Dataset({"t": (("j", "i"), 10 * j + i)}, {"x": (("j", "i"), i + 0.2 * j), "y": (("j", "i"), j + 0.01 * i)})
    row = {"x": [4.4], "y": [2.0], "value": [25.0]}
    result = md.cressman(ds, row, radius={"x": INF, "y": 0.5})
    np.testing.assert_allclose(result.t - ds.t, j == 2)


def test_an_ellipse_with_an_infinite_axis_is_a_band():
    globe = xr.Dataset(coords={"lat": np.arange(-10.0, 11), "lon": np.arange(100.0, 260)})
    band = md.cressman(globe, {"lat": [0], "lon": [180], "value": [1.0]}, radius={"east": INF, "north": "240 km"})
    assert band.value.sel(lat=0).count() == 160
    assert band.value.sel(lon=180).count() == 5


def test_a_bare_infinity_gives_no_unit_to_other_numbers():
    globe = xr.Dataset({"t": (("lat", "lon"), np.zeros((2, 2)))}, {"lat": [0.0, 1], "lon": [0.0, 1]})
    row = {"lat": [0], "lon": [0], "value": [1.0]}
    with pytest.raises(ValueError, match="write '3 km'"):
        md.barnes(globe, row, radius=INF, length_scale=3)
    with pytest.raises(ValueError, match="write that as 'inf km'"):
        md.cressman(globe, row | {"radius": [2.0]}, radius=INF)
    assert md.barnes(globe, row, radius=INF, length_scale="3 deg").t.min() == 1


def test_is_global():
    def is_global(table, radius):
        return Grids(ocean(), from_frame(table), radius, periodic=None).layout(["t"]).is_global

    both = {"horizontal": INF, "depth": INF}
    assert is_global(profiles(), both)
    assert is_global(profiles().drop(columns="depth"), INF)
    assert not is_global(profiles(), INF)  # each row acts in its own layer
    assert not is_global(profiles(), both | {"depth": 5})
    assert not is_global(profiles().assign(radius=2), both)
