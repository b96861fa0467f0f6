"""The step *observe* of the GETKF: the priors of the mean plus each modulated perturbation.

Only the samples at the observations are ever modulated, and for one mode at a time.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ....functions.arguments import Doubt, Fields, Lazy
from ....grids.layout import Layout
from ....kernels import blending
from ....kernels.by_level import LEVELS_OF, VALUES_OF, WEIGHTS_OF
from ....kernels.stencils import variable_of
from ....planning.losses import NO_PRIOR
from ...observing.control import Checked, QualityControl
from ...observing.priors import Priors
from ...parts import Transition
from ..static import member_mean
from .gain import MODULATED
from .modes import Modes

_KEPT = "_modulated priors"

Modulator = Callable[[np.ndarray], np.ndarray]
"""Given one mode's value at each of a variable's levels, it returns the variable's modulated samples."""


class Modulation(NamedTuple):
    """How the samples of one variable with members are modulated."""

    modes: np.ndarray
    """A row for each of its levels, or one row if it has none."""
    member: int
    """The axis of the members in a batch of samples at points."""
    column: tuple[int, ...]
    """The shape in which a mode broadcasts against one member's column."""
    holds_classes: bool
    doubt: str

    @classmethod
    def of(cls, modes: Modes, layout: Layout, name: str) -> "Modulation":
        variable = layout.variables[name]
        assert variable.member is not None
        place = modes.columns.get(name)
        if place is None or variable.classes:
            # These cannot be modulated. They vary beside the first mode alone, so that their variance counts once.
            return cls(np.eye(1, modes.count), 1 + variable.member, (), variable.classes, doubt="")

        column = []
        for dim, size in layout.ds.variables[name].sizes.items():
            if dim == place.dim and size > 1:
                column.append(size)
            elif dim not in layout.dims and dim != layout.meaning.member and size > 1:
                column.append(1)
        return cls(modes.at_levels(name), 1 + variable.member, tuple(column), holds_classes=False, doubt=place.doubt)

    @property
    def has_levels(self) -> bool:
        return len(self.modes) > 1


@dataclass(frozen=True)
class ModulatedPriors:
    """Makes the priors of the modulated members, as `priors` makes those of the ordinary ones."""

    priors: Priors
    modulations: Mapping[str, Modulation]
    count: int
    """The number of modes."""

    def __call__(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """Return `perturbations`. Both the checks and the transition ask, so they are kept with the batch's samples."""
        if _KEPT not in vars(state):
            vars(state)[_KEPT] = self.perturbations(state, obs, varying=self.modulations)
        return np.asarray(vars(state)[_KEPT])

    def perturbations(self, state: Lazy, obs: Lazy, varying: Collection[str]) -> np.ndarray:
        """Return the perturbations of each row's modulated priors, one mode after another.

        The variables that are not `varying` have their mean in all members. Each mode's priors are centred on their
        own mean, since the bias that a nonlinear operator gives them is no covariance with the state.
        """
        modulator = cache(partial(self._modulator, state))

        def read(mode: int, key: str) -> np.ndarray:
            name = variable_of(key)
            if name not in self.modulations:
                return np.asarray(state[key])
            values = self.modulations[name].modes[:, mode]
            return modulator(key)(values if name in varying else np.zeros_like(values))

        keys = [key for key in dir(state) if not key.startswith((VALUES_OF, LEVELS_OF, WEIGHTS_OF))]
        by_mode = []
        with np.errstate(invalid="ignore"):
            for mode in range(self.count):
                priors = self.priors(Lazy(keys, partial(read, mode)), obs)
                by_mode.append(_centred(priors, member=1)[1])
        return np.concatenate(by_mode, axis=1)

    def _modulator(self, state: Lazy, key: str) -> Modulator:
        name = variable_of(key)
        modulation = self.modulations[name]
        if modulation.doubt:
            raise Doubt(modulation.doubt)
        is_column = key != name
        member = 1 if is_column else modulation.member
        if modulation.holds_classes:
            return partial(_own_or_first, state[key], member)

        mean, perturbations = _centred(state[key], member)
        if not modulation.has_levels:
            return lambda mode: mean + mode[0] * perturbations
        if is_column:
            return lambda mode: mean + mode.reshape(modulation.column) * perturbations
        return _BetweenLevels(state, name, member, mean, perturbations)


def _centred(values: np.ndarray, member: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the perturbations. Those are exactly zero where all members are equal."""
    first = values.take([0], axis=member).astype(float)
    differences = values - first
    mean = np.expand_dims(member_mean(np.moveaxis(differences, member, -1)), member)
    return first + mean, differences - mean


def _own_or_first(classes: np.ndarray, member: int, mode: np.ndarray) -> np.ndarray:
    """Classes have no mean, so the first member's stand in for it."""
    return classes if mode[0] else classes.take(np.zeros(classes.shape[member], int), axis=member)


class _BetweenLevels:
    """Modulates the perturbations on the levels around each row, and then interpolates between those.

    Where members have their own levels, they also differ at a row because each meets the mean profile at another
    place. That `rest` of the perturbations is modulated by the mode at the row.
    """

    def __init__(self, state: Lazy, name: str, member: int, mean: np.ndarray, perturbations: np.ndarray) -> None:
        self.member = member
        self.mean = mean
        self.levels = state[LEVELS_OF + name].T
        self.weights = state[WEIGHTS_OF + name].swapaxes(0, 1)
        self.mean_weights = self.weights if self.weights.ndim == 2 else member_mean(self.weights)
        _, self.on_levels = _centred(state[VALUES_OF + name].swapaxes(0, 1), 1 + member)
        self.rest = perturbations - self._interpolated(self.on_levels)

    def _interpolated(self, on_levels: np.ndarray) -> np.ndarray:
        blended = blending.mean(zip(on_levels, self.weights), self.member - 1)
        return _centred(blended, self.member)[1]

    def __call__(self, mode: np.ndarray) -> np.ndarray:
        factors = mode[self.levels].reshape(*self.levels.shape, *[1] * (self.mean.ndim - 1))
        at_row = blending.mean(zip(factors, self.mean_weights))
        return np.asarray(self.mean + (self._interpolated(factors * self.on_levels) + at_row * self.rest))


@dataclass(frozen=True, kw_only=True)
class ModulatedControl(QualityControl):
    """The ordinary checks. Beside them, a row has no prior if an operator gives none for a modulated member."""

    priors: ModulatedPriors

    @classmethod
    def of(cls, ordinary: QualityControl, priors: ModulatedPriors) -> "ModulatedControl":
        return cls(**vars(ordinary), priors=priors)

    def __call__(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Checked:
        checked = super().__call__(state, obs, priors)
        is_lacking = ~np.isfinite(self.priors(state, obs)).all(axis=1)
        return checked._replace(dropped=checked.dropped | {NO_PRIOR: checked.dropped[NO_PRIOR] | is_lacking})


@dataclass(frozen=True)
class ModulatedTransition:
    """Adds the modulated perturbations to the transition of an ordinary filter."""

    ordinary: Transition
    priors: ModulatedPriors
    factor: float
    """What inflation multiplies the perturbations by."""

    def __call__(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        return self.ordinary(state, obs, priors) | {MODULATED: self.factor * self.priors(state, obs)}
