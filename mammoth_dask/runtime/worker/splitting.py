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
from functools import partial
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
from .batching import Pacer

_POLL_SECONDS = 0.5
_MOST_INTERVALS = 5
"""A task that is far from straggling reports less often, but must still hear soon that it is cancelled."""
_CLOSING = (Status.closing, Status.closed, Status.failed)
_CLAIM = f"{NAME}-claim"
_DELIVER = f"{NAME}-deliver"

_running: dict[str, "SplittableAttempt"] = {}
"""The attempts in this process that can give work away, by their ids."""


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
        self.key = worker.get_current_task()
        self.origin = origin
        self.facts["key"] = origin.key  # a part's report goes to the clients of its straggler
        self.interval = interval
        """The seconds between reports of progress."""
        self.quiet_seconds = 0.0
        """For how long no report is needed, since the task is far from straggling."""
        self.has_seceded = False

        self.lock = threading.Lock()
        """Guards `front`, `back` and the shares."""
        self.front = 0
        self.back = 0
        """Nobody has begun the items from `front` to `back`."""
        self.parts_started = 0
        self.claimed: set[int] = set()
        """The numbers of the parts that have asked for a share."""
        self.shares: dict[int, _Share] = {}

        internals.add_handler(worker, _CLAIM, _claim)
        internals.add_handler(worker, _DELIVER, _deliver)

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
            self.front = start
            self.back = stop
            earlier = set(self.shares)
        yield from self._work_from_the_front()

        given_away = self.shares.keys() - earlier
        for number in sorted(given_away, key=lambda number: self.shares[number].start):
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
        pacer = Pacer(self.work, self.steady)
        began = time.monotonic()
        reported = began
        travelling_bytes = 0
        while True:
            with self.lock:
                start = self.front
                if start >= self.back:
                    return
                stop = advance(self.work, start, self.back, pacer.budget)
                self.front = stop

            batch_began = time.monotonic()
            piece = self.work.run(start, stop)
            travelling_bytes += self.work.bytes_to_move(start, stop, piece)
            yield piece
            now = time.monotonic()
            pacer.note_batch(cost[stop] - cost[start], now - batch_began, self.quiet_seconds)

            remaining = pacer.seconds_for(cost[self.back] - cost[stop])
            is_due = now - reported > max(self.interval, self.quiet_seconds)
            if is_due and remaining:
                elapsed = now - began
                split_before = self.parts_started > 0 or self.facts["part"]
                self.ask(Progress(elapsed, remaining, split_before, traffic=travelling_bytes / elapsed))
                reported = time.monotonic()

    def _wait_for(self, number: int) -> bool:
        """Wait for a part for as long as it is alive. Return whether it has ended."""
        ended = self.shares[number].ended
        began = time.monotonic()
        if not self.has_seceded:
            secede()  # or a part that must be run again could wait for this very thread
            self.has_seceded = True
        while not ended.wait(_POLL_SECONDS):
            if number not in self.ask(None):
                break
        self.facts["waited"] += time.monotonic() - began
        return ended.is_set()

    def ask(self, progress: Progress | None) -> list[int]:
        """Report to the scheduler plugin, and return the numbers of the parts that are alive."""
        report = {
            "key": self.key,
            "worker": self.worker.address,
            "attempt": self.id,
            "origin": tuple(self.origin),
            "progress": tuple(progress) if progress else None,
            "started": self.parts_started,
        }
        try:
            reply = self.call(lambda: getattr(self.worker.scheduler, NAME)(**report))
        except Reschedule:
            raise
        except Exception:
            reply = None
        if reply is None:  # the plugin is out of reach or has failed, and it changes only speed
            return []
        if reply["abort"]:
            raise Reschedule  # ignored if the task was cancelled, and right if it has been asked for again since

        self.parts_started += reply["parts"]
        self.quiet_seconds = min(reply["slack"] / 2, _MOST_INTERVALS * self.interval)
        return list(reply["alive"])

    def call(self, request: Callable[[], Awaitable[Any]], meanwhile: Callable[[], Any] | None = None) -> Any:
        """Make a request on the worker's event loop and return the reply. Call `meanwhile` while it is slow to come."""

        async def send() -> Any:
            return await request()

        future = asyncio.run_coroutine_threadsafe(send(), self.worker.loop.asyncio_loop)  # type: ignore[attr-defined]
        try:
            while not wait([future], _POLL_SECONDS).done:
                if self.worker.status in _CLOSING:
                    raise Reschedule
                if meanwhile:
                    meanwhile()
            return future.result()
        finally:
            future.cancel()

    def share_for(self, number: int, among: int) -> bytes | None:
        """Return the pickled share of one of `among` parts, or None if no work is left. A rerun gets the same share."""
        with self.lock:
            if number not in self.shares:
                self.claimed.add(number)
                if self.front >= self.back:
                    return None
                unclaimed = max(among, self.parts_started) - len(self.claimed)
                self.shares[number] = self._cut_from_the_back(takers=unclaimed + 2)  # with this part and the straggler

        share = self.shares[number]
        try:
            return cloudpickle.dumps((self.work.share(share.start, share.stop), self.steady, self.interval))
        except Exception:
            share.ended.set()
            raise

    def _cut_from_the_back(self, takers: int) -> _Share:
        """Take one of `takers` even shares from the items that nobody has begun. It has at least one item."""
        cost = self.work.cost
        even_share = (cost[self.back] - cost[self.front]) // takers
        start = np.searchsorted(cost, cost[self.back] - even_share, side="right") - 1
        share = _Share(start=int(np.clip(start, self.front, self.back - 1)), stop=self.back)
        self.back = share.start
        return share


