"""Layers: dimensions for which observations have a label, and which the radius does not span."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.clock import Clock, clock_of, dates_in
from ..conventions.dimensions import is_time, named
from ..observations.table import Table
from ..observations.times import cell_of, comparable, loaded, time_column

MISSING = -1
BEYOND = -2


class Layer(NamedTuple):
    """A dimension `dim`, whose coordinate `name` has the `labels` that the table's `column` is matched against."""

    dim: str
    name: str
    labels: xr.Variable
    column: str
    clock: Clock | None = None
    window: str | None = None

    def loaded(self) -> "Layer":
        return self._replace(labels=self.labels.compute(), clock=self.clock and loaded(self.clock))


def find_layer(ds: xr.Dataset, dim: str, table: Table, window: str | None) -> Layer | None:
    along = (str(name) for name in ds.coords if ds.variables[name].dims == (dim,))
    name, column = next(((name, column) for name in (dim, *along) if (column := table.find(name))), (dim, None))
    _refuse_starts_and_steps(ds, dim, table)
    clock = clock_of(ds, dim)
    if clock and is_time(clock.labels) and (dated := time_column(table, clock)):
        is_step = column and table.columns[column].dtype.kind not in "MO" and not is_time(named(ds, name))
        if not is_step or dated.casefold() == "valid_time":
            return Layer(dim, clock.name, clock.labels, dated, clock, window)
    if column is None:
        return None
    labels = named(ds, name)
    if clock and (labels.dtype.kind == "m" or is_time(labels) or (name == dim and clock.is_numeric)):
        return Layer(dim, name, labels, column, clock if clock.name == name else Clock(dim, name, labels), window)
    return Layer(dim, name, labels, column)


def _refuse_starts_and_steps(ds: xr.Dataset, dim: str, table: Table) -> None:
    if not table.find("valid_time", "time") or (valid := next(iter(dates_in(ds).values()), None)) is None:
        return
    others = [str(each) for each in valid.dims if each != dim and ds.sizes[each] > 1]
    is_series = "valid_time" in dates_in(ds) and dim in valid.dims and ds.sizes[dim] > 1
    if is_series and others and not all(map(table.find, (dim, *others))):
        raise ValueError(
            f"the valid time of ds varies along both {dim!r} and {others[0]!r}, so an observation could belong to "
            f"several forecasts: select one start or one step, as in ds.isel({others[0]}=0)"
        )


def layer_of(layer: Layer, table: Table, warn: Callable[[str], None]) -> np.ndarray:
    """Return each observation's layer: its cell in time, or else the nearest label. Or `MISSING`, or `BEYOND`."""
    if layer.labels.dtype.kind in "OSUT" and not is_time(layer.labels):
        values = table.columns[layer.column]
        lookup = {label: index for index, label in enumerate(layer.labels.values.astype(str))}
        index = np.array([lookup.get(str(value), BEYOND) for value in values], int)
        return np.where(pd.isna(values), MISSING, index)
    labels, values = comparable(layer.labels, layer.column, table)
    if layer.clock:
        index = cell_of(layer.clock, layer.window, table, values, warn)
        return np.where(np.isnan(values), MISSING, np.where(index < 0, BEYOND, index))
    ordered, first = np.unique(labels, return_index=True)
    index = first[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)]
    if len(ordered) > 1:
        low = ordered[0] - (ordered[1] - ordered[0]) / 2
        high = ordered[-1] + (ordered[-1] - ordered[-2]) / 2
        index[(values < low) | (values > high)] = BEYOND
    return np.where(np.isnan(values), MISSING, index)
