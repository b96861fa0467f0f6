"""Which reducer a key goes to, and in what order keys come."""

from collections.abc import Hashable, Iterable
from numbers import Number
from typing import Any
from zlib import crc32

import numpy as np


def stable_hash(key: Hashable) -> int:
    """Return a hash that equal keys share in every process, which Python's `hash` of a string or None does not.

    A key of a type with a hash of its own gets 0. Nothing is known of its equality, so all such keys must meet.
    """
    if isinstance(key, np.datetime64 | np.timedelta64):
        return 0
    if isinstance(key, Number | np.bool_):
        if key != key:
            raise ValueError("a key holds NaN, which equals nothing and cannot be grouped: use None in its place")
        return hash(key)
    hasher = type(key).__hash__
    if isinstance(key, str) and (hasher is str.__hash__ or isinstance(key, np.str_)):
        return crc32(key.encode(errors="surrogatepass"))
    if isinstance(key, bytes) and (hasher is bytes.__hash__ or isinstance(key, np.bytes_)):
        return crc32(key)
    if isinstance(key, tuple) and hasher is tuple.__hash__:
        return hash(tuple(map(stable_hash, key)))
    if isinstance(key, frozenset) and hasher is frozenset.__hash__:
        return sum(map(stable_hash, key))
    return 0


def in_order(keys: Iterable[Any]) -> list[Any]:
    """Sort the keys, or leave them in their order if they cannot be compared."""
    keys = list(keys)
    try:
        return sorted(keys)
    except (TypeError, ValueError):  # NumPy scalars raise the second, beside a tuple
        return keys
