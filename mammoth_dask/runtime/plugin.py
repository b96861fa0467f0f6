"""The scheduler plugin: it follows each run, places its tasks, and answers their reports of progress."""

import heapq
import logging
import math
from collections import defaultdict
from typing import Any

import dask.config
from dask.task_spec import Task
from dask.typing import Key
from dask.utils import parse_bytes, parse_timedelta
from distributed import Scheduler, SchedulerPlugin
from distributed.scheduler import TaskState, WorkerState

from ..compiler.tasks import Label
from . import internals, placement, skew
from .events import NAME
from .ledger import enter
from .splitting import run_part
from .sweep import PHASES, Sweep

_PATIENCE = 1.0
"""Seconds for which a paused worker keeps its tasks: most pauses end sooner than its blocks could move."""


class Mammoth(SchedulerPlugin):
    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.restart(scheduler)
        internals.add_handler(scheduler, NAME, self.answer)
        internals.raise_adaptive_target(scheduler, self.workers_wanted)
        try:
            internals.add_page(scheduler, "mammoth", _build_page)
        except Exception:  # a page is never worth a run
            logging.getLogger(__name__).warning("the Mammoth page could not be added", exc_info=True)

    def restart(self, scheduler: Scheduler) -> None:
        self.sweeps: dict[str, Sweep] = {}
        self.latest: Sweep | None = None
        self.parts: dict[Key, list[Key]] = {}
        """For a task that is processing, the parts that were cut from it."""

    def update_graph(self, scheduler: Scheduler, *, tasks: list[Key], **_: Any) -> None:  # type: ignore[override]
        runs: dict[str, list[tuple[TaskState, Label]]] = defaultdict(list)
        for task in map(scheduler.tasks.__getitem__, tasks):
            if (label := internals.label_of(task)) and task.state == "released":
                runs[label.run.token].append((task, label))
        starting: list[TaskState] = []
        for token, nodes in runs.items():
            if token not in self.sweeps:
                self.sweeps[token] = Sweep(nodes[0][1].run)
            sweep = self.latest = self.sweeps[token]
            new = [
                (label.rank, task) for task, label in nodes if label.role == "trigger" and task.key not in sweep.keys
            ]
            for task, label in nodes:
                sweep.add(task.key, label)
                anchor = scheduler.tasks.get(label.anchor)
                if (
                    label.role in PHASES
                    and anchor
                    and not internals.label_of(anchor)
                    and not _is_resident(anchor, label)
                ):
                    sweep.unbound[label.block] = label
            # Dask's queue holds back what a run loads itself. Other triggers are all ready, and must hold back.
            queued = sweep.unbound and not sweep.run.movable
            placement.prioritise(nodes, ahead=len(sweep.status) if queued else 2 * scheduler.total_nthreads)
            first = heapq.nsmallest(2 * scheduler.total_nthreads, new, key=lambda node: node[0])
            # After an error upstream, Dask is about to mark these as failed.
            if not any(scheduler.tasks[key].exception_blame for key in tasks):
                starting += [task for _, task in first]
        internals.start(scheduler, starting)

    def transition(self, key: Key, start: str, finish: str, *args: Any, **_: Any) -> None:  # type: ignore[override]
        task = self.scheduler.tasks[key]
        if start == "processing" and key in self.parts:
            self.scheduler.loop.add_callback(internals.withdraw, self.scheduler, self.parts.pop(key))
        if not self.sweeps:
            return
        for waiter in task.dependents if finish == "memory" else (task,):
            if internals.is_ready(waiter) and (found := self._sweep_of(waiter)) and found[0].run.placement:
                placement.bind(self.scheduler, found[0], waiter, found[1])
        if found := self._sweep_of(task):
            sweep, label = found
            sweep.move(key, label, finish)
            if finish == "no-worker":
                self.scheduler.loop.add_callback(placement.rescue, self.scheduler, task)
            if not sweep.keys:
                del self.sweeps[sweep.run.token]

    def let_go(self, task: TaskState) -> None:
        """Stop following a task that is about to lose its label."""
        if found := self._sweep_of(task):
            found[0].keys.discard(task.key)
            if not found[0].keys:
                del self.sweeps[found[0].run.token]

    def _sweep_of(self, task: TaskState) -> tuple[Sweep, Label] | None:
        label = internals.label_of(task)
        return (sweep, label) if label and (sweep := self.sweeps.get(label.run.token)) else None

    def log_event(self, topic: str, msg: Any) -> None:
        if topic == NAME and (sweep := self.sweeps.get(msg["run"])):
            sweep.finish(msg)
            if warning := enter(sweep.run.losses, msg):
                self.scheduler.log_event("warn", warning)  # clients show this topic as warnings
        elif isinstance(msg, dict) and msg.get("action") == "worker-status-change" and msg["status"] != "running":
            delay = _PATIENCE if msg["status"] == "paused" else 0
            self.scheduler.loop.call_later(delay, self._evacuate, topic)

    def _evacuate(self, address: str) -> None:
        worker = self.scheduler.workers.get(address)
        if self.sweeps and worker and worker.processing and worker not in self.scheduler.running:
            if self.scheduler.running:
                placement.evacuate(self.scheduler, worker)
            self.scheduler.loop.call_later(_PATIENCE, self._evacuate, address)

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:  # type: ignore[override]
        internals.forget_resource(scheduler, worker)

    def answer(self, key: Key, worker: str, attempt: str, label: Any, progress: Any, cut: int) -> dict[str, Any]:
        """Tell a running task whether to go on, how many parts will come for its work, and which are still alive."""
        task, (token, role, block) = self.scheduler.tasks.get(key), label
        if task is None or task.processing_on is None or task.processing_on.address != worker:
            return {"abort": True}
        count, slack = 0, 0.0
        if progress and (sweep := self.sweeps.get(token)) and (settings := sweep.run.split):
            free = self._free_threads(task.processing_on)
            idle, threads = sum(load < 1 for load, _ in free), len(free) + 1
            shortest, bandwidth = parse_timedelta(settings["shortest-part"]), parse_bytes(settings["bandwidth"])
            rule = skew.Rule(settings["confidence"], settings["sensitivity"], shortest, bandwidth)
            case = skew.Progress(*progress), sweep.tally(role), threads
            count, slack = skew.parts(*case, idle, rule) - 1, skew.slack(*case, rule)
            for number, (_, helper) in enumerate(free[:count], cut):
                node = Task(
                    (f"{role}-part-{token}", attempt, number), run_part, worker, attempt, number, cut + count, label
                )
                self.parts.setdefault(key, []).append(node.key)
                internals.submit(self.scheduler, node, helper, before=task)
            sweep.parts[block] += count
        known = [
            (number, self.scheduler.tasks.get((f"{role}-part-{token}", attempt, number)))
            for number in range(cut + count)
        ]
        return {
            "abort": False,
            "parts": count,
            "slack": slack,
            "alive": [n for n, part in known if part and part.state == "processing"],
        }

    def _free_threads(self, own: WorkerState) -> list[tuple[float, WorkerState]]:
        """Every other thread, least loaded first. A load below one means that it is idle."""
        free = [
            ((len(worker.processing) - len(worker.long_running) + slot) / worker.nthreads, worker)
            for worker in self.scheduler.running
            for slot in range(worker.nthreads - (worker is own))
        ]
        return sorted(free, key=lambda entry: entry[0])

    def workers_wanted(self, target_duration: Any) -> int:
        """Enough to finish, in Dask's target duration, the tasks that are not ready yet."""
        duration = parse_timedelta(target_duration or dask.config.get("distributed.adaptive.target-duration"))
        seconds = sum(sweep.seconds_unstarted() for sweep in self.sweeps.values())
        tasks = sum(len(sweep.unstarted["aggregate"]) for sweep in self.sweeps.values())
        threads_each = self.scheduler.total_nthreads / len(self.scheduler.workers) if self.scheduler.workers else 1
        return math.ceil(min(seconds / duration, tasks) / threads_each)


def _build_page(scheduler: Scheduler, document: Any) -> None:
    from .dashboard import build_page  # it imports Bokeh

    build_page(scheduler, document)


def _is_resident(state: TaskState, label: Label) -> bool:
    """Whether a block was on a worker before this run, as when it is persisted. Then its tasks go to it."""
    stack = [state]
    while stack and not label.run.movable:
        task = stack.pop()
        if task.who_wants or task.state == "memory":
            return True
        stack += [] if internals.label_of(task) else list(task.dependencies)[:1]
    return False
