"""The GETKF's solve, for eight columns at once, one in each vector lane.

S has a row of modulated prior perturbations for each local observation, Y has the members' own, and δ the innovations,
all multiplied by √(weight / (N - 1)) / error. A column's members gain its modulated perturbations times the weights

    W = Sᵀ (I + G)^-1 δ 1ᵀ - Sᵀ f(G) Y        G = SSᵀ        f(γ) = 1 / (1 + γ + √(1 + γ))

With the quadrature of `transform/`, f(G) is Σ w / (1 + s) (I + G + s)^-1, so there is no eigendecomposition. With more
observations than modulated members, G = SᵀS takes the place of SSᵀ, and Sᵀ multiplies δ and Y beforehand.
"""

from typing import NamedTuple

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, splat, store
from ..transform.quadrature import Rule, choose
from ..transform.tridiagonal import factor, reflect, tridiagonalise
from ..transform.vectors import solve
from .products import DEPTH, add_product, clear


class Rows(NamedTuple):
    """The local observations of some columns. Column p has the entries `starts[p]:starts[p + 1]`.

    Entry e stands for one row of [S δ Y]: the row `index[e]` of `values`, times `roots[e]`. S, and δ with Y, are each
    padded with zeros to whole vectors.
    """

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    roots: np.ndarray
    values: np.ndarray
    size: int
    """The number of members."""
    modulated: int
    """The number of modulated members."""


class Workspace(NamedTuple):
    """Working memory for eight columns.

    `a` holds G, and `sides` the vectors that it acts on, interleaved in fours. `factors` holds the factorised
    tridiagonal matrices, `rule` each lane's shifts and three sets of weights, and `vectors` four temporary vectors.
    """

    a: np.ndarray
    sides: np.ndarray
    factors: np.ndarray
    rule: np.ndarray
    vectors: np.ndarray


@helper
def _gather(rows: Rows, first: int, count: int, out: np.ndarray) -> None:
    """Copy the rows of `count` entries to `out`, as far as that is wide."""
    vectors = out.shape[1] // WIDTH
    stride = rows.values.shape[1] // WIDTH
    for slot in range(count):
        root = splat(rows.roots[first + slot])
        at = rows.index[first + slot] * stride
        for vector in range(vectors):
            store(out, slot * vectors + vector, root * load(rows.values, at + vector))


@kernel
def _form_from_gram(rows: Rows, gram: np.ndarray, lanes: np.ndarray, order: int, work: Workspace) -> None:
    """Store SSᵀ and [δ Y] of the columns in `lanes`. `gram` has the products of all rows, in its lower triangle."""
    stride = groups(order) * WIDTH + 1
    offset = groups(rows.modulated) * WIDTH
    index = np.zeros((order, WIDTH), np.uint64)
    roots = np.zeros((order, WIDTH))  # zero pads a column that has fewer rows than its neighbours
    for lane in range(WIDTH):
        first = rows.starts[lanes[lane]]
        count = rows.starts[lanes[lane] + 1] - first
        for i in range(order):
            index[i, lane] = rows.index[first + min(i, count - 1)]
            roots[i, lane] = rows.roots[first + i] if i < count else 0.0

    for i in range(order):
        for lane in range(WIDTH):
            products = gram[index[i, lane]]
            for j in range(i + 1):
                work.a[np.uint64(i * stride + j), lane] = products[index[j, lane]]
            values = rows.values[index[i, lane]]
            for side in range(4 * len(work.sides)):
                work.sides[side >> 2, 4 * i + (side & 3), lane] = roots[i, lane] * values[np.uint64(offset + side)]
        for j in range(i + 1):
            store(work.a, i * stride + j, load(work.a, i * stride + j) * (load(roots, i) * load(roots, j)))


@kernel
def _form_from_members(rows: Rows, lanes: np.ndarray, work: Workspace) -> None:
    """Store SᵀS and Sᵀ[δ Y] of the columns in `lanes`."""
    order = rows.modulated
    offset = groups(order) * WIDTH
    width = rows.values.shape[1]
    some = np.empty((DEPTH, width))
    sums = np.empty((offset, width))
    for lane in range(WIDTH):
        if not lane or lanes[lane] != lanes[lane - 1]:  # the last lanes may only repeat a column
            clear(sums, sums.size)
            stop = rows.starts[lanes[lane] + 1]
            for first in range(rows.starts[lanes[lane]], stop, DEPTH):
                count = min(DEPTH, stop - first)
                _gather(rows, first, count, some)
                add_product(sums, some, np.int64(1), width, some, order, count, offset)
        for i in range(order):
            for j in range(i + 1):
                work.a[np.uint64(i * (offset + 1) + j), lane] = sums[i, j]
            for side in range(4 * len(work.sides)):
                work.sides[side >> 2, 4 * i + (side & 3), lane] = sums[i, np.uint64(offset + side)]


