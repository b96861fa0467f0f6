"""Turn the observations of one block into their transitions."""

import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Argument, Batch, Fields, Lazy, Outcome
from ..functions.speeds import Speed
from ..geometry.unlocked import cached_property
from .reach import Surroundings
from .state import Presampled, Samplers
from .transitions import Transitions, check_groups
from .work import batch_bytes, cumulative

NAN = "NaN in transition"
BEYOND = -1
COUNTED = -2
_INDEX_BYTES = 256
"""About what a batch needs for each transition besides its values: indices, distances and routes."""


class Triggered(NamedTuple):
    """The result of one batch: its transitions, and the counts of what was used and dropped."""

    transitions: Transitions
    used: int
    dropped: Counter[tuple[int, str]]
    """The number of dropped observations, by their `tally` and the reason."""
    dropped_transitions: int


@dataclass(frozen=True)
class TriggerWork:
    """The `Work` of a trigger task. Its items are the block's observations."""

    function: Speed
    skipna: bool
    routes: Fields
    """Each observation's row in the input, and for each grid its site and whether it may reach another block."""
    tally: np.ndarray
    """What each observation is counted under if it is dropped: the number of its variable, or `BEYOND` if it lies
    outside the grid's extent, or `COUNTED` if the call has counted it already."""
    columns: Fields
    state: Samplers | Presampled
    point_bytes: int
    """The size of the state at a point, which stands in for the size of a transition."""
    surroundings: Surroundings | None = None
    """The points nearby, for a trigger with `reach`."""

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
        return batch_bytes(streamed, self.point_bytes, _INDEX_BYTES) / (self.point_bytes + _INDEX_BYTES)

    def bytes_to_move(self, start: int, stop: int, piece: Triggered) -> int:
        return sys.getsizeof(piece.transitions) if self.surroundings else 0

    def share(self, start: int, stop: int) -> "TriggerWork":
        part = slice(start, stop)
        return replace(
            self,
            routes={name: values[part] for name, values in self.routes.items()},
            tally=self.tally[part],
            columns={name: values[part] for name, values in self.columns.items()},
            state=Presampled({name: self.state.sample(name, part) for name in self.state.names}),
            surroundings=self.surroundings and self.surroundings.near(self.sites[part]),
        )

    def run(self, start: int, stop: int) -> Triggered:
        part = slice(start, stop)
        arguments = (
            Argument(Lazy(self.state.names, lambda name: self.state.sample(name, part))),
            Argument(Lazy(self.columns, lambda name: self.columns[name][part].copy())),
        )
        batch = Batch("trigger", stop - start, arguments, lambda item: self._describe(start + item))
        routes = {name: values[part] for name, values in self.routes.items()}
        counts = None
        if self.surroundings:
            reach = self.surroundings.reach(self.sites[part])
            batch = batch._replace(arguments=(*arguments, reach.argument), starts=reach.starts)
            counts = np.diff(reach.starts)
            routes = {name: np.repeat(routes[name], counts) for name in ("row", "leaving")} | reach.routes
        return self._sift(self.function(batch), routes, counts, self.tally[part])

    def _sift(self, outcome: Outcome, routes: Fields, counts: np.ndarray | None, tally: np.ndarray) -> Triggered:
        """Drop what the function declined and what holds a NaN, and count each observation under its first reason.

        `counts` is the number of each observation's transitions, where they are per-point.
        """
        made = Transitions(outcome.fields, routes)
        dropped = Counter[tuple[int, str]]()
        used = np.ones(len(tally), bool)
        counted = tally != COUNTED

        def count(mask: np.ndarray, reason: str) -> None:
            mask = mask & used & counted
            if mask.any():
                for own, number in zip(*np.unique(tally[mask], return_counts=True)):
                    dropped[int(own), reason] += int(number)

        for reason, mask in outcome.dropped.items():
            count(mask, reason)
            used &= ~mask
        offered = used if counts is None else np.repeat(used, counts)
        kept = offered.copy()
        if self.skipna and outcome.may_hold_nan:
            for values in made.fields.values():
                if values.dtype.kind in "fc" and values.size and np.isnan(values.min()):
                    kept &= ~np.isnan(values).reshape(len(values), -1).any(axis=1)
        left = kept if counts is None else np.logical_or.reduceat(kept, cumulative(counts)[:-1])
        count(~left, NAN)
        transitions = made if kept.all() else made.take(np.flatnonzero(kept))
        made_use = int(np.count_nonzero(counted)) - dropped.total()
        return Triggered(transitions, made_use, +dropped, int(np.count_nonzero(offered & ~kept)))

    def _describe(self, item: int) -> str:
        shown = [f"{name}={values[item]}" for name, values in self.columns.items() if values.ndim == 1][:12]
        return f"observation {self.rows[item]} ({', '.join(shown)})"


def stitch(pieces: Sequence[Triggered]) -> list[Transitions]:
    """Return the transitions of all batches. They stay in separate groups, since joining them would be a copy."""
    groups = [piece.transitions for piece in pieces if len(piece.transitions)]
    check_groups(groups)
    return groups
