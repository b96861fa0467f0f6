"""Which blocks need what from which: halos of transitions, and strips of state."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..geometry.boxes import candidates, near_boxes
from ..geometry.cover import Cover
from ..geometry.grid import Grid
from ..geometry.locate import Location
from ..geometry.metric import covers
from ..geometry.rows import is_lattice
from ..grids.blocks import Blocks
from ..settings import setting
from ..simd.jit import kernel
from .grouping import Grouping

_SITES = 2**15
"""About as many as stay in the cache while their halos are found."""
_ENTRIES = 2**26
"""The most pairs of a block and an observation that could be listed at once."""


class Halos(NamedTuple):
    """`count` observations of the home grid's block `source` can reach the block `target`."""

    source: np.ndarray
    target: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    partners: np.ndarray
    """For each source, the target that reads its trigger whole, and so needs no halo. On the home grid, itself."""


class Strips(NamedTuple):
    """The points that triggers sample outside their own block."""

    points: dict[int, np.ndarray]
    """For a block, the flat indices in the grid that other blocks interpolate from."""
    needs: dict[int, list[int]]
    """For a home block, the blocks whose strips its trigger reads."""


def block_boxes(embedded: list[np.ndarray], blocks: Blocks, strides: Sequence[int]) -> np.ndarray:
    """Return the box around each block and, with a stride, around the nodes that its points lie between."""
    boxes = np.empty((*blocks.shape, 2, len(embedded)))
    spans = []
    for edges, stride in zip(map(np.array, blocks.edges), strides):
        lasts = np.minimum(-(-(edges[1:] - 1) // stride) * stride, edges[-1] - 1)
        spans.append(np.stack([edges[:-1] // stride * stride, lasts], axis=1))
    for axis, values in enumerate(embedded):
        for side, (extreme, empty) in enumerate(((np.fmin, np.inf), (np.fmax, -np.inf))):
            bounds = values
            for dim, span in reversed(list(enumerate(spans))):
                if values.shape[dim] > 1:
                    but_last = extreme.reduceat(bounds, span.ravel(), axis=dim).take(range(0, span.size, 2), axis=dim)
                    bounds = extreme(but_last, bounds.take(span[:, 1], axis=dim))
            boxes[..., side, axis] = np.where(np.isnan(bounds), empty, bounds)
    return boxes.reshape(-1, 2, len(embedded))


def covering(
    grid: Grid, embedded: list[np.ndarray], blocks: Blocks, boxes: np.ndarray, sites: np.ndarray, location: Location
) -> np.ndarray:
    """Mark the observations that cover a point. The nearest point settles this for most, and on a lattice for all."""
    space = grid.metric.space
    lattice = is_lattice(grid)
    covered = (
        location.inside() & (sites[:, -1] > _half_diagonal(grid, embedded)) if lattice else np.zeros(len(sites), bool)
    )
    doubtful = np.flatnonzero(~covered)
    nearest = location.take(doubtful).nearest()
    points = np.empty((len(embedded), len(doubtful)))
    for row, values in zip(points, embedded):
        row[:] = values[tuple(along if size > 1 else 0 for along, size in zip(nearest, values.shape))]
    covered[doubtful] = covers(space, sites.take(doubtful, axis=0), points)
    if lattice or covered.all():
        return covered
    doubtful = np.flatnonzero(~covered)
    near = candidates(space, boxes, sites[doubtful])
    for block in np.flatnonzero(np.diff(near.starts)).tolist():
        rows = doubtful[near.index[near.starts[block] : near.starts[block + 1]]]
        rows = rows[~covered[rows]]
        if len(rows):
            _, positions = grid.part(blocks.slices(block)).walk()
            for part in np.array_split(rows, len(rows) * positions.shape[1] // 2**30 + 1):
                covered[part] = Cover(space, positions, sites[part]).reaching()
    return covered


def _half_diagonal(grid: Grid, embedded: list[np.ndarray]) -> float:
    """Return the furthest that a place within a lattice can be from a point, with a margin for rounding."""
    sides = []
    for axis, values, period in zip(grid.metric.axes, embedded, grid.metric.space.periods):
        ordered = np.sort(values, axis=None)
        gaps = np.diff(ordered, append=ordered[0] + period if period < np.inf else ordered[-1])
        sides.append(0.0 if axis.layer else gaps.max())
        if axis.upright and axis.upright.ends:
            with np.errstate(divide="ignore", invalid="ignore"):
                ends = (np.log if axis.log else np.array)(axis.upright.ends) * grid.metric.stretch(axis)
            sides[-1] = max(2 * abs(ends - ordered[[0, -1]]).max(), sides[-1])
    return 0.51 * float(np.linalg.norm(sides))


def find_halos(
    grid: Grid, boxes: np.ndarray, sites: np.ndarray, by_block: Grouping, partners: np.ndarray
) -> tuple[Halos, np.ndarray]:
    """Return the halos, and for each observation whether it can reach any block but its home block's partner.

    `sites` are as `by_block` arranges them. They are taken a few blocks at a time.
    """
    space = grid.metric.space
    found = [np.empty((3, 0), np.int32)]
    total = 0
    leaving = np.zeros(len(sites), bool)
    for _, group in groupby(by_block.spans, key=lambda block: by_block.spans[block].start // _SITES):
        sources = np.fromiter(group, np.int32)
        span = slice(by_block.spans[sources[0]].start, by_block.spans[sources[-1]].stop)
        home = np.repeat(sources, by_block.counts[sources])
        around = near_boxes(space, boxes, sites[span])
        step = _ENTRIES // len(home) + 1
        for targets in (around[start : start + step] for start in range(0, len(around), step)):
            near = candidates(space, boxes[targets], sites[span])
            found.append(_tally(*near, home, targets, partners, leaving[span]))
            total = total + found[-1].shape[1]
            if total > (limit := setting("limits.halos")):
                raise ValueError(
                    f"the radius reaches across so many blocks that there would be over {limit:,} halos: "
                    f"choose larger blocks or a smaller radius, or raise mammoth.limits.halos"
                )
    return Halos(*np.concatenate(found, axis=1), partners=partners), leaving  # type: ignore[misc]


@kernel
def _tally(
    starts: np.ndarray,
    index: np.ndarray,
    home: np.ndarray,
    targets: np.ndarray,
    partners: np.ndarray,
    leaving: np.ndarray,
) -> np.ndarray:
    """Count the sites from each source that reach each target. A target lists them in order, source by source."""
    halos = np.empty((min(len(index), (home[-1] - home[0] + 1) * len(targets)), 3), np.int32)
    size = 0
    for number, target in enumerate(targets):
        source = -1
        for site in index[starts[number] : starts[number + 1]]:
            if home[site] != source:
                source = home[site]
                halos[size, 0] = source
                halos[size, 1] = target
                halos[size, 2] = 0
                size += 1
            halos[size - 1, 2] += 1
            leaving[site] |= partners[source] != target
    return halos[:size].T.copy()


def find_strips(blocks: Blocks, location: Location, needed: np.ndarray, home: np.ndarray, at_home: bool) -> Strips:
    """Find the strips for the `needed` locations, each of which is sampled by its block in `home`.

    If `at_home`, those are blocks of this same grid, which need no strips of their own points.
    """
    if at_home and location.by_member is None:
        needed = needed & (blocks.holding(location.lower) != blocks.holding(location.upper))
    rows = np.flatnonzero(needed)
    if not len(rows):
        return Strips({}, {})
    location = location.take(rows)
    home = home[rows]
    shape = tuple(edges[-1] for edges in blocks.edges)
    owners = []
    points = []
    links = []
    for index in location.touched():
        owner = blocks.holding(index)
        foreign = owner != home if at_home else slice(None)
        owners.append(owner[foreign])
        points.append(np.ravel_multi_index(index, shape)[foreign])
        links.append(home[foreign].astype(np.int64) * len(blocks) + owner[foreign])
    unique, first = np.unique(np.concatenate(points), return_index=True)
    needs = defaultdict(list)
    for link in np.unique(np.concatenate(links)).tolist():
        needs[link // len(blocks)].append(link % len(blocks))
    return Strips({block: unique[rows] for block, rows in grouped(np.concatenate(owners)[first]).items()}, dict(needs))


def grouped(blocks: np.ndarray) -> dict[int, np.ndarray]:
    """Return the positions at which each block appears in the array, in order."""
    order = np.argsort(blocks, kind="stable")
    counts = np.bincount(blocks)
    ends = np.cumsum(counts).tolist()
    return {block: order[ends[block] - counts[block] : ends[block]] for block in np.flatnonzero(counts).tolist()}
