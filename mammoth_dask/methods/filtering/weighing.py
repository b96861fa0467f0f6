"""*Weigh*: from the transitions at some points to what each point does with its members."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from ...geometry.cover import Cover
from ...geometry.lanes import WIDTH, groups
from ...kernels.arrivals import Shared
from ...kernels.block import PointState
from ...kernels.records import Fields
from ...kernels.work import cumulative
from ..tapers import Localisation
from .matrices import set_identity, to_increments
from .members import pitch_of
from .scratch import Scratch


class Local(NamedTuple):
    """The observations at a batch of points. Point p has the entries `starts[p]:starts[p + 1]`, in input order."""

    starts: np.ndarray
    index: np.ndarray  # type: ignore[assignment]
    """Each entry's row in `fields`."""
    weights: np.ndarray
    fields: Fields
    covered: np.ndarray
    """The points that have any entry."""
    state: PointState
    """At those."""

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.starts) - 1


def padded(perturbations: np.ndarray, scratch: Scratch) -> np.ndarray:
    """A copy, with zeros after the members up to whole vectors."""
    count, size = perturbations.shape
    copy = scratch.lanes("padded", count, groups(size)).reshape(count, groups(size) * WIDTH)
    copy[:, :size], copy[:, size:] = perturbations, 0
    return copy


class Transform(Protocol):
    """What sets one filter apart from another."""

    @property
    def steady(self) -> bool: ...

    @property
    def outputs(self) -> Mapping[str, np.dtype]: ...

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        """Fill in each point's T, in the shape (group, row, pitch, lane). Return its outputs, for every point."""


class BuiltIn(ABC):
    """A transform that can act on perturbations directly. It is linear, so acting on the identity gives T."""

    steady = True
    outputs: Mapping[str, np.dtype] = MappingProxyType({})

    @abstractmethod
    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        """Multiply perturbations of the shape (group, field, pitch, lane) by T, in place and without forming it."""

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        set_identity(matrices)
        self.update(local, matrices, scratch)
        return {}


class Weighed(NamedTuple):
    increments: np.ndarray
    """For each point, factor × T - I, which gives the members' increments from their perturbations."""
    factors: np.ndarray
    """Of inflation, and zero where nothing covers a point. They are padded to whole groups."""
    outputs: Fields


@dataclass(frozen=True)
class Weigher:
    transform: Transform
    localisation: Localisation
    size: int
    """The number of members."""
    factor: float
    outputs: Mapping[str, np.dtype]
    """Those of the transform's that are kept, which is on the main grid alone."""

    def local(self, cover: Cover, fields: Fields, state: PointState) -> Local:
        counts, covered = np.zeros(len(state.points), np.int64), state.take(cover.covered)
        pairs, weights = self.localisation.weighted(cover.pairs, fields, covered.lazy(), covered.describe)
        counts[cover.covered] = np.diff(pairs.starts)
        return Local(cumulative(counts), pairs.index, weights, fields, cover.covered, covered)

    def factors(self, local: Local) -> np.ndarray:
        factors = np.zeros(groups(local.count) * WIDTH)
        factors[local.covered] = self.factor
        return factors

    def weigh(self, local: Local, scratch: Scratch) -> Weighed:
        matrices = scratch.lanes("matrices", groups(local.count), self.size, pitch_of(self.size))
        outputs, factors = self.transform.matrices(local, matrices, scratch), self.factors(local)
        to_increments(matrices, np.where(factors > 0, factors, 1.0))
        return Weighed(matrices, factors, {name: outputs[name] for name in self.outputs})


@dataclass(frozen=True)
class EveryPoint:
    """Weighing at the points themselves."""

    transitions: Shared

    def share(self, start: int, stop: int) -> "EveryPoint":
        return EveryPoint(self.transitions.share(start, stop))

    def local(self, weigher: Weigher, state: PointState, start: int, stop: int) -> Local:
        cover, fields = self.transitions.search(start, stop, weigher.localisation.most_in_search)
        return weigher.local(cover, fields, state.take(slice(start, stop)))
