"""Find the columns that hold a table's positions, times and levels.

A column is a candidate by its type, its unit and what it declares. Names choose among the candidates.
"""

import re
from collections.abc import Collection
from enum import StrEnum
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..conventions.angles import PLAIN_NAMES, in_degrees
from .columns import first_known, holds_dates
from .roles import WORDS, Evidence, best, is_about_another, time_parts, words
from .table import Table

_LENGTHS = re.compile(r"[ck]?m|(centi|kilo)?met(er|re)s?|ft|feet|gpm", re.IGNORECASE)
_PRESSURES = re.compile(r"[hk]?pa|(hecto)?pascals?|mb|db|(m|d|milli|deci)?bars?", re.IGNORECASE)
COUNTERS = {"month": 30, "day": 1, "doy": 1, "dayofyear": 1, "day_of_year": 1}
"""The days in one step of each."""
_DAY_COUNTS = re.compile(r"m?jd|juld|julian\w*|epoch", re.IGNORECASE)
"""The names of dates that are given as one number."""
DATE_NUMBER = re.compile(r"((?:19|20)\d\d)(0[1-9]|1[0-2])([0-3]\d)([0-2]\d)?([0-5]\d)?([0-5]\d)?")
_LEAST_DATE_NUMBER = 1e7
"""A larger number in a column of times is a date: 20240131, or seconds since some epoch."""
_BOOKKEEPING = re.compile(r"creat\w+|updated?|modified|recei\w+|process\w+|ingest\w*|ref(erence)?|init\w*|base|issued?")
"""Words that mark the date of something other than the measurement."""
_NEUTRAL = re.compile(
    r"obs\w*|sample|sensor|measurement|adjusted|vertical|coord\w*|air|sea|water|geometric|in|above|below|ground|"
    r"surface|mean|a?msl|a[gs]l"
)
"""Words that leave `depth` or `height` the row's own position, as in `sensor_depth`. In `snow_depth` it is not."""
_COMPASS = ("north", "south", "east", "west")
_NO_LEVELS = re.compile(r"x|y|value|error|prior|posterior|estimate|radius|elev(ation)?")


class Upward(StrEnum):
    """What a column of vertical positions holds."""

    PRESSURE = "pressure"
    DEPTH = "depth"
    HEIGHT = "height"
    ALTITUDE = "altitude"
    LENGTH = "z"
    """A length that may count up or down."""
    NUMBER = "level"
    """A model's own numbering, or something that does not say what it is."""


HEIGHTS = (Upward.HEIGHT, Upward.ALTITUDE, Upward.LENGTH)


_BY_WORD = {
    Upward.PRESSURE: re.compile(r"p|plev|pres|press|pressure|isobaric"),
    Upward.DEPTH: re.compile(r"dep|deph|depths?"),
    Upward.HEIGHT: re.compile(r"heights?|hgt"),
    Upward.ALTITUDE: re.compile(r"alt|altitude"),
    Upward.LENGTH: re.compile(r"z"),
    Upward.NUMBER: re.compile(r"lev|lvl|levels?|layer"),
}
_BY_STANDARD_NAME = {
    "air_pressure": Upward.PRESSURE,
    "sea_water_pressure": Upward.PRESSURE,
    "sea_water_pressure_due_to_sea_water": Upward.PRESSURE,
    "depth": Upward.DEPTH,
    "height": Upward.HEIGHT,
    "altitude": Upward.ALTITUDE,
    "height_above_mean_sea_level": Upward.ALTITUDE,
    "model_level_number": Upward.NUMBER,
}


class LevelColumn(NamedTuple):
    """A column that may hold the rows' vertical positions."""

    name: str
    kind: Upward | None
    """None if it is only some length or pressure, which the structure of the rows may yet show to be a position."""
    unit: str | None


def angle_column(table: Table, kind: str) -> str | None:
    """Return the column of latitudes or of longitudes, as `kind` says, by its name or what it declares."""
    plain = table.find(*PLAIN_NAMES[kind])
    if plain:
        return plain
    found = best(kind, _numeric(table))
    if len(found) > 1:
        raise ValueError(f"observations has the columns {found}, and either could be the {kind}: name one {kind!r}")
    return found[0] if found else None


