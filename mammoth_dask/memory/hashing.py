"""Hash arrays by their bytes, to name them or to notice that they changed.

Nothing stores these hashes. Those that a cycle's store keeps are part of its format, and are in `cycling`.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import xxhash

from ..simd.streams import copy_around_cache
from .slabs import state_room

Digest = xxhash.xxh3_128

_PIECE_BYTES = 2**19
_LARGE_BYTES = 2**24
"""A smaller copy may stay in the cache, and is not worth compiling a kernel for."""


def digest_of(arrays: Iterable[np.ndarray]) -> int:
    """Return one hash of several arrays of numbers. Their shapes and types do not count."""
    digest = Digest()
    for values in arrays:
        _add(digest, values)
    return digest.intdigest()


def hashed_copy(values: np.ndarray, digest: Digest) -> np.ndarray:
    """Return a C-contiguous copy of an array, and add its bytes to a digest."""
    copy = state_room(values.shape, values.dtype)
    if copy.nbytes < _LARGE_BYTES or values.dtype.kind not in "iufc" or values.itemsize % 4:
        copy[...] = values
        _add(digest, copy)
        return copy

    # The copy leaves each piece in the cache for the hash, so memory is read once and written once.
    target = copy.ctypes.data
    for piece in map(np.ascontiguousarray, _pieces(values)):
        copy_around_cache(target, piece.ctypes.data, piece.nbytes)
        _add(digest, piece)
        target += piece.nbytes
    return copy


def _pieces(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield an array in C order, as views that fit the cache."""
    if values.flags.c_contiguous:
        values = values.reshape(-1)
    step = _PIECE_BYTES * len(values) // values.nbytes
    if step:
        for start in range(0, len(values), step):
            yield values[start : start + step]
    else:
        for part in values:
            yield from _pieces(part)


def _add(digest: Digest, values: np.ndarray) -> None:
    digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
