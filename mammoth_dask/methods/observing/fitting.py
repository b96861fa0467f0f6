"""Fit a call's operators to its state and its table: what each one sees, in which units, and through which stencil."""

import math
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...functions.preparing import may_read, prepare
from ...functions.reading import names_read
from ...grids.radius import EARTH_KM, parse_length, unit_name
from ...kernels.stencils import FOOTPRINT
from ...observations.schema import angle_columns, angle_unit, degrees
from ...observations.table import WHOLE_COLUMN, Table, flags
from ...planning.routing import systems_of
from ...planning.surfaces import Plane, levels_of
from ...units import check_known, convert
from .call import Call
from .columns import QUANTITY, SAMPLED
from .instruments import Conversion, Instrument, naming
from .keywords import OF_COLUMNS, ObservingKeywords
from .operator import ALL_OTHERS, Operator, sources_of
from .winds import pair_of

_POSITION = {"latitude": "_latitude", "longitude": "_longitude"}
"""The columns that hold a row's position in degrees, for an operator that asks for it."""
_SMALL_PARAMETER = 2**12


class _Footprint(NamedTuple):
    """Gives each row of one system the radius of its footprint, in the unit of the grid's `Surface`."""

    system: str | None
    column: str | None
    size: float
    """The radius or, with a column, what converts that."""
    most: float

    def of(self, table: Table) -> np.ndarray:
        sizes = table.numbers(self.column) if self.column else np.ones(len(table))
        limit = f"at most half the Earth's circumference, {self.most:,.0f} km" if self.most < math.inf else "finite"
        is_bad = (sizes < 0) | np.isinf(sizes) | (sizes * self.size > self.most)
        with naming(lambda: _systems(self.system, table)):
            rule = f"a footprint is a distance from the row, which is not negative and is {limit}; or NaN for none"
            table.refuse(is_bad, "the footprint", sizes if self.column else sizes * self.size, rule)
        return sizes * self.size


class Fitted(NamedTuple):
    """The operators of a call, by the number of the quantity that each gives, and the table that they need."""

    instruments: dict[int, Instrument]
    table: Table


def fitted(
    call: Call,
    table: Table,
    operators: Mapping[int, tuple[str | None, Any]],
    winds: tuple[str, ...],
    one_for_one: bool,
) -> Fitted:
    """Fit operators, each given with its name, to a table that has the column `QUANTITY`.

    With `one_for_one`, each operator's innovations are increments of the variable that it is named after.
    """
    instruments = {}
    footprints = {}
    for number, (name, given) in operators.items():
        operator = given if isinstance(given, Operator) else Operator(given)
        with naming(partial(_systems_of_quantity, name, number, table)):
            instruments[number] = _instrument(call, table, name, operator, winds, one_for_one)
            if operator.footprint is not None:
                footprints[number] = _footprint(call, table, name, operator.footprint)

    if footprints:
        table = table.apply(partial(_with_footprints, footprints))
    sources = {each.source for instrument in instruments.values() for each in instrument.columns.values()}
    if sources & set(_POSITION.values()):
        table = table.apply(partial(_with_position, angle_columns(table)))
    return Fitted(instruments, table)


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


def _systems(name: str | None, table: Table) -> list[str]:
    return list(filter(None, systems_of(table)[1])) or list(filter(None, [name]))


def _systems_of_quantity(name: str | None, number: int, table: Table) -> list[str]:
    examples = table.in_memory()
    return _systems(name, examples.take(np.flatnonzero(examples.columns[QUANTITY] == number)))


def _instrument(
    call: Call, table: Table, name: str | None, operator: Operator, winds: tuple[str, ...], one_for_one: bool
) -> Instrument:
    reads = sources_of(operator.reads)
    columns = sources_of(operator.columns)
    for _, unit in [(None, operator.units), *reads.values(), *columns.values()]:
        check_known(unit)

    profiles, coordinates = _levels(call) if operator.column else ({}, [])
    declared = [source for source, _ in reads.values()]
    coordinates += [each for each in declared if _is_placed_coordinate(call, each)]
    parameters = [each for each in call.parameters if each in declared or _is_shown(call, operator, each)]
    offered = list(dict.fromkeys([*call.on_grid, *coordinates, *parameters, *profiles]))

    variables = {}
    for each, (source, wanted) in reads.items():
        if source not in offered:
            raise ValueError(f"it reads {source!r}, which ds does not have on its grid: ds has {offered}")
        unit = profiles[source].unit if source in profiles else call.unit_of(source)
        variables[each] = _checked(Conversion(source, unit, wanted))

    seen = _seen(call, operator, offered)
    seen |= {other for each in seen for other in pair_of(each, winds)}
    return Instrument(
        function=prepare(operator.function, "operator"),
        name=name,
        visible=tuple(each for each in offered if each in seen and each not in profiles),
        units=operator.units,
        is_column=bool(operator.column),
        profiles={each: profile.values for each, profile in profiles.items() if each in seen},
        variables=variables,
        columns={each: _column(table, source, wanted) for each, (source, wanted) in columns.items() if len(table)},
        result=_to_corrected(call, name, operator.units) if one_for_one else None,
    )


