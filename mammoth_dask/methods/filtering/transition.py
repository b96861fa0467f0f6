"""What every filter makes of an observation: its prior's perturbations, its innovation and its error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...geometry.space import Space
from ...grids.positions import Placer
from ...kernels.block import PointState
from ...kernels.transitions import Transitions
from ...observations.table import Table
from ..observing.priors import Priors
from .learning import MOMENTS
from .moderation import moderated
from .tapers import Localisation

FilterStep = Callable[[Transitions, Space, Localisation], Fields]
"""Given all transitions in input order, a filter's serial step returns their new fields."""

STATED_ERROR = "_stated error"
"""The field of the error before the K-factor raised it. The buddy check judges by that."""
UNINFLATED = "_uninflated "
"""This begins the names under which the state is sampled as it was before adaptive inflation."""

_AT_OBSERVATION = "_at "
"""This begins the name of a field that holds a variable or a coordinate at the observation's own place."""


@dataclass(frozen=True)
class FilterTransition:
    factor: float
    """What inflation multiplies the perturbations by."""
    localisation: Localisation
    is_adaptive: bool
    with_places: bool
    """Whether a user's taper will be called at the observations' own places, and so needs the state there."""
    columns: tuple[str, ...]
    """The columns that say which variables each row may update."""
    k_factor: float | None = None
    is_buddy_checked: bool = False
    uninflated: Priors | None = None
    """What makes the priors from before adaptive inflation, if the K-factor needs them."""

    def __call__(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        with np.errstate(invalid="ignore"):
            mean = priors.mean(axis=1)
            perturbations = (priors - mean[:, None]) * self.factor
            innovation = obs.value - mean
        fields = {"perturbations": perturbations, "innovation": innovation, "error": obs.error}

        if self.k_factor:
            plain = self.uninflated(_uninflated(state), obs) if self.uninflated else priors
            fields["error"] = moderated(obs.error, plain, innovation, self.k_factor)
            if self.is_buddy_checked:
                fields[STATED_ERROR] = obs.error
        if self.is_adaptive:  # it learns from the stated errors, since the K-factor hides the want of spread
            variance = (perturbations**2).sum(axis=1) / (priors.shape[1] - 1)
            fields[MOMENTS] = np.stack([innovation**2, variance, obs.error**2], axis=1)
        if self.with_places:
            fields |= {_AT_OBSERVATION + name: state[name] for name in dir(state) if not _is_private(name)}
            fields |= {name: obs[name] for name in dir(obs) if name.startswith(_AT_OBSERVATION)}
        for column in self.columns:
            fields[field_of(column)] = obs[column]
        return fields | self.localisation.carried(obs)


def _is_private(name: str) -> bool:
    """Tell whether a name in the sampled state is one that the package made up, such as those with `UNINFLATED`."""
    return name.startswith("_") and " " in name


def _uninflated(state: Lazy) -> Lazy:
    """Return the sampled state as it was before adaptive inflation."""
    names = [name for name in dir(state) if not name.startswith(UNINFLATED)]
    return Lazy(names, lambda name: state[UNINFLATED + name if UNINFLATED + name in state else name])


def field_of(column: str) -> str:
    """Return the name under which a transition takes one of the package's own columns all the way to the aggregate."""
    return column.removeprefix("_")


def with_positions(placer: Placer, table: Table) -> Table:
    """Add each row's coordinates on the grid, for a taper to read."""
    positions = zip(placer.axes, placer.place(table).coordinates)
    return table.assign(**{_AT_OBSERVATION + axis.name: values for axis, values in positions})


def places_of(transitions: Transitions) -> PointState:
    """Present the observations' own places as points, with whatever the transitions hold of the state there."""
    fields = transitions.fields
    views = {name.removeprefix(_AT_OBSERVATION): fields[name] for name in fields if name.startswith(_AT_OBSERVATION)}
    views["observation"] = transitions.routes["row"]
    rows = np.arange(len(transitions))
    return PointState(rows, views, shape=(len(rows),), slots=rows, located_by=("observation",))
