"""Making dense observations sparse: one for each cell, chosen or averaged."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..conventions.angles import PLAIN_NAMES
from ..conventions.dimensions import is_time
from ..grids.radius import DURATIONS, HORIZONTAL, LOG, SPHERE, Cutoff, Radius, parse_radius
from ..inputs import Observations, as_table
from ..io.storage.locations import StorageOptions
from ..observations.partitions import LazyTable, TableBatch
from ..observations.table import Table, as_frame
from ..observations.times import as_dates
from ..observations.unit_columns import with_unit_columns
from ..planning.pooling import pooled
from ..units import convert
from ..warning import warn
from .observing.measurements import check_errors, error_names

_ROW = "_row"
_CELL = "_cell"


def thin(
    observations: Observations,
    spacing: Radius,
    *,
    average: bool = False,
    by: str | Sequence[str] = (),
    value: str = "value",
    error: str = "error",
    storage_options: StorageOptions = None,
) -> pd.DataFrame:
    """Keep one observation for each cell: the one nearest its centre or, with `average`, a super-observation.

    Parameters
    ----------
    observations
        A table in any form that `run` takes.
    spacing
        The size of a cell, written like a radius: `2`, `"25 km"` or `{"horizontal": "25 km", "pressure": 50}`.
    average : bool
        Replace a cell's numbers and times by their mean, weighted by 1/error² where there are errors. The new
        error is that of the mean, which supposes that the old ones are independent.
    by : str or sequence of str
        Columns whose values are kept apart, such as a layer's. A `variable` column always is.
    value, error : str
        The columns of values and errors, as for `letkf`, if the table has them. Rows that lack one, or a position,
        are returned as they are, so that the analysis reports them.
    storage_options : mapping, optional
        Credentials and other options for fsspec, if `observations` is a URL.

    Returns
    -------
    pandas.DataFrame
        In input order, with a `count` column of the rows that each stands for. `md.monitor` reports the rest as
        "thinned". For a Dask DataFrame or a Parquet folder the result is a Dask DataFrame with the same rows.

    Examples
    --------
    >>> thin({"x": [0.25, 0.75, 1.5], "value": [1.0, 3.0, 7.0]}, 1, average=True)
         x  value  count
    0  0.5    2.0      2
    1  1.5    7.0      1
    """
    table = as_table(observations, xr.Dataset(), storage_options)
    apart = [table.require([name], "to keep apart") for name in ([by] if isinstance(by, str) else by)]
    apart += filter(None, [table.find("variable"), table.find("units")])
    columns = table.find(value), table.find(*error_names(error, value))
    thinning = _Thinning(parse_radius(spacing, "spacing"), apart, *columns, average, bool(table.thinned))
    divided = {name.casefold() for name in (*apart, *(spacing if isinstance(spacing, Mapping) else ()))}
    could_blend = divided.isdisjoint(("time", "valid_time")) and table.find("time", "valid_time")
    if could_blend and (times := next(filter(None, table.collect(thinning.pooled)), None)):
        warn(f"{times}, which thinning blends. To keep them apart, pass by='time', or give spacing a time")
    if isinstance(table, LazyTable):
        return _lazily(table, thinning)  # type: ignore[no-any-return]
    frame = thinning.thinned(table)
    return _declared(frame.reset_index(drop=True), table, table.thinned + len(table) - len(frame))


class _Thinning(NamedTuple):
    """The arguments of `thin`, with the table's own names for its columns."""

    cutoffs: Sequence[Cutoff]
    apart: list[str]
    value: str | None
    error: str | None
    average: bool
    has_counts: bool
    """Whether the table was thinned before, so that its rows stand for several already."""

    def positions(self, table: Table) -> list[np.ndarray]:
        return [each for cutoff in self.cutoffs for each in _in_cells(table, cutoff)]

    def pooled(self, table: Table) -> str | None:
        return pooled(table, self.positions(table))

    def thinned(self, table: Table) -> pd.DataFrame:
        """Return one row for each cell, indexed by the input row that was chosen."""
        scaled = self.positions(table)
        needed = [table.numbers(name) for name in (self.value, self.error) if name]
        whole = np.logical_and.reduce([np.isfinite(each) for each in (*scaled, *needed)])
        cell, chosen = _cells(table, scaled, whole, self.apart)
        columns = table.take(chosen).columns
        if self.average and len(table):
            means = _means(table, cell, chosen, self.error, self.apart)
            columns |= {name: np.where(whole[chosen], values.T, columns[name].T).T for name, values in means.items()}
        counts = np.bincount(cell, table.columns.get("count") if self.has_counts else None)
        return as_frame(columns | {"count": counts[cell[chosen]].astype(int)}).set_axis(table.rows[chosen])


def _declared(frame: pd.DataFrame, table: Table, thinned: int) -> pd.DataFrame:
    """Return the frame with the units that the table declared, and the number of rows that were removed."""
    frame = frame.copy(deep=False)
    frame.attrs = {"units": dict(table.units), "thinned": thinned, **table.declared}
    return with_unit_columns(frame) if table.has_unit_columns else frame


def _lazily(table: LazyTable, thinning: _Thinning) -> Any:
    """Shuffle the rows so that those of a cell meet, thin each partition, and shuffle back into input order."""
    examples = replace(table.in_memory(), examples=0, row_numbers=None, poll=None)
    keyed = table.partitions.frame(partial(_with_cells, thinning), _keyed(thinning, examples, examples.rows))
    like = thinning.thinned(examples).rename_axis(_ROW).reset_index().iloc[:0]
    thin_partition = partial(_thin_partition, thinning, examples, like.dtypes)
    kept = keyed.shuffle(_CELL).map_partitions(thin_partition, meta=like, enforce_metadata=False)
    ordered = kept.set_index(_ROW, divisions=[*table.partitions.first_rows, max(table.partitions.size, 1)])
    finish = partial(_finish_partition, examples)
    return ordered.map_partitions(
        finish, meta=finish(like.set_index(_ROW)), enforce_metadata=False, clear_divisions=True
    )


