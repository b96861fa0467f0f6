"""The workers' plugin. This file is sent to them as text, so it must load without the package.

Dask sets up a plugin on every worker that joins, before any call can check that worker. One that lacks the package,
perhaps only until an upload arrives, could not import the plugin. One with another Python would crash on its bytecode.
"""

import sys
from contextlib import suppress
from importlib import import_module
from typing import Any

from distributed import WorkerPlugin

_PLENTY = 1e9
"""The amount of a worker's resource. It only says where a task runs, and must never hold one back."""


class MammothWorker(WorkerPlugin):
    """Gives a worker the resource by which tasks are pinned to it, and reports the bytes that it receives."""

    def __init__(self, name: str, resource_prefix: str) -> None:
        self.name = name
        self.resource_prefix = resource_prefix
        self.shares_kernels = False
        self.received: dict[Any, int] = {}
        """For each task that is waiting for inputs, the bytes that have been fetched for it."""

    async def setup(self, worker: Any) -> None:
        self.worker = worker
        with suppress(AttributeError, TypeError):  # the worker must still start, and the next call will warn
            await worker.set_resources(**{self.resource_prefix + worker.address: _PLENTY})

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if not self.shares_kernels and "mammoth_dask.simd.cache" in sys.modules:  # a task of ours has arrived
            self.shares_kernels = True
            with suppress(ImportError):  # another version, which the next call will refuse
                import_module("mammoth_dask.runtime.worker.shelf").connect()

        if start == "flight" and finish == "memory":
            self._count_for_a_reader(self.worker.state.tasks[key])
        elif key in self.received:  # all of its inputs have come
            self.worker.log_event(self.name, {"kind": "transfer", "key": key, "bytes": self.received.pop(key)})

    def _count_for_a_reader(self, fetched: Any) -> None:
        for reader in fetched.dependents:
            if reader.state == "waiting":
                self.received[reader.key] = self.received.get(reader.key, 0) + fetched.get_nbytes()
                return
