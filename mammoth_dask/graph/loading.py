"""The tasks that bring each block's variables together, whether the state is in memory, in files or in Dask."""

import weakref
from collections.abc import Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np
import xarray as xr
from dask.array.core import chunks_from_arrays, finalize, slices_from_chunks
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize
from distributed.system import MEMORY_LIMIT

from ..dask_tools.layers import layer_of
from ..dask_tools.sealed import Sealed
from ..dask_tools.windows import Windows
from ..grids.blocks import Blocks, box_of, read_by_windows
from ..grids.layout import Layout
from ..memory import slabs
from ..memory.hashing import Digest, hashed_copy
from .tasks import pack


class Loaded(NamedTuple):
    """The part of a graph that gives each block's state."""

    graph: HighLevelGraph
    name: str
    keys: list[Any]
    """One for each block."""
    cut_from_chunks: bool
    in_memory: bool
    only: str | None = None
    """If the keys are the chunks of a single variable, its name. Otherwise each key holds all variables by name."""
    is_deferred: bool = False
    """Whether variables may be left in their files until they are used."""

    def state(self, block: int) -> Task | TaskRef:
        """Return the argument that gives a task the variables of one block, by name."""
        stored = TaskRef(self.keys[block])
        return stored if self.only is None else Task(None, pack, (self.only,), stored)

    def whole_state(self, block: int) -> Task | TaskRef:
        """Like `state`, but the task gets every variable read, also those that were left in their files."""
        return Task(None, _read_whole, self.state(block)) if self.is_deferred else self.state(block)


class _PartlyRead(dict[str, np.ndarray]):
    """A block's variables, of which some are still in their files. Those are read when asked for, and not kept.

    A block waits for its neighbours' triggers, so this is what keeps most of the state out of memory meanwhile.
    """

    def __init__(self, arrays: Mapping[str, np.ndarray], files: Sealed, window: Mapping[str, slice]) -> None:
        super().__init__(arrays)
        self.files = files
        self.window = window

    def __missing__(self, name: str) -> np.ndarray:
        dims, windows = self.files.contents.windows[name]
        return windows.read(box_of(dims, windows, self.window), slabs.state_room)  # type: ignore[no-any-return]


class _Files(NamedTuple):
    names: tuple[str, ...]
    """All variables of a block, in their order."""
    windows: dict[str, tuple[tuple[Hashable, ...], Windows]]
    """Of those that are read from their files, the dimensions and the pieces."""


def _read_whole(state: _PartlyRead) -> dict[str, np.ndarray]:
    return {name: state[name] for name in state.files.contents.names}


def _read_some(
    files: Sealed, window: Mapping[str, slice], at_once: Sequence[str], others: Sequence[str], *chunks: np.ndarray
) -> _PartlyRead:
    state = _PartlyRead(pack(tuple(others), *chunks), files, window)
    state.update({name: state[name] for name in at_once})
    return state


