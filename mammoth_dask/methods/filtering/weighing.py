"""The step *weigh*: turn the transitions that reach each point into the matrix that updates its members."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Protocol

import numpy as np

from ...functions.arguments import Fields
from ...geometry.cover import Cover
from ...kernels.arrivals import Shared
from ...kernels.block import PointState
from ...kernels.work import cumulative
from ...simd.lanes import WIDTH, groups
from .freedom import FREEDOM, degrees_of_freedom
from .local import Local
from .matrices import set_identity, to_increments
from .members import pitch_of
from .sampling_error import UNCORRECTED
from .scratch import Scratch
from .tapers import Localisation


class Transform(Protocol):
    """The part of an ensemble filter that differs between filters: how it makes each point's matrix T."""

    @property
    def steady(self) -> bool:
        """Whether its running time can be predicted from the number of observations, as a built-in filter's can."""

    @property
    def outputs(self) -> Mapping[str, np.dtype]:
        """The names and types of any further values that it gives for each point."""

    @property
    def has_matrix(self) -> bool:
        """Whether one T serves all of a point's fields. If not, it is a `BuiltIn`, and only its `update` is called."""

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        """Fill in each point's T, in the shape (group, row, pitch, lane). Return its outputs, for every point."""

    def freedom(self, local: Local, scratch: Scratch) -> np.ndarray:
        """Return each point's degrees of freedom for signal, and leave `local` as it is."""


class BuiltIn(ABC):
    """A transform that can also update perturbations without forming T. Updating the identity then gives T."""

    steady = True
    has_matrix = True
    outputs: Mapping[str, np.dtype] = MappingProxyType({})

    @property
    def correction(self) -> np.ndarray:
        """The table of sampling-error correction, which is empty if there is none."""
        return UNCORRECTED

    @abstractmethod
    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        """Multiply perturbations of the shape (group, field, pitch, lane) by T, in place and without forming it."""

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        set_identity(matrices)
        self.update(local, matrices, scratch)
        return {}

    def freedom(self, local: Local, scratch: Scratch) -> np.ndarray:
        return degrees_of_freedom(local, scratch)


class Weighed(NamedTuple):
    """The result of weighing a batch of points."""

    increments: np.ndarray
    """For each point, factor × T - I, which gives the members' increments from their perturbations."""
    factors: np.ndarray
    """Each point's inflation factor, or zero if no observation covers it. The array is padded to whole groups."""
    outputs: Fields


@dataclass(frozen=True)
class Weigher:
    """A transform, together with the localisation and the inflation that are used with it."""

    transform: Transform
    localisation: Localisation
    size: int
    """The number of members."""
    factor: float
    """What inflation multiplies the perturbations by."""
    outputs: Mapping[str, np.dtype]
    """The outputs that are kept: the transform's own, and the degrees of freedom. Only the main grid keeps any."""

    @property
    def gives_freedom(self) -> bool:
        return FREEDOM in self.outputs and FREEDOM not in self.transform.outputs

    @property
    def correction(self) -> np.ndarray:
        """The transform's table of sampling-error correction, which adaptive inflation follows as it learns."""
        return self.transform.correction if isinstance(self.transform, BuiltIn) else UNCORRECTED

    def local(self, cover: Cover, fields: Fields, state: PointState) -> Local:
        """Return the observations that cover the points of `state`, with their localisation weights."""
        counts = np.zeros(len(state.points), np.int64)
        covered = state.take(cover.covered)
        pairs, weights = self.localisation.weighted(cover.pairs, fields, covered.lazy(), covered.describe)
        counts[cover.covered] = np.diff(pairs.starts)
        return Local(cumulative(counts), pairs.index, weights, fields, cover.covered, covered)

    def factors(self, local: Local) -> np.ndarray:
        """Return each point's inflation factor, which is zero if no observation covers it."""
        factors = np.zeros(groups(local.count) * WIDTH)
        factors[local.covered] = self.factor
        return factors

    def freedom(self, local: Local, scratch: Scratch) -> Fields:
        """Return the degrees of freedom, if they are kept. Call this before the transform, which may change `local`."""
        return {FREEDOM: self.transform.freedom(local, scratch)} if self.gives_freedom else {}

    def weigh(self, local: Local, scratch: Scratch) -> Weighed:
        """Make the matrices of a batch of points."""
        matrices = scratch.lanes("matrices", groups(local.count), self.size, pitch_of(self.size))
        outputs = self.freedom(local, scratch)
        outputs |= self.transform.matrices(local, matrices, scratch)
        factors = self.factors(local)
        to_increments(matrices, np.where(factors > 0, factors, 1.0))
        return Weighed(matrices, factors, {name: outputs[name] for name in self.outputs})


@dataclass(frozen=True)
class EveryPoint:
    """The source of local observations when each point makes its own matrix. `BetweenNodes` serves a stride."""

    transitions: Shared

    def share(self, start: int, stop: int) -> "EveryPoint":
        """Return only what the points from `start` to `stop` need, for a part of a split task."""
        return EveryPoint(self.transitions.share(start, stop))

    def local(self, weigher: Weigher, state: PointState, start: int, stop: int) -> Local:
        """Find the local observations of the points from `start` to `stop`."""
        cover, fields = self.transitions.search(start, stop, weigher.localisation.most_in_search)
        return weigher.local(cover, fields, state.take(slice(start, stop)))