@kernel
def _solve_sides(order: int, terms: int, work: Workspace, freedom: np.ndarray) -> None:
    """Multiply the first of the sides by (I + G)^-1, and the others by f(G). Store Σ γ / (1 + γ) in `freedom`.

    The first term of the rule has no shift, and serves the inverse alone.
    """
    a = work.a
    shifts = work.rule[0]
    damped = work.rule[2]
    inverse = work.rule[3]
    beside = work.vectors[0]  # the off-diagonal of the tridiagonal matrix
    y = work.vectors[1]
    out = work.vectors[2]
    stride = groups(order) * WIDTH + 1
    for term in range(terms):
        store(damped, term, load(work.rule[1], term) / (load(shifts, term) + splat(1.0)))
        store(inverse, term, splat(0.0 if term else 1.0))

    tridiagonalise(a, stride, order, beside, y, out)
    factor(a, stride, order, beside, shifts, terms, work.factors)

    diagonal = total = splat(0.0)  # an entry on the diagonal of the inverse follows from the one after it
    for i in range(order - 1, -1, -1):
        lower = load(work.factors, 2 * i + 1)
        diagonal = fma(lower * lower, diagonal, load(work.factors, 2 * i))
        total = total + (splat(1.0) - diagonal)
    store(freedom, 0, total)

    for four in range(len(work.sides)):
        z = work.sides[four]
        for c in range(order - 1, 0, -1):
            reflect(a, stride, c, z)
        solve(work.factors, order, terms, damped if four else inverse, damped, z, y, out)
        for c in range(1, order):
            reflect(a, stride, c, out)
        for slot in range(4 * order):
            store(z, slot, load(out, slot))


@helper
def _combine(sides: np.ndarray, lane: int, first: int, count: int, size: int, out: np.ndarray) -> None:
    """Store in `out`, for some rows of one lane, the mean's solution less that of each member."""
    for slot in range(count):
        at = 4 * (first + slot)
        shift = sides[0, at, lane]
        for side in range(1, size + 1):
            out[slot, side - 1] = shift - sides[side >> 2, at + (side & 3), lane]


@kernel
def solve_columns(
    rows: Rows,
    gram: np.ndarray,
    rule: Rule,
    points: np.ndarray,
    bounds: np.ndarray,
    work: Workspace,
    weights: np.ndarray,
    freedom: np.ndarray,
) -> None:
    """Store W in `weights`, which must hold zeros, and the degrees of freedom, for the columns `points`.

    With a `gram`, G is SSᵀ and the columns must be sorted by their number of rows. With an empty one, it is SᵀS.
    `bounds` are on each column's eigenvalues of I + G.
    """
    lanes = np.zeros(WIDTH, np.int64)
    by_lane = np.zeros(WIDTH)
    some = np.empty((DEPTH, weights.shape[1]))
    solved = np.zeros((DEPTH, weights.shape[2]))
    store(work.rule[0], 0, splat(0.0))
    store(work.rule[1], 0, splat(0.0))

    for start in range(0, len(points), WIDTH):
        terms = 1 + choose(rule, points[start:], bounds, lanes, work.rule[0, 1:], work.rule[1, 1:])
        if len(gram):
            order = rows.starts[lanes[-1] + 1] - rows.starts[lanes[-1]]
            _form_from_gram(rows, gram, lanes, order, work)
        else:
            order = rows.modulated
            _form_from_members(rows, lanes, work)
        _solve_sides(order, terms, work, by_lane)

        for lane in range(min(WIDTH, len(points) - start)):
            point = lanes[lane]
            freedom[point] = max(by_lane[lane], 0.0)
            if not len(gram):
                _combine(work.sides, lane, 0, order, rows.size, weights[point])
                continue
            own = rows.starts[point + 1] - rows.starts[point]
            for first in range(0, own, DEPTH):
                count = min(DEPTH, own - first)
                _gather(rows, rows.starts[point] + first, count, some)
                _combine(work.sides, lane, first, count, rows.size, solved)
                add_product(
                    weights[point], some, np.int64(1), some.shape[1], solved, rows.modulated, count, np.int64(0)
                )
