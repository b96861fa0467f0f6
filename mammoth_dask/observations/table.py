"""Observations as plain columns, whatever they came as, with an account of the rows that are set aside."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from ..functions.arguments import Fields
from .columns import as_column, holds_dates
from .polls import Joinable, Poll, Summary
from .unit_columns import gathered_units

T = TypeVar("T")
Step = Callable[["Table"], "Table"]

NO_POSITION = "no position"
NO_VALUE = "no value"
NO_ERROR = "no error"
DECLARED = ("positive", "standard_name", "doubt")
"""The attributes of a column that are obeyed, beside its unit. `doubt` is why a reader left its numbers as text."""
INDIRECT = "_indirect"
"""A column that marks the rows whose priors are given, or come from an operator."""
WHOLE_COLUMN = "_whole_column"
"""A column that marks the rows whose operator sees whole columns, so that they need no vertical position."""
SAMPLED = "_sampled"
"""Beside priors that were computed elsewhere, a column that marks the rows which need one from the state."""
CONVERTED = "_converted"
"""A column with the vertical position, in the state's own terms, of the rows that gave it in another measure."""
_YES = ("true", "1", "1.0", "yes")
_NO = ("false", "0", "0.0", "no", "")


@dataclass(frozen=True)
class Table:
    """Observations as columns of NumPy arrays.

    The columns of a `LazyTable` hold only example rows. Code that must work for both kinds changes
    a table through `apply`, and learns of all its rows through `collect`, `decide` or `demand`.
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

    @cached_property
    def checked(self) -> set[object]:
        """The checks that these very rows have been through. A table that is made from this one starts afresh."""
        return set()

    @property
    def names(self) -> list[str]:
        """The user's columns, without those that a method added."""
        return [name for name in self.columns if not name.startswith("_")]

    @property
    def fields(self) -> Fields:
        """The columns that go into the graph."""
        if self.carried is None:
            return self.columns
        return {name: self.columns[name] for name in self.carried}

    def attrs_of(self, column: str) -> dict[str, str]:
        """Return the CF attributes that a column declares, with its unit."""
        by_key = {"units": self.units, **self.declared}
        return {key: values[column] for key, values in by_key.items() if column in values}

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
        """Like `find`, but raise if the table has rows and none of these columns. `purpose` says what it is for."""
        names = list(dict.fromkeys(names))
        found = self.find(*names)
        if found is None and len(self):
            raise ValueError(
                f"observations has no column {' or '.join(map(repr, names))} {purpose}; its columns are {self.names}"
            )
        return found or names[0]

    def numbers(self, name: str) -> np.ndarray:
        """Return a column as float64, or raise if it holds anything but one number a row."""
        if not len(self):
            return np.empty(0)
        values = self.columns[name]
        if values.ndim == 1 and values.dtype.kind in "biuf":
            return values.astype(np.float64, copy=False)
        if name in self.declared.get("doubt", {}):
            raise ValueError(self.declared["doubt"][name])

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

    def decide(self, question: str, rule: Callable[..., T], *values: np.ndarray | Joinable) -> T:
        """Return `rule` of a `Summary` of each array, which has a number for each row, over the whole table.

        In place of an array, you may pass a summary of the rows from `first_own` on.
        """
        summaries = self._summaries(values)
        if self.poll is None:
            return rule(*summaries)
        return self.poll.answer(question, rule, summaries)  # type: ignore[no-any-return]

    def demand(self, question: str, rule: Callable[..., str | None], *values: np.ndarray | Joinable) -> None:
        """Like `decide`, for a rule that returns a reason to refuse the whole table, or None.

        A table in memory raises the ValueError at once, and a lazy one when the pass over its batches ends.
        """
        summaries = self._summaries(values)
        if self.poll is not None:
            self.poll.demand(question, rule, summaries)
            return
        objection = rule(*summaries)
        if objection:
            raise ValueError(objection)

    def _summaries(self, values: Iterable[np.ndarray | Joinable]) -> list[Joinable]:
        own = slice(self.first_own, None)
        return [Summary.of(each[own]) if isinstance(each, np.ndarray) else each for each in values]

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
        """Return the table without the marked rows, which are recorded as rejected for this reason."""
        if not mask.any():
            return self
        kept = self.take(np.flatnonzero(~mask))
        return replace(kept, rejected=(*self.rejected, (reason, self.rows[mask])))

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
        if not bad.any():
            return
        first = int(bad.argmax())
        row = self.rows[first]
        others = ""
        if self.row_numbers is not None:  # one batch cannot count the others
            row = self.row_numbers[row]
        elif bad.sum() > 1:
            others = f" and {bad.sum() - 1} more like it"
        raise ValueError(f"observations has {name} {values[first]:g} in row {row}{others}: {rule}")


