"""The scheduler plugin that keeps compiled kernels, so that alike workers compile each only once between them.

It never opens the code. A name holds a hash of the processor and of every version, so unlike workers share nothing.
"""

import time
from typing import Any, NamedTuple

from distributed import Scheduler, SchedulerPlugin

from .. import internals
from ..events import NAME, WARNINGS
from ..worker.shelf import PUT, TAKE

_PATIENCE_SECONDS = 120
"""For how long workers wait for the one that is compiling, which may be frozen."""


class _Claim(NamedTuple):
    """A worker's promise to compile a kernel."""

    worker: str
    since: float


class KernelShelf(SchedulerPlugin):
    """Lets the first worker that asks for a kernel compile it, and hands the result to the others."""

    name = f"{NAME}-kernels"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.kernels: dict[str, bytes | None] = {}
        """The code of each kernel, or None if every worker must compile its own. It outlasts a restart."""
        self.claims: dict[str, _Claim] = {}
        internals.add_handler(scheduler, TAKE, self.take)
        internals.add_handler(scheduler, PUT, self.put)

    def take(self, name: str, worker: str) -> dict[str, Any]:
        """Answer a worker that lacks a kernel. It must `wait` and ask again, or load the `code`, or else compile."""
        if name in self.kernels:
            return {"wait": False, "code": self.kernels[name]}
        if self._is_being_compiled(name, by_other_than=worker):
            return {"wait": True, "code": None}
        self.claims[name] = _Claim(worker, time.monotonic())
        self.scheduler.log_event(WARNINGS, (None, {"kind": "compiling"}))
        return {"wait": False, "code": None}

    def put(self, name: str, code: bytes | None) -> None:
        """Keep what a worker has compiled."""
        self.kernels.setdefault(name, code)
        self.claims.pop(name, None)

    def _is_being_compiled(self, name: str, by_other_than: str) -> bool:
        claim = self.claims.get(name)
        if claim is None or claim.worker == by_other_than:
            return False
        return claim.worker in self.scheduler.workers and time.monotonic() - claim.since < _PATIENCE_SECONDS
