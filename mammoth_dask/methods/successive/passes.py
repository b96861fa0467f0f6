"""Successive corrections: Cressman (1959) and Barnes (1964)."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np
import xarray as xr

from ...core import updated
from ...functions.arguments import Fields, Lazy
from ...geometry.rows import row_order
from ...grids.outputs import cleared
from ...grids.radius import Radius, in_unit_of, parse_radius
from ...inputs import Observations, State
from ...observations.table import Table
from ...planning.schedule import Use
from ...planning.verdicts import as_judged
from ..correcting import correctable, corrected_uses, corrections, limits_before_turning, with_count
from ..counting import COUNT, counting
from ..creating import is_only_a_grid, with_empty_variables, without_priors
from ..keywords import Spelling, keyword, limits
from ..method import Method, Solver, built_in
from ..observing.call import Call
from ..observing.rows import MeasuredRows, Needs, measured_rows
from ..parts import Analysis, Part
from .correction import Correction, MeanOfOthers, Weights

Length = float | str

_NO_ERRORS = "a weighted mean has no errors to judge by. Use md.optimal_interpolation, or filter the table first"


def _length_scales(name: str, value: Any) -> Any:
    if value is None:
        raise TypeError(f"{name}=None is no distance: give a number, or one with a unit such as '100 km'")
    return value


class _Pass(NamedTuple):
    radius: Radius
    length_scale: Length | None
    """That of Barnes's weights, and None for Cressman's."""

    def decay(self, call: Call) -> float:
        """Return 1/2L² in the unit of the call's distances, or zero for Cressman's weights."""
        if self.length_scale is None:
            return 0.0
        return 0.5 / in_unit_of(self.length_scale, call.grids.cutoffs[0], "length_scale") ** 2


@dataclass(frozen=True, kw_only=True, eq=False)
class Cressman(Solver):
    refused: ClassVar[Mapping[str, str]] = MappingProxyType({"error": _NO_ERRORS, "buddy": _NO_ERRORS})
    needs_distances: ClassVar[bool] = False
    has_covariances: ClassVar[bool] = False

    def length_scales(self) -> list[Length | None]:
        return [None]

    def passes(self, radius: Any) -> list[_Pass]:
        radii = as_list(radius)
        scales = self.length_scales()
        count = max(len(radii), len(scales))
        if not (radii and scales) or {len(radii), len(scales)} - {1, count}:
            raise ValueError(f"there are {len(radii)} radii and {len(scales)} length scales: give one of each a pass")

        return list(map(_Pass, radii * (count // len(radii)), scales * (count // len(scales))))

    def lay_out(self, method: Method, ds: xr.Dataset, table: Table) -> Analysis:
        keywords = method.observing
        if keywords.buddy or (keywords.outlier not in (None, math.inf) and not method.is_guessed):
            raise TypeError(f"{'buddy' if keywords.buddy else 'outlier'}= cannot be applied: {_NO_ERRORS}")

        first, *later = self.passes(method.radius)
        if later and keywords.at is not None:
            raise ValueError("at= takes one pass, since a later one would need the whole trajectory corrected")
        if later and method.is_cross_validated:
            raise ValueError(
                "cross_validate takes one pass, since each row shapes the priors of the next: give one radius"
            )
        return _Corrections(self, method, cleared(ds, [COUNT] if self.outputs else []), table, first, later)


@dataclass(frozen=True, kw_only=True, eq=False)
class Barnes(Cressman):
    needs_distances: ClassVar[bool] = True

    length_scale: Length | Sequence[Length] = keyword(
        kind="float, str or list",
        about="L, with a unit or in that of the radius. For several passes, this or `radius` or both may be a list.",
        check=_length_scales,
        spelling=Spelling.VALUES,
    )

    def length_scales(self) -> list[Length | None]:
        return as_list(self.length_scale)


@built_in(Cressman)
def cressman(
    ds: State, observations: Observations | None = None, *, radius: Radius | Sequence[Radius], **keywords: Any
) -> State:
    """Correct each point by the mean of the innovations within R of it, weighted by (R² - d²) / (R² + d²).

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The state. If it is only a grid, the variable is created as the weighted mean of the values, and is NaN where
        no observation reaches. It is named by `variable`, or else after the column of values.
    radius : float, str, mapping or list
        The cut-off R: `10` in the units of x and y, `"300 km"` on the sphere, or an ellipsoid such as
        `{"horizontal": "300 km", "level": 200}`. A list makes one pass for each radius, each correcting the last.
    outlier : float, optional
        Only `np.inf`, which keeps the values that look like fill values or like another unit.
    outputs : list of str, optional
        "count" adds `observation_count`: how many observations the first pass used at each point.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> cressman(xr.Dataset(coords={"x": [0, 1, 2, 9]}), {"x": [0, 2], "value": [1, 3]}, radius=2).value.values
    array([ 1.,  2.,  3., nan])
    """
    return Method.of(Cressman, radius, keywords).analyse(ds, observations)


@built_in(Barnes)
def barnes(
    ds: State, observations: Observations | None = None, *, radius: Radius | Sequence[Radius], **keywords: Any
) -> State:
    """Correct each point by the mean of the innovations within the radius, weighted by exp(-d² / 2L²).

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The state, or only a grid, as for `cressman`.
    radius : float, str, mapping or list
        The cut-off, or a list with one for each pass, as for `cressman`.
    outlier : float, optional
        Only `np.inf`, which keeps the values that look like fill values or like another unit.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.
    """
    return Method.of(Barnes, radius, keywords).analyse(ds, observations)


def as_list(value: Any) -> list[Any]:
    """Return a keyword's value for each pass."""
    return list(value) if isinstance(value, list | tuple | np.ndarray) else [value]


