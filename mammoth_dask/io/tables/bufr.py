"""Surface reports, soundings and aircraft reports in BUFR, through pdbufr. Columns have ecCodes' names."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import numpy as np
import pandas as pd

from ..errors import FileError, require
from ..formats.messages import count_messages, eccodes_for

_SURFACE = (0, 1)
"""The categories of data with one row a report. In others, each level is a row."""
_CLOCK = ["year", "month", "day", "hour", "minute", "second"]
_LABELS = [
    *("blockNumber", "stationNumber", "shipOrMobileLandStationIdentifier"),
    *("aircraftFlightNumber", "aircraftRegistrationNumberOrOtherIdentification"),
]
_PLACES = ["latitude", "longitude", "heightOfStation", "heightOfStationGroundAboveMeanSeaLevel"]
_LEVELS = [
    "pressure",
    "height",
    "flightLevel",
    "geopotentialHeight",
    "timePeriod",
    "latitudeDisplacement",
    "longitudeDisplacement",
]
_MEASURED = [
    *("airTemperature", "airTemperatureAt2M", "dewpointTemperature", "dewpointTemperatureAt2M"),
    *("relativeHumidity", "specificHumidity", "mixingRatio", "oceanographicWaterTemperature"),
    *("windSpeed", "windDirection", "windSpeedAt10M", "windDirectionAt10M"),
    *(
        "nonCoordinatePressure",
        "pressureReducedToMeanSeaLevel",
        "nonCoordinateGeopotential",
        "nonCoordinateGeopotentialHeight",
    ),
    *("horizontalVisibility", "cloudCoverTotal", "totalSnowDepth"),
    *(f"totalPrecipitationPast{span}" for span in ("1Hour", "3Hours", "6Hours", "12Hours", "24Hours")),
]
_WINDS = {"eastward_wind": np.sin, "northward_wind": np.cos}


def read_bufr(path: Path, variables: Sequence[str] | None) -> pd.DataFrame:
    """Return a row for each surface report, and for each level of the other reports."""
    count_messages(path, "BUFR")
    pdbufr = require("pdbufr", "bufr", "Reading BUFR")
    measured = [name for name in variables if name not in _WINDS] if variables else _MEASURED
    if variables and _WINDS.keys() & set(variables):
        measured += [name for name in _MEASURED if name.startswith("wind") and name not in measured]
    categories, units = _survey(eccodes_for("BUFR"), path, [*_PLACES, *_LEVELS, *measured])
    keys = list(dict.fromkeys([*_LABELS, *_CLOCK, *_PLACES, *measured]))
    parts = []
    surface = [each for each in categories if each in _SURFACE]
    if surface:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "not all BUFR messages/subsets have the same structure")
            wide = pdbufr.read_bufr(path, "data", flat=True, filters={"dataCategory": surface})
        parts.append(wide.filter([f"#1#{key}" for key in keys]).rename(columns=lambda key: key.removeprefix("#1#")))
    aloft = [each for each in categories if each not in _SURFACE]
    if aloft:
        columns = [key for key in dict.fromkeys([*keys, *_LEVELS]) if key != "cloudCoverTotal" or variables]
        levels = pdbufr.read_bufr(path, columns, filters={"dataCategory": aloft}, required_columns=False)
        parts.append(levels[levels.filter(measured).notna().any(axis=1)])
    table = pd.concat([part.dropna(axis=1, how="all").infer_objects() for part in parts], ignore_index=True)
    missing = [name for name in variables or () if name not in table and name not in _WINDS]
    if missing:
        raise FileError(f"has no values of {missing[0]!r}: name ecCodes' keys, such as 'airTemperature'")
    if not {"latitude", "longitude"} <= set(table) or not set(measured) & set(table):
        raise FileError("holds none of the usual quantities with positions: name its ecCodes keys with variables=")
    table = _completed(table)
    units = units | dict.fromkeys(_WINDS, "m s-1") | {"pressure": "Pa"}
    units |= {"latitude": "degrees_north", "longitude": "degrees_east"}
    table.attrs["units"] = {name: unit for name, unit in units.items() if name in table}
    return table


def _survey(eccodes: ModuleType, path: Path, keys: list[str]) -> tuple[list[int], dict[str, str]]:
    """Return the categories of the messages, and the units of the keys. One message of each layout is unpacked."""
    categories = set()
    layouts = set()
    units = dict[str, str]()
    with path.open("rb") as file:
        while message := eccodes.codes_bufr_new_from_file(file):
            categories.add(eccodes.codes_get(message, "dataCategory"))
            layout = tuple(eccodes.codes_get_array(message, "unexpandedDescriptors"))
            if layout not in layouts:
                layouts.add(layout)
                eccodes.codes_set(message, "unpack", 1)
                known = (key for key in keys if eccodes.codes_is_defined(message, f"#1#{key}"))
                units |= {key: eccodes.codes_get(message, f"#1#{key}->units") for key in known}
            eccodes.codes_release(message)
    return sorted(categories), {key: unit for key, unit in units.items() if "TABLE" not in unit}


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    """Add one time, one name for the station, the place that a balloon has drifted to, and the wind's components."""
    clock = table.reindex(columns=_CLOCK).astype(float).fillna({"minute": 0, "second": 0}).dropna()
    table = table.drop(columns=_CLOCK, errors="ignore").assign(time=pd.to_datetime(clock, errors="coerce"))
    if "timePeriod" in table and {"latitudeDisplacement", "longitudeDisplacement"} <= set(table):
        since_launch = table["timePeriod"].where(table["latitudeDisplacement"].notna()).fillna(0)
        table["time"] += pd.to_timedelta(since_launch, "s")
    for name in ("latitude", "longitude"):
        table[name] += table.pop(f"{name}Displacement").fillna(0) if f"{name}Displacement" in table else 0
    if {"blockNumber", "stationNumber"} <= set(table):
        number = table["blockNumber"] * 1000 + table["stationNumber"]
        table.insert(0, "station", number.map("{:05.0f}".format, na_action="ignore"))
    if "flightLevel" in table:
        reported = table.reindex(columns=["pressure"])["pressure"]
        table["pressure"] = reported.fillna(_standard_pressure(table["flightLevel"]))
    speed, direction = (
        table.reindex(columns=[key, f"{key}At10M"]).astype(float).bfill(axis=1)[key]
        for key in ("windSpeed", "windDirection")
    )
    if speed.notna().any():
        is_variable = (direction == 0) & (speed > 0)  # north is 360
        direction = direction.mask(is_variable).mask(speed == 0, 0)
        table = table.assign(**{name: -speed * part(np.radians(direction)) for name, part in _WINDS.items()})
    return table.drop(columns="timePeriod", errors="ignore")


def _standard_pressure(height: pd.Series) -> pd.Series:
    """Return the pressure of a flight level, which is given as a height in metres in ICAO's standard atmosphere."""
    troposphere = (1 - height.clip(upper=11000) / 44330.8) ** 5.25588
    stratosphere = np.exp((11000 - height.clip(lower=11000)) / 6341.6)
    return 101325 * troposphere * stratosphere
