"""Successive corrections: Cressman (1959) and Barnes (1964)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import xarray as xr

from ...core import RunKeywords, compile_run, updated
from ...docstrings import shares_keywords
from ...functions.arguments import Lazy
from ...functions.preparing import vectorised
from ...geometry.rows import row_order
from ...grids.outputs import cleared
from ...grids.radius import Radius, in_unit_of, parse_radius
from ...inputs import Observations, State, as_dataset, as_table, like
from ...observations.table import Table
from ..counting import COUNT, beside_variable, chosen_outputs, counting, with_count
from ..filtering.letkf import letkf
from ..keywords import by_pass
from ..observing.call import Call
from ..observing.preparing import About, Prepared, correctable, prepared
from ..observing.priors import Observer, only_monitored
from ..observing.winds import corrections
from .correction import Correction

Length = float | str


@shares_keywords(letkf)
def cressman(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    variable: str | None = None,
    value: str = "value",
    prior: str | None = None,
    winds: Sequence[str] | None = None,
    at: Any = None,
    outputs: Sequence[str] | None = None,
    **keywords: Unpack[RunKeywords],
) -> State:
    """Correct each point by the mean of the innovations within R of it, weighted by (R² - d²) / (R² + d²).

    Parameters
    ----------
    ds : xarray.Dataset or xarray.DataArray
        The state. If it is only a grid, the variable is created as the weighted mean of the values, and is NaN where
        no observation reaches.
    radius : float, str, mapping or list
        The cut-off R: `10` in the units of x and y, `"300 km"` on the sphere, or an ellipsoid such as
        `{"horizontal": "300 km", "level": 200}`. A list makes one pass for each radius, each correcting the last.
    variable : str, optional
        The observed variable. It is needed unless the table has a `variable` column, or `ds` has only one variable.
        By default, a new variable is named after its column of values.
    prior : str, optional
        The column of priors for the first pass, if they were computed elsewhere.
    outputs : list of str, optional
        "count" adds `observation_count`: how many observations the first pass used at each point.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.

    Examples
    --------
    >>> cressman(xr.Dataset(coords={"x": [0, 1, 2, 9]}), {"x": [0, 2], "value": [1, 3]}, radius=2).value.values
    array([ 1.,  2.,  3., nan])
    """
    about = About(variable, value, None, None, prior, None, winds)
    return _correct(ds, observations, read_passes(radius, None), about, outputs, at, keywords)


@shares_keywords(cressman)
def barnes(
    ds: State,
    observations: Observations | None = None,
    *,
    radius: Radius | Sequence[Radius],
    length_scale: Length | Sequence[Length],
    variable: str | None = None,
    value: str = "value",
    prior: str | None = None,
    winds: Sequence[str] | None = None,
    at: Any = None,
    outputs: Sequence[str] | None = None,
    **keywords: Unpack[RunKeywords],
) -> State:
    """Correct each point by the mean of the innovations within the radius, weighted by exp(-d² / 2L²).

    Parameters
    ----------
    length_scale : float, str or list
        L, with a unit or in that of the radius. For several passes, this or `radius` or both may be a list.

    Returns
    -------
    xarray.Dataset or xarray.DataArray
        The analysis. It is lazy, and otherwise like `ds`.
    """
    if length_scale is None:
        raise TypeError("length_scale=None is no distance: give a number, or one with a unit such as '100 km'")
    about = About(variable, value, None, None, prior, None, winds)
    return _correct(ds, observations, read_passes(radius, length_scale), about, outputs, at, keywords)


def read_passes(radius: Any, length_scale: Any) -> list[tuple[Radius, float]]:
    """Return each pass's radius and decay. The decay is 1/2L² for Barnes's weights, and zero for Cressman's."""
    radii = by_pass(radius)
    scales = by_pass(length_scale)
    count = max(len(radii), len(scales))
    if {len(radii), len(scales)} - {1, count} or not (radii and scales):
        raise ValueError(f"there are {len(radii)} radii and {len(scales)} length scales: give one of each a pass")
    passes = []
    for each, scale in zip(radii * (count // len(radii)), scales * (count // len(scales))):
        cutoff = parse_radius(each)[0]
        passes.append((each, 0.0 if scale is None else 0.5 / in_unit_of(scale, cutoff, "length_scale") ** 2))
    return passes


def _correct(
    state: State,
    observations: Observations | None,
    passes: list[tuple[Radius, float]],
    about: About,
    outputs: Sequence[str] | None,
    at: Any,
    keywords: RunKeywords,
) -> State:
    """Make each pass in turn, on the result of the last."""
    counts = bool(chosen_outputs(outputs))
    variable = about.variable
    ds = cleared(as_dataset(state), [COUNT] * counts)
    given = as_table(observations, ds, keywords.get("storage_options"))
    if at is not None and len(passes) > 1:
        raise ValueError("at= takes one pass, since a later one would need the whole trajectory corrected")
    for number, (radius, decay) in enumerate(passes):
        table = given.apply(partial(_within, radius=radius)) if number else given
        call, creating = gridding(ds, table, radius, about, keywords, at)
        ds = call.ds
        observed = prepared(call, table, about._replace(prior=None) if number else about, correctable(call, variable))
        for _, new in corrections(call, observed, partial(_solve, call, decay, creating, not number, counts)):
            ds = updated(ds, with_count(ds, new))
    return like(state, ds, counts)


def gridding(
    ds: xr.Dataset, table: Table, radius: Radius, about: About, keywords: RunKeywords, at: Any
) -> tuple[Call, bool]:
    """Return the call, and whether it creates its variables because `ds` is only a grid, perhaps with a mask."""
    call = Call.of(ds, table, radius, None, keywords, at)
    names_a_new_variable = about.variable and about.variable not in ds and not call.floats()
    if call.on_grid and not names_a_new_variable:
        return call, False
    if at is not None:
        raise ValueError("at= samples a trajectory, but ds is only a grid: give the radius an entry for time instead")
    return Call.of(_with_empty(call, table, about.variable, about.value), table, radius, None, keywords), True


def _solve(
    call: Call, decay: float, creating: bool, first: bool, counts: bool, observed: Prepared, name: str, counted: bool
) -> dict[str, xr.Variable]:
    """Return one pass's lazy analysis of the variable `name`. Only the `first` pass counts observations."""
    use, *others = call.uses([name], {} if creating else observed.sampled())
    rows = row_order(use.layout.grid)
    counts = counts and first and counted
    use = replace(
        use,
        aggregate=Correction(name, use.layout.variables[name].member, decay, creating, rows),
        searches=rows is None or counts,
    )
    trigger = vectorised(partial(_trigger, observer=observed.observer, creating=creating))
    uses = [counting(use) if counts else use, *others]
    new = compile_run(uses, observed.carrying(), trigger, call.options, call.runtime, counted=first and counted)
    return beside_variable(new, use.layout, name)


def _within(table: Table, radius: Radius) -> Table:
    """Limit each row's own radius, if the table has such a column, to the radius of a later pass."""
    column = table.find("radius")
    if column is None:
        return table
    return table.assign(**{column: np.minimum(table.numbers(column), parse_radius(radius)[0].size)})


def _with_empty(call: Call, table: Table, variable: str | None, value: str) -> xr.Dataset:
    """Return the grid with a new variable, all NaN, for each quantity that is observed."""
    layout = call.grids.layout()
    units = _observed(table, variable, value)
    taken = [name for name in units if name in call.ds.variables]
    if taken:
        raise ValueError(
            f"ds already has {taken[0]!r}, which is no variable on its grid: drop it, or give another variable="
        )
    empty = np.broadcast_to(np.nan, layout.grid.shape)
    return call.ds.assign(
        {name: xr.Variable(layout.dims, empty, {"units": unit} if unit else {}) for name, unit in units.items()}
    )


def _observed(table: Table, variable: str | None, value: str) -> dict[str, str | None]:
    """Return the new variables' names, each with the unit of the column of values, or else of its first row."""
    column = table.find(value)
    listed = None if variable or not len(table) else table.find("variable")
    names = dict.fromkeys(table.columns[listed]) if listed else [variable or column or value]
    units = {}
    for name in names:
        rows = table.columns[listed] == name if listed else slice(None)
        of_rows = table.columns[each][rows] if (each := table.find("units")) else ()
        first_of_rows = (unit for unit in of_rows if isinstance(unit, str))
        units[str(name)] = table.units.get(column or "") or next(first_of_rows, None)
    return units


def _trigger(state: Lazy, obs: Lazy, observer: Observer, creating: bool) -> dict[str, Any]:
    if creating:
        return {"innovation": obs.value, "drop": only_monitored(obs)}
    priors = observer.priors(state, obs)
    return {"innovation": (obs.value - priors.T).T, "drop": observer.unusable(state, obs, priors)}
