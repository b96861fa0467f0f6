from functools import partial

import numba
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, case

OI = partial(md.optimal_interpolation, length_scale=2, background_error=1.5)
METHODS = [md.letkf, md.ensrf, OI, md.cressman, partial(md.barnes, length_scale=[2, 1]), partial(md.letkf, stride=2)]


def trigger(state, obs):
    return {"value": obs.value}


def aggregate(transitions, state):
    return {"hits": len(transitions.value), "highest": transitions.value.max()}


@pytest.mark.parametrize("speed", [lambda function: function, numba.njit])
def test_run_adds_declared_variables(speed):
    ds, table = case(count=3)
    outputs = {"hits": int, "highest": np.float32, "never": float}
    result = md.run(ds, trigger, speed(aggregate), radius=2, observations=table, outputs=outputs, blocks={"x": 2})
    near = oracle.euclidean(AXES, table) <= 2
    highest = np.where(near.any(-1), np.where(near, table.value, -9).max(-1), np.nan)
    np.testing.assert_array_equal(result.hits.values, near.sum(-1), strict=True)
    np.testing.assert_array_equal(result.highest.values, highest.astype(np.float32), strict=True)
    assert result.never.isnull().all()
    xr.testing.assert_identical(result[["t", "u"]].compute(), ds)


def test_a_bare_grid_needs_only_outputs():
    grid, (_, table) = xr.Dataset(coords=AXES), case()
    result = md.run(grid, trigger, aggregate, radius=2, observations=table, outputs={"hits": int, "highest": float})
    np.testing.assert_array_equal(result.hits, (oracle.euclidean(AXES, table) <= 2).sum(-1))


@pytest.mark.parametrize("method", METHODS)
def test_the_count_is_of_the_observations_that_are_used(method):
    ds, table = case(count=12)
    ds, table.loc[0, "x"] = ds[["t"]], -0.5  # it covers points, but has no prior
    result = method(ds, table, radius=3, outputs=["count"], blocks={"y": 4}).compute()
    np.testing.assert_array_equal(result.observation_count, (oracle.euclidean(AXES, table[1:]) <= 3).sum(-1))
    xr.testing.assert_identical(result[["t"]], method(ds, table, radius=3))
    again = method(result, table[:5], radius=3, outputs=["count"])
    xr.testing.assert_identical(
        again.observation_count,
        md.diagnose(result, again, table[:5], radius=3).count.assign_attrs(again.observation_count.attrs),
    )


@pytest.mark.parametrize("method", [md.letkf, md.ensrf, OI])
def test_the_count_stops_at_max_observations(method):
    ds, table = case()
    count = method(ds[["t"]], table, radius=3, outputs=["count"], max_observations=4).observation_count
    np.testing.assert_array_equal(count, (oracle.euclidean(AXES, table) <= 3).sum(-1).clip(max=4))


def test_the_analysis_error_equals_brute_force():
    ds, table = case(count=5)
    ds = ds[["t"]].isel(member=0).assign(sigma=1 + abs(ds.t.isel(member=1)))
    ds.t.attrs["units"], ds.t[0, 0] = "K", np.nan
    result = OI(ds, table, radius=3, background_error="sigma", outputs=["error"]).compute()
    distances, expected = oracle.euclidean(AXES, table), ds.sigma.values.copy()
    between = np.hypot(*(table[name].values - table[name].values[:, None] for name in AXES))
    matrix = np.exp(-(between**2) / 8) + np.diag((table.error / oracle.linear(expected, AXES, table)) ** 2)
    for point in np.ndindex(9, 11):
        near = distances[point] <= 3
        c = np.exp(-(distances[point][near] ** 2) / 8)
        expected[point] *= np.sqrt(1 - c @ np.linalg.solve(matrix[near][:, near], c))
    expected[0, 0] = np.nan
    np.testing.assert_allclose(result.t_error, expected)
    assert result.t_error.units == "K"


def test_a_surface_variable_has_its_error_and_count_at_the_surface():
    ds, table = case(levels=3)
    ds, table = (
        ds.isel(member=0).assign_coords(level=("level", [0.0, 1, 2], {"positive": "up"})),
        table.assign(level=0.0),
    )
    deep = OI(ds, table, radius={"horizontal": 3, "level": 1.5}, outputs=["error"])
    xr.testing.assert_allclose(deep.t_error, OI(ds[["t"]], table, radius=3, outputs=["error"]).t_error)


def test_outputs_go_through_a_cycle_and_its_store(tmp_path):
    ds, table = case()
    analysis, sets = partial(md.letkf, radius=3, outputs=["count"]), [table[:5], table[5:9], table[9:]]
    whole = list(md.cycle(ds, sets, analysis))
    list(md.cycle(ds, sets[:1], analysis, store=tmp_path / "store"))
    *_, resumed = md.cycle(ds, sets, analysis, store=tmp_path / "store")
    xr.testing.assert_identical(resumed, whole[-1])
    np.testing.assert_array_equal(resumed.observation_count, (oracle.euclidean(AXES, sets[2]) <= 3).sum(-1))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(md.letkf, outputs=["error"]), r"must list some of \['count', 'dfs'\]"),
        (partial(md.letkf, outputs={"ess": float}), r"must list some of \['count', 'dfs'\]"),
        (partial(md.ensemble_filter, transform=abs, outputs={"t": float}), "'t', which ds already has"),
        (partial(md.ensemble_filter, transform=abs, outputs={"ess": str}), "a type of numbers"),
        (partial(md.ensemble_filter, transform=abs, outputs=["ess"]), "must map each new variable to its type"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(*case(), radius=3)
