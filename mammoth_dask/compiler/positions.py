"""Reading each observation's position from its table, in the units of the grid."""

from typing import NamedTuple

import numpy as np

from ..geometry.grid import Grid
from ..geometry.locate import Location, locate
from ..units import convert
from .frames import Spatial
from .layers import BEYOND, MISSING, layer_of
from .layout import Layout
from .table import Table

OUTSIDE_LAYERS = "outside the layers"


class Placed(NamedTuple):
    """Observations along each axis of one grid, and those that have no place on it."""

    coordinates: list[np.ndarray]
    radii: np.ndarray | None
    missing: np.ndarray
    beyond: np.ndarray

    def take(self, index: np.ndarray) -> "Placed":
        radii = None if self.radii is None else self.radii[index]
        return Placed([each[index] for each in self.coordinates], radii, self.missing[index], self.beyond[index])

    @property
    def lost(self) -> np.ndarray:
        return np.asarray(self.missing | self.beyond)

    def on(self, grid: Grid, linear: bool) -> tuple[np.ndarray, Location]:
        """Their sites and locations. One that is lost covers no point and lies outside, as near as can be told."""
        coordinates, lost = self.coordinates, self.lost
        if lost.any():
            firsts = [values.flat[np.isfinite(values).argmax()] for values in grid.coordinates]
            coordinates = [np.where(np.isfinite(each), each, first) for each, first in zip(coordinates, firsts)]
        sites, location = grid.metric.sites(coordinates, self.radii), locate(grid, coordinates, linear)
        if lost.any():
            sites[lost, :-2], sites[lost, -2], location.fraction[:, lost] = np.nan, -1, np.nan
        return sites, location


def place(layout: Layout, table: Table) -> Placed:
    coordinates = [_along(axis, table) for axis in layout.frame.axes]
    layers = [layer_of(layer, table) if len(table) else np.empty(0) for layer in layout.layers]
    missing = np.logical_or.reduce([~np.isfinite(each) for each in coordinates] + [each == MISSING for each in layers])
    beyond = np.logical_or.reduce([np.zeros(len(table), bool)] + [each == BEYOND for each in layers])
    coordinates += [np.where(each < 0, np.nan, each) for each in layers]
    return Placed(coordinates, _radii(table, layout.frame.radius), missing, beyond)


def _along(axis: Spatial, table: Table) -> np.ndarray:
    column = table.require(axis.columns, f"for the position along {axis.name!r}")
    unit = "degree" if axis.kind in ("latitude", "longitude") else axis.values.attrs.get("units")
    given = table.units.get(column)
    if unit == "degree" and str(given).lower().startswith("deg"):
        given = None
    values = convert(table.numbers(column), given, unit, what=f"the column {column!r}")
    if axis.kind == "latitude":
        rule = "latitudes lie from -90 to 90. Are latitude and longitude swapped, or is it a fill value?"
        table.refuse(np.isfinite(values) & (np.abs(values) > 90), "the latitude", values, rule)
    if axis.log:
        table.refuse(values <= 0, column, values, "a radius in scale heights needs a positive pressure")
    return np.ascontiguousarray(values)


def _radii(table: Table, radius: float) -> np.ndarray | None:
    if (column := table.find("radius")) is None:
        return None
    radii = table.numbers(column)
    rule = f"a row's radius must be positive and at most the call's, {radius:g}, and in the same unit; or NaN for that"
    table.refuse((radii <= 0) | (radii > radius), "the radius", radii, rule)
    return np.where(np.isnan(radii), radius, radii)
