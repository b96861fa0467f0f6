"""Turn the observations of one block into their transitions."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from ..functions.arguments import Argument, Batch, Fields, Lazy, Outcome
from ..geometry.unlocked import cached_property
from .doubts import Doubt, Doubts
from .reach import Surroundings
from .state import Prefixed, Presampled, Samplers
from .transitions import Transitions, check_groups
from .work import batch_bytes, cumulative

NAN = "NaN in transition"
OUT_OF_REACH = "out of reach"

BEYOND = -1
"""In place of its system's number, this marks a row that lies outside the grid's extent."""
JUDGED = -2
"""In place of its system's number, this marks a row that has its verdict already."""

_INDEX_BYTES = 256
"""About what a batch needs for each transition besides its values: indices, distances and routes."""


class DoubtedOutcome(NamedTuple):
    """What a built-in trigger returns: its outcome, and which of the `tested` rows show a sign of a mistake."""

    outcome: Outcome
    tested: np.ndarray
    signs: Mapping[Doubt, np.ndarray]


class Trigger(Protocol):
    """A user's function at one of the three speeds, or the trigger of a built-in method."""

    @property
    def compiled(self) -> bool: ...

    def __call__(self, batch: Batch) -> Outcome | DoubtedOutcome: ...


class TriggeredBatch(NamedTuple):
    """The result of one batch: its transitions, and the counts of what was used and dropped."""

    transitions: Transitions
    used: int
    dropped: Counter[tuple[int, str]]
    """The number of dropped observations, by their system and the reason."""
    dropped_transitions: int
    doubts: Doubts


@dataclass(frozen=True)
class Triggered:
    """The result of a trigger task. Its transitions stay in separate groups, since joining them would be a copy."""

    groups: list[Transitions]
    doubts: Doubts

    @classmethod
    def of(cls, batches: Sequence[TriggeredBatch]) -> "Triggered":
        groups = [batch.transitions for batch in batches if len(batch.transitions)]
        check_groups(groups)
        return cls(groups, Doubts.joined(batch.doubts for batch in batches))

    def __iter__(self) -> Iterator[Transitions]:
        return iter(self.groups)

    def __sizeof__(self) -> int:
        return sum(map(sys.getsizeof, self.groups))


