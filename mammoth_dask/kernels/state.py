"""Read one block's state: at its points for an aggregate, and between them for a trigger."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Fields
from ..geometry.locate import Location
from ..memory.moves import gather

_NETCDF_FILL = 9.969209968386869e36


class Mask(NamedTuple):
    """A variable's mask. `key` is its name in a block's state, and `has` says which of the variable's axes it has."""

    key: str
    has: tuple[bool, ...]

    def valid(self, state: Fields) -> np.ndarray:
        """Return a view of the mask that broadcasts against the variable."""
        return state[self.key][tuple(slice(None) if has else None for has in self.has)]


class Variable(NamedTuple):
    """How a variable lies on the grid."""

    axes: tuple[int | None, ...]
    """For each dimension of the grid, the variable's axis, or None where it lacks one."""
    writable: bool = True
    surface: tuple[int, int] | None = None
    """For a variable without the vertical dimension: that dimension, and the level whose points update it."""
    member: int | None = None
    """The place of the members among the variable's dimensions that are not the grid's."""
    mask: Mask | None = None

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """Return a view with the grid's dimensions first, and then the variable's others.

        A dimension of the grid that the variable lacks has the size one.
        """
        own = [axis for axis in self.axes if axis is not None]
        view = values.transpose([*own, *(axis for axis in range(values.ndim) if axis not in own)])
        return view[tuple(None if axis is None else slice(None) for axis in self.axes)]

    def read(self, state: Fields, name: str, shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
        """Return the variable's values at some points of a block, with NaN where it is masked."""
        values = gather(self.on_grid(state[name]), shape, points)
        if self.mask is None:
            return values
        return np.where(gather(self.on_grid(self.mask.valid(state)), shape, points), values, np.nan)

    def at_surface(self, points: np.ndarray, window: "Window") -> np.ndarray:
        """Return which of a block's points update this variable, which has no vertical dimension."""
        assert self.surface
        dim, level = self.surface
        return np.asarray(np.unravel_index(points, window.shape)[dim] == level - window.start[dim])


class Strip(NamedTuple):
    """The points of one block that its neighbours interpolate from, by sorted flat index in the whole grid."""

    points: np.ndarray
    values: Fields


@dataclass(frozen=True)
class Window:
    """Where a block lies in its grid."""

    start: tuple[int, ...]
    shape: tuple[int, ...]
    grid_shape: tuple[int, ...]

    def to_grid(self, points: np.ndarray) -> np.ndarray:
        """Convert flat indices in the block to flat indices in the whole grid."""
        index = np.unravel_index(points, self.shape)
        return np.ravel_multi_index([along + start for along, start in zip(index, self.start)], self.grid_shape)

    def from_grid(self, index: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Convert indices in the whole grid to flat ones in the block, and mark those that lie outside it."""
        points = np.zeros(len(index[0]), np.int64)
        foreign = np.zeros(len(index[0]), bool)
        for along, start, size in zip(index, self.start, self.shape):
            local = along - start
            foreign |= (local < 0) | (local >= size)
            points = points * size + local
        points[foreign] = 0
        return points, foreign


def strip(state: Fields, variables: Mapping[str, Variable], window: Window, points: np.ndarray) -> Strip:
    """Copy some points of a block for its neighbours. `points` are flat indices in the whole grid."""
    local, _ = window.from_grid(np.unravel_index(points, window.grid_shape))
    return Strip(points, {name: each.read(state, name, window.shape, local) for name, each in variables.items()})


class Sampler:
    """Interpolates a block's variables, with its neighbours' strips, to observations."""

    def __init__(
        self, state: Fields, variables: Mapping[str, Variable], window: Window, strips: Sequence[Strip], at: Location
    ) -> None:
        self.state = state
        self.variables = variables
        self.window = window
        self.strips = strips
        self.location = at

    def sample(self, name: str, rows: slice) -> np.ndarray:
        """Interpolate a variable to some observations: across each level, and then between the levels.

        Both times, the weights of NaN values go to the other values. The result is NaN outside the grid, and where the
        nearest level has no value, as below the sea floor.
        """
        variable = self.variables[name]
        location = self.location.take(rows)
        dtype = np.result_type(self.state[name].dtype, np.float64)
        vertical = location.vertical
        dims = [dim for dim, axis in enumerate(variable.axes) if axis is not None and dim != vertical]

        def across(level: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for index, weight in location.corners(dims):
                if vertical is not None and level is not None:
                    index[vertical] = level
                yield self.at_points(name, index).astype(dtype, copy=False), weight

        if vertical is None or variable.axes[vertical] is None:
            return _mean(across(None))
        levels = location.levels(by_member=variable.member is not None)
        return _mean(((_mean(across(level)), weight) for level, weight in levels), variable.member, least=0.5)

    def at_points(self, name: str, index: list[np.ndarray]) -> np.ndarray:
        """Read a variable at some indices of the whole grid, from the block or else from the strips."""
        points, foreign = self.window.from_grid(index)
        values = self.variables[name].read(self.state, name, self.window.shape, points)
        rows = np.flatnonzero(foreign)
        if len(rows):
            wanted = np.ravel_multi_index([along[rows] for along in index], self.window.grid_shape)
            for each in self.strips:
                slots = np.minimum(np.searchsorted(each.points, wanted), len(each.points) - 1)
                held = each.points[slots] == wanted
                values[rows[held]] = each.values[name][slots[held]]
        return values


def _mean(weighted: Iterable[tuple[np.ndarray, np.ndarray]], member: int | None = None, least: float = 0) -> np.ndarray:
    """Return the weighted mean of the values that are not missing, or NaN if their weights come to under `least`.

    Each member may have weights of its own.
    """
    sums = 0.0
    weights = 0.0
    for values, weight in weighted:
        axes = (0, 1 + (member or 0))[: weight.ndim]
        weight = np.expand_dims(weight, [axis for axis in range(values.ndim) if axis not in axes])
        if not ((abs(values) < _NETCDF_FILL).all() and weight.all()):
            unused = np.isnan(values) | (values == _NETCDF_FILL) | (weight == 0)
            values = np.where(unused, 0, values)
            weight = np.where(unused, weight * 0, weight)
        sums = sums + weight * values
        weights = weights + weight
    with np.errstate(invalid="ignore"):
        mean = np.asarray(sums / weights)
    return np.where(np.less(weights, least - 1e-12), np.nan, mean) if least else mean


class Samplers:
    """Interpolates the variables of several grids, each with the sampler of its own grid."""

    def __init__(self, samplers: Sequence[Sampler]) -> None:
        self.by_name = {name: sampler for sampler in samplers for name in sampler.variables}
        self.names = tuple(self.by_name)

    def sample(self, name: str, rows: slice) -> np.ndarray:
        return self.by_name[name].sample(name, rows)


class Presampled:
    """Values that are interpolated already. A part of a split trigger carries these instead of the block."""

    def __init__(self, values: Fields) -> None:
        self.values = values
        self.names = tuple(values)

    def sample(self, name: str, rows: slice) -> np.ndarray:
        return self.values[name][rows].copy()
