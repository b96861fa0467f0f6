"""The right to write a file or a store, which one process has at a time."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fasteners
import xxhash

from .claims import Lease, in_use
from .locations import Location, Remote

_UNSUPPORTED = (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EINVAL)
"""What a file system without locks answers, such as Lustre mounted with noflock, or NFS without its lock daemon."""
_LONGEST_NAME = 200

_held: dict[tuple[int, Path], object] = {}
"""The files that this process has locked. The system's lock does not keep out the process that has it."""


def short_name(target: Location) -> str:
    """Return the target's name, or a hash of one that leaves no room for a prefix and a suffix."""
    name = os.fsencode(target.name)
    return target.name if len(name) <= _LONGEST_NAME else xxhash.xxh3_128_hexdigest(name)


@contextmanager
def locked(target: Location) -> Iterator[None]:
    """Keep other writers of the target out, and raise ClaimError if one is at work.

    The system's lock ends with its process and no child inherits it, so a kill leaves none behind. Where there are no
    such locks, a lease takes its place.
    """
    file = target.parent / f".{short_name(target)}.lock"
    if isinstance(file, Remote):
        with Lease(file, target):
            yield
        return

    key = (os.getpid(), file)
    holder = object()
    if _held.setdefault(key, holder) is not holder:
        raise in_use(target)
    try:
        with _locked_on_disk(file, target):
            yield
    finally:
        del _held[key]


@contextmanager
def _locked_on_disk(file: Path, target: Location) -> Iterator[None]:
    lock = _acquire(file, target)
    if lock is None:
        with Lease(Remote(f"file://{file}"), target):
            yield
        return

    process = os.getpid()
    try:
        yield
    finally:
        if os.getpid() == process:  # not in a forked child
            with suppress(OSError):  # Windows cannot delete a file that is open
                file.unlink()
            lock.release()


def _acquire(file: Path, target: Location) -> fasteners.InterProcessLock | None:
    """Lock a file. Return None if its file system has no locks."""
    while True:
        lock = fasteners.InterProcessLock(file)
        is_ours = False
        try:
            if not lock.acquire(blocking=False):
                raise in_use(target)
            # The holder before us deletes the file as it leaves, and a lock on a deleted file keeps nobody out.
            with suppress(FileNotFoundError):
                is_ours = os.path.samestat(os.fstat(lock.lockfile.fileno()), file.stat())
        except threading.ThreadError as error:
            cause = error.__context__
            if isinstance(cause, OSError) and cause.errno in _UNSUPPORTED:
                return None
            raise OSError(f"cannot lock {target}: {cause}") from None
        finally:
            if lock.lockfile and not is_ours:
                lock.lockfile.close()
        if is_ours:
            return lock
