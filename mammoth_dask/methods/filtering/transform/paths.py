"""Choose how the LETKF transforms each point."""

import numpy as np

from ....simd.jit import kernel


@kernel
def choose_paths(
    bounds: np.ndarray, highest: float, sizes: np.ndarray, size: int, vectors: int, as_matrices: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the points to transform in the space of their observations, in that of the members, and precisely.

    `bounds` are on each point's eigenvalues, and must be under `highest` for the first two ways. `sizes` are each
    point's number of observations, by which the first points come sorted. The choice depends on the point alone, so
    that its neighbours in a batch cannot change its result.
    """
    # The rough cost of each way in multiplications: forming and reducing the matrix, then applying it to each vector.
    applying = size**3 if as_matrices else (vectors + 1) * size * (2 * size + 40)
    in_members = np.empty(len(sizes), np.int64)
    precise = np.empty(len(sizes), np.int64)
    is_few = np.zeros(len(sizes), np.bool_)
    starts = np.zeros(size + 2, np.int64)
    member_count = 0
    precise_count = 0
    for point, rows in enumerate(sizes):
        by_observations = rows**2 * (size / 2 + rows) + (vectors + 1) * rows * (2 * size + 2 * rows + 40)
        by_members = size**2 * (rows / 2 + size) + applying
        if not bounds[point] < highest:
            precise[precise_count] = point
            precise_count += 1
        elif 0 < rows <= size and by_observations < by_members:
            is_few[point] = True
            starts[rows + 1] += 1
        elif rows > 0:
            in_members[member_count] = point
            member_count += 1

    # Sort the points with few observations by their number, with a counting sort.
    for rows in range(size + 1):
        starts[rows + 1] += starts[rows]
    in_observations = np.empty(starts[-1], np.int64)
    for point, rows in enumerate(sizes):
        if is_few[point]:
            in_observations[starts[rows]] = point
            starts[rows] += 1
    return in_observations, in_members[:member_count], precise[:precise_count]
