"""Profiles in BUFR whose levels pdbufr would misplace. They are read here, key by key.

pdbufr nests each coordinate under the one before it. Where a level gives its height and then its own latitude, as an
aircraft's ascent does, it pairs the measurements with the next level's height. Where a template ends the meaning of a
position, as a descending sonde's does, it drops the position.
"""

from __future__ import annotations

from collections.abc import Collection
from itertools import pairwise
from types import ModuleType
from typing import Any

from .bufr_sea import Row, reports_in

REPLICATIONS = ("delayedDescriptorReplicationFactor", "extendedDelayedDescriptorReplicationFactor")
_VERTICALS = ("flightLevel", "height", "pressure", "geopotentialHeight")


def first_loop(keys: list[str]) -> int:
    """Return the place among a template's keys at which its first loop begins."""
    return next((place for place, key in enumerate(keys) if key in REPLICATIONS), len(keys))


def needs_own_reading(keys: list[str]) -> bool:
    """Tell from a template's keys whether it is such a profile."""
    header = keys[: first_loop(keys)]
    loops = keys[len(header) :]
    has_own_places = any(first in _VERTICALS and second == "latitude" for first, second in pairwise(loops))
    return has_own_places or (bool(loops) and header.count("coordinatesSignificance") > 1)


def level_rows(
    eccodes: ModuleType, message: Any, describing: Collection[str], own: Collection[str], is_moving: bool
) -> list[Row]:
    """Return a row for the header and for each level of each report in an unpacked message.

    A level takes the keys in `describing` from the header, unless it has its own. On a moving platform, one of its own
    that is missing stays so.
    """
    rows = []
    for report in reports_in(eccodes, message, {*describing, *own, *REPLICATIONS}):
        header: Row = {}
        levels: list[Row] = []
        for name, value in report:
            if name in REPLICATIONS:
                levels.append({})
            elif not levels:
                header[name] = value
            elif name in levels[-1]:
                levels.append({name: value})
            else:
                levels[-1][name] = value

        description = {name: value for name, value in header.items() if name in describing}
        rows.append(header)
        for level in levels:
            rows.append(description | {name: value for name, value in level.items() if is_moving or value is not None})
    return rows
