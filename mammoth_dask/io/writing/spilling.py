"""Compute a large state once into a file without a name, from which it is then read lazily as often as is needed."""

from __future__ import annotations

import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from ...dask_tools.windows import Box, WindowReader
from ..states.arrays import as_dask
from ..storage.extents import IS_SUPPORTED, Extents
from ..storage.placing import naming_a_full_disk
from .staging import compute, is_on_threads

_SMALL_STATE = 2**25
_SMALL_VARIABLE = 2**18


class _File:
    """It is closed, and so deleted, with the last array that reads it."""

    def __init__(self, folder: Path) -> None:
        self.opened = tempfile.TemporaryFile(prefix="mammoth-", dir=folder)  # noqa: SIM115

    def __del__(self) -> None:
        if hasattr(self, "opened"):
            self.opened.close()


@dataclass(frozen=True, eq=False, repr=False)
class _Spilled(WindowReader):
    file: _File
    shape: tuple[int, ...]
    dtype: np.dtype
    layout: Extents

    def __setitem__(self, box: Box, values: np.ndarray) -> None:
        if values.size:
            self.layout.write(self.file.opened.fileno(), box, values)

    def read_into(self, box: Box, out: np.ndarray) -> None:
        if out.size:
            self.layout.read(self.file.opened.fileno(), box, out)

    def __dask_tokenize__(self) -> str:
        return uuid.uuid4().hex


def is_worth_spilling(ds: xr.Dataset) -> bool:
    """Tell whether a state is large, and is computed in this process."""
    return IS_SUPPORTED and is_on_threads() and ds.nbytes > _SMALL_STATE


def with_small_loaded(ds: xr.Dataset) -> xr.Dataset:
    """Return a copy in which only the large arrays of numbers are still lazy."""
    ds = ds.copy()
    _load_small(ds, alongside=[])
    return ds


def spilled(ds: xr.Dataset, folder: Path) -> xr.Dataset:
    """Compute a state in one pass: its large arrays of numbers into a file in `folder`, and the rest into memory."""
    ds = ds.copy()
    large = [variable for variable in ds.variables.values() if _stays_lazy(variable)]
    folder.mkdir(parents=True, exist_ok=True)
    file = _File(folder)
    places: list[Any] = []
    size = 0
    for variable in large:
        layout = Extents.contiguous(variable.shape, variable.dtype, size)
        places.append(_Spilled(file, variable.shape, variable.dtype, layout))
        size += variable.nbytes

    arrays = [variable.data for variable in large]
    with naming_a_full_disk(folder, f"the state in {folder}"):
        _load_small(ds, alongside=[da.store(arrays, places, lock=False, compute=False)] if large else [])
    for variable, place in zip(large, places):
        variable.data = as_dask([place], variable.data.chunks, f"spilled-{uuid.uuid4().hex}", is_stacked=False)
    return ds


def _stays_lazy(variable: xr.Variable) -> bool:
    is_plain = variable.dtype.kind in "iuf" and variable.dtype.isnative
    return variable.chunks is not None and is_plain and variable.nbytes > _SMALL_VARIABLE


def _load_small(ds: xr.Dataset, alongside: list[object]) -> None:
    small = [each for each in ds.variables.values() if each.chunks is not None and not _stays_lazy(each)]
    for variable, values in zip(small, compute(*(each.data for each in small), *alongside)):
        variable.data = np.asarray(values, variable.dtype)
