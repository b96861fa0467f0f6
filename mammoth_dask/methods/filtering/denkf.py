"""The deterministic ensemble Kalman filter of Sakov and Oke (2008)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...functions.arguments import Fields
from ...grids.radius import Radius
from ...inputs import Observations, State
from ..method import Method, built_in
from .analysis import EnsembleFilter
from .half_gain import by_half_gain
from .local import Local
from .scratch import Scratch
from .weighing import BuiltIn, Transform


@dataclass(frozen=True, kw_only=True, eq=False)
class Denkf(EnsembleFilter):
    def make_transform(self) -> Transform:
        return HalfGain()


@built_in(Denkf)
def denkf(ds: State, observations: Observations | None = None, *, radius: Radius, **keywords: Any) -> State:
    """Update an ensemble with the deterministic ensemble Kalman filter.

    The mean is the LETKF's. The perturbations are updated with half of its gain, which keeps more of their spread.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> denkf(ds, {"x": [0], "value": [4]}, error=1, radius=1).t.values.ravel()
    array([1.25, 2.  , 2.75])
    """
    return Method.of(Denkf, radius, keywords).analyse(ds, observations)


@dataclass(frozen=True)
class HalfGain(BuiltIn):
    """The DEnKF's transform. It either updates perturbations in place or forms each point's matrix."""

    def update(self, local: Local, perturbations: np.ndarray, scratch: Scratch) -> None:
        by_half_gain(local, perturbations, scratch, as_matrices=False)

    def matrices(self, local: Local, matrices: np.ndarray, scratch: Scratch) -> Fields:
        by_half_gain(local, matrices, scratch, as_matrices=True)
        return {}
