"""The step *apply*: one pass over a block's members as they lie in memory, from the old arrays into new ones."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...functions.arguments import Fields
from ...geometry.unlocked import cached_property
from ...kernels.aggregate import Aggregated, unreached
from ...kernels.block import Block, PointState
from ...kernels.fills import HUGE
from ...memory.moves import gather, scatter
from ...memory.slabs import state_room
from ...simd.jit import read_only
from ...simd.lanes import WIDTH
from ..observing.roster import Roster, dead
from . import alike, members, updating
from .members import Addresses, pitch_of
from .scratch import Scratch
from .updating import Adjustments, Buffers, Matrices
from .weighing import Weighed

_FIELDS = 20
"""The number of fields that are multiplied by the matrices at a time."""
_PANEL_BYTES = 2**20
"""The matrices of a panel of points, which stay in the cache while all fields go through them."""
_SHORTEST_PANEL = 128
"""With fewer points, the jumps between the members' planes cost more than the cache saves."""


class Updated(NamedTuple):
    """A variable that the filter updates, with its bounds.

    `member` is the position of the members' dimension among the variable's dimensions that are not the grid's.
    """

    member: int
    lowest: float
    highest: float


class Rules(NamedTuple):
    """The settings of *apply* that are the same for every block. `size` is the number of members."""

    variables: Mapping[str, Updated]
    size: int
    rtps: float
    rtpp: float
    roster: Roster


class _Storage(NamedTuple):
    """The positions of some fields in memory, counted in values from the start of `values`.

    An offset can lead into the array of another variable, so that one call of a kernel serves several variables.
    """

    values: np.ndarray
    steps: tuple[int, ...]
    """The step along each dimension of the grid."""
    fields: np.ndarray
    member: int

    def at(self, index: tuple[np.ndarray, ...], kept: np.ndarray | None, count: int) -> Addresses:
        """Return the addresses of the points at `index`, padded to `count`. Points not `kept` are skipped."""
        points = np.full(count, -1)
        offsets = sum(along * step for along, step in zip(index, self.steps))
        points[: len(index[0])] = offsets if kept is None else np.where(kept, offsets, -1)
        return Addresses(self.values, points, self.fields, self.member)


class _FieldSet(NamedTuple):
    """The fields of all variables that have the same type and layout in memory, and each field's bounds."""

    source: _Storage
    target: _Storage
    lowest: np.ndarray
    highest: np.ndarray
    names: list[str]
    kept: np.ndarray | None
    """For surface fields, which points of the work update them. It is None if all points do."""


class _Batch(NamedTuple):
    """The addresses of a set of fields at one batch of points."""

    source: Addresses
    target: Addresses
    field_set: _FieldSet


