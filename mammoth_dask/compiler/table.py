"""Observations as plain columns, whatever they came as, with an account of the rows that are set aside."""

import sys
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from ..kernels.records import Fields
from .columns import as_column
from .inspection import PACKAGE
from .unit_columns import gathered_units

NO_POSITION, NO_VALUE, NO_ERROR = "no position", "no value", "no error"
DECLARED = ("positive", "standard_name")
"""The CF attributes of a column that are obeyed, beside its unit."""


@dataclass(frozen=True)
class Table:
    columns: Fields
    rows: np.ndarray
    """Each observation's place in the input."""
    units: Mapping[str, str] = field(default_factory=dict)
    rejected: tuple[tuple[str, np.ndarray], ...] = ()
    """A reason, and the rows that it removed."""
    thinned: int = 0
    dims: tuple[str, ...] = ()
    """The dimensions of the array that the observations came from."""
    carried: tuple[str, ...] | None = None
    """The columns that the trigger reads, where that is known. The others stay out of the graph."""
    declared: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """For each attribute in `DECLARED`, its value by column."""
    has_unit_columns: bool = False
    """Whether it came with columns that repeat its units, as a table that is made from it then should."""

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def dropped(self) -> Counter[str]:
        counts = Counter({"thinned": self.thinned})
        for reason, rows in self.rejected:
            counts[reason] += len(rows)
        return +counts

    @property
    def names(self) -> list[str]:
        """The user's columns, without those that a method added."""
        return [name for name in self.columns if not name.startswith("_")]

    @property
    def fields(self) -> Fields:
        return self.columns if self.carried is None else {name: self.columns[name] for name in self.carried}

    def find(self, *names: str) -> str | None:
        """The first of these columns that there is. An exact match wins over one in another letter case."""
        for name in names:
            if name in self.columns:
                return name
            alike = [column for column in self.columns if column.casefold() == name.casefold()]
            if len(alike) > 1:
                raise ValueError(f"observations has the columns {alike}, and either could be {name!r}: rename one")
            if alike:
                return alike[0]
        return None

    def require(self, names: Iterable[str], purpose: str) -> str:
        names = list(dict.fromkeys(names))
        if (found := self.find(*names)) is None and len(self):
            raise ValueError(
                f"observations has no column {' or '.join(map(repr, names))} {purpose}; its columns are {self.names}"
            )
        return found or names[0]

    def numbers(self, name: str) -> np.ndarray:
        if not len(self):
            return np.empty(0)
        values = self.columns[name]
        if values.ndim == 1 and values.dtype.kind in "biuf":
            return values.astype(np.float64, copy=False)
        try:
            if values.ndim == 1 and values.dtype.kind == "O":
                return pd.to_numeric(values).astype(np.float64)
            cause = f"it holds {values.dtype} with the shape {values.shape}"
        except (TypeError, ValueError) as error:
            cause = str(error)
        raise TypeError(f"the column {name!r} of observations must hold one number a row, or NaN: {cause}")

    def take(self, index: np.ndarray) -> "Table":
        columns = {name: values.take(index, axis=0) for name, values in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows.take(index))

    def without(self, mask: np.ndarray, reason: str) -> "Table":
        if not mask.any():
            return self
        return replace(self.take(np.flatnonzero(~mask)), rejected=(*self.rejected, (reason, self.rows[mask])))

    def with_values(self) -> "Table":
        """Without the rows whose `value`, if that is a column of numbers, is NaN."""
        values = self.columns.get(self.find("value") or "")
        if values is None or values.ndim > 1 or values.dtype.kind != "f":
            return self
        return self.without(np.isnan(values), NO_VALUE)

    def assign(self, **columns: np.ndarray) -> "Table":
        return replace(self, columns=self.columns | columns)

    def refuse(self, bad: np.ndarray, name: str, values: np.ndarray, rule: str) -> None:
        if bad.any():
            first = int(bad.argmax())
            raise ValueError(
                f"observations has {name} {values[first]:g} in row {self.rows[first]}"
                f"{f' and {bad.sum() - 1} more like it' if bad.sum() > 1 else ''}: {rule}"
            )


def warn(message: str) -> None:
    """Warn from the user's own line, however deep the call."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class Warnings(set[str]):
    """Gives each warning of a call once, however many grids and passes find it. An empty one is none."""

    def __call__(self, message: str) -> None:
        if message and message not in self:
            self.add(message)
            warn(message)


def warn_of_missing(table: Table) -> None:
    counts = {reason: count for reason, count in table.dropped.items() if reason in (NO_POSITION, NO_VALUE, NO_ERROR)}
    if counts:
        reasons = ", ".join(f"{count} with {reason}" for reason, count in counts.items())
        total = sum(counts.values())
        which = "observation that is" if total == 1 else "observations that are"
        warn(f"dropped {total} {which} NaN or masked: {reasons}")


def from_frame(frame: pd.DataFrame) -> Table:
    if not frame.columns.is_unique:
        twice = list(frame.columns[frame.columns.duplicated()])
        raise ValueError(f"observations has more than one column called {twice[0]!r}: rename or drop one")
    levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name is not None}
    columns, units = gathered_units(levels | dict(frame.items()), frame.attrs.get("units", {}))
    table = from_columns(columns)
    attrs = frame.attrs
    declared = {key: attrs[key] for key in DECLARED if isinstance(attrs.get(key), Mapping)}
    table = replace(table, has_unit_columns=not columns.keys() >= set(frame.columns))
    return replace(table, units=units, thinned=attrs.get("thinned", 0), declared=declared)


def from_columns(given: Mapping[Any, Any]) -> Table:
    columns = {str(name): as_column(values) for name, values in given.items()}
    lengths = {name: len(values) for name, values in columns.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns of observations differ in length: {lengths}. Give one entry a row in each")
    count = next(iter(lengths.values()), 1 if columns else 0)
    columns = {name: values if values.ndim else np.full(count, values) for name, values in columns.items()}
    attrs = {str(name): getattr(values, "attrs", {}) for name, values in given.items()}
    return described(Table(columns, np.arange(count)), attrs)


def described(table: Table, attrs: Mapping[str, Mapping[Any, Any]]) -> Table:
    """The table with what these attributes, by column, declare."""
    found = {
        key: {name: own[key] for name, own in attrs.items() if own.get(key) and isinstance(own[key], str)}
        for key in ("units", *DECLARED)
    }
    return replace(table, units=found.pop("units"), declared={key: each for key, each in found.items() if each})


def as_frame(columns: Fields) -> pd.DataFrame:
    """A column with an array a row becomes one of objects."""
    return pd.DataFrame({name: list(values) if values.ndim > 1 else values for name, values in columns.items()})
