"""Strips: the points of the state that a block needs from its neighbours, to interpolate near its edge."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..geometry.locate import Location
from ..grids.blocks import Blocks
from ..kernels.stencils import Stencils, Surface, distinct
from .grouping import Grouping, places_by_block
from .surfaces import Stencilled

_PAIRS = 2**21
"""About the most pairs of a footprint and a point that are listed at once."""


class Strips(NamedTuple):
    """The points that triggers sample outside their own block."""

    points: dict[int, np.ndarray]
    """For a block, the flat indices in the grid that other blocks interpolate from."""
    needs: dict[int, list[int]]
    """For a home block, the blocks whose strips its trigger reads."""
    footprints: Mapping[int, np.ndarray] = {}
    """For a home block, the points of the grid's `Surface` that its rows' footprints hold."""


def find_strips(blocks: Blocks, location: Location, needed: np.ndarray, home: np.ndarray, at_home: bool) -> Strips:
    """Find the strips for the `needed` locations, each of which is sampled by its block in `home`.

    If `at_home`, those are blocks of this same grid, which need no strips of their own points.
    """
    if at_home and location.by_member is None:
        needed = needed & (blocks.holding(location.lower) != blocks.holding(location.upper))
    rows = np.flatnonzero(needed)
    if not len(rows):
        return Strips({}, {})

    home = home[rows]
    shape = tuple(edges[-1] for edges in blocks.edges)
    owners = []
    points = []
    links = []  # a reader and an owner, as one number
    for index in location.take(rows).touched():
        owner = blocks.holding(index)
        foreign = owner != home if at_home else slice(None)
        owners.append(owner[foreign])
        points.append(np.ravel_multi_index(index, shape)[foreign])
        links.append(home[foreign].astype(np.int64) * len(blocks) + owner[foreign])

    needs = defaultdict(list)
    for link in np.unique(np.concatenate(links)).tolist():
        reader, owning = divmod(link, len(blocks))
        needs[reader].append(owning)

    wanted, first = np.unique(np.concatenate(points), return_index=True)
    by_owner = places_by_block(np.concatenate(owners)[first])
    return Strips({block: wanted[places] for block, places in by_owner.items()}, dict(needs))


def stencil_strips(
    blocks: Blocks,
    location: Location,
    stencilled: Stencilled,
    stencils: Stencils,
    counts: np.ndarray,
    home: Grouping,
    at_home: bool,
) -> Strips:
    """Find the strips that columns and footprints need. `counts` are the numbers of the footprints' points."""
    grid = stencilled.grid
    marked = np.flatnonzero(stencils.is_column | stencils.is_wide)
    parts = []
    for block, places in places_by_block(home.blocks[marked]).items():
        rows = marked[places]
        own = stencils.take(rows)
        where = location.take(rows)
        surface = None
        if stencilled.surface and own.is_wide.any():
            surface = _held(stencilled.surface, own.take(own.is_wide), counts[rows[own.is_wide]])

        columns = grid.column_points(where, own, surface)
        if at_home and (grid.levels is None or blocks.shape[grid.levels] == 1):  # spare listing the block's own levels
            columns = columns[blocks.holding(np.unravel_index(columns, grid.shape)) != block]
        points = distinct(grid.on_all_levels(columns), grid.footprint_points(where, own, surface))
        by_owner = places_by_block(blocks.holding(np.unravel_index(points, grid.shape)))
        if at_home:
            by_owner.pop(block, None)

        needs = {block: list(by_owner)} if by_owner else {}
        footprints = {block: surface.points} if surface else {}
        parts.append(Strips({owner: points[at] for owner, at in by_owner.items()}, needs, footprints))
    return joined_strips(parts)


def _held(surface: Surface, stencils: Stencils, counts: np.ndarray) -> Surface:
    """Return the part of a surface that some footprints hold."""
    cuts = np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS)) + 1
    is_held = np.zeros(len(surface.points), bool)
    for rows in np.split(np.arange(len(counts)), cuts):
        is_held[surface.within(stencils.take(rows)).places] = True
    return surface.part(surface.points[is_held])


def joined_strips(parts: Sequence[Strips]) -> Strips:
    """Return the strips that serve the rows of all the parts."""
    needs = _united(part.needs for part in parts)
    return Strips(
        points=_united(part.points for part in parts),
        needs={block: owners.tolist() for block, owners in needs.items()},
        footprints=_united(part.footprints for part in parts),
    )


def _united(parts: Iterable[Mapping[int, np.ndarray | list[int]]]) -> dict[int, np.ndarray]:
    """Return, for each block in order, the distinct numbers that any part lists for it."""
    by_block = defaultdict(list)
    for part in parts:
        for block, numbers in part.items():
            by_block[block].append(np.asarray(numbers))
    return {block: distinct(*by_block[block]) for block in sorted(by_block)}
