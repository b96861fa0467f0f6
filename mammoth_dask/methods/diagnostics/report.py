"""The tables that `observe`, `diagnose` and `cross_validate` return: the input's rows, with more columns."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ...functions.arguments import Fields
from ...observations.table import Table, as_frame
from ...observations.unit_columns import with_unit_columns
from ...planning.losses import warn_of_losses
from ..findings import PRIORS, Findings, Inspection
from ..method import Method
from ..observing.columns import QUANTITY
from ..observing.keywords import ObservingKeywords
from ..observing.measurements import Quantity, errors_of
from ..parts import Analysis


class RowReport(NamedTuple):
    """Puts the findings of all parts of a method beside the given rows."""

    keywords: ObservingKeywords
    quantities: Sequence[Sequence[Quantity]]
    """Those of each part."""
    has_errors: bool
    """Whether the method itself reads errors. If not, the report still shows any that the table has."""

    @classmethod
    def of(cls, method: Method, analysis: Analysis) -> "RowReport":
        quantities = [part.rows.quantities for part in analysis.parts]
        return cls(method.observing.of_columns(), quantities, analysis.parts[0].rows.control.has_errors)

    def measured(self, given: Table, findings: Sequence[Findings]) -> Fields:
        """Return each given row's value and, if there is one, its error, in the state's unit."""
        columns = {"value": spread(given, findings, [each.table.columns["value"] for each in findings])}
        if self.has_errors:
            columns["error"] = spread(given, findings, [each.table.columns["error"] for each in findings])
        elif self.keywords.finds_errors(given):
            errors = []
            for each, quantities in zip(findings, self.quantities):
                own = given.take(each.table.rows).assign(**{QUANTITY: each.table.columns[QUANTITY]})
                errors.append(errors_of(own, self.keywords, quantities))
            columns["error"] = spread(given, findings, errors)
        return columns

    def frame(self, given: Table, findings: Sequence[Findings], columns: Fields, stale: str = "") -> pd.DataFrame:
        """Return the given rows with their verdicts and more `columns`, and without those that match `stale`."""
        kept = {name: values for name, values in given.columns.items() if not (stale and re.fullmatch(stale, name))}
        measured = self.measured(given, findings)
        preferred = given.find("value_error")
        if "error" in measured and preferred:  # a method would read it before `error`
            measured[preferred] = measured["error"]

        rejected = np.full(len(given), "", object)
        for each in findings:
            for reason, rows in each.rejected:
                rejected[rows] = reason
        frame = as_frame(kept | measured | columns | {"rejected": rejected})
        self._declare_units(frame, given, findings, list(measured))
        return frame

    def with_priors(
        self, given: Table, findings: Sequence[Findings], shown: Sequence[Findings] | None = None
    ) -> pd.DataFrame:
        """Return the table of `observe`, which a method can read again. Its priors are those of `shown`, if given."""
        priors = column_of(given, shown or findings, PRIORS)
        columns = {"prior": priors}
        if priors.ndim > 1:
            columns = {f"prior_{number}": values for number, values in enumerate(priors.T, 1)}
        frame = self.frame(given, findings, columns, stale=r"prior(_\d+)?|rejected")
        self._make_reusable(frame, given, list(columns))
        return with_unit_columns(frame) if given.has_unit_columns else frame

    def _one_unit(self) -> tuple[bool, str | None]:
        """Tell whether all quantities have the same unit, and return the first's."""
        units = [quantity.unit for own in self.quantities for quantity in own]
        return len(set(units)) == 1, units[0]

    def _make_reusable(self, frame: pd.DataFrame, given: Table, priors: list[str]) -> None:
        """Let a method read the table with the same `value=` and `error=`, where those name other columns."""
        units = frame.attrs["units"]
        has_one_unit, unit = self._one_unit()
        if has_one_unit and not given.find("units"):
            if unit:
                units |= dict.fromkeys(priors, unit)
            return

        # The priors have no one unit to convert those columns to, so they are converted now.
        named = {"value": given.find(self.keywords.value), "error": given.find(*self.keywords.error_columns)}
        for measured, column in named.items():
            if column and column != measured:
                frame[column] = frame[measured]
                units.pop(column, None)

    def _declare_units(
        self, frame: pd.DataFrame, given: Table, findings: Sequence[Findings], measured: list[str]
    ) -> None:
        """Declare the new units of the `measured` columns, so that a method does not convert them again."""
        units = {name: unit for name, unit in given.units.items() if name not in measured and name in frame}
        has_one_unit, unit = self._one_unit()
        if has_one_unit and unit is not None:
            units |= dict.fromkeys(measured, unit)

        column = given.find("units")
        if column:
            labels = given.columns[column].astype(object)
            for each, quantities in zip(findings, self.quantities):
                own = np.array([quantity.unit for quantity in quantities], object)[each.table.columns[QUANTITY]]
                labels[each.table.rows] = np.where(pd.isna(own), labels[each.table.rows], own)
            frame[column] = labels

        frame.attrs = {"units": units, **given.declared}
        if given.thinned:
            frame.attrs["thinned"] = given.thinned


def column_of(given: Table, findings: Sequence[Findings], name: str) -> np.ndarray:
    """Return one of the findings' columns for every given row."""
    return spread(given, findings, [each.columns[name] for each in findings])


def spread(given: Table, findings: Sequence[Findings], by_part: Sequence[np.ndarray]) -> np.ndarray:
    """Return a column with each part's values at its rows, and NaN at the others. One value serves all members."""
    shape = max(values.shape[1:] for values in by_part)
    column = np.full((len(given), *shape), np.nan)
    for each, values in zip(findings, by_part):
        column[each.table.rows] = values if values.ndim == column.ndim else values[:, None]
    return column


def index_of(observations: Any) -> pd.Index | None:
    return observations.index if isinstance(observations, pd.DataFrame) else None


def warn_of_dropped(inspections: Sequence[Inspection]) -> None:
    for inspection in inspections:
        warn_of_losses(inspection.schedule)
