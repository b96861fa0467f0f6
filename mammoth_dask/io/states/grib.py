"""States in GRIB 1 and 2, through cfgrib."""

from __future__ import annotations

import tempfile
from collections.abc import Hashable
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ...warning import warn
from ..errors import FileError, require
from ..formats.decoding import refused
from ..formats.messages import count_messages

_HORIZONTAL = ("latitude", "longitude", "y", "x", "values")
_SEPARATING = ("paramId", "typeOfLevel", "stepType", "gridType", "md5GridSection", "edition", "uvRelativeToGrid")
"""Messages that differ in one of these keys belong to different arrays."""
_PLACING = ("number", "time", "step", "level:float", "directionNumber", "frequencyNumber")
"""These keys give a message its place in an array."""
_IGNORED = ["dataType"]
"""A control run and its perturbed members differ in this key, and are one ensemble."""


class _Field(NamedTuple):
    """One parameter on one type of level."""

    array: xr.DataArray
    copies: int
    """How many messages only repeat another's values."""
    is_contested: bool
    """Whether two messages have the same place in the array, but other values."""


def open_grib(path: Path, level_type: str | None) -> xr.Dataset:
    """Open all fields as one dataset, or only those on one type of level."""
    count_messages(path, "GRIB")
    fields, attrs = _fields(path)
    types = list(dict.fromkeys(_level_type(field.array) for field in fields))
    if level_type is not None:
        if level_type not in types:
            raise FileError(f"has no fields on the type of level {level_type!r}; it has {types}")
        fields = [field for field in fields if _level_type(field.array) == level_type]

    if all(field.is_contested for field in fields):  # no call could use the file
        raise FileError(_contest(path, fields[0].array))
    copies = sum(field.copies for field in fields)
    if copies:
        warn(f"{path}: {copies} messages are left out, since they repeat others with the same values")

    arrays = []
    for field in sorted(fields, key=lambda field: -field.array.size):
        array = _tidied(field.array)
        if field.is_contested:
            array = xr.DataArray(refused(array.variable, _contest(path, array)), array.coords, name=array.name)
            array.encoding = field.array.encoding
        arrays.append(array)
    return _merged(arrays, attrs)


def _level_type(array: xr.DataArray) -> str | None:
    return array.attrs.get("GRIB_typeOfLevel")


def _contest(path: Path, array: xr.DataArray) -> str:
    return (
        f"{path}: messages of {array.name!r} repeat the level, time and member of others, but have other values. "
        "Choose among them with grib_copy, or leave the variable out with drop_variables="
    )


def _fields(path: Path) -> tuple[list[_Field], dict[str, str]]:
    """Return the fields of a file, and its attributes."""
    cfgrib = require("cfgrib", "grib", "Reading GRIB")
    fields = []
    with tempfile.TemporaryDirectory() as folder:  # cfgrib would keep its index beside the file
        index_path = str(Path(folder, "{short_hash}.idx"))
        stream = cfgrib.messages.FileStream(str(path), errors="raise")
        index = cfgrib.dataset.open_fileindex(stream, index_path, cfgrib.dataset.compute_index_keys(), _IGNORED)
        keys = [key for key in _SEPARATING if len(index[key]) > 1]
        for choice, places in _messages_by_place(index, keys).items():
            options = {
                "indexpath": index_path,
                "errors": "raise",
                "ignore_keys": _IGNORED,
                "filter_by_keys": dict(zip(keys, choice)),
                "read_keys": ["pv"],
            }
            ds = xr.open_dataset(path, engine="cfgrib", cache=False, decode_timedelta=True, backend_kwargs=options)
            repeated = [messages for messages in places.values() if len(messages) > 1]
            is_contested = not all(_have_equal_values(index, messages) for messages in repeated)
            copies = 0 if is_contested else sum(len(messages) - 1 for messages in repeated)
            fields += [_Field(array, copies, is_contested) for array in ds.data_vars.values()]
    return fields, ds.attrs


