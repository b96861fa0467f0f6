"""The report that `md.monitor` fills: its figures and its text."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes, format_time

from ..display import as_html, as_text, by_reason, pyplot
from . import plots
from .events import PHASES, Event

_COLUMNS = ["run", "role", "block", "part", "parts", "worker", "thread", "start", "stop", "waited"]
_MOST_MISFITS = 32
"""The latest so many are printed."""


class Report:
    """The result of `md.monitor`. Print it, show it in a notebook, or call `plot`.

    Attributes
    ----------
    seconds : float
        The time spent inside the `with` block.
    splits : int
        How many tasks, and parts of tasks, gave work away.
    bytes_moved : int
        The bytes that were sent from one worker to another.
    iterations : int
        How many iterations `md.iterate` made.
    cache_hits : int
        How many times `md.iterate` found a part already in memory.
    misfits : list of float
        For each step of `md.esmda`, the root mean square of its innovations, each divided by its row's true error.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.threads = 1
        self.splits = 0
        self.bytes_moved = 0
        self.iterations = 0
        self.cache_hits = 0
        self.misfits: list[float] = []
        self._runs: dict[str, Event] = {}
        """The summary of each run that was built or computed."""
        self._begun: set[str] = set()
        """The runs of which a task has finished."""
        self._attempts: dict[str, Event] = {}
        """The report of every execution of a task or a part."""
        self._done: dict[tuple[str, str, int], Event] = {}
        """The report of each task, by run, role and block, so that a task that ran twice counts once."""
        self._tasks_done = 0

    def _record(self, event: Event) -> None:
        """Add one event to the report."""
        if event["kind"] == "iteration":
            self.iterations += 1
            self.cache_hits += event["cache_hits"]
        elif event["kind"] == "step":
            self.misfits.append(event["misfit"])
        elif event["kind"] == "transfer":
            self.bytes_moved += event["bytes"]
        elif event["kind"] == "run":
            self._runs[event["run"]] = event["of"]
        elif event["attempt"] not in self._attempts:
            self._record_attempt(event)

    def _record_attempt(self, event: Event) -> None:
        self._attempts[event["attempt"]] = event
        self.bytes_moved += event["bytes"]
        if event["parts"]:
            self.splits += 1
        if event["part"]:
            return

        run = event["run"]
        self._runs[run] = event["of"]
        self._begun.add(run)
        task = (run, event["role"], event["block"])
        if event["role"] in PHASES and task not in self._done:
            self._tasks_done += 1
        self._done[task] = event

    def _progress(self) -> tuple[int, int | None]:
        """Return how many tasks or iterations are done, and how many there are if that is known."""
        if not self._begun:
            return self.iterations, None
        return self._tasks_done, sum(self._runs[run]["tasks"] for run in self._begun)

    def _judging(self) -> list[Event]:
        """Return the finished tasks that give observations their verdicts."""
        return [event for event in self._done.values() if "used" in event]

    @property
    def used(self) -> int:
        """The number of observations that made a transition."""
        return sum(event["used"] for event in self._judging())

    @property
    def dropped(self) -> dict[str, int]:
        """The number of observations that were not used, by reason."""
        counts = Counter[str]()
        for each in [*self._runs.values(), *self._judging()]:
            counts.update(each["dropped"])
        return {reason: count for reason, count in counts.items() if count > 0}

    @property
    def dropped_transitions(self) -> int:
        """The number of transitions that held a NaN. With `reach`, an observation can lose some and still be used."""
        return sum(event["dropped_transitions"] for event in self._judging())

    @property
    def tasks(self) -> pd.DataFrame:
        """A table with a row for each trigger, aggregate and part. `seconds` leaves out the time `waited` for parts."""
        table = pd.DataFrame(list(self._attempts.values()), columns=_COLUMNS)
        table[["start", "stop"]] -= table["start"].min()
        table["seconds"] = table["stop"] - table["start"] - table["waited"]
        table["block"] = [self._block_index(run, block) for run, block in zip(table["run"], table["block"])]
        return table.sort_values("start", ignore_index=True)

    def _block_index(self, run: str, block: int) -> tuple[int, ...] | None:
        """Return a block's index along each dimension, or None if only a part has reported from its run."""
        if run not in self._runs:
            return None
        shape = self._runs[run]["shape"]
        if not shape:
            return ()
        return tuple(int(index) for index in np.unravel_index(block, shape))

    @property
    def utilisation(self) -> float:
        """The share of all threads' time spent in triggers and aggregates, from the first to the last."""
        tasks = self.tasks
        if tasks.empty:
            return 0.0
        available = max(self.threads, 1) * tasks["stop"].max()
        return float(tasks["seconds"].sum() / available)

    def _rows(self) -> dict[str, str]:
        """Return the lines of the printed report."""
        rows = {"time": format_time(self.seconds)}
        if not self._attempts and not self.iterations:
            rows["tasks"] = "none ran; results are lazy, so call .compute() inside the with block"
        if self._runs or not self.iterations:
            rows |= self._rows_of_runs()
        if self.iterations:
            rows["iterations"] = f"{self.iterations:,}"
            rows["cache hits"] = f"{self.cache_hits:,}"
        if self.misfits:
            rows["misfit by step"] = _misfits(self.misfits)
        rows["bytes moved"] = format_bytes(self.bytes_moved)
        return rows

    def _rows_of_runs(self) -> dict[str, str]:
        tasks = self.tasks
        is_part = tasks["part"].astype(bool)
        rows = {}
        for role, seconds in tasks[~is_part].groupby("role", sort=False)["seconds"]:
            median = format_time(seconds.median())
            longest = format_time(seconds.max())
            rows[f"{role}s"] = f"{len(seconds):,}; median {median}, longest {longest}"

        rows["splits"] = f"{self.splits:,}, giving {is_part.sum():,} parts" if self.splits else "0"
        rows["utilisation"] = f"{self.utilisation:.0%} of {_count(self.threads, 'thread')}"
        rows["observations used"] = f"{self.used:,}"
        rows["dropped"] = by_reason(self.dropped)
        return rows

    def __repr__(self) -> str:
        return as_text("Report", self._rows())

    def _repr_html_(self) -> str:
        tasks = self.tasks
        longest = tasks if tasks.empty else tasks.nlargest(10, "seconds")
        shown = longest[["role", "block", "part", "parts", "worker", "seconds"]]
        table = shown.to_html(index=False, border=0, float_format="%.3f")
        return f"{as_html('Report', self._rows())}<details><summary>The longest tasks</summary>{table}</details>"

    def plot(self) -> Any:
        """Draw each thread's tasks, the time per block and the fate of the observations. Returns the figure."""
        mosaic = [["threads", "threads"], ["blocks", "observations"]]
        figure, axes = pyplot().subplot_mosaic(mosaic, figsize=(10, 6), layout="constrained")
        splits = _count(self.splits, "split")
        moved = format_bytes(self.bytes_moved)
        axes["threads"].set_title(f"{self.utilisation:.0%} utilisation, {splits}, {moved} moved")

        tasks = self.tasks
        if not tasks.empty:
            plots.draw_threads(axes["threads"], tasks)
            longest_run = tasks.groupby("run")["seconds"].sum().idxmax()
            plots.draw_blocks(axes["blocks"], tasks[tasks["run"] == longest_run], self._runs[longest_run]["shape"])
        plots.draw_fates(axes["observations"], {"used": self.used} | self.dropped)
        return figure


def _misfits(misfits: list[float]) -> str:
    shown = ", ".join(f"{misfit:.3g}" for misfit in misfits[-_MOST_MISFITS:])
    return shown if len(misfits) <= _MOST_MISFITS else f"…, {shown}"


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"
