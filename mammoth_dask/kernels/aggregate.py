"""The aggregate of one block: from the transitions that reached its points to their new state."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .arrivals import Arrivals, PerPoint
from .checks import cast
from .moves import gather, scatter
from .records import Argument, Batch, Fields, Lazy
from .speeds import Speed
from .state import Variable, Window
from .work import batch_bytes, cumulative


class Aggregated(NamedTuple):
    points: np.ndarray
    values: Fields


@dataclass(frozen=True)
class AggregateWork:
    function: Speed
    points: np.ndarray
    """Flat indices in the block."""
    cost: np.ndarray
    arrivals: Arrivals
    state: Fields
    """Variables and coordinates, as views that broadcast against `shape`. `slots` finds the points in them."""
    shape: tuple[int, ...]
    slots: np.ndarray
    writable: tuple[str, ...]
    located_by: tuple[str, ...]

    @property
    def ceiling(self) -> float:
        return batch_bytes(isinstance(self.arrivals, PerPoint), self.function.compiled)

    def freight(self, start: int, stop: int, piece: Aggregated) -> int:
        return int(self.cost[stop] - self.cost[start]) if isinstance(self.arrivals, PerPoint) else 0

    def share(self, start: int, stop: int) -> "AggregateWork":
        return replace(
            self,
            points=self.points[start:stop],
            cost=self.cost[start : stop + 1] - self.cost[start],
            arrivals=self.arrivals.share(start, stop),
            state={name: gather(view, self.shape, self.slots[start:stop]) for name, view in self.state.items()},
            shape=(stop - start,),
            slots=np.arange(stop - start),
        )

    def run(self, start: int, stop: int) -> Aggregated:
        covered, transitions = self.arrivals.batch(start, stop)
        points, slots = self.points[covered], self.slots[covered]
        if not len(points):
            return Aggregated(points, {})

        def read(name: str) -> np.ndarray:
            return gather(self.state[name], self.shape, slots)

        def describe(item: int) -> str:
            return "the point at " + ", ".join(f"{name}={read(name)[item]}" for name in self.located_by)

        # `current` reads afresh, since the function may have scribbled on its own copy.
        current = Lazy(self.state, read)
        shapes = {name: self.state[name].shape[len(self.shape) :] for name in self.writable}
        arguments = transitions, Argument(Lazy(self.state, read))
        fields, skipped, _ = self.function(
            Batch("aggregate", len(points), arguments, describe, current=current, shapes=shapes)
        )
        for mask in skipped.values():
            if mask.any():
                points, fields = points[~mask], {name: values[~mask] for name, values in fields.items()}
        return Aggregated(
            points, {name: cast(values, self.state[name].dtype, name, "aggregate") for name, values in fields.items()}
        )


def costs(entry_bytes: np.ndarray | int, count: int, point_bytes: int) -> np.ndarray:
    """The `cost` of some points: the bytes that a batch would gather."""
    if isinstance(entry_bytes, int):
        return np.arange(0, (count + 1) * (each := max(entry_bytes, point_bytes)), each)
    # The state is discounted: each variable costs a few calls a batch, so many variables need many points.
    return cumulative(entry_bytes + (point_bytes // 2 + 256))


def apply(pieces: Iterable[Aggregated], state: Fields, variables: Mapping[str, Variable], window: Window) -> Fields:
    """The block's new state. Only the variables that change are copied."""
    changed: Fields = {}
    for piece in pieces:
        for name, values in piece.values.items():
            variable, points = variables[name], piece.points
            if variable.surface:
                dim, level = variable.surface
                lowest = np.unravel_index(points, window.shape)[dim] == level - window.start[dim]
                points, values = points[lowest], values[lowest]
            if name not in changed:
                changed[name] = np.array(state[name], order="C")
            scatter(variable.on_grid(changed[name]), window.shape, points, values)
    return state | changed
