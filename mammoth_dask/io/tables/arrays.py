"""Observations kept as arrays: tables, CF profiles and trajectories, swaths and sparse grids."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.dimensions import MEMBER_NAMES
from ..errors import FileError
from ..formats.decoding import decode_times
from ..formats.names import VERTICAL, find, is_horizontal
from .headings import add_alias, as_text, standardise
from .ragged import expand_ragged

Dims = tuple[Hashable, ...]
_SLAB_CELLS = 2**23  # a sparse grid is searched in slabs, since it may be far larger than its observations
_MOST_COLUMNS = 16  # a short dimension, such as cloud layers, goes across the table rather than down it
_ANCILLARY = re.compile(r"(^|_)(error|err|uncertainty|qc|flags?|mask|radius)(_|$)", re.IGNORECASE)


def read_arrays(ds: xr.Dataset, variables: Sequence[str] | None, time_format: str | None = None) -> pd.DataFrame:
    """Return a row for each cell that holds a value, in C order. Of a plain table, every row is kept."""
    ds = expand_ragged(ds)
    if variables is None and "obs" in ds.data_vars:
        ds = ds.drop_vars([name for name in _quantities(ds) if ds[name].ndim > 1 and not str(name).startswith("obs")])
        observed: list[Hashable] = ["obs"]
    elif variables is None:
        observed = _default_observed(ds)
    else:
        ds = _select(ds, variables)
        observed = list(variables)
    dims = max((ds[name].dims for name in observed), key=len)
    stray = [name for name in observed if not set(ds[name].dims) <= set(dims)]
    if stray:
        raise FileError(f"{stray} do not lie along {dims} as the other variables do: read them in separate calls")
    attrs = {name: {**ds[name].attrs, "is_coordinate": name in ds.coords} for name in ds.variables}
    ds = decode_times(ds)
    columns = _columns(ds, dims)
    deciding = [name for name in observed if set(ds[name].dims) == set(dims) and ds[name].dtype.kind == "f"]
    table, indices = _gather(columns, dims, deciding if len(dims) > 1 else [])
    table = standardise(table, attrs, time_format)
    for dim, index in indices.items():
        # Where there is no coordinate the index is the position, unless its name promises a latitude or a time.
        is_taken = any(role in table and find(role, {dim: {}}) for role in ("latitude", "longitude", "time"))
        if len(dims) > 1 and dim not in ds.variables and not is_taken:
            table[dim] = index
    if observed == ["obs"]:
        for name in [name for name in map(str, table.columns) if name == "obs" or name.startswith("obs_")]:
            add_alias(table, name[4:] or "value", name)
    return table


def _quantities(ds: xr.Dataset) -> list[Hashable]:
    """Return the numeric variables that are not positions or times."""
    bounds = {variable.attrs.get("bounds") for variable in ds.variables.values()}
    return [
        name
        for name, variable in ds.data_vars.items()
        if variable.ndim and variable.dtype.kind in "biuf" and name not in bounds and not _is_position(name, variable)
    ]


def _is_position(name: Hashable, variable: xr.DataArray) -> bool:
    attrs = variable.attrs
    return is_horizontal(name, attrs) or bool(find("time", {name: attrs})) or "axis" in attrs or "positive" in attrs


def _select(ds: xr.Dataset, variables: Sequence[str]) -> xr.Dataset:
    """Drop the quantities that were not asked for, but keep the errors and flags of those that were."""
    missing = [name for name in variables if name not in ds.variables]
    if missing:
        raise FileError(f"has no variable {missing[0]!r}; it has {list(map(str, ds.data_vars))}")
    depth = max(ds[name].ndim for name in variables)
    ancillary = {other for name in variables for other in ds[name].attrs.get("ancillary_variables", "").split()}
    own = tuple(f"{name}_" for name in variables)
    wanted = {*variables, *ancillary, *(name for name in ds.data_vars if str(name).startswith(own) or name == "error")}
    others = [name for name in _quantities(ds) if ds[name].ndim >= depth and not VERTICAL.fullmatch(str(name))]
    return ds.drop_vars([name for name in others if name not in wanted and name not in ("x", "y")])


def _default_observed(ds: xr.Dataset) -> list[Hashable]:
    """Choose the variables that make the rows: any along profiles or time, or else those at the positions."""
    attrs = {name: variable.attrs for name, variable in ds.variables.items()}
    groups = [own["hdf5_path"] for own in attrs.values() if _is_grouped_latitude(own)]
    if len(groups) > 1:
        raise FileError(f"has several sets of positions, {groups}: choose one with group=")
    located = {dim for role in ("latitude", "longitude") if (name := find(role, attrs)) for dim in ds[name].dims}
    names = [name for name in _quantities(ds) if located <= set(ds[name].dims)]
    if not names:
        raise FileError("holds no numbers that lie at its positions, so no observations")
    shapes = Counter(frozenset(ds[name].dims) for name in names)
    deeper = [dims for dims in shapes if located < dims and all(_is_profile_axis(ds, dim) for dim in dims - located)]
    candidates = deeper or [dims for dims in shapes if dims == located] or list(shapes)
    if "featureType" in ds.attrs:  # per-profile numbers may outnumber the measurements
        candidates = [dims for dims in candidates if not any(dims < other for other in candidates)]
    chosen = max(candidates, key=lambda dims: (shapes[dims], math.prod(ds.sizes[dim] for dim in dims)))
    names = [name for name in names if frozenset(ds[name].dims) == chosen]
    return [name for name in names if not _ANCILLARY.search(str(name))] or names


def _is_grouped_latitude(attrs: dict) -> bool:
    return str(attrs.get("hdf5_path")).rpartition("/")[2].lower() in ("latitude", "lat")


def _is_profile_axis(ds: xr.Dataset, dim: Hashable) -> bool:
    if dim in MEMBER_NAMES:
        return False
    placed = any(
        dim in ds[name].dims and (_is_position(name, ds[name]) or VERTICAL.fullmatch(str(name)))
        for name in ds.variables
    )
    return placed or "featureType" in ds.attrs or ds.sizes[dim] > _MOST_COLUMNS or bool(VERTICAL.fullmatch(str(dim)))


def _columns(ds: xr.Dataset, dims: Dims) -> dict[Hashable, xr.Variable]:
    """Return the variables that become columns of a table whose rows lie along `dims`."""
    columns: dict[Hashable, xr.Variable] = {}
    for name, variable in ds.variables.items():
        variable = variable.to_base_variable()
        variable = variable.isel({dim: 0 for dim, size in variable.sizes.items() if size == 1 and dim not in dims})
        extra = [dim for dim in variable.dims if dim not in dims]
        if not extra and (variable.ndim or name in ds.coords or _is_position(name, ds[name])):
            columns[name] = variable
        elif len(extra) == 1 and variable.ndim == len(dims) + 1 and variable.dtype.kind in "iuf":
            size = variable.sizes[extra[0]]
            if extra[0] in MEMBER_NAMES or (len(dims) == 1 and size <= _MOST_COLUMNS):
                columns |= {f"{name}_{index + 1}": variable.isel({extra[0]: index}) for index in range(size)}
    return columns


def _gather(
    columns: dict[Hashable, xr.Variable], dims: Dims, deciding: list[Hashable]
) -> tuple[pd.DataFrame, dict[Hashable, np.ndarray]]:
    """Return the columns at the cells where one of `deciding` has a value, and the indices of those cells."""
    sizes = {dim: size for column in columns.values() for dim, size in column.sizes.items()}
    length, *others = (sizes[dim] for dim in dims)
    step = max(1, _SLAB_CELLS // max(1, math.prod(others)))
    pieces: dict[Hashable, list[np.ndarray]] = {name: [] for name in columns}
    found = []
    for start in range(0, length or 1, step):
        rows = {dims[0]: slice(start, start + step)}
        slab = {name: column.isel(rows, missing_dims="ignore") for name, column in columns.items()}
        filled = np.full([min(step, length - start), *others], not deciding)
        for name in deciding:
            filled |= ~np.isnan(slab[name].load().transpose(*dims).values)
        cells = dict(zip(dims, np.nonzero(filled)))
        for name in columns:
            column = slab.pop(name)
            values = column.values[tuple(cells[dim] for dim in column.dims)]
            pieces[name].append(np.broadcast_to(values, cells[dims[0]].shape))
        found.append(cells | {dims[0]: cells[dims[0]] + start})
    table = pd.DataFrame({name: as_text(np.concatenate(parts)) for name, parts in pieces.items()})
    return table, {dim: np.concatenate([cells[dim] for cells in found]) for dim in dims}
