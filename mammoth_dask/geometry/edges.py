"""The cells along one straight axis, and which of them holds each value."""

import math
from typing import NamedTuple

import numpy as np

from ..simd.jit import kernel, read_only

_OVERLAP = 1e-3
"""Bounds that overlap, or leave a gap, by less than this share of a cell are only rounded."""


class Edges(NamedTuple):
    """Cells in ascending order. Each has its lower edge, and the last has its upper one too, as in a histogram."""

    low: np.ndarray
    high: np.ndarray
    points: np.ndarray
    """The index in the grid of each cell's point."""
    period: float

    @classmethod
    def of_bounds(cls, centres: np.ndarray, bounds: np.ndarray, period: float, name: str) -> "Edges":
        """Return the cells that have these two bounds each. `name` is their coordinate's, for an error message."""
        if period < math.inf:  # such as 359.5 and 0.5, around 0
            turns = (bounds - centres[:, None]) / period
            is_whole = abs(bounds[:, 1] - bounds[:, 0]) == period
            bounds = np.where((abs(turns) > 0.5) & ~is_whole[:, None], bounds - period * np.round(turns), bounds)
        low, high = np.sort(bounds, axis=1).T
        points = np.flatnonzero(np.isfinite(centres) & (low < high))
        if not len(points):
            raise ValueError(f"the bounds of {name!r} give no cell a width: correct them, or drop them")
        points = points[np.argsort(low[points], kind="stable")]
        points = points[low[points] + _OVERLAP * (high - low)[points] < low[points[0]] + period]  # not 0 and 360 both
        low = low[points]
        high = high[points]

        gaps = low[1:] - high[:-1]
        rounding = _OVERLAP * np.minimum((high - low)[1:], (high - low)[:-1])
        if (gaps < -rounding).any():
            raise ValueError(
                f"the bounds of {name!r} overlap, so a row would lie in several cells: correct them, or drop them"
            )
        high[:-1] = np.where(gaps <= rounding, low[1:], high[:-1])
        return cls(low, high, points.astype(np.int32), period)

    @classmethod
    def around(cls, centres: np.ndarray, period: float, name: str) -> "Edges":
        """Return cells that meet midway between the points, and end half a spacing beyond the outermost."""
        ordered, points = _ascending(centres, period)
        if len(ordered) < 2:
            raise ValueError(
                f"{name!r} has one point and no bounds, so its cell has no size: give it bounds, named in "
                f"ds[{name!r}].attrs['bounds']"
            )
        steps = np.diff(ordered)
        edges = np.r_[ordered[0] - steps[0] / 2, (ordered[1:] + ordered[:-1]) / 2, ordered[-1] + steps[-1] / 2]
        seam = ordered[0] + period - ordered[-1]
        if seam <= 1.5 * steps.max():
            edges[0] = ordered[0] - seam / 2
            edges[-1] = ordered[-1] + seam / 2

        if (ordered.astype(np.float32) != ordered).any():  # a tie between points such as 0.1 and 0.2 is rounded
            rounding = 4 * np.spacing(abs(edges).max())
            edges[:-1] -= rounding
            edges[-1] += rounding
        return cls(edges[:-1].copy(), edges[1:].copy(), points.astype(np.int32), period)

    def holding(self, values: np.ndarray) -> np.ndarray:
        """Return the point whose cell holds each value, or -1."""
        return np.asarray(_holding(self.low, self.high, self.points, self.period, read_only(values)))


def _ascending(centres: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct points in ascending order, with their indices. A ring is cut in its one wide gap, if any."""
    ordered, points = np.unique(centres, return_index=True)
    is_kept = np.isfinite(ordered)
    is_kept[is_kept] = ordered[is_kept] < ordered[is_kept][0] + period * (1 - 1e-7)  # not 0 and 360 both
    ordered = ordered[is_kept]
    points = points[is_kept]
    if period == math.inf or len(ordered) < 2:
        return ordered, points

    gaps = np.diff(ordered, append=ordered[0] + period)
    if gaps.max() <= 1.5 * np.partition(gaps, -2)[-2]:
        return ordered, points
    first = (gaps.argmax() + 1) % len(gaps)
    return np.r_[ordered[first:], ordered[:first] + period], np.roll(points, -first)


@kernel
def _holding(low: np.ndarray, high: np.ndarray, points: np.ndarray, period: float, values: np.ndarray) -> np.ndarray:
    last = len(low) - 1
    start = low[0]
    end = high[last]
    density = len(low) / (end - start)
    found = np.full(len(values), -1, np.int32)
    for row in range(len(values)):
        value = values[row]
        if period < math.inf and not start <= value <= end:
            value -= period * np.floor((value - start) / period)
        if not start <= value <= end:
            continue

        cell = min(int((value - start) * density), last)  # right at once among even cells
        if not low[cell] <= value < high[cell]:
            cell = np.searchsorted(low, value, side="right") - 1  # type: ignore[assignment]
        if value < high[cell] or cell == last:
            found[row] = points[cell]
    return found
