"""Order and joint placement, on the scheduler.

A task is bound late, just as it becomes ready, to the worker that holds its anchor. Only the last loaders are
restricted, since a restricted task bypasses the queue that keeps them from running ahead of the front.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from distributed import Scheduler

from ..compiler.tasks import Label
from . import internals
from .sweep import PHASES, Sweep

if TYPE_CHECKING:
    from distributed.scheduler import TaskState, WorkerState

_BASE = 10**9
"""After every task that Dask has numbered, so that what consumes a result goes first."""
_LAST_BLOCKS = 3
"""For each thread."""
_LONGEST_LOAD = 64
"""Tasks. More is no loader, but a computation that Dask should place."""


def prioritise(nodes: Sequence[tuple[TaskState, Label]], ahead: int) -> None:
    """Give the nodes of one run their order: halos first, then triggers by rank, each just before its loaders.

    An aggregate yields to the triggers up to `ahead` beyond the last one that it needs. These are pinned, so left
    behind one worker's aggregates they would keep all the others waiting.
    """
    seen, like = set(), None
    for task, label in sorted(nodes, key=lambda node: node[1].rank):
        stack = list(task.dependencies)
        while stack:
            loader = stack.pop()
            if loader not in seen and loader.state == "released" and loader.priority and not internals.label_of(loader):
                seen.add(loader)
                like = like or loader.priority
                internals.set_priority(loader, like, _BASE + label.rank + 0.25)
                stack += loader.dependencies
    for task, label in nodes:
        order = label.rank if label.role == "trigger" else label.rank - math.prod(label.run.shape)
        if label.role == "aggregate":
            needed = filter(None, map(internals.label_of, task.dependencies))
            order = max((each.rank for each in needed), default=label.rank) + ahead
        # Where the annotations did arrive, they set the user's priority, which loaders lack.
        like = like or (min(task.priority[0], 0), task.priority[1])  # type: ignore[index]
        internals.set_priority(task, like, _BASE + order)


def bind(scheduler: Scheduler, sweep: Sweep, task: TaskState, label: Label) -> None:
    anchor = scheduler.tasks.get(label.anchor)
    holders = [worker for worker in (anchor and anchor.who_has) or () if worker in scheduler.running]
    worker = min(holders, key=lambda worker: sweep.backlog[worker.address], default=None)
    if worker and label.role in PHASES and label.block in sweep.unbound:
        worker = _balanced(scheduler, sweep, worker)
        sweep.bind(label.block, worker.address)
    internals.pin(task, worker)


def is_near_the_end(scheduler: Scheduler, sweep: Sweep) -> bool:
    """Whether so few blocks are left to load that `deal` should share them out."""
    return not sweep.run.movable and 0 < len(sweep.unbound) <= _LAST_BLOCKS * scheduler.total_nthreads


def deal(scheduler: Scheduler, sweep: Sweep) -> None:
    """Load the last blocks at once, on the workers with least left to do, so that all finish together."""
    queued = []
    for label in sorted(sweep.unbound.values(), key=lambda label: label.rank) if scheduler.running else ():
        loaders: list[TaskState] = []
        stack = [scheduler.tasks.get(label.anchor)]
        while stack and len(loaders) <= _LONGEST_LOAD:
            if task := stack.pop():
                loaders.append(task)
                stack += [] if internals.label_of(task) else task.dependencies
        if not stack and all(task.state in ("queued", "waiting") and not internals.label_of(task) for task in loaders):
            worker = min(scheduler.running, key=lambda worker: sweep.backlog[worker.address] / worker.nthreads)
            sweep.bind(label.block, worker.address)
            for task in loaders:
                internals.prefer(task, worker)
            queued += [task for task in loaders if task.state == "queued"]
    internals.reschedule(scheduler, queued)


def _balanced(scheduler: Scheduler, sweep: Sweep, holder: WorkerState) -> WorkerState:
    """Queuing gives loaders to whoever is free just then, which can be one worker for a whole front.

    A block therefore moves, once, if its worker already has its fair share of all that is still to do.
    """

    def behind(worker: WorkerState) -> float:
        return sweep.backlog[worker.address] / worker.nthreads

    freest = min(scheduler.running, key=behind)
    level = (len(sweep.bound) + len(sweep.unbound)) / scheduler.total_nthreads
    return freest if behind(holder) >= max(level, behind(freest) + 1) else holder


def evacuate(scheduler: Scheduler, worker: WorkerState) -> None:
    """Take back what waits on a worker that is paused or retiring: one stalled loader would stall the front."""
    movable = (task for task in worker.processing if task.loose_restrictions or not task.worker_restrictions)
    internals.reschedule(scheduler, [task for task in movable if task not in worker.executing])


def rescue(scheduler: Scheduler, task: TaskState) -> None:
    """Place anew a task whose worker left just as it was bound."""
    if task.state == "no-worker" and internals.is_pinned(task):
        internals.reschedule(scheduler, [task])


def unpin_all(scheduler: Scheduler) -> None:
    """Hand every task back to Dask's own placement."""
    pinned = [task for task in scheduler.tasks.values() if task.state != "processing" and internals.is_pinned(task)]
    for task in pinned:
        internals.pin(task, None)
    internals.reschedule(scheduler, [task for task in pinned if task.state == "no-worker"])


def is_loaded_by_run(scheduler: Scheduler, label: Label) -> bool:
    """Whether a block is free to go to any worker. A block that was on one before the run, as when persisted, stays."""
    task = scheduler.tasks.get(label.anchor)
    if task is None or internals.label_of(task):
        return False
    if label.run.movable:
        return True
    while task:
        if task.who_wants or task.state == "memory":
            return False
        task = None if internals.label_of(task) else next(iter(task.dependencies), None)
    return True
