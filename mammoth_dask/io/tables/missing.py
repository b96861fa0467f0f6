"""Numbers in a text file that stand for a missing value."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..formats.names import find

_ALWAYS = (-999, -999.9, -999.99, -9999, -9999.9, -9999.99, -99999)
_NINES = [
    sign * round(10.0**digits - 10.0**-places, places)
    for sign in (1, -1)
    for digits in range(2, 10)
    for places in range(4)
]
_IF_APART = [
    *(code for code in _NINES if code != 99),
    *(*range(-998, -989), -9998, -9997, -9990, -888, -8888, -88888, -888888, -777, -7777),
    *(-32768, -32767, 32767, 65535, -2147483648, -2147483647, 2147483647),
]
_HUGE = 1e14


def mask_codes(path: Path, column: pd.Series, codes: Sequence[float] | None, is_label: bool) -> pd.Series:
    """Replace the codes for a missing value with NaN. Without `codes`, the usual ones are taken, with a warning."""
    if codes is not None:
        coded = column.isin(codes)
    elif (coded := _usual(column, is_label)).any():
        warnings.warn(
            f"{path}: {column[coded].iloc[0]:g} in column {column.name!r} is taken to mean missing. "
            "Pass missing=[...] to name the codes, or missing=[] if there are none",
            stacklevel=2,
        )
    return column.mask(coded) if coded.any() else column


def _usual(column: pd.Series, is_label: bool) -> pd.Series:
    """Mark the values that are usual codes for a missing one.

    A pressure can be 999.9 and a longitude -99, so most codes count only if they lie far from the other values.
    """
    is_plane = re.fullmatch("[xyz]", str(column.name), re.IGNORECASE)  # metres, which can well be -999
    coded = column.isin(() if is_plane else _ALWAYS)
    huge = np.isfinite(column) & (column.abs() > _HUGE)
    suspect = huge if is_plane else huge | column.isin(_IF_APART)
    if find("longitude", {column.name: {}}):
        suspect &= column.abs() > 360
    if is_label or not suspect.any():
        return coded
    others = column[~suspect & ~coded].dropna().astype(float)
    values = column.astype(float)
    if others.empty:  # as in a column of number densities
        return coded | (suspect & (values.abs() > 999) & (column[suspect].nunique() == 1) & (len(column) > 1))
    gaps = np.maximum(others.min() - values, values - others.max())
    least_gap = values.abs() * np.where((values > 0) & (values < 999.5), 0.8, 0.5)
    apart = (gaps > least_gap) & (gaps > (others.max() - others.min()) / 2)
    dwarfs_others = values.abs() > 1e6 * others.abs().max()
    return coded | (suspect & apart & (~huge | dwarfs_others))
