"""Combine the values at the corners of each observation's cell into its sample.

Both ways take pairs of values and weights, one pair for each corner. There is a weight for each observation, or else
for each observation and member. `member` is then the place of the members among the values' other axes.
"""

from collections.abc import Iterable

import numpy as np

NETCDF_FILL = 9.969209968386869e36
_ROUNDING = 1e-12

Corners = Iterable[tuple[np.ndarray, np.ndarray]]


def mean(corners: Corners, member: int | None = None, least: float = 0) -> np.ndarray:
    """Return the weighted mean of the values that are not missing, or NaN if their weights come to under `least`."""
    sums: np.ndarray | float = 0.0
    weights: np.ndarray | float = 0.0
    for corner in corners:
        values, weight = _present(*corner, member)
        sums = sums + weight * values
        weights = weights + weight

    with np.errstate(invalid="ignore"):
        result = np.asarray(sums / weights)
    if least:
        result = np.where(np.less(weights, least - _ROUNDING), np.nan, result)
    return result


def nearest(corners: Corners, member: int | None = None, least: float = 0) -> np.ndarray:
    """Return the value with the most weight that is not missing, or NaN if its weight is under `least`.

    Of equal weights, the first wins.
    """
    chosen = np.array(np.nan)
    most = np.array(0.0)
    for corner in corners:
        values, weight = _present(*corner, member)
        is_nearer = weight > most
        chosen = np.where(is_nearer, values, chosen)
        most = np.where(is_nearer, weight, most)
    return np.where(most < least - _ROUNDING, np.nan, chosen)


def _present(values: np.ndarray, weight: np.ndarray, member: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return a corner's values and weights so that they broadcast, with zeros in both where a value is missing."""
    weighted_axes = [0] if weight.ndim == 1 else [0, 1 + (member or 0)]
    weight = np.expand_dims(weight, [axis for axis in range(values.ndim) if axis not in weighted_axes])
    if (abs(values) < NETCDF_FILL).all() and weight.all():
        return values, weight

    unused = np.isnan(values) | (values == NETCDF_FILL) | (weight == 0)
    # Outside the grid the weight is NaN, and must stay so.
    return np.where(unused, 0, values), np.where(unused, weight * 0, weight)
