"""Kriging's arithmetic: the weights of least variance that sum to one, and that reproduce each drift.

One row of each system is its *reference*, and is subtracted from the other rows and from the point. That removes the
unknown mean. What is left is positive definite for any valid variogram, even one without a sill, so it is factorised as
optimal interpolation's systems are. The drifts border that matrix.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ...geometry.cover import Pairs
from ...geometry.space import HOLDS_FACTOR, Space, factor_column, squared_distance
from ...kernels.work import cumulative
from ...simd.jit import helper, kernel, read_only
from ...simd.lanes import WIDTH, groups, sqrt, store
from .weights import LEAST_PIVOT, eliminate, refuse_crowds, substitute

# What became of a system.
SOLVED = 0
LACKING = 1
"""The point has no drift, or too few rows for its drifts."""
INDEFINITE = 2
SINGULAR = 3
UNDETERMINED = 4
"""A drift does not vary among the rows, but has another value at the point."""

_DISTANCES = 2**16
"""About as many as the covariance gets in one call, so that its temporary arrays stay in the cache."""
_MOST_GAIN = 1e10
"""The most that a system may magnify rounding. Six digits are then left."""
_ROUNDING = 1e-6
"""A negative variance is put down to rounding if it is a smaller share of the covariances than this."""


class Samples(NamedTuple):
    """The sites of some observations, their nuggets, and a column for each drift."""

    sites: np.ndarray
    nuggets: np.ndarray
    drifts: np.ndarray


class Kriged(NamedTuple):
    """The weight of each pair, and each point's variance and outcome. Both are NaN unless that is `SOLVED`."""

    weights: np.ndarray
    variances: np.ndarray
    outcomes: np.ndarray


