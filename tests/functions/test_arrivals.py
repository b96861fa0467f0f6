"""What reaches an aggregate: the nearest transitions, their offsets and their dates, against brute force."""

from datetime import UTC, datetime
from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numba import njit

import mammoth_dask as md

from ..oracle import great_circle

RADIUS = 400.0
START = np.datetime64("2020-01-01", "ns")
HOUR = np.timedelta64(1, "h")
OUTPUTS = {"east": float, "north": float, "hours": float}
LINE = xr.Dataset({"t": ("x", np.zeros(4))})


@pytest.fixture(autouse=True)
def several_batches():
    with dask.config.set({"mammoth.rows-per-task": 2}):
        yield


def state_on(kind):
    lat, lon = np.linspace(50, 60, 7), np.linspace(172, 188, 9)
    if kind == "regular":
        return xr.Dataset({"t": (("lat", "lon"), np.zeros((7, 9)))}, {"lat": lat, "lon": lon})
    lat, lon = np.meshgrid(lat, lon, indexing="ij")
    lat, lon = lat + 0.1 * (lon - 180), (lon + 0.2 * (lat - 55) + 180) % 360 - 180
    dims = ("j", "i")
    if kind == "unstructured":
        lat, lon, dims = lat.ravel(), lon.ravel(), ("cell",)
    return xr.Dataset({"t": (dims, np.zeros(lat.shape))}, {"lat": (dims, lat), "lon": (dims, lon)})


def rows():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"lat": rng.uniform(51, 59, 40), "lon": rng.uniform(174, 186, 40)})
    table = pd.concat([table, table[:10]], ignore_index=True)  # ties
    return table.assign(value=rng.normal(size=50), hour=rng.integers(0, 99, 50))


def trigger(state, obs):
    return {"value": obs.value, "when": START + obs.hour * HOUR}


def reaching(state, obs, reach):
    ones = np.ones(len(reach.distance), np.int64)
    return {"value": obs.value * ones, "when": START + (obs.hour * ones) * HOUR}


@md.batched
def reaching_many(state, obs, reach):
    counts = np.diff(reach.starts)
    return {"value": np.repeat(obs.value, counts), "when": np.repeat(START + obs.hour * HOUR, counts)}


def aggregate(transitions, state):
    weights = np.arange(1, len(transitions.value) + 1) * transitions.value
    return {
        "east": (weights * transitions.offset.east).sum(),
        "north": (weights * transitions.offset.north).sum(),
        "hours": (transitions.when[-1] - START) / HOUR,
    }


@md.batched
def aggregate_many(transitions, state):
    starts = transitions.starts
    weights = (np.arange(1, starts[-1] + 1) - np.repeat(starts[:-1], np.diff(starts))) * transitions.value
    return {
        "east": np.add.reduceat(weights * transitions.offset.east, starts[:-1]),
        "north": np.add.reduceat(weights * transitions.offset.north, starts[:-1]),
        "hours": (transitions.when[starts[1:] - 1] - START) / HOUR,
    }


FUNCTIONS = {
    "plain": (trigger, aggregate),
    "batched": (md.batched(trigger), aggregate_many),
    "njit": (njit(trigger), njit(aggregate)),
    "plain reach": (reaching, aggregate),
    "batched reach": (reaching_many, aggregate_many),
    "njit reach": (reaching_many, njit(aggregate)),
}


def brute_force(ds, table, most):
    lats, lons = (each.transpose(*ds.t.dims).values.ravel() for each in xr.broadcast(ds.lat, ds.lon))
    expected = np.full((len(lats), 3), np.nan)
    for point, (lat, lon) in enumerate(zip(lats, lons)):
        distance = great_circle(table.lat.values, table.lon.values, lat, lon)
        near = np.sort([row for row in np.argsort(distance, kind="stable")[:most] if distance[row] <= RADIUS])
        if len(near):
            own = table.iloc[near]
            start, end, turn = np.radians(own.lat.values), np.radians(lat), np.radians(lon - own.lon.values)
            across = np.cos(start) * np.sin(end) - np.sin(start) * np.cos(end) * np.cos(turn)
            bearing = np.arctan2(np.sin(turn) * np.cos(end), across)
            weights = np.arange(1, len(near) + 1) * own.value.values * distance[near]
            expected[point] = weights @ np.sin(bearing), weights @ np.cos(bearing), own.hour.values[-1]
    return expected


def gridded(ds, functions, table, **keywords):
    result = md.run(ds, *functions, radius=f"{RADIUS} km", observations=table, outputs=OUTPUTS, **keywords).compute()
    return np.stack([result[name].values.ravel() for name in OUTPUTS], axis=1)


