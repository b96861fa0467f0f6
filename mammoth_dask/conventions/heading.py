"""Find which way a grid's x axis points on the Earth, for turning winds between the grid and east and north."""

import re

import numpy as np
import xarray as xr

from .angles import unit_vectors
from .dimensions import is_face_name
from .meaning import Meaning
from .plane import projected
from .projection import projection_of

_X = r"n?_?(x|i|lon)\w*|\w+_[xi]|west_east\w*|s?rlon\w*|grid_x\w*|col(umn)?s?"


def heading_of(meaning: Meaning, name: str) -> xr.Variable | None:
    """Return two 3-D vectors for each point of a variable: its position, and the direction of the grid's x there.

    Return None if x points east everywhere.
    """
    ds = meaning.ds
    values = ds.variables[name]
    place = meaning.sphere.place(name, values.dims)
    if place and not place.latitude.rotated:
        if place.is_separable:
            return None
        dims = [dim for dim in meaning.spans(place) if not is_face_name(dim)][-2:]
        return _along_x(ds, place.latitude.degrees, place.longitude.degrees, dims, x=None)

    # The grid has only the axes of a map or of a rotated pole.
    if place:
        axes = [angle.degrees for angle in place.angles]
    else:
        found = (projected(ds, letter, values.dims) for letter in "yx")
        axes = [axis for _, axis in filter(None, found)]
    projection = projection_of(ds, values)
    if not projection or len(axes) < 2 or axes[1].ndim > 1:
        raise ValueError(f"winds= needs to know which way the grid of {name!r} lies: give ds latitudes and longitudes")

    y, x = axes
    sizes = {**y.sizes, **x.sizes}
    north, east = projection.inverse(y.set_dims(sizes).values, x.set_dims(sizes).values, x.attrs.get("units"))
    dims = [str(dim) for dim in sizes]
    return _along_x(ds, xr.Variable(dims, north), xr.Variable(dims, east), dims, x)


def _along_x(
    ds: xr.Dataset, north: xr.Variable, east: xr.Variable, dims: list[str], x: xr.Variable | None
) -> xr.Variable:
    """Compute the result of `heading_of` from the differences between neighbouring positions along x."""
    if len(dims) < 2 or min(north.sizes[dim] for dim in dims) < 2:
        raise ValueError(f"winds= needs a grid with rows and columns, but the positions lie along {north.dims}")
    along = _x_dim(ds, dims) if x is None else str(x.dims[0])
    across = next(dim for dim in dims if dim != along)
    vectors = unit_vectors(north.values, east.transpose(*north.dims).values)

    def steps(dim: str) -> np.ndarray:
        order = min(north.sizes[dim] - 1, 2)
        return np.asarray(np.gradient(vectors, axis=1 + north.dims.index(dim), edge_order=order))  # type: ignore[call-overload]

    heading = np.stack([vectors, steps(along)])
    labels = ds.variables.get(along) if x is None else x
    if labels is not None and labels.dtype.kind in "iuf":
        is_reversed = np.median(np.diff(labels.values.astype(float))) < 0
    else:  # In a mirrored grid one axis is reversed. Unless x then points west, that is taken to be y.
        upwards = (np.cross(heading[1], steps(across), axis=0) * vectors).sum(axis=0)
        is_reversed = np.nanmean(upwards) < 0 and np.nanmean(np.cos(turn(heading))) < 0

    if is_reversed:
        heading[1] *= -1
    return xr.Variable(("_part", "_component", *north.dims), heading)


def _x_dim(ds: xr.Dataset, dims: list[str]) -> str:
    """Return which of a grid's two dimensions is its x: the one that says so or is named so, or else the last."""
    for dim in reversed(dims):
        is_declared = dim in ds.variables and ds.variables[dim].attrs.get("axis") == "X"
        if is_declared or re.fullmatch(_X, dim, re.I):
            return dim
    return dims[-1]


def turn(heading: np.ndarray) -> np.ndarray:
    """Return the angle from east to the grid's x, anticlockwise and in radians, from the result of `heading_of`."""
    (x, y, z), (dx, dy, dz) = heading
    length = np.maximum(np.sqrt(x * x + y * y + z * z), 1e-300)
    northward = ((x * x + y * y) * dz - z * (x * dx + y * dy)) / length
    eastward = x * dy - y * dx
    return np.asarray(np.arctan2(northward, eastward))
