"""Put back what a model knows nothing of, and so may drop: parameters, and the fields of adaptive inflation."""

from collections.abc import Hashable
from typing import Any

import xarray as xr

from ..conventions.dimensions import is_time_dim, twins
from ..conventions.meaning import Meaning
from ..grids.outputs import INFLATION
from ..inputs import as_dataset
from ..io.writing.members import member_dimension
from ..observations.roles import is_horizontal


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


def _lost_parameters(forecast: xr.Dataset, before: xr.Dataset, member: str) -> list[Hashable]:
    """List the numeric variables that had members and no position, and that the forecast lacks."""
    lost = []
    for name, values in before.variables.items():
        if member not in values.dims or name in before.indexes or values.dtype.kind not in "biuf":
            continue
        if name not in forecast.variables or _has_lost_its_members(forecast.variables[name], values, member):
            lost.append(name)
    if not lost:
        return []
    placed = _horizontal_dims(forecast, before, member)
    return [name for name in lost if placed.isdisjoint(before.variables[name].dims)]


def _has_lost_its_members(now: xr.Variable, before: xr.Variable, member: str) -> bool:
    """Tell whether a parameter has become one value, as it does in members' files once they all have the same."""
    return set(now.dims) == set(before.dims) - {member} and before.broadcast_equals(now)


def _horizontal_dims(forecast: xr.Dataset, before: xr.Dataset, member: str) -> set[Hashable]:
    """Return the dimensions of any positions, and those of the largest field that are neither levels nor times."""
    meaning = Meaning(forecast, member, lambda dim: False)
    fields = [values for values in forecast.data_vars.variables.values() if member in values.dims]
    largest = max(fields, key=lambda values: values.size).sizes if fields else {}
    own = [str(dim) for dim, size in largest.items() if size > 1 and dim != member]
    own = [dim for dim in own if not (meaning.is_vertical(dim) or is_time_dim(forecast, dim))] or own

    dims: set[Hashable] = {dim for dim in before.dims if dim in own or str(dim).casefold() in ("x", "y")}
    dims.update(dim for dim in before.dims for other in own if other in before.dims and twins(before, other, str(dim)))
    for name, values in before.variables.items():
        if is_horizontal(name, values.attrs):
            dims.update(dim for dim, size in values.sizes.items() if size > 1)
    return dims - {member}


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
