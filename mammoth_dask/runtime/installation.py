"""Making a cluster ready for runs: checking its versions of the package and of Dask, and starting the plugins."""

import asyncio
import importlib
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent import futures as concurrent
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client, Worker, WorkerPlugin

from ..version import __version__
from ..warning import warn
from . import contract, internals
from .events import NAME, RELAYED, WARNINGS, Event, publish
from .scheduler.plugin import PLAIN, Mammoth
from .scheduler.preferences import DropPreferences
from .scheduler.relay import Relay

_REPLY_SECONDS = 10.0
"""The longest wait for the workers' replies, since one of them may be frozen."""


@dataclass
class _Installation:
    """What one client knows of its cluster."""

    is_plain: bool = False
    """Whether Dask lacks an internal, so that runs go on as plain graphs."""
    checks: dict[str, concurrent.Future[Any]] = field(default_factory=dict)
    """For each worker, the request that checks it."""
    monitors: int = 0
    """How many monitors are open."""


_lock = threading.Lock()
_monitors_lock = threading.Lock()
_installations: WeakKeyDictionary[Client, _Installation] = WeakKeyDictionary()


def install(client: Client) -> None:
    """Check the cluster's versions of the package and of Dask, and start the plugins. Each worker is checked once."""
    with _lock:
        is_first = client not in _installations
        check = _checker()
        known = _installations.get(client) or _Installation()
        found = {"the scheduler": client.run_on_scheduler(check)} if is_first else {}
        found |= _check_workers(client, known, check)
        for where, (version, _) in found.items():
            if version != __version__:
                has = f"has mammoth_dask {version}" if version else "cannot import mammoth_dask"
                raise RuntimeError(
                    f"{where} {has}, and this process has {__version__}. Install that same version in the "
                    f"environment or image of the cluster's scheduler and workers, and start the cluster again"
                )
        broken = sorted({name for _, names in found.values() for name in names})
        if is_first:
            client.subscribe_topic(WARNINGS, partial(_receive, client.id))
            client.register_plugin(Relay())
            _installations[client] = known
        if broken and not known.is_plain:
            known.is_plain = True
            client.run_on_scheduler(_stand_down)
            warn(f"this version of Dask lacks {', '.join(broken)}, or has changed it. {PLAIN}")
        elif is_first:
            _start_plugins(client)


@contextmanager
def listening(client: Client) -> Iterator[None]:
    """Receive the events of this client's tasks inside the block. Sending them always would slow the scheduler."""
    install(client)
    known = _installations[client]
    with _monitors_lock:
        known.monitors += 1
        if known.monitors == 1:
            client.subscribe_topic(RELAYED, partial(_receive, client.id))
    try:
        yield
    finally:
        with _monitors_lock:
            known.monitors -= 1
            if not known.monitors and client.status == "running":
                client.unsubscribe_topic(RELAYED)


def _check_workers(client: Client, known: _Installation, check: Callable[..., Any]) -> dict[str, Any]:
    """Return what the check found on each worker. One that is slow to reply is looked at again by the next call."""
    workers = list(client.nthreads())
    new = [address for address in workers if address not in known.checks]
    if new:
        requests = {each: _begin(client, partial(client.run, check, workers=[each], on_error="ignore")) for each in new}
        concurrent.wait(requests.values(), _REPLY_SECONDS)
        known.checks |= requests
    known.checks = {address: known.checks[address] for address in workers}
    replies = (request.result() for request in known.checks.values() if request.done() and not request.exception())
    return {f"the worker {address}": found for reply in replies for address, found in reply.items()}


def _begin(client: Client, method: Callable[[], Any]) -> concurrent.Future[Any]:
    """Call a method of the client without waiting for it. On the client's own loop, its methods return coroutines."""

    async def call() -> Any:
        return await method()

    return asyncio.run_coroutine_threadsafe(call(), client.loop.asyncio_loop)  # type: ignore[union-attr]


def _start_plugins(client: Client) -> None:
    client.register_plugin(DropPreferences())
    client.register_plugin(Mammoth())
    with suppress(TimeoutError, OSError):  # a worker is frozen or has just died; the others have the plugin
        _begin(client, partial(client.register_plugin, _worker_plugin())).result(_REPLY_SECONDS)
    if client.run_on_scheduler(_has_lost_page):
        warn("the dashboard has no Mammoth page, since Dask or Bokeh has changed: see the scheduler's log")


def _has_lost_page(dask_scheduler: Any) -> bool:
    return bool(dask_scheduler.plugins[NAME].has_lost_page)


def _stand_down(dask_scheduler: Any) -> None:
    plugin = dask_scheduler.plugins.get(NAME)
    if plugin:
        plugin.stand_down()


def _receive(client: str, logged: tuple[float, tuple[tuple[str, ...] | None, Event]]) -> None:
    """Act on an event from the relay if it is for this client. One that names no clients is for all."""
    _, (clients, event) = logged
    if clients is not None and client not in clients:
        return
    if event["kind"] == "warning":
        warnings.warn(event["text"], stacklevel=1)
    else:
        publish(event | {"client": client})


def _checker() -> Callable[..., Any]:
    """Return the check of a scheduler or worker. It is local, so that it is sent whole and needs no package there."""
    ours = __version__
    module = contract.__name__

    def check(dask_scheduler: Any = None, dask_worker: Any = None) -> tuple[Any, list[str]]:
        try:
            version = getattr(importlib.import_module("mammoth_dask"), "__version__", None)
        except ImportError:
            return None, []
        if version != ours:
            return version, []
        there = importlib.import_module(module)
        is_worker = isinstance(dask_worker, Worker)  # Dask passes a scheduler under both names
        return version, there.check_worker(dask_worker) if is_worker else there.check_scheduler(dask_scheduler)

    return check


def _worker_plugin() -> WorkerPlugin:
    """Return the workers' plugin. It is local too: a new worker may set it up before an uploaded package arrives."""
    plugin_name = NAME
    resource = internals.RESOURCE

    class MammothWorker(WorkerPlugin):
        """Gives a worker the resource by which tasks are pinned to it, and reports the bytes that it receives."""

        name = plugin_name
        idempotent = True

        async def setup(self, worker: Any) -> None:
            self.worker = worker
            self.received = dict[Any, int]()
            with suppress(AttributeError, TypeError):  # the worker must still start, and the next call will warn
                await worker.set_resources(**{resource + worker.address: 1e9})

        def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
            if (start, finish) == ("flight", "memory"):
                fetched = self.worker.state.tasks[key]
                reader = next((task for task in fetched.dependents if task.state == "waiting"), None)
                if reader:
                    self.received[reader.key] = self.received.get(reader.key, 0) + fetched.get_nbytes()
            elif key in self.received:  # all of its inputs have come
                self.worker.log_event(plugin_name, {"kind": "transfer", "key": key, "bytes": self.received.pop(key)})

    return MammothWorker()


def is_plain(client: Client) -> bool:
    """Return whether the cluster's Dask lacks an internal, so that runs go on as plain graphs."""
    install(client)
    return _installations[client].is_plain


def run_on_workers(client: Client, function: Callable[..., Any]) -> None:
    """Call a function on every worker. Errors are ignored, and a frozen worker is not waited for."""
    concurrent.wait([_begin(client, partial(client.run, function, on_error="ignore"))], _REPLY_SECONDS)
