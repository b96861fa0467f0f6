"""Length checks for the two formats whose libraries miss a short file.

netCDF reads zeros past the end of a classic file. HDF4 may fail halfway through opening, and then keeps serving the
broken file under that name until the process ends.
"""

from __future__ import annotations

import math
import os
import struct
from typing import BinaryIO, NamedTuple

import numpy as np

from ..errors import FileError

_TYPES = dict(enumerate(map(np.dtype, ("i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8")), 1))
"""By nc_type."""
_HDF4_EMPTY_TAG = 1
_SHORT = 256


class ClassicArray(NamedTuple):
    """Where a variable's values lie in a classic file, in bytes."""

    start: int
    size: int
    """Of a record variable, that of one record."""
    dtype: np.dtype
    stride: int
    """From one record to the next, or 0 if it has no records."""


def check_classic(file: BinaryIO) -> None:
    """Refuse a CDF-1, CDF-2 or CDF-5 file that ends before its last value."""
    arrays = classic_arrays(file).values()
    file.seek(3)
    width = 8 if _number(file, 1) == 5 else 4
    records = _number(file, width)

    ends = [each.start + each.size for each in arrays if not each.stride]
    is_stream = records == 256**width - 1  # of unknown length
    if records and not is_stream:
        ends += [each.start + each.size + (records - 1) * each.stride for each in arrays if each.stride]
    _require_length(file, max(ends, default=0))


def classic_arrays(file: BinaryIO) -> dict[str, ClassicArray]:
    """Read the header of a CDF-1, CDF-2 or CDF-5 file, and return where each variable lies."""
    file.seek(3)
    version = _number(file, 1)
    width = 8 if version == 5 else 4
    _number(file, width)  # the number of records

    lengths = []
    for _ in _entries(file, width):
        _skip_name(file, width)
        lengths.append(_number(file, width))
    _skip_attributes(file, width)
    arrays = dict(_next_array(file, version, width, lengths) for _ in _entries(file, width))

    # Records are padded to four bytes, unless they hold a single variable.
    sizes = [each.size for each in arrays.values() if each.stride]
    stride = sizes[0] if len(sizes) == 1 else sum(map(_padded, sizes))
    return {name: each._replace(stride=stride) if each.stride else each for name, each in arrays.items()}


def _next_array(file: BinaryIO, version: int, width: int, lengths: list[int]) -> tuple[str, ClassicArray]:
    """Read the header of the next variable. Among the dimensions' `lengths`, that of the records is 0."""
    letters = _number(file, width)
    name = _read(file, _padded(letters))[:letters].decode(errors="surrogateescape")
    rank = _number(file, width)
    shape = [lengths[_number(file, width)] for _ in range(rank)]
    _skip_attributes(file, width)
    dtype = _TYPES[_number(file, 4)]
    _number(file, width)  # the stored size, which overflows for large variables
    start = _number(file, 4 if version == 1 else 8)

    size = dtype.itemsize * math.prod(length for length in shape if length)
    has_records = shape[:1] == [0]
    return name, ClassicArray(start, size, dtype, stride=size if has_records else 0)


def check_hdf4(file: BinaryIO) -> None:
    """Refuse an HDF4 file whose chain of descriptors points past its end."""
    block = 4
    seen = set()
    while block and block not in seen:
        seen.add(block)
        file.seek(block)
        count = _number(file, 2)
        block = _number(file, 4)
        descriptors = struct.iter_unpack(">HHii", _read(file, 12 * count))
        ends = [offset + size for tag, _, offset, size in descriptors if tag != _HDF4_EMPTY_TAG]
        _require_length(file, max(ends, default=0))


def _require_length(file: BinaryIO, needed: int) -> None:
    size = os.fstat(file.fileno()).st_size
    if size < needed:
        raise FileError(f"is truncated: it has {size:,} bytes and needs at least {needed:,}. Copy or fetch it again")


def _read(file: BinaryIO, count: int) -> bytes:
    if count > _SHORT:  # a damaged header may ask for any number of bytes
        _require_length(file, file.tell() + count)
    data = file.read(count)
    if len(data) < count:
        _require_length(file, file.tell() - len(data) + count)
    return data


def _number(file: BinaryIO, width: int) -> int:
    return int.from_bytes(_read(file, width), "big")


def _padded(count: int) -> int:
    """Round a number of bytes up to a multiple of four."""
    return (count + 3) // 4 * 4


def _skip(file: BinaryIO, count: int) -> None:
    file.seek(_padded(count), os.SEEK_CUR)


def _skip_name(file: BinaryIO, width: int) -> None:
    _skip(file, _number(file, width))


def _entries(file: BinaryIO, width: int) -> range:
    _number(file, 4)  # the tag that says what the list holds
    return range(_number(file, width))


def _skip_attributes(file: BinaryIO, width: int) -> None:
    for _ in _entries(file, width):
        _skip_name(file, width)
        item = _TYPES[_number(file, 4)].itemsize
        _skip(file, item * _number(file, width))
