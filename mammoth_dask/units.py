"""Convert values between declared units. pint does the arithmetic, and is imported only when there is some to do."""

from __future__ import annotations

import re
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

__all__ = ["convert", "is_length", "is_pressure", "is_temperature"]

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
    "km": r"km|kilometers?|kilometres?",
    "m s-1": r"m ?/ ?s(ec)?|ms(\^|\*\*)?-1|mps|m[ .]s(ec)?(\^|\*\*)?-1",
    "km h-1": r"km ?/ ?hr?|kmh(-1)?|kph",
    "mm h-1": r"mm ?/ ?h(r|our)?|mmh(r)?-1",
    "DU": r"du|dobson([ _]units?)?s?",
    "knot": r"kts?|knots?",
    "psu": r"psu|pss|pss-?78|practical_salinity_units?",
    "dBZ": r"dbz",
    "1": r"1|unitless|dimensionless|none|fraction|\(?0 ?- ?1\)?",
    "": r"|unknown|n/a|-",
}
_FACTOR = re.compile(r"(\d+\.?\d*(?:[eE][-+]?\d+)?|\.\d+)(?:\s+(?![\s/])(.+))?")
_SALINITY = {(1.0, "psu"), (1.0, "1"), (1e-3, "1"), (1.0, "ppt")}
# Units that are a fixed multiple of one that pint knows.
_MULTIPLES = {"DU": (4.4615e-4, "mol m-2"), "ppm": (1e-6, "mol mol-1"), "ppb": (1e-9, "mol mol-1")}
_MULTIPLES |= {f"pp{letter}v": (share, "mol mol-1") for letter, share in zip("mbt", (1e-6, 1e-9, 1e-12))}
_MULTIPLES |= {f"pp{letter}{by}": (share, "kg kg-1") for letter, share in zip("mb", (1e-6, 1e-9)) for by in "mw"}

_Unit = tuple[float, str]
"""A factor and a name: "100 Pa" is (100.0, "Pa")."""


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
        True for standard deviations and radii, which are scaled but never offset: 1 °C of error is 1 K.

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
    old = _parse(source)
    new = _parse(target)
    if old == new or not old[1] or not new[1]:
        return array
    # Practical salinity is the same number whether a file calls its unit psu, 1e-3 or 1.
    if {old, new} <= _SALINITY and "psu" in (old[1], new[1]):
        return array
    try:
        if {old, new} == {(1.0, "1"), (1e-3, "1")}:
            raise ValueError("they are the same for salinity, and a factor of 1000 apart for anything else")
        return _rescale(array.astype(np.float64), old, new, difference)
    except ValueError as error:
        raise ValueError(
            f"cannot convert {what} from {source!r} to {target!r}: {error}. Correct the unit that is wrong, "
            "or convert the values yourself and declare the same unit on both sides."
        ) from None


def is_pressure(unit: str | None) -> bool:
    """Tell whether a unit measures pressure. An unknown or undeclared one does not."""
    return _measures(unit, ("Pa", "hPa", "kPa", "dbar"))


def is_length(unit: str | None) -> bool:
    """Tell whether a unit measures length. An unknown or undeclared one does not."""
    return _measures(unit, ("m", "km", "cm", "mm"))


def is_temperature(unit: str | None) -> bool:
    """Tell whether a unit is kelvins, degrees Celsius or degrees Fahrenheit, in any usual spelling."""
    return _parse(unit or "")[1] in ("K", "degC", "degF")


def _measures(unit: str | None, usual: tuple[str, ...]) -> bool:
    """Return whether a unit measures the same as the `usual` ones. Common spellings are answered without pint."""
    name = _parse(unit or "")[1]
    if name in _SPELLINGS or re.fullmatch(r"(sigma_)?level|layer", name):
        return name in usual
    try:
        return bool(_pint_unit(name).is_compatible_with(usual[0]))
    except ValueError:
        return False


def _parse(unit: str) -> _Unit:
    """Split a unit such as "10000.0 Pa" into its factor and a spelling that pint reads correctly."""
    factor = 1.0
    name = str(unit).strip("\0 \t\n")
    name = re.sub(r"^10(?:\^|\*\*)\(?([-+]?\d+)\)?|^10(-\d+)", lambda match: f"1e{match[1] or match[2]}", name)
    match = _FACTOR.fullmatch(name)
    if match:
        factor = float(match[1])
        name = match[2] or "1"
    for spelling, pattern in _SPELLINGS.items():
        if re.fullmatch(pattern, name, re.IGNORECASE):
            name = spelling
            break
    share, name = _MULTIPLES.get(name if name == "DU" else name.lower(), (1, name))
    return factor * share, re.sub(r"(?<=[A-Za-z])\+(?=\d)", "", name.replace("_per_", " / "))


def _rescale(values: np.ndarray, old: _Unit, new: _Unit, difference: bool) -> np.ndarray:
    """Convert between two parsed units. Raise a ValueError with the reason if that cannot be done safely."""
    if old[1] == new[1]:
        return values * (old[0] / new[0])
    source = _pint_unit(old[1])
    target = _pint_unit(new[1])
    registry = _registry()
    # Base units, not dimensions: pint's angles are dimensionless, and would turn into percent.
    bases = [registry.get_base_units(each)[1] for each in (source, target)]
    if bases[0] != bases[1]:
        if _is_rain(old[1], new[1]):
            density = 1000.0 * registry.Unit("kg m-3")
            for power in (1, -1):
                water = (1.0 * source) * density**power
                if water.is_compatible_with(target):
                    return values * (float(water.m_as(target)) * old[0] / new[0])
        raise ValueError("they measure different things")
    _check_ratios(old, new, difference, values)
    if difference:
        one = registry.Quantity(1.0, source)
        zero = registry.Quantity(0.0, source)
        step = (one - zero).m_as((registry.Quantity(1.0, target) - registry.Quantity(0.0, target)).units)
        return values * (float(step) * old[0] / new[0])
    return registry.convert(values * old[0], source, target) / new[0]


def _is_rain(*names: str) -> bool:
    """Return whether one unit is a depth and the other a mass per area, or rates of those. Both then measure water."""
    powers = [_pint_unit(name).dimensionality for name in names]
    kinds = {(each["[length]"], each["[mass]"]) for each in powers}
    return kinds == {(1, 0), (-2, 1)} and all(each["[time]"] in (0, -1) for each in powers)


def _check_ratios(old: _Unit, new: _Unit, difference: bool, values: np.ndarray) -> None:
    """Refuse conversions between ratios that pint would allow, such as from a share of the moles to one of the mass."""
    kinds = [_ratio_of(name) for _, name in (old, new)]
    if set(kinds) == {"mass", "amount"}:
        raise ValueError("a ratio by mass and one by moles or volume differ by the molar masses")
    if new == (1.0, "1") and old[1] != "1" and kinds[0] == "mass" and not difference and _looks_salty(values, old):
        raise ValueError("'1' can mean practical salinity, which is about 35, or a share of the mass")
    if old == (1.0, "1") and kinds[1] == "mass" and not difference and (abs(values) > 1).any():
        raise ValueError("a share of the mass cannot exceed 1. If this is practical salinity, declare it as 'psu'")


def _looks_salty(values: np.ndarray, unit: _Unit) -> bool:
    """Return whether the median is near 35 g/kg, which is usual for salt in the sea and too high for water in air."""
    grams = _registry().convert(values[np.isfinite(values)] * unit[0], _pint_unit(unit[1]), "g/kg")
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


def _registry() -> Any:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*matplotlib support")
        from cf_xarray.units import units
    return units
