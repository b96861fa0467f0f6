"""The report that `md.monitor` fills: its figures, its text and its plot."""

from collections import Counter
from typing import Any

import numpy as np
import pandas as pd
from dask.utils import format_bytes, format_time

from ..display import as_html, as_text, by_reason, pyplot
from .events import Event

_COLUMNS = ["run", "role", "block", "part", "parts", "worker", "thread", "start", "stop", "waited"]
_COLOURS = {"trigger": "#e69f00", "aggregate": "#0072b2", "part": "#cc3311"}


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
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self.threads = 1
        self.splits = self.bytes_moved = self.iterations = self.cache_hits = 0
        self._runs: dict[str, Event] = {}
        self._attempts: dict[str, Event] = {}
        self._done: dict[tuple[str, str, int], Event] = {}  # a task that ran twice counts once
        self._begun: dict[str, int] = {}

    def _record(self, event: Event) -> None:
        """Add one event to the report."""
        if event["kind"] == "iteration":
            self.iterations += 1
            self.cache_hits += event["cache_hits"]
        elif event["kind"] == "transfer":
            self.bytes_moved += event["bytes"]
        elif event["kind"] == "run":
            self._runs[event["run"]] = event["of"]
        elif event["attempt"] not in self._attempts:
            self._attempts[event["attempt"]] = event
            self.splits += bool(event["parts"])
            self.bytes_moved += event["bytes"]
            if not event["part"]:
                self._runs[event["run"]], self._begun[event["run"]] = event["of"], event["of"]["tasks"]
                self._done[event["run"], event["role"], event["block"]] = event

    def _progress(self) -> tuple[int, int | None]:
        """Return how many tasks or iterations are done, and how many there are if that is known."""
        done = sum(role != "serial" for _, role, _ in self._done)
        return (done, sum(self._begun.values())) if self._begun else (self.iterations, None)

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
        return dict(+counts)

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
        shapes = [self._runs.get(run, {}).get("shape") for run in table["run"]]
        table["block"] = [
            shape and tuple(map(int, np.unravel_index(at, shape))) for at, shape in zip(table["block"], shapes)
        ]
        return table.sort_values("start", ignore_index=True)

    @property
    def utilisation(self) -> float:
        """The share of all threads' time spent in triggers and aggregates, from the first to the last."""
        tasks = self.tasks
        threads = max(self.threads, 1)
        return float(tasks["seconds"].sum() / (threads * tasks["stop"].max())) if len(tasks) else 0.0

    def _rows(self) -> dict[str, str]:
        rows = {"time": format_time(self.seconds)}
        tasks = self.tasks
        if not len(tasks) and not self.iterations:
            rows["tasks"] = "none ran; results are lazy, so call .compute() inside the with block"
        if self._runs or not self.iterations:
            for role, each in tasks[~tasks["part"].astype(bool)].groupby("role", sort=False)["seconds"]:
                rows[f"{role}s"] = (
                    f"{len(each):,}; median {format_time(each.median())}, longest {format_time(each.max())}"
                )
            rows["splits"] = f"{self.splits:,}, giving {tasks['part'].sum():,} parts" if self.splits else "0"
            rows["utilisation"] = f"{self.utilisation:.0%} of {_count(self.threads, 'thread')}"
            rows |= {"observations used": f"{self.used:,}", "dropped": by_reason(self.dropped)}
        if self.iterations:
            rows |= {"iterations": f"{self.iterations:,}", "cache hits": f"{self.cache_hits:,}"}
        return rows | {"bytes moved": format_bytes(self.bytes_moved)}

    def __repr__(self) -> str:
        return as_text("Report", self._rows())

    def _repr_html_(self) -> str:
        longest = self.tasks.nlargest(10, "seconds") if self._attempts else self.tasks
        table = longest[["role", "block", "part", "parts", "worker", "seconds"]].to_html(
            index=False, border=0, float_format="%.3f"
        )
        return f"{as_html('Report', self._rows())}<details><summary>The longest tasks</summary>{table}</details>"

    def plot(self) -> Any:
        """Draw each thread's tasks, the time per block and the fate of the observations. Returns the figure."""
        figure, axes = pyplot().subplot_mosaic("TT;BO", figsize=(10, 6), layout="constrained")
        splits = _count(self.splits, "split")
        axes["T"].set_title(f"{self.utilisation:.0%} utilisation, {splits}, {format_bytes(self.bytes_moved)} moved")
        tasks = self.tasks
        if len(tasks):
            _plot_threads(axes["T"], tasks)
            run = tasks.groupby("run")["seconds"].sum().idxmax()
            _plot_blocks(axes["B"], tasks[tasks["run"] == run], self._runs[run]["shape"])
        fates = {"used": self.used} | self.dropped
        axes["O"].bar_label(axes["O"].barh(list(fates), list(fates.values()), height=0.6), padding=3, fmt="{:,.0f}")
        axes["O"].set(
            title="Observations", xlim=(0, 1.2 * max(*fates.values(), 1)), ylim=(max(len(fates), 3) - 0.5, -0.5)
        )
        return figure


def _count(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def _plot_threads(ax: Any, tasks: pd.DataFrame) -> None:
    """Draw a bar for each task, in the first row of its worker that is free when it starts."""
    rows = np.zeros(len(tasks), int)
    busy_until = dict[tuple[str, int], float]()
    drift = min(0.01, tasks["stop"].max() / 500)  # of a worker's clock
    for at, task in enumerate(tasks.itertuples()):  # by slot, since a thread that waits for parts is replaced
        slot = next(s for s in range(len(tasks)) if busy_until.get((task.worker, s), 0) <= task.start + drift)
        busy_until[task.worker, slot] = task.start + task.seconds
        rows[at] = list(busy_until).index((task.worker, slot))
    kinds = tasks["role"].where(~tasks["part"], "part")
    outlines = np.where(tasks["seconds"] > tasks["stop"].max() / 200, 0.4, 0)  # one would hide a short task
    for kind, each in tasks.groupby(kinds):
        style = {"color": _COLOURS[kind], "edgecolor": "white", "linewidth": outlines[each.index], "label": kind}
        ax.barh(rows[each.index], each["seconds"], left=each["start"], **style)
    ax.set(xlabel="seconds", ylabel="thread", yticks=[])
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _plot_blocks(ax: Any, tasks: pd.DataFrame, shape: tuple[int, ...]) -> None:
    """Map the seconds spent on each block, summed over all but the last two dimensions."""
    seconds = np.zeros((1, *shape))
    np.add.at(seconds[0], tuple(zip(*tasks["block"])), tasks["seconds"].to_numpy())
    image = ax.imshow(seconds.reshape(-1, *seconds.shape[-2:]).sum(axis=0), origin="lower", vmin=0, aspect="auto")
    for block in tasks.loc[tasks["parts"] > 0, "block"]:
        ax.plot(block[-1], (0, *block)[-2], "x", color=_COLOURS["part"])
    ax.figure.colorbar(image, ax=ax, label="seconds")
    ax.locator_params(integer=True, min_n_ticks=1)
    ax.set(title="Time per block (× split)", xlabel="block column", ylabel="block row")
