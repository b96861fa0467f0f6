"""The Mammoth page of Dask's dashboard: tables of the latest runs and jobs, and a live map of one run's blocks.

Names and errors are the user's text. They are escaped, and never read as HTML or as TeX.
"""

import html
import math
import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from bokeh.layouts import column
from bokeh.models import Axis, ColumnDataSource, FixedTicker, HoverTool, PlainText
from bokeh.models.widgets.markups import Div
from bokeh.plotting import figure
from bokeh.transform import dodge
from distributed import Scheduler

from ...graph.tasks import Run
from ..events import NAME
from . import progress
from .sweep import Status, Sweep

_QUEUED = len(Status)
"""Shown in place of the status of a block whose task has been given to a worker, but has no thread yet."""
_LOOKS = {
    Status.PASSES_THROUGH: ("passes through", "#f4f4f4"),
    Status.WAITING: ("waiting", "#d0d0d0"),
    _QUEUED: ("queued", "#c5b3e0"),
    Status.TRIGGER: ("trigger", "#e69f00"),
    Status.WAITS_FOR_HALOS: ("waits for halos", "#f7dfa5"),
    Status.AGGREGATE: ("aggregate", "#56b4e9"),
    Status.DONE: ("done", "#b5dccb"),
    Status.FAILED: ("failed", "#882255"),
}
"""The name and the colour of each."""
_SPLIT_COLOUR = "#cc3311"
_COLUMNS = ("x", "y", "block", "colour", "status", "parts", "edge", "width", "text", "bar_end")
_SIDE = 0.94
_MOST_TICKS = 20
_REFRESH_MILLISECONDS = 200


class _Arrangement(NamedTuple):
    """How a run's blocks are laid out. The last two dimensions are drawn, in a panel for each index of the rest."""

    rows: int
    columns: int
    panels: int
    dims: list[str]
    """Those of the panels, then that of the rows, and that of the columns."""

    @classmethod
    def of(cls, run: Run) -> "_Arrangement":
        """Leave out dimensions that have one block, for as long as two others remain."""
        kept = list(range(len(run.shape)))
        for axis, size in enumerate(run.shape):
            if size == 1 and len(kept) > 2:
                kept.remove(axis)
        *of_panels, rows, columns = [1] * (2 - len(kept)) + [run.shape[axis] for axis in kept]
        dims = [run.dims[axis] for axis in kept if run.dims]
        return cls(rows, columns, math.prod(of_panels), [""] * (2 - len(dims)) + dims)

    @property
    def across(self) -> int:
        return math.ceil(math.sqrt(self.panels))

    @property
    def upward(self) -> int:
        return math.ceil(self.panels / self.across)


def block_map(sweep: Sweep, running: Iterable[int]) -> dict[str, list[Any]]:
    """Return a rectangle for each block, given the blocks that have a thread."""
    arranged = _Arrangement.of(sweep.run)
    panel, y, x = np.unravel_index(np.arange(sweep.blocks), (arranged.panels, arranged.rows, arranged.columns))
    panel_y, panel_x = np.divmod(panel, arranged.across)
    x = x + panel_x * (arranged.columns + 1)  # with a gap of one block between panels
    y = y + panel_y * (arranged.rows + 1)

    shares = sweep.shares_done()
    is_queued = np.isin(sweep.status, (Status.TRIGGER, Status.AGGREGATE))
    is_queued[[*running, *shares]] = False
    names, colours = zip(*(_LOOKS[each] for each in np.where(is_queued, _QUEUED, sweep.status).tolist()))

    texts = [f"+{count}" if count else "" for count in sweep.parts]
    bar_ends = x - _SIDE / 2
    for block, share in shares.items():
        texts[block] = f"{math.floor(100 * share)}% {texts[block]}".strip()
        bar_ends[block] += _SIDE * share

    is_split = sweep.parts > 0
    return {
        "x": x.tolist(),
        "y": y.tolist(),
        "block": list(range(sweep.blocks)),
        "colour": list(colours),
        "status": list(names),
        "parts": sweep.parts.tolist(),
        "edge": np.where(is_split, _SPLIT_COLOUR, "white").tolist(),
        "width": np.where(is_split, 4, 0.5).tolist(),
        "text": texts,
        "bar_end": bar_ends.tolist(),
    }


def caption(sweep: Sweep) -> str:
    """Return the heading of the map."""
    return f"{sweep.blocks_done:,} of {sweep.blocks_reached:,} blocks done, {sweep.blocks_split:,} split"


