"""Which loaded parts are kept, and for how long."""

import pickle
import weakref
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np

from ..memory.hashing import digest_of
from .parts import Part


@dataclass
class Entry:
    """The cache's record of one part."""

    held: Any = None
    """The `LoadedPart` or, on a cluster, its future. None until it is loaded."""
    stamp: str | None = None
    """The stamp of the copy that was last mapped."""
    fingerprint: int | None = None
    """A hash of the caller's value when it was copied to a worker, which reveals a later change in place."""
    dealt_among: frozenset[str] = frozenset()
    """The workers that there were when its host was chosen. Empty if it must stay beside data that are persisted."""
    moved_to: str | None = None
    """The worker that has taken the part over from the one that loaded it."""


# This index is weak. An entry is kept alive by a running job, or by its owner: the user's loader, array or value.
_entries: weakref.WeakValueDictionary[Hashable, Entry] = weakref.WeakValueDictionary()


def entries_for(parts: list[Part], place: str, copies: bool) -> list[Entry]:
    """Find or make each part's entry in the cache of `place`, which is a client's id or this process.

    `copies` says whether that place holds copies of the caller's values, or the very same objects.
    """
    entries = []
    seen: Counter[Hashable] = Counter()
    for part in parts:
        name = (place, id(part.owner), part.name)
        seen[name] += 1  # an object that is listed twice is two parts, to be mapped side by side
        is_copied_value = copies and not part.lazy
        # An entry that held the caller's own object would keep its owner, and so itself, for ever.
        owner = part.owner if copies or part.lazy else None
        entry = _entry((name, seen[name]), owner)
        if is_copied_value:
            _drop_if_changed(entry, part.source)
        entries.append(entry)
    return entries


def _drop_if_changed(entry: Entry, value: Any) -> None:
    """Give up the copy of a value that the caller has changed in place."""
    fingerprint = _fingerprint(value)
    if fingerprint != entry.fingerprint:
        entry.fingerprint = fingerprint
        entry.held = None


def _entry(name: Hashable, owner: Any) -> Entry:
    """Return the entry of this name, or make one that lives as long as `owner`."""
    entry = _entries.get(name)
    if entry is None:
        entry = Entry()
        _entries[name] = entry
        with suppress(TypeError):  # None, lists, strings and the like: kept for the running jobs only
            weakref.finalize(owner, _forget, name, entry)
    return entry


def _forget(name: Hashable, entry: Entry) -> None:
    """Drop a dead owner's entry, before another object is given its `id`.

    The finalizer holds `entry` as an argument, which is what keeps the entry alive for as long as its owner.
    """
    _entries.pop(name, None)


def _fingerprint(value: Any) -> int:
    """Hash any value by its pickle, without copying the arrays in it."""
    buffers: list[pickle.PickleBuffer] = []
    pickled = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
    pieces = [pickled, *(buffer.raw() for buffer in buffers)]
    return digest_of(np.frombuffer(piece, np.uint8) for piece in pieces)
