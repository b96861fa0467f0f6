"""What the two ensemble filters share: their keywords, their trigger, and what follows an update."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from ..compiler.functions import prepare
from ..compiler.layout import Layout
from ..compiler.radius import Radius
from ..compiler.table import Table, warn
from ..core import RunKeywords, updated
from ..inputs import Observations, as_dataset, as_table
from ..kernels.records import Fields, Lazy
from . import keywords
from .measurements import given_priors
from .observation_space import Serial
from .priors import GIVEN, Source, priors, screen
from .problem import Problem
from .tapers import Localisation, Taper

Operator = Callable[..., Any] | Mapping[str, Callable[..., Any]]
Bounds = Mapping[str, tuple[float | None, float | None]]
Update = Callable[[Lazy, np.ndarray, np.ndarray, float], None]
"""Given transitions, their weights, members of the shape (point, vector, member) and the inflation of their
perturbations, it updates the members in place, leaving alone each vector that is not finite."""


class EnsembleKeywords(RunKeywords, total=False):
    variable: str | None
    value: str
    error: float | str
    operator: Operator | None
    prior: str | None
    update: str | Sequence[str] | None
    bounds: Bounds | None
    max_observations: int | None


class Observing(NamedTuple):
    sources: tuple[Source, ...]
    sampled: list[str]
    members: tuple[int, ...]

    @property
    def has_operator(self) -> bool:
        return not all(isinstance(source, str) for source in self.sources)


def observe(
    problem: Problem,
    choices: Sequence[str],
    variable: str | None = None,
    value: str = "value",
    error: float | str | None = "error",
    operator: Operator | None = None,
    prior: str | None = None,
) -> Observing:
    """Read the problem's table, and say how each prior is made."""
    members = (problem.ds.sizes[problem.member],) if problem.member else ()
    if prior is not None and operator is not None:
        raise ValueError("prior= and operator= both say how priors are made: give one of them")
    if prior is not None:
        problem.table = problem.table.assign(
            **{GIVEN: given_priors(problem.table, prior, members[0] if members else 1)}
        )
        problem.measure("given", value, error, (), ["given"])
        return Observing((), [], members)
    if operator is not None and not isinstance(operator, Mapping):
        problem.measure("operated", value, error, (), ["operated"])
        return Observing((prepare(operator, "operator"),), problem.on_grid, members)
    operators = {name: prepare(function, "operator") for name, function in (operator or {}).items()}
    names = problem.measure(variable, value, error, choices, operators)
    sources = tuple(operators.get(name, name) for name in names)
    return Observing(sources, problem.on_grid if operators.keys() & set(names) else list(names), members)


def analyse(
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None,
    radius: Radius,
    member: str | None,
    taper: Taper,
    inflation: float,
    rtps: float,
    rtpp: float,
    outlier: float | None,
    more: EnsembleKeywords,
    kernel: Update,
    serial: Callable[[Layout, Table, Localisation], Serial] | None = None,
) -> xr.Dataset:
    rest: Any = dict(more)
    update, bounds, most = rest.pop("update", None), rest.pop("bounds", None), rest.pop("max_observations", None)
    about = {name: rest.pop(name) for name in ("variable", "value", "error", "operator", "prior") if name in rest}
    if about.get("error", "") is None:
        raise TypeError("error=None: an ensemble filter needs a standard deviation, or the name of a column of them")
    factor = keywords.positive("inflation", inflation) ** 0.5
    if factor**2 < 0.5:
        warn(f"inflation={inflation!r} is a factor, and shrinks the covariance: for 5% more, write 1.05")
    rtps, rtpp = keywords.relaxation("rtps", rtps, 2), keywords.relaxation("rtpp", rtpp, 1)
    outlier, dataset = keywords.optional_positive("outlier", outlier), as_dataset(ds)
    problem = Problem(dataset, as_table(observations, dataset), radius, member, rest)
    choices = _ensemble_variables(problem)
    update = _chosen(update, choices)
    limits = _limits(bounds, update)
    sources, sampled, members = observing = observe(problem, choices, **about)
    localisation = Localisation.of(taper, keywords.most_observations(most), problem.table)

    def aggregate(layout: Layout) -> Callable[..., Fields]:
        axes = {
            name: 1 + layout.riding([name]).index(str(problem.member))
            for name in update
            if name in layout.variables and layout.variables[name].writable
        }
        return partial(
            _aggregate,
            kernel=kernel,
            localisation=localisation,
            axes=axes,
            factor=factor,
            bounds=limits,
            rtps=rtps,
            rtpp=rtpp,
        )

    read = problem.on_grid if localisation.is_users else []
    arrays = problem.solve(
        partial(_trigger, sources=sources, members=members, factor=factor, outlier=outlier, localisation=localisation),
        aggregate,
        sampled=read if serial and read else sampled,
        update=update,
        read=read,
        columns=None if localisation.is_users or observing.has_operator else (),
        serial=serial
        and serial(problem.layout(problem.grids.split(update, by_layers=True)[0]), problem.table, localisation),
    )
    return updated(dataset, arrays)


