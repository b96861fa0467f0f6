"""The EnSRF's arithmetic. An observation's step is its prior's perturbations y, and three numbers.

With g = weight × gain × (x · y), it moves the mean by g × innovation, and the perturbations x by -g × shrink × y.
"""

import math

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, Lanes, fma, load, splat, store, total
from .sampling_error import corrected
from .transform.precise import dot_of_rows

GAIN, SHRINK, INNOVATION = range(3)


@kernel
def assimilate(
    first: int,
    spans: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    errors: np.ndarray,
    size: int,
    y: np.ndarray,
    steps: np.ndarray,
    correction: np.ndarray,
) -> None:
    """Assimilate the rows from `first` on. Each takes the steps of the earlier ones near it, and makes its own.

    Each row of `spans` holds a range of `index` and `weights`, which list the rows near that one in input order.
    `correction` is the table of sampling-error correction, or is empty.
    """
    stride = y.shape[1] // WIDTH
    for row in range(first, first + len(spans)):
        for entry in range(spans[row - first, 0], spans[row - first, 1]):
            other = index[entry]
            if other >= row:
                break
            dot = dot_of_rows(y, row, other)
            if len(correction):
                lengths = math.sqrt(dot_of_rows(y, row, row)) * math.sqrt(dot_of_rows(y, other, other))
                dot = total(corrected(splat(dot), splat(lengths), correction)) / WIDTH
            gain = dot * (weights[entry] * steps[other, GAIN])
            shrink = splat(-gain * steps[other, SHRINK])
            for group in range(stride):
                at = row * stride + group
                store(y, at, fma(shrink, load(y, other * stride + group), load(y, at)))
            steps[row, INNOVATION] -= gain * steps[other, INNOVATION]

        variance = 0.0
        for member in range(size):
            variance += y[row, member] ** 2 / (size - 1)
        expected = variance + errors[row] ** 2
        if variance > 0 and expected < math.inf:
            steps[row, GAIN] = 1 / ((size - 1) * expected)
            steps[row, SHRINK] = 1 / (1 + errors[row] / math.sqrt(expected))


@helper
def _advance(x: np.ndarray, y: np.ndarray, done: int, shrink: Lanes, coming: int) -> Lanes:
    """Add `shrink` times one row of y to x, and return the product of x with another row, all in one pass."""
    d0 = d1 = d2 = d3 = splat(0.0)
    old = y[np.uint64(done)]
    new = y[np.uint64(coming)]
    for at in range(np.uint64(0), np.uint64(len(old)), np.uint64(4)):
        a = at + np.uint64(1)
        b = at + np.uint64(2)
        c = at + np.uint64(3)
        x0 = fma(shrink, splat(old[at]), load(x, np.int64(at)))
        x1 = fma(shrink, splat(old[a]), load(x, np.int64(a)))
        store(x, np.int64(at), x0)
        store(x, np.int64(a), x1)
        d0 = fma(x0, splat(new[at]), d0)
        d1 = fma(x1, splat(new[a]), d1)
        x2 = fma(shrink, splat(old[b]), load(x, np.int64(b)))
        x3 = fma(shrink, splat(old[c]), load(x, np.int64(c)))
        store(x, np.int64(b), x2)
        store(x, np.int64(c), x3)
        d2 = fma(x2, splat(new[b]), d2)
        d3 = fma(x3, splat(new[c]), d3)
    return (d0 + d1) + (d2 + d3)


@helper
def list_rows(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    first: int,
    table: np.ndarray,
    marks: np.ndarray,
    listed: np.ndarray,
) -> int:
    """List the rows of eight points in order, put their weights into `table`, and return how many there are.

    `marks` has a bit for each row, by which they are sorted. It comes as zeros, and is left so.
    """
    for lane in range(min(WIDTH, len(starts) - 1 - first)):
        point = first + lane
        for entry in range(np.uint64(starts[point]), np.uint64(starts[point + 1])):
            row = np.uint64(index[entry])
            table[row, np.uint64(lane)] = weights[entry]
            marks[row >> np.uint64(6)] |= np.uint64(1) << (row & np.uint64(63))

    length = 0
    for word in range(len(marks)):
        bits = marks[word]
        marks[word] = 0
        while bits:
            listed[length] = 64 * word + np.int64(trailing_zeros(bits))
            length += 1
            bits &= bits - np.uint64(1)  # clear the lowest bit
    return length


@kernel
def take_steps(
    starts: np.ndarray,
    index: np.ndarray,
    weights: np.ndarray,
    y: np.ndarray,
    steps: np.ndarray,
    size: int,
    perturbations: np.ndarray,
    table: np.ndarray,
    x: np.ndarray,
) -> None:
    """Update the `perturbations` of some points in place, by the steps of the observations that cover them.

    Eight points go through all of their observations together, since a weight of zero changes no bit. `table` has a
    vector of zeros for each observation, and is left so. `x` is working memory for one field.
    """
    fields = perturbations.shape[1]
    pitch = perturbations.shape[2]
    marks = np.zeros(len(y) // 64 + 1, np.uint64)
    listed = np.empty(len(y), np.int64)
    for group in range(len(perturbations)):
        length = list_rows(starts, index, weights, group * WIDTH, table, marks, listed)
        if length == 0:
            continue

        for field in range(fields):
            at = (group * fields + field) * pitch
            for member in range(len(x)):
                store(x, member, load(perturbations, at + member) if member < size else splat(0.0))

            # Each pass over the members finishes one observation's step and begins the next.
            done = listed[0]
            shrink = splat(0.0)
            shift = splat(0.0)
            for coming in listed[:length]:
                step = steps[np.uint64(coming)]
                dot = _advance(x, y, done, shrink, coming)
                gain = dot * (load(table, coming) * splat(step[GAIN]))
                done = coming
                shrink = gain * splat(-step[SHRINK])
                shift = fma(gain, splat(step[INNOVATION]), shift)
            _advance(x, y, done, shrink, done)

            for member in range(size):
                store(perturbations, at + member, load(x, member) + shift)

        for coming in listed[:length]:
            store(table, coming, splat(0.0))
