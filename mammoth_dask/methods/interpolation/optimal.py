"""Optimal interpolation: the best linear estimate at each point."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ...core import RunKeywords, compile_run, updated
from ...docstrings import shares_keywords
from ...functions.preparing import vectorised
from ...grids.layout import Layout
from ...grids.outputs import MARK, check_free, cleared
from ...grids.positions import Placer
from ...grids.radius import Radius, in_unit_of
from ...inputs import Observations, State, as_dataset, as_table, like
from ...observations.table import Table
from ..counting import COUNT, beside_variable, chosen_outputs, counting, with_count
from ..filtering.letkf import letkf
from ..keywords import Bounds, limits, most_observations, optional_positive
from ..observing.background import HEIGHT, Background, read_background, with_ground
from ..observing.call import Call
from ..observing.conditioning import refuse_contradictions
from ..observing.preparing import About, Operator, Prepared, correctable, prepared
from ..observing.winds import corrections
from . import buddies
from .estimating import KEPT, Estimating, Settings, transition
from .network import station_numbers
from .weights import Correlation


@shares_keywords(letkf)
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
    correlation: str = "gaussian",
    lapse_rate: float | None = None,
    buddy: float | None = None,
    bounds: Bounds | tuple[float | None, float | None] | None = None,
    prior: str | None = None,
    operator: Operator | None = None,
    at: Any = None,
    winds: Sequence[str] | None = None,
    outputs: Sequence[str] | None = None,
    **keywords: Unpack[RunKeywords],
) -> State:
    """Correct a background with the best linear unbiased estimate from the observations that cover each point.

    Parameters
    ----------
    length_scale : float or str
        L in the correlation of the background's errors, with a unit or in that of the radius.
    background_error : float or str
        The standard deviation of the background's errors, in the variable's unit, or a variable of `ds` that holds it.
    correlation : {"gaussian", "soar"}
        The correlation at a distance d: exp(-d² / 2L²), or (1 + d/L) exp(-d/L).
    lapse_rate : float, optional
        The variable's change with each metre of height, such as -0.0065. Each prior gains that times the station's
        elevation less the state's there.
    buddy : float, optional
        Reject rows that lie over this many standard deviations from what the others estimate at their place.
    bounds : mapping or pair, optional
        The lowest and highest value, such as `{"rain": (0, None)}`. Covered points are clipped.
    operator : callable, optional
        `operator(state, obs)` returns each prior. The innovations still correct the observed variable one for one.
    elevation_scale : float or str, optional
        H in a further factor exp(-Δh² / 2H²) on the correlation of two places whose elevations differ by Δh. Give
        it with a unit, or in that of the state's elevation.
    elevation : str or pair of str
        The name of the elevation in `ds` and in the table, or the two names.
    outputs : list of str, optional
        "count" adds `observation_count`, and "error" adds `NAME_error`, the analysis's standard deviation.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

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
    table = as_table(observations, dataset, keywords.get("storage_options"))
    call = Call.of(with_ground(dataset, elevation, lapse_rate), table, radius, None, keywords, at)
    dataset = call.ds.set_coords(list(dataset.coords))
    background = read_background(call, table, background_error, elevation, elevation_scale, lapse_rate)
    about = About(variable, value, error, operator, prior, outlier, winds)
    observed = prepared(call, table, about, correctable(call, variable, background.read), background)
    settings = read_settings(call, observed, length_scale, correlation, max_observations, bounds, buddy)
    check_free(dataset, [f"{name}_error" for name in observed.names if "error" in wanted])
    refuse_contradictions(call, observed.table, observed.names[0], unless_alike=True)

    def solve(own: Prepared, name: str, counted: bool) -> dict[str, xr.Variable]:
        added = wanted if counted else []
        return _solve(call, own, name, background.of(call.ds, name), settings[own.names[0]], added, counted)

    for name, new in corrections(call, observed, solve):
        if KEPT in new:
            error_of = _analysis_error(new.pop(KEPT), new[name], call, name, background.of(call.ds, name))
            dataset = dataset.assign({f"{name}_error": error_of})
        dataset = updated(dataset, with_count(dataset, new))
    return like(ds, dataset, bool(wanted))


