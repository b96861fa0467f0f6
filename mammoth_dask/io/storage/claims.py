"""The right to write where there are no locks: on object storage, and on some parallel file systems.

A lease is a small object that is only ever written conditionally, so one writer at a time has it. Its holder rewrites
it every few seconds. One that stays unchanged for its whole term was left by a killed writer, and is taken over. No two
clocks are compared. A claim is the lease on a Zarr store at a URL. It lies inside the store, and is its journal too.
"""

from __future__ import annotations

import atexit
import json
import os
import re
import threading
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

import xxhash

from .locations import Location, Remote
from .zarr_metadata import is_zarr

CLAIM = ".mammoth-claim"
LEASE = 20.0
"""The seconds for which a claim must stay unchanged before another writer may take it."""
_RENEWALS = 8
"""The number of renewals in each lease."""
_EMPTY = xxhash.xxh3_128_hexdigest(b"")
"""The version of the empty file that a try at the system's lock leaves."""
_UNCOMMITTED = r"[^/]+/c(/\d+)*|mammoth_\w+/.+"
"""What a writer puts in a store ahead of its commit: chunks, and the files that a cycle keeps."""


class ClaimError(FileExistsError, RuntimeError):
    """Another writer has the file or the store."""


def is_vacant(store: Remote) -> bool:
    """Tell whether a URL holds nothing, or only what a writer left there before its first commit."""
    if store.is_file() or is_zarr(store):
        return False
    keys = store.files()
    return CLAIM in keys or all(re.fullmatch(_UNCOMMITTED, key) for key in keys)


@dataclass(frozen=True)
class Permit:
    """What a worker needs to write chunks for one attempt at a commit. A later attempt or writer voids it."""

    store: Remote
    token: str

    def is_valid(self) -> bool:
        return _content_of(self.store / CLAIM).get("permit") == self.token

    def check(self) -> None:
        if not self.is_valid():
            raise _lost(self.store)

    def write(self, key: str, data: bytes) -> None:
        """Write a chunk. Only a valid permit replaces one, so a writer that wakes up late cannot damage a commit."""
        chunk = self.store / key
        version = None
        while chunk.replace(data, version) is None:
            refused = version
            version = chunk.version()
            self.check()
            if version == refused:
                time.sleep(1)  # S3 refuses both of two writes that overlap


class Lease:
    """A context in which this process alone may write `subject`. The lease is kept in `file`."""

    def __init__(self, file: Remote, subject: Location) -> None:
        self._file = file
        self._subject = subject
        self._content: dict[str, Any] = {"holder": uuid.uuid4().hex, "lease": LEASE, "renewal": 0}
        self._version: str | None = None
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._process = os.getpid()

    def __enter__(self) -> Self:
        self._version, abandoned = self._wait_for_holder()
        if not self._write(commit=abandoned.get("commit")):
            raise in_use(self._subject)
        atexit.register(self._release)  # later than this, fsspec's thread no longer answers
        threading.Thread(target=self._keep, name="mammoth-claim", daemon=True).start()
        try:
            self._begin(was_abandoned=bool(abandoned))
        except BaseException:
            self._ended.set()  # the lease stays, with any commit that is still to be finished
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()

    def _begin(self, was_abandoned: bool) -> None:
        """Do what must be done once the lease is ours."""

    def _wait_for_holder(self) -> tuple[str | None, dict[str, Any]]:
        """Return the version and content of an abandoned lease, if there is one. Refuse a lease that is renewed."""
        version = self._file.version()
        if version is None or version == _EMPTY:
            return version, {}
        content = _content_of(self._file)
        term = content.get("lease", LEASE)
        start = time.monotonic()
        while time.monotonic() - start < term:
            time.sleep(term / _RENEWALS / 4)
            current = self._file.version()
            if current is None:
                return None, {}
            if current != version:
                raise in_use(self._subject)
        return version, content

    def _write(self, **changes: Any) -> bool:
        """Rewrite the lease, and tell whether it is still ours."""
        with self._lock:
            self._content |= changes
            self._content["renewal"] += 1
            data = json.dumps(self._content).encode()
            version = self._file.replace(data, self._version)
            if version is None:  # a renewal that seemed to fail may have arrived after all
                current = self._file.version()
                if current and self.is_held():
                    version = self._file.replace(data, current)
            if version is None:
                return False
            self._version = version
            return True

    def _keep(self) -> None:
        while not self._ended.wait(self._content["lease"] / _RENEWALS):
            with suppress(OSError), self._lock:  # the network may be back for the next renewal
                if self._ended.is_set() or not self._write():
                    return

    def _release(self) -> None:
        if self._process != os.getpid() or self._ended.is_set():
            return
        atexit.unregister(self._release)
        with suppress(OSError), self._lock:  # a lease that cannot be deleted expires
            self._ended.set()
            if not self._content["commit"] and self.is_held():
                self._file.unlink()

    def is_held(self) -> bool:
        return _content_of(self._file).get("holder") == self._content["holder"]


