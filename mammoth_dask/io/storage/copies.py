"""Local copies of remote files, for the libraries that read only from a disk."""

from __future__ import annotations

import shutil
import tempfile
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import dask
import numpy as np
import xarray as xr

from ..errors import FileError, reading
from .lazy import Slices, with_reads
from .locations import Location, Remote, content_digest

Opener = Callable[[Path], xr.Dataset]


class _NamedByUrl(type(Path())):  # type: ignore[misc]
    """The path of a downloaded copy. In an f-string, and so in every message, it reads as the user's URL."""

    url = ""

    def __format__(self, spec: str) -> str:
        return self.url or str(self)


def scratch_folder() -> tempfile.TemporaryDirectory[str]:
    """Make a folder on this machine, where Dask keeps its temporary files."""
    parent = dask.config.get("temporary-directory", None)
    if parent:
        Path(parent).mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="mammoth-", dir=parent, ignore_cleanup_errors=True)


@contextmanager
def local_file(file: Location) -> Iterator[Path]:
    """Yield a local file as it is, and a remote one as a copy that is deleted afterwards."""
    if isinstance(file, Path):
        yield file
    else:
        with scratch_folder() as folder:
            yield _download(file, folder)


@contextmanager
def uploaded_to(file: Location) -> Iterator[Path]:
    """Yield a local path to write. For a remote file it is a scratch file, which is uploaded if it was written."""
    if isinstance(file, Path):
        yield file
        return
    with scratch_folder() as folder:
        path = _stand_in(file, folder)
        yield path
        if path.exists():
            file.upload(path)


def _stand_in(file: Remote, folder: str) -> Path:
    path = _NamedByUrl(folder, f"copy{file.suffix}")
    path.url = str(file)
    return path


def _download(file: Remote, folder: str) -> Path:
    path = _stand_in(file, folder)
    file.download(path)
    return path


class _Copy:
    """A downloaded file, and the dataset that is open on it. The file is deleted when this is no longer used."""

    def __init__(self, file: Remote, opener: Opener) -> None:
        folder = scratch_folder()
        weakref.finalize(self, folder.cleanup)
        self.path = _download(file, folder.name)
        self.size = self.path.stat().st_size
        self.content = content_digest(self.path)
        self.ds = opener(self.path)
        weakref.finalize(self, self.ds.close)


_copies: OrderedDict[Hashable, _Copy] = OrderedDict()
"""This process's copies, with the most recently used one last."""
_downloading: weakref.WeakValueDictionary[Hashable, threading.Lock] = weakref.WeakValueDictionary()
_LOCK = threading.Lock()


def open_copy(file: Remote, opener: Opener, options: Hashable) -> tuple[xr.Dataset, str]:
    """Open a remote file lazily with `opener`, and return the dataset and a hash of the file's content.

    Each process that reads values downloads the file once, so workers need no folder in common with the caller.
    `options` stands for the settings of `opener`.
    """
    copy = _Copy(file, opener)
    _keep((copy.content, options), copy)

    ds = with_reads(copy.ds, lambda name: partial(_read, file, opener, options, copy.content, name))
    for variable in ds.variables.values():
        if "source" in variable.encoding:
            variable.encoding["source"] = str(file)
    return ds, copy.content


def _read(file: Remote, opener: Opener, options: Hashable, content: str, name: Hashable, slices: Slices) -> np.ndarray:
    key = (content, options)
    with _LOCK:
        downloading = _downloading.setdefault(key, threading.Lock())
    with reading(file):
        with downloading:
            copy = _copies.get(key) or _Copy(file, opener)
            if copy.content != content:
                raise FileError("has changed since it was opened: open it again")
            _keep(key, copy)
        return copy.ds.variables[name][slices].values


def _keep(key: Hashable, copy: _Copy) -> None:
    """Mark a copy as the latest, and drop the oldest ones while the copies take more room than the disk has left."""
    with _LOCK:
        is_new = key not in _copies
        _copies[key] = copy
        _copies.move_to_end(key)
        dropped = []  # they close their files when this function ends, outside the lock
        if not is_new:
            return
        excess = sum(each.size for each in _copies.values()) - shutil.disk_usage(copy.path).free
        while excess > 0 and len(_copies) > 1:
            _, oldest = _copies.popitem(last=False)
            dropped.append(oldest)
            excess -= 2 * oldest.size  # the copies take that much less, and the disk has that much more
