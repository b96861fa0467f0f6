"""The rank of each value in its prior ensemble."""

from typing import Any

import numpy as np
from scipy.special import ndtri

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def ranks_of(values: np.ndarray, errors: np.ndarray | None, priors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the number of members below each value, or NaN where there is no prior.

    Each member first gets noise of the size of the row's error. Without it, a calibrated ensemble's histogram is a U.
    The noise depends only on the row's number and its value, so it is the same for any blocks or partitions.
    """
    if errors is not None:
        seeds = _scrambled(rows.astype(np.uint64) * _GOLDEN) ^ np.ascontiguousarray(values).view(np.uint64)
        counters = np.arange(1, priors.shape[1] + 1, dtype=np.uint64) * _GOLDEN
        bits = _scrambled(_scrambled(seeds)[:, None] + counters) >> np.uint64(12)
        priors = priors + np.nan_to_num(errors)[:, None] * ndtri((bits + 0.5) / 2**52)
    below = (values[:, None] > priors).sum(axis=1)
    return np.where(np.isnan(priors).any(axis=1), np.nan, below)


def draw_ranks(ax: Any, counts: np.ndarray, title: str) -> None:
    """Draw a rank histogram, with a line at the height that a calibrated ensemble would give."""
    ax.bar(np.arange(len(counts)), counts, width=1, color="#0072b2")
    ax.axhline(counts.mean(), color="black", linestyle="--", linewidth=1)
    ax.locator_params(integer=True)
    ax.set(title=title, xlabel="members below", ylabel="observations")


def _scrambled(words: np.ndarray) -> np.ndarray:
    """Apply the output function of SplitMix64, which makes a counter look random."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
