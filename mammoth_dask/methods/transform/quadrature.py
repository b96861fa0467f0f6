"""The shifts s and the weights w for which Σ w / (x + s) is x^-½ to rounding."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import ellipj, ellipkm1

from ...geometry.jit import helper
from ...geometry.lanes import WIDTH

OCTAVES = 24
"""Rules reach a bound of 2**24 on A's eigenvalues. Beyond it, forming A can lose more than 1e-9."""


class Rule(NamedTuple):
    """Row `k` gives x^-½ to 1e-14 on [1, 2**(k + 1)]."""

    terms: np.ndarray
    shifts: np.ndarray
    weights: np.ndarray


@cache
def quadrature() -> Rule:
    terms = np.array([math.ceil(5 + 3.9 * math.log10(2 ** (octave + 1))) for octave in range(OCTAVES)])
    shifts, weights = np.zeros((2, OCTAVES, -(-terms.max() // 4) * 4))
    for octave, count in enumerate(terms):
        ratio = 2.0 ** -(octave + 1)
        period = ellipkm1(ratio)
        sn, cn, dn, _ = ellipj((np.arange((count + 1) // 2) + 0.5) * period / count, 1 - ratio)
        # cn loses digits towards the end of the period, so the second half is the first one's mirror image.
        lower = (sn / cn) ** 2, dn / cn**2
        upper = (cn / sn) ** 2 / ratio, dn / sn**2 / math.sqrt(ratio)
        shifts[octave, :count], weights[octave, :count] = (
            np.r_[a[: count // 2], b[::-1]] for a, b in zip(lower, upper)
        )
        weights[octave] *= 2 * period / (math.pi * count)
    return Rule(terms, shifts, weights)


@helper
def choose(
    rule: Rule, points: np.ndarray, bounds: np.ndarray, lanes: np.ndarray, shifts: np.ndarray, weights: np.ndarray
) -> int:
    """Put the first eight `points` in `lanes`, repeating the last if need be, with their rules. Return the terms."""
    terms = 0
    for lane in range(WIDTH):
        point = lanes[lane] = points[min(lane, len(points) - 1)]
        octave = min(int(math.log2(bounds[point])), OCTAVES - 1)
        terms = max(terms, rule.terms[octave])
        for term in range(len(shifts)):
            shifts[term, lane], weights[term, lane] = rule.shifts[octave, term], rule.weights[octave, term]
    return terms
