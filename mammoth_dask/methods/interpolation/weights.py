"""Optimal interpolation's arithmetic: the weights of the best linear estimate at each point.

Everything is in units of the background error, and heights are in elevation scales.
"""

from typing import NamedTuple

import numpy as np

from ...geometry.cover import Pairs
from ...geometry.space import Space, squared_distance
from ...simd.jit import helper, kernel, read_only
from ...simd.lanes import WIDTH, Lanes, absolute, exp, fma, groups, load, splat, sqrt, store, where_at_most

_MOST = 2000
"""The limit on the observations at one point. Their matrix takes 64 bytes an entry."""
LEAST_PIVOT = 1e-14
"""A row with a smaller pivot is left out of its system."""


class Correlation(NamedTuple):
    """The correlation of background errors: Gaussian, or second-order autoregressive (SOAR).

    `decay` is 1 / (2 L²), for the length scale L.
    """

    decay: float
    is_soar: bool


class Stations(NamedTuple):
    """The sites and the heights of some observations."""

    sites: np.ndarray
    heights: np.ndarray


class Systems(NamedTuple):
    """The linear systems of some points. An entry is one observation at one point.

    System s has the entries `starts[s]:starts[s + 1]`, and its point has the height `heights[s]`. `index` gives each
    entry's row in the `Stations`.
    """

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    distance: np.ndarray
    noise: np.ndarray
    heights: np.ndarray


def solve(
    space: Space, systems: Systems, stations: Stations, correlation: Correlation
) -> tuple[np.ndarray, np.ndarray]:
    """Return each entry's weight, and for each system the share of the background's variance that remains."""
    largest = refuse_crowds(systems.starts, "optimal interpolation")
    systems = Systems(*map(read_only, systems))
    stations = Stations(*map(read_only, stations))
    weights, removed = _weights(space, systems, stations, correlation, largest)
    return weights, np.maximum(1 - removed, 0)


def refuse_crowds(starts: np.ndarray, method: str) -> int:
    """Raise if a system has too many observations. Return the number in the largest."""
    largest = int(np.diff(starts).max(initial=0))
    if largest > _MOST:
        raise ValueError(
            f"{largest:,} observations cover one point, past the limit of {_MOST:,} for {method}: "
            f"set max_observations=, thin them with md.thin, or choose a smaller radius"
        )
    return largest


@helper
def _correlations(squared: Lanes, rise: Lanes, correlation: Correlation) -> Lanes:
    """Return the correlation at a `squared` distance and a difference in height of `rise`."""
    if not correlation.is_soar:
        return exp(squared * splat(-correlation.decay) - rise * rise * splat(0.5))
    lengths = sqrt(squared * splat(2 * correlation.decay))
    return (splat(1.0) + lengths) * exp(-lengths - rise * rise * splat(0.5))


class _Memo(NamedTuple):
    """A cache of the correlations between observations. Neighbouring points use mostly the same ones."""

    slot_of: np.ndarray
    """The slot of each row of the `Stations`, or -1."""
    rows: np.ndarray
    """The row in each slot."""
    positions: np.ndarray
    """A column for each slot, with its position and then its height."""
    table: np.ndarray
    """The correlation of each two slots."""


@helper
def _remember(
    memo: _Memo, used: int, space: Space, stations: Stations, index: np.ndarray, correlation: Correlation
) -> int:
    """Add the observations `index` to the cache, emptying it first if they may not fit. Return the slots in use."""
    axes = len(space.periods)
    stride = len(memo.rows) // WIDTH
    if used + len(index) > len(memo.rows):
        for slot in range(used):
            memo.slot_of[memo.rows[slot]] = -1
        used = 0

    for row in index:
        if memo.slot_of[row] < 0:
            memo.slot_of[row] = used
            memo.rows[used] = row
            memo.positions[axes, used] = stations.heights[row]
            for axis in range(axes):
                memo.positions[axis, used] = stations.sites[row, axis]
            for group in range(groups(used + 1)):
                squared = squared_distance(space, memo.positions, group, stride, stations.sites, row)
                rise = load(memo.positions, axes * stride + group) - splat(stations.heights[row])
                store(memo.table, used * stride + group, _correlations(squared, rise, correlation))
            for slot in range(used):
                memo.table[slot, used] = memo.table[used, slot]
            used += 1
    return used


@helper
def eliminate(a: np.ndarray, order: int, rows: int, pivots: np.ndarray, w: np.ndarray) -> None:
    """Factorise the first `order` rows of `a` as LDLᵀ, in place. Each later row r becomes D^-1 L^-1 r."""
    for j in range(order):
        for k in range(j):
            store(w, k, -load(a, j * order + k) * load(pivots, k))
        for i in range(j, rows, 4):  # four rows at a time, so `a` has three spare ones
            at = i * order
            d0 = load(a, at + j)
            d1 = load(a, at + order + j)
            d2 = load(a, at + 2 * order + j)
            d3 = load(a, at + 3 * order + j)
            for k in range(j):
                x = load(w, k)
                d0 = fma(load(a, at + k), x, d0)
                d1 = fma(load(a, at + order + k), x, d1)
                d2 = fma(load(a, at + 2 * order + k), x, d2)
                d3 = fma(load(a, at + 3 * order + k), x, d3)
            if i == j:  # an observation that the earlier ones determine to rounding adds nothing
                store(pivots, j, d0)
                store(w, order, where_at_most(absolute(d0), splat(LEAST_PIVOT), splat(0.0), splat(1.0) / d0))
            for row, value in enumerate((d0, d1, d2, d3)):
                store(a, at + row * order + j, value * load(w, order))