def _messages_by_place(index: Any, keys: list[str]) -> dict[tuple, dict[tuple, list[Any]]]:
    """Group the messages in cfgrib's index by their values of `keys`, and then by their place in the array."""
    groups: dict[tuple, dict[tuple, list[Any]]] = {}
    for values, messages in index.iter_index():
        header = dict(zip(index.index_keys, values))
        choice = tuple(header[key] for key in keys)
        place = tuple(header.get(key) for key in _PLACING)
        groups.setdefault(choice, {}).setdefault(place, []).extend(messages)
    return groups


def _have_equal_values(index: Any, messages: list[Any]) -> bool:
    first = index.get_field(messages[0])["values"]
    return all(np.array_equal(first, index.get_field(other)["values"]) for other in messages[1:])


def _tidied(field: xr.DataArray) -> xr.DataArray:
    """Return a field with one message in each chunk, and with the coefficients of its hybrid levels."""
    attrs = field.attrs
    if attrs.get("GRIB_jPointsAreConsecutive") and "values" not in field.dims:
        raise FileError(f"stores {field.name!r} column by column, which cfgrib misreads: save it row by row")
    if attrs.get("standard_name") == "unknown":
        del attrs["standard_name"]
    chunks = {dim: size if dim in _HORIZONTAL else 1 for dim, size in field.sizes.items()}
    field.encoding = {"preferred_chunks": chunks}

    coefficients = attrs.pop("GRIB_pv", None)
    if coefficients is None or "hybrid" not in field.dims:
        return field
    levels = field["hybrid"].values.astype(int)
    if np.size(coefficients) < 2 * (levels.max() + 1):
        return field
    half_levels = np.reshape(coefficients, (2, -1))
    ap, b = (half_levels[:, levels - 1] + half_levels[:, levels]) / 2
    return field.assign_coords(hybrid_ap=("hybrid", ap, {"units": "Pa"}), hybrid_b=("hybrid", b))


def _merged(fields: list[xr.DataArray], attrs: dict[str, str]) -> xr.Dataset:
    """Merge fields into one dataset. The first field with a name keeps it."""
    variables: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for field in fields:
        field = _fitted(_without_own_level(field, fields), coords)
        coords |= {name: each.variable for name, each in field.coords.items()}

        with_level = f"{field.name}_{_level_type(field)}"
        numbered = (f"{with_level}_{number}" for number in count(2))
        name = next(name for name in chain([field.name, with_level], numbered) if name not in variables)
        variables[name] = field.variable
    return xr.Dataset(variables, coords, {key: value for key, value in attrs.items() if key != "history"})


def _without_own_level(field: xr.DataArray, fields: list[xr.DataArray]) -> xr.DataArray:
    """Turn a field's single level into an attribute, unless all the fields lie at that level."""
    name = _level_type(field)
    if name not in field.coords or field[name].ndim:
        return field
    level = field[name].variable
    if all(name in other.coords and level.equals(other[name].variable) for other in fields):
        return field
    return field.drop_vars([name]).assign_attrs({f"GRIB_{name}": level.values.item()})


def _fitted(field: xr.DataArray, coords: dict[Hashable, xr.Variable]) -> xr.DataArray:
    """Number the names of a field's coordinates and dimensions, where they differ from `coords` of the same name."""
    clashing = _clashing(field, coords)
    if not clashing:
        return field
    dims = set()
    for name in clashing:
        dims |= {dim for dim in field[name].dims if dim in clashing or dim not in field.coords}
    along_those = {name for name, own in field.coords.items() if dims & set(own.dims)}

    candidates = (field.rename({name: f"{name}{n}" for name in clashing | dims | along_those}) for n in count(2))
    return next(renamed for renamed in candidates if not _clashing(renamed, coords))


def _clashing(field: xr.DataArray, coords: dict[Hashable, xr.Variable]) -> set[Hashable]:
    return {name for name, own in field.coords.items() if name in coords and not own.variable.equals(coords[name])}
