"""Write a result as one netCDF file or Zarr store, which appears whole or not at all."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from ...runtime.cluster import check_versions
from ..storage.claims import Claim
from ..storage.copies import scratch_folder
from ..storage.foreign import stamp_inputs
from ..storage.locations import Location, PathLike, Remote, StorageOptions, locate
from ..storage.placing import naming_a_full_disk
from ..storage.publishing import publishing
from . import groups
from .encoding import prepare
from .netcdf_writer import write_netcdf
from .packing import PackingError
from .staging import compute
from .targets import check_free, check_output, wants_zarr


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
        What to write. It may be lazy, and may read from `path`. The other groups of that file then stay.
    path : path or URL
        A Zarr store if it ends in ``.zarr``, and netCDF-4 otherwise. The workers of a cluster must see a local folder.
    overwrite : bool
        Whether a file or Zarr store that is there may be replaced. Its permissions stay, and a link is followed.
    storage_options : dict, optional
        Options for the fsspec file system of a URL, such as credentials.

    Raises
    ------
    OSError
        Before computing, for a path that `check_output` refuses or that another run is writing. Later, if the disk
        is full.
    """
    check_versions()
    target = locate(path, storage_options)
    check_output(target, overwrite)
    dataset = ds.to_dataset() if isinstance(ds, xr.DataArray) else ds
    _check_names(dataset)
    stamp_inputs(dataset, [target])

    if isinstance(target, Remote) and wants_zarr(target):
        attempt = partial(_write_remote_store, dataset, target, overwrite)
    else:
        attempt = partial(_write, dataset, target, overwrite)
    try:
        attempt(pack=True)
    except PackingError as error:
        warnings.warn(f"{target}: {error}, so variables are written unpacked, and without valid ranges", stacklevel=2)
        attempt(pack=False)


def _check_names(ds: xr.Dataset) -> None:
    for name in map(str, (*ds.variables, *ds.dims)):
        if "/" in name:
            raise ValueError(
                f"{name!r} cannot be written, since a slash in a name means a group: "
                f"rename it, as in ds.rename({{{name!r}: {name.replace('/', '_')!r}}})"
            )


def _write(ds: xr.Dataset, target: Location, overwrite: bool, pack: bool) -> None:
    with (
        publishing([target]) as publication,
        publication.scratch(target) as scratch,
        _folder_for_draft(scratch, target) as folder,
    ):
        draft = folder / "draft"
        home = groups.home_in(target, ds, as_zarr=wants_zarr(target))
        if wants_zarr(target):
            _to_zarr(ds, draft, pack=pack)
        else:
            _to_netcdf(ds, draft, scratch, group=home, pack=pack)
        if home is not None:
            groups.copy_others(target, draft, home)

        check_free(target, overwrite)
        publication.commit([draft], overwrite)


@contextmanager
def _folder_for_draft(scratch: Location, target: Location) -> Iterator[Path]:
    """Yield a folder on a disk, since the netCDF library writes nowhere else."""
    if isinstance(scratch, Path):
        yield scratch
        return
    with scratch_folder() as name, naming_a_full_disk(Path(name), f"{target} by way of {Path(name).parent}"):
        yield Path(name)


def _write_remote_store(ds: xr.Dataset, target: Remote, overwrite: bool, pack: bool) -> None:
    from .zarr_writer import write_store  # Zarr is slow to import

    with Claim(target) as claim:
        check_free(target, overwrite)
        is_in_place = groups.home_in(target, ds, as_zarr=True) is not None
        # A chunk that is all NaN is written too, or one that a killed writer left could stand in for it.
        fill = partial(_to_zarr, ds, pack=pack, write_empty_chunks=True)
        kept_groups = groups.zarr_groups(target) if is_in_place else []
        write_store(claim, list(map(str, ds.variables)), fill, kept_groups)


@contextmanager
def _without_needless_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        # The first is checked value by value; the others are about Zarr readers in other languages.
        for message in (".*as an integer dtype without any _FillValue", "Consolidated metadata", ".*Zarr V3 spec"):
            warnings.filterwarnings("ignore", message=message)
        yield


@_without_needless_warnings()
def _to_zarr(ds: xr.Dataset, store: Any, *, pack: bool, **options: Any) -> None:
    ds = prepare(ds, zarr=True, pack=pack)
    compute(ds.to_zarr(store, mode="w-", zarr_format=3, compute=False, **options))


@_without_needless_warnings()
def _to_netcdf(ds: xr.Dataset, file: Path, scratch: Location, *, group: str | None, pack: bool) -> None:
    write_netcdf(prepare(ds, zarr=False, pack=pack), file, scratch, group)
