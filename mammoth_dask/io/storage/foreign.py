"""Stamp the inputs that xarray itself has opened, before a result is written over them.

`open_state` stamps what it opens. A result may as well be computed from `xarray.open_zarr` or `open_mfdataset`, whose
arrays would go on to read the result in place of the input.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from .lazy import lazy_array
from .locations import Location, resolved
from .stamps import FileStamp, Stamp, array_stamp, read_stamped

_LAYER = "original-open_dataset"


def stamp_inputs(ds: xr.Dataset, targets: Sequence[Location]) -> None:
    """Make the Dask arrays that xarray reads from any of the targets refuse to read what replaces it."""
    paths = {resolved(target) for target in targets if isinstance(target, Path) and target.exists()}
    for adapter in _adapters(ds) if paths else ():
        found = _source_of(adapter, paths)
        if found:
            path, stamp = found
            variable = xr.Variable([f"axis{axis}" for axis in range(adapter.ndim)], adapter.array)
            adapter.array = lazy_array(partial(read_stamped, variable, str(path), stamp), adapter.shape, adapter.dtype)


def _adapters(ds: xr.Dataset) -> Iterator[Any]:
    """Yield the objects through which the tasks of a dataset read what xarray has opened."""
    for name, layer in getattr(ds.__dask_graph__(), "layers", {}).items():
        if name.startswith(_LAYER) and hasattr(layer.get(name), "array"):
            yield layer[name]


def backend_of(adapter: Any) -> Any:
    """Return the array of xarray's that reads the stored numbers."""
    backend = adapter
    while hasattr(backend, "array"):  # each step of xarray's decoding wraps the one before
        backend = backend.array
    return backend


def _source_of(adapter: Any, paths: set[Location]) -> tuple[Path, Stamp] | None:
    """Return the file or store that an adapter reads, with its stamp, if it is one of these."""
    backend = backend_of(adapter)
    zarr_array = getattr(backend, "_array", None)
    root = getattr(getattr(zarr_array, "store", None), "root", None)
    if zarr_array is not None and isinstance(root, Path) and root.resolve() in paths:
        return root, array_stamp(root.resolve(), zarr_array.path)

    store = getattr(backend, "datastore", None)
    name = getattr(store, "_filename", None)
    if store is not None and isinstance(name, str) and Path(name).resolve() in paths:
        handles = (store.ds,) if hasattr(store.ds, "isopen") else ()
        return Path(name), replace(FileStamp.of(Path(name).absolute()), handles=handles)
    return None
