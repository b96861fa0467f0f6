"""How a state lies on its grids: which variables share one, and what kind each dimension is."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from ..geometry.grid import Grid
from ..geometry.metric import LAYER_RADIUS, Axis, Metric
from ..kernels.records import Fields
from ..kernels.state import Variable
from .coordinates import MEMBER_NAMES, named, surface_level
from .frames import Frame, Frames, Spatial
from .layers import Layer, find_layer
from .radius import Radius, parse_radius
from .sparse import observation_names
from .table import Table


@dataclass(frozen=True)
class Layout:
    """One grid of a state. Its `dims` are the spatial ones and the layers; all others ride along."""

    ds: xr.Dataset
    dims: tuple[str, ...]
    frame: Frame
    layers: tuple[Layer, ...]
    grid: Grid
    variables: dict[str, Variable]
    loads: dict[Any, Any]
    """Shared by the layouts of one call, so that its passes copy and hash a state in memory only once."""

    @property
    def spatial(self) -> tuple[str, ...]:
        return tuple(dim for dim in self.dims if all(dim != layer.dim for layer in self.layers))

    @property
    def horizontal(self) -> tuple[str, ...]:
        spans = {dim for axis in self.frame.axes if axis.kind != "vertical" for dim in axis.span}
        return tuple(dim for dim in self.dims if dim in spans)

    def only(self, names: Iterable[str]) -> "Layout":
        return replace(self, variables={name: self.variables[name] for name in names})

    def riding(self, names: Iterable[str] | None = None) -> tuple[str, ...]:
        dims = (str(dim) for name in names or self.variables for dim in self.ds.variables[name].dims)
        return tuple(dict.fromkeys(dim for dim in dims if dim not in self.dims))

    def point_bytes(self, names: Iterable[str] | None = None) -> int:
        arrays = [self.ds.variables[name] for name in (self.variables if names is None else names)]
        return sum(v.dtype.itemsize * math.prod(n for d, n in v.sizes.items() if d not in self.dims) for v in arrays)

    def coordinates(self) -> Fields:
        """What an aggregate's `state` has beside the variables, as arrays that broadcast against the grid."""
        seen = {*self.dims, *self.riding()}
        found = {dim: named(self.ds, dim) for dim in self.dims}
        found |= {str(k): self.ds.variables[k] for k in self.ds.coords if set(self.ds.variables[k].dims) <= seen}
        found |= {axis.name: axis.values for axis in self.frame.axes}
        hidden = self.variables.keys() | observation_names(self.ds).keys()
        return {name: placing(v, self.dims).on_grid(v.values) for name, v in found.items() if name not in hidden}


def placing(values: xr.Variable, dims: Sequence[str]) -> Variable:
    return Variable(tuple(values.dims.index(dim) if dim in values.dims else None for dim in dims))


