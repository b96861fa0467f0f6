"""Take a filter's serial step for each group of variables that `update=` makes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields
from ...geometry.space import Space
from ...kernels.transitions import Transitions
from .groups import Group
from .tapers import Localisation
from .transition import FilterStep


class GroupStep(NamedTuple):
    group: Group
    space: Space
    grids: int
    """The number of the group's grids. The first has the sites that its step works with."""


@dataclass(frozen=True)
class GroupSteps:
    """A filter's serial step, taken once for each group of variables, with the rows that may update it."""

    step: FilterStep
    localisation: Localisation
    groups: Sequence[GroupStep]

    def __call__(self, by_grid: Sequence[Transitions], usable: np.ndarray) -> list[Fields]:
        fields: list[Fields] = []
        for group, space, grids in self.groups:
            transitions = by_grid[len(fields)]
            fields += [self._of_rows(transitions, group.acting(transitions, usable), space)] * grids
        return fields

    def _of_rows(self, transitions: Transitions, acting: np.ndarray, space: Space) -> Fields:
        """Take the step with some rows. The others get fields of zeros, which no aggregate reads."""
        if acting.all():
            return self.step(transitions, space, self.localisation)
        if not acting.any():
            return transitions.fields
        fields = {}
        for name, values in self.step(transitions.take(np.flatnonzero(acting)), space, self.localisation).items():
            fields[name] = np.zeros((len(acting), *values.shape[1:]), values.dtype)
            fields[name][acting] = values
        return fields
