"""What the nodes of the graph do."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.typing import Key

from ..dask_tools.sealed import Sealed
from ..functions.arguments import Fields
from ..geometry.locate import Location
from ..kernels import state as reading
from ..kernels import transitions as routing
from ..kernels.aggregate import Aggregate, assemble, unreached
from ..kernels.block import Block, Nodes, Points
from ..kernels.by_level import with_levels
from ..kernels.doubts import Doubts
from ..kernels.reach import Neighbour, Surroundings
from ..kernels.state import Prefixed, Sampler, Samplers, Strip, Variable, Window
from ..kernels.stencilling import StencilReader, StencilSamplers
from ..kernels.stencils import StencilGrid, Stencils, Surface
from ..kernels.transitions import Region, Route, Transitions
from ..kernels.trigger import Triggered, TriggeredBatch, TriggerWork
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
    """For the run whose triggers give the verdicts."""
    layers: tuple[tuple[int, int], ...] = ()
    """For each dimension of layers, such as time, its axis among the blocks and its length."""
    shuffled: bool = False
    """Whether its observations come from a lazy table, and so take memory on the workers as the sweep goes."""
    name: str = "run"
    """What the dashboard calls it."""
    dims: tuple[str, ...] = ()
    """The names of the axes of `shape`."""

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


class SampledGrid(NamedTuple):
    """The variables that triggers sample from one grid."""

    variables: Mapping[str, Variable]
    absent: tuple[Fields, Window] | None
    """Away from the home grid, what stands in for a trigger's own block: strips bring all that it needs."""
    stencils: StencilGrid | None = None
    """None if no row of the table has a column or a footprint."""
    prefix: str = ""


class Surrounding(NamedTuple):
    """What one trigger knows of a sampled grid beyond its own block."""

    strips: int
    """How many of the strips that it gets are of this grid."""
    surface: Surface | None = None
    """The points that its rows' footprints hold."""


class Triggering(NamedTuple):
    """What all triggers of a run share."""

    supervise: Supervise
    function: Sealed
    steady: bool
    grids: Sequence[SampledGrid]
    point_bytes: int
    skipna: bool
    systems: Sequence[str] | None
    """The names of the observing systems, if one trigger has all rows and so can settle the doubts itself."""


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
class BlockRows:
    """The observations of one block, with their location on each sampled grid."""

    routes: Fields
    """What each transition needs to find its way: the input row, and for each grid a site and whether it leaves."""
    systems: np.ndarray
    """What each row's verdict is counted under."""
    columns: Fields
    locations: Sequence[Location]
    stencils: Sequence[Stencils | None]
    neighbours: Sequence[Neighbour] = ()
    """For a trigger that takes `reach`, the blocks that its observations reach."""

    @property
    def nbytes(self) -> int:
        arrays = [*self.routes.values(), self.systems, *self.columns.values()]
        for location in self.locations:
            arrays += [location.lower, location.upper, location.fraction]
            if location.by_member is not None:
                arrays.append(location.by_member)
        for stencils in filter(None, self.stencils):
            arrays += stencils.arrays
        return sum(values.nbytes for values in arrays)

    def __sizeof__(self) -> int:
        return self.nbytes

    def part(self, span: slice, neighbours: Sequence[Neighbour]) -> "BlockRows":
        """Return some of the rows, as views."""
        return BlockRows(
            routes={name: values[span] for name, values in self.routes.items()},
            systems=self.systems[span],
            columns={name: values[span] for name, values in self.columns.items()},
            locations=[location.take(span) for location in self.locations],
            stencils=[stencils and stencils.take(span) for stencils in self.stencils],
            neighbours=neighbours,
        )


class SerialResult(NamedTuple):
    """What a serial step makes of all transitions."""

    fields: Sequence[Fields]
    """Their new fields, for each updated grid."""
    rejected: Mapping[str, np.ndarray]
    """By reason, a mask of those that must not act."""


Serial = Callable[[Sequence[Transitions]], SerialResult]
"""A step that sees all transitions in input order. It gets them once for each updated grid, with that grid's sites."""


class Stepping(NamedTuple):
    """What the task of a serial step needs besides the triggers."""

    supervise: Supervise
    step: Sealed
    routes: Sequence[Route]
    sources: Sequence[int]
    """The block of each trigger."""
    systems: Sequence[str]


