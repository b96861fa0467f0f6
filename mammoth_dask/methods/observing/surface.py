"""Place surface observations, which have no vertical position, at the model level nearest the surface."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...grids.positions import SURFACE, Placer
from ...observations.table import CONVERTED, SAMPLED, WHOLE_COLUMN, Table
from .call import Call
from .columns import QUANTITY


class _SurfaceRows(NamedTuple):
    """Marks the rows that lie at the surface.

    Such a row has no vertical position. It either reads only variables without levels, or has an operator or a prior
    and is of a kind (a name in the `variable` column) none of whose rows has a vertical position.
    """

    column: str | None
    """The table's vertical column."""
    direct: Mapping[str, int]
    """The quantity of each variable that is observed without an operator."""
    operated: Sequence[int]
    """The quantities whose operators read only variables without levels."""
    with_levels: frozenset[str]
    without_levels: frozenset[str]
    is_endless: bool
    """Whether the vertical radius is infinite, so that a row with a given prior needs no position along it."""

    def __call__(self, table: Table) -> np.ndarray:
        lacking = np.isnan(table.numbers(self.column)) if self.column else np.ones(len(table), bool)
        lacking &= np.isnan(table.columns.get(CONVERTED, np.nan))
        lacking &= ~table.columns.get(WHOLE_COLUMN, np.False_)
        if self.is_endless:
            lacking &= table.columns.get(SAMPLED, np.True_)
        if not lacking.any():
            return lacking
        quantities = table.columns[QUANTITY]
        rows = np.isin(quantities, [number for name, number in self.direct.items() if name in self.without_levels])
        rows |= np.isin(quantities, self.operated)

        kinds = table.find("variable")
        if kinds:
            labels = pd.Series(table.columns[kinds])
            at_surface = labels.isin(self.without_levels).to_numpy()
            if self.column or CONVERTED in table.columns:
                all_lacking = pd.Series(lacking).groupby(labels).transform("all").to_numpy(bool, na_value=False)
                at_surface = at_surface | (all_lacking & ~labels.isin(self.with_levels).to_numpy())
            rows |= at_surface & ~np.isin(quantities, list(self.direct.values()))
        return np.asarray(rows & lacking)


def with_surface_rows(
    call: Call, table: Table, direct: Mapping[str, int], read: Mapping[int, Sequence[str]], choices: Sequence[str]
) -> Table:
    """Add the column `SURFACE`, which holds the surface level's vertical coordinate in each surface row.

    Rows that give a height beside pressures, or the reverse, are converted first, and so are no surface rows.

    `direct` gives the quantity of each variable that is observed without an operator, and `read` what each operator
    of points reads. `choices` are all the variables that could be observed.
    """
    table = call.source.with_converted_levels(table, call.options.sample, partial(_observing, direct, read))
    verticals = {}
    for name in dict.fromkeys([*direct, *choices]):
        frame = call.source.frame_of(name)
        if frame and frame.axes[-1].kind == "vertical":
            verticals[name] = frame.axes[-1]
    if not verticals or not len(table):
        return table

    name, axis = next(iter(verticals.items()))
    with_levels = frozenset(each for each, own in verticals.items() if own.span[0] in call.ds.variables[each].dims)
    without_levels = frozenset(verticals) - with_levels
    surface_rows = _SurfaceRows(
        column=axis.column_in(table),
        direct=direct,
        operated=_reading_only(without_levels, read),
        with_levels=with_levels,
        without_levels=without_levels,
        is_endless=axis.cutoff.is_endless,
    )
    if not surface_rows(table).any():
        return table

    layout = call.source.layout([name], written=())
    assert axis.levels
    level, doubt = layout.meaning.surface(axis.levels, axis.span[0])
    if doubt:
        raise ValueError(doubt)
    return table.apply(partial(_with_surface, surface_rows, Placer.of(layout), layout.dims.index(axis.span[0]), level))


def _reading_only(names: frozenset[str], read: Mapping[int, Sequence[str]]) -> list[int]:
    return [number for number, own in read.items() if own and names.issuperset(own)]


def _observing(
    direct: Mapping[str, int], read: Mapping[int, Sequence[str]], names: frozenset[str], table: Table
) -> np.ndarray:
    """Mark the rows that observe only some variables: directly, by an operator, or by a prior under such a name."""
    quantities = table.columns[QUANTITY]
    rows = np.isin(quantities, [number for name, number in direct.items() if name in names])
    rows |= np.isin(quantities, _reading_only(names, read))
    kinds = table.find("variable")
    if kinds:
        rows |= pd.Series(table.columns[kinds]).isin(names).to_numpy() & ~np.isin(quantities, list(direct.values()))
    return rows


def _with_surface(surface_rows: _SurfaceRows, placer: Placer, dim: int, level: int, table: Table) -> Table:
    levels = placer.grid.coordinates[len(placer.axes) - 1]
    # The levels' coordinate may vary from column to column, so find each row's column first, with any vertical value.
    anywhere = table.assign(**{SURFACE: np.full(len(table), np.nanmax(levels))})
    _, location, _ = placer.place(anywhere).on(placer.grid, None)
    index = location.nearest()
    index[dim] = level
    surface = levels[tuple(index % np.array(levels.shape)[:, None])]  # `%` broadcasts axes of length one
    return table.assign(**{SURFACE: np.where(surface_rows(table), surface, np.nan)})
