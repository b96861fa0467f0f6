"""Optimal interpolation with Gaussian background correlations, solved at each point."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ..compiler.functions import vectorised
from ..compiler.outputs import MARK, check_free, cleared
from ..compiler.radius import Radius, in_unit_of
from ..core import RunKeywords, compile_run, updated
from ..geometry.jit import read_only
from ..inputs import Observations, State, as_dataset, as_table, like
from ..kernels.aggregate import Aggregated, AggregateWork, costs
from ..kernels.arrivals import Shared, shared
from ..kernels.block import Block, PointState
from ..kernels.records import Fields, Lazy
from ..kernels.transitions import Transitions
from .background import HEIGHT, Background, noise, read_background
from .call import Call
from .conditioning import refuse_contradictions
from .counting import COUNT, beside_variable, chosen_outputs, counting, with_count
from .estimates import Observed, estimates
from .keywords import most_observations
from .prepared import About, Prepared, correctable, prepared
from .priors import Observer
from .winds import corrections

_KEPT = "_kept"
"""The output that holds the analysis's error as a share of the background's."""
_LEAST_NOISE = 1e-11
"""Less is lost beside a correlation of 1, and the first of two rows at one place would then decide alone."""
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
    elevation_scale: float | str | None = None,
    max_observations: int | None = None,
    prior: str | None = None,
    winds: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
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
    outlier, variable, value, error, max_observations, prior, winds
        As for `letkf`.
    elevation_scale : float or str, optional
        H in a further factor exp(-Δh² / 2H²), with a unit or in that of the state's elevation.
    elevation : str or pair of str
        The name of the elevation in `ds` and in the table, or the two names.
    outputs : list of str, optional
        "count" adds `observation_count`, and "error" adds `NAME_error`, the analysis's standard deviation.

    Examples
    --------
    >>> ds = xr.Dataset({"t": ("x", [0.0, 0.0])})
    >>> table = {"x": [0], "value": [4], "error": [1]}
    >>> optimal_interpolation(ds, table, radius=5, length_scale=1, background_error=1).t.values.round(3)
    array([2.   , 1.213])
    """
    if error is None:
        raise TypeError("error=None: optimal interpolation needs a standard deviation, or the name of a column of them")
    wanted = chosen_outputs(outputs, ("count", "error"))
    dataset = cleared(as_dataset(ds), [COUNT] * ("count" in wanted))
    table = as_table(observations, dataset)
    call = Call.of(dataset, table, radius, None, keywords)
    decay = 0.5 / in_unit_of(length_scale, call.grids.cutoffs[0], "length_scale") ** 2
    most = most_observations(max_observations)
    background = read_background(call, table, background_error, elevation, elevation_scale)
    about = About(variable, value, error, None, prior, outlier, winds)
    observed = prepared(call, table, about, correctable(call, variable, background.read), background)
    check_free(dataset, [f"{name}_error" for name in observed.names if "error" in wanted])
    refuse_contradictions(call, observed.table, observed.names[0], unless_alike=True)

    def solve(own: Prepared, name: str, counted: bool) -> dict[str, xr.Variable]:
        aggregate = _Estimating(name, background.of(call.ds, name), decay, most, counted and "error" in wanted)
        return _solve(call, own, aggregate, counted and "count" in wanted, counted)

    for name, new in corrections(call, observed, solve):
        if _KEPT in new:
            error_of = _analysis_error(new.pop(_KEPT), new[name], call, name, background.of(call.ds, name))
            dataset = dataset.assign({f"{name}_error": error_of})
        dataset = updated(dataset, with_count(dataset, new))
    return like(ds, dataset, bool(wanted))


