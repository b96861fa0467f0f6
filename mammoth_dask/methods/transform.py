"""The LETKF's arithmetic, with no eigendecomposition, for eight points side by side.

With S the scaled perturbations of the local observations, δ their scaled innovations and A = I + SᵀS, a vector of
perturbations x becomes (A^-½ x)·(A^-½ Sᵀδ) + A^-½ x. A is reduced to tridiagonal form, where A^-½ is a short sum
Σ w (A + s)^-1 (Hale, Higham and Trefethen 2008). With few observations the smaller B = I + SSᵀ is reduced instead:

    A^-½ x = x - Sᵀ Σ w / (1 + s) (B + s)^-1 S x        A^-½ Sᵀδ = Sᵀ B^-½ δ

A lane with fewer observations or terms than its neighbours is padded with zeros, which change no bit. Vectors go
through four at a time, interleaved, which keeps the multipliers busy.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ellipj, ellipkm1

from ..geometry.jit import helper, kernel
from ..geometry.lanes import WIDTH, Lanes, copysign, fma, groups, load, splat, sqrt, store, total, where_at_most, zeros
from ..geometry.tiles import MANY_REGISTERS, product, transpose

OCTAVES = 24
"""Rules reach a bound of 2**24 on A's eigenvalues. Beyond it, forming A can lose more than 1e-9."""
CHUNK = 64
"""Observations added to A at a time, so that they stay in cache."""

_ROWS = 8 if MANY_REGISTERS else 4
_add_wide = product(_ROWS, 2, scalars=True, adding=True)
_add_narrow = product(_ROWS, 1, scalars=True, adding=True)


class Scaled(NamedTuple):
    """The observations of a batch of points. Entry e is a row of S and of δ: row `index[e]` times `roots[e]`.

    The perturbations are padded with zeros to whole vectors.
    """

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    roots: np.ndarray
    perturbations: np.ndarray
    innovations: np.ndarray
    size: int


class Room(NamedTuple):
    """Working memory. `a` and `s` hold a matrix each, `grams` one for each lane, and the others some vectors."""

    a: np.ndarray
    s: np.ndarray
    grams: np.ndarray
    factors: np.ndarray
    rule: np.ndarray
    vectors: np.ndarray


class Rule(NamedTuple):
    """Row `k` gives x^-½ to 1e-14 on [1, 2**(k + 1)]."""

    terms: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray


