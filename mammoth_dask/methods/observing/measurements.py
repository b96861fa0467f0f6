"""What each observation measures, and its value and error in the unit of the state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...conventions.quantities import is_difference
from ...observations.errors import check_errors
from ...observations.table import NO_ERROR, NO_VALUE, Table
from ...planning.routing import systems_of
from ...units import convert
from .columns import OBSERVED, QUANTITY
from .keywords import ObservingKeywords


class Quantity(NamedTuple):
    """One thing that rows observe: a variable, or what an operator gives."""

    name: str
    unit: str | None
    """The unit that its values and errors are converted to, if that is known."""
    is_difference: bool = False
    """Whether it is an anomaly or the like, so that 1 °C of it is 1 K."""
    operators_unit: str | None = None
    """The unit that its operator declares, which is that of the values that declare none."""


class Numbering(NamedTuple):
    """The names of what a table observes, and each row's number among them."""

    names: tuple[str, ...]
    numbers: np.ndarray


def naming_column(table: Table, variable: str | None) -> str | None:
    """Return the column that names what each row observes, unless the keyword `variable` does."""
    if OBSERVED in table.columns:
        return OBSERVED
    return table.find("variable") if variable is None else None


def numbered(table: Table, variable: str | None, choices: Sequence[str]) -> Numbering:
    """Find which of `choices` each row observes."""
    column = naming_column(table, variable)
    if column is not None and len(table):
        codes, labels = pd.factorize(table.columns[column], use_na_sentinel=False)
        where = "a row observes" if column == OBSERVED else f"the column {column!r} of observations holds"
        found = [_choose(label, choices, where) for label in labels]
        names = tuple(dict.fromkeys(found))
        return Numbering(names, np.array([names.index(name) for name in found])[codes])

    if variable is not None:
        name = _choose(variable, choices, "variable= is")
    elif len(choices) == 1 or (choices and not len(table)):
        name = choices[0]
    else:
        raise ValueError(
            f"which variable is observed? ds has {list(choices) or 'none'} on its grid: "
            f"name one with variable=, or give the observations a 'variable' column"
        )
    return Numbering((name,), np.zeros(len(table), int))


def _choose(name: object, choices: Sequence[str], where: str) -> str:
    if name in choices:
        return str(name)
    alike = [each for each in choices if each.casefold() == str(name).casefold()]
    if len(alike) != 1:
        fix = f"use one of {list(choices)}" if choices else "it has no variable there, so add a first guess of this one"
        raise ValueError(f"{where} {name!r}, which ds does not have on its grid: {fix}")
    return alike[0]


def value_column(table: Table, keywords: ObservingKeywords) -> str:
    return table.require([keywords.value], "of values; name another with value=")


def attributes_of(table: Table, column: str) -> dict[str, str]:
    """Return what a table declares of a column, as a variable's attributes would."""
    declared = {"units": table.units, **table.declared}
    return {key: by_column[column] for key, by_column in declared.items() if column in by_column}


def measured(
    table: Table,
    keywords: ObservingKeywords,
    quantities: Sequence[Quantity],
    has_errors: bool,
    may_be_exact: bool = False,
) -> Table:
    """Convert `value` and `error` to each quantity's unit, and drop the rows that lack them."""
    column = value_column(table, keywords)
    if is_difference(column, attributes_of(table, column)):
        quantities = [quantity._replace(is_difference=True) for quantity in quantities]
    converted = {"value": _converted(table, column, table.numbers(column), table.units.get(column), quantities)}
    if has_errors:
        converted["error"] = errors_of(table, keywords, quantities)

    table = table.assign(**converted).without(~np.isfinite(converted["value"]), NO_VALUE)
    if not has_errors:
        return table
    errors = table.columns["error"]
    if may_be_exact:
        table.refuse(errors < 0, "the error", errors, "an error is a standard deviation, and cannot be negative")
    else:
        check_errors(table, errors)
    return table.without(~np.isfinite(errors), NO_ERROR)


def errors_of(table: Table, keywords: ObservingKeywords, quantities: Sequence[Quantity]) -> np.ndarray:
    """Return each row's error in its quantity's unit. One with no unit of its own is in that of the values."""
    unit = table.units.get(value_column(table, keywords))
    if isinstance(keywords.error, float):
        errors = np.full(len(table), keywords.error)
    else:
        purpose = "of standard deviations; name another, or give one for all, as in error=1.0"
        column = table.require(keywords.error_columns, purpose)
        errors = table.numbers(column)
        unit = table.units.get(column) or unit
    return _converted(table, "error", errors, unit, [each._replace(is_difference=True) for each in quantities])


def _converted(
    table: Table, name: str, values: np.ndarray, unit: str | None, quantities: Sequence[Quantity]
) -> np.ndarray:
    """Convert a column from `unit` to that of each row's quantity. A column named `units` declares each row's own."""
    column = table.find("units")
    sources = [unit or each.operators_unit for each in quantities]
    if column is None and all(
        source is None or each.unit in (None, source) for source, each in zip(sources, quantities)
    ):
        return values

    by_unit = [(unit, np.ones(len(table), bool))]
    if column:
        codes, labels = pd.factorize(table.columns[column])
        by_unit = [(unit, codes < 0)] + [(str(label), codes == code) for code, label in enumerate(labels)]

    values = values.copy()
    for source, has_unit in by_unit:
        for number, quantity in enumerate(quantities):
            rows = has_unit & (table.columns[QUANTITY] == number)
            if rows.any():
                given = source or quantity.operators_unit
                what = f"the column {name!r}{_of_system(table, rows, quantity)}"
                values[rows] = convert(values[rows], given, quantity.unit, what=what, difference=quantity.is_difference)
    return values


def _of_system(table: Table, rows: np.ndarray, quantity: Quantity) -> str:
    """Say whose rows are converted to the unit of an operator."""
    if not quantity.operators_unit:
        return ""
    _, (system,) = systems_of(table.take(np.flatnonzero(rows)[:1]))
    system = system or quantity.name.strip("_")
    return f" of the system {system!r}, for its operator," if system else ", for the operator,"
