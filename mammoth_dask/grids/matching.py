"""Set a table's times and levels against a state's dimensions, and find what is left over on either side."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import cached_property

import numpy as np
import xarray as xr

from ..conventions.clock import clock_of, dates_in
from ..conventions.dimensions import MEMBER_NAMES, is_time, is_time_dim, link, twins
from ..conventions.meaning import Meaning
from ..conventions.vertical import is_vertical, vertical_of
from ..observations.cells import has_cells
from ..observations.columns import first_known
from ..observations.roles import is_horizontal, time_parts
from ..observations.schema import (
    HEIGHTS,
    LevelColumn,
    Upward,
    counter_columns,
    date_columns,
    level_columns,
    numbered_times,
)
from ..observations.table import Table
from ..observations.times import dates_after
from .account import Account, Label, Moment
from .axes import Frame
from .layers import Layer, vertical_along
from .levels import matching_column


class Matching:
    """One table against one state.

    `measured` are the columns that hold no positions, and `window` is the length of the analysis window in seconds, if
    the user gave one. `layer(dim)` returns the layer that a dimension is. With `takes_all_levels`, the method
    itself tells the rows' levels apart.
    """

    def __init__(
        self,
        meaning: Meaning,
        table: Table,
        measured: Collection[str],
        window: float | None,
        layer: Callable[[str], Layer | None],
        takes_all_levels: bool = False,
    ) -> None:
        self._takes_all_levels = takes_all_levels
        self.meaning = meaning
        self.ds = meaning.ds
        self.table = table
        self._measured = measured
        self.window = window
        self.layer = layer
        self.times = [column for column in date_columns(table) or counter_columns(table) if column not in measured]
        self.levels = level_columns(table, measured)

    def positions(self) -> list[str]:
        """Return the columns that surely hold times or levels."""
        return [*self.times, *(each.name for each in self.levels if each.kind)]

    @cached_property
    def bounds(self) -> set[Hashable]:
        """The names of the variables that hold the bounds of others."""
        return {link(each, "bounds") for each in self.ds.variables.values()}

    @cached_property
    def _dims_in_use(self) -> set[Hashable]:
        """The dimensions of the data variables that have several, which leaves out lists of times and levels."""
        variables = [self.ds.variables[name] for name in self.ds.data_vars if name not in self.bounds]
        return {dim for values in variables if values.ndim > 1 for dim in values.dims}

    def unused_layers(self) -> list[str]:
        """Return the dimensions of time or of levels that the table has a column for, but that no variable has."""
        dims = [str(dim) for dim, size in self.ds.sizes.items() if size > 1 and dim not in self._dims_in_use]
        return [layer.dim for layer in map(self.layer, dims) if layer and (layer.clock or layer.vertical)]

    def account(self, frame: Frame, layers: Sequence[Layer], names: Sequence[str], is_written: bool) -> Account:
        """Return what a grid leaves of the table's times and levels. `names` are its variables, and none if it is bare.

        A variable that lacks the state's times or levels may be read by rows of them all. If it has members they may
        update it too, since its covariances say how.
        """
        placed = {*frame.dims, *(layer.dim for layer in layers)}
        if not names:
            self._refuse_lost_dims(frame, placed)
        dims = {str(dim) for name in names for dim in self.ds.variables[name].dims}
        matched = list(layers)
        if self.meaning.member in dims or not is_written:
            matched += filter(None, (self.layer(str(dim)) for dim in self._dims_in_use - placed))

        takes_levels = self._takes_all_levels or self._takes_levels(frame, matched)
        labels = self._labels(frame, with_levels=not takes_levels)
        read = {axis.column_in(self.table) for axis in frame.axes}
        read |= {layer.column for layer in layers if layer.labels.size > 1}
        labels = [label for label in labels if label.column not in read]
        read |= {label.column for label in labels}

        account = Account(labels=tuple(labels))
        if not (takes_levels or any(label.vertical and label.vertical.measure == "pressure" for label in labels)):
            occasion = (*self.times, *filter(None, map(self.table.find, ("time", "variable", "system"))))
            account = account._replace(
                levels=tuple(each for each in self._blendable() if each.name not in read),
                occasion=tuple(name for name in dict.fromkeys(occasion) if self.table.columns[name].ndim == 1),
            )

        if not self._takes_times(frame, matched):
            riding = sorted(dims - placed - set(self.meaning.members))
            undated = [dim for dim in riding if self.ds.sizes[dim] > 1 and self._counts_time(dim)]
            numbered = [] if self.times or self.window else numbered_times(self.table)
            return account._replace(
                numbered=tuple(column for column in numbered if column not in {*read, *self._measured}),
                times=tuple(column for column in self.times if column not in read),
                moment=self._moment() if self.times else None,
                window=self.window,
                undated=undated[0] if undated and self.times else None,
            )
        if self.window:
            raise ValueError(
                "window= gives the length of an analysis window, which is for a state with one time, but the rows are "
                "matched to the times of ds: leave it out, or pass 'starting', 'ending' or 'centred'"
            )
        return account

    def _blendable(self) -> list[LevelColumn]:
        """Return the levels that one map must not blend. A radar's gates rise with its beam, and make a composite."""
        is_a_scan = self.table.find("azimuth")
        return [each for each in self.levels if not (is_a_scan and each.kind in HEIGHTS)]

    def _takes_times(self, frame: Frame, layers: Sequence[Layer]) -> bool:
        member = self.meaning.member
        is_a_climatology = member is not None and is_time_dim(self.ds, member)  # which serves every date
        if self.meaning.whole or is_a_climatology or any(axis.clock for axis in frame.axes):
            return True
        for layer in layers:
            if has_cells(layer.clock) if layer.clock else layer.labels.size > 1 and self._counts_time(layer.dim):
                return True
        return False

    def _takes_levels(self, frame: Frame, layers: Sequence[Layer]) -> bool:
        sure = {each.name for each in self.levels if each.kind}
        if any(axis.levels or axis.column_in(self.table) in sure for axis in frame.axes):
            return True
        return any(layer.labels.size > 1 and (layer.vertical or layer.column in sure) for layer in layers)

    def _counts_time(self, dim: str) -> bool:
        return bool(time_parts([dim]) or dim == "season" or clock_of(self.ds, dim))

    def _refuse_lost_dims(self, frame: Frame, placed: Collection[str]) -> None:
        """Refuse a dimension of a bare grid that the result would lack."""
        for dim, size in self.ds.sizes.items():
            dim = str(dim)
            if size == 1 or dim in placed or dim in self.meaning.members or dim == self.meaning.whole:
                continue
            if self._is_of_the_grid(dim) and not any(twins(self.ds, dim, other) for other in placed):
                raise ValueError(
                    f"the grid has the dimension {dim!r}, but the observations do not say where along it they lie, so "
                    f"the result would lack it: their columns are {self.table.names}. Add or rename a column {dim!r}, "
                    f"or take it out of the grid with ds.drop_dims({dim!r})"
                )

    def _is_of_the_grid(self, dim: str) -> bool:
        """Tell whether a dimension belongs to a bare grid, and not to a list, to bounds or to another map."""
        having = {name: values for name, values in self.ds.variables.items() if dim in values.dims}
        if any(is_horizontal(name, values.attrs) for name, values in having.items()):
            return False
        labels = [str(name) for name, values in having.items() if name in self.ds.coords and values.ndim == 1]
        if labels and (self._counts_time(dim) or any(vertical_along(self.meaning, name) for name in labels)):
            return True
        return dim in labels and all(name in self.ds.coords and name not in self.bounds for name in having)

    def _moment(self) -> Moment | None:
        """Return the state's time, if it has just one."""
        name, dates = next(iter(dates_in(self.ds).items()), ("", None))
        if dates is None or dates.size != 1:
            return None
        date = first_known(dates.values.ravel())
        if date is None:
            return None

        bounds = self._bounds_of(dates)
        if bounds is None or not is_time(bounds):
            return Moment(name, date, None)
        start, end = sorted(dates_after(date, bounds))
        return Moment(name, date, (start, end))

    def _labels(self, frame: Frame, with_levels: bool) -> list[Label]:
        """Return the coordinates of which the state has one value, and for which the table has a column."""
        labels = []
        for name in map(str, self.ds.coords):
            values = self.ds.variables[name]
            is_single = values.size == 1 and values.dtype.kind in "iufm" and set(values.dims).isdisjoint(frame.dims)
            if not is_single or name.casefold() in MEMBER_NAMES or values.attrs.get("standard_name") == "realization":
                continue
            if self.meaning.whole in (name, *values.dims):  # rows of every time act at the one that `at=` chose
                continue
            label = self._label(name, values)
            if label and (with_levels or not label.vertical):
                labels.append(label)
        return labels

    def _label(self, name: str, values: xr.Variable) -> Label | None:
        column = self.table.find(name)
        if not (column or self.levels):
            return None

        vertical = None
        is_level = is_vertical(name, values, self.meaning.models) or name.startswith("isobaric")
        if is_level and values.dtype.kind != "m":
            vertical = vertical_of(self.ds, name, values.set_dims(values.dims or name), self.meaning.models)
            # A table's `height` is as often that of its stations, so only a column of the same name is held to one.
            sure = [each for each in self.levels if each.kind in (Upward.PRESSURE, Upward.DEPTH)]
            column = column or matching_column(sure, name, values, vertical)
            is_no_position = column in self.table.declared.get("standard_name", {}) or column in self._measured
            if is_no_position and all(each.name != column for each in self.levels):
                return None
        if column is None:
            return None

        bounds = self._bounds_of(values)
        ends = None
        if bounds is not None and bounds.dtype.kind in "iuf":
            ends = float(bounds.min()), float(bounds.max())
        return Label(name, column, values.to_base_variable().compute(), vertical, ends)

    def _bounds_of(self, values: xr.Variable) -> np.ndarray | None:
        bounds = self.ds.variables.get(link(values, "bounds"))
        return bounds.values.ravel() if bounds is not None and bounds.size == 2 else None
