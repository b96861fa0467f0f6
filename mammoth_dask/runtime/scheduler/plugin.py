"""The scheduler plugin. It follows each run, places its tasks, and answers their reports of progress."""

from __future__ import annotations

import heapq
import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any

import dask.config
from dask.task_spec import Task
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Scheduler, SchedulerPlugin

from ...graph.tasks import Label
from .. import internals, skew
from ..events import NAME, WARNINGS, Event
from ..worker.splitting import Origin, run_part
from . import placement
from .sweep import PHASES, Sweep

if TYPE_CHECKING:
    from distributed.scheduler import TaskState, WorkerState

logger = logging.getLogger(__name__)

PLAIN = "Results are the same, but runs go on as plain graphs, without placement and splitting"
_PAUSE_SECONDS = 1.0
"""A paused worker keeps its tasks for this long, since most pauses end sooner than its blocks could move."""
_SILENCE_SECONDS = 2.0
"""A worker is taken to be frozen when its heartbeat is this late."""
_RUNS_SHOWN = 6


def _guarded(hook: Callable[..., Any]) -> Callable[..., Any]:
    """Make the plugin stand down if a hook fails. Dask would only log it, and a task left pinned could hang a run."""

    @wraps(hook)
    def guarded(self: Mammoth, *args: Any, **keywords: Any) -> Any:
        try:
            return hook(self, *args, **keywords)
        except Exception as error:
            if self.is_active:
                logger.exception("the Mammoth plugin failed")
                text = f"the scheduler plugin failed with {type(error).__name__}: see the scheduler's log. {PLAIN}"
                self.scheduler.log_event(WARNINGS, (None, {"kind": "warning", "text": text}))
                self.stand_down()
            return None

    return guarded


