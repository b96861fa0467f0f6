"""What optimal interpolation is told of the background's errors."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from ..compiler.radius import parse_length
from ..compiler.table import Table
from ..kernels.records import Lazy
from ..units import convert
from .call import Call
from .keywords import optional_positive, positive

HEIGHT = "_height"
"""The column of elevations, in elevation scales."""


class Background(NamedTuple):
    error: float | str
    """A standard deviation, or the variable that holds it."""
    elevation: str
    elevation_column: str
    elevation_scale: float | None
    factor: float = 1.0
    """From the unit of that variable to the unit of the one that is corrected."""

    @property
    def sampled(self) -> list[str]:
        return [self.error] if isinstance(self.error, str) else []

    @property
    def read(self) -> list[str]:
        """The variables and coordinates that describe it, and so are not observed."""
        return [*self.sampled, self.elevation] if self.elevation_scale else self.sampled

    def error_in(self, state: Lazy) -> np.ndarray | float:
        return state[self.error].reshape(-1) * self.factor if isinstance(self.error, str) else self.error

    def of(self, ds: xr.Dataset, name: str) -> "Background":
        """For the variable `name`, whose unit the errors are converted to."""
        if not isinstance(self.error, str) or name not in ds.variables:
            return self
        units, what = (ds.variables[each].attrs.get("units") for each in (self.error, name)), repr(self.error)
        return self._replace(factor=float(convert(1.0, *units, what=f"background_error={what}", difference=True)))  # type: ignore[misc]


def read_background(
    call: Call, table: Table, error: float | str, elevation: str | tuple[str, str], scale: float | str | None
) -> Background:
    error = error if isinstance(error, str) else positive("background_error", error)
    scale, unit = parse_length(scale, "elevation_scale") if isinstance(scale, str) else (scale, None)
    scale = optional_positive("elevation_scale", scale)
    ground, column = (elevation, elevation) if isinstance(elevation, str) else elevation
    if isinstance(error, str):
        _check_variable(call, table, "background_error", error)
    if scale and ground not in call.ds.coords:
        _check_variable(call, table, "elevation", ground)
    if scale and unit:
        if not (own := call.ds.variables[ground].attrs.get("units")):
            raise ValueError(
                f"elevation_scale is in {unit}, but {ground!r} declares no unit: give it as a bare number, "
                f"or set ds[{ground!r}].attrs['units']"
            )
        scale = float(convert(scale, unit, own, what="elevation_scale", difference=True))
    return Background(error, ground, column, scale)


def _check_variable(call: Call, table: Table, keyword: str, name: str) -> None:
    if name not in call.on_grid:
        raise ValueError(f"{keyword}={name!r} is no variable on the grid: use one of {call.on_grid}")
    if len(table) and (riders := [dim for dim in call.grids.riding(name) if call.ds.sizes[dim] > 1]):
        raise ValueError(
            f"{keyword}={name!r} has the dimension {riders[0]!r}, but must be one number at each point: "
            f"select along it, as in ds[{name!r}].isel({riders[0]}=0)"
        )


def heights(call: Call, table: Table, background: Background) -> np.ndarray:
    """Each observation's elevation, in elevation scales."""
    if not background.elevation_scale:
        return np.zeros(len(table))
    column = table.require([background.elevation_column], "of elevations; name it with elevation=(variable, column)")
    units = table.units.get(column), call.ds.variables[background.elevation].attrs.get("units")
    return convert(table.numbers(column), *units, what=f"the column {column!r}") / background.elevation_scale


def noise(error: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """The variance of each observation's error, over the background's."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return (error / sigma) ** 2
