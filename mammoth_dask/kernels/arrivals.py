"""The transitions that arrived at a block, looked up for a batch of its points."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ..geometry.boxes import bound, candidates
from ..geometry.cover import Cover, workload
from ..geometry.grid import Grid
from ..geometry.jit import kernel, read_only
from ..geometry.metric import Space
from ..geometry.rows import Rows, as_rows
from .checks import RESERVED
from .moves import take_rows
from .records import Argument, Fields, Lazy
from .scattered import Column, Scattered
from .transitions import POINT_BITS, Transitions, check_parcels, join
from .work import BATCH_BYTES, cumulative


def as_argument(fields: Fields, cover: Cover) -> Argument:
    """The `transitions` of an aggregate. A batched one may skip the gathering, with `shared` and `index`."""
    makers: dict[str, Callable[[], Any]] = {
        name: partial(lambda values: take_rows(values, cover.pairs.index), values) for name, values in fields.items()
    }
    makers |= {"distance": lambda: cover.pairs.distance, "scaled_distance": lambda: cover.pairs.scaled_distance}
    extras = {
        "shared": lambda: Lazy(fields, lambda name: read_only(fields[name])),
        "index": lambda: cover.pairs.index,
        "_cover": lambda: cover,
    }
    return Argument(Lazy.of(makers), lambda: cover.pairs.starts, extras)


@dataclass
class Shared:
    """Each transition is held once, in input order. Pairs are found batch by batch, and never kept."""

    space: Space
    positions: np.ndarray
    transitions: Transitions
    _ahead: tuple[range, Transitions | None] = (range(0), None)
    """The transitions near the next few batches, side by side, so that each batch need not go through all."""

    def batch(self, start: int, stop: int) -> tuple[np.ndarray, Argument]:
        span, near = self._ahead
        if stop - start == self.positions.shape[1]:
            near = self.transitions
        elif near is None or start < span.start or stop > span.stop:
            span = range(start, start + 8 * (stop - start))
            self._ahead = span, (near := self.share(span.start, span.stop).transitions)
        cover = Cover(self.space, self.positions[:, start:stop], near.routes["site"])
        return start + cover.covered, as_argument(near.fields, cover)

    def share(self, start: int, stop: int) -> "Shared":
        positions = np.ascontiguousarray(self.positions[:, start:stop])
        near = candidates(self.space, bound(positions, stop - start), self.transitions.routes["site"])
        return Shared(self.space, positions, self.transitions.take(near.index))


@dataclass(frozen=True)
class AlongRows:
    """For a built-in aggregate on a lattice, which finds its own pairs, and so is given uncovered points too."""

    rows: Rows
    first: int
    transitions: Transitions

    def batch(self, start: int, stop: int) -> tuple[slice, Argument]:
        span = self.rows, self.first + start, self.first + stop, self.transitions.routes["site"]
        values = {
            "shared": lambda: Lazy(self.transitions.fields, self.transitions.fields.__getitem__),
            "_span": lambda: span,
        }
        return slice(start, stop), Argument(Lazy.of(values))

    def share(self, start: int, stop: int) -> "AlongRows":
        rows, sites = self.rows, self.transitions.routes["site"]
        near = np.ones(len(sites), bool)
        ends = np.unravel_index([self.first + start, self.first + stop - 1], tuple(map(len, rows[:3])))
        for axis, (low, high), column, sign in zip(rows[:3], ends, rows.columns, rows.signs):
            along, reach = sites[:, column] * sign, sites[:, -1] * 1.001
            near &= (along + reach >= axis[low]) & (along - reach <= axis[high])
            if low != high:
                break
        return AlongRows(rows, self.first + start, self.transitions.take(np.flatnonzero(near)))


@dataclass(frozen=True)
class PerPoint:
    """The parcels can be large, so they are never joined. `holders` and `rows` find their transitions, sorted by
    point and then by input order."""

    starts: np.ndarray
    holders: np.ndarray
    rows: np.ndarray
    parcels: Sequence[Fields]

    @cached_property
    def _columns(self) -> Lazy:
        return Lazy(self.parcels[0], lambda name: Column.of([parcel[name] for parcel in self.parcels]))

    def _scattered(self, name: str, start: int, stop: int) -> Scattered:
        entries = slice(self.starts[start], self.starts[stop])
        column: Column = self._columns[name]
        return column.at(self.holders[entries], self.rows[entries])

    def batch(self, start: int, stop: int) -> tuple[np.ndarray, Argument]:
        starts = self.starts[start : stop + 1] - self.starts[start]
        scattered = {name: partial(self._scattered, name, start, stop) for name in self.parcels[0]}
        values = Lazy(scattered, lambda name: scattered[name]()[:])
        shared = Lazy([name for name in scattered if name not in RESERVED], values.__getitem__)
        extras = {"shared": lambda: shared, "index": lambda: np.arange(starts[-1])}
        return np.arange(start, stop), Argument(values, lambda: starts, extras, scattered)

    def share(self, start: int, stop: int) -> "PerPoint":
        starts = self.starts[start : stop + 1] - self.starts[start]
        parcel = {name: self._scattered(name, start, stop)[:] for name in self.parcels[0]}
        return PerPoint(starts, np.zeros(starts[-1], np.int32), np.arange(starts[-1]), [parcel])


Arrivals = Shared | AlongRows | PerPoint


class Received(NamedTuple):
    points: np.ndarray
    """The flat indices of the points that may be covered, in the order of the work."""
    entry_bytes: np.ndarray | int
    """For each, about what its transitions take when gathered, which is also a fair guess at their time."""
    arrivals: Arrivals


def receive(
    parcels: Sequence[Transitions], grid: Grid, block: int, rows: tuple[int, ...] | None, gathers: bool
) -> Received | None:
    """With `rows`, the order of a lattice's dimensions, the aggregate is one that finds its own pairs."""
    if not parcels:
        return None
    size = sum(values[:1].nbytes for values in parcels[0].fields.values())
    if not parcels[0].shared:
        return _per_point(parcels, grid, block, 48 + size)
    # A patch has about three times as many candidates as one of its points has transitions.
    return _along_rows(join(parcels), grid, rows) if rows else _shared(join(parcels), grid, 8 + gathers * size // 3)


def _shared(transitions: Transitions, grid: Grid, size: int) -> Received:
    points, positions = grid.walk()
    counts = workload(grid.metric.space, positions, transitions.routes["site"])
    if not counts.all():
        near = np.flatnonzero(counts)
        points, positions, counts = points[near], positions.take(near, axis=1), counts[near]
    return Received(points, counts * size, Shared(grid.metric.space, positions, transitions))


def _along_rows(transitions: Transitions, grid: Grid, order: tuple[int, ...]) -> Received:
    steps = [np.arange(grid.shape[dim]) * math.prod(grid.shape[dim + 1 :]) for dim in order]
    # A batch's sums should stay in the cache, but each batch also looks at every transition. Observations that come
    # as neighbours, like a radar's gates, stay in the cache by themselves.
    jumps = np.abs(np.diff(transitions.routes["site"][:1000, :-2], axis=0, prepend=0)).max(axis=1)
    in_sequence = np.median(jumps) < grid.metric.radius
    each = max(BATCH_BYTES // max(2**18, len(transitions) * int(in_sequence)), 1)
    return Received(reduce(np.add.outer, steps).ravel(), each, AlongRows(as_rows(grid, order), 0, transitions))


def _per_point(parcels: Sequence[Transitions], grid: Grid, block: int, size: int) -> Received:
    check_parcels(parcels)
    targets, order = (np.concatenate([parcel.routes[name] for parcel in parcels]) for name in ("target", "row"))
    sizes = np.array([len(parcel) for parcel in parcels])
    counts, holders, rows = _sorted_by_point(targets - (block << POINT_BITS), order, sizes, grid.size)
    points = np.flatnonzero(counts)
    columns = [parcel.fields | {name: parcel.routes[name] for name in RESERVED} for parcel in parcels]
    return Received(points, counts[points] * size, PerPoint(cumulative(counts[points]), holders, rows, columns))


@kernel
def _sorted_by_point(
    targets: np.ndarray, order: np.ndarray, sizes: np.ndarray, points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A counting sort of one observation's transitions after another's. Those for other blocks are left out."""
    counts, firsts, runs = np.zeros(points, np.int64), np.empty((len(targets), 3), np.int64), 0
    entry = 0
    for holder in range(len(sizes)):
        for row in range(sizes[holder]):
            if row == 0 or order[entry] != order[entry - 1]:
                firsts[runs, 0], firsts[runs, 1], firsts[runs, 2] = entry, holder, row
                runs += 1
            if targets[entry] >= 0 and targets[entry] < points:
                counts[targets[entry]] += 1
            entry += 1
    cursors = np.cumsum(counts) - counts
    holders, rows = np.empty(counts.sum(), np.int32), np.empty(counts.sum(), np.int32)
    for run in np.argsort(order[firsts[:runs, 0]], kind="mergesort"):
        first = firsts[run, 0]
        for entry in range(first, firsts[run + 1, 0] if run + 1 < runs else len(targets)):
            point = targets[entry]
            if point >= 0 and point < points:
                holders[cursors[point]], rows[cursors[point]] = firsts[run, 1], firsts[run, 2] + entry - first
                cursors[point] += 1
    return counts, holders, rows
