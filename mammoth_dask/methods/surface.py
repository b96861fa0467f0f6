"""Placing surface observations, which have no vertical position, at the model level nearest the surface."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..compiler.positions import SURFACE, place
from ..compiler.table import Table
from .call import Call
from .measurements import QUANTITY


def with_surface_rows(
    call: Call, table: Table, direct: Sequence[str], numbers: Sequence[int], choices: Sequence[str]
) -> Table:
    """Add the column `SURFACE`, which holds the surface level's vertical coordinate in each surface row.

    A surface row has no vertical position. It either observes a variable without levels, or belongs to an observing
    system (a name in the `variable` column) none of whose rows has a vertical position.

    `direct` names the variables that are observed without an operator, and `numbers` are their codes in the column
    `QUANTITY`. `choices` are all the variables that could be observed.
    """
    frames = {name: call.source.frame_of(name) for name in dict.fromkeys([*direct, *choices])}
    axes = {name: frame.axes[-1] for name, frame in frames.items() if frame and frame.axes[-1].kind == "vertical"}
    if not axes or not len(table):
        return table
    name, axis = next(iter(axes.items()))
    column = table.find(*axis.columns)
    lacking = np.isnan(table.numbers(column)) if column else np.ones(len(table), bool)
    if not lacking.any():
        return table
    quantities = table.columns[QUANTITY]
    flat = {variable for variable, each in axes.items() if each.span[0] not in call.ds.variables[variable].dims}
    rows = np.isin(quantities, [number for each, number in zip(direct, numbers) if each in flat])
    if kinds := table.find("variable"):
        labels = pd.Series(table.columns[kinds])
        is_level_less = pd.Series(lacking).groupby(labels).transform("all").to_numpy(bool, na_value=False)
        is_surface_system = is_level_less & ~labels.isin(axes) & bool(column)
        is_indirect = ~np.isin(quantities, numbers)
        rows |= is_indirect & (labels.isin(flat) | is_surface_system).to_numpy()
    rows &= lacking
    if not rows.any():
        return table
    layout = call.source.layout([name], ())
    assert axis.levels
    level, caution = layout.meaning.surface(axis.levels, axis.span[0])
    layout.warn(caution)
    levels = layout.grid.coordinates[len(layout.frame.axes) - 1]
    # The levels' coordinate may vary from column to column, so find each row's column first, with any vertical value.
    anywhere = table.assign(**{SURFACE: np.full(len(table), np.nanmax(levels))})
    index = place(layout, anywhere).on(layout.grid, None)[1].nearest()
    index[layout.dims.index(axis.span[0])] = level
    surface = levels[tuple(index % np.array(levels.shape)[:, None])]  # `%` broadcasts axes of length one
    return table.assign(**{SURFACE: np.where(rows, surface, np.nan)})
