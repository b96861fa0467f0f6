"""Getting the parts onto a cluster's workers, and choosing each part's host: the worker that maps it."""

import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, NamedTuple

import cloudpickle
import dask
from dask.task_spec import GraphNode
from dask.typing import Key
from distributed import Client, Future, wait

from ..runtime.scheduler.preferences import DropPreferences
from .cache import Entry
from .loading import LoadedPart, loading_graph, part_key
from .parts import Part


class WorkerLost(Exception):
    """A worker has left, so this attempt at an iteration cannot finish."""


class _Load(NamedTuple):
    """A part that is to be loaded on its host, under a new key."""

    key: Key
    part: Part
    entry: Entry
    host: str


def worker_threads(client: Client) -> dict[str, int]:
    """Return the number of threads of each worker, waiting until there is a worker."""
    threads = client.nthreads()
    while not threads:
        _result(client.submit(int, pure=False))  # a waiting task is what makes an adaptive cluster grow
        threads = client.nthreads()
    return dict(threads)


def _result(future: Future) -> Any:
    """Return a future's result, and release it. Dask keeps its error, whose traceback would keep all the parts."""
    try:
        return future.result()
    finally:
        future.release()


def submit(
    client: Client, graph: Mapping[Key, GraphNode], keys: list[Key], workers: Mapping[Key, str], strict: bool
) -> dict[Key, Future]:
    """Start a graph, and return futures for `keys`.

    `workers` names the worker of some tasks. If `strict` they must run there, and otherwise they only prefer it.
    """
    restrictions = defaultdict(list, {key: [worker] for key, worker in workers.items()})
    with dask.annotate(workers=restrictions.__getitem__, allow_other_workers=not strict):
        return dict(zip(keys, client.get(graph, keys, sync=False)))


def scatter(client: Client, values: Mapping[Key, Any], workers: list[str]) -> dict[Key, Future]:
    """Send values to some of the given workers."""
    if not values:
        return {}
    try:
        return dict(client.scatter(values, workers=workers))
    except (OSError, KeyError) as error:
        time.sleep(0.5)  # a connection breaks before the scheduler knows that its worker has gone
        if client.nthreads().keys() >= set(workers):
            raise
        raise WorkerLost from error


def load_parts(client: Client, parts: list[Part], entries: list[Entry]) -> list[str]:
    """Load the parts that the cluster does not hold, and return the worker that holds each part."""
    if any(_missing(entry) for entry in entries):
        _start_loading(client, parts, entries)
    futures = [entry.held for entry in entries]
    with suppress(CancelledError):
        wait(futures)
    while not any(_missing(entry) for entry in entries):
        holders = client.who_has(futures)
        if all(holders.get(future.key) for future in futures):
            return [min(holders[future.key]) for future in futures]
        time.sleep(0.05)  # Dask is loading a lost part again, or is about to tell us that it cannot
    _raise_failure(entries)
    raise WorkerLost


def share_with_newcomers(
    client: Client, entries: list[Entry], hosts: list[str], threads: Mapping[str, int]
) -> list[str]:
    """Give workers that have joined their share of the parts, and return each part's host.

    Nothing is loaded again: Dask copies a part to its new host when the map task there needs it.
    """
    hosts = list(hosts)
    counts = Counter(hosts)
    present = frozenset(threads)
    for index, entry in enumerate(entries):
        old = hosts[index]
        newcomers = sorted(present - entry.dealt_among)
        if not entry.dealt_among or not newcomers or old not in present:
            continue

        new = _least_busy(newcomers, counts, threads)
        evens_the_load = (counts[new] + 1) / threads[new] < counts[old] / threads[old]
        if evens_the_load and _ask_if_it_can_travel(client, entry):
            entry.moved_to = new
            hosts[index] = new
            counts[old] -= 1
            counts[new] += 1
        entry.dealt_among = present
    return hosts


def _ask_if_it_can_travel(client: Client, entry: Entry) -> bool:
    try:
        return bool(_result(client.submit(_can_travel, entry.held, pure=False)))
    except CancelledError as error:  # the part was a value, and was lost with its worker
        raise WorkerLost from error


def _least_busy(workers: Iterable[str], counts: Counter[str], threads: Mapping[str, int]) -> str:
    """Return the worker that would have the fewest parts for each thread, if it took one more."""
    return min(workers, key=lambda worker: (counts[worker] + 1) / threads[worker])


def _can_travel(part: LoadedPart) -> bool:
    """Tell whether a part survives pickling. A loader may return one that does not, such as an open file."""
    buffers: list[pickle.PickleBuffer] = []  # so that arrays are not copied
    try:
        pickle.loads(cloudpickle.dumps(part, protocol=5, buffer_callback=buffers.append), buffers=buffers)
    except Exception:  # a class's own pickling can raise anything
        return False
    return True


def _missing(entry: Entry) -> bool:
    return entry.held is None or entry.held.status in ("cancelled", "error")


def _raise_failure(entries: list[Entry]) -> None:
    """Raise the error of the first loader that failed, if any did."""
    failed = [entry for entry in entries if entry.held.status == "error"]
    if failed:
        try:
            failed[0].held.result()
        finally:
            # The scheduler would give the next job the same error, without running the loader again.
            for entry in failed:
                entry.held.release()
                entry.held = None


def _start_loading(client: Client, parts: list[Part], entries: list[Entry]) -> None:
    """Deal the missing parts to the workers, in proportion to their threads."""
    threads = worker_threads(client)
    holders = client.who_has([entry.held for entry in entries if not _missing(entry)])
    counts = Counter(min(workers) for workers in holders.values() if workers)

    loads = []
    for part, entry in zip(parts, entries):
        if _missing(entry):
            host = _least_busy(threads, counts, threads)
            counts[host] += 1
            entry.dealt_among = frozenset(threads)
            entry.moved_to = None
            loads.append(_Load(part_key(), part, entry, host))

    _run_loaders(client, [load for load in loads if load.part.lazy])
    for worker in threads:
        _send_values(client, [load for load in loads if load.host == worker and not load.part.lazy], worker)


def _run_loaders(client: Client, loads: list[_Load]) -> None:
    if not loads:
        return
    client.register_plugin(DropPreferences())
    graph = loading_graph({load.key: load.part.source for load in loads})
    workers = _spread(graph, hosts={load.key: load.host for load in loads})
    futures = submit(client, graph, [load.key for load in loads], workers, strict=False)
    for load in loads:
        load.entry.held = futures[load.key]
        if load.key not in workers:
            load.entry.dealt_among = frozenset()


def _send_values(client: Client, loads: list[_Load], worker: str) -> None:
    futures = scatter(client, {load.key: LoadedPart(load.part.source) for load in loads}, [worker])
    for load in loads:
        load.entry.held = futures[load.key]


def _spread(graph: Mapping[Key, GraphNode], hosts: Mapping[Key, str]) -> dict[Key, str]:
    """Assign each loading task to the host of the first part that needs it.

    A part that is made from data already on the cluster is not assigned, so Dask loads it where those data are.
    """
    workers: dict[Key, str] = {}
    seen: set[Key] = set()
    for key, host in hosts.items():
        own = []
        stack = [key]
        while stack:
            task = stack.pop()
            if task not in seen:
                seen.add(task)
                own.append(task)
                if task in graph:
                    stack.extend(graph[task].dependencies)
        if all(task in graph for task in own):
            workers.update(dict.fromkeys(own, host))
    return workers
