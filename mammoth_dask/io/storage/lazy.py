"""Arrays that read only the slice that is asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import xarray as xr
from xarray.backends import BackendArray
from xarray.core import indexing

Slices = tuple[slice, ...]


def lazy_array(read: Callable[[Slices], np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> Any:
    """Return an array that calls `read` with one forward, non-empty slice for each axis.

    `read` is sent to workers, so it must hold no open file.
    """
    return indexing.LazilyIndexedArray(_SlicedArray(read, shape, dtype))


def with_reads(ds: xr.Dataset, reader: Callable[[Hashable], Callable[[Slices], np.ndarray]]) -> xr.Dataset:
    """Return a copy in which each variable but the indexes is read by the function ``reader(name)``."""
    result = ds.copy()
    for name, variable in result.variables.items():
        if name not in result.xindexes:
            variable.data = lazy_array(reader(name), variable.shape, variable.dtype)
    return result


class _SlicedArray(BackendArray):
    def __init__(self, read: Callable[[Slices], np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.read = read
        self.shape = shape
        self.dtype = dtype

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        return indexing.explicit_indexing_adapter(key, self.shape, indexing.IndexingSupport.BASIC, self._get)

    def _get(self, key: tuple[int | slice, ...]) -> np.ndarray:
        picked = [range(length)[item] for length, item in zip(self.shape, key)]
        shape = tuple(len(item) for item in picked if isinstance(item, range))
        if 0 in shape:
            return np.empty(shape, self.dtype)
        spans = [item if isinstance(item, range) else range(item, item + 1) for item in picked]
        values = self.read(tuple(slice(span.start, span.stop, span.step) for span in spans))
        return np.asarray(values, self.dtype).reshape(shape)
