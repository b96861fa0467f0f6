"""The EnSRF's steps at the grid's points, with sampling-error correction. Each field has gains of its own."""

import math
from functools import partial

import numpy as np

from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, Lanes, fma, groups, load, splat, sqrt, store
from ...simd.tiles import transpose
from .local import Local, padded
from .sampling_error import corrected
from .scratch import Scratch
from .serial_steps import GAIN, INNOVATION, SHRINK, list_rows

_FIELDS = 8
"""The fields that go through the observations together, so that the slow look-ups of their factors overlap."""
_SUMS = 4
_DOT, _SQUARES, _SHRINK, _SHIFT = range(_SUMS)
_MANY_FIELDS = 32
"""From so many on, lanes hold the fields of one point, and no step is taken for the sake of a neighbour alone."""


def take_corrected_steps(local: Local, correction: np.ndarray, perturbations: np.ndarray, scratch: Scratch) -> None:
    """Do what `take_steps` does, with the table `correction`."""
    size = local.fields["perturbations"].shape[1]
    y = padded(local.fields["perturbations"], scratch)
    update = partial(
        _update,
        index=local.index,
        weights=local.weights,
        y=y,
        lengths=_lengths(y, size),
        steps=np.array(local.fields["steps"]),
        correction=correction,
        size=size,
        table=scratch.lanes("weights", len(y)),
        x=scratch.lanes("steps", _FIELDS * y.shape[1]),
        sums=scratch.lanes("sums", _FIELDS * _SUMS),
    )
    _, fields, pitch, _ = perturbations.shape
    if fields < _MANY_FIELDS:
        update(local.starts, perturbations=perturbations, is_by_field=False)
        return

    by_field = scratch.lanes("by field", WIDTH, groups(fields), pitch)
    for group, by_point in enumerate(perturbations):
        starts = local.starts[group * WIDTH : (group + 1) * WIDTH + 1]
        _exchange(by_point, by_field, size, is_back=False)
        update(starts, perturbations=by_field[: len(starts) - 1], is_by_field=True)
        _exchange(by_point, by_field, size, is_back=True)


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
    for at in range(count * _SUMS):
        store(sums, at, splat(0.0))

    # Each pass over the members finishes one observation's step and begins the next.
    done = np.uint64(rows[0])
    for row in rows:
        coming = np.uint64(row)
        for field in range(count):
            at = field * _SUMS
            dot, squares = _advance(x, field * width, y[done], load(sums, at + _SHRINK), y[coming])
            store(sums, at + _DOT, dot)
            store(sums, at + _SQUARES, squares)

        weight = load(table, row) * splat(steps[coming, GAIN])
        for at in range(0, count * _SUMS, _SUMS):
            both = sqrt(load(sums, at + _SQUARES)) * splat(lengths[coming])
            gain = corrected(load(sums, at + _DOT), both, correction) * weight
            store(sums, at + _SHRINK, gain * splat(-steps[coming, SHRINK]))
            store(sums, at + _SHIFT, fma(gain, splat(steps[coming, INNOVATION]), load(sums, at + _SHIFT)))
        done = coming

    for field in range(count):
        _advance(x, field * width, y[done], load(sums, field * _SUMS + _SHRINK), y[done])


@helper
def _list_own_rows(index: np.ndarray, weights: np.ndarray, table: np.ndarray, listed: np.ndarray) -> int:
    """Do what `list_rows` does, for one point in all lanes."""
    for entry in range(len(index)):
        listed[entry] = index[entry]
        store(table, index[entry], splat(weights[entry]))
    return len(index)


@kernel
def _exchange(by_point: np.ndarray, by_field: np.ndarray, size: int, is_back: bool) -> None:
    """Copy eight points from the shape (field, pitch, point) to (point, group of fields, pitch, field), or back."""
    line = by_field.shape[2] * WIDTH
    point = by_field.shape[1] * line
    for group in range(by_field.shape[1]):
        first = min(group * WIDTH, len(by_point) - WIDTH)  # the last group overlaps the one before
        for at in range(0, size * WIDTH, WIDTH):
            if is_back:
                transpose(by_field, group * line + at, point, by_point, first * line + at, line)
            else:
                transpose(by_point, first * line + at, line, by_field, group * line + at, point)


@kernel
def _lengths(y: np.ndarray, size: int) -> np.ndarray:
    lengths = np.zeros(len(y))
    for row in range(len(y)):
        for member in range(size):
            lengths[row] += y[row, member] ** 2
        lengths[row] = math.sqrt(lengths[row])
    return lengths


@kernel
def _update(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
    lengths: np.ndarray,
    steps: np.ndarray,
    correction: np.ndarray,
    size: int,
    perturbations: np.ndarray,
    table: np.ndarray,
    x: np.ndarray,
    sums: np.ndarray,
    is_by_field: bool,
) -> None:
    """Update the perturbations of groups of points or, if `is_by_field`, of single points."""
    fields = perturbations.shape[1]
    pitch = perturbations.shape[2]
    width = y.shape[1]
    marks = np.zeros(len(y) // 64 + 1, np.uint64)
    listed = np.empty(len(y), np.int64)
    for group in range(len(perturbations)):
        if is_by_field:
            own = slice(starts[group], starts[group + 1])
            length = _list_own_rows(index[own], weights[own], table, listed)
        else:
            length = list_rows(starts, index, weights, group * WIDTH, table, marks, listed)
        if length == 0:
            continue

        for first in range(0, fields, _FIELDS):
            count = min(_FIELDS, fields - first)
            for field in range(count):
                at = (group * fields + first + field) * pitch
                for member in range(width):
                    store(x, field * width + member, load(perturbations, at + member) if member < size else splat(0.0))
            _take_steps(listed[:length], y, lengths, steps, table, correction, count, x, sums)
            for field in range(count):
                at = (group * fields + first + field) * pitch
                shift = load(sums, field * _SUMS + _SHIFT)
                for member in range(size):
                    store(perturbations, at + member, load(x, field * width + member) + shift)

        for row in listed[:length]:
            store(table, row, splat(0.0))
