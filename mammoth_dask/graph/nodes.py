"""Labelled tasks, and the layers of a Dask graph that hold them."""

import math
from collections import defaultdict

import dask
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task
from dask.typing import Key

from .tasks import Label

_STAGES = {"analysis": 0, "strip": 0, "halo": 0, "piece": 0, "serial": 0, "aggregate": 1, "trigger": 2}
"""The order where no plugin holds triggers back: what frees memory goes first. Within a stage, blocks go by rank."""


class Node(Task):
    """A task that Dask's optimiser leaves whole, so that the runtime still finds its label."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def with_layer(graph: HighLevelGraph, name: str, nodes: dict[Key, Task]) -> HighLevelGraph:
    """Return the graph with one more layer, whose tasks carry their priorities."""
    needs = {key[0] if isinstance(key, tuple) else key for task in nodes.values() for key in task.dependencies}
    priorities = {key: -_urgency(task.args[0]) for key, task in nodes.items() if isinstance(task, Node)}
    annotations = {"priority": defaultdict(int, priorities).__getitem__} | dask.get_annotations()
    layers = {**graph.layers, name: MaterializedLayer(nodes, annotations=annotations)}
    return HighLevelGraph(layers, {**graph.dependencies, name: needs & graph.layers.keys()})


def _urgency(label: Label) -> int:
    """Return a task's place in the order of running. The lowest runs first."""
    return _STAGES[label.role] * math.prod(label.run.shape) + label.rank
