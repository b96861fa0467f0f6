"""The shape of the graph."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.oracle import nudge_aggregate, nudge_trigger

STATE = xr.Dataset({"t": (("y", "x"), np.zeros((40, 40)))})
BLOCKS = {"y": 10, "x": 10}
CENTRES = {"y": np.repeat(np.arange(4.5, 40, 10), 4), "x": np.tile(np.arange(4.5, 40, 10), 4), "value": 1.0}


def graph(observations, radius):
    result = md.run(STATE, nudge_trigger, nudge_aggregate, radius=radius, observations=observations, blocks=BLOCKS)
    return result.t.data.dask


def nodes(graph, role):
    return {key[1:]: task for key, task in graph.items() if key[0].startswith(role + "-")}


def needs(task, role):
    return {key[1:3] for key in task.dependencies if key[0].startswith(role + "-")}


def test_each_aggregate_needs_only_the_halos_that_reach_it():
    whole = graph(CENTRES, 6)
    aggregates = nodes(whole, "aggregate")
    assert set(nodes(whole, "trigger")) == set(aggregates) == set(np.ndindex(4, 4))
    for (row, column), task in aggregates.items():
        assert needs(task, "load") == needs(task, "trigger") == {(row, column)}
        assert needs(task, "halo") == {(y, x) for y, x in aggregates if abs(y - row) + abs(x - column) == 1}
    assert md.plan(STATE, radius=6, observations=CENTRES, blocks=BLOCKS).tasks == 32


def test_sampling_across_an_edge_takes_a_strip_and_other_blocks_pass_through():
    whole = graph({"y": [4], "x": [9.5], "value": [1]}, 1)
    (trigger,) = nodes(whole, "trigger").values()
    assert (needs(trigger, "load"), needs(trigger, "strip")) == ({(0, 1)}, {(0, 0)})
    assert set(nodes(whole, "aggregate")) == {(0, 0), (0, 1)}
    assert needs(nodes(whole, "analysis")[3, 3], "load") == {(3, 3)}


def test_priorities_follow_the_wavefront():
    (layer,) = (layer for name, layer in graph(CENTRES, 6).layers.items() if name.startswith("trigger-"))
    diagonals = [sum(key[1:]) for key in sorted(layer, key=layer.annotations["priority"], reverse=True)]
    assert diagonals == sorted(diagonals)
    assert len(set(map(layer.annotations["priority"], layer))) == 16


@pytest.mark.parametrize("source", ["memory", "dask", "zarr"])
def test_a_block_takes_five_tasks_and_each_further_variable_one_more_beside_its_reader(source, tmp_path):
    y, x = np.random.default_rng(0).uniform(0, 39, (2, 3000))
    ds = STATE.assign(u=STATE.t + 1, v=STATE.t + 2)
    ds = ds if source == "memory" else ds.chunk(BLOCKS)
    if source == "zarr":
        ds.to_zarr(tmp_path / "state", consolidated=False)
        ds = xr.open_zarr(tmp_path / "state", consolidated=False)
    trigger, aggregate = md.batched(lambda state, obs: {"value": obs.value}), md.batched(lambda transitions, state: {})

    def tasks_a_block(names):
        result = md.run(
            ds[names], trigger, aggregate, radius=3, observations={"y": y, "x": x, "value": 1}, blocks=BLOCKS
        )
        xr.testing.assert_equal(result, ds[names])
        return len(result.__dask_graph__()) / 16

    assert 4.9 < tasks_a_block(["t"]) < 5.1
    further = tasks_a_block(["t", "u", "v"]) - tasks_a_block(["t", "u"])
    assert further == (1 if source == "memory" else pytest.approx(2, abs=0.1))


def test_a_block_that_nothing_reaches_passes_through_among_aggregates_that_are_chunks():
    ds = xr.Dataset({"t": (("x", "depth", "y"), np.arange(3200.0).reshape(40, 2, 40))}).chunk(BLOCKS)
    table = pd.DataFrame(CENTRES)[1:]
    functions = lambda state, obs: {"value": obs.value}, lambda transitions, state: {"t": state.t + 1}
    result = md.run(ds, *functions, radius=1, observations=table, blocks=BLOCKS)
    assert not nodes(result.t.data.dask, "analysis")
    changed = (result.t - ds.t).compute()
    assert changed.sum() == 15 * 4 * 2
    assert not changed[:10, :, :10].any()
