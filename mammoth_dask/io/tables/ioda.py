"""JEDI's IODA files, where the group of an array says what it is."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import pandas as pd
import xarray as xr

from ..errors import FileError
from ..formats import hdf5
from ..formats.decoding import unpack
from ..formats.netcdf import with_unwritten_integers
from ..formats.packing import packing_of
from .arrays import read_arrays
from .standard import add_alias

Arrays = Mapping[tuple[str, str], xr.Variable]
"""A file's arrays, by their group and name."""

_PRESSURES = ("pressure", "air_pressure")
_FLAGS = ("PreQC", "QualityMarker")


def read_ioda(path: Path, variables: Sequence[str] | None, worst: int | None) -> pd.DataFrame:
    """Return a row for each location and channel. A value whose incoming flag is over `worst` is NaN."""
    stored, _ = hdf5.contents(path)
    arrays = {_split(name): raw for name, raw in stored.items()}
    observed = [name for group, name in arrays if group == "ObsValue"]
    if not observed:
        raise FileError("has nothing in its group ObsValue")
    chosen = list(variables or observed)
    for name in chosen:
        if name not in observed:
            raise FileError(f"has no variable {name!r}; it has {observed}")

    table = _joined([_read(arrays, observed, names) for names in _by_shape(arrays, chosen)])
    if len(chosen) == 1 and f"{chosen[0]}_error" in table:
        add_alias(table, "error", f"{chosen[0]}_error")
    if worst is not None:
        for name in chosen:
            table[name] = table[name].mask(_is_flagged(table, name, worst))
    return table


def _by_shape(arrays: Arrays, chosen: list[str]) -> list[list[str]]:
    """Group the quantities that can share rows. Those by channel and those by level cannot."""
    shapes: dict[object, list[str]] = {}
    for name in chosen:
        dims = tuple(dim for dim, size in arrays["ObsValue", name].sizes.items() if size > 1)
        shapes.setdefault(dims[1:], []).append(name)
    if len(shapes) == 2 and () in shapes:  # one value for each location is repeated along the other dimension
        return [chosen]
    return list(shapes.values())


def _joined(parts: list[pd.DataFrame]) -> pd.DataFrame:
    table = pd.concat(parts, ignore_index=True) if len(parts) > 1 else parts[0]
    attrs: dict[Hashable, dict[str, str]] = {}
    for part in parts:
        for key, by_column in part.attrs.items():
            attrs.setdefault(key, {}).update(by_column)
    table.attrs = attrs
    return table


def _is_flagged(table: pd.DataFrame, name: str, worst: int) -> pd.Series:
    incoming = table.filter([f"{name}_{group}" for group in _FLAGS]) > worst
    # JEDI's own flag is 0 for a row that passed, and 1 for one that is only monitored.
    effective = table.filter(regex=f"^{re.escape(name)}_EffectiveQC\\d*$") > 1
    return incoming.any(axis=1) | effective.any(axis=1)


def _read(arrays: Arrays, observed: list[str], chosen: list[str]) -> pd.DataFrame:
    columns = {}
    for (group, name), raw in arrays.items():
        if name in observed and name not in chosen and name not in _PRESSURES:
            continue
        variable = raw.copy(deep=False)
        if raw.dtype.kind in "iuf":
            variable = unpack(raw, with_unwritten_integers(raw, packing_of(name, raw.attrs, raw.dtype)))
        if group == "MetaData" and name in _PRESSURES:
            variable.attrs |= {"axis": "Z", "standard_name": "air_pressure"}
        elif group == "ObsError" and name in observed and "units" in arrays["ObsValue", name].attrs:
            variable.attrs.setdefault("units", arrays["ObsValue", name].attrs["units"])
        columns[_column_name(group, name, observed)] = variable

    # Only joins arrays of characters into text.
    ds = xr.decode_cf(
        xr.Dataset(columns), mask_and_scale=False, decode_times=False, decode_timedelta=False, decode_coords=False
    )
    locations = columns[chosen[0]].dims[0]
    ds = ds.squeeze([dim for dim, size in ds.sizes.items() if size == 1 and dim != locations], drop=True)
    ds = ds.drop_vars([locations], errors="ignore")  # its labels are rarely filled in
    if "time" in ds and "datetime" in ds:  # version 1: hours from the middle of the window
        ds = ds.rename(time="time_MetaData")
    return read_arrays(ds.set_coords(list(ds.data_vars)), chosen)  # as coordinates, all of them are kept


def _column_name(group: str, name: str, observed: list[str]) -> str:
    if group == "ObsValue" or (group in ("", "MetaData") and name not in observed):
        return name
    return f"{name}_error" if group == "ObsError" else f"{name}_{group}"


def _split(path: str) -> tuple[str, str]:
    """Return the group and the name in "ObsValue/t", or in version 1's "t@ObsValue"."""
    name, at, group = path.partition("@")
    if not at:
        group, _, name = path.rpartition("/")
    return group.replace("/", "_"), name
