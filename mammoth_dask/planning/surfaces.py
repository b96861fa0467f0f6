"""A grid as stencils see it: its levels, and the positions and areas of the points in its horizontal plane."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..conventions.angles import PLAIN_NAMES, unit_vectors
from ..conventions.heading import heading_of, turn
from ..conventions.quantities import period_of
from ..geometry.grid import varying
from ..geometry.irregular import Steps
from ..geometry.locate import Location
from ..grids.axes import Spatial
from ..grids.layout import Layout
from ..grids.positions import Placed
from ..grids.radius import EARTH_KM, SPHERE
from ..kernels.stencils import ANGLE, FOOTPRINT, StencilGrid, Stencils, Surface
from ..observations.table import WHOLE_COLUMN, Table
from ..units import convert
from .areas import areas_of


def levels_of(layout: Layout) -> str | None:
    """Return the grid's dimension of levels, if the radius spans it or the rows have a layer along it."""
    spanned = [axis.span[0] for axis in layout.frame.axes if axis.levels]
    layered = [layer.dim for layer in layout.layers if layer.vertical]
    return max([*spanned, *layered], key=layout.ds.sizes.__getitem__, default=None)


def _stencil_grid(layout: Layout, sampled: Sequence[str], winds: tuple[str, ...]) -> StencilGrid:
    levels = levels_of(layout)
    turns = {name: period_of(name, layout.ds.variables[name].attrs) for name in sampled}
    return StencilGrid(
        shape=layout.grid.shape,
        levels=None if levels is None else layout.dims.index(levels),
        directions={name: size for name, size in turns.items() if size},
        winds=winds,
    )


class Plane(NamedTuple):
    """How distances are measured across a grid: in km on the sphere, and otherwise in the unit of its first axis."""

    axes: tuple[int, ...]
    """The numbers of the horizontal axes. On the sphere, the latitude is the first."""
    is_sphere: bool
    scales: tuple[float, ...]
    """In the plane, what converts each axis to the unit of the first."""
    periods: tuple[float, ...]
    unit: str | None
    """That of the first axis."""
    bare_unit: str | None
    """That of a distance that declares none, which is the radius's."""

    @classmethod
    def of(cls, layout: Layout) -> "Plane":
        axes = {number: axis for number, axis in enumerate(layout.frame.axes) if axis.is_horizontal and not axis.levels}
        if not axes:
            raise ValueError("a footprint is a horizontal distance, but the radius spans no horizontal axis of ds")
        first = next(iter(axes.values()))

        by_kind = {_kind(axis): number for number, axis in axes.items()}
        if len(axes) == 2 and by_kind.keys() == PLAIN_NAMES.keys():
            numbers = by_kind["latitude"], by_kind["longitude"]
            bare_unit = first.cutoff.unit if layout.frame.sphere else "deg"
            return cls(numbers, True, scales=(), periods=(math.inf,) * 3, unit="km", bare_unit=bare_unit)

        unit = first.values.attrs.get("units")
        scales = []
        for axis in axes.values():
            own = axis.values.attrs.get("units")
            scales.append(float(convert(1.0, own, unit, what=f"{axis.name!r}, for a footprint,", difference=True)))
        periods = tuple(axis.period * scale for axis, scale in zip(axes.values(), scales))
        return cls(tuple(axes), False, tuple(scales), periods, unit, bare_unit=first.cutoff.unit or unit)

    def factor(self, unit: str | None, what: str) -> float:
        """Return what converts a distance from `unit` to that of the positions."""
        unit = unit or self.bare_unit
        if self.is_sphere and unit is None:
            raise ValueError(
                f"{what} has no unit, but the positions are latitude and longitude: give it one, such as km"
            )
        if self.is_sphere and unit in SPHERE:
            return EARTH_KM / SPHERE[unit]
        if unit and not self.unit:
            raise ValueError(f"{what} is in {unit}, but the axes of ds declare no unit: give it as a bare number")
        return float(convert(1.0, unit, self.unit, what=what, difference=True))

    def positions(self, coordinates: Sequence[np.ndarray]) -> np.ndarray:
        """Return positions with the axes of space last, given the coordinates along all of a grid's axes."""
        own = np.broadcast_arrays(*(coordinates[number] for number in self.axes))
        if self.is_sphere:
            return np.moveaxis(EARTH_KM * unit_vectors(own[0], own[1] % 360), 0, -1)

        columns = []
        for values, scale, period in zip(own, self.scales, self.periods):
            values = values * scale
            # Twice, since the remainder of a tiny negative number is the period itself.
            columns.append(values % period % period if period < math.inf else values)
        return np.stack(columns, axis=-1)


