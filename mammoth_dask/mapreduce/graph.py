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
STEPS = ("parcel", "broadcast", "map", "shuffle", "reduce")


def step_key(step: str) -> Key:
    """A new task key, in the group of one of the `STEPS`."""
    return (f"iterate-{step}", uuid4().hex)


@dataclass
class Iteration:
    """Tasks, the worker that each must run on, and the keys of the map and reduce tasks."""

    tasks: dict[Key, GraphNode] = field(default_factory=dict)
    workers: dict[Key, str] = field(default_factory=dict)
    maps: dict[int, Key] = field(default_factory=dict)
    reduces: list[Key] = field(default_factory=list)

    def add(self, step: str, worker: str, *call: Any) -> Key:
        key = step_key(step)
        self.tasks[key] = Task(key, *call)
        self.workers[key] = worker
        return key


def iteration_graph(
    job: Sequence[Any], parts: Sequence[Any], homes: Sequence[str], reducers: Sequence[str], mapped: Mapping[int, Key]
) -> Iteration:
    """Map each part at its home, collect each worker's output by reducer, and reduce.

    `job` is a function and its arguments, which make the `Job` on each worker. `reducers` names the worker of each
    reducer. `mapped` has the map tasks that an interrupted attempt at this iteration left behind.
    """
    graph = Iteration()
    jobs = {worker: TaskRef(graph.add("broadcast", worker, *job)) for worker in dict.fromkeys([*homes, *reducers])}
    outputs = defaultdict(list)
    for index, (part, home) in enumerate(zip(parts, homes)):
        if index not in mapped:
            graph.maps[index] = graph.add("map", home, map_part, jobs[home], index, part, len(reducers))
        outputs[home].append(TaskRef(mapped.get(index) or graph.maps[index]))
    for number, worker in enumerate(reducers):
        shares = [TaskRef(graph.add("shuffle", home, collect, number, *maps)) for home, maps in outputs.items()]
        graph.reduces.append(graph.add("reduce", worker, reduce_buckets, jobs[worker], *shares))
    return graph
