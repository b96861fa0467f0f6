"""Splitting, on the workers: a straggler, and the parts that take work off it.

The straggler works from the front of its range and reports between batches. The scheduler plugin may answer by
starting parts. When a part gets a thread, it asks the straggler for its share, which is cut from the back of what
is left by then; so the straggler never waits for a part that has not started. A part sends its pieces straight
back, and is itself supervised, so it can be split again. Whatever a part fails to deliver, the straggler does.
"""

import asyncio
import pickle
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import cloudpickle
import numpy as np
from dask.utils import parse_timedelta
from distributed import Reschedule, Status, Worker, get_worker, secede
from distributed.protocol import to_serialize

from ..compiler.tasks import Label
from ..kernels.work import Work, advance, in_batches
from . import internals
from .attempts import Attempt, current_worker
from .events import NAME
from .ledger import enter_here

_BATCH_SECONDS = 0.05
_POLL_SECONDS = 0.5
_MOST_INTERVALS = 5
"""A task that is far from straggling reports less often, but must still hear soon that it is cancelled."""
_CLOSING = (Status.closing, Status.closed, Status.failed)

_running: dict[str, "Splittable"] = {}


@dataclass
class _Share:
    start: int
    stop: int
    pieces: list[Any] | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class Splittable(Attempt):
    worker: Worker

    def __init__(self, run: str, role: str, block: int, worker: Worker, interval: float) -> None:
        super().__init__(run, role, block, worker)
        self.label, self.key, self.interval = (run, role, block), worker.get_current_task(), interval
        self.lock, self.quiet = threading.Lock(), 0.0
        self.next = self.stop = self.cut = 0
        self.shares: dict[int, _Share] = {}
        internals.add_handler(worker, f"{NAME}-claim", _claim)
        internals.add_handler(worker, f"{NAME}-deliver", _deliver)

    def drive(self, work: Work, steady: bool) -> Iterator[Any]:
        self.work, self.steady, self.stop = work, steady, len(work.cost) - 1
        _running[self.id] = self
        try:
            yield from self._own_share()
            yield from self._other_shares()
        finally:
            del _running[self.id]
            self.facts["parts"] = len(self.shares)

    def _own_share(self) -> Iterator[Any]:
        cost = self.work.cost
        # Where cost is only a guess, no batch takes so much that a slow stretch could not be shared.
        first, most, growth = (1 / 32, 1, 32) if self.steady else (1 / 256, 1 / 8, 4)
        budget, largest = cost[-1] * first, min(cost[-1] * most, self.work.ceiling)
        began = reported = time.monotonic()
        previous, to_move = 0.0, 0
        while True:
            with self.lock:
                if (start := self.next) >= self.stop:
                    return
                self.next = advance(self.work, start, self.stop, min(budget, largest))
            before = time.monotonic()
            piece = self.work.run(start, self.next)
            to_move += self.work.bytes_to_move(start, self.next, piece)
            yield piece
            now, spent = time.monotonic(), cost[self.next] - cost[start]
            pace = max(now - before, 1e-6) / spent
            budget = min(growth * spent, max(_BATCH_SECONDS, self.quiet / 4) / pace)
            # The better of two batches, since one may have held a compilation.
            remaining = float(min(pace, previous) * (cost[self.stop] - cost[self.next]))
            if now - reported > max(self.interval, self.quiet) and remaining:
                self.ask((now - began, remaining, bool(self.cut or self.facts["part"]), to_move / (now - began)))
                reported = time.monotonic()
            previous = pace

    def _other_shares(self) -> Iterator[Any]:
        if self.shares:
            secede()  # or a part that must be run again could wait for this very thread
        for number, share in sorted(self.shares.items(), key=lambda entry: entry[1].start):
            began = time.monotonic()
            while not share.ended.wait(_POLL_SECONDS) and number in self.ask(None):
                pass
            self.facts["waited"] += time.monotonic() - began
            pieces, share.pieces = share.pieces, None
            yield from in_batches(self.work, share.start, share.stop) if pieces is None else pieces

    def ask(self, progress: tuple[float, float, bool, float] | None) -> list[int]:
        """Report to the plugin, and learn which parts are alive."""
        about = {"key": self.key, "worker": self.worker.address, "attempt": self.id, "label": self.label}
        try:
            reply = self.call(lambda: getattr(self.worker.scheduler, NAME)(**about, progress=progress, cut=self.cut))
        except (OSError, ValueError):  # the plugin is out of reach, and changes only speed
            return []
        if reply["abort"]:
            raise Reschedule  # ignored if the task was cancelled, and right if it has been asked for again since
        self.cut += reply["parts"]
        self.quiet = min(reply["slack"] / 2, _MOST_INTERVALS * self.interval)
        return list(reply["alive"])

    def call(self, request: Callable[[], Awaitable[Any]], meanwhile: Callable[[], Any] = list) -> Any:
        async def send() -> Any:
            return await request()

        future = asyncio.run_coroutine_threadsafe(send(), self.worker.loop.asyncio_loop)  # type: ignore[attr-defined]
        try:
            while not wait([future], _POLL_SECONDS).done:
                if self.worker.status in _CLOSING:
                    raise Reschedule
                meanwhile()
            return future.result()
        finally:
            future.cancel()

    def share_for(self, number: int, among: int) -> bytes | None:
        """Cut an even share off the back, for one of `among` parts cut so far. A part run again gets the same."""
        cost = self.work.cost
        with self.lock:
            if number not in self.shares:
                takers = max(among, self.cut) - len(self.shares) + 1
                middle = cost[self.stop] - (cost[self.stop] - cost[self.next]) // takers
                if self.next >= self.stop:
                    return None
                start = int(np.clip(np.searchsorted(cost, middle, side="right") - 1, self.next, self.stop - 1))
                self.shares[number], self.stop = _Share(start, self.stop), start
        share = self.shares[number]
        try:
            return cloudpickle.dumps((self.work.share(share.start, share.stop), self.steady, self.interval))
        except Exception:
            share.ended.set()
            raise