@pytest.mark.parametrize("kind", ["regular", "curvilinear", "unstructured"])
@pytest.mark.parametrize("speed", [pytest.param(s, marks=[pytest.mark.slow] * ("njit" in s)) for s in FUNCTIONS])
def test_the_nearest_rows_with_their_offsets_and_dates(kind, speed):
    ds, table = state_on(kind), rows()
    for most in (None, 3):
        whole = gridded(ds, FUNCTIONS[speed], table, max_observations=most)
        np.testing.assert_allclose(whole, brute_force(ds, table, most), rtol=1e-9, atol=1e-6)

    blocks = dict.fromkeys(ds.t.dims, 4 if ds.t.ndim > 1 else 16)
    lazy = dd.from_pandas(table, npartitions=3)
    np.testing.assert_array_equal(gridded(ds, FUNCTIONS[speed], lazy, max_observations=3, blocks=blocks), whole)


def test_offsets_are_in_each_axis_unit_and_go_the_short_way_round():
    ds = xr.Dataset({"t": (("y", "x"), np.zeros((2, 6)))}, {"y": [0, 100]})
    result = md.run(
        ds,
        lambda state, obs: {},
        lambda arrived, state: {"dx": arrived.offset.x[0], "dy": arrived.offset["y"][0]},
        radius={"x": 3, "y": 900},
        periodic={"x": 6},
        observations={"x": [5.5], "y": [30]},
        outputs={"dx": float, "dy": float},
    )
    np.testing.assert_allclose(result.dx[0], [0.5, 1.5, 2.5, -2.5, -1.5, -0.5])
    np.testing.assert_allclose(result.dy[:, 0], [-30, 70])


def on_line(trigger, aggregate, table=None, **keywords):
    table = table or {"x": [1]}
    return md.run(LINE, trigger, aggregate, radius=1, observations=table, **keywords).compute()


@pytest.mark.parametrize(
    "trigger", [lambda s, o: {"offset": 7.0}, lambda s, o, reach: {"offset": reach.distance * 0 + 7}]
)
def test_a_triggers_own_offset_wins(trigger):
    assert on_line(trigger, lambda arrived, state: {"t": arrived.offset[0]}).t.values.tolist() == [7, 7, 7, 0]


def test_offsets_that_were_not_kept_are_explained():
    hidden = lambda arrived, state: {"t": getattr(arrived, "OFFSET".lower()).x[0]}
    assert on_line(lambda s, o: {}, hidden).t.values.tolist() == [-1, 0, 1, 0]
    with pytest.raises(ValueError, match="read transitions.offset in the aggregate itself"):
        on_line(lambda s, o, reach: {"d": reach.distance}, hidden)


def test_a_dropped_row_takes_no_place_among_the_nearest():
    table = {"x": [1, 1.5, 2], "value": [5.0, 6.0, 7.0]}
    trigger = lambda state, obs: None if obs.value == 5 else {"value": obs.value}
    result = on_line(trigger, lambda arrived, state: {"t": arrived.value.sum()}, table, max_observations=1)
    assert result.t.values.tolist() == [0, 6, 7, 7]


@pytest.mark.parametrize("most", [0, 2.5, True, "3"])
def test_a_bad_limit(most):
    with pytest.raises(ValueError, match="must be a whole number"):
        on_line(lambda s, o: {}, lambda a, s: None, max_observations=most)


def hours(arrived, state):
    return {"t": ((arrived.when - START) / HOUR).sum()}


@pytest.mark.parametrize(
    "when",
    [datetime(2020, 1, 1, 5, tzinfo=UTC), pd.Timestamp("2020-01-01T07:00+02:00"), np.datetime64("2020-01-01T05")],
)
def test_dates_of_any_type(when):
    assert on_line(lambda state, obs: {"when": when}, hours).t.values.tolist() == [5, 5, 5, 0]


@pytest.mark.parametrize("speed", [lambda function: function, md.batched, pytest.param(njit, marks=pytest.mark.slow)])
def test_a_missing_date_is_dropped(speed):
    table = {"x": [1] * 9, "sent": np.array(["NaT", *["2020-01-01T05"] * 8], "M8[s]")}
    result = on_line(speed(lambda state, obs: {"when": obs.sent}), hours, table)
    assert result.t.values.tolist() == [40, 40, 40, 0]


@pytest.mark.parametrize("blocks", [None, {"x": 2}])
def test_dates_and_numbers_in_one_field_are_refused(blocks):
    with pytest.raises(TypeError, match="'when' as a date and as a number"):
        on_line(lambda state, obs: {"when": START if obs.x == 1 else 0.0}, hours, {"x": [1, 2]}, blocks=blocks)


