"""Find what a user's own trigger makes of each row, and the table of diagnostics for a cycle of `run`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ...core import RunCall, RunKeywords
from ...functions.arguments import Argument, Batch, Doubt, Fields, Lazy, Outcome
from ...functions.speeds import Speed
from ...graph.building import Graph, Triggers
from ...grids.radius import Radius
from ...inputs import Observations, State, as_dataset
from ...kernels.transitions import Transitions
from ...kernels.trigger import NAN, OUT_OF_REACH, holding_nan
from ...observations.table import Table
from ...planning.routing import Routed
from ...planning.schedule import Schedule, Use, make_schedule
from ...planning.verdicts import as_judged
from ...runtime import cluster
from ..findings import Findings, Inspection, inspections_of, samplings_of, tabulated
from ..parts import contiguous
from .choosing import method_for
from .diagnose import with_statistics
from .report import RowReport, index_of

REASON = "_reason"
"""Why the trigger dropped a row, in UTF-8. It is empty for a row that has a transition."""
PLACE = "_place"
"""A row's coordinate along each axis of the grid."""
DOUBTED = "_doubted"
"""For each variable, whether it was refused when it was sampled."""
_REPEATED = "_repeated"
"""NaN in all of a row's per-point transitions but the first, so that they are dropped."""


def call_of(
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None,
    trigger: Callable[..., Any],
    aggregate: Callable[..., Any],
    radius: Radius,
    keywords: Mapping[str, Any],
) -> RunCall:
    """Read the keywords that a tool was given for `run`."""
    running = dict(keywords)
    outputs = running.pop("outputs", None)
    most = running.pop("max_observations", None)
    for name in running.keys() - {each.name for each in fields(RunKeywords)}:
        raise TypeError(f"unexpected keyword {name!r}: see the help of md.run for those that it takes")
    return RunCall.of(as_dataset(ds), trigger, aggregate, radius, observations, outputs, most, RunKeywords(**running))


class Blank(NamedTuple):
    """The shape and the type of one row's sample of a variable."""

    shape: tuple[int, ...]
    dtype: np.dtype


@dataclass(frozen=True)
class Reporting:
    """A trigger that calls the user's, and returns each row's verdict in place of its transition."""

    function: Speed
    skipna: bool
    variables: tuple[str, ...]
    columns: tuple[str, ...]
    """The variables and the columns that the user's trigger would see in an analysis."""
    samples: Mapping[str, Blank] | None = None
    """If given, it also returns each row's place, and these variables there."""

    @property
    def compiled(self) -> bool:
        return self.function.compiled

    def __call__(self, batch: Batch) -> Outcome:
        state, obs, *reach = batch.arguments
        found = {}
        if self.samples is not None:  # first, since the function may scribble on its arguments
            found = _sampled(state.values, self.samples, batch.size) | {PLACE: obs.values[PLACE]}

        state = Argument(Lazy(self.variables, state.values.__getitem__))
        obs = Argument(Lazy(self.columns, obs.values.__getitem__))
        outcome = self.function(batch._replace(arguments=(state, obs, *reach)))
        reasons = self._reasons(outcome, batch)
        if batch.starts is None:
            return Outcome(contiguous(found | {REASON: reasons}), {}, may_hold_nan=False)

        repeated = np.full(batch.starts[-1], np.nan, np.float32)
        repeated[batch.starts[:-1]] = 0
        return Outcome({REASON: np.repeat(reasons, np.diff(batch.starts)), _REPEATED: repeated}, {})

    def _reasons(self, outcome: Outcome, batch: Batch) -> np.ndarray:
        """Return the first reason that applies to each row."""
        dropped = list(outcome.dropped.items())
        if self.skipna and batch.starts is None:
            dropped.append((NAN, holding_nan(outcome.fields, batch.size)))
        elif self.skipna and batch.starts is not None:
            by_entry = holding_nan(outcome.fields, int(batch.starts[-1]))
            dropped.append((NAN, np.logical_and.reduceat(by_entry, batch.starts[:-1])))

        labels = [b""]
        codes = np.zeros(batch.size, np.intp)
        for reason, mask in dropped:
            if mask.any():
                codes[mask & (codes == 0)] = len(labels)
                labels.append(str(reason).encode())
        return np.asarray(np.array(labels)[codes])


