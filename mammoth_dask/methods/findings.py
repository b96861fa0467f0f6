"""Run a method's own triggers, to find each row's prior and verdict."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import TaskRef
from dask.tokenize import tokenize

from ..functions.arguments import Batch, Fields, Outcome
from ..graph.building import Graph, Triggers
from ..graph.tasks import gather
from ..kernels.transitions import Transitions
from ..observations.partitions import LazyTable, TableBatch
from ..observations.table import SAMPLED, WHOLE_COLUMN, Table
from ..planning.routing import Routed, Router
from ..planning.schedule import InMemory, OnWorkers, Use, make_schedule
from ..planning.verdicts import as_judged
from ..warning import collected_warnings
from .observing.buddies import BuddyCheck, has_place
from .observing.call import Call
from .observing.columns import QUANTITY
from .observing.control import BUDDY, REASONS, QualityControl
from .observing.priors import Priors
from .observing.rows import MeasuredRows
from .parts import Analysis, Estimator, Part, Transition, contiguous

PRIORS = "_priors"
_VERDICT = "_verdict"
"""0 for a row that is used, and otherwise 1 plus the place of its reason among `REASONS`."""


class Findings(NamedTuple):
    """What one part of a method found of the rows of one batch."""

    table: Table
    """The part's measured rows."""
    columns: Fields
    """For each of those, its priors and any estimates."""
    rejected: Sequence[tuple[str, np.ndarray]]
    """Each reason, with the rows of the given table that it removed."""


Tabulate = Callable[..., pd.DataFrame]
"""Given a batch of the table, and for each list of inspections its findings, it returns a row for each given one."""


class Inspection:
    """The triggers of one part of a method, made to report every row instead of dropping any."""

    def __init__(self, call: Call, part: Part, is_checked: bool = True, estimator: Estimator | None = None) -> None:
        rows = part.rows
        is_whole = bool(part.buddies or estimator)
        self.step = _WholeTable(part.buddies, estimator) if is_whole else None
        shapes = {PRIORS: rows.priors.members} | dict.fromkeys(estimator.columns if estimator else (), ())
        self.reading = _Reading(shapes)

        self.table = as_judged(rows.table)  # a monitor counts the verdicts of analyses only
        uses = list(map(reach_only, part.uses))
        self.schedule = make_schedule(uses, self.table, call.options, call.runtime.machine, keep_unreached=True)
        trigger = _Reporting(
            priors=rows.priors,
            control=rows.control if is_checked else None,
            transition=part.transition if is_whole else None,
            estimator=estimator,
        )
        triggers = Triggers(trigger, tokenize(trigger), steady=True, name=f"observe for {call.name}")
        self.graph = Graph(self.schedule, call.runtime, triggers)


def reach_only(use: Use) -> Use:
    """Return a grid that is sampled and reached as before, and on which nothing is computed."""
    return replace(use, aggregate=None, outputs={}, stride=1, read_at_nodes=())


def inspections_of(analysis: Analysis, with_estimates: bool = False) -> list[Inspection]:
    estimators = [part.estimator if with_estimates else None for part in analysis.parts]
    return [Inspection(analysis.call, part, estimator=own) for part, own in zip(analysis.parts, estimators)]


def samplings_of(analysis: Analysis, state: xr.Dataset) -> list[Inspection]:
    """Observe another state as the method observes its own, with no checks."""
    call = analysis.call.on(state)
    inspections = []
    for part in analysis.parts:
        rows = _sampling(part.rows, call)
        variables = (item for use in part.uses for item in use.layout.variables.items())
        written = [name for name, variable in variables if variable.writable]
        updated = [name for name in written if name in call.on_grid]
        parameters = [name for name in analysis.call.parameters if name in call.ds.variables]
        lacking = [name for name in rows.sampled() if name not in (*call.on_grid, *parameters, *call.ds.coords)]
        if lacking or (written and not updated):
            name = [*lacking, *rows.names][0]
            raise ValueError(f"analysis lacks {name!r}, which background has: pass the whole result of the method")
        uses = call.uses(list(dict.fromkeys(updated)), rows.sampled())
        uses = [replace(use, reduction=part.uses[0].reduction) for use in uses]  # a global analysis has no halos
        inspections.append(Inspection(call, replace(part, rows=rows, uses=uses, buddies=None), is_checked=False))
    return inspections


def _sampling(rows: MeasuredRows, call: Call) -> MeasuredRows:
    """Return the rows, made to sample a state that may have other members, or a variable that the method created."""
    sources = rows.priors.sources if rows.control.needs_priors else tuple(rows.names)
    priors = replace(rows.priors, sources=sources)
    rows = replace(rows, priors=priors, control=replace(rows.control, background=None))
    if SAMPLED in rows.table.columns:  # the given priors keep their shape
        return rows
    has_members = bool(priors.members and call.member)
    members = (call.ds.sizes[call.member],) if has_members else ()
    return replace(rows, priors=replace(priors, members=members))


@dataclass(frozen=True)
class _Reporting:
    """A trigger that returns each row's priors and verdict, and what a step over the whole table needs."""

    priors: Priors
    control: QualityControl | None
    transition: Transition | None
    estimator: Estimator | None
    compiled: ClassVar[bool] = False

    def __call__(self, batch: Batch) -> Outcome:
        state, obs = (argument.values for argument in batch.arguments)
        priors = self.priors(state, obs)
        verdicts = np.zeros(len(priors), np.int8)
        if self.control:
            for reason, mask in self.control(state, obs, priors).dropped.items():
                verdicts[mask & (verdicts == 0)] = _code(reason)

        fields = {PRIORS: priors, _VERDICT: verdicts}
        with np.errstate(invalid="ignore"):
            if self.transition:
                fields |= self.transition(state, obs, priors)
            if self.estimator:
                fields |= self.estimator.fields(state, obs, priors)
        return Outcome(contiguous(fields), {}, may_hold_nan=False)


