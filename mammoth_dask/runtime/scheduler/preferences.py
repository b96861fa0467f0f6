"""A scheduler plugin that keeps a task from waiting for ever for a worker that it only prefers.

If such a task becomes ready at a moment when no worker is running, Dask offers it afterwards only to the worker that
it prefers, which may never come back.
"""

from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

from .. import internals
from ..events import NAME


class DropPreferences(SchedulerPlugin):
    """Lets any worker take a task that allows other workers, once that task has found none."""

    name = f"{NAME}-preferences"
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler

    def transition(self, key: Key, start: str, finish: str, *args: Any, **_: Any) -> None:  # type: ignore[override]
        if finish == "no-worker":
            internals.drop_preference(self.scheduler.tasks[key])