class Mammoth(SchedulerPlugin):
    """Follows every run on one scheduler. If it fails it stands down, and runs go on as plain graphs."""

    name = NAME
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.is_active = True
        self.restart(scheduler)
        internals.add_handler(scheduler, NAME, self.answer)
        internals.raise_adaptive_target(scheduler, self.workers_wanted)
        try:
            internals.add_page(scheduler, "mammoth", _build_page)
        except Exception:
            logger.exception("the Mammoth page could not be added")
            self.has_lost_page = True
        else:
            self.has_lost_page = False

    def restart(self, scheduler: Scheduler) -> None:
        self.sweeps: dict[str, Sweep] = {}
        """The runs that the scheduler still knows, by their tokens."""
        self.recent: deque[Sweep] = deque(maxlen=_RUNS_SHOWN)
        """The latest runs, for the dashboard."""
        self.cycles: dict[str, Event] = {}
        """For each client that is cycling, the event with which its current cycle began."""
        self.parts: dict[Key, list[Key]] = {}
        """For each task that is processing, the parts that were cut from it."""

    def stand_down(self) -> None:
        """Stop placing and splitting for good, and free the tasks that are pinned."""
        self.is_active = False
        self.sweeps.clear()
        self._soon(placement.unpin_all)

    def _soon(self, action: Callable[..., None], *args: Any) -> None:
        """Call `action(scheduler, *args)` once Dask has finished the transitions that it is making."""
        self.scheduler.loop.add_callback(self._act, action, *args)

    @_guarded
    def _act(self, action: Callable[..., None], *args: Any) -> None:
        action(self.scheduler, *args)

    @_guarded
    def update_graph(self, scheduler: Scheduler, *, client: str, tasks: list[Key], **_: Any) -> None:
        if not self.is_active:
            return
        runs: dict[str, list[tuple[TaskState, Label]]] = defaultdict(list)
        for task in map(scheduler.tasks.__getitem__, tasks):
            label = internals.label_of(task)
            if label and task.state == "released":
                runs[label.run.token].append((task, label))
        first_triggers = [task for nodes in runs.values() for task in self._follow(nodes, client)]
        # After an error upstream, Dask is about to mark these as failed.
        if runs and not any(scheduler.tasks[key].exception_blame for key in tasks):
            internals.start(scheduler, first_triggers)

    def _follow(self, nodes: list[tuple[TaskState, Label]], client: str) -> list[TaskState]:
        """Add new tasks of one run to its sweep and put them in order. Return the triggers that should start first."""
        run = nodes[0][1].run
        two_waves = 2 * self.scheduler.total_nthreads
        if run.token not in self.sweeps:
            self.sweeps[run.token] = Sweep(run, self.cycles.get(client))
            self.recent.append(self.sweeps[run.token])
        sweep = self.sweeps[run.token]
        triggers = [(task, label) for task, label in nodes if label.role == "trigger" and task.key not in sweep.keys]
        for task, label in nodes:
            sweep.add(task.key, label)
            if label.role in PHASES and placement.is_loaded_by_run(self.scheduler, label):
                sweep.unbound[label.block] = label
        # Dask's queue holds back the blocks that a run loads itself. Otherwise all triggers are ready at once, and
        # only their priorities keep them from running far ahead of the aggregates.
        is_queued = sweep.unbound and not (run.movable or run.shuffled)
        placement.prioritise(nodes, ahead=len(sweep.status) if is_queued else two_waves)
        return [task for task, _ in heapq.nsmallest(two_waves, triggers, key=lambda node: node[1].rank)]

    @_guarded
    def transition(self, key: Key, start: str, finish: str, *args: Any, **_: Any) -> None:
        if start == "processing" and key in self.parts:
            self._soon(internals.withdraw, self.parts.pop(key))
        if not self.is_active and start == "processing":  # it was pinned, and could not be freed while it ran
            internals.pin(self.scheduler.tasks[key], None)
        if not self.sweeps:
            return
        task = self.scheduler.tasks[key]
        if finish in ("memory", "waiting"):
            for waiter in task.dependents if finish == "memory" else (task,):
                if internals.is_ready(waiter):
                    self._bind(waiter)
        found = self._sweep_of(task)
        if found:
            sweep, label = found
            sweep.move(key, label, finish)
            if finish == "no-worker":
                self._soon(placement.rescue, task)
            elif finish == "forgotten":
                self._let_go(task)

    def _bind(self, task: TaskState) -> None:
        """Choose the worker of a task that has just become ready."""
        found = self._sweep_of(task)
        if found and found[0].run.placement:
            sweep, label = found
            was_unbound = label.block in sweep.unbound
            placement.bind(self.scheduler, sweep, task, label)
            if was_unbound and placement.is_near_the_end(self.scheduler, sweep):
                self._soon(placement.deal, sweep)

    def _let_go(self, task: TaskState) -> None:
        """Stop following a task and, if it was the last, its run."""
        found = self._sweep_of(task)
        if found:
            sweep = found[0]
            sweep.keys.discard(task.key)
            if not sweep.keys:
                del self.sweeps[sweep.run.token]

    def _sweep_of(self, task: TaskState) -> tuple[Sweep, Label] | None:
        label = internals.label_of(task)
        return (sweep, label) if label and (sweep := self.sweeps.get(label.run.token)) else None

    @_guarded
    def forget_history(self, keys: list[Key]) -> None:
        """Forget how these results were made."""
        results = [task for key in keys if (task := self.scheduler.tasks.get(key)) and task.state == "memory"]
        for task in results:
            self._let_go(task)
        internals.forget_history(self.scheduler, results)

    @_guarded
    def log_event(self, topic: str, msg: Any) -> None:
        if topic == NAME:
            if msg["kind"] == "task" and (sweep := self.sweeps.get(msg["run"])):
                sweep.finish(msg)
            elif msg["kind"] == "cycle begins":
                self.cycles[msg["client"]] = msg
            elif msg["kind"] == "cycle ends":
                self.cycles.pop(msg["client"], None)
        elif isinstance(msg, dict) and msg.get("action") == "worker-status-change" and msg.get("status") != "running":
            delay = _PAUSE_SECONDS if msg.get("status") == "paused" else 0
            self.scheduler.loop.call_later(delay, self._evacuate, topic)

    @_guarded
    def _evacuate(self, address: str) -> None:
        """Move the waiting tasks off a worker, for as long as it is paused or retiring."""
        worker = self.scheduler.workers.get(address)
        if self.sweeps and worker and worker.processing and worker not in self.scheduler.running:
            if self.scheduler.running:
                placement.evacuate(self.scheduler, worker)
            self.scheduler.loop.call_later(_PAUSE_SECONDS, self._evacuate, address)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.cycles.pop(client, None)

    @_guarded
    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        internals.forget_resource(scheduler, worker)

    @_guarded
    def answer(self, key: Key, worker: str, attempt: str, origin: Any, progress: Any, cut: int) -> dict[str, Any]:
        """Tell a running task whether to go on, how many new parts will come for its work, and which are alive.

        `cut` parts have been started for this attempt so far. They are numbered from zero.
        """
        task = self.scheduler.tasks.get(key)
        origin = Origin(*origin)
        if task is None or task.processing_on is None or task.processing_on.address != worker:
            return {"abort": True}
        own = task.processing_on
        group = f"{origin.role}-part-{origin.run}"
        helpers, slack = self._helpers(own, origin, skew.Progress(*progress)) if progress else ([], 0.0)
        cut_now = cut + len(helpers)
        for number, helper in enumerate(helpers, cut):
            part = Task((group, attempt, number), run_part, worker, attempt, number, cut_now, origin)
            self.parts.setdefault(key, []).append(part.key)
            internals.submit(self.scheduler, part, helper, before=task)
        alive = []
        for number in range(cut_now):
            started = self.scheduler.tasks.get((group, attempt, number))
            if started and started.processing_on and not self._is_frozen(started.processing_on, own):
                alive.append(number)
        return {"abort": False, "parts": len(helpers), "slack": slack, "alive": alive}

    def _helpers(self, own: WorkerState, origin: Origin, progress: skew.Progress) -> tuple[list[WorkerState], float]:
        """Return a worker for each part that a task should give away, and how far it is from straggling, in seconds."""
        sweep = self.sweeps.get(origin.run)
        if sweep is None or sweep.rule is None:
            return [], 0.0
        free = self._other_threads(own)
        idle = sum(load < 1 for load, _ in free)
        threads = len(free) + 1
        tally = sweep.tally(origin.role)
        count = skew.parts(progress, tally, threads, idle, sweep.rule) - 1
        sweep.parts[origin.block] += count
        return [helper for _, helper in free[:count]], skew.slack(progress, tally, threads, sweep.rule)

    def _other_threads(self, own: WorkerState) -> list[tuple[float, WorkerState]]:
        """Return the load and the worker of every other thread, least loaded first. Below one, a thread is idle."""
        threads = [
            ((len(worker.processing) - len(worker.long_running) + slot) / worker.nthreads, worker)
            for worker in self.scheduler.running
            if not self._is_frozen(worker, own)
            for slot in range(worker.nthreads - (worker is own))
        ]
        return sorted(threads, key=lambda entry: entry[0])

    def _is_frozen(self, worker: WorkerState, awake: WorkerState) -> bool:
        """Whether a worker has fallen silent. It is compared with another, since a busy scheduler hears all late."""
        heartbeat = 1 + len(self.scheduler.workers) / 50  # no less than Dask's interval
        return awake.last_seen - worker.last_seen > heartbeat + _SILENCE_SECONDS

    def workers_wanted(self, target_duration: Any) -> int:
        """Return how many workers would finish the tasks that are not ready yet in Dask's target duration."""
        duration = parse_timedelta(target_duration or dask.config.get("distributed.adaptive.target-duration"))
        seconds = sum(sweep.seconds_unstarted() for sweep in self.sweeps.values())
        tasks = sum(len(sweep.unstarted["aggregate"]) for sweep in self.sweeps.values())
        threads_each = self.scheduler.total_nthreads / len(self.scheduler.workers) if self.scheduler.workers else 1
        return math.ceil(min(seconds / duration, tasks) / threads_each)


def _build_page(scheduler: Scheduler, document: Any) -> None:
    from .dashboard import build_page  # it imports Bokeh

    build_page(scheduler, document)
