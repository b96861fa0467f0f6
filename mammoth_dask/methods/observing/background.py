"""Reading the keywords that describe the background's errors and the terrain, for optimal interpolation."""

from numbers import Real
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...functions.arguments import Lazy
from ...grids.radius import parse_length
from ...observations.table import Table
from ...units import convert
from ..keywords import optional_positive, positive
from .call import Call

HEIGHT = "_height"
ELEVATION = "_elevation"
"""Two columns of station elevations. `HEIGHT` is divided by `elevation_scale`; `ELEVATION` is in the state's unit."""


class Background(NamedTuple):
    """The checked values of `background_error`, `elevation`, `elevation_scale` and `lapse_rate`."""

    error: float | str
    """A standard deviation, or the variable that holds it."""
    elevation: str
    elevation_column: str
    elevation_scale: float | None
    lapse_rate: float = 0.0
    """The change for each unit of the state's elevation, which need not be metres."""
    factor: float = 1.0
    """Converts the variable `error` to the unit of the variable that is corrected."""

    @property
    def has_heights(self) -> bool:
        return bool(self.elevation_scale or self.lapse_rate)

    @property
    def sampled(self) -> list[str]:
        """The variables that must be sampled at each observation."""
        names = [self.error] if isinstance(self.error, str) else []
        return [*names, self.elevation] if self.lapse_rate else names

    @property
    def read(self) -> list[str]:
        """The variables and coordinates that describe the background, and so are never observed or corrected."""
        names = [*self.sampled, self.elevation] if self.elevation_scale else self.sampled
        return list(dict.fromkeys(names))

    def error_in(self, state: Lazy) -> np.ndarray | float:
        """Return the background's standard deviation at the places of `state`."""
        return state[self.error].reshape(-1) * self.factor if isinstance(self.error, str) else self.error

    def lapse(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """Return what the variable gains between the model's ground and each station's elevation."""
        return np.asarray(self.lapse_rate * (obs[ELEVATION] - state[self.elevation].reshape(-1)))

    def of(self, ds: xr.Dataset, name: str) -> "Background":
        """Return a copy that converts its errors to the unit of the variable `name`."""
        if not isinstance(self.error, str) or name not in ds.variables:
            return self
        source, target = (ds.variables[each].attrs.get("units") for each in (self.error, name))
        factor = convert(1.0, source, target, what=f"background_error={self.error!r}", difference=True)
        return self._replace(factor=float(factor))


def with_ground(ds: xr.Dataset, elevation: str | tuple[str, str], lapse_rate: float | None) -> xr.Dataset:
    """Turn an elevation coordinate into a variable if there is a lapse rate, since only variables are sampled."""
    name = elevation if isinstance(elevation, str) else elevation[0]
    return ds.reset_coords(name) if lapse_rate and name in ds.coords and name not in ds.indexes else ds


def read_background(
    call: Call,
    table: Table,
    error: float | str,
    elevation: str | tuple[str, str],
    scale: float | str | None,
    lapse_rate: float | None,
) -> Background:
    """Check the keywords, and convert `scale` and `lapse_rate` to the unit of the state's elevation."""
    if not isinstance(lapse_rate, Real | None) or isinstance(lapse_rate, bool) or not np.isfinite(lapse_rate or 0):
        raise ValueError(f"lapse_rate={lapse_rate!r} must be a change for each metre of height, such as -0.0065")
    error = error if isinstance(error, str) else positive("background_error", error)
    scale, unit = parse_length(scale, "elevation_scale") if isinstance(scale, str) else (scale, None)
    scale = optional_positive("elevation_scale", scale)
    ground, column = (elevation, elevation) if isinstance(elevation, str) else elevation
    if isinstance(error, str):
        _check_variable(call, table, "background_error", error)
    if lapse_rate or (scale and ground not in call.ds.coords):
        _check_variable(call, table, "elevation", ground)
    if scale and unit:
        own = call.ds.variables[ground].attrs.get("units")
        if not own:
            raise ValueError(
                f"elevation_scale is in {unit}, but {ground!r} declares no unit: give it as a bare number, "
                f"or set ds[{ground!r}].attrs['units']"
            )
        scale = float(convert(scale, unit, own, what="elevation_scale", difference=True))
    own = call.ds.variables[ground].attrs.get("units") if lapse_rate else None
    return Background(error, ground, column, scale, float(convert(lapse_rate or 0.0, own, "m", what=repr(ground))))


def _check_variable(call: Call, table: Table, keyword: str, name: str) -> None:
    if name not in call.on_grid:
        raise ValueError(f"{keyword}={name!r} is no variable on the grid: use one of {call.on_grid}")
    if len(table) and (extra := [dim for dim in call.source.extra_dims(name) if call.ds.sizes[dim] > 1]):
        raise ValueError(
            f"{keyword}={name!r} has the dimension {extra[0]!r}, but must be one number at each point: "
            f"select along it, as in ds[{name!r}].isel({extra[0]}=0)"
        )


def with_elevations(table: Table, background: Background, unit: str | None) -> Table:
    """Add the column `HEIGHT` and, if there is a lapse rate, `ELEVATION`. `unit` is that of the state's elevation."""
    if not background.has_heights:
        return table.assign(**{HEIGHT: np.zeros(len(table))})
    column = table.require([background.elevation_column], "of elevations; name it with elevation=(variable, column)")
    values = convert(table.numbers(column), table.units.get(column), unit, what=f"the column {column!r}")
    heights = values / background.elevation_scale if background.elevation_scale else np.zeros(len(table))
    return table.assign(**{HEIGHT: heights}, **({ELEVATION: values} if background.lapse_rate else {}))


def noise(error: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """Return the ratio of each observation's error variance to the background's, whose deviation is `sigma`."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return (error / sigma) ** 2
