"""Write a Zarr store on object storage so that it appears whole or not at all, though nothing can be renamed.

Workers write each chunk straight to its final key, which no committed metadata refers to yet. The metadata waits in the
caller's memory. One write of the root's `zarr.json` then commits it all.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import MemoryStore

from ..storage.claims import CLAIM, Claim, Permit
from ..storage.locations import Remote
from ..storage.zarr_metadata import Metadata, arrays_in, chunk_indices, chunk_key, is_zarr, marked, read_metadata

KeyOfChunk = Callable[[str, tuple[int, ...]], str]
"""A function from an array's name and a chunk's index to the key at which the chunk is stored."""
_THREADS = 16
_check_once = lru_cache(maxsize=8)(Permit.check)


class Draft(Store):
    """A Zarr store for xarray to write. It sends chunks to object storage, and keeps the metadata to itself.

    The chunks of the arrays named in `withheld` stay in memory too. It is not a kind of `MemoryStore`, since Zarr has
    shortcuts into those that would pass by `set`.
    """

    supports_writes = True
    supports_deletes = True
    supports_listing = True

    def __init__(self, permit: Permit, key_of: KeyOfChunk, withheld: Collection[str] = ()) -> None:
        super().__init__()
        self.permit = permit
        self.key_of = key_of
        self.withheld = withheld
        self._kept: dict[str, Buffer] = {}
        self._memory = MemoryStore(self._kept)

    def __reduce__(self) -> tuple[Any, ...]:
        return Draft, (self.permit, self.key_of, self.withheld)  # a worker has its array's metadata already

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Draft) and self.permit == other.permit

    def with_read_only(self, read_only: bool = False) -> Store:
        return MemoryStore(self._kept, read_only=True) if read_only else self

    async def set(self, key: str, value: Buffer) -> None:
        name, *parts = key.split("/")
        if key.endswith("zarr.json") or name in self.withheld:
            await self._memory.set(key, value)
        else:
            index = tuple(map(int, parts[1:]))  # the key is NAME/c/I/J/...
            await asyncio.to_thread(self._send, self.key_of(name, index), value.to_bytes())

    def _send(self, key: str, data: bytes) -> None:
        _check_once(self.permit)  # which shows that this worker sees the same storage as the caller
        self.permit.write(key, data)

    def root(self) -> Metadata:
        return dict(json.loads(self._kept["zarr.json"].to_bytes()))

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        return await self._memory.get(key, prototype, byte_range)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> Any:
        return await self._memory.get_partial_values(prototype, key_ranges)

    async def exists(self, key: str) -> bool:
        return await self._memory.exists(key)

    async def delete(self, key: str) -> None:
        await self._memory.delete(key)

    def list(self) -> AsyncIterator[str]:
        return self._memory.list()

    def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        return self._memory.list_prefix(prefix)

    def list_dir(self, prefix: str) -> AsyncIterator[str]:
        return self._memory.list_dir(prefix)


def publish(claim: Claim, root: Metadata, is_whole_new: bool = False) -> None:
    """Commit a draft's metadata. A new store gets that of its arrays first, and an existing one afterwards.

    `is_whole_new` marks a store that is replaced and not appended to, so that lazy readers of the old one can tell.
    """
    is_new = not is_zarr(claim.store)
    if is_new:
        repair_metadata(claim, root)
    text = json.dumps(root, indent=1)
    claim.commit(marked(text) if is_whole_new else text)
    if not is_new:
        repair_metadata(claim, root)


def repair_metadata(claim: Claim, root: Metadata) -> None:
    """Make each array's own metadata agree with the root's, for readers that ignore consolidated metadata."""

    def repair(name: str, array: Metadata) -> None:
        if array["node_type"] == "array" and json.dumps(read_metadata(claim.store / name)) != json.dumps(array):
            (claim.store / name / "zarr.json").write_bytes(json.dumps(array, indent=1).encode())

    if claim.is_held():
        arrays = arrays_in(root)
        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(repair, arrays.keys(), arrays.values()))


def write_store(claim: Claim, names: Collection[str], fill: Callable[[Draft], None], groups: Collection[str]) -> None:
    """Create or replace a store. `fill` writes the arrays `names` into a draft, and the old store's `groups` stay.

    Zarr has two encodings of chunk keys. If the old store has an array of the same name, the new array takes the
    other encoding. The old chunks can thus be read until the commit, and are deleted after it.
    """
    store = claim.store
    before = set(store.files())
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
        kept.add(f"{name}/zarr.json")
        kept.update(_key_of(encodings, name, index) for index in chunk_indices(array))

    in_groups = sorted(key for key in before if key.partition("/")[0] in groups)
    kept.update(in_groups)
    for key in in_groups:
        node, _, file = key.rpartition("/")
        if file == "zarr.json":
            arrays_in(root)[node] = read_metadata(store / node)

    publish(claim, root, is_whole_new=True)
    claim.delete(list(set(store.files()) - kept))


def _free_encoding(store: Remote, name: str, keys: Collection[str]) -> str:
    """Return the encoding of chunk keys that the committed array of this name does not use."""
    if "zarr.json" not in keys or f"{name}/zarr.json" not in keys:
        return "default"
    old = read_metadata(store / name).get("chunk_key_encoding")
    old_name = old["name"] if isinstance(old, dict) else old
    return "v2" if old_name == "default" else "default"


def _key_of(encodings: dict[str, str], name: str, index: tuple[int, ...]) -> str:
    return chunk_key(name, index, encodings[name])
