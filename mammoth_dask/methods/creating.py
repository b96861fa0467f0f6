"""Create the variables of a weighted mean or of kriging, where the state is only a grid."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ..observations.table import Table
from .observing.call import Call
from .observing.keywords import ObservingKeywords
from .observing.rows import MeasuredRows


def is_only_a_grid(call: Call, keywords: ObservingKeywords) -> bool:
    """Tell whether the state has no first guess. It may have a mask, if `variable=` names something new."""
    names_a_new_variable = keywords.variable and keywords.variable not in call.ds and not call.floats()
    return not call.on_grid or bool(names_a_new_variable)


def with_empty_variables(call: Call, table: Table, keywords: ObservingKeywords) -> xr.Dataset:
    """Return the grid with a new variable, all NaN, for each quantity that is observed."""
    if keywords.at is not None:
        raise ValueError("at= samples a trajectory, but ds is only a grid: give the radius an entry for time instead")
    if keywords.operator or keywords.lapse_rate:
        raise ValueError("operator= and lapse_rate= make priors from a first guess, but ds is only a grid: add one")

    layout = call.grids.layout()
    empty = np.broadcast_to(np.nan, layout.grid.shape)
    new = {}
    for name, unit in _units_by_name(table, keywords).items():
        if name in call.ds.variables:
            raise ValueError(
                f"ds already has {name!r}, which is no variable on its grid: drop it, or give another variable="
            )
        new[name] = xr.Variable(layout.dims, empty, {"units": unit} if unit else {})
    return call.ds.assign(new)


def without_priors(rows: MeasuredRows) -> MeasuredRows:
    """Return the rows of a new variable, which sample nothing."""
    priors = replace(rows.priors, sources=(None,) * len(rows.names))
    return replace(rows, priors=priors, control=replace(rows.control, needs_priors=False))


def _units_by_name(table: Table, keywords: ObservingKeywords) -> dict[str, str | None]:
    """Return the new variables' names, each with the unit of the column of values, or else of its first row."""
    column = table.find(keywords.value)
    unit = table.units.get(column or "")
    labels = table.find("variable") if len(table) and not keywords.variable else None
    if labels is None:
        return {keywords.variable or column or keywords.value: unit or _first_unit(table, slice(None))}
    names = dict.fromkeys(table.columns[labels])
    return {str(name): unit or _first_unit(table, table.columns[labels] == name) for name in names}


def _first_unit(table: Table, rows: np.ndarray | slice) -> str | None:
    column = table.find("units")
    units = table.columns[column][rows] if column else ()
    return next((unit for unit in units if isinstance(unit, str)), None)
