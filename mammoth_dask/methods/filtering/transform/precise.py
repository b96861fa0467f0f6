"""The LETKF and the DEnKF at points whose observations are so precise that forming SᵀS would lose too many digits.

This is a singular value decomposition of S. Householder reflections reduce its many rows to a triangle, and Jacobi
rotations then make the rows orthogonal to each other. δ undergoes the same steps. Each row is then a singular value σ
times a unit vector v, and updates the members independently of the others.
"""

import math

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, place_of, splat, store, total
from .forming import CHUNK, Scaled

_ROUNDING = 2.0**-52
_BAND = 2.0**-10
"""Rows are taken from the longest to the shortest, in bands of lengths whose ends have this ratio."""


@helper
def dot_of_rows(rows: np.ndarray, first: int, second: int) -> float:
    """Return the dot product of two rows."""
    stride = rows.shape[1] // WIDTH
    sums = splat(0.0)
    for group in range(stride):
        sums = fma(load(rows, first * stride + group), load(rows, second * stride + group), sums)
    return total(sums)  # type: ignore[no-any-return]


@helper
def _absorb(triangle: np.ndarray, columns: np.ndarray, size: int) -> None:
    """Add more rows of S to the triangle, by reflections. The rows are given transposed, with δ as the last column."""
    stride = columns.shape[1] // WIDTH
    for c in range(size):
        squares = dot_of_rows(columns, c, c)
        top = triangle[c, c]
        if squares < 1e-280:
            continue
        alpha = -math.copysign(math.sqrt(top * top + squares), top)
        head = top - alpha
        unit = 1 / (alpha * (top - alpha))
        triangle[c, c] = alpha
        for j in range(c + 1, size + 1):
            step = (head * triangle[c, j] + dot_of_rows(columns, c, j)) * unit
            triangle[c, j] += step * head
            for group in range(stride):
                at = j * stride + group
                store(columns, at, fma(splat(step), load(columns, c * stride + group), load(columns, at)))