def test_dates_that_depend_on_the_batch_are_refused():
    trigger = md.batched(lambda state, obs: {"when": np.full(len(obs.x), START + len(obs.x) * np.timedelta64(1, "s"))})
    with pytest.raises(ValueError, match="mixes the items"):
        on_line(trigger, hours, {"x": [1] * 6})


def test_outputs_with_attributes():
    counting = lambda arrived, state: {"n": state.n + len(arrived.distance)}
    keywords = {"radius": 1, "observations": {"x": [1]}, "outputs": {"n": (int, {"units": "1"})}}
    once = md.run(LINE, lambda s, o: {}, counting, **keywords)
    twice = md.run(once, lambda s, o: {}, counting, **keywords)
    assert (twice.n.values.tolist(), twice.n.dtype, twice.n.units) == ([2, 2, 2, 0], int, "1")


def test_a_transforms_outputs_have_attributes_too():
    ds = xr.Dataset({"t": (("member", "x"), [[0.0, 0.0], [1.0, 1.0]])})
    transform = lambda local: {"transform": np.eye(2), "n": 1}
    table = {"x": [0], "value": [1.0], "error": [1.0]}
    result = md.ensemble_filter(ds, table, radius=1, transform=transform, outputs={"n": (int, {"units": "1"})})
    assert result.n.units == "1"


@pytest.mark.parametrize("kind", [(int, "1"), (int,), ({"units": "1"}, int), (int, {"source": "mine"})])
def test_bad_attributes(kind):
    with pytest.raises((TypeError, ValueError), match="outputs (maps|gives) 'n'"):
        on_line(lambda s, o: {}, lambda a, s: None, outputs={"n": kind})


def looping(transitions, state):
    total = 0.0
    for each in transitions:
        total += each[0]
    return {"t": total}


@pytest.mark.parametrize(
    "aggregate",
    [
        looping,
        njit(looping),
        md.batched(looping),
        partial(looping),
        njit(lambda arrived, state: {"t": arrived[0][0]}),
        lambda arrived, state: {"t": sum(each.distance for each in arrived)},
        lambda arrived, state: {"t": [pair for pair in zip(arrived, "ab")]},
        lambda arrived, state: {"t": arrived[state.x]},
    ],
)
def test_transitions_are_no_sequence(aggregate):
    with pytest.raises(TypeError, match="cannot be looped over or indexed by a number.*zip"):
        on_line(lambda s, o: {}, aggregate)


def test_functions_given_to_partial_by_position():
    analysis = partial(md.run, trigger, aggregate, radius=1)
    with pytest.raises(TypeError, match="trigger=trigger, aggregate=aggregate"):
        md.cycle(LINE, [{"x": [1]}], analysis)
    with pytest.raises(TypeError, match="trigger=trigger, aggregate=aggregate"):
        analysis(LINE, observations={"x": [1]})


@pytest.mark.parametrize("reducer", [sum, max, np.mean, lambda values: 0])
def test_a_reducer_takes_the_key_too(reducer):
    with pytest.raises(TypeError, match=r"reducer .*called with \(key, values\)"):
        md.iterate([[1]], lambda key, value, broadcast: [(0, 1)], reducer)


def test_plan_takes_the_keywords_of_run():
    planned = md.plan(LINE, trigger, radius=1, observations={"x": [1]}, max_observations=2, outputs={"n": int})
    assert planned.observations_per_block.tolist() == [1]


def test_a_later_result_is_checked_like_the_first():
    table = {"x": [0, 1, 2]}
    with pytest.raises(ValueError, match="expected \\['a'\\], as for another"):
        on_line(lambda state, obs: {"a" if obs.x < 2 else "b": 1.0}, lambda a, s: None, table)
    with pytest.raises(ValueError, match="'a' with shape \\(2,\\)"):
        on_line(lambda state, obs: {"a": 1.0 if obs.x < 2 else np.ones(2)}, lambda a, s: None, table)
    with pytest.raises(ValueError, match="'u', which is no variable"):
        on_line(lambda s, o: {}, lambda arrived, state: {"t": 1.0, "t" if state.x < 2 else "u": 1.0}, table)


def test_one_dict_may_be_returned_again_and_any_name_be_used():
    reused = {}

    def trigger(state, obs):
        reused["µ m/s"] = obs["class"] + obs["ﬁ"]
        return reused

    table = {"x": [0, 2, 3], "class": [1.0, 2.0, 4.0], "ﬁ": 10.0}
    result = on_line(trigger, lambda arrived, state: {"t": arrived["µ m/s"].sum()}, table)
    assert result.t.values.tolist() == [11, 23, 26, 26]
