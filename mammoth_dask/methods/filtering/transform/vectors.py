"""Apply the LETKF to vectors of perturbations, four at a time, without forming its matrix."""

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, splat, store
from .forming import Scaled, Workspace, form_a, form_b, side_by_side
from .interleaving import read_vectors, write_vectors
from .quadrature import Rule, choose
from .tridiagonal import dot4, factor, reflect, tridiagonalise


@helper
def solve(
    factors: np.ndarray,
    order: int,
    terms: int,
    first: np.ndarray,
    others: np.ndarray,
    z: np.ndarray,
    y: np.ndarray,
    out: np.ndarray,
) -> None:
    """Store Σ weight (matrix + shift)^-1 z in `out`, for the tridiagonal matrix and four interleaved vectors `z`.

    The first vector uses the weights `first`, and the other three use `others`. `y` is working memory.
    """
    for slot in range(4 * order):
        store(out, slot, splat(0.0))
    for term in range(terms):
        # Substitute forwards through L, and divide by D.
        y0 = y1 = y2 = y3 = splat(0.0)
        lower = splat(0.0)
        for i in range(order):
            y0 = fma(lower, y0, load(z, 4 * i))
            y1 = fma(lower, y1, load(z, 4 * i + 1))
            y2 = fma(lower, y2, load(z, 4 * i + 2))
            y3 = fma(lower, y3, load(z, 4 * i + 3))
            inverse = load(factors, 2 * (term * order + i))
            lower = load(factors, 2 * (term * order + i) + 1)
            for v, value in enumerate((y0, y1, y2, y3)):
                store(y, 4 * i + v, value * inverse)

        # Substitute backwards through Lᵀ, and add the term to the sum.
        for i in range(order - 1, -1, -1):
            lower = load(factors, 2 * (term * order + i) + 1)
            y0 = fma(lower, y0, load(y, 4 * i))
            y1 = fma(lower, y1, load(y, 4 * i + 1))
            y2 = fma(lower, y2, load(y, 4 * i + 2))
            y3 = fma(lower, y3, load(y, 4 * i + 3))
            for v, value in enumerate((y0, y1, y2, y3)):
                weight = load(others if v else first, term)
                store(out, 4 * i + v, fma(weight, value, load(out, 4 * i + v)))


@kernel
def transform_lanes(
    scaled: Scaled,
    rule: Rule,
    points: np.ndarray,
    bounds: np.ndarray,
    sizes: np.ndarray,
    in_observation_space: bool,
    members: np.ndarray,
    work: Workspace,
) -> None:
    """Update in place the perturbations in `members` at each of the `points`.

    `bounds` and `sizes` are the results of `scale`. With `in_observation_space`, B is used in place of A, and the
    points must be sorted by `sizes`.
    """
    size = scaled.size
    a = work.a
    s = work.s
    factors = work.factors
    shifts = work.rule[0]
    weights = work.rule[1]
    damped = work.rule[2]  # -w / (1 + s)
    x = work.vectors[0]  # four vectors of perturbations
    z = work.vectors[1]  # the four vectors that A^-½ or its stand-in is applied to
    y = work.vectors[2]  # working memory
    out = work.vectors[3]  # what they become
    g = work.vectors[4]  # Sᵀδ, or δ
    shift = work.vectors[5]  # A^-½ Sᵀδ
    beside = work.vectors[6]  # the off-diagonal of the tridiagonal matrix
    lanes = np.zeros(WIDTH, np.int64)

    for group in range(groups(len(points))):
        used = min(WIDTH, len(points) - group * WIDTH)
        terms = choose(rule, points[group * WIDTH :], bounds, lanes, shifts, weights)
        whole = side_by_side(lanes)
        order = sizes[lanes[WIDTH - 1]] if in_observation_space else size
        stride = groups(order) * WIDTH + 1

        if in_observation_space:
            for term in range(terms):
                store(damped, term, -load(weights, term) / (load(shifts, term) + splat(1.0)))
            form_b(scaled, lanes, order, work, stride, g)
        else:
            form_a(scaled, lanes, used, work, stride, g)
        tridiagonalise(a, stride, order, beside, x, y)
        factor(a, stride, order, beside, shifts, terms, factors)

        for first in range(-1, members.shape[1], 4):  # vector -1 is the one that shifts the mean
            has_shift = first < 0
            read_vectors(members, lanes, whole, first, size, x if in_observation_space else z)
            if in_observation_space:  # z = S x
                for i in range(order):
                    for v, value in enumerate(dot4(s, i * size, 1, size, x)):
                        store(z, 4 * i + v, value)
            if has_shift:
                for i in range(order):
                    store(z, 4 * i, load(g, i))

            # Reflect into the basis in which the matrix is tridiagonal, solve there, and reflect back.
            for c in range(order - 1, 0, -1):
                reflect(a, stride, c, z)
            others = damped if in_observation_space else weights
            solve(factors, order, terms, weights if has_shift else others, others, z, y, out)
            for c in range(1, order):
                reflect(a, stride, c, out)

            if in_observation_space:  # x += Sᵀ out
                for member in range(size):
                    for v, value in enumerate(dot4(s, member, size, order, out)):
                        store(x, 4 * member + v, load(x, 4 * member + v) + value)
            new = x if in_observation_space else out
            if has_shift:
                for member in range(size):
                    store(shift, member, load(new, 4 * member))
            write_vectors(members, lanes, whole, first, size, new, dot4(shift, 0, 1, size, new))
