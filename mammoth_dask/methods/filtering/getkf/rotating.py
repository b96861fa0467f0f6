"""A singular value decomposition by plane rotations. Unlike LAPACK's, its bits do not depend on BLAS's threads."""

import math

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, splat, store, total

_ROUNDING = 2.0**-52
_MOST_SWEEPS = 60


@helper
def _dot(rows: np.ndarray, first: int, second: int, order: int) -> float:
    """Return the dot product of the first `order` entries of two rows."""
    stride = rows.shape[1] // WIDTH
    sums = splat(0.0)
    for group in range(groups(order)):
        sums = fma(load(rows, first * stride + group), load(rows, second * stride + group), sums)
    return total(sums)  # type: ignore[no-any-return]


@helper
def _rotate(rows: np.ndarray, first: int, second: int, cosine: float, sine: float) -> None:
    stride = rows.shape[1] // WIDTH
    for group in range(stride):
        x = load(rows, first * stride + group)
        y = load(rows, second * stride + group)
        store(rows, first * stride + group, fma(splat(-sine), y, splat(cosine) * x))
        store(rows, second * stride + group, fma(splat(sine), x, splat(cosine) * y))


@helper
def _triangulate(rows: np.ndarray, order: int) -> None:
    """Leave zeros below the diagonal of the first `order` columns, by Givens's rotations."""
    for row in range(len(rows)):
        for column in range(min(row, order)):
            if rows[row, column]:
                length = math.hypot(rows[column, column], rows[row, column])
                _rotate(rows, column, row, rows[column, column] / length, -rows[row, column] / length)
                rows[row, column] = 0.0


@helper
def _sweep(rows: np.ndarray, order: int, squares: np.ndarray, floor: float) -> bool:
    """Make each pair of rows orthogonal in turn, by Jacobi's rotations. Tell whether any pair was not so already."""
    has_turned = False
    for i in range(len(squares)):
        for j in range(i + 1, len(squares)):
            if min(squares[i], squares[j]) <= floor:
                continue
            dot = _dot(rows, i, j, order)
            if dot * dot <= (8 * _ROUNDING) ** 2 * squares[i] * squares[j]:
                continue
            gap = (squares[j] - squares[i]) / 2
            tangent = dot / (gap + math.copysign(math.hypot(gap, dot), gap))
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            _rotate(rows, i, j, cosine, cosine * tangent)
            squares[i] -= tangent * dot
            squares[j] += tangent * dot
            has_turned = True
    return has_turned


@kernel
def orthogonalise(rows: np.ndarray, order: int) -> np.ndarray:
    """Turn the rows [A B] into [Σ Vᵀ, Uᵀ B] in place, where A = U Σ Vᵀ. Return Σ, which is in no order.

    A has `order` columns and entries of at most about 1. A and B are each padded with zeros to whole vectors. Only as
    many rows as Σ has entries are meaningful. An entry is 0 if its row holds no more than rounding left.
    """
    _triangulate(rows, order)
    squares = np.zeros(min(len(rows), order))
    floor = 0.0
    for _ in range(_MOST_SWEEPS):
        floor = 0.0
        for i in range(len(squares)):
            squares[i] = _dot(rows, i, i, order)
            floor = max(floor, squares[i] * len(rows) * order * _ROUNDING**2)
        if not _sweep(rows, order, squares, floor):
            break

    for i in range(len(squares)):
        squares[i] = math.sqrt(squares[i]) if squares[i] > floor else 0.0
    return squares
