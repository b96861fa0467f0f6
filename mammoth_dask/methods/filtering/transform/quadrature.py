"""The shifts s and the weights w for which Σ w / (x + s) equals x^-½, to within rounding."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ellipj, ellipkm1

from ....simd.jit import helper
from ....simd.lanes import WIDTH

OCTAVES = 24
"""The rules serve eigenvalues of A up to 2**OCTAVES. Beyond that, forming A can cause errors above 1e-9."""


class Rule(NamedTuple):
    """A table of quadrature rules. Row k has `terms[k]` terms, and gives x^-½ to 1e-14 for x in [1, 2**(k + 1)]."""

    terms: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray


@cache
def quadrature() -> Rule:
    """Return the table of rules, which come from Jacobi's elliptic functions (Hale, Higham and Trefethen 2008)."""
    terms = np.array([math.ceil(5 + 3.9 * math.log10(2 ** (octave + 1))) for octave in range(OCTAVES)])
    width = math.ceil(terms.max() / 4) * 4  # `matrix.py` takes four terms at a time
    shifts = np.zeros((OCTAVES, width))
    weights = np.zeros((OCTAVES, width))
    for octave, count in enumerate(terms):
        ratio = 2.0 ** -(octave + 1)
        period = ellipkm1(ratio)
        midpoints = (np.arange((count + 1) // 2) + 0.5) * period / count
        sn, cn, dn, _ = ellipj(midpoints, 1 - ratio)

        # cn loses digits towards the end of the period, so the second half is the first one's mirror image.
        half = count // 2
        shifts[octave, :half] = ((sn / cn) ** 2)[:half]
        weights[octave, :half] = (dn / cn**2)[:half]
        shifts[octave, half:count] = ((cn / sn) ** 2 / ratio)[::-1]
        weights[octave, half:count] = (dn / sn**2 / math.sqrt(ratio))[::-1]
        weights[octave] *= 2 * period / (math.pi * count)
    return Rule(terms, shifts, weights)


@helper
def choose(
    rule: Rule, points: np.ndarray, bounds: np.ndarray, lanes: np.ndarray, shifts: np.ndarray, weights: np.ndarray
) -> int:
    """Put the first eight `points` in `lanes`, and the rule that each one needs in `shifts` and `weights`.

    If there are fewer than eight points, the last is repeated. Return the largest number of terms.
    """
    terms = 0
    for lane in range(WIDTH):
        point = points[min(lane, len(points) - 1)]
        lanes[lane] = point
        octave = min(int(math.log2(bounds[point])), OCTAVES - 1)
        terms = max(terms, rule.terms[octave])
        for term in range(len(shifts)):
            shifts[term, lane] = rule.shifts[octave, term]
            weights[term, lane] = rule.weights[octave, term]
    return terms
