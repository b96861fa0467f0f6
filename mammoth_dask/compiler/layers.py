"""Layers: dimensions for which observations have a label, and which the radius does not span."""

import re
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.dimensions import is_time, named
from ..units import convert
from .columns import as_column
from .table import Table

MISSING, BEYOND = -1, -2
_SECOND = np.timedelta64(1, "s")


class Layer(NamedTuple):
    dim: str
    name: str
    labels: xr.Variable
    column: str


def find_layer(ds: xr.Dataset, dim: str, table: Table) -> Layer | None:
    along = {str(name): ds.variables[name] for name in ds.coords if ds.variables[name].dims == (dim,)}
    times = sorted((name for name in along if is_time(along[name])), key=lambda name: name != "valid_time")
    for name in (dim, *along):
        if (column := table.find(name)) is not None:
            dated = name not in along and times and table.columns[column].dtype.kind in "MO"
            return Layer(dim, name, along[times[0]] if dated else named(ds, name), column)
    if times and (column := table.find("time", "valid_time")) is not None:
        return Layer(dim, times[0], along[times[0]], column)
    return None


def layer_of(layer: Layer, table: Table) -> np.ndarray:
    """The index of each observation's layer: the one with the nearest label, or MISSING, or BEYOND."""
    if layer.labels.dtype.kind in "OSUT" and not is_time(layer.labels):
        values = table.columns[layer.column]
        lookup = {label: index for index, label in enumerate(layer.labels.values.astype(str))}
        index = np.array([lookup.get(str(value), BEYOND) for value in values], int)
        return np.where(pd.isna(values), MISSING, index)
    labels, values = comparable(layer.labels, layer.column, table)
    ordered, first = np.unique(labels, return_index=True)
    index = first[np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)]
    if len(ordered) > 1:
        low, high = ordered[0] - (ordered[1] - ordered[0]) / 2, ordered[-1] + (ordered[-1] - ordered[-2]) / 2
        index[(values < low) | (values > high)] = BEYOND
    return np.where(np.isnan(values), MISSING, index)


def comparable(labels: xr.Variable, column: str, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """A coordinate and a column as numbers on one scale."""
    values, points = table.columns[column], labels.values.ravel()
    what = f"the column {column!r}"
    if labels.dtype.kind == "m":
        return points / _SECOND, _durations(values, table.units.get(column), what)
    if not is_time(labels):
        units = table.units.get(column), labels.attrs.get("units")
        return points.astype(float), convert(table.numbers(column), *units, what=what)
    if labels.dtype.kind == "M":
        return (points - points[0]) / _SECOND, (_dates(values, column) - points[0]) / _SECOND
    codes, dates = pd.factorize(values)
    seconds = [(_in_calendar(date, points[0], column) - points[0]).total_seconds() for date in dates]
    return np.array([(point - points[0]).total_seconds() for point in points]), np.array([*seconds, np.nan])[codes]


def _durations(values: np.ndarray, unit: str | None, what: str) -> np.ndarray:
    """In seconds."""
    if values.dtype.kind in "mO":
        return pd.to_timedelta(values).to_numpy() / _SECOND
    if unit is None and not pd.isna(values).all():
        raise ValueError(
            f"{what} of observations holds {values.dtype} without a unit, but the state's labels are durations: "
            f"convert it, as in pd.to_timedelta(values, unit='h')"
        )
    return convert(values.astype(float), unit, "s", what=what)


def _dates(values: np.ndarray, column: str) -> np.ndarray:
    try:
        if values.dtype.kind in "MO" or pd.isna(values).all():
            return pd.to_datetime(values, utc=True, format="ISO8601").tz_localize(None).to_numpy()
        cause = f"it holds {values.dtype}, such as {values[0]}"
    except (TypeError, ValueError) as error:
        cause = str(error).splitlines()[0]
    raise ValueError(
        f"the column {column!r} of observations must hold dates, such as '2024-01-31 12:00', "
        f"as the state's times do: {cause}"
    )


def _in_calendar(date: Any, like: cftime.datetime, column: str) -> cftime.datetime:
    # Text is split here, since pandas knows no 30 February.
    if isinstance(date, str) and re.fullmatch(r"\d{4}-\d\d-\d\d([T ]\d\d(:\d\d){0,2}Z?)?", date):
        parts = [int(part) for part in re.findall(r"\d+", date)]
    else:
        date = date if hasattr(date, "calendar") else pd.Timestamp(_dates(as_column([date]), column)[0])
        parts = [date.year, date.month, date.day, date.hour, date.minute, date.second]
    year, month, day, hour, minute, second, *_ = *parts, 0, 0, 0
    try:
        return like.replace(year=year, month=month, day=day, hour=hour, minute=minute, second=second, microsecond=0)
    except ValueError:
        raise ValueError(
            f"the column {column!r} has the date {date}, which the state's {like.calendar} calendar lacks: "
            f"give dates of that calendar"
        ) from None
