"""The dashboard's tables of runs and of `iterate`'s jobs, as text."""

import math
from collections import Counter

import numpy as np

from ...display import by_reason
from ...graph.tasks import Run
from ..events import PHASES, Event
from .sweep import Failure, Status, Sweep

COLUMNS = ("run", "cycle", "layers done", "blocks done", "split", "time left", "dropped observations")
JOB_COLUMNS = ("iterate", "parts", "iterations done", "last iteration", "loads", "state")
_NOTHING = "–"
_LONGEST_ERROR = 300


def row(sweep: Sweep, now: float) -> tuple[str, ...]:
    """Return the `COLUMNS` of one run, at the time `now` of the monotonic clock."""
    return (
        sweep.run.name,
        _cycle(sweep),
        _layers(sweep),
        f"{sweep.blocks_done:,} of {sweep.blocks_reached:,}",
        f"{sweep.blocks_split:,}",
        _time_left(sweep, now),
        _dropped(sweep),
    )


def job_row(job: Event) -> tuple[str, ...]:
    """Return the `JOB_COLUMNS` of one job of `iterate`."""
    return (
        job["name"],
        f"{job['parts']:,}",
        f"{job['iterations']:,} of at most {job['most']:,}",
        f"{job['seconds']:.2f} s" if job["iterations"] else _NOTHING,
        f"{job['loads']:,}",
        job["state"],
    )


def _cycle(sweep: Sweep) -> str:
    if sweep.cycle is None:
        return _NOTHING
    number = sweep.cycle["number"] + 1
    total = sweep.cycle["total"]
    return f"{number:,} of {total:,}" if total else f"{number:,}"


def _layers(sweep: Sweep) -> str:
    """Return how many layers are done. Those that share a block end together, so the count may be rounded."""
    if not sweep.run.layers:
        return _NOTHING
    axes, lengths = zip(*sweep.run.layers)
    is_finished = np.isin(sweep.status, (Status.PASSES_THROUGH, Status.DONE)).reshape(sweep.run.shape)
    other_axes = tuple(axis for axis in range(is_finished.ndim) if axis not in axes)
    by_layer = is_finished.all(axis=other_axes)

    total = math.prod(lengths)
    done = total * np.count_nonzero(by_layer) // by_layer.size
    return f"{done:,} of {total:,}"


def _time_left(sweep: Sweep, now: float) -> str:
    """Return the time left, if the remaining tasks and cycles go at the same rate as the finished ones did."""
    left = len(sweep.unfinished)
    done = sum(sweep.tasks[role] for role in PHASES) - left
    if sweep.failure:
        return _failure(sweep.run, sweep.failure)
    if not left:
        return "done"
    if not sweep.keys:
        return "stopped"
    if not done:
        return "not known yet"

    seconds_each = (now - sweep.began) / done
    text = f"about {_rounded(seconds_each * left)}"
    if sweep.cycle and sweep.cycle["seconds_after"]:
        text += f", then {_rounded(sweep.cycle['seconds_after'])} for later cycles"
    return text


def _failure(run: Run, failure: Failure) -> str:
    if failure.block is None:
        kind, _, _ = failure.error.partition("(")  # the rest may hold a path or a URL
        return f"failed in an input, with {kind[:_LONGEST_ERROR]}"
    error = failure.error if len(failure.error) <= _LONGEST_ERROR else f"{failure.error[:_LONGEST_ERROR]}…"
    index = np.unravel_index(failure.block, run.shape)
    place = ", ".join(f"{dim} {at}" for dim, at in zip(run.dims, index))
    return f"failed in the {failure.role} of block {failure.block} ({place}): {error}"


def _rounded(seconds: float) -> str:
    if seconds < 100:
        return f"{math.ceil(seconds)} s"
    if seconds < 6000:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"


def _dropped(sweep: Sweep) -> str:
    if sweep.run.dropped is None:  # another run over the same observations shows them
        return _NOTHING
    counts = Counter(sweep.run.dropped)
    for of_task in sweep.dropped.values():
        counts.update(of_task)
    return by_reason({reason: count for reason, count in counts.most_common() if count > 0})
