"""Stencils: the points that an observation samples, where those are more than the corners of its cell.

A stencil is a list of points with weights. A *footprint* widens it to all points within a distance, and a *column*
reads every level at each of its points. Neither has a bearing on where the observation is localised.

A point is known by its flat index in the whole grid. That is a sum with one term for each dimension, so a footprint's
points are those of the `Surface` plus the terms of the row's own level and time. Every mean is summed in the order of
those indices, which is why the blocks change no bit.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..geometry.locate import Location
from ..geometry.unlocked import cached_property
from .work import cumulative

FOOTPRINT = "_footprint"
"""A column with the radius of each row's footprint, in the unit of the `Surface`, or NaN."""
ANGLE = "_angle"
"""A column with the angle from east to the grid's x, anticlockwise and in radians."""

COLUMN_OF = "_column of "
"""In a trigger's `state`, this and a variable's name give its whole columns."""

_ROUNDING = 1e-9
"""A point that lies on the rim of a footprint is within it, whichever way its distance was rounded."""


def variable_of(key: str) -> str:
    """Return the variable that a name in a trigger's `state` is sampled from."""
    return key.removeprefix(COLUMN_OF)


def distinct(*arrays: np.ndarray) -> np.ndarray:
    """Return the distinct indices in some arrays, in order. `np.unique` hashes them, which is many times slower."""
    numbers = np.sort(np.concatenate(arrays, axis=None))
    return numbers[np.diff(numbers, prepend=-1) > 0]


