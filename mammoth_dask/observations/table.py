"""Observations as plain columns, whatever they came as, with an account of the rows that are set aside."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..functions.arguments import Fields
from .columns import as_column
from .polls import Poll, Summary
from .unit_columns import gathered_units

T = TypeVar("T")
Step = Callable[["Table"], "Table"]

NO_POSITION = "no position"
NO_VALUE = "no value"
NO_ERROR = "no error"
DECLARED = ("positive", "standard_name")
"""The CF attributes of a column that are obeyed, beside its unit."""


@dataclass(frozen=True)
class Table:
    """Observations as columns of NumPy arrays.

    The columns of a `LazyTable` hold only example rows. Code that must work for both kinds changes
    a table through `apply`, and learns of all its rows through `collect` or `decide`.
    """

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
    original: Fields = field(default_factory=dict)
    """The columns as they were given, with every row."""
    examples: int = 0
    """In a lazy table and in its batches, how many of the first given rows are example rows."""
    row_numbers: np.ndarray | None = None
    """There, the place of each given row in the whole table."""
    poll: Poll | None = None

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
        """Return the first of these columns that the table has. An exact match wins over one in another letter case."""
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
        found = self.find(*names)
        if found is None and len(self):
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

    def apply(self, step: Step) -> "Table":
        """Return the table after a step, which treats each row by itself and holds no state or Dask object."""
        return step(self)

    def collect(self, function: Callable[["Table"], T]) -> list[T]:
        """Return what a function makes of each batch of rows. A table in memory is one batch."""
        return [function(self)]

    def in_memory(self) -> "Table":
        """Return the rows that this process holds: all of them, or a lazy table's example rows."""
        return self

    def decide(self, question: str, rule: Callable[..., T], *values: np.ndarray) -> T:
        """Return `rule` of a `Summary` of each array, which has a number for each row, over the whole table."""
        summaries = [Summary.of(each[self.first_own :]) for each in values]
        return rule(*summaries) if self.poll is None else self.poll.answer(question, rule, summaries)  # type: ignore[no-any-return]

    @property
    def first_own(self) -> int:
        """The index of the first row that is no example."""
        return int(np.searchsorted(self.rows, self.examples))

    def without_examples(self) -> "Table":
        """Return a batch's own rows, numbered as in the whole table."""
        numbers = self.row_numbers
        if numbers is None:
            return self
        own = slice(self.first_own, None)
        return replace(
            self,
            columns={name: values[own] for name, values in self.columns.items()},
            rows=numbers[self.rows[own]],
            rejected=tuple((reason, numbers[rows[rows >= self.examples]]) for reason, rows in self.rejected),
            original={},
            examples=0,
            row_numbers=None,
        )

    def take(self, index: np.ndarray) -> "Table":
        columns = {name: values.take(index, axis=0) for name, values in self.columns.items()}
        return replace(self, columns=columns, rows=self.rows.take(index))

    def without(self, mask: np.ndarray, reason: str) -> "Table":
        if not mask.any():
            return self
        return replace(self.take(np.flatnonzero(~mask)), rejected=(*self.rejected, (reason, self.rows[mask])))

    def with_values(self) -> "Table":
        """Return the table without the rows whose `value`, if that is a column of numbers, is NaN."""
        values = self.columns.get(self.find("value") or "")
        if values is None or values.ndim > 1 or values.dtype.kind != "f":
            return self
        return self.without(np.isnan(values), NO_VALUE)

    def assign(self, **columns: np.ndarray) -> "Table":
        return replace(self, columns=self.columns | columns)

    def refuse(self, bad: np.ndarray, name: str, values: np.ndarray, rule: str) -> None:
        """Raise an error that names the first `bad` row, if there is one."""
        if bad.any():
            first = int(bad.argmax())
            row = self.rows[first] if self.row_numbers is None else self.row_numbers[self.rows[first]]
            others = int(bad.sum()) - 1 if self.row_numbers is None else 0
            raise ValueError(
                f"observations has {name} {values[first]:g} in row {row}"
                f"{f' and {others} more like it' if others else ''}: {rule}"
            )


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
    return replace(table, units=units, thinned=thinned_in(frame), declared=declared)


def thinned_in(frame: pd.DataFrame) -> int:
    """Return how many rows `thin` removed. Its lazy result cannot know, and says True: the column `count` tells."""
    thinned = frame.attrs.get("thinned", 0)
    if thinned is not True:
        return int(thinned)
    return int(frame["count"].sum()) - len(frame) if "count" in frame else 0


def from_columns(given: Mapping[Any, Any]) -> Table:
    columns = {str(name): as_column(values) for name, values in given.items()}
    lengths = {name: len(values) for name, values in columns.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns of observations differ in length: {lengths}. Give one entry a row in each")
    count = next(iter(lengths.values()), 1 if columns else 0)
    columns = {name: values if values.ndim else np.full(count, values) for name, values in columns.items()}
    attrs = {str(name): getattr(values, "attrs", {}) for name, values in given.items()}
    return described(Table(columns, np.arange(count), original=columns), attrs)


def described(table: Table, attrs: Mapping[str, Mapping[Any, Any]]) -> Table:
    """Return the table with the units and other CF attributes that `attrs` declares for each column."""
    found = {
        key: {name: own[key] for name, own in attrs.items() if own.get(key) and isinstance(own[key], str)}
        for key in ("units", *DECLARED)
    }
    return replace(table, units=found.pop("units"), declared={key: each for key, each in found.items() if each})


def as_frame(columns: Fields) -> pd.DataFrame:
    """Return the columns as a DataFrame. One that has an array in each row becomes a column of objects."""
    return pd.DataFrame({name: list(values) if values.ndim > 1 else values for name, values in columns.items()})
