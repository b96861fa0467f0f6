"""Surface reports, soundings, aircraft reports and profiles of the sea in BUFR. Columns have ecCodes' names."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from ..errors import FileError, require
from ..formats.messages import count_messages, eccodes_for
from .bufr_levels import REPLICATIONS, first_loop, level_rows, needs_own_reading
from .bufr_sea import DEPTHS, Row, sea_rows
from .standard import add_alias

_SURFACE_CATEGORIES = (0, 1)
_AIRCRAFT_CATEGORY = 4
_SEA_CATEGORY = 31
_CLOCK = ["year", "month", "day", "hour", "minute", "second"]
_LABELS = [
    *("blockNumber", "stationNumber", "shipOrMobileLandStationIdentifier"),
    *("aircraftFlightNumber", "aircraftRegistrationNumberOrOtherIdentification"),
    *("marineObservingPlatformIdentifier", "buoyOrPlatformIdentifier"),
]
_ELEVATIONS = ["heightOfStationGroundAboveMeanSeaLevel", "heightOfStation"]
_PLACES = ["latitude", "longitude", "heightOfStation", "heightOfStationGroundAboveMeanSeaLevel"]
_LEVELS = [
    *("pressure", "height", "flightLevel", "geopotentialHeight", "geopotential"),
    *("timePeriod", "latitudeDisplacement", "longitudeDisplacement"),
]
_MEASURED = [
    *("airTemperature", "airTemperatureAt2M", "dewpointTemperature", "dewpointTemperatureAt2M"),
    *("relativeHumidity", "specificHumidity", "mixingRatio", "oceanographicWaterTemperature"),
    *("windSpeed", "windDirection", "windSpeedAt10M", "windDirectionAt10M", "u", "v"),
    *("nonCoordinatePressure", "pressureReducedToMeanSeaLevel"),
    *("nonCoordinateGeopotential", "nonCoordinateGeopotentialHeight"),
    *("horizontalVisibility", "cloudCoverTotal", "totalSnowDepth"),
    *(f"totalPrecipitationPast{span}" for span in ("1Hour", "3Hours", "6Hours", "12Hours", "24Hours")),
    *("seaSurfaceTemperature", "salinity", "seaSurfaceSalinity", "speedOfCurrent", "currentDirection"),
]
_GRAVITY = 9.80665
_OWN_HEIGHTS = {
    "geopotentialHeight": 1.0,
    "nonCoordinateGeopotentialHeight": 1.0,
    "geopotential": _GRAVITY,
    "nonCoordinateGeopotential": _GRAVITY,
}
"""The keys that give the height of a level, and how much of each makes a metre."""
_WINDS = {"eastward_wind": np.sin, "northward_wind": np.cos}
_COMPONENTS = {"eastward_wind": "u", "northward_wind": "v"}
"""The keys under which a wind profiler reports them."""


class _Kind(Enum):
    """How the rows of a message are made."""

    SURFACE = auto()
    """One row for each report."""
    ALOFT = auto()
    """One row for each level."""
    BALLOON = auto()
    """The same, but its key `height` is only that of the launch."""
    SEA = auto()


@dataclass
class _Survey:
    """What one pass over the messages finds."""

    messages: dict[_Kind, set[int]] = field(default_factory=lambda: {kind: set() for kind in _Kind})
    """The numbers of the messages of each kind, from 1."""
    units: dict[str, str] = field(default_factory=dict)
    sea_rows: list[Row] = field(default_factory=list)
    level_rows: dict[int, list[Row]] = field(default_factory=dict)
    """The rows of the profiles that pdbufr cannot read, by the number of their message."""


def read_bufr(path: Path, variables: Sequence[str] | None) -> pd.DataFrame:
    """Return a row for each surface report, and for each level of the other reports."""
    count_messages(path, "BUFR")
    pdbufr = require("pdbufr", "bufr", "Reading BUFR")
    measured = _measured_keys(variables)
    survey = _survey(eccodes_for("BUFR"), path, measured)

    parts = []
    if survey.messages[_Kind.SURFACE]:
        parts.append(_surface_rows(pdbufr, path, survey, measured))
    if survey.messages[_Kind.ALOFT] or survey.messages[_Kind.BALLOON]:
        # The cloud cover at a balloon's launch would be repeated at each level.
        of_levels = measured if variables else [key for key in measured if key != "cloudCoverTotal"]
        parts.append(_rows_aloft(pdbufr, path, survey, of_levels))
    if survey.messages[_Kind.SEA]:
        parts.append(pd.DataFrame(survey.sea_rows))
    table = pd.concat([part.dropna(axis=1, how="all").infer_objects() for part in parts], ignore_index=True)

    for name in variables or ():
        if name not in table and name not in _WINDS:
            raise FileError(f"has no values of {name!r}: name ecCodes' keys, such as 'airTemperature'")
    if not {"latitude", "longitude"} <= set(table) or not set(measured) & set(table):
        raise FileError("holds none of the usual quantities with positions: name its ecCodes keys with variables=")
    return _described(_completed(table), survey.units)


def _measured_keys(variables: Sequence[str] | None) -> list[str]:
    if not variables:
        return _MEASURED
    keys = [name for name in variables if name not in _WINDS]
    if _WINDS.keys() & set(variables):
        keys += [name for name in _MEASURED if name.startswith("wind") or name in _COMPONENTS.values()]
    return list(dict.fromkeys(keys))


def _survey(eccodes: ModuleType, path: Path, measured: list[str]) -> _Survey:
    """Sort the messages by kind. One of each layout is unpacked for its units, and so are all that are read here."""
    survey = _Survey()
    kinds: dict[tuple, _Kind] = {}
    are_read_here: dict[tuple, bool] = {}
    number = 0
    with path.open("rb") as file:
        while message := eccodes.codes_bufr_new_from_file(file):
            number += 1
            category = eccodes.codes_get(message, "dataCategory")
            layout = (category, *eccodes.codes_get_array(message, "unexpandedDescriptors"))
            is_new = layout not in kinds
            if is_new:
                keys = list(eccodes.codes_get_array(message, "expandedAbbreviations"))
                kinds[layout] = _kind_of(category, keys)
                are_read_here[layout] = kinds[layout] in (_Kind.ALOFT, _Kind.BALLOON) and needs_own_reading(keys)
            survey.messages[kinds[layout]].add(number)

            if is_new or are_read_here[layout] or kinds[layout] is _Kind.SEA:
                eccodes.codes_set(message, "unpack", 1)
                survey.units |= _units(eccodes, message, [*_PLACES, *_LEVELS, *DEPTHS, *measured])
            if kinds[layout] is _Kind.SEA:
                survey.sea_rows += sea_rows(eccodes, message, [*_LABELS, *_CLOCK, *_PLACES], measured)
            if are_read_here[layout]:
                survey.level_rows[number] = level_rows(
                    eccodes,
                    message,
                    describing=[*_LABELS, *_CLOCK, *_PLACES],
                    own=[*measured, *_LEVELS, *_OWN_HEIGHTS],
                    is_moving=category == _AIRCRAFT_CATEGORY,
                )
            eccodes.codes_release(message)
    return survey


def _kind_of(category: int, keys: list[str]) -> _Kind:
    """Tell the kind of a message from its category and from its template's keys, in which a loop stands once."""
    has_loop_of_depths = any(first in REPLICATIONS and second in DEPTHS for first, second in pairwise(keys))
    if has_loop_of_depths or (category == _SEA_CATEGORY and not set(DEPTHS).isdisjoint(keys)):
        return _Kind.SEA
    if category in _SURFACE_CATEGORIES:
        return _Kind.SURFACE

    in_loops = set(keys[first_loop(keys) :])
    has_other_levels = not in_loops.isdisjoint(["pressure", "geopotentialHeight", "geopotential"])
    has_one_height = "height" in keys[: first_loop(keys)] and "height" not in in_loops
    if has_other_levels and has_one_height and category != _AIRCRAFT_CATEGORY:
        return _Kind.BALLOON
    return _Kind.ALOFT


