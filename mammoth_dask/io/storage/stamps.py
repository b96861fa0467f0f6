"""Keep a lazy state from reading a file or store that has been replaced since it was opened.

An analysis that was written over its input, and is then computed again, would use its observations twice.
"""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import xarray as xr
from xarray.backends.file_manager import FILE_CACHE

from ..errors import FileError
from .lazy import Slices, with_reads
from .locations import Location, Remote
from .zarr_metadata import METADATA_FILES, root_marker, same_but_longer

T = TypeVar("T")


class Stamp(Protocol):
    """What a source was when it was opened. It can be sent to workers."""

    def holds(self) -> bool:
        """Tell whether a read still gives the values that the source had then."""


@dataclass(frozen=True)
class FileStamp:
    """The stamp of a file on a disk."""

    path: Path
    size: int
    modified: int
    inode: int
    host: str
    handles: tuple[Any, ...] = field(default=(), compare=False)
    """The netCDF library's handles on the file. While they are open they read it, whatever has taken its name."""

    @classmethod
    def of(cls, path: Path) -> FileStamp:
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ino, socket.gethostname())

    def __reduce__(self) -> tuple[Any, ...]:
        return FileStamp, (self.path, self.size, self.modified, self.inode, self.host)

    def holds(self) -> bool:
        is_held_open = bool(self.handles) and all(handle.isopen() for handle in self.handles)
        try:
            now = self.path.stat()
        except FileNotFoundError:
            return is_held_open
        return is_held_open if self._has_other_inode(now) else self.is_of(now)

    def is_of(self, status: os.stat_result) -> bool:
        """Tell whether a status is that of the very file, unchanged."""
        is_unchanged = (status.st_size, status.st_mtime_ns) == (self.size, self.modified)
        return is_unchanged and not self._has_other_inode(status)

    def _has_other_inode(self, status: os.stat_result) -> bool:
        # Another machine may number the files differently.
        return status.st_ino != self.inode and socket.gethostname() == self.host


@dataclass(frozen=True)
class RemoteStoreStamp:
    """The stamp of a Zarr store at a URL. The store may grow, as a cycle's does, which leaves its old chunks alone."""

    marker: Remote
    version: str | None
    root: bytes = field(repr=False)

    @classmethod
    def of(cls, store: Remote) -> RemoteStoreStamp:
        marker = root_marker(store)
        return cls(marker, marker.version(), marker.read_bytes())

    def holds(self) -> bool:
        version = self.marker.version()
        if version is None:
            return False
        return version == self.version or same_but_longer(self.root, self.marker.read_bytes())


def stamped(path: Path, opener: Callable[[], T]) -> tuple[T, FileStamp]:
    """Open a file with `opener`, and return the result with the stamp that the file had."""
    stamp = FileStamp.of(path)
    cached = set(FILE_CACHE)
    result = opener()
    # xarray closes files when too many are open, and opens them again by name. Its keys hold the opener's arguments.
    new_keys = [key for key in FILE_CACHE if key not in cached and isinstance(key, list)]
    opened = [FILE_CACHE.get(key) for key in new_keys if (str(path),) in key]
    stamp = replace(stamp, handles=tuple(handle for handle in opened if hasattr(handle, "isopen")))
    return result, stamp


def array_stamp(group: Path, name: Hashable) -> Stamp:
    """Return the stamp of an array in a Zarr store on a disk: that of its first chunk, which an append leaves alone."""
    array = group / str(name)
    for folder, subfolders, files in os.walk(array):
        subfolders.sort()
        chunks = [file for file in files if file not in METADATA_FILES]
        if chunks:
            return FileStamp.of(Path(folder, min(chunks)))
    metadata = [array / file for file in METADATA_FILES if (array / file).is_file()]
    return FileStamp.of(metadata[0] if metadata else group)


def guarded(ds: xr.Dataset, source: Location, stamp_of: Callable[[Hashable], Stamp]) -> xr.Dataset:
    """Return a dataset whose every read checks the stamp of its variable."""

    def reader(name: Hashable) -> Callable[[Slices], np.ndarray]:
        return partial(read_stamped, ds.variables[name], str(source), stamp_of(name))

    result = with_reads(ds, reader)
    result.set_close(ds.close)
    return result


def read_stamped(variable: xr.Variable, source: str, stamp: Stamp, slices: Slices) -> np.ndarray:
    try:
        return variable[slices].values
    finally:  # afterwards, in case it is replaced during the read
        if not stamp.holds():
            raise changed(source)


def changed(source: object) -> FileError:
    return FileError(
        f"{source}: has changed since it was opened, or this worker cannot see it, so what was computed from it "
        f"lazily is gone. Open it again, or load a result before you write it over its input"
    )