class Claim(Lease):
    """A context in which this process is the only one that can commit to a Zarr store at a URL."""

    def __init__(self, store: Remote) -> None:
        super().__init__(store / CLAIM, store)
        self.store = store

    def _begin(self, was_abandoned: bool) -> None:
        if was_abandoned:
            self._finish_commit()
            self._remove_leftovers()
        self._root_version = (self.store / "zarr.json").version()

    def permit(self) -> Permit:
        """Begin an attempt at a commit, and void the permit of the attempt before."""
        if not self._write(permit=uuid.uuid4().hex):
            raise _lost(self.store)
        return Permit(self.store, self._content["permit"])

    def commit(self, root: str) -> None:
        """Replace the store's root metadata, which is what makes new chunks visible.

        The new text first goes into the claim. That one conditional write both proves that the claim is still ours and
        decides the commit: if this process then stalls or dies, the next open or write finishes it.
        """
        if not self._write(commit={"root": root, "replaces": self._root_version}):
            self._content["commit"] = None
            raise _lost(self.store)
        version = self._finish_commit()
        if version is None:
            raise ClaimError(f"another program changed {self.store} while this one was writing it: stop one of them")
        self._root_version = version

    def _finish_commit(self) -> str | None:
        version = _carry_out(self._content["commit"], self.store)
        self._content["commit"] = None
        return version

    def _remove_leftovers(self) -> None:
        """Delete what was written towards a store that never had its first commit."""
        if not is_zarr(self.store):
            leftover = re.compile(rf"{_UNCOMMITTED}|[^/]+/zarr\.json")
            self.delete([key for key in self.store.files() if leftover.fullmatch(key)])

    def delete(self, keys: list[str]) -> None:
        """Delete objects of the store, unless another writer has taken it over."""
        if keys and self.is_held():
            self.store.delete(keys)


def finish_decided_commit(store: Remote) -> None:
    """Finish a commit that its writer decided and did not live to make. It needs no claim, and is safe to repeat."""
    if store.can_be_written:
        with suppress(PermissionError):  # to one who may only read, the store is wholly old
            _carry_out(_content_of(store / CLAIM).get("commit"), store)


def _carry_out(commit: dict[str, Any] | None, store: Remote) -> str | None:
    """Write the root that a claim holds, unless another has been written since. Return its version."""
    if not commit:
        return None
    return (store / "zarr.json").replace(commit["root"].encode(), commit["replaces"])


def _content_of(file: Remote) -> dict[str, Any]:
    with suppress(FileNotFoundError, ValueError):  # on a disk, it can be read while it is being rewritten
        return dict(json.loads(file.read_bytes()))
    return {}


def in_use(target: Location) -> ClaimError:
    return ClaimError(
        f"{target} is in use by another run: stop that run (or close its iterator), or give this one another path"
    )


def _lost(store: Remote) -> ClaimError:
    return ClaimError(
        f"this run has lost its claim on {store}, so it commits nothing more. Another run took the store over while "
        f"this one was stalled or cut off, or a worker cannot see the store, as with memory:// in another process"
    )
