"""The cells of a time layer: the interval of time that each of a state's steps takes its observations from."""

from datetime import timedelta
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..conventions.clock import Clock
from ..conventions.dimensions import is_time
from .polls import Summary
from .table import Table
from .times import DAY, as_stamp, on_scale, seconds, seconds_into_day

WINDOWS = ("centred", "ending", "starting")
_SHARE_BEFORE = {"centred": 0.5, "ending": 1.0, "starting": 0.0}
"""How much of a cell lies before its label."""
_UNEVEN = 1.12
"""A step of up to this many usual ones is no gap: months have 28 to 31 days."""


class _Cells(NamedTuple):
    """The two ends of each cell, in ascending order, and the step of the state that each belongs to."""

    low: np.ndarray
    high: np.ndarray
    steps: np.ndarray

    def holding(self, times: np.ndarray, closed_above: bool) -> np.ndarray:
        """Return the step whose cell holds each time, or -1. A cell has its lower end, or else its upper one."""
        if closed_above:
            cell = np.searchsorted(self.low, times, "left") - 1
            is_held = times <= self.high[cell]
        else:
            cell = np.searchsorted(self.low, times, "right") - 1
            is_held = times < self.high[cell]
        return np.where((cell >= 0) & is_held, self.steps[cell], -1)


def cell_of(clock: Clock, window: str | None, table: Table, times: np.ndarray) -> np.ndarray:
    """Return the step whose cell holds each row of a table, or -1. `times` are on the scale of `seconds`."""
    labels = seconds(clock)
    declared = _from_bounds(clock, labels)
    if declared:
        return declared.holding(times, closed_above=window == "ending")
    if len(labels) == 1:
        if window:
            raise ValueError(
                f"window={window!r} needs a step, but {clock.name!r} has one label: give it bounds instead, or give "
                f"the length of the window, as in window='24 h'"
            )
        return np.where(np.isinf(times), -1, 0)
    if window in ("ending", "starting"):
        return _around(clock, labels, window).holding(times, closed_above=window == "ending")

    stamps = [as_stamp(label) for label in clock.labels.values] if is_time(clock.labels) else []
    step = _usual_step(labels)
    if stamps and _is_a_month(step) and all(14 <= stamp.day <= 17 for stamp in stamps):
        return _months(stamps, labels).holding(times, closed_above=False)

    cells = _around(clock, labels, "centred")
    later = cells.holding(times, closed_above=False)
    if stamps and step == DAY and stamps[0].hour == 12:
        return later  # a row with only a date belongs to the day that is stamped at noon
    earlier = cells.holding(times, closed_above=True)

    if window is None:
        if stamps and step >= DAY and not any(map(seconds_into_day, stamps)):
            _demand_nearness(clock, labels, table, times)
        _demand_no_ties(clock, table, times, earlier, later)
    return np.where(earlier >= 0, earlier, later)


def has_cells(clock: Clock) -> bool:
    """Tell whether a clock divides time, so that a row can lie outside its steps."""
    return clock.labels.size > 1 or _from_bounds(clock, seconds(clock)) is not None


def _from_bounds(clock: Clock, labels: np.ndarray) -> _Cells | None:
    """Return the cells that a clock declares. Bounds without a width mark instants, and give none."""
    if clock.bounds is None:
        return None
    order = np.argsort(labels)
    low, high = np.sort(on_scale(clock.bounds.values, clock)[order], axis=1).T
    if (low[1:] < high[:-1]).any():
        raise ValueError(
            f"the bounds of {clock.name!r} overlap, so an observation would belong to several steps: "
            f"drop the bounds, or give the radius an entry for time"
        )
    return _Cells(low, high, order) if (low < high).any() else None


def _around(clock: Clock, labels: np.ndarray, window: str) -> _Cells:
    """Return the cells of a window. Neighbours meet, and beside a gap or an end a cell has the usual length."""
    order = np.argsort(labels)
    labels = labels[order]
    step = _usual_step(labels)
    lengths = np.full(len(labels), step)
    if window != "centred" and is_time(clock.labels) and _is_a_month(step):
        lengths = DAY * np.array([_days_in_month(label, window) for label in clock.labels.values[order]], float)

    share = _SHARE_BEFORE[window]
    low = labels - share * lengths
    high = labels + (1 - share) * lengths

    do_meet = np.diff(labels) <= _UNEVEN * step
    edges = share * labels[:-1] + (1 - share) * labels[1:]
    low[1:][do_meet] = edges[do_meet]
    high[:-1][do_meet] = edges[do_meet]
    return _Cells(low, high, order)


def _months(stamps: list[Any], labels: np.ndarray) -> _Cells:
    """Return the calendar's months, for labels that lie in their middles."""
    into_the_month = np.array([(stamp.day - 1) * DAY + seconds_into_day(stamp) for stamp in stamps])
    low = labels - into_the_month
    high = low + DAY * np.array([stamp.daysinmonth for stamp in stamps])
    order = np.argsort(labels)
    return _Cells(low[order], high[order], order)


def _usual_step(labels: np.ndarray) -> float:
    return float(np.quantile(np.abs(np.diff(labels)), 0.5, method="lower"))


def _is_a_month(step: float) -> bool:
    return 28 * DAY <= step <= 31 * DAY


def _days_in_month(label: Any, window: str) -> int:
    """Return the days in the month that a label starts or ends."""
    date = as_stamp(label)
    if window == "ending" and date.day < date.daysinmonth:
        date = date - timedelta(days=date.day)
    return int(date.daysinmonth)


def _demand_nearness(clock: Clock, labels: np.ndarray, table: Table, times: np.ndarray) -> None:
    """Refuse rows whose step depends on whether labels at midnight are instants, or start or end their periods."""
    ordered = np.sort(labels)
    nearest = ordered[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, times)]
    gaps = abs(times - nearest)

    is_open = gaps > _usual_step(labels) / 4
    far = times[is_open]
    is_started = _around(clock, labels, "starting").holding(far, closed_above=False) >= 0
    is_ended = _around(clock, labels, "ending").holding(far, closed_above=True) >= 0
    is_open[is_open] = is_started | is_ended
    rule = partial(_far_from_midnight, clock.name)
    table.demand(f"rows lie near the labels of {clock.name}", rule, np.where(is_open, gaps, np.nan))


def _far_from_midnight(name: str, gaps: Summary) -> str | None:
    if not gaps.size:
        return None
    return (
        f"the labels of {name!r} are at midnight and have no bounds, so each could start a period, end it or be its "
        f"centre, and the rows lie up to {gaps.most / 3600:.3g} hours from the nearest. Say which, with "
        f"window='starting', window='ending' or window='centred'"
    )


def _demand_no_ties(clock: Clock, table: Table, times: np.ndarray, earlier: np.ndarray, later: np.ndarray) -> None:
    is_placed = (earlier >= 0) | (later >= 0)
    ties = np.where(is_placed, earlier != later, np.nan)
    placed_times = np.where(is_placed, times, np.nan)
    table.demand(f"no ties along {clock.name}", partial(_all_ties, clock.name), ties, placed_times)


def _all_ties(name: str, ties: Summary, times: Summary) -> str | None:
    """Object if nearly all rows, at more than one time, lie midway between two labels."""
    if ties.total <= 0.9 * ties.size or times.least == times.most:
        return None
    return (
        f"every observation is a tie, midway between two labels of {name!r}. Say which it belongs to: "
        f"window='starting' gives it to the earlier, and window='ending' to the later"
    )
