"""Cross-validation: estimating each observation from all the others, in one pass over the state."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ...docstrings import shares_keywords
from ...functions.arguments import Fields, Lazy
from ...functions.preparing import prepare
from ...geometry.cover import Pairs
from ...grids.layout import Layout
from ...grids.outputs import declared
from ...grids.positions import place
from ...grids.radius import Radius
from ...inputs import Observations, as_dataset, as_table, in_memory
from ...kernels.block import PointState
from ...kernels.work import cumulative
from ...observations.table import NO_POSITION, Table
from ...planning.losses import warn_of_losses
from .. import keywords as checked
from ..filtering.analysis import AT_OBSERVATION, inflation_factor
from ..filtering.custom import UsersTransform, ensemble_filter
from ..filtering.letkf import Letkf, letkf
from ..filtering.scratch import Scratch
from ..filtering.systems import chosen_variables
from ..filtering.tapers import Localisation
from ..filtering.weighing import Local, Transform, Weigher
from ..interpolation.buddies import left_out, others
from ..interpolation.optimal import optimal_interpolation
from ..observing.measurements import QUANTITY
from ..observing.preparing import About, correctable, prepared
from ..observing.priors import PASSIVE
from ..successive.passes import barnes, cressman, gridding, read_passes
from .reading import Reading

_POINTS = 256
"""The most observations whose matrices are held at once."""

Estimates = tuple[Reading, Fields, Table]
"""The checked call, the new columns (a value for each row of its prepared table), and the rows that were used."""


@shares_keywords(letkf, optimal_interpolation, ensemble_filter)
def cross_validate(
    method: Callable[..., Any],
    ds: xr.Dataset | xr.DataArray,
    observations: Observations | None = None,
    *,
    radius: Radius,
    **keywords: Any,
) -> pd.DataFrame:
    """Estimate each observation from all the others.

    Give the keywords that you would give the method; each method takes only its own. The state is read at once,
    but only where observations lie.

    Parameters
    ----------
    method : function
        `optimal_interpolation`, `letkf`, `ensemble_filter` with `transform=`, or one pass of `cressman` or `barnes`.
    length_scale : float or str
        L in the weights of `barnes` or the correlation of `optimal_interpolation`.
    static, static_weight
        A static ensemble is not supported.
    update : str or list, optional
        The variables that a filter updates. A mapping is not supported.
    outputs : list or mapping, optional
        Adds nothing to the result. A `transform` that returns outputs still needs them declared here.
    stride : int
        Has no effect: each estimate is made at the observation's own place.

    Returns
    -------
    pandas.DataFrame
        The input's rows, with `value` and `error` in the state's unit; `prior`; `estimate`, which is the prior plus
        the increment that the other rows make at that very place; `estimate_error`, its standard deviation, if the
        method has one; and `rejected`, the reason why the row is not used, or "". Rejected rows are estimated too.

    Examples
    --------
    >>> table = {"x": [0, 1, 2], "value": [1.0, 5.0, 3.0]}
    >>> cross_validate(md.cressman, xr.Dataset(coords={"x": [0, 1, 2]}), table, radius=2).estimate.tolist()
    [5.0, 2.0, 5.0]
    """
    ways = {
        optimal_interpolation: _by_interpolation,
        letkf: _by_filter,
        ensemble_filter: _by_filter,
        cressman: _by_weighted_mean,
        barnes: _by_weighted_mean,
    }
    if not callable(method) or method not in ways:
        raise TypeError(
            f"cross_validate takes md.optimal_interpolation, md.letkf, md.ensemble_filter, md.cressman or md.barnes "
            f"first, not {getattr(method, '__name__', type(method).__name__)}. In the EnSRF each row changes the later "
            f"ones, so it has no estimates in one pass"
        )
    inspect.signature(method).bind(ds, observations, radius=radius, **keywords)
    dataset = as_dataset(ds)
    table = in_memory(as_table(observations, dataset, keywords.get("storage_options")), "md.cross_validate")
    reading, columns, used = ways[method](dataset, table, radius, keywords)  # type: ignore[index]
    frame = reading.report.frame(columns, used, stale="prior|estimate(_error)?|rejected")
    return frame.set_axis(observations.index) if isinstance(observations, pd.DataFrame) else frame


def _mean_of(priors: np.ndarray) -> np.ndarray:
    return priors.mean(axis=1) if priors.ndim > 1 else priors


def _by_interpolation(ds: xr.Dataset, table: Table, radius: Radius, keywords: Mapping[str, Any]) -> Estimates:
    reading = Reading.of(ds, table, radius, keywords, needs_errors=True)
    schedule, seen = reading.seen(reading.call)
    numbers = reading.observed.table.columns[QUANTITY]
    warn_of_losses(schedule)
    priors = _mean_of(seen.priors)
    space = schedule.grids[0].layout.grid.metric.space
    estimates, errors = np.full((2, len(priors)), np.nan)
    for number, settings in enumerate(reading.settings.values() if seen.fields else ()):
        rows = np.flatnonzero((numbers == number) & np.isfinite(priors + seen.fields["height"]))
        steps, left = left_out(space, seen.sites, seen.fields, rows, seen.usable & (numbers == number), settings)
        estimates[rows] = np.clip(priors[rows] + steps * seen.fields["sigma"][rows], *settings.bounds)
        errors[rows] = np.sqrt(left) * seen.fields["sigma"][rows]
    return reading, {"prior": priors, "estimate": estimates, "estimate_error": errors}, seen.used


def _by_weighted_mean(ds: xr.Dataset, table: Table, radius: Radius, keywords: Mapping[str, Any]) -> Estimates:
    (radius, decay), *later = read_passes(radius, keywords.get("length_scale"))
    if later:
        raise ValueError("cross_validate takes one pass, since each row shapes the priors of the next: give one radius")
    rest: Any = {k: v for k, v in keywords.items() if k not in (*About._fields, "length_scale", "outputs", "at")}
    about = About(**{k: v for k, v in keywords.items() if k in About._fields}, error=None)
    call, creating = gridding(ds, table, radius, about, rest, keywords.get("at"))
    observed = prepared(call, table, about, correctable(call, about.variable))
    reading = Reading(call, table, about, observed, list(observed.names), {})
    values = observed.table.columns["value"]
    layout = call.grids.layout(observed.names[:1], ())
    if creating:
        placed = place(layout, observed.table)
        sites = placed.on(layout.grid, None)[0]
        priors = np.zeros(len(values))
        usable = ~placed.lost
        usable &= ~observed.table.columns.get(PASSIVE, np.False_)
        used = observed.table.without(placed.lost, NO_POSITION)
    else:
        schedule, (members, _, sites, usable, used) = reading.seen(call)
        warn_of_losses(schedule)
        priors = _mean_of(members)
    steps = np.full(len(values), np.nan)
    numbers = observed.table.columns[QUANTITY]
    for own in (numbers == number for number in range(len(observed.names))):
        for rows, pairs in others(layout.grid.metric.space, sites, np.flatnonzero(own), usable & own, None):
            point = np.repeat(np.arange(len(rows)), np.diff(pairs.starts))
            weights = _weights(pairs, decay)
            sums = np.bincount(point, weights * (values - priors)[pairs.index], len(rows))
            total = np.bincount(point, weights, len(rows))
            steps[rows] = sums / np.where(total > 0, total, np.nan)
    if creating:
        return reading, {"estimate": steps}, used
    return reading, {"prior": priors, "estimate": priors + np.nan_to_num(steps)}, used


def _weights(pairs: Pairs, decay: float) -> np.ndarray:
    """Return Barnes's weights, or Cressman's if `decay` is zero."""
    if decay:
        return np.exp(-decay * pairs.distance**2)
    squared = pairs.scaled_distance**2
    return np.where(squared <= 1 - 1e-12, (1 - squared) / (1 + squared), 0)


def _by_filter(ds: xr.Dataset, table: Table, radius: Radius, keywords: Mapping[str, Any]) -> Estimates:
    """Update each row's priors with the other rows, as if those priors were a field at the row's place."""
    reading = Reading.of(ds, table, radius, keywords, needs_errors=True)
    call = reading.call
    observed = reading.observed
    if keywords.get("static") is not None or isinstance(keywords.get("update"), Mapping):
        raise ValueError("cross_validate takes neither static= nor a mapping as update=: leave them out")
    chosen_variables(call, keywords.get("update"))
    size = call.ds.sizes[str(call.member)]
    factor = inflation_factor(keywords.get("inflation", 1))
    most = checked.most_observations(keywords.get("max_observations"))
    localisation = Localisation.of(keywords.get("taper", "gaspari_cohn"), most, observed.table)
    transform = _transform(keywords)
    more = partial(_for_a_taper, localisation=localisation) if localisation.is_users else None
    schedule, seen = reading.seen(call, more)
    warn_of_losses(schedule)
    means = seen.priors.mean(axis=1)
    layout = schedule.grids[0].layout
    places = _places(seen.fields, layout, observed.table)
    columns = observed.table.columns
    perturbations = seen.priors - means[:, None]
    fields = {name: values for name, values in seen.fields.items() if not name.startswith(AT_OBSERVATION)}
    for name, values in fields.items():
        if name.partition(" ")[2] in localisation.labels:  # a column of text, whose indices came back as floats
            fields[name] = np.nan_to_num(values).astype(int)
    fields |= {
        "perturbations": perturbations * factor,
        "innovation": columns["value"] - means,
        "error": columns["error"],
    }
    weigher = Weigher(transform, localisation, size, factor, {})
    members = seen.priors.copy()
    rtps = checked.relaxation("rtps", keywords.get("rtps", 0), 2)
    rtpp = checked.relaxation("rtpp", keywords.get("rtpp", 0), 1)
    ranges = checked.limits(keywords.get("bounds"), reading.updated)
    bounds = np.array([ranges.get(name, (-np.inf, np.inf)) for name in observed.names])[columns[QUANTITY]]
    space = layout.grid.metric.space
    rows = np.flatnonzero(np.isfinite(means))
    for own, pairs in others(space, seen.sites, rows, seen.usable, localisation.most_in_search):
        for covered, new in _posteriors(weigher, fields, places, own, pairs, perturbations):
            relaxed = _relaxed(new, factor * perturbations[covered], rtps, rtpp)
            members[covered] = np.clip(means[covered, None] + relaxed, bounds[covered, :1], bounds[covered, 1:])
    estimates = {"prior": means, "estimate": members.mean(axis=1), "estimate_error": members.std(axis=1, ddof=1)}
    return reading, estimates, seen.used


def _transform(keywords: Mapping[str, Any]) -> Transform:
    if "transform" not in keywords:
        return Letkf()
    function = prepare(keywords["transform"], "transform")
    outputs = keywords.get("outputs")
    return UsersTransform(function, declared(outputs) if isinstance(outputs, Mapping) else {})


def _places(fields: Fields, layout: Layout, table: Table) -> PointState:
    """Present the observations' places as grid points, with their coordinates and the state sampled there."""
    axes = tuple(axis.name for axis in layout.frame.axes)
    rows = np.arange(len(table))
    sampled = {name.removeprefix(AT_OBSERVATION): fields[name] for name in fields if name.startswith(AT_OBSERVATION)}
    coordinates = dict(zip(axes, place(layout, table).coordinates))
    return PointState(rows, sampled | coordinates, (len(table),), rows, axes)


