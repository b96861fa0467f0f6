"""Getting the parts onto a cluster's workers, and finding them there."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

import dask
from dask.task_spec import GraphNode
from dask.typing import Key
from distributed import Client, Future, wait

from .cache import Entry
from .loading import Loaded, loading_graph, part_key
from .parts import Part


class WorkerLost(Exception):
    """An attempt at an iteration cannot finish."""


def worker_threads(client: Client) -> dict[str, int]:
    """Each worker's threads, once there is a worker."""
    while not (threads := client.nthreads()):
        client.submit(int, pure=False).result()  # a waiting task is what makes an adaptive cluster grow
    return dict(threads)


def submit(
    client: Client, graph: Mapping[Key, GraphNode], keys: list[Key], workers: Mapping[Key, str], strict: bool
) -> dict[Key, Future]:
    """Start a graph with some of its tasks bound to workers."""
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
    """Load the parts that the cluster does not hold, and give each part's worker."""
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


def _missing(entry: Entry) -> bool:
    return entry.held is None or entry.held.status in ("cancelled", "error")


def _raise_failure(entries: list[Entry]) -> None:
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
    """Deal the missing parts to the workers, so that each thread has as many."""
    threads = worker_threads(client)
    missing = {part_key(): (part, entry) for part, entry in zip(parts, entries) if _missing(entry)}
    holders = client.who_has([entry.held for entry in entries if not _missing(entry)])
    counts = Counter(min(workers) for workers in holders.values() if workers)
    homes = {}
    for key in missing:
        homes[key] = min(threads, key=lambda worker: (counts[worker] + 1) / threads[worker])
        counts[homes[key]] += 1

    loaders = {key: part.source for key, (part, _) in missing.items() if part.lazy}
    if loaders:
        graph = loading_graph(loaders)
        workers = _spread(graph, {key: homes[key] for key in loaders})
        for key, future in submit(client, graph, list(loaders), workers, strict=False).items():
            missing[key][1].held = future
    for worker in threads:
        values = {
            key: Loaded(part.source) for key, (part, _) in missing.items() if not part.lazy and homes[key] == worker
        }
        for key, future in scatter(client, values, [worker]).items():
            missing[key][1].held = future


def _spread(graph: Mapping[Key, GraphNode], homes: Mapping[Key, str]) -> dict[Key, str]:
    """Give each loading task the home of the first part that needs it.

    A part made from data that are on the cluster already gets none, and so goes where those are.
    """
    workers: dict[Key, str] = {}
    seen: set[Key] = set()
    for key, home in homes.items():
        own, stack = [], [key]
        while stack:
            if (task := stack.pop()) not in seen:
                seen.add(task)
                own.append(task)
                stack.extend(graph[task].dependencies if task in graph else ())
        if all(task in graph for task in own):
            workers.update(dict.fromkeys(own, home))
    return workers
