"""Find the box around each block, and which observations cover any point at all."""

from collections.abc import Sequence

import numpy as np

from ..geometry.boxes import candidates
from ..geometry.cover import Cover
from ..geometry.grid import Grid
from ..geometry.locate import Location
from ..geometry.rows import is_lattice
from ..geometry.space import covers
from ..grids.blocks import Blocks

_PAIRS = 2**30
"""The most pairs of a point and an observation that one search may have to list."""


def block_boxes(grid: Grid, blocks: Blocks, strides: Sequence[int]) -> np.ndarray:
    """Return the box around each block and, with a stride, around the nodes that its points lie between."""
    spans = [_node_spans(np.array(edges), stride) for edges, stride in zip(blocks.edges, strides)]
    boxes = np.empty((*blocks.shape, 2, len(grid.embedded)))
    for axis, values in enumerate(grid.embedded):
        lowest = _by_block(np.fmin, values, spans)
        highest = _by_block(np.fmax, values, spans)
        boxes[..., 0, axis] = np.where(np.isnan(lowest), np.inf, lowest)  # a block with no positions has an empty box
        boxes[..., 1, axis] = np.where(np.isnan(highest), -np.inf, highest)
    return boxes.reshape(-1, 2, len(grid.embedded))


def _node_spans(edges: np.ndarray, stride: int) -> np.ndarray:
    """Return, for each block along one dimension, the node at or before its first point and at or after its last."""
    firsts = edges[:-1] // stride * stride
    lasts = -(-(edges[1:] - 1) // stride) * stride
    return np.stack([firsts, np.minimum(lasts, edges[-1] - 1)], axis=1)


def _by_block(extreme: np.ufunc, values: np.ndarray, spans: Sequence[np.ndarray]) -> np.ndarray:
    """Return the least or the greatest value within the spans of each block. A span includes both of its ends."""
    bounds = values
    for dim in reversed(range(len(spans))):
        if values.shape[dim] > 1:
            ends = spans[dim].ravel()
            but_last = extreme.reduceat(bounds, ends, axis=dim).take(range(0, len(ends), 2), axis=dim)
            bounds = extreme(but_last, bounds.take(spans[dim][:, 1], axis=dim))
    return bounds


def positions_at(grid: Grid, index: Sequence[np.ndarray] | np.ndarray) -> np.ndarray:
    """Return the positions of some points in the search's space, with a column for each."""
    positions = np.empty((len(grid.embedded), len(index[0])))
    for row, values in zip(positions, grid.embedded):
        row[:] = values[tuple(along if size > 1 else 0 for along, size in zip(index, values.shape))]
    return positions


def covering(grid: Grid, blocks: Blocks, boxes: np.ndarray, sites: np.ndarray, location: Location) -> np.ndarray:
    """Mark the observations that cover a point. The nearest point settles this for most, and on a lattice for all."""
    space = grid.metric.space
    on_lattice = is_lattice(grid)
    covered = np.zeros(len(sites), bool)
    if on_lattice:
        covered = location.inside() & (sites[:, -1] > _half_diagonal(grid))

    doubtful = np.flatnonzero(~covered)
    nearest = positions_at(grid, location.take(doubtful).nearest())
    covered[doubtful] = covers(space, sites.take(doubtful, axis=0), nearest)
    if on_lattice or covered.all():
        return covered

    doubtful = np.flatnonzero(~covered)
    near = candidates(space, boxes, sites[doubtful])
    for block in np.flatnonzero(np.diff(near.starts)).tolist():
        rows = doubtful[near.index[near.starts[block] : near.starts[block + 1]]]
        rows = rows[~covered[rows]]
        if len(rows):
            _, positions = grid.part(blocks.slices(block)).walk()
            for part in np.array_split(rows, len(rows) * positions.shape[1] // _PAIRS + 1):
                covered[part] = Cover(space, positions, sites[part]).reaching()
    return covered


def _half_diagonal(grid: Grid) -> float:
    """Return the furthest that a place within a lattice can be from a point, with a margin for rounding."""
    sides = []
    for axis, values, period in zip(grid.metric.axes, grid.embedded, grid.metric.space.periods):
        ordered = np.sort(values, axis=None)
        after_last = ordered[0] + period if period < np.inf else ordered[-1]
        side = 0.0 if axis.layer else np.diff(ordered, append=after_last).max()

        if axis.upright and axis.upright.ends:  # a place may lie beyond the first or the last level
            with np.errstate(divide="ignore", invalid="ignore"):
                ends = np.log(axis.upright.ends) if axis.log else np.array(axis.upright.ends)
            overhang = abs(ends * grid.metric.stretch(axis) - ordered[[0, -1]]).max()
            side = max(2 * overhang, side)
        sides.append(side)
    return 0.51 * float(np.linalg.norm(sides))
