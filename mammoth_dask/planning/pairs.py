"""Estimate the pairs of an observation and a point that it covers. A call's time grows with their number."""

import math
from functools import reduce

import numpy as np

from ..geometry.cover import Cover
from ..geometry.curve import scattered_order
from ..geometry.space import Space
from ..settings import setting
from .census import sample_of
from .reaching import positions_at
from .schedule import GridPlan

_SAMPLED_SITES = 64
_SAMPLED_POINTS = 2**17

_ALWAYS_ALLOWED = 1e10
_NEVER_ALLOWED = 1e13
_ROWS_AT_A_POINT = 1e5
"""Between those two numbers of pairs, the limit is this many for each point. No real analysis comes near it."""


def pair_limit(points: int) -> float:
    """Return the most pairs that a call on so many points may have."""
    chosen = setting("limits.pairs")
    if chosen is not None:
        return float(chosen)
    return min(max(_ROWS_AT_A_POINT * points, _ALWAYS_ALLOWED), _NEVER_ALLOWED)


def most_pairs(plan: GridPlan) -> float:
    """Return a cheap upper bound: as if each observation covered the whole of every block that it reaches."""
    block_sizes = np.ravel(reduce(np.multiply.outer, map(np.array, plan.blocks.chunks)))
    return float((plan.halos.count.astype(float) * block_sizes[plan.halos.target]).sum())


def pairs_on_grid(plan: GridPlan, rows: int) -> int:
    """Estimate the pairs of `rows` observations on a grid, from samples of both."""
    grid = plan.layout.grid
    sites = sample_of(plan.census.sample, _SAMPLED_SITES)
    if not len(sites) or not plan.use.updated:
        return 0
    points = np.arange(min(grid.size, _SAMPLED_POINTS))
    if grid.size > _SAMPLED_POINTS:
        points = np.sort(np.random.default_rng(0).integers(grid.size, size=_SAMPLED_POINTS))
    found = _count(grid.metric.space, positions_at(grid, np.unravel_index(points, grid.shape)), sites)
    return round(found * (grid.size / len(points)) * (rows / len(sites)))


def pairs_of_rows(plan: GridPlan, rows: int) -> int:
    """Estimate the pairs of two different observations within the radius of each other, as a serial step has."""
    sites = plan.census.sample[plan.census.sample[:, -2] >= 0]
    if len(sites) < 2:
        return 0
    positions = sites[:, :-2].T
    found = _count(plan.layout.grid.metric.space, positions[:, scattered_order(positions)], sites)
    return round((found - len(sites)) / math.perm(len(sites), 2) * math.perm(rows, 2))


def _count(space: Space, positions: np.ndarray, sites: np.ndarray) -> float:
    return float(Cover(space, positions, sites).counts()[: positions.shape[1]].sum())
