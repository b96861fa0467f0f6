"""Working memory that the batches of one task share, so that it stays in the cache and is allocated once."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from ...geometry.lanes import WIDTH, zeros

Kept = TypeVar("Kept")


class Scratch:
    def __init__(self) -> None:
        self._held: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Scratch, ()

    def lanes(self, name: str, *shape: int) -> np.ndarray:
        """Vectors in this shape, holding whatever the last batch left under that name."""
        count = math.prod(shape)
        if name not in self._held or len(self._held[name]) < count:
            self._held[name] = zeros(count)
        return np.reshape(self._held[name][:count], (*shape, WIDTH))

    def once(self, make: Callable[[int], Kept], size: int) -> Kept:
        if make not in self._held:
            self._held[make] = make(size)
        return self._held[make]  # type: ignore[no-any-return]
