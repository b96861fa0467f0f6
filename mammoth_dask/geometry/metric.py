"""Measure distance. Every kind of grid is embedded in one Euclidean space, where the cut-off is a ball.

Each axis is stretched so that its own cut-off equals the radius. Latitude and longitude become three axes, and their
chord is turned into an arc. Layers become an axis on which neighbours lie four radii apart, so that nothing reaches
from one to the next.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..simd.jit import helper, kernel
from ..simd.lanes import WIDTH, Lanes, absolute, fma, groups, larger, load, smaller, splat, sqrt, store

LAYER_RADIUS = 0.25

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


@dataclass(frozen=True)
class Metric:
    """The axes that count towards distance, and the radius.

    On a sphere the first two axes are latitude and longitude, and `sphere` is its radius in the unit of distance.
    """

    radius: float
    axes: tuple[Axis, ...]
    sphere: float = 0.0

    @property
    def flat_axes(self) -> tuple[Axis, ...]:
        return self.axes[2:] if self.sphere else self.axes

    @cached_property
    def space(self) -> Space:
        periods = [math.inf] * 3 * bool(self.sphere) + [axis.period * self.stretch(axis) for axis in self.flat_axes]
        # Twice the radius, since two observations that cover one point can be that far apart.
        arc = min(2 * self.radius / self.sphere, math.pi) if self.sphere else 0.0
        return Space(tuple(map(float, periods)), float(self.sphere), math.ceil(math.log2(max(arc / _SERIES_ARC, 1))))

    def stretch(self, axis: Axis) -> float:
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
        for axis, values in zip(self.flat_axes, coordinates[2:] if self.sphere else coordinates):
            if axis.log:
                values = np.log(values)
            elif axis.period < math.inf:
                values = values % axis.period
            positions.append(values if axis.radius == self.radius else values * self.stretch(axis))
        return positions

    def sites(self, coordinates: Sequence[np.ndarray], radii: np.ndarray | None = None) -> np.ndarray:
        """Return each observation's site: a row with its position, the largest squared distance that it covers, and its
        radius.
        """
        radius = np.array([self.radius]) if radii is None else radii
        columns = [*self.embed(coordinates), self._limit(radius), radius]
        sites = np.empty((*np.broadcast_shapes(*(column.shape for column in columns)), len(columns)))
        step = 4096 if sites.ndim == 2 else len(sites)  # rows at a time, while they are in the cache
        for start in range(0, len(sites), step):
            for number, column in enumerate(columns):
                sites[start : start + step, ..., number] = column[start : start + step] if len(column) > 1 else column
        return sites.reshape(-1, len(columns))

    def _limit(self, radius: np.ndarray) -> np.ndarray:
        """Return the largest squared distance that a radius covers."""
        if self.sphere or any(axis.log or not (axis.layer or axis.radius == self.radius) for axis in self.axes):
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
        if self.sphere:
            north, east = self._north_and_east(points[:3], sites.T[:3])
            offsets = {self.axes[0].name: north, self.axes[1].name: east, "north": north, "east": east}
        for row, axis in enumerate(self.flat_axes, 3 * bool(self.sphere)):
            offset = (points[row] - sites[:, row]) / self.stretch(axis)
            if axis.period < math.inf:
                offset -= axis.period * np.round(offset / axis.period)
            if not axis.layer:
                offsets[axis.name] = offset
        return offsets

    def _north_and_east(self, points: np.ndarray, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y, z = origins / self.sphere
        dx, dy, dz = (points - origins) / self.sphere
        ring = np.hypot(x, y)
        east = (x * dy - y * dx) / ring
        north = ring * dz - z * (x * dx + y * dy) / ring
        sine = np.hypot(north, east)
        arc = np.arctan2(sine, 1 + x * dx + y * dy + z * dz) * self.sphere / self.stretch(self.axes[0])
        scale = np.divide(arc, sine, out=np.zeros_like(arc), where=sine > 0)
        return north * scale, east * scale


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


@helper
def squared_distance(space: Space, many: np.ndarray, group: int, stride: int, sites: np.ndarray, site: int) -> Lanes:
    """Return the squared distances from one row of `sites` to the `group`-th eight positions of `many`.

    The axes of those positions lie `stride` vectors apart.
    """
    squared = splat(0.0)
    for axis in range(len(space.periods)):
        gap = load(many, group + axis * stride) - splat(sites[site, axis])
        if space.periods[axis] < math.inf:
            gap = absolute(gap)
            gap = smaller(splat(space.periods[axis]) - gap, gap)
        squared = squared + gap * gap
        if axis == 2 and space.sphere:
            squared = _squared_arc(space, squared)
    return squared


@kernel
def covers(space: Space, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each row of `sites` covers the same column of `points`."""
    axes, count = points.shape
    gaps = np.zeros((axes, WIDTH))
    origin = np.zeros((1, axes))
    squared = np.empty(WIDTH)
    covered = np.empty(count, np.bool_)
    for group in range(groups(count)):
        first = group * WIDTH
        for lane in range(min(WIDTH, count - first)):
            for axis in range(axes):
                gaps[axis, lane] = points[axis, first + lane] - sites[first + lane, axis]
        store(squared, 0, squared_distance(space, gaps, 0, 1, origin, 0))
        for lane in range(min(WIDTH, count - first)):
            covered[first + lane] = squared[lane] <= sites[first + lane, axes]
    return covered
