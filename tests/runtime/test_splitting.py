import time
from functools import partial

import dask
import numba
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.runtime import skew
from mammoth_dask.runtime.worker.splitting import SplittableAttempt
from tests.methods.cases import model, with_reach
from tests.runtime import scenes
from tests.runtime.scenes import answer, assert_nothing_is_left, processing, run, scene, wait_until


def watched(result):
    with md.monitor(progress=False) as report:
        return result.compute(), report


@pytest.fixture
def eager(monkeypatch):
    """Make real arithmetic split on any processor: every task straggles, and gives its parts time to start."""
    ask = SplittableAttempt.ask

    def ask_and_pause(attempt, progress):
        was_whole, alive = not attempt.parts_started, ask(attempt, progress)
        if was_whole and attempt.parts_started:
            time.sleep(0.1)
        return alive

    monkeypatch.setattr(skew, "SHORTEST_MEAN", 1e-4)
    monkeypatch.setattr(SplittableAttempt, "ask", ask_and_pause)
    with dask.config.set({"mammoth.split.interval": "1 ms", "mammoth.split.shortest-part": "2 ms"}):
        yield


@pytest.mark.slow
@pytest.mark.parametrize(
    ("role", "functions"),
    [
        ("trigger", (scenes.trigger, scenes.aggregate)),
        ("trigger", (scenes.per_point_trigger, scenes.aggregate)),
        ("aggregate", (scenes.trigger, scenes.aggregate)),
        ("aggregate", (scenes.per_point_trigger, scenes.batched_aggregate)),
    ],
)
def test_a_hot_block_splits_and_no_bit_changes(threaded, role, functions):
    ds, table = scene(role, seconds=4, others=0)
    result, report = watched(run(ds, table, functions).t)
    xr.testing.assert_identical(result, answer(ds, table, functions))
    parts = report.tasks.query("part")
    assert report.splits >= 1
    assert (parts.role == role).any()
    assert (1, 2) in set(parts.block)
    assert parts.worker.nunique() > 2
    assert report.used == len(table["x"])
    assert_nothing_is_left(threaded)


@pytest.mark.slow
def test_compiled_functions_split(threaded):
    ds, table = scene("aggregate", seconds=2, others=0)
    functions = numba.njit(lambda state, obs: {"innovation": obs.value - state.t}), scenes.spinning_aggregate
    whole, unsplit = watched(run(ds, table, functions, split=False, placement=False))
    result, report = watched(run(ds, table, functions))
    assert (unsplit.splits, report.splits > 0) == (0, True)
    xr.testing.assert_identical(result, whole)


@pytest.mark.parametrize("name", ["letkf", "ensrf", "cressman", "barnes", "optimal_interpolation"])
def test_built_in_methods_split(threaded, eager, name):
    rng = np.random.default_rng(0)
    size, count, radius, keywords = {
        "letkf": (160, 6000, 10, {"error": 1}),
        "ensrf": (160, 20000, 15, {"error": 1}),
        "cressman": (400, 20000, 40, {}),
        "barnes": (300, 9000, 25, {"length_scale": 9, "periodic": {"x": 300}}),
        "optimal_interpolation": (200, 5000, 14, {"error": 1, "length_scale": 4, "background_error": 1}),
    }[name]
    ds = xr.Dataset(
        {"t": (("member", "y", "x"), rng.normal(size=(40 if name in ("letkf", "ensrf") else 5, size, size)))}
    )
    table = dict(zip("yx", rng.uniform(0, size - 1, (2, count))), value=rng.normal(size=count))
    call = lambda: getattr(md, name)(ds, table, radius=radius, blocks={"y": size, "x": size}, **keywords)
    with dask.config.set(scheduler="sync"):
        whole = call().compute()
    result, report = watched(call())
    assert report.splits
    xr.testing.assert_identical(result, whole)


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        partial(md.letkf, outputs=["count"]),
        partial(md.letkf, stride=2, taper=md.batched(lambda t, state: 1 - t.scaled_distance)),
        partial(md.ensrf, max_observations=300),
        partial(md.ensemble_filter, transform=with_reach, stride=2, outputs={"reach": float, "seen": int}),
    ],
)
@pytest.mark.parametrize("radius", [9, {"horizontal": 9, "level": 5}])
def test_filters_split_on_a_deep_staggered_state(threaded, eager, method, radius):
    ds, table = model(40, 45, 36 if radius == 9 else 4, 20, 2500)
    table = table.drop(columns="level").assign(variable="ps") if radius == 9 else table
    call = partial(method, ds, table, radius=radius, rtps=0.5, inflation=1.1, blocks={"y": -1, "x": -1, "level": -1})
    with dask.config.set(scheduler="sync"):
        whole = call().compute()
    result, report = watched(call())
    assert report.splits
    xr.testing.assert_identical(result, whole)


