"""Find which observations cover which points, and at what distance."""

from typing import NamedTuple

import numpy as np

from ..simd.jit import helper, kernel
from ..simd.lanes import ALL, WIDTH, at_most, groups, load, place_of, splat, store, store_at, where_at_most
from .boxes import Candidates, bound, candidates, count_candidates, padded
from .metric import cell_distances
from .space import Space, clear_traces, squared_distance, squared_reach, squared_reaches
from .unlocked import cached_property

TILE = 32
"""The number of consecutive points that share one list of candidate observations."""
PATCH = TILE * WIDTH
"""The number of consecutive points that share one estimate of their work."""

_BITS = (np.arange(ALL + 1)[:, None] >> np.arange(WIDTH)) & 1
_BIT_COUNTS = _BITS.sum(axis=1).astype(np.uint8)
_SET_BITS = np.argsort(-_BITS, axis=1, kind="stable").astype(float)
"""A row for each mask of eight bits, which begins with the positions of the bits that are set."""


class Pairs(NamedTuple):
    """Pairs of a point and an observation that covers it.

    Point `p` has the entries `starts[p]:starts[p + 1]`, in input order. `index` is each entry's observation.
    """

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    distance: np.ndarray
    scaled_distance: np.ndarray


class Cover:
    """The points that at least one site covers, and on demand every such pair.

    `points` has a column for each point, and neighbours should be consecutive. `covered` says which are kept.
    With `most`, a point is paired with only that many sites: the nearest by scaled distance, ties in input order.
    """

    def __init__(self, space: Space, points: np.ndarray, sites: np.ndarray, most: int | None = None) -> None:
        self.space = space
        self.sites = sites
        self.most = most
        self.points = padded(points)
        self.candidates = candidates(space, bound(self.points, TILE), sites)
        self.covered = np.flatnonzero(_covered(space, self.points, sites, self.candidates))

    @cached_property
    def pairs(self) -> Pairs:
        return self.pairs_of(self.covered)

    def pairs_of(self, points: np.ndarray) -> Pairs:
        """Return the pairs of some points, whose indices should ascend."""
        if self.space.cells:
            return self._pairs_in_cells(points)
        most = min(self.most or len(self.sites), len(self.sites))
        starts, index, squared = _pairs(self.space, self.points, self.sites, self.candidates, points, most)
        distance, scaled_distance = _distances(squared, index, self.sites, self._shared_radius)
        if self.space.factors or self.space.ellipse:  # those were reaches
            distance = _true_distances(self.space, self.points, self.sites, points, starts, index)
        clear_traces(self.space, distance, scaled_distance)
        return Pairs(starts, index, distance, scaled_distance)

    def _pairs_in_cells(self, points: np.ndarray) -> Pairs:
        starts, index, _ = _pairs(self.space, self.points, self.sites, self.candidates, points, len(self.sites))
        return pairs_in_cells(self.space, self.points[:, points], self.sites, starts, index, self.most)

    @cached_property
    def _shared_radius(self) -> float:
        """The radius of the sites if they all have the same one, and otherwise zero."""
        radii = self.sites[:, -1]
        return radii[0] if len(radii) and (radii == radii[0]).all() else 0.0

    def counts(self) -> np.ndarray:
        """Return how many sites cover each point. The result is padded to a multiple of eight."""
        return _counts(self.space, self.points, self.sites, self.candidates)

    def reaching(self) -> np.ndarray:
        """Return whether each site covers a point."""
        return _reaching(self.space, self.points, self.sites, self.candidates)


def pairs_in_cells(
    space: Space, points: np.ndarray, sites: np.ndarray, starts: np.ndarray, index: np.ndarray, most: int | None
) -> Pairs:
    """Measure the pairs of points and the sites in their cells, and keep the `most` nearest of each point.

    The scaled distance is zero throughout a cell, so here the nearest are chosen by the distance itself.
    """
    counts = np.diff(starts)
    owner = np.repeat(np.arange(len(counts)), counts)
    distance = cell_distances(space, points[:, owner], sites[index])
    if most:
        ranks = np.arange(len(index)) - starts[owner]
        kept = np.sort(np.lexsort((distance, owner))[ranks < most])
        starts = np.r_[0, np.cumsum(np.minimum(counts, most))]
        index = index[kept]
        distance = distance[kept]
    return Pairs(starts, index, distance, np.zeros(len(index)))


