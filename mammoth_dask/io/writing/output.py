"""Write a result so that it appears whole or not at all."""

from __future__ import annotations

import os
import uuid
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import dask
import xarray as xr
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from ..formats.detection import is_zarr
from ..storage.copies import scratch_folder
from ..storage.locations import Location, PathLike, Remote, StorageOptions, locate
from ..storage.claims import Claim, ClaimError, is_vacant
from .encoding import prepare
from .packing import PackingError
from .staging import scratch_in, stage


def check_output(path: PathLike | Remote, overwrite: bool = False, *, storage_options: StorageOptions = None) -> None:
    """Refuse a path that `write` would refuse, before any work is done.

    Parameters
    ----------
    path : path or URL
        Where the result is to go. At a URL, an empty object is written and deleted, to test the permission.
    overwrite : bool
        Whether a file or Zarr store that is there may be replaced.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Raises
    ------
    OSError
        If the path is taken, or its folder or bucket is missing or read-only.
    """
    target = locate(path, storage_options)
    if isinstance(target, Path):
        _check_local(target, overwrite)
        return
    target.check_writable()
    _check_remote(target, overwrite)
    probe = target.parent / f".mammoth-{uuid.uuid4().hex}.partial"
    with _named(probe, target):
        probe.write_bytes(b"")
    with suppress(PermissionError):  # a new result needs no right to delete
        probe.unlink()


def _check_local(path: Path, overwrite: bool) -> None:
    target = path.absolute()
    if target.is_dir() and not is_zarr(target) and (not _wants_zarr(target) or any(target.iterdir())):
        raise _is_folder(path)
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(f"{path} is a device or a pipe: name a file to write")
    if os.path.lexists(target) and not overwrite:
        raise _exists(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: create the folder {target.parent} first")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {target.parent} is read-only")


def _check_remote(target: Remote, overwrite: bool) -> None:
    if not target.exists() or (_wants_zarr(target) and is_vacant(target)):
        return
    is_file = target.is_file()
    if not is_file and not is_zarr(target):
        raise _is_folder(target)
    if not overwrite:
        raise _exists(target)
    if is_file == _wants_zarr(target):
        raise FileExistsError(
            f"{target} is a {'file' if is_file else 'Zarr store'}, and on object storage a file and a store cannot "
            "replace each other in one step: delete it first, or give another name"
        )


def _is_folder(path: Location) -> OSError:
    return IsADirectoryError(f"{path} is a folder, not a Zarr store, and is never replaced: name a file to write")


def _exists(path: Location) -> OSError:
    return FileExistsError(f"{path} already exists: pass --overwrite (overwrite=True in Python) to replace it")


@contextmanager
def _named(probe: Remote, target: Remote) -> Iterator[None]:
    """Make an error about the probe name the target, which is what the user gave."""
    try:
        yield
    except OSError as error:
        raise type(error)(str(error).replace(str(probe), str(target))) from None


def write(
    ds: xr.Dataset | xr.DataArray,
    path: PathLike | Remote,
    *,
    overwrite: bool = False,
    storage_options: StorageOptions = None,
) -> None:
    """Compute a dataset chunk by chunk into a file, which appears only when it is whole.

    Variables keep their attributes and encoding. If a value does not fit the integers that its variable was packed in,
    the dataset is computed again and written unpacked, with a warning.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        What to write. It may be lazy, and may read from `path`.
    path : path or URL
        A Zarr store if it ends in ``.zarr``, and netCDF-4 otherwise. The workers of a cluster must see a local folder.
    overwrite : bool
        Whether a file or Zarr store that is there may be replaced.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Raises
    ------
    OSError
        Before computing, for a path that `check_output` refuses or a store that another run is writing.
    """
    target = locate(path, storage_options)
    check_output(target, overwrite)
    dataset = ds.to_dataset() if isinstance(ds, xr.DataArray) else ds
    slashed = [name for name in (*dataset.variables, *dataset.dims) if "/" in str(name)]
    if slashed:
        raise ValueError(
            f"{slashed[0]!r} cannot be written, since a slash in a name means a group: "
            f"rename it, as in ds.rename({{{slashed[0]!r}: {str(slashed[0]).replace('/', '_')!r}}})"
        )
    if isinstance(target, Path):
        attempt = partial(_write_local, dataset, target, overwrite)
    elif _wants_zarr(target):
        attempt = partial(_write_remote_zarr, dataset, target, overwrite)
    else:
        attempt = partial(_write_remote_netcdf, dataset, target, overwrite)
    try:
        attempt(pack=True)
    except PackingError as error:
        warnings.warn(f"{target}: {error}, so variables are written unpacked, and without valid ranges", stacklevel=2)
        attempt(pack=False)


