"""Tell files apart by their content."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import FileError
from ..storage.locations import Remote, missing
from ..storage.zarr_metadata import is_zarr
from . import hdf5
from .truncation import check_classic, check_hdf4

HDF4_SIGNATURE = b"\x0e\x03\x13\x01"
_SIGNATURES = {
    HDF4_SIGNATURE: "HDF4",
    b"CDF\x01": "netCDF",
    b"CDF\x02": "netCDF",
    b"CDF\x05": "netCDF",
    b"PAR1": "Parquet",
}
_UNSUPPORTED = {
    b"\x1f\x8b": "is compressed with gzip: unpack it first",
    b"PK\x03\x04": "is a zip archive or a spreadsheet: unpack it, or save it as CSV",
    b"version https://git-lfs": "is a Git LFS pointer, not the data: run git lfs pull",
}
_MESSAGE_START = re.compile(rb"^(GRIB|BUFR)(?=[\0-\x08]|$)|(GRIB|BUFR)...[\1-\4]", re.DOTALL)
"""A bulletin's heading may come first. The edition follows the name, in a byte that no text has."""
_BINARY_SUFFIXES = {".nc", ".nc4", ".cdf", ".h5", ".hdf5", ".he5", ".hdf", ".he2", ".parquet"}
_PLAIN_FOLDER = "is a folder, but not a Zarr store: name a file in it, or a pattern such as '*.nc'"


def identify(path: Path) -> str:
    """Name the format of a file, and refuse one that is cut short.

    The name is netCDF, Zarr, HDF4, HDF5, IODA, ODIM, Parquet, GRIB, BUFR, DART or text.
    """
    if not path.exists():
        raise missing(path)
    if path.is_dir():
        if not is_zarr(path):
            raise FileError(_PLAIN_FOLDER)
        return "Zarr"
    with path.open("rb") as file:
        head = file.read(1024)
        kind = _SIGNATURES.get(head[:4])
        if kind == "netCDF":
            check_classic(file)
        elif kind == "HDF4":
            check_hdf4(file)
        elif kind is None and _is_hdf5(file):
            return hdf5.convention(path)
    if kind is not None:
        return kind

    message = _MESSAGE_START.search(head)
    if message:
        return message[0][:4].decode()
    return _text_kind(head, path.suffix.lower())


def is_remote_zarr(url: Remote) -> bool:
    """Tell a Zarr store at a URL from a single file, and refuse anything else."""
    if url.is_http:  # a web server may answer for a folder with a page, and for a path below a file with anything
        for name in ("zarr.json", ".zgroup"):
            with suppress(OSError):
                if (url / name).is_file() and b"zarr_format" in (url / name).read_bytes():
                    return True
        return False
    if url.is_file():
        return False
    if is_zarr(url):
        return True
    if url.exists() and url.suffix != ".zarr":
        raise FileError(_PLAIN_FOLDER)
    raise missing(url)


def _is_hdf5(file: BinaryIO) -> bool:
    # A user block moves the signature to 512 bytes, or to twice that, and so on.
    offset = 0
    size = file.seek(0, os.SEEK_END)
    while offset < size:
        file.seek(offset)
        if file.read(8) == b"\x89HDF\r\n\x1a\n":
            return True
        offset = max(512, 2 * offset)
    return False


def _text_kind(head: bytes, suffix: str) -> str:
    if not head:
        raise FileError("is empty: copy or export it again")
    if b"obs_sequence" in head[:32]:
        return "DART"
    for signature, advice in _UNSUPPORTED.items():
        if head.startswith(signature):
            raise FileError(advice)
    if head.lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml")):
        raise FileError("is HTML or XML, as a failed download leaves: fetch it again")
    if suffix in _BINARY_SUFFIXES and b"," not in head:
        raise FileError(f"is not netCDF, HDF or Parquet inside, though it is named {suffix}: fetch it again")
    return "text"
