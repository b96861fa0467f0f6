"""What one grid of a schedule will need of memory and of the network, and the limits on that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from dask.utils import format_bytes

from ..grids.blocks import stored_chunks
from ..kernels.work import BATCH_BYTES
from ..settings import setting
from .orders import front
from .schedule import GridPlan, InMemory, Schedule

_FINE_HALO_BYTES = 2**18
"""Sending this much that nobody needs costs more than a task for each neighbour."""


@dataclass(frozen=True)
class Budget:
    """Estimates of the sizes on one grid, made before anything is computed."""

    schedule: Schedule
    plan: GridPlan

    @cached_property
    def transition_bytes(self) -> int:
        """The size of one transition, guessed from the size of what a trigger samples."""
        home = self.schedule.home
        return 48 + home.layout.point_bytes(home.use.sampled)

    @cached_property
    def fine_halos(self) -> np.ndarray:
        """Whether each block of the home grid sends every neighbour its own halo, rather than all of them one."""
        halos = self.plan.halos
        count = len(self.schedule.home.blocks)
        away = halos.partners[halos.source] != halos.target
        leaving, neighbours = (np.bincount(halos.source, each, count) for each in (halos.count * away, away))
        # One halo goes whole to each other worker that holds a neighbour, though together they need it only once.
        wasted = (np.minimum(neighbours, self.schedule.machine.workers - 1) - 1) * leaving
        return (wasted * self.schedule.census.transitions_each * self.transition_bytes > _FINE_HALO_BYTES) & (
            neighbours <= 26
        )

    @cached_property
    def most_transitions(self) -> int:
        return (
            int(np.bincount(self.plan.halos.target, self.plan.halos.count, 1).max())
            * self.schedule.census.transitions_each
        )

    @cached_property
    def block_bytes(self) -> int:
        return math.prod(map(max, self.plan.blocks.chunks)) * self.plan.layout.point_bytes()

    @property
    def task_bytes(self) -> int:
        """What one thread holds at most: a block before and after, its positions, its transitions and a batch."""
        points = math.prod(map(max, self.plan.blocks.chunks))
        batch = 2 * min(BATCH_BYTES, self.block_bytes + 8 * points * self.most_transitions)
        return 2 * self.block_bytes + 64 * points + 2 * self.most_transitions * self.transition_bytes + batch

    @property
    def memory(self) -> int:
        """The expected peak of a run on this one grid."""
        plan = self.plan
        layout = self.plan.layout
        census = self.schedule.census
        chunk_bytes = math.prod(map(max, stored_chunks(layout))) * layout.point_bytes()
        cut_from_chunks = any(layout.ds.variables[name].chunks for name in layout.variables)
        busy = min(self.schedule.machine.threads, len(plan.blocks))
        transitions = census.counts.sum() * census.transitions_each * self.transition_bytes / len(plan.blocks)
        held = front(plan.rank, plan.halos) * (self.block_bytes + transitions) + busy * self.task_bytes
        held += busy * chunk_bytes * (cut_from_chunks and chunk_bytes > self.block_bytes)
        # The caller and the graph each hold a table in memory. A lazy one is held once, during its shuffle.
        copies = 2 if isinstance(self.schedule.rows, InMemory) else 1
        return int(held + copies * census.counts.sum() * census.row_bytes)

    @property
    def serial_bytes(self) -> int:
        """What a serial step needs in its one task: all transitions as they arrive, joined, and as it works on them."""
        layout = self.schedule.home.layout
        members = layout.ds.sizes.get(layout.meaning.member, 1)
        return 3 * int(self.schedule.census.counts.sum()) * (64 + 8 * members)

    def check_serial(self) -> None:
        rows = self.schedule.census.counts.sum()
        memory = self.schedule.machine.worker_memory
        if self.serial_bytes > memory:
            raise ValueError(
                f"the serial step of md.ensrf or of buddy= holds all {rows:,} observations "
                f"in one task. That needs about {format_bytes(self.serial_bytes)}, and a worker has "
                f"{format_bytes(int(memory))}: thin them with md.thin, use a larger worker, or use md.letkf or leave "
                f"out buddy="
            )

    def check_limits(self) -> None:
        layout = self.plan.layout
        sizes = dict(zip(layout.dims, map(max, self.plan.blocks.chunks)))
        if self.most_transitions > (limit := setting("limits.transitions-per-block")):
            raise ValueError(
                f"one block would receive about {self.most_transitions:,} transitions, past the limit of {limit:,}: "
                f"choose blocks smaller than {sizes} or a smaller radius, or thin the observations with md.thin"
            )
        if self.task_bytes > (memory := self.schedule.machine.worker_memory):
            raise ValueError(
                f"one block of {sizes} needs about {format_bytes(self.task_bytes)} of memory, and a worker has "
                f"{format_bytes(int(memory))}: choose smaller blocks, select fewer variables, "
                f"or use larger workers"
            )
        for name in layout.variables:
            values = layout.ds.variables[name]
            # A chunk of a file is read whole. Others may take no room, as those of `da.zeros` do.
            from_file = values.chunks and values.encoding.keys() & {"source", "preferred_chunks"}
            if from_file and (size := math.prod(values.data.chunksize) * values.dtype.itemsize) > memory:
                raise ValueError(
                    f"a chunk of {name!r} is {format_bytes(size)}, and a worker has {format_bytes(int(memory))}: "
                    f"open the file with smaller chunks, such as chunks={sizes}, or use larger workers"
                )
