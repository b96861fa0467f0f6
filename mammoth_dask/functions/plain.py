"""Call a plain Python function for a batch, one item at a time, and stack what it returns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, repeat
from typing import Any, ClassVar

import numpy as np

from .arguments import NO_TRANSITION, OFFSET, Batch, Doubt, DoubtfulRecord, Lazy, Outcome, Record, RecordWithOffset
from .checks import (
    as_mapping,
    as_numbers,
    cast,
    check_alike,
    check_entries,
    check_kinds,
    check_names,
    check_point_shape,
    say_where,
)


@dataclass(frozen=True)
class Plain:
    """A plain Python function, which is called for each item in turn."""

    function: Callable[..., Any]
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Outcome:
        stack = _Transitions(batch) if batch.current is None else _Updates(batch, batch.current)
        by_argument = [items(argument.values, argument.starts, batch.size) for argument in batch.arguments]
        for item, arguments in enumerate(zip(*by_argument)):
            try:
                result = self.function(*arguments)
                if result is not None:
                    stack.add(item, result)
            except Exception as error:
                say_where(error, f"in {batch.role}, for {batch.describe(item)}")
                raise
        return stack.outcome()


def items(values: Lazy, starts: Callable[[], np.ndarray] | None, count: int) -> Iterator[Record]:
    """Yield an argument as a plain function sees it, for each item in turn."""
    spans = [slice(*span) for span in pairwise(starts().tolist())] if starts else None
    has_offset = spans is not None and OFFSET in values

    columns = {}
    doubts = {}
    for name in dir(values):
        if has_offset and name == OFFSET:
            continue
        try:
            column = values[name]
        except Doubt as doubt:
            doubts[name] = doubt
        else:
            columns[name] = iter(column) if spans is None else map(column.__getitem__, spans)

    names = tuple(columns)
    rows = zip(*columns.values()) if columns else repeat((), count)
    if has_offset:
        for row, span in zip(rows, spans or ()):
            entries = RecordWithOffset()
            entries._batch = values
            entries._span = span
            vars(entries).update(zip(names, row))
            yield entries
        return

    for row in rows:
        record = DoubtfulRecord(doubts) if doubts else Record()
        vars(record).update(zip(names, row))
        yield record


def _widened(values: np.ndarray) -> np.ndarray:
    """Copy a result, since a function may hand back one buffer again and again.

    Floats are widened to float64. Otherwise whether a float32 stayed one would depend on the rest of its batch.
    """
    return values.astype(np.float64) if values.dtype.kind == "f" else values.copy()


class _Transitions:
    """Collects what a trigger returns."""

    def __init__(self, batch: Batch) -> None:
        self.role = batch.role
        self.counts = None if batch.starts is None else np.diff(batch.starts)
        self.silent = np.ones(batch.size, bool)
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.results: list[dict[str, np.ndarray]] = []

    def add(self, item: int, result: Any) -> None:
        named = as_mapping(result, self.role)
        fields = {name: _widened(as_numbers(value, name, self.role)) for name, value in named.items()}
        if self.counts is None:
            shapes = {name: values.shape for name, values in fields.items()}
        else:
            for name, values in fields.items():
                check_entries(values, int(self.counts[item]), name, self.role, per_point=True)
            shapes = {name: values.shape[1:] for name, values in fields.items()}

        if self.results and shapes != self.shapes:
            check_alike(shapes, self.shapes)
        self.shapes = shapes
        self.silent[item] = False
        self.results.append(fields)

    def outcome(self) -> Outcome:
        used = ~self.silent
        if self.counts is not None:
            used = np.repeat(used, self.counts)

        fields = {}
        for name, shape in self.shapes.items():
            parts = [result[name] for result in self.results]
            check_kinds({part.dtype for part in parts}, name)
            values = np.array(parts) if self.counts is None else np.concatenate(parts)
            fields[name] = np.zeros((len(used), *shape), values.dtype)
            fields[name][used] = values
        return Outcome(fields, {NO_TRANSITION: self.silent})


class _Updates:
    """Collects what an aggregate or a transform returns. Each point may change other variables."""

    def __init__(self, batch: Batch, current: Lazy) -> None:
        self.batch = batch
        self.current = current
        self.fields: dict[str, np.ndarray] = {}

    def add(self, item: int, result: Any) -> None:
        batch = self.batch
        if type(result) is not dict:
            result = as_mapping(result, batch.role)
        if not result or result.keys() != self.fields.keys():
            check_names(result, batch)

        for name, value in result.items():
            if name not in self.fields:
                self.fields[name] = self.current[name]
            values = self.fields[name]
            needs_no_check = isinstance(value, float) and values.ndim == 1 and values.dtype.kind == "f"
            if not needs_no_check:
                value = as_numbers(value, name, batch.role)
                check_point_shape(value.shape, batch, name)
                value = cast(value, values.dtype, name, batch.role)
            values[item] = value

    def outcome(self) -> Outcome:
        return Outcome(self.fields, {})
