"""Weighing with a stride: make matrices only at every few points, the nodes, and interpolate (Yang et al. 2009)."""

from collections.abc import Sequence

import numpy as np

from ...functions.arguments import Fields
from ...geometry.cover import TILE, workload
from ...grids.layout import Layout
from ...kernels.aggregate import unreached
from ...kernels.arrivals import Shared
from ...kernels.block import Block, PointState
from ...kernels.transitions import Transitions, join
from ...simd.lanes import WIDTH, groups
from ...warning import warn
from .freedom import FREEDOM
from .matrices import blend, from_lanes
from .members import pitch_of
from .scratch import Scratch
from .weighing import Weighed, Weigher


class BetweenNodes:
    """The matrices of points that lie between nodes.

    `corners` has the numbers of the nodes around each point, and `weights` has their interpolation weights. A node's
    matrix is made when a point first needs it, and stays in `pool` until the last point that needs it is done. `slots`
    gives each node's place in the pool, or -1.
    """

    def __init__(self, transitions: Shared, state: PointState, corners: np.ndarray, weights: np.ndarray) -> None:
        self.transitions = transitions
        self.state = state
        self.corners = corners
        self.weights = weights
        count = len(state.points)
        self.last_use = np.zeros(count, np.int64)
        np.maximum.at(self.last_use, corners, np.arange(len(corners))[:, None])
        self.slots = np.full(count, -1)
        self.factors = np.zeros(count)
        self.pool = np.empty((0, 0, 0))
        self.outputs: Fields = {}

    @classmethod
    def of(cls, block: Block, incoming: Sequence[Transitions]) -> tuple[np.ndarray, np.ndarray, "BetweenNodes"]:
        """Return the points that an observation may affect, an estimate of each one's work, and their nodes."""
        assert block.nodes
        grid = block.nodes.points.grid
        transitions = join(incoming)
        corners, weights = block.nodes.lattice.corners()
        space = grid.metric.space
        positions = grid.positions()
        counts = workload(space, positions, transitions.routes["site"], TILE)[corners].max(axis=1)
        points = np.flatnonzero(counts)

        between = cls(Shared(space, positions, transitions), block.at_nodes(), corners[points], weights[points])
        work = counts[points] * grid.size // len(corners)  # a node's work is spread over the points around it
        return points, work, between

    def share(self, start: int, stop: int) -> "BetweenNodes":
        """Return only what the points from `start` to `stop` need, for a part of a split task."""
        nodes, corners = np.unique(self.corners[start:stop], return_inverse=True)
        state = self.state.take(nodes).share(0, len(nodes))
        return BetweenNodes(self.transitions.at(nodes), state, corners, self.weights[start:stop])

    def weigh(self, weigher: Weigher, state: PointState, start: int, stop: int, scratch: Scratch) -> Weighed:
        """Interpolate the matrices, inflation factors and outputs of the points from `start` to `stop`."""
        corners = self.corners[start:stop]
        weights = self.weights[start:stop]
        count = stop - start

        self.slots[self.last_use < start] = -1
        missing = np.unique(corners[self.slots[corners] < 0])
        if len(missing):
            self._make(weigher, missing, scratch)

        spare_lanes = (0, groups(count) * WIDTH - count)
        padding = (spare_lanes, (0, 0))
        matrices = scratch.lanes("matrices", groups(count), weigher.size, pitch_of(weigher.size))
        buffer = scratch.lanes("blended", self.pool[0].size)
        blend(self.pool, np.pad(self.slots[corners], padding), np.pad(weights, padding), buffer, matrices)

        # A node that nothing covers has the identity, so it adds nothing, and it has no outputs.
        weights = np.where(self.factors[corners] > 0, weights, 0)
        inflation = 1 + (weights * (self.factors[corners] - 1)).sum(axis=1)
        factors = np.where(weights.any(axis=1), inflation, 0)
        outputs = {name: _interpolated(values[corners], weights) for name, values in self.outputs.items()}
        if weigher.gives_freedom:  # but these are zero there, and fade as the increments do
            outputs[FREEDOM] = (weights * self.outputs[FREEDOM][corners]).sum(axis=1)
        return Weighed(matrices, np.pad(factors, spare_lanes), outputs)

    def _make(self, weigher: Weigher, nodes: np.ndarray, scratch: Scratch) -> None:
        """Make the matrices of these nodes and put them in the pool, which grows if it is full."""
        size = weigher.size
        width = pitch_of(weigher.size) - 1
        cover, fields = self.transitions.at(nodes).search(0, len(nodes), weigher.localisation.most_in_search)
        local = weigher.local(cover, fields, self.state.take(nodes))
        made = weigher.weigh(local, scratch)

        free = np.setdiff1d(np.arange(len(self.pool)), self.slots)
        if len(free) < len(nodes):
            free = np.r_[free, len(self.pool) : len(self.pool) + len(nodes)]
            self.pool = np.concatenate([self.pool.reshape(-1, size, width), np.empty((len(nodes), size, width))])
        self.slots[nodes] = free[: len(nodes)]
        self.factors[nodes] = made.factors[: len(nodes)]

        by_point = scratch.lanes("by point", len(made.factors), size, width // WIDTH).reshape(-1, size, width)
        from_lanes(made.increments, by_point)
        self.pool[self.slots[nodes]] = by_point[: len(nodes)]

        self.outputs = self.outputs or unreached(self.slots.shape, weigher.outputs)
        for name, values in made.outputs.items():
            self.outputs[name][nodes] = values


def _interpolated(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Interpolate an output between the covered nodes. An integer output takes the nearest node's value."""
    if values.dtype.kind not in "fc":
        nearest = values[np.arange(len(values)), weights.argmax(axis=1)]
        return np.where(weights.any(axis=1), nearest, 0).astype(values.dtype)

    with np.errstate(invalid="ignore"):
        sums = np.where(weights > 0, weights * values, 0).sum(axis=1)
        return np.asarray(sums / weights.sum(axis=1), values.dtype)


def check_stride(stride: int, layout: Layout) -> None:
    """Refuse a stride that the grid cannot take, and warn if its nodes are further apart than the radius."""
    if stride == 1:
        return
    if layout.grid.unstructured:
        raise ValueError(
            f"stride={stride} interpolates along rows and columns, but the grid along {layout.horizontal[0]!r} is "
            f"unstructured; expected a structured grid, or stride=1"
        )
    for dim, size, step in zip(layout.dims, layout.grid.shape, layout.grid.steps):
        gap = min(stride, size - 1) * step
        if dim in layout.horizontal and gap > layout.frame.radius * (1 + 1e-9):
            warn(
                f"stride={stride} puts the nodes further apart along {dim!r} than the radius, so observations "
                f"between them lose most or all of their effect: choose a smaller stride or a larger radius"
            )
            return
