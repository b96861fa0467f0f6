"""What a loop of cycles tells the cluster: which cycle it is in, and what can be forgotten."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from dask.typing import Key
from distributed import Client, Worker

from . import contract, installation, internals
from .cluster import active_client
from .events import NAME, Event
from .requests import run_on_workers


class CycleClock:
    """Tells the dashboard which cycle this client's runs belong to, and how long the later cycles will take.

    `total` is the number of cycles, or None if it is not known.
    """

    def __init__(self, total: int | None) -> None:
        self.total = total
        self.began = 0.0
        self.cycles_timed = 0

    @contextmanager
    def cycle(self, number: int) -> Iterator[None]:
        """Mark the runs that start inside the block as those of one cycle. The first cycle has the number 0."""
        if not self.cycles_timed:
            self.began = time.monotonic()
        seconds_after = self._seconds_after(number)

        client = active_client()
        if client:
            installation.install(client)
        _tell_plugin({"kind": "cycle begins", "number": number, "total": self.total, "seconds_after": seconds_after})
        try:
            yield
        finally:
            self.cycles_timed += 1
            with suppress(Exception):  # a lost scheduler must not hide the error that ended the cycle
                _tell_plugin({"kind": "cycle ends"})

    def _seconds_after(self, number: int) -> float:
        """Estimate the time of the cycles after this one, or return 0 if it cannot be known."""
        if not self.cycles_timed or not self.total:
            return 0.0
        seconds_each = (time.monotonic() - self.began) / self.cycles_timed
        later_cycles = max(self.total - number - 1, 0)
        return seconds_each * later_cycles


def _tell_plugin(event: Event) -> None:
    client = active_client()
    if client:
        client.log_event(NAME, event | {"client": client.id})


def forget_history(client: Client, keys: list[Key]) -> None:
    """Make the cluster forget how these results were made, so that a long loop does not fill its memory."""
    if installation.is_plain(client):
        return
    has_forgotten = client.run_on_scheduler(_forget_on_scheduler, keys)
    if has_forgotten:
        run_on_workers(client, _forget_on_worker)


def _forget_on_scheduler(keys: list[Key], dask_scheduler: Any) -> bool:
    plugin = dask_scheduler.plugins[NAME]
    if plugin.is_active:
        plugin.forget_history(keys)
    return bool(plugin.is_active)


def _forget_on_worker(dask_worker: Worker) -> None:
    if not contract.check_worker(dask_worker):
        internals.forget_recipes(dask_worker)
