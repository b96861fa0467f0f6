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
from .sweep import Status, Sweep

_STATUS_NAMES = np.array([status.name.lower().replace("_", " ") for status in Status])
_COLOURS = np.array(["#f4f4f4", "#d0d0d0", "#e69f00", "#f7dfa5", "#0072b2", "#b5dccb"])
"""The colour of each status."""
_SPLIT_COLOUR = "#cc3311"
_COLUMNS = ("x", "y", "colour", "status", "parts", "edge", "width", "text")
_REFRESH_MILLISECONDS = 200


def block_map(sweep: Sweep) -> dict[str, Any]:
    """Return a rectangle for each block. The last two dimensions are drawn, in a panel for each index of the rest."""
    shape = [size for size in sweep.run.shape if size > 1]
    rows, columns = [1, 1, *shape][-2:]
    panels = math.prod(shape[:-2])
    panels_across = math.ceil(math.sqrt(panels))

    panel, y, x = np.unravel_index(np.arange(sweep.blocks), (panels, rows, columns))
    panel_y, panel_x = np.divmod(panel, panels_across)
    is_split = sweep.parts > 0
    return {
        "x": x + panel_x * (columns + 1),  # with a gap of one block between panels
        "y": y + panel_y * (rows + 1),
        "colour": _COLOURS[sweep.status].tolist(),
        "status": _STATUS_NAMES[sweep.status].tolist(),
        "parts": sweep.parts.copy(),
        "edge": np.where(is_split, _SPLIT_COLOUR, "white").tolist(),
        "width": np.where(is_split, 4, 0.5),
        "text": [f"+{count}" if count else "" for count in sweep.parts],
    }


def caption(sweep: Sweep) -> str:
    """Return the heading of the map."""
    return f"{sweep.blocks_done:,} of {sweep.blocks_reached:,} blocks done, {sweep.blocks_split:,} split"


def table(sweeps: Iterable[Sweep]) -> str:
    """Return the HTML of a table with a row for each run."""
    rows = [_html_row("th", progress.COLUMNS)]
    rows += [_html_row("td", progress.row(sweep, time.monotonic())) for sweep in sweeps]
    return f'<table style="border-collapse: collapse">{"".join(rows)}</table>'


def _html_row(tag: str, texts: Iterable[str]) -> str:
    style = "text-align: left; padding: 2px 24px 2px 0; border-bottom: 1px solid #ddd"
    cells = [f'<{tag} style="{style}">{html.escape(text)}</{tag}>' for text in texts]
    return f"<tr>{''.join(cells)}</tr>"


def _legend() -> Div:
    styles = {name: f"background: {colour}; border: 1px solid #aaa" for name, colour in zip(_STATUS_NAMES, _COLOURS)}
    styles["split, with its parts"] = f"border: 3px solid {_SPLIT_COLOUR}"
    box = "display: inline-block; box-sizing: border-box; width: 1em; height: 1em; vertical-align: -0.15em"
    keys = [f'<span style="{box}; {style}"></span>&nbsp;{name}' for name, style in styles.items()]
    return Div(text=" &emsp; ".join(keys), styles={"font-size": "15px"})


def _plot(source: ColumnDataSource) -> figure:
    plot = figure(sizing_mode="stretch_both", match_aspect=True, toolbar_location=None, tools="")
    plot.axis.visible = False
    plot.grid.visible = False
    blocks = plot.rect("x", "y", 0.94, 0.94, color="colour", line_color="edge", line_width="width", source=source)
    plot.text("x", "y", "text", source=source, text_align="center", text_baseline="middle", text_font_style="bold")
    plot.add_tools(HoverTool(renderers=[blocks], tooltips=[("status", "@status"), ("parts", "@parts")]))
    return plot


def _sweep_to_draw(sweeps: list[Sweep]) -> Sweep:
    """Return the newest run that is under way, or else the last."""
    for sweep in reversed(sweeps):
        if sweep.began and sweep.keys and sweep.unfinished:
            return sweep
    return sweeps[-1]


def build_page(scheduler: Scheduler, document: Any) -> None:
    """Fill the Bokeh document of one visitor, and keep it up to date."""
    source = ColumnDataSource({name: [] for name in _COLUMNS}, name="blocks")
    heading = Div(text="<h2>Mammoth: no run yet</h2>")
    runs = Div(styles={"font-size": "15px"})
    drawn = None

    def refresh() -> None:
        nonlocal drawn
        sweeps = list(scheduler.plugins[NAME].recent)  # type: ignore[attr-defined]
        if not sweeps:
            return
        runs.text = table(reversed(sweeps))

        sweep = _sweep_to_draw(sweeps)
        picture = (sweep.run.shape, sweep.status.tobytes(), sweep.parts.tobytes())
        if picture != drawn:
            drawn = picture
            source.data = block_map(sweep)
            heading.text = f"<h2>Mammoth: {caption(sweep)}</h2>"

    refresh()
    document.title = "Mammoth"
    margin = (24, 10, 10, 10)  # in a narrow window Dask's menu wraps, and covers the top of the page
    document.add_root(column(heading, runs, _legend(), _plot(source), sizing_mode="stretch_both", margin=margin))
    document.add_periodic_callback(refresh, _REFRESH_MILLISECONDS)