def _ensemble_variables(problem: Problem) -> list[str]:
    ds, member = problem.ds, problem.member
    if member is None:
        raise ValueError(f"ds has no dimension of members: name one of {list(ds.dims)} with member=")
    if ds.sizes[member] < 2:
        raise ValueError(f"{member!r} has {ds.sizes[member]} member: an ensemble filter needs at least 2")
    if not (names := [name for name in problem.floats() if member in ds.variables[name].dims]):
        raise ValueError(f"ds has no float variable on the grid with the dimension {member!r}: convert one with astype")
    return names


def _chosen(update: str | Sequence[str] | None, choices: list[str]) -> list[str]:
    names = choices if update is None else [update] if isinstance(update, str) else list(dict.fromkeys(update))
    if not names or set(names) - set(choices):
        raise ValueError(
            f"update={update!r} must name float variables on the grid that have members: some of {choices}"
        )
    return names


def _limits(bounds: Bounds | None, update: Sequence[str]) -> dict[str, tuple[float, float]]:
    mistake = ValueError(
        f"bounds={bounds!r} must map updated variables, some of {list(update)}, to their lowest and highest "
        f"values, such as {{{update[0]!r}: (0, None)}}"
    )
    if not isinstance(bounds, Mapping | None):
        raise mistake
    limits = {}
    for name, pair in (bounds or {}).items():
        if name not in update or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise mistake
        low, high = (open_end if end is None else float(end) for end, open_end in zip(pair, (-np.inf, np.inf)))
        if not low <= high:
            raise mistake
        limits[name] = low, high
    return limits


def _trigger(
    state: Lazy,
    obs: Lazy,
    sources: Sequence[Source],
    members: tuple[int, ...],
    factor: float,
    outlier: float | None,
    localisation: Localisation,
) -> dict[str, Any]:
    with np.errstate(invalid="ignore"):
        prior = priors(state, obs, sources, members)
        mean = prior.mean(axis=1)
        perturbations, innovation = prior - mean[:, None], obs.value - mean
        deviation = np.hypot(obs.error, np.sqrt((perturbations**2).sum(axis=1) / (members[0] - 1)))
    fields = {"perturbations": perturbations * factor, "innovation": innovation, "error": obs.error}
    return fields | localisation.carried(obs) | {"drop": screen(innovation, deviation, outlier)}


def _aggregate(
    transitions: Lazy,
    state: Lazy,
    kernel: Update,
    localisation: Localisation,
    axes: Mapping[str, int],
    factor: float,
    rtps: float,
    rtpp: float,
    bounds: Mapping[str, tuple[float, float]],
) -> Fields:
    weights = localisation.weights(transitions, state)
    arrays = {name: np.moveaxis(state[name], axis, -1) for name, axis in axes.items()}
    vectors = [array.reshape(len(array), -1, array.shape[-1]) for array in arrays.values()]
    members = np.ascontiguousarray(vectors[0], float) if len(vectors) == 1 else np.concatenate(vectors, 1, dtype=float)
    members = np.ascontiguousarray(members)
    before = members.copy() if rtps or rtpp else None
    kernel(transitions, weights, members, factor)
    if before is not None:
        _relax(members, before, factor, rtps, rtpp)
    fields, parts = {}, np.split(members, np.cumsum([each.shape[1] for each in vectors])[:-1], axis=1)
    for (name, array), part in zip(arrays.items(), parts):
        part = part.clip(*bounds[name]) if name in bounds else part
        fields[name] = np.moveaxis(part.reshape(array.shape), -1, axes[name])
    return fields


def _relax(members: np.ndarray, before: np.ndarray, factor: float, rtps: float, rtpp: float) -> None:
    """Towards the inflated prior's perturbations (Zhang et al. 2004), then its spread (Whitaker and Hamill 2012)."""
    with np.errstate(invalid="ignore"):
        mean = members.mean(axis=2, keepdims=True)
        prior = (before - before.mean(axis=2, keepdims=True)) * factor
        posterior = (1 - rtpp) * (members - mean) + rtpp * prior
        if rtps:
            was, now = (np.sqrt((each * each).sum(axis=2, keepdims=True)) for each in (prior, posterior))
            posterior *= 1 + rtps * np.divide(was - now, now, out=np.zeros_like(now), where=now > 0)
        changed = np.isfinite(mean) & (members != before).any(axis=2, keepdims=True)
        np.copyto(members, mean + posterior, where=changed)
