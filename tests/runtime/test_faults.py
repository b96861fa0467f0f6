"""Workers that die, freeze, retire, pause or join, on real processes."""

import gc
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import dask
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, Status

import mammoth_dask as md
from mammoth_dask.runtime.worker import splitting
from tests.runtime import trials
from tests.runtime.conftest import LOCAL
from tests.runtime.scenes import answer, assert_nothing_is_left, processing, run, scene, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def forked():
    with trials.forked_cluster() as client:
        yield client


@contextmanager
def frozen(client, address):
    """Stop a worker. Dask must not give it up meanwhile, which would end any wait for it."""
    (pid,) = [nanny.pid for nanny in client.cluster.workers.values() if nanny.worker_address == address]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(client.cluster.scheduler, "worker_ttl", 1e6)
        trials.send(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            trials.send(pid, signal.SIGCONT)
            client.run(int)


@pytest.mark.parametrize("seed", range(18))
def test_each_fault_in_each_phase(forked, seed):
    outcome = trials.Trial(forked, seed).run()
    assert outcome.passed, outcome
    assert outcome.struck or outcome.faults[0] not in ("kill", "freeze"), outcome  # others may come too late


def test_a_straggler_takes_back_the_share_of_a_frozen_worker(forked):
    ds, table = scene(seconds=4, blocks=1, hot=(0, 0))
    with md.monitor(progress=False) as report:
        future = forked.compute(run(ds, table).t)
        has_share = lambda: any(attempt.facts["part"] for attempt in list(splitting._running.values()))
        victim = wait_until(lambda: [worker for worker, has in forked.run(has_share).items() if has])[0]
        with frozen(forked, victim):
            result = future.result(timeout=60)
    xr.testing.assert_identical(result, answer(ds, table))
    assert report.splits and victim not in set(report.tasks.worker)
    del future
    assert_nothing_is_left(forked)


def test_a_monitor_begins_and_ends_beside_a_frozen_worker(forked):
    def watch_nothing():
        with md.monitor(progress=False) as report:
            pass
        return report

    watch_nothing()
    with ThreadPoolExecutor() as pool, frozen(forked, min(forked.nthreads())):
        assert pool.submit(watch_nothing).result(timeout=8).bytes_moved == 0


def test_a_worker_that_stays_paused_gives_up_its_tasks(forked):
    def set_status(dask_worker, status):
        dask_worker.memory_manager.memory_pause_fraction = status == "running" and 0.8
        dask_worker.status = Status[status]

    ds, table = scene(seconds=1.5, others=0.1)
    future = forked.compute(run(ds, table).t)
    forked.run(set_status, status="paused", workers=wait_until(lambda: processing(forked, "trigger"))[:1])
    result = future.result(timeout=60)
    forked.run(set_status, status="running")
    xr.testing.assert_identical(result, answer(ds, table))
    del future
    assert_nothing_is_left(forked)


def test_an_adaptive_cluster_scales_up_from_nothing():
    ds, table = scene("aggregate", seconds=0.3, others=0.3, blocks=6)
    with LocalCluster(n_workers=0, processes=False, **LOCAL) as cluster, Client(cluster):
        cluster.adapt(minimum=0, maximum=4, interval="100 ms", target_duration="1 s")
        with md.monitor(progress=False) as report:
            result = run(ds, table).t.compute()
    assert report.tasks.worker.nunique() >= 3
    with dask.config.set(scheduler="sync"):
        xr.testing.assert_identical(result, answer(ds, table))


_gate = threading.Event()


def _load_slowly(values, block_id=None):
    if block_id != (0, 0):  # once a run has its first block, it sends the last ones to chosen workers
        _gate.wait(60)
    return values


def _run_slowly():
    ds, table = scene(seconds=0, others=0, blocks=3, hot=(0, 0))
    table["x"] = np.ceil(table["x"])  # so that a trigger needs only its own block
    slow = ds.assign(t=ds.t.copy(data=ds.t.data.map_blocks(_load_slowly, meta=np.empty((0, 0)))))
    return run(slow, table).t.compute().identical(answer(ds, table))


def _iterate_slowly():
    parts, merge = [dask.delayed(_load_slowly)(value) for value in (1, 2)], lambda reduced, _: md.Done(reduced["sum"])
    return md.iterate(parts, lambda key, value, _: [("sum", value)], lambda _, each: sum(each), merge, None) == 3


def _prefers_a_worker(task):
    return task.loose_restrictions and task.worker_restrictions  # the placeholders of `iterate` name no worker


@pytest.mark.parametrize("is_right", [_run_slowly, _iterate_slowly])
def test_a_loader_that_prefers_a_worker_outlives_every_worker(is_right):
    _gate.clear()
    with (
        ThreadPoolExecutor() as pool,
        dask.config.set({"distributed.scheduler.validate": True}),
        LocalCluster(n_workers=1, processes=False, **LOCAL | {"threads_per_worker": 3}) as cluster,
        Client(cluster),
    ):
        result, scheduler = pool.submit(is_right), cluster.scheduler
        wait_until(lambda: any(map(_prefers_a_worker, list(scheduler.tasks.values()))))
        cluster.scale(0)
        wait_until(lambda: any(task.loose_restrictions for task in list(scheduler.unrunnable)))
        _gate.set()
        cluster.scale(1)
        assert result.result(timeout=60)


def test_a_part_that_is_lost_as_a_worker_joins_leaves_nothing_behind(monkeypatch):
    """Dask keeps a cancelled future's error, whose traceback would keep every part of the job."""
    lost = []

    def merge(reduced, count):
        if count == 0:
            cluster.scale(2)
            client.wait_for_workers(2)
        return md.Done(reduced["sum"]) if count else 1

    def submit(function, *arguments, **keywords):
        future = Client.submit(client, function, *arguments, **keywords)
        if not lost:
            lost.append(future.key)
            client.cancel(arguments, force=True)  # as the scheduler does when a value's only worker dies
            wait_until(future.cancelled)
        return future

    with LocalCluster(n_workers=1, processes=False, **LOCAL) as cluster, Client(cluster) as client:
        monkeypatch.setattr(client, "submit", submit)
        total = md.iterate(
            list(np.ones((4, 1))), lambda key, value, _: [("sum", value[0])], lambda _, v: sum(v), merge, 0
        )
        assert lost and total == 4
        wait_until(lambda: gc.collect() >= 0 and not cluster.scheduler.tasks, 10, pause=0.5)
