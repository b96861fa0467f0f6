"""Give shared dimensions to HDF arrays, which often name none."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import xarray as xr

from ...conventions.dimensions import MEMBER_NAMES
from ...observations.roles import VERTICAL

# Slowest axis first: the order that tells apart axes of equal length.
_AXES = ("|".join(MEMBER_NAMES), "time", VERTICAL.pattern, "y|lat(itude)?s?", "x|lon(gitude)?s?")


@dataclass
class Stored:
    """An array as its file describes it, with None for an axis that has no name."""

    data: Any
    dims: list[str | None]
    attrs: dict[str, Any]


class _Slot(NamedTuple):
    """What identifies an unnamed axis: its length, and how many later unnamed axes of its array have that length."""

    size: int
    equal_after: int


def name_dimensions(arrays: Mapping[str, Stored], prefix: str) -> dict[str, xr.Variable]:
    """Return the arrays as variables in which every axis has a name.

    Unnamed axes are matched by their length, counting from the last axis. Each is then named after a coordinate of
    that length, or else numbered after `prefix`.
    """
    axes = _coordinate_axes(arrays)
    coordinates = set(axes.values())
    sizes: dict[str | None, int] = {}
    for array in reversed(list(arrays.values())):  # so that the first array with a name sets its length
        sizes.update(zip(array.dims, array.data.shape))

    variables = {}
    for name, array in arrays.items():
        dims: list[str] = []
        for axis, (dim, size) in enumerate(zip(array.dims, array.data.shape)):
            if dim is None and len(array.dims) == 1 and _leaf(name) in coordinates:
                dim = _leaf(name)
            if dim is None:
                slot = _Slot(size, equal_after=_unnamed_lengths(array, axis + 1).count(size))
                if slot not in axes:
                    axes[slot] = next(f"{prefix}{n}" for n in count() if f"{prefix}{n}" not in sizes)
                dim = axes[slot]
            while sizes.setdefault(dim, size) != size or dim in dims:  # one name for two axes
                dim = f"{dim}_{size}"
            dims.append(dim)
        variables[name] = xr.Variable(dims, array.data, array.attrs)
    return variables


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]


def _unnamed_lengths(array: Stored, start: int = 0) -> list[int]:
    return [size for dim, size in zip(array.dims[start:], array.data.shape[start:]) if dim is None]


def _coordinate_axes(arrays: Mapping[str, Stored]) -> dict[_Slot, str]:
    """Return the name of the 1-D coordinate that lies along each unnamed axis that has one."""
    vectors = {_leaf(name): array.data.shape[0] for name, array in arrays.items() if array.dims == [None]}
    fastest_first = []
    for pattern in reversed(_AXES):
        fastest_first += [name for name in vectors if re.fullmatch(pattern, name, re.IGNORECASE)]
    grids = [_unnamed_lengths(array) for array in arrays.values() if len(array.dims) > 1]

    axes: dict[_Slot, str] = {}
    for size in set(vectors.values()):
        candidates = [name for name in fastest_first if vectors[name] == size]
        most_axes = max((lengths.count(size) for lengths in grids), default=0)
        if len(candidates) <= most_axes:  # with more coordinates than axes, they are the columns of a table
            axes |= {_Slot(size, after): name for after, name in enumerate(candidates)}
    return axes
