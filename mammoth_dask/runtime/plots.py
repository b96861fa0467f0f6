"""The three panels of a report's plot. Each function draws on one matplotlib `Axes`."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

_COLOURS = {"trigger": "#e69f00", "aggregate": "#0072b2", "part": "#cc3311"}
_OTHER_COLOUR = "#009e73"
"""For a task of any other role, such as a serial step."""


def draw_threads(ax: Any, tasks: pd.DataFrame) -> None:
    """Draw a bar for each task, from its start and as long as it worked."""
    rows = _rows_of(tasks)
    kinds = tasks["role"].where(~tasks["part"], "part")
    is_long = tasks["seconds"] > tasks["stop"].max() / 200
    outlines = np.where(is_long, 0.4, 0)  # one would hide a short task
    for kind, of_kind in tasks.groupby(kinds):
        ax.barh(
            rows[of_kind.index],
            of_kind["seconds"],
            left=of_kind["start"],
            color=_COLOURS.get(kind, _OTHER_COLOUR),
            edgecolor="white",
            linewidth=outlines[of_kind.index],
            label=kind,
        )
    ax.set(xlabel="seconds", ylabel="thread", yticks=[])
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _rows_of(tasks: pd.DataFrame) -> np.ndarray:
    """Give each task the row of the first slot of its worker that is free when it starts.

    The threads themselves would not do, since one that waits for parts is replaced by a new one.
    """
    clock_drift = min(0.01, tasks["stop"].max() / 500)
    busy_until: dict[tuple[str, int], float] = {}
    row_of_slot: dict[tuple[str, int], int] = {}
    rows = []
    for task in tasks.itertuples():
        slot = 0
        while busy_until.get((task.worker, slot), 0) > task.start + clock_drift:
            slot += 1
        busy_until[task.worker, slot] = task.start + task.seconds
        rows.append(row_of_slot.setdefault((task.worker, slot), len(row_of_slot)))
    return np.array(rows)


def draw_blocks(ax: Any, tasks: pd.DataFrame, shape: tuple[int, ...]) -> None:
    """Map the seconds spent on each block of one run, summed over all but the last two dimensions."""
    seconds = np.zeros((1, 1, *shape)[-2:])
    for task in tasks.itertuples():
        row, column = (0, 0, *task.block)[-2:]
        seconds[row, column] += task.seconds
        if task.parts:
            ax.plot(column, row, "x", color=_COLOURS["part"])

    image = ax.imshow(seconds, origin="lower", vmin=0, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="seconds")
    ax.locator_params(integer=True, min_n_ticks=1)
    ax.set(title="Time per block (× split)", xlabel="block column", ylabel="block row")


def draw_fates(ax: Any, counts: Mapping[str, int]) -> None:
    """Draw a bar for the observations that were used, and one for each reason why others were not."""
    bars = ax.barh(list(counts), list(counts.values()), height=0.6)
    ax.bar_label(bars, padding=3, fmt="{:,.0f}")
    longest = max(*counts.values(), 1)
    lines = max(len(counts), 3)
    ax.set(title="Observations", xlim=(0, 1.2 * longest), ylim=(lines - 0.5, -0.5))
