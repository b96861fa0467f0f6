"""Give a vertical position to the rows that state theirs in another measure, such as a height beside pressures.

Each is converted once, through the column of the members' mean at its own place and time, and that one position then
serves on all grids.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations
from typing import NamedTuple

import numpy as np

from ..conventions.vertical import Vertical
from ..observations.polls import Summary
from ..observations.schema import HEIGHTS, LevelColumn, Upward
from ..observations.table import CONVERTED, SAMPLED, Table
from ..units import convert
from .axes import Frame
from .layers import Layer
from .layout import Layout
from .openings import whole_columns
from .positions import Placer
from .scales import Places, Route, Scale, ThroughColumns, Way, is_alike, route_of

RowChoice = Callable[[Table], np.ndarray]

_SCALE_HEIGHTS_APART = 0.1
_METRES_APART = 800.0
"""In the air, a row's height and its pressure contradict each other if they lie further apart than either of these."""
_METRES_APART_IN_THE_SEA = 50.0


class Target(NamedTuple):
    """The vertical coordinate that rows are converted to: the radius's, or else that of the layers."""

    scale: Scale
    dim: str
    is_endless: bool

    @classmethod
    def of(cls, frame: Frame, layers: Iterable[Layer], table: Table) -> "Target | None":
        for axis in frame.axes:
            if axis.levels:
                scale = Scale(axis.name, axis.values, axis.levels.vertical, axis.column_in(table), axis.levels.columns)
                return cls(scale, axis.span[0], axis.cutoff.is_endless)
        for layer in layers:
            if layer.vertical:
                return cls(Scale(layer.name, layer.labels, layer.vertical, layer.column), layer.dim, is_endless=False)
        return None


class Wanting(NamedTuple):
    """Marks the rows that need a vertical position, and give none in the target's own column."""

    column: str | None
    is_endless: bool
    at_surface: RowChoice | None

    def __call__(self, table: Table) -> np.ndarray:
        rows = np.isnan(table.numbers(self.column)) if self.column else np.ones(len(table), bool)
        if self.at_surface:
            rows &= ~self.at_surface(table)
        if self.is_endless:
            rows &= table.columns.get(SAMPLED, np.True_) & ~whole_columns(table)
        return rows

    def giving(self, columns: Sequence[LevelColumn], table: Table) -> set[tuple[str, ...]]:
        """Return each combination of `columns` in which one of these rows has numbers, but for those outranked."""
        rows = self(table)
        given = {each: np.isfinite(table.numbers(each.name)[rows]) for each in columns}
        for one, other in permutations(columns, 2):
            if _outranks(one, other):
                given[other] &= ~given[one]
        codes = np.unique(sum(marks.astype(np.int64) << bit for bit, marks in enumerate(given.values())))
        return {tuple(each.name for bit, each in enumerate(columns) if code >> bit & 1) for code in codes}


def _outranks(one: LevelColumn, other: LevelColumn) -> bool:
    """Tell whether a row that has numbers in both columns is placed by the first."""
    if other.kind is Upward.LENGTH:  # a radar's z counts from its antenna
        return one.kind not in (Upward.LENGTH, Upward.PRESSURE)
    return one.kind is other.kind and one.name.casefold() == one.kind  # as Argo's pressure is beside its PRES


def columns_to_convert(
    table: Table, target: Target, candidates: Sequence[LevelColumn], wanting: Wanting
) -> list[LevelColumn]:
    """Return those of the columns that may hold levels, in which alone some row gives its vertical position."""
    own = target.scale
    others = [each for each in candidates if each.name != own.column and _may_place(each, own.vertical)]
    if not others:
        return []
    combinations = set().union(*table.collect(partial(wanting.giving, others)))
    for names in sorted(combinations):
        _refuse_rivals([each for each in others if each.name in names], own.name)
    used = [each for each in others if any(each.name in names for names in combinations)]
    if own.column is None and all(is_alike(each, own.vertical) for each in used):
        return []  # if one of these could serve, it would be the target's own column
    return sorted(used, key=lambda each: (each.kind is Upward.LENGTH, not is_alike(each, own.vertical)))


def _may_place(column: LevelColumn, vertical: Vertical) -> bool:
    """Tell whether a column's numbers are positions along such a coordinate, in the rows that give no other."""
    if column.kind is Upward.DEPTH:  # in the air, it is a depth in the soil or the snow
        return vertical.ocean or vertical.measure is None
    if vertical.ocean and vertical.measure == "length":  # there, a height is a wave's or a satellite's
        return column.kind in (Upward.PRESSURE, Upward.LENGTH)
    return column.kind in (Upward.PRESSURE, *HEIGHTS)


