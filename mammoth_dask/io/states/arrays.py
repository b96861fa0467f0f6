"""The arrays of a netCDF file on a disk, of which a block can read its own window.

An uncompressed array is read at its place in the file. A compressed one has no windows, so each process unpacks it once
into a scratch file, and reads the windows from there.
"""

from __future__ import annotations

import os
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, ClassVar
from weakref import WeakValueDictionary

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.task_spec import Task

from ...dask_tools.windows import Box, WindowReader, read_chunk
from ..errors import FileError
from ..formats.floats import hide_missing, is_own_number
from ..formats.layouts import Compressed, classic_layouts, hdf5_layouts
from ..formats.locks import NETCDF_LOCK
from ..formats.packing import Packing
from ..storage.extents import IS_SUPPORTED, Extents
from ..storage.stamps import FileStamp, changed
from .unpacking import Scratch, has_whole_chunks, is_worth_unpacking, slab_boxes


@dataclass(frozen=True, eq=False, repr=False)
class FileArray(WindowReader):
    """One variable of a netCDF file, decoded as `open_state` decodes it."""

    stamp: FileStamp
    name: str
    """Its path within the file."""
    shape: tuple[int, ...]
    dtype: np.dtype
    packing: Packing
    layout: Extents | Compressed
    scratch: Scratch | None
    held: OpenGroup | None
    """Its group through the library's open handle, which outlasts a replacement of the file."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FileArray, (self.stamp, self.name, self.shape, self.dtype, self.packing, self.layout, self.scratch, None)

    def suits(self, box: Box) -> bool:
        if isinstance(self.layout, Extents):
            return self.layout.has_long_runs(box)
        return self._has_whole_chunks(box) or is_worth_unpacking(self.shape, self.dtype, box)

    def is_busy(self) -> bool:
        if isinstance(self.layout, Extents) or self.scratch is None:
            return False
        return self.scratch.is_unpacking((self.stamp.path, self.name))

    def read_into(self, box: Box, out: np.ndarray) -> None:
        try:
            stored = self.stored(box, out)
        except _ReplacedError:
            if self.held is None:
                raise changed(self.stamp.path) from None
            out[...] = self.held.ds.variables[self.name.rpartition("/")[2]][box].values
            return
        if stored is out and is_own_number(self.packing, out.dtype):
            hide_missing(self.packing, out)
            return
        values = self.packing.decode(stored, self.dtype)
        if values is not out:
            out[...] = values

    def stored(self, box: Box, out: np.ndarray | None = None) -> np.ndarray:
        """Read the stored numbers of a box, into `out` if they have its type."""
        if isinstance(self.layout, Extents):
            descriptor = self._open()
            try:
                return self.layout.read(descriptor, box, out)
            finally:
                self._close(descriptor)
        if self.scratch is None or self._has_whole_chunks(box):
            return self._unpacked(box)
        return self.scratch.read((self.stamp.path, self.name), self, self.layout.dtype, box, out)

    def slabs(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield all the stored numbers of a compressed array, some whole chunks at a time."""
        for box in slab_boxes(self.shape, self.layout.chunk_shape, self.layout.dtype):
            yield box, self._unpacked(box)

    def _unpacked(self, box: Box) -> np.ndarray:
        assert isinstance(self.layout, Compressed)
        deflate = self.layout.deflate if self._has_whole_chunks(box) else None
        with self._dataset() as dataset:
            chunks = list(deflate.chunks_in(box)) if deflate else []
            stored = [dataset.id.read_direct_chunk(corner) for corner, _ in chunks]
            if deflate is None or any(skipped_filters for skipped_filters, _ in stored):
                return np.asarray(dataset[box], self.layout.dtype)

        values = np.empty([part.stop - part.start for part in box], self.layout.dtype)
        for (_, place), (_, packed) in zip(chunks, stored):
            try:
                deflate.unpack_into(packed, values[place])
            except (zlib.error, ValueError) as error:
                raise FileError(f"{self.stamp.path}: a chunk of {self.name!r} is damaged: {error}") from None
        return values

    def _has_whole_chunks(self, box: Box) -> bool:
        return has_whole_chunks(self.shape, self.layout.chunk_shape, box)

    def _open(self) -> int:
        try:
            return os.open(self.stamp.path, os.O_RDONLY)
        except FileNotFoundError:
            raise _ReplacedError from None

    def _close(self, descriptor: int) -> None:
        """Check the file only now, in case it has changed during the read."""
        is_same = self.stamp.is_of(os.fstat(descriptor))
        os.close(descriptor)
        if not is_same:
            raise _ReplacedError

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        """Open the array without a cache of chunks, which would come to hold all of the state."""
        import h5py

        descriptor = self._open()
        try:
            with open(descriptor, "rb", closefd=False) as file, NETCDF_LOCK, h5py.File(file, rdcc_nbytes=0) as root:
                yield root[self.name]
        finally:
            self._close(descriptor)


