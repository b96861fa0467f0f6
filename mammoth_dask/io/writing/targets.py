"""Refuse a path that cannot be written, or that is taken, before any work is done."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ..storage.claims import finish_decided_commit, is_vacant
from ..storage.journal import settle
from ..storage.locations import Location, PathLike, Remote, StorageOptions, locate
from ..storage.zarr_metadata import is_zarr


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
    check_targets([locate(path, storage_options)], overwrite)


def check_targets(targets: Sequence[Location], overwrite: bool) -> None:
    """Do the work of `check_output`, after undoing any interrupted write of the targets."""
    probed = set()
    for target in targets:
        if isinstance(target, Remote):
            target.check_writable()
            if wants_zarr(target):
                finish_decided_commit(target)
        settle(target)
        check_free(target, overwrite)
        if isinstance(target, Remote) and target.parent not in probed:
            _probe_beside(target)
            probed.add(target.parent)


def check_free(target: Location, overwrite: bool) -> None:
    """Refuse a name that is taken. It is checked again before a commit, since another program may have taken it."""
    if isinstance(target, Path):
        _check_local(target, overwrite)
    else:
        _check_remote(target, overwrite)


def wants_zarr(path: Location) -> bool:
    return path.suffix.lower() == ".zarr"


def _probe_beside(target: Remote) -> None:
    probe = target.parent / f".mammoth-{uuid.uuid4().hex}.partial"
    with _named(probe, target):
        probe.write_bytes(b"")
    with suppress(PermissionError):  # a new result needs no right to delete
        probe.unlink()


def _check_local(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        is_empty_store = wants_zarr(path) and not any(path.iterdir())
        if not is_zarr(path) and not is_empty_store:
            raise _is_folder(path)
    elif path.exists() and not path.is_file():
        raise OSError(f"{path} is a device or a pipe: name a file to write")
    if os.path.lexists(path) and not overwrite:
        raise _exists(path)

    folder = path.resolve().parent
    if not folder.is_dir():
        raise FileNotFoundError(f"cannot write {path}: create the folder {folder} first")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise PermissionError(f"cannot write {path}: the folder {folder} is read-only")


def _check_remote(target: Remote, overwrite: bool) -> None:
    if not target.exists() or (wants_zarr(target) and is_vacant(target)):
        return
    is_file = target.is_file()
    if not is_file and not is_zarr(target):
        raise _is_folder(target)
    if not overwrite:
        raise _exists(target)
    if is_file == wants_zarr(target):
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
