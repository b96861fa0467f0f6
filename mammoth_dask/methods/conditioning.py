"""Refusing, at the call, errors so small that rounding would decide the analysis."""

import numpy as np
import pandas as pd

from ..compiler.positions import place
from ..compiler.table import Table
from .call import Call
from .measurements import QUANTITY
from .priors import GIVEN

_MOST = 1e6
"""Errors apart. Beyond this, rounding decides what the EnSRF and optimal interpolation make of two such rows."""


def refuse_contradictions(call: Call, table: Table, name: str, unless_alike: bool = False) -> None:
    """`name` is a variable whose grid places the rows. A method that can average equal errors says `unless_alike`."""
    values, errors = table.columns["value"], table.columns["error"]
    if len(table) < 2 or np.ptp(values) <= _MOST * errors.min():
        return
    keys = [table.columns[QUANTITY], *place(call.source.layout([name], ()), table).coordinates]
    keys += list(table.columns[GIVEN].reshape(len(table), -1).T[:1]) if GIVEN in table.columns else []
    sides = pd.DataFrame({"low": values - _MOST / 2 * errors, "high": values + _MOST / 2 * errors, "error": errors})
    groups = sides.groupby(keys, sort=False, dropna=GIVEN not in table.columns)
    clashing = groups["low"].transform("max") > groups["high"].transform("min")
    if unless_alike:
        clashing &= groups["error"].transform("max") > groups["error"].transform("min")
    rule = (
        f"rows at one place differ by over {_MOST:,.0f} times their errors, so they contradict each other. "
        f"Give realistic errors, or merge such rows with md.thin(..., average=True)"
    )
    table.refuse(clashing.to_numpy(), "the error", errors, rule)


def refuse_tiny_scale(table: Table) -> None:
    """The EnSRF squares the spread, which is about as large as the values."""
    values, errors = table.columns["value"], table.columns["error"]
    rule = "the EnSRF cannot square numbers so small. Put the state and the observations in a smaller unit"
    table.refuse((errors < 1e-140) & (abs(values) < 1e-130) & (values != 0), "the error", errors, rule)
