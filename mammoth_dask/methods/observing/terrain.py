"""The elevation of the state and of the stations, and the lapse rate that moves a prior from one to the other."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ...functions.arguments import Lazy
from ...observations.table import SAMPLED, Table
from ...observations.unit_columns import unit_of_rows
from ...units import convert
from .call import Call
from .columns import ELEVATION, QUANTITY
from .keywords import ObservingKeywords
from .measurements import Quantity

_PURPOSE = "of elevations; name it with elevation=(variable, column)"


class Lapse(NamedTuple):
    """The state's elevation, and each quantity's change for one unit of it, which need not be a metre."""

    ground: str
    rates: tuple[float, ...]

    @classmethod
    def of(cls, call: Call, table: Table, keywords: ObservingKeywords, quantities: Sequence[Quantity]) -> "Lapse":
        ground = keywords.ground
        check_one_number(call, table, "elevation", ground, but_members=True)
        metres = float(convert(1.0, call.unit_of(ground), "m", what=repr(ground)))
        return cls(ground, tuple(rate * metres for rate in _rates(call, keywords, quantities)))

    def rates_of(self, obs: Lazy) -> np.ndarray:
        return np.array(self.rates)[obs[QUANTITY]]

    def lacking(self, obs: Lazy) -> np.ndarray:
        """Mark the rows that need an elevation and have none."""
        return np.asarray(np.isnan(obs[ELEVATION]) & (self.rates_of(obs) != 0))

    def moved(self, priors: np.ndarray, state: Lazy, obs: Lazy) -> np.ndarray:
        """Move each sampled prior from the model's ground to its station's elevation."""
        rates = self.rates_of(obs)[:, None]
        ground = state[self.ground].reshape(len(priors), -1)
        if priors.ndim == 1:
            ground = ground.mean(axis=1, keepdims=True)
        is_moved = rates != 0
        if SAMPLED in obs:
            is_moved = is_moved & obs[SAMPLED][:, None]
        gains = np.where(is_moved, rates * (obs[ELEVATION][:, None] - ground), 0)
        return np.asarray(priors.reshape(len(priors), -1) + gains).reshape(priors.shape)


def _rates(call: Call, keywords: ObservingKeywords, quantities: Sequence[Quantity]) -> list[float]:
    """Return each quantity's change with a metre of height."""
    given = keywords.lapse_rate
    names = [quantity.name for quantity in quantities]
    if isinstance(given, Mapping):
        operators = keywords.operator if isinstance(keywords.operator, Mapping) else ()
        unknown = given.keys() - {*call.on_grid, *operators}
        if unknown:
            raise ValueError(
                f"lapse_rate names {min(unknown)!r}, which is no variable on the grid: use some of {names}"
            )
        return [float(given.get(name, 0)) for name in names]

    units = {quantity.unit for quantity in quantities if quantity.name in call.on_grid}
    if len(units) > 1:
        raise ValueError(
            f"lapse_rate={given!r} cannot serve all of {names}, whose units differ: say whose it is, as in "
            f"lapse_rate={{{names[0]!r}: {given!r}}}"
        )
    return [float(given or 0)] * len(names)


def with_ground(ds: xr.Dataset, keywords: ObservingKeywords) -> xr.Dataset:
    """Turn an elevation coordinate into a variable if there is a lapse rate, since only variables are sampled."""
    name = keywords.ground
    if keywords.lapse_rate and name in ds.coords and name not in ds.indexes:
        return ds.reset_coords(name)
    return ds


def check_one_number(call: Call, table: Table, keyword: str, name: str, but_members: bool = False) -> None:
    """Refuse a keyword's variable unless it has one number at each point, or with `but_members` one for each member."""
    if name not in call.on_grid:
        raise ValueError(f"{keyword}={name!r} is no variable on the grid: use one of {call.on_grid}")
    extra = [dim for dim in call.source.extra_dims(name) if call.ds.sizes[dim] > 1]
    if but_members:
        extra = [dim for dim in extra if dim != call.member]
    if extra and len(table):
        raise ValueError(
            f"{keyword}={name!r} has the dimension {extra[0]!r}, but must be one number at each point: "
            f"select along it, as in ds[{name!r}].isel({extra[0]}=0)"
        )


def elevations_of(table: Table, column: str, unit: str | None) -> np.ndarray:
    """Return the stations' elevations in `unit`, which is that of the state's."""
    column = table.require([column], _PURPOSE)
    given = unit_of_rows(table.columns, column, table.units.get(column))
    return convert(table.numbers(column), given, unit, what=f"the column {column!r}")


def with_elevations(table: Table, column: str, unit: str | None, rates: Sequence[float]) -> Table:
    """Add the elevations of the rows whose quantity has a lapse rate. To others, that column may be a beam's angle."""
    table.require([column], _PURPOSE)
    rows = np.flatnonzero(np.array(rates)[table.columns[QUANTITY]])
    elevations = np.full(len(table), np.nan)
    elevations[rows] = elevations_of(table.take(rows), column, unit)
    return table.assign(**{ELEVATION: elevations})
