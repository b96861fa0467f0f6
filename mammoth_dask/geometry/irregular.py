"""Locating observations on curvilinear and unstructured grids."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
from scipy.spatial import cKDTree

from .boxes import nearest
from .curve import lattice_order
from .grid import Grid, varying
from .jit import helper, kernel
from .metric import Metric, Space

_NEIGHBOURS = 8
"""On a mesh, a cell reaches to a point's eighth neighbour: on a lattice, that is the cell's diagonal."""

Bracket = tuple[np.ndarray, np.ndarray, np.ndarray]


def locate_irregular(
    grid: Grid, coordinates: Sequence[np.ndarray], settled: np.ndarray, linear: bool
) -> dict[int, Bracket]:
    """Brackets for the dimensions that the irregular axes share. `settled` has the indices along the layers."""
    axes, span = grid.irregular, grid.spans[grid.irregular[0]]
    metric = Metric(grid.metric.radius, tuple(grid.metric.axes[axis] for axis in axes), grid.metric.sphere)
    rows = [0, 1, 2] if metric.sphere else axes
    points = np.stack(np.broadcast_arrays(*(grid.embedded[row] for row in rows)), axis=-1)
    sites = np.stack(metric.embed([coordinates[axis] for axis in axes]), axis=-1)
    shape = tuple(grid.shape[dim] for dim in span)
    moving = [dim for dim in varying(points[..., 0]) if dim not in span]
    sheets = np.moveaxis(points, moving, range(len(moving))).reshape(-1, *shape, points.shape[-1])
    sheet_of = np.ravel_multi_index(settled[moving], [grid.shape[dim] for dim in moving]) if moving else None

    find = _on_sheet if grid.faces is None else partial(_on_faces, span.index(grid.faces))
    index, fraction = np.zeros((len(span), len(sites)), np.int32), np.zeros((len(span), len(sites)))
    for number, sheet in enumerate(sheets):
        own = slice(None) if sheet_of is None else np.flatnonzero(sheet_of == number)
        if len(sites[own]):
            index[:, own], fraction[:, own] = find(sheet, sites[own], metric.space, linear)
    return {
        dim: (lower, (lower + 1) % size, between) for dim, size, lower, between in zip(span, shape, index, fraction)
    }


def _on_sheet(sheet: np.ndarray, sites: np.ndarray, space: Space, linear: bool) -> tuple[np.ndarray, np.ndarray]:
    points, shape = sheet.reshape(-1, sheet.shape[-1]), sheet.shape[:-1]
    fraction = np.zeros((len(shape), len(sites)))
    if len(shape) == 1:
        index, outside = _on_mesh(points, sites, np.array(space.periods))
    else:
        order = lattice_order(shape, [1, 1])
        distance, found = nearest(space, points.take(order, axis=0).T, sites)
        index = np.array(np.unravel_index(order[found], shape))
        outside = distance > _cell_sizes(sheet, index)
        if linear:
            outside &= ~_walk_to_cells(sheet, _is_closed(sheet), sites, index, fraction)
    fraction[:, outside] = np.nan
    return index, fraction


def _on_faces(
    axis: int, cube: np.ndarray, sites: np.ndarray, space: Space, linear: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Each site lies on the face of its nearest point. In the seam between two faces it takes that point's value."""
    nearest, outside = _on_mesh(cube.reshape(-1, cube.shape[-1]), sites, np.array(space.periods))
    index, fraction = np.array(np.unravel_index(nearest[0], cube.shape[:-1])), np.zeros((3, len(sites)))
    for face, sheet in enumerate(np.moveaxis(cube, axis, 0) if linear else ()):
        own = np.ix_(np.delete(range(3), axis), rows := np.flatnonzero(index[axis] == face))
        cells, between = np.ascontiguousarray(index[own]), np.ascontiguousarray(fraction[own])
        _walk_to_cells(np.ascontiguousarray(sheet), False, sites[rows], cells, between)
        index[own], fraction[own] = cells, between
    fraction[:, outside] = np.nan
    return index, fraction


def _is_closed(sheet: np.ndarray) -> bool:
    """Whether the last column lies beside the first, as on a global grid, so that there are cells between them."""
    seam, step = (np.linalg.norm(sheet[:, 0] - sheet[:, other % sheet.shape[1]], axis=1) for other in (-1, 1))
    return sheet.shape[1] > 3 and bool(np.mean((seam > 0.5 * step) & (seam < 1.5 * step)) > 0.5)


