"""Find the method that a tool's keywords describe."""

from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any

import xarray as xr

from ...core import RunKeywords
from ..catalogue import METHODS
from ..filtering.esmda.solver import Esmda
from ..filtering.getkf.filter import Getkf
from ..filtering.letkf import Letkf
from ..interpolation.kriging import Kriging
from ..interpolation.optimal import OptimalInterpolation
from ..keywords import keywords_of
from ..method import SOLVERS, Method, Solver
from ..observing.call import member_of
from ..observing.keywords import ObservingKeywords
from ..successive.passes import Barnes, Cressman, as_list

METHOD_ENTRY = (
    "method : function, optional\n"
    "    The built-in method, such as `md.letkf`. By default it is inferred: ES-MDA if there is a `forward`,\n"
    "    kriging if there is a `covariance`, optimal interpolation if there is a `background_error`, the GETKF if\n"
    "    there are `modes`, else a filter if the observed variable has members, else a weighted mean."
)
DESCRIBING: tuple[Any, ...] = (METHOD_ENTRY, METHODS["letkf"], *METHODS.values())
"""Where a tool's help finds the entries of the keywords that it passes on."""

_ONLY_FOR_RESULTS = {"outputs", "stride"}


def solver_of(function: Any, tool: str) -> type[Solver]:
    if not callable(function) or function not in SOLVERS:
        names = ", ".join(f"md.{name}" for name in METHODS)
        given = getattr(function, "__name__", type(function).__name__)
        raise TypeError(f"{tool} takes a built-in method, not {given}: use one of {names}")
    return SOLVERS[function]


def method_for(
    function: Callable[..., Any] | None, ds: xr.Dataset, radius: Any, keywords: Mapping[str, Any], tool: str
) -> Method:
    """Return the method that `function` makes of these keywords, or else the one that they suggest.

    In that case, keywords of other methods are passed over, so that one mapping serves every call.
    """
    if function is None and "forward" in keywords:
        function = METHODS["esmda"]
    if function is not None:
        method = Method.of(solver_of(function, tool), radius, keywords)
        if tool == "plan" and isinstance(method.solver, Esmda):
            return replace(method, solver=replace(method.solver, forward=None))
        return method

    solver = _suggested(ds, radius, keywords)
    own = {*keywords_of(solver), *keywords_of(ObservingKeywords)} - _ONLY_FOR_RESULTS
    passed_over = method_keywords() - own
    kept = {name: value for name, value in keywords.items() if name not in passed_over}
    if solver is OptimalInterpolation:
        radius = next(iter(as_list(radius)), radius)
        if "buddy" not in kept:  # no verdict then depends on it
            kept.setdefault("length_scale", 1.0)
    return Method.of(solver, radius, kept, is_guessed=True)


def method_keywords() -> set[str]:
    """Return the keywords that some method takes, and that `run` does not."""
    names = {name for solver in SOLVERS.values() for name in solver.declared()}
    return names - {each.name for each in fields(RunKeywords)}


def _suggested(ds: xr.Dataset, radius: Any, keywords: Mapping[str, Any]) -> type[Solver]:
    if keywords.get("covariance") is not None:
        return Kriging
    if keywords.get("background_error") is not None:
        return OptimalInterpolation
    if keywords.get("length_scale") is not None:
        return Barnes
    if keywords.get("modes") is not None:
        return Getkf
    if keywords.get("static") is not None:
        return Letkf

    member = member_of(ds, keywords.get("member"))
    variable = keywords.get("variable")
    observed = [variable] if variable in ds.data_vars else ds.data_vars
    has_members = any(member in ds.variables[name].dims and ds.variables[name].dtype.kind == "f" for name in observed)
    is_ensemble = has_members and ds.sizes[member] > 1
    return Letkf if is_ensemble and not isinstance(radius, list | tuple) else Cressman
