"""Cross-validation and a cycle's diagnostics for a user's own functions."""

from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client
from numba import njit

import mammoth_dask as md

from ..functions.test_arrivals import rows, state_on
from ..oracle import great_circle

LINE = xr.Dataset({"t": ("x", np.arange(5.0)), "height": ("x", 10 * np.arange(5.0))})


@pytest.fixture(autouse=True)
def several_batches():
    with dask.config.set({"mammoth.rows-per-task": 2}):
        yield


def trigger(state, obs):
    return {"innovation": obs.value - state.t + (np.nan if obs.hour > 90 else 0.0)}


def aggregate(transitions, state):
    weights = np.arange(1, len(transitions.distance) + 1) * (1.5 - transitions.scaled_distance)
    return {
        "t": state.t + (weights * transitions.innovation).sum() / weights.sum(),
        "n": float(len(weights)),
        "far": np.hypot(transitions.offset.north, transitions.offset.east).max(),
        "here": state.lat + np.cos(np.radians(state.lon)),
    }


@md.batched
def aggregate_many(transitions, state):
    first, counts = transitions.starts[:-1], np.diff(transitions.starts)
    weights = (np.arange(1, counts.sum() + 1) - np.repeat(first, counts)) * (1.5 - transitions.scaled_distance)
    return {
        "t": state.t + np.add.reduceat(weights * transitions.innovation, first) / np.add.reduceat(weights, first),
        "n": counts,
        "far": np.maximum.reduceat(np.hypot(transitions.offset.north, transitions.offset.east), first),
        "here": state.lat + np.cos(np.radians(state.lon)),
    }


AGGREGATES = {"plain": aggregate, "batched": aggregate_many, "njit": njit(aggregate)}
ESTIMATES = ["t_estimate", "n_estimate", "far_estimate", "here_estimate"]


def brute_force(table, most):
    expected = np.tile([2, 0, np.nan, np.nan], (len(table), 1))
    for row in table.itertuples():
        distance = great_circle(table.lat.values, table.lon.values, row.lat, row.lon)
        usable = (distance <= 150) & (table.hour.values <= 90) & (table.index != row.Index)
        near = sorted([other for other in np.argsort(distance, kind="stable") if usable[other]][:most])
        if near:
            weights = np.arange(1, len(near) + 1) * (1.5 - distance[near] / 150)
            mean = np.average(table.value.values[near], weights=weights)
            expected[row.Index] = mean, len(near), distance[near].max(), row.lat + np.cos(np.radians(row.lon))
    return expected


@pytest.mark.parametrize("kind", ["regular", "curvilinear", "unstructured"])
@pytest.mark.parametrize("speed", ["plain", "batched", pytest.param("njit", marks=pytest.mark.slow)])
def test_each_row_is_estimated_from_the_others(kind, speed):
    ds, table = state_on(kind) + 2, rows()
    outputs = {"n": int, "far": float, "here": float}
    validate = partial(
        md.cross_validate, md.run, ds, trigger=trigger, aggregate=AGGREGATES[speed], radius="150 km", outputs=outputs
    )
    for most in (None, 2):
        found = validate(table, max_observations=most)
        np.testing.assert_allclose(found[ESTIMATES], brute_force(table, most), atol=1e-6)
    assert list(found) == [*table, *ESTIMATES, "rejected"]
    assert found.rejected.tolist() == np.where(table.hour > 90, "NaN in transition", "").tolist()

    blocks = dict.fromkeys(ds.t.dims, 4 if ds.t.ndim > 1 else 16)
    lazy = validate(dd.from_pandas(table, npartitions=3), max_observations=2, blocks=blocks)
    pd.testing.assert_frame_equal(lazy.compute(), found, check_exact=True, check_index_type=False)


def innovation(state, obs):
    return None if obs.value > 50 else {"innovation": obs.value - state.t}


def nudge(transitions, state):
    return {"t": state.t + transitions.innovation.mean(axis=0)}


def validated(ds, table, trigger=innovation, aggregate=nudge, radius=1, **keywords):
    return md.cross_validate(md.run, ds, table, trigger=trigger, aggregate=aggregate, radius=radius, **keywords)


@pytest.mark.parametrize("lazy", [False, True])
def test_rows_that_are_dropped_or_alone(lazy):
    table = pd.DataFrame({"x": [0.5, 1, 1.25, 3.5, 40, np.nan, 1], "value": [1.5, 4, 99, 0, 0, 0, np.nan]})
    table.index = list("abcdefg")
    with pytest.warns(UserWarning, match="no value|no position"):
        found = validated(LINE, dd.from_pandas(table, npartitions=3) if lazy else table, blocks={"x": 2})
    found = found.compute() if lazy else found
    assert list(found) == ["x", "value", "t_estimate", "rejected"] and list(found.index) == list("abcdefg")
    np.testing.assert_array_equal(found.t_estimate, [3.5, 2, 3.25, 3.5, np.nan, np.nan, np.nan])
    assert found.rejected.tolist() == ["", "", "no transition", "", "out of reach", "no position", "no value"]


