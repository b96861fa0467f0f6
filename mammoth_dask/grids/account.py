"""Account for the times and levels that a table has, but that no axis or layer of a grid takes.

Such a column is harmless if its rows agree with each other, and with the state's one time or level. Otherwise the call
would blend them into one map, and is refused. Rows with a given prior or an operator are exempt, since the user's own
code compares them with the state at their time and level.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..conventions.vertical import Vertical
from ..observations.polls import Summary
from ..observations.schema import LevelColumn
from ..observations.spread import NO_PLACES, WINDOW, Places, hashed, is_series, with_levels
from ..observations.table import INDIRECT, Table
from ..observations.times import DAY, as_stamp, comparable, gives_only_days, gives_only_periods, rough_seconds
from ..units import convert
from .levels import read_levels

_NEAR = 3 * 3600
"""Rows that come within this many seconds of the state's time are of its analysis window."""
_TOP_LAYER = 10
"""Metres or decibars, within which a row in the sea is at the state's one depth."""


class Moment(NamedTuple):
    """The one time at which a state is valid."""

    name: str
    date: Any
    bounds: tuple[float, float] | None
    """In seconds after the date."""

    def __str__(self) -> str:
        return f"{self.name}={as_stamp(self.date).isoformat()}"


class Label(NamedTuple):
    """A coordinate of which the state has one value, and the column that gives the rows' own."""

    name: str
    column: str
    values: xr.Variable
    vertical: Vertical | None
    bounds: tuple[float, float] | None


class Account(NamedTuple):
    """What remains to be checked of a table for one grid. It can be sent to workers."""

    times: tuple[str, ...] = ()
    """The columns of dates that nothing takes."""
    numbered: tuple[str, ...] = ()
    """The columns of times in an unknown unit that nothing takes."""
    moment: Moment | None = None
    window: float | None = None
    """The length of the analysis window in seconds, if the user gave it."""
    undated: str | None = None
    """A dimension that counts time, but has no dates to match the rows' to."""
    labels: tuple[Label, ...] = ()
    levels: tuple[LevelColumn, ...] = ()
    """The columns that may be levels, and that nothing takes."""
    occasion: tuple[str, ...] = ()
    """The columns that tell one report at a place from another, such as its time and its variable."""

    def check(self, table: Table, coordinates: Sequence[np.ndarray], lost: np.ndarray) -> None:
        """Refuse the table unless all this is harmless. `coordinates` place its rows, but for those that are `lost`."""
        key = self.times, self.numbered, self.undated, self.levels, tuple(label.column for label in self.labels)
        if not (len(table) and any(key)) or key in table.checked:
            return

        exempt = lost | table.columns.get(INDIRECT, False)
        for column in self.times:
            self._check_times(table, column, coordinates, exempt)
        for column in self.numbered:
            _check_numbered(table, column, coordinates, exempt)
        for label in self.labels:
            _check_label(table, label, exempt)
        self._check_levels(table, coordinates, exempt)
        table.checked.add(key)

    def described(self) -> dict[str, str]:
        """Say of each column why it is harmless."""
        found = {}
        for column in self.times:
            around = f" around {self.moment}" if self.moment else ", as ds has no time"
            found[column] = f"times, all taken as one analysis window{around}"
        for column in self.numbered:
            found[column] = "not used: times without a unit, and most places have only one"
        for each in self.levels:
            if each.kind:
                found[each.name] = "not used: the grid has no such levels, and the rows make no profiles"
        for label in self.labels:
            found[label.column] = f"agrees with {label.name}={label.values.values.ravel()[0]}"
        return found

    def _check_times(self, table: Table, column: str, coordinates: Sequence[np.ndarray], exempt: np.ndarray) -> None:
        moment = self.moment
        times = _after(moment, table, column) if moment else None
        if times is None or np.isnan(times).all():
            moment = None
            times = rough_seconds(table, column)
        times = _without(times, exempt)[table.first_own :]

        extent = Summary.of(times)
        is_short = table.poll is None and extent.most - extent.least <= WINDOW
        places = NO_PLACES
        if not (is_short or self.window):
            places = Places.of(hashed([values[table.first_own :] for values in coordinates]), times)

        lasting = DAY if gives_only_days(table, column) else 0
        rule = partial(_about_times, self._replace(moment=moment, labels=()), column, lasting)
        table.demand(f"{column} is one time", rule, extent, places)

    def _check_levels(self, table: Table, coordinates: Sequence[np.ndarray], exempt: np.ndarray) -> None:
        own = slice(table.first_own, None)
        columns = [_without(table.numbers(each.name), exempt)[own] for each in self.levels]
        if not columns or (table.poll is None and not any(map(_varies, columns))):
            return
        keys = [*coordinates, *(table.columns[name] for name in self.occasion)]
        hashes = hashed([each[own] for each in keys])
        samples = [Places.of(hashes, values) for values in columns]
        table.demand(f"{self.levels} are one level", partial(_about_levels, self.levels), *samples)


def _without(values: np.ndarray, exempt: np.ndarray) -> np.ndarray:
    return np.where(exempt, np.nan, values) if exempt.any() else values


def _varies(values: np.ndarray) -> bool:
    return bool(np.fmin.reduce(values) < np.fmax.reduce(values))