class _ReplacedError(ValueError):
    """The file is not the one that was opened."""

    def __str__(self) -> str:
        return "a file has changed since it was opened: open it again"


class OpenGroup:
    """A group of a netCDF file on a disk, opened lazily as `ds`, with the packings of its plain arrays."""

    _latest: ClassVar[WeakValueDictionary[tuple[FileStamp, str], OpenGroup]] = WeakValueDictionary()

    def __init__(
        self, stamp: FileStamp, group: str | None, ds: xr.Dataset, packings: Mapping[Hashable, Packing]
    ) -> None:
        self.stamp = stamp
        self.folder = _folder(group)
        self.ds = ds
        self.packings = packings

    def share(self) -> None:
        """Let `shared` find this for as long as it is in use. A state's files are most often its templates too."""
        self._latest[self.stamp, self.folder] = self

    @classmethod
    def shared(cls, stamp: FileStamp, group: str | None) -> OpenGroup | None:
        return cls._latest.get((stamp, _folder(group)))

    @cached_property
    def _layouts(self) -> dict[str, Extents | Compressed]:
        variables = {name: self.ds.variables[name] for name in self.packings if name in self.ds.variables}
        shapes = {str(name): each.shape for name, each in variables.items() if each.size and each.dtype.kind in "iuf"}
        if not IS_SUPPORTED or not shapes:
            return {}
        with self.stamp.path.open("rb") as file:
            is_classic = file.read(3) == b"CDF"
            return classic_layouts(file, shapes) if is_classic else hdf5_layouts(file, self.folder, shapes)

    def arrays(self, scratch: Scratch | None) -> dict[Hashable, FileArray]:
        """Return the variables that can be read by windows."""
        arrays: dict[Hashable, FileArray] = {}
        for name, layout in self._layouts.items():
            variable = self.ds.variables[name]
            packing = self.packings[name]
            if layout.dtype.itemsize != packing.stored.itemsize:
                continue
            fills = tuple(fill for fill in packing.fills if not np.isnan(fill))  # NaN needs no search
            arrays[name] = FileArray(
                stamp=self.stamp,
                name=f"{self.folder}/{name}",
                shape=variable.shape,
                dtype=variable.dtype,
                packing=replace(packing, fills=fills),
                layout=layout,
                scratch=scratch,
                held=self,
            )
        return arrays


def _folder(group: str | None) -> str:
    return f"/{(group or '').strip('/')}".rstrip("/")


def as_dask(
    arrays: Sequence[WindowReader], chunks: tuple[tuple[int, ...], ...], name: str, is_stacked: bool
) -> da.Array:
    """Return one file's array as a Dask array, or with `is_stacked` those of several along a new first axis."""
    boxes = list(zip(np.ndindex(*map(len, chunks)), slices_from_chunks(chunks)))
    tasks = {}
    for (row, array), (index, box) in product(enumerate(arrays), boxes):
        key = (name, row, *index) if is_stacked else (name, *index)
        tasks[key] = Task(key, read_chunk, array, box, is_stacked, _data_producer=True)
    if is_stacked:
        chunks = ((1,) * len(arrays), *chunks)
    return da.Array(tasks, name, chunks, meta=np.empty((0,) * len(chunks), arrays[0].dtype))
