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
from ..kernels.trigger import BEYOND, COUNTED
from ..memory.hashing import digest_of
from ..observations.table import NO_POSITION, Table
from .exchanges import Halos, Strips, covering, find_halos, find_strips
from .grouping import Grouping

OUT_OF_REACH = "out of reach"

Needed = Callable[[Fields], np.ndarray]
"""Given a table's columns, it marks the rows that sample a grid."""


class Located(NamedTuple):
    """Where some observations lie on one grid, in input order."""

    placed: Placed
    sites: np.ndarray
    location: Location
    covered: np.ndarray
    """Whether each covers a point that is updated."""

    def take(self, index: np.ndarray) -> "Located":
        return Located(self.placed.take(index), self.sites[index], self.location.take(index), self.covered[index])


@dataclass(frozen=True, eq=False)
class Target:
    """One grid that observations are routed to."""

    placer: Placer
    blocks: Blocks
    boxes: np.ndarray
    """The bounding box of each block."""
    sampled: bool
    updated: bool
    needed: Needed | None
    member_levels: Callable[[], Iterable[np.ndarray]] | None
    """It gives each member's own vertical coordinate, if variables with members are sampled."""

    def locate(self, placed: Placed, sample: str | None) -> tuple[Located, np.ndarray]:
        """Return where the observations lie, and which lie within the grid's horizontal and time extent."""
        grid = self.placer.grid
        sites, location, within = placed.on(grid, sample)
        if self.member_levels:
            location = among_members(grid, placed.coordinates, location, self.member_levels(), sample)
        covered = np.zeros(len(sites), bool)
        if self.updated:
            covered = covering(grid, grid.embedded, self.blocks, self.boxes, sites, location)
        return Located(placed, sites, location, covered), within

    def holders(self, located: Located) -> np.ndarray:
        """Return the block that holds each observation.

        Between two blocks that is the later one, so that its strips come from blocks that the wavefront has loaded.
        """
        return self.blocks.holding(np.maximum(located.location.lower, located.location.upper))


@dataclass(frozen=True, repr=False, eq=False)
class Routed:
    """Observations in memory, with their places on every grid."""

    router: "Router"
    table: Table
    """The rows that are triggered."""
    grids: list[Located]
    unreached: np.ndarray
    """Which of those cover no point. Only a router that keeps such rows leaves any."""
    stranded: int
    """The number of observations that lie inside the grid but cover no point."""
    given: Table
    """The table before routing set any row aside."""
    within: np.ndarray
    """Which rows of `given` lie within the horizontal and time extent of an updated grid."""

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
        boxes = target.boxes if target.updated else target.boxes[:0]
        return find_halos(target.placer.grid, boxes, self.sites[grid], self.by_block, partners)

    def strips(self, grid: int) -> Strips:
        target = self.router.targets[grid]
        located = self.grids[grid]
        if not target.sampled:
            return Strips({}, {})
        needed = ~located.placed.lost
        if target.needed:
            needed &= target.needed(self.table.columns)
        return find_strips(target.blocks, located.location, needed, self.by_block.blocks, grid == self.router.home)

    @cached_property
    def variables(self) -> tuple[list[str], np.ndarray]:
        """The labels in the column `variable`, and the number among them of each given row, or `BEYOND` the extent."""
        given = self.given
        column = self.given.find("variable")
        if not column or given.columns[column].ndim > 1 or not len(given):
            return [""], np.where(self.within, np.int32(0), np.int32(BEYOND))
        codes, names = pd.factorize(given.columns[column], use_na_sentinel=False)
        return list(map(str, names)), np.where(self.within, codes, BEYOND).astype(np.int32)

    def tally(self, variables: Sequence[str]) -> np.ndarray:
        """Return what each triggered row counts as if it is dropped: one of `variables`, `BEYOND` or `COUNTED`."""
        names, numbers = self.variables
        if len(self.table) < len(self.given):
            numbers = numbers[np.searchsorted(self.given.rows, self.table.rows)]
        if names != list(variables[: len(names)]):
            renumbered = np.array([variables.index(name) if name in variables else 0 for name in names], np.int32)
            numbers = np.where(numbers < 0, numbers, renumbered[numbers])
        return np.where(self.unreached, np.int32(COUNTED), numbers) if self.unreached.any() else numbers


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
        """Route rows whose positions are read already. A row is dropped only if every updated grid loses it."""
        grids, extents = zip(*(target.locate(each, self.sample) for target, each in zip(self.targets, placed)))
        updated = [number for number, target in enumerate(self.targets) if target.updated]
        missing = np.logical_and.reduce([placed[number].missing for number in updated])
        lost = np.logical_and.reduce([placed[number].lost for number in updated])
        within = np.logical_or.reduce([extents[number] for number in updated])
        table = given.without(missing, NO_POSITION).without(lost[~missing], OUTSIDE_LAYERS)
        located = _without(grids, lost)
        unreached = ~np.logical_or.reduce([each.covered for each in located])
        stranded = int(np.count_nonzero(located[self.home].location.inside() & unreached)) if unreached.any() else 0
        if not self.keeps_unreached:
            table = table.without(unreached, OUT_OF_REACH)
            located = _without(located, unreached)
            unreached = np.zeros(len(table), bool)
        return Routed(self, table, located, unreached, stranded, given, within)

    def portable(self, most_bytes: int) -> "Router":
        """Return a router that can be sent to workers. It then holds the members' own levels, up to `most_bytes`."""
        return replace(self, targets=tuple(_with_levels_read(target, most_bytes) for target in self.targets))


def _without(grids: Sequence[Located], mask: np.ndarray) -> list[Located]:
    if not mask.any():
        return list(grids)
    kept = np.flatnonzero(~mask)
    return [each.take(kept) for each in grids]


def _with_levels_read(target: Target, most_bytes: int) -> Target:
    levels = []
    for values in target.member_levels() if target.member_levels else ():
        levels.append(values)
        if len(levels) * values.nbytes > most_bytes:
            name = target.placer.axes[-1].name
            raise ValueError(
                f"each member has its own {name!r}, and a lazy table would send over {most_bytes:,} bytes of that to "
                f"every worker. Name a vertical coordinate that the members share, such as their mean, or pass the "
                f"observations in memory"
            )
    return replace(target, member_levels=levels.copy if levels else None)
