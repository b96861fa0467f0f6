"""The EnSRF's steps at the grid's points, with sampling-error correction. Each field has gains of its own."""

import math

import numpy as np

from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, Lanes, fma, load, splat, sqrt, store
from .sampling_error import corrected
from .serial_steps import GAIN, INNOVATION, SHRINK, list_rows

FIELDS = 8
"""The fields that go through the observations together, so that one's pass overlaps the look-up of another's factor."""
SUMS = 4
_DOT, _SQUARES, _SHRINK, _SHIFT = range(SUMS)


@helper
def _advance(x: np.ndarray, first: int, old: np.ndarray, shrink: Lanes, new: np.ndarray) -> tuple[Lanes, Lanes]:
    """Add `shrink` times `old` to the field at `x[first]`. Return its products with `new` and with itself."""
    d0 = d1 = d2 = d3 = splat(0.0)
    s0 = s1 = s2 = s3 = splat(0.0)
    for member in range(0, len(old), 4):
        at = first + member
        x0 = fma(shrink, splat(old[np.uint64(member)]), load(x, at))
        x1 = fma(shrink, splat(old[np.uint64(member + 1)]), load(x, at + 1))
        x2 = fma(shrink, splat(old[np.uint64(member + 2)]), load(x, at + 2))
        x3 = fma(shrink, splat(old[np.uint64(member + 3)]), load(x, at + 3))
        for offset, value in enumerate((x0, x1, x2, x3)):
            store(x, at + offset, value)
        d0 = fma(x0, splat(new[np.uint64(member)]), d0)
        d1 = fma(x1, splat(new[np.uint64(member + 1)]), d1)
        d2 = fma(x2, splat(new[np.uint64(member + 2)]), d2)
        d3 = fma(x3, splat(new[np.uint64(member + 3)]), d3)
        s0 = fma(x0, x0, s0)
        s1 = fma(x1, x1, s1)
        s2 = fma(x2, x2, s2)
        s3 = fma(x3, x3, s3)
    return (d0 + d1) + (d2 + d3), (s0 + s1) + (s2 + s3)


@helper
def _take_steps(
    rows: np.ndarray,
    y: np.ndarray,
    lengths: np.ndarray,
    steps: np.ndarray,
    table: np.ndarray,
    correction: np.ndarray,
    count: int,
    x: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Take `count` fields in `x` through the steps of `rows`. What shifts each one's mean is left in `sums`."""
    width = y.shape[1]
    for at in range(count * SUMS):
        store(sums, at, splat(0.0))

    # Each pass over the members finishes one observation's step and begins the next.
    done = np.uint64(rows[0])
    for row in rows:
        coming = np.uint64(row)
        for field in range(count):
            at = field * SUMS
            dot, squares = _advance(x, field * width, y[done], load(sums, at + _SHRINK), y[coming])
            store(sums, at + _DOT, dot)
            store(sums, at + _SQUARES, squares)

        weight = load(table, row) * splat(steps[coming, GAIN])
        for at in range(0, count * SUMS, SUMS):
            both = sqrt(load(sums, at + _SQUARES)) * splat(lengths[coming])
            gain = corrected(load(sums, at + _DOT), both, correction) * weight
            store(sums, at + _SHRINK, gain * splat(-steps[coming, SHRINK]))
            store(sums, at + _SHIFT, fma(gain, splat(steps[coming, INNOVATION]), load(sums, at + _SHIFT)))
        done = coming

    for field in range(count):
        _advance(x, field * width, y[done], load(sums, field * SUMS + _SHRINK), y[done])


@kernel
def take_corrected_steps(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
    steps: np.ndarray,
    correction: np.ndarray,
    size: int,
    perturbations: np.ndarray,
    table: np.ndarray,
    x: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Do what `take_steps` does, with the table `correction`. `x` and `sums` are working memory for `FIELDS` fields."""
    fields = perturbations.shape[1]
    pitch = perturbations.shape[2]
    width = y.shape[1]
    marks = np.zeros(len(y) // 64 + 1, np.uint64)
    listed = np.empty(len(y), np.int64)
    lengths = np.zeros(len(y))
    for row in range(len(y)):
        for member in range(size):
            lengths[row] += y[row, member] ** 2
        lengths[row] = math.sqrt(lengths[row])

    for group in range(len(perturbations)):
        length = list_rows(starts, index, weights, group * WIDTH, table, marks, listed)
        if length == 0:
            continue

        for first in range(0, fields, FIELDS):
            count = min(FIELDS, fields - first)
            for field in range(count):
                at = (group * fields + first + field) * pitch
                for member in range(width):
                    store(x, field * width + member, load(perturbations, at + member) if member < size else splat(0.0))
            _take_steps(listed[:length], y, lengths, steps, table, correction, count, x, sums)
            for field in range(count):
                at = (group * fields + first + field) * pitch
                shift = load(sums, field * SUMS + _SHIFT)
                for member in range(size):
                    store(perturbations, at + member, load(x, field * width + member) + shift)

        for row in listed[:length]:
            store(table, row, splat(0.0))
