"""Find the times at which a state is valid, as opposed to the times at which its forecast began."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..units import convert
from .dimensions import is_time, is_time_dim, named

_STARTS = r"forecast_reference_time|ref(erence)?_?time|init\w*|start\w*|base_?time"
_TEXTS = ("Times", "xtime")
"""WRF and MPAS write their times as text."""


class Clock(NamedTuple):
    """The times along the dimension `dim`, taken from the variable `name`.

    `labels` are dates, durations or plain numbers. `bounds` has a start and an end for each, if the file gives them.
    """

    dim: str
    name: str
    labels: xr.Variable
    bounds: xr.Variable | None = None

    @property
    def is_numeric(self) -> bool:
        return self.labels.dtype.kind in "iuf"


def is_start(ds: xr.Dataset, name: Hashable) -> bool:
    """Return whether a variable holds the time at which a forecast began."""
    standard = ds.variables[name].attrs.get("standard_name")
    is_gribs_start = name == "time" and "valid_time" in ds.variables
    return is_gribs_start or any(re.fullmatch(_STARTS, str(each), re.I) for each in (name, standard))


def dates_in(ds: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the variables that hold valid times, by name, with the most reliable first."""
    found = {name: _from_text(ds.variables[name]) for name in _TEXTS if name in ds.variables}
    dates = {name: each for name, each in found.items() if each is not None}
    dates |= {str(name): ds.variables[name] for name in ds.coords if is_time(ds.variables[name])}
    valid = {name: each for name, each in dates.items() if not is_start(ds, name)}
    if dates and not valid:  # only the start of the forecast is given, so add the lead time
        start = next(iter(dates.values()))
        step = _step(ds)
        if step is not None and start.dtype.kind == "M":
            return {"valid_time": start.to_base_variable() + step}
    order = sorted(valid or dates, key=lambda name: (name != "valid_time", name not in ds.dims))
    return {name: dates[name] for name in order}


def clock_of(ds: xr.Dataset, dim: str) -> Clock | None:
    """Return the times along a dimension, or None if it has none.

    Dates are preferred. Without them, the dimension's own labels serve if they are durations or it is named like a
    time.
    """
    for name, values in dates_in(ds).items():
        if dim in values.dims and values.size == ds.sizes[dim]:
            labels = values.to_base_variable().isel({other: 0 for other in values.dims if other != dim})
            return Clock(dim, name, labels, _bounds(ds, values, dim))
    own = named(ds, dim)
    if own.dims != (dim,):
        return None
    if own.dtype.kind == "m" or is_time(own) or (own.dtype.kind in "iuf" and is_time_dim(ds, dim)):
        return Clock(dim, dim, own, _bounds(ds, own, dim))
    return None


def _bounds(ds: xr.Dataset, values: xr.Variable, dim: str) -> xr.Variable | None:
    bounds = ds.variables.get(values.attrs.get("bounds", values.encoding.get("bounds")))
    if bounds is None or bounds.ndim != 2 or dim not in bounds.dims or is_time(bounds) != is_time(values):
        return None
    return bounds.transpose(dim, ...).compute()


def _step(ds: xr.Dataset) -> xr.Variable | None:
    """Return the forecast's lead time, if the dataset has one."""
    for name, values in ds.variables.items():
        if name in ("step", "lead_time") or values.attrs.get("standard_name") == "forecast_period":
            if values.dtype.kind == "m":
                return values.to_base_variable()
            unit = values.attrs.get("units")
            if unit:
                seconds = convert(values.values, unit, "s", what=repr(name))
                return xr.Variable(values.dims, np.round(seconds * 1e3).astype("m8[ms]"))
    return None


def _from_text(values: xr.Variable) -> xr.Variable | None:
    """Parse times such as "2005-08-28_12:00:00". Return None if any value has another form."""
    if values.dtype.kind not in "SUO" or values.ndim > 1:
        return None
    parts = [
        re.fullmatch(r"(\d{4})-(\d\d)-(\d\d)[_ T](\d\d):(\d\d):(\d\d)\W*", text)
        for text in values.values.astype(str).flat
    ]
    if not parts or not all(parts):
        return None
    numbers = [tuple(map(int, each.groups())) for each in parts if each]
    # Idealised runs begin in the year 1, which pandas does not hold.
    if all(1678 < each[0] < 2262 for each in numbers):
        dates = pd.DatetimeIndex([pd.Timestamp(*each) for each in numbers]).values  # type: ignore[arg-type]
    else:
        dates = np.array([cftime.DatetimeProlepticGregorian(*each) for each in numbers])  # type: ignore[arg-type]
    return xr.Variable(values.dims, dates.reshape(values.shape))
