"""The schedule: everything about a run that is known before any state is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..geometry.stride import Lattice
from ..grids.blocks import Blocks, Machine, choose_blocks
from ..grids.layout import Layout
from ..grids.positions import Placer
from ..kernels.aggregate import Aggregate
from ..kernels.reduction import Reduction
from ..observations.partitions import LazyTable, Partitions
from ..observations.table import Table
from ..warning import collected_warnings
from .census import Census, GridCensus
from .halos import Halos
from .orders import ORDERS, following, ranks
from .reaching import block_boxes
from .routing import Routed, Router, RowChoice, Target
from .strips import Strips
from .surfaces import Stencilled
from .verdicts import is_judged

_MEMBER_LEVEL_BYTES = 2**30
"""The most of the members' own vertical coordinates that is sent to workers with a lazy table."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of `run` that say how it samples and how it is run."""

    blocks: Mapping[str, int] | None = None
    sample: str | None = None
    skipna: bool = True
    order: str = "wavefront"
    placement: bool = True
    split: bool = True

    def __post_init__(self) -> None:
        if self.sample not in (None, "linear", "nearest"):
            raise ValueError(f"sample={self.sample!r} must be 'linear' or 'nearest'")
        if self.order not in ORDERS:
            raise ValueError(f"order={self.order!r} must be one of {', '.join(map(repr, ORDERS))}")
        for name in ("skipna", "placement", "split"):
            if not isinstance(getattr(self, name), bool | np.bool_):
                raise TypeError(f"{name}={getattr(self, name)!r} must be True or False")


@dataclass(frozen=True, eq=False)
class Use:
    """What a run does with one grid: it samples some variables there, or updates its points, or both."""

    layout: Layout
    sampled: tuple[str, ...] = ()
    """The variables that the trigger sees."""
    sampled_by: RowChoice | None = None
    """It marks the rows that need those variables, if not all do."""
    prefix: str = ""
    """The trigger's `state` has this before their names, which lets it sample two states with the same variables."""
    winds: tuple[str, ...] = ()
    """The pairs of components along the grid's x and y, which a footprint turns point by point."""
    added_bytes: int = 0
    """What each transition holds beyond the size of its samples, for the estimates of memory."""
    updated: bool = True
    updated_by: RowChoice | None = None
    """It marks the rows that may update the grid, if not all may. The aggregate must pass over the others."""
    reaches_unplaced: bool = False
    """Whether those rows also update something with no position, and so are used even if they cover no point."""
    aggregate: Aggregate | None = None
    reduction: Reduction | None = None
    """If there is one, no halos travel, and every block's aggregate gets its result in their place."""
    outputs: Mapping[str, np.dtype] = field(default_factory=dict)
    """The new variables that the aggregate fills, with one number a point."""
    searches: bool = True
    """Whether the aggregate searches for its pairs, and so holds the position of every point of its block."""
    stride: int = 1
    """The aggregate takes its transitions at every so many points along the horizontal dimensions."""
    read_at_nodes: tuple[str, ...] = ()
    """The variables that it reads at those points, which may lie in other blocks."""

    @property
    def strides(self) -> list[int]:
        strided = self.layout.horizontal if self.stride > 1 else ()
        return [self.stride if dim in strided else 1 for dim in self.layout.dims]


@dataclass(frozen=True, repr=False, eq=False)
class GridPlan:
    """One grid of a schedule: its blocks, what reaches each of them, and their order."""

    use: Use
    blocks: Blocks
    boxes: np.ndarray
    census: GridCensus
    rank: np.ndarray
    """Each block's turn, counted in blocks of the home grid."""
    stencilled: Stencilled | None

    @property
    def layout(self) -> Layout:
        return self.use.layout

    @property
    def halos(self) -> Halos:
        return self.census.halos

    @property
    def strips(self) -> Strips:
        return self.census.strips

    @property
    def reached(self) -> int:
        """The number of blocks that an observation may reach."""
        if self.use.reduction and self.use.aggregate:
            return len(self.blocks)
        return len(np.unique(self.halos.target))

    def lattice(self, block: int) -> Lattice:
        return Lattice.around(self.blocks.slices(block), self.layout.grid.shape, self.use.strides)


class InMemory(NamedTuple):
    """The rows of a table that the caller holds."""

    routed: Routed
    leaving: Sequence[np.ndarray]
    """For each grid, which rows need a halo."""


class OnWorkers(NamedTuple):
    """The rows of a lazy table, and what the census saw of each batch."""

    partitions: Partitions
    home_blocks: Sequence[np.ndarray]
    """The home blocks that each batch has rows for."""
    digests: Sequence[int]


