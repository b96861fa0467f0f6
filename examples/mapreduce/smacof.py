"""Multidimensional scaling by SMACOF. Each iteration chains two jobs over the same cached rows of dissimilarities."""

import numpy as np
from scipy.spatial.distance import cdist

import mammoth_dask as md


def guttman_rows(first, dissimilarities, positions):
    """Yield this part's rows of the next positions, which are the Guttman transform B(X) X / n."""
    own = positions[first : first + len(dissimilarities)]
    distances = cdist(own, positions)
    ratios = np.divide(dissimilarities, distances, out=np.zeros_like(distances), where=distances > 0)
    yield "positions", (ratios.sum(axis=1, keepdims=True) * own - ratios @ positions) / len(positions)


def stress_rows(first, dissimilarities, positions):
    """Yield this part's share of the stress: the sum of squared misfits between distances and dissimilarities."""
    distances = cdist(positions[first : first + len(dissimilarities)], positions)
    yield "stress", ((distances - dissimilarities) ** 2).sum() / 2


def smacof(parts, positions, tolerance=1e-4, max_iterations=300):
    """Move the positions until the stress falls by less than `tolerance` of itself. Return them, and each stress.

    `parts` maps the number of a block's first row to that block of the dissimilarity matrix, from the top down.
    """
    stresses = []

    def merge(reduced, _):
        moved = reduced["positions"]
        totals = md.iterate(parts, stress_rows, lambda key, terms: sum(terms), broadcast=moved)
        stresses.append(totals["stress"])
        settled = len(stresses) > 1 and stresses[-2] - stresses[-1] <= tolerance * stresses[-2]
        return md.Done((moved, stresses)) if settled else moved

    def stack(key, rows):
        return np.vstack(rows)  # the blocks reach the reducer in the parts' order

    return md.iterate(parts, guttman_rows, stack, merge, broadcast=positions, max_iterations=max_iterations)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    points = rng.normal(size=(200, 5))
    rows = {first: cdist(points[first : first + 50], points) for first in range(0, 200, 50)}
    _, history = smacof(rows, rng.normal(size=(200, 2)))
    print(f"stress fell from {history[0]:.0f} to {history[-1]:.0f} in {len(history)} iterations")
