import itertools
import json
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster, futures_of

import mammoth_dask as md
from examples.lorenz96 import score
from tests.conftest import ROOT
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import wait_until

ANALYSIS = partial(md.letkf, radius=4, error=1, inflation=1.1)


def first(seed=0):
    t = np.random.default_rng(seed).normal(size=(4, 1, 12))
    ds = xr.Dataset(
        {"t": (("member", "time", "x"), t, {"units": "K"}), "land": ("x", np.arange(12) > 8)}, attrs={"title": "a"}
    )
    ds.t.encoding = {"dtype": "int16", "scale_factor": 0.1, "_FillValue": -1}
    return ds.assign_coords(
        x=np.arange(12.0), time=pd.to_datetime(["2020-01-01"]).as_unit("ns"), step=0, site=("x", list("abcdefghijkl"))
    )


def forecast(ds):
    return ds.assign(t=ds.t.roll(x=1)).assign_coords(time=ds.time + np.timedelta64(90, "m"), step=ds.step + 1)


def sets(seed=0):
    rng = np.random.default_rng(seed)
    while True:
        yield pd.DataFrame({"x": rng.uniform(0, 11, 3), "value": rng.normal(size=3)})


def cycles(count, store=None, **changed):
    call = {
        "state": first(),
        "observation_sets": itertools.islice(sets(), count),
        "analysis": ANALYSIS,
        "forecast": forecast,
    }
    return md.cycle(**call | changed, store=store)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_is_the_plain_loop_and_takes_each_set_only_when_needed():
    taken, state = [], first()
    endless = md.cycle(first(), (taken.append(1) or each for each in sets()), ANALYSIS, forecast)
    for number, observations in zip(range(3), sets()):
        state = ANALYSIS(forecast(state), observations)
        xr.testing.assert_identical(analysis := next(endless), state.compute())
        analysis.t[:] = 0
        assert len(taken) == number + 1


@pytest.mark.parametrize("done", [1, 3, 4])
def test_a_store_resumes_with_the_same_bits_and_plain_xarray_opens_it(tmp_path, done):
    store, expected = tmp_path / "run.zarr", list(cycles(4))
    list(cycles(done, store))
    resumed = list(cycles(4, store, analysis=partial(ANALYSIS, blocks={"x": 5})))
    for ours, theirs in zip(resumed, expected[done:], strict=True):
        xr.testing.assert_identical(ours, theirs)
    for consolidated in (True, False):
        stored = xr.open_zarr(store, consolidated=consolidated)
        np.testing.assert_array_equal(stored.t, [each.t for each in expected])
        assert stored.step.values.tolist() == [1, 2, 3, 4]
    assert json.loads(stored.attrs["mammoth_cycle"])["format"] == 1


def test_finished_cycles_are_not_run_again_unless_the_code_is_spelled_anew(tmp_path):
    calls = []

    def counting(ds):
        calls.append(1)
        return forecast(ds)

    list(cycles(2, tmp_path / "s", forecast=counting))
    list(cycles(3, tmp_path / "s", forecast=counting))
    assert len(calls) == 3
    assert len(list(cycles(4, tmp_path / "s"))) == 1


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"state": first(1)}, "began from another state"),
        ({"observation_sets": sets(1)}, "cycle 0 had other observations"),
        ({"analysis": partial(ANALYSIS, radius=5)}, "do not reproduce"),
        ({"forecast": None}, "do not reproduce"),
    ],
)
def test_a_store_from_another_set_up_is_refused_untouched(tmp_path, changed, message):
    list(cycles(2, store := tmp_path / "s"))
    before = files(store)
    with pytest.raises(ValueError, match=message):
        next(cycles(4, store, **changed))
    assert files(store) == before


def test_a_store_in_use_a_foreign_folder_and_a_changed_grid_are_refused(tmp_path):
    running = cycles(3, tmp_path / "s")
    next(running)
    with pytest.raises(RuntimeError, match="in use by another run"):
        next(cycles(3, tmp_path / "s"))
    running.close()
    assert len(list(cycles(3, tmp_path / "s"))) == 2
    with pytest.raises(ValueError, match="is no store of md.cycle"):
        next(cycles(1, tmp_path))
    with pytest.raises(ValueError, match="'x' in cycle 1 differs"):
        list(cycles(2, tmp_path / "moving", forecast=lambda ds: ds.assign_coords(x=ds.x + 0.1)))
    assert xr.open_zarr(tmp_path / "moving").sizes["cycle"] == 1


