"""Make dense observations sparse: one for each cell, chosen or averaged."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..grids.radius import Radius, parse_radius
from ..grids.spacing import Spacing
from ..inputs import Observations, as_table
from ..io.storage.locations import StorageOptions
from ..observations.averaging import cell_means
from ..observations.errors import error_column
from ..observations.partitions import LazyTable, TableBatch
from ..observations.table import Table, as_frame
from ..observations.unit_columns import with_unit_columns

_ROW = "_row"
_CELL = "_cell"
_CODES = np.array([-999, -999.9, -9999, -9999.9, -99999, -999999, -32767, -32768], np.float32)
_HUGE_CODES = np.array([1e20, 1e30, 1e36, 9.96921e36, 1e37, 1e38, np.finfo(np.float32).max], np.float32)


def thin(
    observations: Observations,
    spacing: Radius,
    *,
    average: bool = False,
    by: str | Sequence[str] = (),
    value: str = "value",
    error: str | None = None,
    storage_options: StorageOptions = None,
) -> pd.DataFrame:
    """Keep one observation for each cell: the one nearest its centre or, with `average`, a super-observation.

    Rows that an analysis would not blend stay apart: those of different variables, systems or units, monitored ones,
    the levels of profiles, and the times of a series. To merge levels or times, give `spacing` an entry for them.

    Parameters
    ----------
    observations
        A table in any form that `run` takes.
    spacing
        The size of a cell, written like a radius: `2`, `"25 km"` or `{"horizontal": "25 km", "pressure": 50}`.
    average : bool
        Replace a cell's numbers and times by their mean, weighted by 1/error² where there are errors. Angles are
        averaged round the circle. The new error is that of the mean, which supposes that the old ones are independent.
    by : str or sequence of str
        Further columns whose values are kept apart, such as a channel's.
    value, error : str
        The columns of values and errors, as for `letkf`, if the table has them. Rows that lack one or a position,
        or whose value is a code such as -999, are returned as they are, so that the analysis reports them.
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
    if not isinstance(error, str | None):
        raise TypeError(f"error={error!r} must name a column: thinning has no use for one error that all rows share")
    table = as_table(observations, xr.Dataset(), storage_options)
    values = table.find(value) if value == "value" else table.require([value], "of values, as value= says")
    errors = error_column(table, error, values or value)

    names = [by] if isinstance(by, str) else by
    apart = [table.require([name], "to keep apart") for name in names]
    cells = Spacing.of(table, parse_radius(spacing, "spacing"), apart, measured=list(filter(None, (values, errors))))
    thinning = _Thinning(cells, values, errors, average, has_counts=bool(table.thinned))
    if isinstance(table, LazyTable):
        return _lazily(table, thinning)  # type: ignore[no-any-return]

    frame = thinning.thinned(table).reset_index(drop=True)
    return _declared(frame, table, thinned=table.thinned + len(table) - len(frame))


class _Thinning(NamedTuple):
    """The arguments of `thin`, with the table's own names for its columns."""

    spacing: Spacing
    value: str | None
    error: str | None
    average: bool
    has_counts: bool
    """Whether the table was thinned before, so that its rows stand for several already."""

    def thinned(self, table: Table) -> pd.DataFrame:
        """Return one row for each cell, indexed by the input row that was chosen."""
        positions = self.spacing.positions(table)
        needed = [table.numbers(name) for name in (self.value, self.error) if name]
        is_whole = np.logical_and.reduce([np.isfinite(each) for each in (*positions, *needed)])
        if self.value:
            is_whole &= ~_could_be_fills(table.numbers(self.value))

        # A row that lacks something is a cell of its own.
        keys = [np.where(is_whole, -1, table.rows), *map(np.floor, positions), *self.spacing.labels(table)]
        frame = pd.DataFrame(dict(enumerate(keys)))
        cell = frame.groupby(list(frame), sort=False, dropna=False).ngroup().to_numpy()
        chosen = _most_central(cell, positions)

        columns = table.take(chosen).columns
        if self.average and len(table):
            means = cell_means(table, cell, chosen, self.error, fixed=self.spacing.apart)
            for name, values in means.items():
                columns[name] = np.where(is_whole[chosen], values.T, columns[name].T).T

        counts = np.bincount(cell, table.columns.get("count") if self.has_counts else None)
        columns["count"] = counts[cell[chosen]].astype(int)
        return as_frame(columns).set_axis(table.rows[chosen])


