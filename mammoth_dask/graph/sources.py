"""The two ways in which observations enter a graph: uploaded from the caller, or shuffled among the workers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef
from dask.typing import Key

from ..dask_tools.sealed import Ship
from ..kernels.reach import Neighbour
from ..planning.schedule import InMemory, OnWorkers, Schedule
from ..settings import setting
from . import delivery
from .delivery import Addressing, Shuffling
from .nodes import Layers, Node, Pass
from .tasks import Label, Run

Neighbours = Mapping[int, Sequence[Neighbour]]


class Uploaded:
    """A table in memory, which is cut by block at the call."""

    def __init__(self, schedule: Schedule, addressing: Addressing) -> None:
        assert isinstance(schedule.rows, InMemory)
        routed, leaving = schedule.rows
        self.whole = delivery.arranged(routed, addressing.routes, leaving, routed.system_numbers(addressing.systems))
        self.spans = routed.by_block.spans
        by_member = [location.by_member for location in self.whole.locations]
        self.identity = self.whole.routes, self.whole.systems, self.whole.columns, by_member

    def deliver(self, home: Pass, neighbours: Neighbours, layers: Layers, ship: Ship) -> dict[int, Any]:
        """Return each trigger's observations, by block."""
        parts = [self.whole.part(span, neighbours.get(block, ())) for block, span in self.spans.items()]
        shipped = ship(f"observations-{home.run.token}", parts, [part.nbytes for part in parts])
        return dict(zip(self.spans, shipped))


class Shuffled:
    """A lazy table, whose rows the workers send to their blocks. `delivery.py` has the tasks."""

    def __init__(self, schedule: Schedule, addressing: Addressing) -> None:
        assert isinstance(schedule.rows, OnWorkers)
        self.rows = schedule.rows
        self.rank = schedule.home.rank
        districts = delivery.districts_of(schedule.census.counts, self.rank, setting("rows-per-task"))

        self.blocks: dict[int, list[int]] = {number: [] for number in range(districts.max() + 1)}
        """The blocks of each district."""
        for block in schedule.census.triggered:
            self.blocks[int(districts[block])].append(block)

        self.batches: dict[int, list[int]] = defaultdict(list)
        """The batches that have rows for each district."""
        for batch, home_blocks in enumerate(self.rows.home_blocks):
            for district in np.unique(districts[home_blocks]).tolist():
                self.batches[district].append(batch)

        shuffling = Shuffling(schedule.router, addressing, districts)
        digests = [[digest] for digest in self.rows.digests]
        mapped = self.rows.partitions.mapped("route", delivery.split_batch, shuffling, digests)
        self.graph, self.splits, self.sent = mapped
        self.identity = self.splits[0]

    def deliver(self, home: Pass, neighbours: Neighbours, layers: Layers, ship: Ship) -> dict[int, Any]:
        """Add the tasks that give each trigger its observations, and return them by block."""
        token = home.run.token
        layers.upstream.append(self.graph)
        delivered = {}
        for number, blocks in self.blocks.items():
            pieces = []
            for batch in self.batches[number]:
                key = (f"piece-{token}", batch, number)
                pieces.append(layers.add(_piece(home.run, key, self.splits[batch], number)))

            first_state = TaskRef(home.loaded.keys[min(blocks, key=self.rank.__getitem__)])
            district = Task((f"district-{token}", number), delivery.district, self.sent, first_state, *pieces)
            joined = layers.add(district)
            for block in blocks:
                near = neighbours.get(block, ())
                own = Task((f"observations-{token}", block), delivery.block_of, joined, block, near)
                delivered[block] = layers.add(own)
        return dict(sorted(delivered.items()))

    def send_back(self, run: Run, triggers: Mapping[int, TaskRef], layers: Layers) -> list[list[TaskRef]]:
        """Shuffle the transitions back. Return, for each batch, the tasks that hold those of its rows."""
        first_rows = tuple(self.rows.partitions.first_rows)
        by_batch: list[list[TaskRef]] = [[] for _ in first_rows]
        for number, blocks in self.blocks.items():
            key = (f"returning-{run.token}", number)
            layers.add(Task(key, delivery.split_transitions, first_rows, *(triggers[block] for block in blocks)))
            for batch in self.batches[number]:
                by_batch[batch].append(layers.add(_piece(run, (f"returned-{run.token}", number, batch), key, batch)))
        return by_batch

    def deal_back(self, run: Run, whole: TaskRef, layers: Layers) -> list[list[TaskRef]]:
        """Like `send_back`, for transitions that one task holds."""
        first_rows = tuple(self.rows.partitions.first_rows)
        key = f"returning-{run.token}"
        layers.add(Task(key, delivery.split_transitions, first_rows, whole))
        pieces = [_piece(run, (f"returned-{run.token}", batch), key, batch) for batch in range(len(first_rows))]
        return [[layers.add(piece)] for piece in pieces]


def _piece(run: Run, key: Key, whole: Key, number: int) -> Task:
    """Return the task that takes one piece of a result. It runs at once and in place, so that the whole is freed."""
    label = Label(run, role="piece", block=0, rank=0, anchor=whole)
    return Node(key, delivery.piece, label, TaskRef(whole), number)
