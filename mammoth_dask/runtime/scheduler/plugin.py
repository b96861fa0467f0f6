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
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Scheduler, SchedulerPlugin

from ...graph.tasks import Label
from .. import internals, skew
from ..events import NAME, PHASES, WARNINGS, Event
from ..worker.splitting import Origin
from . import parts, placement
from .sweep import Status, Sweep

if TYPE_CHECKING:
    from distributed.scheduler import TaskState

logger = logging.getLogger(__name__)

PLAIN = "Results are the same, but runs go on as plain graphs, without placement and splitting"
_PAUSE_SECONDS = 1.0
"""A paused worker keeps its tasks for this long, since most pauses end sooner than its blocks could move."""
_RUNS_SHOWN = 6
_JOBS_SHOWN = 3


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
        self.jobs: dict[tuple[str, str], Event] = {}
        """The latest reports of `iterate`, by client and name. So a job that is run again and again has one row."""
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
        nodes_by_run: dict[str, list[tuple[TaskState, Label]]] = defaultdict(list)
        for key in tasks:
            task = scheduler.tasks[key]
            label = internals.label_of(task)
            if label and task.state == "released":
                nodes_by_run[label.run.token].append((task, label))
        if not nodes_by_run:
            return

        first_triggers = []
        for nodes in nodes_by_run.values():
            first_triggers += self._follow(nodes, client)
        # After an error upstream, Dask is about to mark these as failed.
        if not any(scheduler.tasks[key].exception_blame for key in tasks):
            internals.start(scheduler, first_triggers)

    def _follow(self, nodes: list[tuple[TaskState, Label]], client: str) -> list[TaskState]:
        """Add new tasks of one run to its sweep and put them in order. Return the triggers that should start first."""
        _, any_label = nodes[0]
        run = any_label.run
        if run.token not in self.sweeps:
            self.sweeps[run.token] = Sweep(run, self.cycles.get(client))
            self.recent.append(self.sweeps[run.token])
        sweep = self.sweeps[run.token]

        new_triggers = []
        for task, label in nodes:
            if label.role == "trigger" and task.key not in sweep.keys:
                new_triggers.append((task, label))
            sweep.add(task.key, label)
            if label.role in PHASES and placement.is_loaded_by_run(self.scheduler, label):
                sweep.unbound[label.block] = label

        # Dask's queue holds back the blocks that a run loads itself. Otherwise all triggers are ready at once, and
        # only their priorities keep them from running far ahead of the aggregates.
        two_waves = 2 * self.scheduler.total_nthreads
        is_queued = sweep.unbound and not run.movable and not run.shuffled
        placement.prioritise(nodes, ahead=sweep.blocks if is_queued else two_waves)
        return [task for task, _ in heapq.nsmallest(two_waves, new_triggers, key=placement.rank_of)]

    @_guarded
    def transition(self, key: Key, start: str, finish: str, *args: Any, **_: Any) -> None:
        if start == "processing":
            if key in self.parts:
                self._soon(internals.withdraw, self.parts.pop(key))
            if not self.is_active:  # it was pinned, and could not be freed while it ran
                internals.pin(self.scheduler.tasks[key], None)
        if not self.sweeps:
            return

        task = self.scheduler.tasks[key]
        if finish == "memory":
            for dependent in task.dependents:
                if internals.is_ready(dependent):
                    self._bind(dependent)
        elif finish == "waiting" and internals.is_ready(task):
            self._bind(task)

        found = self._sweep_of(task)
        if found is None:
            return
        sweep, label = found
        sweep.move(key, label, finish)
        if finish == "no-worker":
            self._soon(placement.rescue, task)
        elif finish == "forgotten":
            self._let_go(task)
        elif finish == "erred":
            culprit = task.exception_blame or task
            sweep.fail(culprit.exception_text or "", internals.label_of(culprit))

    def _bind(self, task: TaskState) -> None:
        """Choose the worker of a task that has just become ready."""
        found = self._sweep_of(task)
        if found is None:
            return
        sweep, label = found
        if not sweep.run.placement:
            return
        was_unbound = label.block in sweep.unbound
        placement.bind(self.scheduler, sweep, task, label)
        if was_unbound and placement.is_near_the_end(self.scheduler, sweep):
            self._soon(placement.share_out_last_blocks, sweep)

    def _let_go(self, task: TaskState) -> None:
        """Stop following a task and, if it was the last, its run."""
        found = self._sweep_of(task)
        if found is None:
            return
        sweep, _ = found
        sweep.keys.discard(task.key)
        if not sweep.keys:
            del self.sweeps[sweep.run.token]

    def _sweep_of(self, task: TaskState) -> tuple[Sweep, Label] | None:
        """Return a task's sweep and label, or None if it belongs to no run that is followed."""
        label = internals.label_of(task)
        if label is None or label.run.token not in self.sweeps:
            return None
        return self.sweeps[label.run.token], label

    @_guarded
    def forget_history(self, keys: list[Key]) -> None:
        """Forget how these results were made."""
        known = [self.scheduler.tasks[key] for key in keys if key in self.scheduler.tasks]
        results = [task for task in known if task.state == "memory"]
        for task in results:
            self._let_go(task)
        internals.forget_history(self.scheduler, results)

    @_guarded
    def log_event(self, topic: str, msg: Any) -> None:
        if topic == NAME:
            self._hear(msg)
        elif isinstance(msg, dict) and msg.get("action") == "worker-status-change":
            self._note_status(address=topic, status=msg.get("status"))

    def _hear(self, event: Event) -> None:
        """Note an event from a task or from a client."""
        if event["kind"] == "task" and event["run"] in self.sweeps:
            self.sweeps[event["run"]].finish(event)
        elif event["kind"] == "cycle begins":
            self.cycles[event["client"]] = event
        elif event["kind"] == "cycle ends":
            self.cycles.pop(event["client"], None)
        elif event["kind"] == "job":
            self._note_job(event)

    def _note_job(self, job: Event) -> None:
        name = job["client"], job["name"]
        if name in self.jobs and self.jobs[name]["state"] != "running":
            del self.jobs[name]  # so that it becomes the newest
        self.jobs[name] = job
        ended = [name for name, each in self.jobs.items() if each["state"] != "running"]
        for name in ended[:-_JOBS_SHOWN]:
            del self.jobs[name]

    def blocks_running(self, sweep: Sweep) -> set[int]:
        """Return the blocks of a run whose task had a thread at its worker's last heartbeat."""
        blocks = set()
        for worker in self.scheduler.workers.values():
            for task in [*worker.executing, *worker.long_running]:
                is_running = task.state == "processing" and task.key in sweep.unfinished
                label = internals.label_of(task) if is_running else None
                if label:
                    blocks.add(label.block)
        return blocks

    def _note_status(self, address: str, status: str | None) -> None:
        """Begin to move tasks off a worker that has stopped running them."""
        if status != "running":
            delay = _PAUSE_SECONDS if status == "paused" else 0
            self.scheduler.loop.call_later(delay, self._evacuate, address)

    @_guarded
    def _evacuate(self, address: str) -> None:
        """Move the waiting tasks off a worker, for as long as it is paused or retiring."""
        worker = self.scheduler.workers.get(address)
        if worker is None or worker in self.scheduler.running:
            return
        if not self.sweeps or not worker.processing:
            return
        if self.scheduler.running:
            placement.evacuate(self.scheduler, worker)
        self.scheduler.loop.call_later(_PAUSE_SECONDS, self._evacuate, address)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self.cycles.pop(client, None)
        for name, job in self.jobs.items():
            if job["client"] == client and job["state"] == "running":
                self.jobs[name] = job | {"state": "stopped"}

    @_guarded
    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        internals.forget_resource(scheduler, worker)

    @_guarded
    def answer(self, key: Key, worker: str, attempt: str, origin: Any, progress: Any, started: int) -> dict[str, Any]:
        """Tell a running task whether to go on, how many new parts will come for its work, and which are alive.

        `started` is the number of parts that this attempt has had so far. Without `progress`, it is waiting for them.
        """
        task = self.scheduler.tasks.get(key)
        if task is None or task.processing_on is None or task.processing_on.address != worker:
            return {"abort": True}
        own = task.processing_on
        origin = Origin(*origin)

        decision = parts.LEAVE_WHOLE
        sweep = self.sweeps.get(origin.run)
        if progress and sweep:
            decision = parts.decide(self.scheduler, sweep, own, origin.role, skew.Progress(*progress))
            if origin.key in sweep.unfinished and sweep.status[origin.block] in (Status.TRIGGER, Status.AGGREGATE):
                sweep.note_progress(origin.block, attempt, skew.Progress(*progress))
            sweep.parts[origin.block] += len(decision.helpers)

        keys = [parts.key_of(origin, attempt, number) for number in range(started + len(decision.helpers))]
        if decision.helpers:
            self.parts.setdefault(key, []).extend(keys[started:])
            parts.start(self.scheduler, task, attempt, origin, range(started, len(keys)), decision.helpers)

        alive = [number for number, part in enumerate(keys) if parts.is_alive(self.scheduler, part, awake=own)]
        return {"abort": False, "parts": len(decision.helpers), "slack": decision.slack, "alive": alive}

    def workers_wanted(self, target_duration: Any) -> int:
        """Return how many workers would finish the tasks that are not ready yet in Dask's target duration."""
        duration = parse_timedelta(target_duration or dask.config.get("distributed.adaptive.target-duration"))
        seconds = sum(sweep.seconds_unstarted() for sweep in self.sweeps.values())
        blocks = sum(len(sweep.unstarted["aggregate"]) for sweep in self.sweeps.values())
        threads_wanted = min(seconds / duration, blocks)

        workers = len(self.scheduler.workers)
        threads_each = self.scheduler.total_nthreads / workers if workers else 1
        return math.ceil(threads_wanted / threads_each)


def _build_page(scheduler: Scheduler, document: Any) -> None:
    from .dashboard import build_page  # it imports Bokeh

    build_page(scheduler, document)
