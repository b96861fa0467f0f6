"""Bases: weights for independent nodes, whose sum has the variance 1 and the correlation exp(-r²/2L²).

Positions are in units of L. White noise on a lattice, smoothed by a bell, costs the same for any L. Where L is a large
part of a ring or a sphere, the bell would wrap around it, so the few waves that such noise holds are the nodes instead.
No noise has exactly that correlation there, and the waves give the nearest that any has.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from numpy.polynomial import legendre

from ...simd.jit import kernel, read_only

_SPACING = 0.875
"""That of the lattice. With the bell of `_bells`, the correlation is then within 0.006 of the formula's."""
_BELL_WIDTH = 6
"""In spacings."""
_SHORTEST_LATTICE = 8.0
"""A shorter ring has waves."""
_RING_WAVES = 5
_SMALLEST_SPHERE = 4.0
"""A sphere of a smaller radius has waves. On a larger one, a chord gives an arc's correlation to within 0.006."""


class Taps(NamedTuple):
    """The nodes along one axis that each point takes a share of. A node is a choice of one from each axis."""

    first: np.ndarray
    """The number of each point's first node. The others follow it."""
    weights: np.ndarray
    """A row for each point, whose squares sum to 1. A point without a position has zeros."""
    period: int = 0
    """The number of nodes after which they repeat, or 0 if they never do."""


class Basis(Protocol):
    """Its methods take a flat array of each coordinate that it spans."""

    def taps(self, *positions: np.ndarray) -> list[Taps]:
        """Return the taps along each axis of nodes."""

    def nodes(self, *positions: np.ndarray) -> list[np.ndarray]:
        """Return roughly where the points lie along each axis of a lattice, counted in nodes."""


@dataclass(frozen=True)
class Separate:
    """Each point has a node of its own, and its position is that node's number."""

    def taps(self, *positions: np.ndarray) -> list[Taps]:
        (numbers,) = positions
        return [Taps(numbers.astype(np.int64), np.ones((len(numbers), 1)))]

    def nodes(self, *positions: np.ndarray) -> list[np.ndarray]:
        return []


@dataclass(frozen=True)
class Line:
    """A straight axis, which may be periodic."""

    period: float = math.inf

    def taps(self, *positions: np.ndarray) -> list[Taps]:
        (along,) = positions
        if self.period == math.inf:
            return [Taps(*_bells(read_only(along / _SPACING), 1.0, _BELL_WIDTH))]

        turns = along / self.period % 1
        if self.period < _SHORTEST_LATTICE:
            weights = _ring_waves(read_only(turns), _ring_amplitudes(self.period))
            return [Taps(np.zeros(len(along), np.int64), weights)]

        # A whole number of nodes must fit, so they lie a little closer, and the bell covers one more.
        count = math.ceil(self.period / _SPACING)
        closeness = self.period / _SPACING / count
        first, weights = _bells(read_only(turns * count), closeness, _BELL_WIDTH + 1)
        return [Taps(first, weights, period=count)]

    def nodes(self, *positions: np.ndarray) -> list[np.ndarray]:
        return [positions[0] / _SPACING]


@dataclass(frozen=True)
class Sphere:
    """Latitude and longitude, in degrees. The lattice is that of the space around the sphere, which has no pole."""

    radius: float

    def taps(self, *positions: np.ndarray) -> list[Taps]:
        vectors = _unit_vectors(*map(read_only, positions))
        if self.radius >= _SMALLEST_SPHERE:
            return [taps for along in vectors for taps in Line().taps(along * self.radius)]
        weights = _harmonics(vectors, _sphere_amplitudes(self.radius))
        return [Taps(np.zeros(len(weights), np.int64), weights)]

    def nodes(self, *positions: np.ndarray) -> list[np.ndarray]:
        if self.radius < _SMALLEST_SPHERE:
            return []
        return list(_unit_vectors(*map(read_only, positions)) * (self.radius / _SPACING))


def _ring_amplitudes(period: float) -> np.ndarray:
    """Return the standard deviation of each wave number on a ring, from the Fourier series of the correlation."""
    turns = (np.arange(256) + 0.5) / 512
    correlations = np.exp(-((turns * period) ** 2) / 2)
    numbers = np.arange(_RING_WAVES + 1)
    variances = (np.cos(2 * np.pi * numbers[:, None] * turns) * correlations).sum(axis=1)
    variances[1:] *= 2
    return _amplitudes(variances)