def add(state, observations):
    return state.assign(t=state.t + observations["value"][0])


def run(state, count, store, analysis=add, forecast=None):
    return list(md.cycle(state, [{"value": [1]} for _ in range(count)], analysis, forecast, store))


@pytest.mark.parametrize("values", [[0.0, np.inf, np.nan], [0, 1, 2]])
def test_new_code_is_judged_on_infinities_and_integers_too(tmp_path, values):
    state = xr.Dataset({"t": ("x", values)})
    run(state, 1, tmp_path / "s")
    with pytest.raises(ValueError, match="do not reproduce"):
        run(state, 2, tmp_path / "s", lambda ds, observations: ds + 2)
    assert len(run(state, 2, tmp_path / "s", lambda ds, observations: ds + 1)) == 1


def test_a_store_knows_the_observations_as_they_came(tmp_path):
    def correcting(state, observations):
        observations["value"][0] -= 0.5
        return add(state, observations)

    state = xr.Dataset({"t": ("x", [0.0])})
    run(state, 1, tmp_path / "s", correcting)
    assert len(run(state, 2, tmp_path / "s", correcting)) == 1


def small(count, store=None):
    """Two arrays grow in its store, t and the digests, so a kill can come between them."""
    return run(xr.Dataset({"t": ("x", [0.0, 1.0])}, {"x": [0, 1]}), count, store)


KILLED_AT_EACH_STEP = """
import os, signal, sys, warnings
from tests.cycling.test_cycle import small
warnings.simplefilter("ignore")
replace, left = os.replace, 0

def mortal(source, target):
    global left
    if ".partial" not in str(target) and (left := left - 1) == 0:
        os.kill(os.getpid(), signal.SIGKILL)
    replace(source, target)

import dask
dask.config.set(scheduler="sync")
small(1)
for step in range(1, 99):
    if (child := os.fork()) == 0:
        os.replace, left = mortal, step
        small(2, f"{sys.argv[1]}/{step}.zarr")
        os._exit(0)
    if os.waitpid(child, 0)[1] == 0:
        break
print(step)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.slow
def test_a_kill_at_each_step_of_a_commit_loses_nothing(tmp_path):
    done = subprocess.run(
        [sys.executable, "-c", KILLED_AT_EACH_STEP, tmp_path], cwd=ROOT, capture_output=True, text=True, check=True
    )
    expected, seen = [each.t for each in small(3)], set()
    for step in range(1, int(done.stdout) + 1):
        store = tmp_path / f"{step}.zarr"
        committed = xr.open_zarr(store).t.values if store.exists() else []
        np.testing.assert_array_equal(committed, expected[: len(committed)])
        seen.add(len(committed))
        assert len(small(3, store)) == 3 - len(committed)
        np.testing.assert_array_equal(xr.open_zarr(store, consolidated=False).t, expected)
    assert seen == {0, 1, 2}


@pytest.mark.slow
def test_on_a_cluster_the_state_stays_the_graph_does_not_grow_and_a_store_outlives_a_worker(tmp_path):
    expected = list(cycles(7))
    with LocalCluster(n_workers=2, processes=False, **LOCAL) as cluster, Client(cluster):
        analysis = partial(ANALYSIS, blocks={"x": 3})
        for number, state in enumerate(cycles(7, tmp_path / "s", state=first().chunk(x=3), analysis=analysis)):
            xr.testing.assert_identical(state.compute(), expected[number])
            wait_until(lambda state=state: len(cluster.scheduler.tasks) <= 3 * len(futures_of(state)))
            wait_until(lambda: sum(len(worker.state.tasks) for worker in cluster.workers.values()) < 40)
            if number == 3:
                holder = next(iter(cluster.scheduler.tasks[futures_of(state.t)[0].key].who_has)).address
                cluster.sync(cluster.scheduler.remove_worker, holder, stimulus_id="test")
    assert number == 6


def test_one_table_is_not_a_series_of_sets():
    with pytest.raises(TypeError, match="one set of observations for each cycle"):
        md.cycle(first(), next(sets()), ANALYSIS)


@pytest.mark.parametrize(
    ("method", "radius", "factor", "published"), [(md.letkf, 14.56, 1.04, 0.22), (md.ensrf, 21.84, 1.07, 0.23)]
)
@pytest.mark.slow
def test_dappers_lorenz_96_scores(method, radius, factor, published):
    assert np.mean([score(method, radius, factor, seed) for seed in range(3)]) == pytest.approx(published, abs=0.015)
