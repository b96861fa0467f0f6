"""The census: the counts and extents of routed observations, which are all that building a graph needs of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry.cover import Cover
from .exchanges import Halos, Strips
from .pooling import pooled_in
from .routing import Routed


class GridCensus(NamedTuple):
    """What the observations need of one grid, and what reaches its blocks."""

    halos: Halos
    strips: Strips
    alike: frozenset[int]
    """The earlier grids on which all observations have the same sites, as staggered grids do."""
    inside: tuple[bool, bool]
    """Whether any observation lies inside the grid, and whether any would if the vertical were ignored."""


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
    """The number of observations within the grid's extent, by the label in their column `variable`."""
    lost: Counter[tuple[str, str]]
    """How many of those routing dropped, by that label and the reason."""
    transitions_each: int
    """The transitions that one observation makes: one, or about as many as the points that it covers."""
    row_bytes: int
    pooled: str | None
    """A description of the observations' times, if they are a series rather than one window."""

    @classmethod
    def of(cls, routed: Routed, halos: Sequence[Halos], per_point: bool, checks_times: bool) -> "Census":
        table = routed.table
        names, numbers = routed.variables

        def by_variable(own: np.ndarray) -> list[tuple[str, int]]:
            return list(zip(names, np.bincount(own[own >= 0], minlength=len(names)).tolist()))

        lost = Counter[tuple[str, str]]()
        for reason, rows in routed.reaching.rejected[len(routed.given.rejected) :]:
            for name, count in by_variable(numbers[np.searchsorted(routed.given.rows, rows)]):
                lost[name, reason] += count
        arrays = [routed.sites[routed.router.home], *table.columns.values()]
        return cls(
            routed.by_block.counts,
            tuple(_count_grid(routed, number, own) for number, own in enumerate(halos)),
            len(routed.reaching),
            routed.reaching.dropped,
            routed.stranded,
            _added([dict([entry]) for entry in by_variable(numbers)]),
            +lost,
            _points_covered(routed) if per_point and len(table) else 1,
            sum(values[:1].nbytes for values in arrays),
            pooled_in(routed) if checks_times else None,
        )

    @classmethod
    def joined(cls, parts: Sequence["Census"]) -> "Census":
        """Return the census of a whole table from those of its batches, in input order."""
        return cls(
            np.sum([each.counts for each in parts], axis=0),
            tuple(_joined_grid(own, parts) for own in zip(*(each.grids for each in parts))),
            sum(each.used for each in parts),
            sum((each.dropped for each in parts), Counter[str]()),
            sum(each.stranded for each in parts),
            _added([each.within for each in parts]),
            sum((each.lost for each in parts), Counter[tuple[str, str]]()),
            max(each.transitions_each for each in parts),
            max(each.row_bytes for each in parts),
            next((each.pooled for each in parts if each.pooled), None),
        )

    @property
    def triggered(self) -> list[int]:
        """The blocks of the home grid that hold observations."""
        return np.flatnonzero(self.counts).tolist()  # type: ignore[no-any-return]


def _added(parts: Sequence[dict[str, int]]) -> dict[str, int]:
    """Add counts by name. Unlike a sum of Counters, this keeps the names whose count is zero."""
    totals: dict[str, int] = defaultdict(int)
    for counts in parts:
        for name, count in counts.items():
            totals[name] += count
    return dict(totals)


def _count_grid(routed: Routed, grid: int, halos: Halos) -> GridCensus:
    location = routed.grids[grid].location
    sites = routed.sites
    alike = frozenset(other for other in range(grid) if np.array_equal(sites[other], sites[grid], equal_nan=True))
    placed = ~np.isnan(location.fraction)
    inside = bool(placed.all(axis=0).any())
    horizontal = [dim for dim in range(len(placed)) if dim != location.vertical]
    across = inside or bool(placed[horizontal].all(axis=0).any())
    return GridCensus(halos, routed.strips(grid), alike, (inside, across))


def _points_covered(routed: Routed) -> int:
    """Return the most points that one observation covers, in a sample from the busiest block."""
    home = routed.router.targets[routed.router.home]
    block = int(routed.by_block.counts.argmax())
    sites = routed.sites[routed.router.home][routed.by_block.spans[block]]
    grid = home.placer.grid
    _, positions = grid.part(home.blocks.slices(block)).walk()
    pairs = Cover(grid.metric.space, positions, sites[:: len(sites) // 16 + 1].copy()).pairs
    return int(np.bincount(pairs.index, minlength=1).max())


def _joined_grid(parts: Sequence[GridCensus], censuses: Sequence[Census]) -> GridCensus:
    partners = parts[0].halos.partners.copy()
    for part, census in zip(parts, censuses):
        partners[census.counts > 0] = part.halos.partners[census.counts > 0]
    source, target, count = (np.concatenate(each) for each in zip(*(part.halos[:3] for part in parts)))
    pairs, pair_of = np.unique(np.stack([source, target]), axis=1, return_inverse=True)
    halos = Halos(pairs[0], pairs[1], np.bincount(pair_of.ravel(), count, pairs.shape[1]).astype(np.int64), partners)
    points: dict[int, list[np.ndarray]] = defaultdict(list)
    needs: dict[int, list[int]] = defaultdict(list)
    for part in parts:
        for block, own in part.strips.points.items():
            points[block].append(own)
        for block, owners in part.strips.needs.items():
            needs[block] += owners
    strips = Strips(
        {block: np.unique(np.concatenate(points[block])) for block in sorted(points)},
        {block: sorted(set(needs[block])) for block in sorted(needs)},
    )
    inside, across = map(any, zip(*(part.inside for part in parts)))
    return GridCensus(halos, strips, frozenset.intersection(*(part.alike for part in parts)), (inside, across))
