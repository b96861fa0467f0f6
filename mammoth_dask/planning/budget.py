"""What one grid of a schedule will need of memory and of the network, and the limits on that."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from dask.utils import format_bytes

from ..geometry.cover import TILE
from ..grids.blocks import read_by_windows, stored_chunks
from ..kernels.work import BATCH_BYTES
from ..settings import setting
from .orders import front
from .pairs import most_pairs, pair_limit, pairs_of_rows, pairs_on_grid
from .schedule import GridPlan, InMemory, Schedule

_FINE_HALO_BYTES = 2**18
"""Sending this much that nobody needs costs more than a task for each neighbour."""
_MOST_FINE_HALOS = 26
"""The neighbours of a block in three dimensions."""
_CANDIDATE_BYTES = 24
"""What the search of a serial step holds for an observation near a tile of others, with room for those that miss."""
_FEW_ROWS = 20_000
"""Among so few observations, even all pairs need little memory and time."""


@dataclass(frozen=True)
class Budget:
    """Estimates of the sizes on one grid, made before anything is computed."""

    schedule: Schedule
    plan: GridPlan

    @cached_property
    def transition_bytes(self) -> int:
        """The size of one transition, guessed from the size of what a trigger samples."""
        home = self.schedule.home
        return 48 + home.layout.point_bytes(home.use.sampled) + self._added_bytes

    @property
    def _added_bytes(self) -> int:
        return sum(plan.use.added_bytes for plan in self.schedule.grids)

    @cached_property
    def fine_halos(self) -> np.ndarray:
        """Whether each block of the home grid sends every neighbour its own halo, rather than all of them one."""
        halos = self.plan.halos
        sources = len(self.schedule.home.blocks)
        away = halos.partners[halos.source] != halos.target
        neighbours = np.bincount(halos.source[away], minlength=sources)
        leaving = np.bincount(halos.source[away], halos.count[away], minlength=sources)

        # One halo goes whole to each other worker that holds a neighbour, though together they need it only once.
        extra_copies = np.minimum(neighbours, self.schedule.machine.workers - 1) - 1
        wasted = extra_copies * leaving * self.schedule.census.transitions_each * self.transition_bytes
        return (wasted > _FINE_HALO_BYTES) & (neighbours <= _MOST_FINE_HALOS)

    @cached_property
    def most_transitions(self) -> int:
        """The number of transitions that the busiest block receives."""
        rows_by_block = np.bincount(self.plan.halos.target, self.plan.halos.count, minlength=1)
        return int(rows_by_block.max()) * self.schedule.census.transitions_each

    @cached_property
    def block_sizes(self) -> dict[str, int]:
        return dict(zip(self.plan.layout.dims, map(max, self.plan.blocks.chunks)))

    @cached_property
    def block_bytes(self) -> int:
        return math.prod(self.block_sizes.values()) * self.plan.layout.point_bytes()

    @property
    def task_bytes(self) -> int:
        """What one thread holds at most: a block before and after, its positions, its transitions and a batch."""
        points = math.prod(self.block_sizes.values())
        transitions = 2 * self.most_transitions * self.transition_bytes
        batch = 2 * min(BATCH_BYTES, self.block_bytes + 8 * points * self.most_transitions)
        return 2 * self.block_bytes + 64 * points + transitions + batch

    @property
    def memory(self) -> int:
        """The expected peak of a run on this one grid."""
        plan = self.plan
        census = self.schedule.census
        busy_threads = min(self.schedule.machine.threads, len(plan.blocks))

        transitions_a_block = census.rows * census.transitions_each * self.transition_bytes / len(plan.blocks)
        waiting = front(plan.rank, plan.halos) * (self._waiting_bytes + transitions_a_block)
        working = busy_threads * (self.task_bytes + self._bytes_to_cut_from())
        # The caller and the graph each hold a table in memory. A lazy one is held once, during its shuffle.
        copies = 2 if isinstance(self.schedule.rows, InMemory) else 1
        return int(waiting + working + copies * census.rows * census.row_bytes)

    @cached_property
    def _windowed(self) -> set[str]:
        return set(read_by_windows(self.plan.layout, self.plan.blocks))

    @property
    def _waiting_bytes(self) -> int:
        """What a block holds while it waits for its neighbours: of what it reads by windows, only the sampled."""
        layout = self.plan.layout
        held = [name for name in layout.variables if name not in self._windowed or name in self.plan.use.sampled]
        return math.prod(self.block_sizes.values()) * layout.point_bytes(held)

    def _bytes_to_cut_from(self) -> int:
        """Return the size of a Dask chunk of the state, if blocks are cut from larger ones, and otherwise 0."""
        layout = self.plan.layout
        layout = layout.only(name for name in layout.variables if name not in self._windowed)
        chunk_bytes = math.prod(map(max, stored_chunks(layout))) * layout.point_bytes()
        has_chunks = any(layout.ds.variables[name].chunks for name in layout.variables)
        return chunk_bytes if has_chunks and chunk_bytes > self.block_bytes else 0

    @cached_property
    def pairs(self) -> int:
        return pairs_on_grid(self.plan, self.schedule.census.rows)

    @cached_property
    def serial_pairs(self) -> int:
        rows = self.schedule.census.rows
        return pairs_of_rows(self.plan, rows) if rows > _FEW_ROWS else 0

    @property
    def serial_bytes(self) -> int:
        """What a serial step needs in its one task: three copies of all transitions, and the search among them."""
        layout = self.plan.layout
        members = layout.ds.sizes.get(layout.meaning.member, 1)
        transitions = 3 * self.schedule.census.rows * (64 + 8 * members + self._added_bytes)
        return transitions + self.serial_pairs // TILE * _CANDIDATE_BYTES

    def check_serial(self) -> None:
        """Refuse a serial step that would not fit in a worker, or would not end."""
        rows = self.schedule.census.rows
        memory = self.schedule.machine.worker_memory
        if self.serial_bytes > memory:
            raise ValueError(
                f"the serial step of md.ensrf or of buddy= holds all {rows:,} observations in one task, as "
                f"md.cross_validate does. That needs about {format_bytes(self.serial_bytes)} of memory, and a worker "
                f"has {format_bytes(int(memory))}: thin them with md.thin, choose a smaller radius or a larger "
                f"worker, or use md.letkf or leave out buddy="
            )
        _check_pairs(self.serial_pairs, pair_limit(rows), "two observations, in its serial step")

    def check_limits(self) -> None:
        """Refuse a run that would not end, or whose blocks would not fit in a worker."""
        limit = pair_limit(self.plan.layout.grid.size)
        if most_pairs(self.plan) > limit:
            _check_pairs(self.pairs, limit, "an observation and a point that it covers")
        self._check_block()
        self._check_chunks()

    def _check_block(self) -> None:
        limit = setting("limits.transitions-per-block")
        if self.most_transitions > limit:
            raise ValueError(
                f"one block would receive about {self.most_transitions:,} transitions, past the limit of {limit:,}: "
                f"choose blocks smaller than {self.block_sizes} or a smaller radius, or thin the observations with "
                f"md.thin"
            )
        memory = self.schedule.machine.worker_memory
        if self.task_bytes > memory:
            raise ValueError(
                f"one block of {self.block_sizes} needs about {format_bytes(self.task_bytes)} of memory, and a worker "
                f"has {format_bytes(int(memory))}: choose smaller blocks, select fewer variables, or use larger workers"
            )

    def _check_chunks(self) -> None:
        """Refuse a chunk of a file, which is read whole, that no worker can hold. Other chunks may take no room."""
        layout = self.plan.layout
        memory = self.schedule.machine.worker_memory
        for name in layout.variables:
            values = layout.ds.variables[name]
            is_from_a_file = values.encoding.keys() & {"source", "preferred_chunks"}
            if name in self._windowed or not (values.chunks and is_from_a_file):
                continue
            size = math.prod(values.data.chunksize) * values.dtype.itemsize
            if size > memory:
                raise ValueError(
                    f"a chunk of {name!r} is {format_bytes(size)}, and a worker has {format_bytes(int(memory))}: "
                    f"open the file with smaller chunks, such as chunks={self.block_sizes}, or use larger workers"
                )


def _check_pairs(pairs: int, limit: float, of_what: str) -> None:
    if pairs > limit:
        raise ValueError(
            f"this call has about {pairs:.1e} pairs of {of_what}, past the limit of {limit:.1e}. Check the radius and "
            f"its unit, thin the observations with md.thin, or raise mammoth.limits.pairs in Dask's configuration"
        )
