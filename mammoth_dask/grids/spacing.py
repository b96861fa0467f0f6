"""The cells that `thin` divides a table into: a grid that has a spacing, but no state."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..conventions.angles import PLAIN_NAMES
from ..observations.polls import Summary
from ..observations.schema import (
    HEIGHTS,
    LevelColumn,
    Upward,
    angle_column,
    angle_columns,
    counter_columns,
    date_columns,
    degrees,
    level_columns,
    level_unit,
    numbered_times,
    upward_kind,
)
from ..observations.spread import WINDOW, Places, has_profiles, hashed, with_levels
from ..observations.table import Table, flags
from ..observations.times import durations, epoch_for, rough_seconds, seconds_after, time_column
from ..units import convert
from .radius import DURATIONS, HORIZONTAL, LOG, SPHERE, Cutoff

_KINDS = ("variable", "system", "units", "rejected")
"""The columns whose values are always kept apart, as `monitored` is."""
_INSTANT = 60
"""The seconds within which times that are kept apart count as one, so that the pixels of one overpass are merged."""
_SLAB = 100
"""The metres within which the heights of a flight or a radar's beam count as one, since no two are the same."""


class _Entry(NamedTuple):
    """An entry of the spacing, and the column that it divides. On the sphere, it is a latitude and a longitude."""

    cutoff: Cutoff
    columns: tuple[str, ...]


