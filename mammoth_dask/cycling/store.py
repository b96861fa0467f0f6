"""A Zarr store that gains one analysis at a time along the dimension `cycle`, whole or not at all.

A new cycle's chunks are put beyond the end of each array, where no reader looks. Replacing the root's `zarr.json`,
which holds all consolidated metadata, commits it. The arrays' own `zarr.json` follow. If that is cut short, the next
start repairs them.

This module defines what a store holds. `commits.py` does the writing, on a disk or at a URL.
"""

import json
import math
import uuid
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from ..io.formats.netcdf import zarr_source
from ..io.storage.locations import Location, PathLike, Remote, StorageOptions, files_below, locate, resolved
from ..io.storage.zarr_metadata import Metadata, arrays_in, chunk_indices, chunk_key, chunk_shape, read_metadata
from ..io.writing.staging import compute
from ..version import __version__
from . import times
from .commits import KEPT, LocalCommits, RemoteCommits

FORMAT = 1
CYCLE = "cycle"
_ABOUT = "mammoth_cycle"
_DIGEST = "observations_digest"
_LABELS = "_by_cycle"
_WHOLE = "whole_from"
"""The first cycle from which every chunk was written, even one that holds only the fill value."""
_LARGEST_CHUNK = 2**28


@dataclass(frozen=True)
class Entry:
    """What a store keeps of a cycle, beside its analysis."""

    digest: int
    """That of its observations."""
    setup: Mapping[str, Any]
    """The hashes of the first state and of the functions."""
    has_rows: bool = True
    restarts: Sequence[Path] = ()
    """The file that an external model wrote for each member."""


