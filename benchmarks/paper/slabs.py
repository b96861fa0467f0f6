"""The two methods for one slab of a layer, written by hand for observations that lie on grid points.

They call the same compiled arithmetic as the package, and know what it cannot: that the stencil is fixed.
"""

import numba
import numpy as np

from benchmarks.paper.workloads import RADIUS, combine, push
from mammoth_dask.geometry.cover import Cover
from mammoth_dask.geometry.grid import Grid
from mammoth_dask.geometry.metric import Axis, Metric
from mammoth_dask.kernels.block import PointState
from mammoth_dask.methods.filtering.applying import Members, Rules, Updated
from mammoth_dask.methods.filtering.kalman import Kalman
from mammoth_dask.methods.filtering.tapers import gaspari_cohn
from mammoth_dask.methods.filtering.weighing import Local
from mammoth_dask.methods.observing.roster import Roster

STENCIL = np.argwhere(np.hypot(*np.mgrid[-RADIUS : RADIUS + 1, -RADIUS : RADIUS + 1]) <= RADIUS) - RADIUS
DISTANCES = np.hypot(*STENCIL.T)
RING = 2 * RADIUS + 1


@numba.njit(nogil=True, cache=True)
def row_starts(observed):
    """Where each point's transitions begin in its row, for the slab's rows and RADIUS more on either side."""
    starts = np.zeros((len(observed) + 2 * RADIUS, observed.shape[1] + 1), np.int64)
    for y, x in np.argwhere(~np.isnan(observed)):
        for dy, dx in STENCIL:
            if 0 <= x + dx < observed.shape[1]:
                starts[y + dy + RADIUS, x + dx + 1] += 1
    for row in starts:
        row[:] = np.cumsum(row)
    return starts


@numba.njit(nogil=True, cache=True)
def _trigger_row(state, observed, y, cursors, ring):
    for x in np.flatnonzero(~np.isnan(observed[y])):
        pushes = push(observed[y, x] - state[y, x, 0], DISTANCES, state.shape[2])
        for entry, (dy, dx) in enumerate(STENCIL):
            if 0 <= x + dx < observed.shape[1]:
                row = y + dy + RADIUS
                slot = ring[row % RING, cursors[row, x + dx]]
                source = pushes[entry]
                for value in range(len(slot)):
                    slot[value] = source[value]
                cursors[row, x + dx] += 1


def finished_rows(state, observed, starts):
    """Each row's transitions, grouped by point, as soon as it has them all. Only a ring of rows is held."""
    ring = np.empty((RING, starts[:, -1].max(), state.shape[2]))
    cursors = starts.copy()
    for row in range(len(starts)):
        if row < len(observed):
            _trigger_row(state, observed, row, cursors, ring)
        yield row - RADIUS, starts[row], ring[row % RING, : starts[row, -1]]


@numba.njit(nogil=True, cache=True)
def aggregate_row(state, starts, pushes):
    for x in range(len(state)):
        if starts[x + 1] > starts[x]:
            new = combine(pushes[starts[x] : starts[x + 1]], state[x])
            for value in range(len(new)):
                state[x, value] = new[value]


def per_point(state, observed):
    for y, starts, pushes in finished_rows(state, observed, row_starts(observed)):
        if 0 <= y < len(state):
            aggregate_row(state[y], starts, pushes)
    return state


def reports(state, observed, top=0):
    """A row for each observation: y, x, its innovation and its prior's perturbations."""
    y, x = np.nonzero(~np.isnan(observed))
    mean = state[y, x].mean(axis=1)
    return np.column_stack([y + top, x, observed[y, x] - mean, state[y, x] - mean[:, None]])


def filter_points(members, starts, index, scaled_distance, rows):
    """`rows` end with the innovation and the perturbations."""
    count, size = members.shape
    points = np.arange(len(members))
    fields = {"innovation": rows[:, -size - 1], "perturbations": rows[:, -size:], "error": np.ones(len(rows))}
    state = PointState(points=points, views={"t": members}, shape=(count,), slots=points, located_by=())
    local = Local(starts, index, weights=gaspari_cohn(scaled_distance), fields=fields, covered=points, state=state)

    unbounded = Updated(member=0, lowest=-np.inf, highest=np.inf)
    rules = Rules({"t": unbounded}, size, rtps=0.0, rtpp=0.0, roster=Roster("member", ()))
    in_place = Members(rules, state, targets=state.views, at_surface={})
    factors = np.pad(np.ones(count), (0, -count % 8))
    in_place.act(0, count, factors, lambda perturbations: Kalman().update(local, perturbations, in_place.scratch))
    return members


def letkf(state, rows, top=0, side=64):
    metric = Metric(RADIUS, (Axis("y", RADIUS), Axis("x", RADIUS)))
    for j in range(0, state.shape[0], side):
        first, last = np.searchsorted(rows[:, 0], [top + j - RADIUS, top + j + side + RADIUS])
        band = rows[first:last]
        for i in range(0, state.shape[1], side):
            tile = state[j : j + side, i : i + side]
            near = band[abs(band[:, 1] - i - side / 2) <= side / 2 + RADIUS]
            y, x = np.indices(tile.shape[:2], float, sparse=True)
            order, positions = Grid(metric, tile.shape[:2], (y + top + j, x + i), ((0,), (1,))).walk()
            cover = Cover(metric.space, positions, metric.sites([near[:, 0].copy(), near[:, 1].copy()]))
            if len(cover.covered):
                at = np.unravel_index(order[cover.covered], tile.shape[:2])
                pairs = cover.pairs
                tile[at] = filter_points(tile[at], pairs.starts, pairs.index, pairs.scaled_distance, near)
    return state
