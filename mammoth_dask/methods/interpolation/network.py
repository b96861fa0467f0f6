"""Optimal interpolation of many time steps from one network of stations.

The stations near a point are found once, among all that ever report. At each step the point takes those that report
then. Steps at which it takes the same stations, in the same order and with the same errors, share one system. The
result is bit for bit that of solving each step by itself.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...geometry.cover import Cover, Pairs, workload
from ...geometry.space import Space
from ...kernels.block import Block
from ...kernels.transitions import Transitions
from ...simd.jit import helper, kernel, read_only
from .weights import Stations, Systems

_NO_SYSTEM = -1
_NOT_SEEN = -2


def station_numbers(columns: list[np.ndarray]) -> np.ndarray:
    """Number the rows, so that rows that agree in all these columns get the same number."""
    table = pd.DataFrame(dict(enumerate(columns)))
    return table.groupby(list(table.columns), sort=False, dropna=False).ngroup().to_numpy()


class Reports(NamedTuple):
    """Which stations report at each step.

    `rows` and `noise` have the shape (step, station), and hold -1 where a station does not report. `rows` gives the
    report's transition. Two steps have the same number in `kinds` if the same stations report, in the same order and
    with the same noise.
    """

    rows: np.ndarray
    noise: np.ndarray
    kinds: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, noise_by_row: np.ndarray) -> "Reports":
        reporting = rows >= 0
        noise = np.full(rows.shape, -1.0)
        noise[reporting] = noise_by_row[rows[reporting]]

        order = rows.argsort(axis=1, kind="stable")
        ranks = np.where(reporting, order.argsort(axis=1), -1)
        signatures = [step_noise.tobytes() + step_ranks.tobytes() for step_noise, step_ranks in zip(noise, ranks)]
        kinds, _ = pd.factorize(np.array(signatures, object))
        return cls(rows, noise, kinds)


def _split_sites(block: Block, layers: list[int], sites: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows of `sites` whose step is in this block, their steps, and their sites without the step.

    A site holds the position, then a coordinate for each of the dimensions `layers`, and then two more columns.
    """
    grid = block.points.grid
    axes = sites.shape[1] - 2 - len(layers)
    shape = [grid.shape[dim] for dim in layers]
    layer_spacing = grid.metric.stretch(grid.metric.axes[-1])
    index = np.rint(sites[:, axes:-2].T / layer_spacing).astype(np.int64)
    index -= np.array(block.window.start)[layers, None]

    inside = (index >= 0) & (index < np.array(shape)[:, None])
    own = np.flatnonzero(inside.all(axis=0))
    steps = np.ravel_multi_index(tuple(index[:, own]), shape)
    return own, np.asarray(steps), np.delete(sites[own], range(axes, axes + len(layers)), axis=1)


@dataclass(frozen=True)
class Network:
    """The stations near a block, and the points that they may cover.

    An *item* of work is one point at one step. Items run through all steps of one point, and then of the next. `first`
    is the item at which this work begins.
    """

    space: Space
    positions: np.ndarray
    stations: Stations
    reports: Reports
    innovations: np.ndarray
    first: int = 0

    @classmethod
    def of(cls, block: Block, transitions: Transitions) -> tuple[np.ndarray, np.ndarray, "Network"]:
        """Return each item's flat index in the block, an upper bound on its number of stations, and the network."""
        grid = block.points.grid
        fields = transitions.fields
        layers = [span[0] for axis, span in zip(grid.metric.axes, grid.spans) if axis.layer]
        step_count = math.prod(grid.shape[dim] for dim in layers)
        own, steps, sites = _split_sites(block, layers, transitions.routes["site"])
        heights = fields["height"][own]

        numbers = station_numbers([*sites.T, heights])
        # A second report at one place and step counts as another station.
        repeats = pd.Series(steps).groupby(numbers * step_count + steps).cumcount().to_numpy()
        if repeats.any():
            numbers = station_numbers([numbers, repeats])
        _, firsts = np.unique(numbers, return_index=True)
        stations = Stations(sites[firsts], heights[firsts])

        rows = np.full((step_count, len(firsts)), -1)
        rows[steps, numbers] = np.arange(len(own))
        reports = Reports.of(rows, fields["noise"][own])
        by_row = fields["innovation"].reshape(len(transitions), -1)[own]
        innovations = np.zeros((by_row.shape[1], *rows.shape))
        innovations[:, steps, numbers] = by_row.T

        # Every step has the same points, so search only those of the first step.
        axes = sites.shape[1] - 2
        first_step = [slice(0, 1 if dim in layers else size) for dim, size in enumerate(grid.shape)]
        places, positions = grid.part(first_step).walk()
        space = grid.metric.space._replace(periods=grid.metric.space.periods[:axes])
        positions = positions[:axes]
        counts = workload(space, positions, stations.sites)
        places = places[counts > 0]
        positions = np.ascontiguousarray(positions[:, counts > 0])

        flat = np.arange(grid.size).reshape(grid.shape)
        step_offsets = np.moveaxis(flat, layers, range(len(layers))).reshape(step_count, -1)[:, 0]
        points = (flat[tuple(first_step)].ravel()[places, None] + step_offsets).ravel()
        network = cls(space, positions, stations, reports, read_only(innovations))
        return points, np.repeat(counts[counts > 0], step_count), network

    def share(self, start: int, stop: int) -> "Network":
        """Return only what the items from `start` to `stop` need."""
        steps = len(self.reports.rows)
        first = (self.first + start) // steps
        last = (self.first + stop - 1) // steps
        positions = self.positions[:, first : last + 1].copy()
        return replace(self, positions=positions, first=self.first + start - first * steps)

    def systems(self, start: int, stop: int, most: int | None) -> tuple[Systems, np.ndarray, np.ndarray, np.ndarray]:
        """Return the distinct systems of a range of items, the items that are covered, and their systems and steps.

        The systems' `heights` hold the number of each one's first item, for the caller to replace by that item's
        height.
        """
        part = self.share(start, stop)
        steps = len(self.reports.rows)
        cover = Cover(self.space, part.positions, self.stations.sites)
        pairs = cover.pairs_of(np.arange(part.positions.shape[1]))
        starts, entries, firsts, system_of = _distinct(
            pairs, self.reports, part.first, stop - start, most or len(self.stations.sites)
        )

        index = pairs.index[entries]
        step_of_system = (part.first + firsts) % steps
        noise = self.reports.noise[np.repeat(step_of_system, np.diff(starts)), index]
        covered = np.flatnonzero(system_of >= 0)
        systems = Systems(starts, index, pairs.distance[entries], noise, firsts)
        return systems, covered, system_of[covered], (part.first + covered) % steps


