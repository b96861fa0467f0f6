"""Iterations on a cluster.

Dask's work stealing ignores a loose restriction and would copy parts about, so an iteration's tasks are pinned
strictly. A pinned task waits for ever once its worker has gone: the runner watches for that and submits it again.
"""

import pickle
from concurrent import futures as concurrent
from contextlib import ExitStack, suppress
from typing import NamedTuple

import cloudpickle
import dask
from dask.task_spec import Task, TaskRef
from distributed import Client, Future

from ..runtime import installation, requests
from .cache import entries_for
from .graph import MAX_REDUCERS, STEPS, iteration_graph, step_key
from .parts import Part
from .placement import WorkerLost, load_parts, scatter, share_with_newcomers, submit, worker_threads
from .steps import Instructions, Reduced

WATCH_SECONDS = 0.5
INLINE_BYTES = 8192


class _MapTask(NamedTuple):
    """A part's map task, which the next attempt reuses if the part has kept its host."""

    future: Future
    worker: str


class ClusterRunner:
    """Keeps the parts on the workers as futures, and sends each iteration to them."""

    def __init__(self, client: Client, parts: list[Part]) -> None:
        installation.install(client)
        self.client = client
        self.parts = parts
        copies = not client.scheduler.address.startswith("inproc://")
        self.entries = entries_for(parts, client.id, copies)

    def __enter__(self) -> "ClusterRunner":
        # The scheduler keeps a record whenever a group of tasks empties. A placeholder task keeps each group open,
        # so that the records grow by one for each job, and not by one for each iteration.
        keys = [step_key(step) for step in STEPS]
        graph = {key: Task(key, int) for key in keys}
        self.placeholders = submit(self.client, graph, keys, workers={}, strict=False)
        return self

    def __exit__(self, *error: object) -> None:
        for future in self.placeholders.values():
            future.release()

    def run(self, job: Instructions) -> list[Reduced]:
        """Run one iteration, trying again if a worker is lost, and return each reducer's output."""
        # Sent as bytes, the instructions are pickled once for all the workers, and the scheduler never opens them.
        payload = cloudpickle.dumps(job)
        attempts = 1 + dask.config.get("distributed.scheduler.allowed-failures")
        threads = sum(worker_threads(self.client).values())
        reducers = min(threads, MAX_REDUCERS)
        mapped: dict[int, _MapTask] = {}
        # Futures are released by hand, since a traceback would keep them alive.
        with ExitStack() as cleanup:
            for _ in range(attempts):
                with suppress(WorkerLost):
                    return self._attempt(payload, reducers, mapped, cleanup)
        raise RuntimeError(
            f"workers were lost in {attempts} attempts at one iteration: see their logs for a function that crashes or "
            "runs out of memory, or raise Dask's distributed.scheduler.allowed-failures"
        )

    def _attempt(self, payload: bytes, reducers: int, mapped: dict[int, _MapTask], cleanup: ExitStack) -> list[Reduced]:
        """Run the iteration, adding each part's map task to `mapped`, for the next attempt to reuse."""
        holders = load_parts(self.client, self.parts, self.entries)
        threads = worker_threads(self.client)
        hosts = []
        for entry, holder in zip(self.entries, holders):
            hosts.append(entry.moved_to if entry.moved_to in threads else holder)
        if not mapped:  # a later attempt moves nothing, so that it can reuse the finished map tasks
            hosts = share_with_newcomers(self.client, self.entries, hosts, threads)

        for index, task in list(mapped.items()):
            if task.worker != hosts[index] or task.future.status not in ("pending", "finished"):
                task.future.release()
                del mapped[index]

        workers = list(threads)
        graph = iteration_graph(
            job=[pickle.loads, self._post(payload, workers, cleanup)],
            parts=[TaskRef(entry.held.key) for entry in self.entries],
            hosts=hosts,
            reducers=[workers[number % len(workers)] for number in range(reducers)],
            mapped={index: task.future.key for index, task in mapped.items()},
        )
        futures = submit(self.client, graph.tasks, [*graph.maps.values(), *graph.reduces], graph.workers, strict=True)
        for index, key in graph.maps.items():
            mapped[index] = _MapTask(futures[key], hosts[index])
            cleanup.callback(futures[key].release)

        reduces = [futures[key] for key in graph.reduces]
        try:
            return self._gather(reduces, set(graph.workers.values()))
        finally:
            for future in reduces:
                future.release()

    def _post(self, payload: bytes, workers: list[str], cleanup: ExitStack) -> bytes | TaskRef:
        """Return a small payload as it is. Upload a large one, since Dask's logs keep the last 1,000 messages."""
        if len(payload) <= INLINE_BYTES:
            return payload
        (future,) = scatter(self.client, {step_key("payload"): payload}, workers).values()
        cleanup.callback(future.release)
        return TaskRef(future.key)

    def _gather(self, futures: list[Future], workers: set[str]) -> list[Reduced]:
        """Fetch the results, or raise `WorkerLost` if one of `workers` leaves first."""
        fetching = requests.begin(self.client, lambda: self.client.gather(futures, asynchronous=True))
        while not concurrent.wait([fetching], WATCH_SECONDS).done:
            if not workers <= self.client.nthreads().keys():
                raise WorkerLost
        # Dask cancels what depends on a lost value, since it cannot make that again.
        if any(future.cancelled() for future in futures):
            raise WorkerLost
        return list(fetching.result())
