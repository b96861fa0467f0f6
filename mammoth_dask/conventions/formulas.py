"""Compute pressure, height or depth from a model's levels, by appendix D of the CF conventions or its own rule."""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..units import convert
from .models import Model

PRESSURE = "pressure"
HEIGHT = "height"
OCEAN = "ocean"


def _stretched(s: Any, eta: Any, depth: Any, a: Any, b: Any, depth_c: Any) -> Any:
    curve = (1 - b) * np.sinh(a * s) / np.sinh(a) + b * (np.tanh(a * (s + 0.5)) / (2 * np.tanh(a / 2)) - 0.5)
    return eta * (1 + s) + depth_c * s + (depth - depth_c) * curve


def _generic_1(s: Any, c: Any, eta: Any, depth: Any, depth_c: Any) -> Any:
    still = depth_c * s + (depth - depth_c) * c
    return still + eta * (1 + still / depth)


def _generic_2(s: Any, c: Any, eta: Any, depth: Any, depth_c: Any) -> Any:
    return eta + (eta + depth) * (depth_c * s + depth * c) / (depth_c + depth)


# cf-xarray has most of these too, but refuses terms without standard names, and errs in two of the ocean's.
# An entry has what the formula gives, the terms that are in the result's unit, and the function.
# The function's first parameter is a term that varies along the levels.
_FORMULAS: dict[str, tuple[str, str, Callable[..., Any]]] = {
    "atmosphere_ln_pressure_coordinate": (PRESSURE, "p0", lambda lev, p0: p0 * np.exp(-lev)),
    "atmosphere_sigma_coordinate": (PRESSURE, "ps ptop", lambda sigma, ps, ptop: ptop + sigma * (ps - ptop)),
    "atmosphere_hybrid_sigma_pressure_coordinate": (
        PRESSURE,
        "ps p0 ap",
        lambda b, ps, a, p0, ap: a * p0 + ap + b * ps,
    ),
    "atmosphere_hybrid_height_coordinate": (HEIGHT, "a orog", lambda a, b, orog: a + b * orog),
    "atmosphere_sleve_coordinate": (
        HEIGHT,
        "ztop zsurf1 zsurf2",
        lambda a, b1, b2, ztop, zsurf1, zsurf2: a * ztop + b1 * zsurf1 + b2 * zsurf2,
    ),
    "ocean_sigma_coordinate": (OCEAN, "depth eta", lambda sigma, eta, depth: eta + sigma * (depth + eta)),
    "ocean_s_coordinate": (OCEAN, "depth eta depth_c", _stretched),
    "ocean_s_coordinate_g1": (OCEAN, "depth eta depth_c", _generic_1),
    "ocean_s_coordinate_g2": (OCEAN, "depth eta depth_c", _generic_2),
    "hybrid_log_pressure": (PRESSURE, "ap", lambda b, ap, lnps: ap + b * np.exp(lnps)),
    "wrf_pressure": (PRESSURE, "p base", lambda p, base: p + base),
    "wrf_height": (HEIGHT, "", lambda ph, base: (ph + base) / 9.81),
}
_NAMES = {
    PRESSURE: ("pressure", "air_pressure"),
    HEIGHT: ("height", "altitude", "z"),
    OCEAN: ("depth", "z", "height", "altitude"),
}


class Formula(NamedTuple):
    """One way to compute a vertical coordinate.

    `terms` names the variable that holds each term. As CF says, a term that is not listed is zero.
    """

    standard_name: str
    terms: Mapping[str, str]
    reason: str

    @property
    def gives(self) -> str:
        return _FORMULAS[self.standard_name][0]

    @property
    def names(self) -> tuple[str, ...]:
        """The names by which `radius` and the observations may refer to the result."""
        return _NAMES[self.gives]

    @property
    def parameters(self) -> list[str]:
        return list(inspect.signature(_FORMULAS[self.standard_name][2]).parameters)

    def lacking(self, ds: xr.Dataset) -> list[str]:
        """Return the variables that the formula needs and the dataset lacks."""
        return [name for name in self.terms.values() if name not in ds.variables]

    def evaluate(self, terms: Mapping[str, xr.Variable], name: str) -> xr.Variable:
        """Compute the coordinate from its terms. A length counts down if `name` is "depth", and otherwise up."""
        gives, with_unit, function = _FORMULAS[self.standard_name]
        units = {term: terms[term].attrs.get("units") for term in with_unit.split() if term in terms}
        # Without a reference pressure, `a` is itself a pressure.
        if "a" in terms and "ap" not in terms and "p0" not in terms and gives == PRESSURE:
            terms, units = {**terms, "ap": terms["a"]}, units | {"ap": terms["a"].attrs.get("units")}
        unit = next(filter(None, units.values()), "Pa" if gives == PRESSURE else "m")
        given: dict[str, Any] = dict.fromkeys(self.parameters, 0.0)
        for term in given.keys() & terms.keys():
            values = convert(terms[term].values.astype(float), units.get(term), unit, what=f"the term {term!r}")
            given[term] = xr.Variable(terms[term].dims, values)
        result = function(**given)
        is_depth = name == "depth"
        attrs = {"units": unit, "positive": "down" if is_depth or gives == PRESSURE else "up"}
        attrs |= {"standard_name": "depth"} if gives == OCEAN else {}
        return xr.Variable(result.dims, -result.values if is_depth else result.values, attrs)


def formulas_of(ds: xr.Dataset, models: list[Model]) -> list[Formula]:
    """Return the formulas that the dataset declares in `formula_terms`, followed by those of its model."""
    bounds = {each.attrs.get("bounds") for each in ds.variables.values()}
    found = []
    for name, values in ds.variables.items():
        terms = values.attrs.get("formula_terms", values.encoding.get("formula_terms"))
        if terms and name not in bounds:
            found.append((values.attrs.get("standard_name"), terms, f"from the formula_terms of {name}"))
    found += [(*each, f"by {model.name}'s conventions") for model in models for each in model.formulas(ds)]
    return [
        Formula(standard, {term.lower(): name for term, name in re.findall(r"(\w+)\s*:\s*(\S+)", terms)}, reason)
        for standard, terms, reason in found
        if standard in _FORMULAS
    ]
