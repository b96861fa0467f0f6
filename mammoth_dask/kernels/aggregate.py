"""Turn the transitions that reached a block into the new state of its points."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from ..functions.arguments import Argument, Batch, Doubt, Fields
from ..functions.checks import cast
from ..functions.speeds import Speed
from ..geometry.metric import Metric
from ..memory.moves import scatter
from .arrivals import PerPoint, Shared, per_point, shared
from .block import Block, PointState
from .cells import InCells, in_cells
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
        if not isinstance(self.arrivals, PerPoint):
            return 0
        return int(self.cost[stop] - self.cost[start])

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
    most: int | None = None
    """`max_observations`."""

    def __dask_tokenize__(self) -> tuple[str, int | None]:
        return self.token, self.most

    @property
    def steady(self) -> bool:
        return self.function.compiled

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        grid = block.points.grid
        is_shared = incoming[0].shared
        size = sum(values[:1].nbytes for values in incoming[0].fields.values())  # of one transition
        has_cells = bool(grid.metric.space.cells)
        arrivals: Shared | InCells | PerPoint
        if is_shared and has_cells:
            points, counts, arrivals = in_cells(incoming, grid, block.window)
            cost = costs(counts * (24 + size), block)
        elif is_shared:
            points, counts, arrivals = shared(incoming, grid)
            gathered = np.minimum(counts, 3 * self.most) if self.most else counts
            cost = costs(counts * 8 + gathered * (size // 3), block)  # `counts` are about three times too high
        else:
            points, counts, arrivals = per_point(incoming, grid, block.number)
            if self.most and counts.max(initial=0) > self.most:
                arrivals = arrivals.nearest(self.most)
                counts = np.diff(arrivals.starts)
            cost = costs(counts * (48 + size), block)  # with its distances, and the indices that find it

        streamed = not is_shared and self.function.compiled
        transition_bytes = int(counts.sum()) * size
        other_bytes = max(cost[-1] - transition_bytes, 1)
        ceiling = batch_bytes(streamed, transition_bytes, other_bytes)

        writable = tuple(name for name, each in block.variables.items() if each.writable)
        update = _Calling(self.function, writable, grid.metric, self.most)
        return AggregateWork(update, arrivals, block.at(points), cost, ceiling), {}


@dataclass(frozen=True)
class _Calling:
    """The `update` of a user's aggregate: it calls the function for a batch, and checks the result."""

    function: Speed
    writable: tuple[str, ...]
    metric: Metric
    most: int | None

    def __call__(self, arrivals: Shared | InCells | PerPoint, state: PointState, start: int, stop: int) -> Aggregated:
        if isinstance(arrivals, Shared | InCells):
            covered, transitions = arrivals.batch(start, stop, self.metric, self.most)
        else:
            covered, transitions = arrivals.batch(start, stop)
        state = state.take(covered)
        points = state.points
        if not len(points):
            return Aggregated(points, {})

        batch = Batch(
            role="aggregate",
            size=len(points),
            arguments=(transitions, Argument(state.lazy())),
            describe=state.describe,
            current=state.lazy(),  # read afresh, since the function may have scribbled on its own copy
            shapes={name: state.views[name].shape[len(state.shape) :] for name in self.writable},
        )
        outcome = self.function(batch)

        fields = outcome.fields
        for mask in outcome.dropped.values():
            if mask.any():
                points = points[~mask]
                fields = {name: values[~mask] for name, values in fields.items()}
        fields = {name: cast(values, state.views[name].dtype, name, "aggregate") for name, values in fields.items()}
        return Aggregated(points, fields)


def point_bytes(block: Block) -> int:
    """Return the size of the state at one point."""
    first_point = (0,) * len(block.window.shape)
    return sum(variable.on_grid(block.state[name])[first_point].nbytes for name, variable in block.variables.items())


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
    return block.state | {name: _finished(name, values, block) for name, values in changed.items()}


def _finished(name: str, new: np.ndarray, block: Block) -> np.ndarray:
    """Return a variable's new values in its own type, with the old ones where it is masked. Refuse what is in doubt."""
    variable = block.variables[name]
    old = block.state[name]
    valid = variable.valid(block.state)
    if variable.doubt:
        raise Doubt(variable.doubt)
    if valid is not None:
        np.copyto(new, old, where=~valid)
    if variable.watch and variable.watch.changes_land(old, new, valid):
        raise Doubt(variable.watch.refusal)
    if variable.watch and variable.watch.changes_fills(old, new):
        raise Doubt(variable.watch.refusal_of_fills)
    return new.astype(old.dtype, copy=False)
