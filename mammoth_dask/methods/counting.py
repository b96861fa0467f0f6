"""The outputs that the built-in methods know by name, and the one that they all share: the count."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from ..functions.arguments import Fields
from ..geometry.cover import PATCH, Cover
from ..grids.layout import Layout
from ..kernels.aggregate import Aggregate, AggregateWork
from ..kernels.block import Block
from ..kernels.transitions import Transitions
from ..planning.schedule import Use

COUNT = "observation_count"
_POINTS = 16 * PATCH
"""Searched at a time."""


def chosen_outputs(outputs: Any, known: Sequence[str] = ("count",)) -> list[str]:
    names = [] if outputs is None else [outputs] if isinstance(outputs, str) else outputs
    if isinstance(names, Mapping) or not isinstance(names, Iterable) or any(k not in known for k in list(names)):
        raise ValueError(f"outputs={outputs!r} must list some of {list(known)}, which are what this method can add")
    return list(names)


def counting(use: Use, most: int | None = None) -> Use:
    """Return the same use with one more output, the count of observations at each point."""
    return replace(use, aggregate=_Counting(use.aggregate, most), outputs={**use.outputs, COUNT: np.dtype(np.int64)})


def beside_variable(new: dict[str, xr.Variable], layout: Layout, name: str) -> dict[str, xr.Variable]:
    """Put a method's outputs where the variable that it corrects lies, such as at the surface."""
    surface = layout.variables[name].surface
    level = {layout.dims[surface[0]]: surface[1]} if surface else {}
    return {each: values.isel(level, missing_dims="ignore") for each, values in new.items()}


def with_count(ds: xr.Dataset, new: dict[str, xr.Variable]) -> dict[str, xr.Variable]:
    """Add the count of the variables corrected earlier, for a method that corrects one after another."""
    if COUNT not in new or COUNT not in ds.variables:
        return new
    earlier = ds.variables[COUNT]
    if earlier.dims != new[COUNT].dims:
        raise ValueError(
            f"outputs=['count'] needs one grid, but the observed variables lie on {earlier.dims} and on "
            f"{new[COUNT].dims}: make one call for each"
        )
    return new | {COUNT: earlier + new[COUNT]}


@dataclass(frozen=True)
class _Counting:
    inner: Aggregate | None
    most: int | None

    @property
    def steady(self) -> bool:
        return self.inner is None or self.inner.steady

    def begin(self, block: Block, incoming: Sequence[Transitions]) -> tuple[AggregateWork | None, Fields]:
        grid = block.points.grid
        sites = np.concatenate([each.routes["site"] for each in incoming])
        points, positions = grid.walk()
        counts = np.empty(grid.size, np.int64)
        for start in range(0, grid.size, _POINTS):
            part = slice(start, start + _POINTS)
            counts[points[part]] = Cover(grid.metric.space, positions[:, part], sites).counts()[: len(points[part])]
        work, filled = self.inner.begin(block, incoming) if self.inner else (None, {})
        return work, filled | {COUNT: counts.clip(max=self.most or len(sites)).reshape(grid.shape)}
