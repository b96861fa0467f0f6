"""What the nodes of the graph do."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.typing import Key

from ..dask_tools.sealed import Sealed
from ..functions.arguments import Fields
from ..functions.logs import kept_logs
from ..geometry.locate import Location
from ..kernels import state as reading
from ..kernels import transitions as routing
from ..kernels.aggregate import Aggregate, assemble, unreached
from ..kernels.block import Block, Nodes, Points
from ..kernels.reach import Neighbour, Surroundings
from ..kernels.state import Sampler, Samplers, Strip, Variable, Window
from ..kernels.transitions import Region, Route, Transitions
from ..kernels.trigger import TriggerWork, stitch
from ..kernels.work import Work
from ..planning.losses import Losses


@dataclass(frozen=True)
class Run:
    """What every task of one run knows of it."""

    token: str
    shape: tuple[int, ...]
    """Of the blocks."""
    tasks: int
    """Triggers and aggregates."""
    dropped: Mapping[str, int] | None
    """Observations that were set aside at the call. None if an earlier run has given all rows their verdicts."""
    placement: bool
    split: Mapping[str, Any] | None
    """The settings for splitting, as they were at the call, or None where it is off."""
    movable: bool
    """Blocks are cut from larger chunks, so where they first land says nothing about where they should be."""
    losses: Losses | None = None
    """For the run whose triggers are counted."""
    layers: tuple[tuple[int, int], ...] = ()
    """For each dimension of layers, such as time, its axis among the blocks and its length."""
    shuffled: bool = False
    """Whether its observations come from a lazy table, and so take memory on the workers as the sweep goes."""

    def summary(self) -> dict[str, Any]:
        """Return what a monitor needs."""
        return {"shape": self.shape, "tasks": self.tasks, "dropped": self.dropped or {}}


class Label(NamedTuple):
    """The first argument of each task, by which the runtime knows it."""

    run: Run
    role: str
    block: int
    rank: int
    anchor: Key
    """The input beside which it should run."""


class Attempt(Protocol):
    """One execution of a trigger or an aggregate, as the runtime supervises it."""

    facts: dict[str, Any]

    def drive(self, work: Work, steady: bool) -> Iterator[Any]:
        """Get all of the work done, and yield its pieces in order. The time of `steady` work follows its cost."""


Supervise = Callable[[Label], AbstractContextManager[Attempt]]


class Sampled(NamedTuple):
    """The variables that triggers sample from one grid."""

    variables: Mapping[str, Variable]
    absent: tuple[Fields, Window] | None
    """Away from the home grid, what stands in for a trigger's own block: strips bring all that it needs."""


class Triggering(NamedTuple):
    """What all triggers of a run share."""

    supervise: Supervise
    function: Sealed
    steady: bool
    grids: Sequence[Sampled]
    point_bytes: int
    skipna: bool


class Aggregating(NamedTuple):
    """What all aggregates of one grid share."""

    supervise: Supervise
    aggregate: Sealed
    variables: Mapping[str, Variable]
    outputs: Mapping[str, np.dtype]
    route: Route
    only: str | None
    """The variable whose chunk each aggregate returns, or None if it returns all variables by name."""


@dataclass(frozen=True)
class Observed:
    """The observations of one block, with their location on each sampled grid."""

    routes: Fields
    """What each transition needs to find its way: the input row, and for each grid a site and whether it leaves."""
    tally: np.ndarray
    """What each row counts as if it is dropped."""
    columns: Fields
    locations: Sequence[Location]
    neighbours: Sequence[Neighbour]
    """For a trigger that takes `reach`, the blocks that its observations reach."""

    @property
    def nbytes(self) -> int:
        located = (part for each in self.locations for part in (each.lower, each.upper, each.fraction, each.by_member))
        arrays = (*self.routes.values(), self.tally, *self.columns.values(), *located)
        return sum(values.nbytes for values in arrays if values is not None)

    def __sizeof__(self) -> int:
        return self.nbytes

    def part(self, span: slice, neighbours: Sequence[Neighbour]) -> "Observed":
        """Return some of the rows, as views."""
        routes, columns = ({name: each[span] for name, each in own.items()} for own in (self.routes, self.columns))
        return Observed(routes, self.tally[span], columns, [each.take(span) for each in self.locations], neighbours)


class Stepped(NamedTuple):
    """All transitions after a serial step, and the places among them of those that each block triggered."""

    transitions: Transitions
    by_source: Mapping[int, np.ndarray]


def pack(names: Sequence[str], *chunks: np.ndarray) -> Fields:
    """Return a block's variables by name, as plain arrays with NaN where they were masked."""
    return {
        name: np.asarray(np.ma.filled(chunk, np.nan) if np.ma.is_masked(chunk) else chunk)
        for name, chunk in zip(names, chunks)
    }


