"""Sample a block's state through stencils: whole columns, and the means over footprints."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..functions.arguments import Doubt
from ..geometry.locate import Location
from .blending import mean
from .coasts import is_zero
from .fills import is_filled, may_hold_fills
from .state import Sampler, Samplers
from .stencils import (
    COLUMN_OF,
    Entries,
    Held,
    StencilGrid,
    Stencils,
    Surface,
    cell_entries,
    footprint_entries,
    variable_of,
)
from .weighted import weighted_means

_ENTRY_BYTES = 64
"""About what a batch needs for each point of a footprint."""


class _Gathered(NamedTuple):
    """One variable at all the points that a trigger's stencils read, so that each point is fetched only once."""

    points: np.ndarray
    values: np.ndarray
    """A contiguous row of floats for each point. A complex number takes two."""
    shape: tuple[int, ...]
    """That of one point's values."""
    is_complex: bool
    suspects: np.ndarray | None
    """For each point, whether it holds a fill value, is 0 and is far from 0, if any may be land."""


class StencilReader:
    """Reads the variables of one grid for the rows of one trigger."""

    def __init__(self, sampler: Sampler, grid: StencilGrid, stencils: Stencils, surface: Surface | None) -> None:
        self.sampler = sampler
        self.grid = grid
        self.stencils = stencils
        self.surface = surface
        self._points: dict[bool, np.ndarray] = {}
        self._gathered: dict[tuple[str, bool], _Gathered] = {}
        self._last_search: tuple[np.ndarray, Held] | None = None

    def row_bytes(self) -> int:
        """Return about the most that one row adds to a batch, beside the state at a point."""
        total = 0
        if self.stencils.is_column.any() and self.grid.levels is not None:
            for name, variable in self.sampler.variables.items():
                if variable.axes[self.grid.levels] is not None:
                    at_a_point = variable.on_grid(self.sampler.state[name]).shape[len(variable.axes) :]
                    total += 8 * math.prod(at_a_point) * self.grid.shape[self.grid.levels]
        if self.surface is not None:
            total += _ENTRY_BYTES * int(self.surface.counts(self.stencils).max(initial=0))
        return total

    def columns(self, name: str, rows: slice) -> np.ndarray:
        """Interpolate a variable's columns to some observations. Those that need no column get zeros."""
        variable = self.sampler.variables[name]
        is_column = self.stencils.is_column[rows]
        own = np.flatnonzero(is_column)
        location = self.sampler.location.take(rows).take(own)
        gathered = self._gather(name, is_column=True)
        points, weights = self.grid.corners(location, self._dims(name), without=[self.grid.levels])
        if variable.classes:
            return self._nearest(gathered, points, weights, own, len(is_column))
        return self.finished(name, self._means(name, gathered, cell_entries(points, weights), own, len(is_column)))

    def can_average(self, name: str) -> bool:
        """Tell whether a variable has a mean over a footprint. Classes have none, and a parameter is its own."""
        variable = self.sampler.variables[name]
        dims = self.surface.dims if self.surface else ()
        return not variable.classes and any(variable.axes[dim] is not None for dim in dims)

    def footprints(self, name: str, rows: np.ndarray, is_column: bool) -> np.ndarray:
        """Return a variable's mean over the footprints of some observations, or NaN where none of it is valid.

        The mean of a direction is that of its unit vectors. That of a wind's component on a turned grid is a vector
        too, whose real part is eastward if the component lies along x.
        """
        variable = self.sampler.variables[name]
        location = self.sampler.location.take(rows)
        if is_column or location.vertical is None or variable.axes[location.vertical] is None:
            return self._across(name, rows, location, is_column, level=None)

        def on_levels() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for level, weight in location.levels(by_member=variable.member is not None):
                yield self._across(name, rows, location, is_column, level), weight

        return mean(on_levels(), variable.member, least=0.5)

    def finished(self, name: str, means: np.ndarray) -> np.ndarray:
        """Turn the mean vectors of a direction back into angles. Return any other variable's means as they are."""
        turn = self.grid.directions.get(name)
        return np.angle(means) * (turn / (2 * math.pi)) % turn if turn else means

    def _across(
        self, name: str, rows: np.ndarray, location: Location, is_column: bool, level: np.ndarray | None
    ) -> np.ndarray:
        """Return the means over some footprints on one level each, or of their whole columns."""
        surface = self.surface
        assert surface is not None
        without = [*surface.dims, self.grid.levels] if is_column else [*surface.dims]
        dims = [dim for dim in self._dims(name) if dim != location.vertical]
        points, weights = self.grid.corners(location, dims, without, level)
        held = self._search(rows)
        entries = footprint_entries(surface, held, points, weights)

        gathered = self._gather(name, is_column)
        targets = np.arange(len(rows))
        if name not in surface.angles:
            return self._means(name, gathered, entries, targets, len(rows))
        angles = np.repeat(surface.angles[name][held.places], points.shape[1])
        eastward = self._means(name, gathered, entries, targets, len(rows), np.cos(angles))
        northward = self._means(name, gathered, entries, targets, len(rows), np.sin(angles))
        return eastward + 1j * northward

    def _dims(self, name: str) -> list[int]:
        return [dim for dim, axis in enumerate(self.sampler.variables[name].axes) if axis is not None]

    def _search(self, rows: np.ndarray) -> Held:
        """Find the points of some footprints. All variables and levels of a batch ask for the same ones."""
        assert self.surface is not None
        last = self._last_search
        if last is None or not np.array_equal(last[0], rows):
            last = self._last_search = rows, self.surface.within(self.stencils.take(rows))
        return last[1]

    def _means(
        self,
        name: str,
        gathered: _Gathered,
        entries: Entries,
        targets: np.ndarray,
        count: int,
        factors: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return `count` rows, in which the `targets` hold the means over their entries, each times its factor."""
        starts, points, weights = entries
        slots = np.searchsorted(gathered.points, points)
        if gathered.suspects is not None:
            self._refuse_land(name, gathered.suspects, entries, slots)

        means = np.zeros((count, gathered.values.shape[1]))
        shares = weights if factors is None else weights * factors
        weighted_means(gathered.values, starts, slots, weights, shares, targets, means)
        return (means.view(complex) if gathered.is_complex else means).reshape(count, *gathered.shape)

    def _nearest(
        self, gathered: _Gathered, points: np.ndarray, weights: np.ndarray, targets: np.ndarray, count: int
    ) -> np.ndarray:
        """Return the classes at the corner with the most weight that has one."""
        chosen = np.full((len(targets), gathered.values.shape[1]), np.nan)
        rows = np.arange(len(targets))
        for corner in np.argsort(-weights, axis=1, kind="stable").T:
            values = gathered.values[np.searchsorted(gathered.points, points[rows, corner])]
            chosen = np.where(np.isnan(chosen) & (weights[rows, corner, None] > 0), values, chosen)
        classes = np.zeros((count, gathered.values.shape[1]))
        classes[targets] = chosen
        return classes.reshape(count, *gathered.shape)

    def _refuse_land(self, name: str, suspects: np.ndarray, entries: Entries, slots: np.ndarray) -> None:
        """Raise if any of these stencils reads land that is stored as 0 or as a fill value."""
        variable = self.sampler.variables[name]
        watch = variable.watch
        assert watch
        rows = np.arange(len(entries.starts) - 1)
        shares = np.zeros((len(rows), suspects.shape[1]))
        weighted_means(suspects, entries.starts, slots, entries.weights, entries.weights, rows, shares)
        on_fill, on_zero, on_far = (shares > 0).T
        if on_fill.any():
            raise Doubt(watch.refusal_of_fills)
        if on_zero.any() and (watch.found or (on_zero & on_far).any() or self.sampler.has_coast(name, watch)):
            raise Doubt(watch.refusal)

    def _gather(self, name: str, is_column: bool) -> _Gathered:
        if (name, is_column) not in self._gathered:
            self._gathered[name, is_column] = self._read(name, is_column)
        return self._gathered[name, is_column]

    def _read(self, name: str, is_column: bool) -> _Gathered:
        variable = self.sampler.variables[name]
        if variable.doubt:
            raise Doubt(variable.doubt)
        if is_column not in self._points:
            find = self.grid.column_points if is_column else self.grid.footprint_points
            self._points[is_column] = find(self.sampler.location, self.stencils, self.surface)
        points = self._points[is_column]

        if is_column:
            values = self._whole_columns(name, points)
            member = None if variable.member is None else 1
        else:
            values = self.sampler.at_points(name, list(np.unravel_index(points, self.grid.shape)))
            member = None if variable.member is None else 1 + variable.member
        suspects = self._suspects(name, values, member)

        shape = tuple(size for size in values.shape[1:] if size != 1 or not is_column)
        if name in self.grid.directions:
            values = np.exp(values.astype(float) * (2j * math.pi / self.grid.directions[name]))
        is_complex = values.dtype.kind == "c"
        if is_complex:
            values = values.astype(complex, copy=False).reshape(len(points), math.prod(shape)).view(float)
        elif values.dtype not in (np.float32, np.float64):
            values = values.astype(float)
        width = math.prod(shape) * (2 if is_complex else 1)
        return _Gathered(points, np.ascontiguousarray(values).reshape(len(points), width), shape, is_complex, suspects)

    def _whole_columns(self, name: str, points: np.ndarray) -> np.ndarray:
        """Read a variable's columns, with the axis of members after that of the points, and the others in its order."""
        variable = self.sampler.variables[name]
        along = None if self.grid.levels is None else variable.axes[self.grid.levels]
        wanted = points[None] if along is None else self.grid.on_all_levels(points)
        values = self.sampler.at_points(name, list(np.unravel_index(wanted.ravel(), self.grid.shape)))
        values = values.reshape(*wanted.shape, *values.shape[1:])

        riding = [axis for axis in range(self.sampler.state[name].ndim) if axis not in variable.axes]
        places = {axis: 2 + number for number, axis in enumerate(riding)}
        first = [] if variable.member is None else [places.pop(riding[variable.member])]
        places[-1 if along is None else along] = 0
        return np.ascontiguousarray(values.transpose(1, *first, *(places[axis] for axis in sorted(places))))

    def _suspects(self, name: str, values: np.ndarray, member: int | None) -> np.ndarray | None:
        watch = self.sampler.variables[name].watch
        if watch is None or (values.all() and not may_hold_fills(values)):
            return None
        marks = is_filled(values, member), is_zero(values, member), watch.is_far(values, member)
        return np.stack([each.reshape(len(values), -1).any(axis=1) for each in marks], axis=1).astype(float)


class StencilSamplers(Samplers):
    """Samples the variables of several grids, for rows of which some have columns or footprints.

    A variable's name gives its ordinary sample, or the mean over the footprint of a row that has one. After
    `COLUMN_OF`, it gives whole columns.
    """

    def __init__(self, samplers: Sequence[Sampler], readers: Sequence[StencilReader]) -> None:
        super().__init__(samplers)
        self.readers = {name: reader for reader in readers for name in reader.sampler.variables}
        with_columns = [name for name, reader in self.readers.items() if reader.stencils.is_column.any()]
        self.names = (*self.names, *(COLUMN_OF + name for name in with_columns))

    def sample(self, name: str, rows: slice) -> np.ndarray:
        is_column = name.startswith(COLUMN_OF)
        name = variable_of(name)
        reader = self.readers.get(name)
        if reader is None:
            return super().sample(name, rows)

        values = reader.columns(name, rows) if is_column else super().sample(name, rows)
        stencils = reader.stencils.take(rows)
        wide = np.flatnonzero(stencils.is_wide & (stencils.is_column == is_column))
        if len(wide) and reader.can_average(name):
            means = self._footprints(name, rows.start + wide, is_column)
            values[wide] = np.where(np.isnan(means), values[wide], means)
        return values

    def _footprints(self, name: str, rows: np.ndarray, is_column: bool) -> np.ndarray:
        """Return the means over footprints. A wind is averaged eastward and northward, and turned to the row's axes."""
        reader = self.readers[name]
        if reader.surface is None or name not in reader.surface.angles:
            return reader.finished(name, reader.footprints(name, rows, is_column))

        first = reader.grid.winds.index(name) // 2 * 2
        along_x, along_y = reader.grid.winds[first : first + 2]
        wind = self.readers[along_x].footprints(along_x, rows, is_column)
        wind = wind + 1j * self.readers[along_y].footprints(along_y, rows, is_column)
        wind = (wind.T * np.exp(-1j * reader.stencils.angles[rows])).T
        return np.asarray(wind.real if name == along_x else wind.imag)
