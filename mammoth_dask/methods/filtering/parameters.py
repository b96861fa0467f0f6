"""Update a parameter, as a point that every used row reaches with the weight 1."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from ...functions.arguments import Fields
from ...graph.reducing import Unplaced
from ...grids.outputs import INFLATION
from ...kernels.aggregate import unreached
from ...kernels.block import PointState
from ...kernels.transitions import Transitions, join
from ...simd.lanes import WIDTH
from ..counting import COUNT
from ..keywords import Limits
from ..observing.call import Call
from ..observing.roster import Roster
from .alike import multiply
from .applying import Members, Rules, Updated
from .groups import Group
from .inflation import AdaptiveInflation
from .keywords import FilterKeywords
from .learning import begun, finished, progressed
from .one_matrix import OneMatrix, Solved, acting_among, everywhere, factors_of
from .weighing import BuiltIn, Weigher

_BATCH_VALUES = 2**16
"""About as many values, or pairs of a row and an entry, as stay in the cache."""
_SHORTEST_SPAN = 2**15
_MOST_SPANS = 32
"""Each span takes a task for every block that has rows."""


def updates(
    call: Call, solver: FilterKeywords, reduction: OneMatrix, grid: int, limits: Mapping[str, Limits], rows: int
) -> list[Unplaced]:
    """Return what updates each parameter in `limits`, and its adaptive inflation, from a table of so many `rows`."""
    member = str(call.member)
    roster = Roster.of(call.ds, member)
    # The EnSRF has all rows in one task anyway, and moves the members between one row and the next.
    step = rows if solver.serial_step() else max(_SHORTEST_SPAN, math.ceil(rows / _MOST_SPANS))
    spans = []
    for start in range(0, rows, step):
        spans.append(_Span(reduction.group, range(start, start + step), is_last=start + step >= rows))

    found = []
    for name, (lowest, highest) in limits.items():
        values = call.ds.variables[name]
        rules = Rules({name: Updated(0, lowest, highest)}, call.ds.sizes[member], solver.rtps, solver.rtpp, roster)
        update = _Updating(reduction.weigher, rules, name, axis=values.dims.index(member))
        found.append(Unplaced(name, [reduction], grid, update, (values,), whole=member))

        if solver.adaptive:
            factors = call.ds.variables[name + INFLATION]
            first_time = {dim: 0 for dim in values.dims if dim != member and dim not in factors.dims}
            members = values.isel(first_time).transpose(*factors.dims, member)
            learn = _Learning(solver.adaptive, name, reduction.weigher.correction)
            found.append(Unplaced(name + INFLATION, spans, grid, learn, (factors, factors, members), whole=member))
    return found


def outputs(reduction: OneMatrix, grid: int, counts: bool) -> list[Unplaced]:
    """Return the outputs of a call that updates only parameters. Each is one number."""
    declared = {**reduction.weigher.outputs, **({COUNT: np.dtype(np.int64)} if counts else {})}
    found = []
    for name, default in unreached((), declared).items():
        found.append(Unplaced(name, [reduction], grid, partial(_output, name), (xr.Variable((), default),)))
    return found


def _output(name: str, solved: Solved, default: np.ndarray) -> np.ndarray:
    value = solved.count if name == COUNT else solved.outputs[name][0]
    return np.array(value, default.dtype)


@dataclass(frozen=True)
class _Updating:
    """Updates one chunk of a parameter. Each of its entries is treated as a point with one field."""

    weigher: Weigher
    rules: Rules
    name: str
    axis: int
    """That of the members."""

    def __call__(self, solved: Solved, chunk: np.ndarray) -> np.ndarray:
        by_entry = np.moveaxis(chunk, self.axis, -1)
        old = by_entry.reshape(-1, self.rules.size)
        if old.dtype not in (np.float32, np.float64) or not old.flags.aligned or min(old.strides) <= 0:
            old = old.astype(np.float32 if old.dtype.name == "float32" else np.float64)
        if not np.isfinite(old[:: len(old) // 64 + 1]).all():
            self.rules.roster.refuse_dead(old, self.name)

        new = np.empty_like(old)
        entries = np.arange(len(old))
        state = PointState(entries, {self.name: old}, shape=(len(old),), slots=entries, located_by=())
        members = Members(self.rules, state, targets={self.name: new}, at_surface={})
        each = self.rules.size if solved.matrix is not None else max(solved.count, self.rules.size)
        step = (_BATCH_VALUES // each // WIDTH + 1) * WIDTH
        for start in range(0, len(old), step):
            self._update(solved, members, start, min(start + step, len(old)))
        return np.moveaxis(new.reshape(by_entry.shape), -1, self.axis).astype(chunk.dtype, copy=False)

    def _update(self, solved: Solved, members: Members, start: int, stop: int) -> None:
        if solved.matrix is None:
            transform = self.weigher.transform
            assert isinstance(transform, BuiltIn)
            update = partial(transform.update, everywhere(solved.fields, stop - start, [self.name]))
        else:
            update = partial(multiply, solved.matrix)
        factors = factors_of(stop - start, self.weigher.factor)
        members.act(start, stop, factors, partial(update, scratch=members.scratch))
        members.finish(start, stop, {}, {})


@dataclass(frozen=True)
class _Span:
    """The reduction that gathers one span of the table. Inflation learns from row after row, and so span by span."""

    group: Group
    rows: range
    is_last: bool

    gathers = False

    def part(self, groups: Iterable[Transitions]) -> list[Transitions]:
        return acting_among(groups, self.group, self.rows)

    def joined(self, parts: Sequence[list[Transitions]]) -> list[Transitions]:
        return [each for part in parts for each in part]

    def finished(self, whole: list[Transitions]) -> tuple[Fields | None, bool]:
        return join(whole).fields if whole else None, self.is_last


@dataclass(frozen=True)
class _Learning:
    """Lets one chunk of a parameter's adaptive inflation learn from one span. Between spans it holds the progress."""

    inflation: AdaptiveInflation
    name: str
    correction: np.ndarray

    def __call__(
        self, span: tuple[Fields | None, bool], learnt: np.ndarray, applied: np.ndarray, members: np.ndarray
    ) -> np.ndarray:
        """The members are on the last axis, and are inflated by the factors `applied`."""
        fields, is_last = span
        progress = begun(applied) if learnt.ndim == applied.ndim else learnt
        if fields:
            local = everywhere(fields, 1, [self.name])
            progress = progressed(
                self.inflation,
                progress=progress.reshape(1, applied.size, -1),
                applied=applied.reshape(1, -1),
                members=np.ascontiguousarray(members, float).reshape(1, applied.size, -1),
                pairs=(local.starts, local.index, local.weights),
                fields=fields,
                correction=self.correction,
            ).reshape(progress.shape)
        return np.asarray(finished(self.inflation, progress, applied)) if is_last else progress
