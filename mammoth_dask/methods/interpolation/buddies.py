"""Compare each observation with the estimate that the other observations give at its position."""

from collections.abc import Iterator

import numpy as np

from ...functions.arguments import Fields
from ...geometry.cover import TILE, Cover, Pairs
from ...geometry.curve import scattered_order
from ...geometry.metric import Space
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from ..observing.priors import BUDDY
from .estimating import Settings
from .weights import Stations, Systems, increments, solve

_PAIRS = 2**20
"""Roughly the largest number of pairs of observations that are held in memory at once."""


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
    cover = Cover(space, sites[rows, :-2].T, sites[sources], most and most + 1)
    work = cumulative(np.repeat(np.diff(cover.candidates.starts), TILE)[: len(rows)])
    for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(work[:-1] // _PAIRS)) + 1):
        starts, index, distance, scaled = cover.pairs_of(part)
        point = np.repeat(np.arange(len(part)), np.diff(starts))
        kept = sources[index] != rows[part][point]
        if most:
            # The search took one more than `most`, to allow for the row itself. Where it did not find the row
            # itself, drop the farthest neighbour, or in a tie the last.
            for full in np.flatnonzero(np.bincount(point[kept], minlength=len(part)) > most):
                from_the_end = scaled[starts[full] : starts[full + 1]][::-1].argmax()
                kept[starts[full + 1] - 1 - from_the_end] = False
        counts = np.bincount(point[kept], minlength=len(part))
        yield rows[part], Pairs(cumulative(counts), sources[index[kept]], distance[kept], scaled[kept])


def left_out(
    space: Space, sites: np.ndarray, fields: Fields, rows: np.ndarray, usable: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """Estimate at each of `rows` from the other `usable` observations.

    Return the increment, averaged over any members, and the share of the background's variance that remains.
    """
    steps = np.zeros(len(sites))
    left = np.ones(len(sites))
    stations = Stations(sites, fields["height"])
    for own, pairs in others(space, sites, rows, usable, settings.most):
        systems = Systems(*pairs[:3], fields["noise"][pairs.index], fields["height"][own])
        weights, left[own] = solve(space, systems, stations, settings.correlation)
        steps[own] = increments(systems, weights, fields["innovation"]).mean(axis=1)
    return steps[rows], left[rows]


def rejected(space: Space, sites: np.ndarray, fields: Fields, usable: np.ndarray, settings: Settings) -> np.ndarray:
    """Return a mask of the observations that fail the buddy check.

    One bad value makes its neighbours look bad too. So each round rejects only the worst in each neighbourhood, and
    then judges its neighbours again.
    """
    assert settings.buddy
    alive = usable.copy()
    misfits = np.zeros(len(sites))
    judged = np.flatnonzero(usable)
    innovations = fields["innovation"].reshape(len(sites), -1).mean(axis=1) if len(sites) else misfits
    while True:
        steps, left = left_out(space, sites, fields, judged, alive, settings)
        steps = np.clip(steps, fields["low"][judged], fields["high"][judged])
        misfits[judged] = abs(innovations[judged] - steps) / np.sqrt(fields["noise"][judged] + left)
        failing = alive & (misfits > settings.buddy)
        if not failing.any():
            return usable & ~alive
        rank = np.empty(len(sites), np.int64)
        worst = failing.copy()
        rank[np.argsort(-misfits, kind="stable")] = np.arange(len(sites))
        for own, pairs in others(space, sites, np.flatnonzero(failing), failing, None):
            rows = np.repeat(own, np.diff(pairs.starts))
            worst[rows[rank[pairs.index] < rank[rows]]] = False
        alive &= ~worst
        places = np.flatnonzero(alive)
        if not len(places):
            return usable.copy()
        places = places[scattered_order(sites[places, :-2].T)]
        judged = places[Cover(space, sites[places, :-2].T, sites[worst]).covered]


def check(transitions: Transitions, space: Space, settings: Settings) -> Fields:
    """Run the buddy check on all transitions at once, and return their fields with a mask of those to drop."""
    fields = transitions.fields
    sites = transitions.routes["site"]
    failed = rejected(space, sites, fields, sites[:, -2] >= 0, settings)
    return {name: fields[name] for name in ("innovation", "height", "noise")} | {f"drop {BUDDY}": failed}
