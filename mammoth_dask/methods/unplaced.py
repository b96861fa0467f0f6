"""Parameters, which are variables with members and no position, and states that hold nothing else."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..conventions.dimensions import is_time_dim, twins
from ..conventions.meaning import Meaning
from ..conventions.plane import cartesian, projected
from ..grids.grids import Grids
from ..grids.layout import Layout, placing
from ..grids.radius import HORIZONTAL, parse_radius
from ..observations.partitions import LazyTable
from ..observations.schema import angle_columns
from ..observations.table import Table

SHARE = "_share of the rows"
"""The dimension that stands in for a grid, and the column that deals the rows out along it."""
_ROWS_IN_A_SHARE = 2**14
_MOST_SHARES = 1024
_MOST_ENTRIES = 100
"""Of a list of parameters that is plainly no field."""


def parameters_of(grids: Grids, source: Grids, member: str | None, sampled_along: str | None) -> list[str]:
    """List the numeric variables that have members, and no dimension along which the grids have positions.

    Priors are sampled from `source`, perhaps along a time that is no position of the points that are updated.
    """
    ds = grids.ds
    others = {*ds.indexes, *grids.masks.names, *grids.variables()}
    names = []
    for name, values in ds.variables.items():
        is_numeric = isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf"
        if isinstance(name, str) and name not in others and member in values.dims and is_numeric:
            names.append(name)
    if not names:
        return []

    placed = [dim for dim in (_placed_dims(grids) | _placed_dims(source)) - {sampled_along} if dim in ds.dims]
    dims = {str(dim) for name in names for dim in ds.variables[name].dims} - {member}
    with_positions = {dim for dim in dims if any(dim == own or twins(ds, own, dim) for own in placed)}
    return [name for name in names if with_positions.isdisjoint(ds.variables[name].dims)]


def _placed_dims(grids: Grids) -> set[str]:
    """Return the dimensions that the radius spans, and the levels that the observations have a column for."""
    names = grids.variables()
    if not names:
        return set(grids.layout().spatial)
    dims: set[str] = set()
    for name in names:
        frame = grids.frame_of(name)
        dims.update(frame.dims if frame else ())
        dims.update(dim for dim in grids.layer_dims(name) if grids.meaning.is_vertical(dim))
    return dims


def with_parameters(layout: Layout, names: Iterable[str]) -> Layout:
    """Return a layout in which some parameters can be read too, as variables that are the same all over the grid."""
    added = {}
    for name in names:
        values = layout.ds.variables[name]
        extra = [dim for dim in values.dims if dim not in layout.dims]
        member = extra.index(layout.meaning.member) if layout.meaning.member in extra else None
        added[name] = placing(values, layout.dims)._replace(writable=False, member=member)
    return replace(layout, variables=layout.variables | added)


class StandIn(NamedTuple):
    """A grid for a state that has none. Each point is a block with a share of the rows, which all reach every point."""

    shares: int

    @classmethod
    def of(cls, ds: xr.Dataset, table: Table, radius: Any, member: str | None, names_updated: bool) -> "StandIn | None":
        """Return None if the state has a grid, or anything that could be meant as one.

        Under an infinite radius any dimensions will do as a grid, unless the call `names_updated` variables.
        """
        named = set(radius) - {HORIZONTAL} if isinstance(radius, Mapping) else set()
        dims = [str(dim) for dim in ds.dims if dim != member]
        if member is None or named or _has_positions(ds, table, member, dims):
            return None
        is_endless = parse_radius(radius)[0].is_endless
        if is_endless and dims and not names_updated:
            return None
        if not is_endless and (table.find("x", "y") or angle_columns(table)):
            _refuse_fields(ds, member, radius)
        return cls(min(math.ceil(rows_given(table) / _ROWS_IN_A_SHARE), _MOST_SHARES))

    @property
    def radius(self) -> dict[str, float]:
        return {SHARE: float(self.shares)}

    def state(self, ds: xr.Dataset) -> xr.Dataset:
        return ds.assign_coords({SHARE: np.arange(self.shares)})

    def table(self, table: Table) -> Table:
        return table.apply(partial(_dealt, self.shares))

    def positions(self, table: Table) -> Table:
        """Return only the column that places the rows. The state has nothing that their own positions could match."""
        return self.table(table).apply(partial(_only, [SHARE]))


def rows_given(table: Table) -> int:
    """Return the number of rows that a table came with, or 1 if it had none."""
    if isinstance(table, LazyTable):
        return max(table.partitions.size, 1)
    numbers = [table.rows, *(rows for _, rows in table.rejected)]
    return max(int(rows.max(initial=0)) for rows in numbers) + 1


def _has_positions(ds: xr.Dataset, table: Table, member: str, dims: Sequence[str]) -> bool:
    if not dims:
        return False
    if any(find(ds, letter, dims) for find in (cartesian, projected) for letter in "xy"):
        return True
    if any((table.find(dim) and not is_time_dim(ds, dim)) or dim in table.dims for dim in dims):
        return True
    return bool(Meaning(ds, member, lambda dim: False).sphere)


def _refuse_fields(ds: xr.Dataset, member: str, radius: Any) -> None:
    """Refuse a variable that may be a field, which the radius was meant to localise."""
    for name, values in ds.data_vars.items():
        if member in values.dims and _may_be_a_field(values, member):
            example = dict.fromkeys([dim for dim in values.dims if dim != member][-2:], radius)
            raise ValueError(
                f"ds has no x and y and no latitude and longitude, so radius={radius!r} cannot localise {name!r}. If "
                f"that is a field, give it coordinates, or name its dimensions, as in radius={example}. If it is a "
                f"parameter, which every row reaches, write radius=np.inf"
            )


def _may_be_a_field(values: xr.DataArray, member: str) -> bool:
    """Tell whether a variable is more than a short list: it is long, or has two dimensions or a measured coordinate."""
    sizes = {dim: size for dim, size in values.sizes.items() if dim != member and size > 1}
    is_measured = any(values[dim].dtype.kind == "f" for dim in sizes)
    return len(sizes) > 1 or is_measured or math.prod(sizes.values()) > _MOST_ENTRIES


def _dealt(shares: int, table: Table) -> Table:
    rows = table.rows if table.row_numbers is None else table.row_numbers[table.rows]
    return table.assign(**{SHARE: rows // _ROWS_IN_A_SHARE % shares})


def _only(names: Sequence[str], table: Table) -> Table:
    return replace(table, columns={name: table.columns[name] for name in names}, dims=())
