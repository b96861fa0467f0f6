"""Read `prior=`: priors that were computed elsewhere, and what `md.observe` wrote beside them."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from ...observations.table import SAMPLED, Table
from ...units import convert
from .columns import FAILED_BUDDIES, GIVEN, QUANTITY, WAS_OUTLIER
from .control import BUDDY, OUTLIER
from .keywords import ObservingKeywords
from .measurements import Numbering, Quantity, naming_column, numbered

WITH_PRIORS = "_given"
"""The quantity of the rows that a filter takes with their priors alone."""


def with_priors(table: Table, name: str, members: tuple[int, ...]) -> Table:
    """Add the priors that the table gives. Rows that lack them are sampled, unless `observe` has tried that already."""
    priors = _read(table, name, members)
    sampled = np.isnan(priors).all(axis=tuple(range(1, priors.ndim)))
    reasons = _reasons(table)
    if reasons is not None:
        sampled &= pd.isna(reasons) | (reasons == "")
    return table.assign(**{GIVEN: priors, SAMPLED: sampled})


def with_earlier_verdicts(table: Table) -> Table:
    """Mark the rows that failed a check in the call of `observe` that made the table, so that they stay rejected."""
    reasons = _reasons(table)
    if reasons is None:
        return table
    return table.assign(**{WAS_OUTLIER: reasons == OUTLIER, FAILED_BUDDIES: reasons == BUDDY})


def _reasons(table: Table) -> np.ndarray | None:
    reasons = table.columns.get("rejected")
    return reasons if reasons is not None and reasons.dtype == object else None


def _read(table: Table, name: str, members: tuple[int, ...]) -> np.ndarray:
    """Read priors from one column with a value for each member, or from the columns NAME_1, NAME_2 and so on."""
    matches = (re.fullmatch(re.escape(name) + r"_(\d+)", column) for column in table.columns)
    by_number = {int(match[1]): match[0] for match in matches if match}
    if by_number and name not in table.columns:
        priors = np.stack([table.numbers(by_number[number]) for number in sorted(by_number)], axis=1)
    else:
        column = table.require([name], f"of priors, nor {name}_1, {name}_2 and so on")
        priors = table.columns[column] if len(table) else np.empty((0, *members))

    if not members and priors.shape[1:] == (1,):
        priors = priors[:, 0]
    if members and priors.ndim == 1 and pd.isna(priors).all():  # no row of this table has any
        priors = np.full((len(table), *members), np.nan)
    if priors.shape[1:] != members:
        each = "a value for each member" if members else "one value a row"
        raise ValueError(f"prior={name!r} has the shape {priors.shape}; expected {(len(table), *members)}, {each}")
    return priors.astype(float, order="C")


def numbered_beside_priors(table: Table, variable: str | None, choices: Sequence[str]) -> Numbering:
    """Like `numbered`, where the rows that have priors are all the first quantity.

    A row that has no prior and names an unknown variable is left among those, and is later dropped for that.
    """
    rows = np.flatnonzero(table.columns[SAMPLED])
    column = naming_column(table, variable)
    if column:
        known = {name.casefold() for name in choices}
        rows = rows[np.array([str(label).casefold() in known for label in table.columns[column][rows]], bool)]

    numbers = np.zeros(len(table), int)
    has_variable = column or variable in choices or (variable is None and len(choices) == 1)
    if not len(rows) or not has_variable:
        return Numbering((WITH_PRIORS,), numbers)
    sampled = numbered(table.take(rows), variable, choices)
    numbers[rows] = sampled.numbers + 1
    return Numbering((WITH_PRIORS, *sampled.names), numbers)


def unit_of_priors(table: Table, name: str | None) -> str | None:
    if name is None:
        return None
    return table.units.get(name) or table.units.get(f"{name}_1")


def with_priors_converted(table: Table, unit: str | None, quantities: Sequence[Quantity]) -> Table:
    priors = table.columns[GIVEN]  # a copy already
    for number, quantity in enumerate(quantities):
        rows = (table.columns[QUANTITY] == number) & ~table.columns[SAMPLED]
        source = unit or quantity.operators_unit
        if source not in (None, quantity.unit) and rows.any():
            is_difference = quantity.is_difference
            priors[rows] = convert(priors[rows], source, quantity.unit, what="the priors", difference=is_difference)
    return table


def refuse_errors_given_twice(table: Table, keywords: ObservingKeywords) -> None:
    """Refuse a number as `error` beside other errors that `observe` converted, since its unit may now be wrong."""
    is_from_observe = keywords.value == "value" and {"error", "rejected"} <= table.columns.keys()
    if not (is_from_observe and isinstance(keywords.error, float)):
        return
    errors = table.numbers("error")
    errors = errors[np.isfinite(errors)]
    if len(errors) and not np.allclose(errors, keywords.error):
        raise ValueError(
            f"error={keywords.error:g} would replace the errors that md.observe put in the table in the state's unit, "
            f"such as {errors[0]:g}. To use those, leave out error=; to replace them, drop the column 'error'"
        )