def _seen(call: Call, operator: Operator, offered: Sequence[str]) -> set[str]:
    """Return what an operator can read of all that is offered. Stencils are large, so no more than that is fetched."""
    if operator.reads and ALL_OTHERS not in operator.reads:
        return {source for source, _ in sources_of(operator.reads).values()}
    has_stencil = operator.column or operator.footprint is not None
    read = names_read(operator.function) if has_stencil and not operator.reads else None
    # If it reads a name that is not there, the error should list all that are.
    if read and read <= set(offered) and read & set(call.on_grid):
        return set(read)
    return set(offered)


def _to_corrected(call: Call, name: str | None, units: str | None) -> Conversion | None:
    """Return how an operator's result becomes the variable that it corrects one for one, if their scales differ."""
    if name not in call.on_grid:
        return None
    own = call.unit_of(name)
    try:
        factor = convert(1.0, units, own, what=name, difference=True)
    except ValueError:  # they measure different things, which is the user's to judge
        return None
    return None if factor == 1 else Conversion(name, units, own)


def _is_shown(call: Call, operator: Operator, parameter: str) -> bool:
    """Tell whether to sample a parameter. Every block holds it whole, so a large one must be named in the function."""
    read = names_read(operator.function)
    if read is not None:
        return parameter in read
    return call.ds.variables[parameter].size <= _SMALL_PARAMETER or may_read(operator.function, parameter)


def _checked(conversion: Conversion) -> Conversion:
    convert(0.0, conversion.unit, conversion.wanted, what=repr(conversion.source))
    return conversion


def _column(table: Table, name: str, wanted: str | None) -> Conversion:
    if name in _POSITION and angle_columns(table):
        return _checked(Conversion(_POSITION[name], "degrees", wanted))
    column = table.require([name], "for it to read")
    return _checked(Conversion(column, angle_unit(table, column), wanted))


def _with_position(columns: tuple[str, str], table: Table) -> Table:
    return table.assign(
        **{own: degrees(table, column, kind) for (kind, own), column in zip(_POSITION.items(), columns)}
    )


class _Profile(NamedTuple):
    values: np.ndarray
    unit: str | None


def _levels(call: Call) -> tuple[dict[str, _Profile], list[str]]:
    """Return the coordinates along the columns: those that all columns share, and the names of the others.

    A shared one also goes by the name that the radius or the table gives it, such as "depth" for "deptht".
    """
    ds = call.source.ds
    along: set[str] = set()
    aliases = {}
    for group in call.source.split(call.on_grid, by_layers=True):
        frame = call.source.frame_of(group[0])
        if frame is None or (frame.place and frame.place.doubt):
            continue
        layout = call.source.layout(group, written=())
        along.update(layout.extra_dims(), filter(None, [levels_of(layout)]))
        named = {axis.name: axis.values for axis in frame.axes if axis.levels}
        named |= {layer.column: layer.labels for layer in layout.layers if layer.vertical}
        aliases = {name: values for name, values in named.items() if name not in ds.variables} | aliases
    along.discard(str(call.member))

    profiles = {}
    placed = []
    for name, values in (aliases | dict(ds.variables)).items():
        if name in (*call.on_grid, *call.parameters) or values.dtype.kind not in "iuf" or along.isdisjoint(values.dims):
            continue
        long = values.squeeze().dims
        if _is_placed_coordinate(call, str(name)) and along.intersection(long):
            placed.append(str(name))
        elif len(long) < 2 and along.issuperset(long):
            profiles[str(name)] = _Profile(values.values.astype(float).squeeze(), values.attrs.get("units"))
    return profiles, placed


def _is_placed_coordinate(call: Call, name: str) -> bool:
    """Tell whether a name is that of a coordinate which varies across the grid, and so can be sampled."""
    ds = call.source.ds
    if name not in ds.coords or name in ds.indexes or ds.variables[name].dtype.kind not in "iuf":
        return False
    frame = call.source.frame_of(name)
    return bool(frame and any(axis.is_horizontal and not axis.levels for axis in frame.axes))


def _footprint(call: Call, table: Table, system: str | None, given: Any) -> _Footprint:
    plane = Plane.of(call.source.layout(call.source.split(call.on_grid)[0][:1], written=()))
    most = math.pi * EARTH_KM * (1 + 1e-9) if plane.is_sphere else math.inf

    column = table.find(given) if isinstance(given, str) else None
    if column:
        factor = plane.factor(unit_name(table.units.get(column)), f"the column {column!r}")
        return _Footprint(system, column, factor, most)
    if isinstance(given, str) and not re.match(r"\s*[-+.\d]", given):
        if not len(table):
            return _Footprint(system, None, math.nan, most)
        raise ValueError(
            f"footprint={given!r} is neither a distance, such as '25 km', nor one of the columns {table.names}"
        )
    size, unit = parse_length(given, "footprint")
    return _Footprint(system, None, size * plane.factor(unit, f"footprint={given!r}"), most)


def _with_footprints(footprints: Mapping[int, _Footprint], table: Table) -> Table:
    """Give each row the radius of its footprint, or NaN."""
    radii = np.full(len(table), np.nan)
    for number, footprint in footprints.items():
        rows = np.flatnonzero(table.columns[QUANTITY] == number)
        radii[rows] = footprint.of(table.take(rows))
    return table.assign(**{FOOTPRINT: radii})
