"""Finding the cluster or the threads that will run a graph, and uploading large inputs."""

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

_UNSEEN = Machine(threads=16, memory=16 * 2.0**31, worker_memory=float("inf"), workers=8)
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
    return client if isinstance(client, Client) and not client.asynchronous else None


def machine() -> Machine:
    """Return the threads and the memory of the cluster, or without one of this process."""
    client = active_client()
    if client is None:
        return Machine(dask.config.get("num_workers", None) or CPU_COUNT, MEMORY_LIMIT, MEMORY_LIMIT)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    memory = [worker["memory_limit"] or MEMORY_LIMIT for worker in workers]
    threads = sum(worker["nthreads"] for worker in workers)
    return Machine(threads, sum(memory), max(memory), len(memory)) if memory else _UNSEEN


def runtime() -> Runtime:
    """Make ready whatever will run a graph, and return what the compiler needs to know of it."""
    threads.install()
    client = active_client()
    if client:
        install(client)
    return Runtime(machine(), supervise, ship)


def ship(name: str, values: Sequence[Any], sizes: Sequence[int]) -> Sequence[Any]:
    """Upload task inputs that are large together, and return what stands for each. Return small inputs unchanged.

    They go as tasks, in messages of bounded size. Scattered data would be lost with the worker that holds it.
    """
    most = parse_bytes(setting("graph-bytes"))
    if sum(sizes) <= most or (client := active_client()) is None:
        return values
    bundles = _spans(sizes, min(_BUNDLE_BYTES, most // 2))
    tasks = [Task((name, number), list, values[span]) for number, span in enumerate(bundles)]
    futures = []
    for message in _spans([sum(sizes[span]) for span in bundles], most // 2):
        layer = {task.key: task for task in tasks[message]}
        futures += client.get(HighLevelGraph.from_collections(name, layer), list(layer), sync=False)
    return [
        Task(None, getitem, future, at) for future, span in zip(futures, bundles) for at in range(len(values[span]))
    ]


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
