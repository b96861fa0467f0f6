"""A store at a URL, where there is no rename and no lock."""

import time

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.cycling.store import Store
from mammoth_dask.io.storage import claims
from mammoth_dask.io.storage.locations import Remote
from tests.servers import bucket, memory, s3, s3_options  # noqa: F401

from .test_cycle import first, forecast

# ruff: noqa: F811


@pytest.fixture(autouse=True)
def _short_lease(monkeypatch):
    monkeypatch.setattr(claims, "LEASE", 1.0)


def add(state, observations):
    return state.assign(t=state.t + observations["value"][0])


def cycles(bucket, values, forecast=forecast):
    store, options = (f"{bucket.url}/run.zarr", bucket.options) if bucket else (None, None)
    return md.cycle(first(), [{"value": [each]} for each in values], add, forecast, store, storage_options=options)


def assert_holds(bucket, values, consolidated=(True, False)):
    expected = list(cycles(None, values))
    for each in consolidated:
        stored = xr.open_zarr(f"{bucket.url}/run.zarr", storage_options=bucket.options or None, consolidated=each)
        np.testing.assert_array_equal(stored.t, [analysis.t for analysis in expected])


def stall(monkeypatch):
    """Claims that are taken from now on are not renewed, as if their process were frozen."""
    monkeypatch.setattr(claims.Claim, "_keep", lambda claim: None)
    monkeypatch.setattr(claims, "LEASE", 0.05)


@pytest.mark.slow
def test_it_resumes_to_the_same_bits_and_refuses_what_a_disk_refuses(bucket):
    list(cycles(bucket, [1, 2]))
    before = bucket.objects()
    with pytest.raises(ValueError, match="cycle 1 had other observations"):
        list(cycles(bucket, [1, 5, 3]))
    assert bucket.objects() == before
    (resumed,) = cycles(bucket, [1, 2, 3])
    xr.testing.assert_identical(resumed, list(cycles(None, [1, 2, 3]))[-1])
    assert_holds(bucket, [1, 2, 3])
    bucket.fs.rm_file(f"{bucket.url}/run.zarr/t/c/1/0/0/0")
    with pytest.raises(ValueError, match="lost the chunk t/c/1"):
        list(cycles(bucket, [1, 2, 3, 4]))


def test_a_changed_grid_and_a_foreign_prefix_are_refused(memory):
    with pytest.raises(ValueError, match="'x' in cycle 1 differs"):
        list(cycles(memory, [1, 2], lambda ds: ds.assign_coords(x=ds.x + 1)))
    np.testing.assert_array_equal(xr.open_zarr(f"{memory.url}/run.zarr").x, first().x + 1)
    memory.fs.rm_file(f"{memory.url}/run.zarr/zarr.json")
    before = memory.objects()
    with pytest.raises(ValueError, match="is no store of md.cycle"):
        list(cycles(memory, [1]))
    assert memory.objects() == before


def test_a_run_that_is_alive_keeps_others_out_for_longer_than_a_lease(s3, monkeypatch):
    monkeypatch.setattr(claims, "LEASE", 2.0)
    next(running := cycles(s3, [1, 2]))
    time.sleep(2)
    with pytest.raises(RuntimeError, match="in use by another run"):
        next(cycles(s3, [1, 2]))
    running.close()
    assert not any(claims.CLAIM in key for key in s3.objects())


@pytest.mark.parametrize(
    ("kind", "name"), [(Store, "commit"), (Store, "_stage"), (claims.Claim, "commit"), (claims.Claim, "_finish_commit")]
)
def test_a_stalled_run_that_wakes_up_cannot_damage_its_successor(s3, monkeypatch, kind, name):
    stall(monkeypatch)
    monkeypatch.setattr(
        "mammoth_dask.io.writing.zarr_writer._check_once", lambda permit: None
    )  # as if it stalled after that
    next(stalled := cycles(s3, [1, 100, 100]))
    step = getattr(kind, name)
    values = [1, 100 if name == "_finish_commit" else 2, 3]  # the successor finishes a commit that was decided

    def overtaken(*arguments):
        monkeypatch.setattr(kind, name, step)
        list(cycles(s3, values))
        return step(*arguments)

    monkeypatch.setattr(kind, name, overtaken)
    with pytest.raises(RuntimeError, match="lost its claim|another program changed"):
        list(stalled)
    assert_holds(s3, values)


@pytest.mark.slow
def test_a_kill_at_each_write_loses_nothing(memory, monkeypatch):
    class Killed(BaseException):
        pass

    def mortal(remote, action, verb="read"):
        left[0] -= verb in ("write", "delete")
        if left[0] < 0:
            raise Killed
        return request(remote, action, verb)

    def run(store, count):
        return list(md.cycle(xr.Dataset({"t": ("x", [0, 1])}), [{"value": [1]}] * count, add, store=store))

    stall(monkeypatch)
    request, left, seen = Remote.request, [0], set()
    for step in range(99):
        store, left[0] = f"{memory.url}/{step}.zarr", step
        with monkeypatch.context() as patch:
            patch.setattr(Remote, "request", mortal)
            try:
                run(store, 2)
                break
            except Killed:
                pass
        committed = xr.open_zarr(store).t.values.tolist() if memory.fs.exists(f"{store}/zarr.json") else []
        assert committed == [[1, 2], [2, 3]][: len(committed)]
        seen.add(len(committed))
        run(store, 3)
        assert xr.open_zarr(store, consolidated=False).t.values.tolist() == [[1, 2], [2, 3], [3, 4]]
    assert seen == {0, 1, 2} and step < 98
