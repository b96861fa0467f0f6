"""Read the cells of a grid for `radius="cell"`: from their CF bounds, or else as what lies nearest to each point."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ..conventions.angles import in_degrees, without_fills
from ..conventions.dimensions import link
from ..geometry.edges import Edges
from ..geometry.grid import Grid
from ..geometry.irregular import locate_irregular
from ..geometry.polygons import Polygons
from ..units import convert
from .axes import Spatial
from .layers import Layer
from .layout import Layout


class Cells(NamedTuple):
    """The cells of one grid. Irregular axes without polygons take the nearest point."""

    edges: dict[int, Edges]
    """Those of each straight axis, by its number."""
    polygons: Polygons | None

    def holding(self, grid: Grid, coordinates: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's index along each dimension, and whether any cell holds it."""
        index = np.zeros((len(grid.shape), len(coordinates[0])), np.int32)
        for number, (axis, span) in enumerate(zip(grid.metric.axes, grid.spans)):
            if axis.layer:
                index[span[0]] = coordinates[number]
            elif number in self.edges:
                index[span[0]] = self.edges[number].holding(coordinates[number])

        if self.polygons:
            span = grid.spans[grid.irregular[0]]
            points = self.polygons.holding(*(coordinates[number] for number in grid.irregular))
            along = np.unravel_index(np.maximum(points, 0), [grid.shape[dim] for dim in span])
            index[list(span)] = np.where(points < 0, -1, along)
        elif grid.irregular:
            settled = index, index, np.zeros(index.shape)
            for dim, (nearest, _, fraction) in locate_irregular(grid, coordinates, settled, linear=False).items():
                index[dim] = np.where(np.isnan(fraction), -1, nearest)

        is_held = index.min(axis=0) >= 0
        return np.maximum(index, 0, out=index), is_held


def cells_of(layout: Layout) -> Cells:
    grid = layout.grid
    edges = {}
    for number, axis in enumerate(layout.frame.axes):
        if number in grid.irregular:
            continue
        centres = grid.coordinates[number].ravel()
        if len(centres) != layout.ds.sizes[axis.span[0]]:
            raise ValueError(f"{axis.name!r} changes from layer to layer, so radius='cell' needs one layer at a time")
        edges[number] = _edges(axis, centres, _bounds(layout.ds, axis))
    return Cells(edges, _polygons(layout) if grid.irregular else None)


def _edges(axis: Spatial, centres: np.ndarray, bounds: xr.Variable | None) -> Edges:
    period = 360.0 if axis.kind == "longitude" else axis.period
    if bounds is not None:
        return Edges.of_bounds(centres, _pairs(bounds, axis.name), period, axis.name)

    edges = Edges.around(centres, period, axis.name)
    if axis.kind == "latitude":  # a Gaussian grid ends between a half and a whole spacing from each pole
        halves = (edges.high - edges.low) / 2
        if edges.low[0] - 0.9 * halves[0] < -90:
            edges.low[0] = -90
        if edges.high[-1] + 0.9 * halves[-1] > 90:
            edges.high[-1] = 90
    return edges


def layer_edges(ds: xr.Dataset, layer: Layer) -> Edges | None:
    """Return the cells of a layer with numeric labels. Times and text have their own rules, as a lone label has."""
    if layer.clock or layer.labels.dtype.kind not in "iuf":
        return None
    labels = layer.labels.values.astype(float)
    bounds = _declared(ds, layer.name, layer.labels)
    if bounds is not None:
        return Edges.of_bounds(labels, _pairs(bounds, layer.name), math.inf, layer.name)
    return Edges.around(labels, math.inf, layer.name) if len(np.unique(labels)) > 1 else None


def _pairs(bounds: xr.Variable, name: str) -> np.ndarray:
    if bounds.shape[-1] != 2:
        raise ValueError(f"the bounds of {name!r} must give two edges for each point, not {bounds.shape[-1]}")
    return bounds.values.reshape(-1, 2)


def _declared(ds: xr.Dataset, name: str, values: xr.Variable) -> xr.Variable | None:
    """Return a coordinate's bounds in its own unit, with the corners last, or None if the dataset has none."""
    bounds = ds.variables.get(link(values, "bounds"))
    if bounds is None:
        return None
    corners = [dim for dim in bounds.dims if dim not in values.dims]
    if len(corners) != 1 or bounds.ndim != values.ndim + 1:
        raise ValueError(
            f"the bounds of {name!r} have the dimensions {bounds.dims}, but need those of {name!r}, {values.dims}, "
            f"and one for the corners: correct them, or drop them"
        )
    bounds = bounds.transpose(*values.dims, *corners)
    numbers = without_fills(bounds.values)
    unit = values.attrs.get("units")
    if bounds.attrs.get("units", unit) != unit and not str(unit).startswith("deg"):
        numbers = convert(numbers, bounds.attrs["units"], unit, what=f"the bounds of {name!r}")
    return xr.Variable(bounds.dims, numbers)


def _bounds(ds: xr.Dataset, axis: Spatial) -> xr.Variable | None:
    """Return an axis's bounds, in degrees on the sphere."""
    bounds = _declared(ds, axis.name, axis.values)
    if bounds is None or not axis.angle:
        return bounds
    return bounds.copy(data=in_degrees(bounds.values, axis.angle.unit, f"the bounds of {axis.name!r}"))


def _polygons(layout: Layout) -> Polygons | None:
    """Return the cells of a curvilinear grid or a mesh, if both of its coordinates give their corners."""
    grid = layout.grid
    axes = [layout.frame.axes[number] for number in grid.irregular]
    span = [layout.dims[dim] for dim in grid.spans[grid.irregular[0]]]
    corners = []
    for axis in axes:
        bounds = _bounds(layout.ds, axis)
        if bounds is None:
            return None
        bounds = bounds.squeeze([dim for dim in bounds.dims[:-1] if dim not in span and bounds.sizes[dim] == 1])
        if set(bounds.dims[:-1]) != set(span) or axis.period < math.inf:
            raise ValueError(
                f"radius='cell' needs the bounds of {axis.name!r} to lie along {span} alone, with no period: select "
                f"one time, or drop the bounds to take the nearest point"
            )
        corners.append(bounds.transpose(*span, ...).values.reshape(-1, bounds.shape[-1]))

    y, x = corners
    if y.shape[1] == x.shape[1] == 2:  # the two edges of a box along each axis
        y = y[:, [0, 0, 1, 1]]
        x = x[:, [0, 1, 1, 0]]
    polygons = Polygons.of(y, x, is_spherical=bool(layout.frame.sphere))
    return polygons if len(polygons.points) else None
