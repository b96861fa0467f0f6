"""The how-to page of the cloud, and a kill, on a real dask-gateway and an S3 server."""

import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle
import dask
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import WorkerPlugin

import mammoth_dask as md
from mammoth_dask.io.storage.claims import CLAIM
from tests.conftest import ROOT
from tests.runtime.test_gateway import served
from tests.servers import KEY, SECRET, s3, s3_options  # noqa: F401
from tests.test_docs import BLOCK, DOCS, PAGES, run_command

# ruff: noqa: F811

PAGE = DOCS / "cloud.md"
CYCLING = "for analysis in md.cycle("

# It waits with its imports done, and dies when the second cycle's chunks are in the bucket but not yet committed.
DOOMED_CALLER = """
import os, signal, sys
import cloudpickle, dask.dataframe, dask_gateway, s3fs, zarr
from mammoth_dask.cycling import loop
from mammoth_dask.io.storage import claims

claims.LEASE, commit, commits = 1.0, claims.Claim.commit, []

def dying(claim, root):
    if commits:
        os.kill(os.getpid(), signal.SIGKILL)
    commits.append(commit(claim, root))

claims.Claim.commit = dying
address, name, source, names = cloudpickle.load(sys.stdin.buffer)
client = dask_gateway.Gateway(address, auth=dask_gateway.BasicAuth("user")).connect(name).get_client()
exec(source, names)
"""


def fence(folder):
    """Return a plugin after which a worker can open nothing in `folder`, as if it were on another machine."""

    class Fence(WorkerPlugin):
        def setup(self, worker):
            def refuse(event, arguments):
                if event in ("open", "os.mkdir", "os.listdir", "os.scandir") and str(arguments[0]).startswith(folder):
                    raise PermissionError(f"a worker reached the caller's {arguments[0]}")

            sys.addaudithook(refuse)

    return Fence()


@pytest.fixture
def gateway(tmp_path):
    with served(tmp_path, ["--no-nanny", "--no-dashboard"]) as gateway:  # each would cost seconds of imports
        yield gateway


@pytest.fixture
def notebook(gateway, s3, tmp_path, monkeypatch):
    """The caller's own folder, with a hub's settings. The workers get none of these variables."""
    (folder := tmp_path / "notebook").mkdir()
    monkeypatch.chdir(folder)
    variables = {"SCRATCH_BUCKET": s3.url, "AWS_ENDPOINT_URL": s3.options["endpoint_url"], "TMPDIR": str(folder)}
    for name, value in (variables | {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setitem(sys.modules, "__main__", main := ModuleType("__main__"))
    shutil.copy(DOCS / "sample_files.py", folder)
    hub = {"address": gateway.address, "auth.type": "basic", "auth.kwargs": {"username": "user"}}
    with dask.config.set({f"gateway.{key}": value for key, value in hub.items()}, temporary_directory=str(folder)):
        yield folder
    for name in ("client", "cluster", "gateway"):  # which a failure leaves open
        if name in vars(main):
            vars(main)[name].close()
    plt.close("all")


@pytest.fixture
def caller(notebook):
    with subprocess.Popen([sys.executable, "-c", DOOMED_CALLER], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


def kill_a_caller_in_its_second_commit(caller, source, page):
    names = {name: page[name] for name in ("md", "partial", "first", "days", "bucket", "storage")}
    caller.communicate(cloudpickle.dumps((page["gateway"].address, page["cluster"].name, source, names)))
    assert caller.returncode == -signal.SIGKILL


def shown_by_cluster(client):
    """The logs, and all that the scheduler and so the dashboard know of each task."""
    stories = client.run_on_scheduler(
        lambda dask_scheduler: repr([dask_scheduler.transition_log, dask_scheduler.task_prefixes])
    )
    return repr([stories, client.get_scheduler_logs(), client.get_worker_logs(), client.get_events()])


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_the_page_with_a_kill_and_a_resume(notebook, caller, s3, monkeypatch):
    text, page = PAGES[PAGE], vars(sys.modules["__main__"])
    for block in BLOCK.finditer(text):
        source = "\n" * text.count("\n", 0, block.start("source")) + block["source"]  # for tracebacks' lines
        if CYCLING in source:
            page["client"].register_plugin(fence(str(notebook)))
            with pytest.raises(PermissionError, match="reached the caller's"):
                page["client"].submit(Path.read_bytes, notebook / "ensemble.nc").result()
            kill_a_caller_in_its_second_commit(caller, source, page)
            left = s3.objects()
            assert f"analyses.zarr/{CLAIM}" in left and "analyses.zarr/t/c/1/0/0/0" in left
            assert xr.open_zarr(f"{s3.url}/analyses.zarr", storage_options=s3.options).sizes["cycle"] == 1
        if "client.close()" in source:
            shown = shown_by_cluster(page["client"])
        if block["language"] == "sh":
            run_command(block["source"], monkeypatch)
        else:
            exec(compile(source, PAGE, "exec"), page)

    files = [sorted(day.iterdir()) for day in sorted(Path("observations").iterdir())]
    tables = [pd.concat(map(md.read_observations, parts), ignore_index=True) for parts in files]
    expected = [each.t for each in md.cycle(xr.load_dataset("ensemble.nc"), tables, page["analyse"], page["forecast"])]
    np.testing.assert_array_equal(page["analyses"].t, expected, strict=True)
    np.testing.assert_array_equal(page["scores"]["count"], [300, 300, 300])
    assert "read_observations" in shown and "made-up" not in shown
    assert not any(b"made-up" in content or key.endswith(CLAIM) for key, content in s3.objects().items())
    assert Path("cloud.png").exists() and "(images/cloud.png)" in text