def _sampled(state: Lazy, samples: Mapping[str, Blank], count: int) -> Fields:
    """Sample some variables. One that is in doubt is NaN and marked, since the aggregate may never read it."""
    sampled = {}
    doubted = np.zeros((count, len(samples)), bool)
    for number, (name, blank) in enumerate(samples.items()):
        try:
            sampled[name] = state[name].copy()
        except Doubt:
            sampled[name] = np.full((count, *blank.shape), np.nan, blank.dtype)
            doubted[:, number] = True
    return sampled | {DOUBTED: doubted}


def reporting_graph(call: RunCall, table: Table, samples: Mapping[str, Blank] | None = None) -> Graph:
    """Return the triggers that report on a table's rows."""
    sampled = tuple(samples or call.sampled)
    trigger = Reporting(call.trigger.speed, call.options.skipna, call.sampled, tuple(call.table.fields), samples)
    token = f"reporting-{call.trigger.token}-{call.options.skipna}-{samples is None}"
    schedule = schedule_of(replace(call, options=replace(call.options, skipna=True)), table, sampled)
    return Graph(schedule, cluster.runtime(), Triggers(trigger, token, call.trigger.steady))


def schedule_of(call: RunCall, table: Table, sampled: tuple[str, ...]) -> Schedule:
    """Plan triggers that no aggregate follows. A monitor counts the verdicts of analyses only."""
    uses = [Use(call.layout, sampled=sampled)]
    return make_schedule(uses, as_judged(table), call.options, cluster.machine(), per_point=call.trigger.per_point)


def verdicts(count: int, routed: Routed, rows: np.ndarray, reasons: np.ndarray) -> np.ndarray:
    """Return why each of the given rows is not used, or "". The trigger has reported on `rows`."""
    rejected = np.full(count, OUT_OF_REACH, object)  # also for a row that reaches only masked points
    labels, codes = np.unique(reasons, return_inverse=True)
    rejected[rows] = np.array([label.decode() for label in labels.tolist()], object)[codes]
    for reason, dropped in routed.table.rejected:
        rejected[dropped] = reason
    return rejected


class _VerdictReading:
    """Reads the transitions of `Reporting`."""

    def findings(self, table: Table, routed: Routed, groups: Iterable[Transitions]) -> Findings:
        rows = np.arange(0)
        reasons = np.array([], bytes)
        for found in groups:
            rows = np.concatenate([rows, found.routes["row"]])
            reasons = np.concatenate([reasons, found.fields[REASON]])
        count = len(routed.table) + sum(len(dropped) for _, dropped in routed.table.rejected)
        return Findings(Table({}, np.arange(count)), {REASON: verdicts(count, routed, rows, reasons)}, [])


class _OwnInspection(Inspection):
    """The triggers of a user's own function, made to report every row."""

    def __init__(self, call: RunCall) -> None:
        self.step = None
        self.reading: Any = _VerdictReading()
        self.table = as_judged(call.table)
        self.graph = reporting_graph(call, call.table)
        self.schedule = self.graph.schedule


def diagnosed(
    background: State,
    analysis: State,
    observations: Observations | None,
    *,
    trigger: Callable[..., Any],
    aggregate: Callable[..., Any],
    radius: Radius,
    **keywords: Any,
) -> Any:
    """Return the table of `diagnose` for a call of `run`. The verdicts are those of its trigger."""
    call = call_of(background, observations, trigger, aggregate, radius, keywords)
    if not call.sampled:
        raise ValueError(
            "diagnostics= compares the observations with a variable of the state, which has none but outputs: add "
            "the observed variable to it, or count the rows that are dropped with md.monitor"
        )
    running = {name: value for name, value in keywords.items() if name not in ("outputs", "max_observations")}
    try:
        chosen = method_for(None, call.ds, radius, running, "diagnose")
        laid_out = chosen.lay_out(call.ds, call.given)
        priors = inspections_of(laid_out)
        posteriors = samplings_of(laid_out, as_dataset(analysis))
    except (TypeError, ValueError) as error:
        error.add_note(
            "For md.run, diagnostics= compares the column 'value' with the state's only variable, or with the one "
            "that the column 'variable' names"
        )
        raise

    tabulate = partial(_with_own_verdicts, RowReport.of(chosen, laid_out))
    return tabulated(call.given, index_of(observations), tabulate, priors, posteriors, [_OwnInspection(call)])


def _with_own_verdicts(
    report: RowReport,
    given: Table,
    of_background: Sequence[Findings],
    of_analysis: Sequence[Findings],
    of_trigger: Sequence[Findings],
) -> pd.DataFrame:
    frame = with_statistics(report, given, of_background, [], of_analysis)
    frame["rejected"] = pd.Series(of_trigger[0].columns[REASON], dtype=frame["rejected"].dtype)
    return frame
