"""The schedule: everything about a run that is known before any state is read."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from dask.utils import format_bytes

from ..geometry.cover import Cover
from ..geometry.locate import Location, locate
from ..geometry.rows import row_order
from ..kernels.work import BATCH_BYTES
from ..settings import setting
from .blocks import Blocks, Machine, choose_blocks, stored_chunks
from .homes import Homes
from .layout import Layout
from .orders import ORDERS, front, ranks
from .positions import place
from .routes import Halos, Strips, block_boxes, covering, find_halos, find_strips
from .table import Table

OUT_OF_REACH = "out of reach"
_FINE_HALO_BYTES = 2**18
"""Sending this much that nobody needs costs more than a task for each neighbour."""


@dataclass(frozen=True)
class Options:
    blocks: Mapping[str, int] | None = None
    sample: str | None = None
    skipna: bool = True
    order: str = "wavefront"
    placement: bool = True
    split: bool = True
    built_in: bool = False
    """The functions are ours: their time follows their cost, and they copy no field for each pair."""
    along_rows: bool = False
    """The aggregate can find its own pairs on a lattice."""

    def __post_init__(self) -> None:
        if self.sample not in (None, "linear", "nearest"):
            raise ValueError(f"sample={self.sample!r} must be 'linear' or 'nearest'")
        if self.order not in ORDERS:
            raise ValueError(f"order={self.order!r} must be one of {', '.join(map(repr, ORDERS))}")
        for name in ("skipna", "placement", "split"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name}={getattr(self, name)!r} must be True or False")


@dataclass(frozen=True, repr=False, eq=False)
class Schedule:
    """The observations that are used, the block that triggers each, and what travels between blocks.

    `table` and `location` are in input order. `sites` and `halos.leaving` are as `homes` arranges them.
    """

    layout: Layout
    options: Options
    machine: Machine
    blocks: Blocks
    boxes: np.ndarray
    table: Table
    sites: np.ndarray
    location: Location
    homes: Homes
    halos: Halos
    per_point: bool
    rows: tuple[int, ...] | None
    """The order of the dimensions, where the aggregate goes along the rows of a lattice."""
    sampled: tuple[str, ...]
    """The variables that the trigger sees."""
    stranded: int
    """Observations inside the grid that cover no point."""

    @cached_property
    def strips(self) -> Strips:
        if not self.sampled:
            return Strips({}, {})
        return find_strips(self.blocks, self.location, self.homes.blocks, self.layout.grid.shape)

    @cached_property
    def rank(self) -> np.ndarray:
        is_layer = [dim not in self.layout.spatial for dim in self.layout.dims]
        return ranks(self.options.order, self.blocks.shape, is_layer, self.halos)

    @cached_property
    def inflation(self) -> int:
        """Transitions for each observation: one, or as many as the points that it covers."""
        if not self.per_point or not len(self.table):
            return 1
        block = int(self.homes.counts.argmax())
        sites = self.sites[self.homes.spans[block]]
        _, positions = self.layout.grid.part(self.blocks.slices(block)).walk()
        pairs = Cover(self.layout.grid.metric.space, positions, sites[:: len(sites) // 16 + 1].copy()).pairs
        return int(np.bincount(pairs.index, minlength=1).max())

    @cached_property
    def transition_bytes(self) -> int:
        """A guess: what a trigger returns is about the size of what it samples."""
        return 48 + self.layout.point_bytes(self.sampled)

    @cached_property
    def fine_halos(self) -> np.ndarray:
        """Whether each block sends every neighbour its own halo, rather than all of them one."""
        source, target, count, _ = self.halos
        leaving = np.bincount(source, count * (source != target), len(self.blocks))
        neighbours = np.bincount(source, source != target, len(self.blocks))
        # One halo goes whole to each other worker that holds a neighbour, though together they need it only once.
        wasted = (np.minimum(neighbours, self.machine.workers - 1) - 1) * leaving
        return (wasted * self.inflation * self.transition_bytes > _FINE_HALO_BYTES) & (neighbours <= 26)

    @cached_property
    def most_transitions(self) -> int:
        return int(np.bincount(self.halos.target, self.halos.count, 1).max()) * self.inflation

    @cached_property
    def block_bytes(self) -> int:
        return math.prod(map(max, self.blocks.chunks)) * self.layout.point_bytes()

    @property
    def task_bytes(self) -> int:
        """One thread at its busiest: a block before and after, its positions, its transitions and a batch."""
        points = math.prod(map(max, self.blocks.chunks))
        batch = 2 * min(BATCH_BYTES, self.block_bytes + 8 * points * self.most_transitions)
        return 2 * self.block_bytes + 64 * points + 2 * self.most_transitions * self.transition_bytes + batch

    @property
    def memory(self) -> int:
        chunk_bytes = math.prod(map(max, stored_chunks(self.layout))) * self.layout.point_bytes()
        cut_from_chunks = any(self.layout.ds.variables[name].chunks for name in self.layout.variables)
        busy = min(self.machine.threads, len(self.blocks))
        waiting = front(self.rank, self.halos)
        transitions = len(self.table) * self.inflation * self.transition_bytes / len(self.blocks)
        held = waiting * (self.block_bytes + transitions) + busy * self.task_bytes
        held += busy * chunk_bytes * (cut_from_chunks and chunk_bytes > self.block_bytes)
        return int(held + 2 * (self.sites.nbytes + sum(values.nbytes for values in self.table.columns.values())))

    def check_limits(self) -> None:
        sizes = dict(zip(self.layout.dims, map(max, self.blocks.chunks)))
        if self.most_transitions > (limit := setting("limits.transitions-per-block")):
            raise ValueError(
                f"one block would receive about {self.most_transitions:,} transitions, past the limit of {limit:,}: "
                f"choose blocks smaller than {sizes} or a smaller radius, or thin the observations with md.thin"
            )
        if self.task_bytes > (memory := self.machine.worker_memory):
            raise ValueError(
                f"one block of {sizes} needs about {format_bytes(self.task_bytes)} of memory, and a worker has "
                f"{format_bytes(int(memory))}: choose smaller blocks, select fewer variables, "
                f"or use larger workers"
            )
        for name in self.layout.variables:
            values = self.layout.ds.variables[name]
            # A chunk of a file is read whole. Others may take no room, as those of `da.zeros` do.
            from_file = values.chunks and values.encoding.keys() & {"source", "preferred_chunks"}
            if from_file and (size := math.prod(values.data.chunksize) * values.dtype.itemsize) > memory:
                raise ValueError(
                    f"a chunk of {name!r} is {format_bytes(size)}, and a worker has {format_bytes(int(memory))}: "
                    f"open the file with smaller chunks, such as chunks={sizes}, or use larger workers"
                )


def make_schedule(
    layout: Layout,
    table: Table,
    options: Options,
    machine: Machine,
    *,
    per_point: bool = False,
    sampled: tuple[str, ...] | None = None,
    sampling_only: bool = False,
) -> Schedule:
    """With `sampling_only` there are no aggregates, and observations are kept whether or not they cover a point."""
    grid = layout.grid
    linear = options.sample == "linear" or (options.sample is None and not grid.irregular)
    if linear and grid.irregular and len(grid.spans[grid.irregular[0]]) != 2:
        raise ValueError("sample='linear' needs cells, which an unstructured grid lacks: use sample='nearest'")
    rows = row_order(grid) if options.along_rows else None
    blocks = choose_blocks(layout, options.blocks, machine, searching=rows is None)
    table, coordinates, sites = place(layout, table)
    location, embedded = locate(grid, coordinates, linear), grid.embedded
    boxes, stranded = block_boxes(embedded, blocks), 0
    if not sampling_only and not (covered := covering(grid, embedded, blocks, boxes, sites, location)).all():
        table, sites = table.without(~covered, OUT_OF_REACH), sites[covered]
        stranded = int(np.count_nonzero(location.inside() & ~covered))
        location = location.take(np.flatnonzero(covered))
    # The later block triggers, so that the strips it needs come from blocks that the wavefront has loaded.
    homes = Homes(blocks.holding(np.maximum(location.lower, location.upper)), len(blocks))
    sites = homes.arranged(sites)
    halos = find_halos(grid, boxes[:0] if sampling_only else boxes, sites, homes)
    sampled = tuple(layout.variables) if sampled is None else sampled
    schedule = Schedule(
        layout,
        options,
        machine,
        blocks,
        boxes,
        table,
        sites,
        location,
        homes,
        halos,
        per_point,
        rows,
        sampled,
        stranded,
    )
    schedule.check_limits()
    return schedule
