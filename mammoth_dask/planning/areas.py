"""The area of each cell of a grid, by which a footprint weighs its points. Only their ratios matter."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np
import xarray as xr
from scipy.spatial import ConvexHull, Delaunay, QhullError, cKDTree

from ..conventions.angles import unit_vectors, without_fills
from ..conventions.dimensions import link
from ..grids.axes import Spatial
from ..grids.layout import Layout

_MODELS_AREAS = ("areaCell", "cell_area")
"""The names that MPAS and ICON give the areas of their cells."""
_WIDEST_CIRCLE = 1.5
"""A triangle spans a gap in a mesh if its circle's radius is this many times the way to a corner's sixth neighbour."""


def areas_of(
    layout: Layout,
    sampled: Sequence[str],
    axes: Sequence[int],
    dims: Sequence[str],
    positions: np.ndarray,
    is_sphere: bool,
) -> np.ndarray:
    """Return the areas along the horizontal `dims`: those that the state declares, or else those of its geometry.

    `axes` are the numbers of the horizontal axes, and `positions` has the dimensions `dims` and then those of space.
    """
    declared = _declared(layout.ds, sampled, dims)
    if declared is not None:
        return declared

    grid = layout.grid
    spatial = [layout.frame.axes[number] for number in axes]
    if not grid.irregular:
        widths = []
        for place, (number, axis) in enumerate(zip(axes, spatial)):
            is_latitude = is_sphere and place == 0
            period = 360.0 if is_sphere and place == 1 else axis.period
            points = grid.coordinates[number].ravel()[: layout.ds.sizes[axis.span[0]]]
            widths.append(xr.Variable(axis.span, _widths(layout.ds, axis, points, period, is_latitude)))
        return reduce(xr.Variable.__mul__, widths).transpose(*dims).values

    areas = _of_polygons(layout.ds, spatial, dims, is_sphere)
    if areas is None and grid.unstructured:
        areas = _of_mesh(positions)
    if areas is None:
        faces = None if grid.faces is None else dims.index(layout.dims[grid.faces])
        areas = _of_lattice(positions, [axis for axis in range(len(dims)) if axis != faces])
    return _filled(areas, positions)


def _declared(ds: xr.Dataset, sampled: Sequence[str], dims: Sequence[str]) -> np.ndarray | None:
    names = []
    for name in sampled:
        names += re.findall(r"area:\s*(\S+)", link(ds.variables[name], "cell_measures") or "")
    names += [name for name, values in ds.variables.items() if values.attrs.get("standard_name") == "cell_area"]

    for name in [*names, *_MODELS_AREAS]:
        values = ds.variables.get(name)
        if values is None or not set(dims) <= set(values.dims):
            continue
        values = values.isel({dim: 0 for dim in values.dims if dim not in dims}).transpose(*dims)
        areas = np.nan_to_num(without_fills(values.values))
        if (areas < 0).any() or not areas.any():
            raise ValueError(f"{name!r} holds the cells' areas, but they are not positive: correct it, or drop it")
        return areas
    return None


def _bounds(ds: xr.Dataset, axis: Spatial) -> xr.Variable | None:
    """Return the CF bounds of an axis, with its corners last. Those of an angle are in degrees."""
    bounds = ds.variables.get(link(axis.values, "bounds"))
    if bounds is None or not set(axis.span) < set(bounds.dims):
        return None
    corners = [dim for dim in bounds.dims if dim not in axis.values.dims][-1:]
    bounds = bounds.isel({dim: 0 for dim in bounds.dims if dim not in (*axis.span, *corners)})
    bounds = bounds.transpose(*axis.span, ...).astype(float)
    is_radians = axis.angle and str(axis.angle.unit).startswith("rad")
    return bounds * (180 / np.pi) if is_radians else bounds


def _widths(ds: xr.Dataset, axis: Spatial, points: np.ndarray, period: float, is_latitude: bool) -> np.ndarray:
    """Return the cells' widths along a straight axis. Along a latitude, those are differences of its sine."""
    bounds = _bounds(ds, axis)
    if bounds is not None and bounds.shape == (len(points), 2):
        low, high = bounds.values.T
    else:
        low, high = _midway(points, period)
    if is_latitude:
        low = np.sin(np.radians(np.clip(low, -90, 90)))
        high = np.sin(np.radians(np.clip(high, -90, 90)))
    widths = abs(high - low)
    if bounds is not None and period < np.inf:  # a cell on the seam has its bounds on either side
        widths = np.where((widths > period / 2) & (widths < period), period - widths, widths)
    return np.nan_to_num(widths)


