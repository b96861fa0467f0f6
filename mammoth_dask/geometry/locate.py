"""Find where observations lie on a grid, as fractional indices."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from ..simd.jit import kernel, read_only
from .grid import Grid, varying
from .irregular import Bracket, locate_irregular
from .metric import Axis

_ROUNDING = 1e-11
"""An observation within this share of a cell from a point lies on it. Else rounding would decide if it is on land."""
ROWS = 2**16
"""How many observations' profiles are held at once."""


@dataclass(frozen=True)
class Location:
    """Where some observations lie: each is `fraction` of the way from the index `lower` to the index `upper`.

    The arrays have a row for each dimension and a column for each observation. Outside the grid the fraction is NaN.
    Where there is nothing to interpolate, `lower` and `upper` are equal.
    """

    lower: np.ndarray
    upper: np.ndarray
    fraction: np.ndarray
    vertical: int | None = None
    """The dimension of the levels."""
    by_member: np.ndarray | None = None
    """Where members have their own levels, a row for each: the observation's fractional index among them."""

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Location":
        """Return the location with a change made to each of its arrays."""
        by_member = None if self.by_member is None else change(self.by_member)
        return Location(change(self.lower), change(self.upper), change(self.fraction), self.vertical, by_member)

    def take(self, rows: np.ndarray | slice) -> "Location":
        if isinstance(rows, slice):
            return self.map(lambda part: part[:, rows])
        return self.map(lambda part: part.take(rows, axis=1))

    @property
    def brackets(self) -> Bracket:
        return self.lower, self.upper, self.fraction

    def along(self, dim: int) -> Bracket:
        """Return views of the arrays for one dimension."""
        return self.lower[dim], self.upper[dim], self.fraction[dim]

    def nearest(self) -> np.ndarray:
        return np.where(self.fraction > 0.5, self.upper, self.lower)

    def inside(self) -> np.ndarray:
        return ~np.isnan(self.fraction).any(axis=0)

    def corners(self, dims: Sequence[int]) -> Iterator[tuple[list[np.ndarray], np.ndarray]]:
        """Yield the indices and the weight of each corner of the cells, interpolating along `dims` only."""
        split = [dim for dim in dims if self.fraction[dim].any()]
        for sides in product((False, True), repeat=len(split)):
            index = list(self.lower)
            weight = np.ones(self.lower.shape[1])
            for dim, is_upper in zip(split, sides):
                if is_upper:
                    index[dim] = self.upper[dim]
                    weight *= self.fraction[dim]
                else:
                    weight *= 1 - self.fraction[dim]
            yield index, weight

    def levels(self, by_member: bool) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each level that is interpolated from, and its weights.

        There is one weight for each observation, or with `by_member` a row of them.
        """
        assert self.vertical is not None
        if not by_member or self.by_member is None:
            for index, weight in self.corners([self.vertical]):
                yield index[self.vertical], weight
            return

        known = np.nan_to_num(self.by_member)
        first = np.floor(known.min(axis=0)).astype(np.int32)
        last = np.ceil(known.max(axis=0)).astype(np.int32)
        for step in range((last - first).max(initial=0) + 1):
            level = first + step
            weights = np.maximum(1 - abs(self.by_member - level), 0)
            yield np.minimum(level, last), weights.T

    def touched(self) -> Iterator[list[np.ndarray]]:
        """Yield the indices of all points that any variable is interpolated from."""
        for index, _ in self.corners(range(len(self.lower))):
            yield index
        if self.vertical is not None and self.by_member is not None:
            across = self.corners([dim for dim in range(len(self.lower)) if dim != self.vertical])
            for (index, _), (level, _) in product(across, self.levels(by_member=True)):
                yield [level if dim == self.vertical else along for dim, along in enumerate(index)]


def locate(grid: Grid, coordinates: Sequence[np.ndarray], sample: str | None) -> Location:
    """Locate observations, given one array of their coordinates for each axis of the grid's metric.

    By default they are interpolated linearly, but across an irregular grid that is no map they take the nearest point.
    `sample` overrides that.
    """
    axes = grid.metric.axes
    shape = len(grid.shape), len(coordinates[0])
    vertical = next((span[0] for axis, span in zip(axes, grid.spans) if axis.upright), None)
    location = Location(np.zeros(shape, np.int32), np.zeros(shape, np.int32), np.zeros(shape), vertical)
    is_linear_across = sample == "linear"
    if sample is None:
        is_linear_across = grid.is_mapped or not grid.irregular

    def settle(axis: Axis, dim: int) -> None:
        is_across = not (axis.upright or axis.timed)
        _settle(location.along(dim), is_linear_across if is_across else sample != "nearest")

    def put(dim: int, bracket: Bracket) -> None:
        for target, values in zip(location.along(dim), bracket):
            target[:] = values

    by_column = []  # axes that differ from column to column, which must wait until the others are located
    for number, axis in enumerate(axes):
        dim = grid.spans[number][0]
        if number in grid.irregular:
            continue
        if set(varying(grid.coordinates[number])) - {dim}:
            by_column.append(number)
            continue
        _on_straight_axis(grid, number, coordinates[number], location.along(dim))
        settle(axis, dim)

    if grid.irregular:
        for dim, bracket in locate_irregular(grid, coordinates, location.brackets, is_linear_across).items():
            put(dim, bracket)
            settle(axes[grid.irregular[0]], dim)

    for number in by_column:
        dim = grid.spans[number][0]
        put(dim, _in_columns(axes[number], grid.coordinates[number], dim, coordinates[number], location))
        settle(axes[number], dim)
    return location


def _on_straight_axis(grid: Grid, number: int, given: np.ndarray, bracket: Bracket) -> None:
    """Fill in the bracket of each value along an axis that varies along its own dimension alone."""
    axis = grid.metric.axes[number]
    points, values = _scaled(axis, grid.coordinates[number].ravel(), given)
    period = axis.period
    if grid.metric.sphere and number == 1:  # the longitude
        points, values, period = _unrolled(points, values)
    _on_axis(points, values, period, bracket)

    if axis.upright and axis.upright.ends:  # within the outermost cells, a row takes their levels' values
        low, high = axis.upright.ends
        _, _, fraction = bracket
        fraction[np.isnan(fraction) & (low <= given) & (given <= high)] = 0


def among_members(
    grid: Grid, coordinates: Sequence[np.ndarray], location: Location, levels: Iterable[np.ndarray], sample: str | None
) -> Location:
    """Locate observations among each member's own `levels` too.

    An observation that is outside the levels of any member is outside for all.
    """
    found = []
    for points in levels:
        number = next(number for number, axis in enumerate(grid.metric.axes) if axis.upright)
        bracket = _in_columns(grid.metric.axes[number], points, grid.spans[number][0], coordinates[number], location)
        _settle(bracket, sample != "nearest")
        lower, _, fraction = bracket
        found.append(lower + fraction)
    if not found:
        return location
    by_member = np.stack(found)
    by_member[:, np.isnan(by_member).any(axis=0)] = np.nan
    return replace(location, by_member=by_member)


def _scaled(axis: Axis, points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (np.log(points), np.log(values)) if axis.log else (points, values)


def _on_axis(points: np.ndarray, values: np.ndarray, period: float, bracket: Bracket) -> None:
    """Fill in the bracket of each value among the points of one axis.

    The points may come in any order. Of several at one place the first is used, and one at NaN never is.
    """
    if period < math.inf:
        points = points % period
        values = values % period
    ordered, index = np.unique(points, return_index=True)
    index = index[np.isfinite(ordered)]
    ordered = ordered[np.isfinite(ordered)]
    if period < math.inf:
        ordered = np.r_[ordered[-1] - period, ordered, ordered[0] + period]
        index = np.r_[index[-1], index, index[0]]
    _bracket(ordered, index.astype(np.int32), read_only(values), _edge(ordered), bracket)


def _edge(ordered: np.ndarray) -> float:
    """Return how far beyond the outermost point still counts as on it. Coordinates are rounded, often to float32."""
    ends = ordered[[0, -1]]
    step = (ends[1] - ends[0]) / max(len(ordered) - 1, 1)
    rounding = 0.0
    if (ends.astype(np.float32) == ends).all():
        rounding = np.abs(ends).max() * np.finfo(np.float32).eps
    return float(np.clip(rounding, step * 1e-9, step * 1e-3))


def _unrolled(points: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Return longitudes as points and values on an axis, and that axis's period.

    A global grid has the period 360. For a regional grid, the circle is cut in the one wide gap.
    """
    ordered = np.unique(points[np.isfinite(points)] % 360)
    gaps = np.diff(ordered, append=ordered[0] + 360)
    widest = gaps.argmax()
    if len(gaps) > 1 and gaps[widest] <= 1.5 * np.partition(gaps, -2)[-2]:
        return points, values, 360
    cut = (ordered[widest] + gaps[widest] / 2) % 360
    points = points % 360
    values = values % 360
    return np.where(points >= cut, points - 360, points), np.where(values >= cut, values - 360, values), math.inf


