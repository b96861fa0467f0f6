"""Put a finished draft in its place, in one step that outlasts a power cut."""

from __future__ import annotations

import errno
import os
import shutil
import uuid
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from .locations import Location, Remote

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PROBE_BYTES = 2**20
FLUSHING_THREADS = 8


def move(source: Location, target: Location, overwrite: bool = True) -> None:
    """Give a file or folder the target's name. A remote source is copied, and stays."""
    if isinstance(target, Path):
        os.replace(str(source), target)
        flush(target.parent)
    elif isinstance(source, Remote):
        source.copy_to(target)
    else:
        target.upload(source, overwrite)


def move_all(pairs: Sequence[tuple[Location, Location]]) -> None:
    """Give each source its target's name, and flush each folder once. A power cut before that may undo any of them."""
    for source, target in pairs:
        if isinstance(target, Path):
            os.replace(str(source), target)
        else:
            move(source, target)
    flush_all({target.parent for _, target in pairs if isinstance(target, Path)})


def write_whole(file: Location, data: bytes) -> None:
    """Write a small file that appears whole. It takes no lock, so a task that runs twice at once may call it."""
    if isinstance(file, Remote):
        file.write_bytes(data)
        return

    draft = file.with_name(f".mammoth-{uuid.uuid4().hex}.partial")
    try:
        draft.write_bytes(data)
        make_ready(draft, file)
        move(draft, file)
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise _no_room(file, error) from None
        raise
    finally:
        draft.unlink(missing_ok=True)


def make_ready(draft: Path, target: Path) -> None:
    """Give a draft the owner and permissions of what it will replace, and flush it to the disk."""
    inside = list(draft.rglob("*")) if draft.is_dir() else []
    if target.exists():
        _inherit(draft, inside, target)
    flush_all(inside)
    flush(draft)


def _inherit(draft: Path, inside: list[Path], old: Path) -> None:
    old_file = old
    if old.is_dir():
        old_file = next((each for each in sorted(old.iterdir()) if each.is_file()), old)
    for path in (*inside, draft):
        model = old if path.is_dir() else old_file
        if model.is_dir() == path.is_dir():
            _copy_permissions(model, path)


def _copy_permissions(source: Path, path: Path) -> None:
    status = source.stat()
    if os.name != "nt":
        with suppress(OSError):  # we may not belong to that group
            os.chown(path, -1, status.st_gid)
        with suppress(OSError):  # only root may give a file away
            os.chown(path, status.st_uid, -1)
    with suppress(PermissionError):  # some mounted drives have no permissions to set
        shutil.copystat(source, path)  # the mode, and any access control list
        os.utime(path)


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    is_folder = path.is_dir()
    if os.name == "nt" and is_folder:  # Windows cannot open a folder
        return
    try:
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        cannot_flush_folders = is_folder and error.errno in (errno.EINVAL, errno.EACCES, errno.ENOTSUP)
        if not cannot_flush_folders:
            raise


def flush_all(paths: Collection[Path]) -> None:
    """Flush side by side, which lets a file system do it in fewer steps."""
    if len(paths) <= 1:
        for path in paths:
            flush(path)
        return
    with ThreadPoolExecutor(FLUSHING_THREADS) as pool:
        list(pool.map(flush, paths))


def remove(location: Location) -> None:
    """Delete a file, or a folder with all that is in it, if it is there."""
    if isinstance(location, Remote):
        if location.is_file():
            location.unlink()
        else:
            location.delete(location.files())
    elif location.is_dir() and not location.is_symlink():
        shutil.rmtree(location)
    else:
        location.unlink(missing_ok=True)


@contextmanager
def naming_a_full_disk(folder: Location, target: object) -> Iterator[None]:
    """Return a context in which a failure for want of room in `folder` says so.

    The netCDF library reports a full disk as "Permission denied" or "HDF error", so the disk itself is asked.
    """
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) and error.errno in _NO_ROOM else _failed_probe(folder)
        if cause is None:
            raise
        if str(cause.strerror).startswith("cannot write"):  # an inner context has named it
            raise
        raise _no_room(target, cause) from error


def _failed_probe(folder: Location) -> OSError | None:
    """Write a little more than the largest draft has. Return the error if there is no room for that."""
    if isinstance(folder, Remote):
        return None
    try:
        largest = max((path.stat().st_size for path in folder.rglob("*")), default=0)
        with open(folder / "probe", "wb") as file:
            file.seek(largest)
            file.write(os.urandom(_PROBE_BYTES))  # zeros would take no room on a disk that compresses
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        if error.errno in _NO_ROOM:
            return error
    return None


def _no_room(target: object, cause: OSError) -> OSError:
    return OSError(
        cause.errno,
        f"cannot write {target}: the disk is full, or a limit is reached ({cause.strerror}). Nothing was replaced. "
        f"Make room, and run again",
    )