def test_no_row_has_a_transition_or_a_place():
    assert validated(LINE, {"x": [1, 1.5], "value": [99, 99]}).t_estimate.tolist() == [1, 1.5]
    assert validated(LINE, pd.DataFrame({"x": [], "value": []})).t_estimate.tolist() == []


def test_members_layers_and_classes():
    members = np.array([0.0, 1.0])[:, None, None] + np.zeros((2, 2, 3))
    kinds = ("x", [0, 0, 1], {"flag_values": [0, 1]})
    ds = xr.Dataset({"t": (("member", "band", "x"), members), "kind": kinds}, {"band": ["red", "blue"]})
    table = {"x": [0, 1.8, 1], "band": ["red", "red", "blue"], "value": [4.0, 8.0, 20.0]}

    def by_kind(transitions, state):
        gain = [0.5, 0.25][state.kind] * (state.band == "red")
        return {"t": state.t + gain * transitions.innovation.mean(axis=0)}

    found = validated(ds, table, aggregate=by_kind, radius=2)
    np.testing.assert_array_equal(np.stack(found.t_estimate), [[4, 4.5], [1, 1.75], [0, 1]])


def test_the_place_in_time_is_the_rows_own():
    ds = xr.Dataset({"t": (("time", "x"), np.zeros((3, 2)))}, {"time": pd.date_range("2020", periods=3, unit="s")})
    table = {"x": [0, 1], "time": pd.to_datetime(["2020-01-01T06", "2020-01-02T03"]), "value": [0, 0]}
    found = validated(
        ds,
        table,
        trigger=lambda state, obs: {"time": obs.time},
        aggregate=lambda arrived, state: {"t": (state.time - arrived.time[0]) / np.timedelta64(1, "h")},
        radius={"x": 5, "time": "2 days"},
    )
    np.testing.assert_allclose(found.t_estimate, [-21, 21])


def test_with_cells_the_other_rows_are_those_of_the_same_cell(tmp_path):
    ds = LINE.assign_coords(x=np.arange(5.0), zone=("x", [0, 10, 20, 30, 40]))
    table = {"x": [1.4, 0.6, 1.25, 1.5, 0.75, 3.0], "value": [1, 99, 4, 3, 2, 5], "variable": "t"}
    trigger = lambda state, obs: None if obs.value > 50 else {"value": obs.value}

    def nearest(arrived, state):
        return {"t": arrived.value.sum(), "height": state.zone + state.x - arrived.offset.x[0]}

    found = validated(ds, table, trigger, nearest, "cell", max_observations=1, blocks={"x": 2})
    np.testing.assert_allclose(found.t_estimate, [4, 2, 1, 1.5, 4, 3])
    np.testing.assert_allclose(found.height_estimate, [11.25, 10.75, 11.4, 15, 11.25, 30])

    analysis = partial(md.run, trigger=trigger, aggregate=nearest, radius="cell")
    list(md.cycle(ds, [table], analysis, diagnostics=tmp_path))
    assert md.statistics(tmp_path).table("reason")["count"].to_dict() == {"no transition": 1, "used": 5}


def test_with_an_ellipse(tmp_path):
    ds = xr.Dataset({"t": (("lat", "lon"), np.zeros((9, 9)))}, {"lat": np.arange(-4.0, 5), "lon": np.arange(9.0)})
    table = {"lat": [0, 0, 3], "lon": [1, 4, 1], "value": [1, 2, 4]}
    radius = {"east": "600 km", "north": "240 km"}
    eastward = lambda arrived, state: {"t": (arrived.innovation * arrived.offset.east).sum()}
    gap = great_circle(0, 1, 0, 4)
    found = validated(ds, table, aggregate=eastward, radius=radius)
    np.testing.assert_allclose(found.t_estimate, [-2 * gap, gap, 0])

    analysis = partial(md.run, trigger=innovation, aggregate=nudge, radius=radius)
    list(md.cycle(ds, [table], analysis, diagnostics=tmp_path))
    assert pd.read_csv(tmp_path / "cycle-000000.csv").posterior.tolist() == [1.5, 1.5, 4]


def test_an_earlier_output_is_read():
    counting = lambda arrived, state: {"n": state.n + len(arrived.distance)}
    table = {"x": [1, 2], "value": [0, 0]}
    once = md.run(LINE, innovation, counting, radius=1, observations=table, outputs={"n": int})
    assert validated(once, table, aggregate=counting, outputs={"n": int}).n_estimate.tolist() == [3, 3]