@kernel
def _bracket(ordered: np.ndarray, index: np.ndarray, values: np.ndarray, edge: float, bracket: Bracket) -> None:
    """Fill in the bracket of each value among sorted points, whose indices in the grid are `index`."""
    lower, upper, fraction = bracket
    last = len(ordered) - 1
    density = last / (ordered[last] - ordered[0])
    for row, value in enumerate(values):
        if not ordered[0] < value < ordered[last]:
            end = last if value >= ordered[last] else 0
            lower[row] = upper[row] = index[end]
            fraction[row] = 0.0 if abs(value - ordered[end]) <= edge else np.nan
            continue
        cell = min(int((value - ordered[0]) * density), last - 1)  # right at once on an even grid
        if not ordered[cell] <= value < ordered[cell + 1]:
            cell = np.searchsorted(ordered, value, side="right") - 1  # type: ignore[assignment]
        lower[row] = index[cell]
        upper[row] = index[cell + 1]
        fraction[row] = (value - ordered[cell]) / (ordered[cell + 1] - ordered[cell])


def _in_columns(axis: Axis, points: np.ndarray, dim: int, values: np.ndarray, location: Location) -> Bracket:
    """Find each value in the profile of a vertical coordinate, interpolated to where its observation lies."""
    points, values = _scaled(axis, points, values)
    margin = 0.5 if axis.upright else 0.0
    to_zero = bool(axis.upright and axis.upright.ocean and not axis.log)
    brackets = []
    for start in range(0, max(len(values), 1), ROWS):
        rows = slice(start, start + ROWS)
        profiles = profiles_at(points, dim, location.take(rows))
        brackets.append(_in_profiles(profiles, np.ascontiguousarray(values[rows]), margin, to_zero))
    lower, upper, fraction = map(np.concatenate, zip(*brackets))
    return lower, upper, fraction


