"""Replace deflated variables in a member's draft. Only storing the packed chunks needs the library and its lock."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from ...dask_tools.windows import Box
from ..formats.layouts import Compressed
from ..formats.locks import NETCDF_LOCK
from .in_place import stored_numbers
from .templates import Place, Stored


def can_repack(variable: xr.Variable, stored: Stored | None) -> bool:
    """Tell whether a variable, whose first dimension is the members', can be packed for a template's array."""
    if stored is None or variable.dtype.kind not in "iuf" or not stored.fits(variable):
        return False
    return isinstance(stored.array.layout, Compressed) and stored.array.layout.deflate is not None


def repack(draft: Path, shown: str, values: Iterable[tuple[Place, Stored, np.ndarray]]) -> Sequence[Place]:
    """Give new values to variables in the copy of a template. Return those whose checksums have become untrue."""
    stale = []
    with _opened(draft) as file:
        for place, stored, new in values:
            what = f"{shown}: {place.name!r}"
            has_changed = _repack(file, stored, new.reshape(stored.array.shape), what)
            if has_changed and stored.has_checksum:
                stale.append(place)
    return stale


def _repack(file: Any, stored: Stored, new: np.ndarray, what: str) -> bool:
    array = stored.array
    assert isinstance(array.layout, Compressed) and array.layout.deflate
    deflate = array.layout.deflate

    # Once the first chunks show that it has changed, the others need not be unpacked to compare them.
    has_changed = False
    for box in _first_and_rest(array.shape, deflate.chunk_shape):
        numbers, differs = stored_numbers(new[box], stored, box, what, must_compare=not has_changed)
        if not differs:
            continue
        has_changed = True
        chunks = [(corner, deflate.packed(numbers[place])) for corner, place in deflate.chunks_in(box)]
        with NETCDF_LOCK:
            dataset = file[array.name]
            for corner, packed in chunks:
                dataset.id.write_direct_chunk(corner, packed)
    return has_changed


def _first_and_rest(shape: tuple[int, ...], chunk_shape: tuple[int, ...]) -> list[Box]:
    """Cut an array in two after its first layer of chunks, unless it has only one chunk."""
    whole = tuple(slice(0, size) for size in shape)
    for axis, (size, chunk) in enumerate(zip(shape, chunk_shape)):
        if chunk < size:
            return [(*whole[:axis], part, *whole[axis + 1 :]) for part in (slice(0, chunk), slice(chunk, size))]
    return [whole]


@contextmanager
def _opened(draft: Path) -> Iterator[Any]:
    import h5py

    with NETCDF_LOCK:
        file = h5py.File(draft, "r+", rdcc_nbytes=0)
    try:
        yield file
    finally:
        with NETCDF_LOCK:
            file.close()
