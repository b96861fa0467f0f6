"""Answering a task's report of its progress, by starting parts for it on the freest threads if it straggles."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from dask.task_spec import Task
from dask.typing import Key
from distributed import Scheduler

from .. import internals, skew
from ..worker.splitting import Origin, run_part
from .sweep import Sweep

if TYPE_CHECKING:
    from distributed.scheduler import TaskState, WorkerState

_SILENCE_SECONDS = 2.0
"""A worker is taken to be frozen when its heartbeat is this late."""


class Decision(NamedTuple):
    """What a task that has reported should do."""

    helpers: list[WorkerState]
    """A worker for each new part."""
    slack: float
    """How many seconds longer the task could take without straggling."""


LEAVE_WHOLE = Decision(helpers=[], slack=0.0)


class _Thread(NamedTuple):
    load: float
    """The tasks that its worker would have for each thread before a part began on it. Below one, it is idle."""
    worker: WorkerState


def decide(scheduler: Scheduler, sweep: Sweep, own: WorkerState, role: str, progress: skew.Progress) -> Decision:
    """Decide how many parts a task on the worker `own` should give away, and to whom."""
    if sweep.rule is None:
        return LEAVE_WHOLE
    others = _other_threads(scheduler, own)
    idle = len([thread for thread in others if thread.load < 1])
    threads = len(others) + 1
    tally = sweep.tally(role)

    new_parts = skew.parts(progress, tally, threads, idle, sweep.rule) - 1  # the task keeps one
    helpers = [thread.worker for thread in others[:new_parts]]
    return Decision(helpers, slack=skew.slack(progress, tally, threads, sweep.rule))


def key_of(origin: Origin, attempt: str, number: int) -> Key:
    """Return the key of one part of an attempt. Its parts are numbered from zero."""
    return (f"{origin.role}-part-{origin.run}", attempt, number)


def start(
    scheduler: Scheduler, straggler: TaskState, attempt: str, origin: Origin, numbers: range, helpers: list[WorkerState]
) -> None:
    """Start the parts with these numbers, one on each helper."""
    address = straggler.processing_on.address  # type: ignore[union-attr]
    for number, helper in zip(numbers, helpers):
        part = Task(key_of(origin, attempt, number), run_part, address, attempt, number, numbers.stop, origin)
        internals.submit(scheduler, part, helper, before=straggler)


def is_alive(scheduler: Scheduler, key: Key, awake: WorkerState) -> bool:
    """Return whether a part is on a worker, and that worker is not frozen."""
    part = scheduler.tasks.get(key)
    if part is None or part.processing_on is None:
        return False
    return not _is_frozen(scheduler, part.processing_on, awake)


def _other_threads(scheduler: Scheduler, own: WorkerState) -> list[_Thread]:
    """Return every thread but the one that has reported, least loaded first."""
    threads = []
    for worker in scheduler.running:
        if _is_frozen(scheduler, worker, awake=own):
            continue
        tasks = len(worker.processing) - len(worker.long_running)
        slots = worker.nthreads - 1 if worker is own else worker.nthreads
        threads += [_Thread((tasks + slot) / worker.nthreads, worker) for slot in range(slots)]
    return sorted(threads, key=lambda thread: thread.load)


def _is_frozen(scheduler: Scheduler, worker: WorkerState, awake: WorkerState) -> bool:
    """Return whether a worker has fallen silent. It is compared with another, since a busy scheduler hears all late."""
    heartbeat_seconds = 1 + len(scheduler.workers) / 50  # no less than Dask's interval
    return awake.last_seen - worker.last_seen > heartbeat_seconds + _SILENCE_SECONDS
