"""A worker's way to the scheduler's shelf of compiled kernels."""

import asyncio
import time
from typing import Any

from distributed import Worker

from ...simd import cache
from .. import contract
from ..events import NAME
from .attempts import current_worker

TAKE = f"{NAME}-take-kernel"
PUT = f"{NAME}-put-kernel"
"""The names of the scheduler's handlers."""
_POLL_SECONDS = 0.2
_REPLY_SECONDS = 20
"""After this long without a reply, the worker compiles for itself."""


class SchedulersShelf:
    """The `Shelf` that the kernels' cache asks, from the thread of a task."""

    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def take(self, name: str) -> bytes | None:
        while True:
            reply = self._request(TAKE, name=name, worker=self.worker.address)
            if not reply["wait"]:
                return reply["code"]  # type: ignore[no-any-return]
            time.sleep(_POLL_SECONDS)

    def put(self, name: str, code: bytes | None) -> None:
        self._request(PUT, name=name, code=code)

    def _request(self, handler: str, **arguments: Any) -> Any:
        async def send() -> Any:
            return await getattr(self.worker.scheduler, handler)(**arguments)

        future = asyncio.run_coroutine_threadsafe(send(), self.worker.loop.asyncio_loop)  # type: ignore[attr-defined]
        try:
            return future.result(_REPLY_SECONDS)
        finally:
            future.cancel()


def _find_shelf() -> cache.Shelf | None:
    worker = current_worker()
    if worker is None or contract.check_worker(worker) or NAME not in worker.plugins:
        return None
    return SchedulersShelf(worker)


def connect() -> None:
    """Make the tasks that run in this process look on the shelf before they compile."""
    cache.find_shelf = _find_shelf