def _refuse_rivals(columns: Sequence[LevelColumn], name: str) -> None:
    pressures = [each.name for each in columns if each.kind is Upward.PRESSURE]
    lengths = [each.name for each in columns if each.name not in pressures]
    for rivals in (pressures, lengths):
        if len(rivals) > 1:
            raise ValueError(
                f"rows without a {name!r} have numbers in the columns {rivals}, and either could be their vertical "
                f"position: put the positions in one of them, and drop the others"
            )


@dataclass(frozen=True, eq=False)
class Conversion:
    """The step that adds the column `CONVERTED` to a table."""

    placer: Placer
    sample: str | None
    wanting: Wanting
    routes: tuple[Route, ...]
    anywhere: float
    """Some value of the target, at which rows are put while their columns are found."""

    @classmethod
    def of(
        cls,
        layout: Layout,
        table: Table,
        target: Target,
        columns: Sequence[LevelColumn],
        wanting: Wanting,
        sample: str | None,
    ) -> "Conversion":
        routes = tuple(route_of(layout, table, target.scale, target.dim, column) for column in columns)
        anywhere = float(np.nanmax(target.scale.values.values))
        return cls(Placer.of(layout), sample, wanting, routes, anywhere)

    def described(self) -> dict[str, str]:
        """Say what becomes of each column, for the plan."""
        return {str(each.source.column): f"converted to {each.target.name}, {each.described}" for each in self.routes}

    def __call__(self, table: Table) -> Table:
        grid = self.placer.grid.plain
        placed = self.placer.place(table.assign(**{CONVERTED: np.full(len(table), self.anywhere)}))
        _, location, _ = placed.on(grid, self.sample)
        places = Places(location, latitudes=placed.coordinates[0])
        has_column = np.isfinite(placed.coordinates).all(axis=0)

        def on_rows(way: Way, values: np.ndarray, marks: np.ndarray) -> np.ndarray:
            rows = np.flatnonzero(marks & has_column)
            found = np.full(len(table), np.nan)
            found[rows] = way(values[rows], places.take(rows))
            return found

        is_wanting = self.wanting(table)
        converted = np.full(len(table), np.nan)
        for route in self.routes:
            column = route.source.column
            given = route.source.read(table)
            if route.source.is_log:
                table.refuse(given <= 0, f"the {column}", given, "a pressure must be positive")

            known = np.fmax(route.target.read(table), converted)
            has_both = np.isfinite(given) & np.isfinite(known)
            _refuse_contradictions(table, route, given, expected=on_rows(route.backward, known, has_both))

            rows = is_wanting & np.isfinite(given) & np.isnan(known)
            converted = np.fmax(converted, on_rows(route.forward, given, rows))
            if isinstance(route, ThroughColumns) and route.may_be_above_ground:
                marks = on_rows(route.under_the_ground, given, rows)
                table.demand(f"{column} counts from the sea", partial(_mostly_under_the_ground, str(column)), marks)
        unit = self.routes[0].target.unit  # which another grid of the state may not share
        units = {**table.units, CONVERTED: unit} if unit else table.units
        return replace(table.assign(**{CONVERTED: converted}), units=units)


def _refuse_contradictions(table: Table, route: Route, given: np.ndarray, expected: np.ndarray) -> None:
    """Refuse a column that is far from the vertical position in the rows that give both. It is then something else."""
    source = route.source
    if source.is_log:
        margin = _SCALE_HEIGHTS_APART
    elif source.vertical.ocean:
        usual = "dbar" if source.vertical.measure == "pressure" else "m"
        margin = float(convert(_METRES_APART_IN_THE_SEA, usual, source.unit, what=source.name))
    else:
        margin = float(convert(_METRES_APART, "m", source.unit, what=source.name))

    is_far = abs(source.straight(given) - source.straight(expected)) > margin
    if is_far.any():
        rule = (
            f"that row's {route.target.name!r} lies at about {expected[is_far.argmax()]:.5g} {source.unit or ''}, so "
            f"the two contradict each other. Keep only the one that is the row's position, and set the other to NaN"
        )
        table.refuse(is_far, f"the {source.column}", given, rule)


def _mostly_under_the_ground(column: str, marks: Summary) -> str | None:
    if marks.total <= marks.size / 2:
        return None
    return (
        f"the column {column!r} puts most of its rows far below the lowest level of ds, as if it counted from the "
        f"ground. If it does, add the ground's elevation. Once it counts from the sea, call it 'altitude'"
    )
