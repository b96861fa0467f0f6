"""Observations kept as arrays: tables, CF profiles and trajectories, swaths and sparse grids."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.dimensions import MEMBER_NAMES
from ...observations.roles import VERTICAL, find
from ..errors import FileError
from ..formats.time_units import decode_times
from . import pixels
from .missing import far_from
from .standard import add_alias, standardise

Dims = tuple[Hashable, ...]
_SLAB_CELLS = 2**23  # a sparse grid is searched in slabs, since it may be far larger than its observations
_MOST_COLUMNS = 16  # a short dimension, such as cloud layers, goes across the table rather than down it
_ANCILLARY = re.compile(r"(^|_)(error|err|uncertainty|qc|flags?|mask|radius)(_|$)", re.IGNORECASE)


def read_arrays(ds: xr.Dataset, wanted: Sequence[str] | None, time_format: str | None = None) -> pd.DataFrame:
    """Return a row for each cell that holds a value, in C order. Of a plain table, every row is kept.

    `wanted` names the variables that make the rows. If it is empty or None, they are chosen here.
    """
    fills = _shared_fills(ds)
    offset = pixels.time_offset(ds)
    if offset is not None:
        ds = ds.set_coords([offset, pixels.reference_time(ds)])
    ds, observed = _observed(ds, wanted)
    dims = max((ds.variables[name].dims for name in observed), key=len)
    stray = [name for name in observed if not set(ds.variables[name].dims) <= set(dims)]
    if stray:
        raise FileError(f"{stray} do not lie along {dims} as the other variables do: read them in separate calls")
    ds = pixels.own_positions(ds, observed)

    deciding = []
    if len(dims) > 1:
        deciding = [
            name
            for name in observed
            if set(ds.variables[name].dims) == set(dims) and ds.variables[name].dtype.kind == "f"
        ]
    table, indices = _gather(_columns(decode_times(ds), dims), dims, deciding, fills)
    table = pixels.own_times(table, ds, offset)
    pixels.add_mapped_positions(table, ds, observed)

    attrs = {name: {**variable.attrs, "is_coordinate": name in ds.coords} for name, variable in ds.variables.items()}
    table = standardise(table, attrs, time_format)
    if len(dims) > 1:
        _add_indices(table, {dim: index for dim, index in indices.items() if dim not in ds.variables})
    if observed == ["obs"]:
        add_alias(table, "value", "obs")
        for name in [name for name in map(str, table.columns) if name.startswith("obs_")]:
            add_alias(table, name.removeprefix("obs_"), name)
    return table


def is_position(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a variable says where or when a measurement was made."""
    attrs = variable.attrs
    if "axis" in attrs or "positive" in attrs or find("time", {name: attrs}):
        return True
    return pixels.may_be("latitude", name, variable) or pixels.may_be("longitude", name, variable)


def _observed(ds: xr.Dataset, wanted: Sequence[str] | None) -> tuple[xr.Dataset, list[Hashable]]:
    """Return the dataset without the quantities that are not to be read, and the variables that make the rows."""
    if wanted is not None:  # a variable whose packing is in doubt stops only those who want it
        ds = ds.drop_vars(
            [name for name in _quantities(ds) if ds.variables[name].encoding.get("refused") and name not in wanted]
        )
    if wanted:
        return _select(ds, wanted), list(wanted)
    if "obs" in ds.data_vars:
        fields = [name for name in _quantities(ds) if ds.variables[name].ndim > 1 and not str(name).startswith("obs")]
        return ds.drop_vars(fields), ["obs"]
    return ds, _default_observed(ds)


def _add_indices(table: pd.DataFrame, indices: dict[Hashable, np.ndarray]) -> None:
    """Add the indices along dimensions that have no coordinate, unless their names promise a latitude or a time."""
    for dim, index in indices.items():
        if not any(role in table and find(role, {dim: {}}) for role in ("latitude", "longitude", "time")):
            table[dim] = index


def _quantities(ds: xr.Dataset) -> list[Hashable]:
    """Return the numeric variables that are not positions or times."""
    bounds = {variable.attrs.get("bounds") for variable in ds.variables.values()}
    names = []
    for name in ds.data_vars:
        variable = ds.variables[name]
        if variable.ndim and variable.dtype.kind in "biuf" and name not in bounds and not is_position(name, variable):
            names.append(name)
    return names


def _select(ds: xr.Dataset, variables: Sequence[str]) -> xr.Dataset:
    """Drop the quantities that were not asked for, but keep the errors and flags of those that were."""
    kept: set[Hashable] = {"x", "y", "error"}
    for name in variables:
        if name not in ds.variables:
            raise FileError(f"has no variable {name!r}; it has {list(map(str, ds.data_vars))}")
        kept.add(name)
        kept.update(ds.variables[name].attrs.get("ancillary_variables", "").split())
        kept.update(other for other in ds.data_vars if str(other).startswith(f"{name}_"))

    most_dims = max(ds.variables[name].ndim for name in variables)
    others = [
        name for name in _quantities(ds) if ds.variables[name].ndim >= most_dims and not VERTICAL.fullmatch(str(name))
    ]
    return ds.drop_vars([name for name in others if name not in kept])


