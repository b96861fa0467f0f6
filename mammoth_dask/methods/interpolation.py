"""Optimal interpolation with Gaussian background correlations, solved at each point."""

from functools import partial
from typing import Any, Unpack

import dask.array as da
import numpy as np

from ..compiler.radius import Radius, in_unit_of
from ..core import RunKeywords, updated
from ..inputs import Observations, State, as_dataset, as_table, like
from ..kernels.records import Fields, Lazy
from .background import HEIGHT, Background, noise, read_background, unusable
from .estimates import Observed, estimates
from .keywords import most_observations, optional_positive
from .problem import Problem
from .tapers import keep_nearest

_MOST = 2000
"""Observations at one point. Their matrix takes 64 bytes an entry."""


def optimal_interpolation(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius,
    length_scale: float | str,
    background_error: float | str,
    outlier: float | None = None,
    variable: str | None = None,
    value: str = "value",
    error: float | str = "error",
    elevation: str | tuple[str, str] = "elevation",
    elevation_scale: float | None = None,
    max_observations: int | None = None,
    **keywords: Unpack[RunKeywords],
) -> State:
    """Correct a background with the best linear unbiased estimate from the observations that cover each point.

    Parameters
    ----------
    ds, observations, radius
        As for `run`, whose other keywords are taken too.
    length_scale : float or str
        L in the background errors' correlation exp(-d² / 2L²), with a unit or in that of the radius.
    background_error : float or str
        Their standard deviation in the variable's unit, or a variable of `ds` that holds it.
    outlier, variable, value, error, max_observations
        As for `letkf`.
    elevation_scale : float, optional
        H in a further factor exp(-Δh² / 2H²), in the unit of the state's elevation.
    elevation : str or pair of str
        The name of the elevation in `ds` and in the table, or the two names.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0])})
    >>> table = {"x": [0], "value": [4], "error": [1]}
    >>> optimal_interpolation(ds, table, radius=5, length_scale=1, background_error=1).t.values.round(3)
    array([2.   , 1.213])
    """
    if error is None:
        raise TypeError("error=None: optimal interpolation needs a standard deviation, or the name of a column of them")
    dataset = as_dataset(ds)
    problem = Problem(dataset, as_table(observations, dataset), radius, None, keywords)
    decay = 0.5 / in_unit_of(length_scale, problem.grids.cutoffs[0], "length_scale") ** 2
    outlier, most = optional_positive("outlier", outlier), most_observations(max_observations)
    background = read_background(problem, background_error, elevation, elevation_scale)
    for name, own in problem.by_variable(variable, value, error, background.read):
        dataset = updated(dataset, _solve(own, name, background, decay, outlier, most))
    return like(ds, dataset)


def _solve(
    problem: Problem, name: str, background: Background, decay: float, outlier: float | None, most: int | None
) -> dict[str, da.Array]:
    read = [each for each in background.read if each in problem.on_grid]
    if apart := sorted(set(read) - set(problem.beside(name, read))):
        raise ValueError(
            f"{apart[0]!r} has the dimensions {problem.ds[apart[0]].dims}, so it has no one value at each point of "
            f"{name!r}, which has {problem.ds[name].dims}: select or interpolate it onto those"
        )
    return problem.solve(
        partial(_trigger, name=name, background=background, outlier=outlier),
        lambda layout: partial(_aggregate, name=name, background=background, decay=decay, most=most),
        sampled=[name, *background.sampled],
        update=[name],
        read=read,
        columns=[HEIGHT],
    )


def _trigger(state: Lazy, obs: Lazy, name: str, background: Background, outlier: float | None) -> dict[str, Any]:
    """Everything is in units of the background error, which leaves correlations alone to solve."""
    sigma, innovation = background.error_in(state), (obs.value - state[name].T).T
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        fields = {"innovation": (innovation.T / sigma).T, "noise": noise(obs.error, sigma), "height": obs[HEIGHT]}
    return fields | {"drop": unusable(innovation, obs.error, sigma, obs[HEIGHT], outlier)}


def _aggregate(
    transitions: Lazy, state: Lazy, name: str, background: Background, decay: float, most: int | None
) -> Fields:
    starts, index, distance = _nearest(transitions, most)
    if (largest := np.diff(starts).max()) > _MOST:
        raise ValueError(
            f"{largest:,} observations cover one point, past the limit of {_MOST:,} for optimal interpolation: "
            f"set max_observations=, thin them with md.thin, or choose a smaller radius"
        )
    shared, cover, scale = transitions.shared, transitions._cover, background.elevation_scale
    heights = state[background.elevation].astype(float) / scale if scale else np.zeros(len(starts) - 1)
    observed = Observed(cover.sites, shared.height, shared.noise, shared.innovation.reshape(len(cover.sites), -1))
    increments = estimates(cover.space, starts, index, distance, heights, observed, decay, largest)
    increments = (increments.T * background.error_in(state)).T.reshape(state[name].shape)
    return {name: np.where(np.isnan(increments), state[name], state[name] + increments)}


def _nearest(transitions: Lazy, most: int | None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The starts, index and distance of each point's `most` nearest transitions."""
    starts, index, distance = transitions.starts, transitions.index, transitions.distance
    if most is None:
        return starts, index, distance
    kept = np.ones(len(index))
    keep_nearest(starts, transitions.scaled_distance, kept, most)
    return np.r_[0, np.minimum(np.diff(starts), most).cumsum()], index[kept > 0], distance[kept > 0]
