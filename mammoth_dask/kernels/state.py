"""Read one block's state: at its points for an aggregate, and between them for a trigger."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Doubt, Fields
from ..geometry.locate import Location
from ..memory.moves import gather
from .blending import mean, nearest
from .coasts import Watch, is_zero
from .fills import is_filled, may_hold_fills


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
    classes: bool = False
    """Whether its numbers are labels, such as kinds of land cover, which must not be interpolated."""
    watch: Watch | None = None
    """For a variable that may hold land stored as 0, how to notice that."""
    doubt: str = ""
    """Why the variable must be neither read nor changed, if that is so. A call that does neither may go on."""
    by_level: int | None = None
    """The grid's dimension of levels, if a trigger also wants each level's own sample. See `by_level.py`."""

    @property
    def is_everywhere(self) -> bool:
        """Whether it has no dimension of the grid, as a parameter has none. Every block and strip holds it once."""
        return all(axis is None for axis in self.axes)

    def valid(self, state: Fields) -> np.ndarray | None:
        """Return a view of the variable's mask that broadcasts against it, or None if it has no mask."""
        return self.mask.valid(state) if self.mask else None

    def on_grid(self, values: np.ndarray) -> np.ndarray:
        """Return a view with the grid's dimensions first, and then the variable's others.

        A dimension of the grid that the variable lacks has the size one.
        """
        own = [axis for axis in self.axes if axis is not None]
        others = [axis for axis in range(values.ndim) if axis not in own]
        view = values.transpose([*own, *others])
        return view[tuple(None if axis is None else slice(None) for axis in self.axes)]

    def read(self, state: Fields, name: str, shape: tuple[int, ...], points: np.ndarray) -> np.ndarray:
        """Return the variable's values at some points of a block, with NaN where it is masked."""
        values = gather(self.on_grid(state[name]), shape, points)
        if self.mask is None:
            return values
        valid = gather(self.on_grid(self.mask.valid(state)), shape, points)
        return np.where(valid, values, np.nan)

    def at_surface(self, points: np.ndarray, window: "Window") -> np.ndarray:
        """Return which of a block's points update this variable, which has no vertical dimension."""
        assert self.surface
        dim, level = self.surface
        levels = np.unravel_index(points, window.shape)[dim] + window.start[dim]
        return np.asarray(levels == level)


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
    values = {}
    for name, each in variables.items():
        values[name] = each.read(state, name, window.shape, local[:1] if each.is_everywhere else local)
    return Strip(points, values)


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
        self._coasts: dict[str, bool] = {}

    def sample(self, name: str, rows: slice) -> np.ndarray:
        """Interpolate a variable to some observations: across each level, and then between the levels.

        Both times, the weights of NaN values go to the other values. The result is NaN outside the grid, and where the
        nearest level has no value, as below the sea floor. Classes take the nearest value instead.
        """
        variable = self.variables[name]
        location = self.location.take(rows)
        if variable.doubt:
            raise Doubt(variable.doubt)

        blend = nearest if variable.classes else mean
        dtype = np.result_type(self.state[name].dtype, np.float64)
        vertical = location.vertical
        dims = [dim for dim, axis in enumerate(variable.axes) if axis is not None and dim != vertical]
        watch = variable.watch

        def across(level: np.ndarray | None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
            nonlocal watch
            for index, weight in location.corners(dims):
                if vertical is not None and level is not None:
                    index[vertical] = level
                values = self.at_points(name, index)
                if variable.watch and may_hold_fills(values) and self._samples_fills(name, location):
                    raise Doubt(variable.watch.refusal_of_fills)
                if watch and not values.all():
                    if self._samples_land(name, watch, location):
                        raise Doubt(watch.refusal)
                    watch = None  # that has looked at every corner
                yield values.astype(dtype, copy=False), weight

        if vertical is None or variable.axes[vertical] is None:
            return blend(across(None))
        levels = location.levels(by_member=variable.member is not None)
        on_levels = ((blend(across(level)), weight) for level, weight in levels)
        return blend(on_levels, variable.member, least=0.5)

    def _samples_fills(self, name: str, location: Location) -> bool:
        """Tell whether any observation would be sampled from land that is stored as a fill value."""
        variable = self.variables[name]
        member = None if variable.member is None else 1 + variable.member
        location = location.take(np.flatnonzero(location.inside()))
        return any(is_filled(self.at_points(name, index), member).any() for index in location.touched())

    def _samples_land(self, name: str, watch: Watch, location: Location) -> bool:
        """Tell whether any observation would be sampled from land that is stored as 0."""
        variable = self.variables[name]
        member = None if variable.member is None else 1 + variable.member
        location = location.take(np.flatnonzero(location.inside()))
        on_zero = np.array(False)
        on_far = np.array(False)
        for index in location.touched():
            values = self.at_points(name, index)
            on_zero = on_zero | is_zero(values, member)
            on_far = on_far | watch.is_far(values, member)
        if not on_zero.any():
            return False
        if watch.found or (on_zero & on_far).any():
            return True
        return self.has_coast(name, watch)

    def has_coast(self, name: str, watch: Watch) -> bool:
        """Tell whether the block has a coast of land that is stored as 0."""
        if name not in self._coasts:
            self._coasts[name] = watch.has_coast(self.state[name], self.variables[name].valid(self.state))
        return self._coasts[name]

    def at_points(self, name: str, index: list[np.ndarray]) -> np.ndarray:
        """Read a variable at some indices of the whole grid, from the block or else from the strips."""
        points, foreign = self.window.from_grid(index)
        values = self.variables[name].read(self.state, name, self.window.shape, points)
        rows = np.flatnonzero(foreign)
        if self.variables[name].is_everywhere:
            if self.strips:  # away from the home grid, the block is only a stand-in
                values[rows] = self.strips[0].values[name]
        elif len(rows):
            wanted = np.ravel_multi_index([along[rows] for along in index], self.window.grid_shape)
            for each in self.strips:
                slots = np.minimum(np.searchsorted(each.points, wanted), len(each.points) - 1)
                held = each.points[slots] == wanted
                values[rows[held]] = each.values[name][slots[held]]
        return values


class Samplers:
    """Interpolates the variables of several grids, each with the sampler of its own grid."""

    def __init__(self, samplers: Sequence[Sampler]) -> None:
        self.by_name = {name: sampler for sampler in samplers for name in sampler.variables}
        self.names = tuple(self.by_name)

    def sample(self, name: str, rows: slice) -> np.ndarray:
        return self.by_name[name].sample(name, rows)


class Prefixed:
    """Offers the samples of several states side by side, each with a prefix before its names."""

    def __init__(self, by_prefix: Mapping[str, Samplers]) -> None:
        self.by_name = {prefix + name: (own, name) for prefix, own in by_prefix.items() for name in own.names}
        self.names = tuple(self.by_name)

    def sample(self, name: str, rows: slice) -> np.ndarray:
        samplers, own = self.by_name[name]
        return samplers.sample(own, rows)


class Presampled:
    """Values that are interpolated already. A part of a split trigger carries these instead of the block."""

    def __init__(self, values: Fields, doubts: Mapping[str, str] | None = None) -> None:
        self.values = values
        self.doubts = doubts or {}
        self.names = (*values, *self.doubts)

    @classmethod
    def of(cls, source: "Samplers | Prefixed | Presampled", rows: slice) -> "Presampled":
        """Sample every variable. A doubt about one is raised only when that one is read."""
        values = {}
        doubts = {}
        for name in source.names:
            try:
                values[name] = source.sample(name, rows)
            except Doubt as doubt:
                doubts[name] = str(doubt)
        return cls(values, doubts)

    def sample(self, name: str, rows: slice) -> np.ndarray:
        if name in self.doubts:
            raise Doubt(self.doubts[name])
        return self.values[name][rows].copy()
