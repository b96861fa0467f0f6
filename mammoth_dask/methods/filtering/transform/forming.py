"""Form the matrices SᵀS or SSᵀ of eight points from their local observations."""

import math
from typing import NamedTuple

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, fma, groups, load, splat, store, total, zeros
from ....simd.tiles import MANY_REGISTERS, product, transpose
from .quadrature import quadrature

CHUNK = 64
"""The number of observations that are added to A at a time, so that they stay in the cache."""

_ROWS = 8 if MANY_REGISTERS else 4
_add_wide = product(_ROWS, 2, scalars=True, adding=True)
_add_narrow = product(_ROWS, 1, scalars=True, adding=True)


class Scaled(NamedTuple):
    """The local observations of a batch of points. Point p has the entries `starts[p]:starts[p + 1]`.

    Entry e stands for one row of S and of δ: the row `index[e]` of `perturbations` and `innovations`, times `roots[e]`.
    The perturbations are padded with zeros to whole vectors.
    """

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    roots: np.ndarray
    perturbations: np.ndarray
    innovations: np.ndarray
    size: int


class Workspace(NamedTuple):
    """Working memory for eight points.

    `a` holds A or B, and `s` holds S or another matrix. `grams` has one matrix for each lane, before they are
    interleaved. `factors` holds the factorised tridiagonal matrices, `rule` each lane's shifts and weights, and
    `vectors` seven temporary vectors.
    """

    a: np.ndarray
    s: np.ndarray
    grams: np.ndarray
    factors: np.ndarray
    rule: np.ndarray
    vectors: np.ndarray


