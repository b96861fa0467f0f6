"""Refuse a member's file that is valid at another time than the others, as one left from an earlier run is."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import xarray as xr

from ...conventions.clock import dates_in, is_start
from ..errors import FileError
from ..storage.locations import Location

_NOW = r"(\w+_)?(curr?|current|model|valid|restart)_?"
_PART = r"(year|yr|month|mon|day|hour|minute|sec|seconds?|ymd|tod)"
_WHOLE = r"(date|time|date_?time)"
_OTHERS = r"time_coverage_(start|end)|ndastp|date_?sec|[mn][cds]cur|[mn]c(date|sec)"
# As CICE's myear and msec, POP's iday, CAM's datesec and timemgr_rst_curr_ymd, CLM's mcdate, and NEMO's ndastp.
_CLOCK = rf"({_NOW}|[imn])?{_PART}|{_NOW}{_WHOLE}|{_OTHERS}"

Reading = dict[str, tuple[str, ...]]
"""What a file says of its time: the values of each variable or attribute that holds it, as text."""


def check_times(members: Sequence[xr.Dataset], paths: Sequence[Location]) -> None:
    """Refuse a file whose time differs from that of most of the others.

    Three or more states that each have one time of their own, and no axis of time, are taken as a climatology.
    """
    dates = [_valid_dates(ds) for ds in members]
    if all(dates):
        has_axis = any(name in members[0].variables and members[0][name].ndim for name in dates[0])
        _check_readings(dates, paths, may_be_climatology=not has_axis)
    _check_readings([_other_clocks(ds) for ds in members], paths, may_be_climatology=True)


def _valid_dates(ds: xr.Dataset) -> Reading:
    for name, values in dates_in(ds).items():
        if name in ds.variables and is_start(ds, name):  # lagged forecasts start at other times
            return {}
        return {name: tuple(str(each)[:19] for each in values.values.flat)}
    return {}


def _other_clocks(ds: xr.Dataset) -> Reading:
    """Find a model's clock among the global attributes and the variables of one value."""
    reading = {}
    for name, value in ds.attrs.items():  # an attribute called just "date" or "time" tells when the file was written
        if re.fullmatch(_CLOCK, str(name), re.IGNORECASE):
            reading[str(name)] = _as_text(value)
    for name in ds.data_vars:
        variable = ds.variables[name]
        is_named = re.fullmatch(f"{_CLOCK}|{_WHOLE}", str(name), re.IGNORECASE)
        is_declared = variable.attrs.get("standard_name") == "time"
        if variable.size == 1 and (is_named or is_declared) and not is_start(ds, name):
            reading[str(name)] = _as_text(variable.values)
    return reading


def _as_text(value: object) -> tuple[str, ...]:
    return tuple(str(each) for each in np.ravel(np.asarray(value)))


def _check_readings(readings: Sequence[Reading], paths: Sequence[Location], may_be_climatology: bool) -> None:
    names = list(readings[0])
    for reading in readings[1:]:  # other differences are refused as such
        names = [name for name in names if len(reading.get(name, ())) == len(readings[0][name])]
    times = [tuple(reading[name] for name in names) for reading in readings]
    usual, count = Counter(times).most_common(1)[0]
    if may_be_climatology and count == 1 and len(times) > 2:
        return

    for path, own in zip(paths, times):
        if own == usual:
            continue
        differing = [index for index in range(len(names)) if own[index] != usual[index]]
        first = differing[0]
        odd, wanted = next(pair for pair in zip(own[first], usual[first]) if pair[0] != pair[1])
        raise FileError(
            f"{path}: is valid at {odd}, but {paths[times.index(usual)]} at {wanted}, by their {names[first]!r}; "
            f"members must share a grid and a time. Is it left from an earlier run? If the times are meant to differ, "
            f"pass drop_variables={[names[index] for index in differing]}"
        )
