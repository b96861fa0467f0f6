"""The kernels that draw the nodes' numbers, and sum them at the points."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, fma, groups, load, splat, store
from ..scrambling import GOLDEN, scrambled

ROOM = 16
"""How many nodes in a row are remembered along each axis. It is a power of two, and no fewer than a bell has taps."""

_AXIS_KEYS = (np.uint64(0xD1B54A32D192ED03), np.uint64(0xABC98388FB8FAC03), np.uint64(0x8CB92BA72F3D8DD7))
_NORMAL_BITS = 16
_SUMS = 4
"""The number of running sums at a point, so that a product need not wait for the last."""


class Halving(NamedTuple):
    """How to draw some members of an ensemble whose noise sums to zero, without drawing the others.

    The sum over a range of members is split between its two halves, with one normal number, starting from 0 for the
    whole. That gives the distribution of independent numbers less their mean. Sum 0 is the whole, and split number n
    makes the sums 2n + 1 and 2n + 2.
    """

    parents: np.ndarray
    """The sum that each split divides."""
    middles: np.ndarray
    """The first member of its second half, which identifies it."""
    shares: np.ndarray
    """The first half's share of the members."""
    deviations: np.ndarray
    """The standard deviation of the first half's sum, given that of both."""
    members: np.ndarray
    """The sum that is each wanted member."""

    @classmethod
    def of(cls, size: int, wanted: range) -> "Halving":
        parents = []
        middles = []
        shares = []
        deviations = []
        members = np.empty(len(wanted), np.int64)
        ranges = [range(size)]
        for number, part in enumerate(ranges):  # the list grows meanwhile
            if part.stop <= wanted.start or part.start >= wanted.stop:
                continue
            if len(part) == 1:
                members[part.start - wanted.start] = number
                continue
            half = len(part) // 2
            parents.append(number)
            middles.append(part[half])
            shares.append(half / len(part))
            deviations.append(math.sqrt(half * (len(part) - half) / len(part)))
            ranges += [part[:half], part[half:]]
        return cls(np.array(parents), np.array(middles, np.uint64), np.array(shares), np.array(deviations), members)


@cache
def normal_numbers() -> np.ndarray:
    """Return equally likely quantiles of the normal distribution, with the variance 1."""
    quantiles = ndtri((np.arange(2**_NORMAL_BITS) + 0.5) / 2**_NORMAL_BITS)
    return np.asarray(quantiles / quantiles.std(), np.float32)


_scrambled = helper(scrambled)


@helper
def _draw(key: np.uint64, halving: Halving, normals: np.ndarray, sums: np.ndarray, out: np.ndarray, start: int) -> None:
    """Store the wanted members of one node in `out`, from `start` on."""
    splits = len(halving.parents)
    for split in range(splits):
        word = _scrambled(key + halving.middles[split] * GOLDEN)
        sums[2 * splits + 1 + split] = halving.deviations[split] * normals[word >> np.uint64(64 - _NORMAL_BITS)]
    for split in range(splits):
        both = sums[np.uint64(halving.parents[split])]
        first = both * halving.shares[split] + sums[2 * splits + 1 + split]
        sums[2 * split + 1] = first
        sums[2 * split + 2] = both - first
    for member in range(len(halving.members)):
        out[np.uint64(start + member)] = sums[np.uint64(halving.members[member])]


@helper
def _axis_key(node: int, count: int, axis_key: np.uint64) -> np.uint64:
    return np.uint64(node % count if count else node) * axis_key


