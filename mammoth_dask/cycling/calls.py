"""Make a cycle's tables of diagnostics from the calls of methods that its analysis made, whatever function that is."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import xarray as xr

from ..core import run
from ..functions.fingerprint import description
from ..methods.catalogue import METHODS
from ..methods.diagnostics.diagnose import diagnostics_of
from ..methods.diagnostics.own_verdicts import diagnosed
from ..runtime.witness import Sighting

CALL = "method_call"
"""Where an analysis makes several calls, this column tells whose row it is."""


def names_a_method(analysis: Callable[..., Any]) -> bool:
    """Tell whether a method's name is anywhere in a function's code, or in what that refers to."""
    if isinstance(analysis, partial) and analysis.func in (run, *METHODS.values()):
        return True
    text = description(analysis)
    return any(repr(name) in text for name in ("run", *METHODS))


def tables_of(sightings: Sequence[Sighting], forecast: xr.Dataset, analysis: xr.Dataset) -> list[Any]:
    """Return the table of each call that had a part in the analysis."""
    calls = [each for each in sightings if not _was_a_trial(each, sightings, analysis)]
    if not calls:
        return []
    calls[-1] = calls[-1]._replace(result=_as_committed(calls, forecast, analysis))
    if len(calls) == 1:
        return [_table(calls[0])]
    return [_labelled(_table(each), each, number) for number, each in enumerate(calls, 1)]


def _table(seen: Sighting) -> Any:
    if isinstance(seen.call, Mapping):
        return diagnosed(seen.background, seen.result, seen.observations, **seen.call)
    method, laid_out = seen.call
    return diagnostics_of(method, laid_out, seen.observations, seen.result).observations


def _labelled(table: Any, seen: Sighting, number: int) -> Any:
    """Say whose rows these are, and what they observe, so that statistics do not blend them with another call's."""
    if isinstance(seen.call, Mapping):
        return table.assign(**{CALL: f"{number} run"})
    method, laid_out = seen.call
    columns = {CALL: f"{number} {method.name}"}
    names = [name for part in laid_out.parts for name in part.rows.names]
    if "variable" not in table.columns and len(names) == 1 and not names[0].startswith("_"):
        columns["variable"] = names[0]
    return table.assign(**columns)


def _agree(name: Hashable, ds: xr.Dataset, other: xr.Dataset) -> bool:
    return name in ds.variables and name in other.variables and ds.variables[name].equals(other.variables[name])


def _was_a_trial(seen: Sighting, sightings: Sequence[Sighting], analysis: xr.Dataset) -> bool:
    """Tell whether all that a call changed was taken instead from another call on the same state."""
    others = [each for each in sightings if each is not seen]
    rivals = [each for each in others if each.background.equals(seen.background)]
    if not rivals:
        return False
    onward = [analysis, *(each.background for each in others if all(each is not rival for rival in rivals))]

    def is_taken(name: Hashable, call: Sighting) -> bool:
        is_changed = not _agree(name, call.result, call.background)
        return is_changed and any(_agree(name, call.result, state) for state in onward)

    changed = [name for name in seen.background.data_vars if not _agree(name, seen.result, seen.background)]
    if not changed or any(is_taken(name, seen) for name in changed):
        return False
    return all(any(is_taken(name, rival) for rival in rivals) for name in changed)


def _as_committed(calls: Sequence[Sighting], forecast: xr.Dataset, analysis: xr.Dataset) -> xr.Dataset:
    """Return the last call's result, with what the analysis did to it afterwards, such as clipping.

    That holds only if the call worked on the state itself. One that was given a transformed state, such as its
    logarithm, cannot be compared with the analysis.
    """
    last = calls[-1]
    names = [name for name in last.background.data_vars if name in last.result.variables and name in analysis.variables]
    altered = [name for name in names if not _agree(name, last.result, analysis)]
    if not altered:
        return last.result

    states = [forecast]
    for each in calls:
        if all(any(_agree(name, each.background, state) for state in states) for name in each.background.data_vars):
            states.append(each.result)
    is_same_shape = all(dict(last.result[name].sizes) == dict(analysis[name].sizes) for name in altered)
    is_same_grid = all(
        _agree(name, last.result, analysis) for name in last.result.indexes if last.result[name].size > 1
    )
    if states[-1] is not last.result or not (is_same_shape and is_same_grid):
        return last.result

    result = last.result.copy()
    for name in altered:
        result.variables[name].data = analysis.variables[name].transpose(*result[name].dims).data
    return result
