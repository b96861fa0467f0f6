"""Warning of observations that are lost in a way that looks like a mistake."""

import numpy as np
import xarray as xr

from .positions import OUTSIDE_LAYERS
from .schedule import OUT_OF_REACH, Schedule, Sheet
from .table import warn, warn_of_missing


def warn_of_losses(schedule: Schedule) -> None:
    table, layout, dropped = schedule.reaching, schedule.home.layout, schedule.reaching.dropped
    sampled = [sheet for sheet in schedule.sheets if sheet.use.sampled]
    warn_of_missing(table)
    if dropped[OUTSIDE_LAYERS] and not len(table) + dropped[OUT_OF_REACH]:
        spans = ", ".join(_span(layer.column, layer.labels) for layer in layout.layers)
        warn(f"every observation is outside the grid's layers ({spans}). Are they of another date, or in another unit?")
    elif len(table) + dropped[OUT_OF_REACH] and not (table and (not sampled or any(map(_is_inside, sampled)))):
        spans = ", ".join(_span(axis.name, axis.values) for axis in layout.frame.axes)
        swapped = "latitude and longitude" if layout.frame.sphere else "the position columns"
        warn(
            f"every observation is outside the grid ({spans}), where the state is NaN, or covers no point. "
            f"Are {swapped} swapped or in another unit, or is the radius too small?"
        )
    elif schedule.stranded > 9 * len(table):
        warn(
            f"{schedule.stranded:,} observations lie inside the grid but cover no point, and only {len(table):,} "
            f"are used. Is the radius, {layout.frame.radius:g}, too small or in another unit?"
        )


def _is_inside(sheet: Sheet) -> bool:
    return bool(sheet.location.inside().any())


def _span(name: str, coordinate: xr.Variable) -> str:
    values = coordinate.values.ravel()
    if values.dtype.kind in "iuf":
        return f"{name} {np.nanmin(values):g} to {np.nanmax(values):g}"
    first, last = values[[0, -1]].astype("M8[s]") if values.dtype.kind == "M" else values[[0, -1]]
    return f"{name} {first} to {last}"
