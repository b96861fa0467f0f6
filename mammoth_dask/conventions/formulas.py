"""Compute pressure, height or depth from a model's levels, by appendix D of the CF conventions or its own rule."""

import inspect
import re
from collections.abc import Callable, Mapping
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..units import convert, is_pressure
from .dimensions import link
from .models import Model, Terms

_GRAVITY = 9.81
"""In m/s², as WRF has it."""
_SEA_WATER = 1035.0
"""Its density in kg/m³, as MOM6 has it by default."""
_VANISHED = 0.002
"""MOM6 keeps layers that hold no water up to a millimetre thick."""
_HIGHEST_HPA = 1200
"""No pressure in the atmosphere is over this many hectopascals, and none at the ground is under this many pascals."""


class Result(Enum):
    """What a formula gives. The values are the names by which `radius` and the observations may refer to it."""

    PRESSURE = ("pressure", "air_pressure")
    HEIGHT = ("height", "altitude", "z")
    OCEAN = ("depth", "z", "height", "altitude")


class _Rule(NamedTuple):
    gives: Result
    with_unit: tuple[str, ...]
    """The terms that are in the result's unit."""
    function: Callable[..., Any]
    """Its first parameter is a term that varies along the levels. A length that it returns counts up."""


def _stretched(s: Any, eta: Any, depth: Any, a: Any, b: Any, depth_c: Any) -> Any:
    curve = (1 - b) * np.sinh(a * s) / np.sinh(a) + b * (np.tanh(a * (s + 0.5)) / (2 * np.tanh(a / 2)) - 0.5)
    return eta * (1 + s) + depth_c * s + (depth - depth_c) * curve


def _generic_1(s: Any, c: Any, eta: Any, depth: Any, depth_c: Any) -> Any:
    still = depth_c * s + (depth - depth_c) * c
    return still + eta * (1 + still / depth)


def _generic_2(s: Any, c: Any, eta: Any, depth: Any, depth_c: Any) -> Any:
    return eta + (eta + depth) * (depth_c * s + depth * c) / (depth_c + depth)


def _sigma_over_z(sigma: Any, eta: Any, depth: Any, depth_c: Any, nsigma: Any, zlev: Any, dim: str) -> Any:
    """Return sigma levels above fixed ones. Older files count the former in `nsigma`, and newer leave `zlev` empty."""
    following = eta + sigma * (np.minimum(depth, depth_c) + eta)
    number = xr.Variable(dim, np.arange(1, sigma.sizes[dim] + 1))
    return following.where((number <= nsigma) | np.isnan(zlev), zlev)


def _stacked(h: Any, dim: str) -> Any:
    """Return the middles of layers that have these thicknesses, from the sea's surface downwards.

    On land every layer has vanished. It gets NaN, or it would pull the layers of the sea beside it to the surface.
    """
    middles = h / 2 - h.cumsum(dim, skipna=False)
    return middles.where(h.max(dim) > _VANISHED)


# cf-xarray has most of these too, but refuses terms without standard names, and errs in two of the ocean's.
_RULES = {
    "atmosphere_ln_pressure_coordinate": _Rule(Result.PRESSURE, ("p0",), lambda lev, p0: p0 * np.exp(-lev)),
    "atmosphere_sigma_coordinate": _Rule(
        Result.PRESSURE, ("ps", "ptop"), lambda sigma, ps, ptop: ptop + sigma * (ps - ptop)
    ),
    "atmosphere_hybrid_sigma_pressure_coordinate": _Rule(
        Result.PRESSURE, ("ps", "p0", "ap"), lambda b, ps, a, p0, ap: a * p0 + ap + b * ps
    ),
    "atmosphere_hybrid_height_coordinate": _Rule(Result.HEIGHT, ("a", "orog"), lambda a, b, orog: a + b * orog),
    "atmosphere_sleve_coordinate": _Rule(
        Result.HEIGHT,
        ("ztop", "zsurf1", "zsurf2"),
        lambda a, b1, b2, ztop, zsurf1, zsurf2: a * ztop + b1 * zsurf1 + b2 * zsurf2,
    ),
    "ocean_sigma_coordinate": _Rule(
        Result.OCEAN, ("depth", "eta"), lambda sigma, eta, depth: eta + sigma * (depth + eta)
    ),
    "ocean_s_coordinate": _Rule(Result.OCEAN, ("depth", "eta", "depth_c"), _stretched),
    "ocean_s_coordinate_g1": _Rule(Result.OCEAN, ("depth", "eta", "depth_c"), _generic_1),
    "ocean_s_coordinate_g2": _Rule(Result.OCEAN, ("depth", "eta", "depth_c"), _generic_2),
    "ocean_sigma_z_coordinate": _Rule(Result.OCEAN, ("depth", "eta", "depth_c", "zlev"), _sigma_over_z),
    # The rest are models' own.
    "hybrid_log_pressure": _Rule(Result.PRESSURE, (), lambda b, ap, lnps: ap + b * np.exp(lnps)),
    "wrf_pressure": _Rule(Result.PRESSURE, ("p", "base"), lambda p, base: p + base),
    "wrf_height": _Rule(Result.HEIGHT, (), lambda ph, base: (ph + base) / _GRAVITY),
    "layer_thickness": _Rule(Result.OCEAN, ("h",), _stacked),
    "layer_mass": _Rule(Result.OCEAN, (), lambda h, dim: _stacked(h / _SEA_WATER, dim)),
    "given_height": _Rule(Result.HEIGHT, ("z",), lambda z: z),
    "given_pressure": _Rule(Result.PRESSURE, ("p",), lambda p: p),
}