class Stencilled(NamedTuple):
    """A sampled grid, for a table in which some rows have columns or footprints. Only footprints need its plane."""

    grid: StencilGrid
    plane: Plane | None
    surface: Surface | None

    @classmethod
    def of(cls, layout: Layout, sampled: Sequence[str], winds: tuple[str, ...], table: Table) -> "Stencilled | None":
        if not sampled or table.columns.keys().isdisjoint([WHOLE_COLUMN, FOOTPRINT]):
            return None
        grid = _stencil_grid(layout, sampled, winds)
        if FOOTPRINT not in table.columns:
            return cls(grid, plane=None, surface=None)
        plane = Plane.of(layout)
        return cls(grid, plane, _surface_of(layout, plane, sampled, winds))

    def stencils(self, table: Table, placed: Placed, location: Location, sampling: np.ndarray) -> Stencils:
        """Return what each row samples here. `sampling` marks the rows that need this grid."""
        columns = table.columns
        radii = np.where(sampling & ~placed.lost, columns.get(FOOTPRINT, np.nan), np.nan)
        steps = np.zeros((len(table), 1), np.int64)
        shares = np.ones((len(table), 1))
        if self.surface and self.surface.moving:
            between = Steps.of(location.brackets, self.surface.moving, self.grid.shape)
            steps = np.column_stack([between.before, between.after])
            shares = np.column_stack([1 - between.share, between.share])
        return Stencils(
            is_column=sampling & columns.get(WHOLE_COLUMN, False),
            radii=radii,
            centres=self.plane.positions(placed.coordinates) if self.plane else np.empty((len(table), 0)),
            angles=columns.get(ANGLE, np.zeros(len(table))),
            steps=steps,
            shares=shares,
        )


def _kind(axis: Spatial) -> str:
    """Return an axis's kind. A radius such as {"lat": 5, "lon": 5} takes angles as flat, but a footprint does not."""
    named = [kind for kind, names in PLAIN_NAMES.items() if axis.name.casefold() in names]
    return named[0] if named and axis.kind == "flat" else axis.kind


def _surface_of(layout: Layout, plane: Plane, sampled: Sequence[str], winds: Sequence[str]) -> Surface:
    """Return all points of a grid's horizontal plane that have a position."""
    grid = layout.grid
    across = sorted({dim for number in plane.axes for dim in grid.spans[number]})
    positions, moving = _where_it_moves(plane.positions(grid.coordinates), across)
    dims = sorted([*across, *moving])
    shape = [grid.shape[dim] for dim in dims]
    positions = positions.reshape(*shape, -1)

    areas = np.empty(shape)
    steps = np.empty(shape, np.int64)
    names = [layout.dims[dim] for dim in across]
    for number, step in enumerate(np.ndindex(*(grid.shape[dim] for dim in moving))):
        at = dict(zip(moving, step))
        own = tuple(at.get(dim, slice(None)) for dim in dims)
        areas[own] = areas_of(layout, sampled, plane.axes, names, positions[own], plane.is_sphere)
        steps[own] = number
    angles = {name: _angles(layout, name, [layout.dims[dim] for dim in dims]) for name in winds if name in sampled}

    index = np.zeros((len(grid.shape), math.prod(shape)), np.int64)
    index[dims] = np.indices(shape).reshape(len(dims), -1)
    positions = positions.reshape(-1, positions.shape[-1])
    is_placed = np.isfinite(positions).all(axis=1)
    return Surface(
        dims=tuple(dims),
        moving=tuple(moving),
        points=np.asarray(np.ravel_multi_index(tuple(index), grid.shape))[is_placed],
        steps=steps.ravel()[is_placed],
        positions=positions[is_placed],
        areas=areas.ravel()[is_placed],
        angles={name: values.ravel()[is_placed] for name, values in angles.items() if values is not None},
        periods=plane.periods,
        sphere=EARTH_KM if plane.is_sphere else 0.0,
    )


def _where_it_moves(positions: np.ndarray, across: Sequence[int]) -> tuple[np.ndarray, list[int]]:
    """Return positions without their repeats, and the dimensions beside `across` along which they change."""
    moving = []
    for dim in sorted(set(varying(positions[..., 0])) - set(across)):
        first = positions.take([0], axis=dim)
        if np.array_equal(np.broadcast_to(first, positions.shape), positions, equal_nan=True):
            positions = first
        else:
            moving.append(dim)
    return positions, moving


def _angles(layout: Layout, name: str, dims: Sequence[str]) -> np.ndarray | None:
    """Return the angle from east to the grid's x at each point of a variable, or None if that is zero everywhere."""
    heading = heading_of(layout.meaning, name)
    if heading is None:
        return None
    heading = heading.isel({dim: 0 for dim in heading.dims[2:] if dim not in dims})
    sizes = {dim: heading.sizes[dim] for dim in heading.dims[:2]} | {dim: layout.ds.sizes[dim] for dim in dims}
    return np.nan_to_num(turn(heading.set_dims(sizes).values))
