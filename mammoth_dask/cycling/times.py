"""Dates and durations in a store: whole numbers, in units that are the same for every cycle."""

from typing import Any

import xarray as xr

from ..conventions.dimensions import is_time as holds_dates

_SINCE = " since 1970-01-01"


def is_time(values: xr.Variable) -> bool:
    """Tell whether a variable holds dates or durations."""
    return values.dtype.kind == "m" or holds_dates(values)


def encode(values: xr.Variable, stored: dict[str, Any] | None) -> xr.Variable:
    """Fix the units, which xarray would choose anew from each cycle's values. `stored` describes the earlier cycles."""
    kind = values.dtype.kind
    is_fine = values.dtype in ("M8[ns]", "m8[ns]")
    units = "nanoseconds" if is_fine else "microseconds"
    dtype = "int64"
    if kind != "m":
        units += _SINCE
    elif stored and "units" in stored["attributes"]:
        units = stored["attributes"]["units"]
        dtype = stored["data_type"]

    if kind == "O":
        result = values.copy(deep=False)
    else:
        # xarray writes NaT for values that are coarser than their units.
        resolution = "ns" if is_fine or units == "nanoseconds" else "us"
        result = values.astype(f"{kind}8[{resolution}]")
    result.encoding = values.encoding | {"units": units, "dtype": dtype}
    return result


def decode(values: xr.Variable) -> xr.Variable:
    """Undo `encode`. Times that the state held as numbers, in units of its own, stay numbers."""
    if str(values.attrs.get("units")).startswith(("nanoseconds" + _SINCE, "microseconds" + _SINCE)):
        use_cftime = values.attrs.get("calendar") != "proleptic_gregorian"
        return xr.coders.CFDatetimeCoder(use_cftime or None, time_unit="us").decode(values)
    return xr.coders.CFTimedeltaCoder(decode_via_units=False).decode(values)