class _Corrections(Analysis):
    """The passes of one call. The first gives the rows their verdicts, and each later one corrects its result."""

    def __init__(
        self, solver: Cressman, method: Method, ds: xr.Dataset, table: Table, first: _Pass, later: Sequence[_Pass]
    ) -> None:
        self.solver = solver
        self.method = method
        self.table = table
        self.later = later

        self.call = self._call(ds, table, first)
        self.is_creating = is_only_a_grid(self.call, method.observing)
        if self.is_creating:
            ds = with_empty_variables(self.call, table, method.observing)
            self.call = self._call(ds, table, first)

        rows = self._rows(self.call, table, is_first=True)
        observed = [name for name in rows.names if name in self.call.on_grid]
        self.limits = limits(solver.bounds, self.call.floats(), observed)
        wider = [each for each in later if _is_wider(each.radius, first.radius)]
        wider_calls = [self._call(ds, table, each, caps_radii=True) for each in wider]
        self.parts = [self._part(self.call, own, first, True, wider_calls) for own in rows.by_quantity(self.call)]

    def _call(self, ds: xr.Dataset, table: Table, own: _Pass, caps_radii: bool = False) -> Call:
        needs_distances = self.solver.needs_distances
        return self.method.call(ds, table, own.radius, caps_radii=caps_radii, needs_distances=needs_distances)

    def _rows(self, call: Call, table: Table, is_first: bool) -> MeasuredRows:
        keywords = self.method.observing
        needs = Needs(
            choices=correctable(call, keywords),
            has_errors=keywords.asks_for_errors,
            one_for_one=not (self.method.is_guessed and keywords.operator),
            takes_given_priors=is_first,
        )
        rows = measured_rows(call, table, keywords, needs)
        return without_priors(rows) if self.is_creating and is_first else rows

    def _part(self, call: Call, rows: MeasuredRows, own: _Pass, is_first: bool, wider: Sequence[Call] = ()) -> Part:
        """Lay out one pass for one variable. A row counts as used if it reaches a point in a `wider` pass."""
        (name,) = rows.names
        if name not in call.on_grid:  # a tool was given an operator, and no variable for it to correct
            keywords = self.method.observing
            name = keywords.variable or correctable(call, keywords)[0]
        is_creating = self.is_creating and is_first
        weights = Weights(own.decay(call), self.solver.max_observations)
        corrected, sampled = corrected_uses(call, rows, name)

        uses = [self._correcting(use, rows, target, weights, is_creating) for target, use in corrected.items()]
        if self.solver.outputs and is_first:
            uses[0] = counting(uses[0], weights.most)
        reached_later = [each.uses([name], {})[0] for each in wider]

        space = uses[0].layout.grid.metric.space
        return Part(
            rows=rows.carrying(),
            uses=[*uses, *sampled, *reached_later],
            transition=_value if is_creating else _innovation,
            estimator=MeanOfOthers(space, weights, limits_before_turning(self.limits, rows, name), is_creating),
        )

    def _correcting(self, use: Use, rows: MeasuredRows, name: str, weights: Weights, is_creating: bool) -> Use:
        # On a lattice, each observation is added to the rows of points that it covers, with no search.
        order = None if weights.most else row_order(use.layout.grid)
        aggregate = Correction(
            name=name,
            member=use.layout.variables[name].member,
            weights=weights,
            limits=limits_before_turning(self.limits, rows, name),
            is_creating=is_creating,
            row_order=order,
        )
        return replace(use, aggregate=aggregate, searches=order is None)

    def result(self) -> xr.Dataset:
        ds = self._corrected(self.call, self.parts)
        judged = as_judged(self.table) if self.later else self.table
        for each in self.later:
            call = self._call(ds, judged, each, caps_radii=True)
            rows = self._rows(call, judged, is_first=False)
            ds = self._corrected(call, [self._part(call, own, each, False) for own in rows.by_quantity(call)])
        return ds

    def _corrected(self, call: Call, parts: Sequence[Part]) -> xr.Dataset:
        ds = call.ds
        for _, new in corrections(call, parts, self.limits):
            ds = updated(ds, with_count(ds, new))
        return ds


def _is_wider(later: Radius, first: Radius) -> bool:
    """Tell whether a later pass may reach further than the first, in some direction."""
    sizes = {(cutoff.name, cutoff.unit): cutoff.size for cutoff in parse_radius(first)}
    return any(cutoff.size > sizes.get((cutoff.name, cutoff.unit), 0) for cutoff in parse_radius(later))


def _innovation(state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
    return {"innovation": (obs.value - priors.T).T}


def _value(state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
    return {"innovation": obs.value}