def _code(reason: str) -> int:
    return 1 + REASONS.index(reason)


@dataclass(frozen=True)
class _WholeTable:
    """The buddy check, and then the estimates. Both need all rows at once."""

    buddies: BuddyCheck | None
    estimator: Estimator | None

    def __call__(self, transitions: Transitions) -> Transitions:
        priors = transitions.fields[PRIORS]
        verdicts = transitions.fields[_VERDICT].copy()
        if self.buddies:
            verdicts[self.buddies.failing(transitions, verdicts == 0)] = _code(BUDDY)

        fields = {PRIORS: priors, _VERDICT: verdicts}
        if self.estimator:
            usable = (verdicts == 0) & has_place(transitions.routes["site"])
            fields |= self.estimator.estimates(transitions, priors, usable)
        return Transitions(fields, {"row": transitions.routes["row"]})


class _Reading(NamedTuple):
    """Spreads the transitions that the triggers made over the rows of a part."""

    shapes: dict[str, tuple[int, ...]]
    """The columns that the transitions bring, and the shape of one row's entry."""

    def findings(self, table: Table, routed: Routed, groups: Iterable[Transitions]) -> Findings:
        columns = {name: np.full((len(table), *shape), np.nan) for name, shape in self.shapes.items()}
        verdicts = np.zeros(len(table), np.int8)
        for found in groups:
            places = np.searchsorted(table.rows, found.routes["row"])
            verdicts[places] = found.fields[_VERDICT]
            for name, values in columns.items():
                values[places] = found.fields[name]

        reaching = routed.reaching
        verdicts = verdicts[np.searchsorted(table.rows, reaching.rows)]
        checked = [(reason, reaching.rows[verdicts == _code(reason)]) for reason in REASONS]
        names = "value", "error", QUANTITY, SAMPLED, WHOLE_COLUMN
        wanted = {name: table.columns[name] for name in names if name in table.columns}
        return Findings(Table(wanted, table.rows), columns, [*reaching.rejected, *checked])


def tabulated(given: Table, index: pd.Index | None, tabulate: Tabulate, *inspections: Sequence[Inspection]) -> Any:
    """Return a table of what the inspections find: a DataFrame, or for a lazy table a Dask DataFrame."""
    if isinstance(given, LazyTable):
        return _tabulated_lazily(given, tabulate, inspections)

    computed = dask.compute(*([each.graph.transitions(each.step) for each in own] for own in inspections))
    findings = []
    for own, by_part in zip(inspections, computed):
        findings.append([_in_memory(each, groups) for each, groups in zip(own, by_part)])
    frame = tabulate(given, *findings)
    return frame if index is None else frame.set_axis(index)


def _in_memory(inspection: Inspection, groups: Iterable[Transitions]) -> Findings:
    assert isinstance(inspection.schedule.rows, InMemory)
    return inspection.reading.findings(inspection.table, inspection.schedule.rows.routed, groups)


def _tabulated_lazily(given: LazyTable, tabulate: Tabulate, inspections: Sequence[Sequence[Inspection]]) -> Any:
    """Send each row to its home block for its priors, and the priors back to the row's partition."""
    graphs = []
    by_inspection = []
    for inspection in (each for own in inspections for each in own):
        schedule = inspection.schedule
        assert isinstance(schedule.rows, OnWorkers)
        upstream, pieces = inspection.graph.transitions_by_batch(inspection.step)
        shared = inspection.reading, schedule.router
        graph, keys, _ = schedule.rows.partitions.mapped("findings", _of_batch, shared, pieces, upstream)
        graphs.append(graph)
        by_inspection.append(keys)

    with collected_warnings():
        of_examples = [[_of_examples(each) for each in own] for own in inspections]
        like = tabulate(given.in_memory(), *of_examples).set_axis(given.partitions.index)
    by_batch = [list(map(TaskRef, keys)) for keys in zip(*by_inspection)]
    partition = partial(_partition, tabulate, [len(own) for own in inspections], given.thinned)
    return given.partitions.frame(partition, like, HighLevelGraph.merge(*graphs), by_batch)


def _of_examples(inspection: Inspection) -> Findings:
    table = inspection.table.in_memory()
    return inspection.reading.findings(table, inspection.schedule.router.route(table, with_examples=True), [])


def _of_batch(batch: TableBatch, shared: tuple[_Reading, Router], *pieces: Sequence[Transitions]) -> Findings:
    reading, router = shared
    table = batch.table
    assert table.row_numbers is not None
    groups = []
    found = gather(*pieces)
    if found:
        in_batch = table.examples + np.searchsorted(table.row_numbers[table.examples :], found.routes["row"])
        groups.append(Transitions(found.fields, {"row": in_batch}))
    return reading.findings(table, router.route(table, with_examples=True), groups)


def _partition(
    tabulate: Tabulate, counts: Sequence[int], thinned: int, batch: TableBatch, *findings: Findings
) -> pd.DataFrame:
    """Return one partition of the result. Its example rows are there until the end, to give all the same types."""
    remaining = iter(findings)
    grouped = [[next(remaining) for _ in range(count)] for count in counts]
    frame = tabulate(replace(batch.given, thinned=thinned), *grouped)
    return frame.iloc[batch.given.examples :].set_axis(batch.index)
