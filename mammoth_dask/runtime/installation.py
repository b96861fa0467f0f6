"""Making a cluster ready for runs: checking its software, and starting the plugins."""

import inspect
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from distributed import Client, WorkerPlugin

from ..simd.cache import announce
from ..warning import warn
from . import contract, internals, versions
from .events import NAME, RELAYED, WARNINGS, Event, publish
from .requests import REPLY_SECONDS, Survey, begin, run_on_worker
from .scheduler.plugin import PLAIN, Mammoth
from .scheduler.preferences import DropPreferences
from .scheduler.relay import Relay
from .scheduler.shelf import KernelShelf
from .worker import plugin as worker_plugin


async def _broken_internals(client: Client, address: str) -> list[str]:
    return await run_on_worker(client, address, contract.check_worker)


@dataclass
class _Installation:
    """What one client knows of its cluster."""

    is_plain: bool = False
    """Whether Dask lacks an internal, so that runs go on as plain graphs."""
    workers: Survey = field(default_factory=lambda: Survey(_broken_internals))
    """The internals that each worker lacks."""
    monitors: int = 0
    """How many monitors are open."""


_lock = threading.Lock()
_monitors_lock = threading.Lock()
_installations: WeakKeyDictionary[Client, _Installation] = WeakKeyDictionary()


def install(client: Client) -> None:
    """Check the cluster's software, and start the plugins. The scheduler and each worker are checked only once."""
    with _lock:
        workers = versions.require_same(client)
        is_first = client not in _installations
        installation = _Installation() if is_first else _installations[client]

        broken = set[str]()
        if is_first:
            broken.update(client.run_on_scheduler(contract.check_scheduler))
        for names in installation.workers.answers(client, workers).values():
            broken.update(names)

        if is_first:
            client.subscribe_topic(WARNINGS, partial(_receive, client.id))
            client.register_plugin(Relay())
            _installations[client] = installation
        if broken and not installation.is_plain:
            installation.is_plain = True
            client.run_on_scheduler(_stand_down)
            warn(f"this version of Dask lacks {', '.join(sorted(broken))}, or has changed it. {PLAIN}")
        elif is_first:
            _start_plugins(client)


def is_plain(client: Client) -> bool:
    """Return whether the cluster's Dask lacks an internal, so that runs go on as plain graphs."""
    install(client)
    return _installations[client].is_plain


@contextmanager
def listening(client: Client) -> Iterator[None]:
    """Receive the events of this client's tasks inside the block. Sending them always would slow the scheduler."""
    install(client)
    installation = _installations[client]
    with _monitors_lock:
        installation.monitors += 1
        if installation.monitors == 1:
            client.subscribe_topic(RELAYED, partial(_receive, client.id))
    try:
        yield
    finally:
        with _monitors_lock:
            installation.monitors -= 1
            if not installation.monitors and client.status == "running":
                client.unsubscribe_topic(RELAYED)


class _PluginAsText(WorkerPlugin):
    """Stands in for the workers' plugin in the caller. A worker that unpickles it builds the real one from its text."""

    name = NAME
    idempotent = True

    def __reduce__(self) -> tuple[Any, ...]:
        namespace = {
            "__name__": worker_plugin.__name__,
            "source": inspect.getsource(worker_plugin),
            "file": worker_plugin.__file__,
            "arguments": (NAME, internals.RESOURCE),
        }
        return eval, ("exec(compile(source, file, 'exec')) or MammothWorker(*arguments)", namespace)


def _start_plugins(client: Client) -> None:
    client.register_plugin(DropPreferences())
    client.register_plugin(KernelShelf())
    client.register_plugin(Mammoth())
    with suppress(TimeoutError, OSError):  # a worker is frozen or has just died; the others have the plugin
        begin(client, lambda: client.register_plugin(_PluginAsText())).result(REPLY_SECONDS)
    if client.run_on_scheduler(_has_lost_page):
        warn("the dashboard has no Mammoth page, since Dask or Bokeh has changed: see the scheduler's log")


def _has_lost_page(dask_scheduler: Any) -> bool:
    return bool(dask_scheduler.plugins[NAME].has_lost_page)


def _stand_down(dask_scheduler: Any) -> None:
    plugin = dask_scheduler.plugins.get(NAME)
    if plugin:
        plugin.stand_down()


def _receive(client_id: str, logged: tuple[float, tuple[tuple[str, ...] | None, Event]]) -> None:
    """Act on an event from the relay if it is for this client. One that names no clients is for all."""
    _time, (recipients, event) = logged
    if recipients is not None and client_id not in recipients:
        return
    if event["kind"] == "warning":
        warnings.warn(event["text"], stacklevel=1)
    elif event["kind"] == "compiling":
        announce()
    else:
        publish(event | {"client": client_id})
