"""The arguments that a user's function receives, and the batch of calls that they belong to."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ..memory.scattered import Scattered

Fields = dict[str, np.ndarray]

NO_TRANSITION = "no transition"
OFFSET = "offset"

NO_SEQUENCE = (
    "holds several named arrays, and cannot be looped over or indexed by a number. Use the arrays, as in "
    "transitions.distance[0] or `for distance, value in zip(transitions.distance, transitions.value)`"
)


class Doubt(ValueError):
    """The refusal of one variable. It stops a call only if the user's function reads or changes that variable."""


class _Named:
    """Values by name, as attributes or, for names that are no identifiers, as items."""

    def __getitem__(self, name: str) -> Any:
        if not isinstance(name, str):
            raise TypeError(f"this argument {NO_SEQUENCE}")
        return getattr(self, name)

    def __iter__(self) -> NoReturn:
        raise TypeError(f"this argument {NO_SEQUENCE}")


class Record(_Named):
    """One argument of a plain function. It has no `__init__`, which would take longer than filling it does."""

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no {name!r} here; the names are {', '.join(vars(self)) or 'none'}")


def record_of(values: Mapping[str, Any]) -> Record:
    record = Record()
    vars(record).update(values)
    return record


class DoubtfulRecord(Record):
    """A record that lacks some values, and raises the doubt about one when it is read."""

    __slots__ = ("_doubts",)

    def __init__(self, doubts: Mapping[str, Doubt]) -> None:
        self._doubts = doubts

    def __contains__(self, name: str) -> bool:
        return name in vars(self) or name in self._doubts

    def __getattr__(self, name: str) -> Any:
        if name != "_doubts" and name in self._doubts:
            raise self._doubts[name]
        return super().__getattr__(name)


class RecordWithOffset(Record):
    """The transitions of one point, or the reach of one observation. Offsets are computed only if they are read."""

    __slots__ = ("_batch", "_start", "_stop")
    _batch: "Lazy"
    _start: int
    _stop: int

    def __contains__(self, name: str) -> bool:
        return name in vars(self) or name == OFFSET

    def __dir__(self) -> list[str]:
        return list({*vars(self), OFFSET})

    def __getattr__(self, name: str) -> Any:
        if name != OFFSET:
            raise AttributeError(f"there is no {name!r} here; the names are {', '.join(dir(self))}")
        offset = self._batch[OFFSET]
        span = slice(self._start, self._stop)
        if isinstance(offset, Lazy):
            self.offset = record_of({axis: offset[axis][span] for axis in dir(offset)})
        else:  # the trigger returned a field of this name
            self.offset = offset[span]
        return self.offset


class Lazy(_Named):
    """Like a record, but each value is made when first asked for, so that what is not used costs nothing."""

    def __init__(self, names: Iterable[str], make: Callable[[str], Any]) -> None:
        self._names = tuple(names)
        self._make = make

    @classmethod
    def of(cls, makers: Mapping[str, Callable[[], Any]]) -> "Lazy":
        return cls(makers, lambda name: makers[name]())

    def __contains__(self, name: str) -> bool:
        return name in self._names

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_names", ()):
            raise AttributeError(f"there is no {name!r} here; the names are {', '.join(self._names) or 'none'}")
        value = self._make(name)
        vars(self)[name] = value
        return value

    def __dir__(self) -> list[str]:
        return list(self._names)

    def __repr__(self) -> str:
        return f"<batch of {', '.join(self._names)}>"


class Argument(NamedTuple):
    """One argument for a whole batch. With `starts`, item `i` has the entries `starts[i]:starts[i + 1]`."""

    values: Lazy
    starts: Callable[[], np.ndarray] | None = None
    extras: Mapping[str, Callable[[], Any]] = {}
    """Further fields, which only a batched function sees."""
    scattered: Mapping[str, Callable[[], Scattered]] = {}
    """The fields of `values` that can be read item by item where they lie, with no copy of the whole batch."""


class Batch(NamedTuple):
    """Many calls of one function: of a trigger for observations, or of an aggregate for points.

    A method's operator is called like a trigger, its taper like a trigger with `reach`, and its transform like an
    aggregate.
    """

    role: str
    size: int
    arguments: tuple[Argument, ...]
    describe: Callable[[int], str]
    starts: np.ndarray | None = None
    """For a trigger with `reach`: where each observation's entries begin in what is returned."""
    current: Lazy | None = None
    """For an aggregate: the values that a point keeps where it returns none."""
    shapes: Mapping[str, tuple[int, ...]] = {}
    """For an aggregate: the variables that it may return, and their shape at one point."""


class Outcome(NamedTuple):
    """The results of a batch of calls, stacked, and a mask of the dropped items for each reason."""

    fields: Fields
    dropped: dict[str, np.ndarray]
    may_hold_nan: bool = True
