"""Turn the transitions that reached a block into the new state of its points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..functions.arguments import Argument, Batch, Fields
from ..functions.checks import cast
from ..functions.speeds import Speed
from ..memory.moves import scatter
from .arrivals import PerPoint, Shared, per_point, shared
from .block import Block, PointState
from .transitions import Transitions
from .work import BATCH_BYTES, batch_bytes, cumulative


class Aggregated(NamedTuple):
    """The result of one batch: the flat indices of some points in the block, and their new values."""

    points: np.ndarray
    values: Fields


class Shareable(Protocol):
    """Data of which a range can be cut off and sent to another worker, when a task is split."""

    def share(self, start: int, stop: int) -> Self:
        """Return a copy that holds only what the points from `start` to `stop` need."""


@dataclass(frozen=True)
class AggregateWork:
    """The `Work` of an aggregate task. `update(arrivals, state, start, stop)` does a range of the points."""

    update: Callable[[Any, Any, int, int], Aggregated]
    arrivals: Shareable
    state: Shareable
    cost: np.ndarray
    ceiling: float = BATCH_BYTES

    def bytes_to_move(self, start: int, stop: int, piece: Aggregated) -> int:
        return int(self.cost[stop] - self.cost[start]) if isinstance(self.arrivals, PerPoint) else 0

    def share(self, start: int, stop: int) -> "AggregateWork":
        cost = self.cost[start : stop + 1] - self.cost[start]
        return replace(self, arrivals=self.arrivals.share(start, stop), state=self.state.share(start, stop), cost=cost)

    def run(self, start: int, stop: int) -> Aggregated:
        return self.update(self.arrivals, self.state, start, stop)


class Aggregate(Protocol):
    """What is done at each block that transitions reach: a user's function, or a built-in method."""

    @property
    def steady(self) -> bool:
        """True if the running time is proportional to the estimated cost, as it is for compiled code."""

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork | None, Fields]:
        """Return the work for one block, and any new arrays that this work will fill in place."""


@dataclass(frozen=True)
class UsersAggregate:
    """An `Aggregate` that calls the function which the user passed to `md.run`."""

    function: Speed
    token: str

    def __dask_tokenize__(self) -> str:
        return self.token

    @property
    def steady(self) -> bool:
        return self.function.compiled

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        grid = block.points.grid
        is_shared = incoming[0].shared
        size = sum(values[:1].nbytes for values in incoming[0].fields.values())  # of one transition
        arrivals: Shared | PerPoint
        if is_shared:
            points, counts, arrivals = shared(incoming, grid)
            cost = costs(counts * (8 + size // 3), block)  # `counts` are about three times too high
        else:
            points, counts, arrivals = per_point(incoming, grid, block.number)
            cost = costs(counts * (48 + size), block)  # with its distances, and the indices that find it
        streamed = not is_shared and self.function.compiled
        values = int(counts.sum()) * size
        ceiling = batch_bytes(streamed, values, max(cost[-1] - values, 1))
        writable = tuple(name for name, each in block.variables.items() if each.writable)
        update = _Calling(self.function, writable)
        return AggregateWork(update, arrivals, block.at(points), cost, ceiling), {}


@dataclass(frozen=True)
class _Calling:
    """The `update` of a user's aggregate: it calls the function for a batch, and checks the result."""

    function: Speed
    writable: tuple[str, ...]

    def __call__(self, arrivals: Shared | PerPoint, state: PointState, start: int, stop: int) -> Aggregated:
        covered, transitions = arrivals.batch(start, stop)
        state = state.take(covered)
        points = state.points
        if not len(points):
            return Aggregated(points, {})
        shapes = {name: state.views[name].shape[len(state.shape) :] for name in self.writable}
        arguments = transitions, Argument(state.lazy())
        # `current` reads afresh, since the function may have scribbled on its own copy.
        fields, skipped, _ = self.function(
            Batch("aggregate", len(points), arguments, state.describe, current=state.lazy(), shapes=shapes)
        )
        for mask in skipped.values():
            if mask.any():
                points = points[~mask]
                fields = {name: values[~mask] for name, values in fields.items()}
        return Aggregated(
            points, {name: cast(values, state.views[name].dtype, name, "aggregate") for name, values in fields.items()}
        )


def point_bytes(block: Block) -> int:
    """Return the size of the state at one point."""
    views = (each.on_grid(block.state[name]) for name, each in block.variables.items())
    return sum(view[(0,) * len(block.window.shape)].nbytes for view in views)


def costs(entry_bytes: np.ndarray, block: Block) -> np.ndarray:
    """Return the cumulative cost of some points, given the bytes of each one's transitions.

    A point costs the bytes that a batch would gather for it, which is also a fair guess at its time.
    """
    # The state is discounted: each variable costs a few calls a batch, so many variables need many points.
    return cumulative(entry_bytes + (point_bytes(block) // 2 + 256))


def unreached(shape: tuple[int, ...], outputs: Mapping[str, np.dtype]) -> Fields:
    """Return the outputs as they are where no transition arrives: NaN, or zero for integers."""
    return {name: np.full(shape, np.nan if dtype.kind in "fc" else 0, dtype) for name, dtype in outputs.items()}


def assemble(pieces: Iterable[Aggregated], block: Block, filled: Fields) -> Fields:
    """Return the block's new state, from the results of its batches and the arrays that were `filled` in place.

    Only the variables that change are copied, and masked points keep their values.
    """
    changed = dict(filled)
    window = block.window
    for piece in pieces:
        for name, values in piece.values.items():
            variable = block.variables[name]
            points = piece.points
            if variable.surface:
                lowest = variable.at_surface(points, window)
                points = points[lowest]
                values = values[lowest]
            if name not in changed:
                changed[name] = np.array(block.state[name], order="C")
            scatter(variable.on_grid(changed[name]), window.shape, points, values)
    for name, values in changed.items():
        mask = block.variables[name].mask
        if mask:
            np.copyto(values, block.state[name], where=~mask.valid(block.state))
    return block.state | {name: values.astype(block.state[name].dtype, copy=False) for name, values in changed.items()}
