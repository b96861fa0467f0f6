"""Apply the LETKF to vectors of perturbations without forming its matrix.

The vectors are done four at a time, interleaved in memory, to keep the processor's multipliers busy.
"""

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, splat, store
from .forming import Scaled, Workspace, form_a, form_b, side_by_side
from .quadrature import Rule, choose
from .tridiagonal import dot4, factor, reflect, tridiagonalise


@helper
def _solve(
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
        y0 = y1 = y2 = y3 = lower = splat(0.0)
        for i in range(order):
            y0 = fma(lower, y0, load(z, 4 * i))
            y1 = fma(lower, y1, load(z, 4 * i + 1))
            y2 = fma(lower, y2, load(z, 4 * i + 2))
            y3 = fma(lower, y3, load(z, 4 * i + 3))
            inverse = load(factors, 2 * (term * order + i))
            lower = load(factors, 2 * (term * order + i) + 1)
            for v, value in enumerate((y0, y1, y2, y3)):
                store(y, 4 * i + v, value * inverse)
        for i in range(order - 1, -1, -1):
            lower = load(factors, 2 * (term * order + i) + 1)
            y0 = fma(lower, y0, load(y, 4 * i))
            y1 = fma(lower, y1, load(y, 4 * i + 1))
            y2 = fma(lower, y2, load(y, 4 * i + 2))
            y3 = fma(lower, y3, load(y, 4 * i + 3))
            for v, value in enumerate((y0, y1, y2, y3)):
                store(out, 4 * i + v, fma(load(others if v else first, term), value, load(out, 4 * i + v)))


@helper
def _read_vectors(members: np.ndarray, lanes: np.ndarray, whole: bool, first: int, size: int, x: np.ndarray) -> None:
    """Copy four fields from `first` on into `x`, interleaved. Fields that do not exist are read as zero."""
    rows = members.shape[1]
    pitch = members.shape[2]
    for v in range(4):
        present = 0 <= first + v < rows
        if whole or not present:
            at = ((lanes[0] >> 3) * rows + first + v) * pitch
            for member in range(size):
                store(x, 4 * member + v, load(members, at + member) if present else splat(0.0))
            continue
        for lane in range(WIDTH):
            own = members[lanes[lane] >> 3, first + v]
            place = np.uint64(lanes[lane] & 7)
            for member in range(size):
                x[np.uint64(4 * member + v), lane] = own[np.uint64(member), place]


@helper
def _write_vectors(
    members: np.ndarray, lanes: np.ndarray, whole: bool, first: int, size: int, x: np.ndarray, shift: np.ndarray
) -> None:
    """Copy four interleaved fields from `x` back to `members`, adding to each its dot product with `shift`."""
    rows = members.shape[1]
    pitch = members.shape[2]
    dots = dot4(shift, 0, 1, size, x)
    for v in range(max(0, -first), min(4, rows - first)):
        at = ((lanes[0] >> 3) * rows + first + v) * pitch
        for member in range(size):
            value = load(x, 4 * member + v) + dots[v]
            if whole:
                store(members, at + member, value)
            else:
                store(x, 4 * member + v, value)
        for lane in range(0 if whole else WIDTH):
            if lane and lanes[lane] == lanes[lane - 1]:
                break
            own = members[lanes[lane] >> 3, first + v]
            place = np.uint64(lanes[lane] & 7)
            for member in range(size):
                own[np.uint64(member), place] = x[np.uint64(4 * member + v), lane]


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
    damped = work.rule[2]
    x = work.vectors[0]
    z = work.vectors[1]
    y = work.vectors[2]
    out = work.vectors[3]
    g = work.vectors[4]
    shift = work.vectors[5]
    beside = work.vectors[6]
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
            _read_vectors(members, lanes, whole, first, size, x if in_observation_space else z)
            for i in range(order if in_observation_space else 0):
                for v, value in enumerate(dot4(s, i * size, 1, size, x)):
                    store(z, 4 * i + v, value)
            for i in range(order if first < 0 else 0):
                store(z, 4 * i, load(g, i))
            for c in range(order - 1, 0, -1):
                reflect(a, stride, c, z)
            others = damped if in_observation_space else weights
            _solve(factors, order, terms, weights if first < 0 else others, others, z, y, out)
            for c in range(1, order):
                reflect(a, stride, c, out)
            for member in range(size if in_observation_space else 0):
                for v, value in enumerate(dot4(s, member, size, order, out)):
                    store(x, 4 * member + v, load(x, 4 * member + v) + value)
            new = x if in_observation_space else out
            for member in range(size if first < 0 else 0):
                store(shift, member, load(new, 4 * member))
            _write_vectors(members, lanes, whole, first, size, new, shift)