def _sphere_amplitudes(radius: float) -> np.ndarray:
    """Return the standard deviation of each degree on a sphere, from the Legendre series of the correlation."""
    highest = max(math.ceil(3.8 * radius), 5)
    arcs = (np.arange(512) + 0.5) / 512 * np.pi
    shares = np.sin(arcs) / np.sin(arcs).sum()
    polynomials = legendre.legvander(np.cos(arcs), highest).T
    # The series is that of the correlation less 1, so that an infinite L gives exactly a constant.
    losses = np.expm1(-((arcs * radius) ** 2) / 2)
    variances = (2 * np.arange(highest + 1) + 1) * (polynomials * losses * shares).sum(axis=1)
    variances[0] += 1
    return _amplitudes(variances)


def _amplitudes(variances: np.ndarray) -> np.ndarray:
    possible = np.where(variances > 1e-12 * variances.max(), variances, 0)
    return np.asarray(np.sqrt(possible / possible.sum()))


@kernel
def _bells(positions: np.ndarray, closeness: float, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first node and the weights at positions that count nodes. The bell ends smoothly, to leave no seam."""
    first = np.zeros(len(positions), np.int64)
    weights = np.zeros((len(positions), width))
    for point in range(len(positions)):
        position = positions[point]
        if not math.isfinite(position):
            continue
        if point and position == positions[point - 1]:
            first[point] = first[point - 1]
            for tap in range(width):
                weights[point, tap] = weights[point - 1, tap]
            continue

        first[point] = math.floor(position - width / 2) + 1
        squares = 0.0
        for tap in range(width):
            square = ((first[point] + tap - position) * closeness) ** 2
            weights[point, tap] = math.exp(-square / 2) * max(1 - square / (_BELL_WIDTH / 2) ** 2, 0.0) ** 2
            squares += weights[point, tap] ** 2
        scale = 1 / math.sqrt(squares)
        for tap in range(width):
            weights[point, tap] *= scale
    return first, weights


@kernel
def _unit_vectors(latitudes: np.ndarray, longitudes: np.ndarray) -> np.ndarray:
    """Return x, y and z. NumPy's sines may differ in the last bit with an array's layout, and so with the blocks."""
    vectors = np.empty((3, len(latitudes)))
    for point in range(len(latitudes)):
        north = math.radians(latitudes[point])
        east = math.radians(longitudes[point] % 360)
        vectors[0, point] = math.cos(north) * math.cos(east)
        vectors[1, point] = math.cos(north) * math.sin(east)
        vectors[2, point] = math.sin(north)
    return vectors


@kernel
def _ring_waves(turns: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    weights = np.zeros((len(turns), 2 * len(amplitudes) - 1))
    for point in range(len(turns)):
        if not math.isfinite(turns[point]):
            continue
        weights[point, 0] = amplitudes[0]
        for number in range(1, len(amplitudes)):
            phase = 2 * math.pi * number * turns[point]
            weights[point, 2 * number - 1] = amplitudes[number] * math.cos(phase)
            weights[point, 2 * number] = amplitudes[number] * math.sin(phase)
    return weights


@kernel
def _harmonics(vectors: np.ndarray, amplitudes: np.ndarray) -> np.ndarray:
    """Return the real spherical harmonics in Schmidt's scaling, where the squares of each degree's sum to 1."""
    degrees = len(amplitudes)
    rising = np.zeros((degrees, degrees))
    falling = np.zeros((degrees, degrees))
    for order in range(degrees):
        for degree in range(order + 1, degrees):
            rising[order, degree] = (2 * degree - 1) / math.sqrt(degree**2 - order**2)
            falling[order, degree] = math.sqrt(((degree - 1) ** 2 - order**2) / (degree**2 - order**2))

    weights = np.zeros((vectors.shape[1], degrees**2))
    for point in range(vectors.shape[1]):
        across = complex(vectors[0, point], vectors[1, point])
        up = vectors[2, point]
        if not math.isfinite(across.real):
            continue
        sectoral = complex(1)
        for order in range(degrees):
            if order:
                sectoral *= across * (math.sqrt(1 - 1 / (2 * order)) if order > 1 else 1.0)
            before = 0.0
            now = 1.0
            for degree in range(order, degrees):
                if degree > order:
                    before, now = now, rising[order, degree] * up * now - falling[order, degree] * before
                middle = degree * (degree + 1)
                weights[point, middle - order] = amplitudes[degree] * now * sectoral.imag
                weights[point, middle + order] = amplitudes[degree] * now * sectoral.real
    return weights