def new_workspace(size: int) -> Workspace:
    """Allocate the working memory for an ensemble of `size` members."""
    width = math.ceil(size / WIDTH) * WIDTH
    terms = quadrature().shifts.shape[1]
    gram_vectors = ((width + 1) * width // WIDTH) | 1  # odd, so that the lanes' matrices do not compete for cache lines
    return Workspace(
        a=zeros((width + 2) * (width + 1)),
        s=zeros((width + 2) * max(width + 1, CHUNK // WIDTH + 1)),
        grams=zeros(WIDTH, gram_vectors),
        factors=zeros(2 * terms * width),
        rule=zeros(3, terms),
        vectors=zeros(7, 4 * width + 1),
    )


@kernel
def scale(scaled: Scaled, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Overwrite the localisation weights in `scaled.roots` with the factors √(weight / (N - 1)) / error.

    Return, for each point, an upper bound on the eigenvalues of A and the number of rows of S that are not zero.
    """
    starts, index, roots, perturbations, _, size = scaled
    stride = groups(size)
    count = len(starts) - 1
    bounds = np.ones(count)
    sizes = np.zeros(count, np.int64)

    norms = np.empty(len(errors))
    precisions = np.empty(len(errors))
    for row in range(len(errors)):
        squares = splat(0.0)
        for group in range(row * stride, (row + 1) * stride):
            squares = fma(load(perturbations, group), load(perturbations, group), squares)
        norms[row] = total(squares)
        precisions[row] = 1 / (math.sqrt(size - 1) * errors[row]) if norms[row] > 0 else 0.0

    for entry in range(len(roots)):
        roots[entry] = math.sqrt(roots[entry])
    for point in range(count):
        bound = 1.0
        rows = 0
        for entry in range(np.uint64(starts[point]), np.uint64(starts[point + 1])):
            seen = np.uint64(index[entry])
            root = roots[entry] * precisions[seen]
            roots[entry] = root
            bound += root * root * norms[seen]
            if root > 0:
                rows += 1
        bounds[point] = bound
        sizes[point] = rows
    return bounds, sizes


@helper
def _gram(scaled: Scaled, point: int, s: np.ndarray, gram: np.ndarray) -> None:
    """Store the lower triangle of one point's SᵀS in `gram`, and Sᵀδ in the row after it. Lanes are members here."""
    stride = groups(scaled.size)
    width = stride * WIDTH
    entry = scaled.starts[point]
    stop = scaled.starts[point + 1]
    for i in range(width + 1):
        for group in range(min(i // WIDTH + 1, stride)):
            store(gram, i * stride + group, splat(0.0))

    while entry < stop:
        # Copy the next rows of S that are not zero into `s`, and add them to Sᵀδ.
        rows = 0
        while rows < CHUNK and entry < stop:
            root = scaled.roots[np.uint64(entry)]
            row = scaled.index[np.uint64(entry)]
            delta = splat(root * scaled.innovations[np.uint64(row)])
            for group in range(stride):
                values = splat(root) * load(scaled.perturbations, row * stride + group)
                store(s, rows * stride + group, values)
                store(gram, width * stride + group, fma(delta, values, load(gram, width * stride + group)))
            if root > 0:
                rows += 1
            entry += 1

        # Add them to SᵀS, tile by tile.
        for i in range(0, scaled.size, _ROWS):
            end = (i // WIDTH + 1) * WIDTH
            wide = end - end % (2 * WIDTH) if MANY_REGISTERS else 0
            for j in range(0, wide, 2 * WIDTH):
                _add_wide(gram, i * width + j, width, s, i, 1, width, s, j, width, rows)
            for j in range(wide, end, WIDTH):
                _add_narrow(gram, i * width + j, width, s, i, 1, width, s, j, width, rows)


@helper
def form_a(scaled: Scaled, lanes: np.ndarray, used: int, work: Workspace, stride: int, g: np.ndarray) -> None:
    """Store SᵀS in `work.a` and Sᵀδ in `g`, for the first `used` of the points in `lanes`."""
    width = groups(scaled.size) * WIDTH
    step = work.grams[0].size
    for lane in range(used):
        _gram(scaled, lanes[lane], work.s, work.grams[lane])
    for i in range(scaled.size):
        for j in range(0, i + 1, WIDTH):
            transpose(work.grams, i * width + j, step, work.a, (i * stride + j) * WIDTH, WIDTH)
    for j in range(0, width, WIDTH):
        transpose(work.grams, width * width + j, step, g, j * WIDTH, WIDTH)


@helper
def form_b(scaled: Scaled, lanes: np.ndarray, order: int, work: Workspace, stride: int, delta: np.ndarray) -> None:
    """Store S in `work.s`, SSᵀ in `work.a` and δ in `delta`, for the points in `lanes`.

    Rows are done in pairs, so an odd order also writes one row of padding.
    """
    a = work.a
    s = work.s
    size = scaled.size
    vectors = groups(scaled.size)
    width = vectors * WIDTH
    step = work.grams[0].size

    # Copy each point's rows of S, and then interleave the eight points.
    for lane in range(WIDTH):
        entry = scaled.starts[lanes[lane]]
        stop = scaled.starts[lanes[lane] + 1]
        for slot in range(order):
            while entry < stop and scaled.roots[entry] == 0:
                entry += 1
            if entry < stop:
                row = scaled.index[entry]
                root = scaled.roots[entry]
                entry += 1
            else:  # a row of zeros, as padding
                row = scaled.index[stop - 1]
                root = 0.0
            delta[slot, lane] = root * scaled.innovations[row]
            for group in range(vectors):
                values = splat(root) * load(scaled.perturbations, row * vectors + group)
                store(work.grams[lane], slot * vectors + group, values)
    for slot in range(order):
        for j in range(0, width, WIDTH):
            transpose(work.grams, slot * width + j, step, s, (slot * size + j) * WIDTH, WIDTH)

    # Multiply two rows by two rows at a time.
    for i in range(0, order, 2):
        for j in range(0, i + 1, 2):
            a00 = a01 = a10 = a11 = splat(0.0)
            for k in range(size):
                x0 = load(s, i * size + k)
                x1 = load(s, (i + 1) * size + k)
                y0 = load(s, j * size + k)
                y1 = load(s, (j + 1) * size + k)
                a00 = fma(x0, y0, a00)
                a01 = fma(x0, y1, a01)
                a10 = fma(x1, y0, a10)
                a11 = fma(x1, y1, a11)
            store(a, i * stride + j, a00)
            store(a, i * stride + j + 1, a01)
            store(a, (i + 1) * stride + j, a10)
            store(a, (i + 1) * stride + j + 1, a11)


@helper
def side_by_side(lanes: np.ndarray) -> bool:
    """Return whether the points in `lanes` are one whole group, in order, so that they can be copied as a vector."""
    whole = True
    for lane in range(WIDTH):
        whole &= lanes[lane] == lanes[0] // WIDTH * WIDTH + lane
    return whole
