"""Convert between two measures of a state's levels. Between levels, height is linear in the logarithm of pressure."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..conventions.counterparts import counterpart
from ..conventions.vertical import Vertical
from ..geometry.locate import ROWS, Location, profiles_at
from ..observations.schema import LevelColumn, Upward
from ..observations.table import Table
from ..units import convert, is_pressure
from .layout import Layout, placing
from .levels import above_the_ground, counts_from, matching_column, read_levels
from .sea_pressure import depth_at, pressure_at

_UNDER_THE_GROUND = 200.0
"""Metres below the lowest level, which most rows cannot be if their heights count from the sea."""


class Scale(NamedTuple):
    """One measure of a grid's levels, and the column in which rows give it."""

    name: str
    values: xr.Variable
    vertical: Vertical
    column: str | None
    aliases: tuple[str, ...] = ()
    """The plain names, such as "altitude", that mean the same."""

    @property
    def unit(self) -> str | None:
        return self.values.attrs.get("units")

    @property
    def is_log(self) -> bool:
        return self.vertical.measure == "pressure" and not self.vertical.ocean

    def loaded(self) -> "Scale":
        return self._replace(values=self.values.compute())

    def read(self, table: Table) -> np.ndarray:
        """Return the rows' positions in the state's unit, and NaN for those that give none."""
        if self.column is None:
            return np.full(len(table), np.nan)
        return read_levels(table, self.column, self.name, self.values, self.vertical)

    def straight(self, values: np.ndarray) -> np.ndarray:
        """Return what interpolation is linear in."""
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.log(values, dtype=float) if self.is_log else np.asarray(values, float)

    def natural(self, straight: np.ndarray) -> np.ndarray:
        if not self.is_log:
            return straight
        return np.exp(np.where(abs(straight) < 700, straight, np.nan))


class Places(NamedTuple):
    """Where some rows lie on a grid."""

    location: Location
    latitudes: np.ndarray
    """On the sphere, their latitudes in degrees."""

    def take(self, rows: np.ndarray) -> "Places":
        return Places(self.location.take(rows), self.latitudes[rows])


Way = Callable[[np.ndarray, Places], np.ndarray]
"""Converts a number of each of some rows."""


class ThroughColumns(NamedTuple):
    """Converts between two measures that the state gives for its levels, each as an array on the grid."""

    source: Scale
    target: Scale
    source_levels: np.ndarray
    target_levels: np.ndarray
    dim: int
    may_be_above_ground: bool
    """Whether the column is a height that does not say where it counts from."""

    @property
    def described(self) -> str:
        return f"through the mean {self.source.name} of each row's column"

    def forward(self, given: np.ndarray, places: Places) -> np.ndarray:
        """Return the target's values. Beyond the outermost levels they are extrapolated, and so lie outside too."""
        found, _ = _interpolated(self.source.straight(given), self.source_levels, self.target_levels, self.dim, places)
        return self.target.natural(found)

    def backward(self, own: np.ndarray, places: Places) -> np.ndarray:
        """Return the source's values, and NaN beyond the outermost levels."""
        straight = self.target.straight(own)
        found, beyond = _interpolated(straight, self.target_levels, self.source_levels, self.dim, places)
        return self.source.natural(np.where(beyond == 0, found, np.nan))

    def under_the_ground(self, given: np.ndarray, places: Places) -> np.ndarray:
        _, beyond = _interpolated(given, self.source_levels, self.target_levels, self.dim, places)
        margin = convert(_UNDER_THE_GROUND, "m", self.source.unit, what=self.source.name)
        return np.asarray((beyond < -margin) & (given >= 0))


class _StandardOcean(NamedTuple):
    """Converts between depth and pressure in a sea whose state gives only one of them."""

    source: Scale
    target: Scale

    @property
    def described(self) -> str:
        return "in the standard ocean"

    def forward(self, given: np.ndarray, places: Places) -> np.ndarray:
        return _in_the_standard_ocean(given, self.source, self.target, places.latitudes)

    def backward(self, own: np.ndarray, places: Places) -> np.ndarray:
        return _in_the_standard_ocean(own, self.target, self.source, places.latitudes)


