"""Noticing observations of many times that would be blended into one map."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.dimensions import is_time, is_time_dim
from ..grids.layout import Layout
from ..observations.table import Table
from ..observations.times import as_dates, comparable
from .routing import Routed

_WINDOW = 12 * 3600
_SEASON = 45 * 86400
"""Seconds. Stations may report again within an analysis window, and ships or floats roam for a month."""


def pooled(table: Table, places: Sequence[np.ndarray]) -> str | None:
    """Describe the table's times if they are a series rather than one window. `places` are its rows' positions."""
    column = table.find("valid_time", "time")
    if column is None or len(table) < 2 or (values := table.columns[column]).dtype.kind not in "MO" or values.ndim > 1:
        return None
    try:
        dates = values if is_time(values) else as_dates(values, column)
        _, times = comparable(
            xr.Variable("time", dates[~pd.isna(dates)][:1]), column, Table({column: dates}, table.rows)
        )
    except (ValueError, IndexError):  # they are no times, and nothing needs them to be
        return None
    span = np.nanmax(times) - np.nanmin(times)
    if span <= _WINDOW:
        return None
    if span <= _SEASON:
        rows = pd.DataFrame(dict(enumerate([*places, times])))
        if rows.drop_duplicates().duplicated(list(range(len(places)))).mean() < 0.4:
            return None
    return f"the column {column!r} has times that span {span / 86400:.3g} days"


def could_pool(layouts: Sequence[Layout]) -> bool:
    """Tell whether a run would blend observations of all times, because its state has one time at most."""
    for layout in layouts:
        clocks = [layer.clock for layer in layout.layers if layer.clock]
        has_cells = any(clock.labels.size > 1 or clock.bounds is not None for clock in clocks)
        if has_cells or layout.meaning.whole or any(axis.clock for axis in layout.frame.axes):
            return False
    meaning = layouts[0].meaning
    return not (meaning.member and is_time_dim(meaning.ds, meaning.member))  # a climatology serves every date


def pooled_in(routed: Routed) -> str | None:
    return pooled(routed.table, list(routed.grids[routed.router.home].sites[:, :-2].T))


def warn_of_pooling(layout: Layout, times: str | None) -> None:
    if times:
        layout.warn(
            f"{times}, but ds has one time at most, so they are all blended into one map. Give ds a time dimension, or "
            f"select the rows of one time; if blending is meant, drop or rename that column"
        )