async def _claim(attempt: str, number: int, among: int) -> Any:
    straggler = _running.get(attempt)
    share = await asyncio.to_thread(straggler.share_for, number, among) if straggler else None
    return to_serialize(share) if share else None


async def _deliver(attempt: str, number: int, pieces: bytes) -> None:
    if (straggler := _running.get(attempt)) and (share := straggler.shares.get(number)):
        share.pieces = await asyncio.to_thread(pickle.loads, pieces)
        share.ended.set()


def run_part(address: str, attempt: str, number: int, among: int, label: tuple[str, str, int]) -> None:
    part = Splittable(*label, get_worker(), interval=0)

    def call(verb: str, **arguments: Any) -> Any:
        send = getattr(part.worker.rpc(address), f"{NAME}-{verb}")
        # Asking meanwhile ends the wait for a straggler whose worker has died.
        return part.call(lambda: send(attempt=attempt, number=number, **arguments), lambda: part.ask(None))

    with suppress(OSError):
        if (share := call("claim", among=among)) is None:
            return
        try:
            work, steady, part.interval = pickle.loads(share)
            part.facts["part"] = True
            pieces = cloudpickle.dumps(list(part.drive(work, steady)))
        except Reschedule:
            raise
        except Exception:  # the straggler then meets the same error, and the user sees it as their own
            pieces = pickle.dumps(None)
        part.facts["bytes"] = (len(share) + len(pieces)) * (address != part.worker.address)
        part.report()
        call("deliver", pieces=to_serialize(pieces))


@contextmanager
def supervise(label: Label) -> Iterator[Attempt]:
    run, worker = label.run, current_worker()
    if worker and run.split and NAME in worker.plugins:
        attempt: Attempt = Splittable(
            run.token, label.role, label.block, worker, parse_timedelta(run.split["interval"])
        )
    else:
        attempt = Attempt(run.token, label.role, label.block, worker)
    yield attempt
    attempt.facts["of"] = run.summary()
    attempt.report()
    if worker is None:
        enter_here(run.losses, attempt.facts)
