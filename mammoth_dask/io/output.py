"""Write a result so that it appears whole or not at all."""

from __future__ import annotations

import os
import tempfile
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import dask
import xarray as xr
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from .encoding import prepare
from .formats import is_zarr
from .packing import PackingError
from .staging import stage


def check_output(path: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Refuse a path that `write` would refuse, before any work is done.

    Parameters
    ----------
    path : path
        Where the result is to go.
    overwrite : bool
        Whether a file or Zarr store that is there may be replaced.

    Raises
    ------
    OSError
        If the path is taken, or its folder is missing or read-only.
    """
    target = Path(path).expanduser().absolute()
    if target.is_dir() and not is_zarr(target) and (not _wants_zarr(target) or any(target.iterdir())):
        raise IsADirectoryError(f"{path} is a folder, not a Zarr store, and is never replaced: name a file to write")
    if target.exists() and not (target.is_file() or target.is_dir()):
        raise OSError(f"{path} is a device or a pipe: name a file to write")
    if os.path.lexists(target) and not overwrite:
        raise FileExistsError(f"{path} already exists: pass --overwrite (overwrite=True in Python) to replace it")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot write {path}: create the folder {target.parent} first")
    if not os.access(target.parent, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {target.parent} is read-only")


def write(ds: xr.Dataset | xr.DataArray, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Compute a dataset chunk by chunk into a file, which appears only when it is whole.

    Variables keep their attributes and encoding. If a value does not fit the integers that its variable was packed in,
    the dataset is computed again and written unpacked, with a warning.

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        What to write. It may be lazy, and may read from `path`. The workers of a cluster must see the same folder.
    path : path
        A Zarr store if it ends in ``.zarr``, and netCDF-4 otherwise.
    overwrite : bool
        Whether a file or Zarr store that is there may be replaced.

    Raises
    ------
    OSError
        Before computing, for a path that `check_output` refuses.
    """
    check_output(path, overwrite)
    dataset = ds.to_dataset() if isinstance(ds, xr.DataArray) else ds
    if slashed := [name for name in (*dataset.variables, *dataset.dims) if "/" in str(name)]:
        raise ValueError(
            f"{slashed[0]!r} cannot be written, since a slash in a name means a group: "
            f"rename it, as in ds.rename({{{slashed[0]!r}: {str(slashed[0]).replace('/', '_')!r}}})"
        )
    target = Path(path).expanduser().absolute()
    # Beside the target, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(".partial", ".mammoth-", target.parent, ignore_cleanup_errors=True) as folder:
        draft = Path(folder, "packed")
        try:
            _store(dataset, draft, zarr=_wants_zarr(target), pack=True)
        except PackingError as error:
            warnings.warn(f"{path}: {error}, so variables are written unpacked, and without valid ranges", stacklevel=2)
            draft = Path(folder, "unpacked")
            _store(dataset, draft, zarr=_wants_zarr(target), pack=False)
        check_output(path, overwrite)  # another job may have taken the name meanwhile
        _publish(draft, target)


def _wants_zarr(path: Path) -> bool:
    return path.suffix.lower() == ".zarr"


def _store(ds: xr.Dataset, path: Path, *, zarr: bool, pack: bool) -> None:
    with warnings.catch_warnings():
        # The first is checked value by value; the others are about Zarr readers in other languages.
        for message in (".*as an integer dtype without any _FillValue", "Consolidated metadata", ".*Zarr V3 spec"):
            warnings.filterwarnings("ignore", message=message)
        ds = prepare(ds, zarr=zarr, pack=pack)
        if zarr:
            _compute(ds.to_zarr(path, mode="w-", zarr_format=3, compute=False))
        elif _scheduler() in (dask.threaded.get, dask.local.get_sync):
            _compute(ds.to_netcdf(path, engine="netcdf4", compute=False))
        else:
            staged = stage(ds, path.with_suffix(".chunks"))
            with dask.config.set(scheduler="threads"):  # decides xarray's kind of lock
                writes = staged.to_netcdf(path, engine="netcdf4", compute=False)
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
