"""Stencils: the points that an observation samples, where those are more than the corners of its cell.

A stencil is a list of points with weights. A *footprint* widens it to all points within a distance, and a *column*
reads every level at each of its points. Neither has a bearing on where the observation is localised.

A point is known by its flat index in the whole grid. That is a sum with one term for each dimension, so a footprint's
points are those of the `Surface` plus the terms of the row's own level and time. Every mean is summed in the order of
those indices, which is why the blocks change no bit.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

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
    steps: np.ndarray
    shares: np.ndarray
    """On a moving grid, two columns: the steps on either side of a row, and their weights. Otherwise, one."""

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        return self.is_column, self.radii, self.centres, self.angles, self.steps, self.shares

    @property
    def is_wide(self) -> np.ndarray:
        return np.isfinite(self.radii)

    def take(self, rows: np.ndarray | slice) -> "Stencils":
        return Stencils(*(values[rows] for values in self.arrays))


class Held(NamedTuple):
    """The points that some footprints hold, one row after another."""

    counts: np.ndarray
    places: np.ndarray
    """Their places in the `Surface`."""
    weights: np.ndarray


class _Search(NamedTuple):
    """The footprints of some rows at one step. `sides` says which of a row's steps that is."""

    rows: np.ndarray
    sides: np.ndarray
    places: np.ndarray
    """Those of the step's points in the `Surface`."""
    query: Callable[..., Any]


@dataclass(frozen=True)
class Surface:
    """Some points of a grid's horizontal plane, in the order of their flat indices. A moving grid has one each step."""

    dims: tuple[int, ...]
    """The horizontal dimensions, and those in `moving`."""
    moving: tuple[int, ...]
    """The dimensions along which the grid moves."""
    points: np.ndarray
    """Their flat indices in the whole grid, with zero along all other dimensions."""
    steps: np.ndarray
    """Their flat indices along `moving` alone."""
    positions: np.ndarray
    """A row for each point. On a sphere, that is a vector from its centre."""
    areas: np.ndarray
    angles: Mapping[str, np.ndarray]
    """For each component of a wind on a turned grid, the angle from east to the grid's x at each point."""
    periods: tuple[float, ...]
    sphere: float
    """The radius of the sphere, or 0 in the plane."""

    def __sizeof__(self) -> int:
        arrays = self.points, self.steps, self.positions, self.areas, *self.angles.values()
        return sum(each.nbytes for each in arrays)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_trees"}

    def part(self, points: np.ndarray) -> "Surface":
        """Return the surface of some of its points, given by their sorted flat indices."""
        kept = np.searchsorted(self.points, points)
        return replace(
            self,
            points=points,
            steps=self.steps[kept],
            positions=self.positions[kept],
            areas=self.areas[kept],
            angles={name: values[kept] for name, values in self.angles.items()},
        )

    @cached_property
    def _trees(self) -> dict[int, tuple[np.ndarray, cKDTree]]:
        """For each step, the places of its points and a tree of them."""
        periods = np.array(self.periods)
        wrapped = np.where(np.isfinite(periods), periods, 0) if np.isfinite(periods).any() else None
        trees = {}
        for step in distinct(self.steps).tolist():
            places = np.flatnonzero(self.steps == step)
            trees[step] = places, cKDTree(self.positions[places], balanced_tree=False, boxsize=wrapped)
        return trees

    def _searches(self, stencils: Stencils) -> Iterator[_Search]:
        """Yield the footprints that are looked for at each step."""
        is_needed = stencils.is_wide[:, None] & (stencils.shares > 0)
        for step, (places, tree) in self._trees.items():
            rows, sides = np.nonzero(is_needed & (stencils.steps == step))
            radii = stencils.radii[rows]
            if self.sphere:
                radii = 2 * self.sphere * np.sin(np.minimum(radii / self.sphere, math.pi) / 2)
            query = partial(tree.query_ball_point, stencils.centres[rows], radii * (1 + _ROUNDING))
            yield _Search(rows, sides, places, query)

    def counts(self, stencils: Stencils) -> np.ndarray:
        """Return the number of points within each footprint, at the step where it is largest."""
        counts = np.zeros(stencils.steps.shape, np.int64)
        for search in self._searches(stencils):
            counts[search.rows, search.sides] = search.query(return_length=True)
        return np.asarray(counts.max(axis=1))

    def within(self, stencils: Stencils) -> Held:
        """Find the points of each footprint. Between two steps it has those of both, or none if either has none."""
        counts = np.zeros(stencils.steps.shape, np.int64)
        places = [np.empty(0, np.int64)]
        owners = [np.empty(0, np.int64)]  # flat indices in `counts`
        for search in self._searches(stencils):
            found = search.query(return_sorted=True)
            lengths = np.fromiter(map(len, found), np.int64, len(found))
            counts[search.rows, search.sides] = lengths
            places.append(search.places[np.fromiter(chain.from_iterable(found), np.int64, lengths.sum())])
            owners.append(np.repeat(np.ravel_multi_index((search.rows, search.sides), counts.shape), lengths))
        all_places = np.concatenate(places)
        if not self.moving:
            return Held(counts[:, 0], all_places, self.areas[all_places])
        return self._between_steps(stencils.shares, counts, all_places, np.concatenate(owners))

    def _between_steps(self, shares: np.ndarray, counts: np.ndarray, places: np.ndarray, owners: np.ndarray) -> Held:
        """Join each row's points at two steps, and give those of each step its share of the weight."""
        is_whole = ((counts > 0) | (shares == 0)).all(axis=1)
        order = np.argsort(owners, kind="stable")
        order = order[is_whole.repeat(counts.shape[1])[owners[order]]]
        places = places[order]
        owners = owners[order]

        areas = self.areas[places]
        totals = np.bincount(owners, areas)[owners]
        weights = np.divide(areas, totals, out=np.zeros_like(areas), where=totals > 0) * shares.ravel()[owners]
        return Held(np.where(is_whole, counts.sum(axis=1), 0), places, weights)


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


def footprint_entries(surface: Surface, held: Held, points: np.ndarray, weights: np.ndarray) -> Entries:
    """Return the stencils of footprints, given their points and the corners along the other dimensions."""
    all_points = surface.points[held.places, None] + np.repeat(points, held.counts, axis=0)
    all_weights = held.weights[:, None] * np.repeat(weights, held.counts, axis=0)
    return Entries(cumulative(held.counts * points.shape[1]), all_points.ravel(), all_weights.ravel())