def _write_local(ds: xr.Dataset, target: Path, overwrite: bool, pack: bool) -> None:
    # Beside the target, since a rename is atomic only within one file system.
    with scratch_in(target.absolute().parent) as scratch:
        draft = Path(str(scratch), "draft")
        if _wants_zarr(target):
            _to_zarr(ds, draft, pack=pack)
        else:
            _to_netcdf(ds, draft, scratch, pack=pack)
        _check_local(target, overwrite)  # another job may have taken the name meanwhile
        _publish(draft, target.absolute())


def _write_remote_netcdf(ds: xr.Dataset, target: Remote, overwrite: bool, pack: bool) -> None:
    with scratch_folder() as local, scratch_in(target.parent) as scratch:
        _to_netcdf(ds, draft := Path(local, "draft.nc"), scratch, pack=pack)
        _check_remote(target, overwrite)
        target.upload(draft, overwrite)


def _write_remote_zarr(ds: xr.Dataset, target: Remote, overwrite: bool, pack: bool) -> None:
    from .zarr_writer import write_store  # Zarr is slow to import

    try:
        with Claim(target) as claim:
            _check_remote(target, overwrite)
            # A chunk that is all NaN is written too, or one that a killed writer left could stand in for it.
            write_store(claim, list(map(str, ds.variables)), partial(_to_zarr, ds, pack=pack, write_empty_chunks=True))
    except ClaimError as error:
        raise FileExistsError(str(error)) from None


def _wants_zarr(path: Location) -> bool:
    return path.suffix.lower() == ".zarr"


@contextmanager
def _without_needless_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        # The first is checked value by value; the others are about Zarr readers in other languages.
        for message in (".*as an integer dtype without any _FillValue", "Consolidated metadata", ".*Zarr V3 spec"):
            warnings.filterwarnings("ignore", message=message)
        yield


@_without_needless_warnings()
def _to_zarr(ds: xr.Dataset, store: Any, *, pack: bool, **options: Any) -> None:
    _compute(prepare(ds, zarr=True, pack=pack).to_zarr(store, mode="w-", zarr_format=3, compute=False, **options))


@_without_needless_warnings()
def _to_netcdf(ds: xr.Dataset, file: Path, scratch: Location, *, pack: bool) -> None:
    """Write a local netCDF file. The workers of a cluster hand over their chunks through the folder `scratch`."""
    ds = prepare(ds, zarr=False, pack=pack)
    if _scheduler() in (dask.threaded.get, dask.local.get_sync):
        _compute(ds.to_netcdf(file, engine="netcdf4", compute=False))
        return
    staged = stage(ds, scratch / "chunks")
    with dask.config.set(scheduler="threads"):  # decides xarray's kind of lock
        writes = staged.to_netcdf(file, engine="netcdf4", compute=False)
    _compute_on_threads(writes)


def _scheduler() -> object:
    return dask.base.get_scheduler() or dask.threaded.get


def _compute(writes: Delayed) -> None:
    if _scheduler() is dask.threaded.get:
        _compute_on_threads(writes)
    else:
        writes.compute()


def _compute_on_threads(writes: Delayed) -> None:
    # After a failure, tasks on Dask's shared pool would write on while the draft is being removed.
    with ThreadPoolExecutor(dask.config.get("num_workers", None) or CPU_COUNT) as pool:
        writes.compute(scheduler="threads", pool=pool)


def _publish(draft: Path, target: Path) -> None:
    if not os.path.lexists(target) or not (draft.is_dir() or target.is_dir()):
        draft.replace(target)
        return
    # A folder cannot be replaced in one step: move the old one aside, and back if the second step fails.
    old = draft.with_name("replaced")
    try:
        target.rename(old)
        draft.rename(target)
    finally:
        if os.path.lexists(old) and not os.path.lexists(target):
            old.rename(target)
