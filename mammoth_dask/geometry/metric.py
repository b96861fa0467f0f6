"""Measure distance. Every kind of grid is embedded in one Euclidean space, where the cut-off is a ball.

Each axis is stretched so that its own cut-off equals the radius. Latitude and longitude become three axes, and their
chord is turned into an arc. Layers become an axis on which neighbours lie four radii apart, so that nothing reaches
from one to the next.

Along a *shaped* axis, each observation has a cut-off of its own, so it reaches an ellipsoid and not a ball. Its site
then holds a factor for that axis, which turns the ellipsoid back into a ball of its radius. The factors have columns of
their own, before those of the layers, in which points hold zero. A *reach* is a distance with the factors applied. It
decides what is covered, and gives the scaled distance. The *distance* itself never depends on the observation.

An *ellipse* on the sphere is embedded as the circle of its longer axis, so every box that it reaches is found. Its
reach is the arc with its eastward and northward parts stretched, in the directions that hold at the observation.

With *cells*, a position is the index along each dimension, and the ball holds only its centre. The true coordinates go
before those, in columns that the search passes over.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba.extending import overload

from ..simd.jit import helper, kernel
from ..simd.lanes import WIDTH, Lanes, absolute, fma, groups, larger, load, smaller, splat, sqrt, store

LAYER_RADIUS = 0.25

UNSHAPED = -1
HOLDS_FACTOR = -2
"""The search passes over such a column. With cells, the true coordinates are marked so too."""

# Which side of a comparison holds the factors.
_NEITHER = 0
_THE_ONE = 1
_THE_MANY = 2

# (arc / chord)² as a series in chord², on the unit sphere: exact to rounding for arcs up to 0.4.
_ARC_SERIES = tuple(2 / (n * n * math.comb(2 * n, n)) for n in range(11, 0, -1))
_SERIES_ARC = 0.4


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


class Space(NamedTuple):
    """What compiled code needs to know of a metric."""

    periods: tuple[float, ...]
    """One for each axis. As a tuple, its length is known to the compiler, which unrolls the loops over axes."""
    sphere: float
    halvings: int
    """How often an arc must be halved before the series for its length is exact."""
    factors: tuple[int, ...] = ()
    """For each column, that of its factor, or `UNSHAPED`, or `HOLDS_FACTOR`. It is empty if no axis is shaped."""
    ellipse: tuple[float, ...] = ()
    """For an ellipse on the sphere, the fields of its `Ellipse`."""
    cells: tuple[float, ...] = ()
    """With cells, the radius of the sphere or zero, and then the period of each true coordinate."""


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

    @property
    def is_round(self) -> bool:
        """Whether a reach is the same as a distance, and the same from either end."""
        return not (self.space.factors or self.ellipse)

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
            halvings = math.ceil(math.log2(max(arc / _SERIES_ARC, 1)))

        factors = [UNSHAPED] * len(periods) if self.shaped else []
        for column, number in enumerate(self.shaped, self._first_factor):
            periods.insert(column, math.inf)
            factors.insert(column, HOLDS_FACTOR)
            factors[self._column(number)] = column
        return Space(tuple(periods), float(self.sphere), halvings, tuple(factors), tuple(self.ellipse or ()))

    def _column(self, number: int) -> int:
        """Return the column of a flat axis. On a sphere, the first two axes take three columns."""
        return number + 1 if self.sphere else number

    @property
    def _first_factor(self) -> int:
        """The column of the first factor, which comes after all axes but the layers."""
        return self._column(len([axis for axis in self.axes if not axis.layer]))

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
        None may exceed the axis's. `radii` scales all other axes.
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
        return np.asarray(np.minimum(np.sqrt(_reaches(self.space, sites, points)), radii) / radii)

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


@helper
def _squared_arc(space: Space, squared_chord: Lanes) -> Lanes:
    """Convert squared chords of the sphere to squared arcs."""
    u = squared_chord * splat(1 / (space.sphere * space.sphere))
    scale = space.sphere * space.sphere
    for _ in range(space.halvings):
        u = u / (splat(2.0) + sqrt(larger(splat(4.0) - u, splat(0.0))))
        scale *= 4
    series = splat(0.0)
    for coefficient in _ARC_SERIES:
        series = fma(series, u, splat(coefficient))
    return series * u * splat(scale)


def factor_column(space: Space, column: int) -> int:
    """Return the column of a site that holds the factor of this column, or else `UNSHAPED` or `HOLDS_FACTOR`."""
    return space.factors[column] if space.factors else UNSHAPED


@overload(factor_column, jit_options={"forceinline": True})
def _compiled_factor_column(space, column):  # type: ignore[no-untyped-def]
    """Decide by the type of the space, so that factors cost nothing where no axis is shaped."""
    if len(space.types[Space._fields.index("factors")]):
        return lambda space, column: space.factors[column]
    return lambda space, column: UNSHAPED


def _stretches(space: Space, side: int) -> tuple[float, float]:
    """Return the eastward and northward factors of an ellipse, or zeros for a circle."""
    first = 2 if side == _NEITHER else 0
    return (space.ellipse[first], space.ellipse[first + 1]) if space.ellipse else (0.0, 0.0)


@overload(_stretches, jit_options={"forceinline": True})
def _compiled_stretches(space, side):  # type: ignore[no-untyped-def]
    """Decide by the type of the space, so that a circle pays nothing for ellipses."""
    if len(space.types[Space._fields.index("ellipse")]):
        return lambda space, side: space.ellipse[2:] if side == _NEITHER else space.ellipse[:2]
    return lambda space, side: (0.0, 0.0)


@helper
def _squared_stretch(
    space: Space, many: np.ndarray, group: int, stride: int, rows: np.ndarray, one: int, side: int
) -> Lanes:
    """Return the factor by which an ellipse stretches each squared arc, by its direction at the observation."""
    x = splat(rows[one, 0])
    y = splat(rows[one, 1])
    z = splat(rows[one, 2])
    dx = load(many, group) - x
    dy = load(many, group + stride) - y
    dz = load(many, group + 2 * stride) - z
    if side == _THE_MANY:
        x = load(many, group)
        y = load(many, group + stride)
        z = load(many, group + 2 * stride)

    # Only the ratio of these two matters. They are both zero where there is no direction.
    east = (x * dy - y * dx) * splat(space.sphere)
    north = (x * x + y * y) * dz - z * (x * dx + y * dy)
    east = east * east + splat(1e-280)
    north = north * north
    by_east, by_north = _stretches(space, side)
    return (east * splat(by_east * by_east) + north * splat(by_north * by_north)) / (east + north)


@helper
def _squared(space: Space, many: np.ndarray, group: int, stride: int, rows: np.ndarray, one: int, side: int) -> Lanes:
    """Return the squared distances from the row `one` to eight of `many`, with the factors that `side` holds."""
    squared = splat(0.0)
    for axis in range(len(space.periods)):
        factor = factor_column(space, axis)
        if factor == HOLDS_FACTOR:
            continue

        gap = load(many, group + axis * stride) - splat(rows[one, axis])
        if space.periods[axis] < math.inf:
            gap = absolute(gap)
            gap = smaller(splat(space.periods[axis]) - gap, gap)
        if factor != UNSHAPED and side == _THE_ONE:
            gap = gap * splat(rows[one, factor])
        if factor != UNSHAPED and side == _THE_MANY:
            gap = gap * load(many, group + factor * stride)

        squared = squared + gap * gap
        if axis == 2 and space.sphere:
            squared = _squared_arc(space, squared)
            if _stretches(space, side)[0]:
                squared = squared * _squared_stretch(space, many, group, stride, rows, one, side)
    return squared


@helper
def squared_distance(space: Space, many: np.ndarray, group: int, stride: int, sites: np.ndarray, site: int) -> Lanes:
    """Return the squared distances from one row of `sites` to the `group`-th eight positions of `many`.

    The axes of those positions lie `stride` vectors apart.
    """
    return _squared(space, many, group, stride, sites, site, np.int64(_NEITHER))


@helper
def squared_reach(space: Space, points: np.ndarray, group: int, stride: int, sites: np.ndarray, site: int) -> Lanes:
    """Do as `squared_distance` does, with the site's factors. The site covers a point if this is within its limit."""
    return _squared(space, points, group, stride, sites, site, np.int64(_THE_ONE))


