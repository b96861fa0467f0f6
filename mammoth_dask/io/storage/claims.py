"""The right to write a Zarr store on object storage, which has no locks.

A claim is a small object inside the store. It is only ever written conditionally, so one writer at a time has it. Its
holder rewrites it every few seconds. A claim that stays unchanged for a whole lease was left by a killed writer, and is
taken over. No two clocks are compared.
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
from typing import Any

from ..formats.detection import is_zarr
from .locations import Location, Remote

CLAIM = ".mammoth-claim"
LEASE = 20.0
"""The seconds for which a claim must stay unchanged before another writer may take it."""
_RENEWALS = 8
"""The number of renewals in each lease."""
_CHUNK = r"[^/]+/c(/\d+)*"


class ClaimError(RuntimeError):
    """Another writer has the store."""


def is_vacant(store: Remote) -> bool:
    """Tell whether a URL holds nothing, or only what a writer left there before its first commit."""
    if store.is_file() or is_zarr(store):
        return False
    keys = store.files()
    return CLAIM in keys or all(re.fullmatch(_CHUNK, key) for key in keys)


@dataclass(frozen=True)
class Permit:
    """What a worker needs to write chunks for one attempt at a commit. A later attempt or writer voids it."""

    store: Remote
    token: str

    def is_valid(self) -> bool:
        return _content(self.store).get("permit") == self.token

    def check(self) -> None:
        if not self.is_valid():
            raise _lost(self.store)

    def write(self, key: str, data: bytes) -> None:
        """Write a chunk. Only a valid permit replaces one, so a writer that wakes up late cannot damage a commit."""
        chunk = self.store / key
        version = None
        while chunk.replace(data, version) is None:
            version, refused = chunk.version(), version
            self.check()
            if version == refused:
                time.sleep(1)  # S3 refuses both of two writes that overlap


class Claim:
    """A context in which this process is the only one that can commit to a store."""

    def __init__(self, store: Remote) -> None:
        self.store = store
        self._content: dict[str, Any] = {"holder": uuid.uuid4().hex, "lease": LEASE, "renewal": 0}
        self._version: str | None = None
        self._lock = threading.RLock()
        self._ended = threading.Event()
        self._process = os.getpid()

    def __enter__(self) -> Claim:
        self._version, abandoned = self._wait_for_holder()
        self._content["commit"] = abandoned.get("commit")
        if not self._write():
            raise in_use(self.store)
        atexit.register(self._release)  # later than this, fsspec's thread no longer answers
        threading.Thread(target=self._keep, name="mammoth-claim", daemon=True).start()
        try:
            if abandoned:
                self._finish_commit()
                self._remove_leftovers()
            self._root_version = (self.store / "zarr.json").version()
        except BaseException:
            self._ended.set()  # the claim stays, with any commit that is still to be finished
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._release()

    def _wait_for_holder(self) -> tuple[str | None, dict[str, Any]]:
        """Return the version and content of an abandoned claim, if there is one. Refuse a claim that is renewed."""
        file = self.store / CLAIM
        version = file.version()
        content = _content(self.store)
        lease = content.get("lease", LEASE)
        start = time.monotonic()
        while version is not None and time.monotonic() - start < lease:
            time.sleep(lease / _RENEWALS / 4)
            current = file.version()
            if current not in (None, version):
                raise in_use(self.store)
            version = current
        return version, content if version else {}

    def _write(self, **changes: Any) -> bool:
        """Rewrite the claim, and tell whether it is still ours."""
        with self._lock:
            self._content |= changes | {"renewal": self._content["renewal"] + 1}
            file = self.store / CLAIM
            data = json.dumps(self._content).encode()
            version = file.replace(data, self._version)
            if version is None:  # a renewal that seemed to fail may have arrived after all
                current = file.version()
                version = file.replace(data, current) if current and self.is_held() else None
            self._version = version or self._version
            return version is not None

    def _keep(self) -> None:
        while not self._ended.wait(self._content["lease"] / _RENEWALS):
            with suppress(OSError), self._lock:  # the network may be back for the next renewal
                if self._ended.is_set() or not self._write():
                    return

    def _release(self) -> None:
        if self._process != os.getpid() or self._ended.is_set():
            return
        atexit.unregister(self._release)
        with suppress(OSError), self._lock:  # a claim that cannot be deleted expires
            self._ended.set()
            if not self._content["commit"] and self.is_held():
                (self.store / CLAIM).unlink()

    def is_held(self) -> bool:
        return _content(self.store).get("holder") == self._content["holder"]

    def permit(self) -> Permit:
        """Begin an attempt at a commit, and void the permit of the attempt before."""
        if not self._write(permit=uuid.uuid4().hex):
            raise _lost(self.store)
        return Permit(self.store, self._content["permit"])

    def commit(self, root: str) -> None:
        """Replace the store's root metadata, which is what makes new chunks visible.

        The new text first goes into the claim. That one conditional write both proves that the claim is still ours and
        decides the commit: if this process then stalls or dies, the writer that takes over finishes it.
        """
        if not self._write(commit={"root": root, "replaces": self._root_version}):
            self._content["commit"] = None
            raise _lost(self.store)
        version = self._finish_commit()
        if version is None:
            raise ClaimError(f"another program changed {self.store} while this one was writing it: stop one of them")
        self._root_version = version

    def _finish_commit(self) -> str | None:
        commit = self._content["commit"]
        if not commit:
            return None
        version = (self.store / "zarr.json").replace(commit["root"].encode(), commit["replaces"])
        self._content["commit"] = None
        return version

    def _remove_leftovers(self) -> None:
        """Delete what was written towards a store that never had its first commit."""
        if not is_zarr(self.store):
            leftovers = [key for key in self.store.files() if re.fullmatch(rf"{_CHUNK}|[^/]+/zarr\.json", key)]
            self.delete(leftovers)

    def delete(self, keys: list[str]) -> None:
        """Delete objects of the store, unless another writer has taken it over."""
        if keys and self.is_held():
            self.store.delete(keys)


def _content(store: Remote) -> dict[str, Any]:
    with suppress(FileNotFoundError):
        return dict(json.loads((store / CLAIM).read_bytes()))
    return {}


def in_use(store: Location) -> ClaimError:
    return ClaimError(
        f"the store {store} is in use by another run: stop that run (or close its iterator), "
        f"or give this one another store"
    )


def _lost(store: Remote) -> ClaimError:
    return ClaimError(
        f"this run has lost its claim on {store}, so it commits nothing more. Another run took the store over while "
        f"this one was stalled or cut off, or a worker cannot see the store, as with memory:// in another process"
    )
