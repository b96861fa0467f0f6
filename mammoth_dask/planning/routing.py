"""Routing: where each observation lies on each grid, which block triggers it, and which blocks it reaches.

A `Router` holds no state and no Dask objects. So the same code routes a table in the calling process, and each batch of
a lazy table on a worker.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..functions.arguments import Fields
from ..geometry.locate import Location, among_members
from ..grids.blocks import Blocks
from ..grids.positions import OUTSIDE_LAYERS, Placed, Placer
from ..kernels.stencils import Stencils, Surface
from ..kernels.trigger import BEYOND, JUDGED, OUT_OF_REACH
from ..memory.hashing import digest_of
from ..observations.table import NO_POSITION, Table
from ..settings import setting
from .grouping import Grouping
from .halos import Halos, cell_halos, find_halos
from .reaching import covering
from .strips import Strips, find_strips, joined_strips, stencil_strips
from .surfaces import Stencilled
from .verdicts import is_judged

RowChoice = Callable[[Fields], np.ndarray]
"""Given a table's columns, it marks some of the rows."""

_COUNTED_ROWS = 256


class RowsOnGrid(NamedTuple):
    """Where some observations lie on one grid, in input order."""

    placed: Placed
    sites: np.ndarray
    location: Location
    covers: np.ndarray
    """Whether each covers a point that it may update."""

    def take(self, index: np.ndarray) -> "RowsOnGrid":
        return RowsOnGrid(self.placed.take(index), self.sites[index], self.location.take(index), self.covers[index])


@dataclass(frozen=True, eq=False)
class Target:
    """One grid that observations are routed to."""

    placer: Placer
    blocks: Blocks
    boxes: np.ndarray
    """The bounding box of each block."""
    sampled: bool
    updated: bool
    has_halos: bool
    sampled_by: RowChoice | None
    updated_by: RowChoice | None
    member_levels: Callable[[], Iterable[np.ndarray]] | None
    """It gives each member's own vertical coordinate, if variables with members are sampled."""
    stencilled: Stencilled | None = None
    reaches_unplaced: bool = False

    def sampling(self, table: Table) -> np.ndarray:
        """Mark the rows that need this grid's variables."""
        return self.sampled_by(table.columns) if self.sampled_by else np.ones(len(table), bool)

    def acting(self, table: Table) -> np.ndarray:
        """Mark the rows that may update this grid."""
        if self.updated and self.updated_by:
            return self.updated_by(table.columns)
        return np.full(len(table), self.updated)

    def locate(self, placed: Placed, acting: np.ndarray, sample: str | None) -> tuple[RowsOnGrid, np.ndarray]:
        """Return where the observations lie, and which lie within the grid's horizontal and time extent."""
        grid = self.placer.grid
        if self.placer.cells:
            sites, location, within = placed.in_cells(grid, self.placer.cells, sample, self.sampled)
            return RowsOnGrid(placed, sites, location, covers=acting & (sites[:, -2] >= 0)), within

        sites, location, within = placed.on(grid, sample)
        if self.member_levels:
            location = among_members(grid, placed.coordinates, location, self.member_levels(), sample)
        covers = acting
        if self.updated:
            covers = acting & covering(grid, self.blocks, self.boxes, sites, location)
        if self.reaches_unplaced:
            covers |= acting & location.inside()
        return RowsOnGrid(placed, sites, location, covers), within

    def holders(self, rows: RowsOnGrid) -> np.ndarray:
        """Return the block that holds each observation.

        Between two blocks that is the later one, so that its strips come from blocks that the wavefront has loaded.
        """
        return self.blocks.holding(np.maximum(rows.location.lower, rows.location.upper))


