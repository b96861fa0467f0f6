"""Find a state's horizontal axes, on the sphere, on a map or in a plane, and the columns that give them."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property

import xarray as xr

from ..conventions.angles import PLAIN_NAMES
from ..conventions.dimensions import is_time, is_time_dim, named
from ..conventions.meaning import Meaning
from ..conventions.place import Angle, Place
from ..conventions.plane import cartesian, projected
from ..conventions.projection import Projection
from ..observations.schema import angle_column, angle_columns
from ..observations.table import Table
from ..units import convert
from .axes import Mapped, Spatial
from .radius import HORIZONTAL, LOG, SPHERE, Cutoff


class Horizontal:
    """The horizontal axes of one state, as one table gives them. `has_cells` is for `radius="cell"`."""

    def __init__(self, meaning: Meaning, table: Table, has_cells: bool) -> None:
        self.meaning = meaning
        self.ds = meaning.ds
        self.table = table
        self.has_cells = has_cells

    def has_flat_cells(self) -> bool:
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

    def on_sphere(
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
        return _or_found(self.table, (*PLAIN_NAMES[kind], angle.name, *alike), kind)

    @cached_property
    def _angles(self) -> tuple[str, str] | None:
        """The columns of latitudes and longitudes for a map. Beside an x and a y, only their usual names will do."""
        has_x_and_y = all(map(self.table.find, "xy"))
        return angle_columns(self.table, loosely=not has_x_and_y)

    def on_plane(self, cutoff: Cutoff, dims: Sequence[Hashable], projection: Projection | None) -> list[Spatial | None]:
        """Return the y and x axes, for a radius in the plane. One that `dims` lack is None.

        A state without an x and a y has none, and the radius then spans `fallback_dims`.
        """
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
            return []

        axes: list[Spatial | None] = []
        for letter in letters:
            match = find(ds, letter, dims)
            if not match:
                return [None]
            name, values = match
            axes.append(
                flat_axis(
                    self.meaning, self.table, name, values, cutoff, (letter, name), reason=f"the plane's {letter}"
                )
            )
        return axes

    def _is_only_a_map(self) -> bool:
        """Tell whether the state has no latitudes of its own, but only those that were computed from its map."""
        return all(angle.on_map for angle in self.meaning.sphere.angles["latitude"])

    def mapped(self, axes: list[Spatial], dims: Sequence[Hashable], projection: Projection | None) -> list[Spatial]:
        """Mark the axes that are the x and y of a map, if the observations have latitudes and longitudes."""
        if not (projection and projection.kind == "projected" and self._angles):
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

    def fallback_dims(self, cutoff: Cutoff) -> Sequence[str]:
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

        if cutoff.is_endless:  # any dimensions will do, since no distance matters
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


def flat_axis(
    meaning: Meaning,
    table: Table,
    name: str,
    values: xr.Variable,
    cutoff: Cutoff,
    columns: tuple[str, ...],
    reason: str,
    own: str = "",
) -> Spatial:
    """Return a straight axis along these values. Pass `own` if `ds` has another name for them than `name`."""
    if values.dtype.kind not in "iuf":
        raise TypeError(f"radius spans {name!r}, which holds {values.dtype}: give it numeric coordinates")

    kind = next((kind for kind, names in PLAIN_NAMES.items() if name.casefold() in names), None)
    if kind:
        columns = _or_found(table, columns + PLAIN_NAMES[kind], kind)
    return Spatial(
        name=name,
        values=values,
        span=meaning.span(values),
        cutoff=cutoff,
        radius=in_own_unit(cutoff, own or name, values.attrs.get("units"), is_angle=bool(kind)),
        columns=columns,
        reason=reason,
        log=cutoff.unit == LOG,
        period=360.0 if kind == "longitude" else math.inf,
    )


def _or_found(table: Table, names: tuple[str, ...], kind: str) -> tuple[str, ...]:
    """Add the table's own name for its latitudes or longitudes, if it has none of these."""
    if table.find(*names):
        return names
    pair = angle_columns(table)
    found = dict(zip(PLAIN_NAMES, pair))[kind] if pair else angle_column(table, kind)
    return (*names, found) if found else names


def in_own_unit(cutoff: Cutoff, name: str, unit: str | None, is_angle: bool) -> float:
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
