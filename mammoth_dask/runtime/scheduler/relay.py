"""The scheduler plugin that tells each client about its own tasks.

It uses only Dask's public hooks, so monitors and warnings work even where the run goes on as a plain graph.
"""

import pickle
from typing import Any

from dask.typing import Key
from distributed import Scheduler, SchedulerPlugin

from ...planning.losses import Losses
from .. import ledger
from ..events import NAME, RELAYED, WARNINGS, Event


class Relay(SchedulerPlugin):
    """Passes each event of a task on to the clients that asked for that task."""

    name = RELAYED
    idempotent = True

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self.scheduler = scheduler
        self.restart(scheduler)

    def restart(self, scheduler: Scheduler) -> None:
        self.clients: dict[Key, tuple[str, ...]] = {}
        """For each task, the clients that have asked for it."""
        self.losses: dict[str, Losses] = {}
        """For each run with finished triggers, the observations that its call had dropped already."""
        self.first_triggers: dict[Key, str] = {}
        """The run of each trigger that was the first to finish. When Dask forgets that task, the run is over."""

    def update_graph(self, scheduler: Scheduler, *, client: str, tasks: list[Key], **_: Any) -> None:  # type: ignore[override]
        alone = (client,)  # one tuple, which most tasks share
        for key in tasks:
            others = self.clients.get(key, ())
            if client not in others:
                self.clients[key] = others + alone

    def transition(self, key: Key, start: str, finish: str, *args: Any, **_: Any) -> None:  # type: ignore[override]
        if finish == "forgotten":
            self.clients.pop(key, None)
            run = self.first_triggers.pop(key, None)
            if run:
                del self.losses[run]

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != NAME:
            return
        clients = self.clients.get(msg.get("key"))
        if not clients:
            return
        self.scheduler.log_event(RELAYED, (clients, msg))
        if "losses" in msg:
            warning = self._add_up_losses(msg)
            if warning:
                self.scheduler.log_event(WARNINGS, (clients, {"kind": "warning", "text": warning}))

    def _add_up_losses(self, event: Event) -> str | None:
        run = event["run"]
        if run not in self.losses:
            self.losses[run] = pickle.loads(event["losses"])
            self.first_triggers[event["key"]] = run
        return ledger.enter(self.losses[run], event)