@dataclass(frozen=True, repr=False, eq=False)
class Routed:
    """Observations in memory, with their places on every grid."""

    router: "Router"
    table: Table
    """The rows that are triggered."""
    grids: list[RowsOnGrid]
    unreached: np.ndarray
    """Which of those cover no point. Only a router that keeps such rows leaves any."""
    stranded: int
    """The number of observations that lie inside the grid but cover no point."""
    given: Table
    """The table before routing set any row aside."""
    within: np.ndarray
    """Which rows of `given` lie within the horizontal and time extent of a grid that they may update."""

    @cached_property
    def by_block(self) -> Grouping:
        home = self.router.targets[self.router.home]
        return Grouping(home.holders(self.grids[self.router.home]), len(home.blocks))

    @cached_property
    def sites(self) -> list[np.ndarray]:
        """The sites on each grid, arranged by home block."""
        return [self.by_block.arranged(each.sites) for each in self.grids]

    @cached_property
    def reaching(self) -> Table:
        """The table without the rows that cover no point."""
        return self.table.without(self.unreached, OUT_OF_REACH)

    def digest(self) -> int:
        """Hash the rows and numbers that triggers will get, to notice a table that changes between two readings."""
        positions = [values for each in self.grids for values in each.placed.coordinates]
        arrays = [self.table.rows, *positions, *self.table.fields.values()]
        return digest_of(values for values in arrays if not values.dtype.hasobject)

    def partners(self, grid: int) -> np.ndarray:
        """Return, for each home block, a block of this grid in which one of its observations lies."""
        partners = np.arange(len(self.by_block.counts), dtype=np.int32)
        if grid != self.router.home:
            partners[self.by_block.blocks] = self.router.targets[grid].holders(self.grids[grid])
        return partners

    def halos(self, grid: int, partners: np.ndarray) -> tuple[Halos, np.ndarray]:
        """Return the halos on a grid, and which observations, arranged by home block, reach beyond the partner."""
        target = self.router.targets[grid]
        if target.placer.cells and target.has_halos:
            return cell_halos(target.blocks, self.sites[grid], self.by_block, partners)
        boxes = target.boxes if target.has_halos else target.boxes[:0]
        return find_halos(target.placer.grid, boxes, self.sites[grid], self.by_block, partners)

    def strips(self, grid: int) -> Strips:
        target = self.router.targets[grid]
        if not target.sampled:
            return Strips({}, {})
        rows = self.grids[grid]
        sampling = ~rows.placed.lost & target.sampling(self.table)
        at_home = grid == self.router.home
        strips = find_strips(target.blocks, rows.location, sampling, self.by_block.blocks, at_home=at_home)
        stencils = self.stencils(grid)
        if not (stencils and target.stencilled):
            return strips

        surface = target.stencilled.surface
        counts = self._footprint_sizes(stencils, surface)
        wider = stencil_strips(
            target.blocks, rows.location, target.stencilled, stencils, counts, self.by_block, at_home
        )
        return joined_strips([strips, wider])

    def stencils(self, grid: int) -> Stencils | None:
        """Return the rows' columns and footprints on a grid, or None if the table has neither."""
        target = self.router.targets[grid]
        if not target.stencilled:
            return None
        rows = self.grids[grid]
        return target.stencilled.stencils(self.table, rows.placed, rows.location, target.sampling(self.table))

    def _footprint_sizes(self, stencils: Stencils, surface: Surface | None) -> np.ndarray:
        """Count the points of each row's footprint, the widest first, so that one past the limit is refused at once."""
        counts = np.zeros(len(self.table), np.int64)
        if surface is None:
            return counts
        limit = setting("limits.footprint")
        widest_first = np.argsort(-stencils.radii)[: np.count_nonzero(stencils.is_wide)]
        for start in range(0, len(widest_first), _COUNTED_ROWS):
            rows = widest_first[start : start + _COUNTED_ROWS]
            counts[rows] = surface.counts(stencils.take(rows))
            row = rows[counts[rows].argmax()]
            if limit is not None and counts[row] > limit:
                numbers, names = systems_of(self.table)
                system = f", of the system {names[numbers[row]]!r}," if names[numbers[row]] else ""
                raise ValueError(
                    f"the footprint of row {self.table.rows[row]}{system} holds {counts[row]:,} points, past the limit "
                    f"of {limit:,}. Is it in another unit? Choose a smaller one, or raise mammoth.limits.footprint"
                )
        return counts

    @cached_property
    def systems(self) -> tuple[list[str], np.ndarray]:
        """The names of the observing systems, and each given row's number among them, or `BEYOND` the extent."""
        codes, names = systems_of(self.given)
        return names, np.where(self.within, codes, BEYOND).astype(np.int32, copy=False)

    def system_numbers(self, systems: Sequence[str]) -> np.ndarray:
        """Return what each triggered row's verdict counts under: its place among `systems`, `BEYOND` or `JUDGED`."""
        if is_judged(self.table):
            return np.full(len(self.table), JUDGED, np.int32)

        names, numbers = self.systems
        if len(self.table) < len(self.given):
            numbers = numbers[np.searchsorted(self.given.rows, self.table.rows)]
        if names != list(systems[: len(names)]):  # a batch of a lazy table has only some of the systems
            renumbered = np.array([systems.index(name) if name in systems else 0 for name in names], np.int32)
            numbers = np.where(numbers < 0, numbers, renumbered[numbers])
        if self.unreached.any():
            numbers = np.where(self.unreached, np.int32(JUDGED), numbers)
        return numbers


