"""The metadata of a Zarr 3 store. Its root's `zarr.json` repeats that of every array, and is what readers use."""

from __future__ import annotations

import json
import math
import secrets
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from .locations import Location, Remote

Metadata = dict[str, Any]
METADATA_FILES = ("zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata")


def is_zarr(path: Location) -> bool:
    return any((path / name).is_file() for name in ("zarr.json", ".zgroup"))


def root_marker(store: Remote) -> Remote:
    """Return the object that makes a prefix a store, in Zarr 3 or Zarr 2."""
    marker = store / "zarr.json"
    return marker if marker.is_file() else store / ".zgroup"


def marked(text: str) -> str:
    """End JSON with a random run of blanks, which tells this write from another with the same metadata."""
    return text + "".join(secrets.choice(" \n") for _ in range(64))


def same_but_longer(before: bytes, after: bytes) -> bool:
    """Tell whether two roots' metadata are of one store, whose arrays have at most been appended to."""
    if before[len(before.rstrip()) :] != after[len(after.rstrip()) :]:  # the blanks of `marked`
        return False
    new_arrays = arrays_in(json.loads(after))
    for name, old in arrays_in(json.loads(before)).items():
        new = new_arrays.get(name, {})
        if any(old.get(key) != new.get(key) for key in ("data_type", "chunk_grid", "chunk_key_encoding", "codecs")):
            return False
        if any(now < then for then, now in zip(old.get("shape", ()), new.get("shape", ()))):
            return False
    return True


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
    counts = [math.ceil(length / max(size, 1)) for length, size in zip(array["shape"], chunk_shape(array))]
    return np.ndindex(*counts[first_axis:])


def chunk_key(name: str, index: tuple[int, ...], encoding: str = "default") -> str:
    """Return a chunk's path within the store, in one of the two encodings that Zarr 3 defines."""
    numbers = list(map(str, index))
    if encoding == "default":
        return "/".join([name, "c", *numbers])
    return f"{name}/{'.'.join(numbers) or 0}"
