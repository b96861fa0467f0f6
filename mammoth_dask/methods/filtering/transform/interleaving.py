"""Copy the fields of eight points to and from working memory, four at a time.

The four are interleaved there, member by member, to keep the processor's multipliers busy.
"""

import numpy as np

from ....simd.jit import helper
from ....simd.lanes import WIDTH, Lanes, load, place_of, splat, store


@helper
def read_vectors(members: np.ndarray, lanes: np.ndarray, whole: bool, first: int, size: int, x: np.ndarray) -> None:
    """Copy four fields from `first` on into `x`, interleaved. Fields that do not exist are read as zero."""
    fields = members.shape[1]
    pitch = members.shape[2]
    for v in range(4):
        field = first + v
        if not 0 <= field < fields:
            for member in range(size):
                store(x, 4 * member + v, splat(0.0))
        elif whole:
            group, _ = place_of(lanes[0])
            at = (group * fields + field) * pitch
            for member in range(size):
                store(x, 4 * member + v, load(members, at + member))
        else:
            for lane in range(WIDTH):
                group, place = place_of(lanes[lane])
                own = members[group, field]
                for member in range(size):
                    x[np.uint64(4 * member + v), lane] = own[np.uint64(member), np.uint64(place)]


@helper
def write_vectors(
    members: np.ndarray, lanes: np.ndarray, whole: bool, first: int, size: int, x: np.ndarray, shifts: tuple[Lanes, ...]
) -> None:
    """Copy four interleaved fields from `x` back to `members`, adding to each its mean's shift."""
    fields = members.shape[1]
    pitch = members.shape[2]
    for v in range(max(0, -first), min(4, fields - first)):
        field = first + v
        if whole:
            group, _ = place_of(lanes[0])
            at = (group * fields + field) * pitch
            for member in range(size):
                store(members, at + member, load(x, 4 * member + v) + shifts[v])
            continue

        for member in range(size):
            store(x, 4 * member + v, load(x, 4 * member + v) + shifts[v])
        for lane in range(WIDTH):
            if lane and lanes[lane] == lanes[lane - 1]:  # the other lanes only repeat the last point
                break
            group, place = place_of(lanes[lane])
            own = members[group, field]
            for member in range(size):
                own[np.uint64(member), np.uint64(place)] = x[np.uint64(4 * member + v), lane]
