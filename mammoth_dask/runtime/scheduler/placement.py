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

from dask.typing import Key
from distributed import Scheduler

from ...graph.tasks import Label
from .. import internals
from ..events import PHASES
from .sweep import Sweep

if TYPE_CHECKING:
    from distributed.scheduler import TaskState, WorkerState

_BASE = 10**9
"""Our tasks are numbered from here, after all that Dask has numbered, so that what consumes a result goes first."""
_LAST_BLOCKS = 3
"""The last blocks of a run are shared out when only this many for each thread are left to load."""
_LONGEST_LOAD = 64
"""A state that takes more tasks than this for one block is a computation, which Dask should place."""


def rank_of(node: tuple[TaskState, Label]) -> int:
    """Return the place of a task's block in the sweep."""
    _, label = node
    return label.rank


def prioritise(nodes: Sequence[tuple[TaskState, Label]], ahead: int) -> None:
    """Give the nodes of one run their order: halos and the like first, then triggers by rank, each with its loaders.

    An aggregate yields to the next `ahead` triggers after the last one that it needs. A trigger cannot change its
    worker, so one that waited behind aggregates would keep all the other workers waiting.
    """
    template = _prioritise_loaders(nodes)
    if template is None:
        # Where the annotations did arrive, they set the user's priority, which loaders lack.
        first, _ = nodes[0]
        user_priority, age, *_ = first.priority  # type: ignore[misc]
        template = (min(user_priority, 0), age)
    for task, label in nodes:
        internals.set_priority(task, template, _BASE + _order(task, label, ahead))


def _prioritise_loaders(nodes: Sequence[tuple[TaskState, Label]]) -> tuple[float, ...] | None:
    """Put each new loader just after the first node that needs it. Return the priority that the first loader had."""
    seen = set()
    template = None
    for task, label in sorted(nodes, key=rank_of):
        stack = list(task.dependencies)
        while stack:
            loader = stack.pop()
            is_new = loader not in seen and loader.state == "released"
            if is_new and loader.priority and not internals.label_of(loader):
                seen.add(loader)
                template = template or loader.priority
                internals.set_priority(loader, template, _BASE + label.rank + 0.25)
                stack += loader.dependencies
    return template


def _order(task: TaskState, label: Label, ahead: int) -> int:
    """Return a node's place in its run. The lowest runs first."""
    if label.role == "trigger":
        return label.rank
    if label.role == "aggregate":
        inputs = map(internals.label_of, task.dependencies)
        last_needed = max((each.rank for each in inputs if each), default=label.rank)
        return last_needed + ahead
    return label.rank - math.prod(label.run.shape)  # before every trigger


def bind(scheduler: Scheduler, sweep: Sweep, task: TaskState, label: Label) -> None:
    """Pin a task that has just become ready to a worker that holds its anchor. Without one, Dask chooses."""
    holders = _running_holders(scheduler, label.anchor)
    worker = min(holders, key=lambda holder: sweep.backlog[holder.address], default=None)
    if worker and label.role in PHASES and label.block in sweep.unbound:
        worker = _balanced(scheduler, sweep, worker)
        sweep.bind(label.block, worker.address)
    internals.pin(task, worker)


def _running_holders(scheduler: Scheduler, key: Key) -> list[WorkerState]:
    task = scheduler.tasks.get(key)
    if task is None or not task.who_has:
        return []
    return [worker for worker in task.who_has if worker in scheduler.running]


def is_near_the_end(scheduler: Scheduler, sweep: Sweep) -> bool:
    """Return whether so few blocks are left to load that they should be shared out."""
    return not sweep.run.movable and 0 < len(sweep.unbound) <= _LAST_BLOCKS * scheduler.total_nthreads


def share_out_last_blocks(scheduler: Scheduler, sweep: Sweep) -> None:
    """Load the last blocks at once, on the workers with least left to do, so that all finish together."""
    if not scheduler.running:
        return
    queued = []
    for label in sorted(sweep.unbound.values(), key=lambda label: label.rank):
        loaders = _unstarted_loaders(scheduler, label)
        if loaders is None:
            continue
        worker = _freest(scheduler, sweep)
        sweep.bind(label.block, worker.address)
        for task in loaders:
            internals.prefer(task, worker)
        queued += [task for task in loaders if task.state == "queued"]
    internals.reschedule(scheduler, queued)


def _unstarted_loaders(scheduler: Scheduler, label: Label) -> list[TaskState] | None:
    """Return the tasks that load a block, or None if one has started, is part of a run, or they are too many."""
    if label.anchor not in scheduler.tasks:
        return []
    loaders: list[TaskState] = []
    stack = [scheduler.tasks[label.anchor]]
    while stack:
        task = stack.pop()
        has_started = task.state not in ("queued", "waiting")
        if has_started or internals.label_of(task) or len(loaders) > _LONGEST_LOAD:
            return None
        loaders.append(task)
        stack += task.dependencies
    return loaders


def _backlog_per_thread(sweep: Sweep, worker: WorkerState) -> float:
    return sweep.backlog[worker.address] / worker.nthreads


def _freest(scheduler: Scheduler, sweep: Sweep) -> WorkerState:
    """Return the running worker that has the fewest unfinished blocks for each thread."""
    return min(scheduler.running, key=lambda worker: _backlog_per_thread(sweep, worker))


def _balanced(scheduler: Scheduler, sweep: Sweep, holder: WorkerState) -> WorkerState:
    """Return the worker for a block that has just been loaded: its holder, unless that has its fair share already.

    Dask's queue gives loaders to whichever worker is free at that moment, which can be the same one many times over.
    """
    freest = _freest(scheduler, sweep)
    fair_share = (len(sweep.bound) + len(sweep.unbound)) / scheduler.total_nthreads
    backlog = _backlog_per_thread(sweep, holder)
    if backlog >= fair_share and backlog >= _backlog_per_thread(sweep, freest) + 1:
        return freest
    return holder


def evacuate(scheduler: Scheduler, worker: WorkerState) -> None:
    """Take back what waits on a worker that is paused or retiring: one stalled loader would stall the whole run."""
    waiting = [task for task in worker.processing if task not in worker.executing]
    movable = [task for task in waiting if task.loose_restrictions or not task.worker_restrictions]
    internals.reschedule(scheduler, movable)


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
    """Return whether a block is free to go to any worker. One that was on a worker before the run stays there."""
    task = scheduler.tasks.get(label.anchor)
    if task is None or internals.label_of(task):
        return False
    if label.run.movable:
        return True

    # One line of the block's ancestors is enough to find data that were persisted.
    while not task.who_wants and task.state != "memory":
        if internals.label_of(task) or not task.dependencies:
            return True
        task = next(iter(task.dependencies))
    return False
