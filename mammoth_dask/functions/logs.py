"""Carry what a user's function stores in its snapshot back to the caller's own objects.

A function reads and writes only copies, which were made at the call. Its author still expects to find what it logged or
counted, so the changes are carried back when each task ends. That works in the calling process only.
"""

import threading
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Real
from typing import Any

import numpy as np

_ABSENT = object()
_lock = threading.Lock()
_task = threading.local()


class Attributes(Mapping[str, Any]):
    """Some attributes of an object as a mapping, for cells, slots and classes, which have no dictionary to write to."""

    def __init__(self, owner: Any, names: Iterable[str]) -> None:
        self.owner = owner
        self.names = tuple(names)

    def __getitem__(self, name: str) -> Any:
        try:
            return getattr(self.owner, name)
        except (AttributeError, ValueError):  # an empty cell raises the second
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.names if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, name: str, value: Any) -> None:
        setattr(self.owner, name, value)

    def __delitem__(self, name: str) -> None:
        delattr(self.owner, name)


class Logs:
    """The caller's containers that one function can write to.

    Each link holds the original, the function's copy, and what that copy held when it was last written back.
    """

    def __init__(self, pairs: Iterable[tuple[Any, Any]] = ()) -> None:
        self.links = [[original, copy, _contents(copy)] for original, copy in pairs]

    def __reduce__(self) -> tuple[Any, ...]:
        return Logs, ()

    def touch(self) -> None:
        """Record that the function runs in this thread's task, so that `kept_logs` writes back for it."""
        if self.links and hasattr(_task, "logs"):
            _task.logs.add(self)

    def write_back(self) -> None:
        """Apply to each original the changes that its copy has had since the last time."""
        with _lock:
            for link in self.links:
                original, copy, before = link
                if isinstance(copy, np.ndarray) and copy.tobytes() == before.tobytes():
                    continue
                now = link[2] = _contents(copy)
                if isinstance(now, np.ndarray):
                    _merge_array(original, before, now)
                elif isinstance(now, dict):
                    self._merge_mapping(original, before, now)
                elif isinstance(now, set):
                    original -= before - now
                    original |= now - before
                else:
                    _merge_sequence(original, before, now)

    def _merge_mapping(self, original: Any, before: dict[Any, Any], now: dict[Any, Any]) -> None:
        for key in before.keys() - now.keys():
            if key in original:
                del original[key]
        for key, value in now.items():
            if value is (old := before.get(key, _ABSENT)):
                continue
            theirs = original.get(key, _ABSENT)
            if old is _ABSENT and type(value) in (list, set, dict):  # another snapshot may have begun the same log
                if type(theirs) is not type(value):
                    theirs = original[key] = type(value)()
                self.links.append([theirs, value, type(value)()])
            else:
                original[key] = _merged(theirs, 0 if old is _ABSENT else old, value)


@contextmanager
def kept_logs() -> Iterator[None]:
    """Wrap a task, so that at its end the changes of each function that ran are written back."""
    outer: set[Logs] = getattr(_task, "logs", set())
    _task.logs = set()
    try:
        yield
    finally:
        touched = _task.logs
        _task.logs = outer
        for logs in touched:
            logs.write_back()


def _contents(container: Any) -> Any:
    if isinstance(container, list | deque):
        return list(container)
    return dict(container) if isinstance(container, Mapping) else container.copy()


def _merged(theirs: Any, old: Any, new: Any) -> Any:
    """Return the new value. If another snapshot has changed the same number meanwhile, add up both changes."""
    numbers = all(isinstance(each, Real) and not isinstance(each, bool) for each in (theirs, old, new))
    return theirs + (new - old) if numbers and theirs != old and old == old else new


def _merge_array(original: np.ndarray, before: np.ndarray, now: np.ndarray) -> None:
    changed = (now != before) & ((now == now) | (before == before))
    if now.dtype.kind in "iuf":
        with np.errstate(invalid="ignore"):
            now = np.where((original == before) | np.isnan(before), now, original + (now - before))
    np.copyto(original, now, where=changed)


def _merge_sequence(original: Any, before: list[Any], now: list[Any]) -> None:
    if len(now) < len(before):
        original.clear()
        before = []
    for index, (old, new) in enumerate(zip(before[: len(original)], now)):
        if new is not old:
            original[index] = _merged(original[index], old, new)
    original.extend(now[len(before) :])
