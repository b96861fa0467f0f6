"""Seeded trials in which faults strike a cluster of real processes. `benchmarks/faults.py` runs many, and CI a few.

A trial starts one workload and waits until its phase is under way: a split, a cycle's commit, or an iteration. One or
two faults then strike. The trial passes if it ends with the bits of an undisturbed run or with the documented error,
and leaves nothing on the scheduler or the workers.
"""

import asyncio
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
import traceback
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from typing import NamedTuple

import dask
import numpy as np
import xarray as xr
from dask.utils import key_split
from distributed import Client, LocalCluster, SchedulerPlugin, Status
from distributed.utils import get_mp_context

import mammoth_dask as md
from mammoth_dask.runtime.events import NAME
from mammoth_dask.runtime.installation import install
from tests.runtime import scenes
from tests.runtime.conftest import LOCAL

WORKERS = 3
MEMORY = 420 * 2**20
"""The limit of each worker. The fault `memory` never fills more than this."""
HANG_SECONDS = 150
SAME = "same bits"
DOCUMENTED = "documented error"
SETTINGS = {
    "distributed.worker.multiprocessing-method": "forkserver",
    "distributed.deploy.lost-worker-timeout": "1 h",
    "distributed.scheduler.worker-ttl": "12 s",
    "distributed.comm.timeouts.connect": "10 s",
    "distributed.worker.memory.monitor-interval": "200 ms",
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    # The rest only spare the processor.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1 s",
    "distributed.admin.system-monitor.interval": "5 s",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.deploy.cluster-repair-interval": "1 h",
}


@contextmanager
def forked_cluster():
    """Yield the client of a cluster whose workers have nannies, which start them again when they die."""
    with dask.config.set(SETTINGS):
        get_mp_context()  # it sets a list of its own
        multiprocessing.set_forkserver_preload(["tests.runtime.preloaded"])
        local = LOCAL | {"silence_logs": 60, "scheduler_kwargs": {"dashboard": False}}
        with (
            LocalCluster(n_workers=WORKERS, memory_limit=MEMORY, **local) as cluster,
            Client(cluster) as client,
        ):
            install(client)
            try:
                yield client
            finally:
                for nanny in list(cluster.workers.values()):
                    send(nanny.pid, signal.SIGCONT)


def send(pid, number):
    """Signal one of the cluster's own workers, if it still exists."""
    with suppress(ProcessLookupError):
        if pid:
            os.kill(pid, number)


# The workloads. Each returns its bits, and what it returns without a cluster is the right answer.


def split(variant, pace):
    role = "aggregate" if variant % 2 else "trigger"
    ds, table = scenes.scene(role, seconds=2.5 * pace, blocks=2, others=0, hot=(0, 1), seed=variant)
    return scenes.run(ds, table).t.values.tobytes()


def commit(variant, pace):
    ds, table = scenes.scene(seconds=0, others=0, blocks=2, hot=(0, 0), seed=variant)
    sets = [table | {"value": table["value"] + number} for number in range(2)]
    with tempfile.TemporaryDirectory() as folder:

        def finish():
            for _ in md.cycle(ds, sets, _analyse, store=f"{folder}/store.zarr"):
                pass
            return xr.open_zarr(f"{folder}/store.zarr", chunks=None).t.values.tobytes()

        try:
            return finish()
        except RuntimeError as error:
            if "lost twice" not in str(error):
                raise
        raise Resumed(finish())


def _analyse(state, observations):
    return scenes.run(state, observations)


class Resumed(Exception):
    """A cycle ended with the documented error, and was resumed to these bits."""


def iterate(variant, pace):
    values = np.random.default_rng(variant).normal(size=(6, 50))
    parts = [dask.delayed(np.copy)(each) for each in values] if variant % 2 else list(values)

    def merge(reduced, broadcast):
        centres = np.array([reduced[key] for key in sorted(reduced)])
        count = broadcast[1] + 1
        return md.Done(centres.tobytes()) if count == 3 else (centres, count, broadcast[2])

    return md.iterate(parts, _map, lambda key, values: sum(values), merge, (np.zeros(3), 0, 0.2 * pace))


def _map(key, values, broadcast):
    time.sleep(broadcast[2])
    for number, centre in enumerate(broadcast[0]):
        yield number, np.sin(values * (number + 1) + centre).sum()


