"""Refuse a broken member: one whose forecast failed, or whose file holds fill values or another unit."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...kernels.doubts import Doubt
from ...kernels.fills import CODES, HUGE

_ABSURD = 100
"""How many times their usual scatter a member must lie from the others. A hurricane in one member stays within it."""
_ABSURD_NEAR_ZERO = 10_000
"""The same for a quantity such as rain, where most members are near zero and one may rightly be far from them."""


class Roster(NamedTuple):
    """The labels of an ensemble's members, with the checks that name a broken one."""

    dim: str
    labels: Sequence[str]
    ensemble: str = "ds"
    """The argument that holds the members."""

    @classmethod
    def of(cls, ds: xr.Dataset, dim: str) -> "Roster":
        labels = ds.variables[dim].values if dim in ds.variables else range(ds.sizes[dim])
        return cls(dim, tuple(map(str, labels)))

    def _named(self, index: int) -> str:
        return f"the member {self.dim}={self.labels[index]}"

    def _advice(self, index: int) -> str:
        return f"Repair it, or leave it out with {self.ensemble}.drop_isel({self.dim}={index})"

    def _refuse(self, broken: np.ndarray, fault: str, override: str = "") -> None:
        """Refuse the first member that `broken` marks, if there is one."""
        if broken.any():
            index = int(broken.argmax())
            raise ValueError(f"{self._named(index)} {fault}. {self._advice(index)}{override}")

    def absences(self, priors: np.ndarray) -> dict[Doubt, np.ndarray]:
        """Mark the rows at which each member has no prior, though others have one.

        Members may differ at the edge of ice or of a tidal flat. One is broken if it lacks nearly all the rows, or if
        it alone lacks a quarter of them.
        """
        is_absent = ~np.isfinite(priors)
        is_absent &= ~is_absent.all(axis=1, keepdims=True)
        is_alone = (is_absent.sum(axis=1) == 1) & (priors.shape[1] > 3)
        signs = {}
        for index in np.flatnonzero(is_absent.any(axis=0)).tolist():
            sign = f"have no prior because {self._named(index)} has no finite value there"
            signs[Doubt(sign, self._advice(index), share=0.9)] = is_absent[:, index]
            signs[Doubt(sign, self._advice(index), share=0.25, least=3)] = is_absent[:, index] & is_alone
        return signs

    def refuse_dead(self, values: np.ndarray, name: str) -> None:
        """Refuse a member with no finite value. `values` has a row for each place and a column for each member."""
        fault = f"has no finite value in all or part of {name!r}, where the others have"
        self._refuse(dead(values), fault, ". If that is right, leave the variable out with update=")

    def refuse_fills(self, values: np.ndarray, name: str) -> None:
        """Refuse a member that holds a fill value where the others hold ordinary ones."""
        is_code = np.isin(values, CODES)
        places = is_code.any(axis=1)
        if places.any():
            suspects = values[places]
            lowest_other = np.where(is_code[places], np.inf, suspects).min(axis=1, keepdims=True)
            # -999 is a real value where the other members lie near it, as depths may.
            is_fill = is_code[places] & (lowest_other > suspects / 2) & (lowest_other < np.inf)
            self._refuse(is_fill.any(axis=0), f"has a fill value in {name!r}")

        sizes = abs(values[(abs(values) > HUGE).any(axis=1)].astype(float))
        sizes = sizes[np.isfinite(sizes).all(axis=1)]
        if len(sizes):
            usual = np.quantile(sizes, 0.5, axis=1, keepdims=True, method="lower")
            is_odd = sizes > np.maximum(HUGE, 1e6 * usual)
            self._refuse(is_odd.any(axis=0), f"has absurd values in {name!r}, such as a fill value")

    def refuse_absurd(self, priors: np.ndarray, spread: np.ndarray, errors: np.ndarray) -> None:
        """Refuse a member whose priors lie far from the others', against both their scatter and the error."""
        size = priors.shape[1]
        suspect = spread > _ABSURD / 2 * errors / np.sqrt(size)
        if size < 4 or not suspect.any():
            return

        priors = priors[suspect]
        low, usual, high = np.quantile(priors, [0.25, 0.5, 0.75], axis=1, method="nearest")
        scatter = np.hypot(high - low, errors[suspect])
        is_far_from_zero = (high > low) & (abs(usual) > 5 * (high - low))
        limit = np.where(is_far_from_zero, np.maximum(_ABSURD * scatter, abs(usual) / 2), _ABSURD_NEAR_ZERO * scatter)
        is_odd = abs(priors - usual[:, None]) > limit[:, None]
        fault = "has absurd values at some observations, far from all the others"
        self._refuse(is_odd.any(axis=0), fault, ". If they are right, pass outlier=np.inf")


def dead(values: np.ndarray) -> np.ndarray:
    """Mark the members (columns) that have no finite value, if some other member has one."""
    alive = np.isfinite(values).any(axis=0)
    return np.asarray(~alive & alive.any())
