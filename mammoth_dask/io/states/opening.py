"""Open a gridded state lazily."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import xarray as xr
import xxhash
from dask.array.core import normalize_chunks
from dask.base import tokenize

from ...conventions.dimensions import members_of
from ..errors import FileError, reading
from ..formats.detection import identify, is_remote_zarr
from ..formats.hdf import open_hdf4, open_hdf5
from ..formats.hdf5 import has_groups
from ..formats.netcdf import open_with_packings
from ..formats.packing import Packing, check_rule
from ..formats.time_units import decode_times
from ..storage.claims import finish_decided_commit
from ..storage.copies import open_copy
from ..storage.journal import settle, settled_matches
from ..storage.locations import Location, PathLike, Remote, StorageOptions, absolute, files_below, is_pattern, locate
from ..storage.stamps import FileStamp, RemoteStoreStamp, array_stamp, changed, guarded, stamped
from .arrays import FileArray, OpenGroup, as_dask
from .ensemble import MEMBER, fields_of, stack_members
from .grib import open_grib
from .unpacking import Scratch

Chunks = Mapping[Hashable, Any] | int | str | None
GROUP = "mammoth_group"
"""The key of an encoding that names the group which a state was opened from, and is written back to."""
_CHUNK_BYTES = 64 * 2**20


def open_state(
    path: PathLike | Remote | Sequence[PathLike | Remote],
    *,
    chunks: Chunks = "auto",
    group: str | None = None,
    scale_rule: str | None = None,
    drop_variables: str | Iterable[str] = (),
    storage_options: StorageOptions = None,
) -> xr.Dataset:
    """Open a state in netCDF, Zarr, GRIB, HDF5 or HDF4, without reading its values.

    Parameters
    ----------
    path : path, URL, pattern or list of paths
        The format is told by content. A pattern such as ``"mem*.nc"``, or a list, gives one file for each member of an
        ensemble along ``member``. Matches are taken in natural order (2 before 10), a list in its own.
        Whatever differs between the files gets that dimension too: scalars, text and coordinates.
    chunks : mapping, int, "auto" or None
        Dask chunk sizes. Dimensions that are not given are sized for chunks of about 64 MiB. ``{}`` takes the chunks
        that the file is stored in, and None uses no Dask.
    group : str, optional
        The group to open. By default all groups of a plain HDF5 file are merged. In GRIB, the type of level,
        such as "isobaricInhPa".
    scale_rule : {"hdf4", "cf", "divide"}, optional
        For HDF4 and plain HDF5: ``scale * (x - offset)``, ``scale * x + offset`` or ``(x - offset) / scale``.
        By default the file's attributes choose. Where they leave it open, reading that variable is refused.
    drop_variables : str or list of str
        Variables, or global attributes, to leave out.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials. Workers read a remote Zarr store directly.
        Other formats are downloaded by the caller, and once by each worker that reads from them.

    Returns
    -------
    xarray.Dataset
        Physical values, with NaN where they are missing.

    Raises
    ------
    ValueError
        If a file is truncated or holds no state, or the members do not share a grid and a time.
    FileNotFoundError
        If there is no such file.
    """
    check_rule(scale_rule)
    dropped = [drop_variables] if isinstance(drop_variables, str) else list(drop_variables)
    open_file = partial(_open_file, group=group, rule=scale_rule, dropped=dropped)
    scratch = None if chunks is None else Scratch()
    if isinstance(path, str | os.PathLike | Remote):
        single = absolute(locate(path, storage_options))
        if not is_pattern(single):
            settle(single)
            return _chunked_alone(open_file(single, scratch), chunks)

    paths = settled_matches(path, storage_options)
    files = _open_together(paths, partial(open_file, scratch=scratch))
    if not isinstance(chunks, Mapping) or MEMBER not in chunks:
        return _stacked(files, chunks)
    chunks_of_file = {dim: size for dim, size in chunks.items() if dim != MEMBER}
    return _stacked(files, chunks_of_file).chunk({MEMBER: chunks[MEMBER]})


class _File(NamedTuple):
    """A file that is open, without Dask."""

    path: Location
    ds: xr.Dataset
    token: str
    """It stands for the file's content, in the names of tasks."""
    arrays: Mapping[Hashable, FileArray]
    """The variables that can be read by windows."""


