"""Cross-validate a user's own functions: call the aggregate at each row's place, with the other rows' transitions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd

from ...core import RunCall
from ...dask_tools.sealed import Sealed
from ...functions.arguments import Argument, Batch, Fields, Lazy
from ...functions.checks import cast
from ...geometry.cover import Pairs
from ...geometry.grid import Grid
from ...geometry.locate import locate
from ...geometry.metric import CellMetric
from ...graph.building import Graph
from ...grids.positions import Placer
from ...kernels.aggregate import UsersAggregate, unreached
from ...kernels.arrivals import as_argument
from ...kernels.block import PointState
from ...kernels.offsets import of_pairs
from ...kernels.state import Variable
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from ...memory.moves import gather
from ...observations.partitions import LazyTable, TableBatch
from ...observations.table import Table, as_frame
from ...planning.losses import warn_of_losses
from ...planning.routing import Routed, Router
from ...planning.schedule import InMemory, OnWorkers
from ...runtime import cluster
from ...warning import collected_warnings
from ..observing.buddies import others
from .own_verdicts import DOUBTED, PLACE, REASON, Blank, reporting_graph, schedule_of, verdicts

_ROW = "_row"


class _Estimates(NamedTuple):
    """For each row that was triggered, in input order: its place in the input, its verdict and its estimates."""

    rows: np.ndarray
    reasons: np.ndarray
    values: Fields


def cross_validated(call: RunCall, index: pd.Index | None) -> Any:
    """Return the given rows with their estimates. These are computed now, since they decide the columns."""
    if call.trigger.per_point:
        raise TypeError(
            "cross_validate cannot take a trigger with reach, whose transitions are made for grid points and not for "
            "the places of other rows. Read transitions.distance and transitions.offset in the aggregate instead"
        )
    layout = call.layout
    samples = {}
    for name in layout.variables:
        variable = layout.ds.variables[name]
        shape = tuple(size for dim, size in variable.sizes.items() if dim not in layout.dims)
        samples[name] = Blank(shape, np.result_type(variable.dtype, np.float64))

    table = call.table.apply(partial(_with_places, Placer.of(layout)))
    reporting = reporting_graph(call, table, samples)
    acting = Graph(schedule_of(call, call.table, call.sampled), cluster.runtime(), call.triggers())
    schedule = reporting.schedule
    warn_of_losses(schedule)

    leaving_out = _LeavingOut(
        aggregate=call.aggregate,
        grid=layout.grid,
        coordinates=layout.coordinates(),
        variables=layout.variables,
        types={name: layout.ds.variables[name].dtype for name in layout.variables},
        samples=samples,
        outputs=dict(call.outputs),
    )
    estimating = dask.delayed(_estimate, pure=False, traverse=False)
    estimates = estimating(Sealed(leaving_out), reporting.transitions(), acting.transitions()).compute()

    if isinstance(schedule.rows, InMemory):
        frame = _frame(estimates, call.given, schedule.rows.routed)
        return frame if index is None else frame.set_axis(index)

    assert isinstance(schedule.rows, OnWorkers) and isinstance(call.given, LazyTable)
    with collected_warnings():
        examples = schedule.router.route(table.in_memory(), with_examples=True)
    like = _frame(estimates, call.given.in_memory(), examples).set_axis(call.given.partitions.index)
    return schedule.rows.partitions.frame(partial(_partition, estimates, schedule.router), like)


def _with_places(placer: Placer, table: Table) -> Table:
    return table.assign(**{PLACE: np.stack(placer.place(table).coordinates, axis=1)})


def _partition(estimates: _Estimates, router: Router, batch: TableBatch) -> pd.DataFrame:
    frame = _frame(estimates, batch.given, router.route(batch.table, with_examples=True))
    return frame.iloc[batch.given.examples :].set_axis(batch.index)


def _frame(estimates: _Estimates, given: Table, routed: Routed) -> pd.DataFrame:
    """Return the given rows, or a batch of them, with their estimates and verdicts."""
    numbers = given.rows if given.row_numbers is None else given.row_numbers
    places = np.searchsorted(estimates.rows, numbers)
    own = np.flatnonzero(np.append(estimates.rows, -1)[places] == numbers)
    places = places[own]

    columns = dict(given.columns)
    for name, values in estimates.values.items():
        column = unreached((len(given), *values.shape[1:]), {name: values.dtype})[name]
        column[own] = values[places]
        columns[f"{name}_estimate"] = column
    columns["rejected"] = verdicts(len(given), routed, own, estimates.reasons[places])

    frame = as_frame(columns)
    frame.attrs = {"units": {name: given.units[name] for name in given.names if name in given.units}, **given.declared}
    return frame


def _estimate(leaving_out: Sealed, reported: list[Transitions], acting: list[Transitions]) -> _Estimates:
    """Each list has one group, or none if no row has been triggered or has a transition."""
    method: _LeavingOut = leaving_out.contents
    if not reported:
        return _Estimates(np.arange(0), np.array([], bytes), method.of_no_rows())
    (rows,) = reported
    return _Estimates(rows.routes["row"], rows.fields[REASON], method.estimates(rows, acting))


@dataclass(frozen=True, kw_only=True)
class _LeavingOut:
    """Calls the aggregate at the rows' places."""

    aggregate: UsersAggregate
    grid: Grid
    coordinates: Fields
    variables: Mapping[str, Variable]
    types: Mapping[str, np.dtype]
    samples: Mapping[str, Blank]
    outputs: Mapping[str, np.dtype]

    @property
    def writable(self) -> list[str]:
        return [name for name, variable in self.variables.items() if variable.writable]

    def of_no_rows(self) -> Fields:
        variables = {name: np.empty((0, *self.samples[name].shape)) for name in self.writable}
        return unreached((0,), self.outputs) or variables

    def estimates(self, reported: Transitions, acting: list[Transitions]) -> Fields:
        """Return what the aggregate makes of each name. As at a point, a value that it does not return stays."""
        state, has_state = self._state(reported)
        sites = reported.routes["site"]
        before = {name: reported.fields[name] for name in self.writable}
        estimates = unreached((len(reported),), self.outputs)

        for transitions in acting:
            sources = np.searchsorted(reported.routes["row"], transitions.routes["row"])
            usable = np.zeros(len(reported), bool)
            usable[sources] = True
            space = self.grid.metric.space
            for own, pairs in others(space, sites, np.flatnonzero(has_state), usable, self.aggregate.most):
                counts = np.diff(pairs.starts)
                reached = counts > 0
                if not reached.any():
                    continue
                own = own[reached]
                pairs = pairs._replace(starts=cumulative(counts[reached]), index=np.searchsorted(sources, pairs.index))
                rows, returned = self._call(state.take(own), sites[own], transitions, pairs)
                for name, values in returned.items():
                    if name not in estimates:
                        estimates[name] = before[name].copy()
                    estimates[name][rows] = values

        return {name: estimates[name] for name in (*before, *self.outputs) if name in estimates} or before

    def _call(
        self, state: PointState, sites: np.ndarray, transitions: Transitions, pairs: Pairs
    ) -> tuple[np.ndarray, Fields]:
        """Call the aggregate at some rows. Return those for which it gave something, and what it gave."""
        offsets = partial(of_pairs, self.grid.metric, sites[:, :-2].T, transitions.routes["site"], pairs)
        shown = [name for name in state.views if name != _ROW]
        batch = Batch(
            role="aggregate",
            size=len(sites),
            arguments=(as_argument(transitions.fields, lambda: pairs, offsets), Argument(Lazy(shown, state.read))),
            describe=lambda item: f"the place of observation {state.read(_ROW)[item]}",
            current=state.lazy(),
            shapes={name: state.views[name].shape[1:] for name in (*self.writable, *self.outputs)},
        )
        outcome = self.aggregate.function(batch)

        kept = np.ones(batch.size, bool)
        for mask in outcome.dropped.values():
            kept &= ~mask
        returned = {}
        for name, values in outcome.fields.items():
            returned[name] = cast(values[kept], state.views[name].dtype, name, "aggregate")
        return state.points[kept], returned

    def _state(self, reported: Transitions) -> tuple[PointState, np.ndarray]:
        """Present the rows' places as points, and mark those at which the state can be given."""
        views = self._coordinates_at(reported.fields[PLACE], reported.routes["site"])
        has_state = np.ones(len(reported), bool)
        doubts = {}
        for number, (name, variable) in enumerate(self.variables.items()):
            values = reported.fields[name]
            if variable.doubt:
                doubts[name] = variable.doubt
            elif variable.watch and reported.fields[DOUBTED][:, number].any():
                doubts[name] = variable.watch.refusal
            elif variable.classes and self.types[name].kind in "biu":  # they may serve as indices
                is_missing = np.isnan(values)
                has_state &= ~is_missing.reshape(len(values), -1).any(axis=1)
                values = np.where(is_missing, 0, values).astype(self.types[name])
            views[name] = values
        views |= unreached((len(reported),), self.outputs)
        views[_ROW] = reported.routes["row"]

        every = np.arange(len(reported))
        return PointState(every, views, shape=(len(every),), slots=every, located_by=(), doubts=doubts), has_state

    def _coordinates_at(self, places: np.ndarray, sites: np.ndarray) -> Fields:
        """Return the rows' own coordinates along the spatial axes, and the nearest point's for all others."""
        grid = self.grid.plain
        own = list(np.ascontiguousarray(places.T))
        if isinstance(self.grid.metric, CellMetric):  # a site's position ends with the index of its cell
            index = sites[:, :-2][:, -len(grid.shape) :].T.astype(np.int64)
        else:
            index = locate(grid, own, "nearest").nearest()
        nearest = np.ravel_multi_index(tuple(index), grid.shape, mode="clip")
        found = {name: gather(values, grid.shape, nearest) for name, values in self.coordinates.items()}

        for number, axis in enumerate(grid.metric.axes):
            measured = grid.coordinates[number]
            if axis.layer or axis.name not in found or self.coordinates[axis.name].shape != measured.shape:
                continue
            values = own[number]
            period = 360 if grid.metric.sphere and number == 1 else axis.period
            if period < np.inf:  # count as the state does, whether from 0 or from -180
                turns = np.round((gather(measured, grid.shape, nearest) - values) / period)
                lowest = np.nanmin(measured)
                is_counted_so = (values >= lowest) & (values < lowest + period)
                values = np.where(is_counted_so, values, values + period * np.nan_to_num(turns))
            found[axis.name] = _as_labels(values, measured, self.coordinates[axis.name])
        return found


def _as_labels(values: np.ndarray, measured: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Convert positions along an axis to the kind of its labels, which may be dates or radians.

    `measured` holds the positions of the labels.
    """
    first = np.nanargmin(measured)
    last = np.nanargmax(measured)
    ends = measured.ravel()[[first, last]]
    first_label, last_label = labels.ravel()[[first, last]]
    if labels.dtype.kind in "fiu" and first_label == ends[0] and last_label == ends[1]:
        return values
    if ends[0] == ends[1]:
        return np.full(len(values), first_label)

    shares = (values - ends[0]) / (ends[1] - ends[0])
    if labels.dtype.kind in "Mm":  # whole seconds or days would round them
        first_label = first_label + np.timedelta64(0, "us")
    return np.asarray(first_label + shares * (last_label - first_label))
