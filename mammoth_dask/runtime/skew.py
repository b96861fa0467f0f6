"""Deciding whether a task straggles: Algorithm 1 of the Mammoth paper, as a pure function."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from dask.utils import parse_bytes, parse_timedelta

SHORTEST_MEAN = 0.05
"""The least mean time of a task, in seconds. Beside tasks that take no time at all, everything would straggle."""


class Tally(NamedTuple):
    """Counts of the triggers, or of the aggregates, of one run. `finished` and `seconds` leave out split tasks."""

    tasks: int
    finished: int
    seconds: float
    unstarted: int

    @property
    def mean(self) -> float:
        """The mean time of a task, in seconds."""
        return max(self.seconds / max(self.finished, 1), SHORTEST_MEAN)


class Progress(NamedTuple):
    """What a running task reports. `elapsed` and `remaining` are in seconds."""

    elapsed: float
    remaining: float
    split_before: bool
    """Whether it has been split already, or is itself a part."""
    traffic: float = 0.0
    """The bytes of per-point transitions that it makes or takes in a second."""


class SplitRule(NamedTuple):
    """The settings under `mammoth.split`, in seconds and bytes."""

    confidence: float
    sensitivity: float
    shortest: float
    bandwidth: float

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "SplitRule":
        return cls(
            confidence=float(settings["confidence"]),
            sensitivity=float(settings["sensitivity"]),
            shortest=parse_timedelta(settings["shortest-part"]),
            bandwidth=parse_bytes(settings["bandwidth"]),
        )


def parts(task: Progress, phase: Tally, threads: int, idle: int, rule: SplitRule) -> int:
    """Return into how many parts the rest of a task should be cut. One leaves it whole.

    Nothing is judged until the share `confidence` (δ) of the first wave has finished, unless the phase has too
    few tasks to fill half the threads. A task straggles if it will take 1 + γ times the mean. γ is `sensitivity`
    plus the waves still to start, since those would hide a straggler.
    """
    if task.traffic > rule.bandwidth:  # moving the work would take longer than doing it
        return 1
    most = math.floor(task.remaining / rule.shortest)
    if task.split_before:  # its parts are longer than the mean by design, so only an idle thread is a reason
        return max(1, min(idle + 1, most))

    first_wave = min(threads, phase.tasks)
    fills_half_the_threads = 2 * phase.tasks > threads
    if fills_half_the_threads and phase.finished < rule.confidence * first_wave:
        return 1
    if slack(task, phase, threads, rule) >= 0:
        return 1

    wanted = max(math.ceil(task.remaining / phase.mean), idle + 1)
    return max(1, min(wanted, threads, most))


def slack(task: Progress, phase: Tally, threads: int, rule: SplitRule) -> float:
    """Return how many seconds longer a task could take without straggling. It is negative for a straggler."""
    if task.split_before:
        return 0.0
    gamma = rule.sensitivity + phase.unstarted / threads
    return (1 + gamma) * phase.mean - task.elapsed - task.remaining
