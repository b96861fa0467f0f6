"""What `column=True` needs of a call: the coordinates along the columns, and a mark on their rows."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ...observations.table import WHOLE_COLUMN, Table, flags
from ...planning.surfaces import levels_of
from .call import Call
from .columns import QUANTITY, SAMPLED
from .instruments import Instrument, Profile
from .keywords import OF_COLUMNS, ObservingKeywords
from .operator import Operator


def along_columns(call: Call) -> tuple[dict[str, xr.Variable], list[str]]:
    """Return the coordinates along the columns: those that all columns share, and the names of the others.

    A shared one also goes by the name that the radius or the table gives it, such as "depth" for "deptht".
    """
    ds = call.source.ds
    along: set[str] = set()
    aliases: dict[Hashable, xr.Variable] = {}
    for group in call.source.split(call.on_grid, by_layers=True):
        frame = call.source.frame_of(group[0])
        if frame is None or (frame.place and frame.place.doubt):
            continue
        layout = call.source.layout(group, written=())
        along.update(layout.extra_dims(), filter(None, [levels_of(layout)]))
        named: dict[Hashable, xr.Variable] = {axis.name: axis.values for axis in frame.axes if axis.levels}
        named |= {layer.column: layer.labels for layer in layout.layers if layer.vertical}
        aliases = {name: values for name, values in named.items() if name not in ds.variables} | aliases
    along.discard(str(call.member))

    profiles = {}
    placed = []
    for name, values in (aliases | dict(ds.variables)).items():
        if name in (*call.on_grid, *call.parameters) or values.dtype.kind not in "iuf" or along.isdisjoint(values.dims):
            continue
        long = set(values.squeeze().dims) - {call.member}
        if is_placed_coordinate(call, str(name)) and along.intersection(long):
            placed.append(str(name))
        elif len(long) < 2 and along.issuperset(long):
            profiles[str(name)] = values
    return profiles, placed


def shared_profiles(variables: Mapping[str, xr.Variable], member: str | None) -> dict[str, Profile]:
    """Read variables that vary along the levels alone. Each member's file has a copy, but one that differs is none."""
    profiles = {}
    for name, variable in variables.items():
        has_members = member in variable.dims
        copies = variable.transpose(member, ...).values if has_members else variable.values[None]
        if all(np.array_equal(copy, copies[0], equal_nan=True) for copy in copies):
            profiles[name] = Profile(copies[0].astype(float).squeeze(), has_members)
    return profiles


def is_placed_coordinate(call: Call, name: str) -> bool:
    """Tell whether a name is that of a coordinate which varies across the grid, and so can be sampled."""
    ds = call.source.ds
    if name not in ds.coords or name in ds.indexes or ds.variables[name].dtype.kind not in "iuf":
        return False
    frame = call.source.frame_of(name)
    return bool(frame and any(axis.is_horizontal and not axis.levels for axis in frame.axes))


def with_whole_columns(table: Table, instruments: Mapping[int, Instrument], keywords: ObservingKeywords) -> Table:
    """Mark the rows whose priors are made from whole columns, here or elsewhere. They need no vertical position."""
    if not keywords.has_column_rows(table):
        return table
    quantities = [number for number, each in instruments.items() if each.is_column]
    operator = keywords.operator
    kinds = None
    if isinstance(operator, Mapping):
        kinds = [name.casefold() for name, each in operator.items() if isinstance(each, Operator) and each.column]
    elif not (isinstance(operator, Operator) and operator.column):
        kinds = []
    return table.apply(partial(_with_whole_columns, quantities, kinds, keywords.variable))


def _with_whole_columns(
    quantities: Sequence[int], kinds: Sequence[str] | None, variable: str | None, table: Table
) -> Table:
    """`kinds` are the names in the column `variable` that have an operator of columns, or None if all do."""
    marks = np.isin(table.columns[QUANTITY], quantities)
    if SAMPLED not in table.columns:
        return table.assign(**{WHOLE_COLUMN: marks})

    labels = table.find("variable") if variable is None else None
    if kinds is None or str(variable).casefold() in kinds:
        marks = marks | ~table.columns[SAMPLED]
    elif labels and kinds:
        is_of_kind = pd.Series(table.columns[labels]).astype(str).str.casefold().isin(kinds).to_numpy()
        marks = marks | is_of_kind
    declared = table.find(OF_COLUMNS)
    if declared:
        marks = marks | (flags(table, declared) & ~table.columns[SAMPLED])
    return table.assign(**{WHOLE_COLUMN: marks})
