"""Stack one file per member into an ensemble. Whatever differs between the files belongs to the member."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...conventions.angles import PLAIN_NAMES, clue
from ...conventions.dimensions import members_of
from ...conventions.models import MODELS, known
from ...observations.roles import is_horizontal
from ..errors import FileError
from ..storage.locations import Location
from .stale import check_times

MEMBER = "member"
_NUMBER = "number"
"""GRIB's dimension of members."""
_PACKING = ("dtype", "scale_factor", "add_offset", "_Unsigned")


def stack_members(files: Sequence[xr.Dataset], paths: Sequence[Location], stacks: Mapping[Hashable, Any]) -> xr.Dataset:
    """Stack the fields along ``member``, with every other variable that is not the same in all files.

    What describes the grid is checked, and kept once. An attribute on which the files disagree is left out.
    `stacks` has the values of those fields that are stacked already.
    """
    are_numbered = all(_NUMBER in ds.coords for ds in files)
    has_several_in_a_file = are_numbered and any(ds[_NUMBER].size > 1 for ds in files)
    ds = _joined(files, paths) if has_several_in_a_file else _stacked(files, paths, stacks)
    ds.encoding.pop("source", None)
    ds.set_close(partial(_close, files))
    return ds


def _stacked(files: Sequence[xr.Dataset], paths: Sequence[Location], stacks: Mapping[Hashable, Any]) -> xr.Dataset:
    members = [_single_member(ds, path) for ds, path in zip(files, paths)]
    check_times(members, paths)

    first = members[0]
    grid = [name for name, variable in first.variables.items() if locates(name, variable)]
    for member, path in zip(members[1:], paths[1:]):
        difference = _difference(first, member, grid)
        if difference:
            raise FileError(f"{path}: cannot be a member with {paths[0]}: {difference}")

    fields = fields_of(first)
    settled = {*grid, *fields}
    others = [name for name in first.variables if name not in settled]
    own = fields + [name for name in others if _differs(name, members)]
    if MEMBER in own:
        return _concatenated(members, MEMBER, own, stacks)
    members = [member.drop_vars(MEMBER, errors="ignore") for member in members]  # the same label in each file
    return _concatenated(members, MEMBER, own, stacks).assign_coords({MEMBER: np.arange(len(members))})


def _joined(files: Sequence[xr.Dataset], paths: Sequence[Location]) -> xr.Dataset:
    """Join files that number their own members, as a control run and its perturbed ones do."""
    parts = [ds if _NUMBER in ds.dims else ds.expand_dims(_NUMBER) for ds in files]
    first = parts[0].isel({_NUMBER: 0})
    grid = [name for name in first.coords if name != _NUMBER]
    numbers = set(parts[0][_NUMBER].values)
    for part, path in zip(parts[1:], paths[1:]):
        difference = _difference(first, part.isel({_NUMBER: 0}), grid)
        if numbers & set(part[_NUMBER].values):
            difference = difference or "their numbers overlap"
        if difference:
            raise FileError(f"{path}: cannot be members with {paths[0]}: {difference}")
        numbers |= set(part[_NUMBER].values)

    unnumbered = [name for name in first.data_vars if not any(_NUMBER in part[name].dims for part in parts)]
    return _concatenated(parts, _NUMBER, [name for name in unnumbered if _differs(name, parts)], {})


def _concatenated(
    parts: Sequence[xr.Dataset], dim: str, own: list[Hashable], stacks: Mapping[Hashable, Any]
) -> xr.Dataset:
    first = parts[0]
    ds = xr.concat(
        [part.drop_vars(list(stacks)) for part in parts],
        dim,
        data_vars=[name for name in own if name in first.data_vars and name not in stacks],
        coords=[name for name in own if name in first.coords],
        compat="override",
        join="override",
        combine_attrs="drop_conflicts",
    )
    if stacks:
        variables = {name: _with_values([part.variables[name] for part in parts], dim, stacks[name]) for name in stacks}
        data = {name: variables[name] if name in stacks else ds.variables[name] for name in first.data_vars}
        encoding = ds.encoding
        ds = xr.Dataset(data, ds.coords, ds.attrs)
        ds.encoding = encoding

    for name in own:
        variable = ds.variables[name]
        packings = {repr([part.variables[name].encoding.get(key) for key in _PACKING]) for part in parts}
        if len(packings) > 1:  # the first member's would round the others
            variable.encoding = {}
    return ds


