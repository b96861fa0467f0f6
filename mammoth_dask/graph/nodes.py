"""Labelled tasks, and the layers of a Dask graph that hold them."""

import math
from collections import defaultdict
from collections.abc import Callable, Container
from typing import Any, NamedTuple

from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ..dask_tools.layers import layer_of, with_layer
from ..planning.schedule import GridPlan
from .loading import Loaded
from .tasks import Label, Run

_STAGES = {"analysis": 0, "strip": 0, "halo": 0, "tally": 0, "piece": 0, "serial": 0, "aggregate": 1, "trigger": 2}
"""The order where no plugin holds triggers back: what frees memory goes first. Within a stage, blocks go by rank."""


class Node(Task):
    """A task that Dask's optimiser leaves whole, so that the runtime still finds its label."""

    __slots__ = ()

    @property
    def block_fusion(self) -> bool:
        return True


class Pass(NamedTuple):
    """One sweep over the blocks of one grid. The runtime follows each as a run of its own."""

    plan: GridPlan
    run: Run
    loaded: Loaded

    def key(self, name: str, block: int) -> Any:
        return (f"{name}-{self.run.token}", *self.plan.blocks.indices[block])

    def state(self, block: int) -> Task | TaskRef:
        return self.loaded.state(block)


class Layers:
    """The tasks of a graph that is being built, and the graphs that they need."""

    def __init__(self) -> None:
        self.upstream: list[HighLevelGraph] = []
        self.by_name: dict[str, dict[Key, Task]] = defaultdict(dict)

    def add(self, task: Task) -> TaskRef:
        self.by_name[layer_of(task.key)][task.key] = task
        return TaskRef(task.key)

    def add_labelled(
        self,
        at: Pass,
        role: str,
        block: int,
        function: Callable[..., Any],
        *arguments: Any,
        key: Any = None,
        beside: TaskRef | None = None,
    ) -> TaskRef:
        """Add a labelled task for one block. It runs `beside` another task, or else where the block's state is."""
        anchor = beside.key if beside else at.loaded.keys[block]
        label = Label(at.run, role, block, int(at.plan.rank[block]), anchor)
        return self.add(Node(key or at.key(role, block), function, label, *arguments))

    def assemble(self, exclude: Container[str] = ()) -> HighLevelGraph:
        graph = HighLevelGraph.merge(*self.upstream)
        for name, tasks in self.by_name.items():  # in the order in which they were made, so each needs earlier ones
            if name not in exclude:
                graph = with_nodes(graph, name, tasks)
        return graph


def with_nodes(graph: HighLevelGraph, name: str, tasks: dict[Key, Task]) -> HighLevelGraph:
    """Return the graph with one more layer, whose labelled tasks carry their priorities."""
    priorities = {key: -_urgency(task.args[0]) for key, task in tasks.items() if isinstance(task, Node)}
    return with_layer(graph, name, tasks, priorities)


def _urgency(label: Label) -> int:
    """Return a task's place in the order of running. The lowest runs first."""
    return _STAGES[label.role] * math.prod(label.run.shape) + label.rank
