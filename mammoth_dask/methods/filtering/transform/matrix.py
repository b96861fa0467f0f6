"""Compute the LETKF's whole matrix, T = A^-½ + A^-1 Sᵀδ 1ᵀ. Symmetry makes this far cheaper than updating N vectors."""

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, place_of, splat, store
from .forming import Scaled, Workspace, form_a, side_by_side
from .quadrature import Rule, choose
from .tridiagonal import factor, reflect, tridiagonalise, update_entry


@helper
def _root_rows(
    factors: np.ndarray, order: int, terms: int, weights: np.ndarray, top: int, sums: np.ndarray, z: np.ndarray
) -> None:
    """Store four rows of the inverse square root of the tridiagonal matrix, interleaved in `z`.

    They are the rows `top` to `top + 3` of Σ weight (matrix + shift)^-1, up to the diagonal. Rows are made from the
    last to the first, and `sums` carries each term's diagonal entry from one row to the next.
    """
    for slot in range(4 * (top + 4)):
        store(z, slot, splat(0.0))
    for row in range(min(top + 4, order) - 1, top - 1, -1):
        for first in range(0, terms, 4):
            for term in range(first, first + 4):
                at = 2 * (term * order + row)
                lower = load(factors, at + 1)
                below = load(sums, term) if row < order - 1 else splat(0.0)
                own = load(factors, at) * load(weights, term)
                store(sums, term, fma(lower * lower, below, own))

            # Going left from the diagonal, each entry of a term is the one before times an entry of -L.
            e0 = load(sums, first)
            e1 = load(sums, first + 1)
            e2 = load(sums, first + 2)
            e3 = load(sums, first + 3)
            for i in range(row, -1, -1):
                slot = 4 * i + row - top
                at = 2 * (first * order + max(i - 1, 0)) + 1
                store(z, slot, load(z, slot) + ((e0 + e1) + (e2 + e3)))
                e0 = e0 * load(factors, at)
                e1 = e1 * load(factors, at + 2 * order)
                e2 = e2 * load(factors, at + 4 * order)
                e3 = e3 * load(factors, at + 6 * order)


@helper
def _keep_row(z: np.ndarray, top: int, row: int, w: np.ndarray, stride: int) -> None:
    """Copy one of the four interleaved rows in `z` to the lower triangle of `w`."""
    for j in range(row + 1):
        store(w, row * stride + j, load(z, 4 * j + row - top))


@helper
def _times(w: np.ndarray, stride: int, order: int, x: np.ndarray, at: int, out: np.ndarray) -> None:
    """Store in `out` the product of the symmetric matrix `w` and the vector that begins at `x[at]`."""
    if order % 2:
        store(out, 0, load(w, 0) * load(x, at))
    for i in range(order % 2, order, 2):
        x0 = load(x, at + i)
        x1 = load(x, at + i + 1)
        row = i * stride
        dot0 = dot1 = splat(0.0)
        for j in range(i):
            w0 = load(w, row + j)
            w1 = load(w, row + stride + j)
            xj = load(x, at + j)
            dot0 = fma(w0, xj, dot0)
            dot1 = fma(w1, xj, dot1)
            store(out, j, fma(w1, x1, fma(w0, x0, load(out, j))))
        between = load(w, row + stride + i)
        dot0 = fma(load(w, row + i), x0, dot0)
        dot1 = fma(load(w, row + stride + i + 1), x1, dot1)
        store(out, i, fma(between, x1, dot0))
        store(out, i + 1, fma(between, x0, dot1))


@helper
def _reflect_both_sides(w: np.ndarray, a: np.ndarray, stride: int, c: int, p: np.ndarray) -> None:
    """Replace the first c rows and columns of `w` by H w H, where H is the reflection stored in row c of `a`."""
    v = c * stride
    dot = splat(0.0)
    _times(w, stride, c, a, v, p)
    for j in range(c):
        dot = fma(load(p, j), load(a, v + j), dot)
    for j in range(c):
        store(p, j, fma(dot * splat(0.5), load(a, v + j), -load(p, j)))
    for i in range(c):
        vi = load(a, v + i)
        pi = load(p, i)
        for j in range(i + 1):
            update_entry(w, i * stride + j, vi, pi, load(a, v + j), load(p, j))


@helper
def write_matrices(
    w: np.ndarray, stride: int, shift: np.ndarray, lanes: np.ndarray, row: np.ndarray, out: np.ndarray
) -> None:
    """Write each lane's T to its point in `out`. T is the symmetric matrix `w`, with `shift[i]` added to row i."""
    size = out.shape[1]
    whole = side_by_side(lanes)
    first_group, _ = place_of(lanes[0])
    for i in range(size):
        into = out[first_group, i] if whole else row
        for j in range(size):
            entry = load(w, max(i, j) * stride + min(i, j))
            store(into, j, entry + load(shift, i))
        if whole:
            continue

        for lane in range(WIDTH):
            if lane and lanes[lane] == lanes[lane - 1]:  # the other lanes only repeat the last point
                break
            group, place = place_of(lanes[lane])
            own = out[group, i]
            for j in range(size):
                own[np.uint64(j), np.uint64(place)] = row[np.uint64(j), lane]


@kernel
def transform_matrices(
    scaled: Scaled, rule: Rule, points: np.ndarray, bounds: np.ndarray, matrices: np.ndarray, work: Workspace
) -> None:
    """Store the matrix T of each of the `points` in `matrices`. `bounds` is the first result of `scale`."""
    size = scaled.size
    a = work.a
    w = work.s  # becomes A^-½
    factors = work.factors
    shifts = work.rule[0]
    weights = work.rule[1]
    sums = work.rule[2]
    p = work.vectors[0]
    q = work.vectors[1]
    z = work.vectors[2]
    g = work.vectors[3]  # Sᵀδ
    beside = work.vectors[4]  # the off-diagonal of the tridiagonal matrix
    lanes = np.zeros(WIDTH, np.int64)
    stride = groups(size) * WIDTH + 1

    for first in range(0, len(points), WIDTH):
        used = min(WIDTH, len(points) - first)
        terms = choose(rule, points[first:], bounds, lanes, shifts, weights)
        terms = (terms + 3) // 4 * 4
        form_a(scaled, lanes, used, work, stride, g)
        tridiagonalise(a, stride, size, beside, p, q)
        factor(a, stride, size, beside, shifts, terms, factors)

        # The reflection c acts on the first c rows and columns, so a later row takes it from one side alone.
        for top in range((size - 1) // 4 * 4, -1, -4):
            _root_rows(factors, size, terms, weights, top, sums, z)
            for c in range(1, min(top + 4, size)):
                if c > top:
                    _keep_row(z, top, c - 1, w, stride)
                reflect(a, stride, c, z)
            _keep_row(z, top, min(top + 4, size) - 1, w, stride)
        for c in range(1, size):
            _reflect_both_sides(w, a, stride, c, p)

        # q = A^-1 Sᵀδ shifts the mean.
        _times(w, stride, size, g, 0, p)
        _times(w, stride, size, p, 0, q)
        write_matrices(w, stride, q, lanes, p, matrices)
