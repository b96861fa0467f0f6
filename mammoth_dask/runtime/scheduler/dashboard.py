"""The Mammoth page of Dask's dashboard: a table of the latest runs, and a live map of one run's blocks.

It shows no data values, since a proxy may serve it without asking for credentials.
"""

import html
import math
import time
from collections.abc import Iterable
from typing import Any

import numpy as np
from bokeh.layouts import column
from bokeh.models import ColumnDataSource, HoverTool
from bokeh.models.widgets.markups import Div
from bokeh.plotting import figure
from distributed import Scheduler

from ..events import NAME
from . import progress
from .sweep import DONE, STATUSES, Sweep

_COLOURS = np.array(["#f4f4f4", "#d0d0d0", "#e69f00", "#f7dfa5", "#0072b2", "#b5dccb"])
_SPLIT = "#cc3311"
_COLUMNS = ("x", "y", "colour", "status", "parts", "edge", "width", "text")
_REFRESH_MILLISECONDS = 200


def block_map(sweep: Sweep) -> dict[str, Any]:
    """Return a rectangle for each block. The last two dimensions are drawn, in a panel for each index of the rest."""
    shape = [size for size in sweep.run.shape if size > 1]
    rows, columns = [1, 1, *shape][-2:]
    panel, row, along = np.unravel_index(np.arange(len(sweep.status)), (math.prod(shape[:-2]), rows, columns))
    across = math.ceil(math.sqrt(panel[-1] + 1))
    return {
        "x": along + panel % across * (columns + 1),
        "y": row + panel // across * (rows + 1),
        "colour": _COLOURS[sweep.status].tolist(),
        "status": np.array(STATUSES)[sweep.status].tolist(),
        "parts": sweep.parts.copy(),
        "edge": np.where(sweep.parts, _SPLIT, "white").tolist(),
        "width": np.where(sweep.parts, 4, 0.5),
        "text": [f"+{count}" if count else "" for count in sweep.parts],
    }


def caption(sweep: Sweep) -> str:
    """Return the heading of the map."""
    done = np.count_nonzero(sweep.status == DONE)
    blocks = np.count_nonzero(sweep.status)
    return f"{done:,} of {blocks:,} blocks done, {np.count_nonzero(sweep.parts):,} split"


def table(sweeps: Iterable[Sweep]) -> str:
    """Return the HTML of a table with a row for each run."""

    def line(tag: str, cells: Iterable[str]) -> str:
        style = "text-align: left; padding: 2px 24px 2px 0; border-bottom: 1px solid #ddd"
        return "<tr>" + "".join(f'<{tag} style="{style}">{html.escape(cell)}</{tag}>' for cell in cells) + "</tr>"

    rows = [line("td", progress.row(sweep, time.monotonic())) for sweep in sweeps]
    return f'<table style="border-collapse: collapse">{line("th", progress.COLUMNS)}{"".join(rows)}</table>'


def _legend() -> Div:
    boxes = {status: f"background: {colour}; border: 1px solid #aaa" for status, colour in zip(STATUSES, _COLOURS)}
    boxes["split, with its parts"] = f"border: 3px solid {_SPLIT}"
    box = "display: inline-block; box-sizing: border-box; width: 1em; height: 1em; vertical-align: -0.15em"
    keys = [f'<span style="{box}; {style}"></span>&nbsp;{name}' for name, style in boxes.items()]
    return Div(text=" &emsp; ".join(keys), styles={"font-size": "15px"})


def build_page(scheduler: Scheduler, document: Any) -> None:
    """Fill the Bokeh document of one visitor, and keep it up to date."""
    source = ColumnDataSource({name: [] for name in _COLUMNS}, name="blocks")
    plot = figure(sizing_mode="stretch_both", match_aspect=True, toolbar_location=None, tools="")
    plot.axis.visible = plot.grid.visible = False
    blocks = plot.rect("x", "y", 0.94, 0.94, color="colour", line_color="edge", line_width="width", source=source)
    plot.text("x", "y", "text", source=source, text_align="center", text_baseline="middle", text_font_style="bold")
    plot.add_tools(HoverTool(renderers=[blocks], tooltips=[("status", "@status"), ("parts", "@parts")]))
    heading = Div(text="<h2>Mammoth: no run yet</h2>")
    runs = Div(styles={"font-size": "15px"})
    drawn = None

    def refresh() -> None:
        nonlocal drawn
        sweeps = list(scheduler.plugins[NAME].recent)
        if not sweeps:  # type: ignore[attr-defined]
            return
        runs.text = table(reversed(sweeps))
        running = [sweep for sweep in sweeps if sweep.began and sweep.keys and sweep.unfinished]
        sweep = (running or sweeps)[-1]
        if drawn != (state := (sweep.run.shape, sweep.status.tobytes(), sweep.parts.tobytes())):
            drawn = state
            source.data = block_map(sweep)
            heading.text = f"<h2>Mammoth: {caption(sweep)}</h2>"

    refresh()
    document.title = "Mammoth"
    # In a narrow window Dask's menu wraps, and covers the top of the page.
    document.add_root(column(heading, runs, _legend(), plot, sizing_mode="stretch_both", margin=(24, 10, 10, 10)))
    document.add_periodic_callback(refresh, _REFRESH_MILLISECONDS)
