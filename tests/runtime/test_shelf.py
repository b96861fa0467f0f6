"""Workers that start with nothing compiled."""

import os
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster

from mammoth_dask.runtime.installation import install
from mammoth_dask.runtime.scheduler import shelf
from mammoth_dask.simd import cache
from tests.conftest import ROOT
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import wait_until
from tests.runtime.test_cluster import LOOPBACK
from tests.simd import tiny

COMPILE = {"wait": False, "code": None}
WAIT = {"wait": True, "code": None}


@pytest.fixture
def plugin():
    plugin = shelf.KernelShelf()
    plugin.start(SimpleNamespace(handlers={}, workers={"a": None, "b": None, "c": None}, log_event=lambda *_: None))
    return plugin


def test_the_first_to_ask_compiles_and_the_others_wait_for_its_code(plugin):
    assert [plugin.take("kernel", worker) for worker in "aba"] == [COMPILE, WAIT, COMPILE]
    assert plugin.take("another", "b") == COMPILE
    plugin.put("kernel", b"code")
    assert plugin.take("kernel", "b") == {"wait": False, "code": b"code"}


def test_nobody_waits_for_a_worker_that_is_lost_or_frozen_or_cannot_share(plugin, monkeypatch):
    plugin.take("kernel", "a")
    del plugin.scheduler.workers["a"]
    assert [plugin.take("kernel", worker) for worker in "bc"] == [COMPILE, WAIT]

    with monkeypatch.context() as patch:
        patch.setattr(shelf, "_PATIENCE_SECONDS", 0)
        assert plugin.take("kernel", "c") == COMPILE

    plugin.put("kernel", None)
    assert [plugin.take("kernel", worker) for worker in "bc"] == [COMPILE, COMPILE]


@pytest.mark.slow
def test_alike_workers_compile_once_and_another_processor_compiles_its_own(tmp_path, monkeypatch):
    notices = []
    monkeypatch.setattr(cache.logger, "warning", notices.append)
    monkeypatch.setattr(cache, "_has_announced", False)
    environments = {"first": {}, "second": {}, "third": {}, "other": {"NUMBA_CPU_NAME": "generic"}}
    with LocalCluster(n_workers=0, **LOCAL) as cluster, Client(cluster) as client, ExitStack() as stack:
        install(client)  # before any worker has joined, as on an adaptive cluster
        for name, own in environments.items():
            command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--name", name, *LOOPBACK]
            environment = os.environ | own | {"NUMBA_CACHE_DIR": str(tmp_path / name)}
            worker = stack.enter_context(subprocess.Popen([*command, "--no-nanny"], env=environment, cwd=ROOT))
            stack.callback(worker.kill)
        client.wait_for_workers(len(environments), timeout=120)
        futures = {name: client.submit(tiny.call_late, workers=[name], pure=False) for name in environments}
        results = client.gather(futures)
        wait_until(lambda: notices)

    assert results.pop("other") == (40, 1)
    assert sorted(results.values()) == [(40, 0), (40, 0), (40, 1)]
    assert all(list((tmp_path / name).rglob("*.nbc")) for name in environments)
    assert len(notices) == 1
