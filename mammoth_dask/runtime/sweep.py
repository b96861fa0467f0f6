"""What the scheduler knows of one run."""

import math
from collections import Counter, defaultdict
from typing import Any

import numpy as np
from dask.typing import Key

from ..compiler.tasks import Label, Run
from .skew import SplitRule, Tally

PHASES = ("trigger", "aggregate")
STATUSES = ("passes through", "waiting", "trigger", "waits for halos", "aggregate", "done")
_STATUS_AFTER = {
    ("trigger", "processing"): 2,
    ("trigger", "memory"): 3,
    ("aggregate", "processing"): 4,
    ("aggregate", "memory"): 5,
}


class Sweep:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.rule = SplitRule.from_settings(run.split) if run.split else None
        self.keys: set[Key] = set()
        self.tasks, self.finished = Counter[str](), Counter[str]()
        self.seconds: dict[str, float] = defaultdict(float)
        self.unstarted: dict[str, set[Key]] = defaultdict(set)
        self.status, self.parts = np.zeros((2, math.prod(run.shape)), int)
        self.unbound: dict[int, Label] = {}
        """Blocks that this run loads itself, and that no worker has been given yet."""
        self.bound: dict[int, str] = {}
        """The worker of each unfinished block, and how many of them each worker has."""
        self.backlog = Counter[str]()

    def add(self, key: Key, label: Label) -> None:
        if key not in self.keys:
            self.keys.add(key)
            self.tasks[label.role] += 1
            self.status[label.block] = max(self.status[label.block], label.role in PHASES)

    def move(self, key: Key, label: Label, state: str) -> None:
        if label.role in PHASES:
            (self.unstarted[label.role].add if state == "waiting" else self.unstarted[label.role].discard)(key)
            self.status[label.block] = _STATUS_AFTER.get((label.role, state), self.status[label.block])
        if state == "memory" and label.role == "aggregate":
            self.unbind(label.block)

    def bind(self, block: int, worker: str) -> None:
        self.unbind(block)
        self.unbound.pop(block, None)
        self.bound[block] = worker
        self.backlog[worker] += 1

    def unbind(self, block: int) -> None:
        if worker := self.bound.pop(block, None):
            self.backlog[worker] -= 1

    def finish(self, event: dict[str, Any]) -> None:
        if not (event["parts"] or event["part"]):
            self.finished[event["role"]] += 1
            self.seconds[event["role"]] += event["stop"] - event["start"]

    def tally(self, role: str) -> Tally:
        return Tally(self.tasks[role], self.finished[role], self.seconds[role], len(self.unstarted[role]))

    def seconds_unstarted(self) -> float:
        return sum(each.unstarted * each.seconds / max(each.finished, 1) for each in map(self.tally, PHASES))