def _open_together(paths: list[Location], open_file: Callable[[Location], _File]) -> list[_File]:
    """Open the members' files, and refuse them if another run replaced some of them meanwhile."""
    local = [path for path in paths if isinstance(path, Path) and path.exists()]
    stamps = [FileStamp.of(path) for path in local]
    files = [open_file(path) for path in paths]
    for stamp in stamps:
        if settle(stamp.path) or not stamp.holds():
            raise changed(stamp.path)
    return files


def _open_file(
    path: Location, scratch: Scratch | None, group: str | None, rule: str | None, dropped: list[str]
) -> _File:
    """Open a file. `scratch` is None if it will not be read through Dask."""
    arrays: Mapping[Hashable, FileArray] = {}
    with reading(path):
        if isinstance(path, Path):
            source, arrays = _open_local(path, group, rule, scratch)
            version = _version(path) if scratch else None
        elif _is_store(path):
            stamp = RemoteStoreStamp.of(path)
            source = guarded(_open_cf(path, "Zarr", group, rule)[0], path, lambda name: stamp)
            version = uuid.uuid4().hex  # it may have too many chunks to list, so it counts as new at each opening
        else:
            source, version = open_copy(path, partial(_open_lazily, group=group, rule=rule), (group, rule))

    ds = source.drop_vars(dropped, errors="ignore")
    ds.attrs = {name: value for name, value in ds.attrs.items() if name not in dropped}
    ds.encoding["source"] = str(path)
    if group is not None:
        ds.encoding[GROUP] = group
        for variable in ds.variables.values():
            variable.encoding[GROUP] = group
    ds.set_close(source.close)
    fields = {name: arrays[name] for name in fields_of(ds) if name in arrays} if arrays else {}
    return _File(path, ds, tokenize(str(path), version, group, rule), fields)


def _chunked_alone(file: _File, chunks: Chunks) -> xr.Dataset:
    if chunks is None:
        return file.ds
    sizes = _chunk_sizes(file, chunks)
    ds = _chunked(file, sizes, but=file.arrays)
    for name, array in file.arrays.items():
        variable = ds.variables[name]
        own = tuple(sizes[dim] for dim in variable.dims)
        variable.data = as_dask([array], own, f"open_state-{name}-{tokenize(file.token, own)}", is_stacked=False)
    return ds


def _stacked(files: list[_File], chunks: Chunks) -> xr.Dataset:
    """Stack the members. A field that can be read by windows in every file becomes one Dask array at once."""
    paths = [file.path for file in files]
    if chunks is None:
        return stack_members([file.ds for file in files], paths, {})

    sizes = [_chunk_sizes(file, chunks) for file in files]
    token = tokenize([file.token for file in files], sizes[0])
    stacks = {}
    for name in _alike_arrays(files):
        own = tuple(sizes[0][dim] for dim in files[0].ds.variables[name].dims)
        arrays = [file.arrays[name] for file in files]
        stacks[name] = as_dask(arrays, own, f"open_state-{name}-{token}", is_stacked=True)
    return stack_members([_chunked(file, own, but=stacks) for file, own in zip(files, sizes)], paths, stacks)


def _alike_arrays(files: list[_File]) -> list[Hashable]:
    """List the fields that every file has as a plain array of one form, with no members of its own."""
    if any(members_of(file.ds) or "number" in file.ds.coords for file in files):
        return []

    def form(file: _File, name: Hashable) -> Any:
        array = file.arrays.get(name)
        return array and (file.ds.variables[name].dims, array.shape, array.dtype)

    return [name for name in files[0].arrays if all(form(file, name) == form(files[0], name) for file in files)]


def _chunked(file: _File, sizes: Mapping[Hashable, Any], but: Collection[Hashable]) -> xr.Dataset:
    """Return a file's dataset with Dask arrays for all variables `but` some."""
    rest = file.ds.drop_vars(list(but))
    rest = rest.chunk(
        {dim: sizes[dim] for dim in rest.dims if dim in sizes}, name_prefix="open_state-", token=file.token
    )
    ds = file.ds.copy()
    for name, variable in rest.variables.items():
        if variable.chunks is not None:
            ds.variables[name].data = variable.data
    ds.set_close(file.ds.close)
    return ds


def _is_store(url: Remote) -> bool:
    if url.can_be_written and not url.is_file():
        finish_decided_commit(url)
    return is_remote_zarr(url)