class Stepped(NamedTuple):
    """All transitions after a serial step, and the places among them of those that each block triggered."""

    by_grid: Sequence[Transitions]
    by_source: Mapping[int, np.ndarray]
    used: np.ndarray
    """The places of those that cover a point, and that the step did not reject."""


def pack(names: Sequence[str], *chunks: np.ndarray) -> Fields:
    """Return a block's variables by name, as plain arrays with NaN where they were masked."""
    packed = {}
    for name, chunk in zip(names, chunks):
        if np.ma.is_masked(chunk):
            chunk = np.ma.filled(chunk, np.nan)
        packed[name] = np.asarray(chunk)
    return packed


def strip(label: Label, state: Fields, variables: Mapping[str, Variable], window: Window, points: np.ndarray) -> Strip:
    return reading.strip(state, variables, window, points)


def trigger(
    label: Label,
    phase: Triggering,
    window: Window,
    rows: BlockRows,
    around: Sequence[Surrounding],
    state: Fields,
    *strips: Strip,
) -> Triggered:
    def offered_at(locations: Sequence[Location]) -> Samplers | Prefixed:
        own = _samplers(phase.grids, locations, around, state, window, strips)
        return _offered(phase.grids, own, _readers(phase.grids, own, rows.stencils, around))

    with phase.supervise(label) as attempt:
        samplers = _samplers(phase.grids, rows.locations, around, state, window, strips)
        readers = _readers(phase.grids, samplers, rows.stencils, around)
        offered = _offered(phase.grids, samplers, readers)
        work = TriggerWork(
            function=phase.function.contents,
            skipna=phase.skipna,
            routes=rows.routes,
            systems=rows.systems,
            columns=rows.columns,
            state=with_levels(offered, samplers, offered_at),
            point_bytes=phase.point_bytes,
            stencil_bytes=sum(reader.row_bytes() for reader in readers.values()),
            surroundings=Surroundings.of(rows.neighbours, rows.routes["site"]) if rows.neighbours else None,
        )
        batches = list(attempt.drive(work, phase.steady))
        triggered = Triggered.of(batches)
        if phase.systems is not None:
            triggered.doubts.refuse_if_proved(phase.systems)
        attempt.facts |= _verdicts(batches)
        return triggered


def _samplers(
    grids: Sequence[SampledGrid],
    locations: Sequence[Location],
    around: Sequence[Surrounding],
    state: Fields,
    window: Window,
    strips: Sequence[Strip],
) -> list[Sampler]:
    samplers = []
    remaining = iter(strips)
    for grid, location, beyond in zip(grids, locations, around):
        own_state, own_window = grid.absent or (state, window)
        own_strips = list(islice(remaining, beyond.strips))
        samplers.append(Sampler(own_state, grid.variables, own_window, own_strips, location))
    return samplers


def _readers(
    grids: Sequence[SampledGrid],
    samplers: Sequence[Sampler],
    stencils: Sequence[Stencils | None],
    around: Sequence[Surrounding],
) -> dict[int, StencilReader]:
    """Return a reader for each grid on which some rows have columns or footprints, by its place among the grids."""
    readers = {}
    for number, (grid, sampler, own, beyond) in enumerate(zip(grids, samplers, stencils, around)):
        if grid.stencils and own:
            readers[number] = StencilReader(sampler, grid.stencils, own, beyond.surface)
    return readers


def _offered(
    grids: Sequence[SampledGrid], samplers: Sequence[Sampler], readers: Mapping[int, StencilReader]
) -> Samplers | Prefixed:
    """Return what a trigger's `state` is read from."""
    by_prefix = {}
    for prefix in dict.fromkeys(["", *(grid.prefix for grid in grids)]):
        numbers = [number for number, grid in enumerate(grids) if grid.prefix == prefix]
        own = [samplers[number] for number in numbers]
        own_readers = [readers[number] for number in numbers if number in readers]
        by_prefix[prefix] = StencilSamplers(own, own_readers) if own_readers else Samplers(own)
    return Prefixed(by_prefix) if len(by_prefix) > 1 else by_prefix[""]


