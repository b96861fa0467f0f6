"""Many steps on one network of stations.

A point's pairs are found once, for all stations that ever report. At each step it takes those that do, and shares a
system with every other step at which it saw the same stations, in the same order and with the same errors. So the
result has the same bits as solving each step by itself.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...geometry.cover import Cover, Pairs, workload
from ...geometry.jit import helper, kernel, read_only
from ...geometry.metric import Space
from ...kernels.block import Block
from ...kernels.transitions import Transitions
from .weights import Observed, Systems


def station_numbers(columns: list[np.ndarray]) -> np.ndarray:
    """The same number for rows that agree in all these columns."""
    return (
        pd.DataFrame(dict(enumerate(columns)))
        .groupby(list(range(len(columns))), sort=False, dropna=False)
        .ngroup()
        .to_numpy()
    )


class Reports(NamedTuple):
    """By step and station: the row of the transitions, or -1, and its noise. Steps of one `kind` have the same."""

    rows: np.ndarray
    noise: np.ndarray
    kinds: np.ndarray


@dataclass(frozen=True)
class Network:
    """The work's items are the steps of one point, and then of the next. It begins at the item `first`."""

    space: Space
    positions: np.ndarray
    stations: Observed
    reports: Reports
    innovations: np.ndarray
    first: int = 0

    @classmethod
    def of(cls, block: Block, transitions: Transitions) -> tuple[np.ndarray, np.ndarray, "Network"]:
        """The items as points of the block, about how many stations each sees, and this."""
        grid, sites, fields = block.points.grid, transitions.routes["site"], transitions.fields
        layers = [span[0] for axis, span in zip(grid.metric.axes, grid.spans) if axis.layer]
        axes, shape = sites.shape[1] - 2 - len(layers), [grid.shape[dim] for dim in layers]
        index = np.rint(sites[:, axes:-2].T / grid.metric.stretch(grid.metric.axes[-1])).astype(np.int64)
        index -= np.array(block.window.start)[layers, None]
        own = np.flatnonzero(((index >= 0) & (index < np.array(shape)[:, None])).all(axis=0))
        steps, sites = (
            np.ravel_multi_index(tuple(index[:, own]), shape),
            np.delete(sites[own], range(axes, axes + len(layers)), 1),
        )
        heights = fields["height"][own]
        stations = station_numbers([*sites.T, heights])
        # A second report at one place and step is another station.
        repeats = pd.Series(steps).groupby(stations * np.prod(shape) + steps).cumcount().to_numpy()
        stations = station_numbers([stations, repeats]) if repeats.any() else stations
        firsts = np.unique(stations, return_index=True)[1]
        rows = np.full((np.prod(shape), len(firsts)), -1)
        rows[steps, stations] = np.arange(len(own))
        noise = np.where(rows >= 0, np.append(fields["noise"][own], 0)[rows], -1)
        turns = np.where(rows >= 0, rows.argsort(axis=1, kind="stable").argsort(axis=1), -1)
        kinds = pd.factorize(np.array([a.tobytes() + b.tobytes() for a, b in zip(noise, turns)], object))[0]
        by_row = fields["innovation"].reshape(len(transitions), -1)[own]
        innovations = np.zeros((by_row.shape[1], *rows.shape))
        innovations[:, steps, stations] = by_row.T

        window = [slice(0, 1 if dim in layers else size) for dim, size in enumerate(grid.shape)]
        places, positions = grid.part(window).walk()
        space, positions = grid.metric.space._replace(periods=grid.metric.space.periods[:axes]), positions[:axes]
        counts = workload(space, positions, sites[firsts])
        places, positions = places[counts > 0], np.ascontiguousarray(positions[:, counts > 0])
        flat = np.arange(grid.size).reshape(grid.shape)
        along = np.moveaxis(flat, layers, range(len(layers)))[
            (slice(None),) * len(layers) + (0,) * (flat.ndim - len(layers))
        ]
        points = (flat[tuple(window)].ravel()[places, None] + np.ravel(along)).ravel()
        known = Observed(sites[firsts], heights[firsts])
        network = cls(space, positions, known, Reports(rows, noise, kinds), read_only(innovations))
        return points, np.repeat(counts[counts > 0], len(rows)), network

    def share(self, start: int, stop: int) -> "Network":
        steps = len(self.reports.rows)
        first, last = (self.first + start) // steps, (self.first + stop - 1) // steps
        return replace(
            self, positions=self.positions[:, first : last + 1].copy(), first=self.first + start - first * steps
        )

    def systems(self, start: int, stop: int, most: int | None) -> tuple[Systems, np.ndarray, np.ndarray, np.ndarray]:
        """The distinct systems of a range; the items that are covered; and their systems and steps.

        In place of its height, each system has its first item.
        """
        part, steps = self.share(start, stop), len(self.reports.rows)
        cover = Cover(self.space, part.positions, self.stations.sites)
        pairs = cover.pairs_of(np.arange(part.positions.shape[1]))
        starts, entries, firsts, system_of = _distinct(
            pairs, self.reports, part.first, stop - start, most or len(self.stations.sites)
        )
        index = pairs.index[entries]
        noise = self.reports.noise[np.repeat((part.first + firsts) % steps, np.diff(starts)), index]
        covered = np.flatnonzero(system_of >= 0)
        return (
            Systems(starts, index, pairs.distance[entries], noise, firsts),
            covered,
            system_of[covered],
            (part.first + covered) % steps,
        )


