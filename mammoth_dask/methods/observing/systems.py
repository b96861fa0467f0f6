"""Let a key of `operator=` name an observing system, where the rows' `variable` is something else."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np
import pandas as pd

from ...observations.table import Table
from .columns import OBSERVED
from .keywords import ObservingKeywords


def with_systems_operators(table: Table, keywords: ObservingKeywords, one_for_one: bool) -> Table:
    """Add the column `OBSERVED`, if some key of the operators is a system of the table and no row's variable."""
    if not isinstance(keywords.operator, Mapping) or not table.find("system"):
        return table
    examples = table.in_memory()
    systems = _distinct(examples.columns[str(table.find("system"))])
    variables = _distinct(_variables(keywords.variable, examples))
    keys = [key for key in map(str, keywords.operator) if key.casefold() in systems - variables]
    if not keys:
        return table
    if one_for_one:
        raise ValueError(
            f"operator= names the system {keys[0]!r}, but this method takes one operator for each variable that it "
            f"corrects: name that variable instead, and make a call for each system"
        )
    return table.apply(partial(_with_observed, keywords.variable, [key.casefold() for key in keys]))


def _distinct(labels: np.ndarray) -> set[str]:
    return {str(label).casefold() for label in pd.unique(labels)}


def _variables(variable: str | None, table: Table) -> np.ndarray:
    column = table.find("variable") if variable is None else None
    return table.columns[column] if column else np.full(len(table), variable, object)


def _with_observed(variable: str | None, keys: Collection[str], table: Table) -> Table:
    systems = table.columns[str(table.find("system"))]
    codes, labels = pd.factorize(systems, use_na_sentinel=False)
    has_operator = np.array([str(label).casefold() in keys for label in labels], bool)[codes]
    variables = _variables(variable, table)
    return table.assign(**{OBSERVED: np.where(has_operator | pd.isna(variables), systems, variables)})