def _verdicts(batches: Sequence[TriggeredBatch]) -> dict[str, Any]:
    """Return what a trigger reports of its observations."""
    by_system = sum((batch.dropped for batch in batches), Counter[tuple[int, str]]())
    by_reason = Counter[str]()
    lost = []
    for (system, reason), count in by_system.items():
        by_reason[reason] += count
        if system >= 0:
            lost.append((system, reason, count))
    return {
        "dropped": dict(by_reason),
        "lost": lost,
        "used": sum(batch.used for batch in batches),
        "dropped_transitions": sum(batch.dropped_transitions for batch in batches),
    }


def tally(label: Label, triggered: Triggered) -> Doubts:
    """Take a trigger's doubts, so that its transitions need neither wait nor travel until they are settled."""
    return triggered.doubts


def settle(systems: Sequence[str], *tallies: Doubts) -> None:
    """Refuse the call if the doubts of all triggers together prove a mistake."""
    Doubts.joined(tallies).refuse_if_proved(systems)


def halo(label: Label, triggered: Triggered, route: Route, region: Region) -> list[Transitions]:
    return routing.halo([group.along(route) for group in triggered], region)


def gather(*triggered: Iterable[Transitions]) -> Transitions | None:
    """Join the transitions of several triggers in input order, or return None if there are none."""
    groups = [group for groups in triggered for group in groups]
    return routing.join(groups) if groups else None


def gather_and_step(step: Sealed, *triggered: Triggered) -> list[Transitions]:
    """Join all transitions, and let a step change them if there is one."""
    joined = gather(*triggered)
    if joined is None:
        return []
    return [step.contents(joined) if step.contents else joined]


def serial(label: Label, phase: Stepping, *triggered: Triggered) -> Stepped | None:
    """Run a serial step over all transitions."""
    settle(phase.systems, *(each.doubts for each in triggered))
    joined = gather(*triggered)
    if joined is None:
        return None

    by_grid = [joined.along(route) for route in phase.routes]
    result: SerialResult = phase.step.contents(by_grid)
    kept = np.ones(len(joined), bool)
    if result.rejected:
        kept = ~np.logical_or.reduce(list(result.rejected.values()))
        with phase.supervise(label) as attempt:
            undecided = joined.routes["undecided"]
            dropped = {reason: int(np.count_nonzero(mask & undecided)) for reason, mask in result.rejected.items()}
            attempt.facts |= {"dropped": dropped, "used": -sum(dropped.values()), "dropped_transitions": 0}

    by_source = {}
    for source, groups in zip(phase.sources, triggered):
        rows = np.concatenate([np.arange(0), *(group.routes["row"] for group in groups)])
        places = np.searchsorted(joined.routes["row"], rows)
        by_source[source] = places[kept[places]]
    stepped = [Transitions(new, old.routes) for new, old in zip(result.fields, by_grid)]
    return Stepped(stepped, by_source, used=np.flatnonzero(kept & joined.routes["undecided"]))


def deal(label: Label, stepped: Stepped | None, sources: Sequence[int], grid: int, region: Region) -> list[Transitions]:
    """Return, after a serial step, the transitions that reach one block of a grid."""
    if stepped is None:
        return []
    transitions = stepped.by_grid[grid]
    near = np.sort(np.concatenate([stepped.by_source[source] for source in sources]))
    near = near[region.covered_by(transitions.routes["site"].take(near, axis=0))]
    return [transitions.take(near)] if len(near) else []


def aggregate(
    label: Label,
    phase: Aggregating,
    window: Window,
    where: tuple[Points, Nodes | None],
    state: Fields,
    *arrived: Iterable[Transitions] | Strip | None,
) -> Fields | np.ndarray:
    """Update one block. What has `arrived` is transitions, strips, and None from the task that settled the doubts."""
    strips = []
    incoming = []
    for each in arrived:
        if isinstance(each, Strip):
            strips.append(each)
        elif each is not None:
            incoming += [group.along(phase.route) for group in each]

    with phase.supervise(label) as attempt:
        state = state | unreached(window.shape, phase.outputs)
        if incoming:
            points, nodes = where
            block = Block(label.block, window, points, phase.variables, state, nodes, strips)
            method: Aggregate = phase.aggregate.contents
            work, filled = method.begin(block, incoming)
            pieces = attempt.drive(work, method.steady) if work else ()
            state = assemble(pieces, block, filled)
        return state if phase.only is None else state[phase.only]


def output(label: Label, state: Fields, name: str) -> np.ndarray:
    return state[name]


def unreached_output(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    return unreached(shape, {"": dtype})[""]
