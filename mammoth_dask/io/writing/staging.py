"""Let workers compute a dataset into scratch files, for one process to write as netCDF.

Workers that write into one netCDF file need a lock across the cluster. xarray's can deadlock, and a worker lost in
the middle of a write would leave the file corrupt. A scratch file for each chunk needs no lock and can be redone.
"""

from __future__ import annotations

import io
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import xarray as xr

from ..storage.locations import Location, Remote


@contextmanager
def scratch_in(folder: Location) -> Iterator[Location]:
    """Yield a new hidden folder within `folder`, and delete it afterwards."""
    if isinstance(folder, Path):
        with tempfile.TemporaryDirectory(".partial", ".mammoth-", folder, ignore_cleanup_errors=True) as scratch:
            yield Path(scratch)
        return
    prefix = folder / f".mammoth-{uuid.uuid4().hex}.partial"
    try:
        yield prefix
    finally:
        with suppress(OSError):
            prefix.delete(prefix.files())


def stage(ds: xr.Dataset, folder: Location) -> xr.Dataset:
    """Compute `ds` on the active scheduler. The result reads each chunk from `folder`, a local one only once."""
    if isinstance(folder, Path):
        folder.mkdir()
    staged = ds.copy()
    saves = []
    for number, variable in enumerate(staged.variables.values()):
        if variable.chunks:
            data = variable.data
            one_each = tuple((1,) * count for count in data.numblocks)
            saves.append(data.map_blocks(_save, folder, number, chunks=one_each, meta=np.empty((0,) * data.ndim, bool)))
            variable.data = da.map_blocks(_take, folder, number, chunks=data.chunks, meta=data._meta)
    dask.compute(*saves)
    return staged


def _save(chunk: np.ndarray, folder: Location, number: int, block_id: tuple[int, ...] = ()) -> np.ndarray:
    file = folder / _name(number, block_id)
    if isinstance(file, Remote):
        np.save(buffer := io.BytesIO(), chunk)
        file.write_bytes(buffer.getvalue())
    else:
        # Under another name first: a worker that was given up for lost may still be writing this chunk.
        np.save(draft := file.with_name(f"{uuid.uuid4().hex}.npy"), chunk)
        draft.replace(file)
    return np.ones((1,) * chunk.ndim, bool)


def _take(folder: Location, number: int, block_id: tuple[int, ...] = ()) -> np.ndarray:
    file = folder / _name(number, block_id)
    if isinstance(file, Remote):
        return np.load(io.BytesIO(file.read_bytes()))
    chunk = np.load(file)
    file.unlink()  # the netCDF file grows on the same disk
    return chunk


def _name(number: int, block_id: tuple[int, ...]) -> str:
    return ".".join(map(str, (number, *block_id, "npy")))
