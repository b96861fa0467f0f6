"""K-means clustering by Lloyd's algorithm: the points are cached, the centres are the broadcast."""

import numba
import numpy as np

import mammoth_dask as md

BATCH = 256


@numba.njit(nogil=True, fastmath={"contract"})
def assign(points, centres):
    """Return, for each centre, the sum of the points nearest to it and, in a last column, their number."""
    totals = np.zeros((len(centres), points.shape[1] + 1))
    half_norms = 0.5 * (centres**2).sum(axis=1)
    scratch = np.empty(len(centres) * BATCH)  # reused, and small enough to stay in the processor's cache
    for start in range(0, len(points), BATCH):
        batch = points[start : start + BATCH]
        products = np.dot(centres, batch.T, scratch[: len(centres) * len(batch)].reshape(len(centres), len(batch)))
        best = np.full(len(batch), np.inf)
        nearest = np.zeros(len(batch), np.int64)
        for centre in range(len(centres)):
            row = products[centre]
            half_norm = half_norms[centre]
            for i in range(len(batch)):  # no branch, so it is vectorised
                score = half_norm - row[i]  # half the squared distance, less a term that all centres share
                nearest[i] = centre if score < best[i] else nearest[i]
                best[i] = min(score, best[i])
        for i in range(len(batch)):
            for axis in range(points.shape[1]):
                totals[nearest[i], axis] += batch[i, axis]
            totals[nearest[i], -1] += 1
    return totals


def mapper(key, points, centres):
    yield "totals", assign(np.ascontiguousarray(points, dtype=float), centres)


def reducer(key, totals):
    return sum(totals)


def move(reduced, centres):
    """Move each centre to the mean of its points. A centre that has no points stays where it is."""
    sums = reduced["totals"][:, :-1]
    counts = reduced["totals"][:, -1:]
    return np.divide(sums, counts, out=centres.copy(), where=counts > 0)


def kmeans(parts, centres, max_iterations=300):
    """Move the centres until none moves."""

    def merge(reduced, centres):
        moved = move(reduced, centres)
        return md.Done(moved) if np.array_equal(moved, centres) else moved

    return md.iterate(parts, mapper, reducer, merge, np.array(centres, dtype=float), max_iterations=max_iterations)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30_000, 2)) + rng.choice([-6, 0, 6], size=(30_000, 1))
    print(kmeans(np.array_split(points, 4), points[:3]))
