"""Find the pressure of a state's levels, or their height or depth, where its vertical coordinate is something else."""

import re
from collections.abc import Hashable, Iterator, Sequence

import xarray as xr

from ..units import convert, is_length, is_pressure
from .dimensions import twins
from .levels import Levels
from .meaning import Meaning
from .place import Place
from .vertical import Vertical

_GRAVITY = 9.80665
"""In m/s², as it defines geopotential height."""
_GEOPOTENTIAL = re.compile(r"m(\*\*|\^)?[2²][ .]*(s(\*\*|\^)?(-2|⁻²)|/ *s(\*\*|\^)?[2²])|J[ .]*(kg(\*\*|\^)?-1|/ *kg)")

_PLAIN_NAMES = {"pressure": ("pressure",), "height": ("height", "altitude", "z"), "depth": ("depth", "z")}
_STANDARD_NAMES = {
    "pressure": ("air_pressure", "sea_water_pressure", "sea_water_pressure_due_to_sea_water"),
    "height": ("altitude", "height_above_mean_sea_level", "geopotential_height", "geopotential", "height"),
    "depth": ("depth",),
}
_USUAL_NAMES = {
    "pressure": re.compile(r"p|pres|press|prs|pfull|air_pressure|pressure", re.IGNORECASE),
    "height": re.compile(r"z|z3|zg|gh|ght|hgt|h|alt|zgrid|phi|altitude|(geopotential_?)?height|geopotential", re.I),
    "depth": re.compile(r"depth\w?|z_rho", re.IGNORECASE),
}


def counterpart(meaning: Meaning, what: str, dims: Sequence[Hashable], dim: str, place: Place | None) -> Levels | None:
    """Return the "pressure", "height" or "depth" of the levels along `dim`, at the points of a variable with `dims`.

    Where it differs between members, it is their mean. Return None if the state does not give it.
    """
    measure = "pressure" if what == "pressure" else "length"
    for name in _names(meaning, what, dim):
        levels = _in_metres(meaning.levels(name, dims, place))
        if dim in levels.values.dims and levels.vertical.measure == measure:
            return levels
    return None


def _names(meaning: Meaning, what: str, dim: str) -> Iterator[str]:
    """Yield the names that may give it: first those that a radius would take, then a variable that declares it."""
    ds = meaning.ds
    along = {}
    for name, values in ds.variables.items():
        if values.dtype.kind in "iuf" and any(own == dim or twins(ds, str(own), dim) for own in values.dims):
            along[str(name)] = values

    for name in _PLAIN_NAMES[what]:
        has_formula = any(name in each.names and not each.lacking(ds) for each in meaning.formulas)
        if (name in along or has_formula) and not meaning.doubt_about_levels(name):
            yield name

    fitting = {name: values for name, values in along.items() if _has_the_unit(values, what)}
    for standard_name in _STANDARD_NAMES[what]:
        declared = [name for name, values in fitting.items() if values.attrs.get("standard_name") == standard_name]
        yield from _only_one(declared, what)

    # A formula's term, such as WRF's P, is only a part.
    terms = {name for formula in meaning.formulas for name in formula.terms.values()}
    undeclared = [name for name, values in fitting.items() if values.attrs.get("standard_name", "unknown") == "unknown"]
    yield from _only_one(
        [name for name in undeclared if _USUAL_NAMES[what].fullmatch(name) and name not in terms], what
    )


def _only_one(names: list[str], what: str) -> list[str]:
    if len(names) > 1:
        raise ValueError(f"ds has the variables {names}, and either could be its levels' {what}: name one {what!r}")
    return names


def _has_the_unit(values: xr.Variable, what: str) -> bool:
    unit = values.attrs.get("units")
    if what == "pressure":
        return is_pressure(unit)
    return bool(_GEOPOTENTIAL.fullmatch(str(unit))) or unit == "gpm" or is_length(unit)


def _in_metres(levels: Levels) -> Levels:
    """Turn a geopotential, or a geopotential height in any unit, into a height above the sea."""
    attrs = levels.values.attrs
    unit = attrs.get("units")
    if _GEOPOTENTIAL.fullmatch(str(unit)):
        heights = levels.values.values.astype(float) / _GRAVITY
    elif unit == "gpm":
        heights = levels.values.values
    elif attrs.get("standard_name") == "geopotential_height":
        heights = convert(levels.values.values, unit, "m", what=levels.name)
    else:
        return levels
    values = xr.Variable(levels.values.dims, heights, {"units": "m", "standard_name": "altitude"})
    return levels._replace(values=values, vertical=Vertical("length", "up", ocean=False, reason="as a geopotential"))
