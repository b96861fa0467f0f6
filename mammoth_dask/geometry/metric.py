"""Embed every kind of grid in one Euclidean space, where the cut-off is a ball. `space` measures distances there.

Each axis is stretched so that its own cut-off equals the radius. Latitude and longitude become three axes, and their
chord is turned into an arc. Layers become an axis on which neighbours lie four radii apart, so that nothing reaches
from one to the next.

Along a *shaped* axis, each observation has a cut-off of its own, so it reaches an ellipsoid and not a ball. Its site
then holds a factor for that axis, which turns the ellipsoid back into a ball of its radius. The factors have columns of
their own, before those of the layers, in which points hold zero. A *reach* is a distance with the factors applied. It
decides what is covered, and gives the scaled distance. The *distance* itself never depends on the observation.

An *ellipse* on the sphere is embedded as the circle of its longer axis, so every box that it reaches is found. Its
reach is the arc with its eastward and northward parts stretched, in the directions that hold at the observation.

An *infinite* cut-off is `ENDLESS` times as long as any other, so that its axis adds less to a reach than rounding does.

On an *open* axis, an observation may have no position, and is then as near to one point as to any other. Such an axis
is a circle so long that, to rounding, all points lie at its origin. That observation lies one whole turn from there.

With *cells*, a position is the index along each dimension, and the ball holds only its centre. The true coordinates go
before those, in columns that the search passes over.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from .space import HOLDS_FACTOR, NEGLIGIBLE, SERIES_ARC, UNSHAPED, Space, paired_reaches

LAYER_RADIUS = 0.25
ENDLESS = 2.0**100
"""The size that stands for an infinite entry of a radius."""
_WHOLE_TURN = 2.0**500
"""The length of an open axis, and the position of an observation that has none on it."""


class Upright(NamedTuple):
    """Marks an axis as the vertical, and says how far beyond its outermost levels it is sampled."""

    ends: tuple[float, float] | None
    """The limits, if all columns have the same levels. Otherwise each column reaches half a spacing beyond its own."""
    ocean: bool
    """True if each column also reaches to zero, which is the sea surface."""


@dataclass(frozen=True)
class Axis:
    """One coordinate of a position, with the cut-off along it in its own unit."""

    name: str
    radius: float
    period: float = math.inf
    log: bool = False
    layer: bool = False
    upright: Upright | None = None
    timed: bool = False
    is_open: bool = False
    """Whether an observation may have no position along it."""


class Ellipse(NamedTuple):
    """The factors of an arc's eastward and northward parts: in a reach, where neither is below 1, and in a distance."""

    east: float
    north: float
    east_in_distance: float
    north_in_distance: float


