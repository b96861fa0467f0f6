"""What the nodes of the graph do."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
from dask.typing import Key

from ..geometry.grid import Grid
from ..geometry.locate import Location
from ..kernels import state as reading
from ..kernels import transitions as routing
from ..kernels.aggregate import AggregateWork, apply, costs
from ..kernels.arrivals import receive
from ..kernels.logs import kept_logs
from ..kernels.reach import Neighbour, Surroundings
from ..kernels.records import Fields
from ..kernels.state import Sampler, Strip, Variable, Window
from ..kernels.transitions import Region, Transitions
from ..kernels.trigger import TriggerWork, stitch
from ..kernels.work import Work
from .sealed import Sealed


@dataclass(frozen=True)
class Run:
    """What every task of one run knows of it."""

    token: str
    shape: tuple[int, ...]
    """Of the blocks."""
    tasks: int
    """Triggers and aggregates."""
    dropped: Mapping[str, int]
    """Observations that were set aside at the call."""
    counted: bool
    """False for a pass over observations that another run accounts for."""
    placement: bool
    split: Mapping[str, Any] | None
    """The settings for splitting, as they were at the call, or None where it is off."""
    movable: bool
    """Blocks are cut from larger chunks, so where they first land says nothing about where they should be."""

    def summary(self) -> dict[str, Any]:
        """What a monitor needs."""
        return {"shape": self.shape, "tasks": self.tasks, "dropped": self.dropped, "counted": self.counted}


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


class Phase(NamedTuple):
    """What all triggers, or all aggregates, of a run share."""

    supervise: Callable[[Label], AbstractContextManager[Attempt]]
    function: Sealed
    variables: Mapping[str, Variable]
    point_bytes: int
    skipna: bool
    built_in: bool


class Observed(NamedTuple):
    """The observations of one block."""

    rows: np.ndarray
    sites: np.ndarray
    leaving: np.ndarray
    columns: Fields
    location: Location
    neighbours: Sequence[Neighbour]


class Points(NamedTuple):
    """The points of one block."""

    grid: Grid
    coordinates: Fields
    dims: tuple[str, ...]
    rows: tuple[int, ...] | None


def pack(names: Sequence[str], *chunks: np.ndarray) -> Fields:
    return {
        name: np.asarray(np.ma.filled(chunk, np.nan) if np.ma.is_masked(chunk) else chunk)
        for name, chunk in zip(names, chunks)
    }


def strip(label: Label, state: Fields, variables: Mapping[str, Variable], window: Window, points: np.ndarray) -> Strip:
    return reading.strip(state, variables, window, points)


def rows_of(columns: Fields, rows: np.ndarray) -> Fields:
    return {name: values[rows] for name, values in columns.items()}


def trigger(
    label: Label, phase: Phase, window: Window, observed: Observed, pending: Fields, state: Fields, *strips: Strip
) -> list[Transitions]:
    with phase.supervise(label) as attempt, kept_logs():
        sampler = Sampler(state, phase.variables, window, strips, observed.location)
        around = Surroundings.of(observed.neighbours, observed.sites) if observed.neighbours else None
        rows, sites, columns = observed.rows, observed.sites, observed.columns | pending
        speed, leaving = phase.function.speed, observed.leaving
        work = TriggerWork(speed, phase.skipna, rows, sites, leaving, columns, sampler, phase.point_bytes, around)
        pieces = list(attempt.drive(work, steady=phase.built_in or speed.compiled))
        attempt.facts["dropped"] = dict(sum((piece.dropped for piece in pieces), Counter()))
        attempt.facts["used"] = len(rows) - sum(attempt.facts["dropped"].values())
        attempt.facts["dropped_transitions"] = sum(piece.dropped_transitions for piece in pieces)
        return stitch(pieces)


def halo(label: Label, parcels: Sequence[Transitions], region: Region) -> list[Transitions]:
    return routing.halo(parcels, region)


def aggregate(
    label: Label, phase: Phase, window: Window, block: Points, state: Fields, *arrived: Sequence[Transitions]
) -> Fields:
    with phase.supervise(label) as attempt, kept_logs():
        speed, parcels = phase.function.speed, [parcel for parcels in arrived for parcel in parcels]
        received = receive(parcels, block.grid, label.block, block.rows, gathers=not phase.built_in)
        if received is None:
            return state
        points, entry_bytes, arrivals = received
        views = block.coordinates | {name: each.on_grid(state[name]) for name, each in phase.variables.items()}
        writable = tuple(name for name, each in phase.variables.items() if each.writable)
        cost = costs(entry_bytes, len(points), phase.point_bytes)
        work = AggregateWork(speed, points, cost, arrivals, views, window.shape, points, writable, block.dims)
        return apply(attempt.drive(work, steady=phase.built_in or speed.compiled), state, phase.variables, window)


def output(label: Label, state: Fields, name: str) -> np.ndarray:
    return state[name]


def by_row(count: int, shapes: Mapping[str, tuple[int, ...]], *triggered: Sequence[Transitions]) -> Fields:
    fields = {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()}
    for parcel in (parcel for parcels in triggered for parcel in parcels):
        for name, values in parcel.fields.items():
            fields[name][parcel.routes["row"]] = values
    return fields
