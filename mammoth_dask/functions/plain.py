"""Call a plain Python function for a batch, one item at a time, and stack what it returns."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from .arguments import NO_TRANSITION, Batch, Lazy, Outcome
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
from .records import items

_FLOAT = np.dtype(float)
_SCALARS = frozenset({float, np.float64, np.int64})
"""The usual types of a single number. They need neither a check nor a copy."""


@dataclass(frozen=True)
class Plain:
    """A plain Python function, which is called for each item in turn."""

    function: Callable[..., Any]
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Outcome:
        stack = _Transitions(batch) if batch.current is None else _Updates(batch, batch.current)
        by_argument = [items(argument.values, argument.starts, batch.size) for argument in batch.arguments]
        function = self.function
        add = stack.add
        for item, arguments in enumerate(zip(*by_argument)):
            try:
                result = function(*arguments)
                if result is not None:
                    add(item, result)
            except Exception as error:
                say_where(error, f"in {batch.role}, for {batch.describe(item)}")
                raise
        return stack.outcome()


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
        self.results: list[dict[str, Any]] = []
        self.are_scalars = False
        """Whether the results so far hold single numbers only."""

    def add(self, item: int, result: Any) -> None:
        is_alike = self.are_scalars and type(result) is dict and result.keys() == self.shapes.keys()
        if is_alike and _SCALARS.issuperset(map(type, result.values())):
            self.silent[item] = False
            self.results.append(result.copy())
            return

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
        if not self.results:
            self.are_scalars = self.counts is None and not any(shapes.values())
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
            check_kinds({getattr(part, "dtype", _FLOAT) for part in parts}, name)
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
        self.floats: dict[str, np.ndarray] = {}
        """Those of an aggregate's fields that have one float for each point, and so can take any float unchecked."""

    def add(self, item: int, result: Any) -> None:
        floats = self.floats
        if floats and type(result) is dict:
            for name, value in result.items():
                if name not in floats or not isinstance(value, float):
                    break
                floats[name][item] = value
            else:
                return
        self._add_checked(item, result)

    def _add_checked(self, item: int, result: Any) -> None:
        batch = self.batch
        if type(result) is not dict:
            result = as_mapping(result, batch.role)
        if not result or result.keys() != self.fields.keys():
            check_names(result, batch)

        for name, value in result.items():
            if name not in self.fields:
                self.fields[name] = self.current[name]
            values = self.fields[name]
            holds_floats = values.ndim == 1 and values.dtype.kind == "f"
            if holds_floats and batch.role == "aggregate":
                self.floats[name] = values
            if not (holds_floats and isinstance(value, float)):
                value = as_numbers(value, name, batch.role)
                check_point_shape(value.shape, batch, name)
                value = cast(value, values.dtype, name, batch.role)
            values[item] = value

    def outcome(self) -> Outcome:
        return Outcome(self.fields, {})
