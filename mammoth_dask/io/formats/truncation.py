"""Length checks for the two formats whose libraries miss a short file.

netCDF reads zeros past the end of a classic file. HDF4 may fail halfway through opening, and then keeps serving the
broken file under that name until the process ends.
"""

from __future__ import annotations

import math
import os
import struct
from typing import BinaryIO

from ..errors import FileError

_ITEM_BYTES = {1: 1, 2: 1, 3: 2, 4: 4, 5: 4, 6: 8, 7: 1, 8: 2, 9: 4, 10: 8, 11: 8}  # by nc_type
_HDF4_EMPTY_TAG = 1


def check_classic(file: BinaryIO) -> None:
    """Refuse a CDF-1, CDF-2 or CDF-5 file that ends before its last value."""
    file.seek(3)
    version = _number(file, 1)
    width = 8 if version == 5 else 4
    records = _number(file, width)
    lengths = []
    for _ in _entries(file, width):
        _skip(file, _number(file, width))
        lengths.append(_number(file, width))
    _skip_attributes(file, width)
    ends = [0]
    per_record = []
    for _ in _entries(file, width):
        _skip(file, _number(file, width))
        shape = [lengths[_number(file, width)] for _ in range(_number(file, width))]
        _skip_attributes(file, width)
        size = _ITEM_BYTES[_number(file, 4)] * math.prod(length or 1 for length in shape)
        _number(file, width)  # the stored size, which overflows for large variables
        end = _number(file, 4 if version == 1 else 8) + size
        if shape and shape[0] == 0:
            per_record.append((end, size))
        else:
            ends.append(end)
    if per_record and 0 < records < 256**width - 1:  # all ones: a stream of unknown length
        # Records are padded to four bytes, unless they hold a single variable.
        stride = sum(size + -size % 4 for _, size in per_record) if len(per_record) > 1 else per_record[0][1]
        ends += [end + (records - 1) * stride for end, _ in per_record]
    _require_length(file, max(ends))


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
        _require_length(file, max((at + size for tag, _, at, size in descriptors if tag != _HDF4_EMPTY_TAG), default=0))


def _require_length(file: BinaryIO, needed: int) -> None:
    size = os.fstat(file.fileno()).st_size
    if size < needed:
        raise FileError(f"is truncated: it has {size:,} bytes and needs at least {needed:,}. Copy or fetch it again")


def _read(file: BinaryIO, count: int) -> bytes:
    _require_length(file, file.tell() + count)
    return file.read(count)


def _number(file: BinaryIO, width: int) -> int:
    return int.from_bytes(_read(file, width), "big")


def _skip(file: BinaryIO, count: int) -> None:
    file.seek(count + -count % 4, os.SEEK_CUR)


def _entries(file: BinaryIO, width: int) -> range:
    _number(file, 4)  # the tag that says what the list holds
    return range(_number(file, width))


def _skip_attributes(file: BinaryIO, width: int) -> None:
    for _ in _entries(file, width):
        _skip(file, _number(file, width))
        item = _ITEM_BYTES[_number(file, 4)]
        _skip(file, item * _number(file, width))
