"""Choosing, on the scheduler, in which order the tasks of a run start and on which workers.

A task's *anchor* is the input beside which it should run, usually its block's state. A *loader* is any of the user's
or Dask's tasks that produce that state.

A task is bound to the worker that holds its anchor, but only at the moment when it becomes ready. Loaders are left to
Dask's queue, which keeps them from running far ahead of the triggers, since a restricted task would bypass that queue.
Only the last few loaders of a run are sent to chosen workers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from distributed import Scheduler

from ...graph.tasks import Label
from .. import internals
from .sweep import PHASES, Sweep

if TYPE_CHECKING:
    from distributed.scheduler import TaskState, WorkerState

_BASE = 10**9
"""Our tasks are numbered from here, after all that Dask has numbered, so that what consumes a result goes first."""
_LAST_BLOCKS = 3
"""`deal` shares out the last blocks of a run when only this many for each thread are left to load."""
_LONGEST_LOAD = 64
"""A state that takes more tasks than this for one block is a computation, which Dask should place."""


def prioritise(nodes: Sequence[tuple[TaskState, Label]], ahead: int) -> None:
    """Give the nodes of one run their order: halos first, then triggers by rank, each just before its loaders.

    An aggregate yields to the next `ahead` triggers after the last one that it needs. A trigger cannot change its
    worker, so one that waited behind aggregates would keep all the other workers waiting.
    """
    seen = set()
    like = None
    for task, label in sorted(nodes, key=lambda node: node[1].rank):
        stack = list(task.dependencies)
        while stack:
            loader = stack.pop()
            is_new = loader not in seen and loader.state == "released"
            if is_new and loader.priority and not internals.label_of(loader):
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
    """Pin a task that has just become ready to a worker that holds its anchor. Without one, Dask chooses."""
    anchor = scheduler.tasks.get(label.anchor)
    who_has = anchor.who_has if anchor else None
    holders = [worker for worker in who_has or () if worker in scheduler.running]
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
    if not scheduler.running:
        return
    queued = []
    for label in sorted(sweep.unbound.values(), key=lambda label: label.rank):
        loaders = _unstarted_loaders(scheduler, label)
        if loaders is not None:
            worker = min(scheduler.running, key=lambda worker: sweep.backlog[worker.address] / worker.nthreads)
            sweep.bind(label.block, worker.address)
            for task in loaders:
                internals.prefer(task, worker)
            queued += [task for task in loaders if task.state == "queued"]
    internals.reschedule(scheduler, queued)


def _unstarted_loaders(scheduler: Scheduler, label: Label) -> list[TaskState] | None:
    """Return the tasks that load a block, or None if one has started, is part of a run, or they are too many."""
    loaders: list[TaskState] = []
    stack = [anchor] if (anchor := scheduler.tasks.get(label.anchor)) else []
    while stack:
        task = stack.pop()
        if task.state not in ("queued", "waiting") or internals.label_of(task) or len(loaders) > _LONGEST_LOAD:
            return None
        loaders.append(task)
        stack += task.dependencies
    return loaders


def _balanced(scheduler: Scheduler, sweep: Sweep, holder: WorkerState) -> WorkerState:
    """Return the worker for a block that has just been loaded: its holder, unless that has its fair share already.

    Dask's queue gives loaders to whichever worker is free at that moment, which can be the same one many times over.
    """

    def behind(worker: WorkerState) -> float:
        return sweep.backlog[worker.address] / worker.nthreads

    freest = min(scheduler.running, key=behind)
    fair_share = (len(sweep.bound) + len(sweep.unbound)) / scheduler.total_nthreads
    return freest if behind(holder) >= max(fair_share, behind(freest) + 1) else holder


def evacuate(scheduler: Scheduler, worker: WorkerState) -> None:
    """Take back what waits on a worker that is paused or retiring: one stalled loader would stall the whole run."""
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
