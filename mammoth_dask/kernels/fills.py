"""Notice fill values that a state holds without declaring them."""

import numpy as np

HUGE = 1e14
"""A size that large fill values, such as 1e15, 1e20 and 9.97e36, exceed."""
CODES = (-999.0, -9999.0, -99999.0, -32767.0)
"""The small fill values."""


def may_hold_fills(values: np.ndarray) -> bool:
    """Tell whether the extremes of an array leave room for a fill value. This is the quick test."""
    if not values.size:
        return False
    lowest = float(np.fmin.reduce(values, axis=None))
    highest = float(np.fmax.reduce(values, axis=None))
    return lowest <= max(CODES) or highest > HUGE


def is_filled(values: np.ndarray, member: int | None) -> np.ndarray:
    """Mark the points at which every member holds the same fill value, given the axis of members."""
    is_huge = (abs(values) > np.float64(HUGE)) & np.isfinite(values)  # float16 cannot hold HUGE
    is_fill = np.isin(values, CODES) | is_huge
    if member is None:
        return np.asarray(is_fill)
    return np.asarray(is_fill.all(axis=member) & (values.min(axis=member) == values.max(axis=member)))
