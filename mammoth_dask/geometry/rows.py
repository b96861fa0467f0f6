"""View a rectilinear grid as rows, on which arithmetic finds the points that an observation covers, with no search."""

import math
from typing import NamedTuple

import numpy as np

from ..simd.jit import helper
from .grid import Grid, varying


class Rows(NamedTuple):
    """Three ascending axes, the last along the rows, and the column of `sites` and the sign that go with each.

    A grid of fewer dimensions is padded in front with axes of one point and the sign zero.
    """

    outer: np.ndarray
    middle: np.ndarray
    inner: np.ndarray
    columns: tuple[int, int, int]
    signs: tuple[float, float, float]


def is_lattice(grid: Grid) -> bool:
    """True if each axis is straight, and varies along its own dimension alone."""
    own = all(set(varying(values)) <= set(span) for values, span in zip(grid.coordinates, grid.spans))
    return own and not grid.irregular and not grid.metric.sphere


def row_order(grid: Grid) -> tuple[int, ...] | None:
    """Return the dimensions with the finest last, to fill the lanes, or None if the grid cannot be seen as rows."""
    if not is_lattice(grid) or len(grid.shape) > 3 or any(axis.period < math.inf for axis in grid.metric.axes):
        return None
    for values in grid.metric.embed(grid.coordinates):
        steps = np.diff(values.ravel())
        if not ((steps > 0).all() or (steps < 0).all()):
            return None
    per_radius = [min(size, 2 * grid.metric.radius / (step or math.inf)) for size, step in zip(grid.shape, grid.steps)]
    inner = max(reversed(range(len(grid.shape))), key=per_radius.__getitem__)
    return (*(dim for dim in range(len(grid.shape)) if dim != inner), inner)


def as_rows(grid: Grid, order: tuple[int, ...]) -> Rows:
    """Return the axes of a grid, in the order that `row_order` gave."""
    embedded = grid.metric.embed(grid.coordinates)
    padding = 3 - len(order)
    columns = [grid.spans.index((dim,)) for dim in order]
    axes = [embedded[column].ravel() for column in columns]
    signs = [1.0 if axis[0] <= axis[-1] else -1.0 for axis in axes]
    axes = [np.zeros(1)] * padding + [axis * sign for axis, sign in zip(axes, signs)]
    return Rows(*axes, (*[0] * padding, *columns), (*[0.0] * padding, *signs))  # type: ignore[call-arg, arg-type]


@helper
def first_from(axis: np.ndarray, density: float, value: float) -> int:
    """Return the index of the first point at or beyond a value.

    `density` makes the first guess right on an even axis. Otherwise it bisects.
    """
    at = int(min(max((value - axis[0]) * density + 1, 0.0), len(axis)))
    if (at == 0 or axis[np.uint64(at - 1)] < value) and (at == len(axis) or axis[np.uint64(at)] >= value):
        return at
    low = 0
    high = len(axis)
    while low < high:
        at = (low + high) // 2
        low, high = (at + 1, high) if axis[at] < value else (low, at)
    return low


@helper
def density_of(axis: np.ndarray) -> float:
    """Return the mean number of steps in one unit of an axis."""
    return (len(axis) - 1) / (axis[-1] - axis[0]) if len(axis) > 1 else 0.0  # type: ignore[no-any-return]
