"""Convert the state and the observations of a call, in whichever form they come, to a Dataset and a table."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import pandas as pd
import xarray as xr
from dask.base import is_dask_collection
from dask.utils import is_dataframe_like

from .io.storage.locations import StorageOptions
from .io.tables.reading import read_for_call
from .observations import sparse
from .observations.partitions import from_dask
from .observations.table import Table, from_frame, from_mapping
from .runtime import cluster

State = TypeVar("State", xr.Dataset, xr.DataArray)
Observations: TypeAlias = pd.DataFrame | Mapping[str, Any] | xr.Dataset | xr.DataArray | str | os.PathLike[str]


def as_dataset(ds: xr.Dataset | xr.DataArray) -> xr.Dataset:
    if isinstance(ds, xr.DataArray):
        return ds.to_dataset(name=_name(ds))
    if not isinstance(ds, xr.Dataset):
        fix = "open it with md.open_state" if isinstance(ds, str | os.PathLike) else "wrap it, naming its dimensions"
        raise TypeError(f"ds must be an xarray Dataset or DataArray, not {type(ds).__name__}: {fix}")
    return ds


def like(original: State, result: xr.Dataset, has_outputs: bool = False) -> State:
    """Return a DataArray if the original was one, unless there are outputs beside it."""
    if isinstance(original, xr.DataArray) and not has_outputs:
        array = result[_name(original)]
        array.name = original.name
        return array
    return result  # type: ignore[return-value]


def _name(array: xr.DataArray) -> str:
    return "value" if array.name is None else str(array.name)


def is_table(value: Any) -> bool:
    """Tell whether a value is of a type that observations come as."""
    return is_dataframe_like(value) or isinstance(value, Mapping | xr.Dataset | xr.DataArray | str | os.PathLike)


def in_memory(observations: Observations | None, storage_options: StorageOptions = None) -> Observations | None:
    """Return the observations, with a path read and a lazy table computed."""
    if isinstance(observations, str | os.PathLike):
        observations = read_for_call(observations, storage_options)
    if not (is_dask_collection(observations) and is_dataframe_like(observations)):
        return observations
    cluster.check_versions()
    whole = from_dask(observations, cluster.ship).partitions.reader.whole  # it refuses partitions in unlike units
    frame = observations.compute()  # type: ignore[union-attr]
    frame.attrs = whole.examples.attrs | {"thinned": whole.thinned}
    return frame


def as_table(observations: Observations | None, ds: xr.Dataset, storage_options: StorageOptions = None) -> Table:
    """Return the observations as a table. That of a Dask DataFrame or a Parquet folder is lazy."""
    cluster.check_versions()  # every call begins here, before it sends any code to a cluster
    if isinstance(observations, str | os.PathLike):
        observations = read_for_call(observations, storage_options)
    if observations is None:
        return sparse.inside(ds)
    if isinstance(observations, pd.DataFrame):
        return from_frame(observations)
    if isinstance(observations, xr.Dataset | xr.DataArray):
        return sparse.from_xarray(observations, ds)
    if isinstance(observations, Mapping):
        return from_mapping(observations)
    if is_dask_collection(observations) and is_dataframe_like(observations):
        return from_dask(observations, cluster.ship)
    raise TypeError(
        f"observations must be a pandas or Dask DataFrame, a mapping of columns, an xarray object or a path, not "
        f"{type(observations).__name__}: "
        f"for example {{'x': [...], 'y': [...], 'value': [...]}}"
    )