def _for_a_taper(state: Lazy, obs: Lazy, localisation: Localisation) -> Fields:
    """Return what a user's taper can read: the state at each observation, and the table's columns."""
    return {AT_OBSERVATION + name: state[name] for name in dir(state)} | localisation.carried(obs)


def _posteriors(
    weigher: Weigher, fields: Fields, places: PointState, rows: np.ndarray, pairs: Pairs, perturbations: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield batches of the rows that other rows cover, each with its updated members less the prior mean."""
    scratch = Scratch()
    covered = np.flatnonzero(np.diff(pairs.starts))
    for part in (covered[start : start + _POINTS] for start in range(0, len(covered), _POINTS)):
        entries = slice(pairs.starts[part[0]], pairs.starts[part[-1] + 1])
        state = places.take(rows[part])
        needed, index = np.unique(pairs.index[entries], return_inverse=True)
        near = {name: values[needed] for name, values in fields.items()}
        own = Pairs(
            cumulative(np.diff(pairs.starts)[part]),
            index.astype(np.uint32),
            pairs.distance[entries],
            pairs.scaled_distance[entries],
        )
        own, weights = weigher.localisation.weighted(own, near, state.lazy(), state.describe)
        steps = weigher.weigh(
            Local(own.starts, own.index, weights, near, np.arange(len(part)), state), scratch
        ).increments
        matrices = steps.transpose(0, 3, 1, 2).reshape(-1, *steps.shape[1:3])[: len(part), :, : weigher.size]
        yield rows[part], perturbations[rows[part]] + np.einsum("pi,pij->pj", perturbations[rows[part]], matrices)


def _relaxed(new: np.ndarray, inflated: np.ndarray, rtps: float, rtpp: float) -> np.ndarray:
    """Relax the `new` members towards the `inflated` prior perturbations, as the filter does on the grid."""
    shift = new.mean(axis=1, keepdims=True)
    after = (1 - rtpp) * (new - shift) + rtpp * inflated
    was = inflated.std(axis=1, keepdims=True)
    now = after.std(axis=1, keepdims=True)
    return np.asarray(shift + after * (1 + rtps * (was - now) / np.where(now > 0, now, np.inf)))
