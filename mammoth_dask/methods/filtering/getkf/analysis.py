"""Lay out a call of the GETKF: it samples on the grids of the whole radius, and updates whole columns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr

from ....grids.layout import Layout
from ....grids.radius import HORIZONTAL
from ....observations.table import Table
from ....planning.schedule import Use
from ....warning import warn
from ...method import Method
from ...observing.call import Call
from ...parts import Part
from ..analysis import FilterAnalysis
from ..applying import Rules
from ..in_columns import in_columns
from ..keywords import FilterKeywords
from ..leaving_out import FilterEstimator
from ..weighing import Weigher
from .aggregate import ColumnFiltering
from .leaving_out import ModulatedEstimator, ModulatedLeavingOut
from .modes import Modes, vertical_axes
from .observing import ModulatedControl, ModulatedPriors, ModulatedTransition, Modulation

_NEARLY_ALL = 0.95
"""With this share or more, a user expects every level to be updated."""
_LITTLE = 0.25
"""A level that keeps less of its variance is hardly updated."""
_HIGHER = (0.99, 0.999, 1.0)
"""The shares that are suggested then. The last leaves every level all of its variance."""


class ColumnAnalysis(FilterAnalysis):
    """The call of a GETKF, whose modes hold `share` of the trace. `is_stated` is false for the default share."""

    def __init__(
        self, solver: FilterKeywords, method: Method, ds: xr.Dataset, table: Table, share: float, is_stated: bool
    ) -> None:
        self.share = share
        self.is_stated = is_stated
        super().__init__(solver, method, ds, table)

    def make_call(self, state: xr.Dataset, table: Table, member: str | None) -> Call:
        call = super().make_call(state, table, member)
        self.with_levels = call.grids
        axes = vertical_axes(call.grids, call.on_grid).values()
        radius = self.method.radius
        if not (axes and isinstance(radius, Mapping)):
            raise _without_levels(radius)
        levels = {axis.span[0]: axis.cutoff.name for axis in axes}
        _refuse_own_radii(table, radius, entry=next(iter(levels.values())))
        return in_columns(call, radius, levels)

    @cached_property
    def modes(self) -> Modes:
        return self._modes_for(self.share)

    def _modes_for(self, share: float) -> Modes:
        """They are those of all variables with members, so that `update=` does not change what one of them gains."""
        return Modes.of(self.with_levels, list(filter(self.call.has_members, self.call.on_grid)), share)

    def make_aggregate(self, layout: Layout, weigher: Weigher, rules: Rules) -> ColumnFiltering:
        modes = {name: self._at_fields(layout, name) for name in rules.variables}
        return ColumnFiltering(**vars(super().make_aggregate(layout, weigher, rules)), modes=modes)

    def _at_fields(self, layout: Layout, name: str) -> np.ndarray:
        """Return the modes along the axes that one member of a variable has in a column, and then along a last one."""
        place = self.modes.columns[name]
        if place.doubt:
            raise ValueError(place.doubt)
        dims = [dim for dim in layout.extra_dims([name]) if dim != self.call.member]
        along_levels = [layout.ds.sizes[dim] if dim == place.dim else 1 for dim in dims]
        values = self.modes.at_levels(name).reshape(*along_levels, self.modes.count)
        return np.broadcast_to(values, (*(layout.ds.sizes[dim] for dim in dims), self.modes.count)).copy()

    def make_part(self) -> Part:
        if self.stand_in:
            raise _without_levels(self.method.radius)
        part = super().make_part()
        modulations = {}
        for use in part.uses:
            for name in () if use.prefix else use.sampled:
                if use.layout.variables[name].member is not None:
                    modulations[name] = Modulation.of(self.modes, use.layout, name)
        priors = ModulatedPriors(part.rows.priors, modulations, self.modes.count)

        ordinary = part.estimator
        assert isinstance(ordinary, FilterEstimator)
        leaving_out = ModulatedLeavingOut(ordinary.leaving_out.space, ordinary.leaving_out.weigher)
        settings: dict[str, Any] = vars(ordinary) | {"leaving_out": leaving_out}
        main, *others = (use if use.prefix else self._by_level(use, modulations) for use in part.uses)
        return replace(
            part,
            rows=replace(part.rows, control=ModulatedControl.of(part.rows.control, priors)),
            uses=[replace(main, added_bytes=8 * self.modes.count * leaving_out.weigher.size), *others],
            transition=ModulatedTransition(part.transition, priors, self.solver.factor),
            estimator=ModulatedEstimator(**settings, modulated=priors),
            buddies=part.buddies and replace(part.buddies, misfits=leaving_out.misfits),
        )

    def _by_level(self, use: Use, modulations: Mapping[str, Modulation]) -> Use:
        """Ask a grid for each level's own samples of the variables whose levels are modulated differently."""
        layout = use.layout
        variables = dict(layout.variables)
        for name in use.sampled:
            if name in modulations and modulations[name].has_levels:
                variables[name] = variables[name]._replace(by_level=layout.dims.index(self.modes.columns[name].dim))
        return replace(use, layout=replace(layout, variables=variables))

    def check(self) -> None:
        super().check()
        variances = self.modes.variances
        if self.share < _NEARLY_ALL or variances.min() >= _LITTLE:
            return
        enough = next(share for share in _HIGHER if self._modes_for(share).variances.min() >= _LITTLE)
        complaint = (
            f"modes={self.share:g} leaves the level at {self.modes.positions[variances.argmin()]:g} only "
            f"{variances.min():.0%} of its variance, so observations hardly change it. It lies far from the other "
            f"levels for this radius: give modes={enough:g}"
        )
        if not self.is_stated:
            raise ValueError(f"the default {complaint}, or write modes={self.share:g} to leave the level out")
        warn(complaint)

    def account(self) -> dict[str, str]:
        return {"vertical modes": self.modes.described()} | super().account()


def _refuse_own_radii(table: Table, radius: Mapping[str, object], entry: str) -> None:
    """Refuse a column that would set the radius's vertical `entry` for each row."""
    column = table.find(f"radius_{entry}")
    if next(iter(radius)) == entry and radius.keys().isdisjoint({HORIZONTAL, "east"}):
        column = column or table.find("radius")  # it then gives the first entry
    if column:
        raise ValueError(
            f"the column {column!r} gives each row its own radius along {entry!r}, but the GETKF localises the levels "
            f"of the model, alike for all rows: drop the column, or use md.letkf"
        )


def _without_levels(radius: object) -> ValueError:
    return ValueError(
        f"radius={radius!r} has no vertical entry beside a horizontal one, but the GETKF localises between the levels: "
        f"name their coordinate, as in radius={{'horizontal': '300 km', 'pressure': '1 scale height'}}, or give "
        f"it np.inf for no limit. A single column needs a horizontal dimension too, from ds.expand_dims(x=1), and its "
        f"rows the position x=0. For a state without levels, use md.letkf"
    )
