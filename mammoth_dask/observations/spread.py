"""Tell whether a table's rows spread over times or levels, or are one map's worth.

Stations report again within an analysis window, ships and floats roam for a month, and stations stand at many heights.
Those rows all belong in one map. A time series or a profile does not: it has many times or levels at each place.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..units import convert
from .polls import Summary
from .schema import LevelColumn, Upward
from .times import DAY

WINDOW = DAY / 2
"""The longest analysis window, in seconds."""
SEASON = 45 * DAY
"""The longest that platforms roam for one map."""
_PLACES = 256
"""The size of a sample of places."""
_ODD = np.uint64(0x9E3779B97F4A7C15)
_CACHED_ROWS = 2**14
"""As many hashes as stay in the processor's cache."""
_HIGHEST_GROUND = 6000
_LOWEST_GROUND = -50
_MIXED_LAYER = 20
"""In metres, or decibars: rows that differ by less in depth see the same water."""


class Places(NamedTuple):
    """A sample of the places in a table: how many rows each has, and the extremes of some number there.

    The places with the least hashes are kept, so the sample is the same however the table is cut into batches.
    """

    hashes: np.ndarray
    rows: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @classmethod
    def of(cls, hashes: np.ndarray, values: np.ndarray) -> "Places":
        """Sample the rows, given the hash of each one's place. Those whose value is not finite are left out."""
        share = 4 * _PLACES / max(len(hashes), 1)
        while share < 1:  # a few rows usually hold enough places
            rows = np.flatnonzero(hashes < np.uint64(share * 2**64))
            rows = rows[np.isfinite(values[rows])]
            if len(pd.unique(hashes[rows])) >= _PLACES:
                break
            share *= 16
        else:
            rows = np.flatnonzero(np.isfinite(values))
        return cls(hashes[rows], np.ones(len(rows)), values[rows], values[rows]).merged()

    @classmethod
    def joined(cls, parts: Sequence["Places"]) -> "Places":
        return cls(*map(np.concatenate, zip(*parts))).merged()

    def merged(self) -> "Places":
        """Merge the entries of each place, and keep the first places."""
        place, hashes = pd.factorize(self.hashes, sort=True)
        rows = np.bincount(place, self.rows, len(hashes))
        least = np.full(len(hashes), np.inf)
        most = np.full(len(hashes), -np.inf)
        np.minimum.at(least, place, self.least)
        np.maximum.at(most, place, self.most)
        return Places(hashes[:_PLACES], rows[:_PLACES], least[:_PLACES], most[:_PLACES])

    def mostly_spread(self, beyond: float | np.ndarray) -> bool:
        """Tell whether most rows are at places whose numbers differ by more than this."""
        return bool(self.rows[self.most - self.least > beyond].sum() > self.rows.sum() / 2)

    def usual_range(self) -> tuple[float, float]:
        """Return the range of the numbers, without the few that may be fill values."""
        few = (len(self.rows) - 1) // 10
        return float(np.sort(self.least)[few]), float(np.sort(self.most)[-1 - few])


NO_PLACES = Places(np.empty(0, np.uint64), np.empty(0), np.empty(0), np.empty(0))


def hashed(keys: Sequence[np.ndarray]) -> np.ndarray:
    """Return a hash of each row's entries in some columns. A number has the same hash in any type."""
    hashes = np.zeros(len(keys[0]), np.uint64)
    columns = list(map(_bits, keys))
    for start in range(0, len(hashes), _CACHED_ROWS):
        part = hashes[start : start + _CACHED_ROWS]
        for bits in columns:
            part ^= bits[start : start + _CACHED_ROWS]
            part ^= part >> np.uint64(32)
            part *= _ODD
    return hashes


def _bits(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind in "Mm":
        return values.astype(f"{values.dtype.kind}8[us]", copy=False).view(np.uint64)
    if values.dtype.kind in "biuf":
        return values.astype(np.float64, copy=False).view(np.uint64)
    codes, labels = pd.factorize(values)
    texts = np.array([*map(str, labels), ""], object)
    return np.asarray(pd.util.hash_array(texts)[codes])


def is_series(times: Summary, places: Places) -> bool:
    """Tell whether some times, in seconds, are too far apart for one map."""
    return times.most - times.least > SEASON or places.mostly_spread(WINDOW)


def with_levels(columns: Sequence[LevelColumn], samples: Sequence[Places]) -> list[LevelColumn]:
    """Return the columns that put the rows on several levels, rather than on the ground or in the sea's top layer."""
    known = [(column, places) for column, places in zip(columns, samples) if len(places.rows)]
    # A surface of one pressure may lie at many heights.
    is_isobaric = any(column.kind is Upward.PRESSURE and _is_constant(places) for column, places in known)
    return [
        column
        for column, places in known
        if has_profiles(column, places) or (not is_isobaric and _is_deep(column, places))
    ]


def _is_constant(places: Places) -> bool:
    return bool(places.least.min() == places.most.max())


def has_profiles(column: LevelColumn, places: Places) -> bool:
    """Tell whether most rows lie above or below another. A station's own pressure changes, but not by a tenth."""
    share = 0.1 if column.kind is Upward.PRESSURE else 0.02
    return places.mostly_spread(share * np.maximum(abs(places.least), abs(places.most)))


def _is_deep(column: LevelColumn, places: Places) -> bool:
    """Tell whether rows at different places range over more than stations on the ground or at the surface could."""
    low, high = places.usual_range()
    if column.kind is Upward.PRESSURE:
        return 0 <= low < high / 2 and high - low > _MIXED_LAYER
    if column.kind in (None, Upward.NUMBER) or (column.kind is Upward.LENGTH and not column.unit):
        return False

    low, high = convert([low, high], column.unit, "m", what=f"the column {column.name!r}")
    is_off_the_ground = column.kind is Upward.DEPTH or low < _LOWEST_GROUND or high > _HIGHEST_GROUND
    return bool(is_off_the_ground and high - low > _MIXED_LAYER)
