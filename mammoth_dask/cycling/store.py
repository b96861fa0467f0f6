"""A Zarr store that gains one analysis at a time along the dimension `cycle`, whole or not at all.

A new cycle's chunks are put beyond the end of each array, where no reader looks. Replacing the root's `zarr.json`,
which holds all consolidated metadata, commits it. The arrays' own `zarr.json` follow. If that is cut short, the next
start repairs them.

This module defines what a store holds. `commits.py` does the writing, on a disk or at a URL.
"""

import json
import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from ..io.formats.netcdf import zarr_source
from ..io.storage.locations import PathLike, Remote, StorageOptions, files_below, locate
from ..io.storage.zarr_metadata import Metadata, arrays_in, chunk_indices, chunk_key, chunk_shape, read_metadata
from . import times
from .commits import LocalCommits, RemoteCommits

FORMAT = 1
CYCLE = "cycle"
_ABOUT = "mammoth_cycle"
_DIGEST = "observations_digest"
_LABELS = "_by_cycle"
_WHOLE = "whole_from"
"""The first cycle from which every chunk was written, even one that holds only the fill value."""
_LARGEST_CHUNK = 2**28


class Store:
    """The analyses of one run of `cycle`, in a folder or at a URL."""

    def __init__(self, path: PathLike | Remote, storage_options: StorageOptions = None) -> None:
        location = locate(path, storage_options)
        self.path = location.resolve() if isinstance(location, Path) else location
        self._commits = LocalCommits(self.path) if isinstance(self.path, Path) else RemoteCommits(self.path)

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep other runs out, and refuse a store that one of them holds."""
        if isinstance(self.path, Remote):
            self.path.check_writable()
            self.about()  # a claim must not be put among another program's objects
        with self._commits.held():
            yield

    def about(self) -> dict[str, Any] | None:
        """Return what the store says of its set-up, or None if there is no store yet."""
        if self._commits.is_vacant():
            return None
        about = None
        with suppress(NotADirectoryError, ValueError, KeyError):
            about = json.loads(read_metadata(self.path)["attributes"][_ABOUT])
        if about is None:
            raise ValueError(f"{self.path} exists, and is no store of md.cycle: give another path")
        if about["format"] > FORMAT:
            raise ValueError(f"the store {self.path} has format {about['format']}: upgrade mammoth_dask to resume it")
        return dict(about)

    def is_from_first_release(self, cycle: int) -> bool:
        """Tell whether version 0.1.0 wrote a cycle."""
        return bool(cycle < (self.about() or {}).get(_WHOLE, math.inf))

    def _open(self) -> xr.Dataset:
        return xr.open_zarr(zarr_source(self.path), mask_and_scale=False, decode_times=False, consolidated=True)

    def digests(self) -> np.ndarray:
        """Return the digest of the observations of each finished cycle."""
        return self._open()[_DIGEST].values

    def check(self, cycle: int, first: xr.Dataset, and_earlier: bool = False) -> None:
        """Refuse a cycle that lacks a chunk, which Zarr would read as the fill value. `first` is the first state."""
        whole_from = (self.about() or {}).get(_WHOLE, math.inf)
        present = set(files_below(self.path))
        for name, array in arrays_in(read_metadata(self.path)).items():
            is_along = _is_along_cycles(array)
            numbers = range(0 if and_earlier else cycle, cycle + 1) if is_along else [0]
            for number in numbers:
                start = (number,) if is_along else ()
                keys = (chunk_key(name, start + index) for index in chunk_indices(array, len(start)))
                lost = next((key for key in keys if key not in present), None)
                # Version 0.1.0 left out chunks of NaN, which a variable that began without NaN cannot have.
                if lost and (number >= whole_from or (is_along and _has_no_nan(first, name))):
                    raise ValueError(
                        f"the store {self.path} has lost the chunk {lost} of {name!r}, in cycle "
                        f"{number if is_along else cycle}: restore that file from a copy, or use another store"
                    )

    def analysis(self, cycle: int) -> xr.Dataset:
        """Return one cycle's analysis, lazily."""
        ds = self._open().drop_vars(_DIGEST).isel({CYCLE: cycle})
        about = json.loads(ds.attrs.pop(_ABOUT))
        ds = ds.assign_coords({name: ds[name + _LABELS].variable.compute() for name in about["moving"]})
        variables = {name: times.decode(ds.variables[name]) for name in about["data"]}
        coordinates = {name: times.decode(ds.variables[name]) for name in about["coords"]}
        return xr.Dataset(variables, coordinates, ds.attrs).drop_encoding()

    def commit(self, ds: xr.Dataset, cycle: int, digest: int, setup: dict[str, str]) -> None:
        """Add an analysis. `digest` stands for its observations, and `setup` for the first state and the functions."""
        stored = arrays_in(read_metadata(self.path)) if cycle else {}
        fixed = [name for name, array in stored.items() if not _is_along_cycles(array)]
        with self._commits.draft(cycle, fixed) as draft:
            self._stage(ds, cycle, digest, setup, stored, draft)
            root = self._commits.root_of(draft)
            if cycle:
                self._check_alike(arrays_in(root), stored, cycle, draft)
            growing = [name for name, array in arrays_in(root).items() if _is_along_cycles(array)]
            for name in growing:
                arrays_in(root)[name]["shape"][0] = cycle + 1
            self._commits.publish(root, cycle, growing)

    def repair_metadata(self) -> None:
        """Make each array's own metadata agree with what is committed."""
        self._commits.repair_metadata()

    def _stage(
        self, ds: xr.Dataset, cycle: int, digest: int, setup: dict[str, str], stored: dict[str, Metadata], draft: Any
    ) -> None:
        """Write the analysis into `draft`, as a store of one cycle. `stored` describes the arrays so far."""
        if CYCLE in ds.variables or CYCLE in ds.dims:
            raise ValueError(f"the state has its own {CYCLE!r}, a name that the store needs: rename it")
        moving = [str(name) for name in ds.indexes if ds[name].size == 1]  # such as a time that the forecast advances
        about = {"format": FORMAT, **setup, "data": list(ds.data_vars), "coords": list(ds.coords), "moving": moving}
        about[_WHOLE] = (self.about() or {}).get(_WHOLE, cycle)
        variables = {_DIGEST: xr.Variable(CYCLE, [np.uint64(digest)])}
        for key, values in ds.variables.items():
            name = f"{key}{_LABELS}" if key in moving else str(key)
            values = values.to_base_variable()
            if key in moving or key not in ds.indexes:
                values = values.set_dims((CYCLE, *values.dims))
            variables[name] = _exact(values, stored.get(name))
        coordinates = {name: variables.pop(name) for name in map(str, ds.coords) if name in variables}
        staged = xr.Dataset(variables, coordinates, ds.attrs | {_ABOUT: json.dumps(about)})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(Consolidated metadata|Zarr V3 specification)")
            staged.to_zarr(draft, zarr_format=3, consolidated=True, write_empty_chunks=True)

    def _check_alike(self, new: dict[str, Metadata], stored: dict[str, Metadata], cycle: int, draft: Any) -> None:
        for name in new.keys() | stored.keys():
            is_alike = _form(new.get(name)) == _form(stored.get(name))
            if is_alike and not _is_along_cycles(new[name]):
                is_alike = _labels(draft, name) == _labels(zarr_source(self.path), name)
            if not is_alike:
                raise ValueError(
                    f"{name!r} in cycle {cycle} differs from the store's in its presence, shape, type or labels. "
                    f"A store needs the same variables and grid in every cycle; finished cycles are kept"
                )


