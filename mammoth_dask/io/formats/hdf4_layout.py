"""Find an uncompressed array in an HDF4 file, so that it can be read without the HDF4 library.

That library is slow, reads one array at a time in a process, and holds the GIL meanwhile.
"""

import struct
from typing import Any, BinaryIO, NamedTuple

import numpy as np

_DESCRIPTOR = np.dtype([("tag", ">u2"), ("ref", ">u2"), ("offset", ">i4"), ("length", ">i4")])
_GROUP = 720
_VALUES = 702
"""The tags of a data set's list of parts, and of its values. Compressed, chunked or linked values have another."""


class _Element(NamedTuple):
    """Where something lies in the file, in bytes."""

    offset: int
    length: int


def plain_array(path: str, ref: int, shape: Any, dtype: str) -> np.ndarray | None:
    """Return a view of the data set with this reference number, or None unless it is stored whole, in one piece."""
    with open(path, "rb") as file:
        descriptors = _descriptors(file)
        group = _find(descriptors, _GROUP, ref)
        if group is None:
            return None
        file.seek(group.offset)
        pairs = file.read(group.length // 4 * 4)
        parts = dict(struct.iter_unpack(">HH", pairs))  # the reference number for each tag

        values = _find(descriptors, _VALUES, parts.get(_VALUES, 0))
        if values is None or values.length != np.prod(shape) * np.dtype(dtype).itemsize:
            return None
        return np.memmap(file, dtype, "r", values.offset, tuple(np.ravel(shape).tolist()))


def _descriptors(file: BinaryIO) -> np.ndarray:
    """Read the file's data descriptors. They stand in a chain of blocks, which starts just after the signature."""
    blocks = {}
    following = 4
    while following > 0 and following not in blocks:
        offset = following
        file.seek(offset)
        count, following = struct.unpack(">Hi", file.read(6))
        blocks[offset] = file.read(count * _DESCRIPTOR.itemsize)
    return np.frombuffer(b"".join(blocks.values()), _DESCRIPTOR)


def _find(descriptors: np.ndarray, tag: int, ref: int) -> _Element | None:
    """Return the element with this tag and reference number, or None."""
    found = descriptors[(descriptors["tag"] == tag) & (descriptors["ref"] == ref) & (descriptors["length"] > 0)]
    if len(found) != 1:
        return None
    return _Element(offset=int(found["offset"][0]), length=int(found["length"][0]))
