"""Measure distances and reaches in the space that a `Metric` embeds a grid in, eight at a time."""

import math
from typing import NamedTuple

import numpy as np
from numba.extending import overload

from ..simd.jit import helper, kernel
from ..simd.lanes import WIDTH, Lanes, absolute, fma, groups, larger, load, smaller, splat, sqrt, store

UNSHAPED = -1
HOLDS_FACTOR = -2
"""The search passes over such a column. With cells, the true coordinates are marked so too."""

# Which side of a comparison holds the factors.
_NEITHER = 0
_THE_ONE = 1
_THE_MANY = 2

# (arc / chord)² as a series in chord², on the unit sphere: exact to rounding for arcs up to 0.4.
_ARC_SERIES = tuple(2 / (n * n * math.comb(2 * n, n)) for n in range(11, 0, -1))
SERIES_ARC = 0.4

NEGLIGIBLE = 2.0**-60
"""A scaled distance below this is only the trace of an infinite entry."""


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
    negligible: float = 0.0
    """If an entry of the radius is infinite, the distance below which a pair differs along such axes alone."""


def clear_traces(space: Space, distance: np.ndarray, scaled_distance: np.ndarray) -> None:
    """Set to zero, in place, what is left of the offsets along infinite entries."""
    if space.negligible:
        distance[distance < space.negligible] = 0
        scaled_distance[scaled_distance < NEGLIGIBLE] = 0


def nearness(distance: np.ndarray, scaled_distance: np.ndarray) -> np.ndarray:
    """Return what ranks pairs: the scaled distance or, in a cell or under an infinite radius, the distance."""
    return np.where(scaled_distance > 0, scaled_distance, distance * NEGLIGIBLE**2)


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
    return _squared(space, points, group, stride, sites, np.int64(site), np.int64(_THE_ONE))


@helper
def squared_reaches(space: Space, sites: np.ndarray, group: int, stride: int, point: np.ndarray) -> Lanes:
    """Return the squared reach from each of eight sites, which are columns, to the one row of `point`."""
    return _squared(space, sites, group, stride, point, np.int64(0), np.int64(_THE_MANY))


def covers(space: Space, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return whether each row of `sites` covers the same column of `points`."""
    return np.asarray(paired_reaches(space, sites, points) <= sites[:, -2])


def paired_reaches(space: Space, sites: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the squared reach from each row of `sites` to the same column of `points`."""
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
    """Do as `paired_reaches` does, eight pairs at a time."""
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
        store(squared, group, squared_reaches(space, gaps, np.int64(0), np.int64(1), origin))
    return squared[:count]