class Store:
    """The analyses of one run of `cycle`, in a folder or at a URL."""

    def __init__(self, path: PathLike | Remote, storage_options: StorageOptions = None) -> None:
        self.path = resolved(locate(path, storage_options))
        self._commits = LocalCommits(self.path) if isinstance(self.path, Path) else RemoteCommits(self.path)
        self._reread: dict[str, int] = {}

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

    def is_from_another_release(self, cycle: int) -> bool:
        """Tell whether another version wrote a cycle. It may have read or analysed the same input differently."""
        about = self.about() or {}
        return bool(about.get("version") != __version__ or cycle < about["version_from"])

    def _open(self) -> xr.Dataset:
        as_stored: dict[str, Any] = {"mask_and_scale": False, "decode_times": False, "concat_characters": False}
        return xr.open_zarr(zarr_source(self.path), consolidated=True, **as_stored)

    def digests(self) -> list[int]:
        """Return the digest of the observations of each finished cycle."""
        digests = self._open()[_DIGEST].values.tolist()
        for cycle, digest in (self.about() or {}).get("reread", {}).items():
            digests[int(cycle)] = digest
        return list(digests)

    def accept(self, cycle: int, digest: int) -> None:
        """Know a finished cycle's observations by the digest that this version gives them, from the next commit on."""
        self._reread[str(cycle)] = digest

    def dimensions(self) -> dict[str, list[str]]:
        """Return the dimensions of each array, which are none at all before the first commit."""
        arrays = arrays_in(read_metadata(self.path))
        return {name: array.get("dimension_names") or [] for name, array in arrays.items()}

    def check(self, cycle: int, first: xr.Dataset, and_earlier: bool = False) -> None:
        """Refuse a cycle that lacks a chunk, which Zarr would read as the fill value. `first` is the first state."""
        whole_from = (self.about() or {}).get(_WHOLE, math.inf)
        present = set(files_below(self.path))
        cycles = range(cycle + 1) if and_earlier else [cycle]
        for name, array in arrays_in(read_metadata(self.path)).items():
            is_along = _is_along_cycles(array)
            for number in cycles if is_along else [0]:
                lost = _lost_chunk(name, array, number, present)
                if lost is None:
                    continue
                # The earliest stores left out chunks of NaN, which a variable that began without NaN cannot have.
                if number >= whole_from or (is_along and _has_no_nan(first, name)):
                    raise self._has_lost(f"the chunk {lost} of {name!r}", number if is_along else cycle)

    def _has_lost(self, what: str, cycle: int) -> ValueError:
        return ValueError(
            f"the store {self.path} has lost {what}, in cycle {cycle}: restore that file from a copy, "
            f"or use another store"
        )

    def analysis(self, cycle: int) -> xr.Dataset:
        """Return one cycle's analysis, lazily."""
        ds = self._open().drop_vars(_DIGEST).isel({CYCLE: cycle})
        about = json.loads(ds.attrs.pop(_ABOUT))
        ds = ds.assign_coords({name: ds[name + _LABELS].variable.compute() for name in about["moving"]})
        variables = {name: times.decode(ds.variables[name]) for name in about["data"]}
        coordinates = {name: times.decode(ds.variables[name]) for name in about["coords"]}
        return xr.Dataset(variables, coordinates, ds.attrs).drop_encoding()

    def restarts(self, cycle: int, count: int) -> list[Location] | None:
        """Return the files that an external model wrote in a cycle, for `count` members, or None if none are kept."""
        folder = (self.about() or {}).get("restarts", {}).get(str(cycle))
        if folder is None:
            return None
        present = files_below(self.path / KEPT / folder)
        for name in _restart_names(count):
            if name not in present:
                raise self._has_lost(f"the restart file {KEPT}/{folder}/{name}", cycle)
        return [self.path / KEPT / folder / name for name in _restart_names(count)]

    def commit(self, ds: xr.Dataset, cycle: int, entry: Entry) -> None:
        """Add an analysis."""
        stored = arrays_in(read_metadata(self.path)) if cycle else {}
        fixed = [name for name, array in stored.items() if not _is_along_cycles(array)]
        about = self._next_about(ds, cycle, entry)
        with self._commits.draft(cycle, fixed) as draft:
            self._stage(ds, cycle, entry.digest, about, stored, draft)
            root = self._commits.root_of(draft)
            arrays = arrays_in(root)
            if cycle:
                self._check_alike(arrays, stored, cycle, draft)
            if entry.restarts:
                files = dict(zip(_restart_names(len(entry.restarts)), entry.restarts))
                self._commits.add_files(draft, about["restarts"][str(cycle)], files)

            growing = [name for name, array in arrays.items() if _is_along_cycles(array)]
            for name in growing:
                arrays[name]["shape"][0] = cycle + 1
            self._commits.publish(draft, root, cycle, growing)
        if entry.restarts:
            self._remove_old_restarts(about)

    def tidy(self) -> None:
        """Finish what a kill cut short after a commit, and delete the files that it left before one."""
        self._commits.repair_metadata()
        self._remove_old_restarts(self.about() or {})

    def _remove_old_restarts(self, about: Mapping[str, Any]) -> None:
        folders = {name.partition("/")[0] for name in files_below(self.path / KEPT)}
        self._commits.remove_files(folders - {"zarr.json", *about.get("restarts", {}).values()})

    def _next_about(self, ds: xr.Dataset, cycle: int, entry: Entry) -> dict[str, Any]:
        """Return what the store will say of itself once it has this cycle."""
        before = self.about() or {}
        about = {
            "format": FORMAT,
            **entry.setup,
            "data": list(ds.data_vars),
            "coords": list(ds.coords),
            "moving": [str(name) for name in ds.indexes if ds[name].size == 1],  # such as a time that advances
            _WHOLE: before.get(_WHOLE, cycle),
            "version": __version__,
            "version_from": before["version_from"] if before.get("version") == __version__ else cycle,
            "reread": before.get("reread", {}) | self._reread,
        }
        if entry.restarts:
            about["restarts"] = _restarts_to_keep(before.get("restarts", {}), cycle, entry.has_rows)
        return about

    def _stage(
        self, ds: xr.Dataset, cycle: int, digest: int, about: dict[str, Any], stored: dict[str, Metadata], draft: Any
    ) -> None:
        """Write the analysis into `draft`, as a store of one cycle. `stored` describes the arrays so far."""
        for name in (CYCLE, KEPT):
            if name in ds.variables or name in ds.dims:
                raise ValueError(f"the state has its own {name!r}, a name that the store needs: rename it")

        variables = {_DIGEST: xr.Variable(CYCLE, [np.uint64(digest)])}
        for key, values in ds.variables.items():
            is_moving = key in about["moving"]
            name = f"{key}{_LABELS}" if is_moving else str(key)
            values = values.to_base_variable()
            if is_moving or key not in ds.indexes:
                values = values.set_dims((CYCLE, *values.dims))
            variables[name] = _exact(values, stored.get(name))

        coordinates = {name: variables.pop(name) for name in map(str, ds.coords) if name in variables}
        staged = xr.Dataset(variables, coordinates, ds.attrs | {_ABOUT: json.dumps(about)})
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*(Consolidated metadata|Zarr V3 specification)")
            compute(staged.to_zarr(draft, zarr_format=3, consolidated=True, write_empty_chunks=True, compute=False))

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


