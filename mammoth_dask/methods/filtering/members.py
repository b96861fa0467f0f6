"""The arithmetic of *apply*: reading members from a block, updating them, and writing them to the new block.

A few fields of a few hundred points are held at a time, so that they stay in the cache, in an array of the shape
(group, field, pitch, lane). A group is eight points, one in each lane, and the members come first in each pitch.
Values are widened as they are read and rounded as they are written, so the arithmetic is always in float64.
"""

import math
from typing import NamedTuple

import numpy as np

from ...geometry.jit import helper, kernel
from ...geometry.lanes import (
    WIDTH,
    Lanes,
    absolute,
    fma,
    groups,
    larger,
    load,
    load_at,
    prefetch,
    smaller,
    splat,
    sqrt,
    store,
    store_at,
    where_at_most,
)
from ...geometry.tiles import MANY_REGISTERS, product, transpose

_ROWS, _COLUMNS = (5, 4) if MANY_REGISTERS else (2, 2)
_multiply_rows, _multiply_row = product(_ROWS, _COLUMNS), product(1, _COLUMNS)
_LARGEST = float(np.finfo(float).max)


def pitch_of(size: int) -> int:
    """Room for this many members in whole tiles. It is odd, so that rows do not compete for the same cache lines."""
    return -(-size // WIDTH) * WIDTH + 1


class Addresses(NamedTuple):
    """Member m of field f at point p is `values[points[p] + fields[f] + m * member]`. A point at -1 is left out."""

    values: np.ndarray
    points: np.ndarray
    fields: np.ndarray
    member: int


class Adjustments(NamedTuple):
    """What follows the product. Points have an inflation factor, which is zero where nothing may change them."""

    factors: np.ndarray
    rtps: float
    rtpp: float
    lowest: np.ndarray
    highest: np.ndarray


@helper
def _mark_runs(points: np.ndarray, runs: np.ndarray) -> bool:
    """Mark the groups whose eight points are side by side in memory. Return whether there are any."""
    some = False
    for group in range(len(runs)):
        first = points[group * WIDTH]
        runs[group] = first >= 0
        for lane in range(1, WIDTH):
            runs[group] &= points[group * WIDTH + lane] == first + lane
        some |= runs[group]
    return some


@helper
def _ahead(fields: np.ndarray, field: int, member: int, size: int, step: int) -> int:
    """The offset of the member after next. Members lie too far apart for the processor to foresee it."""
    if member + 2 < size:
        return fields[field] + (member + 2) * step  # type: ignore[no-any-return]
    return fields[min(field + 1, len(fields) - 1)] + (member + 2 - size) * step  # type: ignore[no-any-return]


@kernel
def read(source: Addresses, size: int, x: np.ndarray, row: int) -> None:
    """Fill the rows of `x` from `row` on with these fields."""
    values, points, fields, step = source
    count, rows, pitch = len(points) // WIDTH, x.shape[1], x.shape[2]
    runs, flat = np.empty(count, np.bool_), x.reshape(-1)
    _mark_runs(points, runs)
    for field in range(len(fields)):
        if step == 1:  # members last
            for point in range(len(points)):
                at, start = ((point >> 3) * rows + row + field) * pitch * WIDTH + (point & 7), points[point]
                for member in range(size if start >= 0 else 0):
                    flat[np.uint64(at + member * WIDTH)] = values[np.uint64(start + fields[field] + member)]
            continue
        for member in range(size):
            plane, ahead = fields[field] + member * step, _ahead(fields, field, member, size, step)
            for group in range(count):
                at, start = ((group * rows + row + field) * pitch + member) * WIDTH, points[group * WIDTH]
                prefetch(np.int64(values.ctypes.data) + (ahead + start) * values.itemsize)
                if runs[group]:
                    store_at(flat, at, load_at(values, plane + start))
                    continue
                for lane in range(WIDTH):
                    flat[np.uint64(at + lane)] = values[np.uint64(plane + max(points[group * WIDTH + lane], 0))]


@kernel
def write(target: Addresses, size: int, x: np.ndarray, row: int) -> None:
    """The reverse of `read`."""
    values, points, fields, step = target
    count, rows, pitch = len(points) // WIDTH, x.shape[1], x.shape[2]
    runs, flat = np.empty(count, np.bool_), x.reshape(-1)
    _mark_runs(points, runs)
    for field in range(len(fields)):
        if step == 1:
            for point in range(len(points)):
                at, start = ((point >> 3) * rows + row + field) * pitch * WIDTH + (point & 7), points[point]
                for member in range(size if start >= 0 else 0):
                    values[np.uint64(start + fields[field] + member)] = flat[np.uint64(at + member * WIDTH)]
            continue
        for member in range(size):
            plane, ahead = fields[field] + member * step, _ahead(fields, field, member, size, step)
            for group in range(count):
                at, start = ((group * rows + row + field) * pitch + member) * WIDTH, points[group * WIDTH]
                prefetch(np.int64(values.ctypes.data) + (ahead + start) * values.itemsize)
                if runs[group]:
                    store_at(values, plane + start, load_at(flat, at))
                    continue
                for lane in range(WIDTH):
                    if points[group * WIDTH + lane] >= 0:
                        values[np.uint64(plane + points[group * WIDTH + lane])] = flat[np.uint64(at + lane)]


@helper
def _mean(x: np.ndarray, at: int, size: int) -> Lanes:
    """Four running sums, so that the additions need not wait for each other."""
    s0 = s1 = s2 = s3 = splat(0.0)
    for member in range(at, at + size - 3, 4):
        s0, s1 = s0 + load(x, member), s1 + load(x, member + 1)
        s2, s3 = s2 + load(x, member + 2), s3 + load(x, member + 3)
    for member in range(at + size - size % 4, at + size):
        s0 = s0 + load(x, member)
    return ((s0 + s1) + (s2 + s3)) * splat(1 / size)


@kernel
def perturbations(x: np.ndarray, size: int, factors: np.ndarray, out: np.ndarray) -> None:
    """Each member less the mean, inflated."""
    rows, pitch = x.shape[1], x.shape[2]
    for group in range(len(x)):
        factor = load(factors, group)
        for at in range(group * rows * pitch, (group + 1) * rows * pitch, pitch):
            mean = _mean(x, at, size)
            for member in range(at, at + size):
                store(out, member, (load(x, member) - mean) * factor)


@helper
def _relax(p: np.ndarray, d: np.ndarray, at: int, size: int, factor: Lanes, rtps: float, rtpp: float) -> None:
    """Change the increments `d` so that the perturbations `p + d` move towards the inflated prior's (Zhang et al.
    2004), and then towards its spread (Whitaker and Hamill 2012). Increments of zero stay exactly zero."""
    zero, shift = splat(0.0), _mean(d, at, size)
    kept, pull, was, now = splat(1 - rtpp), splat(rtpp) * (factor - splat(1.0)), zero, zero
    for member in range(at, at + size):
        before = load(p, member)
        change = fma(kept, load(d, member) - shift, pull * before)
        store(d, member, change)
        was, now = fma(before, before, was), fma(before + change, before + change, now)
    was, now = sqrt(was) * factor, sqrt(now)
    growth = where_at_most(now, zero, zero, splat(rtps) * (was - now) / now) if rtps else zero
    for member in range(at, at + size):
        change = load(d, member)
        store(d, member, fma(growth, load(p, member) + change, change + shift))


@kernel
def update(x: np.ndarray, size: int, given: np.ndarray, matrices: bool, adjust: Adjustments, room: np.ndarray) -> None:
    """Update the members `x` in place. A field with a member that is not finite is only clipped.

    With `matrices`, `given` has each point's matrix less the identity. Otherwise it has the new perturbations.
    """
    rows, pitch, line = len(adjust.lowest), x.shape[2], x.shape[2] * WIDTH
    p, d, means = room[0], room[1], room[2]
    for group in range(len(x)):
        factor, own, theirs = load(adjust.factors, group), x[group], given[group]
        for row in range(rows):
            mean = _mean(own, row * pitch, size)
            store(means, row, mean)
            for member in range(row * pitch, row * pitch + size):
                store(p, member, load(own, member) - mean)
                if not matrices:
                    store(d, member, load(theirs, member) - load(p, member))
        for column in range(0, size * WIDTH if matrices else 0, _COLUMNS * WIDTH):
            for at in range(0, (rows - _ROWS + 1) * line, _ROWS * line):
                _multiply_rows(d, at + column, line, p, at, line, WIDTH, theirs, column, line, size)
            for at in range((rows - rows % _ROWS) * line, rows * line, line):
                _multiply_row(d, at + column, line, p, at, line, WIDTH, theirs, column, line, size)
        for row in range(rows):
            if adjust.rtps or adjust.rtpp:
                _relax(p, d, row * pitch, size, factor, adjust.rtps, adjust.rtpp)
            zero = splat(0.0)
            moving = where_at_most(absolute(load(means, row)), splat(_LARGEST), factor, zero)
            lowest = where_at_most(factor, zero, splat(-math.inf), splat(adjust.lowest[row]))
            highest = where_at_most(factor, zero, splat(math.inf), splat(adjust.highest[row]))
            for member in range(row * pitch, row * pitch + size):
                before = load(own, member)
                after = where_at_most(moving, zero, before, before + load(d, member))
                store(own, member, smaller(highest, larger(lowest, after)))


@kernel
def multiply(
    source: Addresses,
    target: Addresses,
    size: int,
    x: np.ndarray,
    increments: np.ndarray,
    adjust: Adjustments,
    room: np.ndarray,
) -> None:
    """Read, update and write all fields, as many at a time as `x` has rows."""
    for first in range(0, len(source.fields), x.shape[1]):
        last = first + x.shape[1]
        read(Addresses(source.values, source.points, source.fields[first:last], source.member), size, x, 0)
        own = Adjustments(
            adjust.factors, adjust.rtps, adjust.rtpp, adjust.lowest[first:last], adjust.highest[first:last]
        )
        update(x, size, increments, np.bool_(True), own, room)
        write(Addresses(target.values, target.points, target.fields[first:last], target.member), size, x, 0)


@kernel
def set_identity(matrices: np.ndarray) -> None:
    size, pitch = matrices.shape[1], matrices.shape[2]
    for row in range(len(matrices) * size):
        for column in range(pitch):
            store(matrices, row * pitch + column, splat(1.0 if column == row % size else 0.0))


@kernel
def to_increments(matrices: np.ndarray, factors: np.ndarray) -> None:
    """Turn each point's T into factor × T - I, which gives the members' increments from their perturbations."""
    size, pitch = matrices.shape[1], matrices.shape[2]
    for group in range(len(matrices)):
        factor, inflated = load(factors, group), False
        for lane in range(WIDTH):
            inflated |= factors[group * WIDTH + lane] != 1
        for row in range(size):
            at = (group * size + row) * pitch
            for column in range(at, at + size if inflated else at):
                store(matrices, column, load(matrices, column) * factor)
            store(matrices, at + row, load(matrices, at + row) - splat(1.0))


@kernel
def to_lanes(by_point: np.ndarray, matrices: np.ndarray) -> None:
    """From matrices of the shape (point, row, pitch - 1) to eight side by side."""
    size, width = by_point.shape[1], by_point.shape[2]
    for group in range(len(matrices)):
        for row in range(size):
            for column in range(0, width, WIDTH):
                at, to = (group * WIDTH * size + row) * width, (group * size + row) * (width + 1)
                transpose(by_point, at + column, size * width, matrices, (to + column) * WIDTH, WIDTH)


@kernel
def from_lanes(matrices: np.ndarray, by_point: np.ndarray) -> None:
    """The reverse of `to_lanes`."""
    size, width = by_point.shape[1], by_point.shape[2]
    for group in range(len(matrices)):
        for row in range(size):
            for column in range(0, width, WIDTH):
                at, to = (group * size + row) * (width + 1), (group * WIDTH * size + row) * width
                transpose(matrices, (at + column) * WIDTH, WIDTH, by_point, to + column, size * width)


@kernel
def blend(nodes: np.ndarray, slots: np.ndarray, weights: np.ndarray, room: np.ndarray, matrices: np.ndarray) -> None:
    """Each point's matrix as the weighted sum of its nodes', which have the shape (slot, row, pitch - 1)."""
    size, width = nodes.shape[1], nodes.shape[2]
    length = size * groups(width)
    for group in range(len(matrices)):
        for lane in range(WIDTH):
            point, first = group * WIDTH + lane, True
            for corner in range(slots.shape[1]):
                if not weights[point, corner]:
                    continue
                weight, at = splat(weights[point, corner]), slots[point, corner] * length
                for entry in range(length):
                    before = splat(0.0) if first else load(room, lane * length + entry)
                    store(room, lane * length + entry, fma(weight, load(nodes, at + entry), before))
                first = False
        for row in range(size):
            for column in range(0, width, WIDTH):
                to = (group * size + row) * (width + 1) + column
                transpose(room, row * width + column, size * width, matrices, to * WIDTH, WIDTH)