def _solve(
    call: Call, observed: Prepared, aggregate: "_Estimating", counts: bool, counted: bool
) -> dict[str, xr.Variable]:
    name, read = aggregate.name, [each for each in aggregate.background.read if each in call.on_grid]
    if apart := sorted(set(read) - set(call.beside(name, read))):
        raise ValueError(
            f"{apart[0]!r} has the dimensions {call.ds[apart[0]].dims}, so it has no one value at each point of "
            f"{name!r}, which has {call.ds[name].dims}: select or interpolate it onto those"
        )
    use, *others = call.uses([name], observed.sampled(), read)
    use = replace(use, aggregate=aggregate, outputs={_KEPT: np.dtype(float)} if aggregate.with_error else {})
    use, trigger = counting(use, aggregate.most) if counts else use, partial(_trigger, observer=observed.observer)
    new = compile_run(
        [use, *others], observed.carrying(), vectorised(trigger), call.options, call.runtime, counted=counted
    )
    return beside_variable(new, use.layout, name)


def _analysis_error(
    kept: xr.Variable, analysis: xr.Variable, call: Call, name: str, background: Background
) -> xr.Variable:
    """Where nothing reaches it is the background's, and where there is no analysis it is NaN."""
    ds, frame, known = call.ds, call.grids.frame_of(name), analysis.notnull()
    sigma = (
        ds.variables[background.error] * background.factor if isinstance(background.error, str) else background.error
    )
    if mask := frame and call.grids.masks.of(name, frame):
        known = known & mask[1]
    known = known.any([dim for dim in analysis.dims if dim not in kept.dims])
    error = (kept.fillna(1) * sigma).where(known).astype(analysis.dtype)
    units = {key: value for key, value in ds.variables[name].attrs.items() if key == "units"}
    return xr.Variable(error.dims, error.data, MARK | units)


def _trigger(state: Lazy, obs: Lazy, observer: Observer) -> dict[str, Any]:
    """Everything is in units of the background error, which leaves correlations alone to solve."""
    assert observer.background
    sigma, priors = observer.background.error_in(state), observer.priors(state, obs)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        innovation = ((obs.value - priors.T) / sigma).T
    fields = {
        "innovation": innovation,
        "noise": np.maximum(noise(obs.error, sigma), _LEAST_NOISE),
        "height": obs[HEIGHT],
    }
    return fields | {"drop": observer.unusable(state, obs, priors)}


@dataclass(frozen=True)
class _Estimating:
    name: str
    background: Background
    decay: float
    most: int | None
    with_error: bool
    steady = True

    def begin(self, block: Block, parcels: Sequence[Transitions]) -> tuple[AggregateWork, Fields]:
        points, counts, arrivals = shared(parcels, block.points.grid)
        return AggregateWork(self._update, arrivals, block.at(points), costs(8 * counts, block)), {}

    def _update(self, arrivals: Shared, at: PointState, start: int, stop: int) -> Aggregated:
        cover, fields = arrivals.search(start, stop, self.most)
        at, (starts, index, distance, _) = at.take(start + cover.covered), cover.pairs
        if not len(at.points):
            return Aggregated(at.points, {})
        if (largest := np.diff(starts).max()) > _MOST:
            raise ValueError(
                f"{largest:,} observations cover one point, past the limit of {_MOST:,} for optimal interpolation: "
                f"set max_observations=, thin them with md.thin, or choose a smaller radius"
            )
        state, background, scale = at.lazy(), self.background, self.background.elevation_scale
        heights = state[background.elevation].astype(float).reshape(-1) / scale if scale else np.zeros(len(at.points))
        innovations = read_only(fields["innovation"].reshape(len(cover.sites), -1))
        observed = Observed(cover.sites, read_only(fields["height"]), read_only(fields["noise"]), innovations)
        solved = estimates(cover.space, starts, index, distance, heights, observed, self.decay, largest)
        old = state[self.name]
        increments = (solved[:, :-1].T * background.error_in(state)).T.reshape(old.shape)
        new = {self.name: np.where(np.isnan(increments), old, old + increments).astype(old.dtype, copy=False)}
        if self.with_error:
            new[_KEPT] = np.sqrt(np.maximum(1 - solved[:, -1], 0))
        return Aggregated(at.points, new)
