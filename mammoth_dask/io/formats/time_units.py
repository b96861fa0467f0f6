"""Turn the numbers of a time variable into dates in UTC, as its units declare.

xarray and cftime do the counting. They ignore or misread a zone in any form but +HH:MM, so it is rewritten first.
"""

from __future__ import annotations

import re
from collections.abc import Hashable
from datetime import timedelta

import cftime
import numpy as np
import pandas as pd
import xarray as xr

from ..errors import FileError
from .zones import offset_of, written

_SINCE = re.compile(
    r"\s*(?P<unit>\w+)\s+since\s+"
    r"(?P<date>-?\d+[-/]\d\d?[-/]\d+|\d{8}|\d\d?[- ][a-z]{3,}[- ,]+\d{4}|[a-z]{3,} \d\d?,? \d{4})"
    r"(?:(?:[T_\s]+|(?<=\d{8}))(?P<clock>\d{6}|\d{4}|\d\d?(?::\d\d?){0,2}(?:\.\d*)?)(?!\d))?\s*(?P<zone>.*?)\s*",
    re.IGNORECASE,
)
_DATE_NUMBER = re.compile(r"\s*(day as %Y%m%d|month as %Y%m|year as %Y)(\.%f)?\s*")
"""The absolute time axis of CDI, through which ICON, ECHAM and CDO write. The fraction is that of the named unit."""
_ZONE_ATTRIBUTES = ("time_zone", "timezone")


def is_time_unit(unit: object) -> bool:
    """Tell whether a unit makes numbers dates."""
    return " since " in str(unit).lower() or bool(_DATE_NUMBER.fullmatch(str(unit)))


def decode_times(ds: xr.Dataset) -> xr.Dataset:
    """Decode each variable whose unit makes it a time, and leave as numbers those that fit no calendar."""
    decoded = {}
    for name, variable in _times_and_bounds(ds).items():
        try:
            dates = _dates(name, variable)
        except FileError:
            if name in ds.coords or variable.attrs.get("standard_name") == "time" or str(name).lower() == "time":
                raise
            continue
        if dates is not None:
            decoded[name] = dates

    if not decoded:
        return ds
    variables = {name: decoded.get(name, variable) for name, variable in ds.variables.items()}  # in the file's order
    return xr.Dataset(variables, attrs=ds.attrs).set_coords(list(ds.coords))


def _times_and_bounds(ds: xr.Dataset) -> dict[Hashable, xr.Variable]:
    """Return the numeric variables that are times. Bounds get the unit and the calendar of their time."""
    found = {
        name: variable.to_base_variable().copy(deep=False)
        for name, variable in ds.variables.items()
        if variable.dtype.kind in "iuf" and is_time_unit(variable.attrs.get("units"))
    }
    for name, time in list(found.items()):
        inherited = {key: time.attrs[key] for key in ("units", "calendar", *_ZONE_ATTRIBUTES) if key in time.attrs}
        for other, bounds in ds.variables.items():
            if _are_bounds(other, bounds, name, time):
                found[other] = bounds.to_base_variable().copy(deep=False)
                found[other].attrs = inherited | bounds.attrs
                if _lacks_origin(bounds, time):
                    found[other].attrs["units"] = time.attrs["units"]
    return found


def _are_bounds(name: Hashable, variable: xr.Variable, time_name: Hashable, time: xr.Variable) -> bool:
    """Tell whether a variable holds the bounds of a time: it is linked to it, or is named and shaped so."""
    if variable.dtype.kind not in "iuf":
        return False
    if name in (time.attrs.get("bounds"), time.attrs.get("climatology")):
        return True
    is_named = re.fullmatch(rf"{re.escape(str(time_name))}_?(bnds?|bounds?)", str(name), re.IGNORECASE)
    return bool(is_named) and variable.shape == (*time.shape, 2) and _lacks_origin(variable, time)


def _lacks_origin(bounds: xr.Variable, time: xr.Variable) -> bool:
    """Tell whether bounds have no unit, or only the "days" of their time's, as the models built on FMS write them."""
    return "units" not in bounds.attrs or bounds.attrs["units"] == time.attrs["units"].split()[0]