def workload(space: Space, points: np.ndarray, sites: np.ndarray, size: int = PATCH) -> np.ndarray:
    """Return a cheap upper bound on the number of sites that cover each point."""
    by_box = count_candidates(space, bound(points, size), sites)
    return np.repeat(by_box, size)[: points.shape[1]]


@kernel
def _covered(space: Space, points: np.ndarray, sites: np.ndarray, near: Candidates) -> np.ndarray:
    axes = len(space.periods)
    stride = points.shape[1] // WIDTH
    covered = np.empty(points.shape[1], np.bool_)
    for group in range(stride):
        tile = group * WIDTH // TILE
        mask = 0
        for entry in range(near.starts[tile], near.starts[tile + 1]):
            site = near.index[entry]
            squared = squared_reach(space, points, group, stride, sites, site)
            mask |= at_most(squared, splat(sites[site, axes]))
            if mask == ALL:
                break
        for lane in range(WIDTH):
            covered[group * WIDTH + lane] = (mask >> lane) & 1
    return covered


@kernel
def _reaching(space: Space, points: np.ndarray, sites: np.ndarray, near: Candidates) -> np.ndarray:
    axes = len(space.periods)
    stride = points.shape[1] // WIDTH
    reaching = np.zeros(len(sites), np.bool_)
    for group in range(stride):
        tile = group * WIDTH // TILE
        for entry in range(near.starts[tile], near.starts[tile + 1]):
            site = near.index[entry]
            if not reaching[site]:
                squared = squared_reach(space, points, group, stride, sites, site)
                reaching[site] = at_most(squared, splat(sites[site, axes])) != 0
    return reaching


@kernel
def _counts(space: Space, points: np.ndarray, sites: np.ndarray, near: Candidates) -> np.ndarray:
    axes = len(space.periods)
    stride = points.shape[1] // WIDTH
    counts = np.empty(points.shape[1])
    for group in range(stride):
        tile = group * WIDTH // TILE
        count = splat(0.0)
        for site in near.index[near.starts[tile] : near.starts[tile + 1]]:
            squared = squared_reach(space, points, group, stride, sites, site)
            count = count + where_at_most(squared, splat(sites[site, axes]), splat(1.0), splat(0.0))
        store(counts, group, count)
    return counts


