"""The public function of the GETKF, and its keywords."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import xarray as xr

from ....grids.radius import Radius, parse_radius
from ....inputs import Observations, State
from ....observations.table import Table
from ...keywords import Spelling, is_number, keyword
from ...method import Method, built_in
from ...parts import Analysis
from ..analysis import EnsembleFilter
from ..kalman import Kalman
from ..weighing import Transform
from .analysis import ColumnAnalysis


class _Unstated(float):
    """A share that the user did not choose."""


def _share(name: str, value: Any) -> float:
    if not is_number(value) or not 0 < value <= 1:
        raise ValueError(
            f"{name}={value!r} must be the share of the vertical correlation's trace that the modes hold, above 0 and "
            f"at most 1, such as 0.95. It is no count: md.plan says how many modes that makes"
        )
    return float(value)


@dataclass(frozen=True, kw_only=True, eq=False)
class Getkf(EnsembleFilter):
    modes: float = keyword(
        _Unstated(0.95),
        kind="float",
        about="Keep the fewest leading modes of the vertical correlation that hold this share of its trace. With 1, "
        "all are kept.",
        check=_share,
        spelling=Spelling.NUMBER,
    )

    refused: ClassVar[Mapping[str, str]] = {
        "prior": "the GETKF needs the priors of its modulated members too, which no column has. Give operator=, as in "
        "md.Operator(function, column=True), or use md.letkf"
    }

    def make_transform(self) -> Transform:
        """Return what updates a parameter, which has no level and so is not localised."""
        return Kalman()

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        radius: Any = method.radius  # a list of passes is refused as it is parsed
        if not isinstance(radius, Mapping) and parse_radius(radius)[0].is_endless:
            return super().lay_out(method, ds, table)  # nothing is localised, so it is the LETKF
        is_stated = not isinstance(self.modes, _Unstated)
        return ColumnAnalysis(self, method, ds, table, share=float(self.modes), is_stated=is_stated)


@built_in(Getkf)
def getkf(ds: State, observations: Observations | None = None, *, radius: Radius, **keywords: Any) -> State:
    """Update an ensemble with the gain form of the LETKF, which localises the vertical in the model's space.

    A finite radius needs a vertical entry. It is the distance between two levels at which their covariance ends, so
    an observation of a whole column needs no vertical position.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("member", [-1.0, 0.0, 1.0])}).expand_dims(level=3, x=1)
    >>> table = {"x": [0], "level": [0], "value": [4]}
    >>> analysis = getkf(ds, table, error=1, radius={"horizontal": 1, "level": 2}, modes=1)
    >>> abs(analysis.t.mean(["member", "x"]).values.round(2))
    array([2.  , 0.42, 0.  ])
    """
    return Method.of(Getkf, radius, keywords).analyse(ds, observations)