def _is_along_cycles(array: Metadata) -> bool:
    return (array.get("dimension_names") or [])[:1] == [CYCLE]


def _has_no_nan(ds: xr.Dataset, name: str) -> bool:
    return name in ds and ds[name].dtype.kind == "f" and bool(ds[name].notnull().all())


def _exact(values: xr.Variable, stored: Metadata | None) -> xr.Variable:
    """Encode a variable as in the first cycle, and with no packing, so that a resumed run starts from the same bits."""
    own = [max(sizes) for sizes in values.chunks] if values.chunks else [max(size, 1) for size in values.shape]
    chunks = chunk_shape(stored) if stored else _bounded(own, values.dtype.itemsize)
    fits = len(chunks) == values.ndim
    values = values.chunk(dict(zip(values.dims, chunks))) if values.chunks and fits else values.copy(deep=False)
    values.encoding = {"chunks": tuple(chunks)} if fits else {}
    if values.dtype.kind == "f" and "_FillValue" not in values.attrs:
        values.encoding["_FillValue"] = None
    return times.encode(values, stored) if times.is_time(values) else values


def _bounded(chunks: list[int], itemsize: int) -> list[int]:
    """Halve the longest side of a chunk until it has at most `_LARGEST_CHUNK` bytes."""
    while np.prod(chunks) * itemsize > _LARGEST_CHUNK:
        longest = int(np.argmax(chunks))
        chunks[longest] = -(-chunks[longest] // 2)
    return chunks


def _form(array: Metadata | None) -> Any:
    """Return what every cycle must share for its chunks to be read by the same metadata."""
    if array is None:
        return None
    coding = [array["attributes"].get(key) for key in ("units", "calendar")]
    storage = [array.get(key) for key in ("data_type", "dimension_names", "chunk_grid", "codecs")]
    return array["shape"][1:], coding, storage


def _labels(store: Any, name: str) -> Any:
    return zarr.open_array(store, path=name, mode="r")[...].tolist()  # type: ignore[union-attr]
