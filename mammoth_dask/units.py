"""Convert values between declared units. pint does the arithmetic, and is imported only when there is some to do."""

from __future__ import annotations

import math
import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["convert", "full_turn", "is_length", "is_pressure", "is_speed", "is_stress", "is_temperature"]

MIXED = " or "
"""It joins the units of a column whose rows have several, which cannot be converted to each other."""

# Spellings that pint lacks or misreads: to it "mb" is a millibarn and "degrees C" a product.
_DEGREES = r"(?:°|º|o(?=[cfk]$)|deg(?:ree)?s?\.?)[ _]?"
_SPELLINGS = {
    "degC": rf"(?:{_DEGREES})?(?:c|celsius|celcius|centigrade)|℃",
    "degF": rf"(?:{_DEGREES})?(?:f|fahrenheit)",
    "K": rf"(?:{_DEGREES})?(?:k|kelvins?)",
    "degree": rf"{_DEGREES}(?:n|north|e|east|t|true)?",
    "Pa": r"pa|pascals?",
    "hPa": r"hpa|hectopascals?|mb|mbars?|millibars?",
    "dbar": r"(?-i:db)|dbars?|decibars?",
    "kPa": r"kpa",
    "m": r"m( of water( equivalent)?)?|gpm|meters?|metres?",
    "cm": r"cm",
    "mm": r"(?-i:mm|MM)",
    "cm s-1": r"cm ?/ ?s(ec)?|cms\^?-1",
    "mm day-1": r"mm ?/ ?d(ay)?",
    "g kg-1": r"g ?/ ?kg|gkg-1",
    "kg kg-1": r"kg ?/ ?kg|kgkg-1",
    "W m-2": r"w ?/ ?m\^?2|wm-2",
    "survey_foot": r"us[ _]survey[ _]f(oo|ee)t|us-ft|ftus|foot_us",
    "km": r"km|kilometers?|kilometres?",
    "m s-1": r"m ?/ ?s(ec)?|ms(\^|\*\*)?-1|mps|m[ .]s(ec)?(\^|\*\*)?-1|met(er|re)s? per second",
    "km h-1": r"km ?/ ?hr?|kmh(-1)?|kph",
    "mm h-1": r"mm ?/ ?h(r|our)?|mmh(r)?-1",
    "DU": r"du|dobson([ _]units?)?s?",
    "knot": r"kts?|knots?",
    "psu": r"psu|pss|pss-?78|practical_salinity_units?",
    "ppt": r"ppt",
    "dBZ": r"dbz",
    "1": r"1|unitless|dimensionless|none|fraction|\(?0 ?- ?1\)?",
    "": r"|unknown|n/a|-",
}
_FACTOR = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+)(?:\s+(?![\s/])(.+))?")
# A rate whose period has a number, as in "mm/24h", "mm per 3 hours" and "mm (10 min)-1".
_NUMBERED = r"(?P<count>\d+(?:\.\d+)?)[ _-]?(?P<per>[A-Za-z]+)"
_RATES = (
    re.compile(rf"(?P<amount>.+?)(?: ?/ ?|[ _]per[ _])\(?{_NUMBERED}\)?"),
    re.compile(rf"(?P<amount>.+?)[ .]?\({_NUMBERED}\)(?:\^|\*\*)?-1"),
)
_UDUNITS = (
    "@alias meter = gpm",
    "@alias degC = C = deg_C = Celsius = degrees_Celsius",
    "@alias kelvin = deg_K",
    "@alias hour = h",
    "@alias degree = degrees_north = degree_north = degrees_N = degree_N = degreesN = degreeN",
    "@alias degree = degrees_east = degree_east = degrees_E = degree_E = degreesE = degreeE",
    "practical_salinity_unit = [] = psu = PSU",
)
"""Names that pint lacks, or by which it means something else."""
_PERIODS = {"h": r"h|hrs?|hours?", "min": r"mn|mins?|minutes?", "day": r"d|days?", "s": r"s|secs?|seconds?"}


