"""Optimal interpolation: the best linear estimate at each point."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...geometry.space import Space
from ...grids.layout import Layout
from ...grids.outputs import cleared
from ...grids.positions import Placer
from ...grids.radius import Radius, in_unit_of, parse_length
from ...inputs import Observations, State
from ...observations.table import Table
from ...planning.schedule import Use
from ...units import convert
from ..correcting import (
    correctable,
    limits_before_turning,
)
from ..counting import COUNT
from ..keywords import Spelling, keyword, limits, one_of, optional, positive_or_text, some_of
from ..method import Method, Solver, built_in
from ..observing.background import BackgroundError
from ..observing.columns import HEIGHT
from ..observing.conditioning import refuse_contradictions
from ..observing.rows import MeasuredRows, Needs, measured_rows
from ..observing.terrain import check_one_number, elevations_of
from ..parts import Analysis
from .estimating import KEPT, Estimating, ScaledTransition, Settings, Terrain
from .estimation import Estimation
from .leaving_out import LeavingOut
from .network import station_numbers
from .weights import Correlation


@dataclass(frozen=True, kw_only=True, eq=False)
class OptimalInterpolation(Solver):
    length_scale: float | str = keyword(
        kind="float or str",
        about="L in the correlation of the background's errors, with a unit or in that of the radius.",
        spelling=Spelling.VALUES,
    )
    background_error: float | str = keyword(
        kind="float or str",
        about="The standard deviation of the background's errors, in the variable's unit, or a variable of `ds` that "
        "holds it.",
        check=positive_or_text,
        spelling=Spelling.VALUE,
    )
    correlation: str = keyword(
        "gaussian",
        kind='{"gaussian", "soar"}',
        about="The correlation at a distance d: exp(-d² / 2L²), or (1 + d/L) exp(-d/L).",
        check=one_of("gaussian", "soar"),
        spelling=Spelling.WORD,
    )
    elevation_scale: float | str | None = keyword(
        None,
        kind="float or str, optional",
        about="H in a further factor exp(-Δh² / 2H²) on the correlation of two places whose elevations differ by Δh. "
        "Give it with a unit, or in that of the state's elevation.",
        check=optional(positive_or_text),
        spelling=Spelling.VALUE,
    )
    outputs: Any = keyword(
        (),
        kind="list of str, optional",
        about='"count" adds `observation_count`, and "error" adds `NAME_error`, the analysis\'s standard deviation.',
        check=some_of("count", "error"),
        spelling=Spelling.WORDS,
    )

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        return _Interpolation(self, method, cleared(ds, [COUNT] if "count" in self.outputs else []), table)


@built_in(OptimalInterpolation)
def optimal_interpolation(
    ds: State, observations: Observations | None = None, *, radius: Radius, **keywords: Any
) -> State:
    """Correct a background with the best linear unbiased estimate from the observations that cover each point.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0])})
    >>> table = {"x": [0], "value": [4], "error": [1]}
    >>> optimal_interpolation(ds, table, radius=5, length_scale=1, background_error=1).t.values.round(3)
    array([2.   , 1.213])
    """
    return Method.of(OptimalInterpolation, radius, keywords).analyse(ds, observations)


class _Interpolation(Estimation):
    solver: OptimalInterpolation
    error_output = KEPT

    def __init__(self, solver: OptimalInterpolation, method: Method, ds: xr.Dataset, table: Table) -> None:
        self.solver = solver
        self.keywords = method.observing
        self.call = call = method.call(ds, table)
        self.background = BackgroundError(solver.background_error)
        for name in self.background.variables:
            check_one_number(call, table, "background_error", name)
        self.terrain = self._terrain(table)

        self.describing = [*self.background.variables, *([self.terrain.ground] if self.terrain else [])]
        """The variables and coordinates that the aggregate reads, and that are never observed or corrected."""
        needs = Needs(
            choices=correctable(call, self.keywords, besides=self.describing),
            has_errors=method.needs_errors(table),
            one_for_one=True,
            background=self.background,
        )
        unit = call.unit_of(self.terrain.ground) if self.terrain else None
        heights = partial(_with_heights, self.terrain, self.keywords.elevation_column, unit)
        self.rows = measured_rows(call, table, self.keywords, needs).apply(heights)

        decay = 0.5 / in_unit_of(solver.length_scale, call.grids.cutoffs[0], "length_scale") ** 2
        self.correlation = Correlation(decay, is_soar=solver.correlation == "soar")
        self.limits = limits(solver.bounds, call.floats(), self.rows.names)
        self.parts = [self._part(rows, self.describing) for rows in self.rows.by_quantity(call)]

    def _terrain(self, table: Table) -> Terrain | None:
        """Check `elevation_scale`, and convert it to the unit of the state's elevation."""
        scale = self.solver.elevation_scale
        if scale is None:
            return None
        ground = self.keywords.ground
        if ground not in self.call.ds.coords:
            check_one_number(self.call, table, "elevation", ground)

        size, unit = parse_length(scale, "elevation_scale")
        own_unit = self.call.unit_of(ground)
        if unit and not own_unit:
            raise ValueError(
                f"elevation_scale is in {unit}, but {ground!r} declares no unit: give it as a bare number, "
                f"or set ds[{ground!r}].attrs['units']"
            )
        return Terrain(ground, float(convert(size, unit, own_unit, what="elevation_scale", difference=True)))

    def _transition_and_estimator(
        self, space: Space, rows: MeasuredRows, name: str
    ) -> tuple[ScaledTransition, LeavingOut]:
        settings = self._settings(rows, name)
        transition = ScaledTransition(settings.background, settings.limits if self.keywords.buddy else None)
        return transition, LeavingOut(space, settings)

    def _settings(self, rows: MeasuredRows, name: str) -> Settings:
        return Settings(
            correlation=self.correlation,
            most=self.solver.max_observations,
            limits=limits_before_turning(self.limits, rows, name),
            background=self.background.of(self.call.ds, name),
        )

    def _aggregating(self, use: Use, rows: MeasuredRows, name: str, with_error: bool) -> Use:
        is_network = _is_network(use.layout, rows.table, self.terrain)
        aggregate = Estimating(
            name=name,
            member=use.layout.variables[name].member,
            settings=self._settings(rows, name),
            terrain=self.terrain,
            with_error=with_error,
            is_network=is_network,
        )
        return replace(
            use,
            layout=replace(use.layout, keeps_layers=is_network),
            aggregate=aggregate,
            outputs={KEPT: np.dtype(float)} if with_error else {},
            searches=not is_network,
        )

    def check(self) -> None:
        super().check()
        if self.rows.control.has_errors:
            refuse_contradictions(self.call, self.rows.table, self.rows.names[0], unless_alike=True)

    def _deviation(self, name: str, output: xr.Variable) -> xr.Variable:
        """The output is the share of the background's error that is kept. Where nothing reaches, all of it is."""
        ds = self.call.ds
        background = self.background.of(ds, name)
        sigma: Any = background.error
        if isinstance(sigma, str):
            sigma = ds.variables[sigma] * background.factor
        deviation: xr.Variable = output.fillna(1) * sigma
        return deviation


