"""Work out what the radius means for one variable: which coordinates it spans, and which columns give them."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time_dim, named, staggered
from ..conventions.levels import Levels
from ..conventions.meaning import Meaning
from ..conventions.place import Place
from ..conventions.projection import Projection, projection_of
from ..geometry.metric import Ellipse
from ..observations.schema import LevelColumn
from ..observations.table import Table
from ..observations.times import seconds, time_column
from .axes import Frame, Spatial
from .entries import Entries
from .horizontal import Horizontal, flat_axis, in_own_unit
from .levels import above_the_ground, counts_from, matching_column
from .radius import DURATIONS, HORIZONTAL, SPHERE, Cutoff, EllipseSizes


class Frames:
    """Finds the frame of each variable of a state. `candidates` are the table's columns that may hold levels."""

    def __init__(
        self,
        meaning: Meaning,
        cutoffs: Sequence[Cutoff],
        periodic: Mapping[str, float],
        table: Table,
        candidates: Sequence[LevelColumn],
        ellipse: EllipseSizes | None = None,
        has_cells: bool = False,
    ) -> None:
        self.meaning = meaning
        self.ds = meaning.ds
        self.periodic = periodic
        self.table = table
        self.candidates = candidates
        self.ellipse = ellipse
        self.has_cells = has_cells
        self.across = Horizontal(meaning, table, has_cells)
        if has_cells and not self.across.has_flat_cells():
            cutoffs = [Cutoff(HORIZONTAL, 1.0, "km")]
        if ellipse and not meaning.sphere:
            raise ValueError(
                "radius names 'east' and 'north', but ds has no latitude and longitude and no map projection: "
                "name its own axes, as in radius={'x': 600, 'y': 240}"
            )
        self.entries = Entries.of(meaning, table, cutoffs)
        self._frame = cache(self._find)

    @cached_property
    def spherical(self) -> bool:
        horizontal = self.entries.horizontal
        return bool(horizontal and horizontal.unit and self.meaning.sphere)

    def of(self, name: str | None, dims: tuple[Hashable, ...]) -> Frame | None:
        """Return the frame of a variable, or of a bare grid. Return None if `dims` hold no horizontal grid."""
        place = self.meaning.sphere.place(name, dims) if self.spherical else None
        values = self.ds.variables[name] if name else None
        return self._frame(dims, place, projection_of(self.ds, values))

    def _find(self, dims: tuple[Hashable, ...], place: Place | None, projection: Projection | None) -> Frame | None:
        cutoffs, horizontal, timed, vertical, named_entries = self.entries
        found: list[Spatial | None] = []
        sphere = 0.0
        ellipse = None
        if horizontal and self.spherical:
            widest = max(self.ellipse.east, self.ellipse.north) if self.ellipse else horizontal.size
            found = self.across.on_sphere(horizontal, widest, place, projection)
            sphere = SPHERE[str(horizontal.unit)] * cutoffs[0].size / widest
            ellipse = self.ellipse and _factors(self.ellipse, horizontal.size)
        elif horizontal:
            found = self.across.on_plane(horizontal, dims, projection)
            found = found or [self._named(horizontal, dims, dim) for dim in self.across.fallback_dims(horizontal)]
        found += [self._named(cutoff, dims) for cutoff in named_entries]

        axes = [axis for axis in found if axis is not None]
        if len(axes) < len(found):
            return None
        if not self.spherical:
            axes = self.across.mapped(axes, dims, projection)

        if timed:
            has_time = any(clock.dim in dims for clock in self.meaning.clocks(timed.name))
            if not axes and not has_time:
                return None
            axes.append(self._time(timed, dims))

        if vertical:
            taken = {dim for axis in axes for dim in axis.span}
            axis = self._column(vertical, dims, taken, place)
            if axis is None:
                return None
            axes.append(axis)

        return Frame(
            axes=tuple(map(self._with_period, axes)),
            radius=cutoffs[0].size,
            sphere=sphere,
            place=place,
            has_horizontal=bool(horizontal),
            ellipse=ellipse,
            has_cells=self.has_cells,
            is_endless=cutoffs[0].is_endless,
        )

    def _named(self, cutoff: Cutoff, dims: Sequence[Hashable], name: str | None = None) -> Spatial | None:
        """Return the axis that an entry of the radius names, or None if it does not lie along `dims`.

        Pass `name` for a dimension that a bare radius spans.
        """
        spans_a_column = cutoff.is_endless and set(self.ds.dims) - set(self.meaning.members) == {name}
        name = name or cutoff.name
        values = named(self.ds, name)
        if cutoff.is_endless and name in self.ds.dims and values.dtype.kind in "OSUT" and not self.table.find(name):
            values = xr.Variable(name, np.arange(values.size))  # its labels are only names
        if values.ndim == 1:
            values = staggered(self.ds, values, dims)
        if not set(values.dims) <= set(dims):
            return None

        axis = flat_axis(self.meaning, self.table, name, values, cutoff, (name,), reason="named by the radius")
        is_only_entry = self.entries.named == [cutoff] and not (self.entries.horizontal or self.entries.vertical)
        if (is_only_entry or spans_a_column) and values.ndim == 1 and self.meaning.is_vertical(name):
            levels = self.meaning.levels(name, dims, None)
            return replace(axis, levels=levels, columns=self._level_names(levels))
        return axis

    def _time(self, cutoff: Cutoff, dims: Sequence[Hashable]) -> Spatial:
        """Return the time axis. A variable that has no time can be sampled along it, but not changed."""
        clock = max(self.meaning.clocks(cutoff.name), key=lambda each: each.dim in dims)
        if clock.is_numeric:
            unit = str(clock.labels.attrs.get("units", "")).partition(" since ")[0]
            step = 1.0
            radius = in_own_unit(cutoff, clock.name, unit, is_angle=False)
        elif cutoff.unit in DURATIONS:
            step = DURATIONS[cutoff.unit]
            radius = cutoff.size
        else:
            raise ValueError(f"radius along {cutoff.name!r} must be a duration, such as '3 h', '30 min' or '2 days'")

        found = time_column(self.table, clock)
        columns = (cutoff.name, clock.dim, "time")
        return Spatial(
            name=cutoff.name,
            values=xr.Variable(clock.dim, seconds(clock) / step),
            span=(clock.dim,),
            cutoff=cutoff,
            radius=radius,
            columns=(found, *columns) if found else columns,
            reason=f"time, from {clock.name}",
            kind="time",
            clock=(clock, step),
        )

    def _column(self, cutoff: Cutoff, dims: Sequence[Hashable], taken: set[str], place: Place | None) -> Spatial | None:
        """Return the vertical axis, or None if its coordinate varies along a dimension that `dims` lack.

        `taken` are the dimensions of the other axes.
        """
        ds = self.ds
        levels = self.meaning.levels(cutoff.name, dims, place)

        # Of the dimensions that remain, the vertical is the one that is no time, no layer and not of length 1.
        span = [str(dim) for dim in levels.values.dims if dim not in taken]
        span = [dim for dim in span if not is_time_dim(ds, dim)] or span
        span = [dim for dim in span if not self.meaning.is_layer(dim)] or span
        span = [dim for dim in span if ds.sizes[dim] > 1] or span
        others = set(levels.values.dims) - set(span[-1:])
        if any(dim not in dims and ds.sizes[dim] > 1 for dim in others):
            return None

        columns = self._level_names(levels)
        axis = flat_axis(
            self.meaning,
            self.table,
            cutoff.name,
            levels.values,
            cutoff,
            columns,
            levels.vertical.described,
            own=levels.name,
        )
        if not span:
            raise ValueError(
                f"radius names {cutoff.name!r}, which has no vertical dimension: name the coordinate of the levels, "
                f"or for terrain use optimal_interpolation's elevation_scale="
            )
        return replace(axis, span=(span[-1],), kind="vertical", levels=levels)

    def _level_names(self, levels: Levels) -> tuple[str, ...]:
        """Return the names under which the table may give a vertical coordinate, with its own if it has another."""
        if self.table.find(*levels.columns):
            return levels.columns
        found = matching_column(self.candidates, levels.columns[0], levels.values, levels.vertical)
        is_above_the_sea = "altitude" in levels.columns and not levels.vertical.ocean
        if found and is_above_the_sea and counts_from(self.table, found) == "ground":
            raise above_the_ground(found, levels.name)
        return (*levels.columns, found) if found else levels.columns

    def _with_period(self, axis: Spatial) -> Spatial:
        """Return the axis with the period that the user gave for it, if any."""
        periods = [self.periodic[name] for name in (*axis.columns, *axis.span) if name in self.periodic]
        if not periods or axis.kind in ("latitude", "longitude") or not axis.values.size:
            return axis

        points = axis.values.values
        period = float(periods[0])
        extent = float(np.nanmax(points)) - float(np.nanmin(points))
        if extent > period * (1 + 1e-6):
            raise ValueError(
                f"periodic gives {axis.name!r} the period {period:g}, but its points span {extent:g}: "
                f"give the period in the unit of the coordinate, not as a number of points"
            )
        return replace(axis, period=period)


def _factors(sizes: EllipseSizes, first: float) -> Ellipse:
    """Return the factors that turn an ellipse into the circle of its longer axis. `first` is the unit of distance."""
    widest = max(sizes.east, sizes.north)
    east = widest / sizes.east
    north = widest / sizes.north
    if sizes.has_round_distance:
        return Ellipse(east, north, widest / first, widest / first)
    return Ellipse(east, north, east, north)
