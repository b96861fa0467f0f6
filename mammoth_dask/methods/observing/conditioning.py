"""Refusing, at the call, errors so small that rounding would decide the analysis."""

from functools import partial

import numpy as np
import pandas as pd

from ...grids.positions import Placer
from ...observations.partitions import LazyTable
from ...observations.table import Table
from .call import Call
from .columns import GIVEN, QUANTITY

_MOST = 1e6
"""The most standard deviations between two rows at one place. Beyond it, rounding decides the analysis."""


def refuse_contradictions(call: Call, table: Table, name: str, unless_alike: bool = False) -> None:
    """Raise if rows of one quantity at one place differ by far more than their errors allow.

    Places are found on the grid of the variable `name`. With `unless_alike`, rows whose errors are all equal pass, for
    a method that can average them.
    """
    lows, highs, least_errors = zip(*table.collect(_extents))
    if not max(highs) - min(lows) > _MOST * min(least_errors):
        return
    sides = partial(_sides, Placer.of(call.source.layout([name], ())))
    if not isinstance(table, LazyTable):
        _refuse(sides(table), unless_alike)
        return
    # Rows at one place may lie in different batches, so bring them together first.
    lazy = table.partitions.frame(lambda batch: sides(batch.table), sides(table.in_memory()))
    keys = [column for column in lazy.columns if column.startswith("key")]
    lazy.shuffle(keys, shuffle_method="tasks").map_partitions(_refuse, unless_alike, meta=(None, bool)).compute()


def _extents(table: Table) -> tuple[float, float, float]:
    values = table.columns["value"]
    errors = table.columns["error"]
    return values.min(initial=np.inf), values.max(initial=-np.inf), errors.min(initial=np.inf)


def _sides(placer: Placer, table: Table) -> pd.DataFrame:
    """Return the lowest and highest value that each row allows, and the keys that say what it measures where."""
    keys = [table.columns[QUANTITY], *placer.place(table).coordinates]
    if GIVEN in table.columns:  # rows with different priors measure different things
        keys.append(np.nan_to_num(table.columns[GIVEN].reshape(len(table), -1)[:, 0], nan=np.inf))
    own = table.without_examples()
    keys = [each[table.first_own :] for each in keys]
    values = own.columns["value"]
    errors = own.columns["error"]
    margins = _MOST / 2 * errors
    sides = {"low": values - margins, "high": values + margins, "error": errors, "row": own.rows}
    return pd.DataFrame(sides | {f"key {number}": each for number, each in enumerate(keys)})


def _refuse(sides: pd.DataFrame, unless_alike: bool) -> pd.Series:
    """Raise if any rows clash. Otherwise return an empty result, for Dask to gather."""
    sides = sides.sort_values("row")
    groups = sides.groupby([column for column in sides if column.startswith("key")], sort=False)
    clashing = groups["low"].transform("max") > groups["high"].transform("min")
    if unless_alike:
        clashing &= groups["error"].transform("max") > groups["error"].transform("min")
    rule = (
        f"rows at one place differ by over {_MOST:,.0f} times their errors, so they contradict each other. "
        f"Give realistic errors, or merge such rows with md.thin(..., average=True)"
    )
    Table({}, sides["row"].to_numpy()).refuse(clashing.to_numpy(), "the error", sides["error"].to_numpy(), rule)
    return clashing[:0]


def refuse_tiny_scale(table: Table) -> Table:
    """Raise if values and errors are so small that their squares, which the EnSRF takes, would underflow."""
    values = table.columns["value"]
    errors = table.columns["error"]
    rule = "the EnSRF cannot square numbers so small. Put the state and the observations in a smaller unit"
    table.refuse((errors < 1e-140) & (abs(values) < 1e-130) & (values != 0), "the error", errors, rule)
    return table
