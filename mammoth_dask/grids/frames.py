"""Work out what the radius means for one variable: which coordinates it spans, and how far along each."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np
import xarray as xr

from ..conventions.angles import PLAIN_NAMES
from ..conventions.clock import Clock
from ..conventions.dimensions import is_time, is_time_dim, named, staggered
from ..conventions.meaning import Levels, Meaning
from ..conventions.plane import cartesian, projected
from ..conventions.projection import Projection, projection_of
from ..conventions.sphere import Angle, Place
from ..observations.table import Table
from ..observations.times import seconds
from ..units import convert
from .radius import DURATIONS, HORIZONTAL, LOG, SPHERE, Cutoff


@dataclass(frozen=True)
class Spatial:
    """A coordinate that the radius spans. `span` is the dimensions that it is laid along."""

    name: str
    values: xr.Variable
    span: tuple[str, ...]
    radius: float
    columns: tuple[str, ...]
    """The names under which observations may give it."""
    reason: str
    """Why this coordinate was chosen, in words for the plan."""
    kind: str = "flat"  # or latitude, longitude, time, vertical
    log: bool = False
    period: float = math.inf
    angle: Angle | None = None
    levels: Levels | None = None
    mapped: tuple[Projection, str] | None = None
    """The projection that gives it from a latitude and a longitude, and whether it is "x" or "y"."""
    clock: tuple[Clock, float] | None = None
    """For time: the clock, and how many of its seconds or numbers make one of the `values`."""


@dataclass(frozen=True)
class Frame:
    """All the coordinates that the radius spans for one variable. Time, and then the vertical, come last."""

    axes: tuple[Spatial, ...]
    radius: float
    """The first entry of the radius. Distances are given in its unit."""
    sphere: float
    """The Earth's radius in that unit, or 0 in the plane."""
    place: Place | None
    has_horizontal: bool
    """Whether the radius has one horizontal entry, rather than an entry for each dimension."""

    @property
    def signature(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return tuple((axis.name, axis.span) for axis in self.axes)


class Frames:
    """Finds the frame of each variable of a state."""

    def __init__(
        self, meaning: Meaning, cutoffs: Sequence[Cutoff], periodic: Mapping[str, float], table: Table
    ) -> None:
        self.meaning = meaning
        self.ds = meaning.ds
        self.periodic = periodic
        self.table = table
        self.cutoffs = cutoffs
        self.horizontal = next((cutoff for cutoff in cutoffs if cutoff.name == HORIZONTAL), None)
        self.timed = next((cutoff for cutoff in cutoffs if meaning.clocks(cutoff.name)), None)
        self.others = [cutoff for cutoff in cutoffs if cutoff.name != HORIZONTAL and cutoff is not self.timed]
        for name, *_ in self.others:
            if not meaning.has(name):
                raise ValueError(
                    f"radius names {name!r}, which is no dimension or coordinate of ds; "
                    f"use 'horizontal' or some of {list(dict.fromkeys((*self.ds.dims, *self.ds.coords)))}"
                )
        self._frame = cache(self._find)

    @cached_property
    def spherical(self) -> bool:
        return bool(self.horizontal and self.horizontal.unit and self.meaning.sphere)

    def of(self, name: str | None, dims: tuple[Hashable, ...]) -> Frame | None:
        """Return the frame of a variable, or of a bare grid. Return None if `dims` hold no horizontal grid."""
        place = self.meaning.sphere.place(name, dims) if self.spherical else None
        return self._frame(dims, place, projection_of(self.ds, self.ds.variables[name] if name else None))

    def _find(self, dims: tuple[Hashable, ...], place: Place | None, projection: Projection | None) -> Frame | None:
        found = []
        vertical = self._vertical()
        sphere = 0.0
        if self.horizontal and self.spherical:
            found = self._sphere(self.horizontal, place, projection)
            sphere = SPHERE[str(self.horizontal.unit)] * self.cutoffs[0].size / self.horizontal.size
        elif self.horizontal:
            found = self._plane(self.horizontal, dims, projection)
        found += [self._named(cutoff, dims) for cutoff in self.others if cutoff is not vertical]
        axes = [axis for axis in found if axis is not None]
        if len(axes) < len(found):
            return None
        axes = self._mapped(axes, dims, projection)
        if self.timed:
            if not axes and not any(clock.dim in dims for clock in self.meaning.clocks(self.timed.name)):
                return None
            axes.append(self._time(self.timed, dims))
        if vertical:
            axis = self._column(vertical, dims, {dim for axis in axes for dim in axis.span}, place)
            if axis is None:
                return None
            axes.append(axis)
        return Frame(tuple(map(self._with_period, axes)), self.cutoffs[0].size, sphere, place, bool(self.horizontal))

    def _sphere(self, cutoff: Cutoff, place: Place | None, projection: Projection | None) -> list[Spatial | None]:
        """Return the latitude and longitude axes, for a radius on the sphere."""
        if cutoff.unit not in SPHERE:
            raise ValueError(f"radius has the unit {cutoff.unit!r}: use 'km', 'm' or 'deg', as in '300 km'")
        if place is None:
            return [None]
        axes: list[Spatial | None] = []
        for (kind, plain), angle, letter in zip(PLAIN_NAMES.items(), place[:2], "yx"):
            alike = [each.name for each in self.meaning.sphere.angles[kind] if each.rotated == angle.rotated]
            columns = (*plain, angle.name, *alike)
            reason = f"{kind}, {place.reason}"
            mapped = None
            if angle.rotated:
                columns = tuple(k for k in (angle.name, *alike) if k.casefold() not in plain)
                reason = f"rotated {reason}"
                mapped = (projection, letter) if projection and projection.kind == "rotated" else None
            span = self.meaning.span(angle.values) if place.is_separable else self.meaning.spans(place)
            axes.append(
                Spatial(angle.name, angle.values, span, cutoff.size, columns, reason, kind, angle=angle, mapped=mapped)
            )
        return axes

    def _plane(self, cutoff: Cutoff, dims: Sequence[Hashable], projection: Projection | None) -> list[Spatial | None]:
        """Return the y and x axes, for a radius in the plane. An axis that `dims` lack is None."""
        ds = self.ds
        table = self.table
        find = cartesian
        if projection and projection.kind == "projected" and all(projected(ds, each, list(ds.dims)) for each in "yx"):
            find = projected if self._is_by_latitude() or not cartesian(ds, "x", list(ds.dims)) else find
        letters = [letter for letter in "yx" if find(ds, letter, list(ds.dims))]
        has_positions = letters and (not len(table) or all(map(table.find, letters)))
        if not has_positions and self.meaning.sphere:
            size = f"{cutoff.size:g}"
            raise ValueError(
                f"radius={size} has no unit, but the positions are latitude and longitude: "
                f"write radius='{size} km' or radius='{size} deg'"
            )
        if not letters:
            return [self._named(cutoff._replace(name=dim), dims) for dim in self._fallback_dims()]
        found = [(letter, find(ds, letter, dims)) for letter in letters]
        return [
            match and self._flat(*match, cutoff, (letter, match[0]), f"the plane's {letter}") for letter, match in found
        ]

    def _is_by_latitude(self) -> bool:
        """Tell whether the observations give their positions as latitudes and longitudes."""
        return all(self.table.find(*names) for names in PLAIN_NAMES.values())

    def _mapped(self, axes: list[Spatial], dims: Sequence[Hashable], projection: Projection | None) -> list[Spatial]:
        """Mark the axes that are the x and y of a map, if the observations have latitudes and longitudes."""
        if self.spherical or not (projection and self._is_by_latitude() and projection.kind == "projected"):
            return axes
        found = ((projected(self.ds, letter, dims), letter) for letter in "yx")
        letters = {match[0]: letter for match, letter in found if match}
        reason = f"projected from latitude and longitude, by {projection.name}"
        return [
            replace(axis, mapped=(projection, letters[axis.name]), reason=reason) if axis.name in letters else axis
            for axis in axes
        ]

    def _fallback_dims(self) -> Sequence[str]:
        """Choose the dimensions that a bare radius spans, in a state that has no x, y, latitude or longitude."""
        members = self.meaning.members
        gridded = [dim for dim in self.table.dims if dim in self.ds.dims and dim not in members][-2:]
        listed = [str(dim) for dim in self.ds.dims if dim not in members and self.table.find(str(dim))]
        if gridded and any(set(gridded) < set(v.dims) or v.dims == tuple(gridded) for v in self.ds.variables.values()):
            return gridded
        if len(listed) in (1, 2) and not any(is_time(named(self.ds, dim)) for dim in listed):
            return listed
        example = {str(dim): 5 for dim in list(self.ds.dims)[-2:]}
        raise ValueError(
            f"ds has no x and y and no latitude and longitude, so radius must name its dimensions, "
            f"as in radius={example}. The dimensions are {list(self.ds.dims)}"
        )

    def _named(self, cutoff: Cutoff, dims: Sequence[Hashable]) -> Spatial | None:
        """Return the axis that the radius names, or None if it does not lie along `dims`."""
        values = named(self.ds, cutoff.name)
        values = staggered(self.ds, values, dims) if values.ndim == 1 else values
        if not set(values.dims) <= set(dims):
            return None
        axis = self._flat(cutoff.name, values, cutoff, (cutoff.name,), "named by the radius")
        is_column = (
            values.ndim == len(self.others) == 1 and not self.horizontal and self.meaning.is_vertical(cutoff.name)
        )
        return replace(axis, levels=self.meaning.levels(cutoff.name, dims, None)) if is_column else axis

    def _flat(
        self, name: str, values: xr.Variable, cutoff: Cutoff, columns: tuple[str, ...], reason: str, own: str = ""
    ) -> Spatial:
        """Return a straight axis along these values. Pass `own` if `ds` has another name for them than `name`."""
        if values.dtype.kind not in "iuf":
            raise TypeError(f"radius spans {name!r}, which holds {values.dtype}: give it numeric coordinates")
        angle = next((names for names in PLAIN_NAMES.values() if name.casefold() in names), ())
        radius = _in_own_unit(cutoff, own or name, values.attrs.get("units"), bool(angle))
        period = 360.0 if angle == PLAIN_NAMES["longitude"] else math.inf
        span = self.meaning.span(values)
        return Spatial(name, values, span, radius, columns + angle, reason, log=cutoff.unit == LOG, period=period)

    def _time(self, cutoff: Cutoff, dims: Sequence[Hashable]) -> Spatial:
        """Return the time axis. A variable that has no time can be sampled along it, but not changed."""
        clock = max(self.meaning.clocks(cutoff.name), key=lambda each: each.dim in dims)
        step = DURATIONS.get(str(cutoff.unit), 0.0)
        radius = cutoff.size
        if clock.is_numeric:
            unit = str(clock.labels.attrs.get("units", "")).partition(" since ")[0]
            step = 1.0
            radius = _in_own_unit(cutoff, clock.name, unit, False)
        elif not step:
            raise ValueError(f"radius along {cutoff.name!r} must be a duration, such as '3 h', '30 min' or '2 days'")
        values = xr.Variable(clock.dim, seconds(clock) / step)
        reason = f"time, from {clock.name}"
        columns = (cutoff.name, clock.dim, "time")
        return Spatial(cutoff.name, values, (clock.dim,), radius, columns, reason, "time", clock=(clock, step))

    def _vertical(self) -> Cutoff | None:
        """Return the radius's vertical entry, if it has one. It is the only entry that a surface variable may lack."""
        if self.horizontal:
            return self.others[0] if self.others else None
        derived = [each for each in self.others if not self.meaning.is_own(each.name)]
        if derived:
            return derived[0]
        upright = [each for each in self.others if self.meaning.is_vertical(each.name)]
        third = [each for each in self.others if each.name.casefold() not in ("x", "y")]
        if len(upright) == 1 and len(self.others) > 1:
            return upright[0]
        return third[0] if len(third) == 1 and len(self.others) == 3 else None

    def _column(
        self, cutoff: Cutoff, dims: Sequence[Hashable], horizontal: set[str], place: Place | None
    ) -> Spatial | None:
        """Return the vertical axis, or None if its coordinate varies along a dimension that `dims` lack."""
        ds = self.ds
        levels = self.meaning.levels(cutoff.name, dims, place)
        span = [str(dim) for dim in levels.values.dims if dim not in horizontal]
        # Of the dimensions that remain, the vertical is the one that is no time, no layer and not of length 1.
        for is_other in (lambda dim: is_time_dim(ds, dim), self.meaning.is_layer, lambda dim: ds.sizes[dim] == 1):
            span = [dim for dim in span if not is_other(dim)] or span
        if any(dim not in dims and ds.sizes[dim] > 1 for dim in set(levels.values.dims) - set(span[-1:])):
            return None
        axis = self._flat(cutoff.name, levels.values, cutoff, levels.columns, levels.vertical.described, levels.name)
        if not span:
            raise ValueError(
                f"radius names {cutoff.name!r}, which has no vertical dimension: name the coordinate of the levels, "
                f"or for terrain use optimal_interpolation's elevation_scale="
            )
        return replace(axis, span=(span[-1],), kind="vertical", levels=levels)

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


def _in_own_unit(cutoff: Cutoff, name: str, unit: str | None, is_angle: bool) -> float:
    """Convert the cut-off to the unit of the coordinate that it spans."""
    if is_angle and cutoff.unit in ("km", "m"):
        raise ValueError(
            f"radius along {name!r} is in {cutoff.unit}, which needs latitude and longitude together: write "
            f"radius='{cutoff.size:g} {cutoff.unit}'. A single row or column must keep both, as ds.isel(lat=[0]) does"
        )
    if cutoff.unit in (None, LOG) or (is_angle and cutoff.unit == "deg" and not unit):
        return cutoff.size
    if not unit:
        raise ValueError(
            f"radius is in {cutoff.unit}, but {name!r} declares no unit"
            f"{' and ds has no latitude and longitude' * (cutoff.name == HORIZONTAL)}: "
            f"give the radius as a bare number, or set ds[{name!r}].attrs['units']"
        )
    return float(convert(cutoff.size, cutoff.unit, unit, what=f"the radius along {name!r}", difference=True))
