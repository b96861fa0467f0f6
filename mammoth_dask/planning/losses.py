"""Warn of dropped observations, where there are so many that it looks like a mistake."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from ..display import by_reason
from ..grids.positions import OUTSIDE_LAYERS
from ..kernels.trigger import NAN, OUT_OF_REACH
from ..observations.table import NO_ERROR, NO_POSITION, NO_VALUE
from ..warning import warn
from .schedule import GridPlan, Schedule

NO_PRIOR = "no prior"
NO_BACKGROUND_ERROR = "no background error"
NO_ELEVATION = "no elevation"
NO_DRIFT = "no drift"
GROSS_ERROR = "gross error"
MONITORED = "monitored"

_UNCHOSEN = {
    NO_POSITION,
    OUTSIDE_LAYERS,
    OUT_OF_REACH,
    NAN,
    NO_PRIOR,
    NO_BACKGROUND_ERROR,
    NO_ELEVATION,
    NO_DRIFT,
    GROSS_ERROR,
}
"""The reasons that are not the user's own decision."""

Lost = Iterable[tuple[int, str, int]]
"""The number of an observing system, a reason, and how many of its observations that dropped."""


@dataclass(frozen=True, eq=False)
class Losses:
    """What the call knows of the observations within the grid's extent, by system. Its triggers drop more."""

    systems: tuple[str, ...]
    counts: tuple[int, ...]
    lost: tuple[tuple[int, str, int], ...]
    triggers: int

    @classmethod
    def of(cls, schedule: Schedule) -> "Losses | None":
        """Return the losses so far, for the triggers to add to. Return None if the call itself warns of a mistake."""
        if _mistake(schedule):
            return None
        census = schedule.census
        systems = tuple(census.within)
        lost = [(systems.index(system), reason, count) for (system, reason), count in census.lost.items()]
        return cls(systems, counts=tuple(census.within.values()), lost=tuple(lost), triggers=len(census.triggered))

    def warning(self, more: Lost) -> str | None:
        """Return the warning that is due, if any, once the triggers have dropped `more`."""
        by_system = [Counter[str]() for _ in self.counts]
        for number, reason, count in (*self.lost, *more):
            by_system[number][reason] += count

        lost = Counter[str]()
        total = 0
        gone = []
        for system, count, own in zip(self.systems, self.counts, by_system):
            offered = count - own.pop(MONITORED, 0)
            if own[GROSS_ERROR] > offered / 2:  # the call is about to be refused, with a better message
                return None
            total += offered
            lost += own
            if system and own.total() == offered > 0:
                gone.append(system)

        if not gone and _blamed(lost, total) <= total / 5:
            return None
        none_left = f"None of {gone} is left. " if gone else ""
        return (
            f"dropped {lost.total():,} of the {total:,} observations within the grid's extent: {by_reason(lost)}. "
            f"{none_left}Check their vertical positions, their units and the radius, or leave those rows out. "
            f"For a built-in method, md.observe gives each row's reason"
        )


def _blamed(lost: Counter[str], total: int) -> int:
    """Count the losses that look like a mistake. What the user chose to reject counts only past a half."""
    chosen = sum(count for reason, count in lost.items() if reason not in _UNCHOSEN)
    if chosen > total / 2:
        return lost.total()
    return lost.total() - chosen


def warn_of_losses(schedule: Schedule, losses: Losses | None = None) -> None:
    """Warn of what is known at the call. If there are triggers, the last of them warns of `losses`."""
    _warn_of_missing(schedule.census.dropped)
    message = _mistake(schedule)
    if losses and not losses.triggers:
        message = losses.warning(())
    if message:
        warn(message)


def _warn_of_missing(dropped: Counter[str]) -> None:
    counts = {reason: dropped[reason] for reason in (NO_VALUE, NO_ERROR, NO_POSITION) if dropped[reason]}
    if counts:
        reasons = ", ".join(f"{count} with {reason}" for reason, count in counts.items())
        total = sum(counts.values())
        which = "observation that is" if total == 1 else "observations that are"
        warn(f"dropped {total} {which} NaN or masked: {reasons}")


def _mistake(schedule: Schedule) -> str | None:
    """Return a warning if next to no observation is used."""
    census = schedule.census
    layout = schedule.home.layout
    placed = census.used + census.dropped[OUT_OF_REACH]

    if census.dropped[OUTSIDE_LAYERS] and not placed:
        spans = ", ".join(_span(layer.column, layer.labels) for layer in layout.layers)
        return (
            f"every observation is outside the grid's layers ({spans}). Are they of another date, or in another unit?"
        )

    sampled = [plan for plan in schedule.grids if plan.use.sampled]
    has_priors = not sampled or any(map(_is_inside, sampled))
    if placed and not (census.used and has_priors):
        spans = ", ".join(_span(axis.name, axis.values) for axis in layout.frame.axes)
        swapped = "latitude and longitude" if layout.frame.sphere else "the position columns"
        return (
            f"every observation is outside the grid ({spans}), where the state is NaN, or covers no point. "
            f"Are {swapped} swapped or in another unit, or is the radius too small?"
        )

    if census.stranded > 9 * census.used:
        return (
            f"{census.stranded:,} observations lie inside the grid but cover no point, and only {census.used:,} "
            f"are used. Is the radius, {layout.frame.radius:g}, too small or in another unit?"
        )
    return None


def _is_inside(plan: GridPlan) -> bool:
    """Tell whether any observation samples a grid. A variable without levels is sampled at any height."""
    has_surface = any(plan.layout.variables[name].surface for name in plan.use.sampled)
    return plan.census.any_inside_horizontally if has_surface else plan.census.any_inside


def _span(name: str, coordinate: xr.Variable) -> str:
    values = coordinate.values.ravel()
    if values.dtype.kind in "iuf":
        return f"{name} {np.nanmin(values):g} to {np.nanmax(values):g}"
    ends = values[[0, -1]]
    if values.dtype.kind == "M":
        ends = ends.astype("M8[s]")
    return f"{name} {ends[0]} to {ends[1]}"