@pytest.mark.slow
def test_the_ensrf_loads_a_lazy_state_twice_on_a_cluster(threaded):
    ds, table = model(30, 30)
    call = partial(md.ensrf, observations=table, radius={"horizontal": 4, "level": 2}, blocks={"y": 6, "x": 6})
    result, report = watched(call(ds.chunk(y=6, x=6)))
    xr.testing.assert_identical(result, call(ds).compute(scheduler="sync"))
    assert report.used + sum(report.dropped.values()) == len(table)
    assert_nothing_is_left(threaded)


@pytest.mark.slow
def test_a_part_that_straggles_splits_again(threaded):
    ds, table = scene(seconds=1.5)
    hot = np.flatnonzero(table["pause"] > 0.01)
    table["pause"][hot[-10:]] = 0.4
    result, report = watched(run(ds, table).t)
    assert report.tasks.query("part").parts.any()
    xr.testing.assert_identical(result, answer(ds, table))


@pytest.mark.slow
def test_even_work_does_not_split(threaded):
    assert watched(run(*scene(seconds=0.5, others=0.5)))[1].splits == 0


def test_an_exception_in_a_part_is_the_users_own(threaded):
    ds, table = scene()
    row = np.flatnonzero(table["pause"] > 0.01)[-2]
    table["value"][row] = -1
    with pytest.raises(KeyError, match="a bad report") as caught:
        run(ds, table).compute()
    assert f"observation {row} " in caught.value.__notes__[0]
    del caught
    assert_nothing_is_left(threaded)


@pytest.mark.slow
def test_cancelling_stops_a_straggler_and_its_parts(threaded):
    future = threaded.compute(run(*scene(seconds=300)).t.data)
    wait_until(lambda: processing(threaded, "trigger-part"))
    future.cancel()
    assert_nothing_is_left(threaded)


@pytest.mark.slow
def test_two_runs_at_once_and_chained_runs(threaded):
    (ds, first), (_, second) = scene(seconds=2), scene(seconds=2, hot=(3, 0), seed=1)
    one, two, chained = dask.compute(run(ds, first).t, run(ds, second).t, run(run(ds, first), second).t)
    xr.testing.assert_identical(one, answer(ds, first))
    xr.testing.assert_identical(two, answer(ds, second))
    xr.testing.assert_identical(chained, answer(ds.assign(t=one), second))
    assert_nothing_is_left(threaded)


@pytest.mark.slow
@pytest.mark.parametrize(("most", "crowded"), [(20_000, False), (100_000, False), (100_000, True)])
def test_large_inputs_travel_outside_the_graph_in_bounded_messages(threaded, monkeypatch, most, crowded):
    ds, table = scene(seconds=0, others=0)
    if crowded:  # nearly all rows lie in the first four blocks
        table["y"] = np.where(np.arange(len(table["y"])) % 20, table["y"] % 9, table["y"])
    messages, get = [], type(threaded).get

    def noting(client, graph, keys, **keywords):
        messages.append([[part.nbytes for part in graph[key].args[0]] for key in keys])
        return get(client, graph, keys, **keywords)

    with dask.config.set({"mammoth.graph-bytes": most}), monkeypatch.context() as patch:
        patch.setattr(type(threaded), "get", noting)
        result = run(ds, table).t
    bundles = [bundle for message in messages for bundle in message]
    assert sum(map(len, bundles)) == 16
    assert all(sum(map(sum, message)) <= most for message in messages)
    assert len(bundles) < 16 if most > 20_000 else len(bundles) == 16
    xr.testing.assert_identical(result.compute(), answer(ds, table))
    del result
    assert_nothing_is_left(threaded)
