"""Layers: dimensions for which observations have a label, and which the radius does not span."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.clock import Clock, clock_of, dates_in
from ..conventions.dimensions import is_time, link, named
from ..conventions.meaning import Meaning
from ..conventions.vertical import Vertical, vertical_of
from ..geometry.edges import Edges
from ..observations.cells import cell_of, has_cells
from ..observations.columns import holds_dates
from ..observations.schema import LevelColumn, date_columns
from ..observations.table import CONVERTED, Table
from ..observations.times import comparable, loaded, time_column
from .levels import converted_levels, matching_column, read_levels

MISSING = -1
BEYOND = -2
_ON_A_LEVEL = 2.0**-22
"""A row this near a level, as a share of its size, lies on it. Levels are often rounded to float32."""


class Layer(NamedTuple):
    """A dimension `dim`, whose coordinate `name` has the `labels` that the table's `column` is matched against."""

    dim: str
    name: str
    labels: xr.Variable
    column: str
    clock: Clock | None = None
    window: str | None = None
    vertical: Vertical | None = None
    """What the labels measure, if they are levels."""
    edges: Edges | None = None
    """With `radius="cell"`, the cells of numeric labels."""

    def loaded(self) -> "Layer":
        return self._replace(labels=self.labels.compute(), clock=self.clock and loaded(self.clock))

    @property
    def is_interpolated(self) -> bool:
        """Whether the labels are a true vertical coordinate, along which the state has values between them too."""
        if self.vertical is None or self.labels.size < 2:
            return False
        is_a_count = (abs(np.diff(self.labels.values.astype(float))) == 1).all()
        is_declared = self.vertical.measure and (self.vertical.positive or self.labels.attrs.get("units"))
        return bool(is_declared or not is_a_count)


class InLayers(NamedTuple):
    """Where some rows lie along a layered dimension."""

    index: np.ndarray  # type: ignore[assignment]
    """The layer that each row acts in, or `MISSING`, or `BEYOND`."""
    between: np.ndarray | None = None
    """For true levels, two columns: the level on the row's other side, and its share of the way there."""


def find_layer(
    meaning: Meaning, dim: str, table: Table, window: str | None, candidates: Sequence[LevelColumn]
) -> Layer | None:
    """Return the layer that a dimension is, if the table has a column for it. `candidates` may hold levels."""
    ds = meaning.ds
    _refuse_starts_and_steps(ds, dim, table)
    names = [dim, *(str(name) for name in ds.coords if name != dim and ds.variables[name].dims == (dim,))]
    name = next(filter(table.find, names), dim)
    column = table.find(name)
    labels = named(ds, name)

    clock = clock_of(ds, dim)
    if clock and is_time(clock.labels):
        numbers_the_steps = column and table.columns[column].dtype.kind not in "MO" and not is_time(labels)
        if not numbers_the_steps or table.find("valid_time"):
            dated = _dated_column(table, clock)
            if dated:
                return Layer(dim, clock.name, clock.labels, dated, clock, window)

    if column is None:
        return _vertical_layer(meaning, dim, names, candidates)
    if clock and (labels.dtype.kind == "m" or is_time(labels) or (name == dim and clock.is_numeric)):
        own = clock if clock.name == name else Clock(dim, name, labels)
        return Layer(dim, name, labels, column, own, window)
    return Layer(dim, name, labels, column, vertical=vertical_along(meaning, name))


def _dated_column(table: Table, clock: Clock) -> str | None:
    """Return the column of the rows' times. A state with one time needs no choice among several."""
    if not has_cells(clock) and len(date_columns(table)) > 1:
        return None
    return time_column(table, clock)


def vertical_along(meaning: Meaning, name: str) -> Vertical | None:
    """Return what a dimension or a coordinate measures, if it is vertical."""
    labels = named(meaning.ds, name)
    if labels.dtype.kind not in "iuf" or (labels.ndim and not meaning.is_vertical(name)):
        return None
    return vertical_of(meaning.ds, name, labels, meaning.models)


def _vertical_layer(meaning: Meaning, dim: str, names: list[str], candidates: Sequence[LevelColumn]) -> Layer | None:
    """Match a column to a vertical coordinate along `dim` that the state calls something else."""
    if not any(each.kind for each in candidates):
        return None
    for name in names:
        vertical = vertical_along(meaning, name)
        labels = named(meaning.ds, name)
        if vertical is None or (vertical.measure and _is_nominal(meaning, dim, name, vertical)):
            continue
        column = matching_column(candidates, name, labels, vertical)
        if column:
            return Layer(dim, name, labels, column, vertical=vertical)
    return None


