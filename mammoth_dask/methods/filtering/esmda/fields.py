"""Observe a state that the model returned. It may have other variables, times and grids than the unknowns have."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ....observations.table import Table
from ...findings import PRIORS, Findings, Inspection, tabulated
from ...method import Method
from ...observing.measurements import Quantity
from ...unplaced import StandIn
from ..letkf import Letkf
from .fitting import Fitted, time_labels


class Sampled(NamedTuple):
    table: Table
    """The rows that have a value and an error, in the units of their quantities."""
    quantities: tuple[Quantity, ...]
    priors: np.ndarray
    for_unknowns: Fitted


class Sampling:
    """Samples the model's `state` as `md.observe` would, with those keywords of the call that apply to it."""

    def __init__(self, method: Method, state: xr.Dataset, ds: xr.Dataset, table: Table, member: str) -> None:
        at = None
        if method.observing.at is not None:
            at = next(iter(time_labels(state)), None)  # any will do: only the priors are wanted
        observing = replace(method.observing, member=member, at=at, outlier=math.inf, buddy=None)
        self.for_unknowns = Fitted.of(method, ds, other=state)
        fitted = Fitted.of(method, state, other=ds)

        solver = Letkf()
        if StandIn.of(state, table, fitted.radius, member, names_updated=True):  # it has only parameters
            solver = Letkf(update=[str(name) for name, each in state.items() if _is_of_members(each, member)])
        observer = Method(radius=fitted.radius, observing=observing, solver=solver, running=fitted.running)
        analysis = observer.lay_out(state, fitted.table(table))
        (self.part,) = analysis.parts
        self.inspection = Inspection(analysis.call, self.part, is_checked=False)

    def computed(self) -> Sampled:
        rows = self.part.rows
        return Sampled(rows.table, rows.quantities, findings_of(self.inspection).columns[PRIORS], self.for_unknowns)


def _is_of_members(values: xr.DataArray, member: str) -> bool:
    return member in values.dims and values.dtype.kind == "f"


def findings_of(inspection: Inspection) -> Findings:
    """Compute what the triggers find of a table in memory."""

    def only(given: Table, findings: Sequence[Findings]) -> Any:
        return findings[0]

    return tabulated(inspection.table, None, only, [inspection])  # type: ignore[no-any-return]
