"""Read windows of the netCDF files that xarray has opened, as `xarray.open_mfdataset` does.

They are read through xarray's own handles and decoding, so the values are those that its chunks would have.
"""

from __future__ import annotations

import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from ...dask_tools import windows
from ...dask_tools.windows import Box, WindowReader
from ..storage.extents import IS_SUPPORTED, Extents
from ..storage.foreign import backend_of
from .unpacking import Scratch, has_whole_chunks, is_worth_unpacking, slab_boxes

_SHORTEST_RUN = 64
"""In runs of fewer values than this, the library costs more than a rechunk."""
_scratches: WeakKeyDictionary[Any, Scratch] = WeakKeyDictionary()
"""The variables of one state share a scratch file. It is found by xarray's manager of the first member's file."""


@dataclass(frozen=True, eq=False, repr=False)
class _Adopted(WindowReader):
    """One variable of one file."""

    source: Any
    backend: Any
    """The array of stored numbers that `source` decodes."""
    shape: tuple[int, ...]
    dtype: np.dtype
    chunk_shape: tuple[int, ...] | None
    """None if it is contiguous. The library reads and keeps whole chunks, even if they are not compressed."""
    scratch: Scratch
    key: Hashable
    """Its name in the scratch file."""

    def suits(self, box: Box) -> bool:
        if self.chunk_shape is None:
            shortest_bytes = _SHORTEST_RUN * self.dtype.itemsize
            return Extents.contiguous(self.shape, self.dtype, 0).has_long_runs(box, shortest_bytes)
        return has_whole_chunks(self.shape, self.chunk_shape, box) or is_worth_unpacking(self.shape, self.dtype, box)

    def is_busy(self) -> bool:
        return self.scratch.is_unpacking(self.key)

    def read_into(self, box: Box, out: np.ndarray) -> None:
        if self.chunk_shape is None or has_whole_chunks(self.shape, self.chunk_shape, box):
            out[...] = self._read(box)
            return
        values = self.scratch.read(self.key, self, self.dtype, box, out)
        if values is not out:
            out[...] = values

    def slabs(self) -> Iterator[tuple[Box, np.ndarray]]:
        assert self.chunk_shape
        for box in slab_boxes(self.shape, self.chunk_shape, self.dtype):
            yield box, self._read(box)

    def _read(self, box: Box) -> np.ndarray:
        values = np.asarray(self.source[box])
        if self.chunk_shape:
            with _variable_of(self.backend) as variable:
                if hasattr(variable, "set_var_chunk_cache"):  # setting it empties it, or it would hold the state
                    variable.set_var_chunk_cache(*variable.get_var_chunk_cache())
        return values


@contextmanager
def _variable_of(backend: Any) -> Iterator[Any]:
    """Yield the library's variable behind one of xarray's arrays, or None if it is of no netCDF file on a disk."""
    store = getattr(backend, "datastore", None)
    name = getattr(store, "_filename", None)
    is_managed = hasattr(getattr(store, "_manager", None), "_manager_id") and hasattr(backend, "get_array")
    if store is None or not is_managed or not isinstance(name, str) or not os.path.isfile(name):
        yield None
        return
    with store.lock:
        yield backend.get_array(needs_lock=False)


def _adopt(sources: Sequence[Any]) -> list[WindowReader] | None:
    readers: list[WindowReader] = []
    for source in sources:
        backend = backend_of(source)
        with _variable_of(backend) as variable:
            if variable is None or source.dtype.kind not in "iuf" or variable.shape != source.shape:
                return None
            chunks = variable.chunking() if hasattr(variable, "chunking") else variable.chunks
        chunk_shape = tuple(chunks) if isinstance(chunks, list | tuple) else None
        if chunk_shape and not IS_SUPPORTED:
            return None
        scratch = _scratches.setdefault(backend_of(sources[0]).datastore._manager, Scratch())
        key = backend.datastore._manager._manager_id, backend.variable_name, id(source)
        readers.append(_Adopted(source, backend, source.shape, source.dtype, chunk_shape, scratch, key))
    return readers


def install() -> None:
    """Let `windows_of` see through xarray's readers."""
    windows.adopt = _adopt
