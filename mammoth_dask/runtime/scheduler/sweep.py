"""What the scheduler knows of one run, or *sweep* over the blocks: how far each block has come and where it is."""

import math
import time
from collections import Counter, defaultdict

import numpy as np
from dask.typing import Key

from ...graph.tasks import Label, Run
from ..events import Event
from ..skew import SplitRule, Tally

PHASES = ("trigger", "aggregate")
STATUSES = ("passes through", "waiting", "trigger", "waits for halos", "aggregate", "done")
PASSES_THROUGH = 0
WAITING = 1
DONE = 5
_STATUS_AFTER = {
    ("trigger", "processing"): 2,
    ("trigger", "memory"): 3,
    ("aggregate", "processing"): 4,
    ("aggregate", "memory"): DONE,
}


class Sweep:
    """The progress of one run over its blocks. `cycle` is the cycle that its client was in, if any."""

    def __init__(self, run: Run, cycle: Event | None = None) -> None:
        self.run = run
        self.cycle = cycle
        self.rule = SplitRule.from_settings(run.split) if run.split else None
        self.keys: set[Key] = set()
        """The labelled tasks that the scheduler still knows."""
        self.tasks = Counter[str]()
        self.finished = Counter[str]()
        self.seconds: dict[str, float] = defaultdict(float)
        self.unstarted: dict[str, set[Key]] = defaultdict(set)
        """These four make each role's `Tally`."""
        self.status, self.parts, self.tasks_left = np.zeros((3, math.prod(run.shape)), int)
        """For each block: its index in `STATUSES`, the parts cut from it, and its unfinished trigger and aggregate."""
        self.unfinished: set[Key] = set()
        self.dropped: dict[tuple[str, int], dict[str, int]] = {}
        """The observations that each task dropped, by reason. A task that ran twice counts once."""
        self.began = 0.0
        """When its first trigger or aggregate started, by the monotonic clock."""
        self.unbound: dict[int, Label] = {}
        """The blocks that this run loads itself, and that no worker has been given yet."""
        self.bound: dict[int, str] = {}
        """The worker of each unfinished block."""
        self.backlog = Counter[str]()
        """How many unfinished blocks each worker has."""

    def add(self, key: Key, label: Label) -> None:
        """Begin to follow a task."""
        if key not in self.keys:
            self.keys.add(key)
            self.tasks[label.role] += 1
            if label.role in PHASES:
                self.status[label.block] = WAITING
                self.unfinished.add(key)
                self.tasks_left[label.block] += 1

    def move(self, key: Key, label: Label, state: str) -> None:
        """Note the new state of a task."""
        if label.role not in PHASES:
            return
        if state == "waiting":
            self.unstarted[label.role].add(key)
            if key not in self.unfinished:  # its result was lost with a worker
                self.unfinished.add(key)
                self.tasks_left[label.block] += 1
            return
        self.unstarted[label.role].discard(key)
        status = _STATUS_AFTER.get((label.role, state))
        if status:
            self.status[label.block] = status
            self.began = self.began or time.monotonic()
        if state == "memory" and key in self.unfinished:
            self.unfinished.remove(key)
            self.tasks_left[label.block] -= 1
            if not self.tasks_left[label.block]:  # in a run that only observes, a block has no aggregate
                self.status[label.block] = DONE
                self.unbind(label.block)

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
        if not (event["parts"] or event["part"]):
            self.finished[event["role"]] += 1
            self.seconds[event["role"]] += event["stop"] - event["start"]
        if event.get("dropped"):
            self.dropped[event["role"], event["block"]] = event["dropped"]

    def tally(self, role: str) -> Tally:
        """Return the counts of the triggers, or of the aggregates."""
        return Tally(self.tasks[role], self.finished[role], self.seconds[role], len(self.unstarted[role]))

    def seconds_unstarted(self) -> float:
        """Return the work, in seconds of one thread, of the tasks that are not ready yet."""
        return sum(each.unstarted * each.seconds / max(each.finished, 1) for each in map(self.tally, PHASES))
