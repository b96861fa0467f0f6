"""A grid of any kind: points in an array of some shape, and a coordinate of theirs for each axis of a metric."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from .cover import TILE
from .curve import lattice_order, scattered_order
from .metric import CellMetric, Metric
from .unlocked import cached_property


def crop(array: np.ndarray, window: Sequence[slice]) -> np.ndarray:
    """Cut a window from an array that broadcasts against a grid."""
    return array[tuple(part if size > 1 else slice(None) for part, size in zip(window, array.shape))]


def varying(array: np.ndarray) -> tuple[int, ...]:
    """Return the dimensions along which an array that broadcasts against a grid varies."""
    return tuple(dim for dim, size in enumerate(array.shape) if size > 1)


@dataclass(frozen=True)
class Grid:
    """The points of an array of some `shape`, and their coordinate along each axis of a metric.

    `coordinates` broadcast against `shape`, and `spans` gives the dimensions that each axis is laid along. A
    rectilinear axis spans one dimension alone. Curvilinear axes share two, those of a cube's faces three, and
    unstructured ones one. A coordinate may vary along more than it spans, as pressure does from column to column, or a
    moving nest from time to time. With a `CellMetric`, the index along each dimension follows the coordinates.
    """

    metric: Metric
    shape: tuple[int, ...]
    coordinates: tuple[np.ndarray, ...]
    spans: tuple[tuple[int, ...], ...]
    is_mapped: bool = False
    """Whether its irregular axes were computed from a rectilinear map, so that it is sampled linearly by default."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def plain(self) -> "Grid":
        """The grid in its true coordinates, which is this one unless it has cells."""
        if not isinstance(self.metric, CellMetric):
            return replace(self)
        return replace(self, metric=self.metric.plain, coordinates=self.coordinates[: len(self.spans)])

    @property
    def irregular(self) -> list[int]:
        """The axes that share their dimensions with another."""
        return [axis for axis, span in enumerate(self.spans) if len(span) > 1 or self.spans.count(span) > 1]

    @property
    def unstructured(self) -> bool:
        return bool(self.irregular) and len(self.spans[self.irregular[0]]) == 1

    @cached_property
    def faces(self) -> int | None:
        """The dimension that numbers the faces of a cube, which is the one with the longest steps."""
        if not self.irregular:
            return None
        span = self.spans[self.irregular[0]]
        if len(span) != 3:
            return None
        return max(span, key=lambda dim: self.plain.steps[dim])

    def part(self, window: Sequence[slice]) -> "Grid":
        """Return the grid of the points in a window."""
        shape = tuple(part.stop - part.start for part in window)
        return Grid(self.metric, shape, tuple(crop(values, window) for values in self.coordinates), self.spans)

    @cached_property
    def embedded(self) -> list[np.ndarray]:
        return self.metric.embed(self.coordinates)

    def positions(self) -> np.ndarray:
        """Return the positions in the metric's space, with a column for each point, in C order."""
        embedded = self.metric.embed(self.coordinates)  # not kept: a block's grid lives as long as its graph
        positions = np.empty((len(embedded), *self.shape))
        for row, values in zip(positions, embedded):
            row[...] = values
        return positions.reshape(len(embedded), -1)

    @cached_property
    def steps(self) -> list[float]:
        """The distance between neighbours along each dimension, in the middle of the grid."""
        steps = []
        for dim, size in enumerate(self.shape):
            window = [slice(length // 2, length // 2 + 1) for length in self.shape]
            window[dim] = slice(max(size // 2 - 1, 0), size // 2 + 1)
            ends = self.part(window).positions()
            step = np.linalg.norm(ends[:, -1] - ends[:, 0])
            steps.append(float(np.nan_to_num(step)))
        return steps

    def walk(self, by_rows: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat index and the position of every point, in an order in which neighbours are consecutive.

        They come in compact patches, which suits the search. With `by_rows`, a structured grid comes in C order, which
        suits memory.
        """
        positions = self.positions()
        unstructured = len(self.shape) < len(self.spans)
        if self.size <= TILE * 2 or (by_rows and not unstructured):
            return np.arange(self.size), positions
        order = scattered_order(positions) if unstructured else lattice_order(self.shape, self.steps)
        return order, positions.take(order, axis=1)
