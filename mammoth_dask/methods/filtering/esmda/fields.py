"""Observe a state that the model returned. It may have other variables, times and grids than the unknowns have."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ....conventions.meaning import Meaning
from ....core import RunKeywords
from ....grids.radius import HORIZONTAL, Radius
from ....observations.cells import WINDOWS
from ....observations.table import Table
from ...diagnostics.findings import PRIORS, Findings, Inspection, tabulated
from ...method import Method
from ...observing.measurements import Quantity
from ..letkf import Letkf


class Sampled(NamedTuple):
    table: Table
    """The rows that have a value and an error, in the units of their quantities."""
    quantities: tuple[Quantity, ...]
    priors: np.ndarray


class Sampling:
    """Samples the model's `state` as `md.observe` would, with those keywords of the call that apply to it."""

    def __init__(self, method: Method, state: xr.Dataset, ds: xr.Dataset, table: Table, member: str) -> None:
        at = None
        if method.observing.at is not None:
            at = next(iter(time_labels(state)), None)  # any will do: only the priors are wanted
        radius, lost = _spanned(method.radius, state)
        unread = {f"radius_{name}".casefold() for name in lost}
        columns = {name: values for name, values in table.columns.items() if name.casefold() not in unread}

        observing = replace(method.observing, member=member, at=at, outlier=math.inf, buddy=None)
        running = fitted(method.running, state, masked=ds)
        method = Method(radius=radius, observing=observing, solver=Letkf(), running=running)
        analysis = method.lay_out(state, replace(table, columns=columns))
        (self.part,) = analysis.parts
        self.inspection = Inspection(analysis.call, self.part, is_checked=False)

    def computed(self) -> Sampled:
        rows = self.part.rows
        return Sampled(rows.table, rows.quantities, findings_of(self.inspection).columns[PRIORS])


def findings_of(inspection: Inspection) -> Findings:
    """Compute what the triggers find of a table in memory."""

    def only(given: Table, findings: Sequence[Findings]) -> Any:
        return findings[0]

    return tabulated(inspection.table, None, only, [inspection])  # type: ignore[no-any-return]


def _meaning(ds: xr.Dataset) -> Meaning:
    return Meaning(ds, None, lambda dim: False)


def time_labels(ds: xr.Dataset) -> list[Any]:
    """Return the labels of a state's dimension of time, which are none if it has no such dimension."""
    clocks = _meaning(ds).clocks("time")
    return list(clocks[0].labels.values) if clocks else []


def _spanned(radius: Any, state: xr.Dataset) -> tuple[Radius, list[str]]:
    """Return the radius without its entries for levels or times that a state lacks, and the names of those."""
    if not isinstance(radius, Mapping):
        return radius, []
    meaning = _meaning(state)
    lost = [name for name in radius if name not in (HORIZONTAL, "east", "north")]
    lost = [name for name in lost if not (meaning.has(name) or meaning.clocks(name))]
    kept = {name: size for name, size in radius.items() if name not in lost}
    return (kept, lost) if kept else (radius, [])


def fitted(running: RunKeywords, state: xr.Dataset, masked: xr.Dataset | None = None) -> RunKeywords:
    """Return the keywords without their entries for what a state lacks, since those are for the call's other state.

    `masked` are the unknowns, if `state` is the model's. Their masks serve it where the grids are the same.
    """
    window = running.window
    if not time_labels(state) and window in WINDOWS:
        window = None
    if masked is None:
        mask = running.mask
        if isinstance(mask, Mapping):
            mask = {name: each for name, each in mask.items() if name in state.data_vars} or mask
        return replace(running, window=window, mask=mask)

    names = {*state.dims, *state.coords}
    return replace(
        running,
        window=window,
        blocks={dim: size for dim, size in (running.blocks or {}).items() if dim in state.dims} or None,
        periodic={name: period for name, period in (running.periodic or {}).items() if name in names},
        mask=_mask_for(running.mask, state, masked),
    )


def _mask_for(mask: Any, state: xr.Dataset, ds: xr.Dataset) -> Any:
    """Return what `mask=` says of the model's state: nothing, if it is a mask of the unknowns' own grid."""
    if isinstance(mask, Mapping):
        own = {name: _mask_for(each, state, ds) for name, each in mask.items() if name in state.data_vars}
        return own or None
    if isinstance(mask, str) and mask not in state.variables:
        mask = ds[mask]
    if not isinstance(mask, xr.DataArray):
        return mask
    is_same_size = all(state.sizes.get(dim) == size for dim, size in mask.sizes.items())
    shared = mask.indexes.keys() & state.indexes.keys()
    is_same_place = all(mask.indexes[dim].sort_values().equals(state.indexes[dim].sort_values()) for dim in shared)
    return mask if is_same_size and is_same_place else None
