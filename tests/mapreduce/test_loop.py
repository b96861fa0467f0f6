"""The arguments of `iterate`, and where it runs."""

import pickle
from threading import get_ident

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.delayed import Delayed

import mammoth_dask as md
from tests.mapreduce.jobs import Pair, add, echo, only, stop_after


def test_data_that_look_like_tasks_stay_data(anywhere):
    parts = [(len, "abc"), [(abs, -1)], {"a": (abs, -1)}, Pair(1, 2), None]
    reduced = md.iterate(parts, lambda key, value, sent: [(key, (value, sent))], only, broadcast=(abs, -2))
    assert list(reduced.values()) == [(part, (abs, -2)) for part in parts]


def test_arrays_go_by_blocks(anywhere):
    values = np.arange(20.0).reshape(5, 4)
    array = da.from_array(values, chunks=((2, 3), (1, 3))) + 1
    shuffled = da.from_array(values + 1, chunks=(5, 1)).rechunk(array.chunks, method="p2p" if anywhere else "tasks")
    for parts in [array, xr.DataArray(array), array.persist(), shuffled]:
        blocks = md.iterate(parts, echo, only)
        np.testing.assert_array_equal(
            np.block([[blocks[0, 0], blocks[0, 1]], [blocks[1, 0], blocks[1, 1]]]), values + 1
        )


def test_other_lazy_parts_are_computed(anywhere):
    ones = da.ones(4, chunks=2)
    parts = [ones, (dask.delayed(abs)(-1), 2), xr.DataArray(ones), dask.delayed(5), ones.to_delayed()[0]]
    parts += [anywhere.submit(abs, -6), anywhere.scatter(7)] if anywhere else [6, 7]
    reduced = md.iterate(
        parts, lambda key, value, _: [(key, (dask.is_dask_collection(value), int(np.sum(value))))], only
    )
    assert list(reduced.values()) == [(False, total) for total in [4, 3, 4, 5, 2, 6, 7]]
    assert md.iterate(ones.to_delayed(), lambda key, value, _: [(key, value.sum())], only) == {0: 2, 1: 2}


def test_the_limit_carries_the_last_broadcast():
    with pytest.raises(md.NotConverged, match="max_iterations=3") as caught:
        md.iterate([1], echo, add, lambda reduced, number: number + reduced[0], 10, max_iterations=3)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (caught.value.broadcast, copy.broadcast, copy.iterations) == (13, 13, 3)
    assert md.iterate([1], echo, add, stop_after(3), 0, max_iterations=3) == {0: 1}


def test_the_configured_scheduler_is_used(client):
    with dask.config.set(scheduler="synchronous"):
        threads = md.iterate([dask.delayed(get_ident)()], lambda key, loader, _: [(loader, get_ident())])
    assert threads == {get_ident(): [get_ident()]}


def test_a_task_can_iterate(client):
    assert client.submit(md.iterate, range(4), echo, only).result(timeout=60) == {0: 0, 1: 1, 2: 2, 3: 3}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"parts": "text"}, TypeError, "parts must be a sequence.*'text'"),
        ({"parts": {1, 2}}, TypeError, "not set"),
        ({"parts": np.ones((4, 2))}, TypeError, "array_split"),
        ({"parts": xr.Dataset({"t": ("x", [1])})}, TypeError, "not Dataset"),
        ({"mapper": None}, TypeError, "mapper must be callable, not None"),
        ({"reducer": "sum"}, TypeError, "reducer must be callable, not 'sum'"),
        ({"merge": lambda reduced, _: md.Done}, TypeError, "call it"),
        ({"max_iterations": 0}, ValueError, "at least 1, not 0"),
        ({"max_iterations": 2.5}, TypeError, "integer, not 2.5"),
        ({"mapper": lambda *_: 3}, TypeError, "mapper returned 3"),
        ({"mapper": lambda *_: ("ab", 1)}, TypeError, "gave 'ab', not a .key, value. pair"),
        ({"mapper": lambda *_: [([1], 1)]}, TypeError, r"key \[1\], which is not hashable"),
        ({"mapper": lambda *_: [((1, np.nan), 1)]}, ValueError, "NaN"),
    ],
)
def test_bad_input(arguments, error, message):
    with pytest.raises(error, match=message):
        md.iterate(**{"parts": [1], "mapper": echo, **arguments})


def test_a_loader_may_be_a_graph_of_tuples(anywhere):
    graph = {"start": -2, "size": (abs, "start"), "same": "size", "both": (sum, ["same", (abs, "start")])}
    assert md.iterate({key: Delayed(key, graph) for key in graph}, echo, only) == {
        "both": 4,
        "same": 2,
        "size": 2,
        "start": -2,
    }
