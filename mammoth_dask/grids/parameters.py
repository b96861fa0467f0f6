"""Tell parameters from fields where no radius says what the grid is, as between a forecast and its files."""

from collections.abc import Hashable, Iterable

import xarray as xr

from ..conventions.dimensions import is_time_dim, twins
from ..conventions.meaning import Meaning
from ..observations.roles import is_horizontal


def parameters_among(names: Iterable[Hashable], ds: xr.Dataset, fields: xr.Dataset, member: str) -> list[Hashable]:
    """List those of these variables of `ds` that are numbers with members, and have no position beside `fields`."""
    numeric = []
    for name in names:
        values = ds.variables[name]
        if member in values.dims and name not in ds.indexes and values.dtype.kind in "biuf":
            numeric.append(name)
    if not numeric:
        return []
    placed = _horizontal_dims(ds, fields, member)
    return [name for name in numeric if placed.isdisjoint(ds.variables[name].dims)]


def _horizontal_dims(ds: xr.Dataset, fields: xr.Dataset, member: str) -> set[Hashable]:
    """Return the dimensions of any positions or, beside those, of the largest field."""
    dims: set[Hashable] = {dim for dim in ds.dims if str(dim).casefold() in ("x", "y")}
    for name, values in ds.variables.items():
        if is_horizontal(name, values.attrs):
            dims.update(dim for dim, size in values.sizes.items() if size > 1)
    dims.discard(member)

    for own in _of_largest(fields, member, placed=dims):
        if own in ds.dims:
            dims.update(dim for dim in ds.dims if dim == own or twins(ds, own, str(dim)))
    return dims


def _of_largest(fields: xr.Dataset, member: str, placed: set[Hashable]) -> list[str]:
    """Return the largest field's dimensions, less its levels and times. Those known to be `placed` go first."""
    ensembles = [values for values in fields.data_vars.variables.values() if member in values.dims]
    if not ensembles:
        return []
    largest = max(ensembles, key=lambda values: (not placed.isdisjoint(values.dims), values.size))
    dims = [str(dim) for dim, size in largest.sizes.items() if size > 1 and dim != member]
    meaning = Meaning(fields, member, lambda dim: False)
    return [dim for dim in dims if not (meaning.is_vertical(dim) or is_time_dim(fields, dim))] or dims
