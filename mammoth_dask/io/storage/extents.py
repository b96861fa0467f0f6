"""Read and write boxes of an array that lies uncompressed in a file, with no library between, and so with no lock."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from .lazy import Slices
from .transfers import transfer

IS_SUPPORTED = hasattr(os, "preadv") and hasattr(os, "pwritev")
_SHORTEST_RUN = 256
"""In runs of fewer bytes than this, the calls to the system cost more than a rechunk."""
_FEW_RUNS = 16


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
        """Read a box, in the machine's byte order. It goes into `out`, if that has the stored type in that order."""
        native = self.dtype if self.dtype.isnative else self.dtype.newbyteorder("=")
        if out is None or out.dtype != native:
            out = np.empty([part.stop - part.start for part in box], native)
        stored = out if native is self.dtype else np.empty(out.shape, self.dtype)
        self._transfer(descriptor, box, stored, is_write=False)
        if stored is not out:
            out[...] = stored
        return out

    def write(self, descriptor: int, box: Slices, values: np.ndarray) -> None:
        self._transfer(descriptor, box, np.ascontiguousarray(values, self.dtype), is_write=True)

    def has_long_runs(self, box: Slices, shortest_bytes: int = _SHORTEST_RUN) -> bool:
        runs = self._runs(box)
        return bool(len(runs) <= _FEW_RUNS or runs[-1, -1] / len(runs) >= shortest_bytes)

    def spans(self) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each chunk's bytes, unless chunks at the edges have padding."""
        if not any(size % chunk for size, chunk in zip(self.shape, self.chunk_shape)):
            length = math.prod(self.chunk_shape) * self.dtype.itemsize
            yield from ((offset, offset + length) for offset in self.offsets.tolist())

    def _runs(self, box: Slices) -> np.ndarray:
        return _runs(self.shape, self.chunk_shape, self.dtype.itemsize, *[(part.start, part.stop) for part in box])

    def _transfer(self, descriptor: int, box: Slices, values: np.ndarray, is_write: bool) -> None:
        runs = self._runs(box)
        raw = np.frombuffer(values, np.uint8)  # which refuses an array that is not contiguous
        if len(raw) != runs[-1, -1]:
            raise ValueError(f"an array of the shape {values.shape} does not fit the box {box}")
        raw.flags.writeable = False  # so that the kernel is compiled once
        moved = transfer(descriptor, raw, self.offsets, runs, is_write) if len(runs) > _FEW_RUNS else 0
        if moved == len(runs):
            return

        # What the kernel has left is tried here, where a failure raises the system's own error.
        memory: Any = np.frombuffer(values, np.uint8).data
        call = os.pwritev if is_write else os.preadv
        done = int(runs[moved - 1, -1]) if moved else 0
        for chunk, start, end in runs[moved:].tolist():
            position = int(self.offsets[chunk]) + start
            while done < end:  # a call may move fewer bytes than it was asked to
                count = call(descriptor, (memory[done:end],), position)
                if not count:
                    raise OSError("the file ends before its values do")
                done += count
                position += count


@lru_cache(maxsize=64)
def _runs(shape: tuple[int, ...], chunk_shape: tuple[int, ...], itemsize: int, *box: tuple[int, int]) -> np.ndarray:
    """Find the stretches of a box that are contiguous in a file. They are the same in every member's file.

    Each row has a run's chunk, its first byte within that chunk, and its end among the box's own bytes in C order.
    """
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
    ends = np.cumsum(np.tile(lengths, len(corners[0]) // len(lengths)))
    return np.stack([chunk, within * itemsize, ends * itemsize], axis=1)
