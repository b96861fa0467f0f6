"""Reading each observation's position from its table, in the units of the grid."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..conventions.angles import PLAIN_NAMES, in_degrees
from ..conventions.vertical import Vertical, direction, vertical_of
from ..functions.arguments import Fields
from ..geometry.grid import Grid
from ..geometry.locate import Location, locate
from ..observations.polls import Summary
from ..observations.table import Table
from ..observations.times import comparable, loaded, time_column
from ..units import convert
from ..warning import Warnings
from .frames import Spatial
from .layers import BEYOND, MISSING, Layer, layer_of
from .layout import Layout

_OFF_THE_MAP = 1e12
OUTSIDE_LAYERS = "outside the layers"
SURFACE = "_surface"
"""A column with the vertical position of rows that give none, in the state's own terms."""


class Placed(NamedTuple):
    """Observations along each axis of one grid, and those that have no place on it."""

    coordinates: list[np.ndarray]
    radii: np.ndarray | None
    missing: np.ndarray
    beyond: np.ndarray
    untimely: np.ndarray
    """Those that are lost to a layer of time."""

    def as_columns(self) -> Fields:
        named = {name: values for name, values in self._asdict().items() if isinstance(values, np.ndarray)}
        return named | {f"axis {number}": values for number, values in enumerate(self.coordinates)}

    @classmethod
    def from_columns(cls, columns: Fields) -> "Placed":
        coordinates = [values for name, values in columns.items() if name.startswith("axis ")]
        return cls(coordinates, columns.get("radii"), columns["missing"], columns["beyond"], columns["untimely"])

    def take(self, index: np.ndarray | slice) -> "Placed":
        radii = None if self.radii is None else self.radii[index]
        return Placed([each[index] for each in self.coordinates], radii, *(each[index] for each in self[2:]))

    @property
    def lost(self) -> np.ndarray:
        return np.asarray(self.missing | self.beyond)

    def on(self, grid: Grid, sample: str | None) -> tuple[np.ndarray, Location, np.ndarray]:
        """Return their sites and locations, and which lie within the grid's horizontal and time extent.

        One that is lost covers no point and lies outside, as near as can be told.
        """
        coordinates = self.coordinates
        lost = self.lost
        across = [n for n, axis in enumerate(grid.metric.axes) if not (axis.layer or (axis.upright and n))]
        within = ~self.untimely
        if lost.any():
            within &= np.isfinite([coordinates[number] for number in across]).all(axis=0)
            firsts = [values.flat[np.isfinite(values).argmax()] for values in grid.coordinates]
            coordinates = [np.where(np.isfinite(each), each, first) for each, first in zip(coordinates, firsts)]
        sites = grid.metric.sites(coordinates, self.radii)
        location = locate(grid, coordinates, sample)
        for dim in {dim for number in across for dim in grid.spans[number]}:
            within &= ~np.isnan(location.fraction[dim])
        if lost.any():
            sites[lost, :-2] = np.nan
            sites[lost, -2] = -1
            location.fraction[:, lost] = np.nan
        return sites, location, within


class Placer(NamedTuple):
    """Reads positions for one grid. It holds the grid's coordinates and nothing else of the state."""

    axes: tuple[Spatial, ...]
    layers: tuple[Layer, ...]
    verticals: tuple[Vertical | None, ...]
    """For each layer, what its labels measure if they are levels."""
    grid: Grid
    warn: Warnings

    @classmethod
    def of(cls, layout: Layout) -> "Placer":
        layers = tuple(layer.loaded() for layer in layout.layers)
        verticals = tuple(_vertical_of(layout, layer) for layer in layers)
        return cls(tuple(map(_detached, layout.frame.axes)), layers, verticals, layout.grid, layout.warn)

    def place(self, table: Table) -> Placed:
        coordinates = [_along(self, axis, table) for axis in self.axes]
        none = np.zeros(len(table), bool)
        layers = [
            layer_of(layer, _facing(self, layer, vertical, table), self.warn) if len(table) else np.empty(0)
            for layer, vertical in zip(self.layers, self.verticals)
        ]
        unknown = [~np.isfinite(each) for each in coordinates] + [each == MISSING for each in layers]
        beyond = [each == BEYOND for each in layers]
        untimely = [index < 0 for index, layer in zip(layers, self.layers) if layer.clock]
        coordinates += [np.where(each < 0, np.nan, each) for each in layers]
        marks = (np.logical_or.reduce([none, *each]) for each in (unknown, beyond, untimely))
        return Placed(coordinates, _radii(table, self.grid.metric.radius), *marks)


