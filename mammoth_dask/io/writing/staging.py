"""Let workers compute arrays into scratch files, from which netCDF files are then written.

Workers that write into one netCDF file need a lock across the cluster. xarray's can deadlock, and a worker lost in
the middle of a write would leave the file corrupt. A scratch file for each chunk needs no lock and can be redone.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.system import CPU_COUNT

from ..storage.locations import Location, Remote

BlockId = tuple[int, ...]


@dataclass(frozen=True)
class StagedArray:
    """An array whose chunks lie in a folder, each as its bare bytes in C order."""

    folder: Location
    number: int
    chunks: tuple[tuple[int, ...], ...]
    dtype: np.dtype

    def file(self, block_id: BlockId) -> Location:
        return self.folder / ".".join(map(str, ("chunk", self.number, *block_id)))

    def read_chunk(self, block_id: BlockId, row: int | None = None) -> np.ndarray:
        """Read a chunk, or only one of its rows along the first axis."""
        shape = [sizes[index] for sizes, index in zip(self.chunks, block_id)]
        if row is not None:
            shape = shape[1:]
        count = math.prod(shape)
        length = count * self.dtype.itemsize
        start = (row or 0) * length

        file = self.file(block_id)
        if not count:
            return np.empty(shape, self.dtype)
        if isinstance(file, Remote):
            return np.frombuffer(file.read_bytes(start, start + length), self.dtype).reshape(shape)
        return np.fromfile(file, self.dtype, count, offset=start).reshape(shape)

    def read(self, row: int | None = None) -> np.ndarray:
        """Read the whole array, or only one of its rows along the first axis."""
        chunks = self.chunks
        leading: BlockId = ()
        if row is not None:
            for index, span in enumerate(_spans(chunks[0])):
                if span.start <= row < span.stop:
                    leading = (index,)
                    row -= span.start
                    break
            chunks = chunks[1:]

        values = np.empty([sum(sizes) for sizes in chunks], self.dtype)
        windows = product(*map(_spans, chunks))
        for block_id, window in zip(np.ndindex(*map(len, chunks)), windows):
            values[window] = self.read_chunk(leading + block_id, row)
        return values


def _spans(sizes: Sequence[int]) -> list[slice]:
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes))]


def stage(arrays: Sequence[da.Array], folder: Location) -> tuple[list[StagedArray], list[da.Array]]:
    """Return where arrays of numbers will lie in `folder`, and the tasks that put them there."""
    staged = [StagedArray(folder, number, array.chunks, array.dtype) for number, array in enumerate(arrays)]
    saves = []
    for array, place in zip(arrays, staged):
        one_each = tuple((1,) * count for count in array.numblocks)
        meta = np.empty((0,) * array.ndim, bool)
        saves.append(array.map_blocks(_save, _Opaque(place), chunks=one_each, meta=meta))
    return staged, saves


def staged_copies(arrays: Sequence[da.Array], folder: Location, alongside: Sequence[Any]) -> list[da.Array]:
    """Compute arrays into `folder`, in one pass with `alongside`. The results read each chunk, a local one once."""
    places, saves = stage(arrays, folder)
    compute(*alongside, *saves)
    return [
        da.map_blocks(_take, _Opaque(place), chunks=place.chunks, meta=array._meta)
        for array, place in zip(arrays, places)
    ]


class _Opaque:
    """Keeps Dask from taking a dataclass apart, and from putting its URL's options in the name of a task."""

    def __init__(self, array: StagedArray) -> None:
        self.array = array
        self._token = uuid.uuid4().hex

    def __dask_tokenize__(self) -> str:
        return self._token


def _save(chunk: np.ndarray, place: _Opaque, block_id: BlockId = ()) -> np.ndarray:
    values = np.ascontiguousarray(chunk, place.array.dtype)
    file = place.array.file(block_id)
    if isinstance(file, Remote):
        file.write_bytes(values.tobytes())
    else:
        # Under another name first: a worker that was given up for lost may still be writing this chunk.
        draft = file.with_name(uuid.uuid4().hex)
        draft.write_bytes(values.reshape(-1).view(np.uint8).data)
        draft.replace(file)
    return np.ones((1,) * chunk.ndim, bool)


def _take(place: _Opaque, block_id: BlockId = ()) -> np.ndarray:
    chunk = place.array.read_chunk(block_id)
    file = place.array.file(block_id)
    if isinstance(file, Path):
        file.unlink()  # the netCDF file grows on the same disk
    return chunk


def is_on_threads() -> bool:
    """Tell whether the active scheduler runs its tasks in this process."""
    return _scheduler() in (dask.threaded.get, dask.local.get_sync)


def _scheduler() -> object:
    return dask.base.get_scheduler() or dask.threaded.get


def compute(*writes: Any) -> tuple[Any, ...]:
    """Compute tasks that write into a draft, on the active scheduler."""
    if _scheduler() is dask.threaded.get:
        return compute_on_threads(*writes)
    return tuple(dask.compute(*writes))


def compute_on_threads(*writes: Any) -> tuple[Any, ...]:
    # After a failure, tasks on Dask's shared pool would write on while the draft is being removed.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        return tuple(dask.compute(*writes, scheduler="threads", pool=pool))