def _with_values(variables: Sequence[xr.Variable], dim: str, stack: Any) -> xr.Variable:
    """Return the members' variables as one, whose values are `stack`, with the attributes on which they agree."""
    first = variables[0]
    attrs = dict(first.attrs)
    for other in variables[1:]:
        for key, value in other.attrs.items():
            if key in attrs and not are_equal(np.asarray(attrs[key]), np.asarray(value)):
                del attrs[key]
    return xr.Variable((dim, *first.dims), stack, attrs, dict(first.encoding))


def fields_of(member: xr.Dataset) -> list[Hashable]:
    """List the arrays of numbers that get a dimension of members even if they are the same in every file."""
    bounds = {variable.attrs.get("bounds") for variable in member.variables.values()}
    fields = []
    for name in member.data_vars:
        variable = member.variables[name]
        is_array = variable.ndim > 0 and variable.dtype.kind in "biuf"
        has_a_dimension_twice = len(set(variable.dims)) < variable.ndim  # as GEOS's table of its faces' contacts
        if is_array and not has_a_dimension_twice and name not in bounds and not locates(name, variable):
            fields.append(name)
    return fields


def locates(name: Hashable, variable: xr.Variable) -> bool:
    """Tell whether a variable describes the grid, and so must be the same for all members."""
    is_axis = variable.dims == (name,)
    is_angle = any(clue(kind, name, variable.attrs) for kind in PLAIN_NAMES) or known(MODELS, "angles", str(name))
    is_term = any(key in variable.attrs for key in ("cf_role", "formula_terms"))
    return bool(is_axis or is_angle or is_term or is_horizontal(name, variable.attrs))


def unequal_cells(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Tell for each cell whether two arrays differ there. Missing values are equal."""
    unequal = np.asarray(ours != theirs)
    if ours.dtype.kind in "fcmMO" and theirs.dtype.kind in "fcmMO":
        ours_missing = pd.isna(ours)
        if np.any(ours_missing):
            unequal = unequal & ~(ours_missing & pd.isna(theirs))
    return np.asarray(unequal)


def _differs(name: Hashable, members: Sequence[xr.Dataset]) -> bool:
    try:
        first = members[0].variables[name].values
        others = (member.variables[name].values for member in members[1:])
        return any(not are_equal(first, other) for other in others)
    except FileError:  # it cannot be decoded, which should stop only a call that uses it
        return False


def are_equal(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Tell whether two arrays of any type hold the same values. The cells of a ragged array are arrays themselves."""
    if ours.shape != theirs.shape:
        return False
    if is_ragged(ours) or is_ragged(theirs):
        return all(np.array_equal(one, other, equal_nan=True) for one, other in zip(ours.flat, theirs.flat))
    if ours.dtype.kind == "V":
        return ours.dtype == theirs.dtype and all(are_equal(ours[key], theirs[key]) for key in ours.dtype.names or ())
    return not unequal_cells(ours, theirs).any()


def is_ragged(values: Any) -> bool:
    return bool(values.dtype == object and values.size and isinstance(values.flat[0], np.ndarray))


def _close(files: Sequence[xr.Dataset]) -> None:
    for ds in files:
        ds.close()


def _single_member(ds: xr.Dataset, path: Location) -> xr.Dataset:
    for dim in members_of(ds):
        if ds.sizes[dim] > 1:
            raise FileError(f"{path}: already has {ds.sizes[dim]} members along {dim!r}: open it by itself")
        ds = ds.squeeze(dim)
    return ds


def _difference(first: xr.Dataset, other: xr.Dataset, grid: Collection[Hashable]) -> str | None:
    """Describe the first way in which two members do not fit together, or return None."""
    names = set(first.variables) ^ set(other.variables)
    if names:
        return f"only one of them has {sorted(map(str, names))}; leave those out with drop_variables="
    if dict(first.sizes) != dict(other.sizes):
        unlike = [str(name) for name, each in first.variables.items() if each.shape != other.variables[name].shape]
        return (
            f"its sizes are {dict(other.sizes)}, not {dict(first.sizes)}. If {unlike[:8]} are not of the grid, leave "
            f"them out with drop_variables=, and each member's restart file keeps its own"
        )
    for name, variable in first.variables.items():
        theirs = other.variables[name]
        if theirs.attrs.get("units") != variable.attrs.get("units"):
            return f"its {name!r} is in {theirs.attrs.get('units')!r}, not {variable.attrs.get('units')!r}"
        if name in grid and not variable.equals(theirs):
            return f"its {name!r} has other values; members must share a grid and a time"
    return None