def _after(moment: Moment, table: Table, column: str) -> np.ndarray:
    """Return the rows' times in seconds after the state's. A row of the state's own year or month lies at its time."""
    times = rough_seconds(table, column, moment.date)
    if gives_only_periods(table, column) and not np.isnan(times).all():
        _, matched = comparable(xr.Variable("time", np.array([moment.date])), column, table)
        return np.where(matched == 0, 0, times)
    return times


def _about_times(account: Account, column: str, lasting: float, times: Summary, places: Places) -> str | None:
    """Object to times that are not those of one analysis. Each row stands for `lasting` seconds from its time on."""
    if not times.size:
        return None
    if account.undated:
        return (
            f"the column {column!r} holds times, but the dimension {account.undated!r} of ds has no dates to match "
            f"them to. Give it dates, or give the table a column {account.undated!r} with the same kind of labels"
        )

    moment = account.moment
    span = times.most - times.least
    if moment and moment.bounds and moment.bounds[0] <= times.least and times.most <= moment.bounds[1]:
        return None
    if account.window:
        furthest = max(span, -times.least, times.most) if moment else span
        if furthest <= account.window:
            return None
        return (
            f"the column {column!r} has times that are {_in_words(furthest)} from each other or from that of ds, which "
            f"is longer than window= allows: select the rows of this analysis"
        )

    if is_series(times, places):
        return (
            f"the column {column!r} has times that span {_in_words(span)}, but ds has one time at most, so they would "
            f"all be blended into one map. Give ds a time dimension, or select the rows of one time. If blending is "
            f"meant, give the length of the analysis window, as in window={_covering(span)!r}"
        )

    gap = max(times.least, -(times.most + lasting))
    if moment and gap > max(_NEAR, span / 4):
        return (
            f"ds is at {moment}, which the column {column!r} of observations contradicts: the "
            f"nearest row is {_in_words(gap)} away. Use the rows of that time. If these are meant, give the length of "
            f"the analysis window, as in window={_covering(gap + span + lasting)!r}"
        )
    return None


def _check_numbered(table: Table, column: str, coordinates: Sequence[np.ndarray], exempt: np.ndarray) -> None:
    own = slice(table.first_own, None)
    times = _without(table.numbers(column), exempt)[own]
    places = Places.of(hashed([values[own] for values in coordinates]), times)
    table.demand(f"{column} is one time", partial(_about_numbered, column), places)


def _about_numbered(column: str, places: Places) -> str | None:
    if not places.mostly_spread(0):
        return None
    return (
        f"the column {column!r} gives most places several times, but ds has one time at most, so they would all be "
        f"blended into one map. Select the rows of one time, or declare the unit, as in table.attrs['units'] = "
        f"{{{column!r}: 'hours since 2024-01-01'}}. If blending is meant, drop the column or pass window='24 h'"
    )


def _in_words(seconds: float) -> str:
    return f"{seconds / DAY:.4g} days" if seconds >= 2 * DAY else f"{seconds / 3600:.3g} hours"


def _covering(seconds: float) -> str:
    """Return a window that is at least this long."""
    return f"{np.ceil(seconds / DAY):.0f} days" if seconds > DAY else "24 h"


def _about_levels(columns: Sequence[LevelColumn], *samples: Places) -> str | None:
    found = with_levels(columns, samples)
    if not found:
        return None
    column = found[0]
    low, high = samples[columns.index(column)].usual_range()
    return (
        f"the column {column.name!r} puts the rows on several levels, from about {low:g} to {high:g}, but no vertical "
        f"coordinate of ds matches it, so they would all be blended. Select the rows of one level, or name that "
        f"coordinate in the radius and the table. If the column is no position, say what it is, as in "
        f"table.attrs['standard_name'] = {{{column.name!r}: 'surface_altitude'}}, or drop it"
    )


def _check_label(table: Table, label: Label, exempt: np.ndarray) -> None:
    try:
        if label.vertical:
            own = float(label.values.values.ravel()[0])
            values = read_levels(table, label.column, label.name, label.values, label.vertical)
        else:
            (own,), values = comparable(label.values, label.column, table)
    except (TypeError, ValueError):
        if label.vertical and table.columns[label.column].dtype.kind in "iuf":
            raise
        return  # it only shares a name
    table.demand(
        f"{label.column} agrees with {label.name}", partial(_about_label, label, own), _without(values, exempt)
    )


def _about_label(label: Label, own: float, values: Summary) -> str | None:
    margin = _margin(label, own)
    low, high = label.bounds or (own, own)
    if not values.size or (min(low, own - margin) <= values.least and values.most <= max(high, own + margin)):
        return None
    return (
        f"ds is at {label.name}={label.values.values.ravel()[0]}, which the column {label.column!r} of observations "
        f"contradicts. Select the rows that belong. If all do, drop the column, or ds.drop_vars({label.name!r})"
    )


def _margin(label: Label, own: float) -> float:
    """Return how far a row may lie from the state's one label, in that label's unit."""
    vertical = label.vertical
    if vertical is None or vertical.measure is None:
        return 1e-5 * abs(own) + 1e-8
    if not vertical.ocean:  # a screen is at 1.5 to 2 m
        return abs(own) * (0.025 if vertical.measure == "pressure" else 0.25)
    usual = "dbar" if vertical.measure == "pressure" else "m"
    top = convert(_TOP_LAYER, usual, label.values.attrs.get("units"), what=label.name)
    return max(float(top), 0.1 * abs(own))
