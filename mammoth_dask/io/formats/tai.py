"""TAI93, the time of NASA's Earth Observing System: the seconds since 1993, with the leap seconds among them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import partial

import numpy as np
import xarray as xr

from ..storage.lazy import Slices, lazy_array

_LEAPS = np.array(
    ["1993-07", "1994-07", "1996-01", "1997-07", "1999-01", "2006-01", "2009-01", "2012-07", "2015-07", "2017-01"],
    "M8[s]",
)
_COUNTS = (_LEAPS - np.datetime64("1993")).astype(float) + np.arange(len(_LEAPS))
"""The value of TAI93 at the start of each leap second."""


def in_utc(name: Hashable, values: xr.Variable, is_eos: bool) -> xr.Variable:
    """Return a variable that is in TAI93 as seconds of UTC since 1993, and any other as it is.

    The time of an HDF-EOS file is in TAI93, unless its attributes say otherwise.
    """
    unit = str(values.attrs.get("units", ""))
    notes = " ".join(each for each in values.attrs.values() if isinstance(each, str))
    says_tai = bool(re.search(r"\bTAI(93|\b)", f"{name} {notes}".replace("_", " ")))
    if re.match(r"sec\w* since 1993-0?1-0?1", unit, re.IGNORECASE):
        is_tai = says_tai or (is_eos and "UTC" not in notes)
    elif re.fullmatch(r"s|sec(ond)?s?", unit, re.IGNORECASE):
        is_tai = (is_eos and name == "Time") or (says_tai and "93" in notes)
    else:
        is_tai = False
    if values.dtype.kind != "f" or not is_tai:
        return values
    attrs = {key: each for key, each in values.attrs.items() if "TAI" not in str(each)}
    data = lazy_array(partial(_read, values), values.shape, np.dtype(float))
    return xr.Variable(values.dims, data, attrs | {"units": "seconds since 1993-01-01"})


def _read(values: xr.Variable, key: Slices) -> np.ndarray:
    seconds = values[key].values.astype(float)
    return np.asarray(seconds - np.searchsorted(_COUNTS, seconds, "right"))