def place(layout: Layout, table: Table) -> Placed:
    """Return each row's position along the axes of a grid."""
    return Placer.of(layout).place(table)


def _detached(axis: Spatial) -> Spatial:
    """Return an axis that refers to no file, graph or dataset. It keeps its values only if positions depend on them."""
    bare = xr.Variable((), np.nan, axis.values.attrs)
    return replace(
        axis,
        values=axis.values.compute() if axis.mapped or axis.levels else bare,
        angle=axis.angle and replace(axis.angle, values=bare),
        levels=axis.levels and axis.levels._replace(values=bare, of_members=None),
        clock=axis.clock and (loaded(axis.clock[0]), axis.clock[1]),
    )


def _vertical_of(layout: Layout, layer: Layer) -> Vertical | None:
    if layer.labels.dtype.kind not in "iuf" or not layout.meaning.is_vertical(layer.name):
        return None
    return vertical_of(layout.ds, layer.name, layer.labels, layout.meaning.models)


def geographic(table: Table) -> list[np.ndarray] | None:
    """Return the latitudes and longitudes, if the table has them under their plain names."""
    columns = [table.find(*names) for names in PLAIN_NAMES.values()]
    return [_angle(table, str(column), kind) for column, kind in zip(columns, PLAIN_NAMES)] if all(columns) else None


def _along(placer: Placer, axis: Spatial, table: Table) -> np.ndarray:
    if axis.clock and len(table):
        clock, step = axis.clock
        column = time_column(table, clock) or table.require(axis.columns, f"for the time along {clock.dim!r}")
        return comparable(clock.labels, column, table)[1] / step
    if axis.mapped and (places := geographic(table)):
        return _projected(placer, axis, table, places)
    if axis.angle and axis.angle.rotated and not axis.mapped and len(table) and not table.find(*axis.columns):
        raise ValueError(
            f"{axis.name!r} is a rotated {axis.kind}, but ds has no grid mapping that says where the pole is: "
            f"keep that variable when you select from the file, or add true latitudes and longitudes"
        )
    wanted = (*axis.columns, *(PLAIN_NAMES.get(axis.kind, ("latitude and longitude",)) if axis.mapped else ()))
    surface = table.columns.get(SURFACE) if axis.kind == "vertical" else None
    if surface is not None and not table.find(*wanted) and not np.isnan(surface).any():
        return surface
    values = _given(placer, axis, table, table.require(wanted, f"for the position along {axis.name!r}"))
    values = values if surface is None else np.where(np.isnan(values), surface, values)
    if axis.log:
        table.refuse(values <= 0, axis.name, values, "a radius in scale heights needs a positive pressure")
    return np.ascontiguousarray(values)


def _given(placer: Placer, axis: Spatial, table: Table, column: str) -> np.ndarray:
    if axis.angle:
        is_open = column not in table.units and column.casefold() not in PLAIN_NAMES[axis.kind]
        values = _angle(table, column, axis.kind)
        if is_open and str(axis.angle.unit).startswith("rad") and len(values) and not (abs(values) > 6.284).any():
            raise ValueError(
                f"the column {column!r} declares no unit, and could be in degrees or, like ds, in radians: "
                f"name it {axis.kind!r} for degrees, or set table.attrs['units'] = {{{column!r}: 'radians'}}"
            )
        return values
    unit = axis.values.attrs.get("units")
    what = f"the column {column!r}"
    given = table.units.get(column)
    if (
        not given
        and axis.levels
        and axis.levels.vertical.measure == "length"
        and column.casefold() != axis.levels.name.casefold()
    ):
        given = "m"
        if convert(1.0, given, unit, what=what) != 1:
            placer.warn(
                f"{what} declares no unit, and is taken to be in metres, though {axis.levels.name!r} is in {unit}. "
                f"To say, set table.attrs['units'] = {{{column!r}: 'm'}}"
            )
    values = convert(table.numbers(column), given, unit, what=what)
    is_opposite = axis.levels and _is_opposite(placer, axis.levels.vertical, axis.values.values, table, column)
    return -values if is_opposite else values


