"""Supervising one execution of a trigger or an aggregate, and reporting it when it ends."""

import pickle
import threading
import time
import uuid
import warnings
from collections.abc import Iterator
from typing import Any

from distributed import Worker, get_worker

from ...graph.tasks import Run
from ...kernels.work import Work, in_batches
from .. import internals, ledger
from ..events import NAME, publish


class SoloAttempt:
    """An execution that does all of its work itself. Its `facts` become its row in a monitor's report."""

    def __init__(self, run: str, role: str, block: int, worker: Worker | None) -> None:
        self.id = uuid.uuid4().hex
        self.worker = worker
        self.facts: dict[str, Any] = {
            "kind": "task",
            "key": worker.get_current_task() if worker else None,
            "attempt": self.id,
            "run": run,
            "role": role,
            "block": block,
            "part": False,
            "parts": 0,
            "waited": 0.0,
            "bytes": 0,
            "start": self._now(),
        }

    def drive(self, work: Work, steady: bool) -> Iterator[Any]:
        """Do all of the work, and yield its pieces in order."""
        return in_batches(work)

    def finish(self, run: Run) -> None:
        """Report the task with what is known of its run, and see that the observations it dropped are added up."""
        self.facts["of"] = run.summary()
        if not run.losses or "lost" not in self.facts:
            self.report()
        elif self.worker:
            self.facts["losses"] = pickle.dumps(run.losses)  # for the relay, which hears from every worker
            self.report()
        else:
            self.report()
            warning = ledger.enter(run.losses, self.facts)
            if warning:
                warnings.warn(warning, stacklevel=1)

    def report(self) -> None:
        """Send the facts to the scheduler or, without a cluster, straight to the monitors."""
        where = self.worker.address if self.worker else "local"
        event = self.facts | {"stop": self._now(), "worker": where, "thread": threading.get_ident()}
        if self.worker:
            self.worker.log_event(NAME, event)
        else:
            publish(event)

    def _now(self) -> float:
        return internals.scheduler_time(self.worker) if self.worker else time.time()


def current_worker() -> Worker | None:
    """Return the worker that is running a task in this very thread, or None."""
    try:
        worker = get_worker()
        worker.get_current_task()
    except (ValueError, KeyError):
        return None
    return worker