@dataclass
class Members:
    """The members at the points that a task updates: old values in `state`, and new ones in `targets`.

    The targets are views of the block's new arrays. A part of a split task has small arrays instead, which hold only
    its own points, and it returns their values.
    """

    rules: Rules
    state: PointState
    targets: Fields
    at_surface: Fields
    is_part: bool = False
    scratch: Scratch = field(default_factory=Scratch)
    largest: np.ndarray = field(default_factory=lambda: np.zeros(WIDTH))

    @classmethod
    def of(
        cls, rules: Rules, block: Block, points: np.ndarray, outputs: Mapping[str, np.dtype]
    ) -> tuple["Members", Fields]:
        """Return the members at `points`, and the block's new arrays, with the old values at all other points."""
        state = dict(block.state)
        new = unreached(block.window.shape, outputs)
        at_surface = {}
        for name in rules.variables:
            variable = block.variables[name]
            if variable.surface:
                at_surface[name] = variable.at_surface(points, block.window)
                if not at_surface[name].any():
                    continue
            old = state[name] = _addressable(state[name])
            whole = len(points) == math.prod(block.window.shape)
            new[name] = state_room(old.shape, old.dtype)
            if not whole:
                new[name][...] = old
        targets = {name: block.variables[name].on_grid(values) for name, values in new.items()}
        members = cls(rules, block._replace(state=state).at(points), targets, at_surface)
        members._check_alive()
        return members, new

    def rows_of_members(self, state: PointState, name: str) -> np.ndarray:
        """Return a variable's values, with a row for each field of each point and a column for each member."""
        return np.moveaxis(state.read(name), 1 + self.rules.variables[name].member, -1).reshape(-1, self.rules.size)

    def _check_alive(self) -> None:
        """Check for a member that is missing where the others are not. A few points usually rule that out."""
        few = self._sample(4)
        if len(few.points) <= 1:
            return
        for name in self.rules.variables:
            values = self.rows_of_members(few, name)
            if np.isfinite(values).all(axis=1).any():
                continue
            if not np.isfinite(values).any():  # these points are all on land, so look at more
                values = self.rows_of_members(self._sample(64), name)
            if dead(values).any():
                self.rules.roster.refuse_dead(self.rows_of_members(self.state, name), name)

    def _sample(self, count: int) -> PointState:
        return self.state.take(slice(None, None, len(self.state.points) // count + 1))

    def share(self, start: int, stop: int) -> "Members":
        """Return a copy of the points from `start` to `stop`, with targets of its own, for a part of a split task."""
        dims = len(self.state.shape)
        targets = {
            name: np.empty((stop - start, *view.shape[dims:]), view.dtype) for name, view in self.targets.items()
        }
        return Members(self.rules, self.state.share(start, stop), targets, at_surface={}, is_part=True)

    @cached_property
    def _field_sets(self) -> list[_FieldSet]:
        """The updated variables, grouped by their type and their layout in memory."""
        by_layout: dict[object, list[str]] = {}
        for name in (name for name in self.rules.variables if name in self.targets):
            views = (self.state.views[name], self.targets[name])
            member = self._member_axis(name)
            steps = tuple((*view.strides[: len(self.state.shape)], view.strides[member]) for view in views)
            shape = views[0].shape[: len(self.state.shape)]
            by_layout.setdefault((views[0].dtype, shape, steps, name in self.at_surface), []).append(name)
        field_sets = []
        for names in by_layout.values():
            source = self._storage(self.state.views, names)
            target = self._storage(self.targets, names)
            counts = [math.prod(self.targets[name].shape[len(self.state.shape) :]) // self.rules.size for name in names]
            lowest, highest = np.repeat([self.rules.variables[name][1:] for name in names], counts, axis=0).T.copy()
            source = source._replace(values=read_only(source.values))
            field_sets.append(_FieldSet(source, target, lowest, highest, names, self.at_surface.get(names[0])))
        return field_sets

    @property
    def order(self) -> list[str]:
        """The variables in the order in which `act` gives their fields, where every point updates them all."""
        return [name for field_set in self._field_sets for name in field_set.names]

    def _member_axis(self, name: str) -> int:
        return len(self.state.shape) + self.rules.variables[name].member

    def _storage(self, views: Fields, names: list[str]) -> _Storage:
        """Describe where the fields of some variables lie. They must share a type and a layout."""
        first = views[names[0]]
        dims = len(self.state.shape)
        fields = []
        for name in names:
            view = views[name]
            offsets = np.array(views[name].ctypes.data - first.ctypes.data)
            for axis in range(dims, view.ndim):
                if axis != self._member_axis(name):
                    offsets = np.add.outer(offsets, np.arange(view.shape[axis]) * view.strides[axis])
            fields.append(offsets.ravel() // first.itemsize)
        steps = tuple(stride // first.itemsize * (size > 1) for stride, size in zip(first.strides[:dims], first.shape))
        member = first.strides[self._member_axis(names[0])] // first.itemsize
        return _Storage(as_strided(first, (1,), (first.itemsize,)), steps, np.concatenate(fields), member)

    def _batches(self, start: int, stop: int, count: int) -> Iterator[_Batch]:
        """Yield the addresses of each set of fields at the points from `start` to `stop`, padded to `count`."""
        index = np.unravel_index(self.state.slots[start:stop], self.state.shape)
        for field_set in self._field_sets:
            kept = None if field_set.kept is None else field_set.kept[start:stop]
            if kept is None or kept.any():
                yield _Batch(
                    field_set.source.at(index, kept, count), field_set.target.at(index, kept, count), field_set
                )

    def multiply(self, start: int, stop: int, weighed: Weighed) -> None:
        """Apply each point's matrix, to a panel of points and a few fields at a time."""
        size = self.rules.size
        count = len(weighed.factors)
        batches = list(self._batches(start, stop, count))
        for dtype in dict.fromkeys(batch.source.values.dtype for batch in batches):
            own = [batch for batch in batches if batch.source.values.dtype == dtype]
            length = count
            if sum(len(batch.source.fields) for batch in own) > _FIELDS:
                length = _SHORTEST_PANEL * max(_PANEL_BYTES // (_SHORTEST_PANEL * size**2 * dtype.itemsize), 1)

            for first in range(0, count, length):
                panel = slice(first, first + length)
                matrices = self._matrices(weighed.increments[first // WIDTH : panel.stop // WIDTH], dtype)
                buffers = self._buffers(len(matrices.wide), dtype)
                for source, target, field_set in own:
                    adjust = self._adjustments(weighed.factors[panel], field_set.lowest, field_set.highest)
                    updating.multiply(source.part(panel), target.part(panel), size, matrices, adjust, buffers)

    def multiply_alike(self, start: int, stop: int, factors: np.ndarray, matrix: np.ndarray) -> None:
        """Apply one matrix T, whose rows are padded to whole vectors, to all of these points."""
        for source, target, field_set in self._batches(start, stop, len(factors)):
            adjust = self._adjustments(factors, field_set.lowest, field_set.highest)
            alike.update(source, target, matrix, adjust, self.scratch)

    def _buffers(self, groups: int, dtype: np.dtype) -> Buffers:
        rows = (_FIELDS, pitch_of(self.rules.size))
        return Buffers(
            x=self.scratch.lanes("members", groups, *rows, dtype=dtype),
            own=self.scratch.lanes("own", 2, *rows, dtype=dtype),
            wide=self.scratch.lanes("wide", 3, *rows),
        )

    def _matrices(self, wide: np.ndarray, dtype: np.dtype) -> Matrices:
        count, size, pitch, _ = wide.shape
        gains = self.scratch.lanes("gains", count)
        if dtype == wide.dtype:
            return Matrices(wide, wide, gains)
        own = self.scratch.lanes("matrices", count, size, pitch - 1, dtype=dtype)
        updating.narrow(wide, own, gains)
        return Matrices(wide, own, gains)

    def _adjustments(self, factors: np.ndarray, lowest: np.ndarray, highest: np.ndarray) -> Adjustments:
        return Adjustments(factors, self.rules.rtps, self.rules.rtpp, lowest, highest, self.largest)

    def act(self, start: int, stop: int, factors: np.ndarray, update: Callable[[np.ndarray], None]) -> None:
        """Let a function update the inflated perturbations of all fields in place."""
        size = self.rules.size
        batches = list(self._batches(start, stop, len(factors)))
        rows = np.cumsum([0, *(len(each.field_set.lowest) for each in batches)]).tolist()
        if not rows[-1]:
            return
        x, new = (self.scratch.lanes(name, len(factors) // WIDTH, rows[-1], pitch_of(size)) for name in ("old", "new"))
        for each, row in zip(batches, rows):
            members.read(each.source, size, x, row)
        updating.perturbations(x, size, factors, new)
        update(new)
        lowest = np.concatenate([each.field_set.lowest for each in batches])
        highest = np.concatenate([each.field_set.highest for each in batches])
        buffer = self.scratch.lanes("wide", rows[-1], pitch_of(size))
        updating.replace(x, size, new, self._adjustments(factors, lowest, highest), buffer)
        for each, row in zip(batches, rows):
            members.write(each.target, size, x, row)

    def finish(self, start: int, stop: int, outputs: Fields, more: Fields) -> Aggregated:
        """Check a batch for fill values and store its `outputs`.

        Return the values that the task must still put in its block: those in `more`, and all new values if this is a
        part of a split task.
        """
        points = self.state.points[start:stop]
        slots = self.state.slots[start:stop]
        shape = self.state.shape
        if self.largest.max() > HUGE:
            for name in self.rules.variables:
                self.rules.roster.refuse_fills(self.rows_of_members(self.state.take(slice(start, stop)), name), name)
        self.largest = np.zeros(WIDTH)
        for name, values in outputs.items():
            scatter(self.targets[name], shape, slots, values)
        if self.is_part:
            more = {name: gather(view, shape, slots) for name, view in self.targets.items()} | more
        return Aggregated(points, more)


def _addressable(values: np.ndarray) -> np.ndarray:
    """Return the array, or a copy if it has a type or a layout that the kernels do not take."""
    if values.dtype not in (np.float32, np.float64):
        return values.astype(np.float32 if values.dtype.name == "float32" else np.float64)
    return values if values.flags.aligned and min(values.strides) >= 0 else values.copy()
