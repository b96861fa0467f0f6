"""Finding the cluster or the threads that will run a graph, and uploading large inputs."""

import math
from collections.abc import Sequence
from itertools import pairwise
from operator import getitem
from typing import Any

import dask
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.utils import parse_bytes
from distributed import Client
from distributed.system import MEMORY_LIMIT

from ..graph.building import Runtime
from ..grids.blocks import Machine
from ..settings import setting
from . import threads
from .installation import install
from .worker.splitting import supervise

_NO_WORKERS_YET = Machine(threads=16, memory=32 * 2.0**30, worker_memory=math.inf, workers=8)
"""What is assumed of a cluster that has no workers yet."""
_BUNDLE_BYTES = 2**18
"""Small inputs are uploaded together, up to this size. Fetching that much costs a worker less than a task does."""


def active_client() -> Client | None:
    """Return the client that `compute` would use, unless there is none or it is asynchronous."""
    if dask.config.get("scheduler", None) in (None, "threads", "sync", "synchronous"):
        return None
    try:
        client = getattr(get_scheduler(), "__self__", None)
    except RuntimeError:  # an asynchronous client
        return None
    if isinstance(client, Client) and not client.asynchronous:
        return client
    return None


def check_versions() -> None:
    """Refuse a cluster that has another Python or version of the package. Call this before computing anything on it.

    It starts the plugins too, so that even the first tasks share the kernels that they compile.
    """
    client = active_client()
    if client:
        install(client)


def machine() -> Machine:
    """Return the threads and the memory of the cluster, or without one of this process."""
    client = active_client()
    if client is None:
        local_threads = dask.config.get("num_workers", None) or CPU_COUNT
        return Machine(threads=local_threads, memory=MEMORY_LIMIT, worker_memory=MEMORY_LIMIT)

    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    if not workers:
        return _NO_WORKERS_YET
    limits = [worker["memory_limit"] or MEMORY_LIMIT for worker in workers]
    return Machine(
        threads=sum(worker["nthreads"] for worker in workers),
        memory=sum(limits),
        worker_memory=max(limits),
        workers=len(workers),
    )


def runtime() -> Runtime:
    """Make ready whatever will run a graph, and return what the graph's builder needs to know of it."""
    threads.install()
    client = active_client()
    if client:
        install(client)
    return Runtime(machine(), supervise, ship)


def ship(name: str, values: Sequence[Any], sizes: Sequence[int]) -> Sequence[Any]:
    """Upload task inputs that are large together, and return what stands for each. Return small inputs unchanged.

    They go as tasks, in messages of bounded size. Scattered data would be lost with the worker that holds it.
    """
    graph_bytes = parse_bytes(setting("graph-bytes"))
    if sum(sizes) <= graph_bytes:
        return values
    client = active_client()
    if client is None:
        return values

    message_bytes = graph_bytes // 2
    bundles = _spans(sizes, min(_BUNDLE_BYTES, message_bytes))
    bundle_sizes = [sum(sizes[bundle]) for bundle in bundles]
    tasks = [Task((name, number), list, values[bundle]) for number, bundle in enumerate(bundles)]

    futures = []
    for message in _spans(bundle_sizes, message_bytes):
        layer = {task.key: task for task in tasks[message]}
        futures += client.get(HighLevelGraph.from_collections(name, layer), list(layer), sync=False)

    stand_ins = []
    for future, bundle in zip(futures, bundles):
        stand_ins += [Task(None, getitem, future, index) for index in range(bundle.stop - bundle.start)]
    return stand_ins


def _spans(sizes: Sequence[int], most: int) -> list[slice]:
    """Cut a row of items into spans whose sizes add up to no more than `most`. A larger item is alone in its span."""
    starts = list[int]()
    total = 0
    for index, size in enumerate(sizes):
        if not starts or total + size > most:
            starts.append(index)
            total = 0
        total += size
    return [slice(start, stop) for start, stop in pairwise([*starts, len(sizes)])]
