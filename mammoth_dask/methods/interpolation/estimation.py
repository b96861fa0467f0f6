"""What optimal interpolation and kriging share: each variable is estimated from its own rows, with its error."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from ...core import updated
from ...geometry.space import Space
from ...grids.layout import Layout
from ...grids.outputs import MARK, check_free
from ...grids.positions import Placer
from ...observations.table import WHOLE_COLUMN, Table
from ...planning.schedule import Use
from ..correcting import corrected_uses, corrections, is_known, refuse_apart, with_count
from ..counting import counting
from ..keywords import Limits
from ..method import Solver
from ..observing.buddies import BuddyCheck
from ..observing.keywords import ObservingKeywords
from ..observing.rows import MeasuredRows
from ..parts import Analysis, Part


class Estimation(Analysis):
    """An analysis that solves a small system at each point. A subclass gives the aggregate and the transition."""

    solver: Solver
    keywords: ObservingKeywords
    rows: MeasuredRows
    limits: Mapping[str, Limits]
    error_output: ClassVar[str]
    """The aggregate's output from which `NAME_error` is made."""

    @abstractmethod
    def _aggregating(self, use: Use, rows: MeasuredRows, name: str, with_error: bool) -> Use:
        """Give a grid the aggregate that corrects `name`."""

    @abstractmethod
    def _transition_and_estimator(self, space: Space, rows: MeasuredRows, name: str) -> tuple[Any, Any]:
        """Return what makes a row's transition, and what estimates it from the other rows."""

    def _deviation(self, name: str, output: xr.Variable) -> xr.Variable:
        """Return the analysis's standard deviation, given the aggregate's `error_output`."""
        return output

    def _part(self, rows: MeasuredRows, describing: Sequence[str]) -> Part:
        """Lay out the rows of one quantity. `describing` names what the aggregate reads of the state beside it."""
        (name,) = rows.names
        rows = rows.carrying()
        read = [each for each in describing if each in self.call.on_grid]
        corrected, sampled = corrected_uses(self.call, rows, name, read)

        uses = []
        for target, use in corrected.items():
            refuse_apart(self.call, target, read)
            wanted = self.solver.outputs if target == name else ()  # the other component of a wind has none
            use = self._aggregating(use, rows, target, with_error="error" in wanted)
            uses.append(counting(use, self.solver.max_observations) if "count" in wanted else use)

        _refuse_mixed_levels(uses[0].layout, rows.table, name)
        space = uses[0].layout.grid.metric.space
        transition, estimator = self._transition_and_estimator(space, rows, name)
        buddy = self.keywords.buddy
        return Part(
            rows=rows,
            uses=[*uses, *sampled],
            transition=transition,
            estimator=estimator,
            buddies=BuddyCheck(buddy, space, estimator.misfits) if buddy else None,
        )

    def check(self) -> None:
        if "error" in self.solver.outputs:
            check_free(self.call.ds, [f"{name}_error" for name in self.rows.names])

    def result(self) -> xr.Dataset:
        ds = self.call.ds
        for name, new in corrections(self.call, self.parts, self.limits):
            if self.error_output in new:
                ds = ds.assign({f"{name}_error": self._error(name, new.pop(self.error_output), new[name])})
            ds = updated(ds, with_count(ds, new))
        return ds

    def _error(self, name: str, output: xr.Variable, analysis: xr.Variable) -> xr.Variable:
        """Return the variable `NAME_error`, which is NaN where there is no analysis."""
        known = is_known(self.call, name, analysis, output.dims)
        error = self._deviation(name, output).where(known).astype(analysis.dtype)
        unit = self.call.unit_of(name)
        return xr.Variable(error.dims, error.data, MARK | ({"units": unit} if unit else {}))


def _refuse_mixed_levels(layout: Layout, table: Table, name: str) -> None:
    """Refuse rows that act on all levels beside rows that act near their own.

    The former would be fully correlated with rows at two distant levels, which are not correlated with each other.
    """
    is_endless = [axis.cutoff.is_endless for axis in layout.frame.axes] + [False] * len(layout.layers)
    limited = [number for number, axis in enumerate(layout.grid.metric.axes) if axis.is_open and not is_endless[number]]
    if WHOLE_COLUMN not in table.columns or not limited:
        return
    if len(set().union(*table.collect(partial(_lacking_levels, Placer.of(layout), limited)))) > 1:
        raise ValueError(
            f"some rows of {name!r} have a vertical position, and others have none and act on all levels, which no "
            f"covariance that falls off between levels can join: give a position to all, or make a call for each kind"
        )


def _lacking_levels(placer: Placer, axes: Sequence[int], table: Table) -> set[bool]:
    """Return True if some row has no position along these axes, and False if some row has."""
    placed = placer.place(table)
    lacks = np.isnan(sum(placed.coordinates[number] for number in axes))
    return set(np.unique(lacks[~placed.lost]).tolist())
