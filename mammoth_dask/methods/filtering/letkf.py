"""The local ensemble transform Kalman filter of Hunt, Kostelich and Szunyogh (2007)."""

from dataclasses import dataclass
from typing import Any

from dask.system import CPU_COUNT

from ...grids.radius import Radius
from ...inputs import Observations, State
from ...runtime.cluster import active_client
from ...simd import ahead
from ..method import Method, built_in
from . import late_kernels
from .analysis import EnsembleFilter
from .kalman import Kalman
from .weighing import Transform


@dataclass(frozen=True, kw_only=True, eq=False)
class Letkf(EnsembleFilter):
    def make_transform(self) -> Transform:
        return Kalman()


@built_in(Letkf)
def letkf(ds: State, observations: Observations | None = None, *, radius: Radius, **keywords: Any) -> State:
    """Update an ensemble with the local ensemble transform Kalman filter.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> ds = xr.Dataset({"t": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> round(float(letkf(ds, {"x": [0], "value": [4]}, error=1, radius=1).t.mean()), 9)
    2.0
    """
    if CPU_COUNT > 1 and active_client() is None:
        ahead.expect(late_kernels.exercise, late_kernels.KERNELS)
    return Method.of(Letkf, radius, keywords).analyse(ds, observations)
