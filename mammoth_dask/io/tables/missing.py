"""Numbers that stand for a missing value, though their file does not declare them.

A number is only taken for a code where it lies far from the other values of its column.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...kernels.fills import HUGE
from ...observations.roles import Evidence, best, time_parts
from ..errors import FileError
from . import cells

_NINES = [round(10.0**digits - 10.0**-places, places) for digits in range(2, 10) for places in range(4)]
_SURE = [
    *(-code for code in _NINES if code >= 999),
    *(-9998, -9997, -9990, -7777, -8888, -88888, -888888),
    *(-32768, -32767, -2147483648, -2147483647, 2147483647),
]
"""Far from a column's other values, these are codes."""
_UNSURE = [*_NINES, -99, -99.9, -99.99, -99.999, *range(-998, -989), -888, -777, 32767, 65535]
"""Far from a column's other values, these may be codes or values: a visibility can be 9999 m."""
_LARGEST_ANGLES = {"latitude": 90, "longitude": 360}


class Codes(NamedTuple):
    """The codes that a column has."""

    sure: list[float]
    unsure: list[float]


def mask_codes(
    table: pd.DataFrame,
    units: Mapping[str, str | None],
    given: Mapping[str, list[float | str] | None],
    needed: Collection[str],
) -> dict[str, str]:
    """Replace the codes in a text file's table with NaN: those `given` for a column, or else the usual ones.

    A number that may be a code or a value is refused in a column that is `needed`. In another it is marked, which makes
    the column text, and the doubt about that column is returned.
    """
    unsure = {}
    for name in table.select_dtypes("number").columns:
        if given[name] is None:
            codes = _usual_codes(table, name, units[name])
        else:
            numbers = pd.to_numeric(pd.Series(given[name], dtype=object), errors="coerce")
            codes = Codes(sure=numbers.dropna().tolist(), unsure=[])
        if codes.unsure:
            unsure[name] = codes
        if codes.sure and table[name].isin(codes.sure).any():
            table[name] = table[name].mask(table[name].isin(codes.sure))

    refused = {name: codes for name, codes in unsure.items() if name in needed}
    if refused:
        raise FileError(_code_or_value(refused))
    for name, codes in unsure.items():
        marked = table[name].map("{:g} (or missing)".format)
        table[name] = table[name].astype(object).mask(table[name].isin(codes.unsure), marked)
    return {name: _code_or_value({name: codes}) for name, codes in unsure.items()}


def _usual_codes(table: pd.DataFrame, name: str, unit: str | None) -> Codes:
    """Return the codes in a column. What the column is settles some of those that are unsure."""
    column = table[name]
    if name == "value" and "variable" in table:  # each quantity has its own range
        found = [codes_in(part.to_numpy(float)) for _, part in column.groupby(table["variable"], dropna=False)]
        sure = sorted({code for codes in found for code in codes.sure})
        return Codes(sure, sorted({code for codes in found for code in codes.unsure}))

    sure, unsure = codes_in(column.to_numpy(float))
    if name.lower() in ("x", "y"):  # metres or indices, which can well be -999
        return Codes([code for code in sure if abs(code) > 1e9], [])
    if name.lower() == "z" and column.nunique() == 1:
        return Codes([], [])
    if cells.is_identifier(name) or cells.is_time(name) or time_parts([name]).keys() & {"year", "day of year"}:
        return Codes(sure, [])
    for role, largest in _LARGEST_ANGLES.items():
        if best(role, {name: {}}, Evidence.WORD) and not name.lower().startswith(("long_", "long ")):
            impossible = [code for code in unsure if abs(code) > largest and "mm" not in str(unit)]
            return Codes(sure + impossible, [])
    return Codes(sure, unsure)


def _code_or_value(columns: Mapping[str, Codes]) -> str:
    found = ", ".join(f"{codes.unsure[0]:.10g} in column {name!r}" for name, codes in columns.items())
    as_codes = {name: codes.sure + codes.unsure for name, codes in columns.items()}
    as_values = {name: codes.sure for name, codes in columns.items()}
    return (
        f"{found} may be a code for a missing value, or a value. Say which to md.read_observations: "
        f"missing={as_codes} for codes, or missing={as_values} for values"
    )


def codes_in(values: np.ndarray) -> Codes:
    """Return the usual codes that occur among some values, and lie far from the others."""
    values = values[np.isfinite(values)]
    is_huge = np.abs(values) > HUGE
    is_sure = np.isin(values, _SURE)
    is_unsure = np.isin(values, _UNSURE)
    others = values[~is_huge & ~is_sure & ~is_unsure]

    sure = far_from(others if others.size else values[is_unsure], np.unique(values[is_sure]))
    huge = np.unique(values[is_huge])
    if others.size:
        sure += [code for code in huge.tolist() if abs(code) > 1e6 * np.abs(others).max()]
    elif huge.size == 1 and len(values) > 1:  # several are more likely number densities
        sure += huge.tolist()

    unsure = np.unique(values[is_unsure])
    if others.size:
        # Beside depths of a few hundred metres, -999 may be a depth too.
        plausible = [code for code in sure if others.min() < code / 4 < 0]
        return Codes([code for code in sure if code not in plausible], plausible + far_from(others, unsure))
    if unsure.size > 1:
        return Codes(sure, [code for code in unsure.tolist() if far_from(unsure[unsure != code], [code])])
    is_repeated = is_unsure.sum() > 1  # as from a sensor that the station does not have
    return Codes(sure, [code for code in unsure.tolist() if is_repeated or code > 1000])


def far_from(others: np.ndarray, codes: Iterable[float]) -> list[float]:
    """Return those of the codes that lie far from all the other values."""
    if not others.size:
        return [float(code) for code in codes]
    lowest = float(others.min())
    highest = float(others.max())
    far = []
    for code in map(float, codes):
        gap = max(lowest - code, code - highest)
        # However widely heights or pressures spread upwards, that brings -999 no nearer to them.
        is_below_all = code <= -999 and code < lowest
        if gap > abs(code) / 2 and (is_below_all or gap > (highest - lowest) / 2):
            far.append(code)
    return far
