"""Clusters that are not ready for the package, and what a cluster tells its client."""

import asyncio
import os
import platform
import subprocess
import sys
from contextlib import contextmanager

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from mammoth_dask.runtime import versions
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import run, scene, wait_until

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]

OTHER_PYTHON = """
import os, platform, cloudpickle

def python_version():
    return "3.99.1"

def crash(*arguments):
    os._exit(139)

platform.python_version = python_version
cloudpickle.cloudpickle._make_function = crash
"""
"""Makes a process pass for another Python, and die of any function that is sent to it as bytecode."""
OUR_PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"

other_environments = pytest.mark.parametrize(
    ("files", "theirs", "ours"),
    [
        ({"mammoth_dask.py": "raise ModuleNotFoundError"}, "cannot import mammoth_dask", md.__version__),
        ({"mammoth_dask.py": "__version__ = '0.0.1'"}, "has mammoth_dask 0.0.1", md.__version__),
        ({"mammoth_dask.py": "", "sitecustomize.py": OTHER_PYTHON}, "has Python 3.99", OUR_PYTHON),
    ],
    ids=["absent", "older", "other Python"],
)


@contextmanager
def elsewhere(folder, files, *arguments):
    """A Dask process that finds these modules before any others."""
    for name, source in files.items():
        (folder / name).write_text(source)
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}) as process:
        try:
            yield process
        finally:
            process.kill()


def watch():
    with md.monitor(progress=False):
        pass


def iterate():
    md.iterate([dask.delayed(lambda: 1)()], lambda key, value, _: [(key, value)])


def assert_every_call_is_refused(message):
    """A refusal must not count as a check, or only the first call would be refused."""
    for call in (lambda: run(*scene(blocks=1, hot=(0, 0))), watch, iterate):
        with pytest.raises(RuntimeError, match=message):
            call()


@pytest.mark.slow
@other_environments
def test_a_scheduler_with_other_software_is_refused_and_survives(tmp_path, files, theirs, ours):
    file = str(tmp_path / "scheduler.json")
    with (
        elsewhere(tmp_path, files, "scheduler", "--port", "0", "--scheduler-file", file) as scheduler,
        Client(scheduler_file=file),
    ):
        assert_every_call_is_refused(f"the scheduler {theirs}, and this process has {ours}. Install that same version")
        assert scheduler.poll() is None


@pytest.mark.slow
@other_environments
def test_a_worker_that_joins_with_other_software_is_named_and_survives(tmp_path, files, theirs, ours):
    with LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster, Client(cluster) as client:
        run(*scene(blocks=1, hot=(0, 0)))
        good = set(client.nthreads())
        with elsewhere(tmp_path, files, "worker", cluster.scheduler_address, "--no-nanny", "--nthreads", "1") as worker:
            client.wait_for_workers(2, timeout=60)
            (late,) = set(client.nthreads()) - good
            assert_every_call_is_refused(f"the worker {late} {theirs}, and this process has {ours}")
            assert worker.poll() is None
            client.retire_workers([late])
            wait_until(lambda: late not in client.nthreads())
        iterate()


def test_another_patch_release_of_python_is_accepted():
    async def run_there(function, *arguments):
        if function is platform.python_version:
            return f"{sys.version_info.major}.{sys.version_info.minor}.99"
        return function(*arguments)

    assert asyncio.run(versions._difference(run_there)) is None


def test_the_client_is_warned_of_losses_once(threaded):
    ds = xr.Dataset({"t": ("x", np.r_[np.zeros(6), np.full(4, np.nan)])})
    with pytest.warns(UserWarning, match="dropped 4 of the 10 observations.*4 no prior") as caught:
        md.cressman(ds, {"x": range(10), "value": 1.0}, radius=1, blocks={"x": 2}).compute()
    assert len([each for each in caught if "dropped" in str(each.message)]) == 1
