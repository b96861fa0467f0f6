"""Read each observation's position from its table, in the units of the grid."""

import math
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..conventions.angles import PLAIN_NAMES
from ..conventions.place import OnMap
from ..functions.arguments import Fields
from ..geometry.grid import Grid
from ..geometry.locate import Location, locate
from ..geometry.metric import ENDLESS
from ..observations.polls import Summary
from ..observations.schema import angle_unit, degrees
from ..observations.table import CONVERTED, Table
from ..observations.times import comparable, loaded
from ..units import convert
from .account import Account
from .axes import Mapped, Spatial
from .cells import Cells, cells_of
from .layers import BEYOND, MISSING, Layer, layer_of
from .layout import Layout
from .levels import converted_levels, read_levels
from .openings import excused, refuse_unplaced_columns, whole_columns
from .row_radii import RowRadii

_OFF_THE_MAP = 1e12
_TURN = 6.284
"""Just over a whole turn, in radians."""
OUTSIDE_LAYERS = "outside the layers"
SURFACE = "_surface"
"""A column with the vertical position of rows that give none, in the state's own terms."""


@dataclass(frozen=True)
class Placed:
    """Observations along each axis of one grid, and those that have no place on it."""

    coordinates: list[np.ndarray]
    radii: np.ndarray | None
    missing: np.ndarray
    """Those that lack a coordinate which they need. Along an open axis, others may have NaN too."""
    beyond: np.ndarray
    """Those that lie in no layer."""
    untimely: np.ndarray
    """Those that are lost to a layer of time."""
    cutoffs: dict[int, np.ndarray] = field(default_factory=dict)
    """Their own cut-offs, by the number of the axis."""
    between: dict[int, np.ndarray] = field(default_factory=dict)
    """For each axis of layers that are true levels, their `InLayers.between`."""

    def as_columns(self) -> Fields:
        columns = {"missing": self.missing, "beyond": self.beyond, "untimely": self.untimely}
        if self.radii is not None:
            columns["radii"] = self.radii
        numbered = {"axis": dict(enumerate(self.coordinates)), "cutoff": self.cutoffs, "between": self.between}
        for kind, arrays in numbered.items():
            columns |= {f"{kind} {number}": values for number, values in arrays.items()}
        return columns

    @classmethod
    def from_columns(cls, columns: Fields) -> "Placed":
        def numbered(kind: str) -> dict[int, np.ndarray]:
            return {int(name.split()[1]): values for name, values in columns.items() if name.startswith(f"{kind} ")}

        return cls(
            coordinates=list(numbered("axis").values()),
            radii=columns.get("radii"),
            missing=columns["missing"],
            beyond=columns["beyond"],
            untimely=columns["untimely"],
            cutoffs=numbered("cutoff"),
            between=numbered("between"),
        )

    def take(self, index: np.ndarray | slice) -> "Placed":
        return Placed.from_columns({name: values[index] for name, values in self.as_columns().items()})

    @property
    def lost(self) -> np.ndarray:
        return np.asarray(self.missing | self.beyond)

    def on(self, grid: Grid, sample: str | None) -> tuple[np.ndarray, Location, np.ndarray]:
        """Return their sites and locations, and which lie within the grid's horizontal and time extent.

        One that is lost covers no point and lies outside, as near as can be told. One that needs no position along an
        axis, and has none, lies at the start of that axis's dimensions, with the fraction NaN.
        """
        lost = self.lost
        across = [number for number, axis in enumerate(grid.metric.axes) if not axis.layer]
        if len(across) > 1 and grid.metric.axes[across[-1]].upright:
            across.pop()

        within = ~self.untimely
        coordinates = self.coordinates
        unplaced = self._unplaced(grid)
        if lost.any():
            within &= ~lost | np.isfinite([coordinates[number] for number in across]).all(axis=0)
        if lost.any() or unplaced:
            coordinates = list(map(_filled, coordinates, grid.coordinates))

        sites = grid.metric.sites(coordinates, self.radii, self.cutoffs)
        location = locate(grid, coordinates, sample)
        for dim in {dim for number in across for dim in grid.spans[number]}:
            within &= ~np.isnan(location.fraction[dim])
        if sample != "nearest":
            location = self._between_levels(grid, location)

        for number, rows in unplaced.items():
            grid.metric.unplace(sites, number, rows)
            for dim in grid.spans[number]:
                location.lower[dim, rows] = 0
                location.upper[dim, rows] = 0
                location.fraction[dim, rows] = np.nan
            if number in across:
                within[rows] = ~self.untimely[rows]
        if lost.any():
            sites[lost, :-2] = np.nan
            sites[lost, -2] = -1
            location.fraction[:, lost] = np.nan
        return sites, location, within

    def _unplaced(self, grid: Grid) -> dict[int, np.ndarray]:
        """Return, by the number of an open axis, the rows that are not lost and yet have no position along it."""
        found = {}
        for number, axis in enumerate(grid.metric.axes):
            if axis.is_open:
                found[number] = np.flatnonzero(~np.isfinite(self.coordinates[number]) & ~self.lost)
        return {number: rows for number, rows in found.items() if len(rows)}

    def in_cells(
        self, grid: Grid, cells: Cells, sample: str | None, is_sampled: bool
    ) -> tuple[np.ndarray, Location, np.ndarray]:
        """Do as `on` does, where each row covers only the cell that holds it."""
        lost = self.lost
        coordinates = self.coordinates
        if lost.any():
            coordinates = list(map(_filled, coordinates, grid.coordinates))
        index, is_held = cells.holding(grid.plain, coordinates)
        within = is_held & ~self.untimely & ~self.missing

        if is_sampled and sample != "nearest":
            location = locate(grid.plain, coordinates, sample)
            # In the outer half of an outermost cell there is nothing to interpolate from, so its own value holds.
            at_the_rim = np.isnan(location.fraction)
            np.copyto(location.lower, index, where=at_the_rim)
            np.copyto(location.upper, index, where=at_the_rim)
            np.copyto(location.fraction, 0.0, where=at_the_rim)
            location = self._between_levels(grid, location)
        else:
            location = Location(index, index, np.zeros(index.shape))

        sites = grid.metric.sites([*coordinates, *index])
        outside = np.flatnonzero(lost | ~is_held)
        sites[outside, :-2] = np.nan
        sites[outside, -2] = -1
        location.fraction[:, outside] = np.nan
        return sites, location, within

    def _between_levels(self, grid: Grid, location: Location) -> Location:
        """Move each row from its layer to its own vertical position. That is where it is sampled, not where it acts."""
        for number, between in self.between.items():
            other, share = between.T
            if not share.any():
                continue
            (dim,) = grid.spans[number]
            location.upper[dim] = other
            location.fraction[dim] = share
            if location.vertical is None:
                location = replace(location, vertical=dim)
        return location


