"""*Apply*: one pass over a block's members as they lie in memory, from the old arrays into the new ones."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...geometry.jit import read_only
from ...geometry.lanes import WIDTH
from ...kernels.aggregate import Aggregated, unreached
from ...kernels.block import Block, PointState
from ...kernels.moves import gather, scatter
from ...kernels.records import Fields
from ..alarms import HUGE, Roster, dead
from . import members, updating
from .members import Addresses, pitch_of
from .scratch import Scratch
from .updating import Adjustments, Room
from .weighing import Weighed

_FIELDS = 25
"""Multiplied by the matrices at a time."""


class Updated(NamedTuple):
    """A variable that is updated: the place of the members among its dimensions that ride along, and its bounds."""

    member: int
    lowest: float
    highest: float


class Rules(NamedTuple):
    variables: Mapping[str, Updated]
    size: int
    rtps: float
    rtpp: float
    roster: Roster


class _Side(NamedTuple):
    """Where some fields lie, in steps of one value from the start of `values`. They can lie in other arrays."""

    values: np.ndarray
    steps: tuple[int, ...]
    """Along each dimension of the grid."""
    fields: np.ndarray
    member: int

    def at(self, index: tuple[np.ndarray, ...], kept: np.ndarray | None, count: int) -> Addresses:
        points, offsets = np.full(count, -1), sum(along * step for along, step in zip(index, self.steps))
        points[: len(index[0])] = offsets if kept is None else np.where(kept, offsets, -1)
        return Addresses(self.values, points, self.fields, self.member)


class _Band(NamedTuple):
    """The fields of all variables that lie alike in memory, so that one call reads or writes them."""

    source: _Side
    target: _Side
    lowest: np.ndarray
    highest: np.ndarray
    kept: np.ndarray | None
    """The points of the work that update them, if not all do."""


class _Reached(NamedTuple):
    """A band at the points of one batch."""

    source: Addresses
    target: Addresses
    band: _Band


@dataclass
class Members:
    """The members at the points of some work, and the views in `targets` that take their new values.

    These are the block's new arrays. In a part of a split task they hold its own points alone, which it returns.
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
        """Also the block's new arrays, which hold the old values wherever the work will not write."""
        state, new, at_surface = dict(block.state), unreached(block.window.shape, outputs), {}
        for name in rules.variables:
            if (variable := block.variables[name]).surface:
                at_surface[name] = variable.at_surface(points, block.window)
                if not at_surface[name].any():
                    continue
            old = state[name] = _addressable(state[name])
            whole = len(points) == math.prod(block.window.shape)
            new[name] = np.empty(old.shape, old.dtype) if whole else np.array(old, order="C")
        targets = {name: block.variables[name].on_grid(values) for name, values in new.items()}
        members = cls(rules, block._replace(state=state).at(points), targets, at_surface)
        members._check_alive()
        return members, new

    def by_place(self, state: PointState, name: str) -> np.ndarray:
        return np.moveaxis(state.read(name), 1 + self.rules.variables[name].member, -1).reshape(-1, self.rules.size)

    def _check_alive(self) -> None:
        """A few points clear nearly every member."""
        some = self.state.take(slice(None, None, len(self.state.points) // 4 + 1))
        for name in self.rules.variables if len(some.points) > 1 else ():
            if not np.isfinite(values := self.by_place(some, name)).all(axis=1).any():
                if not np.isfinite(values).any():  # land
                    values = self.by_place(self.state.take(slice(None, None, len(self.state.points) // 64 + 1)), name)
                if dead(values).any():
                    self.rules.roster.check_alive(self.by_place(self.state, name), f"in all or part of {name!r}")

    def share(self, start: int, stop: int) -> "Members":
        state, count = self.state.share(start, stop), (stop - start,)
        shapes = {name: count + view.shape[len(self.state.shape) :] for name, view in self.targets.items()}
        return Members(self.rules, state, {k: np.empty(shapes[k], v.dtype) for k, v in self.targets.items()}, {}, True)

    @cached_property
    def _bands(self) -> list[_Band]:
        alike: dict[object, list[str]] = {}
        for name in (name for name in self.rules.variables if name in self.targets):
            views, member = (self.state.views[name], self.targets[name]), self._member_axis(name)
            steps = tuple((*view.strides[: len(self.state.shape)], view.strides[member]) for view in views)
            shape = views[0].shape[: len(self.state.shape)]
            alike.setdefault((views[0].dtype, shape, steps, name in self.at_surface), []).append(name)
        bands = []
        for names in alike.values():
            source, target = self._side(self.state.views, names), self._side(self.targets, names)
            counts = [math.prod(self.targets[name].shape[len(self.state.shape) :]) // self.rules.size for name in names]
            lowest, highest = np.repeat([self.rules.variables[name][1:] for name in names], counts, axis=0).T.copy()
            source = source._replace(values=read_only(source.values))
            bands.append(_Band(source, target, lowest, highest, self.at_surface.get(names[0])))
        return bands

    def _member_axis(self, name: str) -> int:
        return len(self.state.shape) + self.rules.variables[name].member

    def _side(self, views: Fields, names: list[str]) -> _Side:
        first, dims, fields = views[names[0]], len(self.state.shape), []
        for name in names:
            view, offsets = views[name], np.array(views[name].ctypes.data - first.ctypes.data)
            for axis in range(dims, view.ndim):
                if axis != self._member_axis(name):
                    offsets = np.add.outer(offsets, np.arange(view.shape[axis]) * view.strides[axis])
            fields.append(offsets.ravel() // first.itemsize)
        steps = tuple(stride // first.itemsize * (size > 1) for stride, size in zip(first.strides[:dims], first.shape))
        member = first.strides[self._member_axis(names[0])] // first.itemsize
        return _Side(as_strided(first, (1,), (first.itemsize,)), steps, np.concatenate(fields), member)

    def _reached(self, start: int, stop: int, count: int) -> Iterator[_Reached]:
        index = np.unravel_index(self.state.slots[start:stop], self.state.shape)
        for band in self._bands:
            kept = None if band.kept is None else band.kept[start:stop]
            if kept is None or kept.any():
                yield _Reached(band.source.at(index, kept, count), band.target.at(index, kept, count), band)

    def multiply(self, start: int, stop: int, weighed: Weighed) -> None:
        """Apply each point's matrix, to a few fields at a time."""
        (_, size, rtps, rtpp, _), count = self.rules, len(weighed.factors)
        rows, wide = (_FIELDS, pitch_of(size)), weighed.increments
        for source, target, band in self._reached(start, stop, count):
            lanes = partial(self.scratch.lanes, dtype=source.values.dtype)
            x, wide_room = lanes("members", count // WIDTH, *rows), self.scratch.lanes("wide", 3, *rows)
            matrices = wide if source.values.dtype == wide.dtype else lanes("matrices", *wide.shape[:-1])
            adjust = Adjustments(weighed.factors, rtps, rtpp, band.lowest, band.highest, self.largest)
            updating.multiply(source, target, size, matrices, wide, adjust, Room(x, lanes("own", 2, *rows), wide_room))

    def act(self, start: int, stop: int, factors: np.ndarray, update: Callable[[np.ndarray], None]) -> None:
        """Let a function update the inflated perturbations of all fields in place."""
        (_, size, rtps, rtpp, _), reached = self.rules, list(self._reached(start, stop, len(factors)))
        rows = np.cumsum([0, *(len(each.band.lowest) for each in reached)]).tolist()
        if not rows[-1]:
            return
        x, new = (self.scratch.lanes(name, len(factors) // WIDTH, rows[-1], pitch_of(size)) for name in ("old", "new"))
        for each, row in zip(reached, rows):
            members.read(each.source, size, x, row)
        updating.perturbations(x, size, factors, new)
        update(new)
        lowest, highest = (
            np.concatenate([getattr(each.band, end) for each in reached]) for end in ("lowest", "highest")
        )
        room = self.scratch.lanes("wide", rows[-1], pitch_of(size))
        updating.replace(x, size, new, Adjustments(factors, rtps, rtpp, lowest, highest, self.largest), room)
        for each, row in zip(reached, rows):
            members.write(each.target, size, x, row)

    def finish(self, start: int, stop: int, outputs: Fields, more: Fields) -> Aggregated:
        """Store the outputs of a range, and return what its task does not have yet, with `more`."""
        points, slots, shape = self.state.points[start:stop], self.state.slots[start:stop], self.state.shape
        for name in self.rules.variables if self.largest.max() > HUGE else ():
            self.rules.roster.check_fills(self.by_place(self.state.take(slice(start, stop)), name), name)
        self.largest = np.zeros(WIDTH)
        for name, values in outputs.items():
            scatter(self.targets[name], shape, slots, values)
        return Aggregated(
            points, {k: gather(view, shape, slots) for k, view in self.targets.items() if self.is_part} | more
        )


def _addressable(values: np.ndarray) -> np.ndarray:
    """The same array, unless it is of a rare type or layout that the kernels do not take."""
    if values.dtype not in (np.float32, np.float64):
        return values.astype(np.float32 if values.dtype.name == "float32" else np.float64)
    return values if values.flags.aligned and min(values.strides) >= 0 else values.copy()