@helper
def _reporting(pairs: Pairs, point: int, rows: np.ndarray, most: int, entries: np.ndarray) -> int:
    """Put in `entries` a point's nearest `most` stations that report, in the table's order. Return their number."""
    count = 0
    for entry in range(pairs.starts[point], pairs.starts[point + 1]):
        row = rows[pairs.index[entry]]
        if row < 0:
            continue
        # An insertion sort, which seldom moves anything: stations tend to keep their order.
        at = count
        while at and rows[pairs.index[entries[at - 1]]] > row:
            entries[at] = entries[at - 1]
            at -= 1
        entries[at] = entry
        count += 1

    # Remove the farthest, and of equals the last, until few enough are left.
    for left in range(count, most, -1):
        farthest = 0
        for at in range(left):
            if pairs.scaled_distance[entries[at]] >= pairs.scaled_distance[entries[farthest]]:
                farthest = at
        for at in range(farthest, left - 1):
            entries[at] = entries[at + 1]
    return min(count, most)


@helper
def _digest(entries: np.ndarray, stations: np.ndarray, noise_bits: np.ndarray) -> int:
    """Return a hash of a system's entries and their noise."""
    digest = np.uint64(0)
    for entry in entries:
        digest = (digest ^ np.uint64(entry) ^ noise_bits[stations[entry]]) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(29)
    return np.int64(digest >> np.uint64(1))  # type: ignore[return-value]


@helper
def _is_same(own: np.ndarray, other: np.ndarray, stations: np.ndarray, noise: np.ndarray, theirs: np.ndarray) -> bool:
    """Return whether two systems of one point have the same entries and the same noise."""
    if len(own) != len(other):
        return False
    for at in range(len(own)):
        station = stations[own[at]]
        if own[at] != other[at] or noise[station] != theirs[station]:
            return False
    return True


@kernel
def _distinct(pairs: Pairs, reports: Reports, first: int, count: int, most: int) -> tuple[np.ndarray, ...]:
    """Find the distinct systems of `count` items.

    Return the systems' starts, their entries, each one's first item, and each item's system, or -1 if it has none.
    """
    rows, noise, kinds = reports
    steps = len(rows)
    made = 0
    bits = noise.view(np.uint64)
    system_of = np.full(count, _NO_SYSTEM)
    firsts = np.empty(count, np.int64)
    starts = np.zeros(count + 1, np.int64)
    entries = np.empty(len(pairs.index) * (min(kinds.max() + 1, count) + 1), np.int64)
    by_kind = np.empty(steps, np.int64)  # the current point's system for each kind of step
    slots = np.empty(2 * steps, np.int64)  # a hash table of its systems

    for item in range(count):
        point, step = divmod(first + item, steps)
        if item == 0 or step == 0:
            by_kind[:] = _NOT_SEEN
            slots[:] = _NO_SYSTEM

        if by_kind[kinds[step]] == _NOT_SEEN:
            unused = entries[starts[made] :]
            reporting = _reporting(pairs, point, rows[step], most, unused)
            own = unused[:reporting]

            slot = _digest(own, pairs.index, bits[step]) % len(slots)
            while slots[slot] != _NO_SYSTEM:
                other = slots[slot]
                theirs = entries[starts[other] : starts[other + 1]]
                their_step = (first + firsts[other]) % steps
                if _is_same(own, theirs, pairs.index, noise[step], noise[their_step]):
                    break
                slot = (slot + 1) % len(slots)

            if slots[slot] == _NO_SYSTEM and len(own):
                slots[slot] = made
                firsts[made] = item
                starts[made + 1] = starts[made] + len(own)
                made += 1
            by_kind[kinds[step]] = slots[slot]
        system_of[item] = by_kind[kinds[step]]
    return starts[: made + 1], entries[: starts[made]], firsts[:made], system_of
