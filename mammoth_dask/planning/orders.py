"""The orders in which blocks are swept."""

from collections.abc import Sequence

import numpy as np

from .halos import Halos
from .strips import Strips

ORDERS = ("wavefront", "scan", "max_outdegree", "random")


def ranks(order: str, shape: Sequence[int], is_layer: Sequence[bool], halos: Halos) -> np.ndarray:
    """Return each block's turn in the sweep. Layers exchange nothing, so they are swept one after another."""
    index = np.indices(shape).reshape(len(shape), -1)
    layers = [along for along, layer in zip(index, is_layer) if layer]
    # The longest side changes slowest, so that the front is short.
    longest_first = np.argsort([-size for size in shape], kind="stable")
    spatial = [index[dim] for dim in longest_first if not is_layer[dim]]

    if order == "wavefront":
        # The layers lie end to end, so the front enters one as it leaves the last, and its memory is used again.
        layer = np.ravel_multi_index(layers, np.compress(is_layer, shape)) if layers else 0
        diagonal = layer * (spatial[0].max() + 1) + np.sum(spatial, axis=0)
        keys = [diagonal, *layers, *spatial]
    elif order == "scan":
        keys = [*layers, *spatial]
    elif order == "max_outdegree":
        keys = [*layers, -np.bincount(halos.source, minlength=index.shape[1]), *spatial]
    else:
        keys = [np.random.default_rng(0).permutation(index.shape[1])]
    return np.argsort(np.lexsort(keys[::-1]))


def following(home_rank: np.ndarray, count: int, halos: Halos, strips: Strips) -> np.ndarray:
    """Return the turn of each block of a grid that has no triggers.

    A block goes with the first trigger that samples it or, if none does, with the last one that reaches it.
    """
    rank = np.zeros(count, int)
    np.maximum.at(rank, halos.target, home_rank[halos.source])
    for block in sorted(strips.needs, key=home_rank.__getitem__, reverse=True):
        rank[strips.needs[block]] = home_rank[block]
    return rank


def front(rank: np.ndarray, halos: Halos) -> int:
    """Return the largest number of blocks that are in memory at once, waiting for a neighbour's trigger."""
    last = rank.copy()
    np.maximum.at(last, halos.target, rank[halos.source])
    entering = np.bincount(rank, minlength=len(rank) + 1)
    leaving = np.bincount(last + 1, minlength=len(rank) + 1)
    return int((entering - leaving).cumsum().max())
