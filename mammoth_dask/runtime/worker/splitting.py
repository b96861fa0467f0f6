"""Splitting, as the workers do it: a straggler, and the parts that take work off it.

A *straggler* is a trigger or an aggregate that will take much longer than the others. A *part* is an extra task that
does a *share* of its observations or points, and a *piece* is the result of one batch of them.

The straggler works from the front of its range, and reports between batches. The scheduler plugin may answer by
starting parts. When a part gets a thread, it asks the straggler for its share, which is cut from the back of what
is left by then. So the straggler never waits for a part that has not started. A part sends its pieces straight
back, and reports like a straggler, so it can be split again. Whatever a part fails to deliver, the straggler does.
"""

import asyncio
import pickle
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
from dask.typing import Key
from dask.utils import parse_timedelta
from distributed import Reschedule, Status, Worker, get_worker, secede
from distributed.protocol import to_serialize

from ...graph.tasks import Label
from ...kernels.work import Work, advance, in_batches
from .. import contract, internals
from ..events import NAME
from ..skew import Progress
from .attempts import SoloAttempt, current_worker

_BATCH_SECONDS = 0.05
_POLL_SECONDS = 0.5
_MOST_INTERVALS = 5
"""A task that is far from straggling reports less often, but must still hear soon that it is cancelled."""
_CLOSING = (Status.closing, Status.closed, Status.failed)

_running: dict[str, "SplittableAttempt"] = {}


class _Batching(NamedTuple):
    """The sizes of batches: the first and the largest as shares of all the work, and the most that one may grow."""

    first: float
    most: float
    growth: float


_STEADY = _Batching(first=1 / 32, most=1, growth=32)
_UNSTEADY = _Batching(first=1 / 256, most=1 / 8, growth=4)
"""Where cost is only a guess, no batch takes so much that a slow stretch could not be shared."""


class Origin(NamedTuple):
    """The trigger or aggregate whose work an attempt does. A part has the origin of its straggler."""

    run: str
    role: str
    block: int
    key: Key


@dataclass
class _Share:
    """The range of items that one part has taken, and the pieces that it has sent back."""

    start: int
    stop: int
    pieces: list[Any] | None = None
    ended: threading.Event = field(default_factory=threading.Event)


class SplittableAttempt(SoloAttempt):
    """An execution that reports its progress, and gives shares of its work to the parts that ask."""

    worker: Worker

    def __init__(self, origin: Origin, worker: Worker, interval: float) -> None:
        super().__init__(origin.run, origin.role, origin.block, worker)
        self.key = self.facts["key"]
        self.facts["key"] = origin.key
        self.origin = origin
        self.interval = interval
        self.quiet = 0.0
        """The seconds for which no report is needed, since the task is far from straggling."""
        self.next = self.stop = 0
        """The range of items that nobody has begun. The lock guards it, and the shares."""
        self.lock = threading.Lock()
        self.cut = 0
        """How many parts the plugin has started."""
        self.claimed: set[int] = set()
        self.shares: dict[int, _Share] = {}
        self.has_seceded = False
        internals.add_handler(worker, f"{NAME}-claim", _claim)
        internals.add_handler(worker, f"{NAME}-deliver", _deliver)

    def drive(self, work: Work, steady: bool) -> Iterator[Any]:
        """Get all of the work done, here or by parts, and yield its pieces in order."""
        self.work = work
        self.steady = steady
        _running[self.id] = self
        try:
            yield from self._get_done(0, len(work.cost) - 1)
        finally:
            del _running[self.id]
            self.facts["parts"] = len(self.shares)

    def _get_done(self, start: int, stop: int) -> Iterator[Any]:
        """Yield the pieces of a range in order: first those made here, then those that parts have made."""
        with self.lock:
            self.next, self.stop, earlier = start, stop, set(self.shares)
        yield from self._work_from_the_front()
        for number in sorted(self.shares.keys() - earlier, key=lambda number: self.shares[number].start):
            share = self.shares[number]
            if not self._wait_for(number):  # its worker is lost or frozen
                yield from self._get_done(share.start, share.stop)
            elif share.pieces is None:  # it failed, and so would another
                yield from in_batches(self.work, share.start, share.stop)
            else:
                yield from share.pieces
            share.pieces = None

    def _work_from_the_front(self) -> Iterator[Any]:
        """Yield a piece for each batch until no item is left, and report progress between batches."""
        cost = self.work.cost
        first, most, growth = _STEADY if self.steady else _UNSTEADY
        budget = cost[-1] * first
        largest = min(cost[-1] * most, self.work.ceiling)
        # Smaller batches of steady work would gain nothing, and one with a fixed cost would shrink without end.
        smallest = budget if self.steady else 0
        began = reported = time.monotonic()
        previous_pace = 0.0
        travelling_bytes = 0
        while True:
            with self.lock:
                start = self.next
                if start >= self.stop:
                    return
                self.next = advance(self.work, start, self.stop, min(budget, largest))
            before = time.monotonic()
            piece = self.work.run(start, self.next)
            travelling_bytes += self.work.bytes_to_move(start, self.next, piece)
            yield piece
            now = time.monotonic()
            spent = cost[self.next] - cost[start]
            pace = max(now - before, 1e-6) / spent
            budget = max(min(growth * spent, max(_BATCH_SECONDS, self.quiet / 4) / pace), smallest)
            # Take the faster of two batches, since one may have held a compilation.
            remaining = float(min(pace, previous_pace) * (cost[self.stop] - cost[self.next]))
            if now - reported > max(self.interval, self.quiet) and remaining:
                split_before = bool(self.cut or self.facts["part"])
                self.ask(Progress(now - began, remaining, split_before, travelling_bytes / (now - began)))
                reported = time.monotonic()
            previous_pace = pace

    def _wait_for(self, number: int) -> bool:
        """Wait for a part for as long as it is alive. Return whether it has ended."""
        ended = self.shares[number].ended
        began = time.monotonic()
        if not self.has_seceded:
            secede()  # or a part that must be run again could wait for this very thread
            self.has_seceded = True
        while not ended.wait(_POLL_SECONDS) and number in self.ask(None):
            pass
        self.facts["waited"] += time.monotonic() - began
        return ended.is_set()

    def ask(self, progress: Progress | None) -> list[int]:
        """Report to the plugin, and return the numbers of the parts that are alive."""
        about = {"key": self.key, "worker": self.worker.address, "attempt": self.id, "origin": tuple(self.origin)}
        about |= {"progress": progress and tuple(progress), "cut": self.cut}
        try:
            reply = self.call(lambda: getattr(self.worker.scheduler, NAME)(**about))
        except Reschedule:
            raise
        except Exception:
            reply = None
        if reply is None:  # the plugin is out of reach or has failed, and it changes only speed
            return []
        if reply["abort"]:
            raise Reschedule  # ignored if the task was cancelled, and right if it has been asked for again since
        self.cut += reply["parts"]
        self.quiet = min(reply["slack"] / 2, _MOST_INTERVALS * self.interval)
        return list(reply["alive"])

    def call(self, request: Callable[[], Awaitable[Any]], meanwhile: Callable[[], Any] = list) -> Any:
        """Make a request on the worker's event loop and return the reply. Call `meanwhile` while it is slow to come."""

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
        """Cut an even share off the back, for one of `among` parts started so far. A part run again gets the same."""
        cost = self.work.cost
        with self.lock:
            if number not in self.shares:
                self.claimed.add(number)
                if self.next >= self.stop:
                    return None
                takers = max(among, self.cut) - len(self.claimed) + 2  # with this part and the straggler
                middle = cost[self.stop] - (cost[self.stop] - cost[self.next]) // takers
                start = int(np.clip(np.searchsorted(cost, middle, side="right") - 1, self.next, self.stop - 1))
                self.shares[number] = _Share(start, self.stop)
                self.stop = start
        share = self.shares[number]
        try:
            return cloudpickle.dumps((self.work.share(share.start, share.stop), self.steady, self.interval))
        except Exception:
            share.ended.set()
            raise


