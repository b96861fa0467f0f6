"""What the methods for one state share: each observed variable is corrected by its own rows alone."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np
import xarray as xr

from ..graph.aggregating import Results
from ..grids.classes import holds_classes
from ..grids.layout import Layout
from ..grids.outputs import is_output
from ..planning.schedule import Use
from .counting import COUNT
from .keywords import UNLIMITED, Limits
from .observing.call import Call
from .observing.keywords import ObservingKeywords
from .observing.rows import MeasuredRows
from .observing.winds import pair_of, share_of
from .parts import Part


def correctable(call: Call, keywords: ObservingKeywords, besides: Sequence[str] = ()) -> list[str]:
    """List the variables that can be corrected. Those in `besides`, and the ground, only describe the background."""
    floats = call.floats()
    named = [keywords.variable] if keywords.variable else call.on_grid
    if named and set(named) <= set(call.on_grid) - set(floats):
        name = named[0]
        raise TypeError(f"{name!r} holds {call.ds[name].dtype}, which cannot take an increment: use astype")

    describing = {*besides, keywords.ground} if keywords.lapse_rate else set(besides)
    choices = []
    for name in floats:
        values = call.ds.variables[name]
        if name == keywords.variable and holds_classes(values):
            raise TypeError(f"{name!r} holds classes or flags, which cannot take an increment: write your own md.run")
        is_candidate = name == keywords.variable or not (is_output(values) or holds_classes(values))
        if is_candidate and name not in describing:
            choices.append(name)
    return choices


def corrected_uses(
    call: Call, rows: MeasuredRows, name: str, read: Sequence[str] = ()
) -> tuple[dict[str, Use], list[Use]]:
    """Return the grid of each variable that some rows correct, and the other grids that they only sample.

    Rows of the variable `name` correct that. If it is a wind, they correct the other component too.
    """
    own, *sampled = call.uses([name], rows.sampled(), read)
    corrected = {name: own}
    for other in pair_of(name, rows.priors.winds):
        if other != name:
            (corrected[other],) = call.uses([other], {}, read)
    return corrected, sampled


def refuse_apart(call: Call, name: str, read: Sequence[str]) -> None:
    """Raise unless each variable in `read` has one value at each point of the variable `name`."""
    ds = call.ds
    apart = sorted(set(read) - set(call.beside(name, read)))
    if apart:
        raise ValueError(
            f"{apart[0]!r} has the dimensions {ds[apart[0]].dims}, so it has no one value at each point of "
            f"{name!r}, which has {ds[name].dims}: select or interpolate it onto those"
        )


def is_known(call: Call, name: str, analysis: xr.Variable, dims: Sequence[Hashable]) -> xr.Variable:
    """Mark the points, along `dims`, at which the variable `name` has an analysis."""
    known = analysis.notnull()
    valid = call.valid_points(name)
    if valid is not None:
        known = known & valid
    return known.any([dim for dim in analysis.dims if dim not in dims])


def limits_before_turning(limits: Mapping[str, Limits], rows: MeasuredRows, name: str) -> Limits:
    """Return the bounds that an aggregate applies. Those of a wind wait until its increments are turned."""
    return UNLIMITED if name in rows.priors.winds else limits[name]


def corrections(call: Call, parts: Sequence[Part], limits: Mapping[str, Limits]) -> Iterator[tuple[str, Results]]:
    """Run each part, and yield the name of its variable with the new values and outputs.

    For winds, the eastward or northward increment is made at the points of both components, and each component takes
    its share of it.
    """
    sums: dict[str, xr.Variable] = {}
    for part in parts:
        (name,) = part.rows.names
        own, *others = part.results(call)
        new = _beside_variable(own, part.uses[0].layout, name)

        pair = pair_of(name, part.rows.priors.winds)
        for component in pair:
            old = call.ds.variables[component]
            analysed = own if component == name else others[0]
            increment = (analysed[component] - old) * share_of(call, name, component, pair)
            sums[component] = (increment + sums.get(component, old)).astype(old.dtype).transpose(*old.dims)
            new[component] = _clipped_where_changed(sums[component], old, limits[component])
        yield name, new


def _beside_variable(new: Results, layout: Layout, name: str) -> Results:
    """Put a method's outputs where the variable that it corrects lies, such as at the surface."""
    surface = layout.variables[name].surface
    if not surface:
        return dict(new)
    dim, level = surface
    return {each: values.isel({layout.dims[dim]: level}, missing_dims="ignore") for each, values in new.items()}


def _clipped_where_changed(new: xr.Variable, old: xr.Variable, limits: Limits) -> xr.Variable:
    return new if limits == UNLIMITED else new.clip(*limits).where(new != old, new)


def with_count(ds: xr.Dataset, new: Results) -> Results:
    """Add to a variable's count of observations that of the variables which were corrected before it."""
    if COUNT not in new or COUNT not in ds.variables:
        return new
    earlier = ds.variables[COUNT]
    if earlier.dims != new[COUNT].dims:
        raise ValueError(
            f"outputs=['count'] needs one grid, but the observed variables lie on {earlier.dims} and on "
            f"{new[COUNT].dims}: make one call for each"
        )
    return new | {COUNT: earlier + new[COUNT]}


def by_member(values: np.ndarray, ndim: int, member: int | None) -> np.ndarray:
    """Reshape values of shape (points, members) to broadcast against a variable with `ndim` axes, points first."""
    members = math.prod(values.shape[1:])
    return values.reshape(len(values), *(members if axis == member else 1 for axis in range(ndim - 1)))


def clipped(values: np.ndarray, limits: Limits) -> np.ndarray:
    return values if limits == UNLIMITED else np.clip(values, *limits)
