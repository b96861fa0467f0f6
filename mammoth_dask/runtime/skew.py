"""Deciding whether a task straggles: Algorithm 1 of the Mammoth paper, as a pure function."""

import math
from typing import NamedTuple

SHORTEST_MEAN = 0.05
"""Seconds. Beside tasks that take no time at all, everything would straggle."""


class Tally(NamedTuple):
    """The triggers, or the aggregates, of one run. `finished` and `seconds` leave out tasks that were split."""

    tasks: int
    finished: int
    seconds: float
    unstarted: int


class Progress(NamedTuple):
    elapsed: float
    remaining: float
    split_before: bool
    """It has been split already, or is itself a part."""
    freight: float = 0.0
    """The bytes of per-point transitions that it makes or takes in a second."""


class Rule(NamedTuple):
    confidence: float
    sensitivity: float
    shortest: float
    bandwidth: float


def parts(task: Progress, phase: Tally, threads: int, idle: int, rule: Rule) -> int:
    """Into how many parts the rest of a task should be cut. One leaves it whole.

    Nothing is judged until the share `confidence` (δ) of the first wave has finished, unless the phase has too
    few tasks to fill half the threads. A task straggles if it will take 1 + γ times the mean. γ is `sensitivity`
    plus the waves still to start, since those would hide a straggler.
    """
    confidence, sensitivity, shortest, bandwidth = rule
    if task.freight > bandwidth:  # moving the work would take longer than doing it
        return 1
    if task.split_before:  # its parts are longer than the mean by design, so only an idle thread is a reason
        return max(1, min(idle + 1, math.floor(task.remaining / shortest)))
    if phase.finished < confidence * min(threads, phase.tasks) and 2 * phase.tasks > threads:
        return 1
    mean = max(phase.seconds / max(phase.finished, 1), SHORTEST_MEAN)
    gamma = sensitivity + phase.unstarted / threads
    if task.remaining <= (1 + gamma) * mean - task.elapsed:
        return 1
    wanted = max(math.ceil(task.remaining / mean), idle + 1)
    return max(1, min(wanted, threads, math.floor(task.remaining / shortest)))
