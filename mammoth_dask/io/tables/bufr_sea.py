"""Profiles of the sea in BUFR, from floats, buoys, ships and animals.

One report has the weather at the surface and then several profiles. pdbufr would repeat the first at every depth, so
these messages are read here, key by key.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from types import ModuleType
from typing import Any

import numpy as np

DEPTHS = ("depthBelowWaterSurface", "depthBelowSeaSurface", "waterPressure")
_IN_THE_WATER = re.compile(r"oceanographic.*|waterTemperature|salinity|.*[cC]urrent.*|.*[oO]xygen.*|.*Chlorophyll.*")

Row = dict[str, Any]


def sea_rows(eccodes: ModuleType, message: Any, describing: Collection[str], measured: Collection[str]) -> list[Row]:
    """Return a row for the surface and for each level of each report in an unpacked message.

    The keys in `describing`, such as the position, hold for what follows them.
    """
    rows = []
    for report in reports_in(eccodes, message, {*describing, *measured, *DEPTHS}):
        rows += _report_rows(report, measured)
    return [row for row in rows if not row.keys().isdisjoint(measured)]


def _report_rows(report: list[tuple[str, Any]], measured: Collection[str]) -> list[Row]:
    description: Row = {}
    surface: Row = {}
    levels: list[Row] = []
    previous = None
    for name, value in report:
        if name in DEPTHS:
            is_same_level = previous in DEPTHS and previous != name  # a depth, and then its pressure
            if not is_same_level:
                levels.append(dict(description))
            row = levels[-1]
        elif name not in measured:
            row = description
            row.pop(name, None)
        elif levels and _IN_THE_WATER.fullmatch(name) and "Surface" not in name:
            row = levels[-1]
        else:
            row = surface
            surface.update(description | surface)
        if value is not None:
            row.setdefault(name, value)
        previous = name
    return [surface, *levels]


def reports_in(eccodes: ModuleType, message: Any, names: set[str]) -> list[list[tuple[str, Any]]]:
    """Return each report's keys among `names`, in their order, with their values. A missing value is None."""
    is_compressed = eccodes.codes_get(message, "compressedData")
    count = eccodes.codes_get(message, "numberOfSubsets")
    reports: list[list[tuple[str, Any]]] = [[] for _ in range(count if is_compressed else 1)]
    for key in _keys(eccodes, message):
        name = key.rpartition("#")[2]
        if name == "subsetNumber" and not is_compressed:
            reports.append([])
        if name not in names or not key.startswith("#"):
            continue
        values = np.ravel(eccodes.codes_get_array(message, key)).tolist()
        missing = (eccodes.CODES_MISSING_DOUBLE, eccodes.CODES_MISSING_LONG, "")
        values = [None if value in missing else value for value in values]
        # A compressed message has a value for each report, or one for all.
        targets = reports if is_compressed else reports[-1:]
        for number, report in enumerate(targets):
            report.append((name, values[number % len(values)]))
    return reports


def _keys(eccodes: ModuleType, message: Any) -> Iterator[str]:
    iterator = eccodes.codes_bufr_keys_iterator_new(message)
    try:
        while eccodes.codes_bufr_keys_iterator_next(iterator):
            yield eccodes.codes_bufr_keys_iterator_get_name(iterator)
    finally:
        eccodes.codes_bufr_keys_iterator_delete(iterator)
