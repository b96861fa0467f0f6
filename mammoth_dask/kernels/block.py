"""One block as an aggregate sees it, and the state at some of its points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Fields, Lazy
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

    def take(self, index: np.ndarray | slice) -> "PointState":
        return PointState(self.points[index], self.views, self.shape, self.slots[index], self.located_by, self.valid)

    def read(self, name: str) -> np.ndarray:
        """Return a copy of one variable at the points, with NaN where it is masked."""
        values = gather(self.views[name], self.shape, self.slots)
        if name in self.valid and values.dtype.kind in "fc":
            return np.where(gather(self.valid[name], self.shape, self.slots), values, np.nan)
        return values

    def lazy(self) -> Lazy:
        return Lazy(self.views, self.read)

    def describe(self, item: int) -> str:
        """Name one point by its coordinates, for an error message."""
        return "the point at " + ", ".join(f"{name}={self.read(name)[item]}" for name in self.located_by)

    def share(self, start: int, stop: int) -> "PointState":
        """Return a range of the points, with a copy of only their values."""
        part = self.take(slice(start, stop))
        views = {name: part.read(name) for name in self.views}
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
        views = self.points.coordinates | {k: each.on_grid(self.state[k]) for k, each in self.variables.items()}
        valid = {k: each.on_grid(each.mask.valid(self.state)) for k, each in self.variables.items() if each.mask}
        return PointState(points, views, self.window.shape, points, self.points.located_by, valid)

    def at_nodes(self) -> PointState:
        """Return the state at the nodes of a stride."""
        assert self.nodes
        lattice, (grid, views, located_by), names = self.nodes
        sampler = Sampler(self.state, self.variables, self.window, self.strips, lattice.location())
        for name in names:
            values = sampler.at_points(name, list(sampler.location.lower))
            views = views | {name: values.reshape(*grid.shape, *values.shape[1:])}
        return PointState(np.arange(grid.size), views, grid.shape, np.arange(grid.size), located_by)