@helper
def substitute(a: np.ndarray, order: int, side: int) -> None:
    """Turn the right-hand side that begins at `side`, as `eliminate` left it, into the solution."""
    for i in range(order - 1, 0, -1):
        known = -load(a, side + i)
        for j in range(i):
            store(a, side + j, fma(load(a, i * order + j), known, load(a, side + j)))


@kernel
def _weights(
    space: Space, systems: Systems, stations: Stations, correlation: Correlation, largest: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each system's weights, (C + R)^-1 c, and their dot product with c.

    C holds the correlations between the observations, R their noise, and c their correlations with the point. Eight
    systems are solved at once, one in each lane. A lane with fewer observations is padded with zeros, which leave its
    result unchanged.
    """
    starts, index, distance, noise, heights = systems
    count = len(starts) - 1

    capacity = groups(2 * largest + 32) * WIDTH
    memo = _Memo(
        slot_of=np.full(len(stations.sites), -1),
        rows=np.zeros(capacity, np.int64),
        positions=np.zeros((len(space.periods) + 1, capacity)),
        table=np.empty((capacity, capacity)),
    )
    used = 0

    a = np.zeros(((largest + 4) * largest, WIDTH))
    slots = np.empty(largest, np.uint64)
    pivots = np.empty((largest, WIDTH))
    w = np.empty((largest + 1, WIDTH))
    weights = np.empty(len(index))
    removed = np.empty(count)

    for first in range(0, count, WIDTH):
        lanes = min(WIDTH, count - first)
        order = 0
        for lane in range(lanes):
            order = max(order, starts[first + lane + 1] - starts[first + lane])

        # Fill in the lower triangle of C + R, and then c.
        for i in range(order + 4):
            for j in range(min(i + 1, order)):
                store(a, i * order + j, splat(0.0))
        c = order * order  # c is the row after the matrix; the next row holds the differences in height
        for lane in range(lanes):
            start = starts[first + lane]
            own = index[start : starts[first + lane + 1]]
            used = _remember(memo, used, space, stations, own, correlation)
            for i, row in enumerate(own):
                slot = np.uint64(memo.slot_of[row])
                slots[i] = slot
                for j in range(i):
                    a[np.uint64(i * order + j), lane] = memo.table[slot, slots[j]]
                a[i * order + i, lane] = 1 + noise[start + i]
                a[c + i, lane] = distance[start + i] ** 2
                a[c + order + i, lane] = heights[first + lane] - stations.heights[row]
        for j in range(order):
            store(a, c + j, _correlations(load(a, c + j), load(a, c + order + j), correlation))

        # Factorise, and substitute backwards. The weights take the place of c.
        eliminate(a, order, order + 1, pivots, w)
        share = splat(0.0)
        for j in range(order):
            share = fma(load(a, c + j) * load(pivots, j), load(a, c + j), share)
        substitute(a, order, c)

        store(w, 0, share)
        for lane in range(lanes):
            removed[first + lane] = w[0, lane]
            start = starts[first + lane]
            for i in range(starts[first + lane + 1] - start):
                weights[start + i] = a[c + i, lane]
    return weights, removed


@kernel
def weighted_sums(
    starts: np.ndarray,
    stations: np.ndarray,
    weights: np.ndarray,
    systems: np.ndarray,
    steps: np.ndarray,
    innovations: np.ndarray,
) -> np.ndarray:
    """Return the increment of each item and member, where item i uses `systems[i]` at `steps[i]`.

    `innovations` has the shape (member, step, station).
    """
    sums = np.empty((len(systems), len(innovations)))
    for member in range(len(innovations)):
        for item, system in enumerate(systems):
            values = innovations[member, steps[item]]
            total = 0.0
            for entry in range(np.uint64(starts[system]), np.uint64(starts[system + 1])):
                total += weights[entry] * values[np.uint64(stations[entry])]
            sums[item, member] = total
    return sums


def increments(systems: Systems | Pairs, weights: np.ndarray, innovations: np.ndarray) -> np.ndarray:
    """Return the increment of each system and member. `innovations` has a row for each observation."""
    count = len(systems.starts) - 1
    by_member = read_only(innovations.reshape(len(innovations), -1).T[:, None])
    each_system = np.arange(count)
    only_step = np.zeros(count, np.int64)
    return np.asarray(weighted_sums(systems.starts, systems.index, weights, each_system, only_step, by_member))