class _Unit(NamedTuple):
    """A unit as a multiple of a named one: "100 Pa" has the factor 100."""

    factor: float
    name: str


_ONE = _Unit(1.0, "1")
_THOUSANDTH = _Unit(1e-3, "1")
_PSU = _Unit(1.0, "psu")
_PPT = _Unit(1.0, "ppt")

# Units that are a fixed multiple of one that pint knows, in lower case.
_MULTIPLES = {
    "du": _Unit(4.4615e-4, "mol m-2"),
    "ppm": _Unit(1e-6, "mol mol-1"),
    "ppb": _Unit(1e-9, "mol mol-1"),
    "ppmv": _Unit(1e-6, "mol mol-1"),
    "ppbv": _Unit(1e-9, "mol mol-1"),
    "pptv": _Unit(1e-12, "mol mol-1"),
    "ppmm": _Unit(1e-6, "kg kg-1"),
    "ppmw": _Unit(1e-6, "kg kg-1"),
    "ppbm": _Unit(1e-9, "kg kg-1"),
    "ppbw": _Unit(1e-9, "kg kg-1"),
}

_SLOWEST_FLOW = 0.005
"""In m/s. Winds, currents and ice drift are given in larger units, such as cm/s and km/day, and rain in smaller."""


def convert(
    values: ArrayLike, source: str | None, target: str | None, *, what: str, difference: bool = False
) -> np.ndarray:
    """Express values in another unit.

    Parameters
    ----------
    values : array_like
        Numbers in the unit `source`. They are never changed in place.
    source, target : str or None
        Units as files write them. Where either is undeclared, the values are returned as they are.
    what : str
        The name of the values, for the error message.
    difference : bool
        True for standard deviations, radii and anomalies, which are scaled but never offset: 1 °C of error is 1 K.

    Returns
    -------
    numpy.ndarray
        The values; float64 if they were converted.

    Raises
    ------
    ValueError
        If a unit is unknown, or the two measure different things.
    """
    array = np.asanyarray(values)
    if not source or not target or source == target:
        return array
    if MIXED in source:
        raise ValueError(
            f"cannot convert {what} to {target!r}, since its rows differ in their unit, which is {source}. Declare the "
            f"unit of all rows, or rename the column in one of the tables that were joined, if they mean other things"
        )
    old = _parse(source)
    new = _parse(target)
    if old == new or not old.name or not new.name or _are_salinities(old, new):
        return array

    try:
        if {old, new} == {_ONE, _THOUSANDTH}:
            raise ValueError("they are the same for salinity, and a factor of 1000 apart for anything else")
        return _rescale(array.astype(np.float64), old, new, difference)
    except ValueError as error:
        raise ValueError(
            f"cannot convert {what} from {source!r} to {target!r}: {error}. Correct the unit that is wrong, "
            "or convert the values yourself and declare the same unit on both sides."
        ) from None


def check_known(unit: str | None) -> None:
    """Raise a ValueError if a unit is given, but cannot be read."""
    name = _parse(unit).name if unit else ""
    if name not in ("", "ppt", "dBZ"):
        try:
            _pint_unit(name)
        except ValueError:
            raise ValueError(
                f"{unit!r} is not a known unit: write one such as 'K', 'm s-1', 'kg m-2' or '1', or leave it out"
            ) from None


def is_pressure(unit: str | None) -> bool:
    """Tell whether a unit measures pressure. An unknown or undeclared one does not."""
    return _measures(unit, ("Pa", "hPa", "kPa", "dbar"))


def is_length(unit: str | None) -> bool:
    """Tell whether a unit measures length. An unknown or undeclared one does not."""
    return _measures(unit, ("m", "km", "cm", "mm"))


def is_temperature(unit: str | None) -> bool:
    """Tell whether a unit is kelvins, degrees Celsius or degrees Fahrenheit, in any usual spelling."""
    return _parse(unit or "").name in ("K", "degC", "degF")


