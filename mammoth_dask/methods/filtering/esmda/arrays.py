"""Match what the model returned to the rows and the members. Labels are obeyed, and a bare array is (rows, members)."""

from collections.abc import Hashable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ....conventions.dimensions import is_time_dim, members_of
from ....inputs import as_dataset
from ....observations.roles import is_horizontal
from ....observations.table import Table
from ...observing.call import Call

_MOST_SHOWN = 10


@dataclass(frozen=True, kw_only=True)
class LabelledTable(Table):
    """A table that remembers the index that it came with."""

    labels: pd.Index

    @classmethod
    def of(cls, table: Table, given: Any) -> "LabelledTable":
        labels = given.index if isinstance(given, pd.DataFrame) else pd.RangeIndex(len(table))
        return cls(**{each.name: getattr(table, each.name) for each in fields(Table)}, labels=labels)


def is_state(returned: Any, table: Table, call: Call) -> bool:
    """Tell whether the model returned fields to observe, and not the priors themselves."""
    if not isinstance(returned, xr.DataArray):
        return isinstance(returned, xr.Dataset)
    if returned.ndim != 2:
        return returned.ndim > 2 and not _is_by_name(returned, call.member)

    dims = [str(dim) for dim in returned.dims if dim != call.member]
    if len(dims) != 1 or returned.sizes[dims[0]] != call.ds.sizes.get(dims[0]):
        return False
    (dim,) = dims
    if dim in returned.indexes and dim in call.ds.indexes and set(returned.indexes[dim]) != set(call.ds.indexes[dim]):
        return False
    along = {str(name): values.attrs for name, values in returned.coords.items() if values.dims == (dim,)}
    has_positions = table.find(dim, *along) or any(is_horizontal(name, attrs) for name, attrs in along.items())
    is_field = bool(has_positions) and any(dim in call.ds.variables[name].dims for name in call.on_grid)
    if is_field and not along:
        _refuse_either(dim, returned.sizes[dim], table)
    return is_field


def _refuse_either(dim: str, size: int, table: Table) -> None:
    """Refuse an array with no labels that fits both the grid and the rows, unless those are in the grid's order."""
    positions = table.columns[str(table.find(dim))]
    if size == len(table) and not np.array_equal(positions, np.arange(size)):
        raise ValueError(
            f"forward returned a DataArray with {size} entries along {dim!r} and no labels, which may be a field or "
            f"the priors of the {size} rows. Return a field in a Dataset, and priors as a bare array of (rows, members)"
        )


def _is_by_name(returned: xr.DataArray, member: str | None) -> bool:
    """Tell whether an array lies along names, such as those of wells, and otherwise only along time and the members."""
    state = returned.to_dataset(name="priors")
    dims = [str(dim) for dim in returned.dims if dim != member and not is_time_dim(state, str(dim))]
    return bool(dims) and all(returned.get_index(dim).inferred_type == "string" for dim in dims)


def with_members_of(state: xr.Dataset, ds: xr.Dataset, member: str) -> xr.Dataset:
    """Return the model's state with the members of `ds`, in their order."""
    dim = _member_dimension(state, member)
    if dim is None:
        raise ValueError(
            f"forward returned a state with the dimensions {list(state.dims)}, none of which is the members: "
            f"keep the dimension {member!r}"
        )
    order = _member_order(state.indexes.get(dim), state.sizes[dim], ds, member)
    if order is not None:
        state = state.isel({dim: order})
    return state if dim == member else state.drop_vars(member, errors="ignore").rename({dim: member})


def as_priors(returned: Any, table: Table, ds: xr.Dataset, member: str) -> np.ndarray:
    """Return an array with a row for each row of the table, and a column for each member of `ds`."""
    shape = len(table), ds.sizes[member]
    row_labels = member_labels = None
    if isinstance(returned, xr.DataArray) and returned.ndim > 2:
        returned = _stacked(returned, table, member)
    if isinstance(returned, xr.DataArray) and returned.ndim == 2:
        dim = _member_dimension(as_dataset(returned.rename("priors")), member)
        if dim:
            returned = returned.transpose(..., dim)
        row_labels = _labels_along(returned, returned.dims[0], table)
        member_labels = returned.indexes.get(returned.dims[1])
    elif isinstance(returned, pd.DataFrame):
        if returned.index.name == member:
            returned = returned.T
        row_labels = returned.index
        member_labels = returned.columns

    priors = _numbers(returned, shape)
    if priors.shape == shape[::-1] != shape:
        raise ValueError(
            f"forward returned the shape {priors.shape}, which is (members, rows); expected (rows, members), "
            f"{shape}: transpose it"
        )
    if row_labels is not None:
        order = _row_order(row_labels, table)
        priors = priors if order is None else priors[order]
    if len(priors) != len(table):
        raise ValueError(
            f"forward returned the shape {priors.shape}; expected (rows, members), {shape}, with a row for each row "
            f"of observations, even for one that has no value. To have fields observed, return them as a Dataset"
        )
    order = _member_order(member_labels, priors.shape[1], ds, member)
    return priors if order is None else priors[:, order]


