"""The last step of every reader: put positions, times and errors under their standard names, and attach the units."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

import pandas as pd

from ...conventions.angles import is_reversed
from ...observations.roles import WORDS, Evidence, best, find, words
from ...units import is_length, is_pressure
from .degrees import decimal_degrees
from .times import find_times

ColumnAttributes = dict[Hashable, dict[Any, Any]]

_ANGLES = {"latitude": "degrees_north", "longitude": "degrees_east"}
_VERTICALS = {
    "air_pressure": "pressure",
    "sea_water_pressure": "pressure",
    "depth": "depth",
    "height": "height",
    "altitude": "altitude",
    "height_above_mean_sea_level": "altitude",
}
_OBEYED_STANDARD_NAMES = re.compile(r"(east|north)ward|(^|_)[xy]_(wind|vel)|time|height|altitude|depth|pressure")
"""A call needs to know which way a velocity points, and whether a time or a height is the row's own."""


def standardise(
    table: pd.DataFrame, attributes: Mapping[Any, Mapping[Any, Any]], time_format: str | None = None
) -> pd.DataFrame:
    """Name the positions, time and errors of a table, given its columns' attributes, and attach the units."""
    table = table.reset_index(drop=True)
    attrs: ColumnAttributes = {name: dict(attributes.get(name, {})) for name in table.columns}
    _name_positions(table, attrs)
    _name_time(table, attrs, time_format)

    table.attrs["units"] = {
        name: str(attrs[name]["units"]).strip()
        for name in table.columns
        if attrs[name].get("units") and pd.api.types.is_numeric_dtype(table[name])
    }
    for alias, name in _aliases(attrs).items():
        add_alias(table, alias, name)
        if "positive" in attrs[name] and table[alias].equals(table[name]):
            attrs.setdefault(alias, {})["positive"] = attrs[name]["positive"]
    _keep_meanings(table, attrs)
    return table


def add_alias(table: pd.DataFrame, alias: str, name: Hashable) -> None:
    """Give a column, with its unit, a second name that is not yet in use."""
    if alias not in table:
        table[alias] = table[name]
        if name in table.attrs["units"]:
            table.attrs["units"][alias] = table.attrs["units"][name]


def _name_positions(table: pd.DataFrame, attrs: ColumnAttributes) -> None:
    names = {role: find(role, attrs) for role in _ANGLES}
    if not any(names.values()):
        # A pair such as Site_Latitude and Site_Longitude keeps its own names too.
        candidates = {role: best(role, attrs, Evidence.WORD) for role in _ANGLES}
        if all(len(each) == 1 and table[each[0]].dtype.kind in "iuf" for each in candidates.values()):
            for role, (name,) in candidates.items():
                table[role] = table[name]
                attrs[role] = dict(attrs[name])
                remarks = " ".join(word for word in words(str(name)) if word not in WORDS[role])
                if is_reversed(remarks) and not attrs[role].get("units"):  # as in lon_W
                    attrs[role]["units"] = remarks

    for role, name in names.items():
        if name is not None:
            _rename(table, attrs, name, role)
    for role, unit in _ANGLES.items():
        if role in table:
            table[role] = decimal_degrees(table, role, attrs[role].get("units"))
            attrs[role]["units"] = unit


def _name_time(table: pd.DataFrame, attrs: ColumnAttributes, time_format: str | None) -> None:
    times = find_times(table, attrs, time_format)
    if times is None:
        return
    if times.replaces is not None:
        _rename(table, attrs, times.replaces, "time")
    elif "time" in table:
        _step_aside(table, attrs, "time")
    table["time"] = times.values
    attrs.setdefault("time", {})
    for name in times.spent:
        del table[name], attrs[name]


def _rename(table: pd.DataFrame, attrs: ColumnAttributes, name: Hashable, role: str) -> None:
    if name == role:
        return
    if role in table:
        _step_aside(table, attrs, role)
    table.rename(columns={name: role}, inplace=True)
    attrs[role] = attrs.pop(name)


def _step_aside(table: pd.DataFrame, attrs: ColumnAttributes, name: str) -> None:
    """Rename a column that has a standard name but not its meaning, as a forecast's start is often called "time"."""
    other = attrs[name].get("standard_name", name)
    while other in table:
        other = f"file_{other}"
    _rename(table, attrs, name, other)


def _keep_meanings(table: pd.DataFrame, attrs: ColumnAttributes) -> None:
    """Record in the table's `attrs` which way each height counts, and the standard names that a call obeys."""
    positive = {}
    standard_names = {}
    for name, own in attrs.items():
        if own.get("positive") and not is_pressure(own.get("units")):
            positive[name] = str(own["positive"]).lower()
        if _OBEYED_STANDARD_NAMES.search(str(own.get("standard_name"))):
            standard_names[name] = str(own["standard_name"])
    if positive:
        table.attrs["positive"] = positive
    if standard_names:
        table.attrs["standard_name"] = standard_names


def _aliases(attrs: ColumnAttributes) -> dict[str, Hashable]:
    """Return standard names for the vertical position and the errors, each with the file's own name for it."""
    aliases: dict[str, Hashable] = {}
    for name, own in attrs.items():
        vertical = _vertical_name(own)
        if vertical:
            aliases.setdefault(vertical, name)
            if vertical != "pressure" and str(own.get("positive")).lower() == "down":
                aliases.setdefault("depth", name)
        for other in str(own.get("ancillary_variables", "")).split():
            if str(attrs.get(other, {}).get("standard_name")).endswith(" standard_error"):
                aliases[f"{name}_error"] = other
    return aliases


def _vertical_name(attrs: Mapping[Any, Any]) -> str | None:
    """Return "pressure", "depth", "height" or "altitude" for a column that is marked as the vertical position."""
    is_marked = str(attrs.get("axis")).upper() == "Z" or "positive" in attrs
    standard_name = attrs.get("standard_name")
    if standard_name in _VERTICALS and (is_marked or attrs.get("is_coordinate")):
        return _VERTICALS[standard_name]
    if not is_marked:
        return None
    if is_pressure(attrs.get("units")):
        return "pressure"
    if is_length(attrs.get("units")):
        return {"down": "depth", "up": "height"}.get(str(attrs.get("positive")).lower())
    return None
