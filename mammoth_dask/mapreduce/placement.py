"""Getting the parts onto a cluster's workers, and choosing each part's host: the worker that maps it."""

import pickle
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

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


def worker_threads(client: Client) -> dict[str, int]:
    """Return the number of threads of each worker, waiting until there is a worker."""
    while not (threads := client.nthreads()):
        _result(client.submit(int, pure=False))  # a waiting task is what makes an adaptive cluster grow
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
    """Start a graph and return futures for `keys`. `workers` gives tasks a worker: required if `strict`, else
    preferred.
    """
    restrictions = defaultdict(list, {key: [worker] for key, worker in workers.items()})
    with dask.annotate(workers=restrictions.__getitem__, allow_other_workers=not strict):
        return dict(zip(keys, client.get(graph, keys, sync=False)))


def scatter(client: Client, values: Mapping[Key, Any], workers: list[str]) -> dict[Key, Future]:
    """Send values to some of the given workers."""
    try:
        return dict(client.scatter(values, workers=workers)) if values else {}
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
    hosts, counts, present = list(hosts), Counter(hosts), frozenset(threads)
    for index, entry in enumerate(entries):
        newcomers = sorted(present - entry.dealt_among)
        if not entry.dealt_among or not newcomers or hosts[index] not in present:
            continue
        old = hosts[index]
        new = _least_busy(newcomers, counts, threads)
        if (counts[new] + 1) / threads[new] < counts[old] / threads[old]:
            try:
                can_travel = _result(client.submit(_can_travel, entry.held, pure=False))
            except CancelledError as error:  # the part was a value, and was lost with its worker
                raise WorkerLost from error
            if can_travel:
                entry.moved_to = hosts[index] = new
                counts.update({old: -1, new: 1})
        entry.dealt_among = present
    return hosts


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
    missing = {part_key(): (part, entry) for part, entry in zip(parts, entries) if _missing(entry)}
    holders = client.who_has([entry.held for entry in entries if not _missing(entry)])
    counts = Counter(min(workers) for workers in holders.values() if workers)
    hosts = {}
    for key, (_, entry) in missing.items():
        hosts[key] = _least_busy(threads, counts, threads)
        counts[hosts[key]] += 1
        entry.dealt_among = frozenset(threads)
        entry.moved_to = None

    loaders = {key: part.source for key, (part, _) in missing.items() if part.lazy}
    if loaders:
        client.register_plugin(DropPreferences())
        graph = loading_graph(loaders)
        workers = _spread(graph, {key: hosts[key] for key in loaders})
        for key, future in submit(client, graph, list(loaders), workers, strict=False).items():
            _, entry = missing[key]
            entry.held = future
            if key not in workers:
                entry.dealt_among = frozenset()
    for worker in threads:
        values = {
            key: LoadedPart(part.source) for key, (part, _) in missing.items() if not part.lazy and hosts[key] == worker
        }
        for key, future in scatter(client, values, [worker]).items():
            missing[key][1].held = future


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
                stack.extend(graph[task].dependencies if task in graph else ())
        if all(task in graph for task in own):
            workers.update(dict.fromkeys(own, host))
    return workers
