"""What must stop a resumed run, and what must not."""

import os
import signal
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

from mammoth_dask.cycling.store import Store
from tests.conftest import ROOT
from tests.runtime.conftest import LOCAL

from .test_cycle import ANALYSIS, add, cycles, files, sets


@pytest.mark.parametrize("lost", ["t/c/1", "t/c/0", "x/c", "land/c/1"])
def test_a_lost_chunk_is_named(tmp_path, lost):
    list(cycles(2, tmp_path / "s"))
    next(path for path in (tmp_path / "s" / lost).rglob("*") if path.is_file()).unlink()
    before = files(tmp_path)
    with pytest.raises(ValueError, match=f"lost the chunk {lost}"):
        list(cycles(3, tmp_path / "s"))
    assert files(tmp_path) == before


def test_a_changed_setting_that_a_forecast_reads_is_refused_unless_it_is_meant(tmp_path):
    settings = {"gain": 1.0}

    def forecast(ds):
        out = ds.copy()
        out["t"] = ds.t * settings["gain"]
        return out

    list(cycles(2, tmp_path / "s", forecast=forecast))
    settings["gain"] = 2.0
    with pytest.raises(ValueError, match="allow_changes=True"):
        list(cycles(3, tmp_path / "s", forecast=forecast))
    assert len(list(cycles(3, tmp_path / "s", forecast=forecast, allow_changes=True))) == 1


def test_a_changed_radius_is_refused_after_an_empty_set(tmp_path):
    rows = next(sets())
    series = [rows, rows[:0], rows]
    list(cycles(0, tmp_path / "s", observation_sets=series[:2]))
    with pytest.raises(ValueError, match="do not reproduce its cycle 0"):
        list(cycles(0, tmp_path / "s", observation_sets=series, analysis=partial(ANALYSIS, radius=2)))


@pytest.mark.slow
def test_a_forked_child_of_a_killed_run_does_not_hold_the_store(tmp_path):
    script = (
        "import os, sys, time; from tests.cycling.test_cycle import add, cycles\n"
        "run = cycles(2, sys.argv[1], analysis=add); next(run)\n"
        "if child := os.fork(): print(child, flush=True); os._exit(9)\n"
        "time.sleep(100)"
    )
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "s"], stdout=subprocess.PIPE, cwd=ROOT) as run:
        child = int(run.stdout.readline())
    try:
        assert len(list(cycles(2, tmp_path / "s", analysis=add))) == 1
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.slow
def test_a_cycle_runs_again_if_the_only_worker_dies_during_its_commit(tmp_path, monkeypatch):
    expected, stage, deaths = list(cycles(3))[-1], Store._stage, []
    with LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster, Client(cluster) as client:

        def dying(store, ds, cycle, *rest):
            if cycle == 1 and not deaths:
                deaths.extend(cluster.scheduler.workers)
                cluster.sync(cluster.scheduler.remove_worker, deaths[0], stimulus_id="test")
                cluster.scale(2)
                client.wait_for_workers(1)
            stage(store, ds, cycle, *rest)

        monkeypatch.setattr(Store, "_stage", dying)
        assert len(list(cycles(3, tmp_path / "s"))) == 3
    assert deaths
    np.testing.assert_array_equal(xr.open_zarr(tmp_path / "s").t[-1], expected.t)
