"""Find which way a grid's x axis points on the Earth, for turning winds between the grid and east and north."""

import re

import numpy as np
import xarray as xr

from .dimensions import is_face_name
from .meaning import Meaning
from .meshes import unit_vectors
from .plane import projected
from .projection import projection_of

_X = r"n?_?(x|i|lon)\w*|\w+_[xi]|west_east\w*|s?rlon\w*|grid_x\w*|col(umn)?s?"


def heading_of(meaning: Meaning, name: str) -> xr.Variable | None:
    """Return two 3-D vectors for each point of a variable: its position, and the direction of the grid's x there.

    Return None if x points east everywhere.
    """
    ds = meaning.ds
    values = meaning.ds.variables[name]
    place = meaning.sphere.place(name, values.dims)
    projection = projection_of(ds, values)
    if place and not place.latitude.rotated:
        if place.is_separable:
            return None
        north, east = (each.degrees for each in place[:2])
        return _along_x(ds, north, east, [dim for dim in meaning.spans(place) if not is_face_name(dim)][-2:], None)
    found = [projected(ds, letter, values.dims) for letter in "yx"]
    axes = [each.degrees for each in place[:2]] if place else [each[1] for each in found if each]
    if not projection or len(axes) < 2 or axes[1].ndim > 1:
        raise ValueError(f"winds= needs to know which way the grid of {name!r} lies: give ds latitudes and longitudes")
    sizes = {**axes[0].sizes, **axes[1].sizes}
    y, x = (each.set_dims(sizes).values for each in axes)
    angles = projection.inverse(y, x, axes[1].attrs.get("units"))
    north, east = (xr.Variable(tuple(sizes), each) for each in angles)
    return _along_x(ds, north, east, [str(dim) for dim in sizes], axes[1])


def _along_x(
    ds: xr.Dataset, north: xr.Variable, east: xr.Variable, dims: list[str], x: xr.Variable | None
) -> xr.Variable:
    """Compute the result of `heading_of` from the differences between neighbouring positions along x."""
    if len(dims) < 2 or min(north.sizes[dim] for dim in dims) < 2:
        raise ValueError(f"winds= needs a grid with rows and columns, but the positions lie along {north.dims}")
    labels = {dim: ds.variables.get(dim, xr.Variable((), 0)) for dim in dims}
    named = [dim for dim in dims if labels[dim].attrs.get("axis") == "X" or re.fullmatch(_X, dim, re.I)]
    along = str(x.dims[0]) if x is not None else (named or dims)[-1]
    vectors = unit_vectors(north.values, east.transpose(*north.dims).values)
    steps = {
        dim: np.gradient(vectors, axis=1 + north.dims.index(dim), edge_order=2 if north.sizes[dim] > 2 else 1)
        for dim in dims
    }
    heading = np.stack([vectors, steps.pop(along)])
    x = labels[along] if x is None else x
    if x.ndim and x.dtype.kind in "iuf":
        is_reversed = np.median(np.diff(x.values.astype(float))) < 0
    else:  # In a mirrored grid one axis is reversed. Unless x then points west, that is taken to be y.
        is_mirrored = np.nanmean((np.cross(heading[1], steps.popitem()[1], axis=0) * vectors).sum(axis=0)) < 0
        is_reversed = is_mirrored and np.nanmean(np.cos(turn(heading))) < 0
    heading[1] *= -1 if is_reversed else 1
    return xr.Variable(("_part", "_component", *north.dims), heading)


def turn(heading: np.ndarray) -> np.ndarray:
    """Return the angle from east to the grid's x, anticlockwise and in radians, from the result of `heading_of`."""
    (x, y, z), (dx, dy, dz) = heading
    northward = ((x * x + y * y) * dz - z * (x * dx + y * dy)) / np.maximum(np.sqrt(x * x + y * y + z * z), 1e-300)
    return np.asarray(np.arctan2(northward, x * dy - y * dx))
