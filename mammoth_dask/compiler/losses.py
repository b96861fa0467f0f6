"""Warning of observations that are lost in a way that looks like a mistake."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from ..display import by_reason
from ..kernels.trigger import BEYOND, COUNTED, NAN
from .positions import OUTSIDE_LAYERS
from .schedule import OUT_OF_REACH, Schedule, Sheet
from .table import NO_POSITION, warn, warn_of_missing

NO_PRIOR, NO_BACKGROUND_ERROR, NO_ELEVATION = "no prior", "no background error", "no elevation"
MONITORED = "monitored"
_UNCHOSEN = {NO_POSITION, OUTSIDE_LAYERS, OUT_OF_REACH, NAN, NO_PRIOR, NO_BACKGROUND_ERROR, NO_ELEVATION}
"""The reasons that are not the user's own decision."""

Lost = Iterable[tuple[int, str, int]]
"""The number of a variable, a reason, and how many of its observations that dropped."""


@dataclass(frozen=True, eq=False)
class Losses:
    """What the call knows of the observations within the grid's extent, by variable. Its triggers drop more."""

    variables: tuple[str, ...]
    counts: tuple[int, ...]
    lost: tuple[tuple[int, str, int], ...]
    triggers: int

    def warning(self, more: Lost) -> str | None:
        by_variable = [Counter[str]() for _ in self.counts]
        for variable, reason, count in (*self.lost, *more):
            by_variable[variable][reason] += count
        counts = [count - own.pop(MONITORED, 0) for count, own in zip(self.counts, by_variable)]
        lost, total = sum(by_variable, Counter[str]()), sum(counts)
        gone = [k for k, own, count in zip(self.variables, by_variable, counts) if k and own.total() == count > 0]
        if not gone and 5 * _blamed(lost, total) <= total:
            return None
        return (
            f"dropped {lost.total():,} of the {total:,} observations within the grid's extent: {by_reason(+lost)}. "
            f"{f'None of {gone} is left. ' * bool(gone)}Check their vertical positions, their units and the radius, "
            f"or leave those rows out. For a built-in method, md.observe gives each row's reason"
        )


def _blamed(lost: Counter[str], total: int) -> int:
    """What the user's function or `outlier` rejected counts only past a half."""
    chosen = sum(count for reason, count in lost.items() if reason not in _UNCHOSEN)
    return lost.total() - chosen * (2 * chosen <= total)


def account(schedule: Schedule) -> tuple[Losses | None, np.ndarray]:
    """The losses so far, unless the call warns of them, and the `tally` of each row that is triggered."""
    given, variables = schedule.given, [""]
    tally = np.where(schedule.within, np.int32(0), np.int32(BEYOND))
    if (column := given.find("variable")) and given.columns[column].ndim == 1 and len(given):
        codes, names = pd.factorize(given.columns[column], use_na_sentinel=False)
        tally, variables = np.where(schedule.within, codes, BEYOND).astype(np.int32), list(map(str, names))

    def count(own: np.ndarray) -> list[int]:
        return np.bincount(own[own >= 0], minlength=len(variables)).tolist()  # type: ignore[no-any-return]

    lost = [
        (variable, reason, number)
        for reason, rows in schedule.reaching.rejected[len(given.rejected) :]
        for variable, number in enumerate(count(tally[np.searchsorted(given.rows, rows)]))
        if number
    ]
    losses = Losses(tuple(variables), tuple(count(tally)), tuple(lost), len(schedule.homes.spans))
    if len(schedule.table) < len(given):
        tally = tally[np.searchsorted(given.rows, schedule.table.rows)]
    if schedule.unreached is not None:
        tally[schedule.unreached] = COUNTED
    return None if _mistake(schedule) else losses, tally


def warn_of_losses(schedule: Schedule, losses: Losses | None = None) -> None:
    """Warn of what is known at the call. The last trigger does it for `losses`, if there is any trigger."""
    warn_of_missing(schedule.reaching)
    if message := _mistake(schedule) or (losses and not losses.triggers and losses.warning(())):
        warn(message)


def _mistake(schedule: Schedule) -> str | None:
    table, layout, dropped = schedule.reaching, schedule.home.layout, schedule.reaching.dropped
    sampled = [sheet for sheet in schedule.sheets if sheet.use.sampled]
    if dropped[OUTSIDE_LAYERS] and not len(table) + dropped[OUT_OF_REACH]:
        spans = ", ".join(_span(layer.column, layer.labels) for layer in layout.layers)
        return (
            f"every observation is outside the grid's layers ({spans}). Are they of another date, or in another unit?"
        )
    if len(table) + dropped[OUT_OF_REACH] and not (table and (not sampled or any(map(_is_inside, sampled)))):
        spans = ", ".join(_span(axis.name, axis.values) for axis in layout.frame.axes)
        swapped = "latitude and longitude" if layout.frame.sphere else "the position columns"
        return (
            f"every observation is outside the grid ({spans}), where the state is NaN, or covers no point. "
            f"Are {swapped} swapped or in another unit, or is the radius too small?"
        )
    if schedule.stranded > 9 * len(table):
        return (
            f"{schedule.stranded:,} observations lie inside the grid but cover no point, and only {len(table):,} "
            f"are used. Is the radius, {layout.frame.radius:g}, too small or in another unit?"
        )
    return None


def _is_inside(sheet: Sheet) -> bool:
    """A variable without levels is sampled whatever an observation's height."""
    has_surface = any(sheet.layout.variables[name].surface for name in sheet.use.sampled)
    dims = [dim for dim in range(len(sheet.layout.dims)) if not (has_surface and dim == sheet.location.vertical)]
    return bool(
        (~np.isnan(sheet.location.fraction[dims] if has_surface else sheet.location.fraction)).all(axis=0).any()
    )


def _span(name: str, coordinate: xr.Variable) -> str:
    values = coordinate.values.ravel()
    if values.dtype.kind in "iuf":
        return f"{name} {np.nanmin(values):g} to {np.nanmax(values):g}"
    first, last = values[[0, -1]].astype("M8[s]") if values.dtype.kind == "M" else values[[0, -1]]
    return f"{name} {first} to {last}"
