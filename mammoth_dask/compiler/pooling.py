"""Noticing observations of many times that would be blended into one map."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.dimensions import is_time, is_time_dim
from .schedule import Schedule
from .table import Table
from .times import as_dates, comparable

_WINDOW, _SEASON = 12 * 3600, 45 * 86400
"""Seconds. Stations may report again within an analysis window, and ships or floats roam for a month."""


def pooled(table: Table, places: Sequence[np.ndarray]) -> str | None:
    """A description of the table's times, if they are a series rather than one window. `places` locate its rows."""
    column = table.find("valid_time", "time")
    if column is None or len(table) < 2 or (values := table.columns[column]).dtype.kind not in "MO" or values.ndim > 1:
        return None
    try:
        dates = values if is_time(values) else as_dates(values, column)
        _, times = comparable(xr.Variable("time", dates[~pd.isna(dates)][:1]), column, table.assign(**{column: dates}))
    except (ValueError, IndexError):  # they are no times, and nothing needs them to be
        return None
    if (span := np.nanmax(times) - np.nanmin(times)) <= _WINDOW:
        return None
    if span <= _SEASON:
        rows = pd.DataFrame(dict(enumerate([*places, times])))
        if rows.drop_duplicates().duplicated(list(range(len(places)))).mean() < 0.4:
            return None
    return f"the column {column!r} has times that span {span / 86400:.3g} days"


def warn_of_pooling(schedule: Schedule) -> None:
    layouts = [sheet.layout for sheet in schedule.sheets]
    meaning = layouts[0].meaning
    for layout in layouts:
        clocks = [layer.clock for layer in layout.layers if layer.clock]
        has_cells = any(clock.labels.size > 1 or clock.bounds is not None for clock in clocks)
        if has_cells or layout.meaning.whole or any(axis.clock for axis in layout.frame.axes):
            return
    if meaning.member and is_time_dim(meaning.ds, meaning.member):  # a climatology serves every date
        return
    if not (column := schedule.table.find("valid_time", "time")):
        return
    arranged = Table({column: schedule.homes.arranged(schedule.table.columns[column])}, schedule.table.rows)
    if times := pooled(arranged, list(schedule.home.sites[:, :-2].T)):
        layouts[0].warn(
            f"{times}, but ds has one time at most, so they are all blended into one map. Give ds a time dimension, or "
            f"select the rows of one time; if blending is meant, drop or rename that column"
        )
