"""Look up the transitions that arrived at a block, for one batch of its points at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..functions.arguments import OFFSET, Argument, Fields, Lazy
from ..functions.checks import RESERVED
from ..geometry.boxes import bound, candidates
from ..geometry.cover import Cover, Pairs, workload
from ..geometry.grid import Grid
from ..geometry.metric import Metric
from ..geometry.space import Space, nearness
from ..geometry.unlocked import cached_property
from ..memory.moves import take_rows
from ..memory.scattered import Column, Scattered
from ..simd.jit import kernel, read_only
from .offsets import CARRIED, as_record, of_pairs, unpacked
from .transitions import POINT_BITS, Transitions, check_groups, join
from .work import cumulative

_BATCHES_AHEAD = 8


def as_argument(fields: Fields, pairs: Callable[[], Pairs], offsets: Callable[[], Fields] | None = None) -> Argument:
    """Return the `transitions` argument of an aggregate, whose fields are gathered only when they are read.

    A batched function can avoid that copy by reading `shared` and `index`. A field that is called `offset` hides the
    `offsets`.
    """

    def read(name: str) -> Any:
        if offsets and name == OFFSET and name not in fields:
            return as_record(offsets())
        if name == "distance":
            return pairs().distance
        if name == "scaled_distance":
            return pairs().scaled_distance
        return take_rows(fields[name], pairs().index)

    def shared_fields() -> Lazy:
        return Lazy(fields, lambda name: read_only(fields[name]))

    names = [*fields, *RESERVED]
    if offsets:
        names.append(OFFSET)
    values = Lazy(dict.fromkeys(names), read)
    return Argument(values, lambda: pairs().starts, extras={"shared": shared_fields, "index": lambda: pairs().index})


@dataclass
class Shared:
    """Transitions that each go to every point that their observation covers, and the positions of the points.

    Each transition is held once, in input order. The pairs of points and transitions are found batch by batch, and
    never kept.
    """

    space: Space
    positions: np.ndarray
    transitions: Transitions
    _ahead: tuple[range, Transitions | None] = (range(0), None)
    """The points of the next few batches and the transitions near them, so that a batch need not search all."""

    def search(self, start: int, stop: int, most: int | None = None) -> tuple[Cover, Fields]:
        """Find which transitions cover a range of the points. Return that cover and the transitions' fields."""
        span, near = self._ahead
        if _BATCHES_AHEAD * (stop - start) >= self.positions.shape[1]:
            near = self.transitions
        elif near is None or start < span.start or stop > span.stop:
            span = range(start, start + _BATCHES_AHEAD * (stop - start))
            near = self.share(span.start, span.stop).transitions
            self._ahead = (span, near)
        return Cover(self.space, self.positions[:, start:stop], near.routes["site"], most), near.fields

    def batch(self, start: int, stop: int, metric: Metric, most: int | None) -> tuple[np.ndarray, Argument]:
        """Return the covered points of a range, and the argument that holds the nearest `most` transitions of each."""
        cover, fields = self.search(start, stop, most)

        def offsets() -> Fields:
            return of_pairs(metric, cover.points[:, cover.covered], cover.sites, cover.pairs)

        return start + cover.covered, as_argument(fields, lambda: cover.pairs, offsets)

    def share(self, start: int, stop: int) -> "Shared":
        return self.at(slice(start, stop))

    def at(self, points: np.ndarray | slice) -> "Shared":
        """Return a copy with only these points, and the transitions near them."""
        positions = np.ascontiguousarray(self.positions[:, points])
        near = candidates(self.space, bound(positions, positions.shape[1]), self.transitions.routes["site"])
        return Shared(self.space, positions, self.transitions.take(near.index))