def angle_columns(table: Table, loosely: bool = True) -> tuple[str, str] | None:
    """Return the columns of latitudes and longitudes, if the table has both.

    With `loosely`, two names that differ only in that word will do, such as `site_lat` and `site_lon`.
    """
    north = angle_column(table, "latitude")
    east = angle_column(table, "longitude")
    if north and east:
        return north, east
    if not loosely:
        return None

    norths = _by_other_words(table, "latitude")
    easts = _by_other_words(table, "longitude")
    pairs = [(norths[others], easts[others]) for others in norths if others in easts]
    if len(pairs) > 1:
        raise ValueError(
            f"observations has the pairs of columns {pairs}, and either could be the position: "
            f"name one pair 'latitude' and 'longitude'"
        )
    return pairs[0] if pairs else None


def _by_other_words(table: Table, kind: str) -> dict[tuple[str, ...], str]:
    """Return the columns that are named like this kind of angle, by the other words of their names."""
    found = {}
    for name, attrs in _numeric(table).items():
        if best(kind, {name: attrs}, Evidence.WORD):
            others = tuple(word for word in words(name) if word not in WORDS[kind] and word not in _COMPASS)
            found[others] = name
    return found


def degrees(table: Table, column: str, kind: str) -> np.ndarray:
    """Return a column of latitudes or longitudes in degrees north or east."""
    values = in_degrees(table.numbers(column), angle_unit(table, column), f"the column {column!r}")
    if kind == "latitude":
        rule = "latitudes lie from -90 to 90. Are latitude and longitude swapped, or is it a fill value?"
        table.refuse(np.isfinite(values) & (np.abs(values) > 90), "the latitude", values, rule)
    return values


def angle_unit(table: Table, column: str) -> str | None:
    """Return the unit that a column of angles declares, or else that its name gives, as `lat_rad` does."""
    if column in table.units:
        return table.units[column]
    for word in words(column)[1:]:
        if word in ("rad", "radians"):
            return "radians"
        if word in ("west", "south"):
            return f"degrees_{word}"
    return None


def date_columns(table: Table) -> list[str]:
    """Return the columns that could be the rows' times. There are several only if nothing chooses among them.

    If no column holds dates, one of years does, with whatever other parts of a date stand beside it.
    """
    found = [name for name in table.names if _is_dated(table, name)]
    if not found:
        year = time_parts(_numeric(table)).get("year")
        return [year] if year else []

    found = [name for name in found if not any(map(_BOOKKEEPING.fullmatch, words(name)))] or found
    valid = [name for name in found if name.casefold() == "valid_time"]
    # A column of days gives way to one that has the time of day too.
    timed = {name: table.attrs_of(name) for name in found if not is_named_as_days(name)}
    return valid or best("time", timed, Evidence.USUAL_NAME) or found


def counter_columns(table: Table) -> list[str]:
    """Return the columns that count time without saying from when: months or days, or a `time` that is a duration."""
    found = [name for name in _numeric(table) if name.casefold() in COUNTERS]
    column = table.find("time")
    if column and (table.columns[column].dtype.kind == "m" or (column in table.units and column in _numeric(table))):
        found.append(column)
    return found


def numbered_times(table: Table) -> list[str]:
    """Return the columns that seem to be times but give no unit, so that only their being equal means anything."""
    bare = [name for name, attrs in _numeric(table).items() if not attrs.keys() & {"units", "standard_name"}]
    return [name for name in bare if _is_named_as_time(name) or _spells_a_date(table.columns[name])]


def _is_named_as_time(name: str) -> bool:
    return bool(best("time", {name: {}}, Evidence.USUAL_NAME) or _DAY_COUNTS.fullmatch(name))


def _spells_a_date(numbers: np.ndarray) -> bool:
    """Tell whether a column begins with a number such as 20240131 or 2024013112."""
    first = first_known(numbers)
    return first is not None and bool(DATE_NUMBER.fullmatch(f"{first:.15g}"))


def is_named_as_days(column: str) -> bool:
    """Tell whether a name promises days with no time of day, as `date` and `obs_day` do."""
    own = set(words(column))
    return bool(own & {"date", "dates", "day"}) and "time" not in own