def _default_observed(ds: xr.Dataset) -> list[Hashable]:
    """Choose the variables that make the rows: any along profiles or time, or else those at the positions."""
    paths = [str(variable.attrs.get("hdf5_path")) for variable in ds.variables.values()]
    latitudes = [path for path in paths if path.rpartition("/")[2].lower() in ("latitude", "lat")]
    if len(latitudes) > 1:
        raise FileError(f"has several sets of positions, {latitudes}: choose one with group=")
    located = pixels.position_dims(ds)
    names = [name for name in _quantities(ds) if located <= set(ds.variables[name].dims)]
    if not names:
        raise FileError("holds no numbers that lie at its positions, so no observations")

    shapes = Counter(frozenset(ds.variables[name].dims) for name in names)
    deeper = [dims for dims in shapes if located < dims and all(_is_profile_axis(ds, dim) for dim in dims - located)]
    candidates = deeper or [dims for dims in shapes if dims == located] or list(shapes)
    if "featureType" in ds.attrs:  # per-profile numbers may outnumber the measurements
        candidates = [dims for dims in candidates if not any(dims < other for other in candidates)]
    chosen = max(candidates, key=lambda dims: (shapes[dims], math.prod(ds.sizes[dim] for dim in dims)))

    names = [name for name in names if frozenset(ds.variables[name].dims) == chosen]
    return [name for name in names if not _is_ancillary(name, ds.variables[name])] or names


def _is_ancillary(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a variable remarks on a measurement, and so may have a value where there is none."""
    is_flag = bool(variable.attrs.keys() & {"flag_values", "flag_masks", "flag_meanings"})
    return is_flag or bool(_ANCILLARY.search(str(name)))


def _is_profile_axis(ds: xr.Dataset, dim: Hashable) -> bool:
    if dim in MEMBER_NAMES:
        return False
    if "featureType" in ds.attrs or ds.sizes[dim] > _MOST_COLUMNS or VERTICAL.fullmatch(str(dim)):
        return True
    along = {name: variable for name, variable in ds.variables.items() if dim in variable.dims}
    return any(is_position(name, variable) or VERTICAL.fullmatch(str(name)) for name, variable in along.items())


def _columns(ds: xr.Dataset, dims: Dims) -> dict[Hashable, xr.Variable]:
    """Return the variables that become columns of a table whose rows lie along `dims`."""
    columns: dict[Hashable, xr.Variable] = {}
    for name, variable in ds.variables.items():
        single = {dim: 0 for dim, size in variable.sizes.items() if size == 1 and dim not in dims}
        variable = variable.to_base_variable().isel(single)
        extra = [dim for dim in variable.dims if dim not in dims]
        if not extra and (variable.ndim or name in ds.coords or is_position(name, variable)):
            columns[name] = variable
        elif len(extra) == 1 and variable.ndim == len(dims) + 1 and variable.dtype.kind in "iuf":
            size = variable.sizes[extra[0]]
            if extra[0] in MEMBER_NAMES or (len(dims) == 1 and size <= _MOST_COLUMNS):
                columns |= {f"{name}_{index + 1}": variable.isel({extra[0]: index}) for index in range(size)}
    return columns


def _shared_fills(ds: xr.Dataset) -> list[float]:
    """Return the fill values, from -9999 down or huge, that the variables declare.

    Writers often declare one on most variables, and use it on all.
    """
    fills = {float(each.encoding.get("_FillValue", 0)) for each in ds.variables.values() if each.dtype.kind == "f"}
    return [fill for fill in fills if fill <= -9999 or fill >= 1e10]


def _gather(
    columns: dict[Hashable, xr.Variable], dims: Dims, deciding: list[Hashable], fills: list[float]
) -> tuple[pd.DataFrame, dict[Hashable, np.ndarray]]:
    """Return the columns at the cells where one of `deciding` has a value, and the indices of those cells."""
    sizes = {dim: size for column in columns.values() for dim, size in column.sizes.items()}
    length, *others = (sizes[dim] for dim in dims)
    step = max(1, _SLAB_CELLS // max(1, math.prod(others)))
    pieces: dict[Hashable, list[np.ndarray]] = {name: [] for name in columns}
    indices: dict[Hashable, list[np.ndarray]] = {dim: [] for dim in dims}
    for start in range(0, length or 1, step):
        rows = {dims[0]: slice(start, start + step)}
        loaded = {name: _loaded(columns[name].isel(rows), fills) for name in deciding}
        is_filled = np.full([min(step, length - start), *others], not deciding)
        for column in loaded.values():
            is_filled |= ~np.isnan(column.transpose(*dims).values)
        cells = dict(zip(dims, np.nonzero(is_filled)))

        for name, whole in columns.items():
            column = loaded.pop(name) if name in loaded else _loaded(whole.isel(rows, missing_dims="ignore"), fills)
            values = column.values[tuple(cells[dim] for dim in column.dims)]
            pieces[name].append(np.broadcast_to(values, cells[dims[0]].shape))
        for dim in dims:
            indices[dim].append(cells[dim] + start if dim == dims[0] else cells[dim])

    table = pd.DataFrame({name: _as_text(np.concatenate(parts)) for name, parts in pieces.items()})
    return table, {dim: np.concatenate(parts) for dim, parts in indices.items()}


def _loaded(column: xr.Variable, fills: list[float]) -> xr.Variable:
    """Read a column. If it declares no fill value, `fills` are missing where they are far from its other values."""
    values = column.values
    if fills and values.dtype.kind == "f" and "_FillValue" not in column.encoding:
        codes = np.array([fill for fill in fills if abs(fill) <= float(np.finfo(values.dtype).max)], values.dtype)
        is_code = np.isin(values, codes)
        if is_code.any():
            far = far_from(values[~is_code & ~np.isnan(values)], codes)
            values = np.where(np.isin(values, far), np.nan, values)
    return column.copy(deep=False, data=values)


def _as_text(values: np.ndarray) -> Any:
    """Return bytes or strings as trimmed text, with blanks missing. Anything else is returned as it is."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    if values.dtype.kind not in "UT" and pd.api.types.infer_dtype(values) != "string":
        return values
    text = pd.Series(values, dtype=object).str.strip("\0 ")
    return text.mask(text == "").to_numpy()
