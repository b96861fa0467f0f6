"""Locate observations on curvilinear and unstructured grids.

Here a surface is the positions of one horizontal grid, with the axes of space last. A moving nest has one for each
time.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.spatial import cKDTree

from ..simd.jit import helper, kernel
from .boxes import nearest
from .curve import lattice_order
from .grid import Grid, varying
from .metric import Metric
from .space import NEGLIGIBLE, Space

_NEIGHBOURS = 8
"""On a mesh, a cell reaches to a point's eighth neighbour: on a lattice, that is the cell's diagonal."""

Bracket = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Along one dimension: the index on either side of each observation, and its fraction of the way between them."""


class Steps(NamedTuple):
    """Where some observations lie among the surfaces of a moving grid: a `share` of the way between two of them."""

    before: np.ndarray
    after: np.ndarray
    share: np.ndarray

    @classmethod
    def of(cls, settled: Bracket, moving: Sequence[int], shape: Sequence[int]) -> "Steps":
        """`settled` has a row for each dimension of the grid. Of those along which it moves, one is interpolated."""
        lower, upper, fraction = (each[list(moving)] for each in settled)
        sizes = [shape[dim] for dim in moving]
        before = np.asarray(np.ravel_multi_index(tuple(lower), sizes))
        after = np.asarray(np.ravel_multi_index(tuple(upper), sizes))
        return cls(before, after, share=fraction.max(axis=0))


def locate_irregular(
    grid: Grid, coordinates: Sequence[np.ndarray], settled: Bracket, linear: bool
) -> dict[int, Bracket]:
    """Return a bracket for each dimension that the irregular axes share.

    `settled` has a row for each dimension. Along the others, it chooses the surface of a moving grid.
    """
    axes = grid.irregular
    span = grid.spans[grid.irregular[0]]
    metric, embedded = _across(grid)
    points = np.stack(np.broadcast_arrays(*embedded), axis=-1)
    sites = np.stack(metric.embed([coordinates[axis] for axis in axes]), axis=-1)

    shape = tuple(grid.shape[dim] for dim in span)
    moving = [dim for dim in varying(points[..., 0]) if dim not in span]
    surfaces = np.moveaxis(points, moving, range(len(moving))).reshape(-1, *shape, points.shape[-1])
    find = _on_surface if grid.faces is None else partial(_on_faces, span.index(grid.faces))
    if moving:
        steps = Steps.of(settled, moving, grid.shape)
        index, fraction = _on_moving(partial(find, space=metric.space), surfaces, sites, steps, linear)
    elif len(sites):
        index, fraction = find(surfaces[0], sites, metric.space, linear)
    else:
        index, fraction = np.zeros((2, len(span), 0))

    brackets = {}
    for dim, size, lower, between in zip(span, shape, index.astype(np.int32), fraction):
        upper = (lower + 1) % size
        brackets[dim] = (lower, upper, between)
    return brackets


