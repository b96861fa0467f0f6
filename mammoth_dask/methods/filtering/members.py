"""Reading members from a block into working memory, and writing them from there to the new block.

A few fields of a few hundred points are held at a time, so that they stay in the cache, in an array of the shape
(group, field, pitch, lane). A group is eight points, one in each lane, and the members come first in each pitch.
"""

from typing import NamedTuple

import numpy as np

from ...geometry.jit import helper, kernel
from ...geometry.lanes import WIDTH, load_at, prefetch, store_at


def pitch_of(size: int) -> int:
    """Room for this many members in whole tiles. It is odd, so that rows do not compete for the same cache lines."""
    return -(-size // WIDTH) * WIDTH + 1


class Addresses(NamedTuple):
    """Member m of field f at point p is `values[points[p] + fields[f] + m * member]`. A point at -1 is left out."""

    values: np.ndarray
    points: np.ndarray
    fields: np.ndarray
    member: int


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
