"""The two ways in which observations enter a graph: uploaded from the caller, or shuffled among the workers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ..dask_tools.sealed import Ship
from ..kernels.reach import Neighbour
from ..planning.exchanges import grouped
from ..planning.schedule import InMemory, OnWorkers, Schedule
from ..settings import setting
from . import delivery
from .delivery import Addressing, Shuffling
from .loading import Loaded
from .nodes import Node, with_nodes
from .tasks import Label, Run

Neighbours = Mapping[int, Sequence[Neighbour]]


class Uploaded:
    """A table in memory, which is cut by block at the call."""

    def __init__(self, schedule: Schedule, addressing: Addressing) -> None:
        assert isinstance(schedule.rows, InMemory)
        routed, leaving = schedule.rows
        self.whole = delivery.arranged(routed, addressing.routes, leaving, routed.tally(addressing.variables))
        self.spans = routed.by_block.spans
        self.identity = self.whole.routes, self.whole.columns, [each.by_member for each in self.whole.locations]

    def observed(
        self, run: Run, neighbours: Neighbours, _: Loaded, ship: Ship
    ) -> tuple[dict[int, Any], HighLevelGraph]:
        """Return each trigger's observations by block, and the graph that those need."""
        parts = [self.whole.part(span, neighbours.get(block, ())) for block, span in self.spans.items()]
        shipped = ship(f"observations-{run.token}", parts, [part.nbytes for part in parts])
        return dict(zip(self.spans, shipped)), HighLevelGraph({}, {})


class Shuffled:
    """A lazy table, whose rows the workers send to their blocks. `delivery.py` has the tasks."""

    def __init__(self, schedule: Schedule, addressing: Addressing) -> None:
        assert isinstance(schedule.rows, OnWorkers)
        self.rows = schedule.rows
        self.rank = schedule.home.rank
        districts = delivery.districts_of(schedule.census.counts, self.rank, setting("rows-per-task"))
        self.blocks = {number - 1: own.tolist() for number, own in grouped(districts + 1).items() if number}
        self.batches: dict[int, list[int]] = defaultdict(list)
        """The batches that have rows for each district."""
        for batch, home_blocks in enumerate(self.rows.home_blocks):
            for district in np.unique(districts[home_blocks]).tolist():
                self.batches[district].append(batch)
        shuffling = Shuffling(schedule.router, addressing, districts)
        digests = [[each] for each in self.rows.digests]
        self.graph, self.splits, self.sent = self.rows.partitions.mapped(
            "route", delivery.split_batch, shuffling, digests
        )
        self.identity = self.splits[0]

    def observed(
        self, run: Run, neighbours: Neighbours, state: Loaded, _: Ship
    ) -> tuple[dict[int, Any], HighLevelGraph]:
        """Return each trigger's observations by block, and the graph that those need."""
        names = [f"{name}-{run.token}" for name in ("piece", "district", "observations")]
        pieces: dict[Key, Task] = {}
        districts: dict[Key, Task] = {}
        observed: dict[int, Task] = {}
        for number, blocks in self.blocks.items():
            own = [_piece(run, (names[0], batch, number), self.splits[batch], number) for batch in self.batches[number]]
            pieces |= {task.key: task for task in own}
            first = TaskRef(state.keys[min(blocks, key=self.rank.__getitem__)])
            key = (names[1], number)
            districts[key] = Task(key, delivery.district, self.sent, first, *(task.ref() for task in own))
            for block in blocks:
                arguments = TaskRef(key), block, neighbours.get(block, ())
                observed[block] = Task((names[2], block), delivery.block_of, *arguments)
        graph = HighLevelGraph.merge(self.graph, state.graph)
        for name, layer in zip(names, (pieces, districts, {task.key: task for task in observed.values()})):
            graph = with_nodes(graph, name, layer)
        return {block: observed[block].ref() for block in sorted(observed)}, graph

    def returned(
        self, run: Run, triggers: Mapping[int, TaskRef], graph: HighLevelGraph
    ) -> tuple[HighLevelGraph, list[list[TaskRef]]]:
        """Shuffle the transitions back. Return the graph, and for each batch the tasks that hold its transitions."""
        first_rows = self.rows.partitions.first_rows
        names = (f"returning-{run.token}", f"returned-{run.token}")
        joins: dict[Key, Task] = {}
        by_batch: list[list[Task]] = [[] for _ in first_rows]
        for number, blocks in self.blocks.items():
            key = names[0], number
            joins[key] = Task(key, delivery.split_transitions, tuple(first_rows), *(triggers[b] for b in blocks))
            for batch in self.batches[number]:
                by_batch[batch].append(_piece(run, (names[1], number, batch), key, batch))
        pieces = {task.key: task for tasks in by_batch for task in tasks}
        graph = with_nodes(with_nodes(graph, names[0], joins), names[1], pieces)
        return graph, [[task.ref() for task in tasks] for tasks in by_batch]


def _piece(run: Run, key: Key, whole: Key, number: int) -> Task:
    """Return the task that takes one piece of a result. It runs at once and in place, so that the whole is freed."""
    return Node(key, delivery.piece, Label(run, "piece", 0, 0, whole), TaskRef(whole), number)