def _units(eccodes: ModuleType, message: Any, keys: list[str]) -> dict[str, str]:
    known = [key for key in keys if eccodes.codes_is_defined(message, f"#1#{key}")]
    units = {key: eccodes.codes_get(message, f"#1#{key}->units") for key in known}
    return {key: unit for key, unit in units.items() if "TABLE" not in unit}


def _surface_rows(pdbufr: ModuleType, path: Path, survey: _Survey, measured: list[str]) -> pd.DataFrame:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "not all BUFR messages/subsets have the same structure")
        wide = pdbufr.read_bufr(path, "data", flat=True, filters={"count": survey.messages[_Kind.SURFACE]})
    keys = dict.fromkeys([*_LABELS, *_CLOCK, *_PLACES, *measured])
    return wide.filter([f"#1#{key}" for key in keys]).rename(columns=lambda key: key.removeprefix("#1#"))


def _rows_aloft(pdbufr: ModuleType, path: Path, survey: _Survey, measured: list[str]) -> pd.DataFrame:
    """Return a row for each level. Its `height` is its own, whichever variables were asked for."""
    balloons = survey.messages[_Kind.BALLOON]
    keys = list(dict.fromkeys(["count", *_LABELS, *_CLOCK, *_PLACES, *measured, *_LEVELS, *_OWN_HEIGHTS]))
    parts = []
    others = (survey.messages[_Kind.ALOFT] | balloons) - survey.level_rows.keys()
    if others:
        parts.append(pdbufr.read_bufr(path, keys, filters={"count": others}, required_columns=False))
    if survey.level_rows:
        rows = [row | {"count": number} for number, own in survey.level_rows.items() for row in own]
        parts.append(pd.DataFrame(rows).dropna(axis=1, how="all"))
    levels = pd.concat(parts).reindex(columns=keys).sort_values("count", kind="stable", ignore_index=True)
    is_balloon = levels.pop("count").isin(balloons)

    own_height = pd.Series(np.nan, levels.index)
    for key, per_metre in _OWN_HEIGHTS.items():
        own_height = own_height.fillna(levels[key].astype(float) / per_metre)
    has_no_position = levels[["height", "pressure", "flightLevel"]].isna().all(axis=1)
    levels["height"] = levels["height"].astype(float).mask(is_balloon | has_no_position, own_height)
    if "oceanographicWaterTemperature" in levels:  # beside the ship that launched it, and at none of its levels
        levels["oceanographicWaterTemperature"] = levels["oceanographicWaterTemperature"].mask(is_balloon)

    unasked = [key for key in _OWN_HEIGHTS if key not in measured and key not in _LEVELS]
    return levels[levels[measured].notna().any(axis=1)].drop(columns=unasked)


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    """Add one time, one name for the station, the place that a balloon has drifted to, and the wind's components."""
    clock = table.reindex(columns=_CLOCK).astype(float).fillna({"minute": 0, "second": 0}).dropna()
    table = table.drop(columns=_CLOCK, errors="ignore").assign(time=pd.to_datetime(clock, errors="coerce"))
    if {"timePeriod", "latitudeDisplacement", "longitudeDisplacement"} <= set(table):
        since_launch = table["timePeriod"].where(table["latitudeDisplacement"].notna()).fillna(0)
        table["time"] += pd.to_timedelta(since_launch, "s")
    for name in ("latitude", "longitude"):
        if f"{name}Displacement" in table:
            table[name] += table.pop(f"{name}Displacement").fillna(0)
    _fold_at_poles(table)

    if {"blockNumber", "stationNumber"} <= set(table):
        number = table["blockNumber"] * 1000 + table["stationNumber"]
        table.insert(0, "station", number.map("{:05.0f}".format, na_action="ignore"))
    if "flightLevel" in table:
        table["pressure"] = _first_known(table, ["pressure"]).fillna(_standard_pressure(table["flightLevel"]))

    table = _with_winds(table)
    for name, key in _COMPONENTS.items():
        if key in table:
            table[name] = _first_known(table, [key, name])
    for name in table.columns:
        is_code = _codes(name, table[name])
        if is_code is not None and is_code.any():
            table[name] = table[name].mask(is_code)
    return table.drop(columns="timePeriod", errors="ignore")


