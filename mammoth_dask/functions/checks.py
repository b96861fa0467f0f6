"""Check what a user's function returned, and say what was expected instead."""

import logging
from collections.abc import Collection, Mapping
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from .arguments import Batch

RESERVED = ("distance", "scaled_distance")
BARE = ("operator", "taper", "transform")
"""These functions may return a bare array, which is then named after them."""


def is_named(result: Any) -> bool:
    return isinstance(result, Mapping) or (isinstance(result, tuple) and hasattr(result, "_fields"))


def say_where(error: Exception, where: str) -> None:
    """Add the observation or point to an error: in the message if it is about a transform's result, else as a note."""
    if isinstance(error, ValueError | TypeError) and str(error).startswith("transform returned"):
        error.args = (f"{where}: {error}",)
    else:
        error.add_note(where)
    # Under `.values` or `float()`, xarray replaces it with "'DataArray' object has no attribute 'values'".
    if isinstance(error, AttributeError):
        logging.getLogger("mammoth_dask").error("AttributeError %s: %s", where, error)


def as_mapping(result: Any, role: str) -> Mapping[str, Any]:
    """Return a function's result as a mapping from names to values."""
    if isinstance(result, Mapping):
        return result
    if is_named(result):
        return dict(zip(result._fields, result))
    if role in BARE:
        return {role: result}
    raise TypeError(
        f"{role} returned {type(result).__name__} {_short(result)}; expected a mapping or NamedTuple "
        f"of numbers or arrays, such as {{'name': value}}, or None"
    )


def as_numbers(value: Any, name: str, role: str) -> np.ndarray:
    """Return one value of a result as an array of numbers, with NaN where it is masked. A trigger may give dates."""
    if not isinstance(name, str):
        raise TypeError(f"{role} returned the key {name!r}; expected names that are strings")
    if role == "trigger" and name in RESERVED:
        raise ValueError(f"trigger returned {name!r}, which transitions already have: give the field another name")

    try:
        if isinstance(value, np.ma.MaskedArray):
            value = _unmasked(value)
        array = np.asarray(value)
    except ValueError:  # such as lists of several lengths
        array = np.array(None)
    if array.dtype.kind in "biufc":
        return array

    expected = "a number or an array of numbers"
    if role == "trigger":
        array = _as_dates(array)
        if array.dtype.kind in "Mm":
            return array
        expected += ", or dates of the standard calendar. For another calendar, return the days since a fixed date"
    raise TypeError(f"{role} returned {name!r} as {type(value).__name__} {_short(value)}; expected {expected}")


def _unmasked(values: np.ma.MaskedArray) -> np.ndarray:
    if values.dtype.kind in "Mm":
        return np.ma.filled(values, values.dtype.type("NaT"))
    return np.ma.filled(values.astype(float), np.nan)


def _as_dates(array: np.ndarray) -> np.ndarray:
    """Convert Python's and pandas' dates and durations to NumPy's, in UTC. Return anything else as it is."""
    if array.dtype != object:
        return array
    entries = array.ravel().tolist()
    if all(isinstance(entry, date) for entry in entries):
        return np.array([pd.Timestamp(entry).to_datetime64() for entry in entries]).reshape(array.shape)
    if all(isinstance(entry, timedelta) for entry in entries):
        return np.array([pd.Timedelta(entry).to_timedelta64() for entry in entries]).reshape(array.shape)
    return array


def check_kinds(dtypes: Collection[np.dtype], name: str) -> None:
    """Check that a field of the transitions holds only numbers, only dates or only durations."""
    kinds = {{"M": "a date", "m": "a duration"}.get(dtype.kind, "a number") for dtype in dtypes}
    if len(kinds) > 1:
        raise TypeError(
            f"trigger returned {name!r} as {' and as '.join(sorted(kinds))}; expected the same kind each time. "
            f"Where a date or a duration is missing, return numpy.datetime64('NaT') or numpy.timedelta64('NaT')"
        )


def check_shape(shape: tuple[int, ...], expected: tuple[int, ...], name: str, role: str, why: str) -> None:
    if shape != expected:
        raise ValueError(f"{role} returned {name!r} with shape {shape}; expected {expected}, {why}")


def check_entries(array: np.ndarray, count: int, name: str, role: str, *, per_point: bool) -> None:
    """Check that a result has `count` entries: one for each observation, or else for each pair with a point."""
    entry = "observation"
    if per_point:
        entry = "covered point" if role == "trigger" else "transition"
    check_shape(array.shape, (count, *array.shape[1:]), name, role, f"one entry for each {entry}")


def check_alike(shapes: Mapping[str, tuple[int, ...]], earlier: Mapping[str, tuple[int, ...]]) -> None:
    """Check that a trigger returned the same names and shapes as for an earlier observation."""
    if shapes.keys() != earlier.keys():
        raise ValueError(
            f"trigger returned the names {sorted(shapes)}; expected {sorted(earlier)}, as for another observation. "
            f"Return the same names each time, or None for no transition"
        )
    for name, shape in shapes.items():
        check_shape(shape, earlier[name], name, "trigger", "as for another observation")


def check_point_shape(shape: tuple[int, ...], batch: Batch, name: str, stacked: bool = False) -> None:
    """Check what an aggregate or a transform returned for one point or, if `stacked`, for all of a batch."""
    expected = expected_shape(batch, name)
    if stacked:
        expected = (batch.size, *expected)

    if batch.role != "transform":
        why = "its shape in state" if stacked else "its shape at one point"
    else:
        why = "a row and a column for each member" if name == "transform" else "one number"
        if stacked:
            why += " at each point of the batch"
    check_shape(shape, expected, name, batch.role, why)


def check_names(result: Mapping[str, Any], batch: Batch) -> None:
    for name in result:
        expected_shape(batch, name)
    if batch.role == "transform" and "transform" not in result:
        raise ValueError(f"transform returned the names {list(result)}; expected 'transform', its matrix, among them")


def expected_shape(batch: Batch, name: str) -> tuple[int, ...]:
    """Return the shape that `name` must have at one point. Refuse a name that may not be returned."""
    if name in batch.shapes:
        return batch.shapes[name]
    if batch.role == "transform":
        raise ValueError(
            f"transform returned {name!r}, which is not declared; expected some of {list(batch.shapes)}. "
            f"To make it a new variable, pass outputs={{{name!r}: float}}"
        )
    if batch.current is not None and name in batch.current:
        raise ValueError(
            f"aggregate returned {name!r}, which is a coordinate or is shared by several layers or points; "
            f"expected some of {list(batch.shapes)}"
        )
    raise ValueError(
        f"aggregate returned {name!r}, which is no variable of ds on this grid; expected some of "
        f"{list(batch.shapes)}. To create it, pass outputs={{{name!r}: float}}, or add the variable to ds first"
    )


def cast(values: np.ndarray, dtype: np.dtype, name: str, role: str) -> np.ndarray:
    """Convert values to their variable's type. Floats may round, but any other loss is an error."""
    if values.dtype == dtype or dtype.kind == "c" or (dtype.kind == "f" and values.dtype.kind != "c"):
        return values.astype(dtype, copy=False)
    with np.errstate(invalid="ignore"):
        converted = values.real.astype(dtype)
    lost = converted != values
    if lost.any():
        raise TypeError(
            f"{role} returned {name!r} as {values.dtype} {values[lost][0]}; expected a value that {dtype}, "
            f"the variable's type, can hold. Round it, or convert the variable first with astype"
        )
    return converted


def _short(value: Any) -> str:
    text = " ".join(repr(value).split())
    return text if len(text) <= 60 else text[:57] + "..."