def _filled(values: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Put the rows that lack a coordinate at the grid's first point."""
    first = points.flat[np.isfinite(points).argmax()]
    return np.where(np.isfinite(values), values, first)


class Placer(NamedTuple):
    """Reads positions for one grid. It holds the grid's coordinates and nothing else of the state."""

    axes: tuple[Spatial, ...]
    layers: tuple[Layer, ...]
    grid: Grid
    account: Account
    row_radii: RowRadii
    cells: Cells | None

    @classmethod
    def of(cls, layout: Layout) -> "Placer":
        axes = tuple(map(_detached, layout.frame.axes))
        layers = tuple(layer.loaded() for layer in layout.layers)
        cells = cells_of(layout) if layout.frame.has_cells else None
        return cls(axes, layers, layout.grid, layout.account, layout.row_radii, cells)

    def place(self, table: Table) -> Placed:
        """Return the rows' positions. Raise if the table has times or levels that the grid would blend."""
        radii, cutoffs = self.row_radii.read(table)
        coordinates = []
        missing = np.zeros(len(table), bool)
        for number, axis in enumerate(self.axes):
            may_lack = np.zeros(len(table), bool)
            if self.grid.metric.axes[number].is_open:
                may_lack = excused(table, axis, self._reach(number, radii, cutoffs))
            coordinates.append(_along(axis, table, may_lack))
            lacks = ~np.isfinite(coordinates[-1]) & ~may_lack
            if axis.levels:
                refuse_unplaced_columns(table, axis.name, lacks)
            missing |= lacks

        beyond = np.zeros(len(table), bool)
        untimely = np.zeros(len(table), bool)
        between = {}
        for layer in self.layers:
            found = layer_of(layer, table)
            lacks = found.index == MISSING
            if self.grid.metric.axes[len(coordinates)].is_open:
                lacks &= ~whole_columns(table)
            elif layer.vertical:
                refuse_unplaced_columns(table, layer.name, lacks)
            missing |= lacks
            beyond |= found.index == BEYOND
            if layer.clock:
                untimely |= found.index < 0
            if found.between is not None:
                between[len(coordinates)] = found.between
            coordinates.append(np.where(found.index < 0, np.nan, found.index))

        self.account.check(table, coordinates, missing | beyond)
        return Placed(coordinates, radii, missing, beyond, untimely, cutoffs, between)

    def _reach(self, number: int, radii: np.ndarray | None, cutoffs: dict[int, np.ndarray]) -> np.ndarray | float:
        """Return how far the rows reach along an axis, as far as is needed to tell whether that is infinite."""
        axis = self.axes[number]
        if number in cutoffs:
            return cutoffs[number]
        if not axis.cutoff.is_endless:
            return axis.radius
        if radii is not None and axis.is_horizontal and self.grid.metric.radius == ENDLESS:
            return np.where(radii == ENDLESS, math.inf, radii)
        return math.inf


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


def _along(axis: Spatial, table: Table, may_lack: np.ndarray) -> np.ndarray:
    """Return the rows' positions along one axis. If all rows `may_lack` them, the table needs no column."""
    if not len(table):
        return np.empty(0)
    is_mapped = axis.mapped and axis.mapped.angles
    on_map = axis.angle and axis.angle.on_map
    is_on_map = on_map and table.find(*on_map.y_columns) and table.find(*on_map.x_columns)
    has_column = axis.column_in(table) is not None
    if may_lack.all() and not (has_column or is_mapped or is_on_map):
        return np.full(len(table), np.nan)

    if axis.clock:
        clock, step = axis.clock
        column = table.require(axis.columns, f"for the time along {clock.dim!r}")
        return comparable(clock.labels, column, table)[1] / step
    if axis.mapped and is_mapped:
        return _projected(axis, axis.mapped, table)
    if on_map and is_on_map and not has_column:
        latitudes, longitudes = _unprojected(on_map, table)
        return latitudes if axis.kind == "latitude" else longitudes

    implied = _implied_levels(axis, table)
    if implied is not None and not has_column:
        is_settled = ~np.isnan(implied) | may_lack | whole_columns(table)
        if is_settled.all() or CONVERTED in table.columns:
            return implied

    values = _given(axis, table, _required_column(axis, table))
    if implied is not None:
        values = np.where(np.isnan(values), implied, values)
    if axis.log:
        table.refuse(values <= 0, axis.name, values, "a radius in scale heights needs a positive pressure")
    return np.ascontiguousarray(values)


def _implied_levels(axis: Spatial, table: Table) -> np.ndarray | None:
    """Return, for a vertical axis, where the rows lie that its own column does not place."""
    if not axis.levels:
        return None
    implied = converted_levels(table, axis.values)
    if axis.kind == "vertical" and SURFACE in table.columns:
        implied = np.where(np.isnan(implied) & ~whole_columns(table), table.columns[SURFACE], implied)
    return implied


def _unprojected(on_map: OnMap, table: Table) -> tuple[np.ndarray, np.ndarray]:
    """Return the latitudes and longitudes of rows that give the y and x of the state's map."""
    given = []
    for names in (on_map.y_columns, on_map.x_columns):
        column = table.require(names, "for the position on the map")
        given.append(
            convert(table.numbers(column), table.units.get(column), on_map.unit, what=f"the column {column!r}")
        )
    return on_map.positions(*given)


def _required_column(axis: Spatial, table: Table) -> str:
    if axis.angle and axis.angle.rotated and not axis.mapped and not axis.column_in(table):
        raise ValueError(
            f"{axis.name!r} is a rotated {axis.kind}, but ds has no grid mapping that says where the pole is: "
            f"keep that variable when you select from the file, or add true latitudes and longitudes"
        )
    names = axis.columns
    if axis.mapped and not axis.column_in(table):
        names += ("latitude and longitude",)
    purpose = f"for the position along {axis.name!r}"
    if axis.kind == "vertical":
        purpose += ", which only the rows of md.Operator(function, column=True) can do without"
    return table.require(names, purpose)


def _given(axis: Spatial, table: Table, column: str) -> np.ndarray:
    """Return a column in the unit and the direction of its axis."""
    if axis.levels:
        return read_levels(table, column, axis.levels.name, axis.values, axis.levels.vertical)
    if not axis.angle:
        what = f"the column {column!r}"
        return convert(table.numbers(column), table.units.get(column), axis.values.attrs.get("units"), what=what)

    values = degrees(table, column, axis.kind)
    is_like_the_states = column.casefold() == axis.name.casefold() and column.casefold() not in PLAIN_NAMES[axis.kind]
    if is_like_the_states and not angle_unit(table, column) and str(axis.angle.unit).startswith("rad"):
        table.demand(f"{column} is in degrees", partial(_could_be_radians, column, axis.kind), values)
    return values


def _could_be_radians(column: str, kind: str, values: Summary) -> str | None:
    if not values.size or max(-values.least, values.most) > _TURN:
        return None
    return (
        f"the column {column!r} declares no unit, and could be in degrees or, like ds, in radians: "
        f"name it {kind!r} for degrees, or set table.attrs['units'] = {{{column!r}: 'radians'}}"
    )


def _projected(axis: Spatial, mapped: Mapped, table: Table) -> np.ndarray:
    """Project latitudes and longitudes onto an axis.

    The table's own x and y serve only the rows that lack them, and only if they agree with them in the other rows.
    Otherwise they belong to another map, such as a radar's or a satellite product's.
    """
    assert mapped.angles
    latitudes, longitudes = (degrees(table, column, kind) for column, kind in zip(mapped.angles, PLAIN_NAMES))
    unit = None if axis.angle else axis.values.attrs.get("units")
    values = mapped.projection.forward(latitudes, longitudes, unit)["yx".index(mapped.letter)]
    is_placed = np.isfinite(latitudes) & np.isfinite(longitudes)
    values = np.where(np.isfinite(values), values, _OFF_THE_MAP)
    values = np.where(is_placed, values, np.nan)

    column = axis.column_in(table)
    if column is None:
        return values
    try:
        own = _given(axis, table, column)
    except ValueError:  # its unit is not one of this map, as a scan angle's is not
        return values

    gaps = abs((own - values + 180) % 360 - 180) if axis.angle else abs(own - values)
    points = axis.values.values
    half_a_step = (np.nanmax(points) - np.nanmin(points)) / (2 * max(points.shape))
    question = f"{column} along {axis.name} on {points.shape}"
    placed_own = np.where(is_placed, own, np.nan)
    table.demand(f"{question} is a position", partial(_only_a_site, column, half_a_step), values, placed_own)
    if table.decide(f"{question} disagrees", _is_any, gaps > half_a_step):
        return values
    return np.where(is_placed, values, own)


def _only_a_site(column: str, half_a_step: float, projected: Summary, own: Summary) -> str | None:
    """Object if the latitudes and longitudes are those of one instrument, while x or y tell the rows apart."""
    if not (projected.least == projected.most and own.most - own.least > 2 * half_a_step):
        return None
    return (
        f"every row has the same latitude and longitude, but the column {column!r} varies, so they disagree: "
        f"drop the pair of columns that is not the rows' position on this grid"
    )


def _is_any(marks: Summary) -> bool:
    return marks.total > 0
