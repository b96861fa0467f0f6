"""Operations on the matrices of a batch of points, which have the shape (group, row, pitch, lane)."""

import numpy as np

from ...simd.jit import kernel
from ...simd.lanes import WIDTH, fma, groups, load, splat, store
from ...simd.tiles import transpose


@kernel
def set_identity(matrices: np.ndarray) -> None:
    """Set every point's matrix to the identity."""
    size = matrices.shape[1]
    pitch = matrices.shape[2]
    for row in range(len(matrices) * size):
        for column in range(pitch):
            store(matrices, row * pitch + column, splat(1.0 if column == row % size else 0.0))


@kernel
def to_increments(matrices: np.ndarray, factors: np.ndarray) -> None:
    """Turn each point's T into factor × T - I, which gives the members' increments from their perturbations."""
    size = matrices.shape[1]
    pitch = matrices.shape[2]
    for group in range(len(matrices)):
        factor = load(factors, group)
        inflated = False
        for lane in range(WIDTH):
            inflated |= factors[group * WIDTH + lane] != 1
        for row in range(size):
            at = (group * size + row) * pitch
            if inflated:
                for column in range(at, at + size):
                    store(matrices, column, load(matrices, column) * factor)
            store(matrices, at + row, load(matrices, at + row) - splat(1.0))


@kernel
def to_lanes(by_point: np.ndarray, matrices: np.ndarray) -> None:
    """Copy matrices from the shape (point, row, pitch - 1) to the shape (group, row, pitch, lane)."""
    size = by_point.shape[1]
    width = by_point.shape[2]
    for group in range(len(matrices)):
        for row in range(size):
            for column in range(0, width, WIDTH):
                at = (group * WIDTH * size + row) * width
                to = (group * size + row) * (width + 1)
                transpose(by_point, at + column, size * width, matrices, (to + column) * WIDTH, WIDTH)


@kernel
def from_lanes(matrices: np.ndarray, by_point: np.ndarray) -> None:
    """Copy matrices from the shape (group, row, pitch, lane) to the shape (point, row, pitch - 1)."""
    size = by_point.shape[1]
    width = by_point.shape[2]
    for group in range(len(matrices)):
        for row in range(size):
            for column in range(0, width, WIDTH):
                at = (group * size + row) * (width + 1)
                to = (group * WIDTH * size + row) * width
                transpose(matrices, (at + column) * WIDTH, WIDTH, by_point, to + column, size * width)


@kernel
def blend(nodes: np.ndarray, slots: np.ndarray, weights: np.ndarray, buffer: np.ndarray, matrices: np.ndarray) -> None:
    """Set each point's matrix to the weighted sum of the matrices at its corners.

    `nodes` has the shape (slot, row, pitch - 1). `slots` and `weights` have a row for each point and a column for each
    corner.
    """
    size = nodes.shape[1]
    width = nodes.shape[2]
    length = size * groups(width)
    for group in range(len(matrices)):
        for lane in range(WIDTH):
            point = group * WIDTH + lane
            first = True
            for corner in range(slots.shape[1]):
                if not weights[point, corner]:
                    continue
                weight = splat(weights[point, corner])
                at = slots[point, corner] * length
                for entry in range(length):
                    before = splat(0.0) if first else load(buffer, lane * length + entry)
                    store(buffer, lane * length + entry, fma(weight, load(nodes, at + entry), before))
                first = False

        # `buffer` holds the eight matrices one after another. Interleave them.
        for row in range(size):
            for column in range(0, width, WIDTH):
                to = (group * size + row) * (width + 1) + column
                transpose(buffer, row * width + column, size * width, matrices, to * WIDTH, WIDTH)
