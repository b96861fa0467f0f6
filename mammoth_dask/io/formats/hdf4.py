"""The scientific data sets of an HDF4 file, as they are stored."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ..errors import reading
from ..storage.lazy import Slices, lazy_array
from .dimensions import Stored, name_dimensions
from .hdf4_layout import plain_array
from .locks import HDF4_LOCK

_DTYPES = {3: "u1", 4: "S1", 5: "f4", 6: "f8", 20: "i1", 21: "u1", 22: "i2", 23: "u2", 24: "i4", 25: "u4"}
"""NumPy's types, by HDF4's DFNT codes."""


def contents(path: Path) -> tuple[dict[str, xr.Variable], dict[str, Any], list[str]]:
    """Return the lazy arrays and the attributes of a file, and the names of the arrays that pyhdf cannot read."""
    arrays: dict[str, Stored] = {}
    unreadable = []
    with _open(str(path)) as file:
        attrs = _attributes(file)
        for index in range(file.info()[0]):
            with _select(file, index) as sds:
                name = sds.info()[0]
                if not _is_readable(sds):
                    unreadable.append(name)
                elif not sds.iscoordvar() or _is_usable_scale(sds):
                    if name in arrays:
                        name = f"{name}_{index}"
                    arrays[name] = _describe(str(path), index, sds)

    for array in arrays.values():
        for axis, dim in enumerate(array.dims):
            # The library makes up a new name for every unnamed axis, even where two arrays lie on one grid.
            if re.fullmatch(r"fakeDim\d+", str(dim)) and dim not in arrays:
                array.dims[axis] = None
    return name_dimensions(arrays, "fakeDim"), attrs, unreadable


@contextmanager
def _open(path: str) -> Iterator[Any]:
    from pyhdf.SD import SD

    # Opening is cheap, and a handle that stayed open would keep serving a file that has been replaced.
    with HDF4_LOCK:
        file = SD(path)
        try:
            yield file
        finally:
            file.end()


@contextmanager
def _select(file: Any, index: int) -> Iterator[Any]:
    sds = file.select(index)
    try:
        yield sds
    finally:
        sds.endaccess()  # here, under the lock, rather than whenever it is collected


def _describe(path: str, index: int, sds: Any) -> Stored:
    _, rank, lengths, code, _ = sds.info()
    shape = tuple(np.ravel(lengths).tolist())
    dtype = np.dtype(_DTYPES[code & 0xFF])  # the higher bits give the byte order
    data = lazy_array(partial(_read, path, index), shape, dtype)
    dims = [sds.dim(axis).info()[0] for axis in range(rank)]
    return Stored(data, dims, _attributes(sds))


def _is_readable(sds: Any) -> bool:
    _, rank, lengths, _, _ = sds.info()
    try:
        if np.all(lengths):
            sds.get([0] * rank, [1] * rank)
    except Exception:  # ValueError for a missing codec, HDF4Error for a type that pyhdf lacks
        return False
    return True


def _is_usable_scale(sds: Any) -> bool:
    """Tell whether a dimension's scale labels it. One that was never written reads as a repeated fill value."""
    if sds.checkempty():
        return False
    values = sds.get()
    return np.unique(values).size == values.size


def _read(path: str, index: int, key: Slices) -> np.ndarray:
    start = [item.start for item in key]
    stride = [item.step for item in key]
    count = [len(range(item.start, item.stop, item.step)) for item in key]
    with reading(path):
        with _open(path) as file, _select(file, index) as sds:
            _, _, lengths, code, _ = sds.info()
            stored = None
            if code in _DTYPES:  # big-endian, as nearly all files are
                stored = plain_array(path, sds.ref(), lengths, ">" + _DTYPES[code])
            if stored is None:
                return sds.get(start, count, stride)
        return np.array(stored[key], _DTYPES[code])


def _attributes(owner: Any) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    for name, (value, _, code, _) in owner.attributes(full=1).items():
        if isinstance(value, str):
            attrs[name] = value.replace("\0", "").rstrip()
        else:
            attrs[name] = np.array(value).astype(_DTYPES[code & 0xFF])[()]
    return attrs