async def _claim(attempt: str, number: int, among: int) -> Any:
    """Answer a part's request for its share. This runs on the straggler's worker."""
    straggler = _running.get(attempt)
    share = await asyncio.to_thread(straggler.share_for, number, among) if straggler else None
    return to_serialize(share) if share else None


async def _deliver(attempt: str, number: int, pieces: bytes) -> None:
    """Receive the pieces of a part. This runs on the straggler's worker."""
    straggler = _running.get(attempt)
    if straggler and (share := straggler.shares.get(number)):
        share.pieces = await asyncio.to_thread(pickle.loads, pieces)
        share.ended.set()


def run_part(address: str, attempt: str, number: int, among: int, origin: Origin) -> None:
    """Claim a share from the straggler on the worker at `address`, do it, and deliver the pieces."""
    if contract.check_worker(worker := get_worker()):
        return
    part = SplittableAttempt(origin, worker, interval=0)

    def call(verb: str, **arguments: Any) -> Any:
        send = getattr(worker.rpc(address), f"{NAME}-{verb}")
        # Asking meanwhile ends the wait for a straggler whose worker has died.
        return part.call(lambda: send(attempt=attempt, number=number, **arguments), lambda: part.ask(None))

    with suppress(OSError):
        share = call("claim", among=among)
        if share is None:
            return
        try:
            work, steady, part.interval = pickle.loads(share)
            part.facts["part"] = True
            pieces = cloudpickle.dumps(list(part.drive(work, steady)))
        except Reschedule:
            raise
        except Exception:  # the straggler then meets the same error, and the user sees it as their own
            pieces = pickle.dumps(None)
        if address != worker.address:
            part.facts["bytes"] = len(share) + len(pieces)
        part.report()
        call("deliver", pieces=to_serialize(pieces))


@contextmanager
def supervise(label: Label) -> Iterator[SoloAttempt]:
    """Give a trigger or an aggregate the attempt that drives its work, and report that attempt when it ends."""
    run = label.run
    worker = current_worker()
    if worker and run.split and not contract.check_worker(worker) and NAME in worker.plugins:
        origin = Origin(run.token, label.role, label.block, worker.get_current_task())
        attempt: SoloAttempt = SplittableAttempt(origin, worker, parse_timedelta(run.split["interval"]))
    else:
        attempt = SoloAttempt(run.token, label.role, label.block, worker)
    yield attempt
    attempt.finish(run)
