"""Halos: how many observations of each block can reach each other block."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ..geometry.boxes import candidates, near_boxes
from ..geometry.grid import Grid
from ..grids.blocks import Blocks
from ..settings import setting
from ..simd.jit import kernel
from .grouping import Grouping

_SITES = 2**15
"""About as many as stay in the cache while their halos are found."""
_ENTRIES = 2**26
"""The most pairs of a block and an observation that could be listed at once."""


class Halos(NamedTuple):
    """`count` observations of the home grid's block `source` can reach the block `target`."""

    source: np.ndarray
    target: np.ndarray
    count: np.ndarray  # type: ignore[assignment]
    partners: np.ndarray
    """For each source, the target that reads its trigger whole, and so needs no halo. On the home grid, itself."""


def find_halos(
    grid: Grid, boxes: np.ndarray, sites: np.ndarray, by_block: Grouping, partners: np.ndarray
) -> tuple[Halos, np.ndarray]:
    """Return the halos, and for each observation whether it can reach any block but its home block's partner.

    `sites` are as `by_block` arranges them. They are taken a few blocks at a time.
    """
    space = grid.metric.space
    limit = setting("limits.halos")
    leaving = np.zeros(len(sites), bool)
    found = [np.empty((3, 0), np.int32)]
    total = 0

    for span, home in _a_few_blocks_at_a_time(by_block):
        around = near_boxes(space, boxes, sites[span])
        step = _ENTRIES // len(home) + 1
        for start in range(0, len(around), step):
            targets = around[start : start + step]
            near = candidates(space, boxes[targets], sites[span])
            found.append(_count_halos(near.starts, near.index, home, targets, partners, leaving[span]))
            total += found[-1].shape[1]
            if total > limit:
                raise ValueError(
                    f"the radius reaches across so many blocks that there would be over {limit:,} halos: "
                    f"choose larger blocks or a smaller radius, or raise mammoth.limits.halos"
                )

    source, target, count = np.concatenate(found, axis=1)
    return Halos(source, target, count, partners), leaving


def cell_halos(blocks: Blocks, sites: np.ndarray, by_block: Grouping, partners: np.ndarray) -> tuple[Halos, np.ndarray]:
    """Do as `find_halos` does, where each site reaches only the block of the cell whose index it holds."""
    holders = np.zeros(len(sites), np.int32)
    if len(blocks) > 1:
        holders = blocks.holding(np.nan_to_num(sites[:, -2 - len(blocks.shape) : -2].T).astype(np.int32))
    is_placed = sites[:, -2] >= 0

    leaving = np.zeros(len(sites), bool)
    found = []
    for source, span in by_block.spans.items():
        leaving[span] = is_placed[span] & (holders[span] != partners[source])
        targets, counts = np.unique(holders[span][leaving[span]], return_counts=True)
        found += [(source, target, count) for target, count in zip(targets, counts)]
        staying = np.count_nonzero(is_placed[span]) - counts.sum()
        if staying:
            found.append((source, partners[source], staying))

    source_blocks, target_blocks, sizes = np.array(found, np.int32).reshape(-1, 3).T
    return Halos(source_blocks, target_blocks, sizes, partners), leaving


def _a_few_blocks_at_a_time(by_block: Grouping) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield spans of the arranged rows, with the home block of each row in the span."""
    spans = by_block.spans
    for _, group in groupby(spans, key=lambda block: spans[block].start // _SITES):
        blocks = np.fromiter(group, np.int32)
        yield slice(spans[blocks[0]].start, spans[blocks[-1]].stop), np.repeat(blocks, by_block.counts[blocks])


@kernel
def _count_halos(
    starts: np.ndarray,
    index: np.ndarray,
    home: np.ndarray,
    targets: np.ndarray,
    partners: np.ndarray,
    leaving: np.ndarray,
) -> np.ndarray:
    """Count the sites from each source that reach each target. A target lists them in order, source by source."""
    sources = home[-1] - home[0] + 1
    halos = np.empty((min(len(index), sources * len(targets)), 3), np.int32)
    size = 0
    for number, target in enumerate(targets):
        source = -1
        for site in index[starts[number] : starts[number + 1]]:
            if home[site] != source:
                source = home[site]
                halos[size, 0] = source
                halos[size, 1] = target
                halos[size, 2] = 0
                size += 1
            halos[size - 1, 2] += 1
            leaving[site] |= partners[source] != target
    return halos[:size].T.copy()
