"""Find which observations cover which points, and at what distance."""

from typing import NamedTuple

import numpy as np

from ..simd.jit import helper, kernel
from ..simd.lanes import ALL, WIDTH, at_most, groups, load, splat, store, store_at, where_at_most
from .boxes import Candidates, bound, candidates, count_candidates
from .metric import Space, squared_distance
from .unlocked import cached_property

TILE = 32
"""The number of consecutive points that share one list of candidate observations."""
PATCH = TILE * WIDTH
"""The number of consecutive points that share one estimate of their work."""

_BITS = np.arange(ALL + 1)[:, None] >> np.arange(WIDTH) & 1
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
        self.points = np.full((len(points), groups(points.shape[1]) * WIDTH), np.nan)
        self.points[:, : points.shape[1]] = points
        self.candidates = candidates(space, bound(self.points, TILE), sites)
        self.covered = np.flatnonzero(_covered(space, self.points, sites, self.candidates))

    @cached_property
    def pairs(self) -> Pairs:
        return self.pairs_of(self.covered)

    def pairs_of(self, points: np.ndarray) -> Pairs:
        """Return the pairs of some points, whose indices should ascend."""
        most = min(self.most or len(self.sites), len(self.sites))
        starts, index, squared = _pairs(self.space, self.points, self.sites, self.candidates, points, most)
        return Pairs(starts, index, *_distances(squared, index, self.sites, self._shared_radius))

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


def workload(space: Space, points: np.ndarray, sites: np.ndarray, size: int = PATCH) -> np.ndarray:
    """Return a cheap upper bound on the number of sites that cover each point."""
    return np.repeat(count_candidates(space, bound(points, size), sites), size)[: points.shape[1]]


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
            mask |= at_most(squared_distance(space, points, group, stride, sites, site), splat(sites[site, axes]))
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
                squared = squared_distance(space, points, group, stride, sites, site)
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
            squared = squared_distance(space, points, group, stride, sites, site)
            count = count + where_at_most(squared, splat(sites[site, axes]), splat(1.0), splat(0.0))
        store(counts, group, count)
    return counts


@kernel
def _pairs(
    space: Space, points: np.ndarray, sites: np.ndarray, near: Candidates, chosen: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `starts`, `index` and squared distances of the pairs of the chosen points.

    The candidates of a tile are copied side by side once, and each of its points is compared with eight of them at a
    time.
    """
    axes = len(space.periods)
    longest = 0
    room = 1
    for point in chosen:
        size = near.starts[point // TILE + 1] - near.starts[point // TILE]
        longest = max(longest, size)
        room = room + min(size, most)
    stride = groups(longest)
    tile_sites = np.zeros((axes + 2, stride * WIDTH))
    squared = np.empty(stride * WIDTH)
    here = np.empty((1, axes))
    hits = np.empty((stride + 1) * WIDTH)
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
                tile_sites[axes, entry] = -1.0
        for axis in range(axes):
            here[0, axis] = points[axis, point]
        # With `most`, first search only the share of the squared radius that was enough for the last point, plus a
        # margin. Widen it until the nearest are certainly inside.
        while True:
            found = 0
            for group in range(groups(len(nearby))):  # without a branch, which would be a coin toss
                squares = squared_distance(space, tile_sites, group, stride, here, 0)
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
            index[count], distance[count] = nearby[at], squared[at]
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
        scaled[0, hit] = scaled[1, hit] = min(np.sqrt(squared[at]), radii[at]) / radii[at]
    furthest = _select(scaled[1], found, most - 1)
    ties = most
    kept = 0
    for hit in range(found):
        ties -= scaled[0, hit] < furthest
    for hit in range(found):
        tied = scaled[0, hit] == furthest
        hits[kept] = hits[hit]
        kept += (scaled[0, hit] < furthest) | (tied & (ties > 0))
        ties -= tied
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
                i = i + 1
                j = j - 1
        low = i if j < rank else low
        high = j if rank < i else high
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
    for entry in range(0 if shared_radius else len(distance)):
        scaled[entry] = sites[np.uint64(index[entry]), column]
    for entry in range(len(distance)):
        root = np.sqrt(distance[entry])
        radius = shared_radius if shared_radius else scaled[entry]
        distance[entry] = root = root if root < radius else radius
        scaled[entry] = root / radius
    return distance, scaled
