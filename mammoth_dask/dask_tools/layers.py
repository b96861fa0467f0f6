"""Add a layer of hand-built tasks to a Dask graph."""

from collections import defaultdict
from collections.abc import Mapping

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from dask.typing import Key


def with_layer(
    graph: HighLevelGraph, name: str, tasks: dict[Key, Task], priorities: Mapping[Key, int] | None = None
) -> HighLevelGraph:
    """Return the graph with one more layer. A task with no entry in `priorities` has the priority 0."""
    priority_of = defaultdict(int, priorities or {}).__getitem__
    annotations = {"priority": priority_of} | dask.get_annotations()
    layers = {**graph.layers, name: MaterializedLayer(tasks, annotations=annotations)}
    needed = {layer_of(key) for task in tasks.values() for key in task.dependencies}
    dependencies = {**graph.dependencies, name: needed & graph.layers.keys()}
    return HighLevelGraph(layers, dependencies)


def layer_of(key: Key) -> str:
    """Return the name of the layer that a key belongs to."""
    return str(key[0] if isinstance(key, tuple) else key)
