"""What the radius means for one variable: the coordinates that it spans, and the cut-off along each."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import xarray as xr

from ..units import convert
from .coordinates import PLAIN_NAMES, best, cartesian, geographic, is_time, is_vertical, named, staggered
from .radius import HORIZONTAL, LOG, SPHERE, Cutoff
from .table import Table


@dataclass(frozen=True)
class Spatial:
    """A coordinate that the radius spans. `span` is the dimensions that it is laid along."""

    name: str
    values: xr.Variable
    span: tuple[str, ...]
    radius: float
    columns: tuple[str, ...]
    """The names under which observations may give it."""
    kind: str = "flat"  # or latitude, longitude, vertical
    log: bool = False
    period: float = math.inf


@dataclass(frozen=True)
class Frame:
    axes: tuple[Spatial, ...]
    radius: float
    """The first entry of the radius, whose unit distances are given in."""
    sphere: float

    @property
    def signature(self) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return tuple((axis.name, axis.span) for axis in self.axes)


class Frames:
    """Finds the frame of each variable of a state."""

    def __init__(
        self,
        ds: xr.Dataset,
        cutoffs: Sequence[Cutoff],
        periodic: Mapping[str, float],
        table: Table,
        is_layer: Callable[[str], bool],
        members: Sequence[str],
    ) -> None:
        self.ds, self.periodic, self.table, self.is_layer, self.members = ds, periodic, table, is_layer, members
        self.cutoffs = cutoffs
        self.horizontal = next((cutoff for cutoff in cutoffs if cutoff.name == HORIZONTAL), None)
        self.others = [cutoff for cutoff in cutoffs if cutoff.name != HORIZONTAL]
        for name, *_ in self.others:
            if name not in ds.dims and not (name in ds.variables and ds.variables[name].ndim):
                raise ValueError(
                    f"radius names {name!r}, which is no dimension or coordinate of ds; "
                    f"use 'horizontal' or some of {list(dict.fromkeys((*ds.dims, *ds.coords)))}"
                )

    @cached_property
    def geographic(self) -> dict[str, dict[str, bool]]:
        return {kind: geographic(self.ds, kind) for kind in PLAIN_NAMES}

    @cached_property
    def spherical(self) -> bool:
        return bool(self.horizontal and self.horizontal.unit) and all(self.geographic.values())

    def of(self, dims: Sequence[Hashable], listed: str = "") -> Frame | None:
        """The frame of a variable with these dimensions, or None if it does not lie on a horizontal grid."""
        found, vertical = self._horizontal(dims, listed), self._vertical()
        found += [self._named(cutoff, dims) for cutoff in self.others if cutoff is not vertical]
        axes = [axis for axis in found if axis is not None]
        if len(axes) < len(found):
            return None
        if vertical:
            if (axis := self._column(vertical, dims, {dim for axis in axes for dim in axis.span})) is None:
                return None
            axes.append(axis)
        first, sphere = self.cutoffs[0], 0.0
        if self.horizontal and self.spherical:
            sphere = SPHERE[str(self.horizontal.unit)] * first.size / self.horizontal.size
        return Frame(tuple(map(self._with_period, axes)), first.size, sphere)

    def _horizontal(self, dims: Sequence[Hashable], listed: str) -> list[Spatial | None]:
        if self.horizontal is None:
            return []
        return self._sphere(self.horizontal, dims, listed) if self.spherical else self._plane(self.horizontal, dims)

    def _sphere(self, cutoff: Cutoff, dims: Sequence[Hashable], listed: str) -> list[Spatial | None]:
        if cutoff.unit not in SPHERE:
            raise ValueError(f"radius has the unit {cutoff.unit!r}: use 'km', 'm' or 'deg', as in '300 km'")
        axes: list[Spatial | None] = []
        for kind, candidates in self.geographic.items():
            if (name := best(self.ds, candidates, dims, listed)) is None:
                return [None]
            values = self.ds.variables[name]
            columns = (name, *PLAIN_NAMES[kind], *candidates)
            axes.append(Spatial(name, values, self._span(values), cutoff.size, columns, kind))
        return axes

    def _plane(self, cutoff: Cutoff, dims: Sequence[Hashable]) -> list[Spatial | None]:
        letters = [letter for letter in "yx" if cartesian(self.ds, letter, list(self.ds.dims))]
        has_positions = letters and (not len(self.table) or all(map(self.table.find, letters)))
        if not has_positions and all(self.geographic.values()):
            size = f"{cutoff.size:g}"
            raise ValueError(
                f"radius={size} has no unit, but the positions are latitude and longitude: "
                f"write radius='{size} km' or radius='{size} deg'"
            )
        if not letters:
            return [self._named(cutoff._replace(name=dim), dims) for dim in self._fallback_dims()]
        found = [(letter, cartesian(self.ds, letter, dims)) for letter in letters]
        return [match and self._flat(*match, cutoff, (letter, match[0])) for letter, match in found]

    def _fallback_dims(self) -> Sequence[str]:
        gridded = [dim for dim in self.table.dims if dim in self.ds.dims and dim not in self.members][-2:]
        listed = [str(dim) for dim in self.ds.dims if dim not in self.members and self.table.find(str(dim))]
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
        values = named(self.ds, cutoff.name)
        values = staggered(self.ds, values, dims) if values.ndim == 1 else values
        if not set(values.dims) <= set(dims):
            return None
        return self._flat(cutoff.name, values, cutoff, (cutoff.name,))

    def _flat(self, name: str, values: xr.Variable, cutoff: Cutoff, columns: tuple[str, ...]) -> Spatial:
        if values.dtype.kind not in "iuf":
            raise TypeError(f"radius spans {name!r}, which holds {values.dtype}: give it numeric coordinates")
        angle = next((names for names in PLAIN_NAMES.values() if name.casefold() in names), ())
        radius = _in_own_unit(cutoff, name, values.attrs.get("units"), bool(angle))
        period = 360.0 if angle == PLAIN_NAMES["longitude"] else math.inf
        return Spatial(name, values, self._span(values), radius, columns + angle, log=cutoff.unit == LOG, period=period)

    def _span(self, values: xr.Variable) -> tuple[str, ...]:
        """A coordinate's last two dimensions, time apart: a nest can move."""
        dims = [str(dim) for dim in values.dims]
        timeless = [dim for dim in dims if dim.casefold() != "time" and dim not in self.members]
        return tuple((timeless or dims)[-2:])

    def _vertical(self) -> Cutoff | None:
        """The entry of the radius that a surface variable may lack."""
        if self.horizontal:
            return self.others[0] if self.others else None
        upright = [each for each in self.others if is_vertical(each.name, named(self.ds, each.name))]
        third = [each for each in self.others if each.name.casefold() not in ("x", "y")]
        choice = upright if len(upright) == 1 else third if len(self.others) == 3 else []
        return choice[0] if len(choice) == 1 and len(self.others) > 1 else None

    def _column(self, cutoff: Cutoff, dims: Sequence[Hashable], horizontal: set[str]) -> Spatial | None:
        values = staggered(self.ds, named(self.ds, cutoff.name), dims)
        if members := [dim for dim in values.dims if dim in self.members]:
            values = values.mean(members, keep_attrs=True)
        span = [str(dim) for dim in values.dims if dim not in horizontal]
        for is_other in (lambda dim: dim.casefold() == "time", self.is_layer, lambda dim: self.ds.sizes[dim] == 1):
            span = [dim for dim in span if not is_other(dim)] or span
        if not set(values.dims) - set(span[-1:]) <= set(dims):
            return None
        axis = self._flat(cutoff.name, values, cutoff, (cutoff.name,))
        if not span:
            raise ValueError(
                f"radius names {cutoff.name!r}, which has no vertical dimension: name the coordinate of the levels, "
                f"or for terrain use optimal_interpolation's elevation_scale="
            )
        return replace(axis, span=(span[-1],), kind="vertical")

    def _with_period(self, axis: Spatial) -> Spatial:
        periods = [self.periodic[name] for name in (*axis.columns, *axis.span) if name in self.periodic]
        if not periods or axis.kind not in ("flat", "vertical") or not axis.values.size:
            return axis
        points = axis.values.values
        period, extent = float(periods[0]), float(np.nanmax(points)) - float(np.nanmin(points))
        if extent > period * (1 + 1e-6):
            raise ValueError(
                f"periodic gives {axis.name!r} the period {period:g}, but its points span {extent:g}: "
                f"give the period in the unit of the coordinate, not as a number of points"
            )
        return replace(axis, period=period)


def _in_own_unit(cutoff: Cutoff, name: str, unit: str | None, is_angle: bool) -> float:
    """The cut-off in the unit of the coordinate that it spans."""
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
