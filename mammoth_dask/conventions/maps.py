"""Compute latitudes and longitudes for a map on which distances cannot be measured, so that the sphere serves."""

import numpy as np
import xarray as xr

from .angles import Clue
from .place import Angle, OnMap
from .plane import projected
from .projection import Projection, is_scan_angle

_MOST_STRETCH = 1.25
"""Distances are measured on a map that nowhere makes them over this many times too long or too short."""
_SAMPLES = 17
"""The points along each axis at which the stretch is measured."""


def from_map(ds: xr.Dataset, projection: Projection, always: bool) -> tuple[list[Angle], list[Angle]]:
    """Return latitudes and longitudes for each pair of the map's axes, or none if the map keeps distances.

    With `always`, such a map has them too.
    """
    grids = _grids(ds)
    if not grids:
        return [], []
    y, x = next(iter(grids.values()))
    unit = _unit(projection, x)

    try:
        sample = projection.inverse(*_broadcast(_thinned(y), _thinned(x)), unit)
        if not (always or is_scan_angle(unit) or _is_stretched(projection, *sample)):
            return [], []
    except ValueError:  # Rows that give x and y need no mapping, and projecting any other raises this again.
        return [], []

    is_cylinder = y.ndim == x.ndim == 1 and y.dims != x.dims and _is_cylinder(*sample)
    main_y, main_x = next(iter(grids))
    latitudes = {}
    longitudes = {}
    for (y_name, x_name), (y, x) in grids.items():
        on_map = OnMap(projection, unit, y_columns=("y", y_name), x_columns=("x", x_name))
        y_suffix = "" if y_name == main_y else f"_{y_name}"
        x_suffix = "" if x_name == main_x else f"_{x_name}"
        if is_cylinder:
            north = xr.Variable(y.dims, on_map.positions(y.values, np.full(y.shape, x.values[0]))[0])
            east = xr.Variable(x.dims, on_map.positions(np.full(x.shape, y.values[y.size // 2]), x.values)[1])
        else:
            dims = tuple({**y.sizes, **x.sizes})
            north, east = (xr.Variable(dims, each) for each in on_map.positions(*_broadcast(y, x)))
            y_suffix = x_suffix = y_suffix + x_suffix
        latitudes[y_suffix] = _angle("latitude", y_suffix, north, on_map)
        longitudes[x_suffix] = _angle("longitude", x_suffix, east, on_map)
    return list(latitudes.values()), list(longitudes.values())


def _grids(ds: xr.Dataset) -> dict[tuple[str, str], tuple[xr.Variable, xr.Variable]]:
    """Return each pair of a y and an x, by their names. Staggered variables have pairs of their own."""
    grids = {}
    for dims in dict.fromkeys([tuple(ds.dims), *(values.dims for values in ds.variables.values())]):
        y = projected(ds, "y", dims)
        x = projected(ds, "x", dims)
        if y and x and y[1].size and x[1].size:
            grids[y[0], x[0]] = y[1], x[1]
    return grids


def _unit(projection: Projection, x: xr.Variable) -> str | None:
    """Return the unit of a map's axes. A satellite's image is not under a metre wide, so such axes are radians."""
    unit: str | None = x.attrs.get("units")
    if not unit and projection.attrs.get("grid_mapping_name") == "geostationary" and (abs(x.values) < 1).all():
        return "rad"
    return unit


def _thinned(axis: xr.Variable) -> xr.Variable:
    picks = {dim: np.linspace(0, size - 1, min(size, _SAMPLES)).astype(int) for dim, size in axis.sizes.items()}
    return axis.isel(picks)


def _broadcast(y: xr.Variable, x: xr.Variable) -> tuple[np.ndarray, np.ndarray]:
    sizes = {**y.sizes, **x.sizes}
    return y.set_dims(sizes).values, x.set_dims(sizes).values


def _is_stretched(projection: Projection, latitude: np.ndarray, longitude: np.ndarray) -> bool:
    is_on_earth = np.isfinite(latitude)
    if not is_on_earth.any():
        return False
    scales = projection.scales(latitude[is_on_earth], longitude[is_on_earth])
    scales = scales[np.isfinite(scales)]
    return bool(((scales > _MOST_STRETCH) | (scales < 1 / _MOST_STRETCH)).any())


def _is_cylinder(latitude: np.ndarray, longitude: np.ndarray) -> bool:
    """Return whether latitude depends only on the row and longitude only on the column, as on Mercator's map."""
    return bool(np.ptp(latitude, axis=1).max() < 1e-9 and np.ptp(longitude, axis=0).max() < 1e-9)


def _angle(kind: str, suffix: str, values: xr.Variable, on_map: OnMap) -> Angle:
    return Angle(
        name=kind + suffix,
        values=values,
        unit="degrees",
        clue=Clue.DECLARED,
        rotated=False,
        stem="*" + suffix,
        computed=f"from the map {on_map.projection.name}, which does not keep distances",
        on_map=on_map,
    )
