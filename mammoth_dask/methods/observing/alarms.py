"""Warnings about values that no weather explains, such as fill values and wrong units.

A warning's text never holds the value, so that Python shows it once and not once for each block.
"""

from collections.abc import Sequence
from typing import NamedTuple

import distributed
import numpy as np
import xarray as xr

from ...units import is_pressure, is_temperature

HUGE = 1e14
"""A size that large fill values, such as 1e15, 1e20 and 9.97e36, exceed."""
CODES = (-999.0, -9999.0, -99999.0, -32767.0)
"""The small fill values."""
_ABSURD = 50
"""A number of standard deviations that real departures never reach, but that °C mistaken for K exceeds."""
_ADVICE = "If they are in another unit, declare it, as in table.attrs['units'] = {'value': 'degC'}"


class Roster(NamedTuple):
    """The labels of an ensemble's members, with the checks that warn of one faulty member."""

    dim: str
    labels: Sequence[str]

    @classmethod
    def of(cls, ds: xr.Dataset, dim: str) -> "Roster":
        labels = ds.variables[dim].values if dim in ds.variables else range(ds.sizes[dim])
        return cls(dim, tuple(map(str, labels)))

    def warn(self, members: np.ndarray, fault: str) -> None:
        """Warn of each member that the boolean `members` marks, unless most are: then no one member is to blame."""
        if 2 * members.sum() > len(members):
            return
        for index in np.flatnonzero(members).tolist():
            distributed.warn(
                f"the member {self.dim}={self.labels[index]} {fault}. Repair it, or leave it out with "
                f"ds.drop_isel({self.dim}={index})"
            )

    def check_alive(self, values: np.ndarray, where: str) -> None:
        """Warn of members with no finite value. `values` has a row for each place and a column for each member."""
        self.warn(dead(values), f"has no finite value {where}, where the others have, so no analysis is made there")

    def check_fills(self, values: np.ndarray, name: str) -> None:
        """Warn of members that hold a fill value where the others hold ordinary ones."""
        is_code = np.isin(values, CODES)
        if is_code.any():
            places = is_code.any(axis=1)
            suspects = values[places]
            is_code = is_code[places]
            lowest_other = np.where(is_code, np.inf, suspects).min(axis=1, keepdims=True)
            # -999 is a real value where the other members lie near it, as depths may.
            is_fill = is_code & (lowest_other > suspects / 2) & (lowest_other < np.inf)
            self.warn(is_fill.any(axis=0), f"has a fill value in {name!r}, which spoils the analysis there")
        sizes = abs(values[(abs(values) > HUGE).any(axis=1)].astype(float))
        sizes = sizes[np.isfinite(sizes).all(axis=1)]
        if len(sizes):
            usual = np.quantile(sizes, 0.5, axis=1, keepdims=True, method="lower")
            odd = (sizes > np.maximum(HUGE, 1e6 * usual)).any(axis=0)
            self.warn(odd, f"has absurd values in {name!r}, such as a fill value, which spoil the analysis there")

    def check_priors(self, priors: np.ndarray, spread: np.ndarray, errors: np.ndarray) -> None:
        """Warn of members whose priors lie far from the others', against both their spread and the error."""
        if np.isnan(spread).any():
            self.check_alive(priors, "at some observations")
        suspect = spread > _ABSURD * errors / np.sqrt(priors.shape[1])
        if priors.shape[1] < 4 or not suspect.any():
            return
        priors = priors[suspect]
        low, usual, high = np.quantile(priors, [0.25, 0.5, 0.75], axis=1, method="nearest")
        scale = np.hypot(high - low, errors[suspect])
        # In a quantity such as rain, most members are near zero and one may rightly be far from them.
        is_far_from_zero = (high > low) & (abs(usual) > 5 * (high - low))
        limit = np.where(is_far_from_zero, _ABSURD, 200 * _ABSURD) * scale
        odd = (abs(priors - usual[:, None]) > limit[:, None]).any(axis=0)
        self.warn(odd, "has absurd values at some observations, far from all the others, which spoil the analysis")


def dead(values: np.ndarray) -> np.ndarray:
    """Mark the members (columns) that have no finite value, if some other member has one."""
    alive = np.isfinite(values).any(axis=0)
    return np.asarray(~alive & alive.any())


def check_innovations(sizes: np.ndarray, deviations: np.ndarray, screened: bool) -> None:
    """Warn if the innovations' absolute `sizes` far exceed their expected standard `deviations`.

    If they are `screened` by `outlier=`, a few absurd ones are expected, so the warning needs all to be absurd.
    """
    absurd = (sizes > _ABSURD * deviations)[np.isfinite(sizes) & (deviations > 0)]
    is_alarming = (len(absurd) >= 10 and absurd.all()) if screened else absurd.any()
    if is_alarming:
        distributed.warn(
            f"observations lie over {_ABSURD} standard deviations from the background. {_ADVICE}; "
            f"if they are fill values, set outlier="
        )


def check_values(values: np.ndarray, priors: np.ndarray, unit: str | None) -> None:
    """Warn of the slips that show without any errors to compare with: a fill value, °C for K, or a steady factor."""
    known = np.isfinite(priors)
    if not known.all():
        values = values[known]
        priors = priors[known]
    if not len(values):
        return
    gaps = abs(values - priors)
    absurd = gaps.max() > HUGE and (gaps > 1e6 * np.minimum(abs(values), abs(priors)))[gaps > HUGE].any()
    if is_temperature(unit):
        absurd |= gaps.max() > 150
    elif not unit and gaps.min() > 220 and gaps.max() < 330:  # about 273 apart, and both could be temperatures
        absurd |= np.maximum(values, priors).max() < 345 and np.minimum(values, priors).min() > -95
    if (len(values) >= 5 or is_pressure(unit)) and values[0] * priors[0] > 0:
        ratio = values[0] / priors[0]  # about 100 for Pa against hPa
        absurd |= not 1 / _ABSURD < ratio < _ABSURD and (abs(values - ratio * priors) < abs(values) / 3).all()
    if absurd:
        distributed.warn(
            f"observations lie absurdly far from the background. {_ADVICE}; if they are fill values, make them NaN"
        )
