"""The tasks of a reduction: a sum beside each trigger, a tree that joins the sums, and the variables that it serves."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph
from dask.sizeof import sizeof
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from dask.utils import format_bytes

from ..dask_tools.sealed import Sealed
from ..kernels.doubts import Doubts
from ..kernels.reduction import Reduction
from ..kernels.transitions import Route
from ..kernels.trigger import Triggered
from . import reloading
from .building import Graph
from .nodes import with_nodes
from .tasks import Label, Stepped, pack

_FAN = 8
"""The number of sums that one task joins."""


class Unplaced(NamedTuple):
    """A result that lies on no grid, such as a parameter. It is made chunk by chunk from what reductions give."""

    name: str
    reductions: Sequence[Reduction]
    """Each updates what the one before it has left."""
    grid: int
    """The number, among the updated grids, of the one whose transitions are reduced."""
    update: Callable[..., np.ndarray]
    """Given a reduction's result and a chunk of each input, it returns the new chunk of the first."""
    inputs: Sequence[xr.Variable]
    """The first is the old value, which stays if a reduction gives None. The others also have its dimensions."""
    whole: str | None = None
    """A dimension that is never cut."""
    streams: bool = False
    """Whether the first input may be loaded only after the reductions, since nothing else reads it."""


class _Part(NamedTuple):
    """The sum of some blocks' transitions, and the signs of a mistake among their rows."""

    total: Any
    doubts: Doubts

    def __sizeof__(self) -> int:
        return sizeof(self.total)


def add_reduction(graph: Graph, reduction: Reduction, grid: int, stepped: TaskRef | None) -> TaskRef:
    """Add the tasks of a reduction, and return the last. After a serial step, that has all rows in one task already."""
    layers = graph.layers
    token = tokenize(graph.token, reduction, grid)
    sealed = Sealed(reduction)
    if stepped:
        return layers.add(Task(f"reduced-{token}", _of_stepped, sealed, grid, stepped))

    if reduction.gathers:
        _check_room(graph)
    home = graph.home
    route = list(graph.routes.values())[grid]
    parts = []
    for block in sorted(graph.triggers, key=home.plan.rank.__getitem__):  # so that sums are joined as the sweep goes
        trigger = graph.triggers[block]
        key = (f"sum-{token}", *home.plan.blocks.indices[block])
        parts.append(layers.add_labelled(home, "tally", block, _part, sealed, route, trigger, key=key, beside=trigger))

    level = 0
    while len(parts) > _FAN:
        level += 1
        bunches = enumerate(parts[start : start + _FAN] for start in range(0, len(parts), _FAN))
        parts = [layers.add(Task((f"sums-{level}-{token}", at), _joined, sealed, *own)) for at, own in bunches]
    return layers.add(Task(f"reduced-{token}", _finished, sealed, graph.systems, *parts))


def _check_room(graph: Graph) -> None:
    """Refuse to gather more transitions than a worker can hold."""
    schedule = graph.schedule
    layout = schedule.home.layout
    rows = schedule.census.rows
    needed = 3 * rows * (64 + 8 * layout.ds.sizes.get(layout.meaning.member, 1))
    memory = schedule.machine.worker_memory
    if needed > memory:
        raise ValueError(
            f"for a parameter or an infinite radius, a transform of your own is given all {rows:,} observations at "
            f"once. That needs about {format_bytes(needed)} of memory, and a worker has {format_bytes(int(memory))}: "
            f"thin them with md.thin, use a larger worker, or use md.letkf, which needs only their sums"
        )


def unplaced_result(graph: HighLevelGraph, unplaced: Unplaced, reduced: Sequence[TaskRef]) -> xr.Variable:
    """Return the lazy result, given the last task of each of its reductions and the graph that has those."""
    old = unplaced.inputs[0]
    cuts = {dim: sizes for values in unplaced.inputs for dim, sizes in values.chunksizes.items()}
    cuts.pop(unplaced.whole, None)
    arrays = [_chunked(values, cuts) for values in unplaced.inputs]
    if unplaced.streams and reloading.is_worth_a_gate(arrays[0].dask, arrays[0].npartitions):
        arrays[0] = _loaded_after(reduced[0], graph, arrays[0])
    graph = HighLevelGraph.merge(graph, *(each.dask for each in arrays))
    update = Sealed(unplaced.update)

    names = [each.name for each in arrays]
    for task in reduced:
        layer = f"analysis-{unplaced.name}-{tokenize(task.key, unplaced.update, names)}"
        tasks: dict[Any, Task] = {}
        for index in np.ndindex(*arrays[0].numblocks):
            along = dict(zip(old.dims, index))
            chunks = []
            for name, values in zip(names, unplaced.inputs):
                chunks.append(TaskRef((name, *(along.get(dim, 0) for dim in values.dims))))
            tasks[(layer, *index)] = Task((layer, *index), _updated, update, task, *chunks)
        graph = with_nodes(graph, layer, tasks)
        names[0] = layer

    meta = np.empty((0,) * old.ndim, old.dtype)
    return xr.Variable(old.dims, da.Array(graph, names[0], arrays[0].chunks, meta=meta))


def _loaded_after(reduced: TaskRef, graph: HighLevelGraph, array: da.Array) -> da.Array:
    """Return an array whose chunks wait for a reduction in `graph`, or they would all be loaded while it runs."""
    token = tokenize(array.name, reduced.key)
    name = f"{array.name}-{token}"
    tasks = reloading.behind(reduced, array.dask, list(flatten(array.__dask_keys__())), token)
    return da.Array(with_nodes(graph, name, tasks), name, array.chunks, meta=array._meta)


def _chunked(values: xr.Variable, cuts: dict[Any, tuple[int, ...]]) -> da.Array:
    """Return a variable as a Dask array. One in memory is copied, since the user may change it after the call."""
    chunks = tuple(cuts.get(dim, (size,)) for dim, size in values.sizes.items())
    if values.chunks is None:
        return da.from_array(values.values, chunks)  # type: ignore[no-any-return]
    return values.data.rechunk(chunks)  # type: ignore[no-any-return]


def _part(label: Label, reduction: Sealed, route: Route, triggered: Triggered) -> _Part:
    return _Part(reduction.contents.part(group.along(route) for group in triggered), triggered.doubts)


def _joined(reduction: Sealed, *parts: _Part) -> _Part:
    total = reduction.contents.joined([part.total for part in parts])
    return _Part(total, Doubts.joined(part.doubts for part in parts))


def _finished(reduction: Sealed, systems: Sequence[str], *parts: _Part) -> Any:
    whole = _joined(reduction, *parts)
    whole.doubts.refuse_if_proved(systems)
    return reduction.contents.finished(whole.total)


def _of_stepped(reduction: Sealed, grid: int, stepped: Stepped | None) -> Any:
    groups = [stepped.by_grid[grid].take(stepped.used)] if stepped else []
    return reduction.contents.finished(reduction.contents.part(groups))


def _updated(update: Sealed, reduced: Any, *chunks: np.ndarray) -> np.ndarray:
    plain = list(pack(list(map(str, range(len(chunks)))), *chunks).values())
    return plain[0] if reduced is None else update.contents(reduced, *plain)  # type: ignore[no-any-return]
