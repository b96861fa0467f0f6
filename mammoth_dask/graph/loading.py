"""The tasks that bring each block's variables together, whether the state is in memory, in files or in Dask."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np
import xarray as xr
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from ..grids.blocks import Blocks
from ..grids.layout import Layout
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

    def state(self, block: int) -> Task | TaskRef:
        """Return the argument that gives a task the variables of one block, by name."""
        stored = TaskRef(self.keys[block])
        return stored if self.only is None else Task(None, pack, (self.only,), stored)


def load(layout: Layout, blocks: Blocks) -> Loaded:
    """Return the tasks that load each block. Passes of one call that need the same variables share them."""
    if dask.config.get("array.query-planning", False):
        raise RuntimeError(
            "Dask's array.query-planning cannot take a hand-built graph: set it to False before importing dask.array"
        )
    variables = layout.loaded()
    key = (tuple(variables), layout.dims, blocks)
    if key not in layout.loads:
        in_memory = all(variables[name]._in_memory for name in layout.variables)
        loading = _from_memory if in_memory else _from_dask
        layout.loads[key] = loading(layout, blocks, variables)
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
    """Spare the last copy of a result in one chunk, by which Dask keeps the caller from changing a graph's arrays."""
    if loaded.in_memory and result.npartitions == 1:
        vars(result)["__dask_postcompute__"] = _postcompute
    return result


def _postcompute() -> tuple[Any, tuple[()]]:
    return _handed_over, ()


def _handed_over(results: Any) -> Any:
    """Return the only chunk as the result, with no copy where that is safe.

    A chunk that owns its memory is new, since the graph holds only views. But a worker may keep it.
    """
    (chunk,) = flatten([results])
    with suppress(ValueError):
        distributed.get_worker()
        return chunk.copy()
    return chunk if chunk.base is None else chunk.copy()


def _from_memory(layout: Layout, blocks: Blocks, variables: dict[str, xr.Variable]) -> Loaded:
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
    graph = HighLevelGraph({name: MaterializedLayer(layer)}, {name: set()})
    return Loaded(graph, name, keys, cut_from_chunks=False, in_memory=True)


def _frozen(chunk: np.ndarray, digest: Digest) -> Any:
    """Return an argument that holds a copy of the chunk. Of one value that is broadcast, only that is copied."""
    is_constant = chunk.size and not any(chunk.strides)
    if is_constant:
        return Task(None, np.broadcast_to, hashed_copy(np.asarray(chunk.flat[0]), digest), chunk.shape)
    return hashed_copy(np.asarray(chunk), digest).view()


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
