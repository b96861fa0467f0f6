"""Write a Zarr store on object storage so that it appears whole or not at all, though nothing can be renamed.

Workers write each chunk straight to its final key, which no committed metadata refers to yet. The metadata waits in the
caller's memory. One write of the root's `zarr.json` then commits it all.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from zarr.core.buffer import Buffer
from zarr.storage import MemoryStore

from ..formats.detection import is_zarr
from ..storage.locations import Remote
from ..storage.zarr_metadata import Metadata, arrays_in, chunk_indices, chunk_key, read_metadata
from ..storage.claims import CLAIM, Claim, Permit

KeyOfChunk = Callable[[str, tuple[int, ...]], str]
"""A function from an array's name and a chunk's index to the key at which the chunk is stored."""
_THREADS = 16
_check_once = lru_cache(maxsize=8)(Permit.check)


class Draft(MemoryStore):
    """A Zarr store for xarray to write. It sends chunks to object storage, and keeps the metadata to itself.

    The chunks of the arrays named in `withheld` stay in memory too.
    """

    def __init__(self, permit: Permit, key_of: KeyOfChunk, withheld: Collection[str] = ()) -> None:
        super().__init__()
        self.permit = permit
        self.key_of = key_of
        self.withheld = withheld

    def __reduce__(self) -> tuple[Any, ...]:
        return Draft, (self.permit, self.key_of, self.withheld)  # a worker has its array's metadata already

    def with_read_only(self, read_only: bool = False) -> MemoryStore:
        return MemoryStore(self._store_dict, read_only=True) if read_only else self

    async def set(self, key: str, value: Buffer, byte_range: tuple[int, int] | None = None) -> None:
        name, *parts = key.split("/")
        if key.endswith("zarr.json") or name in self.withheld:
            await super().set(key, value, byte_range)
        else:
            index = tuple(map(int, parts[1:]))  # the key is NAME/c/I/J/...
            await asyncio.to_thread(self._send, self.key_of(name, index), value.to_bytes())

    def _send(self, key: str, data: bytes) -> None:
        _check_once(self.permit)  # which shows that this worker sees the same storage as the caller
        self.permit.write(key, data)

    def root(self) -> Metadata:
        return dict(json.loads(self._store_dict["zarr.json"].to_bytes()))


def publish(claim: Claim, root: Metadata) -> None:
    """Commit a draft's metadata. A new store gets that of its arrays first, and an existing one afterwards."""
    is_new = not is_zarr(claim.store)
    if is_new:
        repair_metadata(claim, root)
    claim.commit(json.dumps(root, indent=1))
    if not is_new:
        repair_metadata(claim, root)


def repair_metadata(claim: Claim, root: Metadata) -> None:
    """Make each array's own metadata agree with the root's, for readers that ignore consolidated metadata."""

    def repair(name: str, array: Metadata) -> None:
        if array["node_type"] == "array" and json.dumps(read_metadata(claim.store / name)) != json.dumps(array):
            (claim.store / name / "zarr.json").write_bytes(json.dumps(array, indent=1).encode())

    if claim.is_held():
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(repair, arrays_in(root), arrays_in(root).values()))


def write_store(claim: Claim, names: Collection[str], fill: Callable[[Draft], None]) -> None:
    """Create or replace a store. `fill` writes the arrays `names` into a draft.

    Zarr has two encodings of chunk keys. If the old store has an array of the same name, the new array takes the
    other encoding. The old chunks can thus be read until the commit, and are deleted after it.
    """
    store = claim.store
    before = set(claim.store.files())
    # After a kill, an array's own metadata may still name the keys that are written next.
    repair_metadata(claim, read_metadata(store))
    encodings = {name: _free_encoding(store, name, before) for name in names}
    draft = Draft(claim.permit(), partial(_key_of, encodings))
    try:
        fill(draft)
    except BaseException:
        with suppress(OSError):
            claim.delete(list(set(store.files()) - before))
        raise
    root = draft.root()
    kept = {CLAIM, "zarr.json"}
    for name, array in arrays_in(root).items():
        if encodings[name] == "v2":
            array["chunk_key_encoding"] = {"name": "v2", "configuration": {"separator": "."}}
        kept |= {f"{name}/zarr.json", *(_key_of(encodings, name, index) for index in chunk_indices(array))}
    publish(claim, root)
    claim.delete(list(set(store.files()) - kept))


def _free_encoding(store: Remote, name: str, keys: Collection[str]) -> str:
    is_committed = "zarr.json" in keys and f"{name}/zarr.json" in keys
    old = read_metadata(store / name).get("chunk_key_encoding") if is_committed else None
    return "v2" if (old["name"] if isinstance(old, dict) else old) == "default" else "default"


def _key_of(encodings: dict[str, str], name: str, index: tuple[int, ...]) -> str:
    return chunk_key(name, index, encodings[name])
