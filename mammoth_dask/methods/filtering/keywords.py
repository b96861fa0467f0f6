"""The keywords that all ensemble filters take."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import xarray as xr

from ...functions.preparing import Function, prepare
from ...warning import warn
from ..keywords import (
    Check,
    Spelling,
    is_number,
    keyword,
    optional,
    positive,
    positive_or_infinite,
    some_of,
    whole_number,
)
from ..method import Solver
from .inflation import AdaptiveInflation
from .transition import FilterStep
from .weighing import Transform


def _taper(name: str, value: Any) -> str | Function:
    if callable(value):
        return prepare(value, name)
    if not isinstance(value, str) or value not in ("gaspari_cohn", "box"):
        raise ValueError(f"{name}={value!r} must be 'gaspari_cohn', 'box', or a function taper(transitions, state)")
    return value


def _inflation(name: str, value: Any) -> float | AdaptiveInflation:
    if isinstance(value, AdaptiveInflation):
        return value
    factor = positive(name, value)
    if factor < 0.5:
        warn(f"inflation={value!r} is a factor, and shrinks the covariance: for 5% more, write 1.05")
    return factor


def _relaxation(most: float) -> Check:
    def check(name: str, value: Any) -> float:
        if not is_number(value) or not 0 <= value <= most:
            raise ValueError(f"{name}={value!r} must be a number from 0 (none) to {most:g}; 1 restores the prior")
        return float(value)

    return check


def _k_factor(name: str, value: Any) -> float | None:
    factor = positive_or_infinite(name, value)
    return None if factor == math.inf else factor


@dataclass(frozen=True, kw_only=True, eq=False)
class FilterKeywords(Solver):
    needs_distances: ClassVar[bool] = False
    has_covariances: ClassVar[bool] = False

    outputs: Any = keyword(
        (),
        kind="list of str, optional",
        about='"count" adds `observation_count`: how many observations are used at each point of the main grid. "dfs" '
        "adds `degrees_of_freedom`: how many independent numbers they tell the ensemble there.",
        check=some_of("count", "dfs"),
        spelling=Spelling.WORDS,
    )
    taper: str | Function = keyword(
        "gaspari_cohn",
        kind='{"gaspari_cohn", "box"} or callable',
        about="The localisation: a weight that multiplies each observation's inverse error variance, and is zero "
        "beyond `radius`. A function `taper(transitions, state)` sees the distances and the table's columns, and "
        "returns the weights.",
        check=_taper,
        spelling=Spelling.WORD,
    )
    inflation: float | AdaptiveInflation = keyword(
        1.0,
        kind="float or AdaptiveInflation",
        about="Multiplies the prior covariance at the points that a usable observation covers.",
        check=_inflation,
        spelling=Spelling.NUMBER,
    )
    rtps: float = keyword(
        0.0,
        kind="float",
        about="Relaxation of the posterior to the prior's spread: 0 is none, and 1 is full.",
        check=_relaxation(most=2),
        spelling=Spelling.NUMBER,
    )
    rtpp: float = keyword(
        0.0,
        kind="float",
        about="Relaxation of the posterior to the prior's perturbations: 0 is none, and 1 is full.",
        check=_relaxation(most=1),
        spelling=Spelling.NUMBER,
    )
    k_factor: float | None = keyword(
        None,
        kind="float, optional",
        about="Raise the error of each row that lies far from its prior, so that alone it would move the prior by at "
        "most this many times its spread. 2 is usual.",
        check=optional(_k_factor),
        spelling=Spelling.NUMBER,
    )
    stride: int = keyword(
        1,
        kind="int",
        about="On a structured grid, make the matrix at every so many points along each horizontal dimension, and "
        "interpolate it between them. This is an approximation, which saves time on deep states.",
        check=whole_number,
        spelling=Spelling.NUMBER,
    )
    update: str | Sequence[str] | Mapping[str, str | Sequence[str]] | None = keyword(
        None,
        kind="str, list or mapping, optional",
        about="The variables to update: by default, every float variable with members. A mapping gives, for names in "
        "the column `system` or `variable`, the only variables that those rows may update.",
        spelling=Spelling.WORDS,
    )
    static: xr.Dataset | xr.DataArray | None = keyword(
        None,
        kind="xarray.Dataset, optional",
        about="Members of a climatology on the same grid, whose covariance is blended in. `ds` then needs no members.",
    )
    static_weight: float | None = keyword(
        None,
        kind="float, optional",
        about="The static ensemble's share of the covariance: by default 0.5, or 1 if `ds` has no members.",
    )

    def __post_init__(self) -> None:
        if self.adaptive and self.stride != 1:
            raise ValueError("adaptive inflation learns from the observations of every point, so it needs stride=1")
        if self.static is None and self.static_weight is not None:
            raise ValueError("static_weight= is the share of a static ensemble: give that as static=")

    @abstractmethod
    def make_transform(self) -> Transform:
        """Return what makes each point's matrix."""

    def serial_step(self) -> FilterStep | None:
        """Return what runs between *observe* and *weigh*, for a filter that must see all transitions at once."""
        return None

    @property
    def adaptive(self) -> AdaptiveInflation | None:
        return self.inflation if isinstance(self.inflation, AdaptiveInflation) else None

    @property
    def factor(self) -> float:
        """What multiplies the perturbations. It is 1 for adaptive inflation, which is applied beforehand."""
        return 1.0 if isinstance(self.inflation, AdaptiveInflation) else math.sqrt(self.inflation)

    @property
    def counts(self) -> bool:
        """Whether the result has the count of observations."""
        return self._asks_for("count")

    @property
    def gives_freedom(self) -> bool:
        """Whether the result has the degrees of freedom."""
        return self._asks_for("dfs")

    def _asks_for(self, output: str) -> bool:
        """A mapping declares the outputs of a user's transform, whatever their names."""
        return not isinstance(self.outputs, Mapping) and output in self.outputs
