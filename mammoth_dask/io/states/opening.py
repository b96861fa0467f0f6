"""Open a gridded state lazily."""

from __future__ import annotations

import os
import uuid
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
import xxhash
from dask.array.core import normalize_chunks
from dask.base import tokenize

from ..errors import FileError, reading
from ..formats.decoding import check_rule, decode_times
from ..formats.detection import identify, is_remote_zarr
from ..formats.hdf import open_hdf4, open_hdf5
from ..formats.hdf5 import has_groups
from ..formats.netcdf import open_valid
from ..storage.copies import open_copy
from ..storage.locations import Location, PathLike, Remote, StorageOptions, absolute, is_pattern, locate, matching
from .ensemble import stack_members
from .grib import open_grib

Chunks = Mapping[Hashable, Any] | int | str | None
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
    chunks : mapping, int, "auto" or None
        Dask chunk sizes. Dimensions that are not given are sized for chunks of about 64 MiB. ``{}`` takes the chunks
        that the file is stored in, and None uses no Dask.
    group : str, optional
        The group to open. By default all groups of a plain HDF5 file are merged. In GRIB, the type of level,
        such as "isobaricInhPa".
    scale_rule : {"hdf4", "cf", "divide"}, optional
        For HDF4 and plain HDF5: ``scale * (x - offset)``, ``scale * x + offset`` or ``(x - offset) / scale``.
        The default is "hdf4" for HDF4, but "divide" for TRMM products, and "cf" for HDF5.
    drop_variables : str or list of str
        Variables to leave out.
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
        If a file is truncated or holds no state, or the members do not share a grid.
    FileNotFoundError
        If there is no such file.
    """
    check_rule(scale_rule)
    dropped = [drop_variables] if isinstance(drop_variables, str) else list(drop_variables)
    if isinstance(path, str | os.PathLike | Remote) and not is_pattern(single := locate(path, storage_options)):
        return _open_file(absolute(single), chunks, group, scale_rule, dropped)
    paths = matching(path, storage_options)
    each = {dim: size for dim, size in chunks.items() if dim != "member"} if isinstance(chunks, Mapping) else chunks
    ds = stack_members([_open_file(item, each, group, scale_rule, dropped) for item in paths], paths)
    return ds.chunk(member=chunks["member"]) if isinstance(chunks, Mapping) and "member" in chunks else ds


def _open_file(path: Location, chunks: Chunks, group: str | None, rule: str | None, dropped: list[str]) -> xr.Dataset:
    with reading(path):
        if isinstance(path, Path):
            source = _open_lazily(path, group, rule)
            version = _version(path) if chunks is not None else None
        elif is_remote_zarr(path):  # it may have too many chunks to list, so it counts as new at each opening
            source = _open_cf(path, "Zarr", group, rule)
            version = uuid.uuid4().hex
        else:
            source, version = open_copy(path, partial(_open_lazily, group=group, rule=rule), (group, rule))
    ds = source.drop_vars(dropped, errors="ignore")
    if isinstance(chunks, Mapping) and (unknown := [dim for dim in chunks if dim not in ds.dims]):
        raise ValueError(f"{path}: chunks names {unknown}, but the dimensions are {list(ds.dims)}")
    if chunks is not None:
        token = tokenize(str(path), version, group, rule)
        ds = ds.chunk(_chunk_sizes(ds, chunks), name_prefix="open_state-", token=token)
    ds.encoding["source"] = str(path)
    ds.set_close(source.close)
    return ds


def _version(path: Path) -> str:
    """Return a hash for the names of tasks, so that a cluster does not serve the old values of a rewritten file."""
    digest = xxhash.xxh3_128()
    inside = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    for file in sorted((str(path), *inside)):
        status = os.stat(file)
        digest.update(repr((file, status.st_ino, status.st_mtime_ns, status.st_ctime_ns, status.st_size)).encode())
    return digest.hexdigest()


def _open_lazily(path: Path, group: str | None, rule: str | None) -> xr.Dataset:
    kind = identify(path)
    if kind == "HDF4":
        if group is not None:
            raise FileError("is HDF4, whose arrays are opened together: leave out group")
        return decode_times(open_hdf4(path, rule))
    if kind == "HDF5":
        return decode_times(open_hdf5(path, group, rule))
    if kind not in ("netCDF", "Zarr", "GRIB"):
        found = "is not netCDF, Zarr, GRIB, HDF5 or HDF4" if kind == "text" else f"is in the {kind} format"
        raise FileError(f"{found}, so it holds no gridded state. If it holds observations, give it as those")
    if kind == "GRIB":
        _refuse_rule(kind, rule)
        return open_grib(path, group)
    return _open_cf(path, kind, group, rule)


def _refuse_rule(kind: str, rule: str | None) -> None:
    if rule not in (None, "cf"):
        raise FileError(f"is {kind}, which follows the CF scale rule: leave out scale_rule")


def _open_cf(path: Location, kind: str, group: str | None, rule: str | None) -> xr.Dataset:
    _refuse_rule(kind, rule)
    ds = open_valid(path, kind, group)
    if ds.data_vars:
        return ds
    if isinstance(path, Path) and has_groups(path):
        ds.close()
        return decode_times(open_hdf5(path, group, strict=True))
    if not ds.coords:
        raise FileError("holds no variables. If they are in a group, name it with group=")
    return ds  # a bare grid


def _chunk_sizes(ds: xr.Dataset, chunks: Mapping[Hashable, Any] | int | str) -> dict[Hashable, Any]:
    """Choose each dimension's chunks for the largest variable that has it, so that all variables line up."""
    sizes: dict[Hashable, Any] = {}
    for variable in sorted(ds.variables.values(), key=lambda variable: -variable.size * variable.dtype.itemsize):
        if all(dim in sizes for dim in variable.dims):
            continue
        stored = variable.encoding.get("preferred_chunks", {})
        previous = tuple(stored.get(dim, size) for dim, size in variable.sizes.items())
        if isinstance(chunks, Mapping):
            wanted = {dim: chunks.get(dim, "auto" if chunks else size) for dim, size in zip(variable.dims, previous)}
        else:
            wanted = dict.fromkeys(variable.dims, chunks)
        request = tuple(sizes.get(dim, wanted[dim]) if variable.size else -1 for dim in variable.dims)
        dtype = "f8" if variable.dtype.kind not in "iuf" else variable.dtype
        chosen = normalize_chunks(request, variable.shape, _CHUNK_BYTES, dtype, previous if stored else None)
        sizes = dict(zip(variable.dims, chosen)) | sizes
    return sizes
