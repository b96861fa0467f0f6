"""A user's function on its way to the workers.

The scheduler pickles each task anew, and a function that travels by value costs more than all the rest of it.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle
from dask.task_spec import Task

Ship = Callable[[str, Sequence[Any], Sequence[int]], Sequence[Any]]
"""Given a name, task inputs and their sizes in bytes, it uploads large inputs and returns what stands for each.

Small inputs are returned unchanged.
"""
_PIECE_BYTES = 2**21


class Sealed:
    """A value that is pickled once for a graph, passes through the scheduler as bytes, and is opened once a worker."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (cloudpickle.dumps(self.contents),)


class _Arrived(Sealed):
    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    def __sizeof__(self) -> int:
        return len(self.pickled)

    @cached_property
    def contents(self) -> Any:  # type: ignore[override]
        return pickle.loads(self.pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.pickled,)


_arrived: WeakValueDictionary[bytes, _Arrived] = WeakValueDictionary()


def _arrive(pickled: bytes) -> Sealed:
    return _arrived.setdefault(pickled, _Arrived(pickled))


def sent_ahead(key: str, contents: Any, ship: Ship) -> Task:
    """Return a task whose result is `contents`, sealed. Large contents reach the cluster in pieces."""
    pickled = cloudpickle.dumps(contents)
    pieces = [pickled[start : start + _PIECE_BYTES] for start in range(0, len(pickled), _PIECE_BYTES)]
    return Task(key, _join, *ship(f"bytes-{key}", pieces, list(map(len, pieces))))


def _join(*pieces: bytes) -> Sealed:
    return _arrive(b"".join(pieces))
