"""What optimal interpolation is told of the background's errors, and which observations that leaves usable."""

from typing import NamedTuple

import numpy as np

from ..kernels.records import Fields, Lazy
from ..units import convert
from .keywords import optional_positive, positive
from .priors import screen
from .problem import Problem

HEIGHT = "_height"
"""The column of elevations, in elevation scales."""


class Background(NamedTuple):
    error: float | str
    """A standard deviation, or the variable that holds it."""
    elevation: str
    elevation_scale: float | None

    @property
    def sampled(self) -> list[str]:
        return [self.error] if isinstance(self.error, str) else []

    @property
    def read(self) -> list[str]:
        """The variables and coordinates that describe it, and so are not observed."""
        return [*self.sampled, self.elevation] if self.elevation_scale else self.sampled

    def error_in(self, state: Lazy) -> np.ndarray | float:
        return state[self.error] if isinstance(self.error, str) else self.error


def read_background(
    problem: Problem, error: float | str, elevation: str | tuple[str, str], elevation_scale: float | None
) -> Background:
    """Check the keywords, and give the problem's table its heights."""
    error = error if isinstance(error, str) else positive("background_error", error)
    scale = optional_positive("elevation_scale", elevation_scale)
    ground, column = (elevation, elevation) if isinstance(elevation, str) else elevation
    if isinstance(error, str):
        _check_variable(problem, "background_error", error)
    if scale and ground not in problem.ds.coords:
        _check_variable(problem, "elevation", ground)
    heights = _elevations(problem, ground, column) / scale if scale else np.zeros(len(problem.table))
    problem.table = problem.table.assign(**{HEIGHT: heights})
    return Background(error, ground, scale)


def _check_variable(problem: Problem, keyword: str, name: str) -> None:
    if name not in problem.on_grid:
        raise ValueError(f"{keyword}={name!r} is no variable on the grid: use one of {problem.on_grid}")
    if len(problem.table) and (riders := problem.grids.riding(name)):
        raise ValueError(
            f"{keyword}={name!r} has the dimension {riders[0]!r}, but must be one number at each point: "
            f"select along it, as in ds[{name!r}].isel({riders[0]}=0)"
        )


def _elevations(problem: Problem, ground: str, column: str) -> np.ndarray:
    table = problem.table
    column = table.require([column], "of elevations; name it with elevation=(variable, column)")
    units = table.units.get(column), problem.ds.variables[ground].attrs.get("units")
    return convert(table.numbers(column), *units, what=f"the column {column!r}")


def noise(error: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """The variance of each observation's error, over the background's."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return (error / sigma) ** 2


def unusable(
    innovation: np.ndarray, error: np.ndarray, sigma: np.ndarray | float, heights: np.ndarray, outlier: float | None
) -> Fields:
    """By reason, where `sigma` is the background's error."""
    lacking = {"no background error": ~np.isfinite(noise(error, sigma)), "no elevation": ~np.isfinite(heights)}
    return screen(innovation, np.hypot(error, sigma), outlier) | lacking