def load(layout: Layout, blocks: Blocks, at_once: Collection[str] | None = None) -> Loaded:
    """Return the tasks that load each block. Passes of one call that need the same variables share them.

    A variable that is not among those wanted `at_once`, by default all, may be left in its files until it is used.
    """
    if dask.config.get("array.query-planning", False):
        raise RuntimeError(
            "Dask's array.query-planning cannot take a hand-built graph: set it to False before importing dask.array"
        )
    slabs.let_linger(MEMORY_LIMIT // 4)
    variables = layout.loaded()
    windowed = read_by_windows(layout, blocks)
    early = tuple(name for name in windowed if at_once is None or name in at_once)
    key = (tuple(variables), layout.dims, blocks, early)
    if all(variables[name]._in_memory for name in layout.variables):
        return _from_memory(layout, blocks, variables, key)
    if key not in layout.loads and windowed:
        layout.loads[key] = _from_files(layout, blocks, variables, windowed, early)
    elif key not in layout.loads:
        layout.loads[key] = _from_dask(layout, blocks, variables)
    return layout.loads[key]  # type: ignore[no-any-return]


def chunk_index(values: xr.Variable, layout: Layout, block_index: tuple[int, ...]) -> tuple[int, ...]:
    """Return the index of the chunk of a variable that lies in the block with this index."""
    along = dict(zip(layout.dims, block_index))
    return tuple(along.get(str(dim), 0) for dim in values.dims)


def chunks_of(values: xr.Variable, layout: Layout, blocks: Blocks) -> tuple[tuple[int, ...], ...]:
    """Return the Dask chunks that give a variable one chunk in each block."""
    cut = dict(zip(layout.dims, blocks.chunks))
    return tuple(cut.get(str(dim), (size,)) for dim, size in values.sizes.items())


def uncopied(result: da.Array, loaded: Loaded) -> da.Array:
    """Make the last step of computing a result in memory cheaper.

    One chunk is spared the copy by which Dask keeps the caller from changing a graph's arrays. Several are joined in
    memory that has been used before, since fresh pages cost several times as much as the copy.
    """
    if loaded.in_memory:
        vars(result)["__dask_postcompute__"] = _postcompute
    return result


def _postcompute() -> tuple[Any, tuple[()]]:
    return _joined, ()


def _joined(results: Any) -> Any:
    parts = list(flatten([results]))
    if any(type(part) is not np.ndarray for part in parts):  # an assignment to the result can bring masks
        return finalize(results)
    if len(parts) == 1:
        return _handed_over(parts[0])

    chunks = chunks_from_arrays(results)
    whole = slabs.state_room(tuple(map(sum, chunks)), parts[0].dtype)
    for place, part in zip(slices_from_chunks(chunks), parts, strict=True):
        whole[place] = part
    return whole


def _handed_over(chunk: np.ndarray) -> np.ndarray:
    """Return the only chunk as the result, with no copy where that is safe.

    A chunk that owns its memory is new, since the graph holds only views. But a worker may keep it.
    """
    with suppress(ValueError):
        distributed.get_worker()
        return chunk.copy()
    return chunk if slabs.is_original(chunk) else chunk.copy()


def _from_memory(layout: Layout, blocks: Blocks, variables: dict[str, xr.Variable], key: Hashable) -> Loaded:
    """Share the copy of an earlier pass, if a graph still has it. A strong reference would last until a collection."""
    layer = layout.loads[key]() if key in layout.loads else None
    if layer is None:
        layer = _copied(layout, blocks, variables)
        layout.loads[key] = weakref.ref(layer)
    keys = list(layer)
    name = layer_of(keys[0])
    graph = HighLevelGraph({name: layer}, {name: set()})
    return Loaded(graph, name, keys, cut_from_chunks=False, in_memory=True)


def _copied(layout: Layout, blocks: Blocks, variables: dict[str, xr.Variable]) -> MaterializedLayer:
    """Blocks are copied now, so that a later change to the caller's arrays cannot change the result."""
    digest = Digest()
    arrays = [(values.dims, values.values) for values in variables.values()]
    by_block = []
    for block in range(len(blocks)):
        window = dict(zip(layout.dims, blocks.slices(block)))
        chunks = [array[tuple(window.get(str(dim), slice(None)) for dim in dims)] for dims, array in arrays]
        by_block.append([_frozen(chunk, digest) for chunk in chunks])

    described = [(name, values.dims, values.shape, values.dtype.str) for name, values in variables.items()]
    name = "load-" + tokenize(digest.hexdigest(), repr((described, layout.dims, blocks.chunks)))
    keys = [(name, *index) for index in blocks.indices]
    layer = {key: Task(key, pack, tuple(variables), *own, _data_producer=True) for key, own in zip(keys, by_block)}
    return MaterializedLayer(layer)


def _frozen(chunk: np.ndarray, digest: Digest) -> Any:
    """Return an argument that holds a copy of the chunk. Of one value that is broadcast, only that is copied."""
    is_constant = chunk.size and not any(chunk.strides)
    if is_constant:
        return Task(None, np.broadcast_to, hashed_copy(np.asarray(chunk.flat[0]), digest), chunk.shape)
    return hashed_copy(np.asarray(chunk), digest).view()


def _from_files(
    layout: Layout,
    blocks: Blocks,
    variables: dict[str, xr.Variable],
    windowed: Mapping[str, Windows],
    at_once: tuple[str, ...],
) -> Loaded:
    """Each block reads its own window of the variables that are `windowed`, and gets a chunk of each of the others."""
    files = Sealed(_Files(tuple(variables), {name: (variables[name].dims, each) for name, each in windowed.items()}))
    others = {name: _in_blocks(values, layout, blocks) for name, values in variables.items() if name not in windowed}
    arrays = {name: variables[name].data for name in windowed} | others
    described = [(name, values.dims, arrays[name].name) for name, values in variables.items()]
    name = "load-" + tokenize(repr((described, layout.dims, blocks.chunks, at_once)))

    keys = [(name, *index) for index in blocks.indices]
    layer: dict[Any, Task] = {}
    for block, (key, index) in enumerate(zip(keys, blocks.indices)):
        window = dict(zip(layout.dims, blocks.slices(block)))
        chunks = [TaskRef((array.name, *chunk_index(variables[each], layout, index))) for each, array in others.items()]
        layer[key] = Task(key, _read_some, files, window, at_once, tuple(others), *chunks)
    # No task needs the windowed arrays' own layers. They stay so that a write over their files can find them.
    graph = HighLevelGraph.from_collections(name, layer, dependencies=list(arrays.values()))
    is_cut = any(_is_cut(variables[each], array) for each, array in others.items())
    return Loaded(graph, name, keys, cut_from_chunks=is_cut, in_memory=False, is_deferred=True)


def _from_dask(layout: Layout, blocks: Blocks, variables: dict[str, xr.Variable]) -> Loaded:
    """Join the variables in a blockwise layer. Dask fuses it with the readers, so a block loads on one worker."""
    arrays = {name: _in_blocks(values, layout, blocks) for name, values in variables.items()}
    is_cut = any(_is_cut(variables[name], array) for name, array in arrays.items())

    first, values = next(iter(variables.items()))
    if len(variables) == 1 and set(layout.dims) <= set(values.dims):  # no task is needed to join it with others
        array = arrays[first]
        keys = [(array.name, *chunk_index(values, layout, index)) for index in blocks.indices]
        return Loaded(array.dask, array.name, keys, cut_from_chunks=is_cut, in_memory=False, only=first)

    arguments: list[Any] = []
    for name, array in arrays.items():
        arguments += [array, variables[name].dims]
    used = {dim for values in variables.values() for dim in values.dims}
    new_axes = {dim: sizes for dim, sizes in zip(layout.dims, blocks.chunks) if dim not in used}
    extra = layout.extra_dims()
    described = [(name, array.name, variables[name].dims) for name, array in arrays.items()]
    name = "load-" + tokenize(described, layout.dims, new_axes)
    packed = da.blockwise(
        partial(pack, tuple(variables)),
        (*layout.dims, *extra),
        *arguments,
        name=name,
        new_axes=new_axes,
        align_arrays=False,
        meta=np.empty((0,) * (len(layout.dims) + len(extra))),
    )
    keys = [(name, *index, *[0] * len(extra)) for index in blocks.indices]
    return Loaded(packed.dask, name, keys, cut_from_chunks=is_cut, in_memory=False)


def _in_blocks(values: xr.Variable, layout: Layout, blocks: Blocks) -> Any:
    """Return a variable as a Dask array with one chunk in each block."""
    chunks = chunks_of(values, layout, blocks)
    if values.chunks is None:
        return values.chunk(dict(zip(values.dims, chunks)), inline_array=True).data
    return values.data.rechunk(chunks, method="tasks")


def _is_cut(values: xr.Variable, in_blocks: da.Array) -> bool:
    """Tell whether a variable's blocks are cut from larger Dask chunks."""
    return any(len(new) > len(old) for new, old in zip(in_blocks.chunks, values.chunks or ()))