@dataclass(frozen=True)
class TriggerWork:
    """The `Work` of a trigger task. Its items are the block's observations."""

    function: Trigger
    skipna: bool
    routes: Fields
    """Each observation's row in the input, and for each grid its site and whether it may reach another block."""
    systems: np.ndarray
    """The number of each observation's system, under which its verdict is counted. Or `BEYOND`, or `JUDGED`."""
    columns: Fields
    state: Samplers | Prefixed | Presampled
    point_bytes: int
    """The size of the state at a point, which stands in for the size of a transition."""
    surroundings: Surroundings | None = None
    """The points nearby, for a trigger with `reach`."""
    stencil_bytes: int = 0
    """The most that a row's column or footprint adds to `point_bytes`."""

    @property
    def rows(self) -> np.ndarray:
        return self.routes["row"]

    @property
    def sites(self) -> np.ndarray:
        return self.routes["site"]

    @cached_property
    def cost(self) -> np.ndarray:
        if self.surroundings is None:
            return np.arange(len(self.rows) + 1)
        return cumulative(1 + self.surroundings.workload(self.sites))

    @property
    def ceiling(self) -> float:
        streamed = bool(self.surroundings) and self.function.compiled
        sampled = self.point_bytes + self.stencil_bytes
        return batch_bytes(streamed, sampled, _INDEX_BYTES) / (sampled + _INDEX_BYTES)

    def bytes_to_move(self, start: int, stop: int, piece: TriggeredBatch) -> int:
        return sys.getsizeof(piece.transitions) if self.surroundings else (stop - start) * self.stencil_bytes

    def share(self, start: int, stop: int) -> "TriggerWork":
        part = slice(start, stop)
        return replace(
            self,
            routes={name: values[part] for name, values in self.routes.items()},
            systems=self.systems[part],
            columns={name: values[part] for name, values in self.columns.items()},
            state=Presampled.of(self.state, part),
            surroundings=self.surroundings and self.surroundings.near(self.sites[part]),
        )

    def run(self, start: int, stop: int) -> TriggeredBatch:
        part = slice(start, stop)
        if self.surroundings:
            return self._run_with_reach(part, self.surroundings)

        arguments = self._arguments(part, kept=slice(None))
        batch = Batch("trigger", stop - start, arguments, self._describer(range(start, stop)))
        routes = {name: values[part] for name, values in self.routes.items()}
        return self._sift(self.function(batch), routes, self.systems[part], counts=None)

    def _run_with_reach(self, part: slice, surroundings: Surroundings) -> TriggeredBatch:
        """Call a trigger that returns an entry for each covered point. It never sees a row that covers no valid one."""
        reach = surroundings.reach(self.sites[part])
        items = np.arange(part.start, part.stop)[reach.reaching]
        counts = np.diff(reach.starts)
        routes = {name: np.repeat(self.routes[name][items], counts) for name in ("row", "leaving")} | reach.routes

        if len(items):
            kept = slice(None) if reach.reaching.all() else reach.reaching
            arguments = (*self._arguments(part, kept), reach.argument)
            batch = Batch("trigger", len(items), arguments, self._describer(items), starts=reach.starts)
            result = self._sift(self.function(batch), routes, self.systems[items], counts)
        else:
            result = TriggeredBatch(Transitions({}, routes), 0, Counter(), 0, Doubts())
        result.dropped.update(_count(self.systems[part], ~reach.reaching, OUT_OF_REACH))
        return result

    def _arguments(self, part: slice, kept: slice | np.ndarray) -> tuple[Argument, Argument]:
        """Return the trigger's `state` and `obs`, for the rows of `part` that are `kept`."""
        state = Lazy(self.state.names, lambda name: self.state.sample(name, part)[kept])
        obs = Lazy(self.columns, lambda name: self.columns[name][part][kept].copy())
        return Argument(state), Argument(obs)

    def _sift(
        self, outcome: Outcome | DoubtedOutcome, routes: Fields, systems: np.ndarray, counts: np.ndarray | None
    ) -> TriggeredBatch:
        """Drop what the function declined and what holds a NaN, and count each observation under its first reason.

        `counts` is the number of each observation's transitions, where they are per-point.
        """
        doubts = Doubts()
        if isinstance(outcome, DoubtedOutcome):
            doubts = Doubts.count(systems, outcome.tested, outcome.signs)
            outcome = outcome.outcome

        dropped = Counter[tuple[int, str]]()
        accepted = np.ones(len(systems), bool)
        for reason, mask in outcome.dropped.items():
            dropped.update(_count(systems, mask & accepted, reason))
            accepted &= ~mask

        offered = accepted if counts is None else np.repeat(accepted, counts)
        kept = offered
        if self.skipna and outcome.may_hold_nan:
            kept = offered & ~holding_nan(outcome.fields, len(offered))
        has_transition = kept if counts is None else np.logical_or.reduceat(kept, cumulative(counts)[:-1])
        dropped.update(_count(systems, accepted & ~has_transition, NAN))

        made = Transitions(outcome.fields, routes)
        return TriggeredBatch(
            transitions=made if kept.all() else made.take(np.flatnonzero(kept)),
            used=int(np.count_nonzero(systems != JUDGED)) - dropped.total(),
            dropped=dropped,
            dropped_transitions=int(np.count_nonzero(offered & ~kept)),
            doubts=doubts,
        )

    def _describer(self, items: Sequence[int] | np.ndarray) -> Callable[[int], str]:
        """Return the function that names an observation of a batch, for an error message."""

        def describe(number: int) -> str:
            item = items[number]
            shown = [f"{name}={values[item]}" for name, values in self.columns.items() if values.ndim == 1]
            return f"observation {self.rows[item]} ({', '.join(shown[:12])})"

        return describe


def _count(systems: np.ndarray, dropped: np.ndarray, reason: str) -> Counter[tuple[int, str]]:
    """Count the `dropped` rows by system, leaving out those that have a verdict already."""
    if not dropped.any():
        return Counter()
    numbers, counts = np.unique(systems[dropped & (systems != JUDGED)], return_counts=True)
    return Counter({(system, reason): count for system, count in zip(numbers.tolist(), counts.tolist())})


def holding_nan(fields: Fields, count: int) -> np.ndarray:
    """Mark the transitions that hold a NaN, or a missing date, in any field."""
    marks = np.zeros(count, bool)
    for values in fields.values():
        if values.dtype.kind in "fcMm" and values.size and np.isnan(values.min()):
            marks |= np.isnan(values).reshape(count, -1).any(axis=1)
    return marks