def _open_local(
    path: Path, group: str | None, rule: str | None, scratch: Scratch | None
) -> tuple[xr.Dataset, Mapping[Hashable, FileArray]]:
    """Open a file or a store on a disk, so that its variables refuse to read another that has taken its place."""
    if not path.is_file():
        folder = path / (group or "").strip("/")
        return guarded(_open_lazily(path, group, rule), path, partial(array_stamp, folder)), {}

    (ds, packings), stamp = stamped(path, partial(_open_with_packings, path, group, rule))
    ds = guarded(ds, path, lambda name: stamp)
    if scratch is None or not packings:
        return ds, {}
    opened = OpenGroup(stamp, group, ds.copy(), packings)
    opened.share()
    return ds, opened.arrays(scratch)


def _version(path: Path) -> str:
    """Return a hash for the names of tasks, so that a cluster does not serve the old values of a rewritten file."""
    digest = xxhash.xxh3_128()
    for name in sorted(["", *files_below(path)]):
        file = os.path.join(path, name) if name else str(path)
        status = os.stat(file)
        digest.update(repr((file, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)).encode())
    return digest.hexdigest()


def _open_lazily(path: Path, group: str | None, rule: str | None) -> xr.Dataset:
    return _open_with_packings(path, group, rule)[0]


def _open_with_packings(path: Path, group: str | None, rule: str | None) -> tuple[xr.Dataset, dict[Hashable, Packing]]:
    """Open a file of any format. Of netCDF, also return how its plain arrays are packed."""
    kind = identify(path)
    if kind == "HDF4":
        if group is not None:
            raise FileError("is HDF4, whose arrays are opened together: leave out group")
        return decode_times(open_hdf4(path, rule)), {}
    if kind == "HDF5":
        return decode_times(open_hdf5(path, group, rule)), {}
    if kind not in ("netCDF", "Zarr", "GRIB"):
        found = "is not netCDF, Zarr, GRIB, HDF5 or HDF4" if kind == "text" else f"is in the {kind} format"
        raise FileError(f"{found}, so it holds no gridded state. If it holds observations, give it as those")
    if kind == "GRIB":
        _refuse_rule(kind, rule)
        return open_grib(path, group), {}
    return _open_cf(path, kind, group, rule)


def _refuse_rule(kind: str, rule: str | None) -> None:
    if rule not in (None, "cf"):
        raise FileError(f"is {kind}, which follows the CF scale rule: leave out scale_rule")


def _open_cf(
    path: Location, kind: str, group: str | None, rule: str | None
) -> tuple[xr.Dataset, dict[Hashable, Packing]]:
    _refuse_rule(kind, rule)
    ds, packings = open_with_packings(path, kind, group)
    if ds.data_vars:
        return ds, packings
    if isinstance(path, Path) and has_groups(path):
        ds.close()
        return decode_times(open_hdf5(path, group, strict=True)), {}
    if not ds.coords:
        raise FileError("holds no variables. If they are in a group, name it with group=")
    return ds, {}  # a bare grid


def _chunk_sizes(file: _File, chunks: Mapping[Hashable, Any] | int | str) -> dict[Hashable, Any]:
    """Choose each dimension's chunks for the largest variable that has it, so that all variables line up."""
    ds = file.ds
    if isinstance(chunks, Mapping):
        unknown = [dim for dim in chunks if dim not in ds.dims]
        if unknown:
            raise ValueError(f"{file.path}: chunks names {unknown}, but the dimensions are {list(ds.dims)}")

    sizes: dict[Hashable, Any] = {}
    for variable in sorted(ds.variables.values(), key=lambda variable: -variable.size * variable.dtype.itemsize):
        if all(dim in sizes for dim in variable.dims):
            continue
        preferred = variable.encoding.get("preferred_chunks", {})
        stored = {dim: preferred.get(dim, size) for dim, size in variable.sizes.items()}
        request = tuple(sizes.get(dim, _wanted(chunks, dim, stored[dim])) for dim in variable.dims)
        chosen = normalize_chunks(
            request if variable.size else -1,
            variable.shape,
            limit=_CHUNK_BYTES,
            dtype=variable.dtype if variable.dtype.kind in "iuf" else "f8",
            previous_chunks=tuple(stored.values()) if preferred else None,
        )
        sizes = dict(zip(variable.dims, chosen)) | sizes
    return sizes


def _wanted(chunks: Mapping[Hashable, Any] | int | str, dim: Hashable, stored: int) -> Any:
    """Return what `chunks` asks for along one dimension. An empty mapping asks for the stored size."""
    if not isinstance(chunks, Mapping):
        return chunks
    if not chunks:
        return stored
    return chunks.get(dim, "auto")
