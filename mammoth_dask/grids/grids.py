"""Find which variables of a state share a grid, and make the layout of each grid."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import xarray as xr

from ..conventions.meaning import Meaning
from ..kernels.state import Variable
from ..observations.cells import WINDOWS
from ..observations.sparse import observation_names
from ..observations.table import Table
from ..warning import Warnings
from .account import Account
from .axes import Frame
from .cells import layer_edges
from .converting import Conversion, Target, Wanting, columns_to_convert
from .frames import Frames
from .layers import Layer, find_layer
from .layout import Layout, grid_of, placing
from .masks import Masking, Masks
from .matching import Matching
from .openings import Openings
from .radius import DURATIONS, Radius, is_cell, joined_ellipse, parse_length, parse_radius
from .row_radii import RowRadii, refuse_unused_radii


class Grids:
    """The grids of a state, as one radius and one table of observations see them.

    `whole` names a time dimension that is no layer, because each observation acts on all of it. `measured` names the
    columns that hold values, errors and the like, and so are no positions. With `caps_radii`, a row's radius that is
    above the call's is cut down to it. With `for_covariances`, distances are the same from either end of a pair.
    `needs_distances` and `has_column_rows` are those of `Openings`. The dimensions `whole_levels` ride along, whatever
    the table says of its rows' levels.
    """

    def __init__(
        self,
        ds: xr.Dataset,
        table: Table,
        radius: Radius,
        periodic: Mapping[str, float] | None,
        mask: Masking | None = None,
        window: Any = None,
        member: str | None = None,
        whole: str | None = None,
        *,
        measured: Iterable[object] = (),
        caps_radii: bool = False,
        for_covariances: bool = False,
        needs_distances: bool = False,
        has_column_rows: bool = False,
        whole_levels: Collection[str] = (),
    ) -> None:
        self.ds = ds
        self.has_cells = is_cell(radius)
        cutoffs = parse_radius(radius)
        ellipse = None
        if not any(name in ds.dims or name in ds.coords for name in ("east", "north")):
            cutoffs, ellipse = joined_ellipse(cutoffs, for_covariances)
        self.periodic = _checked_periods(ds, periodic)
        self.meaning = Meaning(ds, member, lambda dim: bool(self._layer(dim)), whole, needs_north=bool(ellipse))
        self.masks = Masks(self.meaning, mask)
        self.warn = Warnings()
        self.frame_of = cache(self._find_frame)

        names = [name for name in measured if isinstance(name, str)]
        length = _window_length(window)
        self._table = table
        self._window = None if length else window
        self._caps_radii = caps_radii
        self._whole_levels = whole_levels
        self._openings = Openings(has_column_rows and not self.has_cells, needs_distances, for_covariances)
        self._layer = cache(self._find_layer)
        self._matching = Matching(self.meaning, table, names, length, self._layer, takes_all_levels=bool(whole_levels))
        levels = self._matching.levels
        self._frames = Frames(self.meaning, cutoffs, self.periodic, table, levels, ellipse, self.has_cells)
        self.cutoffs = self._frames.entries.cutoffs
        self._loads: dict[Any, Any] = {}
        self._is_first = True
        self._converted: dict[str, str] = {}
        self._like = partial(
            Grids,
            table=table,
            radius=radius,
            periodic=periodic,
            mask=mask,
            window=window,
            member=member,
            whole=whole,
            measured=names,
            caps_radii=caps_radii,
            for_covariances=for_covariances,
            needs_distances=needs_distances,
            has_column_rows=has_column_rows,
            whole_levels=whole_levels,
        )
        if window and len(table):
            self._check_window(window)

    def on(self, ds: xr.Dataset) -> "Grids":
        """Return the grids of another state of the same call. The table's times and levels are not held to that one."""
        grids = self._like(ds)
        grids.warn = self.warn
        grids._is_first = False
        return grids

    def in_columns(self, radius: Radius, dims: Collection[str]) -> "Grids":
        """Return the same grids under a radius with no vertical entry, where the levels along `dims` ride along."""
        periodic = {name: each for name, each in self.periodic.items() if set(self.ds[name].dims).isdisjoint(dims)}
        grids = self._like(self.ds, radius=radius, periodic=periodic, whole_levels=tuple(dims))
        grids.warn = self.warn
        grids._loads = self._loads
        grids._converted = self._converted
        grids._is_first = self._is_first
        return grids

    def with_converted_levels(
        self, table: Table, sample: str | None, observing: Callable[[frozenset[str], Table], np.ndarray] | None = None
    ) -> Table:
        """Return the table with a vertical position for the rows that give theirs in another measure.

        `observing(names, table)` marks the rows that observe one of some variables. Those of the surface stay there.
        """
        if not (len(table) and any(each.kind for each in self._matching.levels)):
            return table
        names = self.variables()
        target = self.target()
        if target is None:
            return table
        with_levels = self._with_levels()
        at_surface = observing and partial(observing, frozenset(names) - set(with_levels))
        wanting = Wanting(target.scale.column, target.is_endless, at_surface)
        columns = columns_to_convert(table, target, self._matching.levels, wanting)
        if not columns:
            return table

        conversion = Conversion.of(self.layout(with_levels[:1], written=()), table, target, columns, wanting, sample)
        self._converted |= conversion.described()
        return table.apply(conversion)

    def target(self) -> Target | None:
        """Return the vertical coordinate along which rows are placed on the main grid with levels, if there is one."""
        if not self.variables():
            return self._target(None)
        with_levels = self._with_levels()
        return self._target(with_levels[0]) if with_levels else None

    def _with_levels(self) -> list[str]:
        """List the variables in which rows are placed vertically, those of the main grid first."""
        groups = self.split(name for name in self.variables() if self._target(name))
        return [name for group in groups for name in group]

    def _target(self, name: str | None) -> Target | None:
        """Return the vertical coordinate along which rows are placed in a variable, or in a bare grid."""
        dims = tuple(self.ds.variables[name].dims if name else self.ds.dims)
        frame = self.frame_of(name) if name else self._frames.of(None, dims)
        if frame is None:
            return None
        layers = filter(None, (self._layer(str(dim)) for dim in dims if dim not in frame.dims))
        target = Target.of(frame, layers, self._table)
        return target if target and target.dim in dims else None

    def _check_window(self, window: Any) -> None:
        layers = [self._layer(str(dim)) for dim in self.ds.dims]
        has_time_layer = not self._frames.entries.timed and any(layer and layer.clock for layer in layers)
        if self._window and not has_time_layer:
            raise ValueError(
                f"window={window!r} says how a time layer takes its observations, but there is none: ds and the "
                f"observations must both have times, which the radius does not span and at= does not choose from"
            )

    def _find_layer(self, dim: str) -> Layer | None:
        if dim in self.meaning.members or dim == self.meaning.whole or dim in self._whole_levels:
            return None
        return find_layer(self.meaning, dim, self._table, self._window, self._matching.levels)

    def _find_frame(self, name: str) -> Frame | None:
        return self._frames.of(name, self.ds.variables[name].dims)

    def variables(self) -> list[str]:
        """Return the names of the numeric variables that lie on some horizontal grid."""
        return list(self._on_grids)

    @cached_property
    def _on_grids(self) -> list[str]:
        excluded = self._matching.bounds | observation_names(self.ds).keys() | self.masks.names
        found = []
        positions = set()
        for name in self.ds.data_vars:
            if not isinstance(name, str) or name in excluded or not _is_numeric(self.ds.variables[name]):
                continue
            frame = self.frame_of(name)
            if frame:
                found.append(name)
                positions |= {axis.name for axis in frame.axes if axis.is_horizontal}
        return [name for name in found if name not in positions]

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

    def _not_spatial(self, name: str) -> list[str]:
        frame = self.frame_of(name)
        spatial = frame.dims if frame else []
        return [dim for dim in map(str, self.ds.variables[name].dims) if dim not in spatial]

    def split(self, names: Iterable[str], by_layers: bool = False) -> list[list[str]]:
        """Group the variables by grid, and perhaps by their layers too. The largest group comes first."""
        groups: dict[object, list[str]] = {}
        for name in names:
            frame = self.frame_of(name)
            layers = self.layer_dims(name) if by_layers else None
            groups.setdefault((frame and frame.signature, layers), []).append(name)
        return sorted(groups.values(), key=lambda group: (-len(group), self.ds.variables[group[0]].size))

    def main(self) -> Layout:
        """Return the layout that `md.run` works on: the grid with the most variables."""
        groups = self.split(self.variables())
        if not groups:
            return self.layout()
        return self.layout(groups[0], also=self._matching.unused_layers())

    def layout(
        self, names: Sequence[str] = (), written: Sequence[str] | None = None, also: Sequence[str] = ()
    ) -> Layout:
        """Return the layout of variables that share a grid, or with no `names` that of the bare grid.

        Only those in `written` may be changed. By default, all may. `also` are layers that none of them has.
        """
        if names:
            deepest = sorted(names, key=lambda name: -self.ds.variables[name].ndim)
            seen = [*also, *(dim for name in deepest for dim in self.ds.variables[name].dims)]
            frame = self.frame_of(deepest[0])
        else:
            seen = list(self.ds.dims)
            frame = self._frames.of(None, tuple(seen))
        if frame is None:
            raise ValueError(f"ds has no grid that the radius spans; its dimensions are {list(self.ds.dims)}")
        _refuse_doubtful(frame, *map(self.frame_of, names))
        self._refuse_unused_periods(frame)

        order = list(dict.fromkeys(map(str, [*seen, *frame.dims])))
        layers = tuple(filter(None, (self._layer(dim) for dim in order if dim not in frame.dims)))
        for layer in layers:
            if self.meaning.doubt_about_levels(layer.name):
                raise ValueError(self.meaning.doubt_about_levels(layer.name))
        if self.has_cells:
            layers = tuple(layer._replace(edges=layer_edges(self.ds, layer)) for layer in layers)
        layered = [layer.dim for layer in layers]
        dims = tuple(dim for dim in order if dim in frame.dims or dim in layered)

        row_radii = RowRadii.of(frame, self.cutoffs, self._table, self._caps_radii)
        grid = grid_of(self.ds, dims, frame, layers, row_radii, self._openings)
        account = Account()
        if self._is_first and len(self._table):
            refuse_unused_radii(self._table, row_radii, {*self.ds.dims, *self.ds.coords})
            account = self._matching.account(frame, layers, names, is_written=written is None or bool(written))

        masks: dict[str, xr.Variable] = {}
        variables = {}
        for name in names:
            variables[name] = self._variable(name, dims, frame, written is None or name in written, masks)
        return Layout(
            meaning=self.meaning,
            dims=dims,
            frame=frame,
            layers=layers,
            grid=grid,
            variables=variables,
            masks=masks,
            warn=self.warn,
            loads=self._loads,
            account=account,
            row_radii=row_radii,
        )

    def account(self, layout: Layout) -> dict[str, str]:
        """Say what becomes of each of the table's positions, times and levels, as rows of text for the plan."""
        uses: dict[str, str] = {}
        for axis in layout.frame.axes:
            if axis.mapped and axis.mapped.angles:
                uses |= dict.fromkeys(axis.mapped.angles, "the position, projected onto the grid's map")
                continue
            column = axis.column_in(self._table)
            if column:
                uses[column] = f"the position along {axis.name}"

        for layer in layout.layers:
            uses[layer.column] = f"the layer along {layer.dim}"
            if layer.is_interpolated:
                uses[layer.column] += "; the state is sampled between the levels"
        for column, entry in layout.row_radii.columns.items():
            uses[column] = f"each row's own radius, for the entry {entry}"

        uses |= layout.account.described() | self._converted
        for column in self._matching.positions():
            uses.setdefault(column, "not used for this grid")
        return {f"column {column}": use for column, use in uses.items()}

    def _refuse_unused_periods(self, frame: Frame) -> None:
        spanned = {name for axis in frame.axes for name in (*axis.columns, *axis.span)}
        unused = sorted(set(self.periodic) - spanned)
        if unused:
            raise ValueError(f"periodic names {unused}, which the radius does not span: use some of {frame.dims}")

    def _variable(
        self, name: str, dims: tuple[str, ...], frame: Frame, written: bool, masks: dict[str, xr.Variable]
    ) -> Variable:
        """Describe how one variable lies on the grid, and add its mask to `masks`."""
        values = self.ds.variables[name]
        variable = placing(values, dims)
        extra = [dim for dim in values.dims if dim not in dims]
        if self.meaning.member in extra:
            variable = variable._replace(member=extra.index(self.meaning.member))
        variable = self.masks.applied(variable, name, frame, masks)

        lacking = set(dims) - set(values.dims)
        last = frame.axes[-1]
        if not (last.levels and last.kind == "vertical" and lacking == set(last.span)):
            return variable._replace(writable=written and not lacking)

        level, doubt = self.meaning.surface(last.levels, last.span[0])
        if doubt and written:
            raise ValueError(doubt)
        return variable._replace(writable=written, surface=(dims.index(last.span[0]), level))