@cache
def quadrature() -> Rule:
    terms = np.array([math.ceil(5 + 3.9 * math.log10(2 ** (octave + 1))) for octave in range(OCTAVES)])
    shifts, weights = np.zeros((2, OCTAVES, terms.max()))
    for octave, count in enumerate(terms):
        ratio = 2.0 ** -(octave + 1)
        period = ellipkm1(ratio)
        sn, cn, dn, _ = ellipj((np.arange((count + 1) // 2) + 0.5) * period / count, 1 - ratio)
        # cn loses digits towards the end of the period, so the second half is the first one's mirror image.
        lower = (sn / cn) ** 2, dn / cn**2
        upper = (cn / sn) ** 2 / ratio, dn / sn**2 / math.sqrt(ratio)
        shifts[octave, :count], weights[octave, :count] = (
            np.r_[a[: count // 2], b[::-1]] for a, b in zip(lower, upper)
        )
        weights[octave] *= 2 * period / (math.pi * count)
    return Rule(terms, shifts, weights)


def room_for(size: int) -> Room:
    width, terms = -(-size // WIDTH) * WIDTH, quadrature().shifts.shape[1]
    matrices = zeros((width + 2) * (width + 1)), zeros((width + 2) * max(width, CHUNK // WIDTH + 1))
    grams = zeros(WIDTH, (width + 1) * width // WIDTH | 1)
    return Room(*matrices, grams, zeros(2 * terms * width), zeros(3, terms), zeros(7, 4 * width + 1))


@kernel
def scale(scaled: Scaled, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Turn `roots` from weights into roots. Return for each point a bound on A's eigenvalues, and the rows of S."""
    starts, index, roots, perturbations, _, size = scaled
    stride, count = groups(size), len(starts) - 1
    bounds, sizes, norms = np.ones(count), np.zeros(count, np.int64), np.empty(len(errors))
    for row in range(len(errors)):
        squares = splat(0.0)
        for group in range(row * stride, (row + 1) * stride):
            squares = fma(load(perturbations, group), load(perturbations, group), squares)
        norms[row] = total(squares)
    precisions = np.where(norms > 0, 1 / (math.sqrt(size - 1) * errors), 0.0)
    for entry in range(len(roots)):
        roots[entry] = math.sqrt(roots[entry])
    for point in range(count):
        bound, rows = 1.0, 0
        for entry in range(np.uint64(starts[point]), np.uint64(starts[point + 1])):
            seen = np.uint64(index[entry])
            root = roots[entry] = roots[entry] * precisions[seen]
            bound, rows = bound + root * root * norms[seen], rows + (root > 0)
        bounds[point], sizes[point] = bound, rows
    return bounds, sizes


@helper
def _clear(array: np.ndarray, count: int) -> None:
    for slot in range(count):
        store(array, slot, splat(0.0))


@helper
def _gram(scaled: Scaled, point: int, s: np.ndarray, gram: np.ndarray) -> None:
    """The lower triangle of SᵀS for one point, with vectors along the members, and in one more row Sᵀδ."""
    stride = groups(scaled.size)
    width, entry, stop = stride * WIDTH, scaled.starts[point], scaled.starts[point + 1]
    for i in range(width + 1):
        for group in range(min(i // WIDTH + 1, stride)):
            store(gram, i * stride + group, splat(0.0))
    while entry < stop:
        rows = 0
        while rows < CHUNK and entry < stop:
            root, row = scaled.roots[np.uint64(entry)], scaled.index[np.uint64(entry)]
            delta = splat(root * scaled.innovations[np.uint64(row)])
            for group in range(stride):
                values = splat(root) * load(scaled.perturbations, row * stride + group)
                store(s, rows * stride + group, values)
                store(gram, width * stride + group, fma(delta, values, load(gram, width * stride + group)))
            rows, entry = rows + (root > 0), entry + 1
        for i in range(0, scaled.size, _ROWS):
            end = (i // WIDTH + 1) * WIDTH
            wide = end - end % (2 * WIDTH) if MANY_REGISTERS else 0
            for j in range(0, wide, 2 * WIDTH):
                _add_wide(gram, i * width + j, width, s, i, 1, width, s, j, width, rows)
            for j in range(wide, end, WIDTH):
                _add_narrow(gram, i * width + j, width, s, i, 1, width, s, j, width, rows)


@helper
def _form_a(scaled: Scaled, lanes: np.ndarray, used: int, room: Room, stride: int, g: np.ndarray) -> None:
    """SᵀS in `a` and Sᵀδ in `g`, for eight points."""
    width, step = groups(scaled.size) * WIDTH, room.grams[0].size
    for lane in range(used):
        _gram(scaled, lanes[lane], room.s, room.grams[lane])
    for i in range(scaled.size):
        for j in range(0, i + 1, WIDTH):
            transpose(room.grams, i * width + j, step, room.a, (i * stride + j) * WIDTH, WIDTH)
    for j in range(0, width, WIDTH):
        transpose(room.grams, width * width + j, step, g, j * WIDTH, WIDTH)


@helper
def _form_b(scaled: Scaled, lanes: np.ndarray, order: int, room: Room, stride: int, delta: np.ndarray) -> None:
    """S in `s`, SSᵀ in `a` and δ in `delta`, for eight points. An odd order spills into padding."""
    a, s, size, vectors = room.a, room.s, scaled.size, groups(scaled.size)
    width, step = vectors * WIDTH, room.grams[0].size
    for lane in range(WIDTH):
        entry, stop = scaled.starts[lanes[lane]], scaled.starts[lanes[lane] + 1]
        for slot in range(order):
            while entry < stop and scaled.roots[entry] == 0:
                entry += 1
            row, root = (scaled.index[entry], scaled.roots[entry]) if entry < stop else (scaled.index[stop - 1], 0.0)
            entry += entry < stop
            delta[slot, lane] = root * scaled.innovations[row]
            for group in range(vectors):
                values = splat(root) * load(scaled.perturbations, row * vectors + group)
                store(room.grams[lane], slot * vectors + group, values)
    for slot in range(order):
        for j in range(0, width, WIDTH):
            transpose(room.grams, slot * width + j, step, s, (slot * size + j) * WIDTH, WIDTH)
    for i in range(0, order, 2):
        for j in range(0, i + 1, 2):
            a00 = a01 = a10 = a11 = splat(0.0)
            for k in range(size):
                x0, x1 = load(s, i * size + k), load(s, (i + 1) * size + k)
                y0, y1 = load(s, j * size + k), load(s, (j + 1) * size + k)
                a00, a01, a10, a11 = fma(x0, y0, a00), fma(x0, y1, a01), fma(x1, y0, a10), fma(x1, y1, a11)
            store(a, i * stride + j, a00)
            store(a, i * stride + j + 1, a01)
            store(a, (i + 1) * stride + j, a10)
            store(a, (i + 1) * stride + j + 1, a11)


@helper
def _updated(a: np.ndarray, at: int, ui: Lanes, pi: Lanes, uj: Lanes, pj: Lanes) -> Lanes:
    """One entry of A += upᵀ + puᵀ."""
    value = fma(ui, pj, fma(pi, uj, load(a, at)))
    store(a, at, value)
    return value


@helper
def _tridiagonalise(a: np.ndarray, stride: int, order: int, beside: np.ndarray, p: np.ndarray, q: np.ndarray) -> None:
    """Leaves the diagonal in place, the off-diagonal in `beside`, and in row c the v of the reflection I - vvᵀ.

    One pass over the matrix finishes the last reflection, whose vectors are u and p, and begins the next: q = Av.
    """
    zero = splat(0.0)
    for j in range(order):
        store(p, j, zero)
        store(a, order * stride + j, zero)
    for c in range(order - 1, -1, -1):
        u, v, squares = (c + 1) * stride, c * stride, zero
        uc, pc = load(a, u + c), load(p, c)
        for j in range(c):
            value = _updated(a, v + j, uc, pc, load(a, u + j), load(p, j))
            squares = fma(value, value, squares)
        _updated(a, v + c, uc, pc, uc, pc)
        if c == 0:
            break
        last = load(a, v + c - 1)
        alpha = -copysign(sqrt(squares), last)
        half = squares - alpha * last
        store(beside, c - 1, alpha)
        store(a, v + c - 1, last - alpha)
        unit = where_at_most(half, splat(1e-280), zero, splat(1.0) / sqrt(half))
        for j in range(c):
            store(a, v + j, load(a, v + j) * unit)
        if c % 2:
            store(q, 0, _updated(a, 0, load(a, u), load(p, 0), load(a, u), load(p, 0)) * load(a, v))
        for i in range(c % 2, c, 2):
            u0, p0, v0 = load(a, u + i), load(p, i), load(a, v + i)
            u1, p1, v1 = load(a, u + i + 1), load(p, i + 1), load(a, v + i + 1)
            dot0, dot1, at = zero, zero, i * stride
            for j in range(i):
                uj, pj, vj = load(a, u + j), load(p, j), load(a, v + j)
                a0, a1 = _updated(a, at + j, u0, p0, uj, pj), _updated(a, at + stride + j, u1, p1, uj, pj)
                dot0, dot1 = fma(a0, vj, dot0), fma(a1, vj, dot1)
                store(q, j, fma(a1, v1, fma(a0, v0, load(q, j))))
            between = _updated(a, at + stride + i, u1, p1, u0, p0)
            store(q, i, fma(between, v1, fma(_updated(a, at + i, u0, p0, u0, p0), v0, dot0)))
            store(q, i + 1, fma(between, v0, fma(_updated(a, at + stride + i + 1, u1, p1, u1, p1), v1, dot1)))
        dot = zero
        for j in range(c):
            dot = fma(load(q, j), load(a, v + j), dot)
        for j in range(c):
            store(p, j, fma(dot * splat(0.5), load(a, v + j), -load(q, j)))


@helper
def _factor(
    a: np.ndarray, stride: int, order: int, beside: np.ndarray, shifts: np.ndarray, terms: int, factors: np.ndarray
) -> None:
    """LDLᵀ of each shifted tridiagonal matrix: for each term and row, 1/D and then minus L."""
    for i in range(order):
        diagonal, before = load(a, i * stride + i) + splat(1.0), load(beside, i - 1) if i else splat(0.0)
        after = load(beside, i) if i < order - 1 else splat(0.0)
        for term in range(terms):
            at = 2 * (term * order + i)
            inverse = splat(1.0) / fma(
                before, load(factors, at - 1) if i else splat(0.0), diagonal + load(shifts, term)
            )
            store(factors, at, inverse)
            store(factors, at + 1, -after * inverse)


@helper
def _dot4(m: np.ndarray, start: int, step: int, count: int, z: np.ndarray):  # type: ignore[no-untyped-def]
    d0 = d1 = d2 = d3 = splat(0.0)
    for j in range(count):
        x = load(m, start + j * step)
        d0, d1 = fma(x, load(z, 4 * j), d0), fma(x, load(z, 4 * j + 1), d1)
        d2, d3 = fma(x, load(z, 4 * j + 2), d2), fma(x, load(z, 4 * j + 3), d3)
    return d0, d1, d2, d3


@helper
def _reflect(a: np.ndarray, stride: int, c: int, z: np.ndarray) -> None:
    dots = _dot4(a, c * stride, 1, c, z)
    for j in range(c):
        u = -load(a, c * stride + j)
        for v in range(4):
            store(z, 4 * j + v, fma(u, dots[v], load(z, 4 * j + v)))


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
    """out = Σ weight (T + shift)^-1 z, with the weights `first` for the first vector."""
    _clear(out, 4 * order)
    for term in range(terms):
        y0 = y1 = y2 = y3 = lower = splat(0.0)
        for i in range(order):
            y0, y1 = fma(lower, y0, load(z, 4 * i)), fma(lower, y1, load(z, 4 * i + 1))
            y2, y3 = fma(lower, y2, load(z, 4 * i + 2)), fma(lower, y3, load(z, 4 * i + 3))
            inverse, lower = load(factors, 2 * (term * order + i)), load(factors, 2 * (term * order + i) + 1)
            for v, value in enumerate((y0, y1, y2, y3)):
                store(y, 4 * i + v, value * inverse)
        for i in range(order - 1, -1, -1):
            lower = load(factors, 2 * (term * order + i) + 1)
            y0, y1 = fma(lower, y0, load(y, 4 * i)), fma(lower, y1, load(y, 4 * i + 1))
            y2, y3 = fma(lower, y2, load(y, 4 * i + 2)), fma(lower, y3, load(y, 4 * i + 3))
            for v, value in enumerate((y0, y1, y2, y3)):
                store(out, 4 * i + v, fma(load(others if v else first, term), value, load(out, 4 * i + v)))


@helper
def _read_vectors(members: np.ndarray, lanes: np.ndarray, whole: bool, first: int, size: int, x: np.ndarray) -> None:
    """Four vectors of perturbations, interleaved. Those before the first and after the last are zero."""
    rows, pitch = members.shape[1], members.shape[2]
    for v in range(4):
        present = 0 <= first + v < rows
        if whole or not present:
            at = ((lanes[0] >> 3) * rows + first + v) * pitch
            for member in range(size):
                store(x, 4 * member + v, load(members, at + member) if present else splat(0.0))
            continue
        for lane in range(WIDTH):
            own, place = members[lanes[lane] >> 3, first + v], np.uint64(lanes[lane] & 7)
            for member in range(size):
                x[np.uint64(4 * member + v), lane] = own[np.uint64(member), place]


@helper
def _write_vectors(
    members: np.ndarray, lanes: np.ndarray, whole: bool, first: int, size: int, x: np.ndarray, shift: np.ndarray
) -> None:
    rows, pitch = members.shape[1], members.shape[2]
    dots = _dot4(shift, 0, 1, size, x)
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
            own, place = members[lanes[lane] >> 3, first + v], np.uint64(lanes[lane] & 7)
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
    room: Room,
) -> None:
    """Update the perturbations `members` at `points`, which in observation space are sorted by their rows of S."""
    size, a, s, factors = scaled.size, room.a, room.s, room.factors
    shifts, weights, damped = room.rule[0], room.rule[1], room.rule[2]
    x, z, y, out = room.vectors[0], room.vectors[1], room.vectors[2], room.vectors[3]
    g, shift, beside = room.vectors[4], room.vectors[5], room.vectors[6]
    lanes = np.zeros(WIDTH, np.int64)
    for group in range(groups(len(points))):
        used, terms, whole = min(WIDTH, len(points) - group * WIDTH), 0, True
        for lane in range(WIDTH):
            point = lanes[lane] = points[group * WIDTH + min(lane, used - 1)]
            octave = min(int(math.log2(bounds[point])), OCTAVES - 1)
            terms, whole = max(terms, rule.terms[octave]), whole & (point == lanes[0] // WIDTH * WIDTH + lane)
            for term in range(len(shifts)):
                shifts[term, lane], weights[term, lane] = rule.shifts[octave, term], rule.weights[octave, term]
        order = sizes[lanes[WIDTH - 1]] if in_observation_space else size
        stride = groups(order) * WIDTH + 1
        if in_observation_space:
            for term in range(terms):
                store(damped, term, -load(weights, term) / (load(shifts, term) + splat(1.0)))
            _form_b(scaled, lanes, order, room, stride, g)
        else:
            _form_a(scaled, lanes, used, room, stride, g)
        _tridiagonalise(a, stride, order, beside, x, y)
        _factor(a, stride, order, beside, shifts, terms, factors)

        for first in range(-1, members.shape[1], 4):  # vector -1 is the one that shifts the mean
            _read_vectors(members, lanes, whole, first, size, x if in_observation_space else z)
            for i in range(order if in_observation_space else 0):
                for v, value in enumerate(_dot4(s, i * size, 1, size, x)):
                    store(z, 4 * i + v, value)
            for i in range(order if first < 0 else 0):
                store(z, 4 * i, load(g, i))
            for c in range(order - 1, 0, -1):
                _reflect(a, stride, c, z)
            others = damped if in_observation_space else weights
            _solve(factors, order, terms, weights if first < 0 else others, others, z, y, out)
            for c in range(1, order):
                _reflect(a, stride, c, out)
            for member in range(size if in_observation_space else 0):
                for v, value in enumerate(_dot4(s, member, size, order, out)):
                    store(x, 4 * member + v, load(x, 4 * member + v) + value)
            new = x if in_observation_space else out
            for member in range(size if first < 0 else 0):
                store(shift, member, load(new, 4 * member))
            _write_vectors(members, lanes, whole, first, size, new, shift)