def krige(
    space: Space, pairs: Pairs, samples: Samples, drifts: np.ndarray, covariance: Callable[[np.ndarray], np.ndarray]
) -> Kriged:
    """Solve the system of each point of `pairs`. `drifts` has a row for each point."""
    refuse_crowds(pairs.starts, "kriging")
    samples = Samples(*map(read_only, samples))
    drifts = read_only(drifts)
    starts, index, distance, merged_into = _arranged(space, *map(read_only, pairs[:3]), samples)
    sill = float(covariance(np.zeros(1))[0])

    sizes = np.diff(starts)
    work = cumulative(sizes * (sizes + 1) // 2)
    cuts = np.flatnonzero(np.diff(work[:-1:WIDTH] // _DISTANCES)) + 1
    kriged = Kriged(np.zeros(len(index)), np.empty(len(sizes)), np.empty(len(sizes), np.int8))
    for first, last in pairwise([0, *(WIDTH * cuts).tolist(), len(sizes)]):
        own = starts[first : last + 1]
        covariances = read_only(covariance(_distances(space, own, index, distance, samples.sites)))
        into = Kriged(kriged.weights, kriged.variances[first:last], kriged.outcomes[first:last])
        _solve(own, index, samples, drifts[first:last], covariances, sill, into)

    weights = kriged.weights
    if len(index) < len(merged_into):
        weights = weights / np.bincount(merged_into)
    return kriged._replace(weights=weights[merged_into])


@helper
def _are_twins(space: Space, samples: Samples, one: int, other: int) -> bool:
    """Tell whether two rows measure exactly the same thing, without a nugget."""
    same = samples.nuggets[one] == 0 and samples.nuggets[other] == 0
    for axis in range(len(space.periods)):
        if factor_column(space, axis) != HOLDS_FACTOR:
            same &= samples.sites[one, axis] == samples.sites[other, axis]
    for drift in range(samples.drifts.shape[1]):
        same &= samples.drifts[one, drift] == samples.drifts[other, drift]
    return bool(same)


@kernel
def _arranged(
    space: Space, starts: np.ndarray, index: np.ndarray, distance: np.ndarray, samples: Samples
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Merge each system's twins, and begin it with its reference: the first row that has the least nugget.

    Return the new `starts`, `index` and `distance`, and the new entry of each old one. Twins share one weight equally,
    as they would with a nugget that tends to zero.
    """
    new_starts = np.zeros(len(starts), np.int64)
    new_index = np.empty(len(index), np.int64)
    new_distance = np.empty(len(index))
    merged_into = np.empty(len(index), np.int64)
    count = 0
    for system in range(len(starts) - 1):
        start = starts[system]
        stop = starts[system + 1]
        reference = start
        for entry in range(start, stop):
            if samples.nuggets[index[entry]] < samples.nuggets[index[reference]]:
                reference = entry

        for turn in range(start, stop):
            entry = turn
            if turn == start:
                entry = reference
            elif turn == reference:
                entry = start
            row = index[entry]
            place = count
            if samples.nuggets[row] == 0:
                for earlier in range(new_starts[system], count):
                    if new_distance[earlier] == distance[entry] and _are_twins(space, samples, row, new_index[earlier]):
                        place = earlier
            merged_into[entry] = place
            if place == count:
                new_index[count] = row
                new_distance[count] = distance[entry]
                count += 1
        new_starts[system + 1] = count
    return new_starts, new_index[:count], new_distance[:count], merged_into


@helper
def _triangle(row: int) -> int:
    """Return where a row begins in a lower triangle that is stored without its diagonal."""
    return row * (row - 1) // 2


@kernel
def _distances(
    space: Space, starts: np.ndarray, index: np.ndarray, distance: np.ndarray, sites: np.ndarray
) -> np.ndarray:
    """Return, system after system, the lower triangle of the distances among its rows and then its point."""
    largest = 0
    total = 0
    for system in range(len(starts) - 1):
        size = starts[system + 1] - starts[system]
        largest = max(largest, size)
        total += _triangle(size + 1)

    stride = groups(largest)
    positions = np.zeros((len(space.periods), stride * WIDTH))
    to_others = np.empty(stride * WIDTH)
    distances = np.empty(total)
    count = np.uint64(0)
    for system in range(len(starts) - 1):
        for i, row in enumerate(index[starts[system] : starts[system + 1]]):
            for group in range(groups(i)):
                store(to_others, group, sqrt(squared_distance(space, positions, group, stride, sites, row)))
            for j in range(i):
                distances[count] = to_others[j]
                count += np.uint64(1)
            for axis in range(len(space.periods)):
                positions[axis, i] = sites[row, axis]
        for entry in range(starts[system], starts[system + 1]):
            distances[count] = distance[entry]
            count += np.uint64(1)
    return distances


@helper
def _fill_covariances(
    a: np.ndarray, order: int, own: np.ndarray, nuggets: np.ndarray, triangle: np.ndarray, sill: float
) -> tuple[float, float]:
    """Fill in the covariances of the differences from the reference, for one lane `a`. The point's are row `order`.

    They are divided by a scale, which is returned with the variance of the point's own difference.
    """
    size = len(own)
    largest = abs(sill)
    for i in range(1, size + 1):
        largest = max(largest, abs(triangle[_triangle(i)]))
    scale = largest + nuggets[own[0]]
    if scale == 0:
        scale = 1.0
    factor = 1 / scale

    of_reference = sill + nuggets[own[0]]
    for i in range(1, size + 1):
        row = _triangle(i)
        shift = of_reference - triangle[row]
        first = (i - 1) * order if i < size else order * order
        for j in range(1, i):
            difference = triangle[np.uint64(row + j)] - triangle[np.uint64(_triangle(j))]
            a[np.uint64(first + j - 1)] = (difference + shift) * factor
        if i < size:
            a[first + i - 1] = (sill - triangle[row] + shift + nuggets[own[i]]) * factor
    return scale, (sill + of_reference - 2 * triangle[_triangle(size)]) * factor


@helper
def _orthonormal_drifts(basis: np.ndarray, own: np.ndarray, of_rows: np.ndarray, of_point: np.ndarray) -> int:
    """Fill `basis` with the drifts' differences from the reference, made orthonormal. The point's comes last in each.

    Return how many are independent, or -1 if the rows leave the point's drift undetermined.
    """
    last = len(own) - 1
    count = 0
    for drift in range(len(of_point)):
        reference = of_rows[own[0], drift]
        magnitude = abs(reference)
        for i in range(last):
            basis[count, i] = of_rows[own[i + 1], drift] - reference
            magnitude = max(magnitude, abs(basis[count, i]))
        basis[count, last] = of_point[drift] - reference

        for earlier in range(count):
            along = 0.0
            for i in range(last):
                along += basis[count, i] * basis[earlier, i]
            for i in range(last + 1):
                basis[count, i] -= along * basis[earlier, i]

        squared = 0.0
        for i in range(last):
            squared += basis[count, i] ** 2
        length = np.sqrt(squared)
        if length > 1e-11 * magnitude:
            for i in range(last + 1):
                basis[count, i] /= length
            count += 1
        elif abs(basis[count, last]) > 1e-6 * magnitude:  # more than a state in float32 rounds by
            return -1
    return count


@helper
def _outcome_of_pivots(pivots: np.ndarray, differences: int, border: int, drifts: int) -> int:
    """Judge one lane's pivots. Those of the differences must be positive, and those from `border` on negative."""
    for j in range(differences):
        if not pivots[j] > LEAST_PIVOT:
            return INDEFINITE if pivots[j] < -_ROUNDING else SINGULAR
    for j in range(border, border + drifts):
        if not pivots[j] < -LEAST_PIVOT:
            return SINGULAR
    return SOLVED


@kernel
def _solve(
    starts: np.ndarray,
    index: np.ndarray,
    samples: Samples,
    drifts: np.ndarray,
    covariances: np.ndarray,
    sill: float,
    into: Kriged,
) -> None:
    """Solve eight systems at once, one in each lane, given the covariances at their `_distances`.

    After the matrix come two right-hand sides: the point's, and an arbitrary one. The size of the second's solution
    tells how much the matrix magnifies rounding.
    """
    count = len(starts) - 1
    most_drifts = drifts.shape[1]
    largest = np.diff(starts).max() + most_drifts

    a = np.zeros(((largest + 5) * largest, WIDTH))
    pivots = np.empty((largest, WIDTH))
    w = np.empty((largest + 1, WIDTH))
    basis = np.empty((most_drifts, largest))
    arbitrary = np.cos(np.arange(largest) ** 2.0)
    scales = np.empty(WIDTH)
    variances = np.empty(WIDTH)
    independent = np.empty(WIDTH, np.int64)
    used = 0

    for first in range(0, count, WIDTH):
        lanes = min(WIDTH, count - first)
        border = 0
        for system in range(first, first + lanes):
            border = max(border, starts[system + 1] - starts[system] - 1)
        order = border + most_drifts
        point = order * order
        probe = point + order
        a[: probe + 4 * order] = 0

        for lane, system in enumerate(range(first, first + lanes)):
            own = index[starts[system] : starts[system + 1]]
            differences = len(own) - 1
            triangle = covariances[used : used + _triangle(len(own) + 1)]
            used += len(triangle)
            into.outcomes[system] = LACKING
            if not len(own) or not np.isfinite(drifts[system].sum()):
                continue
            independent[lane] = _orthonormal_drifts(basis, own, samples.drifts, drifts[system])
            if independent[lane] < 0:
                if differences >= most_drifts:
                    into.outcomes[system] = UNDETERMINED
                continue

            into.outcomes[system] = SOLVED
            scales[lane], variances[lane] = _fill_covariances(a[:, lane], order, own, samples.nuggets, triangle, sill)
            for j in range(differences):
                a[probe + j, lane] = arbitrary[j]
            for drift in range(independent[lane]):
                for j in range(differences):
                    a[(border + drift) * order + j, lane] = basis[drift, j]
                a[point + border + drift, lane] = basis[drift, differences]

        eliminate(a, order, order + 2, pivots, w)
        for j in range(order):
            for lane in range(lanes):
                variances[lane] -= a[point + j, lane] ** 2 * pivots[j, lane]
        substitute(a, order, point)
        substitute(a, order, probe)

        for lane, system in enumerate(range(first, first + lanes)):
            start = starts[system]
            differences = starts[system + 1] - start - 1
            outcome = into.outcomes[system]
            if outcome == SOLVED:
                outcome = _outcome_of_pivots(pivots[:, lane], differences, border, independent[lane])

            if outcome == SOLVED:
                total = 0.0
                squared_weights = 1.0
                squared_probe = 0.0
                for j in range(differences):
                    weight = a[point + j, lane]
                    into.weights[start + 1 + j] = weight
                    total += weight
                    squared_weights += weight * weight
                    squared_probe += a[probe + j, lane] ** 2
                into.weights[start] = 1 - total
                into.variances[system] = max(variances[lane], 0.0) * scales[lane]
                if not squared_weights * squared_probe < _MOST_GAIN**2:
                    outcome = SINGULAR
                elif variances[lane] < -_ROUNDING:
                    outcome = INDEFINITE

            into.outcomes[system] = outcome
            if outcome != SOLVED:
                into.weights[start : starts[system + 1]] = np.nan
                into.variances[system] = np.nan