@dataclass(frozen=True)
class PerPoint:
    """Transitions that each go to one point, as a trigger with `reach` makes them.

    They can be large, so they stay in the `groups` in which they arrived. Point `p` has the entries
    `starts[p]:starts[p + 1]`, in input order, and entry `e` is the row `rows[e]` of the group `in_group[e]`.
    """

    starts: np.ndarray
    in_group: np.ndarray
    rows: np.ndarray
    groups: Sequence[Fields]

    @cached_property
    def _columns(self) -> Lazy:
        groups = self.groups  # a reference to `self` would be a cycle, and keep them until the garbage collector ran
        return Lazy(groups[0], lambda name: Column.of([group[name] for group in groups]))

    def _scattered(self, name: str, start: int, stop: int) -> Scattered:
        entries = slice(self.starts[start], self.starts[stop])
        column: Column = self._columns[name]
        return column.at(self.in_group[entries], self.rows[entries])

    def batch(self, start: int, stop: int) -> tuple[np.ndarray, Argument]:
        """Return the points of a range, and the `transitions` argument for them."""
        starts = self.starts[start : stop + 1] - self.starts[start]
        scattered = {name: partial(self._scattered, name, start, stop) for name in self.groups[0]}
        carried = scattered.pop(CARRIED, None)

        def read(name: str) -> Any:
            if name in scattered:
                return scattered[name]()[:]
            return as_record(unpacked(carried()[:] if carried else None))

        values = Lazy(dict.fromkeys([*scattered, OFFSET]), read)
        shared = Lazy([name for name in scattered if name not in RESERVED], values.__getitem__)
        extras = {"shared": lambda: shared, "index": lambda: np.arange(starts[-1])}
        return np.arange(start, stop), Argument(values, lambda: starts, extras, scattered)

    def nearest(self, most: int) -> "PerPoint":
        """Keep the nearest `most` entries of each point, as `Cover` does. Ties go by input order."""
        counts = np.diff(self.starts)
        distance = self._scattered("distance", 0, len(counts))[:]
        scaled_distance = self._scattered("scaled_distance", 0, len(counts))[:]
        point = np.repeat(np.arange(len(counts)), counts)
        by_distance = np.lexsort((nearness(distance, scaled_distance), point))
        rank = np.arange(len(point)) - self.starts[point]
        kept = np.sort(by_distance[rank < most])
        starts = cumulative(np.minimum(counts, most))
        return replace(self, starts=starts, in_group=self.in_group[kept], rows=self.rows[kept])

    def share(self, start: int, stop: int) -> "PerPoint":
        starts = self.starts[start : stop + 1] - self.starts[start]
        group = {name: self._scattered(name, start, stop)[:] for name in self.groups[0]}
        return PerPoint(starts, np.zeros(starts[-1], np.int32), np.arange(starts[-1]), [group])


def shared(groups: Sequence[Transitions], grid: Grid, by_rows: bool = False) -> tuple[np.ndarray, np.ndarray, Shared]:
    """Prepare a block's shared transitions for its aggregate.

    Return the points that may be covered, in the order of the work; an upper bound on the number of transitions at
    each; and the transitions.
    """
    space = grid.metric.space
    points, positions = grid.walk(by_rows)
    box = bound(positions, positions.shape[1])
    transitions = join(groups, lambda sites: candidates(space, box, sites).index)
    counts = workload(space, positions, transitions.routes["site"])
    if not counts.all():
        near = np.flatnonzero(counts)
        points = points[near]
        positions = positions.take(near, axis=1)
        counts = counts[near]
    return points, counts, Shared(space, positions, transitions)


def per_point(groups: Sequence[Transitions], grid: Grid, block: int) -> tuple[np.ndarray, np.ndarray, PerPoint]:
    """Prepare a block's per-point transitions for its aggregate.

    Return the points that have transitions, the number at each, and the transitions.
    """
    check_groups(groups)
    targets = np.concatenate([group.routes["target"] for group in groups]) - (block << POINT_BITS)
    input_rows = np.concatenate([group.routes["row"] for group in groups])
    sizes = np.array([len(group) for group in groups])
    counts, in_group, rows = _sorted_by_point(targets, input_rows, sizes, grid.size)

    points = np.flatnonzero(counts)
    columns = []
    for group in groups:
        distances = {name: group.routes[name] for name in RESERVED}
        columns.append(group.fields | distances)
    return points, counts[points], PerPoint(cumulative(counts[points]), in_group, rows, columns)


@kernel
def _sorted_by_point(
    targets: np.ndarray, input_rows: np.ndarray, sizes: np.ndarray, points: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sort transitions by point, and then by input order, leaving out those for other blocks.

    Return the count at each point, and each transition's group and row. A run is the consecutive transitions of one
    observation. Only the runs need a real sort; their entries are then placed by counting.
    """
    counts = np.zeros(points, np.int64)
    run_starts = np.empty(len(targets) + 1, np.int64)
    run_groups = np.empty(len(targets), np.int64)
    run_rows = np.empty(len(targets), np.int64)
    runs = 0
    entry = 0
    for group in range(len(sizes)):
        for row in range(sizes[group]):
            if row == 0 or input_rows[entry] != input_rows[entry - 1]:
                run_starts[runs] = entry
                run_groups[runs] = group
                run_rows[runs] = row
                runs += 1
            if 0 <= targets[entry] < points:
                counts[targets[entry]] += 1
            entry += 1
    run_starts[runs] = len(targets)

    cursors = np.cumsum(counts) - counts  # where each point's next entry goes
    in_group = np.empty(counts.sum(), np.int32)
    rows = np.empty(counts.sum(), np.int32)
    for run in np.argsort(input_rows[run_starts[:runs]], kind="mergesort"):
        first = run_starts[run]
        for entry in range(first, run_starts[run + 1]):
            point = targets[entry]
            if 0 <= point < points:
                place = cursors[point]
                in_group[place] = run_groups[run]
                rows[place] = run_rows[run] + entry - first
                cursors[point] += 1
    return counts, in_group, rows