def is_speed(unit: str | None) -> bool:
    """Tell whether a unit is one of winds and currents, such as m/s or knots. Millimetres an hour are not."""
    # Most units show without pint, which is slow to import, that they are no length over a time.
    if not re.match(r"[\d.e -]*(k|c|centi|kilo)?(m(?!g|ol|illi[bg]|icro)|kn|kt|kph|f)", str(unit), re.IGNORECASE):
        return False
    if not _measures(unit, ("m s-1", "cm s-1", "km h-1", "knot")):
        return False
    return bool(convert(1.0, unit, "m s-1", what="a speed") > _SLOWEST_FLOW)


def is_stress(unit: str | None) -> bool:
    """Tell whether a unit is written as a force on an area, as a stress's is and a pressure's seldom."""
    return bool(re.match(r"(N|newtons?|dyn(es?)?)\b", str(unit).strip(), re.IGNORECASE)) and is_pressure(unit)


def full_turn(unit: str | None) -> float | None:
    """Return 360 for degrees of angle and 2π for radians. Return None for any other unit, and those of position."""
    name = str(unit).strip("\0 \t\n")
    if re.fullmatch(r"rad(ians?)?", name, re.IGNORECASE):
        return math.tau
    reference = r"t|true|magnetic|\(?(clockwise|from|cw|true|relative)\b.*"
    if re.fullmatch(rf"(arc_?|angular_)?{_DEGREES}({reference})?", name.replace("_from_", " from "), re.IGNORECASE):
        return 360.0
    return None


def _are_salinities(old: _Unit, new: _Unit) -> bool:
    """Return whether both are names for practical salinity, which files call psu, ppt, 1e-3 or 1."""
    both = {old, new}
    return both == {_PPT, _THOUSANDTH} or (_PSU in both and both <= {_PSU, _PPT, _ONE, _THOUSANDTH})


def _measures(unit: str | None, usual: tuple[str, ...]) -> bool:
    """Return whether a unit measures the same as the `usual` ones. Common spellings are answered without pint."""
    name = _parse(unit or "").name
    if name in _SPELLINGS or re.fullmatch(r"(sigma_)?level|layer", name):
        return name in usual
    try:
        return bool(_pint_unit(name).is_compatible_with(usual[0]))
    except ValueError:
        return False


@lru_cache(maxsize=1024)
def _parse(unit: str) -> _Unit:
    """Split a unit such as "10000.0 Pa" into its factor and a spelling that pint reads correctly."""
    name = str(unit).strip("\0 \t\n")
    for pattern in _RATES:
        rate = pattern.fullmatch(name)
        if rate and float(rate["count"]):
            amount = _parse(rate["amount"])
            period = _respelt(rate["per"], _PERIODS)
            return _Unit(amount.factor / float(rate["count"]), _respelt(f"{amount.name} / {period}", _SPELLINGS))

    factor = 1.0
    name = re.sub(r"^10(?:\^|\*\*)\(?([-+]?\d+)\)?|^10(-\d+)", lambda power: f"1e{power[1] or power[2]}", name)
    scaled = _FACTOR.fullmatch(name)
    if scaled:
        factor = float(scaled[1])
        name = scaled[2] or "1"

    name = _respelt(name, _SPELLINGS)
    multiple = _MULTIPLES.get(name.lower(), _Unit(1.0, name))
    name = multiple.name.replace("_per_", " / ")
    name = re.sub(r"(?<=[A-Za-z])\+(?=\d)", "", name)  # m+2
    return _Unit(factor * multiple.factor, name)


def _respelt(name: str, spellings: dict[str, str]) -> str:
    """Return the first of the spellings whose pattern matches the name, or else the name itself."""
    for spelling, pattern in spellings.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            return spelling
    return name


