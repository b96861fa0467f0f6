"""The metadata of a Zarr 3 store. Its root's `zarr.json` repeats that of every array, and is what readers use."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from .locations import Location

Metadata = dict[str, Any]


def read_metadata(folder: Location) -> Metadata:
    """Return the metadata of a group or an array, which is empty if there is none."""
    with suppress(FileNotFoundError):
        return dict(json.loads((folder / "zarr.json").read_bytes()))
    return {}


def arrays_in(root: Metadata) -> dict[str, Metadata]:
    """Return the metadata of each array, from the consolidated metadata of the root."""
    return (root.get("consolidated_metadata") or {}).get("metadata", {})  # type: ignore[no-any-return]


def chunk_shape(array: Metadata) -> list[int]:
    return array["chunk_grid"]["configuration"]["chunk_shape"]  # type: ignore[no-any-return]


def chunk_indices(array: Metadata, first_axis: int = 0) -> Iterator[tuple[int, ...]]:
    """Yield the index of each chunk, along the axes from `first_axis` on."""
    counts = [-(-length // max(size, 1)) for length, size in zip(array["shape"], chunk_shape(array))]
    return np.ndindex(*counts[first_axis:])


def chunk_key(name: str, index: tuple[int, ...], encoding: str = "default") -> str:
    """Return a chunk's path within the store, in one of the two encodings that Zarr 3 defines."""
    numbers = list(map(str, index))
    return "/".join([name, "c", *numbers]) if encoding == "default" else f"{name}/{'.'.join(numbers) or 0}"
