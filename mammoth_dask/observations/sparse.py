"""Read observations from xarray: a table along one dimension, or a sparse grid whose empty cells are NaN."""

from dataclasses import replace

import dask
import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time
from .columns import as_column
from .table import Table, described, from_columns

_POSITIONS = {"x", "y", "lat", "lon", "latitude", "longitude"}


def observation_names(ds: xr.Dataset) -> dict[str, str]:
    """Return the variables of a state that hold its observations, each with the column that it becomes."""
    names = [str(name) for name in ds.variables if name not in ds.dims or name != "obs"]
    return {name: name[4:] or "value" for name in names if name == "obs" or (name.startswith("obs_") and name[4:])}


def inside(ds: xr.Dataset) -> Table:
    """Return the observations that a state holds in its variables `obs` and `obs_NAME`."""
    names = observation_names(ds)
    if not any(name in ds.data_vars or name == "obs" for name in names):
        raise ValueError(
            "there are no observations: pass observations=, or add variables called 'obs' and 'obs_NAME' to ds, "
            f"which has {list(ds.data_vars)}"
        )
    fields = {field: ds.variables[name] for name, field in names.items()}
    return _from_variables(fields, {str(k): v.variable for k, v in ds.coords.items() if k not in names}, ds)


def from_xarray(observations: xr.Dataset | xr.DataArray, ds: xr.Dataset) -> Table:
    # As in xarray's own alignment, a dimension without labels takes those of the state.
    shared = [dim for dim, size in observations.sizes.items() if dim in ds.coords and ds.sizes.get(dim) == size]
    coordinates = {str(dim): ds.variables[dim] for dim in shared}
    coordinates |= {str(name): values.variable for name, values in observations.coords.items()}
    if isinstance(observations, xr.DataArray):
        own = {} if observations.name is None else {str(observations.name): observations.variable}
        return _from_variables({"value": observations.variable} | own, coordinates, ds)
    names = observation_names(observations)
    fields = {names.get(str(k), str(k)): values.variable for k, values in observations.data_vars.items()}
    return _from_variables(fields, coordinates, ds) if fields else from_columns(coordinates)


def _from_variables(fields: dict[str, xr.Variable], coordinates: dict[str, xr.Variable], ds: xr.Dataset) -> Table:
    everything = coordinates | fields
    positions = [values for name, values in everything.items() if name.casefold() in _POSITIONS and values.ndim]
    lead = fields["value"] if "value" in fields else _leading_field(fields, coordinates, positions)
    dims = tuple(map(str, lead.dims))
    # In a table every row is an observation, and one without a value is reported. In a grid it is an empty cell.
    labelled = "value" in fields and not positions and set(dims) <= coordinates.keys()
    if len(dims) == 1 and not (labelled or dims[0].casefold() in _POSITIONS or _is_of_state(dims[0], lead.size, ds)):
        index: tuple[np.ndarray, ...] = (np.arange(lead.size),)
    else:
        deciding = [lead] if "value" in fields else [v for v in fields.values() if set(v.dims) == set(dims)]
        index = _occupied([values.transpose(*dims) for values in deciding])
    wanted = {
        name: values
        for name, values in everything.items()
        if (name in fields and (set(values.dims) & set(dims) or not values.ndim)) or set(values.dims) <= set(dims)
    }
    along = dict(zip(dims, index))
    (picked,) = dask.compute({name: _pick(values, along) for name, values in wanted.items()})
    columns = {dim: at for dim, at in along.items()} | {name: as_column(values) for name, values in picked.items()}
    return replace(described(from_columns(columns), {name: each.attrs for name, each in wanted.items()}), dims=dims)


def _leading_field(
    fields: dict[str, xr.Variable], coordinates: dict[str, xr.Variable], positions: list[xr.Variable]
) -> xr.Variable:
    """Choose the variable whose dimensions are those of the observations, where none is called `value`."""
    placed = {dim for values in positions for dim in values.dims}
    listed = [values for values in fields.values() if len(placed) == 1 and set(values.dims) == placed]
    # Stations through time have a row for each time and station, whatever else is known of each station.
    times = {dim for dim, values in coordinates.items() if values.dims == (dim,) and is_time(values)} | {"time"}
    series = [
        values
        for values in fields.values()
        if listed and values.ndim == 2 and placed < set(values.dims) <= placed | times
    ]
    return max(series or listed or fields.values(), key=lambda values: values.ndim)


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
    flat = [
        np.ravel_multi_index([at + start[number] for at, start, number in zip(index, starts, chunk)], held.shape)
        for chunk, index in zip(np.ndindex(chunks.shape), found)
    ]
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
