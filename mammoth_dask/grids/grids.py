"""Find which variables of a state share a grid, and make the layout of each grid."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from ..conventions.meaning import Meaning
from ..kernels.state import Mask, Variable
from ..observations.sparse import observation_names
from ..observations.table import Table
from ..observations.times import WINDOWS
from ..warning import Warnings
from .frames import Frame, Frames
from .layers import Layer, find_layer
from .layout import Layout, grid_of, placing
from .masks import Masking, Masks
from .radius import Radius, parse_radius


class Grids:
    """The grids of a state, as one radius and one table of observations see them."""

    def __init__(
        self,
        ds: xr.Dataset,
        table: Table,
        radius: Radius,
        periodic: Mapping[str, float] | None,
        mask: Masking | None = None,
        window: str | None = None,
        member: str | None = None,
        whole: str | None = None,
    ) -> None:
        """Pass `whole` to name a time dimension that is no layer, because each observation acts on all of it."""
        if window not in WINDOWS:
            raise ValueError(f"window={window!r} must be 'ending' or 'starting', or None if labels are cells' centres")
        self.ds = ds
        self.cutoffs = parse_radius(radius)
        self.periodic = _checked_periods(ds, periodic)
        self.meaning = Meaning(ds, member, lambda dim: bool(self._layer(dim)), whole)
        self.warn = Warnings()
        self.masks, self._frames = Masks(self.meaning, mask), Frames(self.meaning, self.cutoffs, self.periodic, table)
        self._table, self._layer, self.frame_of = table, cache(self._find_layer), cache(self._find_frame)
        self._loads: dict[Any, Any] = {}
        self._window = window
        self._given = (radius, periodic, mask, window, member, whole)
        if window and len(table) and not self._has_time_layer():
            raise ValueError(
                f"window={window!r} says how a time layer takes its observations, but there is none: ds and the "
                f"observations must both have times, which the radius does not span and at= does not choose from"
            )

    def on(self, ds: xr.Dataset) -> "Grids":
        """Return the grids of another state, for the same radius and table."""
        grids = Grids(ds, self._table, *self._given)
        grids.warn = self.warn
        return grids

    def _has_time_layer(self) -> bool:
        layers = (self._layer(str(dim)) for dim in self.ds.dims)
        return not self._frames.timed and any(layer and layer.clock for layer in layers)

    def _find_layer(self, dim: str) -> Layer | None:
        is_extra = dim in self.meaning.members or dim == self.meaning.whole
        return None if is_extra else find_layer(self.ds, dim, self._table, self._window)

    def _find_frame(self, name: str) -> Frame | None:
        return self._frames.of(name, self.ds.variables[name].dims)

    def variables(self) -> list[str]:
        """Return the names of the numeric variables that lie on some horizontal grid."""
        bounds = {v.attrs.get("bounds", v.encoding.get("bounds")) for v in self.ds.variables.values()}
        excluded = bounds | observation_names(self.ds).keys() | self.masks.names
        names = [k for k in self.ds.data_vars if isinstance(k, str) and k not in excluded]
        frames = {name: self.frame_of(name) for name in names if _is_numeric(self.ds.variables[name])}
        positions = {
            axis.name
            for frame in frames.values()
            if frame
            for axis in frame.axes
            if axis.kind not in ("vertical", "time")
        }
        return [name for name, frame in frames.items() if frame and name not in positions]

    def refuse_doubtful(self, name: str) -> None:
        """Refuse a variable whose latitudes and longitudes are not its true positions."""
        _refuse_doubtful(self.frame_of(name))

    def layer_dims(self, name: str) -> frozenset[str]:
        return frozenset(dim for dim in self._not_spatial(name) if self._layer(dim))

    def time_dims(self, name: str) -> list[str]:
        """Return a list with the time dimension, if the radius spans it."""
        frame = self.frame_of(name)
        return [axis.span[0] for axis in frame.axes if axis.clock] if frame else []

    def extra_dims(self, name: str) -> list[str]:
        """Return a variable's ride-along dimensions, which stay whole at each point."""
        return [dim for dim in self._not_spatial(name) if not self._layer(dim)]

    def _signature(self, name: str) -> tuple[tuple[str, tuple[str, ...]], ...]:
        frame = self.frame_of(name)
        return frame.signature if frame else ()

    def _not_spatial(self, name: str) -> list[str]:
        spatial = {dim for _, span in self._signature(name) for dim in span}
        return [dim for dim in map(str, self.ds.variables[name].dims) if dim not in spatial]

    def split(self, names: Iterable[str], by_layers: bool = False) -> list[list[str]]:
        """Group the variables by grid. The grid with the most variables comes first."""
        groups: dict[object, list[str]] = {}
        for name in names:
            groups.setdefault((self._signature(name), by_layers and self.layer_dims(name)), []).append(name)
        return sorted(groups.values(), key=lambda group: (-len(group), self.ds.variables[group[0]].size))

    def layout(self, names: Sequence[str] = (), written: Sequence[str] | None = None) -> Layout:
        """Return the layout of variables that share a grid, or with no `names` that of the bare grid.

        Only those in `written` may be changed. By default, all may.
        """
        deepest = sorted(names, key=lambda name: -self.ds.variables[name].ndim)
        seen = [dim for name in deepest for dim in self.ds.variables[name].dims] if names else list(self.ds.dims)
        frame = self.frame_of(deepest[0]) if names else self._frames.of(None, tuple(seen))
        if frame is None:
            raise ValueError(f"ds has no grid that the radius spans; its dimensions are {list(self.ds.dims)}")
        _refuse_doubtful(frame, *map(self.frame_of, names))
        self.warn(frame.place.caution if frame.place else "")
        spatial = [dim for axis in frame.axes for dim in axis.span]
        order = list(dict.fromkeys(map(str, [*seen, *spatial])))
        layers = tuple(layer for dim in order if dim not in spatial and (layer := self._layer(dim)))
        dims = tuple(dim for dim in order if dim in spatial or any(layer.dim == dim for layer in layers))
        unused = set(self.periodic) - {name for axis in frame.axes for name in (*axis.columns, *axis.span)}
        if unused:
            raise ValueError(f"periodic names {sorted(unused)}, which the radius does not span: use some of {spatial}")
        grid = grid_of(self.ds, dims, frame, layers)
        masks = dict[str, xr.Variable]()
        variables = {k: self._variable(k, dims, frame, written is None or k in written, masks) for k in names}
        return Layout(self.meaning, dims, frame, layers, grid, variables, masks, self.warn, self._loads)

    def _variable(
        self, name: str, dims: tuple[str, ...], frame: Frame, written: bool, masks: dict[str, xr.Variable]
    ) -> Variable:
        """Describe how one variable lies on the grid, and add its mask to `masks`."""
        values = self.ds.variables[name]
        last = frame.axes[-1]
        member = self.meaning.member
        lacking = set(dims) - set(values.dims)
        extra = [dim for dim in values.dims if dim not in dims]
        variable = placing(values, dims)._replace(member=extra.index(member) if member in extra else None)
        found = self.masks.of(name, frame)
        if found:
            key, masks[key] = found
            variable = variable._replace(mask=Mask(key, tuple(dim in masks[key].dims for dim in values.dims)))
        if not (last.levels and last.kind == "vertical" and lacking == set(last.span)):
            return variable._replace(writable=written and not lacking)
        level, caution = self.meaning.surface(last.levels, last.span[0])
        self.warn(caution * written)
        return variable._replace(writable=written, surface=(dims.index(last.span[0]), level))

    def main(self) -> Layout:
        """Return the layout that `md.run` works on: the grid with the most variables."""
        return self.layout(next(iter(self.split(self.variables())), []))


def _refuse_doubtful(*frames: Frame | None) -> None:
    for frame in frames:
        if frame and frame.place and frame.place.doubt:
            raise ValueError(frame.place.doubt)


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
