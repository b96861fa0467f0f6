"""When parts are loaded, and how long they are kept."""

import gc
import weakref

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
from distributed import Client

import mammoth_dask as md
from tests.mapreduce.jobs import add, echo, eventually, load, loaders, once_each, only, stop_after, traffic


def test_parts_load_once_for_all_iterations_and_later_jobs(anywhere, log, heard):
    parts = loaders(log, 6)
    md.iterate(parts[:4], echo, only, stop_after(3), 0)
    gc.collect()
    md.iterate(dict(zip("abcdef", parts)), echo, only, stop_after(2), 0)
    assert log.counts() == once_each(6)
    assert traffic(heard) == [(4, 0), (0, 4), (0, 4), (2, 4), (0, 6)]
    assert [(event["kind"], event["iteration"]) for event in heard] == [("iteration", n) for n in (1, 2, 3, 1, 2)]
    assert all(event["seconds"] > 0 for event in heard)


def test_blocks_and_groups_of_loaders_stay_cached(anywhere, log):
    array = da.arange(3, chunks=1).map_blocks(lambda block: np.array(load(log, block[0])[:1]), meta=np.empty(0, int))
    groups = [
        (dask.delayed(load)(log, 3), "label"),
        da.from_delayed(dask.delayed(np.array)(dask.delayed(load)(log, 4)), (2,), int),
    ]
    for parts in [array, xr.DataArray(array), groups, groups]:
        md.iterate(parts, echo)
    assert log.counts() == once_each(5)


def test_shared_and_repeated_loaders_run_once(anywhere, log):
    first, second = loaders(log, 2)
    reduced = md.iterate([first, first[0], second, second], echo, only)
    assert (reduced[0][0], reduced[1], reduced[2]) == (0, 0, reduced[3])
    assert log.counts() == once_each(2)


def test_a_chained_job_shares_the_parts(anywhere, heard):
    parts = [[1, 2], [3, 6]]

    def merge(reduced, broadcast):
        squares = md.iterate(parts, lambda key, part, mean: [(0, (n - mean) ** 2) for n in part], add, None, reduced[0])
        return md.Done(squares[0] / 4)

    assert md.iterate(parts, lambda key, part, _: [(0, sum(part) / 4)], add, merge) == np.var(parts)
    assert traffic(heard) == [(0, 2), (2, 0)]


def test_a_new_loader_reads_again_even_under_the_same_key(anywhere, tmp_path):
    path, kept = tmp_path / "text", []
    for text in ["old", "new"]:
        path.write_text(text)
        kept.append(dask.delayed(lambda: path.read_text())(dask_key_name="text"))
        assert md.iterate(kept[-1:], echo, only) == {0: text}


def test_a_failed_load_is_not_cached(anywhere, tmp_path):
    path = tmp_path / "late"
    parts = [dask.delayed(str.upper)(dask.delayed(path.read_text)())]
    with pytest.raises(FileNotFoundError) as caught:
        md.iterate(parts, echo)
    path.write_text("here")
    assert md.iterate(parts, echo, only) == {0: "HERE"}
    assert "late" in str(caught.value)


def test_values_are_sent_again_only_when_changed(client, heard):
    parts = [np.zeros(3), np.zeros((3, 2))[:, 0]]
    totals = []
    for change in [0, 0, 5]:
        parts[1][0] += change
        totals.append(md.iterate(parts, lambda key, part, _: [(0, part.sum())], add)[0])
    assert totals == [0, 0, 5]
    assert traffic(heard) == [(2, 0), (0, 2), (1, 1)]


def test_an_array_changed_in_place_is_loaded_again(anywhere):
    array = da.zeros(2, chunks=1)
    md.iterate(array, echo)
    array[1] = 7
    assert md.iterate(array, echo, only)[(1,)] == 7


def test_dropping_the_parts_frees_this_process():
    parts = [dask.delayed(np.ones)(3), np.ones(3)]
    held = md.iterate(parts, lambda key, value, _: [(key, weakref.ref(value))], only).values()
    gc.collect()
    assert all(reference() is not None for reference in held)
    del parts
    gc.collect()
    assert all(reference() is None for reference in held)


def test_an_in_process_cluster_does_not_keep_the_callers_values():
    with Client(processes=False, n_workers=1, dashboard_address="127.0.0.1:0") as client:
        parts = [np.ones(3), dask.delayed(np.ones)(2)]
        assert md.iterate(parts, lambda key, part, _: [(0, part.sum())], add) == {0: 5}
        del parts
        eventually(lambda: not client.cluster.scheduler.tasks)
