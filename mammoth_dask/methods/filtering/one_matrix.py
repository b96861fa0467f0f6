"""Rows that reach everything with the weight 1: their one matrix, and its product with the members."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields
from ...kernels.block import PointState
from ...kernels.transitions import Transitions, join
from ...kernels.work import cumulative
from ...simd.lanes import WIDTH, groups
from .groups import Group
from .local import Local
from .scratch import Scratch
from .sums import Sums
from .tapers import Localisation
from .weighing import Weigher

NO_LOCALISATION = Localisation("box", most=None, labels={})


class Rows(NamedTuple):
    """Some transitions, in one of two forms: added up, or as they are."""

    count: int  # type: ignore[assignment]
    sums: Sums | None
    groups: Sequence[Transitions]

    def __sizeof__(self) -> int:
        return sum(each.__sizeof__() for each in (self.sums, *self.groups))


class Solved(NamedTuple):
    """What all rows do to a point that each of them reaches with the weight 1."""

    count: int  # type: ignore[assignment]
    matrix: np.ndarray | None
    """T, with its rows padded to whole vectors. It is None for a filter that has no matrix."""
    outputs: Fields
    """Those of the transform, each with one value."""
    fields: Fields
    """For such a filter, the transitions themselves, in input order."""

    def __sizeof__(self) -> int:
        return sum(values.nbytes for values in (self.matrix, *self.fields.values()) if values is not None)


@dataclass(frozen=True)
class OneMatrix:
    """The reduction of the rows that may update one group of variables."""

    weigher: Weigher
    group: Group
    is_summed: bool
    """Whether the transform depends on the rows only through SᵀS and Sᵀs. Otherwise they are gathered."""

    @property
    def gathers(self) -> bool:
        return not self.is_summed

    def part(self, groups: Iterable[Transitions]) -> Rows:
        acting = acting_among(groups, self.group)
        count = sum(map(len, acting))
        if self.is_summed and acting:
            return Rows(count, Sums.joined([Sums.of(each.fields) for each in acting]), ())
        return Rows(count, None, acting)

    def joined(self, parts: Sequence[Rows]) -> Rows:
        sums = [part.sums for part in parts if part.sums]
        gathered = [each for part in parts for each in part.groups]
        return Rows(sum(part.count for part in parts), Sums.joined(sums) if sums else None, gathered)

    def finished(self, whole: Rows) -> Solved | None:
        """Make the matrix. Return None if no row is left."""
        if not whole.count:
            return None
        fields = whole.sums.equivalent_rows() if whole.sums else join(whole.groups).fields
        if not self.weigher.transform.has_matrix:
            return Solved(whole.count, None, {}, fields)

        size = self.weigher.size
        weighed = replace(self.weigher, factor=1.0).weigh(everywhere(fields, 1, self.group.names), Scratch())
        matrix = np.eye(size, groups(size) * WIDTH)
        matrix[:, :size] += weighed.increments[0, :, :size, 0]
        return Solved(whole.count, matrix, weighed.outputs, {})


def acting_among(groups: Iterable[Transitions], group: Group, span: range | None = None) -> list[Transitions]:
    """Return the transitions that may update a group of variables, or those of them whose rows lie in `span`."""
    acting = []
    for transitions in groups:
        rows = transitions.routes["row"]
        is_within = (rows >= span.start) & (rows < span.stop) if span else np.ones(len(rows), bool)
        kept = np.flatnonzero(group.acting(transitions, is_within))
        if len(kept):
            plain = Transitions(transitions.fields, {"row": rows})
            acting.append(plain if len(kept) == len(rows) else plain.take(kept))
    return acting


@dataclass(frozen=True)
class _Nowhere(PointState):
    """Points that have no position, and so go by the names of their variables in an error message."""

    def describe(self, item: int) -> str:
        return ", ".join(map(repr, self.located_by))


def everywhere(fields: Fields, count: int, names: Sequence[str]) -> Local:
    """Return the local observations of `count` points that all of these transitions reach with the weight 1."""
    rows = len(fields["perturbations"])
    points = np.arange(count)
    return Local(
        starts=cumulative(np.full(count, rows)),
        index=np.tile(np.arange(rows, dtype=np.uint32), count),
        weights=np.ones(count * rows),
        fields=fields,
        covered=points,
        state=_Nowhere(points, {}, shape=(count,), slots=points, located_by=tuple(names)),
    )


def factors_of(count: int, factor: float) -> np.ndarray:
    """Return the inflation factors of some points that are all covered, padded to whole groups."""
    factors = np.zeros(math.ceil(count / WIDTH) * WIDTH)
    factors[:count] = factor
    return factors
