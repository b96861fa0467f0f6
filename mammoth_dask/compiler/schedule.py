"""The schedule: everything about a run that is known before any state is read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..geometry.locate import Location, among_members
from ..geometry.stride import Lattice
from ..kernels.aggregate import Aggregate
from .blocks import Blocks, Machine, choose_blocks
from .homes import Homes
from .layout import Layout
from .orders import ORDERS, following, ranks
from .positions import OUTSIDE_LAYERS, Placed, place
from .routes import Halos, Strips, block_boxes, covering, find_halos, find_strips
from .table import NO_POSITION, Table

OUT_OF_REACH = "out of reach"


@dataclass(frozen=True)
class Options:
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
    needed: np.ndarray | None = None
    """Which rows of the table need them, if not all do."""
    updated: bool = True
    aggregate: Aggregate | None = None
    outputs: Mapping[str, np.dtype] = field(default_factory=dict)
    """The new variables that the aggregate fills, with one number a point."""
    searches: bool = True
    """Whether the aggregate searches for its pairs, and so holds the position of every point of its block."""
    stride: int = 1
    """The aggregate takes its transitions at every so many points along the horizontal dimensions."""
    read_at_nodes: tuple[str, ...] = ()

    @property
    def strides(self) -> list[int]:
        return [self.stride if dim in self.layout.horizontal else 1 for dim in self.layout.dims]


@dataclass(frozen=True, repr=False, eq=False)
class Sheet:
    """One grid of a schedule: its blocks, where the observations lie on it, and what reaches each block.

    `location` is in input order. `sites` and `halos.leaving` are as the schedule's `homes` arranges them.
    """

    use: Use
    blocks: Blocks
    boxes: np.ndarray
    sites: np.ndarray
    location: Location
    halos: Halos
    strips: Strips
    """For the triggers, by the block of the home grid."""
    rank: np.ndarray
    """Each block's turn, counted in blocks of the home grid."""

    @property
    def layout(self) -> Layout:
        return self.use.layout

    def lattice(self, block: int) -> Lattice:
        return Lattice.around(self.blocks.slices(block), self.layout.grid.shape, self.use.strides)


@dataclass(frozen=True, repr=False, eq=False)
class Schedule:
    """The observations that are used, the block that triggers each, and what travels between blocks."""

    options: Options
    machine: Machine
    table: Table
    sheets: tuple[Sheet, ...]
    home: Sheet
    """The grid whose blocks run the triggers."""
    homes: Homes
    per_point: bool
    unreached: np.ndarray | None
    """Which rows of the table cover no point, where such rows are kept in it."""
    stranded: int
    """Observations inside the grid that cover no point."""
    given: Table
    """The table before any row was set aside here."""
    within: np.ndarray
    """Which of its rows lie within the horizontal and time extent of an updated grid."""

    @cached_property
    def reaching(self) -> Table:
        """The table without the rows that cover no point."""
        return self.table if self.unreached is None else self.table.without(self.unreached, OUT_OF_REACH)


@dataclass
class _Located:
    use: Use
    blocks: Blocks
    boxes: np.ndarray
    sites: np.ndarray
    location: Location
    needed: np.ndarray
    covered: np.ndarray
    within: np.ndarray

    @classmethod
    def of(cls, use: Use, placed: Placed, needed: np.ndarray, options: Options, machine: Machine) -> "_Located":
        grid = use.layout.grid
        if options.sample == "linear" and grid.unstructured:
            raise ValueError("sample='linear' needs cells, which an unstructured grid lacks: use sample='nearest'")
        blocks = choose_blocks(use.layout, options.blocks, machine, use.searches)
        sites, location, within = placed.on(grid, options.sample)
        if any(use.layout.variables[name].member is not None for name in use.sampled):
            location = among_members(grid, placed.coordinates, location, use.layout.levels_by_member(), options.sample)
        boxes, covered = block_boxes(grid.embedded, blocks, use.strides), np.zeros(len(sites), bool)
        if use.updated:
            covered = covering(grid, grid.embedded, blocks, boxes, sites, location)
        return cls(use, blocks, boxes, sites, location, needed & ~placed.lost, covered, within)

    def keep(self, index: np.ndarray) -> None:
        self.sites, self.location, self.needed = self.sites[index], self.location.take(index), self.needed[index]
        self.covered = self.covered[index]

    def holders(self) -> np.ndarray:
        # The later block triggers, so that the strips it needs come from blocks that the wavefront has loaded.
        return self.blocks.holding(np.maximum(self.location.lower, self.location.upper))


def make_schedule(
    uses: Sequence[Use],
    table: Table,
    options: Options,
    machine: Machine,
    *,
    per_point: bool = False,
    keep_unreached: bool = False,
) -> Schedule:
    """An observation is dropped only if it is lost to every updated grid. The first sampled grid is the home."""
    placed = [place(use.layout, table) for use in uses]
    judged = [each for each, use in zip(placed, uses) if use.updated]
    missing, lost = (np.logical_and.reduce([getattr(each, why) for each in judged]) for why in ("missing", "lost"))
    needed = [np.ones(len(table), bool) if use.needed is None else use.needed for use in uses]
    given, grids = table, [_Located.of(*each, options, machine) for each in zip(uses, placed, needed)]
    within = np.logical_or.reduce([each.within for each in grids if each.use.updated])
    if lost.any():
        table = table.without(missing, NO_POSITION).without(lost[~missing], OUTSIDE_LAYERS)
        for each in grids:
            each.keep(np.flatnonzero(~lost))
    home = next((each for each in grids if each.use.sampled), grids[0])
    unreached, stranded = ~np.logical_or.reduce([each.covered for each in grids]), 0
    if unreached.any():
        stranded = int(np.count_nonzero(home.location.inside() & unreached))
        if not keep_unreached:
            table = table.without(unreached, OUT_OF_REACH)
            for each in grids:
                each.keep(np.flatnonzero(~unreached))
    homes = Homes(home.holders(), len(home.blocks))
    first = _sheet(home, homes, options.order, None)
    sheets = tuple(first if each is home else _sheet(each, homes, options.order, first.rank) for each in grids)
    kept = unreached if keep_unreached and unreached.any() else None
    return Schedule(options, machine, table, sheets, first, homes, per_point, kept, stranded, given, within)


def _sheet(located: _Located, homes: Homes, order: str, home_rank: np.ndarray | None) -> Sheet:
    """`home_rank` is None for the home grid itself."""
    use, blocks, location, sites = located.use, located.blocks, located.location, homes.arranged(located.sites)
    partners = np.arange(len(homes.counts), dtype=np.int32)
    if home_rank is not None:
        partners[homes.blocks] = located.holders()
    halos = find_halos(use.layout.grid, located.boxes if use.updated else located.boxes[:0], sites, homes, partners)
    strips = Strips({}, {})
    if use.sampled:
        strips = find_strips(blocks, location, located.needed, homes.blocks, at_home=home_rank is None)
    if home_rank is None:
        rank = ranks(order, blocks.shape, [dim not in use.layout.spatial for dim in use.layout.dims], halos)
    else:
        rank = following(home_rank, len(blocks), halos, strips)
    return Sheet(use, blocks, located.boxes, sites, location, halos, strips, rank)
