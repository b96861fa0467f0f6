"""Length checks for the two formats whose libraries miss a short file.

netCDF reads zeros past the end of a classic file. HDF4 may fail halfway through opening, and then keeps serving the
broken file under that name until the process ends.
"""

from __future__ import annotations

import math
import os
import struct
from typing import BinaryIO, NamedTuple

from ..errors import FileError

_ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}  # by nc_type
_HDF4_EMPTY_TAG = 1


class _Extent(NamedTuple):
    """Where a variable's values lie, in bytes. Of a record variable, these are the values of the first record."""

    end: int
    size: int
    is_record: bool


def check_classic(file: BinaryIO) -> None:
    """Refuse a CDF-1, CDF-2 or CDF-5 file that ends before its last value."""
    file.seek(3)
    version = _number(file, 1)
    width = 8 if version == 5 else 4
    records = _number(file, width)

    lengths = []
    for _ in _entries(file, width):
        _skip_name(file, width)
        lengths.append(_number(file, width))
    _skip_attributes(file, width)
    extents = [_extent(file, version, width, lengths) for _ in _entries(file, width)]

    ends = [each.end for each in extents if not each.is_record]
    per_record = [each for each in extents if each.is_record]
    is_stream = records == 256**width - 1  # of unknown length
    if per_record and records and not is_stream:
        # Records are padded to four bytes, unless they hold a single variable.
        stride = per_record[0].size
        if len(per_record) > 1:
            stride = sum(_padded(each.size) for each in per_record)
        ends += [each.end + (records - 1) * stride for each in per_record]
    _require_length(file, max(ends, default=0))


def _extent(file: BinaryIO, version: int, width: int, lengths: list[int]) -> _Extent:
    """Read the header of the next variable. Among the dimensions' `lengths`, that of the records is 0."""
    _skip_name(file, width)
    rank = _number(file, width)
    shape = [lengths[_number(file, width)] for _ in range(rank)]
    _skip_attributes(file, width)
    item_bytes = _ITEM_BYTES[_number(file, 4)]
    _number(file, width)  # the stored size, which overflows for large variables
    start = _number(file, 4 if version == 1 else 8)

    size = item_bytes * math.prod(length for length in shape if length)
    return _Extent(end=start + size, size=size, is_record=shape[:1] == [0])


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
    _require_length(file, file.tell() + count)
    return file.read(count)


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
        item = _ITEM_BYTES[_number(file, 4)]
        _skip(file, item * _number(file, width))
