"""One block as an aggregate sees it, and the state at some of its points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Doubt, Fields, Lazy
from ..geometry.grid import Grid
from ..geometry.stride import Lattice
from ..memory.moves import gather
from .state import Sampler, Strip, Variable, Window


@dataclass(frozen=True)
class PointState:
    """The variables and coordinates at some points, in the order of the work.

    Nothing is copied until it is read.
    """

    points: np.ndarray
    """Flat indices in the block."""
    views: Fields
    """Arrays that broadcast against `shape`. `slots` holds the flat index of each point in them."""
    shape: tuple[int, ...]
    slots: np.ndarray
    located_by: tuple[str, ...]
    valid: Fields = field(default_factory=dict)
    """Views of the masks of some variables, which are read as NaN elsewhere."""
    doubts: Mapping[str, str] = field(default_factory=dict)
    """The variables that must not be read, each with the reason."""

    def take(self, index: np.ndarray | slice) -> "PointState":
        return replace(self, points=self.points[index], slots=self.slots[index])

    def read(self, name: str) -> np.ndarray:
        """Return a copy of one variable at the points, with NaN where it is masked."""
        if name in self.doubts:
            raise Doubt(self.doubts[name])
        return self._copy(name)

    def _copy(self, name: str) -> np.ndarray:
        values = gather(self.views[name], self.shape, self.slots)
        if name in self.valid and values.dtype.kind in "fc":
            return np.where(gather(self.valid[name], self.shape, self.slots), values, np.nan)
        return values

    def lazy(self) -> Lazy:
        return Lazy(self.views, self.read)

    def describe(self, item: int) -> str:
        """Name one point by its coordinates, for an error message."""
        return "the point at " + ", ".join(f"{name}={self._copy(name)[item]}" for name in self.located_by)

    def share(self, start: int, stop: int) -> "PointState":
        """Return a range of the points, with a copy of only their values."""
        part = self.take(slice(start, stop))
        views = {name: part._copy(name) for name in self.views}
        return replace(part, views=views, shape=(stop - start,), slots=np.arange(stop - start), valid={})


class Points(NamedTuple):
    """The positions of some points of a grid.

    `coordinates` broadcast against the grid, and `located_by` names those that identify a point in an error message.
    """

    grid: Grid
    coordinates: Fields
    located_by: tuple[str, ...]


class Nodes(NamedTuple):
    """With a stride, the nodes that a block's points lie between. The outermost can belong to other blocks."""

    lattice: Lattice
    points: Points
    variables: tuple[str, ...]
    """The variables that are read at the nodes. Strips bring them from other blocks."""


class Block(NamedTuple):
    """Everything that an aggregate knows of its block: where it lies, and its state."""

    number: int
    window: Window
    points: Points
    variables: Mapping[str, Variable]
    state: Fields
    nodes: Nodes | None = None
    strips: Sequence[Strip] = ()

    def at(self, points: np.ndarray) -> PointState:
        """Return the state at some points, given by their flat indices in the block."""
        views = dict(self.points.coordinates)
        valid = {}
        doubts = {}
        for name, variable in self.variables.items():
            views[name] = variable.on_grid(self.state[name])
            if variable.mask:
                valid[name] = variable.on_grid(variable.mask.valid(self.state))
            if variable.doubt:
                doubts[name] = variable.doubt
        return PointState(
            points,
            views,
            self.window.shape,
            slots=points,
            located_by=self.points.located_by,
            valid=valid,
            doubts=doubts,
        )

    def at_nodes(self) -> PointState:
        """Return the state at the nodes of a stride."""
        assert self.nodes
        grid = self.nodes.points.grid
        location = self.nodes.lattice.location()
        sampler = Sampler(self.state, self.variables, self.window, self.strips, location)

        views = dict(self.nodes.points.coordinates)
        for name in self.nodes.variables:
            values = sampler.at_points(name, list(location.lower))
            views[name] = values.reshape(*grid.shape, *values.shape[1:])

        every = np.arange(grid.size)
        doubts = {name: variable.doubt for name, variable in self.variables.items() if variable.doubt}
        return PointState(every, views, grid.shape, slots=every, located_by=self.nodes.points.located_by, doubts=doubts)
