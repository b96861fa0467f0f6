"""Read observations from xarray: a table along one dimension, or a sparse grid whose empty cells are NaN."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import dask
import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time
from .columns import as_column
from .roles import is_horizontal
from .table import Table, described, from_columns


def observation_names(ds: xr.Dataset) -> dict[str, str]:
    """Return the variables of a state that hold its observations, each with the column that it becomes."""
    columns = {}
    for name in map(str, ds.variables):
        if name == "obs" and name not in ds.dims:
            columns[name] = "value"
        elif name.startswith("obs_") and name != "obs_":
            columns[name] = name.removeprefix("obs_")
    return columns


def inside(ds: xr.Dataset) -> Table:
    """Return the observations that a state holds in its variables `obs` and `obs_NAME`."""
    names = observation_names(ds)
    if not any(name in ds.data_vars or name == "obs" for name in names):
        raise ValueError(
            "there are no observations: pass observations=, or add variables called 'obs' and 'obs_NAME' to ds, "
            f"which has {list(ds.data_vars)}"
        )
    fields = {field: ds.variables[name] for name, field in names.items()}
    coordinates = {str(name): values.variable for name, values in ds.coords.items() if name not in names}
    return _from_variables(fields, coordinates, ds)


def from_xarray(observations: xr.Dataset | xr.DataArray, ds: xr.Dataset) -> Table:
    # As in xarray's own alignment, a dimension without labels takes those of the state.
    shared = [dim for dim, size in observations.sizes.items() if dim in ds.coords and ds.sizes.get(dim) == size]
    coordinates = {str(dim): ds.variables[dim] for dim in shared}
    coordinates |= {str(name): values.variable for name, values in observations.coords.items()}

    if isinstance(observations, xr.DataArray):
        fields = {"value": observations.variable}
        if observations.name is not None:
            fields[str(observations.name)] = observations.variable
        return _from_variables(fields, coordinates, ds)

    names = observation_names(observations)
    fields = {names.get(str(name), str(name)): values.variable for name, values in observations.data_vars.items()}
    return _from_variables(fields, coordinates, ds) if fields else from_columns(coordinates)


def _from_variables(fields: dict[str, xr.Variable], coordinates: dict[str, xr.Variable], ds: xr.Dataset) -> Table:
    everything = coordinates | fields
    positions = [values for name, values in everything.items() if values.ndim and _is_position(name, values.attrs)]
    lead = fields["value"] if "value" in fields else _leading_field(fields, coordinates, positions)
    dims = tuple(map(str, lead.dims))

    # In a table every row is an observation, and one without a value is reported. In a grid it is an empty cell.
    is_labelled = "value" in fields and not positions and set(dims) <= coordinates.keys()
    is_grid = len(dims) != 1 or is_labelled or _is_position(dims[0], {}) or _is_of_state(dims[0], lead.size, ds)
    if not is_grid:
        index: tuple[np.ndarray, ...] = (np.arange(lead.size),)
    elif "value" in fields:
        index = _occupied([lead])
    else:
        index = _occupied([values.transpose(*dims) for values in fields.values() if set(values.dims) == set(dims)])

    wanted = {}
    for name, values in everything.items():
        is_array_a_row = name in fields and not set(values.dims).isdisjoint(dims)
        if is_array_a_row or set(values.dims) <= set(dims):
            wanted[name] = values

    along = dict(zip(dims, index))
    (picked,) = dask.compute({name: _pick(values, along) for name, values in wanted.items()})
    table = from_columns(along | {name: as_column(values) for name, values in picked.items()})
    table = described(table, {name: values.attrs for name, values in wanted.items()})
    return replace(table, dims=dims)


def _is_position(name: str, attrs: Mapping[Any, Any]) -> bool:
    return name.casefold() in ("x", "y") or is_horizontal(name, attrs)


def _leading_field(
    fields: dict[str, xr.Variable], coordinates: dict[str, xr.Variable], positions: list[xr.Variable]
) -> xr.Variable:
    """Choose the variable whose dimensions are those of the observations, where none is called `value`."""
    placed = {dim for values in positions for dim in values.dims}
    listed = [values for values in fields.values() if set(values.dims) == placed]
    if len(placed) != 1 or not listed:
        return max(fields.values(), key=lambda values: values.ndim)

    # Stations through time have a row for each time and station, whatever else is known of each station.
    times = {dim for dim, values in coordinates.items() if values.dims == (dim,) and is_time(values)} | {"time"}
    for values in fields.values():
        if values.ndim == 2 and placed < set(values.dims) <= placed | times:
            return values
    return listed[0]


def _is_of_state(dim: str, size: int, ds: xr.Dataset) -> bool:
    """Tell whether this is one of the state's own dimensions."""
    own = observation_names(ds)
    return any(values.sizes.get(dim) == size for name, values in ds.data_vars.items() if name not in own)


def _occupied(variables: list[xr.Variable]) -> tuple[np.ndarray, ...]:
    """Return the indices of the cells that hold a value, in C order. A lazy array is read chunk by chunk."""
    held = variables[0].notnull()
    for values in variables[1:]:
        held = held | values.notnull()
    if held.chunks is None:
        return np.nonzero(np.atleast_1d(held.values))
    starts = [np.cumsum((0, *sizes)) for sizes in held.chunks]
    chunks = held.data.to_delayed()
    found = dask.compute(*(dask.delayed(np.nonzero)(chunk) for chunk in chunks.ravel()))

    flat = []
    for chunk, index in zip(np.ndindex(chunks.shape), found):
        in_whole = [at + start[number] for at, start, number in zip(index, starts, chunk)]
        flat.append(np.ravel_multi_index(in_whole, held.shape))
    return np.unravel_index(np.sort(np.concatenate(flat)), held.shape)


def _pick(values: xr.Variable, along: dict[str, np.ndarray]) -> object:
    """Return one entry for each observation. If `values` has further dimensions, each entry is an array."""
    shared = [str(dim) for dim in values.dims if dim in along]
    if not shared:
        return values.values
    data = values.transpose(*shared, ...).data
    index = tuple(along[dim] for dim in shared)
    if not len(index[0]):
        return np.empty((0, *data.shape[len(shared) :]), data.dtype)
    return np.asarray(data)[index] if values.chunks is None else data.vindex[index]
