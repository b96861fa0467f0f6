"""Decide along which axes a row may have no position. It then acts alike all along them.

A row needs a position to be sampled at, and one to be localised about. So it can do without where both fall away:

- A row of a column operator is sampled at all levels. Without a vertical position, it has no vertical limit.
- A row with a given prior is not sampled. It needs no position along an axis on which its reach is infinite.
"""

import math
from typing import NamedTuple

import numpy as np

from ..observations.table import SAMPLED, WHOLE_COLUMN, Table
from .axes import Spatial
from .layers import Layer


class Openings(NamedTuple):
    """What a call allows, before its rows are read."""

    has_column_rows: bool = False
    needs_distances: bool = False
    """Whether the method weighs by the distance itself, so that even an infinite radius needs positions."""
    has_covariances: bool = False
    """Whether it makes covariances of the distances between rows."""

    def of_axis(self, axis: Spatial, may_be_endless: bool) -> bool:
        """Tell whether an axis is open. `may_be_endless` says that a column gives rows their own reach along it."""
        if axis.cutoff.is_endless:
            return not (axis.is_horizontal and (self.needs_distances or self.has_covariances))
        if self.has_column_rows and axis.levels is not None:
            return True
        return may_be_endless and not (self.needs_distances or self.has_covariances)

    def of_layer(self, layer: Layer) -> bool:
        return self.has_column_rows and layer.vertical is not None


def whole_columns(table: Table) -> np.ndarray:
    """Mark the rows of column operators."""
    return table.columns.get(WHOLE_COLUMN, np.zeros(len(table), bool))


def excused(table: Table, axis: Spatial, reach: np.ndarray | float) -> np.ndarray:
    """Mark the rows that need no position along an open axis, given how far each reaches along it."""
    rows = np.zeros(len(table), bool)
    if SAMPLED in table.columns:
        rows |= ~table.columns[SAMPLED] & (reach == math.inf)
    if axis.levels:
        rows |= whole_columns(table)
    return rows


def refuse_unplaced_columns(table: Table, name: str, is_unplaced: np.ndarray) -> None:
    """Refuse the rows of column operators that lack a position along a vertical that is not open, as that of cells."""
    rows = whole_columns(table) & is_unplaced
    rule = (
        f"this row of a column operator would act on all levels, but with radius='cell' a row covers one cell. Give "
        f"it a vertical position, or drop the column {name!r}"
    )
    table.refuse(rows, name, np.broadcast_to(np.nan, len(table)), rule)
