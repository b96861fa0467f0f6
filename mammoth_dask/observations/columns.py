"""Convert a column of observations, of whatever type, to a plain array."""

import re
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from dask.base import is_dask_collection

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_TEXT = re.compile(
    r"\s*("
    r"\d{4}[-/. ](0?[1-9]|1[0-2])[-/. ](0?[1-9]|[12]\d|3[01])"
    r"|\d{4}-(0[1-9]|1[0-2])(?=$)"
    r"|[0-3]?\d[-/.][0-3]?\d[-/.](19|20)\d\d"
    r"|\d{8}(?=T\d)"
    rf"|[0-3]?\d[- ]{_MONTH}[- ,]+\d{{4}}"
    rf"|{_MONTH} [0-3]?\d,? \d{{4}}"
    r")(Z|[ T_,]+\d\d?([:\d].*|Z)?)?\s*",
    re.IGNORECASE,
)


def holds_dates(values: np.ndarray) -> bool:
    """Tell whether a column holds dates, of any calendar or as text. Its first entry that is not missing decides."""
    if values.ndim != 1 or values.dtype.kind != "O":
        return values.ndim == 1 and values.dtype.kind == "M"
    first = first_known(values)
    if isinstance(first, str):
        return _DATE_TEXT.fullmatch(first) is not None
    return isinstance(first, date | pd.Period) or hasattr(first, "calendar")


def first_known(values: np.ndarray) -> Any:
    """Return the first entry of a column that is not missing, or None."""
    for part in (values[:1], values):  # nearly always the very first
        is_known = ~pd.isna(part)
        if is_known.any():
            return part[is_known.argmax()]
    return None


def as_column(values: Any) -> np.ndarray:
    """Return a NumPy array in which missing entries are NaN, NaT or None, and text is held as objects."""
    if not isinstance(getattr(values, "dtype", np.dtype(float)), np.dtype):
        values = _from_extension(pd.Series(values))
    elif isinstance(values, list | tuple) and not all(isinstance(entry, int | float) for entry in values):
        # NumPy would turn a NaN among text into "nan", and refuse rows of different lengths.
        values = np.fromiter((None if entry is np.ma.masked else entry for entry in values), object)
    elif is_dask_collection(values):
        values = values.compute()

    array = np.asanyarray(values)
    if isinstance(array, np.ma.MaskedArray):
        array = _unmasked(array)
    if array.dtype.kind == "S":
        array = np.strings.decode(array, "utf-8", "replace")
    if array.dtype.kind in "UT":
        return array.astype(object)
    if array.dtype == object and array.ndim == 1 and len(array):
        return _from_objects(array)
    return np.asarray(array)


def _unmasked(array: np.ma.MaskedArray) -> np.ndarray:
    values = as_column(np.asarray(array))
    if not np.ma.is_masked(array):
        return values
    if values.dtype.kind in "biu":
        values = values.astype(float)
    missing = np.array(np.nan if values.dtype.kind in "fc" else None, values.dtype)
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
    if _is_array(array[0]) or _is_array(first_known(array)):
        return _stacked(array)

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
        texts = [entry.decode(errors="replace") if isinstance(entry, bytes) else None for entry in array]
        return np.array(texts, object)
    return np.where(pd.isna(array), np.array(None), array)


def _is_array(entry: Any) -> bool:
    return isinstance(entry, np.ndarray | list | tuple | xr.DataArray)


def _stacked(array: np.ndarray) -> np.ndarray:
    """Join a column of arrays of one shape into one array. An empty cell, which `concat` leaves, is all missing."""
    is_empty = pd.isna(array)
    entries = array[~is_empty]
    if len({np.shape(entry) for entry in entries}) > 1:
        return array

    known = np.ma.stack(list(entries))
    if not is_empty.any():
        return as_column(known)
    whole = np.ma.masked_all((len(array), *known.shape[1:]), known.dtype)
    whole[~is_empty] = known
    return as_column(whole)
