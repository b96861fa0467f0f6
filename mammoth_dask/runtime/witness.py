"""Letting a cycle see the calls of methods that a user's function makes, so that it can describe what they saw."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import dask
import pandas as pd
import xarray as xr


class Sighting(NamedTuple):
    """One call of a method."""

    call: Any
    """What the method made of its arguments."""
    background: xr.Dataset
    observations: Any
    result: xr.Dataset


class _Watch(NamedTuple):
    sightings: list[Sighting]
    streams: bool


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)
_members: ContextVar[set[str] | None] = ContextVar("members", default=None)


@contextmanager
def watching(streams: bool = False) -> Iterator[list[Sighting]]:
    """Collect the calls that this thread makes within the block. Their states are persisted, unless it `streams`."""
    watch = _Watch([], streams)
    token = _watch.set(watch)
    try:
        yield watch.sightings
    finally:
        _watch.reset(token)


@contextmanager
def looking_away() -> Iterator[None]:
    """Ignore the calls within the block, which are no analyses."""
    token = _watch.set(None)
    try:
        yield
    finally:
        _watch.reset(token)


@contextmanager
def members_named() -> Iterator[set[str]]:
    """Collect what the calls within the block give as `member=`."""
    names: set[str] = set()
    token = _members.set(names)
    try:
        yield names
    finally:
        _members.reset(token)


def note_member(member: Any) -> None:
    names = _members.get()
    if names is not None and isinstance(member, str):
        names.add(member)


def kept(given: Any) -> Any:
    """Return a state or a table as it is or, if calls are watched, in a form that is the same when it is read again."""
    watch = _watch.get()
    if watch is None:
        return given
    if isinstance(given, xr.Dataset):
        return given.persist() if dask.is_dask_collection(given) and not watch.streams else given.copy()
    return given.copy() if isinstance(given, pd.DataFrame) else given


def noted(call: Any, background: xr.Dataset, observations: Any, result: xr.Dataset) -> xr.Dataset:
    """Return a method's result. If calls are watched, compute it once for the caller and the watcher alike."""
    watch = _watch.get()
    if watch is None:
        return result
    result = kept(result)
    watch.sightings.append(Sighting(call, background, observations, result))
    return result.copy()
