"""What optimal interpolation is told of the background's errors."""

from numbers import Real
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..compiler.radius import parse_length
from ..compiler.table import Table
from ..kernels.records import Fields, Lazy
from ..units import convert
from .call import Call
from .keywords import optional_positive, positive

HEIGHT, ELEVATION = "_height", "_elevation"
"""The columns of elevations: in elevation scales, and for a lapse rate in the state's unit."""


class Background(NamedTuple):
    error: float | str
    """A standard deviation, or the variable that holds it."""
    elevation: str
    elevation_column: str
    elevation_scale: float | None
    lapse_rate: float = 0.0
    """For one of the elevation's units."""
    factor: float = 1.0
    """From the unit of the variable `error` to the unit of the one that is corrected."""

    @property
    def sampled(self) -> list[str]:
        return [self.error] * isinstance(self.error, str) + [self.elevation] * bool(self.lapse_rate)  # type: ignore[return-value]

    @property
    def read(self) -> list[str]:
        """The variables and coordinates that describe it, and so are not observed."""
        return list(dict.fromkeys([*self.sampled, *[self.elevation] * bool(self.elevation_scale)]))

    def error_in(self, state: Lazy) -> np.ndarray | float:
        return state[self.error].reshape(-1) * self.factor if isinstance(self.error, str) else self.error

    def lapse(self, state: Lazy, obs: Lazy) -> np.ndarray:
        """What the variable gains from the model's ground to each station."""
        return np.asarray(self.lapse_rate * (obs[ELEVATION] - state[self.elevation].reshape(-1)))

    def of(self, ds: xr.Dataset, name: str) -> "Background":
        """For the variable `name`, whose unit the errors are converted to."""
        if not isinstance(self.error, str) or name not in ds.variables:
            return self
        units, what = (ds.variables[each].attrs.get("units") for each in (self.error, name)), repr(self.error)
        return self._replace(factor=float(convert(1.0, *units, what=f"background_error={what}", difference=True)))  # type: ignore[misc]


def with_ground(ds: xr.Dataset, elevation: str | tuple[str, str], lapse_rate: float | None) -> xr.Dataset:
    """A lapse rate samples the elevation, which must then be a variable rather than a coordinate."""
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
        if not (own := call.ds.variables[ground].attrs.get("units")):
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


def elevations(call: Call, table: Table, background: Background) -> Fields:
    """The columns `HEIGHT` and, for a lapse rate, `ELEVATION`."""
    if not (background.elevation_scale or background.lapse_rate):
        return {HEIGHT: np.zeros(len(table))}
    column = table.require([background.elevation_column], "of elevations; name it with elevation=(variable, column)")
    units = table.units.get(column), call.ds.variables[background.elevation].attrs.get("units")
    values = convert(table.numbers(column), *units, what=f"the column {column!r}")
    heights = values / background.elevation_scale if background.elevation_scale else np.zeros(len(table))
    return {HEIGHT: heights} | ({ELEVATION: values} if background.lapse_rate else {})


def noise(error: np.ndarray, sigma: np.ndarray | float) -> np.ndarray:
    """The variance of each observation's error, over the background's."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        return (error / sigma) ** 2