def _on_mesh(points: np.ndarray, sites: np.ndarray, periods: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each site's nearest point, and whether that is more than a cell away.

    A cell is never taken as smaller than the typical one, since points crowd along the rings near a pole.
    """
    placed = np.flatnonzero(np.isfinite(points.sum(axis=1)))
    wrapped = np.where(np.isfinite(periods), periods, 0) if np.isfinite(periods).any() else None
    tree = cKDTree(points[placed], balanced_tree=False, compact_nodes=False, boxsize=wrapped)
    distance, found = tree.query(sites)
    neighbour = [min(_NEIGHBOURS + 1, tree.n)]
    outside = distance > np.median(tree.query(tree.data[:: tree.n // 1000 + 1], neighbour)[0])
    outside[outside] = distance[outside] > tree.query(tree.data[found[outside]], neighbour)[0][:, 0]
    return placed[found][None], outside


@kernel
def _cell_sizes(sheet: np.ndarray, index: np.ndarray) -> np.ndarray:
    """The longer side of the cell at each point. A side is the shorter of its two steps: a seam makes one long."""
    sizes = np.zeros(index.shape[1])
    for row in range(len(sizes)):
        j, i = index[0, row], index[1, row]
        for down in range(2):
            side = math.inf
            for step in (-1, 1):
                y, x = j + step * down, i + step * (1 - down)
                if 0 <= y < sheet.shape[0] and 0 <= x < sheet.shape[1]:
                    squared = 0.0
                    for axis in range(sheet.shape[2]):
                        squared += (sheet[y, x, axis] - sheet[j, i, axis]) ** 2
                    side = squared if 0 < squared < side else side
            if side < math.inf:
                sizes[row] = max(sizes[row], math.sqrt(side))
    return sizes


@helper
def _projected(sheet: np.ndarray, j: int, i: int, site: np.ndarray) -> complex:
    """A point on the plane whose origin is the site. On a sphere, great circles project to straight lines."""
    if len(site) == 2:
        return complex(sheet[j, i, 0] - site[0], sheet[j, i, 1] - site[1])
    x, y, z = site[0], site[1], site[2]
    px, py, pz = sheet[j, i, 0], sheet[j, i, 1], sheet[j, i, 2]
    ring, along = math.hypot(x, y), x * px + y * py + z * pz
    north = (ring * pz - z * (x * px + y * py) / ring) / math.hypot(ring, z)
    return complex((x * py - y * px) / ring, north) * (1 / along if along > 0 else math.nan)


@helper
def _unmap(sheet: np.ndarray, j: int, i: int, site: np.ndarray) -> tuple[float, float]:
    """The bilinear coordinates of a site in one cell, by Newton's method. NaN where there are none."""
    corner = _projected(sheet, j, i, site)
    beside = (i + 1) % sheet.shape[1]
    down, across = _projected(sheet, j + 1, i, site) - corner, _projected(sheet, j, beside, site) - corner
    twist = _projected(sheet, j + 1, beside, site) - corner - down - across
    s = t = 0.5
    for _ in range(20):
        miss, by_s, by_t = corner + s * down + t * across + s * t * twist, down + t * twist, across + s * twist
        area = (by_s.conjugate() * by_t).imag
        ds, dt = (miss.conjugate() * by_t).imag / area, (by_s.conjugate() * miss).imag / area
        s, t = s - ds, t - dt
        if abs(ds) + abs(dt) < 1e-10:
            return s, t
    return math.nan, math.nan


@kernel
def _walk_to_cells(
    sheet: np.ndarray, closed: bool, sites: np.ndarray, index: np.ndarray, fraction: np.ndarray
) -> np.ndarray:
    """Move `index` from the nearest point to the cell that holds each site. Say which sites have such a cell."""
    found = np.zeros(len(sites), np.bool_)
    rows, columns = sheet.shape[0] - 1, sheet.shape[1] - 1 + closed
    for row in range(len(sites) if rows and columns else 0):
        for start in range(4):  # from each cell that touches the nearest point
            j, i = index[0, row] - start // 2, index[1, row] - start % 2
            for _ in range(8):
                i = i % columns if closed else i
                if found[row] or not (0 <= j < rows and 0 <= i < columns):
                    break
                s, t = _unmap(sheet, j, i, sites[row])
                if abs(s - 0.5) <= 0.5 + 1e-9 and abs(t - 0.5) <= 0.5 + 1e-9:
                    found[row], index[0, row], index[1, row] = True, j, i
                    fraction[0, row], fraction[1, row] = _snapped(s), _snapped(t)
                j, i = j + (s > 1) - (s < 0), i + (t > 1) - (t < 0)
    return found


@helper
def _snapped(fraction: float) -> float:
    return 0.0 if fraction < 1e-9 else 1.0 if fraction > 1 - 1e-9 else fraction