@helper
def squared_reaches(space: Space, sites: np.ndarray, group: int, stride: int, point: np.ndarray) -> Lanes:
    """Return the squared reach from each of eight sites, which are columns, to the one row of `point`."""
    return _squared(space, sites, group, stride, point, np.int64(0), np.int64(_THE_MANY))


def covers(space: Space, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each row of `sites` covers the same column of `points`."""
    return np.asarray(_reaches(space, sites, points) <= sites[:, -2])


def _reaches(space: Space, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
    if space.ellipse:
        return np.asarray(_one_by_one(space, sites, points, _THE_ONE))
    return np.asarray(_paired_reach(space, sites, points))


def ellipse_distances(space: Space, points: np.ndarray, sites: np.ndarray) -> np.ndarray:
    """With an ellipse, return the distance for paired columns of `points` and rows of `sites`."""
    return np.asarray(np.sqrt(_one_by_one(space, sites, points, _NEITHER)))


@kernel
def _one_by_one(space: Space, sites: np.ndarray, points: np.ndarray, side: int) -> np.ndarray:
    """Return the squared reach or distance of each pair, leaving both ends where they lie, as an ellipse needs."""
    point = np.empty((len(points), WIDTH))
    lanes = np.empty(WIDTH)
    squared = np.empty(len(sites))
    for pair in range(len(sites)):
        for axis in range(len(points)):
            store(point, axis, splat(points[axis, pair]))
        store(lanes, 0, _squared(space, point, 0, 1, sites, pair, side))
        squared[pair] = lanes[0]
    return squared


@kernel
def _paired_reach(space: Space, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the squared reach from each row of `sites` to the same column of `points`."""
    axes = len(space.periods)
    count = points.shape[1]
    gaps = np.zeros((axes, WIDTH))  # eight sites, each moved so that its point is the origin
    origin = np.zeros((1, axes))
    squared = np.empty(groups(count) * WIDTH)
    for group in range(groups(count)):
        first = group * WIDTH
        for lane in range(min(WIDTH, count - first)):
            for axis in range(axes):
                gaps[axis, lane] = sites[first + lane, axis]
                if factor_column(space, axis) != HOLDS_FACTOR:
                    gaps[axis, lane] -= points[axis, first + lane]
        store(squared, group, squared_reaches(space, gaps, 0, 1, origin))
    return squared[:count]
