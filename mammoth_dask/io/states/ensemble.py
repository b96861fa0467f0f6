"""Stack one file per member into an ensemble."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from ...conventions.angles import PLAIN_NAMES, clue
from ...conventions.clock import dates_in, is_start
from ...conventions.dimensions import members_of
from ...conventions.models import MODELS, known
from ..errors import FileError
from ..formats.names import is_horizontal
from ..storage.locations import Location


def stack_members(files: Sequence[xr.Dataset], paths: Sequence[Location]) -> xr.Dataset:
    """Stack the fields along ``member``. What describes the grid is checked, and kept once."""
    if all("number" in ds.coords for ds in files) and any(ds["number"].size > 1 for ds in files):
        return _joined(files, paths)
    members = [_single_member(ds, path) for ds, path in zip(files, paths)]
    _check_times(members, paths)
    first = members[0]
    bounds = {variable.attrs.get("bounds") for variable in first.variables.values()}
    grid = [name for name, variable in first.variables.items() if locates(name, variable)]
    for member, path in zip(members[1:], paths[1:]):
        difference = _difference(first, member, grid)
        if difference:
            raise FileError(f"{path}: cannot be a member with {paths[0]}: {difference}")
    fields = [
        name
        for name, variable in first.data_vars.items()
        if variable.ndim and variable.dtype.kind in "biuf" and name not in grid and name not in bounds
    ]
    # Labels such as the start of a lagged forecast belong to the member.
    labels = [
        name
        for name, coord in first.coords.items()
        if coord.ndim == 0 and not all(coord.variable.equals(member[name].variable) for member in members)
    ]
    if "member" in first.coords and "member" not in labels:  # the same label in each file
        members = [member.drop_vars("member") for member in members]
    ds = xr.concat(members, "member", data_vars=fields, coords=labels, compat="override", join="override")
    ds = ds.assign_coords(member=ds["member"].values if "member" in labels else np.arange(len(members)))
    ds.encoding.pop("source", None)
    ds.set_close(partial(_close, files))
    return ds


def _check_times(members: Sequence[xr.Dataset], paths: Sequence[Location]) -> None:
    """Refuse a file that is valid at another time than most of the others.

    States whose single dates all differ are taken as a climatology. With only two such files, that gets a warning.
    """
    dates = []
    for ds in members:
        name, values = next(iter(dates_in(ds).items()), (None, None))
        if values is None or (name in ds.variables and is_start(ds, name)):  # lagged forecasts start at other times
            return
        dates.append(values)
    times = [tuple(map(str, values.values.flat)) for values in dates]
    usual, count = Counter(times).most_common(1)[0]
    is_scalar = not dates[0].ndim
    is_climatology = is_scalar and count == 1 and len(times) > 2
    for path, own in zip(paths, times):
        if own != usual and len(own) == len(usual) and not is_climatology:
            odd, wanted = next(pair for pair in zip(own, usual) if pair[0] != pair[1])
            other = paths[times.index(usual)]
            rule = "members must share a grid and a time"
            fault = f"{path}: is valid at {odd[:19]}, but {other} at {wanted[:19]}; {rule}"
            if not is_scalar or count > 1:
                raise FileError(f"{fault}. Is it left from an earlier run?")
            warnings.warn(fault, stacklevel=2)


def _joined(files: Sequence[xr.Dataset], paths: Sequence[Location]) -> xr.Dataset:
    """Join files that number their own members, as a control run and its perturbed ones do."""
    parts = [ds if "number" in ds.dims else ds.expand_dims("number") for ds in files]
    first = parts[0].isel(number=0)
    numbers = np.concatenate([part["number"].values for part in parts])
    for part, path in zip(parts[1:], paths[1:]):
        difference = _difference(first, part.isel(number=0), [name for name in first.coords if name != "number"])
        if difference or len(set(numbers)) < len(numbers):
            raise FileError(f"{path}: cannot be members with {paths[0]}: {difference or 'their numbers overlap'}")
    ds = xr.concat(parts, "number", data_vars="minimal", coords="minimal", compat="override", join="override")
    ds.encoding.pop("source", None)
    ds.set_close(partial(_close, files))
    return ds


def _close(files: Sequence[xr.Dataset]) -> None:
    for ds in files:
        ds.close()


def _single_member(ds: xr.Dataset, path: Location) -> xr.Dataset:
    for dim in members_of(ds):
        if ds.sizes[dim] > 1:
            raise FileError(f"{path}: already has {ds.sizes[dim]} members along {dim!r}: open it by itself")
        ds = ds.squeeze(dim)
    return ds


def locates(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a variable describes the grid, and so must be the same for all members."""
    is_angle = any(clue(kind, name, variable.attrs) for kind in PLAIN_NAMES) or known(MODELS, "angles", str(name))
    is_term = any(key in variable.attrs for key in ("cf_role", "formula_terms"))
    return bool(variable.dims == (name,) or is_angle or is_term or is_horizontal(name, variable.attrs))


def _difference(first: xr.Dataset, other: xr.Dataset, grid: list[Hashable]) -> str | None:
    """Describe the first way in which two members do not fit together, or return None."""
    names = set(first.variables) ^ set(other.variables)
    if names:
        return f"only one of them has {sorted(map(str, names))}; leave those out with drop_variables="
    if dict(first.sizes) != dict(other.sizes):
        return f"its sizes are {dict(other.sizes)}, not {dict(first.sizes)}"
    for name, variable in first.variables.items():
        unit = other[name].attrs.get("units")
        if unit != variable.attrs.get("units"):
            return f"its {name!r} is in {unit!r}, not {variable.attrs.get('units')!r}"
        if name in grid and not variable.equals(other[name].variable):
            return f"its {name!r} has other values; members must share a grid and a time"
    return None
