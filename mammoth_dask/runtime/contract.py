"""Checks that this version of Dask still has the internals that the runtime uses, and that they act as assumed.

Each check returns the names of those that are missing or have changed. If there are any, runs go on as plain graphs.
"""

import inspect
import uuid
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import dask.array
import distributed.scheduler
import distributed.worker_state_machine
from dask.task_spec import Task, TaskRef
from distributed import Scheduler, SchedulerPlugin, Worker

from ..graph.nodes import Node
from . import internals

ATTRIBUTES = {
    "Scheduler": "tasks workers running resources total_nthreads handlers loop",
    "scheduler.TaskState": (
        "state run_spec priority group dependencies dependents waiting_on who_has who_wants processing_on "
        "exception_blame exception_text resource_restrictions worker_restrictions host_restrictions loose_restrictions"
    ),
    "scheduler.TaskGroup": "span_id dependencies",
    "scheduler.WorkerState": "address nthreads resources processing executing long_running last_seen",
    "Worker": "handlers scheduler rpc loop plugins status scheduler_delay state",
    "worker_state_machine.TaskState": "state run_spec dependencies dependents",
    "Task": "block_fusion",
}
"""What the runtime reads or writes, by the class that has it."""

METHODS: dict[str, dict[str, tuple[str, ...]]] = {
    "Scheduler": {
        "transitions": ("recommendations", "stimulus_id"),
        "new_task": ("key", "spec", "state"),
        "client_desires_keys": ("keys", "client"),
        "client_releases_keys": ("keys", "client", "stimulus_id"),
        "adaptive_target": ("target_duration",),
    },
    "Worker": {"set_resources": ()},
    "worker_state_machine.WorkerState": {"_transition": ("ts", "finish", "stimulus_id")},
}
"""What the runtime calls, with the parameters that it fills."""

_workers: WeakKeyDictionary[Worker, list[str]] = WeakKeyDictionary()


def check_scheduler(dask_scheduler: Scheduler) -> list[str]:
    """Return the internals of the scheduler that are missing or have changed."""
    owners = {"Scheduler": dask_scheduler, "Task": Task}
    for name in ("TaskState", "TaskGroup", "WorkerState"):
        owners[f"scheduler.{name}"] = getattr(distributed.scheduler, name, None)
    broken = _missing(owners)
    if broken:
        return broken
    probes: dict[str, Callable[[], bool]] = {
        "Scheduler.handlers": lambda: "adaptive_target" in dask_scheduler.handlers,
        "Task.block_fusion": _labels_survive_fusion,
        "Scheduler.transitions": lambda: _tasks_obey(dask_scheduler),
    }
    return [name for name, probe in probes.items() if not _passes(probe)]


def check_worker(dask_worker: Worker) -> list[str]:
    """Return the internals of a worker that are missing or have changed. A worker is examined only once."""
    if dask_worker not in _workers:
        _workers[dask_worker] = _examine_worker(dask_worker)
    return _workers[dask_worker]


def _examine_worker(worker: Worker) -> list[str]:
    owners = {
        "Worker": worker,
        "worker_state_machine.WorkerState": getattr(worker, "state", None),
        "worker_state_machine.TaskState": getattr(distributed.worker_state_machine, "TaskState", None),
    }
    broken = _missing(owners)
    if not broken and not _passes(lambda: "run" in worker.handlers):
        return ["Worker.handlers"]
    return broken


def _missing(owners: dict[str, Any]) -> list[str]:
    """Return the attributes and methods that these objects lack. They are given by their titles in the tables above."""
    broken = []
    for title, owner in owners.items():
        for name in ATTRIBUTES.get(title, "").split():
            if not hasattr(owner, name):
                broken.append(f"{title}.{name}")
        for name, parameters in METHODS.get(title, {}).items():
            if not _accepts(getattr(owner, name, None), parameters):
                broken.append(f"{title}.{name}")
    return broken


def _accepts(method: Any, parameters: tuple[str, ...]) -> bool:
    """Whether a method takes these parameters, in this order, and needs no others."""
    try:
        signature = inspect.signature(method)
        given = signature.bind(**dict.fromkeys(parameters))
    except TypeError:
        return False
    return tuple(given.arguments) == parameters


def _passes(probe: Callable[[], bool]) -> bool:
    try:
        return probe()
    except Exception:
        return False


def _labels_survive_fusion() -> bool:
    """Whether Dask's optimiser leaves a labelled task whole in a chain that it would otherwise fuse."""
    chain = {
        ("first", 0): Task(("first", 0), int),
        ("labelled", 0): Node(("labelled", 0), int, TaskRef(("first", 0))),
        ("last", 0): Task(("last", 0), int, TaskRef(("labelled", 0))),
    }
    optimised = dask.array.optimize(chain, [("last", 0)])
    return type(optimised.get(("labelled", 0))) is Node


class _Witness(SchedulerPlugin):
    """Notes the states through which one task passes, and whether it was ready to be bound in each."""

    def __init__(self, task: Any) -> None:
        self.name = task.key
        self.task = task
        self.seen = list[str]()

    def transition(self, key: Any, start: str, finish: str, *args: Any, **_: Any) -> None:  # type: ignore[override]
        if key == self.task.key:
            self.seen.append("ready" if internals.is_ready(self.task) else finish)


def _tasks_obey(scheduler: Scheduler) -> bool:
    """Whether a task that is pinned to a worker that does not exist waits, starts anew, and can be withdrawn."""
    key = f"mammoth-probe-{uuid.uuid4().hex}"
    label = object()
    task = internals.new_task(scheduler, Node(key, id, label), priority=(0, 0, 0))
    witness = _Witness(task)
    scheduler.add_plugin(witness)
    try:
        is_labelled = internals.label_of(task) is label
        task.resource_restrictions = {internals.RESOURCE + key: 1}
        internals.start(scheduler, [task])
        internals.reschedule(scheduler, [task])
        internals.withdraw(scheduler, [key])

        states = [state for state, _ in groupby(witness.seen)]
        expected = ["ready", "no-worker", "released", "ready", "no-worker"]
        has_started_twice = states[: len(expected)] == expected
        is_withdrawn = states[-1] == "forgotten" and key not in scheduler.tasks
        return is_labelled and has_started_twice and is_withdrawn
    finally:
        scheduler.remove_plugin(key)
        internals.forget_resource(scheduler, key)
        with suppress(Exception):  # where withdrawing failed
            task.who_wants = None
            internals.forget(scheduler, [task])
