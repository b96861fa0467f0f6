"""The two baselines on Dask: transitions through a global shuffle, and `map_overlap`."""

import dask
import dask.array as da
import dask.dataframe as dd
import numba
import numpy as np
import pandas as pd
import pyarrow as pa
from distributed import get_worker

from benchmarks.paper import slabs
from benchmarks.paper.workloads import RADIUS, push


def overlap(job, output):
    def block(state, observed):
        state = state[0].copy()
        observed = observed[0, ..., 0]
        if job.method == "LETKF":
            return slabs.letkf(state, slabs.reports(state, observed), side=128)[None]
        return slabs.per_point(state, np.ascontiguousarray(observed))[None]

    state, observed = job.open()
    state = state.t.data
    observed = observed.values
    observed = da.from_array(observed[..., None], (*state.chunks[:3], 1))
    keywords = {"depth": {1: RADIUS, 2: RADIUS}, "boundary": "none", "align_arrays": False, "meta": state._meta}
    da.map_overlap(block, state, observed, **keywords).store(job.create(output), lock=False)


@numba.njit(nogil=True, cache=True)
def _pushes(innovations, reached, values):
    pushes = np.empty((reached.sum(), values))
    at = 0
    for innovation, inside in zip(innovations, reached):
        for row in push(innovation, slabs.DISTANCES[inside], values):
            for value in range(values):
                pushes[at, value] = row[value]
            at += 1
    return pushes


def _frame(block, key, source, payload):
    """The payload is one binary column, which Arrow moves far faster than a column for each value."""
    offsets = np.arange(len(payload) + 1) * payload.shape[1] * 8
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(payload)]
    column = pd.arrays.ArrowExtensionArray(pa.Array.from_buffers(pa.large_binary(), len(payload), buffers))
    return pd.DataFrame({"block": block, "key": key, "source": source, "payload": column})


def _map(window, job):
    """Return a row for each transition that the observations of one block make."""
    layer, ys, xs = window
    height, width = job.block
    state = job.read("t", *window)
    observed = job.read("obs", *window)
    j, i = np.nonzero(~np.isnan(observed))
    y = j[:, None] + ys.start + slabs.STENCIL[:, 0]
    x = i[:, None] + xs.start + slabs.STENCIL[:, 1]
    reached = (y >= 0) & (y < job.shape[0]) & (x >= 0) & (x < job.shape[1])
    owner, entry = np.nonzero(reached)

    if job.method == "LETKF":
        payload = slabs.reports(state, observed)[:, 1:][owner]
        payload[:, 0] = slabs.DISTANCES[entry] / RADIUS
    else:
        payload = _pushes(observed[j, i] - state[j, i, 0], reached, job.values)

    y = y[reached]
    x = x[reached]
    block = 100 * layer + 10 * (y // height) + x // width
    point = y % height * width + x % width
    input_order = ((j + ys.start) * job.shape[1] + i + xs.start)[owner]
    return _frame(
        block=block.astype(np.int16),
        key=(point << 32) + input_order,
        source=np.int8(get_worker().name),
        payload=np.ascontiguousarray(payload),
    )


def _reduce(frame, job, target, partition_info):
    """Returns the bytes that came from other workers."""
    window = job.windows()[partition_info["number"]]
    state = job.read("t", *window)
    order = np.argsort(frame.key.to_numpy())
    moved = 0
    if len(frame):
        column = pa.chunked_array(frame.payload.array.__arrow_array__()).combine_chunks()
        payload = np.frombuffer(column.buffers()[2])[: column.total_values_length // 8].reshape(len(frame), -1)
        points, first = np.unique(frame.key.to_numpy()[order] >> 32, return_index=True)
        at = np.divmod(points, job.block[1])
        starts = np.r_[first, len(order)]
        members = state[at]
        if job.method == "LETKF":
            slabs.filter_points(members, starts, order, payload[order, 0], payload)
        else:
            slabs.aggregate_row(members, starts, payload[order])
        state[at] = members
        row_bytes = payload[0].nbytes + 10  # with its block and its key
        moved = np.count_nonzero(frame.source != get_worker().name) * row_bytes
    target[window] = state
    return pd.Series([moved])


def shuffle(job, output):
    """Keyed by point and partitioned by range, so that a reducer reads its own state, which is never shuffled."""
    windows = job.windows()
    meta = _frame(np.empty(0, np.int16), np.empty(0, int), np.empty(0, np.int8), np.empty((0, 1)))
    with dask.config.set({"dataframe.convert-string": False}):
        mapped = dd.from_map(_map, windows, job=job, meta=meta, enforce_metadata=False)
        shuffled = mapped.set_index("block", divisions=list(range(len(windows) + 1)), shuffle_method="p2p")
        return int(shuffled.map_partitions(_reduce, job, job.create(output), meta=(None, int)).sum().compute())