@dataclass(frozen=True)
class Surface:
    """Some points of a grid's horizontal plane, in the order of their flat indices."""

    dims: tuple[int, ...]
    points: np.ndarray
    """Their flat indices in the whole grid, with zero along all other dimensions."""
    positions: np.ndarray
    """A row for each point. On a sphere, that is a vector from its centre."""
    areas: np.ndarray
    angles: Mapping[str, np.ndarray]
    """For each component of a wind on a turned grid, the angle from east to the grid's x at each point."""
    periods: tuple[float, ...]
    sphere: float
    """The radius of the sphere, or 0 in the plane."""

    def __sizeof__(self) -> int:
        return sum(each.nbytes for each in (self.points, self.positions, self.areas, *self.angles.values()))

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_tree"}

    def part(self, points: np.ndarray) -> "Surface":
        """Return the surface of some of its points, given by their sorted flat indices."""
        kept = np.searchsorted(self.points, points)
        angles = {name: values[kept] for name, values in self.angles.items()}
        return replace(self, points=points, positions=self.positions[kept], areas=self.areas[kept], angles=angles)

    @cached_property
    def _tree(self) -> cKDTree:
        periods = np.array(self.periods)
        wrapped = np.where(np.isfinite(periods), periods, 0) if np.isfinite(periods).any() else None
        return cKDTree(self.positions, balanced_tree=False, boxsize=wrapped)

    def counts(self, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
        """Return the number of points within each footprint."""
        return np.asarray(self._tree.query_ball_point(centres, self._chords(radii), return_length=True))

    def within(self, centres: np.ndarray, radii: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the number of points within each footprint, and their places in the surface, one row after another."""
        found = self._tree.query_ball_point(centres, self._chords(radii), return_sorted=True)
        counts = np.fromiter(map(len, found), np.int64, len(found))
        return counts, np.fromiter(chain.from_iterable(found), np.int64, counts.sum())

    def _chords(self, radii: np.ndarray) -> np.ndarray:
        if self.sphere:
            radii = 2 * self.sphere * np.sin(np.minimum(radii / self.sphere, math.pi) / 2)
        return radii * (1 + _ROUNDING)


class Entries(NamedTuple):
    """The stencils of some rows. Row `i` has the entries `starts[i]:starts[i + 1]`."""

    starts: np.ndarray
    points: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class Stencils:
    """What some observations sample on one grid. Each array has an entry for each of them."""

    is_column: np.ndarray
    radii: np.ndarray
    """Those of the footprints, or NaN for a row without one."""
    centres: np.ndarray
    """The rows' positions, like those of the `Surface`."""
    angles: np.ndarray
    """The angle from east to the grid's x at each row."""

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.is_column, self.radii, self.centres, self.angles

    @property
    def is_wide(self) -> np.ndarray:
        return np.isfinite(self.radii)

    def take(self, rows: np.ndarray | slice) -> "Stencils":
        return Stencils(*(values[rows] for values in self.arrays))


class StencilGrid(NamedTuple):
    """What stencils need to know of one grid and its variables."""

    shape: tuple[int, ...]
    levels: int | None
    """The dimension of the levels, unless they ride along or there are none."""
    directions: Mapping[str, float]
    """For each variable that wraps round, a full turn in its unit."""
    winds: tuple[str, ...]
    """The components along the grid's x and y, in pairs."""

    def flat(self, index: Sequence[np.ndarray], without: Collection[int | None]) -> np.ndarray:
        """Return flat indices in the grid, with zero along the dimensions `without`."""
        points = np.zeros(len(index[0]), np.int64)
        for dim, (along, size) in enumerate(zip(index, self.shape)):
            points *= size
            if dim not in without:
                points += along
        return points

    def on_all_levels(self, points: np.ndarray) -> np.ndarray:
        """Return the points above and below those on the first level, with a row for each level."""
        if self.levels is None:
            return points[None]
        step = math.prod(self.shape[self.levels + 1 :])
        return points + step * np.arange(self.shape[self.levels])[:, None]

    def corners(
        self, location: Location, dims: Sequence[int], without: Collection[int | None], level: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the points and weights that interpolate along `dims`, with a row for each observation.

        With `level`, each observation's points lie on that one.
        """
        points = []
        weights = []
        for index, weight in location.corners([dim for dim in dims if dim not in without]):
            if level is not None and location.vertical is not None:
                index[location.vertical] = level
            points.append(self.flat(index, without))
            weights.append(weight)
        return np.stack(points, axis=1), np.stack(weights, axis=1)

    def column_points(self, location: Location, stencils: Stencils, surface: Surface | None) -> np.ndarray:
        """Return the sorted points on the first level whose columns these observations read."""
        every = range(len(self.shape))
        rows = np.flatnonzero(stencils.is_column)
        points, _ = self.corners(location.take(rows), every, without=[self.levels])
        wide = rows[stencils.is_wide[rows]]
        if surface is None or not len(wide):
            return distinct(points)
        others, _ = self.corners(location.take(wide), every, without=[self.levels, *surface.dims])
        return distinct(points, distinct(others)[:, None] + surface.points)

    def footprint_points(self, location: Location, stencils: Stencils, surface: Surface | None) -> np.ndarray:
        """Return the sorted points that the footprints of observations without columns may read."""
        wide = np.flatnonzero(stencils.is_wide & ~stencils.is_column)
        if surface is None or not len(wide):
            return np.empty(0, np.int64)
        others = [self.flat(index, without=surface.dims) for index in location.take(wide).touched()]
        return np.sort(distinct(*others)[:, None] + surface.points, axis=None)


def cell_entries(points: np.ndarray, weights: np.ndarray) -> Entries:
    """Return the stencils of the ordinary sample, given what `StencilGrid.corners` returns."""
    return Entries(np.arange(len(points) + 1) * points.shape[1], points.ravel(), weights.ravel())


def footprint_entries(
    surface: Surface, counts: np.ndarray, places: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> Entries:
    """Return the stencils of footprints, given what `Surface.within` returns and the corners along other dimensions."""
    all_points = surface.points[places, None] + np.repeat(points, counts, axis=0)
    all_weights = surface.areas[places, None] * np.repeat(weights, counts, axis=0)
    return Entries(cumulative(counts * points.shape[1]), all_points.ravel(), all_weights.ravel())
