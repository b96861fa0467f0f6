"""Check GRIB and BUFR files, which are series of messages. Their libraries skip a damaged one and read on."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType

from ..errors import FileError, require


def eccodes_for(kind: str) -> ModuleType:
    """Import ecCodes, or say which extra installs it for "GRIB" or "BUFR"."""
    import pyproj  # noqa: F401  # Loaded after ecCodes, whose wheel brings another PROJ, it crashes Python at exit.

    return require("eccodes", kind.lower(), f"Reading {kind}")


def count_messages(path: Path, kind: str) -> int:
    """Count the messages of a "GRIB" or "BUFR" file, and refuse it if any is not whole."""
    eccodes = eccodes_for(kind)
    count = 0
    end = 0
    try:
        product = getattr(eccodes, f"CODES_PRODUCT_{kind}")
        for offset, size in eccodes.codes_extract_offsets_sizes(str(path), product, True):
            count += 1
            end = offset + size
        with path.open("rb") as file:
            file.seek(end)
            rest = file.read(4096).lstrip(b"\0")
        another_begins = kind.encode() in rest or (rest and kind.encode().startswith(rest))
        is_whole = count > 0 and not another_begins
    except eccodes.CodesInternalError:
        is_whole = False
    if not is_whole:
        raise FileError(f"is truncated or damaged: one of its {kind} messages is not whole. Copy it again")
    return count
