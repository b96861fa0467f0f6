"""The DEnKF's arithmetic and the degrees of freedom, by Cholesky's method, for eight points at once.

Both spaces lead to a matrix W and a vector u. In that of the observations, B = LLᵀ, W = L⁻¹S and u = L⁻¹δ. In that of
the members, A = LLᵀ, W = L⁻¹ and u = L⁻¹Sᵀδ. The mean then gains (Wx)·u, and

                   the perturbations x become    the degrees of freedom are
    observations   x - WᵀWx / 2                  |W|²
    members        x / 2 + WᵀWx / 2              N - |W|²

One array holds Lᵀ, u and W side by side, since the same elimination makes all three. It is padded with zeros to whole
tiles, and a lane with fewer observations than its neighbours is padded too, which leaves its result unchanged.
"""

from typing import NamedTuple

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, splat, sqrt, store, zeros
from ....simd.tiles import product
from .forming import Scaled, Workspace, form_a, form_b, side_by_side
from .interleaving import read_vectors, write_vectors
from .matrix import write_matrices
from .tridiagonal import dot4

_TILE = 4
_multiply = product(_TILE, _TILE)
_add = product(_TILE, _TILE, adding=True)


class _Rows(NamedTuple):
    """The rows of Lᵀ, u and W. Positions are counted in vectors."""

    values: np.ndarray
    pitch: int
    order: int
    """The number of rows, with padding. It is also the column of u."""
    w: int
    """The first column of W."""
    size: int
    is_triangular: bool
    """Whether W is, as in the space of the members."""


@helper
def _whole_tiles(count: int) -> int:
    return (count + _TILE - 1) // _TILE * _TILE


