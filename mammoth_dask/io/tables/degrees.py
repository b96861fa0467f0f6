"""Convert a table's latitudes and longitudes to decimal degrees north and east, however it writes them."""

from __future__ import annotations

import re
from collections.abc import Hashable

import numpy as np
import pandas as pd

from ...conventions.angles import is_reversed
from ..errors import FileError

_LETTERS = {"latitude": ("lat(itude)?", "N", "S"), "longitude": ("lon(g|gitude)?", "E", "W")}
_ADVICE = "write it as signed decimal degrees, north and east"


def decimal_degrees(table: pd.DataFrame, role: str, unit: str | None) -> pd.Series:
    """Return the column "latitude" or "longitude", as `role` says, in decimal degrees north or east.

    Its unit is obeyed, and so are any columns of minutes, seconds or hemispheres.
    """
    is_turned = is_reversed(unit)
    values = table[role]
    unit = str(unit or "").strip().lower()
    stem, north, south = _LETTERS[role]
    if values.dtype.kind not in "iuf":
        return values
    side = _column(
        table, rf"{stem}[ _]?(dir(ection)?|h|hem\w*|{north}[ _/]?{south}|ref|sign)|{north}([ _/]|or)?{south}"
    )
    minutes = _column(table, rf"{stem}[ _]?(min(utes?)?|mm)")
    is_minimum = _column(table, rf"{stem}[ _]?max") is not None  # lat_min beside lat_max holds no minutes
    if re.search(r"0\.0*1|1e-|10+(?![0-9.])|hundredth|tenth|milli|micro", unit):
        raise FileError(f"gives its {role} in {unit!r}, which is not read: {_ADVICE}")
    if unit.startswith("rad"):
        values = np.degrees(values.astype(float))
    elif re.search(r"d+[ .:]?mm|deg\w*[ ,_/-]*min|^dms?$", unit):
        values = _unpacked(values, role, unit)
    elif minutes and not is_minimum and not (values % 1 > 0).any():
        if side is None and not is_turned and ((values == 0) & (table[minutes] > 0)).any():
            raise FileError(f"has 0 degrees of {role} beside {minutes!r}, whose sign is then lost: {_ADVICE}")
        seconds = _column(table, rf"{stem}[ _]?sec(onds?)?")
        parts = table[minutes].abs() / 60 + (table[seconds].abs() / 3600 if seconds else 0)
        values = (values.abs() + parts) * np.where((values < 0) | (table[minutes] < 0), -1, 1)
    if is_turned:
        if (values < 0).any() and not (values > 0).any():
            raise FileError(
                f"gives its {role} in {unit!r}, but also as negative, which may say the same twice: {_ADVICE}"
            )
        return -values
    if side is not None and table[side].dtype.kind not in "iuf":
        hemispheres = table[side].astype("string").str.strip().str.upper()
        return values.mask(hemispheres.str.startswith(south).fillna(False), -values.abs())
    return values


def _column(table: pd.DataFrame, pattern: str) -> Hashable | None:
    """Return the first column whose name matches, if there is one."""
    return next((name for name in table.columns if re.fullmatch(pattern, str(name), re.IGNORECASE)), None)


def _unpacked(values: pd.Series, role: str, unit: str) -> pd.Series:
    """Convert numbers of the form ddmm.m or ddmmss.s to decimal degrees."""
    form = re.fullmatch(r"d{2,3}mm(ss)?(\.[ms]+)?", unit)
    if not form:
        raise FileError(f"gives its {role} in {unit!r}, which is not read: {_ADVICE}")
    rest = values.abs().astype(float)
    degrees = 0.0
    for _ in range(2 if form[1] else 1):
        if (rest % 100 >= 60).any():
            raise FileError(f"has the {role} {values[rest % 100 >= 60].iloc[0]}, which is not {unit!r}: {_ADVICE}")
        rest, degrees = rest // 100, (degrees + rest % 100) / 60
    return np.sign(values) * (rest + degrees)
