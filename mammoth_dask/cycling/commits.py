"""The two ways in which a cycle gets into a store: by renaming on a disk, and by conditional writes at a URL.

Both classes have the same methods. `held` keeps other runs out, `draft` gives a Zarr store for one cycle, and `publish`
commits that draft with the new metadata of the root.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import fasteners

from ..io.storage.locations import Remote
from ..io.storage.zarr_metadata import Metadata, arrays_in, chunk_key, read_metadata
from ..io.writing import zarr_writer
from ..io.storage.claims import Claim, in_use, is_vacant

_held: dict[tuple[int, Path], object] = {}
"""The stores that this process holds. The system's lock does not keep out the process that has it."""


class LocalCommits:
    """Commits on a disk. A cycle is written to a store of its own beside the folder, and its chunks are moved in."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.staging = path.with_name(f".{path.name}.staging")

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the store. The lock ends with its process and no child inherits it, so a kill leaves none behind."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        lock = fasteners.InterProcessLock(self.path.with_name(f".{self.path.name}.lock"))
        holder = object()
        is_first = _held.setdefault((os.getpid(), self.path), holder) is holder
        try:
            if not (is_first and lock.acquire(blocking=False)):
                raise in_use(self.path)
            yield
        finally:
            if lock.acquired:
                lock.release()
            if is_first:
                del _held[os.getpid(), self.path]

    def is_vacant(self) -> bool:
        return not self.path.exists() or (self.path.is_dir() and not any(self.path.iterdir()))

    @contextmanager
    def draft(self, cycle: int, fixed: Collection[str]) -> Iterator[Any]:
        shutil.rmtree(self.staging, ignore_errors=True)
        try:
            yield self.staging
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)

    def root_of(self, draft: Any) -> Metadata:
        return read_metadata(draft)

    def publish(self, root: Metadata, cycle: int, growing: Collection[str]) -> None:
        for path in self.staging.rglob("*"):
            _sync(path)  # all files must be on disk before a commit says so
        if cycle == 0:
            os.replace(self.staging, self.path)
            return
        for name in growing:
            target = self.path / name / "c" / str(cycle)
            _remove(target)  # left by a commit that was cut short
            source = self.staging / name / "c" / "0"
            if source.exists():  # an array without cells has none
                target.parent.mkdir(exist_ok=True)
                os.replace(source, target)
                _sync(target.parent)
        self._put(root, self.path)
        self.repair_metadata()

    def repair_metadata(self) -> None:
        for name, array in arrays_in(read_metadata(self.path)).items():
            if read_metadata(self.path / name) != array:
                self._put(array, self.path / name)

    def _put(self, metadata: Metadata, folder: Path) -> None:
        self.staging.mkdir(exist_ok=True)
        with open(draft := self.staging / "draft.json", "w", encoding="utf-8") as file:
            json.dump(metadata, file, indent=1)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, folder / "zarr.json")


class RemoteCommits:
    """Commits at a URL. Workers write a cycle's chunks straight to their final keys, under a claim on the store."""

    def __init__(self, url: Remote) -> None:
        self.url = url

    @contextmanager
    def held(self) -> Iterator[None]:
        with Claim(self.url) as self.claim:
            yield

    def is_vacant(self) -> bool:
        return is_vacant(self.url)

    @contextmanager
    def draft(self, cycle: int, fixed: Collection[str]) -> Iterator[Any]:
        """Yield a draft. The arrays named in `fixed` are in the store already, so they are only compared with it."""
        yield zarr_writer.Draft(self.claim.permit(), partial(_key_in_cycle, cycle), fixed)

    def root_of(self, draft: Any) -> Metadata:
        return draft.root()  # type: ignore[no-any-return]

    def publish(self, root: Metadata, cycle: int, growing: Collection[str]) -> None:
        zarr_writer.publish(self.claim, root)

    def repair_metadata(self) -> None:
        zarr_writer.repair_metadata(self.claim, read_metadata(self.url))


def _key_in_cycle(cycle: int, name: str, index: tuple[int, ...]) -> str:
    """Place a draft's chunk. Only the first cycle writes arrays that have no dimension `cycle`."""
    return chunk_key(name, (cycle, *index[1:]) if cycle else index)


def _sync(path: Path) -> None:
    if os.name != "nt" or path.is_file():  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
