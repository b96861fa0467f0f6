"""Convert a table's latitudes and longitudes to decimal degrees north and east, however it writes them."""

from __future__ import annotations

import re
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...conventions.angles import is_reversed
from ..errors import FileError


class _Spelling(NamedTuple):
    """How the columns that belong to a latitude or a longitude are named."""

    stem: str
    positive: str
    negative: str


_SPELLINGS = {"latitude": _Spelling("lat(itude)?", "N", "S"), "longitude": _Spelling("lon(g|gitude)?", "E", "W")}
_FRACTION_OF_A_DEGREE = re.compile(r"0\.0*1|1e-|10+(?![0-9.])|hundredth|tenth|milli|micro")
_WITH_MINUTES = re.compile(r"d+[ .:]?mm|deg\w*[ ,_/-]*min|^dms?$")
_ADVICE = "write it as signed decimal degrees, north and east"


def decimal_degrees(table: pd.DataFrame, role: str, unit: str | None) -> pd.Series:
    """Return the column "latitude" or "longitude", as `role` says, in decimal degrees north or east.

    Its unit is obeyed, and so are any columns of minutes, seconds or hemispheres.
    """
    if table[role].dtype.kind not in "iuf":
        return table[role]
    hemispheres = _hemispheres(table, role)
    is_turned = is_reversed(unit)
    unit = str(unit or "").strip().lower()
    values = _in_degrees(table, role, unit, has_sign_elsewhere=is_turned or hemispheres is not None)

    if hemispheres is not None:
        is_negative = hemispheres.str.startswith(_SPELLINGS[role].negative).fillna(False)
        return values.mask(is_negative, -values.abs())
    if not is_turned:
        return values
    if (values < 0).any() and not (values > 0).any():
        raise FileError(f"gives its {role} in {unit!r}, but also as negative, which may say the same twice: {_ADVICE}")
    return -values


def _hemispheres(table: pd.DataFrame, role: str) -> pd.Series | None:
    """Return the column of letters, such as N and S, that gives the sign."""
    stem, positive, negative = _SPELLINGS[role]
    after_stem = rf"{stem}[ _]?(dir(ection)?|h|hem\w*|{positive}[ _/]?{negative}|ref|sign)"
    name = _column(table, rf"{after_stem}|{positive}([ _/]|or)?{negative}")
    if name is None or table[name].dtype.kind in "iuf":
        return None
    return table[name].astype("string").str.strip().str.upper()


def _in_degrees(table: pd.DataFrame, role: str, unit: str, has_sign_elsewhere: bool) -> pd.Series:
    values = table[role]
    if _FRACTION_OF_A_DEGREE.search(unit):
        raise FileError(f"gives its {role} in {unit!r}, which is not read: {_ADVICE}")
    if unit.startswith("rad"):
        return np.degrees(values.astype(float))
    if _WITH_MINUTES.search(unit):
        return _unpacked(values, role, unit)

    stem = _SPELLINGS[role].stem
    minutes = _column(table, rf"{stem}[ _]?(min(utes?)?|mm)")
    is_minimum = _column(table, rf"{stem}[ _]?max") is not None  # lat_min beside lat_max holds no minutes
    if minutes is None or is_minimum or (values % 1 > 0).any():
        return values
    minute_values = pd.to_numeric(table[minutes])
    if not has_sign_elsewhere and ((values == 0) & (minute_values > 0)).any():
        raise FileError(f"has 0 degrees of {role} beside {minutes!r}, whose sign is then lost: {_ADVICE}")

    fraction = minute_values.abs() / 60
    seconds = _column(table, rf"{stem}[ _]?sec(onds?)?")
    if seconds is not None:
        fraction = fraction + pd.to_numeric(table[seconds]).abs() / 3600
    size = values.abs() + fraction
    return size.mask((values < 0) | (minute_values < 0), -size)


def _column(table: pd.DataFrame, pattern: str) -> Hashable | None:
    """Return the first column whose name matches, if there is one."""
    return next((name for name in table.columns if re.fullmatch(pattern, str(name), re.IGNORECASE)), None)


def _unpacked(values: pd.Series, role: str, unit: str) -> pd.Series:
    """Convert numbers of the form ddmm.m or ddmmss.s to decimal degrees."""
    form = re.fullmatch(r"d{2,3}mm(?P<seconds>ss)?(\.[ms]+)?", unit)
    if not form:
        raise FileError(f"gives its {role} in {unit!r}, which is not read: {_ADVICE}")
    rest = values.abs().astype(float)
    fraction = 0.0
    for _ in range(2 if form["seconds"] else 1):
        rest, sixtieths = divmod(rest, 100)
        if (sixtieths >= 60).any():
            raise FileError(f"has the {role} {values[sixtieths >= 60].iloc[0]}, which is not {unit!r}: {_ADVICE}")
        fraction = (fraction + sixtieths) / 60
    return np.sign(values) * (rest + fraction)
