"""Describe how some variables lie on one grid, and what part each dimension plays."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ..conventions.angles import without_fills
from ..conventions.dimensions import named
from ..conventions.meaning import Meaning
from ..conventions.vertical import extent
from ..functions.arguments import Fields
from ..geometry.grid import Grid
from ..geometry.metric import ENDLESS, LAYER_RADIUS, Axis, CellMetric, Metric, Upright
from ..kernels.state import Variable
from ..observations.sparse import observation_names
from ..warning import Warnings
from .account import Account
from .axes import Frame, Spatial
from .layers import Layer
from .openings import Openings
from .row_radii import RowRadii

_LEVEL_BYTES = 2**28
"""The most of the members' own vertical coordinates that is held at once."""


@dataclass(frozen=True)
class Layout:
    """One grid of a state. `dims` are its spatial dimensions and layers. Any other stays whole at each point."""

    meaning: Meaning
    dims: tuple[str, ...]
    frame: Frame
    layers: tuple[Layer, ...]
    grid: Grid
    variables: dict[str, Variable]
    masks: dict[str, xr.Variable]
    """The masks, by the key that each variable's `mask` holds."""
    warn: Warnings
    loads: dict[Any, Any]
    """Shared by the layouts of one call, so that its passes copy and hash a state in memory only once."""
    account: Account
    """The table's times and levels that this grid has no axis for."""
    row_radii: RowRadii
    keeps_layers: bool = False
    """Whether a block should hold many layers, since they share work."""

    @property
    def ds(self) -> xr.Dataset:
        return self.meaning.ds

    @property
    def spatial(self) -> tuple[str, ...]:
        layered = {layer.dim for layer in self.layers}
        return tuple(dim for dim in self.dims if dim not in layered)

    @property
    def horizontal(self) -> tuple[str, ...]:
        spans = {dim for axis in self.frame.axes if axis.is_horizontal for dim in axis.span}
        return tuple(dim for number, dim in enumerate(self.dims) if dim in spans and number != self.grid.faces)

    @property
    def is_global(self) -> bool:
        """Whether every row covers every point that has a position, and at a scaled distance of zero."""
        is_endless = all(axis.cutoff.is_endless for axis in self.frame.axes)
        return is_endless and not self.layers and not self.row_radii.columns

    def only(self, names: Iterable[str]) -> "Layout":
        """Return the same layout with only these variables."""
        return replace(self, variables={name: self.variables[name] for name in names})

    def extra_dims(self, names: Iterable[str] | None = None) -> tuple[str, ...]:
        """Return the ride-along dimensions of these variables, by default of all."""
        dims = (str(dim) for name in names or self.variables for dim in self.ds.variables[name].dims)
        return tuple(dict.fromkeys(dim for dim in dims if dim not in self.dims))

    def point_bytes(self, names: Iterable[str] | None = None) -> int:
        """Return the bytes that these variables, by default all, take at one point."""
        if names is None:  # a block holds a parameter only once
            names = [name for name, variable in self.variables.items() if not variable.is_everywhere]
        total = 0
        for name in names:
            values = self.ds.variables[name]
            entries = math.prod(size for dim, size in values.sizes.items() if dim not in self.dims)
            total += entries * values.dtype.itemsize
        return total

    def coordinates(self) -> Fields:
        """Return the coordinates that an aggregate's `state` offers, as arrays that broadcast against the grid."""
        seen = {*self.dims, *self.extra_dims()}
        found = {dim: named(self.ds, dim) for dim in self.dims}
        for name in self.ds.coords:
            if set(self.ds.variables[name].dims) <= seen:
                found[str(name)] = self.ds.variables[name]
        for axis in self.frame.axes:
            if axis.name not in found or set(found[axis.name].dims) != set(axis.values.dims):
                found[axis.name] = axis.values

        hidden = self.variables.keys() | observation_names(self.ds).keys()
        return {name: _on_grid(values, self.dims) for name, values in found.items() if name not in hidden}

    def loaded(self) -> dict[str, xr.Variable]:
        """Return what a block holds: the variables and their masks."""
        masks = {each.mask.key: self.masks[each.mask.key] for each in self.variables.values() if each.mask}
        return {name: self.ds.variables[name] for name in self.variables} | masks

    def levels_by_member(self) -> Iterator[np.ndarray]:
        """Yield each member's own vertical coordinate, shaped to broadcast. Yield nothing if they share one."""
        axis = self.frame.axes[-1]
        if not (axis.levels and axis.levels.of_members):
            return
        member = str(self.meaning.member)
        step = max(_LEVEL_BYTES // axis.values.nbytes, 1)
        for start in range(0, self.ds.sizes[member], step):
            some = axis.levels.of_members(slice(start, start + step))
            for values in some.transpose(member, ...):
                yield _values(axis, values, self.dims)


def placing(values: xr.Variable, dims: Sequence[str]) -> Variable:
    """Record which axis of `values` lies along each of the grid's dimensions."""
    return Variable(tuple(values.dims.index(dim) if dim in values.dims else None for dim in dims))


def _on_grid(values: xr.Variable, dims: Sequence[str]) -> np.ndarray:
    return placing(values, dims).on_grid(values.values)


def grid_of(
    ds: xr.Dataset,
    dims: tuple[str, ...],
    frame: Frame,
    layers: Sequence[Layer],
    row_radii: RowRadii,
    openings: Openings,
) -> Grid:
    """Return the plain geometry of a frame and its layers, as the kernels take it."""
    shape = tuple(ds.sizes[dim] for dim in dims)
    if 0 in shape:
        raise ValueError(f"ds has no points along {dims[shape.index(0)]!r}: check how it was selected")

    axes = []
    coordinates = []
    spans = []
    for number, axis in enumerate(frame.axes):
        coordinates.append(_values(axis, axis.angle.degrees if axis.angle else axis.values, dims))
        measured = Axis(
            name=axis.name,
            radius=axis.radius if frame.counts(axis) else frame.radius * ENDLESS,
            period=axis.period,
            log=axis.log,
            upright=_upright(ds, axis, frame),
            timed=bool(axis.clock),
            is_open=openings.of_axis(axis, row_radii.may_be_endless(number)),
        )
        axes.append(measured)
        spans.append(tuple(sorted(map(dims.index, axis.span))))

    indices = np.indices(shape, float, sparse=True)
    for layer in layers:
        number = dims.index(layer.dim)
        axes.append(Axis(layer.dim, LAYER_RADIUS, layer=True, is_open=openings.of_layer(layer)))
        coordinates.append(indices[number])
        spans.append((number,))

    metric = Metric(
        radius=frame.radius,
        axes=tuple(axes),
        sphere=frame.sphere,
        shaped=row_radii.shaped,
        ellipse=frame.ellipse,
        has_endless=frame.has_endless,
    )
    if frame.has_cells:
        metric = CellMetric(frame.radius, tuple(axes), frame.sphere, dims=len(dims))
        coordinates += indices
    is_mapped = bool(frame.place and frame.place.latitude.on_map)
    return Grid(metric, shape, tuple(coordinates), tuple(spans), is_mapped=is_mapped)


def _upright(ds: xr.Dataset, axis: Spatial, frame: Frame) -> Upright | None:
    """Describe the ends of a vertical axis. Return None for any other axis.

    In a box of named dimensions, a dimension is vertical only if it declares which way is up.
    """
    is_box = not frame.has_horizontal and all(each.values.ndim == 1 for each in frame.axes)
    if axis.levels is None or (is_box and not axis.levels.vertical.positive):
        return None
    vertical = axis.levels.vertical
    others = [dim for dim in axis.values.dims if dim not in axis.span]
    ends = None
    if all(axis.values.sizes[dim] == 1 for dim in others):  # every column has the same levels
        ends = extent(ds, axis.values.isel(dict.fromkeys(others, 0)), vertical, axis.log)
    return Upright(ends, ocean=vertical.ocean and vertical.measure is not None)


def _values(axis: Spatial, values: xr.Variable, dims: tuple[str, ...]) -> np.ndarray:
    """Check a coordinate, and return it as an array that broadcasts against the grid."""
    for dim in set(values.dims) - set(dims):
        values = values.compute()
        if not values.broadcast_equals(values.isel({dim: 0})):
            raise ValueError(
                f"{axis.name!r} changes along {dim!r}, for which the observations have no column: "
                f"add that column, or select one with ds.isel({dim}=0)"
            )
        values = values.isel({dim: 0})

    array = _on_grid(values, dims)
    array = np.ascontiguousarray(array) if axis.angle else without_fills(array)
    if values.ndim == 1 and not np.isfinite(array).any():
        raise ValueError(f"the coordinate {axis.name!r} of ds holds no finite number: give it the points' positions")
    if axis.kind == "latitude":
        beyond = array[np.abs(array) > 90.001]
        if len(beyond):
            raise ValueError(f"ds has the latitude {beyond[0]:g} in {axis.name!r}: latitudes lie from -90 to 90")
    if axis.log and (array <= 0).any():
        raise ValueError(f"{axis.name!r} has the value {np.nanmin(array):g}: scale heights need a positive pressure")
    return array