def _stacked(priors: xr.DataArray, table: Table, member: str) -> xr.DataArray:
    """Make one dimension of rows from several, each of which must have a column in the table."""
    dims = [str(dim) for dim in priors.dims if dim != member]
    for dim in dims:
        table.require([dim], "to say where each row is along that dimension of what forward returned")
    return priors.stack({"_row": dims})


def _numbers(returned: Any, shape: tuple[int, int]) -> np.ndarray:
    """Return a new array of floats with two dimensions, in which what is masked is NaN."""
    try:
        if isinstance(returned, pd.DataFrame):
            returned = returned.to_numpy(float, na_value=np.nan)
        values = np.ma.asarray(returned.values if isinstance(returned, xr.DataArray) else returned)
    except (TypeError, ValueError):
        values = np.ma.asarray(None)
    if values.dtype.kind not in "iuf":
        raise TypeError(
            f"forward returned a {type(returned).__name__} that is no array of real numbers; expected the priors, "
            f"with the shape (rows, members), {shape}, or a Dataset to observe"
        )
    if values.shape == shape[1:] and shape[0] == 1:
        values = values[None]
    if values.ndim != 2:
        raise ValueError(f"forward returned the shape {values.shape}; expected (rows, members), {shape}")
    return np.ma.filled(values.astype(float), np.nan)


def _member_dimension(state: xr.Dataset, member: str) -> str | None:
    return member if member in state.dims else next(iter(members_of(state)), None)


def _labels_along(priors: xr.DataArray, dim: Hashable, table: Table) -> pd.Index | None:
    """Return the labels of the rows: the coordinates that repeat some columns of the table, or else the index."""
    names = [name for name, values in priors.coords.items() if values.dims == (dim,) and table.find(str(name))]
    if names and dim not in names:
        labels = pd.MultiIndex.from_arrays([priors[name].values for name in names], names=names)
        keys = _keys(labels, table)
        if labels.is_unique and keys is not None and keys.isin(labels).all():
            return labels
    return priors.indexes.get(dim)


def _keys(labels: pd.Index, table: Table) -> pd.Index | None:
    """Return each row's own value of what the labels are, if the table has columns for that."""
    columns = [table.find(str(name)) for name in labels.names]
    if all(columns):
        arrays = [table.columns[str(column)] for column in columns]
        return pd.MultiIndex.from_arrays(arrays) if isinstance(labels, pd.MultiIndex) else pd.Index(arrays[0])
    if labels.inferred_type == "string":  # such as the names of wells
        texts = (
            pd.Index(values) for values in table.columns.values() if values.ndim == 1 and values.dtype.kind in "OU"
        )
        return next((keys for keys in texts if keys.isin(labels).all()), None)
    return None


def _row_order(labels: pd.Index, table: Table) -> np.ndarray | None:
    """Return where each row of the table is among the labels, or None if they are in the same order."""
    keys = _keys(labels, table)
    is_named = keys is not None
    if keys is None:
        assert isinstance(table, LabelledTable)
        keys = table.labels
        if len(keys) != len(labels):
            return None
    return _order(labels, keys, is_named, what="rows")


def _member_order(labels: pd.Index | None, count: int, ds: xr.Dataset, member: str) -> np.ndarray | None:
    """Return where each member of `ds` is among the labels, or None if they are in the same order."""
    keys = ds.get_index(member)
    if count != len(keys):
        lacking = ""
        if labels is not None and labels.name is not None and labels.isin(keys).all() and count < len(keys):
            lacking = " It lacks " + ", ".join(f"{member}={each}" for each in keys[~keys.isin(labels)][:_MOST_SHOWN])
        raise ValueError(f"forward returned {count} members, but ds has {len(keys)}.{lacking}")
    if labels is None:
        return None
    return _order(labels, keys, is_named=labels.name == member and member in ds.indexes, what="members")


def _order(labels: pd.Index, keys: pd.Index, is_named: bool, what: str) -> np.ndarray | None:
    """Find each key among the labels. `is_named` says that both are known to be of the same thing.

    Return None if the labels are the keys, or if they only count or tell nothing, so that their order is all there is.
    """
    if labels.equals(keys):
        return None
    is_a_count = len(labels) == len(keys) and labels.equals(pd.RangeIndex(len(labels)))
    is_found = keys.isin(labels) if keys.nlevels == labels.nlevels else np.zeros(len(keys), bool)
    if labels.is_unique and is_found.all():
        if is_a_count and not (is_named and keys.is_unique):
            raise ValueError(
                f"forward labelled its {what} 0, 1, 2 and so on, which the call's {what} are too, but in another "
                f"order: {keys[:_MOST_SHOWN].tolist()}. Give them those labels, or return a bare array in that order"
            )
        return np.asarray(labels.get_indexer(keys))

    tells_nothing = not is_named and (labels.is_monotonic_increasing or not is_found.any())
    if is_a_count or tells_nothing:
        return None
    raise ValueError(
        f"forward labelled its {what} {labels[:_MOST_SHOWN].tolist()}, which do not match the call's, "
        f"{keys[:_MOST_SHOWN].tolist()}. Give each its own label, or return a bare array in the call's order. "
        f"To have fields observed, return them as a Dataset"
    )