WORKLOADS = {"split": split, "commit": commit, "iterate": iterate}
PHASE_TASKS = {
    "split": ("trigger-part", "aggregate-part"),
    "commit": ("store",),
    "iterate": ("iterate-map", "iterate-reduce"),
}


def phase_of(seed):
    return list(WORKLOADS)[seed % len(WORKLOADS)]


@cache
def right_answer(phase, variant):
    with dask.config.set(scheduler="sync"):
        return WORKLOADS[phase](variant, pace=0)


# The faults. They run on the loop that the scheduler, the nannies and the client share.


async def kill(trial, victim):
    send(victim.pid, signal.SIGKILL)


async def freeze(trial, victim):
    """Stop a worker for a moment, for long enough that its share is taken back, or until Dask gives it up."""
    pid = victim.pid
    seconds = trial.rng.choice([1, 5, HANG_SECONDS], p=[0.5, 0.35, 0.15])
    send(pid, signal.SIGSTOP)
    trial.note_effect()
    with suppress(TimeoutError):
        await asyncio.wait_for(trial.ended.wait(), seconds)
    if victim.pid == pid:
        send(pid, signal.SIGCONT)


async def restart(trial, victim):
    if trial.rng.random() < 0.25:
        trial.has_restarted_all = True
        await trial.client.restart(wait_for_workers=False)
    else:
        await trial.client.restart_workers([victim.worker_address], raise_for_error=False)


async def retire(trial, victim):
    await trial.client.retire_workers([victim.worker_address], close_workers=True)


async def adapt(trial, victim):
    least, most = [(0, 1), (1, 2), (4, 4)][trial.rng.integers(3)]
    adaptive = trial.cluster.adapt(minimum=least, maximum=most, interval="100 ms", wait_count=1)
    await trial.ended.wait()
    adaptive.stop()


async def memory(trial, victim):
    """Fill a worker's memory until it pauses, or until its nanny kills it."""
    await trial.client.run(_fill, trial.rng.choice([0.87, 1.0]), workers=[victim.worker_address], on_error="ignore")


def _fill(share, dask_worker):
    dask_worker.ballast = np.ones(max(0, int(share * MEMORY) - dask_worker.monitor.get_process_memory()), np.uint8)
    dask_worker.loop.call_later(2, setattr, dask_worker, "ballast", None)


FAULTS = {fault.__name__: fault for fault in (kill, freeze, restart, retire, adapt, memory)}


class Outcome(NamedTuple):
    seed: int
    phase: str
    faults: list[str]
    struck: bool
    """Whether the first fault stopped, paused, removed or added a worker while tasks of the phase were unfinished."""
    ending: str
    seconds: float

    @property
    def passed(self):
        return self.ending in (SAME, DOCUMENTED)

    def __str__(self):
        struck = "struck" if self.struck else "missed"
        return f"{self.seed} {self.phase} {'+'.join(self.faults)} {struck} {self.seconds:.1f} s: {self.ending}"


