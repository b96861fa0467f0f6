"""Hash arrays by their bytes, to name them or to notice that they changed.

Nothing stores these hashes. Those that a cycle's store keeps are part of its format, and are in `cycling`.
"""

from collections.abc import Iterable

import numpy as np
import xxhash

from .slabs import state_room

Digest = xxhash.xxh3_128

_PIECE_BYTES = 2**18


def digest_of(arrays: Iterable[np.ndarray]) -> int:
    """Return one hash of several arrays of numbers. Their shapes and types do not count."""
    digest = Digest()
    for values in arrays:
        _add(digest, values)
    return digest.intdigest()


def hashed_copy(values: np.ndarray, digest: Digest) -> np.ndarray:
    """Return a C-contiguous copy of an array, and add its bytes to a digest."""
    copy = state_room(values.shape, values.dtype)
    if not values.flags.c_contiguous:
        copy[...] = values
        _add(digest, copy)
        return copy

    # Piece by piece, so that each is hashed while it is still in the cache.
    source = values.reshape(-1)
    target = copy.reshape(-1)
    step = _PIECE_BYTES // values.itemsize
    for start in range(0, copy.size, step):
        piece = slice(start, start + step)
        target[piece] = source[piece]
        _add(digest, target[piece])
    return copy


def _add(digest: Digest, values: np.ndarray) -> None:
    digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
