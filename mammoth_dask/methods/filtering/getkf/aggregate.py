"""The aggregate of the GETKF. Each of its points is a whole column."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ....functions.arguments import Fields
from ....grids.outputs import INFLATION
from ....kernels.aggregate import Aggregated, AggregateWork
from ....kernels.arrivals import shared
from ....kernels.block import Block
from ....kernels.transitions import Transitions
from ....kernels.work import BATCH_BYTES, cumulative
from ..aggregate import Filtering
from ..applying import Members
from ..freedom import FREEDOM
from ..local import Local
from ..members import pitch_of
from ..stride import BetweenNodes
from ..weighing import EveryPoint
from .gain import Gains, gains_of
from .learning import learned_by_level
from .products import add_increments
from .stride import BetweenColumns

_FEWEST_COLUMNS = 32
"""A batch has room for this many usual columns, so that they share the products of their rows."""


@dataclass(frozen=True, kw_only=True)
class ColumnFiltering(Filtering):
    """The aggregate that updates one grid's columns, block by block."""

    modes: Fields
    """For each updated variable, the modes at its fields: an array with its own axes, and then one of modes."""

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        """Return the work of one block, and the new arrays that the work will fill."""
        weighing: EveryPoint | BetweenColumns
        if block.nodes:
            points, counts, nodes = BetweenNodes.of(block, incoming)
            weighing = BetweenColumns(nodes)
        else:
            points, counts, transitions = shared(incoming, block.points.grid)
            weighing = EveryPoint(transitions)
        members, new = Members.of(self.rules, block, points, self.weigher.outputs)

        costs = self._column_costs(counts)
        ceiling = max(BATCH_BYTES, _FEWEST_COLUMNS * costs.mean()) if len(points) else BATCH_BYTES
        update = self._between_nodes if block.nodes else self._every_column
        return AggregateWork(update, weighing, members, cumulative(costs), ceiling), new

    def _column_costs(self, counts: np.ndarray) -> np.ndarray:
        """Return about the bytes that each column needs: its share of the rows, its weights, and its members twice."""
        size = self.rules.size
        modulated = size * next(iter(self.modes.values())).shape[-1]
        return counts * modulated + 8 * pitch_of(size) * (modulated + 2 * self.fields)

    def _every_column(self, weighing: EveryPoint, members: Members, start: int, stop: int) -> Aggregated:
        weigher = self.weigher
        local = weighing.local(weigher, members.state, start, stop)
        learnt = self._learnt(local, members, start, stop)
        outputs = self._apply(gains_of(local, members.scratch), weigher.factors(local), members, start, stop)
        return members.finish(start, stop, outputs, learnt)

    def _between_nodes(self, weighing: BetweenColumns, members: Members, start: int, stop: int) -> Aggregated:
        gains, factors = weighing.weigh(self.weigher, start, stop, members.scratch)
        return members.finish(start, stop, self._apply(gains, factors, members, start, stop), {})

    def _apply(self, gains: Gains, factors: np.ndarray, members: Members, start: int, stop: int) -> Fields:
        """Update the members of a batch of columns, and return its outputs."""
        modes = np.concatenate([_by_field(self.modes[name]) for name in members.order])
        update = partial(add_increments, modes=modes, weights=gains.weights, size=self.rules.size)
        members.act(start, stop, factors, update)
        return {FREEDOM: gains.freedom} if self.weigher.gives_freedom else {}

    def _learnt(self, local: Local, members: Members, start: int, stop: int) -> Fields:
        """Return the new values of adaptive inflation, if it is used. With several times, it learns at the first."""
        if not self.adaptive:
            return {}
        state = members.state.take(slice(start, stop))
        fields = {}
        for name, updated in self.rules.variables.items():
            values = np.moveaxis(state.read(name), 1 + updated.member, -1)
            modes = self.modes[name]
            if name in self.time_axes:
                axis = self.time_axes[name]
                if axis > updated.member:
                    axis -= 1
                values = values.take([0], axis=1 + axis)
                modes = modes.take([0], axis=axis)

            old = state.read(name + INFLATION)
            values = values.reshape(stop - start, -1, self.rules.size).astype(float)
            new = learned_by_level(self.adaptive, old.reshape(stop - start, -1), values, _by_field(modes), local)
            fields[name + INFLATION] = new.reshape(old.shape)
        return fields


def _by_field(modes: np.ndarray) -> np.ndarray:
    return modes.reshape(-1, modes.shape[-1])
