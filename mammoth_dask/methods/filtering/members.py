"""Copy members between a block's arrays and working memory.

Working memory holds a few fields of a few hundred points, so that it stays in the cache. Its shape is (group, field,
pitch, lane). A group is eight points, one in each lane. Along the pitch come the members and then some padding.
"""

import math
from typing import NamedTuple

import numpy as np

from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, load_at, place_of, prefetch, store_at
from ...simd.streams import LINE, end_streams, prepare_stream, stream

_AHEAD = 4
"""How many members ahead memory is prefetched."""
_FEWEST_STREAMED = 4 * LINE
"""The bytes of the shortest run that is written around the cache."""


def pitch_of(size: int) -> int:
    """Return the padded length of a row of members. It is odd, so that rows do not compete for cache lines."""
    return math.ceil(size / WIDTH) * WIDTH + 1


class Addresses(NamedTuple):
    """The positions of some fields in memory.

    Member m of field f at point p is `values[points[p] + fields[f] + m * member]`. A point whose offset is -1 is
    skipped.
    """

    values: np.ndarray
    points: np.ndarray
    fields: np.ndarray
    member: int

    def part(self, points: slice) -> "Addresses":
        return Addresses(self.values, self.points[points], self.fields, self.member)


@helper
def _mark_runs(points: np.ndarray, runs: np.ndarray) -> None:
    """Count, from each group on, the groups whose points are all side by side in memory."""
    for group in range(len(runs) - 1, -1, -1):
        first = points[group * WIDTH]
        is_run = first >= 0
        for lane in range(1, WIDTH):
            is_run &= points[group * WIDTH + lane] == first + lane
        runs[group] = is_run
        if is_run and group + 1 < len(runs) and points[(group + 1) * WIDTH] == first + WIDTH:
            runs[group] += runs[group + 1]


@helper
def _ahead(fields: np.ndarray, field: int, member: int, size: int, step: int) -> int:
    """Return the offset of a later member, for prefetching: the processor cannot foresee such long jumps."""
    if member + _AHEAD < size:
        return fields[field] + (member + _AHEAD) * step  # type: ignore[no-any-return]
    return fields[min(field + 1, len(fields) - 1)] + (member + _AHEAD - size) * step  # type: ignore[no-any-return]


@kernel
def read(source: Addresses, size: int, x: np.ndarray, row: int) -> None:
    """Copy the fields of `source` into the working memory `x`, starting at the field number `row`."""
    values, points, fields, step = source
    count = len(points) // WIDTH
    rows = x.shape[1]
    pitch = x.shape[2]
    runs = np.empty(count, np.int64)
    flat = x.reshape(-1)
    _mark_runs(points, runs)

    # A skipped point reads the values of the one before, which are in the cache.
    offsets = np.empty(len(points), np.int64)
    latest = 0
    for point in range(len(points)):
        if points[point] >= 0:
            latest = points[point]
        offsets[point] = latest

    for field in range(len(fields)):
        if step == 1:  # members last
            for point in range(len(points)):
                start = points[point]
                if start < 0:
                    continue
                group, lane = place_of(point)
                at = (group * rows + row + field) * pitch * WIDTH + lane
                for member in range(size):
                    flat[np.uint64(at + member * WIDTH)] = values[np.uint64(start + fields[field] + member)]
            continue

        for member in range(size):
            plane = fields[field] + member * step
            ahead = _ahead(fields, field, member, size, step)
            for group in range(count):
                at = ((group * rows + row + field) * pitch + member) * WIDTH
                start = offsets[group * WIDTH]
                prefetch(np.int64(values.ctypes.data) + (ahead + start) * values.itemsize)
                if runs[group]:
                    store_at(flat, at, load_at(values, plane + start))
                    continue
                for lane in range(WIDTH):
                    flat[np.uint64(at + lane)] = values[np.uint64(plane + offsets[group * WIDTH + lane])]


@kernel
def write(target: Addresses, size: int, x: np.ndarray, row: int) -> None:
    """Copy fields from the working memory `x` to `target`, starting at the field number `row`."""
    values, points, fields, step = target
    count = len(points) // WIDTH
    rows = x.shape[1]
    pitch = x.shape[2]
    runs = np.empty(count, np.int64)
    flat = x.reshape(-1)
    origin = np.int64(values.ctypes.data)
    in_line = np.empty(len(points), values.dtype)
    _mark_runs(points, runs)

    for field in range(len(fields)):
        if step == 1:  # members last
            for point in range(len(points)):
                start = points[point]
                if start < 0:
                    continue
                group, lane = place_of(point)
                at = (group * rows + row + field) * pitch * WIDTH + lane
                for member in range(size):
                    values[np.uint64(start + fields[field] + member)] = flat[np.uint64(at + member * WIDTH)]
            continue

        for member in range(size):
            plane = fields[field] + member * step
            ahead = _ahead(fields, field, member, size, step)
            group = 0
            while group < count:
                at = ((group * rows + row + field) * pitch + member) * WIDTH
                start = points[group * WIDTH]
                length = runs[group] * WIDTH * values.itemsize
                if length >= _FEWEST_STREAMED:
                    prepare_stream(origin + (ahead + start) * values.itemsize, length)
                    for later in range(runs[group]):
                        store_at(in_line, later * WIDTH, load_at(flat, at))
                        at += rows * pitch * WIDTH
                    stream(origin + (plane + start) * values.itemsize, np.int64(in_line.ctypes.data), length)
                    group += runs[group]
                    continue

                prefetch(origin + (ahead + start) * values.itemsize)
                if runs[group]:
                    store_at(values, plane + start, load_at(flat, at))
                else:
                    for lane in range(WIDTH):
                        offset = points[group * WIDTH + lane]
                        if offset >= 0:
                            values[np.uint64(plane + offset)] = flat[np.uint64(at + lane)]
                group += 1
    end_streams()