def _angle(table: Table, column: str, kind: str) -> np.ndarray:
    values = in_degrees(table.numbers(column), table.units.get(column), f"the column {column!r}")
    if kind == "latitude":
        rule = "latitudes lie from -90 to 90. Are latitude and longitude swapped, or is it a fill value?"
        table.refuse(np.isfinite(values) & (np.abs(values) > 90), "the latitude", values, rule)
    return values


def _projected(placer: Placer, axis: Spatial, table: Table, places: list[np.ndarray]) -> np.ndarray:
    """Project latitudes and longitudes onto an axis. The table's own x and y serve only the rows that lack them."""
    assert axis.mapped
    projection, letter = axis.mapped
    placed = np.isfinite(places).all(axis=0)
    values = projection.forward(places[0], places[1], None if axis.angle else axis.values.attrs.get("units"))[
        "yx".index(letter)
    ]
    values = np.where(placed, np.where(np.isfinite(values), values, _OFF_THE_MAP), np.nan)
    points = axis.values.values
    if not axis.angle and (inside := (values >= np.nanmin(points)) & (values <= np.nanmax(points))).any():
        scale = projection.scale(*(float(each[inside][0]) for each in places)) if letter == "y" else 1
        if not 0.8 < scale < 1.25:
            placer.warn(
                f"distances are measured on the map {projection.name!r}, where they are {scale:.1f} times the true "
                f"ones: for true distances, give ds latitudes and longitudes in two dimensions"
            )
    column = table.find(*axis.columns)
    if column is None:
        return values
    own = _given(placer, axis, table, column)
    gaps = abs((own - values + 180) % 360 - 180) if axis.angle else abs(own - values)
    half_a_step = (np.nanmax(points) - np.nanmin(points)) / (2 * max(points.shape))
    if table.decide(f"{column} disagrees with {axis.name} on {points.shape}", _is_any, gaps > half_a_step):
        placer.warn(
            "the observations' own x and y disagree with their latitudes and longitudes, which are used instead. "
            "Drop the pair of columns that does not belong to this grid"
        )
        return values
    return np.where(placed, values, own)


def _is_any(marks: Summary) -> bool:
    return marks.total > 0


def _majority(signs: Summary) -> float:
    return float(np.sign(signs.total))


def _facing(placer: Placer, layer: Layer, vertical: Vertical | None, table: Table) -> Table:
    """Return the table with a vertical layer's column counting the way that the layer's labels do."""
    if vertical is None or not _is_opposite(placer, vertical, layer.labels.values, table, layer.column):
        return table
    return replace(table, columns=table.columns | {layer.column: -table.numbers(layer.column)})


def _is_opposite(placer: Placer, vertical: Vertical, levels: np.ndarray, table: Table, column: str) -> bool:
    """Tell whether a column counts up where the state counts down, or the reverse. In the sea, its sign can tell."""
    if vertical.measure == "pressure" or not len(table):
        return False
    declared = table.declared.get("positive", {}).get(column, "").lower()
    if declared and vertical.positive and (vertical.measure or (levels < 0).any() or (table.numbers(column) < 0).any()):
        return declared != vertical.positive
    if not (vertical.ocean and vertical.measure):
        return False
    theirs = table.decide(f"the sign of {column}", _majority, np.sign(table.numbers(column)))
    ours = np.sign(np.nansum(np.sign(levels)))
    if theirs * ours < 0 and (theirs > 0) != (direction(column, {}, np.ones(1)) == "down"):
        way = "down" if theirs > 0 else "up"
        placer.warn(
            f"the column {column!r} is taken to count {way} from the sea's surface, since most of it would lie in the "
            f"air otherwise. To say, set table.attrs['positive'] = {{{column!r}: {way!r}}}"
        )
    return bool(theirs * ours < 0)


def _radii(table: Table, radius: float) -> np.ndarray | None:
    column = table.find("radius")
    if column is None:
        return None
    radii = table.numbers(column)
    rule = f"a row's radius must be positive and at most the call's, {radius:g}, and in the same unit; or NaN for that"
    table.refuse((radii <= 0) | (radii > radius), "the radius", radii, rule)
    return np.where(np.isnan(radii), radius, radii)
