"""Compute the state after each step. A large one waits on the disk, so that memory has only one copy at a time."""

import tempfile
import uuid
from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr
from dask.task_spec import DataNode

from ....io.writing.spilling import is_worth_spilling, spilled
from ....io.writing.staging import is_on_threads

_LARGE = 2**24
"""The bytes from which a copy of a variable is worth avoiding."""
_CHUNKS = 48
"""With so many chunks, those that are being worked on are a small part of the whole."""
_SMALLEST = 2**22


def _with_data(ds: xr.Dataset, data: Mapping[Hashable, Any]) -> xr.Dataset:
    ds = ds.copy()
    for name, values in data.items():
        ds.variables[name].data = values
    return ds


def _lazy(ds: xr.Dataset) -> dict[Hashable, da.Array]:
    return {name: values.data for name, values in ds.variables.items() if values.chunks is not None}


def viewed(ds: xr.Dataset, cuts: Mapping[Hashable, Collection[Hashable]]) -> xr.Dataset:
    """Present the large arrays as Dask's, each in small chunks along the dimensions that `cuts` has for it.

    A call would otherwise copy them whole, lest they change before its result is computed.
    """
    if not is_on_threads():
        return ds
    views = {}
    for name in ds.data_vars:
        values = ds.variables[name]
        if values.nbytes >= _LARGE and values._in_memory and values.dtype.kind == "f":
            chunks = tuple("auto" if dim in cuts[name] else -1 for dim in values.dims)
            views[name] = _view(values.values, chunks)
    return _with_data(ds, views)


def _view(values: np.ndarray, chunks: tuple[str | int, ...]) -> da.Array:
    """Return an array whose chunks are read-only views. Dask's own slices would be copies."""
    array = values.view()
    array.flags.writeable = False
    sizes = da.core.normalize_chunks(chunks, array.shape, max(array.nbytes // _CHUNKS, _SMALLEST), array.dtype)
    layer = f"view-{uuid.uuid4().hex}"
    nodes = {}
    for index, box in zip(np.ndindex(*map(len, sizes)), da.core.slices_from_chunks(sizes)):
        nodes[(layer, *index)] = DataNode((layer, *index), array[box])
    return da.Array(nodes, layer, sizes, dtype=array.dtype)


def without_views(result: xr.Dataset, viewed: xr.Dataset, ds: xr.Dataset) -> xr.Dataset:
    """Give back their own arrays to the variables that the step has not changed."""
    views = _lazy(viewed)
    unchanged = [name for name, array in _lazy(result).items() if array is views.get(name)]
    return _with_data(result, {name: ds.variables[name].data for name in unchanged})


def held(result: xr.Dataset, before: xr.Dataset, first: xr.Dataset) -> xr.Dataset:
    """Compute what a step has changed. On a cluster, what was lazy in the `first` state stays on the workers."""
    old = _lazy(before)
    changed = {name: array for name, array in _lazy(result).items() if array is not old.get(name)}
    alone = xr.Dataset({name: (result.variables[name].dims, array) for name, array in changed.items()})
    if is_worth_spilling(alone):
        folder = Path(dask.config.get("temporary-directory", None) or tempfile.gettempdir())
        return _with_data(result, {name: values.data for name, values in spilled(alone, folder).variables.items()})
    if changed.keys().isdisjoint(_lazy(first)):
        return _with_data(result, _computed(changed))
    (persisted,) = dask.persist(changed)
    were_in_memory = {name: array for name, array in persisted.items() if name not in _lazy(first)}
    return _with_data(result, persisted | _computed(were_in_memory))


def chunked_like(ds: xr.Dataset, first: xr.Dataset) -> xr.Dataset:
    """Return the state in the chunks of the first, on which the model may rely."""
    changed = {}
    for name, old in _lazy(first).items():
        new = da.asarray(ds.variables[name].data)
        if new.name != old.name:
            changed[name] = new.rechunk(old.chunks)
    (persisted,) = dask.persist(changed)  # the model may send them to other processes, which cannot read our file
    return _with_data(ds, persisted)


def lent(ds: xr.Dataset, first: xr.Dataset) -> xr.Dataset:
    """Return a copy that the model may change. What was in memory in the `first` state is so again."""
    on_disk = {name: array for name, array in _lazy(ds).items() if name not in _lazy(first)}
    return _with_data(ds.copy(deep=True), _computed(on_disk))


def in_memory(ds: xr.Dataset) -> xr.Dataset:
    return _with_data(ds, _computed(_lazy(ds))).compute()


def _computed(arrays: Mapping[Hashable, da.Array]) -> dict[Hashable, np.ndarray]:
    """Compute some arrays. A large one's chunks go straight to their places: Dask would first hold them all."""
    targets = {}
    tasks = dict(arrays)
    for name, array in arrays.items():
        if array.nbytes >= _LARGE and array.npartitions > 1 and is_on_threads():
            targets[name] = np.empty(array.shape, array.dtype)
            writer = _Writer(targets[name], uuid.uuid4().hex)
            meta = np.empty((0,) * array.ndim, bool)
            tasks[name] = array.map_blocks(writer, chunks=(1,) * array.ndim, meta=meta)
    (results,) = dask.compute(tasks)
    return results | targets  # type: ignore[no-any-return]


@dataclass(frozen=True)
class _Writer:
    target: np.ndarray
    token: str

    def __call__(self, chunk: np.ndarray, block_info: Any = None) -> np.ndarray:
        self.target[tuple(slice(*ends) for ends in block_info[0]["array-location"])] = chunk
        return np.ones((1,) * chunk.ndim, bool)

    def __dask_tokenize__(self) -> str:
        return self.token
