"""Write a dataset as a netCDF-4 file.

xarray lays the file out and encodes the values. Each chunk of a lazy variable that is stored uncompressed is then
written straight to its place, with no lock. The others go through the netCDF library, in this process.
"""

from __future__ import annotations

import math
import os
import unicodedata
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.array.core import slices_from_chunks
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from ...dask_tools.sealed import Sealed
from ...dask_tools.windows import Box
from ..formats.layouts import MOST_CHUNKS, hdf5_layouts
from ..formats.locks import NETCDF_LOCK
from ..storage.extents import IS_SUPPORTED, Extents
from ..storage.flushing import flushing_behind
from ..storage.locations import Location
from .in_place import shares_one_cache
from .staging import compute, compute_on_threads, is_on_threads, staged_copies

_FILTERS = ("zlib", "szip", "zstd", "bzip2", "blosc", "compression", "fletcher32")
_ROUNDINGS = ("least_significant_digit", "significant_digits")
_WAS_ROUNDED = "_Quantize"
"""So begins the library's note on old values. It would round new ones by it, but only once the file is opened again."""
_CACHE_BYTES = 2**24
"""The library keeps so much of a variable's chunks, and can finish them in any order."""
_CHUNK_BYTES = 2**20


class _Lazy(NamedTuple):
    """A variable that is not written yet: its encoded values, and xarray's array that writes into the file."""

    values: da.Array
    target: Any


class _Writer:
    """What xarray hands each encoded variable to."""

    def __init__(self) -> None:
        self.lazy: dict[str, _Lazy] = {}

    def add(self, source: Any, target: Any, region: None = None) -> None:
        if isinstance(source, da.Array):
            self.lazy[target.variable_name] = _Lazy(source, target)
        else:
            target[...] = source


def write_netcdf(ds: xr.Dataset, file: Path, scratch: Location, group: str | None) -> None:
    """Write `ds`, which may change. Workers that cannot write in place hand over chunks through `scratch`."""
    for variable in ds.variables.values():
        _fit_chunks(variable)
        variable.attrs = {key: value for key, value in variable.attrs.items() if not key.startswith(_WAS_ROUNDED)}
        if variable.chunks is None:  # xarray could not read it from a file while we hold the lock
            variable.load()
    is_reachable = IS_SUPPORTED and (is_on_threads() or (isinstance(scratch, Path) and shares_one_cache()))

    plain_names = {name for name, variable in ds.variables.items() if is_reachable and _is_plain(variable)}

    writer = _Writer()
    with NETCDF_LOCK:
        store = xr.backends.NetCDF4DataStore.open(str(file), mode="w", group=group, lock=NETCDF_LOCK)
    try:
        unlimited_dims = ds.encoding["unlimited_dims"]
        with NETCDF_LOCK:  # xarray defines variables without it, which crashes if another thread is in the library
            if not unlimited_dims:  # every cell will be written, and no later record can bring unwritten ones
                store.ds.set_fill_off()
            ds.dump_to_store(store, writer=writer, unlimited_dims=unlimited_dims)
        plain = {name: each for name, each in writer.lazy.items() if name in plain_names}
        for each in plain.values():
            _allocate(each)
        store.close()  # it opens again if it is written to
        for each in writer.lazy.values():  # and then knows names only as the library has stored them
            each.target.variable_name = unicodedata.normalize("NFC", each.target.variable_name)

        places = _places(file, group, plain)
        others = [each for name, each in writer.lazy.items() if name not in places]
        writes = [_window_writes(file, places, writer.lazy)] if places else []
        with flushing_behind([file] if places and isinstance(scratch, Path) else []):
            _compute(writes, others, scratch)
    finally:
        store.close()


def _is_plain(variable: xr.Variable) -> bool:
    """Tell whether the library would store a variable's encoded values as they are."""
    is_rounded = any(variable.encoding.get(key) is not None for key in _ROUNDINGS)
    if is_rounded or _is_filtered(variable) or _is_enumerated(variable):
        return False
    return bool(variable.size and variable.dtype.kind in "biuf")


def _is_enumerated(variable: xr.Variable) -> bool:
    """Tell whether only named numbers may be stored, which the library checks."""
    dtypes = variable.dtype, variable.encoding.get("dtype")
    return any("enum" in (getattr(dtype, "metadata", None) or ()) for dtype in dtypes)