_BY_TERMS = {
    frozenset({"sigma", "eta", "depth"}): "ocean_sigma_coordinate",
    frozenset({"sigma", "ps", "ptop"}): "atmosphere_sigma_coordinate",
    frozenset({"ap", "b", "ps"}): "atmosphere_hybrid_sigma_pressure_coordinate",
    frozenset({"a", "b", "p0", "ps"}): "atmosphere_hybrid_sigma_pressure_coordinate",
    frozenset({"a", "b", "orog"}): "atmosphere_hybrid_height_coordinate",
}
"""Terms that only one of CF's formulas has. They identify it where the standard name is not CF's, as in FVCOM."""


class Formula(NamedTuple):
    """One way to compute a vertical coordinate.

    `terms` names the variable that holds each term. As CF says, a term that is not listed is zero.
    """

    standard_name: str
    terms: Mapping[str, str]
    reason: str
    dim: str | None
    """The dimension of the levels, if the file or the model says."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names by which `radius` and the observations may refer to the result."""
        return _RULES[self.standard_name].gives.value

    @property
    def plain_unit(self) -> str:
        """The unit of the result, where no term declares another."""
        return "Pa" if _RULES[self.standard_name].gives is Result.PRESSURE else "m"

    @property
    def spans_levels(self) -> bool:
        """Whether the result at one level depends on the other levels."""
        return "dim" in self._parameters

    @property
    def leading(self) -> str:
        """The variable that holds a term that varies along the levels."""
        return next(self.terms[term] for term in self._parameters if term in self.terms)

    @property
    def _parameters(self) -> list[str]:
        return list(inspect.signature(_RULES[self.standard_name].function).parameters)

    def lacking(self, ds: xr.Dataset) -> list[str]:
        """Return the variables that the formula needs and the dataset lacks."""
        return [name for name in self.terms.values() if name not in ds.variables]

    def evaluate(self, terms: Mapping[str, xr.Variable], name: str) -> xr.Variable:
        """Compute the coordinate from its terms. A length counts down if `name` is "depth", and otherwise up."""
        rule = _RULES[self.standard_name]
        if "ap" in self._parameters:
            terms = _with_constant_part(terms)
        units = {term: _unit_of(term, terms[term]) for term in rule.with_unit if term in terms}
        unit = next(filter(None, units.values()), self.plain_unit)

        arguments: dict[str, Any] = dict.fromkeys(self._parameters, 0.0)
        for term in arguments.keys() & terms.keys():
            values = convert(terms[term].values.astype(float), units.get(term), unit, what=f"the term {term!r}")
            arguments[term] = xr.Variable(terms[term].dims, values)
        if self.spans_levels:
            arguments["dim"] = self.dim
        result = rule.function(**arguments)

        attrs = {"units": unit, "positive": "down" if rule.gives is Result.PRESSURE else "up"}
        if rule.gives is Result.OCEAN:
            attrs["standard_name"] = "depth"
        if name == "depth":
            return xr.Variable(result.dims, -result.values, attrs | {"positive": "down"})
        return xr.Variable(result.dims, result.values, attrs)


def _with_constant_part(terms: Mapping[str, xr.Variable]) -> Mapping[str, xr.Variable]:
    """Rename the term `a` of hybrid levels to `ap` if it is itself a pressure, and no share of the reference `p0`."""
    if "a" not in terms or "ap" in terms:
        return terms
    a = terms["a"]
    if "p0" in terms and not is_pressure(a.attrs.get("units")) and not (a.values > 1).any():
        return terms
    return {term: values for term, values in terms.items() if term != "a"} | {"ap": a}


def _unit_of(term: str, values: xr.Variable) -> str | None:
    """Return a term's unit. A pressure that declares none may show it by its size."""
    unit: str | None = values.attrs.get("units")
    if unit or term not in ("ps", "p0", "ap", "ptop"):
        return unit
    if (values.values > _HIGHEST_HPA).any():
        return "Pa"
    is_at_the_ground = term in ("ps", "p0") and (values.values > _HIGHEST_HPA / 4).any()
    return "hPa" if is_at_the_ground else None


def formulas_of(ds: xr.Dataset, models: list[Model]) -> list[Formula]:
    """Return the formulas that the dataset declares in `formula_terms`, followed by those of its model."""
    bounds = {link(values, "bounds") for values in ds.variables.values()}
    found = []
    for name, values in ds.variables.items():
        listed = link(values, "formula_terms")
        if listed and name not in bounds:
            dim = str(values.dims[0]) if values.ndim == 1 else None
            declared = Terms(str(values.attrs.get("standard_name")), listed, dim)
            found.append(_formula(declared, f"from the formula_terms of {name}"))
    for model in models:
        found += [_formula(usual, f"by {model.name}'s conventions") for usual in model.formulas(ds)]
    return [formula for formula in found if formula.standard_name in _RULES]


def _formula(given: Terms, reason: str) -> Formula:
    terms = {term.lower(): name for term, name in re.findall(r"(\w+)\s*:\s*(\S+)", given.formula_terms)}
    standard = given.standard_name
    if standard not in _RULES:
        standard = _BY_TERMS.get(frozenset(terms), standard)
    return Formula(standard, terms, reason, given.dim)
