"""Zarr stores at URLs, which every worker reads directly."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress

from zarr.abc.store import ByteRequest, OffsetByteRequest, RangeByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype

from ..errors import FileError
from .locations import Remote
from .zarr_metadata import METADATA_FILES, root_marker


class ZarrReader(Store):
    """A read-only Zarr store whose requests go through `Remote`, so that they show no credentials.

    Zarr reads a missing chunk as the fill value. That is refused if the store has been replaced or removed since it
    was opened.
    """

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, url: Remote) -> None:
        super().__init__(read_only=True)
        self.url = url
        self.marker = root_marker(url)
        self.version = self.marker.version()

    def __repr__(self) -> str:
        return str(self.url)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ZarrReader) and (self.url, self.version) == (other.url, other.version)

    def _read(self, key: str, part: ByteRequest | None) -> bytes | None:
        with suppress(FileNotFoundError):
            return _read_part(self.url / key, part)
        if not key.endswith(METADATA_FILES) and self.marker.version() != self.version:
            raise FileError(
                f"{self.url}: has changed since it was opened, or this worker cannot see it: open it again. "
                "Workers in other processes cannot see memory://"
            )
        return None

    async def get(self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None) -> Buffer | None:
        data = await asyncio.to_thread(self._read, key, byte_range)
        return None if data is None else prototype.buffer.from_bytes(data)

    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return await asyncio.gather(*(self.get(key, prototype, part) for key, part in key_ranges))

    async def exists(self, key: str) -> bool:
        return await asyncio.to_thread((self.url / key).is_file)

    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread((self.url / prefix).children):
            yield name

    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        for key in await asyncio.to_thread(self.url.files):
            if key.startswith(prefix):
                yield key

    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    async def delete(self, key: str) -> None:
        self._check_writable()


def _read_part(file: Remote, part: ByteRequest | None) -> bytes:
    if part is None:
        return file.read_bytes()
    if isinstance(part, RangeByteRequest):
        return file.read_bytes(part.start, part.end)
    if isinstance(part, OffsetByteRequest):
        return file.read_bytes(part.offset)
    size = file.size()  # not every file system counts a negative start from the end
    return file.read_bytes(max(size - part.suffix, 0), size)
