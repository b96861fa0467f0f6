"""Refusing, at the call, errors so small that rounding would decide the analysis."""

import numpy as np
import pandas as pd

from ..compiler.positions import place
from ..compiler.table import Table
from .call import Call
from .measurements import QUANTITY
from .priors import GIVEN

_MOST = 1e6
"""The most standard deviations between two rows at one place. Beyond it, rounding decides the analysis."""


def refuse_contradictions(call: Call, table: Table, name: str, unless_alike: bool = False) -> None:
    """Raise if rows of one quantity at one place differ by far more than their errors allow.

    Places are found on the grid of the variable `name`. With `unless_alike`, rows whose errors are all equal pass, for
    a method that can average them.
    """
    values, errors = table.columns["value"], table.columns["error"]
    if len(table) < 2 or np.ptp(values) <= _MOST * errors.min():
        return
    keys = [table.columns[QUANTITY], *place(call.source.layout([name], ()), table).coordinates]
    if GIVEN in table.columns:  # rows with different priors measure different things
        keys.append(table.columns[GIVEN].reshape(len(table), -1)[:, 0])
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
    """Raise if values and errors are so small that their squares, which the EnSRF takes, would underflow."""
    values, errors = table.columns["value"], table.columns["error"]
    rule = "the EnSRF cannot square numbers so small. Put the state and the observations in a smaller unit"
    table.refuse((errors < 1e-140) & (abs(values) < 1e-130) & (values != 0), "the error", errors, rule)