def read_settings(
    call: Call,
    observed: Prepared,
    length_scale: Any,
    correlation: str = "gaussian",
    max_observations: int | None = None,
    bounds: Any = None,
    buddy: float | None = None,
) -> dict[str, Settings]:
    """Check the solver's keywords, and return its settings for each observed variable."""
    if correlation not in ("gaussian", "soar"):
        raise ValueError(f"correlation={correlation!r} must be 'gaussian' or 'soar'")
    decay = 0.5 / in_unit_of(length_scale, call.grids.cutoffs[0], "length_scale") ** 2
    if isinstance(bounds, tuple | list):  # one pair for every observed variable
        bounds = dict.fromkeys(observed.names, bounds)
    ranges = limits(bounds, call.floats())
    if any(np.isfinite(ranges[name]).any() for name in observed.observer.winds):
        raise ValueError("bounds cannot limit the components in winds=, whose increments are turned: clip the result")
    shared = Correlation(decay, correlation == "soar"), most_observations(max_observations)
    return {name: Settings(*shared, ranges[name], optional_positive("buddy", buddy)) for name in observed.names}


def _solve(
    call: Call,
    observed: Prepared,
    name: str,
    background: Background,
    settings: Settings,
    wanted: list[str],
    counted: bool,
) -> dict[str, xr.Variable]:
    """Return the lazy analysis of the variable `name`, with the outputs that are `wanted`."""
    read = [each for each in background.read if each in call.on_grid]
    apart = sorted(set(read) - set(call.beside(name, read)))
    if apart:
        raise ValueError(
            f"{apart[0]!r} has the dimensions {call.ds[apart[0]].dims}, so it has no one value at each point of "
            f"{name!r}, which has {call.ds[name].dims}: select or interpolate it onto those"
        )
    use, *others = call.uses([name], observed.sampled(), read)
    layout = use.layout
    outputs = {KEPT: np.dtype(float)} if "error" in wanted else {}
    is_network = _is_network(layout, observed.table, background)
    aggregate = Estimating(name, layout.variables[name].member, background, settings, bool(outputs), is_network)
    use = replace(use, layout=replace(layout, keeps_layers=is_network), aggregate=aggregate, outputs=outputs)
    use = counting(use, settings.most) if "count" in wanted else replace(use, searches=not is_network)
    trigger = vectorised(partial(transition, observer=observed.observer, settings=settings))
    step = partial(buddies.check, space=layout.grid.metric.space, settings=settings) if settings.buddy else None
    table = observed.carrying()
    new = compile_run([use, *others], table, trigger, call.options, call.runtime, serial=step, counted=counted)
    return beside_variable(new, layout, name)


def _is_network(layout: Layout, table: Table, background: Background) -> bool:
    """Tell whether the same stations report in many layers, such as times, so that the layers can share a solve.

    The points must have the same positions and elevations in every layer.
    """
    dims = {layer.dim for layer in layout.layers}
    axes = layout.frame.axes
    positions = [axis.values for axis in axes]
    if background.elevation_scale:
        positions.append(layout.ds.variables[background.elevation])
    points_move = any(dim in dims and size > 1 for each in positions for dim, size in each.sizes.items())
    steps = np.prod([layout.ds.sizes[dim] for dim in dims])
    if steps < 2 or len(table) < 2 or points_move:
        return False
    return all(table.collect(partial(_reports_often, Placer.of(layout), int(steps))))


def _reports_often(placer: Placer, steps: int, table: Table) -> bool:
    placed = placer.place(table)
    columns = [*placed.coordinates[: len(placer.axes)], table.columns[HEIGHT]]
    if placed.radii is not None:
        columns.append(placed.radii)
    stations = station_numbers(columns).max() + 1
    rows = np.count_nonzero(~placed.lost)
    # On average, a station reports at least twice, and in at least a tenth of the layers.
    return bool(2 * stations <= rows and stations * steps <= 10 * rows)


def _analysis_error(
    kept: xr.Variable, analysis: xr.Variable, call: Call, name: str, background: Background
) -> xr.Variable:
    """Return the analysis's standard deviation, given the share of the background's that is `kept`.

    It is the background's where no observation reaches, and NaN where there is no analysis.
    """
    ds = call.ds
    frame = call.grids.frame_of(name)
    known = analysis.notnull()
    sigma = (
        ds.variables[background.error] * background.factor if isinstance(background.error, str) else background.error
    )
    mask = frame and call.grids.masks.of(name, frame)
    if mask:
        known = known & mask[1]
    known = known.any([dim for dim in analysis.dims if dim not in kept.dims])
    error = (kept.fillna(1) * sigma).where(known).astype(analysis.dtype)
    units = {key: value for key, value in ds.variables[name].attrs.items() if key == "units"}
    return xr.Variable(error.dims, error.data, MARK | units)
