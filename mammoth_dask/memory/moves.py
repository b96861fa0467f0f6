"""Copy the values at some points out of a block, and back in."""

import math
from itertools import pairwise

import numpy as np

from ..simd.jit import kernel, read_only


def gather(view: np.ndarray, shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
    """Copy the values at some flat indices, from a view that broadcasts against `shape`.

    The copy is C-contiguous, whatever the block's layout.
    """
    view, index = _at_points(view, shape, points)
    if len(index) == 1 and view.flags.c_contiguous:
        return take(view, index[0])
    if len(index) == 1 and (planes := _planes(view)) is not None:
        values = np.empty((len(points), *view.shape[1:]), view.dtype)
        _copy(read_only(planes), values.reshape(len(points), len(planes)).view(planes.dtype), index[0], False)
        return values
    return np.ascontiguousarray(view[index])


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
    return values.take(index, axis=0) if values.flags.aligned else np.ascontiguousarray(values[index])


@kernel
def _take(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    taken = np.empty(len(index))
    for entry in range(len(index)):
        taken[entry] = values[np.uint64(index[entry])]
    return taken


def scatter(view: np.ndarray, shape: tuple[int, ...], points: np.ndarray, values: np.ndarray) -> None:
    """Write values at some flat indices of a view. They must have the view's type."""
    view, index = _at_points(view, shape, points)
    if len(index) == 1 and view.ndim > 1 and (planes := _planes(view)) is not None:
        rows = read_only(values).reshape(len(points), len(planes))
        _copy(rows.view(planes.dtype), planes, index[0], True)
    else:
        view[index] = values


def _at_points(
    view: np.ndarray, shape: tuple[int, ...], points: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return a view and the points' index into it, which is flat where the layout allows."""
    if view.shape[: len(shape)] == shape:
        steps = [(size, stride) for size, stride in zip(shape, view.strides) if size > 1]
        if all(outer[1] == inner[0] * inner[1] for outer, inner in pairwise(steps)):
            return view.reshape(math.prod(shape), *view.shape[len(shape) :]), (points,)
    index = np.unravel_index(points, shape)
    return view, tuple(along if size > 1 else np.zeros_like(along) for along, size in zip(index, view.shape))


def _planes(view: np.ndarray) -> np.ndarray | None:
    """Return an array that has members and levels before the grid as one row of raw bits for each of them.

    Return None for any other layout, and for types other than float32 and float64.
    """
    planes = view.transpose(*range(1, view.ndim), 0)
    if not planes.flags.c_contiguous or view.dtype.kind != "f" or view.itemsize not in (4, 8) or not view.size:
        return None
    return planes.reshape(-1, len(view)).view(f"u{view.itemsize}")


@kernel
def _copy(source: np.ndarray, target: np.ndarray, points: np.ndarray, back: bool) -> None:
    """Copy some points from planes to rows, or `back` from rows to planes.

    It takes a few points at a time, plane by plane, because NumPy's indexing misses the cache at every value.
    """
    for first in range(0, len(points), 256):
        last = min(first + 256, len(points))
        for plane in range(len(target if back else source)):
            for row in range(np.uint64(first), np.uint64(last)):
                if back:
                    target[plane, np.uint64(points[row])] = source[row, plane]
                else:
                    target[row, plane] = source[plane, np.uint64(points[row])]