@kernel
def _pairs(
    space: Space, points: np.ndarray, sites: np.ndarray, near: Candidates, chosen: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `starts`, `index` and squared reaches of the pairs of the chosen points.

    The candidates of a tile are copied side by side once, and each of its points is compared with eight of them at a
    time.
    """
    axes = len(space.periods)
    longest = 0
    room = 1
    for point in chosen:
        size = near.starts[point // TILE + 1] - near.starts[point // TILE]
        longest = max(longest, size)
        room += min(size, most)

    stride = groups(longest)
    tile_sites = np.zeros((axes + 2, stride * WIDTH))  # a column for each candidate of the current tile
    here = np.empty((1, axes))  # the current point
    squared = np.empty(stride * WIDTH)  # the squared reach to it from each candidate
    hits = np.empty((stride + 1) * WIDTH)  # the candidates that cover it, as floats so that lanes can store them
    scaled = np.empty((2, longest))

    starts = np.zeros(len(chosen) + 1, np.int64)
    index = np.empty(room, np.int64)
    distance = np.empty(room)

    tile = -1
    nearby = near.index[:0]
    count = np.uint64(0)
    share = 1.0
    for slot in range(len(chosen)):
        point = chosen[slot]
        if point // TILE != tile:
            tile = point // TILE
            nearby = near.index[near.starts[tile] : near.starts[tile + 1]]
            for entry in range(len(nearby)):
                for axis in range(axes + 2):
                    tile_sites[axis, entry] = sites[np.uint32(nearby[entry]), axis]
            for entry in range(len(nearby), groups(len(nearby)) * WIDTH):
                tile_sites[axes, entry] = -1.0  # the padding covers nothing
        for axis in range(axes):
            here[0, axis] = points[axis, point]

        # With `most`, first search only the share of the squared radius that was enough for the last point, plus a
        # margin. Widen it until the nearest are certainly inside.
        while True:
            found = np.int64(0)  # with a literal, `_keep_nearest` would be compiled twice
            for group in range(groups(len(nearby))):  # without a branch, which would be a coin toss
                squares = squared_reaches(space, tile_sites, group, stride, here)
                mask = at_most(squares, load(tile_sites, axes * stride + group) * splat(share))
                store(squared, group, squares)
                store_at(hits, found, load(_SET_BITS, mask) + splat(float(group * WIDTH)))
                found += _BIT_COUNTS[np.uint8(mask)]
            furthest = 1.0
            if found > most:
                found, furthest = _keep_nearest(hits, found, squared, tile_sites[axes + 1], most, scaled)
            if share == 1 or furthest * furthest * (1 + 1e-9) < share:
                share = min(1.0, max(1.5 * furthest * furthest, 1e-6))
                break
            share = min(1.0, 2 * share)

        for hit in range(found):
            at = np.uint32(np.int32(hits[hit]))
            index[count] = nearby[at]
            distance[count] = squared[at]
            count += np.uint64(1)
        starts[slot + 1] = count
    return starts, index[: starts[-1]], distance[: starts[-1]]


@helper
def _keep_nearest(
    hits: np.ndarray, found: int, squared: np.ndarray, radii: np.ndarray, most: int, scaled: np.ndarray
) -> tuple[int, float]:
    """Move the `most` nearest hits to the front, in their order. Return their number and the largest distance."""
    for hit in range(found):
        at = np.uint32(np.int32(hits[hit]))
        scaled[0, hit] = min(np.sqrt(squared[at]), radii[at]) / radii[at]
        scaled[1, hit] = scaled[0, hit]  # a copy for `_select` to reorder
    furthest = _select(scaled[1], found, most - 1)

    # The places that the nearer hits leave go to the first of those that tie. A branch here would be a coin toss.
    places = most
    for hit in range(found):
        places -= int(scaled[0, hit] < furthest)
    kept = 0
    for hit in range(found):
        is_nearer = scaled[0, hit] < furthest
        is_tied = scaled[0, hit] == furthest
        hits[kept] = hits[hit]
        kept += int(is_nearer | (is_tied & (places > 0)))
        places -= int(is_tied)
    return kept, furthest


@helper
def _select(values: np.ndarray, count: int, rank: int) -> float:
    """Return the value that sorting the first `count` would put at `rank`, by Hoare's selection. It reorders them."""
    low = 0
    high = count - 1
    while low < high:
        pivot = values[rank]
        i = low
        j = high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while pivot < values[j]:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i += 1
                j -= 1
        if j < rank:
            low = i
        if rank < i:
            high = j
    return values[rank]  # type: ignore[no-any-return]


@kernel
def _distances(
    distance: np.ndarray, index: np.ndarray, sites: np.ndarray, shared_radius: float
) -> tuple[np.ndarray, np.ndarray]:
    """Turn squared distances into distances, in place, and return them with the scaled distances.

    The radii are gathered in a loop of their own, so that the second loop is vectorised.
    """
    scaled = np.empty(len(distance))
    column = sites.shape[1] - 1
    if not shared_radius:
        for entry in range(len(distance)):
            scaled[entry] = sites[np.uint64(index[entry]), column]

    for entry in range(len(distance)):
        root = np.sqrt(distance[entry])
        radius = shared_radius if shared_radius else scaled[entry]
        within = root if root < radius else radius
        distance[entry] = within
        scaled[entry] = within / radius
    return distance, scaled


@kernel
def _true_distances(
    space: Space, points: np.ndarray, sites: np.ndarray, chosen: np.ndarray, starts: np.ndarray, index: np.ndarray
) -> np.ndarray:
    """Return the distance of each pair of the chosen points, without the sites' factors."""
    stride = points.shape[1] // WIDTH
    squared = np.empty(WIDTH)
    distance = np.empty(len(index))
    for slot in range(len(chosen)):
        group, lane = place_of(chosen[slot])
        for entry in range(starts[slot], starts[slot + 1]):
            store(squared, 0, squared_distance(space, points, group, stride, sites, index[entry]))
            distance[entry] = np.sqrt(squared[lane])
    return distance
