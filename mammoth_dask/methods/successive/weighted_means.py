"""The kernels for Cressman's and Barnes's weighted means.

They never list the (point, observation) pairs, which would take longer than using them. In both kernels, a point's sums
are taken in input order, and an observation that does not cover it adds zero, which changes no bit.

`decay` is 1/2L² for Barnes, and zero for Cressman. A row of `sites` holds an observation's coordinates, the greatest
squared distance that it covers, and its radius. The mean is NaN where all weights are zero.
"""

import numpy as np

from ...geometry.boxes import Candidates
from ...geometry.cover import TILE
from ...geometry.rows import Rows, density_of, first_from
from ...geometry.space import Space, squared_distance, squared_reach
from ...simd.jit import helper, kernel
from ...simd.lanes import WIDTH, Lanes, exp, fma, load_at, splat, store, store_at, where_at_most


@helper
def _weight(squared: Lanes, reach: Lanes, limit: float, radius: float, decay: float) -> Lanes:
    """Return Barnes's weights, or with no `decay` Cressman's, given some squared distances and reaches."""
    if decay:
        return where_at_most(reach, splat(limit), exp(squared * splat(-decay)), splat(0.0))
    edge = splat(radius * radius)
    # On the cut-off itself the weight is zero, however the distance was rounded.
    return where_at_most(reach, edge * splat(1 - 1e-12), (edge - reach) / (edge + reach), splat(0.0))


@kernel
def gathered_mean(
    space: Space, points: np.ndarray, sites: np.ndarray, near: Candidates, values: np.ndarray, decay: float
) -> np.ndarray:
    """Return the means on any grid. Eight points at a time go through the observations `near` their tile."""
    axes = len(points)
    stride = points.shape[1] // WIDTH
    means = np.empty(points.shape[1])
    for group in range(stride):
        tile = group * WIDTH // TILE
        sums = splat(0.0)
        weights = splat(0.0)
        for entry in near.index[near.starts[tile] : near.starts[tile + 1]]:
            site = np.uint32(entry)
            squared = squared_distance(space, points, group, stride, sites, site)
            reach = squared_reach(space, points, group, stride, sites, site)
            weight = _weight(squared, reach, sites[site, axes], sites[site, axes + 1], decay)
            sums = fma(weight, splat(values[site]), sums)
            weights = weights + weight
        store(means, group, sums / weights)
    return means


@kernel
def scattered_mean(
    rows: Rows, start: int, stop: int, sites: np.ndarray, values: np.ndarray, decay: float
) -> np.ndarray:
    """Return the means at a lattice's points from `start` to `stop`. Each observation adds to the rows it covers.

    An observation lies at (a, b, c), and points are indexed by (i, j, k), along the outer, middle and inner axes. For
    each row of points, `sums` holds the weighted values and then the weights, each `pitch` long.
    """
    outer = rows.outer
    middle = rows.middle
    length = len(rows.inner)
    first = start // length  # the first and the last row of points
    last = (stop - 1) // length
    skipped = 0
    inner = rows.inner
    if first == last:  # a row may be very long, so take only the part that is wanted
        skipped = start % length
        inner = rows.inner[skipped : stop - last * length]

    pitch = len(inner) + WIDTH
    padded = np.full(pitch, np.inf)
    sums = np.zeros(2 * (last - first + 1) * pitch)
    for at in range(len(inner)):
        padded[at] = inner[at]
    outer_density = density_of(outer)
    middle_density = density_of(middle)
    inner_density = density_of(inner)

    lowest = first // len(middle)  # the first and the last plane of rows
    highest = last // len(middle)
    least_b = -np.inf
    most_b = np.inf
    if lowest == highest:  # the rows lie in one plane, so most observations can be passed over by b alone
        least_b = middle[first % len(middle)]
        most_b = middle[last % len(middle)]

    for site in range(len(sites)):
        limit = sites[site, -2]
        radius = sites[site, -1]
        a = sites[site, rows.columns[0]] * rows.signs[0]
        reach = radius * (1 + 1e-6)
        if a + reach < outer[lowest] or a - reach > outer[highest]:
            continue
        b = sites[site, rows.columns[1]] * rows.signs[1]
        c = sites[site, rows.columns[2]] * rows.signs[2]
        if b + reach < least_b or b - reach > most_b:
            continue

        # The box of points around the observation.
        i0 = first_from(outer, outer_density, a - reach)
        i1 = first_from(outer, outer_density, a + reach)
        j0 = first_from(middle, middle_density, b - reach)
        j1 = first_from(middle, middle_density, b + reach)
        k0 = first_from(inner, inner_density, c - reach)
        k1 = first_from(inner, inner_density, c + reach)

        value = splat(values[site])
        for i in range(max(i0, lowest), min(i1, highest + 1)):
            across = (outer[np.uint64(i)] - a) ** 2
            base = i * len(middle)
            for j in range(max(j0, first - base), min(j1, last + 1 - base)):
                apart = across + (middle[np.uint64(j)] - b) ** 2
                if apart > limit:
                    continue
                row = 2 * (base + j - first) * pitch
                for k in range(k0, k1, WIDTH):
                    gap = load_at(padded, k) - splat(c)
                    squared = splat(apart) + gap * gap
                    weight = _weight(squared, squared, limit, radius, decay)
                    store_at(sums, row + k, fma(weight, value, load_at(sums, row + k)))
                    store_at(sums, row + pitch + k, load_at(sums, row + pitch + k) + weight)

    means = np.empty((last - first + 1, len(inner)))
    for row in range(len(means)):
        for at in range(len(inner)):
            means[row, at] = sums[2 * row * pitch + at] / sums[(2 * row + 1) * pitch + at]
    begin = start - first * length - skipped
    return means.ravel()[begin : begin + stop - start]
