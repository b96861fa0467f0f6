"""The arrays of a netCDF file on a disk, of which a block can read its own window.

An uncompressed array is read at its place in the file. A compressed one has no windows, so each process unpacks it once
into a scratch file, and reads the windows from there.
"""

from __future__ import annotations

import math
import os
import tempfile
import threading
import uuid
from collections import OrderedDict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import IO, Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import normalize_chunks, slices_from_chunks
from dask.task_spec import Task

from ...dask_tools.windows import Box, WindowReader, read_chunk
from ...runtime.cluster import active_client
from ..formats.floats import hide_missing, is_own_number
from ..formats.locks import NETCDF_LOCK
from ..formats.packing import Packing
from ..formats.truncation import classic_arrays
from ..storage.extents import IS_SUPPORTED, Extents
from ..storage.stamps import FileStamp, changed

_SLAB_BYTES = 2**23
_MOST_UNPACKINGS = 2
"""Each worker would unpack the whole state for itself. More of them do better to share out its chunks, and rechunk."""
_MOST_CHUNKS = 2**16


class _Compressed(NamedTuple):
    """A dataset of HDF5 that has filters."""

    dtype: np.dtype
    chunk_shape: tuple[int, ...]


@dataclass(frozen=True, eq=False, repr=False)
class FileArray(WindowReader):
    """One variable of a netCDF file, decoded as `open_state` decodes it."""

    stamp: FileStamp
    name: str
    """Its path within the file."""
    shape: tuple[int, ...]
    dtype: np.dtype
    packing: Packing
    layout: Extents | _Compressed
    scratch: Scratch | None
    held: OpenGroup | None
    """Its group through the library's open handle, which outlasts a replacement of the file."""

    def __reduce__(self) -> tuple[Any, ...]:
        return FileArray, (self.stamp, self.name, self.shape, self.dtype, self.packing, self.layout, self.scratch, None)

    def suits(self, box: Box) -> bool:
        if isinstance(self.layout, Extents):
            return self.layout.has_long_runs(box)
        if self._has_whole_chunks(box):
            return True
        client = active_client()
        is_shared_by_few = client is None or len(client.nthreads()) <= _MOST_UNPACKINGS
        return is_shared_by_few and Extents.contiguous(self.shape, self.dtype, 0).has_long_runs(box)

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
            with self._opened() as descriptor:
                return self.layout.read(descriptor, box, out)
        if self.scratch is None or self._has_whole_chunks(box):
            with self._dataset() as dataset:
                return np.asarray(dataset[box], self.layout.dtype)
        return self.scratch.read(self, box, out)

    def slabs(self) -> Iterator[tuple[Box, np.ndarray]]:
        """Yield all the stored numbers of a compressed array, some whole chunks at a time."""
        layout = self.layout
        sizes = list(layout.chunk_shape)
        for axis in reversed(range(len(sizes))):
            fitting = max(_SLAB_BYTES // (math.prod(sizes) * layout.dtype.itemsize), 1)
            sizes[axis] = min(fitting * sizes[axis], self.shape[axis])
        for box in slices_from_chunks(normalize_chunks(tuple(sizes), self.shape)):
            with self._dataset() as dataset:
                values = dataset[box]
            yield box, values

    def _has_whole_chunks(self, box: Box) -> bool:
        for part, chunk, size in zip(box, self.layout.chunk_shape, self.shape):
            if part.start % chunk or (part.stop % chunk and part.stop != size):
                return False
        return True

    @contextmanager
    def _opened(self) -> Iterator[int]:
        try:
            descriptor = os.open(self.stamp.path, os.O_RDONLY)
        except FileNotFoundError:
            raise _ReplacedError from None
        try:
            yield descriptor
        finally:  # afterwards, in case it is changed during the read
            is_same = self.stamp.is_of(os.fstat(descriptor))
            os.close(descriptor)
            if not is_same:
                raise _ReplacedError

    @contextmanager
    def _dataset(self) -> Iterator[Any]:
        """Open the array without a cache of chunks, which would come to hold all of the state."""
        import h5py

        with (
            self._opened() as descriptor,
            open(descriptor, "rb", closefd=False) as file,
            NETCDF_LOCK,
            h5py.File(file, rdcc_nbytes=0) as root,
        ):
            yield root[self.name]


class _ReplacedError(ValueError):
    """The file is not the one that was opened."""

    def __str__(self) -> str:
        return "a file has changed since it was opened: open it again"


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

    def read(self, array: FileArray, box: Box, out: np.ndarray | None) -> np.ndarray:
        key = array.stamp.path, array.name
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
                self._places[key] = self._unpack(array, descriptor)
        return self._places[key].read(descriptor, box, out)

    def _unpack(self, array: FileArray, descriptor: int) -> Extents:
        with self._lock:
            place = Extents.contiguous(array.shape, array.layout.dtype, self._size)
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
    def _layouts(self) -> dict[str, Extents | _Compressed]:
        variables = {name: self.ds.variables[name] for name in self.packings if name in self.ds.variables}
        shapes = {str(name): each.shape for name, each in variables.items() if each.size and each.dtype.kind in "iuf"}
        if not IS_SUPPORTED or not shapes:
            return {}
        with self.stamp.path.open("rb") as file:
            is_classic = file.read(3) == b"CDF"
            return _classic_layouts(file, shapes) if is_classic else _hdf5_layouts(file, self.folder, shapes)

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


def _classic_layouts(file: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Extents | _Compressed]:
    layouts: dict[str, Extents | _Compressed] = {}
    for name, array in classic_arrays(file).items():
        shape = shapes.get(name)
        if shape is None:
            continue
        if array.stride:  # each record is a chunk
            offsets = array.start + array.stride * np.arange(shape[0])
            layouts[name] = Extents(shape, array.dtype, (1, *shape[1:]), offsets)
        else:
            layouts[name] = Extents.contiguous(shape, array.dtype, array.start)
    return layouts


def _hdf5_layouts(file: Any, folder: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Extents | _Compressed]:
    import h5py

    layouts = {}
    with NETCDF_LOCK, h5py.File(file) as root:
        if root.userblock_size:  # releases of HDF5 differ in whether offsets count it
            return {}
        group = root[folder or "/"]
        for name, shape in shapes.items():
            dataset = group.get(name)
            # netCDF renames a variable that has a dimension's name, and does not extend one that is never written.
            if isinstance(dataset, h5py.Dataset) and dataset.shape == shape and f"_nc4_non_coord_{name}" not in group:
                layout = _hdf5_layout(dataset)
                if layout is not None:
                    layouts[name] = layout
    return layouts


def _hdf5_layout(dataset: Any) -> Extents | _Compressed | None:
    """Return how a dataset is stored, or None if it is best left to the netCDF library."""
    from h5py import h5z

    dtype = dataset.dtype
    if dtype.kind not in "iuf" or dtype.metadata:
        return None
    properties = dataset.id.get_create_plist()
    if dataset.chunks is None:
        offset = None if properties.get_external_count() else dataset.id.get_offset()
        return None if offset is None else Extents.contiguous(dataset.shape, dtype, offset)

    counts = [math.ceil(size / chunk) for size, chunk in zip(dataset.shape, dataset.chunks)]
    if math.prod(counts) > _MOST_CHUNKS or dataset.id.get_num_chunks() != math.prod(counts):
        return None
    filters = {properties.get_filter(index)[0] for index in range(properties.get_nfilters())}
    if filters:
        is_known = filters <= {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}
        return _Compressed(dtype.newbyteorder("="), dataset.chunks) if is_known else None

    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    return Extents(dataset.shape, dtype, dataset.chunks, np.array([chunk.byte_offset for chunk in chunks]))


def as_dask(arrays: Sequence[FileArray], chunks: tuple[tuple[int, ...], ...], name: str, is_stacked: bool) -> da.Array:
    """Return one file's array as a Dask array, or with `is_stacked` those of several along a new first axis."""
    boxes = list(zip(np.ndindex(*map(len, chunks)), slices_from_chunks(chunks)))
    tasks = {}
    for (row, array), (index, box) in product(enumerate(arrays), boxes):
        key = (name, row, *index) if is_stacked else (name, *index)
        tasks[key] = Task(key, read_chunk, array, box, is_stacked, _data_producer=True)
    if is_stacked:
        chunks = ((1,) * len(arrays), *chunks)
    return da.Array(tasks, name, chunks, meta=np.empty((0,) * len(chunks), arrays[0].dtype))
