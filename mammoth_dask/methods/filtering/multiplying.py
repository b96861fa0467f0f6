"""A global analysis: each layer's one matrix is made once, and every block is only multiplied by it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields
from ...grids.layout import Layout
from ...kernels.aggregate import Aggregated, AggregateWork
from ...kernels.block import Block
from ...kernels.transitions import Transitions
from ..counting import COUNT
from .applying import Members, Rules
from .one_matrix import OneMatrix, Rows, factors_of

_MATRIX = "_matrix"
_BATCH_BYTES = 2**24
"""The members of one batch. They pass through the cache in panels, and only a part of a split task holds them all."""
_FEWEST_POINTS = 32
"""A batch has room for this many points, however large they are."""
_SMALL_LAYER = 1000
"""With fewer points in each of several layers, a solve for every point costs no more than each layer's sums."""

_Layer = tuple[float, ...]
"""Its position along each dimension of layers, of which there may be none."""


def shares_matrices(layout: Layout) -> bool:
    """Tell whether each row reaches the whole of one layer, and nothing else, at a scaled distance of zero."""
    if layout.row_radii.columns or not all(axis.cutoff.is_endless for axis in layout.frame.axes):
        return False
    if any(axis.layer and axis.is_open for axis in layout.grid.metric.axes):
        return False
    layers = math.prod(layout.ds.sizes[layer.dim] for layer in layout.layers)
    return layers == 1 or layout.grid.size >= _SMALL_LAYER * layers


@dataclass(frozen=True)
class ByLayer:
    """The reduction of a global analysis. It gives one transition for each layer, which holds that layer's matrix."""

    each: OneMatrix
    dims: int
    """The number of dimensions of layers. Their positions are the last of a site."""

    @property
    def gathers(self) -> bool:
        return self.each.gathers

    def part(self, groups: Iterable[Transitions]) -> dict[_Layer, Rows]:
        by_layer: dict[_Layer, list[Transitions]] = {}
        for transitions in groups:
            sites = transitions.routes["site"]
            placed = np.flatnonzero(sites[:, -2] >= 0)
            layers, numbers = _distinct(sites[placed, sites.shape[1] - 2 - self.dims : -2])
            for number, layer in enumerate(layers):
                by_layer.setdefault(layer, []).append(transitions.take(placed[numbers == number]))
        return {layer: self.each.part(own) for layer, own in by_layer.items()}

    def joined(self, parts: Sequence[dict[_Layer, Rows]]) -> dict[_Layer, Rows]:
        layers = {layer for part in parts for layer in part}
        return {layer: self.each.joined([part[layer] for part in parts if layer in part]) for layer in layers}

    def finished(self, whole: dict[_Layer, Rows]) -> list[Transitions]:
        found = []
        for layer in sorted(whole):
            solved = self.each.finished(whole[layer])
            if solved:
                fields = {_MATRIX: np.asarray(solved.matrix)[None], COUNT: np.array([solved.count]), **solved.outputs}
                found.append(Transitions(fields, {"layer": np.array([layer])}))
        return found


def _distinct(positions: np.ndarray) -> tuple[list[_Layer], np.ndarray]:
    """Return the distinct rows of an array, and each row's number among them."""
    if not positions.size:
        return [()] * min(len(positions), 1), np.zeros(len(positions), int)
    layers, numbers = np.unique(positions, axis=0, return_inverse=True)
    return list(map(tuple, layers.tolist())), numbers.ravel()


class _Matrices(NamedTuple):
    """The transitions of some layers. The points of the work from `starts[n]` to `starts[n + 1]` lie in the nth."""

    layers: Sequence[Fields]
    starts: np.ndarray

    def runs(self, start: int, stop: int) -> list[tuple[Fields, int, int]]:
        """Return each layer's part of the points from `start` to `stop`."""
        ends = pairwise(self.starts.clip(start, stop).tolist())
        return [(fields, first, last) for fields, (first, last) in zip(self.layers, ends) if first < last]

    def share(self, start: int, stop: int) -> "_Matrices":
        runs = self.runs(start, stop)
        return _Matrices([run[0] for run in runs], np.array([start, *(run[2] for run in runs)]) - start)


@dataclass(frozen=True)
class Multiplying:
    """The aggregate of a global analysis. `fields` is the number of those at a point."""

    rules: Rules
    factor: float
    fields: int
    outputs: Mapping[str, np.dtype]

    steady = True

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork | None, Fields]:
        grid = block.points.grid
        embedded = grid.metric.embed(grid.coordinates)
        has_position = np.ones(grid.shape, bool)
        for values in embedded:
            has_position &= np.isfinite(values)

        layers = []
        points = []
        for transitions in incoming:
            is_own = [values == at for values, at in zip(embedded[::-1], transitions.routes["layer"][0, ::-1])]
            if all(each.any() for each in is_own):
                layers.append(transitions.fields)
                points.append(np.flatnonzero(np.logical_and.reduce(np.broadcast_arrays(has_position, *is_own))))
        starts = np.cumsum([0, *map(len, points)])
        if not starts[-1]:
            return None, {}

        members, new = Members.of(self.rules, block, np.concatenate(points), self.outputs)
        point_bytes = 8 * self.rules.size * self.fields
        cost = np.arange(starts[-1] + 1) * point_bytes
        ceiling = max(_BATCH_BYTES, _FEWEST_POINTS * point_bytes)
        return AggregateWork(self._update, _Matrices(layers, starts), members, cost, ceiling), new

    def _update(self, matrices: _Matrices, members: Members, start: int, stop: int) -> Aggregated:
        outputs = {name: np.empty(stop - start, dtype) for name, dtype in self.outputs.items()}
        for fields, first, last in matrices.runs(start, stop):
            members.multiply_alike(first, last, factors_of(last - first, self.factor), fields[_MATRIX][0])
            for name, values in outputs.items():
                values[first - start : last - start] = fields[name]
        return members.finish(start, stop, outputs, {})
