"""States in GRIB 1 and 2, through cfgrib."""

from __future__ import annotations

import math
import tempfile
import warnings
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import xarray as xr

from ..errors import FileError, require
from ..formats.messages import count_messages

_HORIZONTAL = ("latitude", "longitude", "y", "x", "values")


def open_grib(path: Path, level_type: str | None) -> xr.Dataset:
    """Open all fields as one dataset, or only those on one type of level."""
    count = count_messages(path, "GRIB")
    parts, attrs = _hypercubes(path)
    fields = sum(math.prod(n for dim, n in each.sizes.items() if dim not in _HORIZONTAL) for each in parts)
    if fields < count:
        warnings.warn(
            f"{path}: {count - fields} messages are left out, since they repeat the parameter, level, time and member "
            "of others. To choose among them, split the file, as with grib_copy",
            stacklevel=2,
        )
    types = list(dict.fromkeys(each.attrs.get("GRIB_typeOfLevel") for each in parts))
    if level_type not in (None, *types):
        raise FileError(f"has no fields on the type of level {level_type!r}; it has {types}")
    parts = [each for each in parts if level_type in (None, each.attrs.get("GRIB_typeOfLevel"))]
    return _merged([_tidied(each) for each in sorted(parts, key=lambda each: -each.size)], attrs)


def _hypercubes(path: Path) -> tuple[list[xr.DataArray], dict[str, str]]:
    """Return an array for each parameter and type of level, and the file's attributes.

    A control run and its perturbed members differ in `dataType`, so that key is ignored.
    """
    cfgrib = require("cfgrib", "grib", "Reading GRIB")
    with tempfile.TemporaryDirectory() as folder:  # cfgrib would keep its index beside the file
        options = {"indexpath": str(Path(folder, "{short_hash}.idx")), "errors": "raise", "ignore_keys": ["dataType"]}
        index = cfgrib.dataset.open_fileindex(
            cfgrib.messages.FileStream(str(path), errors="raise"),
            options["indexpath"],
            cfgrib.dataset.compute_index_keys(),
            ["dataType"],
        )
        keys = ("paramId", "typeOfLevel", "stepType", "gridType", "md5GridSection", "edition", "uvRelativeToGrid")
        keys = tuple(key for key in keys if len(index[key]) > 1)  # type: ignore[assignment]
        places = [index.index_keys.index(key) for key in keys]
        parts = []
        for choice in dict.fromkeys(tuple(header[at] for at in places) for header, _ in index.iter_index()):
            chosen = options | {"filter_by_keys": dict(zip(keys, choice)), "read_keys": ["pv"]}
            ds = xr.open_dataset(path, engine="cfgrib", cache=False, decode_timedelta=True, backend_kwargs=chosen)
            parts += list(ds.data_vars.values())
    return parts, ds.attrs


def _tidied(field: xr.DataArray) -> xr.DataArray:
    """Return a field with one message in each chunk, and with the coefficients of its hybrid levels."""
    attrs = field.attrs
    if attrs.get("GRIB_jPointsAreConsecutive") and "values" not in field.dims:
        raise FileError(f"stores {field.name!r} column by column, which cfgrib misreads: save it row by row")
    if attrs.get("standard_name") == "unknown":
        del attrs["standard_name"]
    field.encoding = {"preferred_chunks": {dim: n if dim in _HORIZONTAL else 1 for dim, n in field.sizes.items()}}
    half_levels = attrs.pop("GRIB_pv", None)
    if half_levels is None or "hybrid" not in field.dims or np.size(half_levels) < 2 * field["hybrid"].max() + 2:
        return field
    levels = field["hybrid"].values.astype(int)
    halves = np.reshape(half_levels, (2, -1))
    ap, b = (halves[:, levels - 1] + halves[:, levels]) / 2
    return field.assign_coords(hybrid_ap=("hybrid", ap, {"units": "Pa"}), hybrid_b=("hybrid", b))


def _merged(fields: list[xr.DataArray], attrs: dict[str, str]) -> xr.Dataset:
    """Merge fields into one dataset.

    The first field with a name keeps it. A single level that fields differ in becomes an attribute of each.
    """
    variables: dict[Hashable, xr.Variable] = {}
    coords: dict[Hashable, xr.Variable] = {}
    for field in fields:
        for name in [name for name, each in field.coords.items() if not each.ndim]:
            own = field[name].variable
            is_level = name == field.attrs.get("GRIB_typeOfLevel")
            if is_level and not all(name in other.coords and own.equals(other[name].variable) for other in fields):
                field = field.drop_vars([name]).assign_attrs({f"GRIB_{name}": own.values.item()})
        field = _fitted(field, coords)
        coords |= {name: each.variable for name, each in field.coords.items()}
        level = field.attrs.get("GRIB_typeOfLevel")
        names = (field.name, f"{field.name}_{level}", *(f"{field.name}_{level}_{n}" for n in range(2, len(fields) + 1)))
        variables[next(name for name in names if name not in variables)] = field.variable
    return xr.Dataset(variables, coords, {key: value for key, value in attrs.items() if key != "history"})


def _fitted(field: xr.DataArray, coords: dict[Hashable, xr.Variable]) -> xr.DataArray:
    """Number the names of a field's coordinates and dimensions, where they differ from `coords` of the same name."""
    clashing = {name for name, own in field.coords.items() if name in coords and not own.variable.equals(coords[name])}
    dims = {dim for name in clashing for dim in field[name].dims if dim in clashing or dim not in field.coords}
    moved = clashing | dims | {name for name, own in field.coords.items() if dims & set(own.dims)}
    number = 2
    while True:
        renamed = field.rename({name: f"{name}{number}" for name in moved}) if moved else field
        if all(name not in coords or own.variable.equals(coords[name]) for name, own in renamed.coords.items()):
            return renamed
        number += 1
