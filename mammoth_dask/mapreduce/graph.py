"""The task graph of one iteration."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from dask.task_spec import GraphNode, Task, TaskRef
from dask.typing import Key

from .steps import collect, map_part, reduce_buckets

# The shuffle has a task for each worker and reducer, so this bounds its cost on a large cluster.
MAX_REDUCERS = 16
STEPS = ("payload", "broadcast", "map", "shuffle", "reduce")


def step_key(step: str) -> Key:
    """Return a new task key, in the group of one of the `STEPS`."""
    return (f"iterate-{step}", uuid4().hex)


@dataclass
class Iteration:
    """One iteration's tasks, the worker that each must run on, and the keys of the map and reduce tasks."""

    tasks: dict[Key, GraphNode] = field(default_factory=dict)
    workers: dict[Key, str] = field(default_factory=dict)
    maps: dict[int, Key] = field(default_factory=dict)
    reduces: list[Key] = field(default_factory=list)

    def add(self, step: str, worker: str, *call: Any) -> Key:
        """Add a task that calls a function with its arguments on a worker, and return its key."""
        key = step_key(step)
        self.tasks[key] = Task(key, *call)
        self.workers[key] = worker
        return key


def iteration_graph(
    job: Sequence[Any], parts: Sequence[Any], hosts: Sequence[str], reducers: Sequence[str], mapped: Mapping[int, Key]
) -> Iteration:
    """Build the tasks that map each part on its host, collect each host's output by reducer, and reduce it.

    `job` is a function and its arguments, which make the `Instructions` on each worker. `reducers` names the worker of
    each reducer. `mapped` gives, by part, the map tasks that an interrupted attempt left to be reused.
    """
    graph = Iteration()
    instructions = {}
    for worker in [*hosts, *reducers]:
        if worker not in instructions:
            instructions[worker] = TaskRef(graph.add("broadcast", worker, *job))

    outputs_by_host = defaultdict(list)
    for index, (part, host) in enumerate(zip(parts, hosts)):
        key = mapped.get(index)
        if key is None:
            key = graph.add("map", host, map_part, instructions[host], index, part, len(reducers))
            graph.maps[index] = key
        outputs_by_host[host].append(TaskRef(key))

    for number, worker in enumerate(reducers):
        shares = []
        for host, outputs in outputs_by_host.items():
            shares.append(TaskRef(graph.add("shuffle", host, collect, number, *outputs)))
        graph.reduces.append(graph.add("reduce", worker, reduce_buckets, instructions[worker], *shares))
    return graph
