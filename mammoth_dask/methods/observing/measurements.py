"""What each observation measures, and its value and error in the unit of the state."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.clock import dates_in
from ...conventions.dimensions import is_time
from ...observations.polls import Summary
from ...observations.table import NO_ERROR, NO_VALUE, Table
from ...observations.times import comparable
from ...units import convert
from ...warning import warn
from ..keywords import positive

QUANTITY = "_quantity"
"""The column that numbers what each row measures."""
GIVEN = "_prior"
SAMPLED = "_sampled"
"""The columns of priors that were computed elsewhere, and of whether a row needs one from the state all the same."""
_LEAST_ERROR = 1e-280


def quantities(table: Table, variable: str | None, choices: Sequence[str]) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of what is observed, out of `choices`, and each row's number among them."""
    column = table.find("variable") if variable is None else None
    if column is not None and len(table):
        codes, names = pd.factorize(table.columns[column], use_na_sentinel=False)
        found = [_choose(name, choices, f"the column {column!r} of observations holds") for name in names]
        distinct = tuple(dict.fromkeys(found))
        return distinct, np.array([distinct.index(name) for name in found])[codes]
    if variable is None and len(choices) != 1 and (len(table) or not choices):
        raise ValueError(
            f"which variable is observed? ds has {list(choices) or 'none'} on its grid: "
            f"name one with variable=, or give the observations a 'variable' column"
        )
    return (choices[0] if variable is None else _choose(variable, choices, "variable= is"),), np.zeros(len(table), int)


def _choose(name: object, choices: Sequence[str], where: str) -> str:
    alike = [name] if name in choices else [each for each in choices if each.casefold() == str(name).casefold()]
    if len(alike) != 1:
        fix = f"use one of {list(choices)}" if choices else "it has no variable there, so add a first guess of this one"
        raise ValueError(f"{where} {name!r}, which ds does not have on its grid: {fix}")
    return str(alike[0])


def measured(table: Table, units: Sequence[str | None], value: str, error: float | str | None) -> Table:
    """Convert `value` and `error` to `units`, which has one for each quantity, and drop the rows that lack them."""
    if not isinstance(value, str):
        raise TypeError(f"value={value!r} must be the name of a column of observations")
    column = table.require([value], "of values; name another with value=")
    columns = {"value": _converted(table, column, table.numbers(column), units, table.units.get(column), False)}
    if error is not None:
        errors, own = _errors(table, error, column)
        columns["error"] = _converted(table, "error", errors, units, own or table.units.get(column), True)
    table = table.assign(**columns).without(~np.isfinite(columns["value"]), NO_VALUE)
    if error is None:
        return table
    check_errors(table, table.columns["error"])
    return table.without(~np.isfinite(table.columns["error"]), NO_ERROR)


def error_names(error: str, value: str) -> list[str]:
    """List the columns that `error=` can mean. In a table of several quantities, each may have errors of its own."""
    return [f"{value}_error", error] if error == "error" else [error]


def check_errors(table: Table, errors: np.ndarray) -> None:
    table.refuse(errors <= 0, "the error", errors, "an error is a standard deviation, and must be positive")
    rule = "dividing by it would overflow. Give a realistic error, or use a smaller unit"
    table.refuse(errors < _LEAST_ERROR, "the error", errors, rule)


def _errors(table: Table, error: float | str, value: str) -> tuple[np.ndarray, str | None]:
    if not isinstance(error, str):
        return np.full(len(table), positive("error", error)), None
    purpose = "of standard deviations; name another, or give one for all, as in error=1.0"
    column = table.require(error_names(error, value), purpose)
    return table.numbers(column), table.units.get(column)


def _converted(
    table: Table, name: str, values: np.ndarray, units: Sequence[str | None], unit: str | None, difference: bool
) -> np.ndarray:
    """Convert a column from `unit` to each row's in `units`. A column named `units` declares each row's own."""
    column = table.find("units")
    if column is None and all(None in (unit, target) or unit == target for target in units):
        return values
    codes, given = pd.factorize(table.columns[column]) if column else (np.full(len(table), -1), [])
    values = values.copy()
    sources = [*map(str, given), unit]
    for code in range(-1, len(given)):
        for number, target in enumerate(units):
            rows = (codes == code) & (table.columns[QUANTITY] == number)
            if rows.any():
                values[rows] = convert(
                    values[rows], sources[code], target, what=f"the column {name!r}", difference=difference
                )
    return values


def given_priors(table: Table, name: str, members: tuple[int, ...]) -> np.ndarray:
    """Read priors from one column with a value for each member, or from the columns NAME_1, NAME_2 and so on."""
    if not isinstance(name, str):
        raise TypeError(
            f"prior must name a column, not be a {type(name).__name__}: add the priors to the observations, "
            f"as in table.assign(hx=list(priors)), and pass prior='hx'"
        )
    numbered = {
        int(match[1]): match[0] for k in table.columns if (match := re.fullmatch(re.escape(name) + r"_(\d+)", k))
    }
    if numbered and name not in table.columns:
        priors = np.stack([table.numbers(numbered[number]) for number in sorted(numbered)], axis=1)
    else:
        column = table.require([name], f"of priors, nor {name}_1, {name}_2 and so on")
        priors = table.columns[column] if len(table) else np.empty((0, *members))
    if not members and priors.shape[1:] == (1,):
        priors = priors[:, 0]
    if priors.shape[1:] != members:
        each = "a value for each member" if members else "one value a row"
        raise ValueError(f"prior={name!r} has the shape {priors.shape}; expected {(len(table), *members)}, {each}")
    return priors.astype(float, order="C")


def single_labels(ds: xr.Dataset, timed: bool) -> dict[str, xr.Variable]:
    """Return the coordinates of which the state has only one value, such as its level and, if `timed`, its time."""
    single = {str(k): each for k in ds.coords if (each := ds.variables[k]).size == 1 and not is_time(each)}
    single |= {k: each for k, each in list(dates_in(ds).items())[:1] if each.size == 1 and timed}
    return single


def warn_of_contradictions(table: Table, labels: Mapping[str, xr.Variable]) -> Table:
    """Warn where a column says that observations are not at the state's only level or time. Return the table."""
    for name, label in labels.items() if len(table) else ():
        column = column_for(table, name, label)
        if column and _contradicts(label, column, table):
            warn(
                f"ds is at {name}={label.values.ravel()[0]}, which the column {column!r} of observations "
                f"contradicts. All rows are used all the same: select those that belong, or drop the column"
            )
    return table


def column_for(table: Table, name: str, label: xr.Variable) -> str | None:
    """Return the column that corresponds to a coordinate of the state, if there is one."""
    aliases = ["valid_time", name, "time"] if is_time(label) else [name]
    return table.find(*aliases, *["pressure"] * (name.startswith("isobaric") or name == "plev"))


def _contradicts(label: xr.Variable, column: str, table: Table) -> bool:
    try:
        (own,), values = comparable(label, column, table)
    except (TypeError, ValueError):  # it only shares a name
        return False
    return table.decide(f"{column} contradicts {own}", partial(_excludes, own, is_time(label)), values)


def _excludes(own: float, is_a_time: bool, values: Summary) -> bool:
    """Tell whether the rows miss the state's one time or level. Times need only surround it, but levels must match."""
    agrees = values.least <= own <= values.most if is_a_time else np.allclose([values.least, values.most], own)
    return bool(values.size and not agrees)
