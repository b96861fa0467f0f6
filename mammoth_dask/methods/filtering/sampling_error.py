"""The sampling-error correction of Anderson (2012): a factor on each regression coefficient.

The factor depends on the number of members and on the sample correlation r. With a uniform prior on the true
correlation ρ, it is α × E[ρ] / r. Here α = q / (1 + q), where q is the squared mean of the true slope, in units of the
sample's spreads, over its variance. DART finds these for 200 bins of r by drawing random numbers. Here they are
integrated over the same bins, and interpolated in the same way.
"""

from functools import cache

import numpy as np
from scipy.special import hyp2f1, roots_legendre

from ...simd.jit import helper, read_only
from ...simd.lanes import Lanes, absolute, copysign, fma, smaller, splat, where_at_most
from ...simd.lookup import COLUMNS, lookup

FEWEST_MEMBERS = 4
"""With fewer, the slope's variance is infinite, and every factor would be zero."""
UNCORRECTED = read_only(np.empty((0, COLUMNS)))
"""In place of a table, this asks for no correction."""

_BINS = 100
"""Those of the positive correlations."""
_PIECES = 2 * _BINS
_WEAKEST = 0.001
"""A smaller sample correlation counts as none."""


def by_bin(size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return E[ρ] and α for `size` members, in each bin of positive sample correlations."""
    nu = size - 1
    nodes, weights = roots_legendre(4)
    r = ((np.arange(_BINS)[:, None] + (1 + nodes) / 2) / _BINS)[..., None]
    rho = np.tanh(np.arctanh(r) + np.linspace(-12, 12, 97) / np.sqrt(nu))  # Fisher's coordinate follows the peak

    # The density of r, ρ and t, the logarithm of the true ratio of spreads over the sample's, is proportional to
    # (1 - ρ²)^(ν/2) (1 - r²)^((ν - 3)/2) (cosh t - ρ r)^-ν. The slope is ρ exp(t), and the integrals of its powers
    # over t are hypergeometric functions. Fisher's coordinate adds a factor of 1 - ρ².
    logarithm = (nu / 2 + 1) * np.log1p(-(rho**2)) + (nu - 3) / 2 * np.log1p(-(r**2)) - (nu - 0.5) * np.log1p(-rho * r)
    shared = weights[:, None] * np.exp(logarithm)
    moments = [shared * hyp2f1(0.5 - power, 0.5 + power, nu + 0.5, (1 + rho * r) / 2) for power in range(3)]

    def expected(values: np.ndarray) -> np.ndarray:
        return np.asarray(values.sum(axis=(1, 2)) / moments[0].sum(axis=(1, 2)))

    slope = expected(rho * moments[1]) * nu / (nu - 1)
    square = expected(rho**2 * moments[2]) * nu * (nu + 1) / ((nu - 1) * (nu - 2))
    q = slope**2 / ((square - slope**2) * (1 + 1 / size))
    return expected(rho * moments[0]), q / (1 + q)


@cache
def correction_table(size: int) -> np.ndarray:
    """Return the factor times r as a quadratic in r: its three coefficients, for each 200th of r and for r = 1.

    E[ρ] and α are each linear between the bins' centres, and are 1 at r = 1. A fourth column is only padding.
    """
    means, alphas = by_bin(size)
    centres = (np.arange(_BINS) + 0.5) / _BINS
    knots = np.arange(_PIECES + 2) / _PIECES
    mean = np.interp(knots, np.r_[0, centres, 1], np.r_[0, np.minimum(means, centres), 1])
    alpha = np.interp(knots, np.r_[centres, 1], np.r_[alphas, 1])

    mean_slope = np.diff(mean) * _PIECES
    alpha_slope = np.diff(alpha) * _PIECES
    mean_at_0 = mean[:-1] - mean_slope * knots[:-1]
    alpha_at_0 = alpha[:-1] - alpha_slope * knots[:-1]
    linear = mean_at_0 * alpha_slope + mean_slope * alpha_at_0
    columns = [mean_at_0 * alpha_at_0, linear, mean_slope * alpha_slope, np.zeros_like(linear)]
    return read_only(np.stack(columns, axis=1))


@helper
def corrected(dot: Lanes, lengths: Lanes, table: np.ndarray) -> Lanes:
    """Multiply the product of two vectors of perturbations by its factor. `lengths` is that of their lengths."""
    r = smaller(absolute(dot) / lengths, splat(1.0))  # NaN, as from no spread, becomes 1 and so stays in the table
    constant, linear, quadratic, _ = lookup(table, r * splat(float(_PIECES)))
    kept = fma(fma(quadratic, r, linear), r, constant)
    return where_at_most(r, splat(_WEAKEST), splat(0.0), copysign(kept * lengths, dot))
