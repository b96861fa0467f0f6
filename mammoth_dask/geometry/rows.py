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
    columns: tuple[int, ...]
    signs: tuple[float, ...]


def is_lattice(grid: Grid) -> bool:
    """True if each axis is straight and varies along its own dimension alone, and each site reaches a ball."""
    if grid.irregular or grid.metric.sphere or grid.metric.is_open or not grid.metric.is_round:
        return False
    return all(set(varying(values)) <= set(span) for values, span in zip(grid.coordinates, grid.spans))


def row_order(grid: Grid) -> tuple[int, ...] | None:
    """Return the dimensions with the finest last, to fill the lanes, or None if the grid cannot be seen as rows."""
    is_periodic = any(axis.period < math.inf for axis in grid.metric.axes)
    if is_periodic or len(grid.shape) > 3 or not is_lattice(grid):
        return None
    for values in grid.metric.embed(grid.coordinates):
        steps = np.diff(values.ravel())
        if not ((steps > 0).all() or (steps < 0).all()):
            return None

    def points_covered(dim: int) -> float:
        step = grid.steps[dim] or math.inf
        return min(grid.shape[dim], 2 * grid.metric.radius / step)

    dims = range(len(grid.shape))
    inner = max(reversed(dims), key=points_covered)
    return (*(dim for dim in dims if dim != inner), inner)


def as_rows(grid: Grid, order: tuple[int, ...]) -> Rows:
    """Return the axes of a grid, in the order that `row_order` gave."""
    embedded = grid.metric.embed(grid.coordinates)
    padding = 3 - len(order)
    axes = [np.zeros(1)] * padding
    columns = [0] * padding
    signs = [0.0] * padding
    for dim in order:
        column = grid.spans.index((dim,))
        axis = embedded[column].ravel()
        sign = 1.0 if axis[0] <= axis[-1] else -1.0
        axes.append(axis * sign)
        columns.append(column)
        signs.append(sign)

    outer, middle, inner = axes
    return Rows(outer, middle, inner, tuple(columns), tuple(signs))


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
        if axis[at] < value:
            low = at + 1
        else:
            high = at
    return low


@helper
def density_of(axis: np.ndarray) -> float:
    """Return the mean number of steps in one unit of an axis."""
    return (len(axis) - 1) / (axis[-1] - axis[0]) if len(axis) > 1 else 0.0  # type: ignore[no-any-return]
