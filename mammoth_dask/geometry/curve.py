"""Order points so that consecutive ones are neighbours, which keeps the search's boxes small.

The order changes only the speed, never a result.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from scipy.spatial import cKDTree

from .cover import TILE


def scattered_order(points: np.ndarray) -> np.ndarray:
    """Return an order for positions without structure: that of the leaves of a k-d tree."""
    if points.shape[1] <= TILE:
        return np.arange(points.shape[1])
    return cKDTree(np.nan_to_num(points.T), leafsize=TILE // 2, compact_nodes=False).indices


def lattice_order(shape: tuple[int, ...], steps: Sequence[float]) -> np.ndarray:
    """Return an order for the points of an array, as flat indices. `steps` is their spacing by dimension.

    It is a Z curve, whose patch grows by doubling its shortest side again and again.
    """
    sides = {dim: step for dim, step in enumerate(steps) if shape[dim] > 1}
    doublings: list[int] = []
    while sides:
        dim = min(reversed(sides), key=lambda dim: sides[dim])
        doublings.append(dim)
        sides[dim] *= 2
        if 2 ** doublings.count(dim) >= shape[dim]:
            del sides[dim]
    return _z_curve(shape, tuple(doublings))


@lru_cache(maxsize=16)
def _z_curve(shape: tuple[int, ...], doublings: tuple[int, ...]) -> np.ndarray:
    """Sort the points by a key that interleaves the bits of their indices. Bit `b` comes from `doublings[b]`."""
    key = np.zeros(shape, np.int64)
    for dim, index in enumerate(np.indices(shape, sparse=True)):
        bits = [bit for bit, doubled in enumerate(doublings) if doubled == dim]
        bits_in_tile = [bit for bit in bits if 2**bit < TILE]
        side = 2 ** len(bits_in_tile)
        ragged = index >= shape[dim] // side * side  # these go last, so that whole tiles stay aligned
        key |= ragged << len(doublings)
        for own, bit in enumerate(bits):
            key |= ((index >> own) & 1) << bit
    order = np.argsort(key, axis=None)
    order.flags.writeable = False
    return order
