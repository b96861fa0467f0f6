"""The two ways in which a cycle gets into a store: by renaming on a disk, and by conditional writes at a URL.

Both classes have the same methods. `held` keeps other runs out, `draft` gives a Zarr store for one cycle, and `publish`
commits that draft with the new metadata of the root. Neither needs a journal: until the root is replaced, no reader
looks at what has been added.
"""

import json
import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from ..io.storage.claims import Claim, is_vacant
from ..io.storage.journal import settle
from ..io.storage.locations import Remote
from ..io.storage.placing import flush, make_ready, move, remove
from ..io.storage.publishing import publishing
from ..io.storage.zarr_metadata import Metadata, arrays_in, chunk_key, read_metadata
from ..io.writing import zarr_writer

KEPT = "mammoth_restarts"
"""The group of a store that holds plain files, in a folder for each cycle."""
_GROUP = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": {}}).encode()


class LocalCommits:
    """Commits on a disk. A cycle is written to a store of its own beside the folder, and its chunks are moved in."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def held(self) -> Iterator[None]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with publishing([self.path]) as self._publication:
            yield

    def is_vacant(self) -> bool:
        settle(self.path)
        if self.path.is_dir():
            return not any(self.path.iterdir())
        return not self.path.exists()

    @contextmanager
    def _scratch(self) -> Iterator[Path]:
        with self._publication.scratch(self.path, private=False) as folder:
            yield Path(str(folder))

    @contextmanager
    def draft(self, cycle: int, fixed: Collection[str]) -> Iterator[Any]:
        with self._scratch() as folder:
            yield folder / "draft"

    def root_of(self, draft: Any) -> Metadata:
        return read_metadata(draft)

    def add_files(self, draft: Any, folder: str, files: Mapping[str, Path]) -> None:
        """Put files, by their new names, in a folder of the group `KEPT`."""
        (draft / KEPT / folder).mkdir(parents=True)
        (draft / KEPT / "zarr.json").write_bytes(_GROUP)
        for name, file in files.items():
            _link_or_copy(file, draft / KEPT / folder / name)

    def remove_files(self, folders: Collection[str]) -> None:
        for folder in folders:
            remove(self.path / KEPT / folder)

    def publish(self, draft: Any, root: Metadata, cycle: int, growing: Collection[str]) -> None:
        if cycle == 0:
            self._publication.commit([draft])
            return

        make_ready(draft, self.path)
        self._publication.check()
        for name in growing:
            self._move_in(draft / name / "c" / "0", self.path / name / "c" / str(cycle))
        for path in (draft / KEPT).glob("*"):
            self._move_in(path, self.path / KEPT / path.name)
        self._put({self.path: root})
        self.repair_metadata()

    def _move_in(self, source: Path, target: Path) -> None:
        if target.is_dir():
            remove(target)  # left by a commit that was cut short
        if not source.exists():  # an array without cells has no chunks
            return
        if not target.parent.exists():
            target.parent.mkdir()
            flush(target.parent.parent)
        move(source, target)

    def repair_metadata(self) -> None:
        arrays = {self.path / name: array for name, array in arrays_in(read_metadata(self.path)).items()}
        self._put({folder: array for folder, array in arrays.items() if read_metadata(folder) != array})

    def _put(self, metadata: Mapping[Path, Metadata]) -> None:
        """Replace the metadata of each folder, in one step."""
        with self._scratch() as scratch:
            draft = scratch / "zarr.json"
            for folder, content in metadata.items():
                draft.write_text(json.dumps(content, indent=1), encoding="utf-8")
                make_ready(draft, folder / "zarr.json")
                move(draft, folder / "zarr.json")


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

    def add_files(self, draft: Any, folder: str, files: Mapping[str, Path]) -> None:
        (self.url / KEPT / "zarr.json").write_bytes(_GROUP)
        for name, file in files.items():
            (self.url / KEPT / folder / name).upload(file)

    def remove_files(self, folders: Collection[str]) -> None:
        for folder in folders:
            keys = (self.url / KEPT / folder).files()
            self.claim.delete([f"{KEPT}/{folder}/{key}" for key in keys])

    def publish(self, draft: Any, root: Metadata, cycle: int, growing: Collection[str]) -> None:
        zarr_writer.publish(self.claim, root)

    def repair_metadata(self) -> None:
        zarr_writer.repair_metadata(self.claim, read_metadata(self.url))


def _key_in_cycle(cycle: int, name: str, index: tuple[int, ...]) -> str:
    """Place a draft's chunk. Only the first cycle writes arrays that have no dimension `cycle`."""
    if cycle > 0:
        index = (cycle, *index[1:])
    return chunk_key(name, index)


def _link_or_copy(file: Path, copy: Path) -> None:
    # A file that has another name may be one that the model writes again.
    if not file.is_symlink() and file.stat().st_nlink == 1:
        with suppress(OSError):  # a file system without links, or another disk
            os.link(file, copy)
            return
    shutil.copy(file, copy)
