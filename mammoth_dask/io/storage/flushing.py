"""Send drafts to the disk while they are still being filled, so that little is left to wait for at the end."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from .placing import FLUSHING_THREADS, flush

_FEWEST_BYTES = 2**26
_ROUNDS = 5
"""Each round writes a piece of every level, so more of them would mean smaller pieces."""
_POLL_SECONDS = 0.05
_BLOCK_BYTES = 512


@contextmanager
def flushing_behind(drafts: Sequence[Path]) -> Iterator[Callable[[], None]]:
    """Flush sparse drafts now and then, as they fill up. Yield a function that says that they are full.

    This only saves time: whoever finishes a draft must still flush it.
    """
    if sum(draft.stat().st_size for draft in drafts) < _FEWEST_BYTES:
        yield lambda: None
        return

    flusher = _Flusher(drafts)
    with ThreadPoolExecutor(1) as pool:
        rounds = pool.submit(flusher.run)
        try:
            yield flusher.is_full.set
        except BaseException:
            flusher.has_failed = True
            raise
        finally:
            flusher.is_full.set()
        rounds.result()  # the system reports a lost write only once


class _Flusher:
    def __init__(self, drafts: Sequence[Path]) -> None:
        self.drafts = drafts
        self.is_full = threading.Event()
        self.has_failed = False

    def run(self) -> None:
        flushed = self._filled()
        while not self.is_full.wait(_POLL_SECONDS):
            filled = self._filled()
            if filled - flushed >= 1 / _ROUNDS:
                flushed = filled
                self._flush_all()
        self._flush_all()

    def _filled(self) -> float:
        """Return the share of the last draft that has been written, by whichever process."""
        status = self.drafts[-1].stat()
        return status.st_blocks * _BLOCK_BYTES / status.st_size

    def _flush_all(self) -> None:
        with ThreadPoolExecutor(FLUSHING_THREADS) as pool:
            list(pool.map(self._flush, self.drafts))

    def _flush(self, draft: Path) -> None:
        if not self.has_failed:
            flush(draft)