class _Unchanged(NamedTuple):
    """Takes a second column of the state's own measure, as when one system writes "height" and another "altitude"."""

    source: Scale
    target: Scale

    @property
    def described(self) -> str:
        return "which measures the same"

    def forward(self, given: np.ndarray, places: Places) -> np.ndarray:
        return given

    def backward(self, own: np.ndarray, places: Places) -> np.ndarray:
        return own


Route = ThroughColumns | _StandardOcean | _Unchanged


def _in_the_standard_ocean(values: np.ndarray, old: Scale, new: Scale, latitudes: np.ndarray) -> np.ndarray:
    if old.vertical.measure == "pressure":
        depths = convert(depth_at(values, latitudes), "m", new.unit, what=new.name)
        return -depths if new.vertical.positive == "up" else depths
    depths = convert(values, old.unit, "m", what=old.name)
    return pressure_at(-depths if old.vertical.positive == "up" else depths, latitudes)


def route_of(layout: Layout, table: Table, own: Scale, dim: str, column: LevelColumn) -> Route:
    """Find how to convert one column to the measure `own` of the levels along `dim`, or refuse it."""
    what = _what(column, own.vertical)
    if is_alike(column, own.vertical):
        return _unchanged(table, own._replace(values=_a_profile(own.values, dim)), column, what)
    dims = layout.ds.variables[next(iter(layout.variables))].dims if layout.variables else tuple(layout.ds.dims)
    levels = counterpart(layout.meaning, what, dims, dim, layout.frame.place)
    if levels is None:
        return _without_the_state(layout, own, column, what)

    vertical = levels.vertical._replace(ocean=levels.vertical.ocean or own.vertical.ocean)
    source = Scale(levels.name, levels.values.compute(), vertical, column.name)
    may_be_above_ground = what == "height" and _check_datum(table, column, source)
    return ThroughColumns(
        source=source._replace(values=_a_profile(source.values, dim)),
        target=own._replace(values=_a_profile(own.values, dim)),
        source_levels=_on_grid(layout, source),
        target_levels=_on_grid(layout, own),
        dim=layout.dims.index(dim),
        may_be_above_ground=may_be_above_ground,
    )


def is_alike(column: LevelColumn, vertical: Vertical) -> bool:
    """Tell whether a column and a vertical coordinate are both pressures, or both lengths."""
    return vertical.measure == ("pressure" if column.kind is Upward.PRESSURE else "length")


def _unchanged(table: Table, own: Scale, column: LevelColumn, what: str) -> _Unchanged:
    source = own._replace(column=column.name)
    if what == "height":
        _check_datum(table, column, source)
    if column.kind not in own.aliases and not matching_column([column], own.name, own.values, own.vertical):
        raise ValueError(
            f"some rows have no {own.name!r} but a number in the column {column.name!r}, which may count from another "
            f"zero. If it does not, put those numbers in the column {own.column or own.name!r}. If they are no "
            f"positions, drop them"
        )
    return _Unchanged(source, own)


def _a_profile(values: xr.Variable, dim: str) -> xr.Variable:
    """Return a small copy of a coordinate, which still shows its unit and its sign."""
    others = [each for each in values.dims if each != dim]
    return values.max(others, keep_attrs=True).compute() if others else values.compute()


def _on_grid(layout: Layout, scale: Scale) -> np.ndarray:
    """Return a measure of the levels as an array that broadcasts against the grid, and as it is interpolated."""
    values = scale.values
    for dim in set(values.dims) - set(layout.dims):
        if values.sizes[dim] > 1:
            raise ValueError(
                f"{scale.name!r} changes along {dim!r}, for which the observations have no column, so their vertical "
                f"positions cannot be converted: add that column, or select one with ds.isel({dim}=0)"
            )
        values = values.isel({dim: 0})
    array = placing(values, layout.dims).on_grid(values.values)
    if scale.is_log and (array < 0).any():
        raise ValueError(
            f"{scale.name!r} has the value {np.nanmin(array):g}, so it is no whole pressure that could convert the "
            f"rows' vertical positions: give ds a variable 'pressure' that is"
        )
    return scale.straight(array)


