"""ES-MDA (Emerick and Reynolds 2013), with the LETKF in place of perturbed observations."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import xarray as xr

from ....grids.radius import Radius
from ....inputs import Observations, State, as_table, in_memory, like
from ....io.storage.locations import StorageOptions
from ....observations.table import Table
from ...keywords import Keyword, Spelling, keyword, whole_number
from ...method import Method, built_in
from ...parts import Analysis
from ..letkf import Letkf
from .arrays import LabelledTable
from .steps import Steps

_STATIC = "no step changes the static members, so each would use their whole covariance again. Join them to those of ds"


def _function(name: str, value: Any) -> Any:
    if not callable(value):
        raise TypeError(
            f"{name} must be a function from the ensemble to its priors, not a {type(value).__name__}: "
            f"write md.esmda(ds, observations, forward, radius=...)"
        )
    return value


@dataclass(frozen=True, kw_only=True, eq=False)
class Esmda(Letkf):
    forward: Callable[[Any], Any] | None = keyword(
        kind="callable",
        about="`forward(ds)` runs the model for every member, before each step. It returns the priors, as an array of "
        "(rows, members) with a row for each row of `observations`. The labels of a DataArray or a DataFrame are "
        "obeyed. Or it returns a Dataset to observe, which may have its own variables, times and grid.",
        check=_function,
    )
    """None for a plan, which runs no model."""
    steps: int = keyword(
        4,
        kind="int",
        about="How many times the observations are assimilated, each time with their errors times the root of this.",
        check=whole_number,
        spelling=Spelling.NUMBER,
    )

    refused: ClassVar[Mapping[str, str]] = {
        "prior": "forward gives the priors, anew at each step",
        "static": _STATIC,
        "static_weight": _STATIC,
    }

    @classmethod
    def declared(cls) -> dict[str, Keyword]:
        return {name: each for name, each in super().declared().items() if name not in cls.refused}

    def table(self, ds: xr.Dataset, observations: Observations | None, storage_options: StorageOptions) -> Table:
        """Read all rows into memory, where their priors will be too."""
        given = in_memory(observations, storage_options)
        return LabelledTable.of(as_table(given, ds), given)

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        return Steps(method, ds, table, self.forward, self.steps)


@built_in(Esmda)
def esmda(
    ds: State, observations: Observations | None, forward: Callable[[Any], Any], *, radius: Radius, **keywords: Any
) -> State:
    """Fit an ensemble to observations of what a model makes of it, in several small steps of the LETKF.

    The rows are judged once, by their true errors and the first priors. Adaptive inflation acts at the first step, and
    every other keyword at each. No random numbers are drawn.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The ensemble after the last step. It is in memory, and otherwise like `ds`.

    Examples
    --------
    >>> ds = xr.Dataset({"k": (("member", "x"), [[-1.0], [0.0], [1.0]])})
    >>> def forward(ds):
    ...     return 2 * ds.k.values.T
    >>> round(float(esmda(ds, {"x": [0], "value": [5]}, forward, error=1, radius=1).k.mean()), 9)
    2.0
    """
    if isinstance(ds, xr.DataArray) and callable(forward):
        forward = partial(_with_array, forward, ds)
    return Method.of(Esmda, radius, keywords | {"forward": forward}).analyse(ds, observations)


def _with_array(forward: Callable[[Any], Any], original: xr.DataArray, ds: xr.Dataset) -> Any:
    return forward(like(original, ds))
