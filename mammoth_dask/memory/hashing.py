"""Hash arrays by their bytes, to name them or to notice that they changed."""

from collections.abc import Iterable

import numpy as np
import xxhash


def digest_of(arrays: Iterable[np.ndarray]) -> int:
    """Return one hash of several arrays of numbers. Their shapes and types do not count."""
    digest = xxhash.xxh3_128()
    for values in arrays:
        digest.update(np.ascontiguousarray(values).reshape(-1).view(np.uint8).data)
    return digest.intdigest()
