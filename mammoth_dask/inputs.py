"""The two data arguments of a call, in whichever form they come."""

import os
from collections.abc import Mapping
from typing import Any, TypeAlias, TypeVar

import pandas as pd
import xarray as xr

from .compiler import sparse
from .compiler.table import Table, from_columns, from_frame
from .io import read_observations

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
    """A DataArray for a DataArray, unless there are outputs beside it."""
    if isinstance(original, xr.DataArray) and not has_outputs:
        array = result[_name(original)]
        array.name = original.name
        return array
    return result  # type: ignore[return-value]


def _name(array: xr.DataArray) -> str:
    return "value" if array.name is None else str(array.name)


def as_table(observations: Observations | None, ds: xr.Dataset) -> Table:
    if isinstance(observations, str | os.PathLike):
        observations = read_observations(observations)
    if observations is None:
        return sparse.inside(ds)
    if isinstance(observations, pd.DataFrame):
        return from_frame(observations)
    if isinstance(observations, xr.Dataset | xr.DataArray):
        return sparse.from_xarray(observations, ds)
    if isinstance(observations, Mapping):
        return from_columns(observations)
    raise TypeError(
        f"observations must be a DataFrame, a mapping of columns, an xarray object or a path, not "
        f"{type(observations).__name__}: for example {{'x': [...], 'y': [...], 'value': [...]}}"
    )