def test_mistakes():
    table = {"x": [1, 2], "value": [0, 0]}
    with pytest.raises(TypeError, match="trigger with reach"):
        validated(LINE, table, trigger=lambda state, obs, reach: {"d": reach.distance})
    with pytest.raises(TypeError, match="pass trigger= and aggregate="):
        md.cross_validate(md.run, LINE, table, radius=1)
    with pytest.raises(TypeError, match="keywords of md.run"):
        md.cross_validate(md.cressman, LINE, table, radius=1, trigger=innovation)
    with pytest.raises(TypeError, match="unexpected keyword 'error'"):
        validated(LINE, table, error=1)
    with pytest.raises(ZeroDivisionError, match="the place of observation [01]"):
        validated(LINE, table, aggregate=lambda arrived, state: {"t": 1 // 0})


@md.batched
def judging(state, obs):
    return {"innovation": obs.value - state.t, "drop": {"trop élevé": obs.value > 5000}}


def spreading(state, obs, reach):
    return None if obs.value > 5000 else {"innovation": np.full(len(reach.distance), obs.value - state.t)}


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("trigger", "reason"), [(judging, "trop élevé"), (spreading, "no transition")])
def test_a_cycle_keeps_diagnostics(tmp_path, lazy, trigger, reason):
    def halving(transitions, state):
        return {"t": state.t + transitions.innovation.mean() / 2, "n": len(transitions.distance)}

    table = pd.DataFrame({"x": [0, 4, 2, 40, -0.25, 1, 3], "value": [4, 1004, 9999.5, 0, 0, 1, 3], "variable": "t"})
    table = dd.from_pandas(table, npartitions=2) if lazy else table
    analysis = partial(md.run, trigger=trigger, aggregate=halving, radius=0.5, outputs={"n": int}, blocks={"x": 2})
    list(md.cycle(LINE, [table, table], analysis, diagnostics=tmp_path))

    last = pd.concat(map(pd.read_csv, sorted(tmp_path.glob("cycle-000001/*" if lazy else "cycle-000001.csv"))))
    assert last.rejected.fillna("").tolist() == ["", "", reason, "out of reach", "NaN in transition", "", ""]
    np.testing.assert_array_equal(last.prior, [2, 504, 2, np.nan, np.nan, 1, 3])
    np.testing.assert_array_equal(last.posterior, [3, 754, 2, np.nan, np.nan, 1, 3])
    assert md.statistics(tmp_path).table("cycle").prior_bias.tolist() == [-251, -125.5]


def test_diagnostics_must_know_the_observed_variable(tmp_path):
    analysis = partial(md.run, trigger=innovation, aggregate=nudge, radius=1)
    table = {"x": [1], "value": [3.0]}
    with pytest.raises(ValueError, match="the column 'variable' names"):
        list(md.cycle(LINE, [table], analysis, diagnostics=tmp_path / "two"))
    with pytest.raises(ValueError, match="has none but outputs"):
        counting = partial(md.run, trigger=lambda s, o: {}, aggregate=lambda a, s: None, radius=1, outputs={"n": int})
        list(md.cycle(xr.Dataset(coords={"x": [0, 1]}), [table], counting, diagnostics=tmp_path / "none"))
    list(md.cycle(LINE[["t"]], [table], analysis, diagnostics=tmp_path / "one"))
    assert md.statistics(tmp_path / "one").table("cycle").prior_bias.tolist() == [-2]


def test_diagnostics_of_an_ensemble(tmp_path):
    ds = LINE[["t"]] + xr.DataArray([-1.0, 1.0], dims="member")
    analysis = partial(md.run, trigger=innovation, aggregate=nudge, radius=1)
    list(md.cycle(ds, [{"x": [1], "value": [3.0]}], analysis, diagnostics=tmp_path))
    (row,) = pd.read_csv(tmp_path / "cycle-000000.csv").itertuples()
    assert (row.prior, row.prior_spread, row.posterior, row.posterior_spread) == pytest.approx((1, 2**0.5, 3, 0))


@pytest.mark.slow
def test_on_a_cluster():
    ds, table = state_on("regular") + 2, rows()
    outputs = {"n": int, "far": float, "here": float}
    lazy = dd.from_pandas(table, npartitions=3)
    with Client(n_workers=2, processes=False, host="127.0.0.1", protocol="tcp", dashboard_address=None):
        found = validated(ds, lazy, trigger, aggregate, "150 km", outputs=outputs, blocks={"lat": 4})
        np.testing.assert_allclose(found[ESTIMATES].compute(), brute_force(table, None), atol=1e-6)
