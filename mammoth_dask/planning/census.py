"""The census: the counts and extents of routed observations, which are all that building a graph needs of them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry.cover import Cover
from .halos import Halos
from .routing import Routed
from .strips import Strips, joined_strips

_SAMPLE = 1024
"""The most sites that are kept to estimate the number of pairs."""


class GridCensus(NamedTuple):
    """What the observations need of one grid, and what reaches its blocks."""

    halos: Halos
    strips: Strips
    alike: frozenset[int]
    """The earlier grids on which all observations have the same sites, as staggered grids do."""
    any_inside: bool
    any_inside_horizontally: bool
    sample: np.ndarray
    """Some of the sites, from all over the table."""


@dataclass(frozen=True, repr=False, eq=False)
class Census:
    counts: np.ndarray
    """The number of observations that each block of the home grid triggers."""
    grids: tuple[GridCensus, ...]
    used: int
    """The number of observations that cover a point."""
    dropped: Counter[str]
    stranded: int
    """The number of observations that lie inside the grid but cover no point."""
    within: dict[str, int]
    """The number of observations within the grid's extent, by observing system."""
    lost: Counter[tuple[str, str]]
    """How many of those routing dropped, by system and reason."""
    transitions_each: int
    """The transitions that one observation makes: one, or about as many as the points that it covers."""
    row_bytes: int

    @classmethod
    def of(cls, routed: Routed, halos: Sequence[Halos], per_point: bool) -> "Census":
        systems, numbers = routed.systems
        lost = Counter[tuple[str, str]]()
        dropped_by_routing = routed.reaching.rejected[len(routed.given.rejected) :]
        for reason, rows in dropped_by_routing:
            own = numbers[np.searchsorted(routed.given.rows, rows)]
            for system, count in _by_system(systems, own).items():
                lost[system, reason] += count

        arrays = [routed.sites[routed.router.home], *routed.table.columns.values()]
        return cls(
            counts=routed.by_block.counts,
            grids=tuple(_count_grid(routed, number, own) for number, own in enumerate(halos)),
            used=len(routed.reaching),
            dropped=routed.reaching.dropped,
            stranded=routed.stranded,
            within=_by_system(systems, numbers),
            lost=+lost,
            transitions_each=_points_covered(routed) if per_point and len(routed.table) else 1,
            row_bytes=sum(values[:1].nbytes for values in arrays),
        )

    @classmethod
    def joined(cls, parts: Sequence["Census"]) -> "Census":
        """Return the census of a whole table from those of its batches, in input order."""
        within = Counter[str]()
        for part in parts:
            within.update(part.within)  # unlike a sum, this keeps the systems whose count is zero
        return cls(
            counts=np.sum([each.counts for each in parts], axis=0),
            grids=tuple(_joined_grid(parts, number) for number in range(len(parts[0].grids))),
            used=sum(each.used for each in parts),
            dropped=sum((each.dropped for each in parts), Counter[str]()),
            stranded=sum(each.stranded for each in parts),
            within=dict(within),
            lost=sum((each.lost for each in parts), Counter[tuple[str, str]]()),
            transitions_each=max(each.transitions_each for each in parts),
            row_bytes=max(each.row_bytes for each in parts),
        )

    @property
    def rows(self) -> int:
        """The number of observations that are triggered."""
        return int(self.counts.sum())

    @property
    def triggered(self) -> list[int]:
        """The blocks of the home grid that hold observations."""
        return np.flatnonzero(self.counts).tolist()  # type: ignore[no-any-return]


def sample_of(sites: np.ndarray, most: int) -> np.ndarray:
    """Return at most so many of the sites, evenly spread through them."""
    return sites[:: len(sites) // most + 1].copy()


def _by_system(systems: Sequence[str], numbers: np.ndarray) -> dict[str, int]:
    """Count rows by the name of their system. A row with a negative number is left out."""
    counts = dict.fromkeys(systems, 0)
    for system, count in zip(systems, np.bincount(numbers[numbers >= 0]).tolist()):
        counts[system] += count
    return counts


def _count_grid(routed: Routed, grid: int, halos: Halos) -> GridCensus:
    target = routed.router.targets[grid]
    location = routed.grids[grid].location
    sites = routed.sites[grid]
    alike = [other for other in range(grid) if np.array_equal(routed.sites[other], sites, equal_nan=True)]

    placed = ~np.isnan(location.fraction)
    stencils = routed.stencils(grid)
    if stencils:  # a column needs no place among the levels, and a footprint may reach in from outside
        placed[:, stencils.is_wide] = True
        if target.stencilled and target.stencilled.grid.levels is not None:
            placed[target.stencilled.grid.levels, stencils.is_column] = True
    horizontal = [dim for dim in range(len(placed)) if dim != location.vertical]
    any_inside = bool(placed.all(axis=0).any())
    return GridCensus(
        halos=halos,
        strips=routed.strips(grid),
        alike=frozenset(alike),
        any_inside=any_inside,
        any_inside_horizontally=any_inside or bool(placed[horizontal].all(axis=0).any()),
        sample=sample_of(sites, _SAMPLE),
    )


def _points_covered(routed: Routed) -> int:
    """Return the most points that one observation covers, in a sample from the busiest block."""
    home = routed.router.targets[routed.router.home]
    busiest = int(routed.by_block.counts.argmax())
    sites = routed.sites[routed.router.home][routed.by_block.spans[busiest]]
    grid = home.placer.grid
    _, positions = grid.part(home.blocks.slices(busiest)).walk()
    pairs = Cover(grid.metric.space, positions, sample_of(sites, 16)).pairs
    return int(np.bincount(pairs.index, minlength=1).max())


def _joined_grid(batches: Sequence[Census], grid: int) -> GridCensus:
    parts = [batch.grids[grid] for batch in batches]
    return GridCensus(
        halos=_joined_halos(batches, grid),
        strips=joined_strips([part.strips for part in parts]),
        alike=frozenset.intersection(*(part.alike for part in parts)),
        any_inside=any(part.any_inside for part in parts),
        any_inside_horizontally=any(part.any_inside_horizontally for part in parts),
        sample=sample_of(np.concatenate([part.sample for part in parts]), _SAMPLE),
    )


def _joined_halos(batches: Sequence[Census], grid: int) -> Halos:
    parts = [batch.grids[grid].halos for batch in batches]
    partners = parts[0].partners.copy()
    for part, batch in zip(parts, batches):
        has_rows = batch.counts > 0
        partners[has_rows] = part.partners[has_rows]

    links = np.concatenate([[part.source, part.target] for part in parts], axis=1)
    (source, target), link_of = np.unique(links, axis=1, return_inverse=True)
    counts = np.bincount(link_of.ravel(), np.concatenate([part.count for part in parts]), len(source))
    return Halos(source, target, counts.astype(np.int64), partners)