def flags(table: Table, column: str) -> np.ndarray:
    """Read a column of yes and no. An empty cell, which `concat` leaves, is no."""
    codes, kinds = pd.factorize(table.columns[column])
    is_set = []
    for kind in kinds:
        word = str(kind).strip().lower()
        if word not in _YES + _NO:
            raise ValueError(f"the column {column!r} holds {word!r}: write True for rows that are only scored")
        is_set.append(word in _YES)
    return np.array([*is_set, False])[codes]


def from_frame(frame: pd.DataFrame) -> Table:
    if not frame.columns.is_unique:
        twice = list(frame.columns[frame.columns.duplicated()])
        raise ValueError(f"observations has more than one column called {twice[0]!r}: rename or drop one")

    attrs = frame.attrs
    columns, units = gathered_units(named_columns(frame), attrs.get("units", {}))
    table = replace(
        from_columns(columns),
        units=units,
        thinned=thinned_in(frame),
        declared={key: attrs[key] for key in DECLARED if isinstance(attrs.get(key), Mapping)},
        has_unit_columns=not columns.keys() >= set(frame.columns),
    )
    return _with_dates_of_index(table, frame.index)


def named_columns(frame: pd.DataFrame) -> dict[Any, Any]:
    """Return a frame's columns, after the levels of its index that have names."""
    levels = {name: frame.index.get_level_values(name) for name in frame.index.names if name is not None}
    return levels | dict(frame.items())


def _with_dates_of_index(table: Table, index: pd.Index) -> Table:
    """Add a level of the index that holds dates but has no name, as a column. `original` stays without it."""
    for number, name in enumerate(index.names):
        level = index.get_level_values(number)
        if name is not None or not (level.dtype.kind in "MO" and holds_dates(as_column(level[:1]))):
            continue
        has_dates = any(map(holds_dates, table.columns.values()))
        column = "index" if has_dates or table.find("time") else "time"
        if column not in table.columns:
            return table.assign(**{column: as_column(level)})
    return table


def thinned_in(frame: pd.DataFrame) -> int:
    """Return how many rows `thin` removed. Its lazy result cannot know, and says True: the column `count` tells."""
    thinned = frame.attrs.get("thinned", 0)
    if thinned is not True:
        return int(thinned)
    return int(frame["count"].sum()) - len(frame) if "count" in frame else 0


def from_mapping(given: Mapping[Any, Any]) -> Table:
    """Return the table of a user's mapping of columns. Columns `NAME_units` count as they do in a frame."""
    table = from_columns(given)
    if not any(f"{name}_units" in table.columns for name in table.columns):
        return table
    frame = as_frame(table.columns)
    frame.attrs = {"units": table.units, **table.declared}
    return from_frame(frame)


def from_columns(given: Mapping[Any, Any]) -> Table:
    columns = {str(name): as_column(values) for name, values in given.items()}
    lengths = {name: len(values) for name, values in columns.items() if values.ndim}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"the columns of observations differ in length: {lengths}. Give one entry a row in each")

    count = min(len(columns), 1)  # single numbers alone make one row
    if lengths:
        count = max(lengths.values())
    columns = {name: values if values.ndim else np.full(count, values) for name, values in columns.items()}

    attrs = {str(name): getattr(values, "attrs", {}) for name, values in given.items()}
    return described(Table(columns, np.arange(count), original=columns), attrs)


def described(table: Table, attrs: Mapping[str, Mapping[Any, Any]]) -> Table:
    """Return the table with the units and other CF attributes that `attrs` declares for each column."""

    def by_column(key: str) -> dict[str, str]:
        return {name: own[key] for name, own in attrs.items() if isinstance(own.get(key), str) and own[key]}

    declared = {key: by_column(key) for key in DECLARED if by_column(key)}
    return replace(table, units=by_column("units"), declared=declared)


def as_frame(columns: Fields) -> pd.DataFrame:
    """Return the columns as a DataFrame. One that has an array in each row becomes a column of objects."""
    return pd.DataFrame({name: list(values) if values.ndim > 1 else values for name, values in columns.items()})
