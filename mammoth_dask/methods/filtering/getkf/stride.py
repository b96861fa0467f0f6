"""The GETKF with a stride: solve only at the nodes, and interpolate the weights between them."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ....simd.lanes import WIDTH
from ..scratch import Scratch
from ..stride import BetweenNodes
from ..weighing import Weigher
from .gain import Gains, gains_of, padded_length

_MOST_NODES = 32
"""Solved at a time."""


class _Node(NamedTuple):
    weights: np.ndarray
    freedom: float
    is_covered: bool


@dataclass
class BetweenColumns:
    """The weights of columns that lie between nodes. A node's are held from its first use to its last."""

    nodes: BetweenNodes
    solved: dict[int, _Node] = field(default_factory=dict)

    def share(self, start: int, stop: int) -> "BetweenColumns":
        """Return only what the columns from `start` to `stop` need, for a part of a split task."""
        return BetweenColumns(self.nodes.share(start, stop))

    def weigh(self, weigher: Weigher, start: int, stop: int, scratch: Scratch) -> tuple[Gains, np.ndarray]:
        """Return the gains of some columns, and their inflation factors as `Weigher.factors` does."""
        corners = self.nodes.corners[start:stop]
        self.solved = {node: each for node, each in self.solved.items() if self.nodes.last_use[node] >= start}
        missing = np.setdiff1d(corners, np.array(list(self.solved), int))
        for first in range(0, len(missing), _MOST_NODES):
            self._solve(weigher, missing[first : first + _MOST_NODES], scratch)

        # A node that nothing covers adds nothing, and inflates nothing.
        nodes = [[self.solved[node] for node in own] for own in corners.tolist()]
        is_covered = np.array([[node.is_covered for node in own] for own in nodes])
        shares = np.where(is_covered, self.nodes.weights[start:stop], 0)
        inflation = 1 + (shares * (weigher.factor - 1)).sum(axis=1)
        factors = np.zeros(padded_length(len(corners)))
        factors[: len(corners)] = np.where(shares.any(axis=1), inflation, 0)

        # The weights will act on perturbations that have the column's own inflation, and not the nodes'.
        rescaled = shares * (weigher.factor / inflation)[:, None]
        rows, width = nodes[0][0].weights.shape
        weights = scratch.lanes("blended", len(corners), rows, width // WIDTH).reshape(-1, rows, width)
        weights[...] = 0
        freedom = np.zeros(len(corners))
        for column, corner in zip(*np.nonzero(shares)):
            node = nodes[column][corner]
            weights[column] += rescaled[column, corner] * node.weights
            freedom[column] += shares[column, corner] * node.freedom
        return Gains(weights, freedom), factors

    def _solve(self, weigher: Weigher, nodes: np.ndarray, scratch: Scratch) -> None:
        cover, fields = self.nodes.transitions.at(nodes).search(0, len(nodes), weigher.localisation.most_in_search)
        local = weigher.local(cover, fields, self.nodes.state.take(nodes))
        gains = gains_of(local, scratch)
        factors = weigher.factors(local)
        for slot, node in enumerate(nodes.tolist()):
            self.solved[node] = _Node(gains.weights[slot].copy(), gains.freedom[slot], is_covered=factors[slot] > 0)
