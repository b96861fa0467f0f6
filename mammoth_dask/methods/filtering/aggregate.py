"""The aggregate of every ensemble filter: *weigh*, and then *apply*."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ...functions.arguments import Fields
from ...grids.outputs import INFLATION
from ...kernels.aggregate import Aggregated, AggregateWork
from ...kernels.arrivals import shared
from ...kernels.block import Block
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from .applying import Members, Rules
from .inflation import AdaptiveInflation
from .learning import learned
from .local import Local
from .members import pitch_of
from .stride import BetweenNodes
from .weighing import BuiltIn, EveryPoint, Weigher

_BATCH_BYTES = 3 * 2**20
"""The working memory of one batch: its point-observation pairs, its matrices and its members."""
_DIRECT_BATCH_BYTES = 12 * 2**20
"""The same where no matrices must stay in the cache. Fewer batches then save more searches than they cost."""
_DEEP_BATCH_BYTES = 2**23
"""The same for many fields, which *apply* takes in panels of its own."""
_FEWEST_POINTS = 32
"""A batch has room for this many usual points, however large they are."""


@dataclass(frozen=True)
class Filtering:
    """The aggregate that updates one grid's members, block by block."""

    weigher: Weigher
    rules: Rules
    fields: int
    """The number of fields at a point. It is the same for every block, so that all take the same path."""
    adaptive: AdaptiveInflation | None
    time_axes: Mapping[str, int]
    """With several times in `at=`, their place among a variable's axes at one point. Inflation learns at the first."""

    @property
    def steady(self) -> bool:
        return self.weigher.transform.steady

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        """Return the work of one block, and the new arrays that the work will fill."""
        # With few fields it is cheaper to update each of them than to form the matrix.
        transform = self.weigher.transform
        has_few_fields = self.fields <= 1.5 * self.weigher.size
        is_cheaper = has_few_fields and isinstance(transform, BuiltIn) and not block.nodes
        is_direct = is_cheaper or not transform.has_matrix

        weighing: EveryPoint | BetweenNodes
        if block.nodes:
            points, counts, weighing = BetweenNodes.of(block, incoming)
        else:
            by_rows = not (is_direct and has_few_fields)
            points, counts, transitions = shared(incoming, block.points.grid, by_rows)
            weighing = EveryPoint(transitions)
        members, new = Members.of(self.rules, block, points, self.weigher.outputs)

        costs = self._costs(counts, is_direct)
        ceiling: float = _BATCH_BYTES if has_few_fields else _DEEP_BATCH_BYTES
        if is_direct:
            ceiling = _DIRECT_BATCH_BYTES
        if len(points):
            ceiling = max(ceiling, _FEWEST_POINTS * costs.mean())
        update = self._directly if is_direct else self._by_matrices
        return AggregateWork(update, weighing, members, cumulative(costs), ceiling), new

    def _costs(self, counts: np.ndarray, is_direct: bool) -> np.ndarray:
        """Return the bytes of working memory that each point needs, given its number of observations."""
        size = self.weigher.size
        pair_bytes = 8 if isinstance(self.weigher.transform, BuiltIn) else 8 + 3 * size
        rows = 2 * self.fields if is_direct else size
        return counts * pair_bytes + 8 * pitch_of(size) * rows

    def _by_matrices(self, weighing: EveryPoint | BetweenNodes, members: Members, start: int, stop: int) -> Aggregated:
        """Update a batch of points by making each one's matrix and multiplying its members by it."""
        if isinstance(weighing, BetweenNodes):
            weighed = weighing.weigh(self.weigher, members.state, start, stop, members.scratch)
            learnt = {}
        else:
            local = weighing.local(self.weigher, members.state, start, stop)
            learnt = self._learnt(local, members, start, stop)
            weighed = self.weigher.weigh(local, members.scratch)
        members.multiply(start, stop, weighed)
        return members.finish(start, stop, weighed.outputs, learnt)

    def _directly(self, weighing: EveryPoint, members: Members, start: int, stop: int) -> Aggregated:
        """Update a batch of points by letting the transform act on each field, without a matrix."""
        local = weighing.local(self.weigher, members.state, start, stop)
        transform = self.weigher.transform
        assert isinstance(transform, BuiltIn)
        learnt = self._learnt(local, members, start, stop)
        outputs = self.weigher.freedom(local, members.scratch)
        update = partial(transform.update, local._replace(depth=self.fields), scratch=members.scratch)
        members.act(start, stop, self.weigher.factors(local), update)
        return members.finish(start, stop, outputs, learnt)

    def _learnt(self, local: Local, members: Members, start: int, stop: int) -> Fields:
        """Return the new values of adaptive inflation, if it is used.

        Call this before weighing, because the LETKF overwrites `local.weights`.
        """
        if not self.adaptive:
            return {}
        state = members.state.take(slice(start, stop))
        pairs = local.starts, local.index, local.weights
        fields = {}
        for name, updated in self.rules.variables.items():
            values = state.read(name)
            if name in self.time_axes:
                values = values.take([0], axis=1 + self.time_axes[name])
            values = np.moveaxis(values, 1 + updated.member, -1).reshape(stop - start, -1, self.rules.size)
            if values.dtype not in (np.float32, np.float64):
                values = values.astype(float)

            old = state.read(name + INFLATION)
            factors = old.reshape(stop - start, -1)
            new = learned(self.adaptive, factors, values, pairs, local.fields, self.weigher.correction)
            fields[name + INFLATION] = new.reshape(old.shape)
        return fields
