"""Dask DataFrames and chunked Datasets as parts."""

import gc
import weakref

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.mapreduce.jobs import add, echo, eventually, once_each, only, stop_after, traffic


def dataset():
    values = np.arange(24.0).reshape(6, 4)
    variables = {
        "t": (("time", "x"), da.from_array(values, (4, 2)), {"units": "K"}),
        "ground": ("x", np.arange(4)),
        "turned": (("x", "time"), da.from_array(values.T, (2, 2))),
        "one": ((), da.ones(())),
    }
    coords = {"time": pd.date_range("2024-01-01", periods=6), "lon": ("x", da.arange(4, chunks=2)), "level": [5, 7]}
    return xr.Dataset(variables, coords, {"title": "made up"})


def test_a_datasets_blocks_arrive_in_memory_with_their_labels(anywhere):
    ds = dataset()
    for parts in (ds, ds.persist()):
        blocks = md.iterate(parts, echo, only)
        assert list(blocks) == list(np.ndindex(3, 2))
        for (time, x), block in blocks.items():
            assert not block.chunksizes and list(block) == list(ds)
            xr.testing.assert_identical(block, ds.isel(time=slice(2 * time, 2 * time + 2), x=slice(2 * x, 2 * x + 2)))


def test_a_dataset_from_a_file(anywhere, tmp_path):
    dataset().to_netcdf(tmp_path / "state.nc", compute=True)
    with xr.open_dataset(tmp_path / "state.nc", chunks={"time": 4}) as ds:
        assert md.iterate(ds, lambda key, block, _: {"t": float(block.t.sum())}, add) == {"t": 276}


def test_a_tables_partitions_load_once(anywhere, log, heard):
    def read(number):
        log.add(number)
        return pd.DataFrame({"a": [number, 10 * number]})

    table = dd.from_map(read, range(3), meta={"a": int})
    md.iterate(table, echo, only, stop_after(2), 0)
    parts = md.iterate(table, echo, only)
    assert {key: part.a.tolist() for key, part in parts.items()} == {0: [0, 0], 1: [1, 10], 2: [2, 20]}
    assert log.counts() == once_each(3) and traffic(heard) == [(3, 0), (0, 3), (0, 3)]
    assert md.iterate(table.a.persist(), lambda key, part, _: {"a": part.sum()}, add) == {"a": 33}


def wholes():
    table = pd.DataFrame({"a": np.arange(6.0)})
    return {"table": dd.from_pandas(table, 2), "dataset": table.to_xarray().chunk(3)}


@pytest.mark.parametrize("kind", ["table", "dataset"])
def test_a_change_in_place_is_seen(anywhere, heard, kind):
    def total(key, part, _):
        yield "a", float(part.a.sum())

    whole = wholes()[kind]
    assert md.iterate(whole, total, add) == md.iterate(whole, total, add) == {"a": 15}
    whole["a"] = whole["a"] + 1
    assert md.iterate(whole, total, add) == {"a": 21}
    assert traffic(heard) == [(2, 0), (0, 2), (2, 0)]


@pytest.mark.parametrize("kind", ["table", "dataset"])
def test_the_parts_go_with_their_whole(kind):
    whole = wholes()[kind]
    held = md.iterate(whole, lambda key, part, _: {key: weakref.ref(part)}, only).values()
    gc.collect()
    assert all(part() is not None for part in held)
    del whole
    eventually(lambda: all(part() is None for part in held))
