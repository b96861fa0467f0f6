"""Quality control: whether each observation can be used, and the signs that the whole call is mistaken."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...functions.arguments import Fields, Lazy
from ...kernels.doubts import Doubt
from ...planning.losses import GROSS_ERROR, MONITORED, NO_BACKGROUND_ERROR, NO_DRIFT, NO_ELEVATION, NO_PRIOR
from .background import BackgroundError, noise
from .columns import DRIFTS, FAILED_BUDDIES, HEIGHT, IS_FILL, IS_MONITORED, WAS_OUTLIER
from .measurements import Quantity
from .priors import mean_of
from .roster import Roster
from .slips import ADVICE, FILL_VALUES, slips
from .terrain import Lapse

OUTLIER = "outlier"
BUDDY = "buddy"

REASONS = (NO_ELEVATION, NO_DRIFT, NO_PRIOR, GROSS_ERROR, OUTLIER, BUDDY, NO_BACKGROUND_ERROR, MONITORED)
"""Why quality control may drop a row. Where several apply, the first is its verdict."""

_GROSS = 50
"""A number of standard deviations that real departures never reach, but that °C mistaken for K exceeds."""
_MOSTLY_GROSS = Doubt(f"lie over {_GROSS} standard deviations from the background", ADVICE)
_ALL_GROSS = _MOSTLY_GROSS._replace(share=0.9, least=10)
"""With `outlier=`, the user expects bad rows, so it takes more of them to prove a mistake."""


class Checked(NamedTuple):
    """What quality control found in one batch."""

    dropped: Fields
    """A mask for some of the `REASONS`, in their order."""
    tested: np.ndarray
    """The rows that could be compared with the state, and that the user wants assimilated."""
    signs: dict[Doubt, np.ndarray]


@dataclass(frozen=True)
class QualityControl:
    """The checks that need only one row and its prior."""

    quantities: tuple[Quantity, ...]
    outlier: float | None
    has_errors: bool
    background: BackgroundError | None
    roster: Roster | None
    lapse: Lapse | None
    needs_priors: bool = True
    """False where a variable is created from the values alone."""

    def __call__(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Checked:
        dropped = _marked_by_columns(obs)
        signs = {FILL_VALUES: obs[IS_FILL]} if IS_FILL in obs else {}
        tested = np.ones(len(priors), bool)

        if self.needs_priors:
            with np.errstate(invalid="ignore", over="ignore"):
                compared = self._compared(state, obs, priors)
            for reason, mask in compared.dropped.items():
                dropped[reason] = dropped.get(reason, np.False_) | mask
            signs |= compared.signs
            tested = compared.tested

        if MONITORED in dropped:
            tested = tested & ~dropped[MONITORED]
            if GROSS_ERROR in dropped:  # a system on trial is scored as it is
                dropped[GROSS_ERROR] = dropped[GROSS_ERROR] & ~dropped[MONITORED]
        return Checked({reason: dropped[reason] for reason in REASONS if reason in dropped}, tested, signs)

    def _compared(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Checked:
        """Compare the values with their priors."""
        means = mean_of(priors)
        sizes = abs(obs.value - means)
        tested = np.isfinite(sizes)
        dropped = {NO_PRIOR: ~tested}
        signs: dict[Doubt, np.ndarray] = {}
        if self.lapse:
            dropped[NO_ELEVATION] = self.lapse.lacking(obs)

        sigma: np.ndarray | float | None = None
        if self.roster and priors.shape[1] > 1:
            sigma = priors.std(axis=1, ddof=1)
            if self.outlier != math.inf:
                self.roster.refuse_absurd(priors, sigma, obs.error if self.has_errors else abs(obs.value) / 100 + 1)
            if not tested.all():
                signs |= self.roster.absences(priors)
                tested = np.isfinite(priors).any(axis=1)
        if self.background:
            sigma = self.background.at(state)
            errors = obs.error if self.has_errors else np.zeros(len(priors))
            dropped[NO_BACKGROUND_ERROR] = ~np.isfinite(noise(errors, sigma))

        if self.outlier == math.inf:
            return Checked(dropped, tested, signs)
        if not self.has_errors:
            return Checked(dropped, tested, signs | slips(obs, means, self.quantities))

        deviations = np.hypot(obs.error, 0.0 if sigma is None else sigma)
        is_gross = sizes > max(_GROSS, self.outlier or 0) * deviations
        if self.outlier is None:
            dropped[GROSS_ERROR] = is_gross
            signs[_MOSTLY_GROSS] = is_gross
        else:
            dropped[OUTLIER] = sizes > self.outlier * deviations
            signs[_ALL_GROSS] = is_gross
        return Checked(dropped, tested, signs)


def _marked_by_columns(obs: Lazy) -> Fields:
    """Return the verdicts that the table's own columns give."""
    columns = {GROSS_ERROR: IS_FILL, OUTLIER: WAS_OUTLIER, BUDDY: FAILED_BUDDIES, MONITORED: IS_MONITORED}
    dropped = {reason: obs[column] for reason, column in columns.items() if column in obs}
    if HEIGHT in obs:
        dropped[NO_ELEVATION] = ~np.isfinite(obs[HEIGHT])
    if DRIFTS in obs:
        dropped[NO_DRIFT] = ~np.isfinite(obs[DRIFTS]).all(axis=1)
    return dropped