def _on_moving(
    find: Callable[..., tuple[np.ndarray, np.ndarray]],
    surfaces: np.ndarray,
    sites: np.ndarray,
    steps: Steps,
    linear: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's index and fraction by dimension, on a grid that has a surface for each step.

    Between two steps, a regional lattice moves steadily. Any other grid lies where it does at the nearer step.
    """

    def on(numbers: np.ndarray, rows: np.ndarray, linear: bool) -> tuple[np.ndarray, np.ndarray]:
        index, fraction = np.zeros((2, surfaces.ndim - 2, len(rows)))
        for number in np.unique(numbers[rows]):
            own = np.flatnonzero(numbers[rows] == number)
            index[:, own], fraction[:, own] = find(surfaces[number], sites[rows[own]], linear=linear)
        return index, fraction

    index, fraction = on(np.where(steps.share > 0.5, steps.after, steps.before), np.arange(len(sites)), linear)
    if surfaces.ndim != 4 or _is_closed(surfaces[0]):
        return index, fraction

    is_moved = np.zeros(len(sites), bool)
    for before, after in np.unique([steps.before, steps.after], axis=1).T:
        if not np.array_equal(surfaces[before], surfaces[after], equal_nan=True):
            is_moved |= (steps.before == before) & (steps.after == after)
    rows = np.flatnonzero(is_moved)
    start = np.add(*on(steps.before, rows, linear=True))
    end = np.add(*on(steps.after, rows, linear=True))
    place = start + steps.share[rows] * (end - start)
    index[:, rows] = np.where(np.isnan(place), index[:, rows], np.floor(place))
    fraction[:, rows] = place - index[:, rows]
    return index, fraction


def _across(grid: Grid) -> tuple[Metric, list[np.ndarray]]:
    """Return the metric of the irregular axes alone, and the points' positions in its space."""
    whole = grid.metric
    axes = tuple(replace(whole.axes[number], is_open=False) for number in grid.irregular)
    if min(map(whole.stretch, axes)) > NEGLIGIBLE:
        columns = [0, 1, 2] if whole.sphere else grid.irregular
        return Metric(whole.radius, axes, whole.sphere), [grid.embedded[column] for column in columns]

    # An infinite entry has flattened the cells, so measure them in their own coordinates.
    metric = Metric(1.0, tuple(replace(axis, radius=1.0) for axis in axes), sphere=1.0 if whole.sphere else 0.0)
    return metric, metric.embed([grid.coordinates[number] for number in grid.irregular])


def _on_surface(surface: np.ndarray, sites: np.ndarray, space: Space, linear: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's index and fraction by dimension, on a curvilinear grid or a mesh."""
    points = surface.reshape(-1, surface.shape[-1])
    shape = surface.shape[:-1]
    fraction = np.zeros((len(shape), len(sites)))
    if len(shape) == 1:
        index, outside = _on_mesh(points, sites, np.array(space.periods))
    else:
        order = lattice_order(shape, [1, 1])
        distance, found = nearest(space, points.take(order, axis=0).T, sites)
        index = np.array(np.unravel_index(order[found], shape))
        outside = distance > _cell_sizes(surface, index)
        if linear:
            in_a_cell = _walk_to_cells(surface, _is_closed(surface), sites, index, fraction)
            outside &= ~in_a_cell
    fraction[:, outside] = np.nan
    return index, fraction


def _on_faces(
    axis: int, cube: np.ndarray, sites: np.ndarray, space: Space, linear: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's index and fraction by dimension, on a cubed sphere whose faces lie along `axis`.

    A site lies on the face of its nearest point. In the seam between two faces it takes that point's value.
    """
    found, outside = _on_mesh(cube.reshape(-1, cube.shape[-1]), sites, np.array(space.periods))
    index = np.array(np.unravel_index(found[0], cube.shape[:-1]))
    fraction = np.zeros((3, len(sites)))
    if linear:
        across_face = np.delete(range(3), axis)
        for face, surface in enumerate(np.moveaxis(cube, axis, 0)):
            rows = np.flatnonzero(index[axis] == face)
            own = np.ix_(across_face, rows)
            cells = np.ascontiguousarray(index[own])
            between = np.ascontiguousarray(fraction[own])
            _walk_to_cells(
                np.ascontiguousarray(surface), closed=False, sites=sites[rows], index=cells, fraction=between
            )
            index[own] = cells
            fraction[own] = between
    fraction[:, outside] = np.nan
    return index, fraction


def _is_closed(surface: np.ndarray) -> bool:
    """True if the last column lies beside the first, as on a global grid, so that there are cells between them."""
    if surface.shape[1] <= 3:
        return False
    seam = np.linalg.norm(surface[:, 0] - surface[:, -1], axis=1)
    step = np.linalg.norm(surface[:, 0] - surface[:, 1], axis=1)
    is_one_step = (seam > 0.5 * step) & (seam < 1.5 * step)
    return bool(is_one_step.mean() > 0.5)


def _on_mesh(points: np.ndarray, sites: np.ndarray, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each site's nearest point, and whether that is more than a cell away.

    A cell is never taken as smaller than the typical one, since points crowd along the rings near a pole.
    """
    placed = np.flatnonzero(np.isfinite(points.sum(axis=1)))
    is_periodic = np.isfinite(periods)
    wrapped = np.where(is_periodic, periods, 0) if is_periodic.any() else None
    tree = cKDTree(points[placed], balanced_tree=False, compact_nodes=False, boxsize=wrapped)
    distance, found = tree.query(sites)

    def cell_sizes(positions: np.ndarray) -> np.ndarray:
        sizes, _ = tree.query(positions, k=[min(_NEIGHBOURS + 1, tree.n)])
        return np.asarray(sizes[:, 0])

    some = tree.data[:: tree.n // 1000 + 1]
    outside = distance > np.median(cell_sizes(some))
    outside[outside] = distance[outside] > cell_sizes(tree.data[found[outside]])
    return placed[found][None], outside


@kernel
def _cell_sizes(surface: np.ndarray, index: np.ndarray) -> np.ndarray:
    """Return the longer side of the cell at each given point.

    A side is the shorter of the point's two steps along a dimension, since a step across a seam is long.
    """
    sizes = np.zeros(index.shape[1])
    for row in range(len(sizes)):
        j = index[0, row]
        i = index[1, row]
        for down in range(2):
            side = math.inf
            for step in (-1, 1):
                y = j + step * down
                x = i + step * (1 - down)
                if 0 <= y < surface.shape[0] and 0 <= x < surface.shape[1]:
                    squared = 0.0
                    for axis in range(surface.shape[2]):
                        squared += (surface[y, x, axis] - surface[j, i, axis]) ** 2
                    if 0 < squared < side:
                        side = squared
            if side < math.inf:
                sizes[row] = max(sizes[row], math.sqrt(side))
    return sizes


@helper
def _projected(surface: np.ndarray, j: int, i: int, site: np.ndarray) -> complex:
    """Project a point on the plane whose origin is the site, as a complex number.

    On a sphere, great circles project to straight lines.
    """
    if len(site) == 2:
        return complex(surface[j, i, 0] - site[0], surface[j, i, 1] - site[1])
    x = site[0]
    y = site[1]
    z = site[2]
    px = surface[j, i, 0]
    py = surface[j, i, 1]
    pz = surface[j, i, 2]
    ring = math.hypot(x, y)
    along = x * px + y * py + z * pz
    north = (ring * pz - z * (x * px + y * py) / ring) / math.hypot(ring, z)
    east = (x * py - y * px) / ring
    scale = 1 / along if along > 0 else math.nan  # the far side of the sphere has no projection
    return complex(east, north) * scale


@helper
def _unmap(surface: np.ndarray, j: int, i: int, site: np.ndarray) -> tuple[float, float]:
    """Return the bilinear coordinates of a site in one cell, by Newton's method, or NaN if there are none."""
    corner = _projected(surface, j, i, site)
    beside = (i + 1) % surface.shape[1]
    down = _projected(surface, j + 1, i, site) - corner
    across = _projected(surface, j, beside, site) - corner
    twist = _projected(surface, j + 1, beside, site) - corner - down - across

    s = 0.5
    t = 0.5
    for _ in range(20):
        miss = corner + s * down + t * across + s * t * twist
        by_s = down + t * twist
        by_t = across + s * twist
        area = (by_s.conjugate() * by_t).imag
        ds = (miss.conjugate() * by_t).imag / area
        dt = (by_s.conjugate() * miss).imag / area
        s -= ds
        t -= dt
        if abs(ds) + abs(dt) < 1e-10:
            return s, t
    return math.nan, math.nan


@kernel
def _walk_to_cells(
    surface: np.ndarray, closed: bool, sites: np.ndarray, index: np.ndarray, fraction: np.ndarray
) -> np.ndarray:
    """Move `index` from the nearest point to the cell that holds each site, and fill in `fraction`.

    Return which sites lie in a cell.
    """
    found = np.zeros(len(sites), np.bool_)
    rows = surface.shape[0] - 1
    columns = surface.shape[1] if closed else surface.shape[1] - 1
    if rows == 0 or columns == 0:
        return found

    for row in range(len(sites)):
        for start in range(4):  # from each cell that touches the nearest point
            j = index[0, row] - start // 2
            i = index[1, row] - start % 2
            for _ in range(8):
                if closed:
                    i %= columns
                if found[row] or not (0 <= j < rows and 0 <= i < columns):
                    break
                s, t = _unmap(surface, j, i, sites[row])
                if abs(s - 0.5) <= 0.5 + 1e-9 and abs(t - 0.5) <= 0.5 + 1e-9:
                    found[row] = True
                    index[0, row] = j
                    index[1, row] = i
                    fraction[0, row] = _snapped(s)
                    fraction[1, row] = _snapped(t)
                j += _step_towards(s)
                i += _step_towards(t)
    return found


@helper
def _snapped(fraction: float) -> float:
    """Put a fraction that is within rounding of a cell's edge on that edge."""
    if fraction < 1e-9:
        return 0.0
    if fraction > 1 - 1e-9:
        return 1.0
    return fraction


@helper
def _step_towards(fraction: float) -> int:
    """Return the step to the neighbouring cell that lies towards a bilinear coordinate, or 0 if it is in this one."""
    if fraction > 1:
        return 1
    if fraction < 0:
        return -1
    return 0
