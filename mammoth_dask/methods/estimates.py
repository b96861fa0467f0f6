"""Optimal interpolation's arithmetic: the best linear estimate at each point, from Gaussian correlations.

Everything is in units of the background error, and heights are in elevation scales. `decay` is 1/2L².
"""

from typing import NamedTuple

import numpy as np

from ..geometry.jit import helper, kernel
from ..geometry.lanes import WIDTH, absolute, exp, fma, groups, load, splat, store, where_at_most
from ..geometry.metric import Space, squared_distance


class Observed(NamedTuple):
    sites: np.ndarray
    heights: np.ndarray
    noise: np.ndarray
    innovations: np.ndarray


class _Memo(NamedTuple):
    """Correlations between the observations of recent points, most of which the next point shares."""

    slot_of: np.ndarray
    rows: np.ndarray
    positions: np.ndarray
    table: np.ndarray


@helper
def _remember(memo: _Memo, used: int, space: Space, observed: Observed, index: np.ndarray, decay: float) -> int:
    axes, stride = len(space.periods), len(memo.rows) // WIDTH
    if used + len(index) > len(memo.rows):
        for slot in range(used):
            memo.slot_of[memo.rows[slot]] = -1
        used = 0
    for row in index:
        if memo.slot_of[row] < 0:
            memo.slot_of[row], memo.rows[used], memo.positions[axes, used] = used, row, observed.heights[row]
            for axis in range(axes):
                memo.positions[axis, used] = observed.sites[row, axis]
            for group in range(groups(used + 1)):
                squared = squared_distance(space, memo.positions, group, stride, observed.sites, row)
                rise = load(memo.positions, axes * stride + group) - splat(observed.heights[row])
                store(memo.table, used * stride + group, exp(squared * splat(-decay) - rise * rise * splat(0.5)))
            for slot in range(used):
                memo.table[slot, used] = memo.table[used, slot]
            used += 1
    return used


@helper
def _eliminate(a: np.ndarray, order: int, rows: int, pivots: np.ndarray, w: np.ndarray) -> None:
    """LDLᵀ of the first `order` rows. The rows after them become D^-1 L^-1 of what they held."""
    for j in range(order):
        for k in range(j):
            store(w, k, -load(a, j * order + k) * load(pivots, k))
        for i in range(j, rows, 4):
            at = i * order
            d0, d1 = load(a, at + j), load(a, at + order + j)
            d2, d3 = load(a, at + 2 * order + j), load(a, at + 3 * order + j)
            for k in range(j):
                x = load(w, k)
                d0, d1 = fma(load(a, at + k), x, d0), fma(load(a, at + order + k), x, d1)
                d2, d3 = fma(load(a, at + 2 * order + k), x, d2), fma(load(a, at + 3 * order + k), x, d3)
            if i == j:  # an observation that the earlier ones determine to rounding adds nothing
                store(pivots, j, d0)
                store(w, order, where_at_most(absolute(d0), splat(1e-14), splat(0.0), splat(1.0) / d0))
            for row, value in enumerate((d0, d1, d2, d3)):
                store(a, at + row * order + j, value * load(w, order))


@kernel
def estimates(
    space: Space,
    starts: np.ndarray,
    index: np.ndarray,
    distance: np.ndarray,
    heights: np.ndarray,
    observed: Observed,
    decay: float,
    largest: int,
) -> np.ndarray:
    """cᵀ (C + R)^-1 d at each point, and in a last column cᵀ (C + R)^-1 c, the share of the variance that it removes.

    Eight points go side by side. Zeros pad a lane with fewer observations, and change no bit.
    """
    count, columns, room = len(starts) - 1, observed.innovations.shape[1], groups(2 * largest + 32) * WIDTH
    slot_of, positions = np.full(len(observed.sites), -1), np.zeros((len(space.periods) + 1, room))
    memo, used = _Memo(slot_of, np.zeros(room, np.int64), positions, np.empty((room, room))), 0
    a, slots = np.zeros(((largest + columns + 4) * largest, WIDTH)), np.empty(largest, np.uint64)
    pivots, w, increments = np.empty((largest, WIDTH)), np.empty((largest + 1, WIDTH)), np.empty((count, columns + 1))
    for first in range(0, count, WIDTH):
        lanes, order = min(WIDTH, count - first), 0
        for lane in range(lanes):
            order = max(order, starts[first + lane + 1] - starts[first + lane])
        for i in range(order + columns + 4):
            for j in range(min(i + 1, order)):
                store(a, i * order + j, splat(0.0))
        for lane in range(lanes):
            start = starts[first + lane]
            own = index[start : starts[first + lane + 1]]
            used = _remember(memo, used, space, observed, own, decay)
            for i, row in enumerate(own):
                slots[i] = slot = np.uint64(memo.slot_of[row])
                for j in range(i):
                    a[np.uint64(i * order + j), lane] = memo.table[slot, slots[j]]
                a[i * order + i, lane] = 1 + observed.noise[row]
                rise = heights[first + lane] - observed.heights[row]
                a[order * order + i, lane] = -decay * distance[start + i] ** 2 - 0.5 * rise * rise
                for column in range(columns):
                    a[(order + 1 + column) * order + i, lane] = observed.innovations[row, column]
        for j in range(order):
            store(a, order * order + j, exp(load(a, order * order + j)))
        _eliminate(a, order, order + 1 + columns, pivots, w)
        for column in range(columns + 1):
            increment, row = splat(0.0), order + (1 + column) % (columns + 1)
            for j in range(order):
                weight = load(a, order * order + j) * load(pivots, j)
                increment = fma(weight, load(a, row * order + j), increment)
            store(w, 0, increment)
            for lane in range(lanes):
                increments[first + lane, column] = w[0, lane]
    return increments
