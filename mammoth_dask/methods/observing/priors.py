"""From the state at an observation to its prior."""

from dataclasses import dataclass

import numpy as np

from ...functions.arguments import Lazy
from ...observations.table import SAMPLED
from .columns import GIVEN, QUANTITY
from .instruments import Instrument
from .terrain import Lapse
from .winds import earth_relative

Source = str | Instrument | None
"""A variable that is observed directly, an operator, or None where no prior is sampled."""


@dataclass(frozen=True)
class Priors:
    """Makes the priors of a batch of observations, from the state that is sampled there."""

    sources: tuple[Source, ...]
    """One for each observed quantity."""
    members: tuple[int, ...]
    """The shape of one prior."""
    winds: tuple[str, ...]
    lapse: Lapse | None

    def __call__(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """Return each observation's prior, or a row with one for each member. It is NaN where the state has none."""
        with np.errstate(invalid="ignore"):
            priors = self._from_sources(earth_relative(state, obs, self.winds), obs)
            return self.lapse.moved(priors, state, obs) if self.lapse else priors

    def _from_sources(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """Take each prior from its source. A variable may have dimensions of length one beside the members."""
        shape = (len(obs.value), *self.members)
        first = self.sources[0]
        if GIVEN not in obs and len(self.sources) == 1 and isinstance(first, str):
            return np.reshape(state[first], shape)

        priors = obs[GIVEN].copy() if GIVEN in obs else np.full(shape, np.nan)
        is_sampled = obs[SAMPLED] if SAMPLED in obs else np.True_  # noqa: SIM401
        for number, source in enumerate(self.sources):
            rows = np.flatnonzero((obs[QUANTITY] == number) & is_sampled)
            if source is None or not len(rows):
                continue
            found = state[source][rows] if isinstance(source, str) else source(state, obs, rows, self.members)
            priors[rows] = found.reshape((len(rows), -1) if self.members else -1)
        return priors


def mean_of(priors: np.ndarray) -> np.ndarray:
    """Return each row's prior, or the mean of its members' priors."""
    return priors.mean(axis=1) if priors.ndim > 1 else priors
