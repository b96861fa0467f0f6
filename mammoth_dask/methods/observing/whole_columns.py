"""Mark the rows whose priors are made from whole columns."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from ...observations.table import SAMPLED, WHOLE_COLUMN, Table, flags
from .columns import QUANTITY
from .instruments import Instrument
from .keywords import OF_COLUMNS, ObservingKeywords
from .measurements import naming_column
from .operator import Operator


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

    labels = naming_column(table, variable)
    if kinds is None or str(variable).casefold() in kinds:
        marks = marks | ~table.columns[SAMPLED]
    elif labels and kinds:
        is_of_kind = pd.Series(table.columns[labels]).astype(str).str.casefold().isin(kinds).to_numpy()
        marks = marks | is_of_kind
    declared = table.find(OF_COLUMNS)
    if declared:
        marks = marks | (flags(table, declared) & ~table.columns[SAMPLED])
    return table.assign(**{WHOLE_COLUMN: marks})
