"""Put back what a model knows nothing of, and so may drop: parameters, and the fields of adaptive inflation."""

from collections.abc import Callable, Hashable
from typing import Any

import xarray as xr

from ..grids.outputs import INFLATION
from ..grids.parameters import parameters_among
from ..inputs import as_dataset
from ..io.writing.members import member_dimension
from ..runtime import witness


def carried_on(forecast: Any, before: Any, member: str | None) -> Any:
    """Return the forecast with what it has lost of the state `before` it. `member` may name the members."""
    if not isinstance(before, xr.Dataset):
        return forecast
    ds = as_dataset(forecast)
    member = member or member_dimension(before)
    parameters = {}
    if member and member in ds.dims:
        parameters = {name: _of_its_members(name, before, ds, member) for name in _lost_parameters(ds, before, member)}
    names = [f"{name}{INFLATION}" for name in (*ds.data_vars, *parameters)]
    factors = {name: before.variables[name] for name in names if name in before.data_vars and name not in ds.variables}
    if not (parameters or factors):
        return forecast

    coordinates = {name: parameters.pop(name) for name in before.coords if name in parameters}
    labels = {name: before.variables[name] for name in before.indexes if name not in ds.variables}
    dims = {dim for values in (*parameters.values(), *coordinates.values()) for dim in values.dims}
    coordinates |= {name: values for name, values in labels.items() if name in dims - set(ds.dims)}
    return ds.assign(parameters | factors).assign_coords(coordinates)


def carried_past(analyse: Callable[[], Any], background: Any, before: xr.Dataset) -> Any:
    """Return an analysis, with the lost parameters that were not known as such until its calls gave `member=`."""
    forecast = as_dataset(background).copy()  # the analysis may take variables out of its argument
    with witness.members_named() as members:
        try:
            analysis = analyse()
        except Exception as error:
            for member, lost in _lost_by_member(forecast, before, members).items():
                error.add_note(
                    f"The forecast lacks the parameters {lost}, and cycle could not put them back before the analysis, "
                    f"since member={member!r} is hidden in a function. If the analysis needs them, return them from "
                    f"the forecast, or give cycle a functools.partial with member={member!r}"
                )
            raise
    for member, lost in _lost_by_member(forecast, before, members).items():
        left_out = [name for name in before.data_vars if name not in lost and name not in as_dataset(analysis)]
        analysis = carried_on(analysis, before.drop_vars(left_out), member)
    return analysis


def _lost_by_member(forecast: xr.Dataset, before: xr.Dataset, members: set[str]) -> dict[str, list[Hashable]]:
    lost = {member: _lost_parameters(forecast, before, member) for member in sorted(members) if member in forecast.dims}
    return {member: names for member, names in lost.items() if names}


def _lost_parameters(forecast: xr.Dataset, before: xr.Dataset, member: str) -> list[Hashable]:
    """List the parameters that the forecast lacks."""
    lost = []
    for name in parameters_among(before.variables, before, forecast, member):
        now = forecast.variables.get(name)
        if now is None or _has_lost_its_members(now, before.variables[name], member):
            lost.append(name)
    return lost


def _has_lost_its_members(now: xr.Variable, before: xr.Variable, member: str) -> bool:
    """Tell whether a parameter has become one value, as it does in members' files once they all have the same."""
    return set(now.dims) == set(before.dims) - {member} and before.broadcast_equals(now)


def _of_its_members(name: Hashable, before: xr.Dataset, forecast: xr.Dataset, member: str) -> xr.Variable:
    """Return a parameter for the forecast's members, which may be fewer or in another order."""
    values = before.variables[name].to_base_variable()
    if member in before.indexes and member in forecast.indexes and before.indexes[member].is_unique:
        places = before.indexes[member].get_indexer(forecast.indexes[member])
        if (places >= 0).all():
            return values if before.indexes[member].equals(forecast.indexes[member]) else values.isel({member: places})
    is_relabelled = member in forecast.indexes and not forecast.indexes[member].is_monotonic_increasing
    if forecast.sizes[member] != before.sizes[member] or is_relabelled:
        raise ValueError(
            f"the forecast lacks the parameter {name!r}, and its members cannot be matched to those before it, so the "
            f"parameter cannot be put back: return it from the forecast, or keep the members' labels"
        )
    return values