def new_rows(size: int) -> np.ndarray:
    """Allocate the rows for an ensemble of `size` members. Their length is odd, so as to share no cache lines."""
    padded = -(-size // _TILE) * _TILE
    return zeros(padded, 2 * padded + _TILE + 1)


@helper
def _end(rows: _Rows, top: int) -> int:
    """Return the column from which on the rows of the tile at `top` hold only zeros."""
    return rows.w + (top + _TILE if rows.is_triangular else _whole_tiles(rows.size))


@helper
def _fill(rows: _Rows, order: int, work: Workspace, stride: int, g: np.ndarray) -> None:
    """Copy in the matrix less its identity, the vector `g`, and S or I. All are negated, so that elimination adds."""
    values = rows.values
    for i in range(rows.order):
        at = i * rows.pitch
        top = i - i % _TILE
        for j in range(top, _end(rows, top)):
            store(values, at + j, splat(0.0))
        if i >= order:
            continue

        for j in range(i, order):
            store(values, at + j, -load(work.a, j * stride + i))
        store(values, at + rows.order, -load(g, i))
        if rows.is_triangular:
            store(values, at + rows.w + i, splat(-1.0))
        else:
            for member in range(rows.size):
                store(values, at + rows.w + member, -load(work.s, i * rows.size + member))


@helper
def _eliminate(rows: _Rows, freedom: np.ndarray) -> None:
    """Turn what `_fill` left into Lᵀ, u and W, four rows at a time. Store the degrees of freedom in `freedom`."""
    values = rows.values
    pitch = rows.pitch
    line = pitch * WIDTH
    signal = splat(0.0)
    for top in range(0, rows.order, _TILE):
        end = _end(rows, top)
        for column in range(top, end, _TILE):
            first = max(column - rows.w, 0) if rows.is_triangular else 0
            into = (top * pitch + column) * WIDTH
            left = (first * pitch + top) * WIDTH
            right = (first * pitch + column) * WIDTH
            _add(values, into, line, values, left, WIDTH, line, values, right, line, top - first)

        for i in range(top, top + _TILE):
            at = i * pitch
            for above in range(top, i):
                entry = load(values, above * pitch + i)
                for j in range(i, end):
                    store(values, at + j, fma(entry, load(values, above * pitch + j), load(values, at + j)))
            excess = -load(values, at + i)  # of the pivot over 1
            inverse = splat(1.0) / (splat(1.0) + excess)
            unit = -sqrt(inverse)
            for j in range(i + 1, end):
                store(values, at + j, load(values, at + j) * unit)

            squares = splat(0.0)
            for j in range(rows.w, rows.w + (i if rows.is_triangular else rows.size)):
                squares = fma(load(values, at + j), load(values, at + j), squares)
            # 1 less the square of W's diagonal entry is written so that a weak signal does not cancel.
            signal = signal + (excess * inverse - squares if rows.is_triangular else squares)
    store(freedom, 0, signal)


@helper
def _update_vectors(rows: _Rows, lanes: np.ndarray, members: np.ndarray, x: np.ndarray, z: np.ndarray) -> None:
    """Update the perturbations of eight points, four fields at a time. `x` and `z` are working memory."""
    values = rows.values
    size = rows.size
    line = rows.pitch * WIDTH
    four = _TILE * WIDTH
    whole = side_by_side(lanes)
    for field in range(0, members.shape[1], _TILE):
        read_vectors(members, lanes, whole, field, size, x)
        for top in range(0, rows.order, _TILE):  # z = W x
            depth = min(size, _end(rows, top) - rows.w)
            _multiply(z, top * four, four, values, top * line + rows.w * WIDTH, line, WIDTH, x, 0, four, depth)
        shifts = dot4(values, rows.order, rows.pitch, rows.order, z)

        half = splat(0.5 if rows.is_triangular else -0.5)
        for slot in range(_TILE * rows.order):
            store(z, slot, load(z, slot) * half)
        for slot in range(_TILE * size if rows.is_triangular else 0):
            store(x, slot, load(x, slot) * half)
        for member in range(0, size, _TILE):  # x += Wᵀ z
            first = member if rows.is_triangular else 0
            left = first * line + (rows.w + member) * WIDTH
            _add(x, member * four, four, values, left, WIDTH, line, z, first * four, four, rows.order - first)
        write_vectors(members, lanes, whole, field, size, x, shifts)


@helper
def _form_matrix(rows: _Rows, t: np.ndarray, stride: int, shift: np.ndarray) -> None:
    """Store in `t` the lower triangle of what multiplies the perturbations, and Wᵀu in `shift`."""
    values = rows.values
    line = rows.pitch * WIDTH
    half = splat(0.5 if rows.is_triangular else -0.5)
    kept = splat(0.5 if rows.is_triangular else 1.0)
    for top in range(0, rows.size, _TILE):
        first = top if rows.is_triangular else 0
        left = first * line + (rows.w + top) * WIDTH
        for column in range(0, top + 1, _TILE):
            into = (top * stride + column) * WIDTH
            right = first * line + (rows.w + column) * WIDTH
            _multiply(t, into, stride * WIDTH, values, left, WIDTH, line, values, right, line, rows.order - first)

        for i in range(top, top + _TILE):
            for j in range(i + 1):
                store(t, i * stride + j, load(t, i * stride + j) * half)
            store(t, i * stride + i, load(t, i * stride + i) + kept)
            dot = splat(0.0)
            for row in range(first, rows.order):
                dot = fma(load(values, row * rows.pitch + rows.w + i), load(values, row * rows.pitch + rows.order), dot)
            store(shift, i, dot)


@kernel
def transform_by_inverse(
    scaled: Scaled,
    points: np.ndarray,
    sizes: np.ndarray,
    in_observation_space: bool,
    as_matrices: bool,
    out: np.ndarray,
    freedom: np.ndarray,
    work: Workspace,
    room: np.ndarray,
) -> None:
    """Update the perturbations in `out` at each of the `points`, or store their matrices there, and their `freedom`.

    `sizes` is the second result of `scale`. With `in_observation_space`, the points must be sorted by it. `room` is
    from `new_rows`.
    """
    size = scaled.size
    g = work.vectors[0]  # Sᵀδ, or δ
    x = work.vectors[1]
    z = work.vectors[2]
    lanes = np.zeros(WIDTH, np.int64)

    for first in range(0, len(points), WIDTH):
        used = min(WIDTH, len(points) - first)
        for lane in range(WIDTH):
            lanes[lane] = points[first + min(lane, used - 1)]
        order = sizes[lanes[WIDTH - 1]] if in_observation_space else size
        stride = groups(order) * WIDTH + 1
        if in_observation_space:
            form_b(scaled, lanes, order, work, stride, g)
        else:
            form_a(scaled, lanes, used, work, stride, g)

        padded = _whole_tiles(order)
        pitch = padded + _TILE + _whole_tiles(size) + 1
        rows = _Rows(room, pitch, padded, padded + _TILE, size, not in_observation_space)
        _fill(rows, order, work, stride, g)
        _eliminate(rows, x)
        for lane in range(used):
            freedom[lanes[lane]] = x[0, lane]

        if as_matrices:
            stride = groups(size) * WIDTH + 1
            _form_matrix(rows, work.a, stride, g)
            write_matrices(work.a, stride, g, lanes, x, out)
        else:
            _update_vectors(rows, lanes, out, x, z)
