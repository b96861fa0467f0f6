"""Numbers that stand for a missing value, though their file does not declare them.

A number is only taken for a code where it lies far from the other values of its column.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_NINES = [round(10.0**digits - 10.0**-places, places) for digits in range(2, 10) for places in range(4)]
_SURE = [
    *(-code for code in _NINES if code >= 999),
    *(-9998, -9997, -9990, -7777, -8888, -88888, -888888),
    *(-32768, -32767, -2147483648, -2147483647, 2147483647),
]
"""Far from a column's other values, these are codes."""
_UNSURE = [*_NINES, -99, -99.9, -99.99, -99.999, *range(-998, -989), -888, -777, 32767, 65535]
"""Far from a column's other values, these may be codes or values: a visibility can be 9999 m."""
_HUGE = 1e14


class Codes(NamedTuple):
    """The codes that a column has."""

    sure: list[float]
    unsure: list[float]


def codes_in(values: np.ndarray) -> Codes:
    """Return the usual codes that occur among some values, and lie far from the others."""
    values = values[np.isfinite(values)]
    is_huge = np.abs(values) > _HUGE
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
