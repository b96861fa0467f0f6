"""The task graph that loads parts."""

from collections import Counter
from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from dask._task_spec import convert_legacy_graph
from dask.delayed import Delayed
from dask.sizeof import sizeof
from dask.task_spec import Alias, GraphNode, Task, TaskRef
from dask.typing import Key


class Loaded:
    """A part in memory. Every load makes a new stamp, which is how loads are told from cache hits."""

    def __init__(self, value: Any) -> None:
        self.value = value
        self.stamp = uuid4().hex

    def __sizeof__(self) -> int:
        return int(sizeof(self.value))


def part_key() -> Key:
    """A task key of our own: a loader's would be answered from an older copy of a file that has since changed."""
    return f"iterate-part-{uuid4().hex}"


def loading_graph(loaders: Mapping[Key, Delayed]) -> dict[Key, GraphNode]:
    """One graph that puts each loader's result, as `Loaded`, under the given key."""
    merged: dict[Key, Any] = {}
    for shared in {id(loader.dask): loader.dask for loader in loaders.values()}.values():
        merged.update(shared)
    # Loaders may hold tuples, literals and futures, and Dask has no public way to make tasks of those.
    graph: dict[Key, GraphNode] = convert_legacy_graph(merged)
    inputs = {key for node in graph.values() if not isinstance(node, Alias) for key in node.dependencies}
    inputs.update(key for key, count in Counter(loader.key for loader in loaders.values()).items() if count > 1)
    for key, loader in loaders.items():
        graph[key] = Task(key, Loaded, _last_step(graph, loader.key, inputs))
    return graph


def _last_step(graph: Mapping[Key, GraphNode], key: Key, inputs: set[Key]) -> GraphNode | TaskRef:
    """The loader's last task, to be run inside ours so that the part stays where it was read.

    A task that others need too is only referred to, or it would run twice.
    """
    while key in graph and key not in inputs:
        node = graph[key]
        if not isinstance(node, Alias):
            return node
        key = node.target
    return TaskRef(key)
