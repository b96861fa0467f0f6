"""Fit a call's operators to its state and its table: what each one sees, in which units, and through which stencil."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...functions.preparing import may_read, prepare
from ...functions.reading import names_read
from ...observations.schema import angle_columns, angle_unit, degrees
from ...observations.table import Table
from ...units import check_known, convert
from .call import Call
from .columns import QUANTITY
from .footprints import footprint_of, with_footprints
from .instruments import Conversion, Instrument, naming, systems_in
from .operator import ALL_OTHERS, Operator, sources_of
from .whole_columns import along_columns, is_placed_coordinate, shared_profiles
from .winds import pair_of

_POSITION = {"latitude": "_latitude", "longitude": "_longitude"}
"""The columns that hold a row's position in degrees, for an operator that asks for it."""
_SMALL_PARAMETER = 2**12
"""A parameter of at most so many numbers is sampled for any operator that could read it."""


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
                footprints[number] = footprint_of(call, table, name, operator.footprint)

    if footprints:
        table = table.apply(partial(with_footprints, footprints))
    sources = {each.source for instrument in instruments.values() for each in instrument.columns.values()}
    position = angle_columns(table) if sources & set(_POSITION.values()) else None
    if position:
        table = table.apply(partial(_with_position, position))
    return Fitted(instruments, table)


def _systems_of_quantity(name: str | None, number: int, table: Table) -> list[str]:
    examples = table.in_memory()
    return systems_in(name, examples.take(np.flatnonzero(examples.columns[QUANTITY] == number)))


def _instrument(
    call: Call, table: Table, name: str | None, operator: Operator, winds: tuple[str, ...], one_for_one: bool
) -> Instrument:
    reads = sources_of(operator.reads)
    columns = sources_of(operator.columns)
    for _, unit in [(None, operator.units), *reads.values(), *columns.values()]:
        check_known(unit)

    profiles, coordinates = along_columns(call) if operator.column else ({}, [])
    declared = [source for source, _ in reads.values()]
    coordinates += [each for each in declared if is_placed_coordinate(call, each)]
    parameters = [each for each in call.parameters if each in declared or _is_shown(call, operator, each)]
    offered = list(dict.fromkeys([*call.on_grid, *coordinates, *parameters, *profiles]))

    seen = _seen(call, operator, offered)
    seen |= {other for each in seen for other in pair_of(each, winds)}
    visible = [each for each in offered if each in seen and each not in profiles]
    shared = shared_profiles({each: values for each, values in profiles.items() if each in seen}, call.member)

    variables = {}
    for each, (source, wanted) in reads.items():
        if source not in visible and source not in shared:
            others = [name for name in offered if name != source]
            raise ValueError(f"it reads {source!r}, which ds does not have on its grid: ds has {others}")
        unit = profiles[source].attrs.get("units") if source in profiles else call.unit_of(source)
        variables[each] = _checked(Conversion(source, unit, wanted))

    return Instrument(
        function=prepare(operator.function, "operator"),
        name=name,
        visible=tuple(visible),
        units=operator.units,
        is_column=bool(operator.column),
        profiles=shared,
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
