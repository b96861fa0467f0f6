"""Find where the arrays of a netCDF file lie in it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..storage.extents import Extents
from .deflate import Deflate
from .locks import NETCDF_LOCK
from .truncation import classic_arrays

MOST_CHUNKS = 2**16


class Compressed(NamedTuple):
    """A dataset of HDF5 that has filters."""

    dtype: np.dtype
    chunk_shape: tuple[int, ...]
    deflate: Deflate | None
    """None if it has filters that are left to the library."""


def classic_layouts(file: Any, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Extents | Compressed]:
    layouts: dict[str, Extents | Compressed] = {}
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


def hdf5_layouts(file: Any, folder: str, shapes: Mapping[str, tuple[int, ...]]) -> dict[str, Extents | Compressed]:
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


def _hdf5_layout(dataset: Any) -> Extents | Compressed | None:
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
    if math.prod(counts) > MOST_CHUNKS or dataset.id.get_num_chunks() != math.prod(counts):
        return None
    filters = {}
    for index in range(properties.get_nfilters()):
        code, _, settings, _ = properties.get_filter(index)
        filters[code] = settings
    if filters:
        is_known = filters.keys() <= {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32}
        return Compressed(dtype.newbyteorder("="), dataset.chunks, _deflate(dataset, filters)) if is_known else None

    chunks: list[Any] = []
    dataset.id.chunk_iter(chunks.append)
    chunks.sort(key=lambda chunk: chunk.chunk_offset)
    return Extents(dataset.shape, dtype, dataset.chunks, np.array([chunk.byte_offset for chunk in chunks]))


def _deflate(dataset: Any, filters: Mapping[int, tuple[int, ...]]) -> Deflate | None:
    """Describe a dataset's filters, which come in their order with their settings, if they are the usual ones."""
    from h5py import h5z

    is_shuffled = list(filters) == [h5z.FILTER_SHUFFLE, h5z.FILTER_DEFLATE]
    if is_shuffled and filters[h5z.FILTER_SHUFFLE] != (dataset.dtype.itemsize,):
        return None
    if not is_shuffled and list(filters) != [h5z.FILTER_DEFLATE]:
        return None
    (level,) = filters[h5z.FILTER_DEFLATE]
    return Deflate(dataset.dtype, dataset.chunks, level, is_shuffled, padding=dataset.fillvalue)
