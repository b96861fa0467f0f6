"""What the scheduler knows of one run, or *sweep* over the blocks: how far each block has come and where it is."""

import math
import time
from collections import Counter, defaultdict
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from dask.typing import Key

from ...graph.tasks import Label, Run
from ..events import PHASES, Event
from ..skew import Progress, SplitRule, Tally


class Status(IntEnum):
    """How far a block has come."""

    PASSES_THROUGH = 0
    WAITING = 1
    TRIGGER = 2
    WAITS_FOR_HALOS = 3
    AGGREGATE = 4
    DONE = 5
    FAILED = 6


class Failure(NamedTuple):
    """The first error of a run. `block` is None if it came from a task outside the run, such as a load."""

    error: str
    block: int | None = None
    role: str = ""


_STATUS_AFTER = {
    ("trigger", "processing"): Status.TRIGGER,
    ("trigger", "memory"): Status.WAITS_FOR_HALOS,
    ("aggregate", "processing"): Status.AGGREGATE,
    ("aggregate", "memory"): Status.DONE,
}


class Sweep:
    """The progress of one run over its blocks. `cycle` is the cycle that its client was in, if any."""

    def __init__(self, run: Run, cycle: Event | None = None) -> None:
        self.run = run
        self.cycle = cycle
        self.rule = SplitRule.from_settings(run.split) if run.split else None
        self.keys: set[Key] = set()
        """The labelled tasks that the scheduler still knows."""
        self.unfinished: set[Key] = set()
        """The triggers and aggregates that have no result."""

        # By role, the fields of its `Tally`.
        self.tasks = Counter[str]()
        self.finished = Counter[str]()
        self.seconds: dict[str, float] = defaultdict(float)
        self.unstarted: dict[str, set[Key]] = defaultdict(set)

        self.blocks = math.prod(run.shape)
        self.status = np.full(self.blocks, Status.PASSES_THROUGH, int)
        self.parts = np.zeros(self.blocks, int)
        """How many parts have been cut from each block."""
        self.tasks_left = np.zeros(self.blocks, int)
        """How many of each block's trigger and aggregates are unfinished."""

        self.dropped: dict[tuple[str, int], dict[str, int]] = {}
        """The observations that each task dropped, by reason. A task that ran twice counts once."""
        self.began = 0.0
        """When its first trigger or aggregate started, by the monotonic clock."""
        self.reports: dict[int, dict[str, Progress]] = {}
        """For each block with a long task under way, the last report of that task and of its parts, by attempt."""
        self.failure: Failure | None = None

        self.unbound: dict[int, Label] = {}
        """The blocks that this run loads itself, and that no worker has been given yet."""
        self.bound: dict[int, str] = {}
        """The worker of each unfinished block."""
        self.backlog = Counter[str]()
        """How many unfinished blocks each worker has."""

    def add(self, key: Key, label: Label) -> None:
        """Begin to follow a task."""
        if key in self.keys:
            return
        self.keys.add(key)
        self.tasks[label.role] += 1
        if label.role in PHASES:
            self.status[label.block] = Status.WAITING
            self._expect(key, label.block)

    def _expect(self, key: Key, block: int) -> None:
        self.unfinished.add(key)
        self.tasks_left[block] += 1

    def move(self, key: Key, label: Label, state: str) -> None:
        """Note the new state of a task."""
        if label.role not in PHASES:
            return
        if int(self.status[label.block]) == _STATUS_AFTER[label.role, "processing"]:
            self.reports.pop(label.block, None)
            if state in ("released", "erred"):  # it has failed, was cancelled, or has lost its worker
                self.status[label.block] = Status.WAITING
        if state == "waiting":
            self.unstarted[label.role].add(key)
            if self.failure and self.failure.block in (None, label.block):  # it is being tried again
                self.failure = None
            if key not in self.unfinished:  # its result was lost with a worker
                self._expect(key, label.block)
            return

        self.unstarted[label.role].discard(key)
        if (label.role, state) in _STATUS_AFTER:
            self.status[label.block] = _STATUS_AFTER[label.role, state]
            self.began = self.began or time.monotonic()
        if state == "memory" and key in self.unfinished:
            self.unfinished.remove(key)
            self.tasks_left[label.block] -= 1
            if not self.tasks_left[label.block]:  # in a run that only observes, a block has no aggregate
                self.status[label.block] = Status.DONE
                self.unbind(label.block)

    def fail(self, error: str, culprit: Label | None) -> None:
        """Note that a task has failed, or cannot run. `culprit` is the label of the task that raised, if it has one."""
        if culprit is None or culprit.run.token != self.run.token:
            self.failure = self.failure or Failure(error)
            return
        self.status[culprit.block] = Status.FAILED
        self.failure = self.failure or Failure(error, culprit.block, culprit.role)

    def note_progress(self, block: int, attempt: str, progress: Progress) -> None:
        self.reports.setdefault(block, {})[attempt] = progress

    def shares_done(self) -> dict[int, float]:
        """Return how much of its task is done, for each block that has reported, from the time spent and left."""
        shares = {}
        for block, by_attempt in self.reports.items():
            elapsed = sum(each.elapsed for each in by_attempt.values())
            remaining = sum(each.remaining for each in by_attempt.values())
            shares[block] = elapsed / (elapsed + remaining)
        return shares

    def bind(self, block: int, worker: str) -> None:
        """Note which worker a block is given to."""
        self.unbind(block)
        self.unbound.pop(block, None)
        self.bound[block] = worker
        self.backlog[worker] += 1

    def unbind(self, block: int) -> None:
        """Note that a block no longer needs its worker."""
        worker = self.bound.pop(block, None)
        if worker:
            self.backlog[worker] -= 1

    def finish(self, event: Event) -> None:
        """Note the report of a task that has ended."""
        was_whole = not event["parts"] and not event["part"]
        if was_whole:
            self.finished[event["role"]] += 1
            self.seconds[event["role"]] += event["stop"] - event["start"]
        by_attempt = self.reports.get(event["block"])
        if by_attempt and event["part"]:
            by_attempt[event["attempt"]] = Progress(event["stop"] - event["start"], 0.0, split_before=True)
        if event.get("dropped"):
            self.dropped[event["role"], event["block"]] = event["dropped"]

    def tally(self, role: str) -> Tally:
        """Return the counts of the triggers, or of the aggregates."""
        return Tally(
            tasks=self.tasks[role],
            finished=self.finished[role],
            seconds=self.seconds[role],
            unstarted=len(self.unstarted[role]),
        )

    def seconds_unstarted(self) -> float:
        """Return the work, in seconds of one thread, of the tasks that are not ready yet."""
        seconds = 0.0
        for role in PHASES:
            if self.finished[role]:
                mean = self.seconds[role] / self.finished[role]
                seconds += mean * len(self.unstarted[role])
        return seconds

    @property
    def blocks_reached(self) -> int:
        """The number of blocks that have a trigger or an aggregate."""
        return int(np.count_nonzero(self.status != Status.PASSES_THROUGH))

    @property
    def blocks_done(self) -> int:
        return int(np.count_nonzero(self.status == Status.DONE))

    @property
    def blocks_split(self) -> int:
        return int(np.count_nonzero(self.parts))
