"""Find the x and y coordinates of a flat grid."""

import re
from collections.abc import Hashable, Sequence

import xarray as xr

from .dimensions import named, staggered

_OTHER_NAMES = {"x": r"easting|xc|x_?coord\w*", "y": r"northing|yc|y_?coord\w*"}


def cartesian(ds: xr.Dataset, letter: str, dims: Sequence[Hashable]) -> tuple[str, xr.Variable] | None:
    """Return the name and the values of the "x" or "y" of a variable with these dimensions, or None.

    That is a coordinate of this name, the indices of a bare dimension, or a staggered dimension such as `x_u`.
    """
    names = [str(name) for name in (*ds.coords, *ds.dims) if str(name).casefold() == letter]
    for name in names:
        values = named(ds, name)
        if values.ndim and set(values.dims) <= set(dims):
            return name, values
    for dim in map(str, dims) if names else ():
        if re.fullmatch(rf"{letter}(_\w+|[uvhfgc])", dim, re.I):
            twin = ds.variables[dim] if dim in ds.variables else staggered(ds, named(ds, names[0]), dims)
            if twin.dims == (dim,):
                return dim, twin
    return None


def projected(ds: xr.Dataset, letter: str, dims: Sequence[Hashable]) -> tuple[str, xr.Variable] | None:
    """Return the name and the values of the "x" or "y" of a map projection, or None.

    Unlike in `cartesian`, it may have any name, but it must have values.
    """
    fitting = {str(k): each for k, each in ds.variables.items() if each.ndim and set(each.dims) <= set(dims)}
    for name, values in fitting.items():
        if values.attrs.get("standard_name") == f"projection_{letter}_coordinate":
            return name, values
    if any(str(name).casefold() == letter for name in ds.variables) and (found := cartesian(ds, letter, dims)):
        return found
    for name, values in fitting.items():
        if values.attrs.get("axis") == letter.upper() or re.fullmatch(_OTHER_NAMES[letter], name, re.I):
            return name, values
    return None
