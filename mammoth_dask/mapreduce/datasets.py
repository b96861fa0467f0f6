"""Cutting a chunked Dataset into its blocks, each of which loads as a Dataset in memory."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import accumulate, pairwise, product
from typing import Any
from uuid import uuid4

import xarray as xr
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef


def is_chunked(ds: xr.Dataset) -> bool:
    return any(values.chunks is not None for values in ds.variables.values())


def blocks_of(ds: xr.Dataset) -> dict[tuple[int, ...], Delayed]:
    """Return a loader for each block, by its index along the chunked dimensions, in the order of `ds.dims`.

    Where the variables' chunks differ, they are all cut at every boundary. The loaders share one graph.
    """
    ds = ds.unify_chunks()
    chunks = ds.chunksizes
    dims = [dim for dim in ds.dims if dim in chunks]
    slices = [[slice(*ends) for ends in pairwise(accumulate(chunks[dim], initial=0))] for dim in dims]

    lazy = {name: values for name, values in ds.variables.items() if values.chunks is not None}
    emptied = {name: (values.dims, values.attrs, values.encoding) for name, values in lazy.items()}
    rest = ds.drop_vars(lazy)
    coordinates = [name for name in lazy if name in ds.coords]
    order = list(ds.variables)

    name = f"dataset-block-{uuid4().hex}"
    tasks: dict[Any, Task] = {}
    for index in product(*(range(len(each)) for each in slices)):
        along = dict(zip(dims, index))
        window = {dim: each[at] for dim, each, at in zip(dims, slices, index)}
        frame = _Frame(rest.isel(window, missing_dims="ignore"), emptied, coordinates, order)
        arrays = [TaskRef((values.data.name, *(along[dim] for dim in values.dims))) for values in lazy.values()]
        tasks[name, *index] = Task((name, *index), frame.filled, *arrays)

    graph = HighLevelGraph.from_collections(name, tasks, [values.data for values in lazy.values()])
    return {key[1:]: Delayed(key, graph, layer=name) for key in tasks}


@dataclass(frozen=True)
class _Frame:
    """One block of a Dataset, without the values of its chunked variables."""

    rest: xr.Dataset
    emptied: dict[Hashable, tuple[Any, ...]]
    """The dimensions, attributes and encoding of each chunked variable."""
    coordinates: list[Hashable]
    """Those of them that are coordinates."""
    order: list[Hashable]

    def filled(self, *arrays: Any) -> xr.Dataset:
        new = {}
        for (name, (dims, attrs, encoding)), values in zip(self.emptied.items(), arrays):
            new[name] = xr.Variable(dims, values, attrs, encoding)
        block = self.rest.assign(new).set_coords(self.coordinates)
        return block[self.order].compute()