class Trial(SchedulerPlugin):
    """One trial. Any 18 seeds in a row pair each phase with each first fault."""

    name = "trial"

    def __init__(self, client, seed):
        self.client = client
        self.cluster = client.cluster
        self.scheduler = client.cluster.scheduler
        self.seed = seed
        self.rng = np.random.default_rng(seed)
        self.phase = phase_of(seed)
        self.variant = int(self.rng.integers(4))
        self.faults = [list(FAULTS)[seed // len(WORKLOADS) % len(FAULTS)]]
        if self.rng.random() < 0.3:
            self.faults.append(str(self.rng.choice(list(FAULTS))))
        self.countdown = int(self.rng.integers({"split": 2, "commit": 12, "iterate": 15}[self.phase]))
        """How many of the phase's tasks start before the first fault."""
        self.unfinished = set()
        self.strikes = []
        self.begun = 0
        self.lost = 0
        self.struck = False
        self.has_restarted_all = False
        self.ended = asyncio.Event()

    def transition(self, key, start, finish, *args, **_):
        if not any(name in key_split(key) for name in PHASE_TASKS[self.phase]):
            return
        if finish in ("memory", "erred", "forgotten"):
            self.unfinished.discard(key)
        else:
            self.unfinished.add(key)
        if finish == "processing":
            self.countdown -= 1
            if self.countdown == -1:
                self.strikes.append(asyncio.create_task(self.strike(self.scheduler.tasks[key].processing_on.address)))

    async def strike(self, busy):
        first_delay = 0.3 if self.phase == "split" else 0.05
        for fault, longest_delay in zip(self.faults, (first_delay, 1.5)):
            await asyncio.sleep(self.rng.uniform(0, longest_delay))
            running = {worker.address for worker in self.scheduler.running}
            nannies = [nanny for nanny in self.cluster.workers.values() if nanny.worker_address in running]
            aimed = [nanny for nanny in nannies if nanny.worker_address == busy and self.rng.random() < 0.5]
            if nannies and not self.ended.is_set():
                self.begun += 1
                candidates = aimed or nannies
                victim = candidates[self.rng.integers(len(candidates))]
                self.strikes.append(asyncio.create_task(FAULTS[fault](self, victim)))

    def note_effect(self):
        self.struck |= self.begun == 1 and bool(self.unfinished) and not self.ended.is_set()

    def add_worker(self, scheduler, worker):
        self.note_effect()

    def remove_worker(self, scheduler, worker, **_):
        self.lost += 1

    def log_event(self, topic, msg):
        if isinstance(msg, dict) and msg.get("action") in ("remove-worker", "worker-status-change"):
            self.note_effect()

    def run(self):
        expected = right_answer(self.phase, self.variant)
        began = time.monotonic()
        result = Future()
        self.scheduler.add_plugin(self)
        threading.Thread(target=lambda: result.set_result(self.work(expected)), daemon=True).start()
        try:
            ending = result.result(HANG_SECONDS)
        except TimeoutError:
            ending = f"HUNG with {self.describe_tasks()}"
        else:
            self.cluster.sync(self.mend, callback_timeout=HANG_SECONDS)
            ending = self.leftovers() or ending
        self.scheduler.remove_plugin(self.name)
        return Outcome(self.seed, self.phase, self.faults, self.struck, ending, time.monotonic() - began)

    def work(self, expected):
        try:
            return SAME if WORKLOADS[self.phase](self.variant, pace=1) == expected else "OTHER BITS"
        except Resumed as resumed:
            if self.lost < 2:
                return "LOST TWICE, though fewer workers were"
            return DOCUMENTED if resumed.args[0] == expected else "OTHER BITS after resuming"
        except BaseException as error:
            if isinstance(error, CancelledError) and self.has_restarted_all:  # `Client.restart` cancels all work
                return DOCUMENTED
            return "RAISED " + " | ".join(traceback.format_exc().splitlines()[-14:])

    def leftovers(self):
        if not self.scheduler.plugins[NAME].is_active:
            return "THE PLUGIN FAILED"
        for seconds in (2, 60):
            with suppress(AssertionError):
                return scenes.assert_nothing_is_left(self.client, seconds)
            gc.collect()  # a traceback may hold futures
        return f"LEFT BEHIND {self.describe_tasks()} and {scenes.leftovers(self.client)}"

    def describe_tasks(self):
        tasks = [task for task in list(self.scheduler.tasks.values()) if task.state not in ("waiting", "released")]
        return [(task.key, task.state, task.processing_on, task.resource_restrictions) for task in tasks][:20]

    async def mend(self):
        """End the faults, and bring the cluster back to three running workers."""
        self.ended.set()
        await asyncio.gather(*self.strikes, return_exceptions=True)
        while True:
            nannies = dict(self.cluster.workers)
            closed = [name for name, nanny in nannies.items() if nanny.status == Status.closed]
            if closed:
                await self.cluster.scale_down(closed)
            await self.cluster.scale(WORKERS)
            await self.cluster
            running = {worker.address for worker in self.scheduler.running}
            if len(self.scheduler.workers) == WORKERS and running == {each.worker_address for each in nannies.values()}:
                return
            await asyncio.sleep(0.1)


def run_trials(seeds):
    """Yield the outcome of each trial. They share one cluster for as long as they pass."""
    seeds = iter(seeds)
    for first in seeds:
        with forked_cluster() as client:
            gc.freeze()  # so that a collection is cheap
            for seed in chain([first], seeds):
                outcome = Trial(client, seed).run()
                yield outcome
                if not outcome.passed:
                    break
