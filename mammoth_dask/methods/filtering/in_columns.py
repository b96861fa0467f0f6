"""An infinite vertical radius: the levels of a column have the same rows and weights, so one solve serves them all."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import xarray as xr

from ...grids.layout import Layout
from ..observing.call import Call


def levels_alike(call: Call, radius: Any) -> dict[str, str]:
    """Return the dimensions of levels that no row tells apart, each with its entry of the radius. There may be none."""
    if not isinstance(radius, Mapping) or all(cutoff.is_endless for cutoff in call.grids.cutoffs):
        return {}
    entries = {}
    for group in call.grids.split(call.on_grid):
        frame = call.grids.frame_of(group[0])
        if not frame or frame.axes[-1].kind != "vertical":
            continue
        axis = frame.axes[-1]
        if not axis.cutoff.is_endless:
            return {}
        has_own_radii = axis.cutoff.name in call.grids.layout(group, written=()).row_radii.columns.values()
        if has_own_radii or axis.period < math.inf:
            return {}
        entries[axis.span[0]] = axis.cutoff.name
    return entries


def in_columns(call: Call, radius: Any, levels: Mapping[str, str]) -> Call:
    """Return the call with these levels riding along on the grids that it updates. It still samples between them."""
    across = {name: size for name, size in radius.items() if name not in levels.values()}
    options = call.options
    if isinstance(options.blocks, Mapping):
        options = replace(options, blocks={dim: size for dim, size in options.blocks.items() if dim not in levels})
    return replace(call, grids=call.grids.in_columns(across, sorted(levels)), options=options)


def at_every_level(output: xr.Variable, main: Layout, levels: Mapping[str, str]) -> xr.Variable:
    """Repeat an output of the main grid's columns along its levels, which it has under a finite radius too."""
    deep = [main.ds.variables[name] for name, each in main.variables.items() if each.writable]
    deep = [values for values in deep if not levels.keys().isdisjoint(values.dims)]
    if not deep:  # only variables of the surface are updated
        dim = next(iter(levels))
        return output.set_dims({dim: main.ds.sizes[dim], **output.sizes})
    return output.set_dims({dim: size for dim, size in deep[0].sizes.items() if dim in (*output.dims, *levels)})
