"""Working memory that the batches of one task share, so that it stays in the cache and is allocated once."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from ...simd.lanes import WIDTH, zeros

Kept = TypeVar("Kept")


class Scratch:
    """Named arrays that are allocated on first use and then reused. A pickled copy starts empty."""

    def __init__(self) -> None:
        self._held: dict[Any, Any] = {}
        self.padded_from: np.ndarray | None = None
        """The perturbations that the array named "padded" is a copy of."""

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, ()

    def lanes(self, name: str, *shape: int, dtype: DTypeLike = np.float64) -> np.ndarray:
        """Return an array of the shape `(*shape, WIDTH)`. It holds whatever its last user left in it."""
        count = math.prod(shape)
        key = (name, np.dtype(dtype))
        if key not in self._held or len(self._held[key]) < count:
            self._held[key] = zeros(count, dtype=dtype)
        return np.reshape(self._held[key][:count], (*shape, WIDTH))

    def once(self, make: Callable[[int], Kept], size: int) -> Kept:
        """Return `make(size)`, which is called only the first time."""
        if make not in self._held:
            self._held[make] = make(size)
        return self._held[make]  # type: ignore[no-any-return]
