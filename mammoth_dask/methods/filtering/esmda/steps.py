"""The steps of ES-MDA. Each is the LETKF with given priors, and the first gives the rows their verdicts."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ....functions.arguments import Fields, Lazy
from ....observations.table import Table
from ....planning.losses import NO_PRIOR
from ....planning.verdicts import as_judged
from ....runtime.events import publish
from ....warning import collected_warnings
from ...findings import inspections_of
from ...method import Method
from ...observing.columns import GIVEN, QUANTITY
from ...observing.control import BUDDY
from ...parts import Analysis, Part, Transition
from ..analysis import EnsembleFilter
from ..freedom import FREEDOM
from ..learning import MOMENTS
from . import holding
from .fields import findings_of
from .fitting import time_labels
from .forward import Forward
from .predictions import Predictions


class Steps(Analysis):
    """Its parts are those of one LETKF with the first priors and the true errors, which is what the tools look at."""

    def __init__(
        self, method: Method, ds: xr.Dataset, table: Table, model: Callable[[Any], Any] | None, steps: int
    ) -> None:
        self.method = method
        self.ds = ds
        self.steps = steps

        # A mistake in the keywords or the table should cost no run of the model.
        self.predictions = Predictions.blank(method, ds, table)
        with collected_warnings():
            rehearsal = self._letkf(ds, self.predictions)
            rehearsal.check()
            if not isinstance(method.radius, Mapping):  # which rows need a level may depend on what the model gives
                rehearsal.parts[0].schedule(rehearsal.call)

        self.forward = None
        if model and len(table):
            self.forward = Forward(model, method, table, rehearsal.call)
            self.predictions = self.forward.predictions(ds, self._when(1))
        self.whole = self._letkf(ds, self.predictions)
        self.call = self.whole.call
        self.parts = [_for_tools(part, self.predictions) for part in self.whole.parts]

    def account(self) -> dict[str, str]:
        return self.whole.account() | {"steps": f"{self.steps}, each after a run of forward; the plan is that of one"}

    def posteriors(self, analysis: xr.Dataset) -> np.ndarray | None:
        """Run the model on an analysis, and return what it gives for each row of the table."""
        if self.forward is None or self.call.trajectory:
            return None
        with collected_warnings():
            table = self._letkf(analysis, self.forward.predictions(analysis, "for the analysis")).parts[0].rows.table
        posteriors = np.full((len(self.forward.table), table.columns[GIVEN].shape[1]), np.nan)
        posteriors[table.rows] = table.columns[GIVEN]
        return posteriors

    def result(self) -> xr.Dataset:
        if self.forward is None:  # there are no rows
            return holding.in_memory(self.whole.result())

        findings = findings_of(inspections_of(self.whole)[0])
        rejected = dict(findings.rejected)
        used = np.setdiff1d(findings.table.rows, _rows(*(rows for _, rows in findings.rejected)))
        self.forward.refuse_gaps(self.predictions.of_rows(rejected.get(NO_PRIOR, _rows())), self._when(1))
        if not len(used):
            return holding.in_memory(self.whole.result())

        first = self.predictions.without(rejected.get(BUDDY, _rows()), BUDDY)
        state = self._step(self.ds, first, used, number=1)
        for number in range(2, self.steps + 1):
            state = self._step(state, self._later_predictions(state, used, number), used, number)
        if "dfs" in self.method.solver.outputs:
            state[FREEDOM] = self._degrees_of_freedom(first)
        return state

    def _when(self, number: int) -> str:
        return f"at step {number} of {self.steps}"

    def _later_predictions(self, state: xr.Dataset, used: np.ndarray, number: int) -> Predictions:
        """Run the model again. Each row that the first step used must have its priors, and the others get none."""
        assert self.forward
        with collected_warnings():
            predictions = self.forward.predictions(holding.chunked_like(state, self.ds), self._when(number))
        self.forward.refuse_gaps(predictions.of_rows(used), self._when(number), even_for_all=True)
        return predictions.only(used)

    def _step(self, state: xr.Dataset, predictions: Predictions, used: np.ndarray, number: int) -> xr.Dataset:
        """Compute one step."""
        is_last = number == self.steps
        solver: Any = self.method.solver
        observing = replace(self.method.observing, buddy=None)
        if number > 1:
            observing = replace(observing, outlier=math.inf)
            if solver.adaptive:  # it has learnt all that these rows can teach it
                solver = replace(solver, inflation=1.0)
        if not is_last:
            solver = replace(solver, outputs=())
            if observing.at is not None:  # the model is given every time of `ds`, at every step
                observing = replace(observing, at=time_labels(state))

        viewed = self._viewed(state)
        with _warning_only_if(number == 1):
            analysis = self._letkf(viewed, predictions, replace(self.method, solver=solver, observing=observing))
            rows = analysis.parts[0].rows
            columns = rows.table.take(np.flatnonzero(np.isin(rows.table.rows, used))).columns
            if number > 1 and rows.control.roster and self.method.observing.outlier != math.inf:
                rows.control.roster.refuse_absurd(columns[GIVEN], columns[GIVEN].std(axis=1, ddof=1), columns["error"])

            misfit = _misfit(columns)
            publish({"kind": "step", "number": number, "steps": self.steps, "misfit": misfit})
            name = f"esmda, step {number} of {self.steps}, misfit {misfit:.3g}"
            analysis.call = replace(analysis.call, name=name)
            analysis.parts = [_weakened(part, math.sqrt(self.steps)) for part in analysis.parts]
            result = holding.without_views(analysis.result(), viewed, state)
        return holding.in_memory(result) if is_last else holding.held(result, state, self.ds)

    def _degrees_of_freedom(self, first: Predictions) -> xr.Variable:
        """Return those of all steps together, which are those of one step with the true errors."""
        method = replace(self.method, observing=replace(self.method.observing, buddy=None))
        with collected_warnings():
            judged = replace(first, table=as_judged(first.table))
            result = self._letkf(self._viewed(self.ds), judged, method).result()
        return result.variables[FREEDOM].compute()

    def _viewed(self, ds: xr.Dataset) -> xr.Dataset:
        """Cut the fields along the grid, and the parameters anywhere but between the members."""
        grid = {dim for use in self.parts[0].uses for dim in use.layout.dims}
        any_but_members = set(ds.dims) - {self.call.member}
        cuts = {name: any_but_members if name in self.call.parameters else grid for name in ds.data_vars}
        return holding.viewed(ds, cuts)

    def _letkf(self, ds: xr.Dataset, predictions: Predictions, method: Method | None = None) -> Analysis:
        """Lay out one LETKF, with the true errors."""
        method = predictions.method_for(method or self.method, ds)
        assert isinstance(method.solver, EnsembleFilter)
        return EnsembleFilter.lay_out(method.solver, method, ds, predictions.table)


@contextmanager
def _warning_only_if(is_wanted: bool) -> Iterator[None]:
    if is_wanted:
        yield
        return
    with collected_warnings():
        yield


def _rows(*groups: np.ndarray) -> np.ndarray:
    return np.concatenate([np.arange(0), *groups])


def _misfit(columns: Fields) -> float:
    """Return the root mean square of the innovations, each in units of its row's true error."""
    innovations = columns["value"] - columns[GIVEN].mean(axis=1)
    return float(np.sqrt(np.mean((innovations / columns["error"]) ** 2)))


def _for_tools(part: Part, predictions: Predictions) -> Part:
    """Return a part that has no estimates, and that tells the unit in which each row was observed."""
    part = replace(part, estimator=None)
    if not predictions.quantities:
        return part
    rows = part.rows
    numbers = predictions.of_rows(rows.table.rows).columns[QUANTITY]
    rows = replace(
        rows,
        table=rows.table.assign(**{QUANTITY: numbers}),
        control=replace(rows.control, quantities=predictions.quantities),
    )
    return replace(part, rows=rows)


def _weakened(part: Part, factor: float) -> Part:
    return replace(part, transition=_WithLargerErrors(part.transition, factor))


@dataclass(frozen=True)
class _WithLargerErrors:
    """A transition that multiplies the errors. The checks come before it, so they see the true ones."""

    inner: Transition
    factor: float

    def __call__(self, state: Lazy, obs: Lazy, priors: np.ndarray) -> Fields:
        weaker = Lazy(dir(obs), lambda name: obs[name] * self.factor if name == "error" else obs[name])
        fields = self.inner(state, weaker, priors)
        if MOMENTS in fields:  # the size of the innovations tells of the spread only beside the true errors
            fields[MOMENTS] = self.inner(state, obs, priors)[MOMENTS]
        return fields
