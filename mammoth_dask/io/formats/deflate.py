"""Pack and unpack HDF5's deflated chunks. The library does so under one lock for all threads, and zlib needs none."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..storage.lazy import Slices

Corner = tuple[int, ...]
"""The index of a chunk's first value."""


class Deflate(NamedTuple):
    """The filters of an array that is deflated, and perhaps shuffled before."""

    dtype: np.dtype
    """With the file's byte order."""
    chunk_shape: tuple[int, ...]
    level: int
    is_shuffled: bool
    padding: Any
    """What a chunk holds beyond the array's edge."""

    def chunks_in(self, box: Slices) -> Iterator[tuple[Corner, Slices]]:
        """Yield each chunk of a box that has whole chunks, with its place in that box."""
        starts = (range(part.start, part.stop, size) for part, size in zip(box, self.chunk_shape))
        for corner in product(*starts):
            place = []
            for start, size, part in zip(corner, self.chunk_shape, box):
                place.append(slice(start - part.start, min(start + size, part.stop) - part.start))
            yield corner, tuple(place)

    def unpack_into(self, packed: bytes, out: np.ndarray) -> None:
        """Fill `out` with a chunk, or with as much of it as lies within the array."""
        raw = np.frombuffer(zlib.decompress(packed), np.uint8)
        if self.is_shuffled:
            planes = raw.reshape(self.dtype.itemsize, -1)
            raw = np.empty(planes.shape[::-1], np.uint8)
            for number, plane in enumerate(planes):  # faster than a transpose
                raw[:, number] = plane
        out[...] = raw.view(self.dtype).reshape(self.chunk_shape)[tuple(map(slice, out.shape))]

    def packed(self, values: np.ndarray) -> bytes:
        chunk = np.ascontiguousarray(values, self.dtype)
        if chunk.shape != self.chunk_shape:
            chunk = np.full(self.chunk_shape, self.padding, self.dtype)
            chunk[tuple(map(slice, values.shape))] = values
        raw: np.ndarray = chunk.reshape(-1).view(np.uint8)
        if self.is_shuffled:
            raw = raw.reshape(-1, self.dtype.itemsize).T.copy()
        return zlib.compress(raw.tobytes(), self.level)
