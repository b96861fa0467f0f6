"""The rank of each value in its prior ensemble."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from ..scrambling import GOLDEN, scrambled


def ranks_of(values: np.ndarray, errors: np.ndarray | None, priors: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the number of members below each value, or NaN where there is no prior.

    Each member first gets noise of the size of the row's error. Without it, a calibrated ensemble's histogram is a U.
    The noise depends only on the row's number and its value, so it is the same for any blocks or partitions.
    """
    if errors is not None:
        seeds = scrambled(rows.astype(np.uint64) * GOLDEN) ^ np.ascontiguousarray(values).view(np.uint64)
        counters = np.arange(1, priors.shape[1] + 1, dtype=np.uint64) * GOLDEN
        bits = scrambled(scrambled(seeds)[:, None] + counters) >> np.uint64(12)
        priors = priors + np.nan_to_num(errors)[:, None] * ndtri((bits + 0.5) / 2**52)
    below = (values[:, None] > priors).sum(axis=1)
    return np.where(np.isnan(priors).any(axis=1), np.nan, below)


def draw_ranks(ax: Any, counts: np.ndarray, title: str) -> None:
    """Draw a rank histogram, with a line at the height that a calibrated ensemble would give."""
    ax.bar(np.arange(len(counts)), counts, width=1, color="#0072b2")
    ax.axhline(counts.mean(), color="black", linestyle="--", linewidth=1)
    ax.locator_params(integer=True)
    ax.set(title=title, xlabel="members below", ylabel="observations")
