"""Find the times at which a state is valid, as opposed to the times at which its forecast began."""

import re
from collections.abc import Hashable
from typing import NamedTuple

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..units import convert
from .dimensions import is_time, is_time_dim, link, named

_STARTS = r"forecast_reference_time|ref(erence)?_?time|init\w*|start\w*|base_?time"
_TEXTS = ("Times", "xtime")
"""WRF, FVCOM and MPAS write their times as text."""
_TEXT = re.compile(r"(\d{4})[-/](\d\d)[-/](\d\d)[_ T](\d\d):(\d\d):(\d\d)(?:\.(\d{1,6}))?\W*")
_ROUNDING = np.timedelta64(200, "s")
"""How far float32 can move a modified Julian day."""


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
    if name == "time" and "valid_time" in ds.variables:  # as in GRIB
        return True
    standard = ds.variables[name].attrs.get("standard_name")
    return any(re.fullmatch(_STARTS, str(each), re.I) for each in (name, standard))


def dates_in(ds: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the variables that hold valid times, by name, with the most reliable first."""
    dates = _texts(ds)
    exact = [*dates.values(), *_day_and_milliseconds(ds)]
    for name in ds.coords:
        if is_time(ds.variables[name]):
            dates[str(name)] = _unrounded(ds.variables[name], exact)

    valid = [name for name in dates if not is_start(ds, name)]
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
            return Clock(dim, name, labels, _bounds(ds, labels, dim))

    own = named(ds, dim)
    if own.dims != (dim,):
        return None
    is_numbered_time = own.dtype.kind in "iuf" and is_time_dim(ds, dim)
    if own.dtype.kind == "m" or is_time(own) or is_numbered_time:
        return Clock(dim, dim, own, _bounds(ds, own, dim))
    return None


def _bounds(ds: xr.Dataset, labels: xr.Variable, dim: str) -> xr.Variable | None:
    """Return the start and the end of each time's cell: those that the labels name, or else any that fit them."""
    bounds = ds.variables.get(link(labels, "bounds"))
    if bounds is not None and bounds.ndim == 2 and dim in bounds.dims and is_time(bounds) == is_time(labels):
        return bounds.transpose(dim, ...).compute()
    if not is_time(labels):
        return None

    # Tools often lose the attribute, and a climatology has another.
    fitting = {}
    for name, values in ds.variables.items():
        if values.ndim == 2 and dim in values.dims and values.size == 2 * labels.size and is_time(values):
            pairs = values.transpose(dim, ...).compute()
            if _are_cells(pairs.values, labels.values):
                fitting[name] = pairs

    first = next(iter(fitting.values()), None)
    if first is not None and not all(np.array_equal(each.values, first.values) for each in fitting.values()):
        raise ValueError(
            f"any of {list(fitting)} could be the bounds of the times along {dim!r}: say which, as in "
            f"ds[{dim!r}].attrs['bounds'] = {next(iter(fitting))!r}"
        )
    return first


def _are_cells(pairs: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether each pair of dates encloses its label, and no two overlap as those of many years' means do."""
    if pairs.dtype.kind != labels.dtype.kind:
        return False
    order = np.argsort(labels)
    starts, ends = pairs[order].T
    is_enclosed = (starts <= labels[order]) & (labels[order] <= ends) & (starts < ends)
    return bool(is_enclosed.all() and (ends[:-1] <= starts[1:]).all())


def _step(ds: xr.Dataset) -> xr.Variable | None:
    """Return the forecast's lead time, if the dataset has one."""
    for name, values in ds.variables.items():
        if name not in ("step", "lead_time") and values.attrs.get("standard_name") != "forecast_period":
            continue
        if values.dtype.kind == "m":
            return values.to_base_variable()
        unit = values.attrs.get("units")
        if unit:
            seconds = convert(values.values, unit, "s", what=repr(name))
            return xr.Variable(values.dims, np.round(seconds * 1e3).astype("m8[ms]"))
    return None


def _unrounded(dates: xr.Variable, exact: list[xr.Variable]) -> xr.Variable:
    """Return dates with the values of an exact copy, if they differ from it only as float32's rounding would."""
    for copy in exact:
        is_comparable = copy.dims == dates.dims and copy.dtype.kind == dates.dtype.kind == "M"
        if is_comparable and (abs(copy.values - dates.values) <= _ROUNDING).all():
            return dates.to_base_variable().copy(data=copy.values.astype(dates.dtype))
    return dates


def _day_and_milliseconds(ds: xr.Dataset) -> list[xr.Variable]:
    """Return FVCOM's exact times, as a list that is empty if the dataset lacks them."""
    day = ds.variables.get("Itime")
    since_midnight = ds.variables.get("Itime2")
    if day is None or since_midnight is None or day.dtype.kind != "M" or since_midnight.dtype.kind not in "ium":
        return []
    return [xr.Variable(day.dims, day.values + since_midnight.values.astype("m8[ms]"))]


def _texts(ds: xr.Dataset) -> dict[str, xr.Variable]:
    """Return the times that the dataset has as text, by name."""
    parsed = {name: _from_text(ds.variables[name]) for name in _TEXTS if name in ds.variables}
    return {name: dates for name, dates in parsed.items() if dates is not None}


def _from_text(values: xr.Variable) -> xr.Variable | None:
    """Parse times such as "2005-08-28_12:00:00". Return None if any value has another form."""
    if values.dtype.kind not in "SUO" or values.ndim > 1 or not values.size:
        return None

    times = []
    for text in values.values.astype(str).flat:
        match = _TEXT.fullmatch(text)
        if not match:
            return None
        *whole, fraction = match.groups("0")
        microseconds = fraction.ljust(6, "0")
        times.append([int(each) for each in (*whole, microseconds)])

    # Idealised runs begin in the year 1, which pandas does not hold.
    if all(1678 < year < 2262 for year, *_ in times):
        dates = pd.DatetimeIndex([pd.Timestamp(*each) for each in times]).values  # type: ignore[arg-type]
    else:
        dates = np.array([cftime.DatetimeProlepticGregorian(*each) for each in times])  # type: ignore[arg-type]
    return xr.Variable(values.dims, dates.reshape(values.shape))
