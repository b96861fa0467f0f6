"""Each observation against the estimate that the others make at its place."""

from collections.abc import Iterator

import numpy as np

from ...geometry.cover import TILE, Cover, Pairs
from ...geometry.curve import scattered_order
from ...geometry.metric import Space
from ...kernels.records import Fields
from ...kernels.transitions import Transitions
from ...kernels.work import cumulative
from ..priors import BUDDY
from .estimating import Settings
from .weights import Observed, Systems, increments, solve

_PAIRS = 2**20
"""About the most that are held at once."""


def others(
    space: Space, sites: np.ndarray, rows: np.ndarray, usable: np.ndarray, most: int | None
) -> Iterator[tuple[np.ndarray, Pairs]]:
    """Some of `rows` at a time, each paired with the other `usable` rows that cover its place."""
    rows, sources = rows[np.isfinite(sites[rows, :-2]).all(axis=1)], np.flatnonzero(usable)
    if not len(rows) or not len(sources):
        return
    rows = rows[scattered_order(sites[rows, :-2].T)]
    cover = Cover(space, sites[rows, :-2].T, sites[sources], most and most + 1)
    work = cumulative(np.repeat(np.diff(cover.candidates.starts), TILE)[: len(rows)])
    for part in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(work[:-1] // _PAIRS)) + 1):
        starts, index, distance, scaled = cover.pairs_of(part)
        point = np.repeat(np.arange(len(part)), np.diff(starts))
        kept = sources[index] != rows[part][point]
        # A row that was not among its own nearest has one too many: the farthest, or the last of those.
        for full in np.flatnonzero(np.bincount(point[kept], minlength=len(part)) > most) if most else ():
            kept[starts[full + 1] - 1 - scaled[starts[full] : starts[full + 1]][::-1].argmax()] = False
        counts = np.bincount(point[kept], minlength=len(part))
        yield rows[part], Pairs(cumulative(counts), sources[index[kept]], distance[kept], scaled[kept])


def left_out(
    space: Space, sites: np.ndarray, fields: Fields, rows: np.ndarray, usable: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """At each of `rows`: the others' mean increment, and the share of the variance that they leave."""
    steps, left = np.zeros(len(sites)), np.ones(len(sites))
    observed = Observed(sites, fields["height"])
    for own, pairs in others(space, sites, rows, usable, settings.most):
        systems = Systems(*pairs[:3], fields["noise"][pairs.index], fields["height"][own])
        weights, left[own] = solve(space, systems, observed, settings.correlation)
        steps[own] = increments(systems, weights, fields["innovation"]).mean(axis=1)
    return steps[rows], left[rows]


def rejected(space: Space, sites: np.ndarray, fields: Fields, usable: np.ndarray, settings: Settings) -> np.ndarray:
    """The rows that fail the buddy check. The worst in each neighbourhood goes, and its neighbours are judged again."""
    assert settings.buddy
    alive, misfits, judged = usable.copy(), np.zeros(len(sites)), np.flatnonzero(usable)
    innovations = fields["innovation"].reshape(len(sites), -1).mean(axis=1) if len(sites) else misfits
    while True:
        steps, left = left_out(space, sites, fields, judged, alive, settings)
        steps = np.clip(steps, fields["low"][judged], fields["high"][judged])
        misfits[judged] = abs(innovations[judged] - steps) / np.sqrt(fields["noise"][judged] + left)
        if not (failing := alive & (misfits > settings.buddy)).any():
            return usable & ~alive
        rank, worst = np.empty(len(sites), np.int64), failing.copy()
        rank[np.argsort(-misfits, kind="stable")] = np.arange(len(sites))
        for own, pairs in others(space, sites, np.flatnonzero(failing), failing, None):
            rows = np.repeat(own, np.diff(pairs.starts))
            worst[rows[rank[pairs.index] < rank[rows]]] = False
        alive &= ~worst
        places = np.flatnonzero(alive)
        places = places[scattered_order(sites[places, :-2].T)] if len(places) else places
        judged = places[Cover(space, sites[places, :-2].T, sites[worst]).covered] if len(places) else places


def check(transitions: Transitions, space: Space, settings: Settings) -> Fields:
    """The serial step of optimal interpolation."""
    fields, sites = transitions.fields, transitions.routes["site"]
    failed = rejected(space, sites, fields, sites[:, -2] >= 0, settings)
    return {name: fields[name] for name in ("innovation", "height", "noise")} | {f"drop {BUDDY}": failed}
