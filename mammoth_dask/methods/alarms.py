"""Warnings of values that no weather explains. Their text is fixed, so that Python shows each once."""

from collections.abc import Sequence
from typing import NamedTuple

import distributed
import numpy as np
import xarray as xr

from ..units import is_pressure, is_temperature

HUGE = 1e14
"""Fill values such as 1e15, 1e20 and 9.97e36 are beyond this."""
CODES = (-999.0, -9999.0, -99999.0, -32767.0)
"""The small fill values."""
_ABSURD = 50
"""Standard deviations. No weather is so far off, and °C against K is further."""
_ADVICE = "If they are in another unit, declare it, as in table.attrs['units'] = {'value': 'degC'}"


class Roster(NamedTuple):
    """The members of an ensemble, by the names that a warning gives them."""

    dim: str
    labels: Sequence[str]

    @classmethod
    def of(cls, ds: xr.Dataset, dim: str) -> "Roster":
        labels = ds.variables[dim].values if dim in ds.variables else range(ds.sizes[dim])
        return cls(dim, tuple(map(str, labels)))

    def warn(self, members: np.ndarray, fault: str) -> None:
        """`members` marks those at fault. Where most are, the fault is not a member's."""
        for index in np.flatnonzero(members).tolist() if 2 * members.sum() <= len(members) else ():
            distributed.warn(
                f"the member {self.dim}={self.labels[index]} {fault}. Repair it, or leave it out with "
                f"ds.drop_isel({self.dim}={index})"
            )

    def check_alive(self, values: np.ndarray, where: str) -> None:
        """`values` have a row for each place."""
        self.warn(dead(values), f"has no finite value {where}, where the others have, so no analysis is made there")

    def check_fills(self, values: np.ndarray, name: str) -> None:
        if (coded := np.isin(values, CODES)).any():
            own, coded = values[coded.any(axis=1)], coded[coded.any(axis=1)]
            rest = np.where(coded, np.inf, own).min(axis=1, keepdims=True)
            self.warn(
                (coded & (rest > own / 2) & (rest < np.inf)).any(axis=0),
                f"has a fill value in {name!r}, which spoils the analysis there",
            )
        sizes = abs(values[(abs(values) > HUGE).any(axis=1)].astype(float))
        if len(sizes := sizes[np.isfinite(sizes).all(axis=1)]):
            usual = np.quantile(sizes, 0.5, axis=1, keepdims=True, method="lower")
            odd = (sizes > np.maximum(HUGE, 1e6 * usual)).any(axis=0)
            self.warn(odd, f"has absurd values in {name!r}, such as a fill value, which spoil the analysis there")

    def check_priors(self, priors: np.ndarray, spread: np.ndarray, errors: np.ndarray) -> None:
        """A stray member is far from the others by their spread and by the error. In rain, one often seems so."""
        if np.isnan(spread).any():
            self.check_alive(priors, "at some observations")
        suspect = spread > _ABSURD * errors / np.sqrt(priors.shape[1])
        if priors.shape[1] < 4 or not suspect.any():
            return
        priors, (low, usual, high) = (
            priors[suspect],
            np.quantile(priors[suspect], [0.25, 0.5, 0.75], axis=1, method="nearest"),
        )
        scale = np.hypot(high - low, errors[suspect])
        limit = np.where((high > low) & (abs(usual) > 5 * (high - low)), _ABSURD, 200 * _ABSURD) * scale
        odd = (abs(priors - usual[:, None]) > limit[:, None]).any(axis=0)
        self.warn(odd, "has absurd values at some observations, far from all the others, which spoil the analysis")


def dead(values: np.ndarray) -> np.ndarray:
    """The members that are finite nowhere, if others are."""
    alive = np.isfinite(values).any(axis=0)
    return np.asarray(~alive & alive.any())


def check_innovations(sizes: np.ndarray, deviations: np.ndarray, screened: bool) -> None:
    """Against their expected size. Where `outlier` has `screened` them, a few are what it is for."""
    absurd = (sizes > _ABSURD * deviations)[np.isfinite(sizes) & (deviations > 0)]
    if len(absurd) >= 10 and absurd.all() if screened else absurd.any():
        distributed.warn(
            f"observations lie over {_ABSURD} standard deviations from the background. {_ADVICE}; "
            f"if they are fill values, set outlier="
        )


def check_values(values: np.ndarray, priors: np.ndarray, unit: str | None) -> None:
    """Without errors, only the usual slips can be told: a fill value, °C against K, or a steady factor."""
    if not (known := np.isfinite(priors)).all():
        values, priors = values[known], priors[known]
    if not len(values):
        return
    gaps = abs(values - priors)
    absurd = gaps.max() > HUGE and (gaps > 1e6 * np.minimum(abs(values), abs(priors)))[gaps > HUGE].any()
    if is_temperature(unit):
        absurd |= gaps.max() > 150
    elif not unit and gaps.min() > 220 and gaps.max() < 330:
        absurd |= np.maximum(values, priors).max() < 345 and np.minimum(values, priors).min() > -95
    if (len(values) >= 5 or is_pressure(unit)) and values[0] * priors[0] > 0:
        first = values[0] / priors[0]
        absurd |= not 1 / _ABSURD < first < _ABSURD and (abs(values - first * priors) < abs(values) / 3).all()
    if absurd:
        distributed.warn(
            f"observations lie absurdly far from the background. {_ADVICE}; if they are fill values, make them NaN"
        )
