"""Find an uncompressed array in an HDF4 file, so that it can be read without the HDF4 library.

That library is slow, reads one array at a time in a process, and holds the GIL meanwhile.
"""

import struct
from typing import Any, BinaryIO

import numpy as np

_DESCRIPTOR = np.dtype([("tag", ">u2"), ("ref", ">u2"), ("offset", ">i4"), ("length", ">i4")])
_GROUP = 720
_VALUES = 702
"""The tags of a data set's list of parts, and of its values. Compressed, chunked or linked values have another."""


def plain_array(path: str, ref: int, shape: Any, dtype: str) -> np.ndarray | None:
    """Return a view of the data set with this reference number, or None unless it is stored whole, in one piece."""
    with open(path, "rb") as file:
        descriptors = _descriptors(file)
        group = _find(descriptors, _GROUP, ref)
        if group is None:
            return None
        file.seek(group[0])
        parts = dict(struct.iter_unpack(">HH", file.read(group[1] // 4 * 4)))
        values = _find(descriptors, _VALUES, parts.get(_VALUES, 0))
        if values is None or values[1] != np.prod(shape) * np.dtype(dtype).itemsize:
            return None
        return np.memmap(file, dtype, "r", values[0], tuple(np.ravel(shape).tolist()))


def _descriptors(file: BinaryIO) -> np.ndarray:
    """Read the file's data descriptors. They stand in a chain of blocks, which starts just after the signature."""
    blocks = {}
    following = 4
    while following > 0 and following not in blocks:
        file.seek(offset := following)
        count, following = struct.unpack(">Hi", file.read(6))
        blocks[offset] = file.read(count * _DESCRIPTOR.itemsize)
    return np.frombuffer(b"".join(blocks.values()), _DESCRIPTOR)


def _find(descriptors: np.ndarray, tag: int, ref: int) -> tuple[int, int] | None:
    """Return the offset and the length of an element, or None."""
    found = descriptors[(descriptors["tag"] == tag) & (descriptors["ref"] == ref) & (descriptors["length"] > 0)]
    return (int(found["offset"][0]), int(found["length"][0])) if len(found) == 1 else None