class Spacing(NamedTuple):
    """How a table's rows are divided into cells. It can be sent to workers."""

    entries: tuple[_Entry, ...]
    apart: tuple[str, ...]
    """The columns whose values are kept apart."""
    times: tuple[str, ...] = ()
    """The columns of dates that are kept apart, to the minute."""
    heights: tuple[LevelColumn, ...] = ()
    """The columns of heights that are kept apart, in slabs."""

    @classmethod
    def of(cls, table: Table, cutoffs: Sequence[Cutoff], apart: Sequence[str], measured: Collection[str]) -> "Spacing":
        """Find the columns for a spacing, and the times and levels that it must not blend.

        `apart` are columns that the user keeps apart, and `measured` those of values and errors.
        """
        levels = level_columns(table, measured)
        entries = tuple(entry for cutoff in cutoffs for entry in _entries(table, cutoff, levels))
        kinds = filter(None, map(table.find, (*_KINDS, "monitored")))
        spacing = cls(entries, tuple(dict.fromkeys([*apart, *kinds])))

        divided = {*spacing.apart, *(column for entry in entries for column in entry.columns)}
        dated = date_columns(table) or counter_columns(table)
        if not dated:  # in an unknown unit, any difference may matter
            numbered = {*numbered_times(table), table.find("time")} - {None, *divided}
            spacing = spacing._replace(apart=(*spacing.apart, *sorted(map(str, numbered))))
        times = [] if divided.intersection(dated) else dated
        if any(each.kind and each.name in divided for each in levels):
            levels = []
        levels = [each for each in levels if each.name not in divided]
        if not (len(table) and (times or levels)):
            return spacing

        extents, of_times, of_levels = zip(*table.collect(partial(_survey, spacing, dated, times, levels)))
        spacing = spacing._keeping_series(times, _joined(extents), _joined(of_times))
        return spacing._keeping_levels(levels, _joined(of_levels))

    def _keeping_series(self, times: Sequence[str], extents: Sequence[Summary], samples: Sequence[Places]) -> "Spacing":
        """Keep apart the times that span more than an analysis window, or at which the same places report again."""
        series = []
        for column, extent, places in zip(times, extents, samples):
            if extent.most - extent.least > WINDOW or places.mostly_spread(_INSTANT):
                series.append(column)
        return self._replace(times=tuple(series))

    def _keeping_levels(self, levels: Sequence[LevelColumn], samples: Sequence[Places]) -> "Spacing":
        """Keep apart all depths and numbered levels, and the pressures and heights that are not those of the ground."""
        spread = with_levels(levels, samples)
        exact = []
        heights = []
        for column, places in zip(levels, samples):
            if column in spread and column.kind in HEIGHTS and not has_profiles(column, places):
                heights.append(column)
            elif column in spread or column.kind in (Upward.DEPTH, Upward.NUMBER):
                exact.append(column.name)
        return self._replace(apart=(*self.apart, *exact), heights=tuple(heights))

    def positions(self, table: Table) -> list[np.ndarray]:
        """Return the rows' positions along each entry, in units of a cell."""
        if not len(table):
            return [np.empty(0)]
        return [values for entry in self.entries for values in _in_cells(table, entry)]

    def labels(self, table: Table) -> list[np.ndarray]:
        """Return what else the rows of one cell have in common."""
        if not len(table):
            return []
        minutes = [rough_seconds(table, column) // _INSTANT for column in self.times]
        slabs = [convert(table.numbers(each.name), each.unit, "m", what=each.name) // _SLAB for each in self.heights]
        return [*(_label(table, column) for column in self.apart), *minutes, *slabs]


def _joined(by_batch: Sequence[Sequence[Any]]) -> list[Any]:
    """Join the batches' summaries of each column."""
    return [parts[0].joined(parts) for parts in zip(*by_batch)]


def _label(table: Table, column: str) -> np.ndarray:
    return flags(table, column) if column.casefold() == "monitored" else table.columns[column]


def _entries(table: Table, cutoff: Cutoff, levels: Sequence[LevelColumn]) -> list[_Entry]:
    """Return the columns that one entry of the spacing divides, as a method would find them."""
    purpose = "to thin by; on the sphere, give a unit, as in '25 km'"
    if cutoff.name != HORIZONTAL:
        column = table.find(cutoff.name) or _by_role(table, cutoff, levels) or table.require([cutoff.name], purpose)
        return [_Entry(cutoff, (column,))]

    letters = list(filter(None, map(table.find, "xy")))
    if cutoff.unit in SPHERE:
        angles = angle_columns(table, loosely=not letters)
        if angles:
            return [_Entry(cutoff, angles)]
        if angle_column(table, "latitude") and not letters:
            table.require(PLAIN_NAMES["longitude"], "to thin by")
    return [_Entry(cutoff, (column,)) for column in letters or [table.require(["x"], purpose)]]


def _by_role(table: Table, cutoff: Cutoff, levels: Sequence[LevelColumn]) -> str | None:
    """Return the column for an entry such as "time" or "depth", where the table calls it something else."""
    if cutoff.name == "time":
        return time_column(table)
    kind = _angle_kind(cutoff.name)
    if kind:
        pair = angle_columns(table)
        return dict(zip(PLAIN_NAMES, pair))[kind] if pair else angle_column(table, kind)
    upward = upward_kind(cutoff.name, {})
    found = [each.name for each in levels if upward and each.kind is upward]
    return found[0] if len(found) == 1 else None


def _angle_kind(name: str) -> str | None:
    return next((kind for kind, names in PLAIN_NAMES.items() if name.casefold() in names), None)


def _in_cells(table: Table, entry: _Entry) -> list[np.ndarray]:
    name, size, unit = entry.cutoff[:3]
    if len(entry.columns) == 2:
        return _on_sphere(table, entry.columns, np.degrees(size / SPHERE[str(unit)]))

    (column,) = entry.columns
    if unit in DURATIONS:
        return [_seconds(table, column) / (size * DURATIONS[unit])]
    kind = _angle_kind(name)
    if kind and unit in (None, "deg"):
        return [degrees(table, column, kind) / size]

    values = table.numbers(column)
    if unit == LOG:
        return [np.log(values) / size]
    return [values / convert(size, unit, level_unit(table, column), what="spacing", difference=True)]


def _on_sphere(table: Table, columns: Sequence[str], step: float) -> list[np.ndarray]:
    """Divide the sphere into bands that are `step` degrees wide, and each band into cells about as long."""
    latitude, longitude = (degrees(table, column, kind) for column, kind in zip(columns, PLAIN_NAMES))
    band = (latitude + 90) / step
    middle = (np.floor(band) + 0.5) * step - 90
    cells = np.maximum(np.round(360 / step * np.cos(np.radians(middle))), 1)
    return [band, longitude % 360 / 360 * cells]


def _seconds(table: Table, column: str) -> np.ndarray:
    """Return a column of dates or durations in seconds."""
    values = table.columns[column]
    is_counted = values.dtype.kind in "iuf" and column in table.units and " since " not in table.units[column]
    if values.dtype.kind == "m" or is_counted:
        return durations(values, table.units.get(column), f"the column {column!r}")
    if values.dtype.kind in "iuf" and column not in date_columns(table):
        raise ValueError(f"spacing is a duration, but the column {column!r} declares no unit: give a bare number")
    return seconds_after(epoch_for(values), table, column)


def _survey(
    spacing: Spacing, dated: Sequence[str], times: Sequence[str], levels: Sequence[LevelColumn], table: Table
) -> tuple[list[Summary], list[Places], list[Places]]:
    """Summarise one batch: the extent of each column of times, and the places of those and of each of levels."""
    own = slice(table.first_own, None)
    keys = [*spacing.positions(table), *spacing.labels(table)]
    places = hashed([each[own] for each in keys])
    seconds = [rough_seconds(table, column)[own] for column in times]

    reports = hashed([places, *(table.columns[column][own] for column in dated)]) if levels else places
    return (
        [Summary.of(each) for each in seconds],
        [Places.of(places, each) for each in seconds],
        [Places.of(reports, table.numbers(each.name)[own]) for each in levels],
    )