@helper
def _reporting(pairs: Pairs, point: int, rows: np.ndarray, most: int, entries: np.ndarray) -> int:
    """Put a point's entries whose stations report into `entries`, in input order, and return how many there are."""
    count = 0
    for entry in range(pairs.starts[point], pairs.starts[point + 1]):
        row, at = rows[pairs.index[entry]], count
        if row >= 0:
            while at and rows[pairs.index[entries[at - 1]]] > row:  # seldom: stations tend to keep their order
                entries[at], at = entries[at - 1], at - 1
            entries[at], count = entry, count + 1
    for left in range(count, most, -1):
        farthest = 0
        for at in range(left):
            farthest = (
                at if pairs.scaled_distance[entries[at]] >= pairs.scaled_distance[entries[farthest]] else farthest
            )
        for at in range(farthest, left - 1):
            entries[at] = entries[at + 1]
    return min(count, most)


@helper
def _digest(entries: np.ndarray, stations: np.ndarray, noise_bits: np.ndarray) -> int:
    digest = np.uint64(0)
    for entry in entries:
        digest = (digest ^ np.uint64(entry) ^ noise_bits[stations[entry]]) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(29)
    return np.int64(digest >> np.uint64(1))  # type: ignore[return-value]


@helper
def _is_same(own: np.ndarray, other: np.ndarray, stations: np.ndarray, noise: np.ndarray, theirs: np.ndarray) -> bool:
    is_same = len(own) == len(other)
    for at in range(len(own) if is_same else 0):
        is_same &= own[at] == other[at] and noise[stations[own[at]]] == theirs[stations[own[at]]]
    return is_same


@kernel
def _distinct(pairs: Pairs, reports: Reports, first: int, count: int, most: int) -> tuple[np.ndarray, ...]:
    """The systems' starts, entries and first items, and each item's system or -1. A point keeps its own in `slots`."""
    rows, noise, kinds = reports
    steps, made, bits = len(rows), 0, noise.view(np.uint64)
    system_of, firsts, starts = np.full(count, -1), np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    entries = np.empty(len(pairs.index) * (min(kinds.max() + 1, count) + 1), np.int64)
    by_kind, slots = np.empty(steps, np.int64), np.empty(2 * steps, np.int64)
    for item in range(count):
        point, step = divmod(first + item, steps)
        if not item or not step:
            by_kind[:], slots[:] = -2, -1
        if by_kind[kinds[step]] == -2:
            room = entries[starts[made] :]
            own = room[: _reporting(pairs, point, rows[step], most, room)]
            slot = _digest(own, pairs.index, bits[step]) % len(slots)
            while slots[slot] >= 0:
                other = slots[slot]
                theirs = entries[starts[other] : starts[other + 1]]
                if _is_same(own, theirs, pairs.index, noise[step], noise[(first + firsts[other]) % steps]):
                    break
                slot = (slot + 1) % len(slots)
            if slots[slot] < 0 and len(own):
                slots[slot], firsts[made], starts[made + 1] = made, item, starts[made] + len(own)
                made += 1
            by_kind[kinds[step]] = slots[slot]
        system_of[item] = by_kind[kinds[step]]
    return starts[: made + 1], entries[: starts[made]], firsts[:made], system_of