def systems_of(table: Table) -> tuple[np.ndarray, list[str]]:
    """Return each row's number among the observing systems, and their names. By default they are the variables."""
    labels = None
    for column in filter(None, [table.find("variable"), table.find("system")]):
        own = table.columns[column]
        if own.ndim == 1:
            labels = own if labels is None else np.where(pd.isna(own) | (own == ""), labels, own)
    if labels is None or not len(table):
        return np.zeros(len(table), np.int32), [""]
    codes, names = pd.factorize(labels, use_na_sentinel=False)
    return codes, list(map(str, names))


@dataclass(frozen=True, eq=False)
class Router:
    """Routes observations to the grids of one run."""

    targets: tuple[Target, ...]
    sample: str | None
    keeps_unreached: bool
    """Whether rows that cover no point are triggered all the same, as a serial step needs."""

    @cached_property
    def home(self) -> int:
        """The number of the grid whose blocks run the triggers: the first that is sampled."""
        return next((number for number, target in enumerate(self.targets) if target.sampled), 0)

    def route(self, table: Table, with_examples: bool = False) -> Routed:
        """Route a table. Unless asked for, example rows only help to read the positions, and are then left out."""
        placed = [target.placer.place(table) for target in self.targets]
        if table.row_numbers is not None and not with_examples:
            own = slice(table.first_own, None)
            table = table.without_examples()
            placed = [each.take(own) for each in placed]
        return self.locate(table, placed)

    def locate(self, given: Table, placed: Sequence[Placed]) -> Routed:
        """Route rows whose positions are read already. A row is dropped only if every grid that it updates loses it."""
        grids = []
        missing = np.ones(len(given), bool)
        lost = np.ones(len(given), bool)
        within = np.zeros(len(given), bool)
        for target, own in zip(self.targets, placed):
            acting = target.acting(given)
            rows, extent = target.locate(own, acting, self.sample)
            grids.append(rows)
            if target.updated:
                missing &= own.missing | ~acting
                lost &= own.lost | ~acting
                within |= extent & acting

        table = given.without(missing, NO_POSITION).without(lost[~missing], OUTSIDE_LAYERS)
        grids = _without(grids, lost)
        unreached = ~np.logical_or.reduce([each.covers for each in grids])
        stranded = 0
        if unreached.any():
            stranded = int(np.count_nonzero(grids[self.home].location.inside() & unreached))
        if not self.keeps_unreached:
            table = table.without(unreached, OUT_OF_REACH)
            grids = _without(grids, unreached)
            unreached = np.zeros(len(table), bool)
        return Routed(self, table, grids, unreached=unreached, stranded=stranded, given=given, within=within)

    def portable(self, most_bytes: int) -> "Router":
        """Return a router that can be sent to workers. It then holds the members' own levels, up to `most_bytes`."""
        return replace(self, targets=tuple(_with_levels_read(target, most_bytes) for target in self.targets))


def _without(grids: Sequence[RowsOnGrid], mask: np.ndarray) -> list[RowsOnGrid]:
    if not mask.any():
        return list(grids)
    kept = np.flatnonzero(~mask)
    return [each.take(kept) for each in grids]


def _with_levels_read(target: Target, most_bytes: int) -> Target:
    if target.member_levels is None:
        return target
    levels = []
    for values in target.member_levels():
        levels.append(values)
        if len(levels) * values.nbytes > most_bytes:
            name = target.placer.axes[-1].name
            raise ValueError(
                f"each member has its own {name!r}, and a lazy table would send over {most_bytes:,} bytes of that to "
                f"every worker. Name a vertical coordinate that the members share, such as their mean, or pass the "
                f"observations in memory"
            )
    return replace(target, member_levels=levels.copy if levels else None)