def _restart_names(count: int) -> list[str]:
    return [f"member{number}.nc" for number in range(1, count + 1)]


def _restarts_to_keep(before: dict[str, str], cycle: int, has_rows: bool) -> dict[str, str]:
    """Return the folder of each cycle whose restart files are still needed, with a new folder for this one.

    A resume starts from this cycle's. To check changed code it runs this cycle again, and the last that had any
    observations, each from the files of the cycle before it.
    """
    needed = {str(cycle - 1)}
    if not has_rows and before:
        needed.add(min(before, key=int))
    kept = {number: folder for number, folder in before.items() if number in needed}
    # A name of its own, which a stalled run that wakes up cannot write to.
    return kept | {str(cycle): f"{cycle}-{uuid.uuid4().hex[:8]}"}


def _lost_chunk(name: str, array: Metadata, cycle: int, present: set[str]) -> str | None:
    """Return the key of a chunk that an array should have in this cycle, and lacks."""
    start = (cycle,) if _is_along_cycles(array) else ()
    keys = (chunk_key(name, start + index) for index in chunk_indices(array, len(start)))
    return next((key for key in keys if key not in present), None)


def _is_along_cycles(array: Metadata) -> bool:
    return (array.get("dimension_names") or [])[:1] == [CYCLE]


def _has_no_nan(ds: xr.Dataset, name: str) -> bool:
    return name in ds and ds[name].dtype.kind == "f" and bool(ds[name].notnull().all())


def _exact(values: xr.Variable, stored: Metadata | None) -> xr.Variable:
    """Encode a variable as in the first cycle, and with no packing, so that a resumed run starts from the same bits."""
    if stored:
        chunks = chunk_shape(stored)
    elif values.chunks:
        chunks = _bounded([max(sizes) for sizes in values.chunks], values.dtype.itemsize)
    else:
        chunks = _bounded([max(size, 1) for size in values.shape], values.dtype.itemsize)

    values = values.copy(deep=False)
    values.encoding = {}
    if len(chunks) == values.ndim:  # or else the commit is refused
        if values.chunks:
            values = values.chunk(dict(zip(values.dims, chunks)))
        values.encoding = {"chunks": tuple(chunks)}
    if values.dtype.kind == "f" and "_FillValue" not in values.attrs:
        values.encoding["_FillValue"] = None
    return times.encode(values, stored) if times.is_time(values) else values


def _bounded(chunks: list[int], itemsize: int) -> list[int]:
    """Halve the longest side of a chunk until it has at most `_LARGEST_CHUNK` bytes."""
    while np.prod(chunks) * itemsize > _LARGEST_CHUNK:
        longest = int(np.argmax(chunks))
        chunks[longest] = math.ceil(chunks[longest] / 2)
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
