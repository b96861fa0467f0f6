"""The nodes of a stride: the indices 0, s, 2s, ... and the last, along some dimensions of a grid."""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from .locate import Location


def nodes_around(part: slice, size: int, stride: int) -> np.ndarray:
    """Return the nodes that a range of indices lies between, along a dimension of this size."""
    first = part.start - part.start % stride
    nodes = np.arange(first, part.stop - 1 + stride, stride)
    return np.minimum(nodes, size - 1)


class Lattice(NamedTuple):
    """The nodes around a window of a grid. Both hold indices in the whole grid, for each dimension."""

    window: tuple[slice, ...]
    nodes: tuple[np.ndarray, ...]

    @classmethod
    def around(cls, window: Sequence[slice], shape: Sequence[int], strides: Sequence[int]) -> "Lattice":
        return cls(tuple(window), tuple(map(nodes_around, window, shape, strides)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.nodes))

    def pick(self, array: np.ndarray) -> np.ndarray:
        """Return the values at the nodes, of an array that broadcasts against the whole grid."""
        index = [nodes if size > 1 else [0] for nodes, size in zip(self.nodes, array.shape)]
        return array[np.ix_(*index)]

    def location(self) -> Location:
        """Return the location of each node in the whole grid, in C order."""
        index = np.stack(np.meshgrid(*self.nodes, indexing="ij")).reshape(len(self.nodes), -1)
        return Location(index, index, np.zeros(index.shape))

    def corners(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the nodes around each point of the window, in C order, and their weights.

        The weights do not depend on how the grid is cut into blocks.
        """
        sides = []  # for each dimension, the nodes on one or both sides, with their weights
        for part, nodes in zip(self.window, self.nodes):
            index = np.arange(part.start, part.stop)
            lower = np.searchsorted(nodes, index, side="right") - 1
            upper = np.searchsorted(nodes, index)
            fraction = (index - nodes[lower]) / np.maximum(nodes[upper] - nodes[lower], 1)
            below = (lower, 1 - fraction)
            above = (upper, fraction)
            sides.append([below, above] if fraction.any() else [below])

        corners = []
        weights = []
        for corner in product(*sides):
            indices, shares = zip(*corner)
            corners.append(np.ravel_multi_index(np.ix_(*indices), self.shape).ravel())
            weights.append(np.prod(np.meshgrid(*shares, indexing="ij"), axis=0).ravel())
        return np.stack(corners, axis=1), np.stack(weights, axis=1)