def _refuse_doubtful(*frames: Frame | None) -> None:
    for frame in frames:
        if frame and frame.place and frame.place.doubt:
            raise ValueError(frame.place.doubt)


def _is_numeric(values: xr.Variable) -> bool:
    return isinstance(values.dtype, np.dtype) and values.dtype.kind in "biufc"


def _window_length(window: Any) -> float | None:
    """Check `window=`. Return its seconds if it is a duration, and otherwise None."""
    if window is None or (isinstance(window, str) and window in WINDOWS):
        return None
    with suppress(TypeError, ValueError):
        size, unit = parse_length(window, "window")
        if unit in DURATIONS:
            return size * DURATIONS[unit]
    raise ValueError(
        f"window={window!r} must be 'ending' or 'starting' if the labels of time end or start their cells, or "
        f"'centred'. For a state with one time, it may be the length of the analysis window, such as '10 days'"
    )


def _checked_periods(ds: xr.Dataset, periodic: Mapping[str, float] | None) -> Mapping[str, float]:
    if not isinstance(periodic, Mapping | None):
        raise TypeError(f"periodic={periodic!r} must map a dimension to its period, such as {{'x': 40}}")
    for name, period in (periodic or {}).items():
        if not isinstance(period, Real) or isinstance(period, bool) or not 0 < float(period) < math.inf:
            raise ValueError(f"periodic[{name!r}]={period!r} must be the period, a positive number such as 40")
        if name not in ds.dims and name not in ds.coords:
            raise ValueError(f"periodic names {name!r}, which ds lacks: use some of {list(ds.dims)}")
    return periodic or {}
