"""Fit a call's operators to its state and its table: the units of their inputs, and their footprints."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...functions.preparing import prepare
from ...grids.levels import MOST_HECTOPASCALS
from ...observations.schema import angle_columns, angle_unit, degrees
from ...observations.table import Table
from ...observations.unit_columns import unit_of_rows
from ...units import check_known, convert
from .call import Call
from .columns import QUANTITY
from .coordinates import Coordinate, Profile
from .footprints import footprint_of, with_footprints
from .instruments import Conversion, Instrument, naming, systems_in
from .operator import Operator, sources_of
from .view import view_of

_POSITION = {"latitude": "_latitude", "longitude": "_longitude"}
"""The columns that hold a row's position in degrees, for an operator that asks for it."""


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
    examples = table.in_memory()
    for number, (name, given) in operators.items():
        operator = given if isinstance(given, Operator) else Operator(given)
        rows = examples.take(np.flatnonzero(examples.columns[QUANTITY] == number))
        with naming(partial(systems_in, name, rows)):
            instruments[number] = _instrument(call, rows, name, operator, winds, one_for_one)
            if operator.footprint is not None:
                footprints[number] = footprint_of(call, table, name, operator.footprint)

    if footprints:
        table = table.apply(partial(with_footprints, footprints))
    sources = {each.source for instrument in instruments.values() for each in instrument.columns.values()}
    position = angle_columns(table) if sources & set(_POSITION.values()) else None
    if position:
        table = table.apply(partial(_with_position, position))
    return Fitted(instruments, table)


def _instrument(
    call: Call, rows: Table, name: str | None, operator: Operator, winds: tuple[str, ...], one_for_one: bool
) -> Instrument:
    """Fit one operator, given its own rows of the table."""
    reads = sources_of(operator.reads)
    columns = sources_of(operator.columns)
    for _, unit in [(None, operator.units), *reads.values(), *columns.values()]:
        check_known(unit)

    view = view_of(call, operator, winds)
    variables = {}
    for each, (source, wanted) in reads.items():
        variables[each] = _checked(Conversion(source, view.unit_of(call, source), wanted))
        _refuse_likely_hectopascals(variables[each], view.coordinates.get(source))

    return Instrument(
        function=prepare(operator.function, "operator"),
        name=name,
        visible=view.sampled,
        needed=view.needed,
        units=operator.units,
        is_column=bool(operator.column),
        has_stencil=operator.has_stencil,
        coordinates=view.coordinates,
        variables=variables,
        columns={each: _column(rows, source, wanted) for each, (source, wanted) in columns.items() if len(rows)},
        result=_to_corrected(call, name, operator.units) if one_for_one else None,
    )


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


def _checked(conversion: Conversion) -> Conversion:
    convert(0.0, conversion.unit, conversion.wanted, what=repr(conversion.source))
    return conversion


def _refuse_likely_hectopascals(conversion: Conversion, coordinate: Coordinate | None) -> None:
    """Refuse levels without a unit that would pass for pascals, although none of them lies in the troposphere."""
    if conversion.unit or conversion.wanted != "Pa" or not isinstance(coordinate, Profile):
        return
    if np.nanmax(coordinate.values) <= MOST_HECTOPASCALS:
        raise ValueError(
            f"{conversion.source!r} declares no unit, and could be in hPa or, as the operator wants it, in Pa: say "
            f"which, as in ds[{conversion.source!r}].attrs['units'] = 'hPa'"
        )


def _column(table: Table, name: str, wanted: str | None) -> Conversion:
    if name in _POSITION and angle_columns(table):
        return _checked(Conversion(_POSITION[name], "degrees", wanted))
    column = table.require([name], "for it to read")
    return _checked(Conversion(column, unit_of_rows(table.columns, column, angle_unit(table, column)), wanted))


def _with_position(columns: tuple[str, str], table: Table) -> Table:
    return table.assign(
        **{own: degrees(table, column, kind) for (kind, own), column in zip(_POSITION.items(), columns)}
    )
