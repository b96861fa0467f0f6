"""The noise of one block."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

from ...simd.lanes import WIDTH, groups, zeros
from .bases import Basis, Taps
from .summing import ROOM, Halving, normal_numbers, sum_across, sum_along

_PATCH = 8
"""Points are visited in patches of this many nodes a side, whose numbers can all be remembered at once."""
_PASS_COLUMNS = 32
"""How many members and sheets are summed in one pass over the points, so that their nodes stay in the cache."""
_SORTED_POINTS = 2**20
_TILE_POINTS = 2**13
_TILE_VALUES = 2**21


class Span(NamedTuple):
    """A basis, and the numbers of the coordinates that it spans."""

    basis: Basis
    coordinates: tuple[int, ...]


@dataclass(frozen=True)
class Noise:
    """Noise of the variance 1, which sums to zero over the members.

    It is first summed `across` the horizontal, on a *sheet* for each node of the vertical and of time. The sheets are
    then summed `along` each column, whose levels may be its own.
    """

    across: tuple[Span, ...]
    along: tuple[Span, ...]
    size: int
    """The number of members in the whole ensemble."""
    key: int

    def at(self, coordinates: Sequence[np.ndarray], members: range, member_axis: int, dtype: np.dtype) -> np.ndarray:
        """Return the noise of some members, given coordinates that broadcast against the block. So does the result."""
        shape = list(np.broadcast_shapes(*(values.shape for values in coordinates)))
        horizontal = _varying(self.across, coordinates)
        upright = [axis for axis in _varying(self.along, coordinates) if axis not in horizontal]
        order = [member_axis, *upright, *horizontal]
        order += [axis for axis in range(len(shape)) if axis not in order]

        tables = [_as_table(values, shape, upright, horizontal) for values in coordinates]
        places = math.prod(shape[axis] for axis in upright)
        points = math.prod(shape[axis] for axis in horizontal)
        out = np.empty((len(members), places, points), dtype)
        halving = Halving.of(self.size, members)
        step = max(min(_TILE_POINTS, _TILE_VALUES // (places * max(len(members), WIDTH))), 256)
        for start in range(0, points, _SORTED_POINTS):
            visited = self._in_patches(tables, np.arange(start, min(start + _SORTED_POINTS, points)))
            for first in range(0, len(visited), step):
                self._fill(tables, visited[first : first + step], halving, out)

        shape[member_axis] = len(members)
        return out.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def _in_patches(self, tables: Sequence[np.ndarray], points: np.ndarray) -> np.ndarray:
        """Put points in an order in which those that share nodes are consecutive. It changes only the speed."""
        nodes = []
        for span in self.across:
            nodes += span.basis.nodes(*(_rows(tables[number], points)[:, 0] for number in span.coordinates))
        if not nodes:
            return points
        patches = np.nan_to_num(nodes[::-1]) / _PATCH
        return points[np.lexsort(np.floor(patches))]

    def _fill(self, tables: Sequence[np.ndarray], points: np.ndarray, halving: Halving, out: np.ndarray) -> None:
        """Work out the noise of some points, in all the places of their columns."""
        keys, sheets, weights = self._sheets(tables, points, places=out.shape[1])
        if len(points) > 1 and len(points) * len(keys) * len(out) > 4 * _TILE_VALUES:  # the vertical L is short
            for half in np.array_split(points, 2):
                self._fill(tables, half, halving, out)
            return

        axes = []
        for span in self.across:
            axes += span.basis.taps(*(_rows(tables[number], points)[:, 0] for number in span.coordinates))
        across = _summed_across(axes, keys, halving, len(points))
        sum_along(across, sheets, weights, points, out)

    def _sheets(
        self, tables: Sequence[np.ndarray], points: np.ndarray, places: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the keys of the sheets that some points need, and at each place its sheets' numbers and weights."""
        names = [str(self.key)]
        sheets = np.zeros((1, places, 1), np.int64)
        weights = np.ones((1, places, 1))
        for span in self.along:
            (number,) = span.coordinates
            table = tables[number]
            positions = table if len(table) == 1 else table[points]
            (taps,) = span.basis.taps(positions.ravel())

            offsets = np.arange(taps.weights.shape[1])
            nodes = np.unique(np.unique(taps.first)[:, None] + offsets)
            own = np.searchsorted(nodes, taps.first)[:, None] + offsets
            names = [f"{name} {node % taps.period if taps.period else node}" for name in names for node in nodes]
            sheets = _merged(sheets[..., None] * len(nodes) + own.reshape(*positions.shape, 1, -1))
            weights = _merged(weights[..., None] * taps.weights.reshape(*positions.shape, 1, -1))
        keys = np.array([xxhash.xxh64_intdigest(name.encode()) for name in names], np.uint64)
        return keys, sheets, weights


def _summed_across(axes: Sequence[Taps], keys: np.ndarray, halving: Halving, points: int) -> np.ndarray:
    """Return the horizontal sums, with the shape (points, sheets, members)."""
    lacking = Taps(np.zeros(points, np.int64), np.ones((points, 1)))
    axes = [*[lacking] * (3 - len(axes)), *axes]
    widths = [taps.weights.shape[1] for taps in axes]
    rooms = tuple(max(ROOM, 1 << (width - 1).bit_length()) if width > 1 else 1 for width in widths)

    members = len(halving.members)
    step = min(max(_PASS_COLUMNS // members, 1), len(keys))
    remembered = zeros(math.prod(rooms) * groups(step * members)).reshape(-1)
    out = np.empty((points, len(keys) * members))
    for start in range(0, len(keys), step):
        sum_across(
            first=tuple(taps.first for taps in axes),
            weights=tuple(taps.weights for taps in axes),
            counts=tuple(taps.period for taps in axes),
            rooms=rooms,
            sheets=keys[start : start + step],
            halving=halving,
            normals=normal_numbers(),
            remembered=remembered,
            tags=np.zeros(math.prod(rooms), np.uint64),
            out=out,
            start=start * members,
        )
    return out.reshape(points, len(keys), members)


def _varying(spans: Sequence[Span], coordinates: Sequence[np.ndarray]) -> list[int]:
    """Return the axes of the block along which any of the coordinates of these spans vary."""
    shapes = [coordinates[number].shape for span in spans for number in span.coordinates]
    return sorted({axis for shape in shapes for axis, size in enumerate(shape) if size != 1})


def _as_table(values: np.ndarray, shape: Sequence[int], upright: list[int], horizontal: list[int]) -> np.ndarray:
    """Return a coordinate with a row for each point and a column for each place, or one of either if that will do."""
    wanted = list(values.shape)
    sizes = []
    for axes in (horizontal, upright):
        if any(values.shape[axis] != 1 for axis in axes):
            for axis in axes:
                wanted[axis] = shape[axis]
        sizes.append(math.prod(wanted[axis] for axis in axes))
    whole = np.broadcast_to(values, wanted)
    return np.moveaxis(whole, horizontal + upright, range(len(horizontal + upright))).reshape(sizes)


def _rows(table: np.ndarray, points: np.ndarray) -> np.ndarray:
    return table.take(points, axis=0, mode="clip")  # a single row serves all points


def _merged(values: np.ndarray) -> np.ndarray:
    """Join the last two axes, which hold the taps of two coordinates."""
    return np.ascontiguousarray(values).reshape(*values.shape[:2], -1)
