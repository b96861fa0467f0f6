"""The tasks that bring each block's variables together, whether the state is in memory, in files or in Dask."""

from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import dask
import dask.array as da
import distributed
import numpy as np
import xarray as xr
import xxhash
from dask.core import flatten
from dask.highlevelgraph import HighLevelGraph, MaterializedLayer
from dask.task_spec import Task, TaskRef
from dask.tokenize import tokenize

from ..grids.blocks import Blocks
from ..grids.layout import Layout
from .tasks import pack

_PIECE_BYTES = 2**18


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
        layout.loads[key] = (_from_memory if in_memory else _from_dask)(layout, blocks, variables)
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
    digest = xxhash.xxh3_128()
    arguments = []
    arrays = [(values.dims, values.values) for values in variables.values()]
    for block in range(len(blocks)):
        window = dict(zip(layout.dims, blocks.slices(block)))
        chunks = []
        for dims, array in arrays:
            chunk = array[tuple(window.get(str(dim), slice(None)) for dim in dims)]
            constant = chunk.size and not any(chunk.strides)
            copy = _hashed_copy(np.asarray(chunk.flat[0] if constant else chunk), digest)
            chunks.append(Task(None, np.broadcast_to, copy, chunk.shape) if constant else copy.view())
        arguments.append(chunks)
    described = [(name, values.dims, values.shape, values.dtype.str) for name, values in variables.items()]
    name = "load-" + tokenize(digest.hexdigest(), repr((described, layout.dims, blocks.chunks)))
    keys = [(name, *index) for index in blocks.indices]
    layer = {
        key: Task(key, pack, tuple(variables), *chunks, _data_producer=True) for key, chunks in zip(keys, arguments)
    }
    return Loaded(HighLevelGraph({name: MaterializedLayer(layer)}, {name: set()}), name, keys, False, True)


def _hashed_copy(values: np.ndarray, digest: xxhash.xxh3_128) -> np.ndarray:
    """Copy an array and add it to the digest. Where it can, it hashes each piece while that is still in the cache."""
    copy = np.empty(values.shape, values.dtype)
    step = _PIECE_BYTES // values.itemsize
    pieces = [(values, copy)]
    if values.flags.c_contiguous:
        source = values.reshape(-1)
        target = copy.reshape(-1)
        pieces = [(source[at : at + step], target[at : at + step]) for at in range(0, copy.size, step)]
    for source, target in pieces:
        target[...] = source
        digest.update(target.reshape(-1).view(np.uint8).data)
    return copy


def _from_dask(layout: Layout, blocks: Blocks, variables: dict[str, xr.Variable]) -> Loaded:
    """Join the variables in a blockwise layer. Dask fuses it with the readers, so a block loads on one worker."""
    arguments: list[Any] = []
    cut = False
    for values in variables.values():
        chunks = chunks_of(values, layout, blocks)
        if values.chunks is None:
            array = values.chunk(dict(zip(values.dims, chunks)), inline_array=True).data
        else:
            array = values.data.rechunk(chunks, method="tasks")
            cut |= any(len(new) > len(old) for new, old in zip(chunks, values.chunks))
        arguments += [array, values.dims]
    if len(variables) == 1 and set(layout.dims) <= set(values.dims):
        # One variable needs no task to join it with others.
        keys = [(array.name, *chunk_index(values, layout, index)) for index in blocks.indices]
        return Loaded(array.dask, array.name, keys, cut, False, only=next(iter(variables)))
    used = {dim for values in variables.values() for dim in values.dims}
    new_axes = {dim: sizes for dim, sizes in zip(layout.dims, blocks.chunks) if dim not in used}
    extra = layout.extra_dims()
    name = "load-" + tokenize(
        tuple(variables), [getattr(each, "name", each) for each in arguments], layout.dims, new_axes
    )
    packed = da.blockwise(
        partial(pack, tuple(variables)),
        (*layout.dims, *extra),
        *arguments,
        name=name,
        new_axes=new_axes,
        align_arrays=False,
        meta=np.empty((0,) * (len(layout.dims) + len(extra))),
    )
    return Loaded(packed.dask, name, [(name, *index, *[0] * len(extra)) for index in blocks.indices], cut, False)
