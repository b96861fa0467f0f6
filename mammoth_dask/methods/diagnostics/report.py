"""The tables that `observe`, `diagnose` and `cross_validate` return: the input's rows, with more columns."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...functions.arguments import Fields
from ...observations.table import Table, as_frame
from ...observations.unit_columns import with_unit_columns
from ..observing.measurements import QUANTITY, error_names
from ..observing.preparing import About
from ..observing.priors import Observer


class RowReport(NamedTuple):
    """The `given` table, and the rows of it that were `prepared`."""

    given: Table
    prepared: Table
    about: About
    observer: Observer

    def frame(self, columns: Fields, used: Table, stale: str = "") -> pd.DataFrame:
        """Return the given rows with new `columns`, which have an entry for each prepared row.

        Given columns whose names match the pattern `stale` are left out.
        """
        given = self.given
        table = self.prepared
        kept = {name: values for name, values in given.columns.items() if not (stale and re.fullmatch(stale, name))}
        measured = {name: table.columns[name] for name in ("value", "error")[: 1 + self.observer.has_errors]}
        if "error" in measured and (preferred := given.find("value_error")):  # a method would read it before `error`
            measured[preferred] = measured["error"]
        rejected = np.full(len(given), "", object)
        for reason, rows in used.rejected:
            rejected[rows] = reason
        new = {name: spread(values, table.rows, len(given)) for name, values in (measured | columns).items()}
        frame = as_frame(kept | new | {"rejected": rejected})
        self._declare_units(frame, list(measured))
        return frame

    def with_priors(self, priors: np.ndarray, used: Table) -> pd.DataFrame:
        """Return the table of `observe`, which a method can read again with `prior="prior"`."""
        columns = {"prior": priors}
        if priors.ndim > 1:
            columns = {f"prior_{number}": values for number, values in enumerate(priors.T, 1)}
        frame = self.frame(columns, used, stale=r"prior(_\d+)?|rejected")
        self._make_reusable(frame, list(columns))
        return with_unit_columns(frame) if self.given.has_unit_columns else frame

    def _make_reusable(self, frame: pd.DataFrame, priors: list[str]) -> None:
        """Let a method read the table with the same `value=` and `error=`, where those name other columns."""
        units = frame.attrs["units"]
        value = self.about.value
        error = self.about.error
        if len(set(self.observer.units)) == 1 and not self.given.find("units"):
            units |= dict.fromkeys(priors, self.observer.units[0]) if self.observer.units[0] else {}
            return
        # The priors have no one unit to convert those columns to, so they are converted now.
        named = {"value": self.given.find(value)}
        if isinstance(error, str):
            named["error"] = self.given.find(*error_names(error, named["value"] or value))
        for measured, column in named.items():
            if column and column != measured:
                frame[column] = frame[measured]
                units.pop(column, None)

    def _declare_units(self, frame: pd.DataFrame, measured: list[str]) -> None:
        """Declare the new units of the `measured` columns, so that a method does not convert them again."""
        given = self.given
        table = self.prepared
        targets = self.observer.units
        units = {name: unit for name, unit in given.units.items() if name not in measured and name in frame}
        if len(set(targets)) == 1 and targets[0] is not None:
            units |= dict.fromkeys(measured, targets[0])
        column = given.find("units")
        if column:
            own = np.array(targets, object)[table.columns[QUANTITY]]
            labels = given.columns[column].astype(object)
            labels[table.rows] = np.where(pd.isna(own), labels[table.rows], own)
            frame[column] = labels
        frame.attrs = {"units": units} | ({"thinned": given.thinned} if given.thinned else {}) | dict(given.declared)


def spread(values: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """Return a column of `count` rows, with `values` at some `rows` and NaN at the others."""
    column = np.full((count, *values.shape[1:]), np.nan, np.result_type(values, float))
    column[rows] = values
    return column
