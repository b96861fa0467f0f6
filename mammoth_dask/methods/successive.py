"""Successive corrections: Cressman (1959) and Barnes (1964)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import dask.array as da
import numpy as np
import xarray as xr

from ..compiler.radius import Radius, in_unit_of, parse_radius
from ..compiler.table import Table
from ..core import RunKeywords, updated
from ..geometry.jit import read_only
from ..inputs import Observations, State, as_dataset, as_table, like
from ..kernels.records import Fields, Lazy
from .keywords import by_pass
from .priors import screen
from .problem import Problem
from .weighted_means import gathered_mean, scattered_mean

Length = float | str


def cressman(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    variable: str | None = None,
    value: str = "value",
    **keywords: Unpack[RunKeywords],
) -> State:
    """Add the weighted mean of innovations, with the weights (R² - d²) / (R² + d²).

    Parameters
    ----------
    ds, observations
        As for `run`, whose other keywords are taken too. Where `ds` is only a grid, the variable is created as the
        weighted mean of the values, NaN where none reaches.
    radius
        As for `run`, or a list of radii for several passes, each correcting the last.
    variable : str, optional
        The observed variable. By default the table's `variable` column says, or else `ds` has only one. A new
        variable is named after its column of values.
    value : str
        The column of values.

    Examples
    --------
    >>> cressman(xr.Dataset(coords={"x": [0, 1, 2, 9]}), {"x": [0, 2], "value": [1, 3]}, radius=2).value.values
    array([ 1.,  2.,  3., nan])
    """
    return like(ds, _correct(as_dataset(ds), observations, radius, None, variable, value, keywords))


def barnes(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    length_scale: Length | Sequence[Length],
    variable: str | None = None,
    value: str = "value",
    **keywords: Unpack[RunKeywords],
) -> State:
    """Like `cressman`, with the weights exp(-d² / 2L²).

    `length_scale` is L, with a unit or in that of the radius. For several passes either, or both, may be a list.
    """
    if length_scale is None:
        raise TypeError("length_scale=None is no distance: give a number, or one with a unit such as '100 km'")
    return like(ds, _correct(as_dataset(ds), observations, radius, length_scale, variable, value, keywords))


def _passes(radius: Any, length_scale: Any) -> list[tuple[Radius, float]]:
    """Each pass's radius, and 1/2L², which is zero for Cressman's weights."""
    radii, scales = by_pass(radius), by_pass(length_scale)
    count = max(len(radii), len(scales))
    if {len(radii), len(scales)} - {1, count} or not (radii and scales):
        raise ValueError(f"there are {len(radii)} radii and {len(scales)} length scales: give one of each a pass")
    passes = []
    for each, scale in zip(radii * (count // len(radii)), scales * (count // len(scales))):
        cutoff = parse_radius(each)[0]
        passes.append((each, 0.0 if scale is None else 0.5 / in_unit_of(scale, cutoff, "length_scale") ** 2))
    return passes


def _correct(
    ds: xr.Dataset,
    observations: Observations | None,
    radius: Any,
    length_scale: Any,
    variable: str | None,
    value: str,
    keywords: RunKeywords,
) -> xr.Dataset:
    passes, table = _passes(radius, length_scale), as_table(observations, ds)
    for number, (each, decay) in enumerate(passes):
        problem = Problem(ds, _within(table, each) if number else table, each, None, keywords)
        # A grid may come with a mask, which is nothing to correct.
        if creating := not problem.on_grid or bool(variable and variable not in ds and not problem.floats()):
            ds = _with_empty(problem, variable, value)
            problem = Problem(ds, problem.table, each, None, keywords)
        problem.options = replace(problem.options, along_rows=True)
        for name, own in problem.by_variable(variable, value, None):
            ds = updated(ds, _solve(own, name, decay, creating, counted=not number))
    return ds


def _solve(problem: Problem, name: str, decay: float, creating: bool, counted: bool) -> dict[str, da.Array]:
    return problem.solve(
        partial(_trigger, name=name, creating=creating),
        lambda layout: partial(_aggregate, name=name, decay=decay, creating=creating),
        sampled=[] if creating else [name],
        update=[name],
        counted=counted,
    )


def _within(table: Table, radius: Radius) -> Table:
    """A later pass may be narrower than a row's own radius."""
    if (column := table.find("radius")) is None:
        return table
    return table.assign(**{column: np.minimum(table.numbers(column), parse_radius(radius)[0].size)})


def _with_empty(problem: Problem, variable: str | None, value: str) -> xr.Dataset:
    """The grid, with what is observed as variables of NaN."""
    layout, units = problem.grids.layout(), _observed(problem.table, variable, value)
    if taken := [name for name in units if name in problem.ds.variables]:
        raise ValueError(
            f"ds already has {taken[0]!r}, which is no variable on its grid: drop it, or give another variable="
        )
    empty = np.broadcast_to(np.nan, layout.grid.shape)
    return problem.ds.assign(
        {name: xr.Variable(layout.dims, empty, {"units": unit} if unit else {}) for name, unit in units.items()}
    )


def _observed(table: Table, variable: str | None, value: str) -> dict[str, str | None]:
    """The names of the new variables, each with the unit of the column of values, or else of its first row."""
    column, listed = table.find(value), None if variable or not len(table) else table.find("variable")
    names = dict.fromkeys(table.columns[listed]) if listed else [variable or column or value]
    units = {}
    for name in names:
        rows = table.columns[listed] == name if listed else slice(None)
        declared = table.columns[each][rows] if (each := table.find("units")) else ()
        units[str(name)] = table.units.get(column or "") or next((u for u in declared if isinstance(u, str)), None)
    return units


def _trigger(state: Lazy, obs: Lazy, name: str, creating: bool) -> dict[str, Any]:
    innovation = obs.value if creating else (obs.value - state[name].T).T
    return {"innovation": innovation, "drop": screen(innovation, None, None)}


def _aggregate(transitions: Lazy, state: Lazy, name: str, decay: float, creating: bool) -> Fields:
    innovations, mean_of = transitions.shared.innovation, partial(_mean, transitions, decay)
    mean = mean_of(innovations) if innovations.ndim == 1 else np.stack(list(map(mean_of, innovations.T)), axis=1)
    return {name: mean if creating else np.where(np.isnan(mean), state[name], state[name] + mean)}


def _mean(transitions: Lazy, decay: float, values: np.ndarray) -> np.ndarray:
    if "_span" in transitions:
        return scattered_mean(*transitions._span, read_only(values), decay)
    cover = transitions._cover
    means = gathered_mean(cover.space, cover.points, cover.sites, cover.candidates, read_only(values), decay)
    return means[cover.covered]