def table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return the HTML of a table, or nothing if it has no rows."""
    if not rows:
        return ""
    lines = [_html_row("th", headings), *(_html_row("td", row) for row in rows)]
    return f'<table style="border-collapse: collapse">{"".join(lines)}</table>'


def _html_row(tag: str, texts: Iterable[str]) -> str:
    style = "text-align: left; vertical-align: top; padding: 2px 24px 2px 0; border-bottom: 1px solid #ddd"
    cells = [f'<{tag} style="{style}; max-width: 36em">{html.escape(text)}</{tag}>' for text in texts]
    return f"<tr>{''.join(cells)}</tr>"


def _legend() -> Div:
    styles = {name: f"background: {colour}; border: 1px solid #aaa" for name, colour in _LOOKS.values()}
    styles["split, with its parts"] = f"border: 3px solid {_SPLIT_COLOUR}"
    box = "display: inline-block; box-sizing: border-box; width: 1em; height: 1em; vertical-align: -0.15em"
    keys = [f'<span style="{box}; {style}"></span>&nbsp;{name}' for name, style in styles.items()]
    return Div(text=" &emsp; ".join(keys), styles={"font-size": "15px"})


def _plot(source: ColumnDataSource) -> figure:
    plot = figure(sizing_mode="stretch_both", match_aspect=True, toolbar_location=None, tools="")
    plot.grid.visible = False
    plot.outline_line_color = None
    plot.axis.axis_label_text_font_style = "normal"
    blocks = plot.rect("x", "y", _SIDE, _SIDE, color="colour", line_color="edge", line_width="width", source=source)
    bar: dict[str, Any] = {"left": dodge("x", -_SIDE / 2), "right": "bar_end", "y": dodge("y", -0.4), "height": 0.14}
    plot.hbar(**bar, fill_color="#333333", line_color=None, source=source)
    plot.text("x", "y", "text", source=source, text_align="center", text_baseline="middle", text_font_style="bold")
    tooltips = [("block", "@block"), ("status", "@status"), ("parts", "@parts")]
    plot.add_tools(HoverTool(renderers=[blocks], tooltips=tooltips))
    return plot


def _label_axes(plot: figure, run: Run) -> None:
    arranged = _Arrangement.of(run)
    *of_panels, of_rows, of_columns = arranged.dims
    across = f"blocks along {of_columns}"
    if of_panels:
        across += f", in a panel for each along {' and '.join(of_panels)}"
    _label(plot.xaxis[0], across, arranged.columns, arranged.across)
    _label(plot.yaxis[0], f"blocks along {of_rows}" if of_rows else "", arranged.rows, arranged.upward)


def _label(axis: Axis, title: str, blocks: int, panels: int) -> None:
    """Number the blocks along an axis, afresh in each panel."""
    step = math.ceil(blocks * panels / _MOST_TICKS)
    labels: dict[Any, Any] = {}
    for panel in range(panels):
        labels |= {panel * (blocks + 1) + index: str(index) for index in range(0, blocks, step)}
    axis.ticker = FixedTicker(ticks=list(labels))
    axis.major_label_overrides = labels
    axis.bounds = (-0.5, panels * (blocks + 1) - 1.5)
    axis.axis_label = PlainText(text=title)


def _sweep_to_draw(sweeps: list[Sweep]) -> Sweep:
    """Return the newest run that is under way, or else the last."""
    for sweep in reversed(sweeps):
        if sweep.began and sweep.keys and sweep.unfinished and not sweep.failure:
            return sweep
    return sweeps[-1]


def build_page(scheduler: Scheduler, document: Any) -> None:
    """Fill the Bokeh document of one visitor, and keep it up to date."""
    source = ColumnDataSource({name: [] for name in _COLUMNS}, name="blocks")
    heading = Div(text="<h2>Mammoth: no run yet</h2>", disable_math=True)
    runs = Div(styles={"font-size": "15px"}, disable_math=True)
    jobs = Div(styles={"font-size": "15px"}, disable_math=True)
    legend = _legend()
    plot = _plot(source)
    drawn_run = None
    drawn = None

    def refresh() -> None:
        nonlocal drawn, drawn_run
        plugin: Any = scheduler.plugins[NAME]
        jobs.text = table(progress.JOB_COLUMNS, [progress.job_row(job) for job in reversed(plugin.jobs.values())])
        sweeps = list(plugin.recent)
        legend.visible = plot.visible = bool(sweeps)
        if not sweeps:
            heading.text = "<h2>Mammoth</h2>" if plugin.jobs else "<h2>Mammoth: no run yet</h2>"
            runs.text = ""
            return
        runs.text = table(progress.COLUMNS, [progress.row(sweep, time.monotonic()) for sweep in reversed(sweeps)])

        sweep = _sweep_to_draw(sweeps)
        if sweep.run is not drawn_run:
            drawn_run = sweep.run
            _label_axes(plot, sweep.run)
        running = plugin.blocks_running(sweep)
        picture = (sweep.run.token, sweep.status.tobytes(), sweep.parts.tobytes(), running, sweep.shares_done())
        if picture != drawn:
            drawn = picture
            source.data = block_map(sweep, running)
            heading.text = f"<h2>{html.escape(sweep.run.name)}: {caption(sweep)}</h2>"

    refresh()
    document.title = "Mammoth"
    margin = (24, 10, 10, 10)  # in a narrow window Dask's menu wraps, and covers the top of the page
    document.add_root(column(heading, runs, jobs, legend, plot, sizing_mode="stretch_both", margin=margin))
    document.add_periodic_callback(refresh, _REFRESH_MILLISECONDS)