def _is_dated(table: Table, name: str) -> bool:
    attrs = table.attrs_of(name)
    values = table.columns[name]
    if attrs.get("standard_name", "time") != "time":
        return False
    if values.dtype.kind not in "iuf" or values.ndim > 1:
        return holds_dates(values)
    if "units" in attrs:
        return " since " in attrs["units"]
    is_named = best("time", {name: attrs}, Evidence.WORD)
    return bool(is_named) and (first_known(values) or 0) > _LEAST_DATE_NUMBER


def level_columns(table: Table, measured: Collection[str] = ()) -> list[LevelColumn]:
    """Return the columns that may hold vertical positions. Those in `measured` hold measurements instead."""
    excluded = {name.casefold() for name in measured}
    found = []
    for name, attrs in _numeric(table).items():
        if name.casefold() in excluded or is_about_another(name) or any(map(_NO_LEVELS.fullmatch, words(name))):
            continue
        standard_name = attrs.get("standard_name")
        if standard_name and standard_name not in _BY_STANDARD_NAME and "positive" not in attrs:
            continue

        unit = level_unit(table, name)
        kind = upward_kind(name, attrs | ({"units": unit} if unit else {}))
        is_possible = _is_level_unit(unit) if unit else any(map(_kind_of_word, words(name)))
        if (kind or is_possible) and not _is_empty_or_the_value(table, name):
            found.append(LevelColumn(name, kind, unit))
    return found


def _is_empty_or_the_value(table: Table, name: str) -> bool:
    """Tell whether a column is all missing, or is the column `value` under the name of the array that it came from."""
    values = table.columns[name]
    if first_known(values) is None:
        return True
    return bool(table.dims) and "value" in table.columns and np.array_equal(values, table.columns["value"])


def level_unit(table: Table, column: str) -> str | None:
    """Return the unit that a column declares, or else that its name ends with, as `depth_km` does."""
    if column in table.units:
        return table.units[column]
    own = words(column)
    if len(own) > 1 and _is_level_unit(own[-1]):
        return own[-1]
    return None


def upward_kind(name: str, attrs: dict[str, str]) -> Upward | None:
    """Return what a vertical position holds, from its attributes and then its name. Return None if it is none."""
    unit = str(attrs.get("units", ""))
    positive = str(attrs.get("positive", "")).lower()
    kind = _BY_STANDARD_NAME.get(attrs.get("standard_name", "")) or _kind_of_name(name)
    if not (kind or positive):
        return None

    if _PRESSURES.fullmatch(unit):
        return Upward.PRESSURE
    if positive == "down" and kind is not Upward.PRESSURE and (kind is not Upward.NUMBER or _LENGTHS.fullmatch(unit)):
        return Upward.DEPTH
    if _LENGTHS.fullmatch(unit) and kind in (None, Upward.NUMBER):
        return Upward.LENGTH
    return kind or Upward.LENGTH


@lru_cache(maxsize=4096)
def _kind_of_name(name: str) -> Upward | None:
    own = [word for word in words(name) if not (_NEUTRAL.fullmatch(word) or _is_level_unit(word))]
    kinds = [_kind_of_word(word) for word in own]
    if not kinds or None in kinds or own == ["p"] == list(words(name)):  # a bare `p` is as often rain
        return None
    is_at_the_surface = kinds[0] in (Upward.PRESSURE, Upward.NUMBER) and re.search("surface|msl|sea.?lev", name, re.I)
    is_a_gauge = kinds == [Upward.NUMBER] and "water" in words(name)
    return None if is_at_the_surface or is_a_gauge else kinds[0]


@lru_cache(maxsize=4096)
def _kind_of_word(word: str) -> Upward | None:
    return next((kind for kind, pattern in _BY_WORD.items() if pattern.fullmatch(word)), None)


def _is_level_unit(unit: str) -> bool:
    """Tell whether a unit is a usual length or pressure. Asking pint would take longer than most calls do."""
    return bool(_LENGTHS.fullmatch(unit) or _PRESSURES.fullmatch(unit))


def _numeric(table: Table) -> dict[str, dict[str, str]]:
    """Return the attributes of each column that has one number a row."""
    names = [name for name in table.names if table.columns[name].ndim == 1]
    return {name: table.attrs_of(name) for name in names if table.columns[name].dtype.kind in "iuf"}
