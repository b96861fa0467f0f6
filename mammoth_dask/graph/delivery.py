"""Bringing each trigger the observations of its block.

A table in memory is cut at the call. A lazy one is shuffled by the workers:

    batch -> pieces, one for each district -> district -> the observations of each of its blocks

A district is a run of blocks that follow each other in the sweep, with about as many rows as a batch. Shuffling to
districts rather than to blocks keeps the number of pieces small.
"""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..dask_tools.sealed import Sealed
from ..grids.positions import Placed
from ..kernels.reach import Neighbour
from ..kernels.stencils import Stencils
from ..kernels.transitions import Route, Transitions
from ..observations.partitions import TableBatch
from ..observations.table import Table
from ..planning.grouping import Grouping
from ..planning.routing import Routed, Router
from .tasks import BlockRows, Label, gather

CHANGED = (
    "the lazy table of observations gave other rows than it did at the call. It is read several times, so it must not "
    "change: seed what is random, do not rewrite its files, or pass table.persist()"
)


_ROW = ("row",)
_SYSTEM = ("system",)
"""The keys of two columns of a piece. The table's own columns have text as keys, and positions a grid and a name."""


class Addressing(NamedTuple):
    """What turns routed rows into the arguments of triggers."""

    routes: Mapping[int, Route]
    """The names of the routing columns for each updated grid, by the grid's number."""
    partners: Sequence[np.ndarray]
    systems: Sequence[str]
    """The names of the observing systems, under which verdicts are counted."""


def arranged(
    routed: Routed, routes: Mapping[int, Route], leaving: Sequence[np.ndarray], systems: np.ndarray
) -> BlockRows:
    """Return all that triggers need of routed rows, arranged by home block, in arrays that belong to nobody else."""
    by_block = routed.by_block.arranged
    routing = {"row": by_block(routed.table.rows)}
    if routed.router.keeps_unreached:  # a serial step may still give the other rows a verdict
        routing["undecided"] = by_block(~routed.unreached)
    for grid, route in routes.items():
        routing[route.site] = routed.sites[grid]
        routing[route.leaving] = leaving[grid]

    columns = {name: by_block(values) for name, values in routed.table.fields.items()}
    if len(routed.by_block.spans) == 1:  # these may still be the caller's own arrays
        columns = {name: values.copy() for name, values in columns.items()}

    locations = []
    stencils = []
    for grid, (rows, target) in enumerate(zip(routed.grids, routed.router.targets)):
        if target.sampled:
            locations.append(rows.location.map(partial(by_block, axis=1)))
            own = routed.stencils(grid)
            stencils.append(own and Stencils(*map(by_block, own.arrays)))
    return BlockRows(routes=routing, systems=by_block(systems), columns=columns, locations=locations, stencils=stencils)


def districts_of(counts: np.ndarray, rank: np.ndarray, rows_each: int) -> np.ndarray:
    """Return the district of each block, counted from 0 in the order of the sweep. An empty block has -1."""
    order = np.argsort(rank)
    order = order[counts[order] > 0]
    rows_before = np.cumsum(counts[order]) - counts[order]
    districts = np.full(len(counts), -1, np.int32)
    districts[order] = np.unique(rows_before // rows_each, return_inverse=True)[1]
    return districts


@dataclass(frozen=True)
class Piece:
    """The rows of one batch that lie in one district. A column of whole numbers that are all equal keeps only one."""

    size: int
    columns: dict[Any, np.ndarray]

    def __sizeof__(self) -> int:
        return sum(values.nbytes for values in self.columns.values())

    def column(self, name: Any) -> np.ndarray:
        values = self.columns[name]
        return np.broadcast_to(values, (self.size, *values.shape[1:]))


class Shuffling(NamedTuple):
    """What all tasks of one shuffle share."""

    router: Router
    addressing: Addressing
    districts: np.ndarray


def split_batch(batch: TableBatch, shuffling: Shuffling, digest: int) -> dict[int, Piece]:
    """Route a batch, and cut it by district. Only positions travel, since sites and locations are far larger."""
    routed = shuffling.router.route(batch.table)
    if routed.digest() != digest:
        raise ValueError(CHANGED)

    columns: dict[Any, np.ndarray] = {
        _ROW: routed.table.rows,
        _SYSTEM: routed.system_numbers(shuffling.addressing.systems),
        **routed.table.fields,
    }
    for grid, rows in enumerate(routed.grids):
        columns |= {(grid, name): values for name, values in rows.placed.as_columns().items()}

    by_district = Grouping(shuffling.districts[routed.by_block.blocks], shuffling.districts.max() + 1)
    pieces = {district: Piece(span.stop - span.start, {}) for district, span in by_district.spans.items()}
    if not pieces:
        return pieces
    for name, values in columns.items():
        is_constant = values.dtype.kind in "biu" and (values == values[0]).all()
        ordered = values if is_constant else by_district.arranged(values)
        for district, span in by_district.spans.items():
            kept = slice(1) if is_constant else span
            pieces[district].columns[name] = ordered[kept].copy()
    return pieces


def piece(label: Label, pieces: Mapping[int, Any], number: int) -> Any:
    """Take one piece. On the way back from the triggers, a batch may get no transitions."""
    return pieces.get(number, [])


def district(sent: Sealed, first_block: Any, *pieces: Piece) -> tuple[BlockRows, dict[int, slice]]:
    """Join the pieces of a district. Return their rows arranged by block, and each block's span among them.

    The state of its `first_block` is not read. Waiting for it keeps districts from running ahead of the sweep.
    """
    _, shuffling = sent.contents
    router = shuffling.router
    addressing = shuffling.addressing

    columns = {name: np.concatenate([each.column(name) for each in pieces]) for name in pieces[0].columns}
    table = Table({name: values for name, values in columns.items() if isinstance(name, str)}, columns[_ROW])
    placed = []
    for grid in range(len(router.targets)):
        own = {key[1]: values for key, values in columns.items() if key[:1] == (grid,)}
        placed.append(Placed.from_columns(own))

    routed = router.locate(table, placed)
    leaving = [routed.halos(grid, partners)[1] for grid, partners in enumerate(addressing.partners)]
    return arranged(routed, addressing.routes, leaving, columns[_SYSTEM]), routed.by_block.spans


def block_of(whole: tuple[BlockRows, Mapping[int, slice]], block: int, neighbours: Sequence[Neighbour]) -> BlockRows:
    """Copy one block's observations out of its district, so that the district can be freed."""
    rows, spans = whole
    return replace(deepcopy(rows.part(spans[block], ())), neighbours=neighbours)


def split_transitions(first_rows: Sequence[int], *triggered: Iterable[Transitions]) -> dict[int, list[Transitions]]:
    """Join transitions, and cut them by the batch that their observations came from."""
    joined = gather(*triggered)
    if joined is None:
        return {}
    starts = [*np.searchsorted(joined.routes["row"], first_rows).tolist(), len(joined)]
    by_batch = {}
    for batch, (start, stop) in enumerate(pairwise(starts)):
        if start < stop:
            by_batch[batch] = [joined.take(np.arange(start, stop))]
    return by_batch