def profiles_at(points: np.ndarray, dim: int, location: Location) -> np.ndarray:
    """Return a row for each observation: the values along `dim` of an array on the grid, where the observation lies."""
    others = [each for each in range(points.ndim) if each != dim]
    varied = [other for other in others if points.shape[other] > 1]
    columns = np.moveaxis(points, dim, -1)
    near = Location(location.lower, location.upper, np.nan_to_num(location.fraction))
    profiles, weights = np.zeros((2, location.lower.shape[1], points.shape[dim]))
    for index, weight in near.corners(varied):
        profile = columns[tuple(index[other] % points.shape[other] for other in others)]
        profiles += weight[:, None] * np.nan_to_num(profile)
        weights += weight[:, None] * ~np.isnan(profile)
    with np.errstate(invalid="ignore"):
        return np.asarray(profiles / weights)


@kernel
def _in_profiles(profiles: np.ndarray, values: np.ndarray, margin: float, to_zero: bool) -> Bracket:
    """Return the bracket of each value in its own profile.

    A value counts as on an end if it is up to `margin` spacings beyond it or, with `to_zero`, between that end and
    zero.
    """
    lower = np.zeros(len(values), np.int32)
    upper = np.zeros(len(values), np.int32)
    fraction = np.empty(len(values))
    for row, value in enumerate(values):
        fraction[row] = np.nan
        closest = math.inf
        for level in range(profiles.shape[1]):
            here = profiles[row, level]
            after = profiles[row, min(level + 1, profiles.shape[1] - 1)]
            if abs(here - value) < closest:
                lower[row] = level
                upper[row] = level
                closest = abs(here - value)
            if closest <= 1e-12 * abs(value):
                fraction[row] = 0.0
                break
            if here < value < after or after < value < here:
                lower[row] = level
                upper[row] = level + 1
                fraction[row] = (value - here) / (after - here)
                break
        if np.isnan(fraction[row]):
            end = profiles[row, lower[row]]
            for beside in profiles[row, max(lower[row] - 1, 0) : lower[row] + 2]:
                is_in_the_cell = closest <= margin * abs(beside - end)
                is_below_the_surface = to_zero and min(end, 0) <= value <= max(end, 0)
                if closest < math.inf and (is_in_the_cell or is_below_the_surface):
                    fraction[row] = 0.0
    return lower, upper, fraction


@kernel
def _settle(bracket: Bracket, linear: bool) -> None:
    """Collapse a bracket where one point is enough, so that no strip is fetched for a zero weight."""
    lower, upper, fraction = bracket
    for row in range(len(lower)):
        if np.isnan(fraction[row]):
            upper[row] = lower[row]
        elif not (linear and _ROUNDING < fraction[row] < 1 - _ROUNDING):
            if fraction[row] > 0.5:
                lower[row] = upper[row]
            upper[row] = lower[row]
            fraction[row] = 0.0
