"""Compressed arrays have no windows. Each process unpacks them once into a scratch file, and reads from there."""

from __future__ import annotations

import math
import os
import tempfile
import threading
import uuid
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import IO, Any, Protocol

import dask
import numpy as np
from dask.array.core import normalize_chunks, slices_from_chunks

from ...dask_tools.windows import Box
from ...runtime.cluster import active_client
from ..storage.extents import Extents

_SLAB_BYTES = 2**23
_MOST_UNPACKINGS = 2
"""Each worker would unpack the whole state for itself. More of them do better to share out its chunks, and rechunk."""


class Packed(Protocol):
    """An array that is best read in whole chunks."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def slabs(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield all of it, some whole chunks at a time."""


def slab_boxes(shape: tuple[int, ...], chunk_shape: tuple[int, ...], dtype: np.dtype) -> list[Box]:
    """Cut an array into boxes of a few megabytes, each of which has whole chunks."""
    sizes = list(chunk_shape)
    for axis in reversed(range(len(sizes))):
        fitting = max(_SLAB_BYTES // (math.prod(sizes) * dtype.itemsize), 1)
        sizes[axis] = min(fitting * sizes[axis], shape[axis])
    return list(slices_from_chunks(normalize_chunks(tuple(sizes), shape)))


def has_whole_chunks(shape: tuple[int, ...], chunk_shape: tuple[int, ...], box: Box) -> bool:
    for part, chunk, size in zip(box, chunk_shape, shape):
        if part.start % chunk or (part.stop % chunk and part.stop != size):
            return False
    return True


def is_worth_unpacking(shape: tuple[int, ...], dtype: np.dtype, box: Box) -> bool:
    """Tell whether to unpack an array in order to read boxes like this one."""
    client = active_client()
    is_shared_by_few = client is None or len(client.nthreads()) <= _MOST_UNPACKINGS
    return is_shared_by_few and Extents.contiguous(shape, dtype, 0).has_long_runs(box)


class Scratch:
    """A file without a name, in which this process keeps the unpacked arrays of one state."""

    def __init__(self, token: str | None = None) -> None:
        self._token = token or uuid.uuid4().hex
        self._file: IO[bytes] | None = None
        self._size = 0
        self._places: dict[Hashable, Extents] = {}
        self._unpacking: dict[Hashable, threading.Lock] = {}
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return _scratch_on_worker, (self._token,)

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def read(self, key: Hashable, array: Packed, dtype: np.dtype, box: Box, out: np.ndarray | None) -> np.ndarray:
        """Read a box of the array that `key` names, whose slabs have the type `dtype`."""
        with self._lock:
            if self._file is None:
                folder = dask.config.get("temporary-directory", None)
                if folder:
                    os.makedirs(folder, exist_ok=True)
                self._file = tempfile.TemporaryFile(prefix="mammoth-", dir=folder)  # noqa: SIM115
            descriptor = self._file.fileno()
            unpacking = self._unpacking.setdefault(key, threading.Lock())
        with unpacking:
            if key not in self._places:
                self._places[key] = self._unpack(array, dtype, descriptor)
        return self._places[key].read(descriptor, box, out)

    def is_unpacking(self, key: Hashable) -> bool:
        return key in self._unpacking and self._unpacking[key].locked()

    def _unpack(self, array: Packed, dtype: np.dtype, descriptor: int) -> Extents:
        with self._lock:
            place = Extents.contiguous(array.shape, dtype, self._size)
            self._size += math.prod(array.shape) * place.dtype.itemsize
        for box, values in array.slabs():
            try:
                place.write(descriptor, box, values)
            except OSError as error:
                fix = "Make room there, or set Dask's temporary-directory"
                raise OSError(error.errno, f"cannot unpack a state in the temporary folder: {error}. {fix}") from None
        return place


_on_worker: OrderedDict[str, Scratch] = OrderedDict()
"""A worker cannot know when a state is done with, so it keeps the scratch files of the latest two."""
_LOCK = threading.Lock()


def _scratch_on_worker(token: str) -> Scratch:
    with _LOCK:
        scratch = _on_worker.pop(token, None) or Scratch(token)
        _on_worker[token] = scratch
        while len(_on_worker) > 2:
            _on_worker.popitem(last=False)
    return scratch
