"""Read the columns `radius` and `radius_NAME`, which give a row a reach of its own."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from ..observations.roles import VERTICAL
from ..observations.table import Table
from ..observations.times import durations
from ..units import convert
from .axes import Frame, Spatial
from .radius import DURATIONS, HORIZONTAL, LOG, SPHERE, Cutoff, unit_name

_ROUNDING = 1e-12
"""By this share, a converted radius may exceed the call's."""


class _Source(NamedTuple):
    """A column of radii, and the entry of the call's radius that it sets."""

    column: str
    cutoff: Cutoff
    unit: str | None
    """That of the entry or, if it has none, of its coordinate."""


class RowRadii(NamedTuple):
    """Which of a table's columns set the reach along which of a frame's axes."""

    radius: float
    """The first entry of the call's radius."""
    general: _Source | None
    """The column `radius`. It sets the horizontal entry or, if there is none, shrinks them all alike."""
    own: dict[int, tuple[float, _Source | None]]
    """For the number of each axis that does not follow `general`: the call's cut-off, and any column for it."""
    are_capped: bool
    """Whether a finite radius above the call's is cut down to it, instead of refused."""

    @classmethod
    def of(cls, frame: Frame, cutoffs: Sequence[Cutoff], table: Table, are_capped: bool) -> "RowRadii":
        if frame.has_cells:
            return cls(frame.radius, None, {}, are_capped)

        main = next((each for each in cutoffs if each.name == HORIZONTAL), cutoffs[0])
        column = table.find("radius", f"radius_{HORIZONTAL}")
        half_axis = table.find("radius_east", "radius_north")
        if frame.ellipse and half_axis:
            raise ValueError(
                f"observations has the column {half_axis!r}, but every row's ellipse has the same shape: give the "
                f"column 'radius', which is the first of the two entries and shrinks both alike"
            )
        general = None
        if column:
            general = _source(column, next(axis for axis in frame.axes if axis.cutoff == main))

        own: dict[int, tuple[float, _Source | None]] = {}
        for number, axis in enumerate(frame.axes):
            if axis.cutoff.name == HORIZONTAL:
                continue
            column = table.find(*(f"radius_{name}" for name in (axis.cutoff.name, *axis.columns)))
            if column:
                own[number] = axis.radius, _source(column, axis)
            elif axis.cutoff.is_endless:
                continue
            elif frame.is_endless or (general and frame.has_horizontal):
                own[number] = axis.radius, None
        return cls(frame.radius, general, own, are_capped)

    @property
    def shaped(self) -> tuple[int, ...]:
        """The numbers of the axes along which each row has a cut-off of its own."""
        return tuple(self.own)

    @property
    def columns(self) -> dict[str, str]:
        """The columns that are read, each with the entry that it sets."""
        sources = [self.general, *(source for _, source in self.own.values())]
        return {source.column: source.cutoff.name for source in sources if source}

    def may_be_endless(self, number: int) -> bool:
        """Tell whether a column may give some rows no limit along an axis."""
        return number in self.own and self.own[number][1] is not None

    def read(self, table: Table) -> tuple[np.ndarray | None, dict[int, np.ndarray]]:
        """Return the rows' radii in the unit of the first entry, and their cut-offs along the `shaped` axes."""
        radii = None
        if self.general:
            radii = self._sizes(table, self.general) * (self.radius / self.general.cutoff.size)
            radii = np.minimum(radii, self.radius)

        cutoffs = {}
        for number, (whole, source) in self.own.items():
            cutoffs[number] = np.full(len(table), whole)
            if source:
                cutoffs[number] *= self._sizes(table, source) / source.cutoff.size
        return radii, cutoffs

    def _sizes(self, table: Table, source: _Source) -> np.ndarray:
        """Return a column in the unit of its entry. NaN becomes the entry itself, which may be infinite."""
        if not len(table):
            return np.empty(0)
        most = math.inf if source.cutoff.is_endless else source.cutoff.size
        sizes = _converted(table, source)
        is_general = source is self.general
        has_no_limit = np.zeros(len(table), bool) if is_general else sizes == math.inf

        is_bad = sizes <= 0
        if not self.are_capped:
            is_bad |= (sizes > most * (1 + _ROUNDING)) & ~has_no_limit
        unlimited = "For rows with no limit, make the call's np.inf" if is_general else "Write np.inf for no limit"
        rule = (
            f"a row's radius must be positive and at most the call's, {source.cutoff}, and in the same unit unless the "
            f"table declares another; or NaN for that. {unlimited}"
        )
        table.refuse(is_bad, f"the {source.column}", sizes, rule)
        return np.where(has_no_limit, math.inf, np.fmin(sizes, most))


def _source(column: str, axis: Spatial) -> _Source:
    unit = axis.cutoff.unit or axis.values.attrs.get("units")
    return _Source(column, axis.cutoff, unit_name(unit))


def _converted(table: Table, source: _Source) -> np.ndarray:
    column = source.column
    what = f"the column {column!r}"
    values = table.columns[column]
    if source.unit in DURATIONS and values.dtype.kind in "mO":
        return durations(values, None, what) / DURATIONS[source.unit]

    given = unit_name(table.units.get(column))
    sizes = table.numbers(column)
    if given is None and source.cutoff.has_assumed_unit and np.isfinite(sizes).any():
        raise ValueError(
            f"{what} declares no unit, nor does the call's infinite radius: write that as '{source.cutoff}', or "
            f"set table.attrs['units'] = {{{column!r}: {source.unit!r}}}"
        )
    if given is None or given == source.unit:
        return sizes
    if given in SPHERE and source.unit in SPHERE:
        return sizes * SPHERE[source.unit] / SPHERE[given]
    if given in DURATIONS and source.unit in DURATIONS:
        return sizes * DURATIONS[given] / DURATIONS[source.unit]
    if LOG in (given, source.unit):
        raise ValueError(f"{what} is in {given}, but the call's radius is in {source.unit}: give both in the same unit")
    return convert(sizes, given, source.unit, what=what, difference=True)


def refuse_unused_radii(table: Table, row_radii: RowRadii, coordinates: Collection[object]) -> None:
    """Refuse a column `radius_NAME` whose NAME is a coordinate, but no entry of the radius."""
    for column in table.names:
        prefix, _, name = column.partition("_")
        is_a_coordinate = name in coordinates or name in ("time", "vertical") or VERTICAL.fullmatch(name)
        if prefix.casefold() == "radius" and is_a_coordinate and column not in row_radii.columns:
            raise ValueError(
                f"observations has the column {column!r}, but radius has no entry {name!r} for it to set: "
                f"add that entry, with the largest of the rows' radii, or drop the column"
            )