class Grids:
    """The grids of a state, as one radius and one table of observations see them."""

    def __init__(
        self,
        ds: xr.Dataset,
        table: Table,
        radius: Radius,
        periodic: Mapping[str, float] | None,
        member: str | None = None,
    ) -> None:
        self.ds, self.cutoffs, self.periodic = ds, parse_radius(radius), _checked_periods(ds, periodic)
        members = [str(dim) for dim in ds.dims if dim == member or str(dim).casefold() in MEMBER_NAMES]
        self._layer = cache(lambda dim: None if dim in members else find_layer(ds, dim, table))
        frames = Frames(ds, self.cutoffs, self.periodic, table, lambda dim: bool(self._layer(dim)), members)
        self._frame = cache(frames.of)
        self._loads: dict[Any, Any] = {}
        self._given = table, radius, periodic, member

    def on(self, ds: xr.Dataset) -> "Grids":
        """Those of another state, as the same radius and table see them."""
        return Grids(ds, *self._given)

    def frame_of(self, name: str) -> Frame | None:
        values = self.ds.variables[name]
        return self._frame(values.dims, str(values.encoding.get("coordinates", values.attrs.get("coordinates", ""))))

    def variables(self) -> list[str]:
        """The numeric variables that lie on some horizontal grid."""
        bounds = {v.attrs.get("bounds", v.encoding.get("bounds")) for v in self.ds.variables.values()}
        excluded = bounds | observation_names(self.ds).keys()
        names = [k for k in self.ds.data_vars if isinstance(k, str) and k not in excluded]
        frames = {name: self.frame_of(name) for name in names if _is_numeric(self.ds.variables[name])}
        placers = {axis.name for frame in frames.values() if frame for axis in frame.axes if axis.kind != "vertical"}
        return [name for name, frame in frames.items() if frame and name not in placers]

    def layer_dims(self, name: str) -> frozenset[str]:
        return frozenset(dim for dim in self._not_spatial(name) if self._layer(dim))

    def riding(self, name: str) -> list[str]:
        return [dim for dim in self._not_spatial(name) if not self._layer(dim)]

    def _signature(self, name: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
        return frame.signature if (frame := self.frame_of(name)) else ()

    def _not_spatial(self, name: str) -> list[str]:
        spatial = {dim for _, span in self._signature(name) for dim in span}
        return [dim for dim in map(str, self.ds.variables[name].dims) if dim not in spatial]

    def split(self, names: Iterable[str], by_layers: bool = False) -> list[list[str]]:
        """Variables by grid, the grid that most of them share first."""
        groups: dict[object, list[str]] = {}
        for name in names:
            groups.setdefault((self._signature(name), by_layers and self.layer_dims(name)), []).append(name)
        return sorted(groups.values(), key=lambda group: (-len(group), self.ds.variables[group[0]].size))

    def layout(self, names: Sequence[str] = ()) -> Layout:
        """The layout of variables that share a grid. With none, that of the bare grid."""
        arrays = sorted((self.ds.variables[name] for name in names), key=lambda values: -values.ndim)
        seen = [dim for values in arrays for dim in values.dims] if names else list(self.ds.dims)
        frame = self.frame_of(names[0]) if names else self._frame(tuple(seen))
        if frame is None:
            raise ValueError(f"ds has no grid that the radius spans; its dimensions are {list(self.ds.dims)}")
        spatial = [dim for axis in frame.axes for dim in axis.span]
        order = list(dict.fromkeys(map(str, [*seen, *spatial])))
        layers = tuple(layer for dim in order if dim not in spatial and (layer := self._layer(dim)))
        dims = tuple(dim for dim in order if dim in spatial or any(layer.dim == dim for layer in layers))
        if unused := set(self.periodic) - {name for axis in frame.axes for name in (*axis.columns, *axis.span)}:
            raise ValueError(f"periodic names {sorted(unused)}, which the radius does not span: use some of {spatial}")
        variables = {name: _variable(self.ds.variables[name], dims, frame) for name in names}
        return Layout(self.ds, dims, frame, layers, _grid(self.ds, dims, frame, layers), variables, self._loads)

    def main(self) -> Layout:
        """The grid of a user's functions, with all its variables."""
        return self.layout(next(iter(self.split(self.variables())), []))


def _is_numeric(values: xr.Variable) -> bool:
    return isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc"


def _checked_periods(ds: xr.Dataset, periodic: Mapping[str, float] | None) -> Mapping[str, float]:
    if not isinstance(periodic, Mapping | None):
        raise TypeError(f"periodic={periodic!r} must map a dimension to its period, such as {{'x': 40}}")
    for name, period in (periodic or {}).items():
        if not isinstance(period, Real) or isinstance(period, bool) or not 0 < float(period) < math.inf:
            raise ValueError(f"periodic[{name!r}]={period!r} must be the period, a positive number such as 40")
        if name not in ds.dims and name not in ds.coords:
            raise ValueError(f"periodic names {name!r}, which ds lacks: use some of {list(ds.dims)}")
    return periodic or {}


def _variable(values: xr.Variable, dims: tuple[str, ...], frame: Frame) -> Variable:
    lacking, last = set(dims) - set(values.dims), frame.axes[-1]
    if last.kind == "vertical" and lacking == set(last.span):
        level = surface_level(last.name, last.values, last.span[0], last.log)
        return placing(values, dims)._replace(surface=(dims.index(last.span[0]), level))
    return placing(values, dims)._replace(writable=not lacking)


def _grid(ds: xr.Dataset, dims: tuple[str, ...], frame: Frame, layers: Sequence[Layer]) -> Grid:
    shape = tuple(ds.sizes[dim] for dim in dims)
    if 0 in shape:
        raise ValueError(f"ds has no points along {dims[shape.index(0)]!r}: check how it was selected")
    axes = [Axis(axis.name, axis.radius, axis.period, axis.log) for axis in frame.axes]
    axes += [Axis(layer.dim, LAYER_RADIUS, layer=True) for layer in layers]
    indices = np.indices(shape, float, sparse=True)
    coordinates = [_values(axis, dims) for axis in frame.axes] + [indices[dims.index(each.dim)] for each in layers]
    spans = [axis.span for axis in frame.axes] + [(layer.dim,) for layer in layers]
    numbered = tuple(tuple(sorted(map(dims.index, span))) for span in spans)
    return Grid(Metric(frame.radius, tuple(axes), frame.sphere), shape, tuple(coordinates), numbered)


def _values(axis: Spatial, dims: tuple[str, ...]) -> np.ndarray:
    values = axis.values
    for dim in set(values.dims) - set(dims):
        values = values.compute()
        if not values.broadcast_equals(values.isel({dim: 0})):
            raise ValueError(
                f"{axis.name!r} changes along {dim!r}, for which the observations have no column: "
                f"add that column, or select one with ds.isel({dim}=0)"
            )
        values = values.isel({dim: 0})
    array = placing(values, dims).on_grid(values.values).astype(np.float64, order="C")
    if axis.kind in ("latitude", "longitude") and str(values.attrs.get("units")).lower().startswith("rad"):
        array = np.degrees(array)
    if values.ndim == 1 and not np.isfinite(array).any():
        raise ValueError(f"the coordinate {axis.name!r} of ds holds no finite number: give it the points' positions")
    if axis.kind == "latitude" and (beyond := np.abs(array) > 90.001).any():
        raise ValueError(f"ds has the latitude {array[beyond][0]:g} in {axis.name!r}: latitudes lie from -90 to 90")
    if axis.log and (array <= 0).any():
        raise ValueError(f"{axis.name!r} has the value {np.nanmin(array):g}: scale heights need a positive pressure")
    return array
