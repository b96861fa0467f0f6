"""Call a user's function for a batch: a batched one takes it whole, and a plain one takes one item at a time."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import update_wrapper
from itertools import pairwise, repeat
from typing import Any, ClassVar, Protocol

import numpy as np

from .arguments import Argument, Batch, Doubt, DoubtfulRecord, Lazy, Outcome, Record
from .checks import (
    as_mapping,
    as_numbers,
    cast,
    check_alike,
    check_entries,
    check_names,
    check_point_shape,
    check_shape,
    say_where,
)
from .logs import Logs

NO_TRANSITION = "no transition"


class batched:
    """Mark a trigger, an aggregate or a transform that takes many observations or points at once.

    Every field gains a leading axis. Transitions, and a trigger's `reach`, are flat: item `i` has the entries
    `starts[i]:starts[i + 1]`, and at least one. A trigger may also return `"drop"`: a boolean for each
    observation, or a mapping of such arrays by reason.

    An item's result must not depend on the rest of its batch. BLAS (`@`, `np.dot`) rounds a row differently in
    another batch; `np.add.reduceat` and elementwise arithmetic do not.

    Parameters
    ----------
    function : callable
        The function to mark. Write `@md.batched` above its definition.

    Examples
    --------
    >>> @batched
    ... def aggregate(transitions, state):
    ...     sums = np.add.reduceat(transitions.innovation, transitions.starts[:-1])
    ...     return {"t": state.t + sums / np.diff(transitions.starts)}
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise TypeError(f"batched takes a function, not {function!r}: write @md.batched above its def")
        update_wrapper(self, function, updated=())
        self.function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)


class Speed(Protocol):
    """A user's function, wrapped so that it takes a batch: `Plain`, `Batched` or `Compiled`."""

    compiled: ClassVar[bool]

    def __call__(self, batch: Batch) -> Outcome: ...


@dataclass(frozen=True)
class Batched:
    """A function that was marked with `md.batched`."""

    function: Callable[..., Any]
    logs: Logs = field(default_factory=Logs)
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Outcome:
        self.logs.touch()
        arguments = list(map(whole, batch.arguments))
        try:
            outcome = self._checked(self.function(*arguments), batch)
        except Exception as error:
            say_where(error, f"in {batch.role}, for a batch of {batch.size} that begins with {batch.describe(0)}")
            raise
        if batch.role == "aggregate" and _pools(arguments[0], batch.arguments[0].values):
            warnings.warn(
                "the batched aggregate reads transitions but not transitions.starts, so it cannot tell which point "
                "each belongs to: sum with np.add.reduceat(values, transitions.starts[:-1]), or remove md.batched",
                stacklevel=1,
            )
        return outcome

    def _checked(self, result: Any, batch: Batch) -> Outcome:
        role = batch.role
        if result is None:
            return Outcome({}, {NO_TRANSITION: np.ones(batch.size, bool)})
        result = dict(as_mapping(result, role))
        drop = result.pop("drop", {}) if role == "trigger" else {}
        reasons = drop if isinstance(drop, Mapping) else {NO_TRANSITION: drop}
        dropped = {reason: np.asarray(mask, bool) for reason, mask in reasons.items()}
        for mask in dropped.values():
            check_shape(mask.shape, (batch.size,), "drop", role, "one boolean for each observation")
        fields = {name: as_numbers(value, name, role) for name, value in result.items()}
        if batch.current is not None:
            check_names(fields, batch)
        for name, values in fields.items():
            if batch.current is not None:
                check_point_shape(values.shape, batch, name, stacked=True)
            elif batch.starts is None:
                check_entries(values, batch.size, name, role, "observation")
            else:
                check_entries(values, int(batch.starts[-1]), name, role, _entry(role))
        return Outcome(fields, dropped)


def _pools(transitions: Lazy, fields: Lazy) -> bool:
    """True if a function read the transitions but not `starts`, and so mixed those of different points.

    A `Lazy` keeps each field that was read among its attributes.
    """
    read = vars(transitions)
    return "starts" in transitions and "starts" not in read and any(name in fields for name in read)


def _entry(role: str) -> str:
    return "covered point" if role == "trigger" else "transition"


def whole(argument: Argument) -> Lazy:
    """Return an argument as a batched function sees it."""
    if argument.starts is None:
        return argument.values
    values = argument.values
    extras = {"starts": argument.starts, **argument.extras}
    return Lazy([*dir(values), *extras], lambda name: values[name] if name in values else extras[name]())


@dataclass(frozen=True)
class Plain:
    """A plain Python function, which is called for each item in turn."""

    function: Callable[..., Any]
    logs: Logs = field(default_factory=Logs)
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Outcome:
        self.logs.touch()
        stack = _Transitions(batch) if batch.current is None else _Updates(batch, batch.current)
        calls = zip(*(items(argument.values, argument.starts, batch.size) for argument in batch.arguments))
        for item, arguments in enumerate(calls):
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

    def by_item(column: Any) -> Iterator[Any]:
        if isinstance(column, Lazy):  # a record inside this one, such as `reach.offset`
            return items(column, starts, count)
        return iter(column) if spans is None else map(column.__getitem__, spans)

    columns = {}
    doubts = {}
    for name in dir(values):
        try:
            columns[name] = by_item(values[name])
        except Doubt as doubt:
            doubts[name] = doubt

    names = tuple(columns)
    rows = zip(*columns.values()) if columns else repeat((), count)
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
        if self.counts is not None:
            for name, values in fields.items():
                check_entries(values, int(self.counts[item]), name, self.role, _entry(self.role))
        shapes = {name: values.shape[self.counts is not None :] for name, values in fields.items()}
        if self.results and shapes != self.shapes:
            check_alike(shapes, self.shapes)
        self.shapes = shapes
        self.silent[item] = False
        self.results.append(fields)

    def outcome(self) -> Outcome:
        used = ~self.silent if self.counts is None else np.repeat(~self.silent, self.counts)
        fields = {}
        for name, shape in self.shapes.items():
            parts = [result[name] for result in self.results]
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
        result = result if type(result) is dict else as_mapping(result, batch.role)
        if not result or result.keys() != self.fields.keys():
            check_names(result, batch)
        for name, value in result.items():
            if name not in self.fields:
                self.fields[name] = self.current[name]
            values = self.fields[name]
            if not (isinstance(value, float) and values.ndim == 1 and values.dtype.kind == "f"):
                value = as_numbers(value, name, batch.role)
                check_point_shape(value.shape, batch, name)
                value = cast(value, values.dtype, name, batch.role)
            values[item] = value

    def outcome(self) -> Outcome:
        return Outcome(self.fields, {})
