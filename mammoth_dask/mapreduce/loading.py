"""The task graph that loads parts."""

from collections import Counter
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.task_spec import Alias, GraphNode, Task, TaskRef
from dask.typing import Key

from ..dask_tools.tuples import as_tasks


class LoadedPart:
    """A part in memory. Each load gives it a new `stamp`, by which loads are told from cache hits."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.stamp = uuid4().hex

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


def part_key() -> Key:
    """Return a new task key. Under the loader's own key, Dask could return an old copy of a file that has changed."""
    return f"iterate-part-{uuid4().hex}"


def loading_graph(loaders: Mapping[Key, Delayed]) -> dict[Key, GraphNode]:
    """Build one graph that stores each loader's result, as a `LoadedPart`, under the given key."""
    distinct_graphs = {id(loader.dask): loader.dask for loader in loaders.values()}  # an array's blocks share one
    merged: dict[Key, Any] = {}
    for each in distinct_graphs.values():
        merged.update(each)
    graph = as_tasks(merged)

    uses = Counter(loader.key for loader in loaders.values())
    shared = {key for key, count in uses.items() if count > 1}
    for node in graph.values():
        if not isinstance(node, Alias):
            shared.update(node.dependencies)

    for key, loader in loaders.items():
        graph[key] = Task(key, LoadedPart, _last_step(graph, loader.key, shared))
    return graph


def _last_step(graph: Mapping[Key, GraphNode], key: Key, shared: set[Key]) -> GraphNode | TaskRef:
    """Return the loader's last task, to be run inside ours so that the part stays where it was read.

    If it is `shared` with other tasks, return a reference to it instead, or it would run twice.
    """
    while key in graph and key not in shared:
        node = graph[key]
        if not isinstance(node, Alias):
            return node
        key = node.target
    return TaskRef(key)