def _fold_at_poles(table: pd.DataFrame) -> None:
    """Bring back latitudes that lie just past a pole, by ecCodes' rounding or by a balloon's drift."""
    excess = table["latitude"].abs() - 90
    is_past = (excess > 0) & (excess < 5)
    if is_past.any():
        table["latitude"] = table["latitude"].mask(is_past, np.sign(table["latitude"]) * (90 - excess.round(6)))
        table["longitude"] = table["longitude"].mask(is_past & (excess > 1e-6), table["longitude"] % 360 - 180)


def _first_known(table: pd.DataFrame, names: Sequence[str]) -> pd.Series:
    return table.reindex(columns=names).astype(float).bfill(axis=1)[names[0]]


def _with_winds(table: pd.DataFrame) -> pd.DataFrame:
    speed = _first_known(table, ["windSpeed", "windSpeedAt10M"])
    if speed.isna().all():
        return table
    direction = _first_known(table, ["windDirection", "windDirectionAt10M"])
    is_variable = (direction == 0) & (speed > 0)  # north is 360
    direction = direction.mask(is_variable).mask(speed == 0, 0)
    return table.assign(**{name: -speed * part(np.radians(direction)) for name, part in _WINDS.items()})


def _codes(name: str, values: pd.Series) -> pd.Series | None:
    """Mark the numbers that the WMO's regulations give another meaning than a value, if this key has any."""
    if values.dtype.kind not in "iuf":
        return None
    if name == "cloudCoverTotal":
        return values > 100  # 113 means that the sky is obscured
    if re.fullmatch(r"total(Accumulated)?Precipitation.*|totalSnowDepth|depthOfFreshSnow", name):
        return values < 0  # a trace, or a cover that is not continuous
    if re.fullmatch(r"(wind|current|waves|swell\w*|maximumWindGust)Direction(At10M)?", name):
        return values == 0  # calm or variable, since north is 360
    return None


