"""Strips: the points of the state that a block needs from its neighbours, to interpolate near its edge."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from ..geometry.locate import Location
from ..grids.blocks import Blocks
from .grouping import places_by_block


class Strips(NamedTuple):
    """The points that triggers sample outside their own block."""

    points: dict[int, np.ndarray]
    """For a block, the flat indices in the grid that other blocks interpolate from."""
    needs: dict[int, list[int]]
    """For a home block, the blocks whose strips its trigger reads."""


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

    distinct, first = np.unique(np.concatenate(points), return_index=True)
    by_owner = places_by_block(np.concatenate(owners)[first])
    return Strips({block: distinct[places] for block, places in by_owner.items()}, dict(needs))
