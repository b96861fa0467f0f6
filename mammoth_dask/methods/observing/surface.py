"""Placing surface observations, which have no vertical position, at the model level nearest the surface."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ...grids.positions import SURFACE, Placer
from ...observations.table import Table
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
    flat = {variable for variable, each in axes.items() if each.span[0] not in call.ds.variables[variable].dims}
    of_flat = tuple(number for each, number in zip(direct, numbers) if each in flat)
    choosing = partial(_surface_rows, column, tuple(numbers), of_flat, flat, set(axes))
    if not choosing(table).any():
        return table
    layout = call.source.layout([name], ())
    assert axis.levels
    level, caution = layout.meaning.surface(axis.levels, axis.span[0])
    layout.warn(caution)
    return table.apply(partial(_with_surface, choosing, Placer.of(layout), layout.dims.index(axis.span[0]), level))


def _surface_rows(
    column: str | None, direct: Sequence[int], of_flat: Sequence[int], flat: set[str], known: set[str], table: Table
) -> np.ndarray:
    """Mark the surface rows. Of the `known` variables, the `flat` ones have no levels.

    `direct` are the quantities that have no operator, and `of_flat` those among them whose variable is flat.
    """
    lacking = np.isnan(table.numbers(column)) if column else np.ones(len(table), bool)
    if not lacking.any():
        return lacking
    rows = np.isin(table.columns[QUANTITY], of_flat)
    kinds = table.find("variable")
    if kinds:
        labels = pd.Series(table.columns[kinds])
        is_level_less = pd.Series(lacking).groupby(labels).transform("all").to_numpy(bool, na_value=False)
        is_surface_system = is_level_less & ~labels.isin(known) & bool(column)
        is_indirect = ~np.isin(table.columns[QUANTITY], direct)
        rows |= is_indirect & (labels.isin(flat) | is_surface_system).to_numpy()
    return np.asarray(rows & lacking)


def _with_surface(choosing: Callable[[Table], np.ndarray], placer: Placer, dim: int, level: int, table: Table) -> Table:
    levels = placer.grid.coordinates[len(placer.axes) - 1]
    # The levels' coordinate may vary from column to column, so find each row's column first, with any vertical value.
    anywhere = table.assign(**{SURFACE: np.full(len(table), np.nanmax(levels))})
    index = placer.place(anywhere).on(placer.grid, None)[1].nearest()
    index[dim] = level
    surface = levels[tuple(index % np.array(levels.shape)[:, None])]  # `%` broadcasts axes of length one
    return table.assign(**{SURFACE: np.where(choosing(table), surface, np.nan)})