async def _claim(attempt: str, number: int, among: int) -> Any:
    """Answer a part's request for its share. This runs on the straggler's worker."""
    straggler = _running.get(attempt)
    if straggler is None:
        return None
    share = await asyncio.to_thread(straggler.share_for, number, among)
    return to_serialize(share) if share else None


async def _deliver(attempt: str, number: int, pieces: bytes) -> None:
    """Receive the pieces of a part. This runs on the straggler's worker."""
    straggler = _running.get(attempt)
    if straggler is None or number not in straggler.shares:
        return
    share = straggler.shares[number]
    share.pieces = await asyncio.to_thread(pickle.loads, pieces)
    share.ended.set()


def run_part(address: str, attempt: str, number: int, among: int, origin: Origin) -> None:
    """Claim a share from the straggler on the worker at `address`, do it, and deliver the pieces."""
    worker = get_worker()
    if contract.check_worker(worker):
        return
    part = SplittableAttempt(origin, worker, interval=0)

    def call_straggler(handler: str, **arguments: Any) -> Any:
        request = partial(getattr(worker.rpc(address), handler), attempt=attempt, number=number, **arguments)
        # Asking the scheduler meanwhile ends the wait for a straggler whose worker has died.
        return part.call(request, meanwhile=lambda: part.ask(None))

    with suppress(OSError):
        share = call_straggler(_CLAIM, among=among)
        if share is None:
            return
        pieces = _do_share(part, share)
        if address != worker.address:
            part.facts["bytes"] = len(share) + len(pieces)
        part.report()
        call_straggler(_DELIVER, pieces=to_serialize(pieces))


def _do_share(part: SplittableAttempt, share: bytes) -> bytes:
    """Return the pickled pieces of a pickled share, or a pickled None if the work failed."""
    try:
        work, steady, interval = pickle.loads(share)
        part.interval = interval
        part.facts["part"] = True
        return cloudpickle.dumps(list(part.drive(work, steady)))
    except Reschedule:
        raise
    except Exception:  # the straggler then meets the same error, and the user sees it as their own
        return pickle.dumps(None)


@contextmanager
def supervise(label: Label) -> Iterator[SoloAttempt]:
    """Give a trigger or an aggregate the attempt that drives its work, and report that attempt when it ends."""
    run = label.run
    worker = current_worker()
    attempt: SoloAttempt
    if worker and run.split and _can_split(worker):
        origin = Origin(run=run.token, role=label.role, block=label.block, key=worker.get_current_task())
        attempt = SplittableAttempt(origin, worker, interval=parse_timedelta(run.split["interval"]))
    else:
        attempt = SoloAttempt(run.token, label.role, label.block, worker)
    yield attempt
    attempt.finish(run)


def _can_split(worker: Worker) -> bool:
    return not contract.check_worker(worker) and NAME in worker.plugins
