"""Copy the values at some points out of a block, and back in."""

import math
from itertools import pairwise

import numpy as np

from ..simd.jit import kernel, read_only

_POINTS_AT_ONCE = 256
"""Points are copied so many at a time, plane by plane, because NumPy's indexing misses the cache at every value."""


def gather(view: np.ndarray, shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    """Copy the values at some flat indices, from a view that broadcasts against `shape`.

    The copy is C-contiguous, whatever the block's layout.
    """
    view, index = _at_points(view, shape, points)
    is_flat = len(index) == 1
    if is_flat and view.flags.c_contiguous:
        return take(view, index[0])

    planes = _planes(view) if is_flat else None
    if planes is None:
        return np.ascontiguousarray(view[index])

    values = np.empty((len(points), *view.shape[1:]), view.dtype)
    rows = values.reshape(len(points), len(planes)).view(planes.dtype)
    _planes_to_rows(read_only(planes), index[0], rows)
    return values


def take_rows(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return `values[index]`, for an index that is known to be in bounds.

    NumPy's check of the bounds takes longer than the copy.
    """
    if values.ndim == 1 and values.dtype == np.float64:
        return np.asarray(_take(read_only(values), index))
    return take(values, index)


def take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return `values[index]`, by NumPy's faster `take` where that is safe.

    An array that came from another worker may not be aligned in memory, and `take` would first copy all of it.
    """
    if values.flags.aligned:
        return values.take(index, axis=0)
    return np.ascontiguousarray(values[index])


@kernel
def _take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    taken = np.empty(len(index))
    for entry in range(len(index)):
        taken[entry] = values[np.uint64(index[entry])]
    return taken


def scatter(view: np.ndarray, shape: tuple[int, ...], points: np.ndarray, values: np.ndarray) -> None:
    """Write values at some flat indices of a view. They must have the view's type."""
    view, index = _at_points(view, shape, points)
    is_flat = len(index) == 1
    planes = _planes(view) if is_flat and view.ndim > 1 else None
    if planes is None:
        view[index] = values
        return

    rows = read_only(values).reshape(len(points), len(planes)).view(planes.dtype)
    _rows_to_planes(rows, index[0], planes)


def _at_points(
    view: np.ndarray, shape: tuple[int, ...], points: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return a view and the points' index into it, which is flat where the layout allows."""
    if _can_flatten(view, shape):
        return view.reshape(math.prod(shape), *view.shape[len(shape) :]), (points,)

    index = np.unravel_index(points, shape)
    return view, tuple(along if size > 1 else np.zeros_like(along) for along, size in zip(index, view.shape))


def _can_flatten(view: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Tell whether the view begins with the dimensions `shape`, and these can be merged into one with no copy."""
    if view.shape[: len(shape)] != shape:
        return False
    dims = [dim for dim, size in enumerate(shape) if size > 1]
    return all(view.strides[outer] == shape[inner] * view.strides[inner] for outer, inner in pairwise(dims))


def _planes(view: np.ndarray) -> np.ndarray | None:
    """Return an array that has members and levels before the grid as one row of raw bits for each of them.

    Return None for any other layout, and for types other than float32 and float64.
    """
    planes = view.transpose(*range(1, view.ndim), 0)
    holds_floats = view.dtype.kind == "f" and view.itemsize in (4, 8)
    if not (holds_floats and planes.flags.c_contiguous and view.size):
        return None
    return planes.reshape(-1, len(view)).view(f"u{view.itemsize}")


@kernel
def _planes_to_rows(planes: np.ndarray, points: np.ndarray, rows: np.ndarray) -> None:
    """Set `rows[i, plane]` to `planes[plane, points[i]]`."""
    for first in range(0, len(points), _POINTS_AT_ONCE):
        last = min(first + _POINTS_AT_ONCE, len(points))
        for plane in range(len(planes)):
            for row in range(np.uint64(first), np.uint64(last)):
                rows[row, plane] = planes[plane, np.uint64(points[row])]


@kernel
def _rows_to_planes(rows: np.ndarray, points: np.ndarray, planes: np.ndarray) -> None:
    """Set `planes[plane, points[i]]` to `rows[i, plane]`."""
    for first in range(0, len(points), _POINTS_AT_ONCE):
        last = min(first + _POINTS_AT_ONCE, len(points))
        for plane in range(len(planes)):
            for row in range(np.uint64(first), np.uint64(last)):
                planes[plane, np.uint64(points[row])] = rows[row, plane]
