"""Supervising one execution of a trigger or an aggregate, and reporting it when it ends."""

import threading
import time
import uuid
from collections.abc import Iterator
from typing import Any

from distributed import Worker, get_worker
from distributed.worker import thread_state

from ..kernels.work import Work, in_batches
from .events import NAME, publish


class Attempt:
    """Does its work alone. `facts` become its row in a monitor's report."""

    def __init__(self, run: str, role: str, block: int, worker: Worker | None) -> None:
        self.id, self.worker = uuid.uuid4().hex, worker
        self.facts: dict[str, Any] = {"kind": "task", "attempt": self.id, "run": run, "role": role, "block": block}
        self.facts |= {"part": False, "parts": 0, "waited": 0.0, "bytes": 0, "start": self._now()}

    def drive(self, work: Work, steady: bool) -> Iterator[Any]:
        return in_batches(work)

    def _now(self) -> float:
        return time.time() + (self.worker.scheduler_delay if self.worker else 0)

    def report(self) -> None:
        where = self.worker.address if self.worker else "local"
        event = self.facts | {"stop": self._now(), "worker": where, "thread": threading.get_ident()}
        if self.worker:
            self.worker.log_event(NAME, event)
        else:
            publish(event)


def current_worker() -> Worker | None:
    return get_worker() if hasattr(thread_state, "execution_state") else None
