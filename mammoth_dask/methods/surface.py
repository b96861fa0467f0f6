"""Giving surface observations, which have no vertical position, that of the level at the surface."""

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
    """They are rows of a variable without levels, and other systems' rows if none of that system has a level.

    The variables in `direct` are observed as the quantities `numbers`.
    """
    frames = {name: call.source.frame_of(name) for name in dict.fromkeys([*direct, *choices])}
    axes = {name: frame.axes[-1] for name, frame in frames.items() if frame and frame.axes[-1].kind == "vertical"}
    if not axes or not len(table):
        return table
    name, axis = next(iter(axes.items()))
    column = table.find(*axis.columns)
    if not (lacking := np.isnan(table.numbers(column)) if column else np.ones(len(table), bool)).any():
        return table
    quantities, flat = (
        table.columns[QUANTITY],
        {k for k, each in axes.items() if each.span[0] not in call.ds.variables[k].dims},
    )
    rows = np.isin(quantities, [number for each, number in zip(direct, numbers) if each in flat])
    if kinds := table.find("variable"):
        labels = pd.Series(table.columns[kinds])
        is_level_less = pd.Series(lacking).groupby(labels).transform("all").to_numpy(bool, na_value=False)
        rows |= (
            ~np.isin(quantities, numbers)
            & (labels.isin(flat) | (is_level_less & ~labels.isin(axes) & bool(column))).to_numpy()
        )
    if not (rows := rows & lacking).any():
        return table
    layout = call.source.layout([name], ())
    assert axis.levels
    level, caution = layout.meaning.surface(axis.levels, axis.span[0])
    layout.warn(caution)
    levels = layout.grid.coordinates[len(layout.frame.axes) - 1]
    anywhere = table.assign(**{SURFACE: np.full(len(table), np.nanmax(levels))})
    index = place(layout, anywhere).on(layout.grid, None)[1].nearest()
    index[layout.dims.index(axis.span[0])] = level
    return table.assign(**{SURFACE: np.where(rows, levels[tuple(index % np.array(levels.shape)[:, None])], np.nan)})