def _rescale(values: np.ndarray, old: _Unit, new: _Unit, difference: bool) -> np.ndarray:
    """Convert between two parsed units. Raise a ValueError with the reason if that cannot be done safely."""
    if old.name == new.name:
        return values * (old.factor / new.factor)
    source = _pint_unit(old.name)
    target = _pint_unit(new.name)
    registry = _registry()

    # Base units, not dimensions: pint's angles are dimensionless, and would turn into percent.
    if registry.get_base_units(source)[1] != registry.get_base_units(target)[1]:
        return values * (_water_factor(source, target) * old.factor / new.factor)

    _check_ratios(old, new, difference, values)
    if difference:
        source_step = registry.Quantity(1.0, source) - registry.Quantity(0.0, source)
        target_step = registry.Quantity(1.0, target) - registry.Quantity(0.0, target)
        return values * (float(source_step.m_as(target_step.units)) * old.factor / new.factor)
    return registry.convert(values * old.factor, source, target) / new.factor


def _water_factor(source: Any, target: Any) -> float:
    """Return the factor between a depth of water and its mass per area, or between rates of those."""
    powers = [source.dimensionality, target.dimensionality]
    is_depth_and_mass = {(each["[length]"], each["[mass]"]) for each in powers} == {(1, 0), (-2, 1)}
    if is_depth_and_mass and all(each["[time]"] in (0, -1) for each in powers):
        density = 1000.0 * _registry().Unit("kg m-3")
        for power in (1, -1):
            water = (1.0 * source) * density**power
            if water.is_compatible_with(target):
                return float(water.m_as(target))
    raise ValueError("they measure different things")


def _check_ratios(old: _Unit, new: _Unit, difference: bool, values: np.ndarray) -> None:
    """Refuse conversions between ratios that pint would allow, such as from a share of the moles to one of the mass."""
    old_ratio = _ratio_of(old.name)
    new_ratio = _ratio_of(new.name)
    if {old_ratio, new_ratio} == {"mass", "amount"}:
        raise ValueError("a ratio by mass and one by moles or volume differ by the molar masses")
    if difference:
        return
    if new == _ONE and old_ratio == "mass" and _looks_salty(values, old):
        raise ValueError("'1' can mean practical salinity, which is about 35, or a share of the mass")
    if old == _ONE and new_ratio == "mass" and (abs(values) > 1).any():
        raise ValueError("a share of the mass cannot exceed 1. If this is practical salinity, declare it as 'psu'")


def _looks_salty(values: np.ndarray, unit: _Unit) -> bool:
    """Return whether the median is near 35 g/kg, which is usual for salt in the sea and too high for water in air."""
    grams = _registry().convert(values[np.isfinite(values)] * unit.factor, _pint_unit(unit.name), "g/kg")
    return bool(grams.size and 28 < np.median(grams) < 45)


def _ratio_of(name: str) -> str | None:
    """Return whether a unit is a ratio by "mass" or by "amount" (moles or volume), or None if it is neither."""
    if not _pint_unit(name).dimensionless:
        return None
    if re.search(r"mol|lit(er|re)|\bm(\*\*|\^)?3", name):
        return "amount"
    return "mass" if re.search(r"g\b|gram|psu", name) else None


def _pint_unit(name: str) -> Any:
    if name == "ppt":
        raise ValueError("'ppt' can mean parts per thousand or per trillion")
    if name == "dBZ":
        raise ValueError("'dBZ' is logarithmic and converts to nothing else")
    registry = _registry()
    try:
        # UDUNITS multiplies with a dot, as in mS.cm-1.
        return registry.Unit("g/kg" if name == "psu" else re.sub(r"\.(?=[A-Za-z])", " ", name))
    except Exception:  # pint's parser raises errors of many kinds, tokenize's among them
        raise ValueError(f"{name!r} is not a known unit") from None


@cache
def _registry() -> Any:
    """Return a registry of our own. That of cf-xarray would replace pint's shared one, on which MetPy relies."""
    import pint

    registry: Any = pint.UnitRegistry(
        autoconvert_offset_to_baseunit=True, preprocessors=[_as_pint], on_redefinition="ignore"
    )
    for definition in _UDUNITS:
        registry.define(definition)
    return registry


def _as_pint(name: str) -> str:
    """Mark the powers that UDUNITS writes bare, as in "m2 s-2". The exponent of a number such as 1e-3 is none."""
    return re.sub(r"(?<=[A-Za-z])(?<![-\d][eE])(?=[-\d])", "**", name).replace("%", "percent")