@helper
def _orthogonalise(rows: np.ndarray, delta: np.ndarray, count: int, norms: np.ndarray, floor: float) -> None:
    """Rotate pairs of rows, and of entries of `delta`, until all rows are orthogonal.

    Each row's squared length is left in `norms`. A row whose squared length is at most `floor` is rounding error, and
    is left alone.
    """
    stride = rows.shape[1] // WIDTH
    for _ in range(60):
        turned = False
        for i in range(count):
            norms[i] = dot_of_rows(rows, i, i)
        for span in range(1, 2 * count - 2):  # pairs with one sum share no row, so their work overlaps
            for i in range(max(0, span - count + 1), (span + 1) // 2):
                j = span - i
                dot = dot_of_rows(rows, i, j)
                is_orthogonal = dot * dot <= (8 * _ROUNDING) ** 2 * norms[i] * norms[j]
                if is_orthogonal or min(norms[i], norms[j]) <= floor:
                    continue

                turned = True
                gap = (norms[j] - norms[i]) / 2
                tangent = dot / (gap + math.copysign(math.sqrt(gap * gap + dot * dot), gap))
                cosine = 1 / math.sqrt(1 + tangent * tangent)
                sine = cosine * tangent
                for group in range(stride):
                    x = load(rows, i * stride + group)
                    y = load(rows, j * stride + group)
                    store(rows, i * stride + group, fma(splat(-sine), y, splat(cosine) * x))
                    store(rows, j * stride + group, fma(splat(sine), x, splat(cosine) * y))
                old = delta[i]
                delta[i] = cosine * old - sine * delta[j]
                delta[j] = sine * old + cosine * delta[j]
                norms[i] -= tangent * dot
                norms[j] += tangent * dot
        if not turned:
            return


@helper
def _triangulate(
    scaled: Scaled, point: int, means: np.ndarray, largest: np.ndarray, columns: np.ndarray, triangle: np.ndarray
) -> tuple[float, int]:
    """Reduce one point's S and δ to `triangle`. Return the number that they were divided by, and the count of rows.

    `means` and `largest` have the mean and the largest size of each observation's perturbations. Rows are scaled to at
    most one, and the longest go first, which keeps the short ones accurate.
    """
    size = scaled.size
    first = scaled.starts[point]
    last = scaled.starts[point + 1]
    longest = 0.0
    for entry in range(first, last):
        longest = max(longest, scaled.roots[entry] * largest[scaled.index[entry]])

    triangle[:] = 0.0
    count = 0
    upper = math.inf
    while upper > 0:
        lower = min(upper, longest) * _BAND
        if not lower > longest * _ROUNDING:
            lower = 0.0
        filled = 0
        for entry in range(first, last):
            row = scaled.index[entry]
            if lower < scaled.roots[entry] * largest[row] <= upper:
                root = scaled.roots[entry] / longest
                for member in range(size):
                    columns[member, filled] = root * (scaled.perturbations[row, member] - means[row])
                columns[size, filled] = root * scaled.innovations[row]
                count += 1
                filled += 1
            if filled == CHUNK or (filled and entry == last - 1):
                columns[:, filled:] = 0.0
                _absorb(triangle, columns, size)
                filled = 0
        upper = lower
    return longest, count


@helper
def _update(
    field: np.ndarray, lane: int, rows: np.ndarray, shrink: np.ndarray, shift: np.ndarray, change: np.ndarray
) -> None:
    """Update one point's perturbations of a field along each of the orthogonal `rows`. The last row is spare."""
    size = len(change)
    for member in range(size):
        rows[size, member] = field[member, lane]
        change[member] = 0.0
    for i in range(size):
        dot = dot_of_rows(rows, i, size)
        for member in range(size):
            change[member] += dot * (shrink[i] * rows[i, member] + shift[i])
    for member in range(size):
        field[member, lane] += change[member]


@kernel
def transform_precisely(
    scaled: Scaled, points: np.ndarray, members: np.ndarray, half_gain: bool, freedom: np.ndarray
) -> None:
    """Update in place the perturbations in `members` at each of the `points`, one point at a time.

    With `half_gain` the filter is the DEnKF. Each point's degrees of freedom are added to its entry of `freedom`.
    """
    size = scaled.size
    triangle = np.zeros((size, size + 1))
    columns = np.zeros((size + 1, CHUNK))
    rows = np.zeros((size + 1, groups(size) * WIDTH))
    delta = np.zeros(size)
    norms = np.zeros(size)
    shrink = np.zeros(size)
    shift = np.zeros(size)
    change = np.zeros(size)

    means = np.zeros(len(scaled.innovations))
    largest = np.zeros(len(scaled.innovations))
    for row in range(len(means)):
        for member in range(size):
            means[row] += scaled.perturbations[row, member] / size  # what rounding left must not look like a direction
            largest[row] = max(largest[row], abs(scaled.perturbations[row, member]))

    for point in points:
        longest, count = _triangulate(scaled, point, means, largest, columns, triangle)
        for i in range(size):
            for member in range(size):
                rows[i, member] = triangle[i, member]
            delta[i] = triangle[i, size]

        floor = 0.0
        for i in range(size):
            floor += dot_of_rows(rows, i, i) * (min(size, count) * _ROUNDING) ** 2
        _orthogonalise(rows, delta, size, norms, floor)

        # With σ² = longest² × norm, and for a row of length one, the shift is σ δ / (1 + σ²). The perturbations shrink
        # by 1/√(1 + σ²) - 1 in the LETKF, and by -σ² / 2(1 + σ²) in the DEnKF.
        for i in range(size):
            shrink[i] = 0.0
            shift[i] = 0.0
            if norms[i] > floor:
                expected = norms[i] + (1 / longest) ** 2
                shift[i] = delta[i] / expected
                freedom[point] += norms[i] / expected
                if half_gain:
                    shrink[i] = -0.5 / expected
                else:
                    shrink[i] = (1 / math.hypot(1, longest * math.sqrt(norms[i])) - 1) / norms[i]

        group, lane = place_of(point)
        for field in range(members.shape[1]):
            _update(members[group, field], lane, rows, shrink, shift, change)
