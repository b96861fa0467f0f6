"""Hashes that a store keeps. They are part of its format: they depend on values alone, and must never change."""

import json

import numpy as np
import xarray as xr
import xxhash

from ..compiler.table import Table


def table_digest(table: Table) -> int:
    digest = xxhash.xxh64()
    for name, values in sorted(table.columns.items()):
        digest.update(json.dumps([name, values.shape, table.units.get(name)]).encode())
        digest.update(_bytes(values))
    return digest.intdigest()


def state_digest(ds: xr.Dataset) -> str:
    digest = xxhash.xxh64()
    for name, variable in sorted(ds.variables.items(), key=lambda item: str(item[0])):
        digest.update(json.dumps([str(name), list(map(str, variable.dims)), variable.shape]).encode())
        digest.update(_checksum(variable) if variable.dtype.kind in "biuf" else _bytes(variable.values))
    return digest.hexdigest()


def _bytes(values: np.ndarray) -> bytes:
    if values.dtype.kind in "biuf":
        return np.where(np.isnan(values), np.nan, values).astype("<f8").tobytes()
    if values.dtype.kind in "mM":
        return values.astype(f"<{values.dtype.kind}8[us]").tobytes()
    return json.dumps(list(map(str, values.ravel()))).encode()


def _checksum(variable: xr.Variable) -> bytes:
    """A sum modulo 2**64, weighted by position: it streams, and is the same for any chunks."""
    values = np.atleast_1d(variable.data).astype(np.float64)
    bits = np.where(np.isnan(values), np.nan, values).view(np.uint64)
    for axis, size in enumerate(bits.shape):
        odd = (2 * np.arange(size, dtype=np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ (bits >> np.uint64(29))) * odd.reshape(-1, *[1] * (bits.ndim - axis - 1))
    return int(bits.sum()).to_bytes(8, "little")