def _with_heights(terrain: Terrain | None, column: str, unit: str | None, table: Table) -> Table:
    heights = elevations_of(table, column, unit) / terrain.scale if terrain else np.zeros(len(table))
    return table.assign(**{HEIGHT: heights})


def _is_network(layout: Layout, table: Table, terrain: Terrain | None) -> bool:
    """Tell whether the same stations report in many layers, such as times, so that the layers can share a solve.

    The points must have the same positions and elevations in every layer.
    """
    dims = [layer.dim for layer in layout.layers]
    positions = [axis.values for axis in layout.frame.axes]
    if terrain:
        positions.append(layout.ds.variables[terrain.ground])
    points_move = any(each.sizes.get(dim, 1) > 1 for each in positions for dim in dims)
    steps = math.prod(layout.ds.sizes[dim] for dim in dims)
    rows_span_layers = any(axis.layer and axis.is_open for axis in layout.grid.metric.axes)
    if steps < 2 or len(table) < 2 or points_move or rows_span_layers:
        return False
    return all(table.collect(partial(_reports_often, Placer.of(layout), steps)))


def _reports_often(placer: Placer, steps: int, table: Table) -> bool:
    """Tell whether a station reports at least twice on average, and in at least a tenth of the layers."""
    placed = placer.place(table)
    columns = [*placed.coordinates[: len(placer.axes)], table.columns[HEIGHT]]
    if placed.radii is not None:
        columns.append(placed.radii)
    columns += placed.cutoffs.values()
    stations = station_numbers(columns).max() + 1
    rows = np.count_nonzero(~placed.lost)
    return bool(2 * stations <= rows and stations * steps <= 10 * rows)
