"""Clusters that are not ready for the package, and what a cluster tells its client."""

import os
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import mammoth_dask as md
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import run, scene

LOOPBACK = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]

other_environments = pytest.mark.parametrize(
    ("package", "complaint"),
    [("raise ModuleNotFoundError", "cannot import mammoth_dask"), ("__version__ = '0.0.1'", "has mammoth_dask 0.0.1")],
    ids=["absent", "older"],
)


@contextmanager
def elsewhere(folder, package, *arguments):
    """A Dask process in which `package` is the source of mammoth_dask."""
    (folder / "mammoth_dask.py").write_text(package)
    command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK]
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(folder)}) as process:
        try:
            yield
        finally:
            process.kill()


@other_environments
def test_a_scheduler_without_this_version_is_refused(tmp_path, package, complaint):
    file = str(tmp_path / "scheduler.json")
    with (
        elsewhere(tmp_path, package, "scheduler", "--port", "0", "--scheduler-file", file),
        Client(scheduler_file=file),
    ):
        message = f"the scheduler {complaint}, and this process has {md.__version__}. Install that same version"
        for _ in range(2):  # a refusal must not count as a check
            with pytest.raises(RuntimeError, match=message):
                run(*scene(blocks=1, hot=(0, 0)))


@other_environments
def test_a_worker_that_joins_without_this_version_is_named(tmp_path, package, complaint):
    with LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster, Client(cluster) as client:
        run(*scene(blocks=1, hot=(0, 0)))
        good = set(client.nthreads())
        with elsewhere(tmp_path, package, "worker", cluster.scheduler_address, "--no-nanny", "--nthreads", "1"):
            client.wait_for_workers(2, timeout=60)
            (late,) = set(client.nthreads()) - good
            with pytest.raises(RuntimeError, match=f"the worker {late} {complaint}, and this process has"):
                run(*scene(blocks=1, hot=(0, 0)))


def test_the_client_is_warned_of_losses_once(threaded):
    ds = xr.Dataset({"t": ("x", np.r_[np.zeros(6), np.full(4, np.nan)])})
    with pytest.warns(UserWarning, match="dropped 4 of the 10 observations.*4 no prior") as caught:
        md.cressman(ds, {"x": range(10), "value": 1.0}, radius=1, blocks={"x": 2}).compute()
    assert len([each for each in caught if "dropped" in str(each.message)]) == 1
