"""The matrices of a batch of points. Eight lie side by side, in the shape (group, row, pitch, lane)."""

import numpy as np

from ...geometry.jit import kernel
from ...geometry.lanes import WIDTH, fma, groups, load, splat, store
from ...geometry.tiles import transpose


@kernel
def set_identity(matrices: np.ndarray) -> None:
    size, pitch = matrices.shape[1], matrices.shape[2]
    for row in range(len(matrices) * size):
        for column in range(pitch):
            store(matrices, row * pitch + column, splat(1.0 if column == row % size else 0.0))


@kernel
def to_increments(matrices: np.ndarray, factors: np.ndarray) -> None:
    """Turn each point's T into factor × T - I, which gives the members' increments from their perturbations."""
    size, pitch = matrices.shape[1], matrices.shape[2]
    for group in range(len(matrices)):
        factor, inflated = load(factors, group), False
        for lane in range(WIDTH):
            inflated |= factors[group * WIDTH + lane] != 1
        for row in range(size):
            at = (group * size + row) * pitch
            for column in range(at, at + size if inflated else at):
                store(matrices, column, load(matrices, column) * factor)
            store(matrices, at + row, load(matrices, at + row) - splat(1.0))


@kernel
def to_lanes(by_point: np.ndarray, matrices: np.ndarray) -> None:
    """From matrices of the shape (point, row, pitch - 1) to eight side by side."""
    size, width = by_point.shape[1], by_point.shape[2]
    for group in range(len(matrices)):
        for row in range(size):
            for column in range(0, width, WIDTH):
                at, to = (group * WIDTH * size + row) * width, (group * size + row) * (width + 1)
                transpose(by_point, at + column, size * width, matrices, (to + column) * WIDTH, WIDTH)


@kernel
def from_lanes(matrices: np.ndarray, by_point: np.ndarray) -> None:
    """The reverse of `to_lanes`."""
    size, width = by_point.shape[1], by_point.shape[2]
    for group in range(len(matrices)):
        for row in range(size):
            for column in range(0, width, WIDTH):
                at, to = (group * size + row) * (width + 1), (group * WIDTH * size + row) * width
                transpose(matrices, (at + column) * WIDTH, WIDTH, by_point, to + column, size * width)


@kernel
def blend(nodes: np.ndarray, slots: np.ndarray, weights: np.ndarray, room: np.ndarray, matrices: np.ndarray) -> None:
    """Each point's matrix as the weighted sum of its nodes', which have the shape (slot, row, pitch - 1)."""
    size, width = nodes.shape[1], nodes.shape[2]
    length = size * groups(width)
    for group in range(len(matrices)):
        for lane in range(WIDTH):
            point, first = group * WIDTH + lane, True
            for corner in range(slots.shape[1]):
                if not weights[point, corner]:
                    continue
                weight, at = splat(weights[point, corner]), slots[point, corner] * length
                for entry in range(length):
                    before = splat(0.0) if first else load(room, lane * length + entry)
                    store(room, lane * length + entry, fma(weight, load(nodes, at + entry), before))
                first = False
        for row in range(size):
            for column in range(0, width, WIDTH):
                to = (group * size + row) * (width + 1) + column
                transpose(room, row * width + column, size * width, matrices, to * WIDTH, WIDTH)