def _is_nominal(meaning: Meaning, dim: str, name: str, vertical: Vertical) -> bool:
    """Tell whether levels only stand for a true coordinate: they are mere indices, or a formula gives the true one."""
    if name not in meaning.ds.variables:
        return True
    labels = meaning.ds.variables[name]
    plain = vertical.columns(labels.attrs.get("standard_name"))
    formulas = [each for each in meaning.formulas if each.dim in (None, dim)]
    return bool(link(labels, "formula_terms")) or any(set(plain) & set(each.names) for each in formulas)


def _refuse_starts_and_steps(ds: xr.Dataset, dim: str, table: Table) -> None:
    valid = dates_in(ds).get("valid_time")
    if valid is None or dim not in valid.dims or ds.sizes[dim] == 1:
        return
    others = [str(each) for each in valid.dims if each != dim and ds.sizes[each] > 1]
    has_times = table.find("valid_time", "time") or any(map(holds_dates, table.columns.values()))
    if others and has_times and not all(map(table.find, (dim, *others))):
        raise ValueError(
            f"the valid time of ds varies along both {dim!r} and {others[0]!r}, so an observation could belong to "
            f"several forecasts: select one start or one step, as in ds.isel({others[0]}=0)"
        )


def layer_of(layer: Layer, table: Table) -> InLayers:
    """Return each observation's layer: its cell in time, or else the nearest label."""
    if not len(table):
        return InLayers(np.empty(0), np.empty((0, 2)) if layer.is_interpolated else None)
    if layer.labels.dtype.kind in "OSUT" and not is_time(layer.labels):
        return InLayers(_by_text(layer.labels.values, table.columns[layer.column]))

    if layer.vertical:
        labels = layer.labels.values.astype(float)
        values = read_levels(table, layer.column, layer.name, layer.labels, layer.vertical)
        if CONVERTED in table.columns:
            values = np.where(np.isnan(values), converted_levels(table, layer.labels), values)
    else:
        labels, values = comparable(layer.labels, layer.column, table)

    if layer.clock:
        index = cell_of(layer.clock, layer.window, table, values)
        index = np.where(index < 0, BEYOND, index)
    elif layer.edges:
        index = layer.edges.holding(values)
        index = np.where(index < 0, BEYOND, index)
    else:
        index = _nearest(labels, values)
    index = np.where(np.isnan(values), MISSING, index)
    furthest = 1.0 if layer.edges else 0.5  # bounds need not lie midway between the levels
    return InLayers(index, _between(labels, values, index, furthest) if layer.is_interpolated else None)


def _by_text(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    lookup = {label: index for index, label in enumerate(labels.astype(str))}
    codes, distinct = pd.factorize(values)
    found = [lookup.get(str(value), BEYOND) for value in distinct]
    return np.array([*found, MISSING])[codes]


def _nearest(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the index of the nearest label, or `BEYOND` over half a spacing past the outermost."""
    ordered, first = np.unique(labels, return_index=True)
    index = first[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)]
    if len(ordered) > 1:
        low = ordered[0] - (ordered[1] - ordered[0]) / 2
        high = ordered[-1] + (ordered[-1] - ordered[-2]) / 2
        index[(values < low) | (values > high)] = BEYOND
    return index


def _between(labels: np.ndarray, values: np.ndarray, index: np.ndarray, furthest: float) -> np.ndarray:
    """Return `InLayers.between`. A row on a level, or past the outermost, has the share zero."""
    own = np.maximum(index, 0)
    between = np.zeros((len(values), 2))
    between[:, 0] = own
    offsets = values - labels[own]
    rows = np.flatnonzero((index >= 0) & (abs(offsets) > _ON_A_LEVEL * abs(values)))

    ordered, first = np.unique(labels, return_index=True)
    rank = np.searchsorted(ordered, labels[own[rows]]) + np.where(offsets[rows] > 0, 1, -1)
    has_other = (rank >= 0) & (rank < np.isfinite(ordered).sum())
    rows = rows[has_other]
    other = first[rank[has_other]]

    between[rows, 0] = other
    between[rows, 1] = np.minimum(offsets[rows] / (labels[other] - labels[own[rows]]), furthest)
    return between
