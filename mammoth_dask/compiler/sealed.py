"""A user's function on its way to the workers.

The scheduler pickles each task anew, and a function that travels by value costs more than all the rest of it.
"""

import pickle
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle


class Sealed:
    """It is pickled once for a graph, passes through the scheduler as bytes, and is opened once on each worker."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (cloudpickle.dumps(self.contents),)


class _Arrived(Sealed):
    def __init__(self, pickled: bytes) -> None:
        self.pickled = pickled

    @cached_property
    def contents(self) -> Any:  # type: ignore[override]
        return pickle.loads(self.pickled)

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (self.pickled,)


_arrived: WeakValueDictionary[bytes, _Arrived] = WeakValueDictionary()


def _arrive(pickled: bytes) -> Sealed:
    return _arrived.setdefault(pickled, _Arrived(pickled))