def _could_be_fills(values: np.ndarray) -> np.ndarray:
    """Mark the usual codes for a missing value. An analysis drops one as a gross error, unless a mean hides it."""
    with np.errstate(over="ignore"):
        single = values.astype(np.float32)  # as files store them
    return np.isin(single, _CODES) | np.isin(np.abs(single), _HUGE_CODES)


def _most_central(cell: np.ndarray, positions: Sequence[np.ndarray]) -> np.ndarray:
    """Return, in input order, the row nearest each cell's centre. `positions` are in units of a cell."""
    squared = np.sum([(each % 1 - 0.5) ** 2 for each in positions], axis=0)
    order = np.lexsort((squared, cell))
    is_first = np.diff(cell[order], prepend=-1) > 0
    return np.sort(order[is_first])


def _declared(frame: pd.DataFrame, table: Table, thinned: int) -> pd.DataFrame:
    """Return the frame with the units that the table declared, and the number of rows that were removed."""
    frame = frame.copy(deep=False)
    frame.attrs = {"units": dict(table.units), "thinned": thinned, **table.declared}
    return with_unit_columns(frame) if table.has_unit_columns else frame


def _lazily(table: LazyTable, thinning: _Thinning) -> Any:
    """Shuffle the rows so that those of a cell meet, thin each partition, and shuffle back into input order."""
    examples = replace(table.in_memory(), examples=0, row_numbers=None, poll=None)
    keyed = table.partitions.frame(partial(_with_cells, thinning), like=_keyed(thinning, examples, examples.rows))

    like = thinning.thinned(examples).rename_axis(_ROW).reset_index().iloc[:0]
    thin_partition = partial(_thin_partition, thinning, examples, like.dtypes)
    kept = keyed.shuffle(_CELL).map_partitions(thin_partition, meta=like, enforce_metadata=False)

    ordered = kept.set_index(_ROW, divisions=[*table.partitions.first_rows, max(table.partitions.size, 1)])
    finish = partial(_finish_partition, examples)
    meta = finish(like.set_index(_ROW))
    return ordered.map_partitions(finish, meta=meta, enforce_metadata=False, clear_divisions=True)


def _with_cells(thinning: _Thinning, batch: TableBatch) -> pd.DataFrame:
    assert batch.table.row_numbers is not None
    return _keyed(thinning, batch.table, batch.table.row_numbers).iloc[batch.table.examples :]


def _keyed(thinning: _Thinning, table: Table, rows: np.ndarray) -> pd.DataFrame:
    """Return the table with each row's number, and a hash of its cell."""
    corners = [np.floor(each) + 0.0 for each in thinning.spacing.positions(table)]  # adding 0.0 leaves no -0.0
    cells = pd.DataFrame(dict(enumerate(corners)))
    hashes = pd.util.hash_pandas_object(cells, index=False)
    keys = np.where(cells.isna().any(axis=1), rows.astype(np.uint64), hashes)
    return as_frame(table.columns | {_ROW: rows, _CELL: keys})


def _thin_partition(thinning: _Thinning, examples: Table, types: pd.Series, frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.sort_values(_ROW)
    columns = {}
    for name, example in examples.columns.items():
        values = frame[name].to_numpy()
        if example.ndim > 1:  # it travelled as an array in each row
            values = np.stack(list(values)) if len(values) else example[:0]
        columns[name] = values

    table = replace(examples, columns=columns, rows=frame[_ROW].to_numpy())
    return thinning.thinned(table).rename_axis(_ROW).reset_index().astype(types)


def _finish_partition(examples: Table, frame: pd.DataFrame) -> pd.DataFrame:
    return _declared(frame.reset_index(drop=True), examples, thinned=True)
