"""The buddy check: compare each observation with what the other observations estimate at its position."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ...geometry.cover import TILE, Cover, Pairs
from ...geometry.curve import scattered_order
from ...geometry.space import Space
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative

_PAIRS = 2**20
"""Roughly the largest number of pairs of observations that are held in memory at once."""

Misfits = Callable[[Transitions, np.ndarray, np.ndarray], np.ndarray]
"""Given all transitions, some rows and which may act, it gives each one's deviations from the others' estimate."""


@dataclass(frozen=True)
class BuddyCheck:
    threshold: float
    space: Space
    misfits: Misfits

    def failing(self, transitions: Transitions, usable: np.ndarray) -> np.ndarray:
        """Mark those of the `usable` observations that fail the check.

        One bad value makes its neighbours look bad too. So each round rejects only the worst in each neighbourhood, and
        then judges its neighbours again.
        """
        sites = transitions.routes["site"]
        usable = usable & has_place(sites)
        alive = usable.copy()
        misfits = np.zeros(len(sites))
        judged = np.flatnonzero(usable)

        while len(judged):
            misfits[judged] = self.misfits(transitions, judged, alive)
            failing = alive & (misfits > self.threshold)
            if not failing.any():
                break
            worst = self._worst(sites, misfits, failing)
            alive &= ~worst
            judged = self._near(sites, np.flatnonzero(alive), worst)
            if not len(judged):  # the rows that still fail have lost no neighbour
                judged = np.flatnonzero(failing & alive)
        return usable & ~alive

    def _worst(self, sites: np.ndarray, misfits: np.ndarray, failing: np.ndarray) -> np.ndarray:
        """Mark the failing rows that have no worse one within the radius."""
        rank = np.empty(len(sites), np.int64)
        rank[np.argsort(-misfits, kind="stable")] = np.arange(len(sites))
        worst = failing.copy()
        for own, pairs in others(self.space, sites, np.flatnonzero(failing), failing, most=None):
            rows = np.repeat(own, np.diff(pairs.starts))
            worst[rows[rank[pairs.index] < rank[rows]]] = False
        return worst

    def _near(self, sites: np.ndarray, rows: np.ndarray, removed: np.ndarray) -> np.ndarray:
        """Return those of `rows` that a `removed` observation covers."""
        if not len(rows):
            return rows
        rows = rows[scattered_order(sites[rows, :-2].T)]
        return np.asarray(rows[Cover(self.space, sites[rows, :-2].T, sites[removed]).covered])


def has_place(sites: np.ndarray) -> np.ndarray:
    """Mark the observations that have a position on the grid whose sites these are."""
    return np.asarray(sites[:, -2] >= 0)


def others(
    space: Space, sites: np.ndarray, rows: np.ndarray, usable: np.ndarray, most: int | None
) -> Iterator[tuple[np.ndarray, Pairs]]:
    """Pair each of `rows` with the other `usable` observations that cover its position, or the nearest `most` of them.

    Yield some of the rows at a time, with their pairs. All but the last two columns of `sites` are the position.
    """
    rows = rows[np.isfinite(sites[rows, :-2]).all(axis=1)]
    sources = np.flatnonzero(usable)
    if not len(rows) or not len(sources):
        return

    rows = rows[scattered_order(sites[rows, :-2].T)]
    with_itself = None if most is None else most + 1
    cover = Cover(space, sites[rows, :-2].T, sites[sources], with_itself)
    work = cumulative(np.repeat(np.diff(cover.candidates.starts), TILE)[: len(rows)])
    part_starts = np.flatnonzero(np.diff(work[:-1] // _PAIRS)) + 1

    for part in np.split(np.arange(len(rows)), part_starts):
        starts, index, distance, scaled = cover.pairs_of(part)
        point = np.repeat(np.arange(len(part)), np.diff(starts))
        kept = sources[index] != rows[part][point]
        if most:
            # Where the search did not find the row itself, drop the farthest neighbour, or in a tie the last.
            ranked_by = distance if space.cells else scaled  # as in `Cover`
            for full in np.flatnonzero(np.bincount(point[kept], minlength=len(part)) > most):
                from_the_end = ranked_by[starts[full] : starts[full + 1]][::-1].argmax()
                kept[starts[full + 1] - 1 - from_the_end] = False
        counts = np.bincount(point[kept], minlength=len(part))
        yield rows[part], Pairs(cumulative(counts), sources[index[kept]], distance[kept], scaled[kept])
