"""Finding the cluster or the threads that will run a graph, and uploading large inputs."""

from typing import Any

import dask
from dask.base import get_scheduler
from dask.highlevelgraph import HighLevelGraph
from dask.system import CPU_COUNT
from dask.task_spec import Task
from dask.utils import parse_bytes
from distributed import Client
from distributed.system import MEMORY_LIMIT

from ..compiler.blocks import Machine
from ..compiler.graph import Runtime
from ..settings import setting
from . import threads
from .installation import install
from .splitting import supervise

_UNSEEN = Machine(threads=16, memory=16 * 2.0**31, worker_memory=float("inf"), workers=8)
"""What is assumed of a cluster that has no workers yet."""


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
    if (client := active_client()) is None:
        return Machine(dask.config.get("num_workers", None) or CPU_COUNT, MEMORY_LIMIT, MEMORY_LIMIT)
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    memory = [worker["memory_limit"] or MEMORY_LIMIT for worker in workers]
    threads = sum(worker["nthreads"] for worker in workers)
    return Machine(threads, sum(memory), max(memory), len(memory)) if memory else _UNSEEN


def runtime() -> Runtime:
    """Make ready whatever will run a graph, and return what the compiler needs to know of it."""
    threads.install()
    if client := active_client():
        install(client)
    return Runtime(machine(), supervise, ship)


def ship(name: str, values: list[Any], size: int) -> list[Any]:
    """Upload large task inputs and return their futures. Return small inputs unchanged.

    They go as tasks, in messages of bounded size. Scattered data would be lost with the worker that holds it.
    """
    most = parse_bytes(setting("graph-bytes"))
    if size <= most or (client := active_client()) is None:
        return values
    tasks = [Task((name, number), _unwrap, [value]) for number, value in enumerate(values)]
    step, futures = max(1, int(len(values) * most / size / 2)), []
    for start in range(0, len(tasks), step):
        layer = {task.key: task for task in tasks[start : start + step]}
        futures += client.get(HighLevelGraph.from_collections(name, layer), list(layer), sync=False)
    return futures


def _unwrap(box: list[Any]) -> Any:
    return box[0]