def _described(table: pd.DataFrame, units: dict[str, str]) -> pd.DataFrame:
    """Attach the units, and give the vertical positions and the station's height their standard names."""
    units = units | dict.fromkeys(_WINDS, "m s-1") | {"pressure": "Pa", "height": "m", "depth": "m", "elevation": "m"}
    units |= {"latitude": "degrees_north", "longitude": "degrees_east"}
    for name, keys in (("depth", DEPTHS[:2]), ("elevation", _ELEVATIONS)):
        if not set(keys).isdisjoint(table):
            table[name] = _first_known(table, keys)
    table.attrs["units"] = {name: unit for name, unit in units.items() if name in table}

    standard_names = dict.fromkeys(_ELEVATIONS, "surface_altitude") | {"nonCoordinatePressure": "surface_air_pressure"}
    if "waterPressure" in table and "pressure" not in table:
        add_alias(table, "pressure", "waterPressure")
        standard_names["pressure"] = "sea_water_pressure"
    table.attrs["standard_name"] = {name: each for name, each in standard_names.items() if name in table}
    return table


def _standard_pressure(height: pd.Series) -> pd.Series:
    """Return the pressure of a flight level, which is given as a height in metres in ICAO's standard atmosphere."""
    troposphere = (1 - height.clip(upper=11000) / 44330.8) ** 5.25588
    stratosphere = np.exp((11000 - height.clip(lower=11000)) / 6341.6)
    return 101325 * troposphere * stratosphere
