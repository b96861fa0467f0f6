"""What one grid of a schedule will need of memory and of the network, and the limits on that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from dask.utils import format_bytes

from ..geometry.cover import Cover
from ..kernels.work import BATCH_BYTES
from ..settings import setting
from .blocks import stored_chunks
from .orders import front
from .schedule import Schedule, Sheet

_FINE_HALO_BYTES = 2**18
"""Sending this much that nobody needs costs more than a task for each neighbour."""


@dataclass(frozen=True)
class Budget:
    schedule: Schedule
    sheet: Sheet

    @cached_property
    def inflation(self) -> int:
        """Transitions for each observation: one, or as many as the points that it covers."""
        schedule, sheet, grid = self.schedule, self.sheet, self.sheet.layout.grid
        if not schedule.per_point or not len(schedule.table):
            return 1
        block = int(schedule.homes.counts.argmax())
        sites = sheet.sites[schedule.homes.spans[block]]
        _, positions = grid.part(sheet.blocks.slices(block)).walk()
        pairs = Cover(grid.metric.space, positions, sites[:: len(sites) // 16 + 1].copy()).pairs
        return int(np.bincount(pairs.index, minlength=1).max())

    @cached_property
    def transition_bytes(self) -> int:
        """A guess: what a trigger returns is about the size of what it samples."""
        home = self.schedule.home
        return 48 + home.layout.point_bytes(home.use.sampled)

    @cached_property
    def fine_halos(self) -> np.ndarray:
        """Whether each block of the home grid sends every neighbour its own halo, rather than all of them one."""
        halos, count = self.sheet.halos, len(self.schedule.home.blocks)
        away = halos.partners[halos.source] != halos.target
        leaving, neighbours = (np.bincount(halos.source, each, count) for each in (halos.count * away, away))
        # One halo goes whole to each other worker that holds a neighbour, though together they need it only once.
        wasted = (np.minimum(neighbours, self.schedule.machine.workers - 1) - 1) * leaving
        return (wasted * self.inflation * self.transition_bytes > _FINE_HALO_BYTES) & (neighbours <= 26)

    @cached_property
    def most_transitions(self) -> int:
        return int(np.bincount(self.sheet.halos.target, self.sheet.halos.count, 1).max()) * self.inflation

    @cached_property
    def block_bytes(self) -> int:
        return math.prod(map(max, self.sheet.blocks.chunks)) * self.sheet.layout.point_bytes()

    @property
    def task_bytes(self) -> int:
        """One thread at its busiest: a block before and after, its positions, its transitions and a batch."""
        points = math.prod(map(max, self.sheet.blocks.chunks))
        batch = 2 * min(BATCH_BYTES, self.block_bytes + 8 * points * self.most_transitions)
        return 2 * self.block_bytes + 64 * points + 2 * self.most_transitions * self.transition_bytes + batch

    @property
    def memory(self) -> int:
        """The expected peak of a run on this one grid."""
        sheet, layout, table = self.sheet, self.sheet.layout, self.schedule.table
        chunk_bytes = math.prod(map(max, stored_chunks(layout))) * layout.point_bytes()
        cut_from_chunks = any(layout.ds.variables[name].chunks for name in layout.variables)
        busy = min(self.schedule.machine.threads, len(sheet.blocks))
        transitions = len(table) * self.inflation * self.transition_bytes / len(sheet.blocks)
        held = front(sheet.rank, sheet.halos) * (self.block_bytes + transitions) + busy * self.task_bytes
        held += busy * chunk_bytes * (cut_from_chunks and chunk_bytes > self.block_bytes)
        return int(held + 2 * (sheet.sites.nbytes + sum(values.nbytes for values in table.columns.values())))

    def check_limits(self) -> None:
        layout = self.sheet.layout
        sizes = dict(zip(layout.dims, map(max, self.sheet.blocks.chunks)))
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
