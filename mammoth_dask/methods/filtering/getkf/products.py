"""Products of whole matrices. Each sum is taken in the order of its terms, so no other row or column changes a bit.

All arrays are C-contiguous, and the rows and columns of a result are padded to whole vectors.
"""

import numpy as np

from ....simd.jit import helper, kernel
from ....simd.lanes import WIDTH, groups, load, splat, store, store_at
from ....simd.tiles import MANY_REGISTERS, product, transpose

DEPTH = 64
"""The number of terms that are added at a time, so that their factors stay in the cache."""
FIELDS = 32
"""The number of fields that are modulated at a time."""

_ROWS = 8 if MANY_REGISTERS else 4
_add_wide = product(_ROWS, 2, scalars=True, adding=True)
_add_narrow = product(_ROWS, 1, scalars=True, adding=True)


@helper
def clear(values: np.ndarray, count: int) -> None:
    """Set the first `count` values, a whole number of vectors, to zero."""
    for group in range(count // WIDTH):
        store(values, group, splat(0.0))


@kernel
def add_product(
    c: np.ndarray, a: np.ndarray, a_row: int, a_step: int, b: np.ndarray, rows: int, depth: int, triangle: int
) -> None:
    """Add a @ b to the first `rows` of c. The entry (i, k) of `a` is at the flat index i × a_row + k × a_step.

    Of the first `triangle` columns, only the tiles that reach the lower triangle are done.
    """
    width = c.shape[1]
    b_row = b.shape[1]
    for first in range(0, depth, DEPTH):
        terms = min(DEPTH, depth - first)
        for j in range(0, width, 2 * WIDTH):
            is_wide = j + 2 * WIDTH <= width
            top = j if j + 2 * WIDTH <= triangle else 0
            for i in range(top, rows, _ROWS):
                a_at = i * a_row + first * a_step
                b_at = first * b_row + j
                if is_wide:
                    _add_wide(c, i * width + j, width, a, a_at, a_row, a_step, b, b_at, b_row, terms)
                else:
                    _add_narrow(c, i * width + j, width, a, a_at, a_row, a_step, b, b_at, b_row, terms)


@kernel
def add_increments(perturbations: np.ndarray, modes: np.ndarray, weights: np.ndarray, size: int) -> None:
    """Add to each point's perturbations the product of their modulated ones and its weights.

    `perturbations` has the shape (group, field, pitch, lane), `modes` (field, mode), and `weights` (point, modulated
    member, padded member). Only a few fields of one point are ever modulated at once.
    """
    fields, count = modes.shape
    pitch = perturbations.shape[2]
    vectors = groups(size)
    width = vectors * WIDTH
    by_point = np.zeros((WIDTH, FIELDS, width))
    modulated = np.zeros((FIELDS, weights.shape[1] + WIDTH))
    line = modulated.shape[1]

    for group in range(len(perturbations)):
        for first in range(0, fields, FIELDS):
            rows = min(FIELDS, fields - first)
            for row in range(rows):
                at = (group * fields + first + row) * pitch
                for j in range(0, width, WIDTH):
                    transpose(perturbations, (at + j) * WIDTH, WIDTH, by_point, row * width + j, FIELDS * width)

            for lane in range(min(WIDTH, len(weights) - group * WIDTH)):
                own = by_point[lane]
                for row in range(rows):
                    for mode in range(count):  # each mode overwrites the padding of the one before
                        factor = splat(modes[first + row, mode])
                        for vector in range(vectors):
                            values = factor * load(own, row * vectors + vector)
                            store_at(modulated, row * line + mode * size + vector * WIDTH, values)
                add_product(
                    own, modulated, line, np.int64(1), weights[group * WIDTH + lane], rows, count * size, np.int64(0)
                )

            for row in range(rows):
                at = (group * fields + first + row) * pitch
                for j in range(0, width, WIDTH):
                    transpose(by_point, row * width + j, FIELDS * width, perturbations, (at + j) * WIDTH, WIDTH)
