"""Hashes that a store keeps. They are part of its format: they depend on values alone, and must never change."""

import json
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
import xxhash

from ..inputs import as_table
from ..observations.table import Table, from_frame

_ODD = 0x9E3779B97F4A7C15
_MODULUS = 2**64


def is_lazy(observations: Any) -> bool:
    """Tell whether observations are a Dask DataFrame."""
    return dask.is_dask_collection(observations) and hasattr(observations, "npartitions")


def observations_digest(observations: Any, state: xr.Dataset) -> int:
    """Return the digest that a store keeps for a set of observations. Of a lazy table, workers hash the rows."""
    if not is_lazy(observations):
        return table_digest(_table(observations, state))
    digest = 0
    rows_before = 0
    for count, part in dask.compute(*map(dask.delayed(_partition_digest), observations.to_delayed())):
        digest = (digest + part * pow(_ODD, rows_before, _MODULUS)) % _MODULUS
        rows_before += count
    return digest


def has_rows(observations: Any, state: xr.Dataset, digest: int) -> bool:
    """Tell whether a set with this digest has any observations."""
    if is_lazy(observations):
        return digest != 0
    return len(_table(observations, state)) > 0


def digest_if_lazy(observations: Any, state: xr.Dataset) -> int:
    """Return the digest that a table in memory had if it came as a lazy one."""
    return _rows_digest(_table(observations, state))


def _table(observations: Any, state: xr.Dataset) -> Table:
    return as_table({} if observations is None else observations, state)


def table_digest(table: Table) -> int:
    """Return the digest of a table in memory."""
    digest = xxhash.xxh64()
    for name, values in sorted(table.columns.items()):
        digest.update(json.dumps([name, values.shape, table.units.get(name)]).encode())
        digest.update(_bytes(values))
    return digest.intdigest()


def _partition_digest(partition: pd.DataFrame) -> tuple[int, int]:
    return len(partition), _rows_digest(from_frame(partition))


def _rows_digest(table: Table) -> int:
    """Hash each row, and sum the hashes weighted by powers of `_ODD`, which gives one total for any partitions."""
    if not len(table):
        return 0
    rows = np.zeros(len(table), np.uint64)
    for name, values in sorted(table.columns.items()):
        heading = xxhash.xxh64_intdigest(json.dumps([name, table.units.get(name)]).encode())
        for column in values.reshape(len(table), -1).T:
            rows = _mixed(_mixed(rows + np.uint64(heading)) + _words(column))
    powers = np.cumprod(np.full(len(table), _ODD, np.uint64))
    return int((rows * powers).sum())


def _words(column: np.ndarray) -> np.ndarray:
    """Return 64 bits for each value. A missing one is 0 in any type, since partitions can differ in type."""
    if column.dtype.kind in "biufmM":
        words = _mixed(np.frombuffer(_bytes(column), "<u8") + np.uint64(_ODD))
    else:
        codes, labels = pd.factorize(pd.Series(column, dtype=object).map(str))
        words = np.array([xxhash.xxh64_intdigest(label.encode()) for label in labels], np.uint64)[codes]
    return np.where(pd.isna(column), np.uint64(0), words)


def _mixed(words: np.ndarray) -> np.ndarray:
    """Scramble the bits of each 64-bit word."""
    for _ in range(2):
        words = (words ^ (words >> np.uint64(32))) * np.uint64(_ODD)
    return words ^ (words >> np.uint64(32))


def state_digest(ds: xr.Dataset) -> str:
    """Return the digest of a first state, by which a store knows its run."""
    digest = xxhash.xxh64()
    for name, variable in sorted(ds.variables.items(), key=lambda item: str(item[0])):
        digest.update(json.dumps([str(name), list(map(str, variable.dims)), variable.shape]).encode())
        if variable.dtype.kind in "biuf":
            digest.update(_checksum(variable))
        else:
            digest.update(_bytes(variable.values))
    return digest.hexdigest()


def _bytes(values: np.ndarray) -> bytes:
    """Return values as bytes that do not depend on their precision or byte order."""
    if values.dtype.kind in "biuf":
        return np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()
    if values.dtype.kind in "mM":
        return values.astype(f"<{values.dtype.kind}8[us]").tobytes()
    return json.dumps(list(map(str, values.ravel()))).encode()


def _checksum(variable: xr.Variable) -> bytes:
    """Return a sum modulo 2**64, weighted by position. It streams, and is the same for any chunks."""
    values = np.atleast_1d(variable.data).astype(np.float64)
    bits = np.where(np.isnan(values), np.nan, values).view(np.uint64)
    for axis, size in enumerate(bits.shape):
        odd = (2 * np.arange(size, dtype=np.uint64) + np.uint64(1)) * np.uint64(_ODD)
        along_axis = odd.reshape(-1, *[1] * (bits.ndim - axis - 1))
        bits = (bits ^ (bits >> np.uint64(29))) * along_axis
    return int(bits.sum()).to_bytes(8, "little")
