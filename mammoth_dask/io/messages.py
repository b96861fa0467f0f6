"""GRIB and BUFR files, which are rows of messages: their libraries skip a damaged one and read on."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType

from .errors import FileError, require


def eccodes_for(kind: str) -> ModuleType:
    import pyproj  # noqa: F401  # Loaded after ecCodes, whose wheel brings another PROJ, it crashes Python at exit.

    return require("eccodes", kind.lower(), f"Reading {kind}")


def count_messages(path: Path, kind: str) -> int:
    """Refuse a "GRIB" or "BUFR" file in which any message is not whole."""
    eccodes, count, end = eccodes_for(kind), 0, 0
    try:
        for offset, size in eccodes.codes_extract_offsets_sizes(
            str(path), getattr(eccodes, f"CODES_PRODUCT_{kind}"), True
        ):
            count, end = count + 1, offset + size
        with path.open("rb") as file:
            file.seek(end)
            rest = file.read(4096).lstrip(b"\0")
        is_whole = count and kind.encode() not in rest and not (rest and kind.encode().startswith(rest))
    except eccodes.CodesInternalError:
        is_whole = False
    if not is_whole:
        raise FileError(f"is truncated or damaged: one of its {kind} messages is not whole. Copy it again")
    return count
