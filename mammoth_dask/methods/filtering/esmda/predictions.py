"""The rows of a table with the priors that one run of the model gave them, in the form that the LETKF takes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ....observations.table import WHOLE_COLUMN, Table
from ....planning.losses import NO_PRIOR
from ....planning.verdicts import as_judged
from ...keywords import Bounds
from ...method import Method
from ...observing.call import member_of
from ...observing.columns import QUANTITY
from ...observing.keywords import OF_COLUMNS, ObservingKeywords
from ...observing.measurements import Quantity, value_column
from .fields import Sampled
from .fitting import Fitted

PREDICTED = "_predicted"
"""The column of priors."""


@dataclass(frozen=True)
class Predictions:
    table: Table
    error: float | str | None
    """What reads the errors, as the keyword does."""
    quantities: tuple[Quantity, ...] = ()
    """What the rows observed, if the model gave a state. Their values and errors are then converted already."""
    fitted: Fitted | None = None
    """The keywords for the unknowns, if some of the call's may be only for the model's state."""
    are_known: bool = True

    @classmethod
    def blank(cls, method: Method, ds: xr.Dataset, table: Table) -> "Predictions":
        """Return priors of zero, with which to check and plan a call before the model runs."""
        member = member_of(ds, method.observing.member)
        zeros = np.broadcast_to(0.0, (len(table), ds.sizes[member] if member else 1))
        fitted = Fitted.of(method, ds, other=None)
        table = fitted.table(table)
        if method.observing.has_column_rows(table):
            table = table.assign(**{OF_COLUMNS: np.ones(len(table), bool)})
        return replace(cls.of_array(table, zeros, None, method.observing), fitted=fitted, are_known=False)

    @classmethod
    def of_array(cls, table: Table, priors: np.ndarray, unit: str | None, keywords: ObservingKeywords) -> "Predictions":
        """Priors that declare no unit are in that of the values."""
        if not (unit or table.find("units")):
            unit = table.units.get(value_column(table, keywords))
        if unit:
            table = replace(table, units={**table.units, PREDICTED: unit})
        if keywords.variable and not table.find("variable"):  # for the keys of update=
            table = table.assign(variable=np.full(len(table), keywords.variable, object))
        return cls(_with_priors(table, priors), keywords.error)

    @classmethod
    def of_fields(cls, table: Table, sampled: Sampled, keywords: ObservingKeywords) -> "Predictions":
        measured = sampled.table
        column = value_column(table, keywords)
        numbers = measured.columns[QUANTITY]
        columns = {column: measured.columns["value"], "error": measured.columns["error"], QUANTITY: numbers}
        if not table.find("variable"):
            columns["variable"] = np.array([each.name for each in sampled.quantities], object)[numbers]
        if WHOLE_COLUMN in measured.columns:
            columns[OF_COLUMNS] = measured.columns[WHOLE_COLUMN]
        table = sampled.for_unknowns.table(table)
        table = replace(table.take(measured.rows), rejected=measured.rejected).assign(**columns)
        return cls(_with_priors(table, sampled.priors), "error", sampled.quantities, sampled.for_unknowns)

    def of_rows(self, rows: np.ndarray) -> Table:
        """Return those of the rows that have these places in the input."""
        return self.table.take(np.flatnonzero(np.isin(self.table.rows, rows)))

    def without(self, rows: np.ndarray, reason: str) -> "Predictions":
        return replace(self, table=self.table.without(np.isin(self.table.rows, rows), reason))

    def only(self, used: np.ndarray) -> "Predictions":
        """Return the predictions for a later step, in which only the `used` rows have priors and none is counted."""
        is_used = np.isin(self.table.rows, used)
        priors = np.where(is_used[:, None], self.table.columns[PREDICTED], np.nan)
        return replace(self, table=as_judged(_with_priors(self.table, priors)))

    def method_for(self, method: Method, ds: xr.Dataset) -> Method:
        """Return the method that updates `ds` from these priors, less the keywords for the model's fields."""
        observing = replace(
            method.observing,
            prior=PREDICTED,
            error=self.error,
            variable=None,
            operator=None,
            winds=None,
            lapse_rate=None,
        )
        if self.fitted:
            method = replace(method, radius=self.fitted.radius, running=self.fitted.running)
        solver: Any = method.solver
        solver = replace(solver, bounds=self._bounds(solver.bounds, ds), update=self._update(solver.update))
        return replace(method, observing=observing, solver=solver)

    def _bounds(self, bounds: Bounds | None, ds: xr.Dataset) -> Bounds | None:
        """Name the variables that a bare pair limits, which are the observed ones."""
        if bounds is None or isinstance(bounds, Mapping):
            return bounds
        column = self.table.find("variable")
        observed = set(self.table.columns[column].tolist()) if column else set()
        by_name = {str(name): bounds for name in ds.data_vars if name in observed}
        return by_name if by_name or not self.are_known else bounds

    def _update(self, update: Any) -> Any:
        """Turn a mapping into a list of its variables, for as long as only the model knows what the rows observe."""
        if self.are_known or self.table.find("variable") or not isinstance(update, Mapping):
            return update
        return [name for names in update.values() for name in ([names] if isinstance(names, str) else names)] or None


def _with_priors(table: Table, priors: np.ndarray) -> Table:
    """Add the priors. A row that has none is marked as `observe` would, so that it takes none from the unknowns."""
    reasons = np.full(len(table), "", object)
    reasons[np.isnan(priors).all(axis=1)] = NO_PRIOR
    return table.assign(**{PREDICTED: priors}, rejected=reasons)
