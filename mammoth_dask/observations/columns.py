"""Convert a column of observations, of whatever type, to a plain array."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection


def as_column(values: Any) -> np.ndarray:
    """Return a NumPy array in which missing entries are NaN, NaT or None, and text is held as objects."""
    if not isinstance(getattr(values, "dtype", np.dtype(float)), np.dtype):
        values = _from_extension(pd.Series(values))
    elif isinstance(values, list | tuple) and not all(isinstance(entry, int | float) for entry in values):
        # NumPy would turn a NaN among text into "nan", and refuse rows of different lengths.
        values = np.fromiter((None if entry is np.ma.masked else entry for entry in values), object)
    array = np.asanyarray(values.compute() if is_dask_collection(values) else values)
    if isinstance(array, np.ma.MaskedArray):
        array = _unmasked(array)
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8", "replace")
    if array.dtype.kind in "UT":
        return array.astype(object)
    return _from_objects(array) if array.dtype == object and array.ndim == 1 and len(array) else np.asarray(array)


def _unmasked(array: np.ma.MaskedArray) -> np.ndarray:
    values = as_column(np.asarray(array))
    if not np.ma.is_masked(array):
        return values
    kind = values.dtype.kind
    missing = np.array(np.nan if kind in "biufc" else None, float if kind in "biu" else values.dtype)
    return np.where(np.ma.getmaskarray(array), missing, values)


def _from_extension(series: pd.Series) -> np.ndarray:
    """Convert one of pandas' own types: categories, times with a zone, nullable numbers or strings."""
    if isinstance(series.dtype, pd.CategoricalDtype):
        return np.asarray(series)
    if series.dtype.kind == "M":
        return pd.DatetimeIndex(pd.to_datetime(series, utc=True)).tz_localize(None).to_numpy()
    if series.dtype.kind in "biuf":
        return series.to_numpy(float, na_value=np.nan) if series.hasnans else series.to_numpy()
    return series.to_numpy(object, na_value=None)


def _from_objects(array: np.ndarray) -> np.ndarray:
    """Give an array of Python objects the type that its entries share, if they share one."""
    if isinstance(array[0], np.ndarray | list | tuple | xr.DataArray):
        alike = len({np.shape(entry) for entry in array}) == 1
        return as_column(np.ma.stack(list(array))) if alike else array
    kind = pd.api.types.infer_dtype(array)
    if kind in ("floating", "integer", "mixed-integer-float", "decimal", "boolean", "empty"):
        missing = pd.isna(array)
        numbers = np.where(missing, np.nan, array)
        return numbers.astype(float) if missing.any() else np.asarray(pd.to_numeric(numbers))
    if kind in ("timedelta", "timedelta64"):
        return pd.to_timedelta(array).to_numpy()
    if kind in ("datetime", "datetime64", "date"):
        return pd.to_datetime(array, utc=True).tz_localize(None).to_numpy()
    if kind == "bytes":
        return np.array(
            [entry.decode(errors="replace") if isinstance(entry, bytes) else None for entry in array], object
        )
    return np.where(pd.isna(array), np.array(None), array)