def _without_the_state(layout: Layout, own: Scale, column: LevelColumn, what: str) -> _StandardOcean:
    """Return the standard ocean if it applies, and otherwise refuse."""
    needed = f"a variable {what!r} with the {what} of each point, and its unit"
    if what == "height":
        needed = "its geopotential, or a variable 'altitude' with the height of each point above the sea"
    advice = f"Give ds {needed}, or convert those rows yourself. If the column is no position, drop it"

    if own.vertical.ocean and own.vertical.measure:
        pressure_unit = column.unit if what == "pressure" else own.unit
        if _is_decibars(pressure_unit) and layout.frame.sphere:
            metres = xr.Variable("level", [1.0], {"units": "m"})
            decibars = xr.Variable("level", [1.0], {"units": "dbar"})
            measure = "pressure" if what == "pressure" else "length"
            vertical = Vertical(measure, "down", ocean=True, reason="")
            source = Scale(what, decibars if what == "pressure" else metres, vertical, column.name)
            return _StandardOcean(source, own._replace(values=own.values.max(keep_attrs=True)))
        advice += ". With latitudes, and pressures that declare the unit 'dbar', the standard ocean is used"

    lacking = f"some rows have no {own.name!r}" if own.column else f"observations has no column {own.name!r}"
    raise ValueError(
        f"{lacking}, and the column {column.name!r} cannot stand in for it, since ds does not give the {what} of its "
        f"levels. {advice}"
    )


def _is_decibars(unit: str | None) -> bool:
    """Tell whether a unit is the decibar in any spelling, such as "10000 Pa". In others, the air's may be included."""
    return is_pressure(unit) and bool(np.isclose(convert(1.0, unit, "dbar", what="the pressure"), 1))


def _check_datum(table: Table, column: LevelColumn, source: Scale) -> bool:
    """Refuse heights that count from another zero than the state's. Return whether the column leaves that open."""
    datum = counts_from(table, column.name)
    state_is_above_ground = source.values.attrs.get("standard_name") == "height"
    if datum == "ground" and not state_is_above_ground:
        raise above_the_ground(column.name, source.name)
    if datum == "sea" and state_is_above_ground:
        raise ValueError(
            f"the column {column.name!r} counts from the sea, but {source.name!r} of ds from the ground, by its "
            f"standard name: give ds a variable 'altitude', or subtract the ground's elevation and write 'height'"
        )
    return datum is None and not state_is_above_ground


def _what(column: LevelColumn, vertical: Vertical) -> str:
    if column.kind is Upward.PRESSURE:
        return "pressure"
    return "depth" if column.kind is Upward.DEPTH or vertical.ocean else "height"


def _interpolated(
    values: np.ndarray, along: np.ndarray, wanted: np.ndarray, dim: int, places: Places
) -> tuple[np.ndarray, np.ndarray]:
    """Return `wanted` where `along` has these values in each row's column, and how far beyond its ends that is."""
    found = np.empty((2, len(values)))
    for start in range(0, len(values), ROWS):
        rows = slice(start, start + ROWS)
        near = places.location.take(rows)
        found[:, rows] = _in_profiles(values[rows], profiles_at(along, dim, near), profiles_at(wanted, dim, near))
    return found[0], found[1]


def _in_profiles(values: np.ndarray, along: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    along = np.where(np.isfinite(along + wanted), along, np.nan)
    order = np.argsort(along, axis=1, kind="stable")  # NaN goes last
    along = np.take_along_axis(along, order, axis=1)
    wanted = np.take_along_axis(wanted, order, axis=1)

    rows = np.arange(len(values))
    last = np.maximum(np.isfinite(along).sum(axis=1) - 1, 0)
    upper = np.minimum(np.maximum((along <= values[:, None]).sum(axis=1), 1), last)
    lower = np.maximum(upper - 1, 0)
    with np.errstate(invalid="ignore", divide="ignore"):
        share = (values - along[rows, lower]) / (along[rows, upper] - along[rows, lower])
        found = wanted[rows, lower] + share * (wanted[rows, upper] - wanted[rows, lower])
    beyond = values - np.clip(values, along[:, 0], along[rows, last])
    return np.where(np.isfinite(found), found, np.nan), beyond