def strip(label: Label, state: Fields, variables: Mapping[str, Variable], window: Window, points: np.ndarray) -> Strip:
    return reading.strip(state, variables, window, points)


def trigger(
    label: Label, phase: Triggering, window: Window, observed: Observed, state: Fields, *strips: Strip
) -> list[Transitions]:
    with phase.supervise(label) as attempt, kept_logs():
        samplers = []
        for (variables, absent), location in zip(phase.grids, observed.locations):
            own, where = absent or (state, window)
            arrived = [each for each in strips if each.values.keys() == variables.keys()]
            samplers.append(Sampler(own, variables, where, arrived, location))
        around = Surroundings.of(observed.neighbours, observed.routes["site"]) if observed.neighbours else None
        work = TriggerWork(
            phase.function.contents,
            phase.skipna,
            observed.routes,
            observed.tally,
            observed.columns,
            Samplers(samplers),
            phase.point_bytes,
            around,
        )
        pieces = list(attempt.drive(work, phase.steady))
        lost = sum((piece.dropped for piece in pieces), Counter[tuple[int, str]]())
        dropped = Counter[str]()
        for (_, reason), count in lost.items():
            dropped[reason] += count
        attempt.facts["dropped"] = dict(dropped)
        attempt.facts["lost"] = [(own, reason, count) for (own, reason), count in lost.items() if own >= 0]
        attempt.facts["used"] = sum(piece.used for piece in pieces)
        attempt.facts["dropped_transitions"] = sum(piece.dropped_transitions for piece in pieces)
        return stitch(pieces)


def halo(label: Label, groups: Sequence[Transitions], route: Route, region: Region) -> list[Transitions]:
    return routing.halo([group.along(route) for group in groups], region)


def gather(*triggered: Sequence[Transitions]) -> Transitions | None:
    """Join the transitions of several triggers in input order, or return None if there are none."""
    groups = [group for groups in triggered for group in groups]
    return routing.join(groups) if groups else None


def serial(
    label: Label, supervise: Supervise, step: Sealed, sources: Sequence[int], *triggered: Sequence[Transitions]
) -> Stepped | None:
    """Run a serial step over all transitions.

    A field of its result such as "drop buddy" marks the rows that the step rejects, and gives the reason.
    """
    joined = gather(*triggered)
    if joined is None:
        return None
    rows = [np.concatenate([np.arange(0), *(group.routes["row"] for group in groups)]) for groups in triggered]
    by_source = {source: np.searchsorted(joined.routes["row"], own) for source, own in zip(sources, rows)}
    with kept_logs():
        fields = step.contents(joined)
    drops = {name[5:]: fields.pop(name) for name in list(fields) if name.startswith("drop ")}
    if drops:
        gone = np.logical_or.reduce(list(drops.values()))
        by_source = {source: own[~gone[own]] for source, own in by_source.items()}
        with supervise(label) as attempt:
            counted = joined.routes.get("counted", np.True_)
            dropped = {reason: int(np.count_nonzero(mask & counted)) for reason, mask in drops.items()}
            attempt.facts |= {"dropped": dropped, "used": -sum(dropped.values()), "dropped_transitions": 0}
    return Stepped(Transitions(fields, joined.routes), by_source)


def deal(
    label: Label, stepped: Stepped | None, sources: Sequence[int], route: Route, region: Region
) -> list[Transitions]:
    """Return, after a serial step, the transitions that reach one block."""
    if stepped is None:
        return []
    transitions = stepped.transitions.along(route)
    near = np.sort(np.concatenate([stepped.by_source[source] for source in sources]))
    near = near[region.covered_by(transitions.routes["site"].take(near, axis=0))]
    return [transitions.take(near)] if len(near) else []


def aggregate(
    label: Label,
    phase: Aggregating,
    window: Window,
    where: tuple[Points, Nodes | None],
    state: Fields,
    *arrived: Sequence[Transitions] | Strip,
) -> Fields | np.ndarray:
    with phase.supervise(label) as attempt, kept_logs():
        state = state | unreached(window.shape, phase.outputs)
        strips = [each for each in arrived if isinstance(each, Strip)]
        incoming = [group.along(phase.route) for each in arrived if not isinstance(each, Strip) for group in each]
        if incoming:
            block = Block(label.block, window, where[0], phase.variables, state, where[1], strips)
            method: Aggregate = phase.aggregate.contents
            work, filled = method.begin(block, incoming)
            state = assemble(attempt.drive(work, method.steady) if work else (), block, filled)
        return state if phase.only is None else state[phase.only]


def output(label: Label, state: Fields, name: str) -> np.ndarray:
    return state[name]


def unreached_output(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return unreached(shape, {"": dtype})[""]
