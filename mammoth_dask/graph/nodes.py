"""Labelled tasks, and the layers of a Dask graph that hold them."""

import math

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task
from dask.typing import Key

from ..dask_tools.layers import with_layer
from .tasks import Label

_STAGES = {"analysis": 0, "strip": 0, "halo": 0, "piece": 0, "serial": 0, "aggregate": 1, "trigger": 2}
"""The order where no plugin holds triggers back: what frees memory goes first. Within a stage, blocks go by rank."""


class Node(Task):
    """A task that Dask's optimiser leaves whole, so that the runtime still finds its label."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


def with_nodes(graph: HighLevelGraph, name: str, tasks: dict[Key, Task]) -> HighLevelGraph:
    """Return the graph with one more layer, whose labelled tasks carry their priorities."""
    priorities = {key: -_urgency(task.args[0]) for key, task in tasks.items() if isinstance(task, Node)}
    return with_layer(graph, name, tasks, priorities)


def _urgency(label: Label) -> int:
    """Return a task's place in the order of running. The lowest runs first."""
    return _STAGES[label.role] * math.prod(label.run.shape) + label.rank