def _is_filtered(variable: xr.Variable) -> bool:
    return any(map(variable.encoding.get, _FILTERS))


def _fit_chunks(variable: xr.Variable) -> None:
    """Give a large compressed variable stored chunks that no Dask chunk cuts, or each would be packed many times."""
    if variable.chunks is None or not _is_filtered(variable) or variable.nbytes <= _CACHE_BYTES:
        return
    encoding = variable.encoding
    common = [math.gcd(*sizes[:-1]) or sum(sizes) for sizes in variable.chunks]
    declared = encoding.get("chunksizes")
    if declared and encoding.get("original_shape", variable.shape) == variable.shape:
        is_cut = [len(sizes) > 1 and size % own for sizes, size, own in zip(variable.chunks, common, declared)]
        if not any(is_cut):
            return

    for axis in range(len(common)):
        fitting = _CHUNK_BYTES // (math.prod(common[axis + 1 :]) * variable.dtype.itemsize)
        sizes = range(min(common[axis], max(fitting, 1)), 0, -1)
        common[axis] = next(size for size in sizes if len(variable.chunks[axis]) == 1 or common[axis] % size == 0)
    if variable.size / math.prod(common) <= MOST_CHUNKS or math.prod(common) >= _CHUNK_BYTES / 64:
        encoding.pop("original_shape", None)
        encoding["chunksizes"] = tuple(common)


def _allocate(lazy: _Lazy) -> None:
    """Make the library set aside all of a variable's room, by writing one value into each of its chunks."""
    shape = lazy.values.shape
    with NETCDF_LOCK:
        variable = lazy.target.get_array(needs_lock=False)
        chunks = variable.chunking()
        if chunks == "contiguous":
            chunks = shape
        counts = [math.ceil(size / chunk) for size, chunk in zip(shape, chunks)]
        if math.prod(counts) > MOST_CHUNKS:
            return
        variable.set_var_chunk_cache(size=0)  # or it would write each chunk whole
        variable[tuple(size - 1 for size in shape)] = 0  # this extends an unlimited dimension
        variable[tuple(slice(0, size, chunk) for size, chunk in zip(shape, chunks))] = np.zeros(counts, variable.dtype)


def _places(file: Path, group: str | None, plain: Mapping[str, _Lazy]) -> dict[str, Extents]:
    if not plain:
        return {}
    with file.open("rb") as opened:
        layouts = hdf5_layouts(opened, group or "/", {name: each.values.shape for name, each in plain.items()})
    return {name: layout for name, layout in layouts.items() if isinstance(layout, Extents)}


def _window_writes(file: Path, places: Mapping[str, Extents], lazy: Mapping[str, _Lazy]) -> da.Array:
    """Return the tasks that write each chunk into the file, all as one array."""
    layer_name = f"write-{uuid.uuid4().hex}"
    tasks: dict[Any, Task] = {}
    for name, place in places.items():
        array = lazy[name].values
        sealed = Sealed(place)
        for index, box in zip(np.ndindex(array.numblocks), slices_from_chunks(array.chunks)):
            key = (layer_name, len(tasks))
            tasks[key] = Task(key, _write_chunk, TaskRef((array.name, *index)), box, str(file.absolute()), sealed)
    arrays: list[Any] = [lazy[name].values for name in places]
    graph = HighLevelGraph.from_collections(layer_name, tasks, dependencies=arrays)
    return da.Array(graph, layer_name, ((1,) * len(tasks),), meta=np.empty(0, bool))


def _write_chunk(chunk: np.ndarray, box: Box, file: str, place: Sealed) -> np.ndarray:
    if chunk.size:
        descriptor = os.open(file, os.O_WRONLY)
        try:
            place.contents.write(descriptor, box, chunk)
        finally:
            os.close(descriptor)
    return np.ones(1, bool)


def _compute(writes: list[da.Array], others: list[_Lazy], scratch: Location) -> None:
    """Compute the dataset once: the `writes` of windows, and the variables that go through the library."""
    arrays = [each.values for each in others]
    targets = [each.target for each in others]
    if not others:
        compute(*writes)
    elif is_on_threads():
        compute(*writes, da.store(arrays, targets, lock=False, compute=False))
    else:
        staged = staged_copies(arrays, scratch, alongside=writes)
        compute_on_threads(da.store(staged, targets, lock=False, compute=False))
