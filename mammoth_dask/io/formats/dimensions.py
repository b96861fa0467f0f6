"""Give shared dimensions to HDF arrays, which often name none."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count
from typing import Any

import xarray as xr

from ...conventions.dimensions import MEMBER_NAMES
from .names import VERTICAL

# Slowest axis first: the order that tells apart axes of equal length.
_AXES = ("|".join(MEMBER_NAMES), "time", VERTICAL.pattern, "y|lat(itude)?s?", "x|lon(gitude)?s?")


@dataclass
class Stored:
    """An array as its file describes it, with None for an axis that has no name."""

    data: Any
    dims: list[str | None]
    attrs: dict[str, Any]


def name_dimensions(arrays: Mapping[str, Stored], prefix: str) -> dict[str, xr.Variable]:
    """Return the arrays as variables in which every axis has a name.

    Unnamed axes are matched by their length, counting from the last axis. Each is then named after a coordinate of
    that length, or else numbered after `prefix`.
    """
    axes = _coordinate_axes(arrays)
    invented: dict[tuple[int, int], str] = {}
    sizes = {dim: size for array in reversed(list(arrays.values())) for dim, size in zip(array.dims, array.data.shape)}
    variables = {}
    for name, array in arrays.items():
        dims: list[str] = []
        for axis, (dim, size) in enumerate(zip(array.dims, array.data.shape)):
            slot = (size, _unnamed_lengths(array, axis + 1).count(size))
            if dim is None and _leaf(name) in axes.values() and len(array.dims) == 1:
                dim = _leaf(name)
            dim = dim or axes.get(slot) or invented.get(slot)
            if dim is None:
                dim = invented[slot] = next(f"{prefix}{n}" for n in count() if f"{prefix}{n}" not in sizes)
            while sizes.setdefault(dim, size) != size or dim in dims:  # one name for two axes
                dim = f"{dim}_{size}"
            dims.append(dim)
        variables[name] = xr.Variable(dims, array.data, array.attrs)
    return variables


def _leaf(name: str) -> str:
    return name.rpartition("/")[2]


def _unnamed_lengths(array: Stored, start: int = 0) -> list[int]:
    return [size for dim, size in zip(array.dims[start:], array.data.shape[start:]) if dim is None]


def _coordinate_axes(arrays: Mapping[str, Stored]) -> dict[tuple[int, int], str]:
    """Map a length, and the count of equal lengths after it, to the 1-D coordinate that lies along that axis."""
    vectors = {_leaf(name): array.data.shape[0] for name, array in arrays.items() if array.dims == [None]}
    ordered = [name for pattern in reversed(_AXES) for name in vectors if re.fullmatch(pattern, name, re.IGNORECASE)]
    grids = [_unnamed_lengths(array) for array in arrays.values() if len(array.dims) > 1]
    axes: dict[tuple[int, int], str] = {}
    for size in set(vectors.values()):
        candidates = [name for name in ordered if vectors[name] == size]
        # With more coordinates than axes, they are the columns of a table.
        if len(candidates) <= max((lengths.count(size) for lengths in grids), default=0):
            axes |= {(size, after): name for after, name in enumerate(candidates)}
    return axes
