import gc
import tracemalloc
import weakref
from contextlib import nullcontext, suppress

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.memory import slabs
from mammoth_dask.memory.scattered import Column
from mammoth_dask.memory.slabs import room

SHAPE, FLOAT = (1000, 300), np.dtype(float)


def test_room_is_used_again_only_when_no_view_of_it_is_left():
    held, first = room(SHAPE, FLOAT), room(SHAPE, FLOAT)
    address, view = first.ctypes.data, first[5:7].T
    del first
    second = room(SHAPE, FLOAT)
    assert not np.shares_memory(second, view) and not np.shares_memory(second, held)
    del view
    assert room(SHAPE, FLOAT).ctypes.data == address


@pytest.fixture
def traced():
    gc.collect()
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()


def test_nothing_is_kept_once_nothing_is_in_use(traced):
    arrays = [room(SHAPE, FLOAT) for _ in range(5)]
    assert traced() > 10**7
    del arrays
    assert traced() < 10**5


def test_a_hold_keeps_memory_for_reuse_until_it_is_released(traced):
    slabs.hold()
    try:
        first = [room(SHAPE, FLOAT) for _ in range(5)]
        del first
        kept = traced()
        second = [room(SHAPE, FLOAT) for _ in range(5)]
        assert kept > 10**7 and traced() < kept + 10**5
        del second
    finally:
        slabs.release()
    assert traced() < 10**5


@pytest.mark.parametrize("fails", [False, True])
def test_a_run_frees_its_transitions_without_the_garbage_collector(fails, monkeypatch):
    @md.batched
    def trigger(state, obs, reach):
        return {"push": np.ones((len(reach.distance), 3000))}

    @md.batched
    def aggregate(transitions, state):
        return {"t": np.add.reduceat(transitions.push[:, 3000 * fails], transitions.starts[:-1])}

    ds, table = xr.Dataset({"t": ("x", np.zeros(60))}), {"x": np.arange(60)}
    result = md.run(ds, trigger, aggregate, radius=5, observations=table, blocks={"x": 20})
    with suppress(IndexError):  # compiling leaves garbage that refers to its callers' frames
        result.compute(scheduler="sync")
    made, make = [], Column.of
    monkeypatch.setattr(Column, "of", lambda arrays: made.append(weakref.ref(arrays[0])) or make(arrays))
    gc.disable()
    try:
        with pytest.raises(IndexError) if fails else nullcontext():
            result.compute(scheduler="sync")
        assert made and (fails or not any(array() is not None for array in made))
    finally:
        gc.enable()
    assert not slabs._holds


@pytest.fixture
def lingering(monkeypatch):
    slabs.let_linger(0)
    monkeypatch.setattr(slabs, "_LINGER_SECONDS", 600)
    monkeypatch.setattr(slabs._thread, "start_new_thread", lambda *_: None)
    monkeypatch.setattr(slabs, "_is_sweeping", False)
    slabs.let_linger(10**8)
    yield
    slabs.let_linger(0)


def test_a_block_of_the_state_waits_for_the_next_call_but_raises_no_peak(lingering, traced):
    first = slabs.state_room(SHAPE, FLOAT)
    address, view = first.ctypes.data, first[5:7].T
    assert slabs.is_original(first) and not slabs.is_original(view) and not slabs.is_original(first.view())
    del first
    assert not np.shares_memory(slabs.state_room(SHAPE, FLOAT), view)
    del view
    assert slabs.state_room(SHAPE, FLOAT).ctypes.data == address

    waiting = traced()
    other = slabs.state_room((1500, 300), FLOAT)
    assert traced() < waiting
    del other
    slabs._lingering[:] = [each._replace(until=0) for each in slabs._lingering]
    slabs._sweep()
    assert traced() < 10**5


def test_no_later_call_writes_into_a_result_or_into_the_copy_that_a_graph_holds(lingering):
    ds = xr.Dataset({"t": (("member", "y", "x"), np.random.default_rng(0).normal(size=(4, 200, 200)))})
    table = {"y": [5.0], "x": [5.0], "value": [1.0], "error": 1.0, "variable": "t"}

    def analysis(state):
        return md.letkf(state, table, radius=3, blocks={"y": -1})

    lazy = analysis(ds)
    row = lazy.compute().t.values[:, 5]
    expected = row.copy()
    for _ in range(2):
        analysis(ds + 1).compute()
    np.testing.assert_array_equal(row, expected)
    np.testing.assert_array_equal(lazy.t[:, 5], expected)


def test_the_copy_of_a_state_is_freed_without_the_garbage_collector(lingering):
    ds = xr.Dataset({"t": (("y", "x"), np.zeros((400, 400)))})
    gc.disable()
    try:
        md.cressman(ds, {"y": [5.0], "x": [5.0], "value": [1.0]}, radius=3, blocks={"y": -1})
        assert len(slabs._lingering) == 1
    finally:
        gc.enable()