def _dates(name: Hashable, variable: xr.Variable) -> xr.Variable | None:
    """Return a variable as dates, or None if it fits no calendar, as "months since" does."""
    if _DATE_NUMBER.fullmatch(variable.attrs["units"]):
        variable = _counted_in_seconds(name, variable)
    variable.attrs["units"] = _tidy_unit(name, variable)
    try:
        return xr.coders.CFDatetimeCoder().decode(variable, name)
    except (ValueError, OverflowError):
        return None


def _tidy_unit(name: Hashable, variable: xr.Variable) -> str:
    """Return a unit "... since ..." as both xarray and cftime read it right. A zone's attribute is taken into it."""
    text = variable.attrs["units"]
    parts = _SINCE.fullmatch(text)
    if not parts:
        return text

    zone = parts["zone"].strip("()")
    for key in _ZONE_ATTRIBUTES:
        stated = str(variable.attrs.get(key, "none"))
        if not zone and stated.lower() not in ("none", "utc", "gmt"):  # FVCOM's idealised runs say "none"
            zone = stated
            del variable.attrs[key]

    date = _year_first(name, parts["date"])
    clock = parts["clock"] or "00:00:00"
    is_tidy = parts["unit"].islower() and " since " in text and date == parts["date"] and ":" in clock
    if is_tidy and zone in ("", "Z", "UTC") and "_" not in text:
        return text

    if clock.isdigit() and len(clock) > 2:  # as in 0630
        clock = ":".join(re.findall("..", clock))
    elif ":" not in clock:
        clock = f"{clock}:00"
    offset = offset_of(zone)
    if offset is None:
        raise FileError(f"{name!r} is in the time zone {zone!r}, which is unknown: end its units with one like -06:00")
    unit = f"{parts['unit'].lower()} since {date} {clock}"
    return f"{unit} {written(offset)}" if offset else unit


def _year_first(name: Hashable, date: str) -> str:
    """Return the date of an origin as year-month-day."""
    if date.isdigit():
        return f"{date[:4]}-{date[4:6]}-{date[6:]}"
    if re.search("[A-Za-z]", date):
        day = pd.to_datetime(date, errors="coerce")
        return date if pd.isna(day) else day.date().isoformat()
    first, second, year = re.split("[-/]", date.lstrip("-"))
    if len(year) <= 2:
        return date.replace("/", "-")
    if int(first) > 12 or first == second:
        return f"{year}-{second}-{first}"
    if int(second) > 12:
        return f"{year}-{first}-{second}"
    raise FileError(f"{name!r} counts from {date}, which may have the day or the month first: write it as 2018-11-20")


def _counted_in_seconds(name: Hashable, variable: xr.Variable) -> xr.Variable:
    """Convert date numbers, such as 20200131.75, to seconds since 1970 in their own calendar."""
    unit = variable.attrs["units"].split()[0]
    if unit == "day" and variable.dtype == np.float32:
        raise FileError(f"{name!r} has dates such as 20200131 in single precision, which loses days: store doubles")
    calendar = str(variable.attrs.get("calendar", "proleptic_gregorian")).lower()
    since = "seconds since 1970-01-01"
    numbers, places = np.unique(variable.values.astype(float), return_inverse=True)
    seconds = np.full(numbers.shape, np.nan)
    for index in np.flatnonzero(np.isfinite(numbers)):
        whole, fraction = divmod(numbers[index], 1)
        try:
            start, end = cftime.date2num(_period(int(whole), unit, calendar), since, calendar)
        except ValueError:
            raise FileError(f"{name!r} has {numbers[index]}, which is no {variable.attrs['units']!r}") from None
        # Double precision keeps such a number to about a millisecond, and CDI counts whole seconds.
        seconds[index] = round(start + fraction * (end - start))
    attrs = variable.attrs | {"units": since, "calendar": calendar}
    return xr.Variable(variable.dims, seconds[places].reshape(variable.shape), attrs, {"dtype": np.dtype(float)})


def _period(number: int, unit: str, calendar: str) -> list[cftime.datetime]:
    """Return the start and the end of the day, month or year that is written as `number`."""
    if unit == "day":
        start = cftime.datetime(number // 10000, number // 100 % 100, number % 100, calendar=calendar)
        return [start, start + timedelta(days=1)]
    if unit == "year":
        return [cftime.datetime(year, 1, 1, calendar=calendar) for year in (number, number + 1)]
    year, month = divmod(number, 100)
    start = cftime.datetime(year, month, 1, calendar=calendar)
    return [start, start + timedelta(days=start.daysinmonth)]
