"""Read and write boxes of an array that lies uncompressed in a file, with no library between, and so with no lock."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .lazy import Slices

IS_SUPPORTED = hasattr(os, "preadv") and hasattr(os, "pwritev")
_SHORTEST_RUN = 256
"""In runs of fewer bytes than this, the calls to the system cost more than a rechunk."""
_FEW_RUNS = 16


class _Runs(NamedTuple):
    """The stretches of a box that are contiguous in a file, in the box's own C order. All count values, not bytes."""

    chunk: np.ndarray
    start: np.ndarray
    """Within that chunk."""
    length: np.ndarray


@dataclass(frozen=True, eq=False)
class Extents:
    """Where an array's bytes are: in chunks of one shape, each in C order. A contiguous array is one chunk."""

    shape: tuple[int, ...]
    dtype: np.dtype
    """With the file's byte order."""
    chunk_shape: tuple[int, ...]
    offsets: np.ndarray
    """Where each chunk begins, in the C order of the chunks."""

    @classmethod
    def contiguous(cls, shape: tuple[int, ...], dtype: np.dtype, offset: int) -> Extents:
        return cls(shape, dtype, shape, np.array([offset]))

    def read(self, descriptor: int, box: Slices, out: np.ndarray | None = None) -> np.ndarray:
        """Read a box, in the machine's byte order. It goes straight into `out`, if that has the stored type."""
        if out is None or out.dtype != self.dtype:
            out = np.empty([part.stop - part.start for part in box], self.dtype)
        self._transfer(os.preadv, descriptor, box, out)
        return out.astype(self.dtype.newbyteorder("="), copy=False)

    def write(self, descriptor: int, box: Slices, values: np.ndarray) -> None:
        self._transfer(os.pwritev, descriptor, box, np.ascontiguousarray(values, self.dtype))

    def has_long_runs(self, box: Slices) -> bool:
        lengths = self._runs(box).length
        return len(lengths) <= _FEW_RUNS or lengths.mean() * self.dtype.itemsize >= _SHORTEST_RUN

    def spans(self) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each chunk's bytes, unless chunks at the edges have padding."""
        if not any(size % chunk for size, chunk in zip(self.shape, self.chunk_shape)):
            length = math.prod(self.chunk_shape) * self.dtype.itemsize
            yield from ((offset, offset + length) for offset in self.offsets.tolist())

    def _runs(self, box: Slices) -> _Runs:
        return _runs(self.shape, self.chunk_shape, tuple((part.start, part.stop) for part in box))

    def _transfer(self, call: Callable[..., int], descriptor: int, box: Slices, values: np.ndarray) -> None:
        runs = self._runs(box)
        itemsize = self.dtype.itemsize
        positions = (self.offsets[runs.chunk] + runs.start * itemsize).tolist()
        ends = (np.cumsum(runs.length) * itemsize).tolist()
        memory: Any = values.reshape(-1).view(np.uint8).data

        done = 0
        for position, end in zip(positions, ends):
            while done < end:  # a call may move fewer bytes than it was asked to
                count = call(descriptor, (memory[done:end],), position)
                if not count:
                    raise OSError("the file ends before its values do")
                done += count
                position += count


@lru_cache(maxsize=64)
def _runs(shape: tuple[int, ...], chunk_shape: tuple[int, ...], box: tuple[tuple[int, int], ...]) -> _Runs:
    """Find the runs of a box. They are the same in every member's file."""
    # The axes after `cut` are whole in the box and in a chunk, so they lie in one run.
    cut = len(shape) - 1
    while cut > 0 and box[cut] == (0, shape[cut]) and chunk_shape[cut] == shape[cut]:
        cut -= 1

    start, stop = box[cut]
    size = chunk_shape[cut]
    firsts = np.array([start, *range((start // size + 1) * size, stop, size)])
    lengths = np.diff(firsts, append=stop) * math.prod(shape[cut + 1 :])
    along = [np.arange(*ends) for ends in box[:cut]] + [firsts] + [np.zeros(1, int)] * (len(shape) - cut - 1)
    corners = [each.ravel() for each in np.meshgrid(*along, indexing="ij")]

    counts = [math.ceil(length / chunk) for length, chunk in zip(shape, chunk_shape)]
    chunk = np.ravel_multi_index([at // size for at, size in zip(corners, chunk_shape)], counts)
    within = np.ravel_multi_index([at % size for at, size in zip(corners, chunk_shape)], chunk_shape)
    return _Runs(np.asarray(chunk), np.asarray(within), np.tile(lengths, len(corners[0]) // len(lengths)))
