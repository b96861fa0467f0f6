"""The last step of every reader: give a table's columns their standard names, and attach their units."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...units import is_pressure
from ..formats.names import find
from .degrees import decimal_degrees
from .times import parse_times

_TIME_PARTS = {"Year": "year", "Month": "month", "DayOfMonth": "day", "Hour": "h", "Minute": "m", "Second": "s"}
_VERTICALS = {
    "air_pressure": "pressure",
    "sea_water_pressure": "pressure",
    "depth": "depth",
    "height": "height",
    "altitude": "altitude",
    "height_above_mean_sea_level": "altitude",
}


def standardise(
    table: pd.DataFrame, attributes: Mapping[Any, Mapping[Any, Any]], time_format: str | None = None
) -> pd.DataFrame:
    """Name the positions, time and errors of a table, given its columns' attributes, and attach the units."""
    attrs = {name: dict(attributes.get(name, {})) for name in table.columns}
    table = _join_time_parts(table.reset_index(drop=True), attrs)
    for role in ("latitude", "longitude", "time"):
        name = find(role, attrs)
        if name is not None:
            # Another column may hold the name, as a forecast's start holds "time": it takes its standard name.
            renamed = {role: attrs.get(role, {}).get("standard_name"), name: role}
            table = table.rename(columns=renamed)
            attrs = {renamed.get(column, column): own for column, own in attrs.items()}
    for role, unit in (("latitude", "degrees_north"), ("longitude", "degrees_east")):
        if role in table:
            table[role] = decimal_degrees(table, role, attrs[role].get("units"))
            attrs[role]["units"] = unit
    if "time" in table:
        table["time"] = parse_times(table["time"], time_format, attrs["time"].get("units"))
    numeric = [name for name in table.columns if pd.api.types.is_numeric_dtype(table[name])]
    table.attrs["units"] = {name: str(attrs[name]["units"]).strip() for name in numeric if attrs[name].get("units")}
    for alias, name in _aliases(attrs).items():
        add_alias(table, alias, name)
        if "positive" in attrs[name] and table[alias].equals(table[name]):
            attrs.setdefault(alias, {})["positive"] = attrs[name]["positive"]
    _keep_directions(table, attrs)
    return table


def _keep_directions(table: pd.DataFrame, attrs: Mapping[Hashable, Mapping[Any, Any]]) -> None:
    """Record in the table's `attrs` which way each height counts, and which way each wind component points."""
    positive = {
        k: str(own["positive"]).lower()
        for k, own in attrs.items()
        if own.get("positive") and not is_pressure(own.get("units"))
    }
    names = {name: str(own.get("standard_name")) for name, own in attrs.items()}
    components = {
        name: each for name, each in names.items() if re.search(r"(east|north)ward|(^|_)[xy]_(wind|vel)", each)
    }
    table.attrs |= {key: each for key, each in (("positive", positive), ("standard_name", components)) if each}


def add_alias(table: pd.DataFrame, alias: str, name: Hashable) -> None:
    """Give a column, with its unit, a second name that is not yet in use."""
    if alias not in table:
        table[alias] = table[name]
        if name in table.attrs["units"]:
            table.attrs["units"][alias] = table.attrs["units"][name]


def split_unit(heading: str) -> tuple[str, str | None]:
    """Split a heading such as "t2m [K]" or "t2m (K)" into a name and a unit."""
    heading = re.sub(r"""\[units?=["']?(.*?)["']?\]\s*$""", r"[\1]", heading)  # as THREDDS writes it
    match = re.fullmatch(r"(.+?)\s*(?:\[(.*)\]|\((.*)\))", heading.strip())
    return (match[1], (match[2] or match[3] or "").strip() or None) if match else (heading.strip(), None)


def split_units(headings: Sequence[str]) -> list[tuple[str, str | None]]:
    """Return each column's name and unit.

    Columns that would share a name, as "t [K]" and "t [degC]" would, keep their whole headings.
    """
    pairs = [split_unit(heading) for heading in headings]
    uses = Counter(name for name, _ in pairs)
    return [(name if uses[name] == 1 else heading.strip(), unit) for heading, (name, unit) in zip(headings, pairs)]


def as_text(values: np.ndarray) -> Any:
    """Return bytes or strings as trimmed text, with blanks missing. Anything else is returned as it is."""
    if values.dtype.kind == "S":
        values = np.char.decode(values, "utf-8", "replace")
    if values.dtype.kind not in "UT" and pd.api.types.infer_dtype(values) != "string":
        return values
    text = pd.Series(values, dtype=object).str.strip("\0 ")
    return text.mask(text == "").to_numpy()


def _join_time_parts(table: pd.DataFrame, attrs: dict[Hashable, dict[Any, Any]]) -> pd.DataFrame:
    """Make one time of a date and a time of day, or of the columns Year to Second that NASA's swaths have."""
    lower = {str(name).lower(): name for name in table.columns}
    if "date" in lower and "time" in lower and not pd.api.types.is_numeric_dtype(table[lower["time"]]):
        clock = table[lower["time"]].astype("string")
        if clock.str.fullmatch(r"\d\d?:\d\d.*").all():
            brackets = [attrs[lower[key]].get("units") or "" for key in ("date", "time")]  # either may name a zone
            attrs[lower["time"]]["units"] = " ".join(brackets).strip()
            return table.assign(**{str(lower["time"]): table[lower["date"]].astype("string") + " " + clock})
    if find("time", attrs) is None and all(part in table for part in _TIME_PARTS):
        parts = table[list(_TIME_PARTS)].astype(float).set_axis(list(_TIME_PARTS.values()), axis=1)
        parts = parts.assign(ms=table.get("MilliSecond", 0)).dropna()
        attrs["time"] = {}
        return table.assign(time=pd.to_datetime(parts, errors="coerce"))
    return table


def _aliases(attrs: Mapping[Hashable, Mapping[Any, Any]]) -> dict[str, Hashable]:
    """Return standard names for the vertical position and the errors, each with the file's own name for it."""
    aliases: dict[str, Hashable] = {}
    for name, own in attrs.items():
        is_axis = str(own.get("axis")).upper() == "Z" or "positive" in own or own.get("is_coordinate")
        if is_axis and (plain := _vertical_name(own)):
            aliases.setdefault(plain, name)
            if plain != "pressure" and str(own.get("positive")).lower() == "down":
                aliases.setdefault("depth", name)
        for other in str(own.get("ancillary_variables", "")).split():
            if str(attrs.get(other, {}).get("standard_name")).endswith(" standard_error"):
                aliases[f"{name}_error"] = other
    return aliases


def _vertical_name(attrs: Mapping[Any, Any]) -> str | None:
    standard = attrs.get("standard_name")
    if standard in _VERTICALS:
        return _VERTICALS[standard]
    if "positive" not in attrs and str(attrs.get("axis")).upper() != "Z":
        return None
    if is_pressure(attrs.get("units")):
        return "pressure"
    is_length = str(attrs.get("units")).lower().rstrip("s") in ("m", "km", "cm", "meter", "metre")
    return {"down": "depth", "up": "height"}.get(str(attrs.get("positive")).lower()) if is_length else None
