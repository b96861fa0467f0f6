"""Work out what the radius means for one variable: which coordinates it spans, and which columns give them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property

import numpy as np
import xarray as xr

from ..conventions.angles import PLAIN_NAMES
from ..conventions.dimensions import is_time, is_time_dim, named, staggered
from ..conventions.levels import Levels
from ..conventions.meaning import Meaning
from ..conventions.place import Angle, Place
from ..conventions.plane import cartesian, projected
from ..conventions.projection import Projection, projection_of
from ..geometry.metric import Ellipse
from ..observations.schema import LevelColumn, angle_column, angle_columns
from ..observations.table import Table
from ..observations.times import seconds, time_column
from ..units import convert
from .axes import Frame, Mapped, Spatial
from .levels import above_the_ground, counts_from, matching_column
from .radius import DURATIONS, HORIZONTAL, LOG, SPHERE, Cutoff, EllipseSizes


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
        if has_cells and not self._has_flat_cells():
            cutoffs = [Cutoff(HORIZONTAL, 1.0, "km")]
        if ellipse and not meaning.sphere:
            raise ValueError(
                "radius names 'east' and 'north', but ds has no latitude and longitude and no map projection: "
                "name its own axes, as in radius={'x': 600, 'y': 240}"
            )
        cutoffs = list(map(self._with_unit, cutoffs))
        self._frame = cache(self._find)

        self.horizontal = next((cutoff for cutoff in cutoffs if cutoff.name == HORIZONTAL), None)
        self.timed = next((cutoff for cutoff in cutoffs if meaning.clocks(cutoff.name)), None)
        self.others = [cutoff for cutoff in cutoffs if cutoff.name != HORIZONTAL and cutoff is not self.timed]
        for cutoff in self.others:
            if not meaning.has(cutoff.name):
                raise ValueError(
                    f"radius names {cutoff.name!r}, which is no dimension or coordinate of ds; "
                    f"use 'horizontal' or some of {list(dict.fromkeys((*self.ds.dims, *self.ds.coords)))}"
                )
        self.cutoffs = self._leading_first(cutoffs)

    def _with_unit(self, cutoff: Cutoff) -> Cutoff:
        """Give a bare infinity the unit that distances on the sphere, or between dates, need."""
        if cutoff.unit or not cutoff.is_endless:
            return cutoff
        if cutoff.name != HORIZONTAL:
            is_dated = any(not clock.is_numeric for clock in self.meaning.clocks(cutoff.name))
            return cutoff.assuming("h") if is_dated else cutoff
        letters = [letter for letter in "yx" if cartesian(self.ds, letter, list(self.ds.dims))]
        is_flat = letters and all(map(self.table.find, letters))
        return cutoff.assuming("km") if self.meaning.sphere and not is_flat else cutoff

    def _leading_first(self, cutoffs: list[Cutoff]) -> list[Cutoff]:
        """Put the entry first in whose unit distances are given.

        That is the first finite one. But if no horizontal entry is finite, it is the first of those.
        """
        finite = [each for each in cutoffs if not each.is_endless]
        if len(finite) == len(cutoffs):
            return cutoffs
        vertical = self._vertical()
        across = [each for each in cutoffs if each is not self.timed and each is not vertical]
        is_endless = all(each.is_endless for each in across)
        leading = (across or finite or cutoffs)[0] if is_endless else finite[0]
        return [leading, *(each for each in cutoffs if each is not leading)]

    def _has_flat_cells(self) -> bool:
        """Tell whether cells lie along the x and y of a plane or a map, and not along latitude and longitude."""
        if not self.meaning.sphere:
            return True
        dims = list(self.ds.dims)
        has_columns = all(map(self.table.find, "yx"))
        if self._is_map(self.meaning.sphere.projection):
            return bool(self._angles) or has_columns or not len(self.table)
        return has_columns and not self._angles and all(cartesian(self.ds, letter, dims) for letter in "yx")

    def _is_map(self, projection: Projection | None) -> bool:
        """Tell whether the state has the x and y of this projection."""
        if not projection or projection.kind != "projected":
            return False
        return all(projected(self.ds, letter, list(self.ds.dims)) for letter in "yx")

    @cached_property
    def spherical(self) -> bool:
        return bool(self.horizontal and self.horizontal.unit and self.meaning.sphere)

    def of(self, name: str | None, dims: tuple[Hashable, ...]) -> Frame | None:
        """Return the frame of a variable, or of a bare grid. Return None if `dims` hold no horizontal grid."""
        place = self.meaning.sphere.place(name, dims) if self.spherical else None
        values = self.ds.variables[name] if name else None
        return self._frame(dims, place, projection_of(self.ds, values))

    def _find(self, dims: tuple[Hashable, ...], place: Place | None, projection: Projection | None) -> Frame | None:
        vertical = self._vertical()
        found: list[Spatial | None] = []
        sphere = 0.0
        ellipse = None
        if self.horizontal and self.spherical:
            widest = max(self.ellipse.east, self.ellipse.north) if self.ellipse else self.horizontal.size
            found = self._sphere(self.horizontal, widest, place, projection)
            sphere = SPHERE[str(self.horizontal.unit)] * self.cutoffs[0].size / widest
            ellipse = self.ellipse and _factors(self.ellipse, self.horizontal.size)
        elif self.horizontal:
            found = self._plane(self.horizontal, dims, projection)
        found += [self._named(cutoff, dims) for cutoff in self.others if cutoff is not vertical]

        axes = [axis for axis in found if axis is not None]
        if len(axes) < len(found):
            return None
        axes = self._mapped(axes, dims, projection)

        if self.timed:
            has_time = any(clock.dim in dims for clock in self.meaning.clocks(self.timed.name))
            if not axes and not has_time:
                return None
            axes.append(self._time(self.timed, dims))

        if vertical:
            taken = {dim for axis in axes for dim in axis.span}
            axis = self._column(vertical, dims, taken, place)
            if axis is None:
                return None
            axes.append(axis)

        return Frame(
            axes=tuple(map(self._with_period, axes)),
            radius=self.cutoffs[0].size,
            sphere=sphere,
            place=place,
            has_horizontal=bool(self.horizontal),
            ellipse=ellipse,
            has_cells=self.has_cells,
            is_endless=self.cutoffs[0].is_endless,
        )

    def _sphere(
        self, cutoff: Cutoff, widest: float, place: Place | None, projection: Projection | None
    ) -> list[Spatial | None]:
        """Return the latitude and longitude axes, for a radius on the sphere that reaches as far as `widest`."""
        if cutoff.unit not in SPHERE:
            raise ValueError(f"radius has the unit {cutoff.unit!r}: use 'km', 'm' or 'deg', as in '300 km'")
        if place is None:
            return [None]

        axes: list[Spatial | None] = []
        for kind, angle, letter in zip(PLAIN_NAMES, place.angles, "yx"):
            columns = self._angle_names(kind, angle)
            reason = f"{kind}, {place.reason}"
            mapped = None
            if angle.rotated:
                reason = f"rotated {reason}"
                if projection and projection.kind == "rotated":
                    angles = angle_columns(self.table, loosely=not self.table.find(*columns))
                    mapped = Mapped(projection, letter, angles)
            axis = Spatial(
                name=angle.name,
                values=angle.values,
                span=self.meaning.span(angle.values) if place.is_separable else self.meaning.spans(place),
                cutoff=cutoff,
                radius=widest,
                columns=columns,
                reason=reason,
                kind=kind,
                angle=angle,
                mapped=mapped,
            )
            axes.append(axis)
        return axes

    def _angle_names(self, kind: str, angle: Angle) -> tuple[str, ...]:
        """Return the names under which the table may give a latitude or a longitude. A plain one is never rotated."""
        alike = [each.name for each in self.meaning.sphere.angles[kind] if each.rotated == angle.rotated]
        if angle.rotated:
            return tuple(name for name in (angle.name, *alike) if name.casefold() not in PLAIN_NAMES[kind])
        return self._or_found((*PLAIN_NAMES[kind], angle.name, *alike), kind)

    def _or_found(self, names: tuple[str, ...], kind: str) -> tuple[str, ...]:
        """Add the table's own name for its latitudes or longitudes, if it has none of these."""
        if self.table.find(*names):
            return names
        pair = angle_columns(self.table)
        found = dict(zip(PLAIN_NAMES, pair))[kind] if pair else angle_column(self.table, kind)
        return (*names, found) if found else names

    @cached_property
    def _angles(self) -> tuple[str, str] | None:
        """The columns of latitudes and longitudes for a map. Beside an x and a y, only their usual names will do."""
        has_x_and_y = all(map(self.table.find, "xy"))
        return angle_columns(self.table, loosely=not has_x_and_y)

    def _plane(self, cutoff: Cutoff, dims: Sequence[Hashable], projection: Projection | None) -> list[Spatial | None]:
        """Return the y and x axes, for a radius in the plane. An axis that `dims` lack is None."""
        ds = self.ds
        all_dims = list(ds.dims)
        is_map = self._is_map(projection)
        find = cartesian
        if is_map and (self._angles or not cartesian(ds, "x", all_dims)):
            find = projected

        letters = [letter for letter in "yx" if find(ds, letter, all_dims)]
        has_positions = letters and (not len(self.table) or all(map(self.table.find, letters)))
        is_projected = self.has_cells or (self._angles and self._is_only_a_map())
        if not has_positions and self.meaning.sphere and not is_projected:
            size = f"{cutoff.size:g}"
            raise ValueError(
                f"radius={size} has no unit, but the positions are latitude and longitude: "
                f"write radius='{size} km' or radius='{size} deg'"
            )
        if not letters:
            return [self._named(cutoff, dims, dim) for dim in self._fallback_dims()]

        axes: list[Spatial | None] = []
        for letter in letters:
            match = find(ds, letter, dims)
            if not match:
                return [None]
            name, values = match
            axes.append(self._flat(name, values, cutoff, (letter, name), reason=f"the plane's {letter}"))
        return axes

    def _is_only_a_map(self) -> bool:
        """Tell whether the state has no latitudes of its own, but only those that were computed from its map."""
        return all(angle.on_map for angle in self.meaning.sphere.angles["latitude"])

    def _mapped(self, axes: list[Spatial], dims: Sequence[Hashable], projection: Projection | None) -> list[Spatial]:
        """Mark the axes that are the x and y of a map, if the observations have latitudes and longitudes."""
        if self.spherical or not (projection and projection.kind == "projected" and self._angles):
            return axes

        by_name = {}
        for letter in "yx":
            match = projected(self.ds, letter, dims)
            if match:
                by_name[match[0]] = Mapped(projection, letter, self._angles)
        reason = f"projected from latitude and longitude, by {projection.name}"
        return [
            replace(axis, mapped=by_name[axis.name], reason=reason) if axis.name in by_name else axis for axis in axes
        ]

    def _fallback_dims(self) -> Sequence[str]:
        """Choose the dimensions that a bare radius spans, in a state that has no x, y, latitude or longitude."""
        dims = [str(dim) for dim in self.ds.dims if dim not in self.meaning.members]

        gridded = [dim for dim in self.table.dims if dim in dims][-2:]
        for values in self.ds.variables.values():
            if gridded and (set(gridded) < set(values.dims) or values.dims == tuple(gridded)):
                return gridded

        listed = [dim for dim in dims if self.table.find(dim)]
        if not any(set(listed) <= set(values.dims) for values in self.ds.data_vars.values()):
            # The others number a parameter, such as a bias for each channel.
            listed = [dim for dim in listed if dim in self._largest.dims] or listed
        if len(listed) in (1, 2) and not any(is_time(named(self.ds, dim)) for dim in listed):
            return listed

        if self.horizontal and self.horizontal.is_endless:  # any dimensions will do, since no distance matters
            spanned = [dim for dim in listed if not is_time(named(self.ds, dim))][-3:] or self._largest_dims()
            if spanned:
                return spanned

        if self.has_cells:
            raise ValueError(
                f"radius='cell' needs x and y, latitude and longitude, or one or two dimensions that the observations "
                f"have columns for: rename the horizontal ones of {list(self.ds.dims)} to x and y"
            )
        example = {str(dim): 5 for dim in list(self.ds.dims)[-2:]}
        raise ValueError(
            f"ds has no x and y and no latitude and longitude, so radius must name its dimensions, "
            f"as in radius={example}. The dimensions are {list(self.ds.dims)}"
        )

    @cached_property
    def _largest(self) -> xr.Variable | xr.Dataset:
        """The largest variable, preferably with members, or a bare grid itself."""
        variables = [self.ds.variables[name] for name in self.ds.data_vars]
        return max(variables, key=lambda each: (self.meaning.member in each.dims, each.size), default=self.ds)

    def _largest_dims(self) -> list[str]:
        """Return the last two dimensions of the largest variable, apart from its members and its times."""
        dims = list(map(str, self._largest.dims))
        return [dim for dim in dims if dim not in self.meaning.members and not is_time_dim(self.ds, dim)][-2:]

    def _named(self, cutoff: Cutoff, dims: Sequence[Hashable], name: str | None = None) -> Spatial | None:
        """Return the axis that an entry of the radius names, or None if it does not lie along `dims`.

        Pass `name` for a dimension that a bare radius spans.
        """
        name = name or cutoff.name
        values = named(self.ds, name)
        if cutoff.is_endless and name in self.ds.dims and values.dtype.kind in "OSUT" and not self.table.find(name):
            values = xr.Variable(name, np.arange(values.size))  # its labels are only names
        if values.ndim == 1:
            values = staggered(self.ds, values, dims)
        if not set(values.dims) <= set(dims):
            return None

        axis = self._flat(name, values, cutoff, (name,), reason="named by the radius")
        is_only_axis = values.ndim == 1 and len(self.others) == 1 and not self.horizontal
        if is_only_axis and self.meaning.is_vertical(name):
            levels = self.meaning.levels(name, dims, None)
            return replace(axis, levels=levels, columns=self._level_names(levels))
        return axis

    def _flat(
        self, name: str, values: xr.Variable, cutoff: Cutoff, columns: tuple[str, ...], reason: str, own: str = ""
    ) -> Spatial:
        """Return a straight axis along these values. Pass `own` if `ds` has another name for them than `name`."""
        if values.dtype.kind not in "iuf":
            raise TypeError(f"radius spans {name!r}, which holds {values.dtype}: give it numeric coordinates")

        kind = next((kind for kind, names in PLAIN_NAMES.items() if name.casefold() in names), None)
        if kind:
            columns = self._or_found(columns + PLAIN_NAMES[kind], kind)
        return Spatial(
            name=name,
            values=values,
            span=self.meaning.span(values),
            cutoff=cutoff,
            radius=_in_own_unit(cutoff, own or name, values.attrs.get("units"), is_angle=bool(kind)),
            columns=columns,
            reason=reason,
            log=cutoff.unit == LOG,
            period=360.0 if kind == "longitude" else math.inf,
        )

    def _time(self, cutoff: Cutoff, dims: Sequence[Hashable]) -> Spatial:
        """Return the time axis. A variable that has no time can be sampled along it, but not changed."""
        clock = max(self.meaning.clocks(cutoff.name), key=lambda each: each.dim in dims)
        if clock.is_numeric:
            unit = str(clock.labels.attrs.get("units", "")).partition(" since ")[0]
            step = 1.0
            radius = _in_own_unit(cutoff, clock.name, unit, is_angle=False)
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

    def _vertical(self) -> Cutoff | None:
        """Return the radius's vertical entry, if it has one. It is the only entry that a surface variable may lack."""
        if self.horizontal:
            return self.others[0] if self.others else None

        derived = [each for each in self.others if not self.meaning.is_own(each.name)]
        if derived:
            return derived[0]

        upright = [each for each in self.others if self.meaning.is_vertical(each.name)]
        if len(upright) == 1 and len(self.others) > 1:
            return upright[0]

        third = [each for each in self.others if each.name.casefold() not in ("x", "y")]
        return third[0] if len(third) == 1 and len(self.others) == 3 else None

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
        axis = self._flat(cutoff.name, levels.values, cutoff, columns, levels.vertical.described, own=levels.name)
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


def _in_own_unit(cutoff: Cutoff, name: str, unit: str | None, is_angle: bool) -> float:
    """Convert the cut-off to the unit of the coordinate that it spans."""
    if is_angle and cutoff.unit in ("km", "m"):
        raise ValueError(
            f"radius along {name!r} is in {cutoff.unit}, which needs latitude and longitude together: write "
            f"radius='{cutoff}'. A single row or column must keep both, as ds.isel(lat=[0]) does"
        )
    if cutoff.unit in (None, LOG) or (is_angle and cutoff.unit == "deg" and not unit):
        return cutoff.size
    if not unit:
        no_sphere = " and ds has no latitude and longitude" if cutoff.name == HORIZONTAL else ""
        raise ValueError(
            f"radius is in {cutoff.unit}, but {name!r} declares no unit{no_sphere}: "
            f"give the radius as a bare number, or set ds[{name!r}].attrs['units']"
        )
    return float(convert(cutoff.size, cutoff.unit, unit, what=f"the radius along {name!r}", difference=True))
