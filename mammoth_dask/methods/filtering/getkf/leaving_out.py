"""The GETKF at the observations' own places, each from the others, for the buddy check and `cross_validate`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ....functions.arguments import Fields, Lazy
from ....kernels.transitions import Transitions
from ..leaving_out import FilterEstimator, LeavingOut
from ..scratch import Scratch
from .gain import MODULATED, gains_of
from .observing import ModulatedPriors


@dataclass(frozen=True)
class ModulatedLeavingOut(LeavingOut):
    most_places: ClassVar[int] = 32

    def updates(
        self, transitions: Transitions, rows: np.ndarray, usable: np.ndarray, perturbations: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        modulated = transitions.fields[MODULATED] / self.weigher.factor
        return self.updates_by(modulated, transitions, rows, usable, perturbations)

    def updates_by(
        self,
        modulated: np.ndarray,
        transitions: Transitions,
        rows: np.ndarray,
        usable: np.ndarray,
        perturbations: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Do as `updates` does, given the `modulated` form of the perturbations. Neither is inflated."""
        scratch = Scratch()
        for own, local in self.batches(transitions, rows, usable):
            weights = gains_of(local, scratch).weights[:, : modulated.shape[1], : self.weigher.size]
            increments = np.einsum("pi,pij->pj", modulated[own], weights)
            yield own, self.weigher.factor * (perturbations[own] + increments)


@dataclass(frozen=True)
class ModulatedEstimator(FilterEstimator):
    """Estimates each row from the others, as the GETKF would."""

    leaving_out: ModulatedLeavingOut
    modulated: ModulatedPriors

    def fields(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        fields = super().fields(state, obs, priors)
        for number, group in enumerate(self.groups):
            if self.member_axes.keys() <= set(group.names):
                share = self.modulated(state, obs)
            else:
                share = self.modulated.perturbations(state, obs, varying=group.names)
            fields[f"_modulated share {number}"] = share
        return fields

    def updates_of(
        self, transitions: Transitions, rows: np.ndarray, acting: np.ndarray, number: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        fields = transitions.fields
        modulated = fields[f"_modulated share {number}"]
        return self.leaving_out.updates_by(modulated, transitions, rows, acting, fields[f"_share {number}"])