def _with_cells(thinning: _Thinning, batch: TableBatch) -> pd.DataFrame:
    assert batch.table.row_numbers is not None
    return _keyed(thinning, batch.table, batch.table.row_numbers).iloc[batch.table.examples :]


def _keyed(thinning: _Thinning, table: Table, rows: np.ndarray) -> pd.DataFrame:
    """Return the table with each row's number, and a hash of its cell."""
    cells = pd.DataFrame(dict(enumerate(np.floor(each) + 0.0 for each in thinning.positions(table))))  # no -0.0
    keys = np.where(cells.isna().any(axis=1), rows.astype(np.uint64), pd.util.hash_pandas_object(cells, index=False))
    return as_frame(table.columns | {_ROW: rows, _CELL: keys})


def _thin_partition(thinning: _Thinning, examples: Table, types: pd.Series, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.sort_values(_ROW)
    columns = {}
    for name, example in examples.columns.items():
        values = frame[name].to_numpy()
        columns[name] = values if example.ndim == 1 else np.stack(list(values)) if len(values) else example[:0]
    table = replace(examples, columns=columns, rows=frame[_ROW].to_numpy())
    return thinning.thinned(table).rename_axis(_ROW).reset_index().astype(types)


def _finish_partition(examples: Table, frame: pd.DataFrame) -> pd.DataFrame:
    return _declared(frame.reset_index(drop=True), examples, thinned=True)


def _cells(
    table: Table, scaled: list[np.ndarray], whole: np.ndarray, apart: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cell, and the row nearest each cell's centre. A row that is not `whole` is its own cell."""
    labels = [table.columns[name] for name in apart if len(table)]
    keys = pd.DataFrame(dict(enumerate([np.where(whole, -1, table.rows), *map(np.floor, scaled), *labels])))
    cell = keys.groupby(list(keys), sort=False, dropna=False).ngroup().to_numpy()
    order = np.lexsort((sum((each % 1 - 0.5) ** 2 for each in scaled), cell))
    return cell, np.sort(order[np.diff(cell[order], prepend=-1) > 0])


def _in_cells(table: Table, cutoff: Cutoff) -> list[np.ndarray]:
    """Return the rows' positions along one entry of the spacing, in units of a cell."""
    name, size, unit = cutoff
    if name == HORIZONTAL and unit in SPHERE and table.find(*PLAIN_NAMES["latitude"]):
        latitude, longitude = (table.numbers(table.require(names, "to thin by")) for names in PLAIN_NAMES.values())
        degrees = np.degrees(size / SPHERE[unit])
        band = (latitude + 90) / degrees
        around = np.maximum(np.round(360 / degrees * np.cos(np.radians((np.floor(band) + 0.5) * degrees - 90))), 1)
        return [band, longitude % 360 / 360 * around]
    names = [name] if name != HORIZONTAL else [letter for letter in "xy" if table.find(letter)] or ["x"]
    scaled = []
    for column in (table.require([each], "to thin by; on the sphere, give a unit, as in '25 km'") for each in names):
        if unit in DURATIONS and (values := table.columns[column]).dtype.kind in "MO":
            scaled.append(_since_1970(values, column) / (size * DURATIONS[unit]))
            continue
        values = table.numbers(column)
        step = size if unit == LOG else convert(size, unit, table.units.get(column), what="spacing", difference=True)
        scaled.append((np.log(values) if unit == LOG else values) / step)
    return scaled


def _since_1970(dates: np.ndarray, column: str) -> np.ndarray:
    if dates.dtype == object and is_time(dates):
        return np.asarray(cftime.date2num(dates, "seconds since 1970-01-01"), float)
    return np.asarray((as_dates(dates, column) - np.datetime64(0, "s")) / np.timedelta64(1, "s"))


def _means(
    table: Table, cell: np.ndarray, chosen: np.ndarray, error: str | None, apart: list[str]
) -> dict[str, np.ndarray]:
    errors = table.numbers(error) if error else np.ones(len(table))
    check_errors(table, errors)
    weights = errors**-2.0
    own = cell[chosen]
    longitude = table.find(*PLAIN_NAMES["longitude"])
    centre = np.empty_like(chosen)
    centre[own] = chosen

    def mean(values: np.ndarray) -> np.ndarray:
        known = ~np.isnan(values)
        return np.bincount(cell, np.where(known, weights * values, 0))[own] / np.bincount(cell, weights * known)[own]

    means = {}
    with np.errstate(invalid="ignore", divide="ignore"):
        for name, values in table.columns.items():
            if name == longitude:
                means[name] = values[chosen] + mean((values - values[centre[cell]] + 180) % 360 - 180)
            elif values.dtype.kind == "M" and name not in apart:
                offset = mean((values - values[centre[cell]]) / np.timedelta64(1, "ms"))
                means[name] = values[chosen] + np.nan_to_num(offset).round().astype("timedelta64[ms]")
            elif values.dtype.kind in "iuf" and name not in apart:
                means[name] = np.apply_along_axis(mean, 0, values.astype(float))
        return means | ({error: np.bincount(cell, weights)[own] ** -0.5} if error else {})
