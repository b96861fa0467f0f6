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
from ..geometry.metric import LAYER_RADIUS, Axis, Metric, Upright
from ..kernels.state import Variable
from ..observations.sparse import observation_names
from ..warning import Warnings
from .frames import Frame, Spatial
from .layers import Layer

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
    keeps_layers: bool = False
    """Whether a block should hold many layers, since they share work."""

    @property
    def ds(self) -> xr.Dataset:
        return self.meaning.ds

    @property
    def spatial(self) -> tuple[str, ...]:
        return tuple(dim for dim in self.dims if all(dim != layer.dim for layer in self.layers))

    @property
    def horizontal(self) -> tuple[str, ...]:
        spans = {dim for axis in self.frame.axes if axis.kind not in ("vertical", "time") for dim in axis.span}
        return tuple(dim for number, dim in enumerate(self.dims) if dim in spans and number != self.grid.faces)

    def only(self, names: Iterable[str]) -> "Layout":
        """Return the same layout with only these variables."""
        return replace(self, variables={name: self.variables[name] for name in names})

    def extra_dims(self, names: Iterable[str] | None = None) -> tuple[str, ...]:
        dims = (str(dim) for name in names or self.variables for dim in self.ds.variables[name].dims)
        return tuple(dict.fromkeys(dim for dim in dims if dim not in self.dims))

    def point_bytes(self, names: Iterable[str] | None = None) -> int:
        """Return the bytes that these variables, by default all, take at one point."""
        arrays = [self.ds.variables[name] for name in (self.variables if names is None else names)]
        return sum(v.dtype.itemsize * math.prod(n for d, n in v.sizes.items() if d not in self.dims) for v in arrays)

    def coordinates(self) -> Fields:
        """Return the coordinates that an aggregate's `state` offers, as arrays that broadcast against the grid."""
        seen = {*self.dims, *self.extra_dims()}
        found = {dim: named(self.ds, dim) for dim in self.dims}
        found |= {str(k): self.ds.variables[k] for k in self.ds.coords if set(self.ds.variables[k].dims) <= seen}
        for axis in self.frame.axes:
            if axis.name not in found or set(found[axis.name].dims) != set(axis.values.dims):
                found[axis.name] = axis.values
        hidden = self.variables.keys() | observation_names(self.ds).keys()
        return {name: placing(v, self.dims).on_grid(v.values) for name, v in found.items() if name not in hidden}

    def loaded(self) -> dict[str, xr.Variable]:
        """Return what a block holds: the variables and their masks."""
        masks = {each.mask.key: self.masks[each.mask.key] for each in self.variables.values() if each.mask}
        return {name: self.ds.variables[name] for name in self.variables} | masks

    def levels_by_member(self) -> Iterator[np.ndarray]:
        """Yield each member's own vertical coordinate, shaped to broadcast. Yield nothing if they share one."""
        axis = self.frame.axes[-1]
        member = str(self.meaning.member)
        if axis.levels and axis.levels.of_members:
            step = max(_LEVEL_BYTES // axis.values.nbytes, 1)
            for start in range(0, self.ds.sizes[member], step):
                for values in axis.levels.of_members(slice(start, start + step)).transpose(member, ...):
                    yield _values(axis, values, self.dims)


def placing(values: xr.Variable, dims: Sequence[str]) -> Variable:
    """Record which axis of `values` lies along each of the grid's dimensions."""
    return Variable(tuple(values.dims.index(dim) if dim in values.dims else None for dim in dims))


def grid_of(ds: xr.Dataset, dims: tuple[str, ...], frame: Frame, layers: Sequence[Layer]) -> Grid:
    """Return the plain geometry of a frame and its layers, as the kernels take it."""
    shape = tuple(ds.sizes[dim] for dim in dims)
    if 0 in shape:
        raise ValueError(f"ds has no points along {dims[shape.index(0)]!r}: check how it was selected")
    coordinates = [_values(axis, axis.angle.degrees if axis.angle else axis.values, dims) for axis in frame.axes]
    axes = [
        Axis(axis.name, axis.radius, axis.period, axis.log, False, _upright(ds, axis, frame), bool(axis.clock))
        for axis in frame.axes
    ]
    axes += [Axis(layer.dim, LAYER_RADIUS, layer=True) for layer in layers]
    indices = np.indices(shape, float, sparse=True)
    coordinates += [indices[dims.index(each.dim)] for each in layers]
    spans = [axis.span for axis in frame.axes] + [(layer.dim,) for layer in layers]
    numbered = tuple(tuple(sorted(map(dims.index, span))) for span in spans)
    return Grid(Metric(frame.radius, tuple(axes), frame.sphere), shape, tuple(coordinates), numbered)


def _upright(ds: xr.Dataset, axis: Spatial, frame: Frame) -> Upright | None:
    """Describe the ends of a vertical axis. Return None for any other axis.

    In a box of named dimensions, a dimension is vertical only if it declares which way is up.
    """
    is_box = not frame.has_horizontal and all(each.values.ndim == 1 for each in frame.axes)
    if axis.levels is None or (is_box and not axis.levels.vertical.positive):
        return None
    vertical = axis.levels.vertical
    others = [dim for dim in axis.values.dims if dim not in axis.span]
    is_shared = all(axis.values.sizes[dim] == 1 for dim in others)
    ends = extent(ds, axis.values.isel(dict.fromkeys(others, 0)), vertical, axis.log) if is_shared else None
    return Upright(ends, vertical.ocean and vertical.measure is not None)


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
    array = placing(values, dims).on_grid(values.values)
    array = np.ascontiguousarray(array) if axis.angle else without_fills(array)
    if values.ndim == 1 and not np.isfinite(array).any():
        raise ValueError(f"the coordinate {axis.name!r} of ds holds no finite number: give it the points' positions")
    if axis.kind == "latitude" and (beyond := np.abs(array) > 90.001).any():
        raise ValueError(f"ds has the latitude {array[beyond][0]:g} in {axis.name!r}: latitudes lie from -90 to 90")
    if axis.log and (array <= 0).any():
        raise ValueError(f"{axis.name!r} has the value {np.nanmin(array):g}: scale heights need a positive pressure")
    return array
