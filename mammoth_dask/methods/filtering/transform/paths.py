"""Choose how the LETKF or the DEnKF transforms each point."""

from functools import cache

import numpy as np

from ....simd.jit import kernel


@cache
def most_for_root(size: int, vectors: int, as_matrices: bool) -> int:
    """Return the most observations for which the LETKF is cheaper in their space than in that of the members."""
    # The rough cost of each way in multiplications: forming and reducing the matrix, then applying it to each vector.
    rows = np.arange(size + 1)
    applying = size**3 if as_matrices else (vectors + 1) * size * (2 * size + 40)
    by_observations = rows**2 * (size / 2 + rows) + (vectors + 1) * rows * (2 * size + 2 * rows + 40)
    by_members = size**2 * (rows / 2 + size) + applying
    return int(rows[by_observations < by_members].max())


@cache
def most_for_inverse(size: int, vectors: int, as_matrices: bool) -> int:
    """Return the same for the DEnKF."""
    # The terms are for forming the matrix, for factorising it and making W, and for applying W.
    rows = np.arange(size + 1)
    by_observations = rows**2 * size / 2 + rows**2 * (rows / 6 + size / 2)
    by_members = size**2 * rows / 2 + size**3 / 3
    if as_matrices:
        by_observations += rows * size**2 / 2
        by_members += size**3 / 6
    else:
        by_observations += vectors * 2 * rows * size
        by_members += vectors * size**2
    return int(rows[by_observations < by_members].max())


@kernel
def choose_paths(
    bounds: np.ndarray, highest: float, sizes: np.ndarray, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points to transform in the space of their observations, in that of the members, and precisely.

    `bounds` are on each point's eigenvalues, and must be under `highest` for the first two ways. `sizes` are each
    point's number of observations. The first points have at `most` so many, and come sorted by it. The choice depends
    on the point alone, so that its neighbours in a batch cannot change its result.
    """
    in_members = np.empty(len(sizes), np.int64)
    precise = np.empty(len(sizes), np.int64)
    is_few = np.zeros(len(sizes), np.bool_)
    starts = np.zeros(most + 2, np.int64)
    member_count = 0
    precise_count = 0
    for point, rows in enumerate(sizes):
        if not bounds[point] < highest:
            precise[precise_count] = point
            precise_count += 1
        elif 0 < rows <= most:
            is_few[point] = True
            starts[rows + 1] += 1
        elif rows > 0:
            in_members[member_count] = point
            member_count += 1

    # Sort the points with few observations by their number, with a counting sort.
    for rows in range(most + 1):
        starts[rows + 1] += starts[rows]
    in_observations = np.empty(starts[-1], np.int64)
    for point, rows in enumerate(sizes):
        if is_few[point]:
            in_observations[starts[rows]] = point
            starts[rows] += 1
    return in_observations, in_members[:member_count], precise[:precise_count]
