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
    if not names:
        return None
    for name in names:
        values = named(ds, name)
        if _fits(values, dims):
            return name, values

    for dim in map(str, dims):
        if re.fullmatch(rf"{letter}(_\w+|[uvhfgc])", dim, re.I):
            twin = ds.variables[dim] if dim in ds.variables else staggered(ds, named(ds, names[0]), dims)
            if twin.dims == (dim,):
                return dim, twin
    return None


def projected(ds: xr.Dataset, letter: str, dims: Sequence[Hashable]) -> tuple[str, xr.Variable] | None:
    """Return the name and the values of the "x" or "y" of a map projection, or None.

    Unlike in `cartesian`, it may have any name, but it must have values.
    """
    fitting = {str(name): values for name, values in ds.variables.items() if _fits(values, dims)}
    standard_names = (f"projection_{letter}_coordinate", f"projection_{letter}_angular_coordinate")
    for name, values in fitting.items():
        if values.attrs.get("standard_name") in standard_names:
            return name, values

    has_values = any(str(name).casefold() == letter for name in ds.variables)
    found = cartesian(ds, letter, dims) if has_values else None
    if found:
        return found

    for name, values in fitting.items():
        if values.attrs.get("axis") == letter.upper() or re.fullmatch(_OTHER_NAMES[letter], name, re.I):
            return name, values
    return None


def _fits(values: xr.Variable, dims: Sequence[Hashable]) -> bool:
    return values.ndim > 0 and set(values.dims) <= set(dims)
