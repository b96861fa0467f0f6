"""The weighted means that stencils take."""

import numpy as np

from ..simd.jit import kernel
from .blending import NETCDF_FILL


@kernel
def weighted_means(
    table: np.ndarray,
    starts: np.ndarray,
    slots: np.ndarray,
    weights: np.ndarray,
    shares: np.ndarray,
    targets: np.ndarray,
    means: np.ndarray,
) -> None:
    """Set each row `targets[i]` of `means` to Σ share × value / Σ weight, over the values that are not missing.

    The sums run over the entries `starts[i]:starts[i + 1]`, whose `slots` are rows of `table`.
    """
    width = table.shape[1]
    sums = np.empty(width)
    totals = np.empty(width)
    for row in range(len(targets)):
        sums[:] = 0.0
        totals[:] = 0.0
        for entry in range(starts[row], starts[row + 1]):
            weight = weights[entry]
            share = shares[entry]
            if weight == 0:
                continue
            values = table[slots[entry]]
            for place in range(width):
                value = np.float64(values[place])
                is_present = (value == value) & (value != NETCDF_FILL)
                sums[place] += share * value if is_present else 0.0
                totals[place] += weight if is_present else 0.0

        mean = means[targets[row]]
        for place in range(width):
            mean[place] = sums[place] / totals[place]
