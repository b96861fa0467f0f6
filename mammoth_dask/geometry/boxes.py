"""Find which observations can reach which boxes. One search serves for the tiles of a block and the blocks of a grid.

Boxes are gathered eight at a time into a tree, and each node filters its parent's list of observations. So every list
stays in input order without being sorted. The answer is right for boxes in any order, but comes fastest if consecutive
boxes are neighbours.
"""

import math
from typing import NamedTuple

import numpy as np

from ..simd.jit import helper, kernel
from ..simd.lanes import WIDTH, Lanes, at_most, groups, larger, load, smaller, splat, store
from .space import HOLDS_FACTOR, UNSHAPED, Space, factor_column, squared_distance

_MOST_LEVELS = 24
_MARGIN = 1 + 1e-9
"""Rounding must never rule out a box that a site reaches."""


class Candidates(NamedTuple):
    """Box `b` can be reached by the sites `index[starts[b]:starts[b + 1]]`."""

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]


def candidates(space: Space, boxes: np.ndarray, sites: np.ndarray) -> Candidates:
    """List the sites that can reach each box.

    `boxes` has the shape (count, 2, axes), and holds the low and the high corner of each.
    """
    return Candidates(*_descend(space, boxes, sites, keep=True))


def count_candidates(space: Space, boxes: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Count the sites that can reach each box, without listing them."""
    starts, _ = _descend(space, boxes, sites, keep=False)
    return np.diff(starts)


def near_boxes(space: Space, boxes: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """Return the indices of the boxes within reach of the box around some sites.

    Along a periodic axis, all boxes count as near.
    """
    low, high = bound(np.ascontiguousarray(sites.T), len(sites))[0]
    near = np.ones(len(boxes), bool)
    widest = math.sqrt(max(high[-2], 0)) * _MARGIN
    for axis, period in enumerate(space.periods):
        factor = factor_column(space, axis)
        if period < math.inf or factor == HOLDS_FACTOR:
            continue
        if factor != UNSHAPED and low[factor] == 0:  # a site has no limit along this axis
            continue
        reach = widest if factor == UNSHAPED else widest / low[factor]
        near &= boxes[:, 0, axis] - high[axis] <= reach
        near &= low[axis] - boxes[:, 1, axis] <= reach
    return np.flatnonzero(near)


@kernel
def bound(points: np.ndarray, size: int) -> np.ndarray:
    """Return the box around each `size` consecutive columns of `points`, ignoring NaN."""
    axes, count = points.shape
    boxes = np.empty(((count + size - 1) // size, 2, axes))
    for axis in range(axes):
        for box in range(len(boxes)):
            low = math.inf
            high = -math.inf
            for value in points[axis, box * size : (box + 1) * size]:
                if value < low:
                    low = value
                if value > high:
                    high = value
            boxes[box, 0, axis] = low
            boxes[box, 1, axis] = high
    return boxes


@kernel
def _tree(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Build the tree. Return its nodes, leaves first, and the index at which each level starts.

    Each node holds the boxes of its eight children.
    """
    count, _, axes = boxes.shape
    levels = np.zeros(_MOST_LEVELS, np.int64)
    depth = 0
    width = count
    while depth == 0 or width > 1:
        width = groups(width)
        depth += 1
        levels[depth] = levels[depth - 1] + width

    # Every child begins as an empty box, which nothing reaches.
    nodes = np.empty((levels[depth], 2, axes, WIDTH))
    for node in range(len(nodes)):
        for axis in range(axes):
            for lane in range(WIDTH):
                nodes[node, 0, axis, lane] = math.inf
                nodes[node, 1, axis, lane] = -math.inf

    # The leaves hold the given boxes.
    for box in range(count):
        for axis in range(axes):
            for side in range(2):
                nodes[box // WIDTH, side, axis, box % WIDTH] = boxes[box, side, axis]

    # Each other node holds the boxes around the nodes below it.
    for level in range(1, depth):
        for child in range(levels[level] - levels[level - 1]):
            below = levels[level - 1] + child
            node = levels[level] + child // WIDTH
            for axis in range(axes):
                low = math.inf
                high = -math.inf
                for lane in range(WIDTH):
                    low = min(low, nodes[below, 0, axis, lane])
                    high = max(high, nodes[below, 1, axis, lane])
                nodes[node, 0, axis, child % WIDTH] = low
                nodes[node, 1, axis, child % WIDTH] = high
    return nodes, levels[:depth]


@helper
def _squared_gaps(space: Space, nodes: np.ndarray, node: int, sites: np.ndarray, site: int) -> Lanes:
    """Return the squared reach from a site to the box of each child of a node.

    On a sphere these are chords, which are never longer than their arcs.
    """
    axes = len(space.periods)
    squared = splat(0.0)
    for axis in range(axes):
        factor = factor_column(space, axis)
        if factor == HOLDS_FACTOR:
            continue

        position = splat(sites[site, axis])
        below = load(nodes, 2 * node * axes + axis) - position
        above = position - load(nodes, (2 * node + 1) * axes + axis)
        gap = larger(below, above)
        if space.periods[axis] < math.inf:
            gap = smaller(gap, splat(space.periods[axis]) + smaller(below, above))
        gap = larger(gap, splat(0.0))
        if factor != UNSHAPED:
            gap = gap * splat(sites[site, factor])
        squared = squared + gap * gap
    return squared


@kernel
def _descend(space: Space, boxes: np.ndarray, sites: np.ndarray, keep: bool) -> tuple[np.ndarray, np.ndarray]:
    """Walk down the tree to each box in turn. Return the fields of `Candidates`, or without `keep` only the starts."""
    starts = np.zeros(len(boxes) + 1, np.int64)
    likely = 64 * len(boxes) if keep else 0
    found = np.empty(len(sites) + likely + 1, np.int32)
    if len(boxes) == 0:
        return starts, found[:0]

    nodes, levels = _tree(boxes)
    depth = len(levels)
    # For each level, the sites that reach its current node, and which of that node's children each one reaches.
    lists = np.empty((depth, len(sites) + 1), np.int32)
    masks = np.empty((depth, len(sites)), np.uint8)
    sizes = np.zeros(depth, np.int64)
    sizes[-1] = len(sites)
    for entry in range(len(sites)):
        lists[depth - 1, entry] = entry

    for box in range(len(boxes)):
        for level in range(depth - 1, -1, -1):
            bits = 3 * (level + 1)  # a node at this level has 2**bits boxes below it
            node = box >> bits
            if box != node << bits:  # its list was made for an earlier box
                continue
            if level < depth - 1:
                above = level + 1
                sizes[level] = _filter(lists[above], masks[above], sizes[above], node % WIDTH, lists[level])
            listed = lists[level]
            reached = masks[level]
            parent = levels[level] + node
            for entry in range(sizes[level]):
                site = np.uint32(listed[entry])
                limit = splat(sites[site, len(space.periods)] * _MARGIN)
                reached[entry] = at_most(_squared_gaps(space, nodes, parent, sites, site), limit)

        start = starts[box] if keep else 0
        if start + sizes[0] >= len(found):
            found = np.concatenate((found, np.empty(len(found) + sizes[0], np.int32)))
        starts[box + 1] = starts[box] + _filter(lists[0], masks[0], sizes[0], box % WIDTH, found[start:])

    kept = starts[-1] if keep else 0
    return starts, found[:kept]


@helper
def _filter(sites: np.ndarray, masks: np.ndarray, count: int, child: int, kept: np.ndarray) -> int:
    """Copy the sites that reach one child into `kept`, and return their number."""
    size = np.uint64(0)
    for entry in range(count):
        kept[size] = sites[entry]
        size += np.uint64((masks[entry] >> child) & 1)
    return np.int64(size)  # type: ignore[return-value]


def nearest(space: Space, points: np.ndarray, sites: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the straight-line distance from each site to the nearest column of `points`, and that column.

    It is fastest if consecutive points are neighbours.
    """
    points = padded(points)
    nodes, levels = _tree(bound(points, WIDTH))
    distance, found = _nearest(space._replace(sphere=0.0), points, nodes, levels, sites)
    return distance, found


def padded(points: np.ndarray) -> np.ndarray:
    """Return a copy of some columns of positions, padded with NaN to whole vectors."""
    axes, count = points.shape
    whole = np.full((axes, groups(count) * WIDTH), np.nan)
    whole[:, :count] = points
    return whole


@kernel
def _nearest(
    space: Space, points: np.ndarray, nodes: np.ndarray, levels: np.ndarray, sites: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Search the tree depth first, nearest box first, and skip the boxes that lie beyond the best point so far."""
    best = np.full(len(sites), math.inf)
    found = np.zeros(len(sites), np.int64)
    gaps = np.empty((len(levels) + 1, WIDTH))
    top = len(levels)
    for site in range(len(sites)):
        level = top
        node = 0
        least = math.inf
        store(gaps, top, _squared_gaps(space, nodes, levels[top - 1], sites, site))
        while level <= top:
            # Find the nearest child that is not yet searched, and is nearer than the best point.
            child = -1
            gap = least
            if at_most(load(gaps, level), splat(least)):
                for lane in range(WIDTH):
                    if gaps[level, lane] < gap:
                        child = lane
                        gap = gaps[level, lane]

            if child >= 0 and level == 0:  # the children of level 0 are points
                least = gap
                found[site] = node * WIDTH + child
            if child < 0 or level == 0:  # this node is done, so go back up
                level += 1
                node = node // WIDTH
                continue

            gaps[level, child] = math.inf
            level -= 1
            node = node * WIDTH + child
            if level:
                store(gaps, level, _squared_gaps(space, nodes, levels[level - 1] + node, sites, site))
            else:
                store(gaps, 0, squared_distance(space, points, node, points.shape[1] // WIDTH, sites, site))
        best[site] = math.sqrt(least)
    return best, found
