"""With `radius="cell"`, sort the transitions that arrived at a block by their cells, which needs no search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np

from ..functions.arguments import Argument, Fields
from ..geometry.cover import Pairs, pairs_in_cells
from ..geometry.grid import Grid
from ..geometry.metric import Metric
from ..geometry.unlocked import cached_property
from ..memory.moves import take_rows
from ..simd.jit import kernel, read_only
from .arrivals import as_argument
from .offsets import of_pairs
from .state import Window
from .transitions import Transitions, check_groups
from .work import cumulative


@dataclass(frozen=True)
class InCells:
    """Transitions that each go to the one point whose cell holds their observation.

    Point `p` has the rows `index[starts[p]:starts[p + 1]]` of the `fields`, in input order. The sites stay in the
    groups in which they arrived, since only distances and offsets need them.
    """

    positions: np.ndarray
    starts: np.ndarray
    index: np.ndarray
    fields: Fields
    site_groups: Sequence[np.ndarray]

    @cached_property
    def sites(self) -> np.ndarray:
        return np.concatenate(self.site_groups)

    def batch(self, start: int, stop: int, metric: Metric, most: int | None) -> tuple[np.ndarray, Argument]:
        """Return the points of a range, and the argument that holds the nearest `most` transitions of each."""
        positions = self.positions[:, start:stop]
        starts = self.starts[start : stop + 1] - self.starts[start]
        index = self.index[self.starts[start] : self.starts[stop]]

        @cache
        def measured() -> Pairs:
            return pairs_in_cells(metric.space, positions, self.sites, starts, index, most)

        def offsets() -> Fields:
            return of_pairs(metric, positions, self.sites, measured())

        pairs: Callable[[], Any] = measured if most else partial(_Unmeasured, starts, index, measured)
        return np.arange(start, stop), as_argument(self.fields, pairs, offsets)

    def share(self, start: int, stop: int) -> "InCells":
        index = self.index[self.starts[start] : self.starts[stop]]
        return InCells(
            positions=self.positions[:, start:stop].copy(),
            starts=self.starts[start : stop + 1] - self.starts[start],
            index=np.arange(len(index)),
            fields={name: take_rows(values, index) for name, values in self.fields.items()},
            site_groups=[self.sites[index]],
        )


@dataclass(frozen=True)
class _Unmeasured:
    """Pairs whose distances are computed only if they are read."""

    starts: np.ndarray
    index: np.ndarray
    measured: Callable[[], Pairs]

    @property
    def distance(self) -> np.ndarray:
        return self.measured().distance

    @property
    def scaled_distance(self) -> np.ndarray:
        return np.zeros(len(self.index))


def in_cells(groups: Sequence[Transitions], grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray, InCells]:
    """Return the points of a block that have transitions, the number at each, and the transitions."""
    check_groups(groups)
    sites = [group.routes["site"] for group in groups]
    first = np.array(window.start)
    shape = np.array(window.shape)
    cells = np.concatenate([_cells(read_only(each), first, shape) for each in sites])

    input_rows = np.concatenate([group.routes["row"] for group in groups])
    if (input_rows[1:] > input_rows[:-1]).all():
        counts, index = _sorted_by_cell(cells, grid.size)
    else:
        order = np.argsort(input_rows, kind="stable")
        counts, index = _sorted_by_cell(cells[order], grid.size)
        index = order[index]

    points = np.flatnonzero(counts)
    fields = {name: np.concatenate([group.fields[name] for group in groups]) for name in groups[0].fields}
    positions = grid.positions().take(points, axis=1)
    return points, counts[points], InCells(positions, cumulative(counts[points]), index, fields, sites)


@kernel
def _cells(sites: np.ndarray, first: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Return the flat index in a block of each site's cell, or -1 if it lies in another block."""
    cells = np.empty(len(sites), np.int32)
    column = sites.shape[1] - 2 - len(shape)
    for row in range(len(sites)):
        cell = 0
        for dim in range(len(shape)):
            along = sites[row, column + dim] - first[dim]
            if not 0 <= along < shape[dim]:
                cell = -1
                break
            cell = cell * shape[dim] + int(along)
        cells[row] = cell
    return cells


@kernel
def _sorted_by_cell(cells: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of entries in each cell, and the entries by cell, each cell's in their own order."""
    counts = np.zeros(size, np.int64)
    for cell in cells:
        if cell >= 0:
            counts[cell] += 1

    cursors = np.cumsum(counts) - counts
    index = np.empty(counts.sum(), np.int64)
    for entry in range(len(cells)):
        cell = cells[entry]
        if cell >= 0:
            index[cursors[cell]] = entry
            cursors[cell] += 1
    return counts, index
