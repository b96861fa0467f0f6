"""SplitMix64, which gives a random number for any counter without drawing those before it."""

from typing import TypeVar

import numpy as np

GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""The step between two counters."""

_Words = TypeVar("_Words", np.uint64, np.ndarray)


def scrambled(words: _Words) -> _Words:
    """Make 64-bit counters look random. Kernels compile this too."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return words ^ (words >> np.uint64(31))