@dataclass(frozen=True, repr=False, eq=False)
class Schedule:
    """The block that triggers each observation, and what travels between blocks."""

    options: Options
    machine: Machine
    router: Router
    grids: tuple[GridPlan, ...]
    census: Census
    rows: InMemory | OnWorkers
    per_point: bool
    gives_verdicts: bool
    """False for a later pass over rows that have their verdicts."""

    @cached_property
    def home(self) -> GridPlan:
        """The grid whose blocks run the triggers."""
        return self.grids[self.router.home]


def make_schedule(
    uses: Sequence[Use],
    table: Table,
    options: Options,
    machine: Machine,
    *,
    per_point: bool = False,
    keep_unreached: bool = False,
) -> Schedule:
    """Route a table to the grids of a run. A lazy one is read on the workers, and only its census comes back."""
    targets = tuple(_target(use, table, options, machine) for use in uses)
    router = Router(targets, options.sample, keep_unreached)

    rows: InMemory | OnWorkers
    if isinstance(table, LazyTable):
        router = router.portable(_MEMBER_LEVEL_BYTES)
        census, rows = _count_lazily(router, table, per_point)
    else:
        census, rows = _count(router, table, per_point)

    return Schedule(
        options=options,
        machine=machine,
        router=router,
        grids=_grid_plans(uses, router, census, options.order),
        census=census,
        rows=rows,
        per_point=per_point,
        gives_verdicts=not is_judged(table),
    )


def _target(use: Use, table: Table, options: Options, machine: Machine) -> Target:
    layout = use.layout
    if options.sample == "linear" and layout.grid.unstructured:
        raise ValueError("sample='linear' needs cells, which an unstructured grid lacks: use sample='nearest'")
    blocks = choose_blocks(layout, options.blocks, machine, use.searches)
    has_members = any(layout.variables[name].member is not None for name in use.sampled)
    return Target(
        placer=Placer.of(layout),
        blocks=blocks,
        boxes=block_boxes(layout.grid, blocks, use.strides),
        sampled=bool(use.sampled),
        updated=use.updated,
        has_halos=use.updated and not use.reduction,
        sampled_by=use.sampled_by,
        updated_by=use.updated_by,
        reaches_unplaced=use.reaches_unplaced,
        member_levels=layout.levels_by_member if has_members else None,
        stencilled=Stencilled.of(layout, use.sampled, use.winds, table),
    )


def _grid_plans(uses: Sequence[Use], router: Router, census: Census, order: str) -> tuple[GridPlan, ...]:
    """Put the home grid's blocks in `order`, and let those of the other grids follow them."""
    layout = uses[router.home].layout
    home = router.targets[router.home]
    is_layer = [dim not in layout.spatial for dim in layout.dims]
    home_rank = ranks(order, home.blocks.shape, is_layer, census.grids[router.home].halos)

    plans = []
    for use, target, own in zip(uses, router.targets, census.grids):
        rank = home_rank
        if target is not home:
            rank = following(home_rank, len(target.blocks), own.halos, own.strips)
        plans.append(GridPlan(use, target.blocks, target.boxes, own, rank, target.stencilled))
    return tuple(plans)


def _count(router: Router, table: Table, per_point: bool) -> tuple[Census, InMemory]:
    routed = router.route(table)
    found = [routed.halos(grid, routed.partners(grid)) for grid in range(len(router.targets))]
    halos, leaving = zip(*found)
    return Census.of(routed, halos, per_point), InMemory(routed, leaving)


def _count_lazily(router: Router, table: LazyTable, per_point: bool) -> tuple[Census, OnWorkers]:
    with collected_warnings():  # a mistake in the positions usually shows in the example rows, at no cost
        router.route(table.in_memory(), with_examples=True)

    counting = partial(_count_batch, router, per_point)
    (census, home_blocks, digests), partitions = table.partitions.settle(counting, _join)
    if table.thinned:
        census.dropped["thinned"] += table.thinned
    return census, OnWorkers(partitions, home_blocks, digests)


def _count_batch(router: Router, per_point: bool, table: Table) -> tuple[Census, int]:
    census, rows = _count(router, table, per_point)
    return census, rows.routed.digest()


def _join(batches: list[tuple[Census, int]]) -> tuple[Census, list[np.ndarray], Sequence[int]]:
    parts, digests = zip(*batches)
    home_blocks = [np.flatnonzero(each.counts) for each in parts]
    return Census.joined(parts), home_blocks, digests
