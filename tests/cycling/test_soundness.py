"""What a cycle must not commit, and what only looks like it."""

from functools import partial

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

ROW = {"x": [4], "value": [1.0], "error": 1.0}
LETKF = partial(md.letkf, radius=3)


def ensemble(land=0):
    ds = xr.Dataset({"t": (("member", "x"), np.random.default_rng(0).normal(size=(4, 9)))}, {"x": np.arange(9.0)})
    return ds.where(ds.x >= land)


def unchanged(ds, observations=None):
    return ds


def in_place(ds, observations=None):
    ds.t[:] = np.nan
    return ds


@pytest.mark.parametrize("role", ["forecast", "analysis"])
@pytest.mark.parametrize(
    ("land", "ruin", "message"),
    [
        (0, lambda ds: ds * np.nan, "is NaN in 100% of the cells, against 0%"),
        (0, lambda ds: ds.where(ds.x != 2).chunk(x=3), "is NaN in 11.1%"),
        (3, lambda ds: ds.where(ds.x > 7), "is NaN in 88.9% of the cells, against 33.3%"),
        (3, lambda ds: ds.where((ds.member != 1) | (ds.x != 5)), "of member 2 of 4"),
        (3, lambda ds: ds.where(ds.x != 5, np.inf), "has become infinite"),
        (0, lambda ds: ds.where(ds.x < 7, 9.97e36), "as huge as a fill value"),
        (0, in_place, "is NaN in 100%"),
    ],
)
def test_a_state_that_has_blown_up_is_not_committed(tmp_path, role, land, ruin, message):
    steps = iter([unchanged, ruin])

    def step(ds, observations=None):
        return next(steps)(ds)

    functions = {"analysis": unchanged, role: step}
    with pytest.raises(ValueError, match=f"the {role} of cycle 1 is ruined.*'t' .*{message}"):
        list(md.cycle(ensemble(land), [ROW] * 2, store=tmp_path / "s", **functions))
    assert xr.open_zarr(tmp_path / "s").sizes["cycle"] == 1


def test_gaps_may_move_and_grow_and_an_output_may_be_empty():
    def forecast(ds):
        return ds.assign(t=ds.t.shift(x=1))

    def analysis(ds, observations):
        return ds.assign(seen=xr.full_like(ds.x, observations["value"][0]))

    sets = [{"value": [1.0]}, {"value": [np.nan]}]
    assert len(list(md.cycle(ensemble(land=1), sets, analysis, forecast))) == 2


def six_hours_on(ds):
    step = pd.Timedelta(hours=6)
    return ds.assign_coords(time=ds.time + (step.to_pytimedelta() if ds.time.dtype == object else step))


@pytest.mark.parametrize("start", [np.datetime64("2024-06-01", "ns"), cftime.DatetimeNoLeap(2024, 6, 1)])
@pytest.mark.parametrize("form", ["table", "zoned", "lazy"])
@pytest.mark.parametrize(("hours", "is_wrong"), [([0, 6], False), ([11, 12], False), ([12, 15], True), ([0], True)])
def test_another_cycles_observations_are_refused(start, form, hours, is_wrong):
    rows = pd.DataFrame({"launched": pd.Timestamp("2024-06-01") + pd.to_timedelta(hours, "h"), "value": 1.0})
    if form != "table":
        rows["launched"] = rows.launched.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    if form == "lazy":
        rows = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=2)
    run = md.cycle(ensemble().assign_coords(time=start), [rows], unchanged, six_hours_on)
    if is_wrong:
        with pytest.raises(ValueError, match="of cycle 0 are another cycle's.*drop their column 'launched'"):
            next(run)
    else:
        assert len(list(run)) == 1


@pytest.mark.parametrize(("first", "second"), [("a", "b"), ("a", None), (None, "a"), (None, None)])
def test_two_runs_do_not_share_a_folder_of_diagnostics(tmp_path, first, second):
    def run(store):
        store = store and tmp_path / store
        list(md.cycle(ensemble(), [ROW], LETKF, store=store, diagnostics=tmp_path / "tables"))

    run(first)
    with pytest.raises(FileExistsError, match="the diagnostics of another run"):
        run(second)


def test_a_run_keeps_its_diagnostics_after_a_failed_commit_and_a_move(tmp_path, monkeypatch):
    def run(folder, count):
        return list(md.cycle(ensemble(), [ROW] * count, LETKF, store=folder / "s", diagnostics=folder / "tables"))

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("mammoth_dask.cycling.store.Store.commit", lambda *_: 1 // 0)
        run(tmp_path / "here", 1)
    assert len(run(tmp_path / "here", 1)) == 1
    assert len(run((tmp_path / "here").rename(tmp_path / "there"), 2)) == 1
    assert md.statistics(tmp_path / "there/tables").table("cycle")["count"].tolist() == [1, 1]