@kernel
def sum_across(
    first: tuple[np.ndarray, np.ndarray, np.ndarray],
    weights: tuple[np.ndarray, np.ndarray, np.ndarray],
    counts: tuple[int, int, int],
    rooms: tuple[int, int, int],
    sheets: np.ndarray,
    halving: Halving,
    normals: np.ndarray,
    remembered: np.ndarray,
    tags: np.ndarray,
    out: np.ndarray,
    start: int,
) -> None:
    """Sum the nodes of three axes at each point, for each member and each of some `sheets`, which are given by keys.

    A point's results go to its row of `out`, from the column `start` on. `remembered` holds the numbers of the nodes
    that were met lately, in `rooms` slots along each axis, and `tags` says whose they are.
    """
    members = len(halving.members)
    columns = len(sheets) * members
    vectors = groups(columns)
    taps = weights[0].shape[1] * weights[1].shape[1] * weights[2].shape[1]
    places = np.zeros(taps + _SUMS, np.int64)
    products = np.zeros(taps + _SUMS)
    sums = np.zeros(3 * len(halving.parents) + 1)
    row = np.empty(vectors * WIDTH)

    for point in range(len(out)):
        is_moved = point == 0
        for axis in range(3):
            is_moved = is_moved or first[axis][point] != first[axis][point - 1]
        if is_moved:
            tap = 0
            for i in range(first[0][point], first[0][point] + weights[0].shape[1]):
                key_i = GOLDEN + _axis_key(i, counts[0], _AXIS_KEYS[0])
                for j in range(first[1][point], first[1][point] + weights[1].shape[1]):
                    key_j = key_i + _axis_key(j, counts[1], _AXIS_KEYS[1])
                    line = ((i & (rooms[0] - 1)) * rooms[1] + (j & (rooms[1] - 1))) * rooms[2]
                    for k in range(first[2][point], first[2][point] + weights[2].shape[1]):
                        tag = key_j + _axis_key(k, counts[2], _AXIS_KEYS[2])
                        slot = line + (k & (rooms[2] - 1))
                        places[tap] = slot * vectors
                        tap += 1
                        if tags[slot] == tag:
                            continue
                        tags[slot] = tag
                        for sheet in range(len(sheets)):
                            key = _scrambled(_scrambled(tag) ^ sheets[sheet])
                            _draw(key, halving, normals, sums, remembered, slot * len(row) + sheet * members)

        tap = 0
        for i in range(weights[0].shape[1]):
            for j in range(weights[1].shape[1]):
                both = weights[0][point, i] * weights[1][point, j]
                for k in range(weights[2].shape[1]):
                    products[np.uint64(tap + k)] = both * weights[2][point, k]
                tap += weights[2].shape[1]

        for vector in range(vectors):
            a = b = c = d = splat(0.0)
            for tap in range(0, taps, _SUMS):
                at = np.uint64(tap)
                a = fma(splat(products[at]), load(remembered, places[at] + vector), a)
                at += np.uint64(1)
                b = fma(splat(products[at]), load(remembered, places[at] + vector), b)
                at += np.uint64(1)
                c = fma(splat(products[at]), load(remembered, places[at] + vector), c)
                at += np.uint64(1)
                d = fma(splat(products[at]), load(remembered, places[at] + vector), d)
            store(row, vector, (a + b) + (c + d))
        for column in range(columns):
            out[point, np.uint64(start + column)] = row[column]


@kernel
def sum_along(across: np.ndarray, sheets: np.ndarray, weights: np.ndarray, points: np.ndarray, out: np.ndarray) -> None:
    """Sum the sheets at each place in each point's column.

    `across` is (points, sheets, members), and `out` is (members, places, all points). `sheets` and `weights` are
    (points, places, taps), or have one entry for all points.
    """
    members = across.shape[2]
    batch = np.empty((2 * WIDTH, members))
    for start in range(0, len(points), len(batch)):
        length = min(len(batch), len(points) - start)
        for place in range(weights.shape[1]):
            for number in range(length):
                own = start + number if len(weights) > 1 else 0
                total = batch[number]
                total[:] = 0
                for tap in range(weights.shape[2]):
                    weight = weights[own, place, tap]
                    values = across[start + number, sheets[own, place, tap]]
                    for member in range(members):
                        total[member] += weight * values[member]
            for member in range(members):
                for number in range(length):
                    out[member, place, np.uint64(points[start + number])] = batch[number, member]