@dataclass(frozen=True)
class Metric:
    """The axes that count towards distance, and the radius.

    On a sphere the first two axes are latitude and longitude, and `sphere` is its radius in the unit of distance.
    """

    radius: float
    axes: tuple[Axis, ...]
    sphere: float = 0.0
    shaped: tuple[int, ...] = ()
    """The numbers of the axes along which each site has a cut-off of its own. They are flat, and are no layers."""
    ellipse: Ellipse | None = None
    has_endless: bool = False
    """Whether an entry of the radius is infinite."""

    @property
    def is_round(self) -> bool:
        """Whether a reach is the same as a distance, and the same from either end."""
        return not (self.space.factors or self.ellipse)

    @property
    def is_open(self) -> bool:
        return any(axis.is_open for axis in self.axes)

    @property
    def flat_axes(self) -> tuple[Axis, ...]:
        return self.axes[2:] if self.sphere else self.axes

    @cached_property
    def space(self) -> Space:
        periods = [float(axis.period * self.stretch(axis)) for axis in self.flat_axes]
        halvings = 0
        if self.sphere:
            periods = [math.inf, math.inf, math.inf, *periods]
            # Twice the radius, since two observations that cover one point can be that far apart.
            arc = min(2 * self.radius / self.sphere, math.pi)
            halvings = math.ceil(math.log2(max(arc / SERIES_ARC, 1)))

        factors = [UNSHAPED] * len(periods) if self.shaped else []
        for column, number in enumerate(self.shaped, self._first_factor):
            periods.insert(column, math.inf)
            factors.insert(column, HOLDS_FACTOR)
            factors[self._column(number)] = column

        for number, axis in enumerate(self.axes):
            if axis.is_open:
                for column in self._columns(number):
                    periods[column] = min(periods[column], _WHOLE_TURN)

        negligible = 0.0
        if self.has_endless:
            negligible = NEGLIGIBLE if self.radius == ENDLESS else NEGLIGIBLE * self.radius
        return Space(
            periods=tuple(periods),
            sphere=float(self.sphere),
            halvings=halvings,
            factors=tuple(factors),
            ellipse=tuple(self.ellipse or ()),
            negligible=negligible,
        )

    def _column(self, number: int) -> int:
        """Return the column of a flat axis that is no layer. On a sphere, the first two axes take three columns."""
        return number + 1 if self.sphere else number

    def _columns(self, number: int) -> list[int]:
        """Return the columns that hold the position along any axis."""
        if self.sphere and number < 2:
            return [0, 1, 2]
        factors_before = len(self.shaped) if self.axes[number].layer else 0
        return [self._column(number) + factors_before]

    @property
    def _first_factor(self) -> int:
        """The column of the first factor, which comes after all axes but the layers."""
        return self._column(len([axis for axis in self.axes if not axis.layer]))

    def unplace(self, sites: np.ndarray, number: int, rows: np.ndarray) -> None:
        """Take away, in place, the position of some rows of `sites` along an open axis.

        A periodic axis is a circle already, so there they stay where they are. Its cut-off is then infinite.
        """
        if self.axes[number].period == math.inf:
            for column in self._columns(number):
                sites[rows, column] = _WHOLE_TURN

    def stretch(self, axis: Axis) -> float:
        """Return the factor that turns an axis's own cut-off into the radius."""
        return self.radius / axis.radius

    def embed(self, coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return positions in the space, given one float64 array of coordinates for each axis.

        Arrays that broadcast against each other are not expanded.
        """
        positions = []
        if self.sphere:
            latitude = np.radians(coordinates[0])
            longitude = np.radians(coordinates[1] % 360)
            ring = self.sphere * np.cos(latitude)
            positions = [ring * np.cos(longitude), ring * np.sin(longitude), self.sphere * np.sin(latitude)]
            coordinates = coordinates[2:]

        for axis, values in zip(self.flat_axes, coordinates):
            if axis.log:
                values = np.log(values)
            elif axis.period < math.inf:
                values = values % axis.period
            if axis.radius != self.radius:
                values = values * self.stretch(axis)
            positions.append(values)

        for _ in self.shaped:
            positions.insert(self._first_factor, np.zeros((1,) * positions[0].ndim))
        return positions

    def sites(
        self,
        coordinates: Sequence[np.ndarray],
        radii: np.ndarray | None = None,
        cutoffs: Mapping[int, np.ndarray] | None = None,
    ) -> np.ndarray:
        """Return each observation's site.

        A site is a row with the position, then the largest squared distance that it covers, and then its radius.
        `cutoffs` holds the observations' own cut-offs along the shaped axes, by the axis's number and in its unit.
        Each is at most the axis's, or infinite. `radii` scales all other axes.
        """
        radius = np.array([self.radius]) if radii is None else radii
        columns = [*self.embed(coordinates), self._limit(radius), radius]
        for column, number in enumerate(self.shaped, self._first_factor):
            axis = self.axes[number]
            cutoff = (cutoffs or {}).get(number, axis.radius)
            columns[column] = (radius / self.radius) * (axis.radius / cutoff)

        shape = np.broadcast_shapes(*(column.shape for column in columns))
        sites = np.empty((*shape, len(columns)))

        step = 4096 if sites.ndim == 2 else len(sites)  # rows at a time, while they are in the cache
        for start in range(0, len(sites), step):
            rows = slice(start, start + step)
            for column, values in enumerate(columns):
                sites[rows, ..., column] = values[rows] if len(values) > 1 else values
        return sites.reshape(-1, len(columns))

    def endless_cutoffs(self, sites: np.ndarray) -> dict[int, np.ndarray]:
        """Return an infinite cut-off for each shaped axis along which some of these sites have one."""
        factors = enumerate(self.shaped, self._first_factor)
        return {number: np.array([math.inf]) for column, number in factors if not sites[:, column].all()}

    def _limit(self, radius: np.ndarray) -> np.ndarray:
        """Return the largest squared distance that a radius covers."""
        is_stretched = any(axis.radius != self.radius for axis in self.axes if not axis.layer)
        if self.sphere or self.shaped or is_stretched or any(axis.log for axis in self.axes):
            # Embedding rounds: a point that lies exactly on the cut-off must still be covered.
            return (radius * (1 + 1e-13) + 4e-15 * self.sphere) ** 2
        limit = radius * radius
        for _ in range(2):  # so that comparing squares is the same as comparing distances
            above = np.nextafter(limit, np.inf)
            limit = np.where(np.sqrt(above) <= radius, above, limit)
        return limit

    def offsets(self, points: np.ndarray, sites: np.ndarray) -> dict[str, np.ndarray]:
        """Return point minus observation along each axis, for paired columns of `points` and rows of `sites`."""
        offsets = {}
        first_flat = 0
        if self.sphere:
            first_flat = 3
            north, east = self._north_and_east(points[:3], sites.T[:3])
            offsets = {self.axes[0].name: north, self.axes[1].name: east, "north": north, "east": east}

        for row, axis in enumerate(self.flat_axes, first_flat):
            if axis.layer:
                continue
            offset = (points[row] - sites[:, row]) / self.stretch(axis)
            if axis.period < math.inf:
                offset -= axis.period * np.round(offset / axis.period)
            offsets[axis.name] = offset
        return offsets

    def scaled_distance(self, points: np.ndarray, sites: np.ndarray) -> np.ndarray:
        """Return the reach over the site's radius, at most 1, for paired columns of `points` and rows of `sites`."""
        radii = sites[:, -1]
        return np.asarray(np.minimum(np.sqrt(paired_reaches(self.space, sites, points)), radii) / radii)

    def _north_and_east(self, points: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Split the arc from each origin to its point into a northward and an eastward part."""
        x, y, z = origins / self.sphere
        dx, dy, dz = (points - origins) / self.sphere
        ring = np.hypot(x, y)
        east = (x * dy - y * dx) / ring
        north = ring * dz - z * (x * dx + y * dy) / ring
        sine = np.hypot(north, east)
        arc = np.arctan2(sine, 1 + x * dx + y * dy + z * dz) * self.sphere / self.stretch(self.axes[0])
        scale = np.divide(arc, sine, out=np.zeros_like(arc), where=sine > 0)
        return north * scale, east * scale


@dataclass(frozen=True)
class CellMetric(Metric):
    """The metric of `radius="cell"`. Its coordinates are those of the axes, and then an index for each dimension."""

    dims: int = 0

    @property
    def plain(self) -> Metric:
        """The metric of the true coordinates, in which the state is sampled."""
        return Metric(self.radius, self.axes, self.sphere)

    @cached_property
    def across(self) -> Metric:
        """The same without the layers."""
        return Metric(self.radius, tuple(axis for axis in self.axes if not axis.layer), self.sphere)

    @cached_property
    def space(self) -> Space:
        periods = [float(axis.period) for axis in self.across.axes]
        factors = (HOLDS_FACTOR,) * len(periods) + (UNSHAPED,) * self.dims
        return Space((math.inf,) * len(factors), 0.0, 0, factors, cells=(float(self.sphere), *periods))

    def embed(self, coordinates: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [*coordinates[: len(self.across.axes)], *coordinates[len(self.axes) :]]

    def _limit(self, radius: np.ndarray) -> np.ndarray:
        return np.array([LAYER_RADIUS**2])

    def offsets(self, points: np.ndarray, sites: np.ndarray) -> dict[str, np.ndarray]:
        return _cell_offsets(self.across, points, sites)


def _cell_offsets(across: Metric, points: np.ndarray, sites: np.ndarray) -> dict[str, np.ndarray]:
    count = len(across.axes)
    true_points = np.array(across.embed(list(points[:count])))
    true_sites = np.array(across.embed(list(sites.T[:count])))
    return across.offsets(true_points, true_sites.T)


def cell_distances(space: Space, points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """With cells, return the true distance for paired columns of `points` and rows of `sites`."""
    sphere, *periods = space.cells
    axes = tuple(Axis(str(number), 1.0, period) for number, period in enumerate(periods))
    offsets = _cell_offsets(Metric(1.0, axes, sphere), points, sites)
    return np.sqrt(sum(offsets[axis.name] ** 2 for axis in axes))