def _midway(points: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the edges of cells that meet midway between the points. Points at one place share their cell."""
    is_placed = np.isfinite(points)
    values = points[is_placed] % period if period < np.inf else points[is_placed]
    ordered, places, repeats = np.unique(values, return_inverse=True, return_counts=True)

    after = np.diff(ordered, append=np.nan)
    if period < np.inf and len(ordered) > 1:
        after[-1] = ordered[0] + period - ordered[-1]
        widest = after.argmax()
        if after[widest] > 1.5 * np.partition(after, -2)[-2]:  # the grid is regional
            after[widest] = np.nan
    before = np.roll(after, 1)
    # An outermost cell reaches as far outwards as inwards.
    below = np.nan_to_num(np.where(np.isnan(before), after, before), nan=1.0) / (2 * repeats)
    above = np.nan_to_num(np.where(np.isnan(after), before, after), nan=1.0) / (2 * repeats)

    low, high = np.full((2, len(points)), np.nan)
    low[is_placed] = values - below[places]
    high[is_placed] = values + above[places]
    return low, high


def _spanned(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the area of the parallelogram between two vectors, in two dimensions or in three."""
    if one.shape[-1] == 2:
        return np.asarray(abs(one[..., 0] * other[..., 1] - one[..., 1] * other[..., 0]))
    return np.asarray(np.linalg.norm(np.cross(one, other), axis=-1))


def _of_polygons(ds: xr.Dataset, axes: Sequence[Spatial], dims: Sequence[str], is_sphere: bool) -> np.ndarray | None:
    """Return the areas of convex cells whose corners are declared."""
    bounds = [_bounds(ds, axis) for axis in axes]
    corners = [each.transpose(*dims, ...).values for each in bounds if each is not None and each.shape[-1] > 2]
    if len(corners) != 2:
        return None
    corners = list(map(without_fills, corners))
    vectors = np.moveaxis(unit_vectors(*corners), 0, -1) if is_sphere else np.stack(corners, axis=-1)
    spokes = vectors[..., 1:, :] - vectors[..., :1, :]
    return np.asarray(np.nansum(_spanned(spokes[..., :-1, :], spokes[..., 1:, :]), axis=-1))


def _of_lattice(positions: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Return the areas of a curvilinear grid's cells, from the steps between its points."""
    steps = [np.gradient(positions, axis=axis) for axis in axes if positions.shape[axis] > 1]
    if len(steps) == 2:
        return _spanned(*steps)
    return np.linalg.norm(steps[0], axis=-1) if steps else np.ones(positions.shape[:-1])


def _triangles(points: np.ndarray) -> np.ndarray:
    """Return the corners of the Delaunay triangles, in the plane or on the sphere."""
    if points.shape[1] == 2:
        return np.asarray(Delaunay(points).simplices)
    hull = ConvexHull(points)
    faces_outwards = hull.equations[:, -1] < 0  # the others close the underside of a regional mesh
    return np.asarray(hull.simplices[faces_outwards])


def _of_mesh(positions: np.ndarray) -> np.ndarray:
    """Return the areas of a mesh's Voronoi cells. Those at its rim have no end, and are NaN."""
    areas = np.full(len(positions), np.nan)
    placed = np.flatnonzero(np.isfinite(positions).all(axis=1))
    points = positions[placed]
    try:
        triangles = _triangles(points)
    except (QhullError, ValueError):  # the points are too few, or lie on a line
        return areas

    corners = points[triangles]
    sides = np.roll(corners, -1, axis=1) - corners
    squares = (sides**2).sum(axis=-1)
    spacing = cKDTree(points).query(points, k=[min(7, len(points))])[0][:, 0]
    spacing = np.maximum(spacing, np.median(spacing))  # points crowd along the rings near a pole
    doubled = _spanned(sides[:, 0], sides[:, 1])
    # The radius of a triangle's circle is the product of its sides over four times its area.
    is_proper = np.sqrt(squares.prod(axis=1)) < 2 * doubled * _WIDEST_CIRCLE * spacing[triangles].min(axis=1)
    triangles = triangles[is_proper]
    squares = squares[is_proper]

    # Each side gives both its ends |side|² cot(opposite angle) / 8 (Meyer, Desbrun, Schröder and Barr 2003).
    cotangents = (squares.sum(axis=1, keepdims=True) - 2 * squares) / (2 * doubled[is_proper, None])
    shares = squares * cotangents / 8
    ends = np.stack([triangles, np.roll(triangles, -1, axis=1)], axis=-1).reshape(-1, 2)
    sums = np.bincount(ends.ravel(), np.repeat(shares.ravel(), 2), len(points))

    edges, uses = np.unique(np.sort(ends, axis=1), axis=0, return_counts=True)
    sums[edges[uses == 1].ravel()] = np.nan
    areas[placed] = sums
    return areas


def _filled(areas: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Give each point that has no area that of the nearest point that has one."""
    is_placed = np.isfinite(positions).all(axis=-1)
    is_known = is_placed & (areas > 0)
    if not is_known.any():
        return np.ones(areas.shape)
    is_lacking = is_placed & ~is_known
    if is_lacking.any():
        _, nearest = cKDTree(positions[is_known]).query(positions[is_lacking])
        areas[is_lacking] = areas[is_known][nearest]
    return areas
