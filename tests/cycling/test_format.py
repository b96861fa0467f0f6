"""Stores that were written by a released version must still open and resume."""

import json
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from click.testing import CliRunner

import mammoth_dask as md
from mammoth_dask.cli import main

# The first two of `cycles`, by version 0.1.0. Never write it again: a new format gets a new store beside it.
FORMAT_1 = Path(__file__).with_name("format-1.zip")


def forecast(ds):
    return ds.assign(t=ds.t + 1).assign_coords(time=ds.time + np.timedelta64(6, "h"))


def cycles(count, store=None):
    """The state and the observations hold each kind of value that the digests treat in its own way."""
    state = xr.Dataset(
        {"t": (("time", "x"), [[280, 281, 282, np.nan]], {"units": "K"}), "land": ("x", [True, False, False, True])},
        {"time": np.array(["2020-01-01"], "M8[ns]"), "x": [0, 1, 2, 3], "site": ("x", list("abcd"))},
    )
    sets = [
        pd.DataFrame({"x": [0.5, 1], "time": time, "value": [285.0 + number, np.nan], "station": ["a", "é"]})
        for number, time in enumerate(pd.date_range("2020-01-01 06:00", periods=count, freq="6h"))
    ]
    return list(md.cycle(state, sets, partial(md.cressman, radius=1, variable="t"), forecast, store))


@pytest.mark.filterwarnings("ignore:dropped")
def test_a_store_of_format_1_opens_and_resumes(tmp_path):
    shutil.unpack_archive(FORMAT_1, store := tmp_path / "run.zarr")
    expected = cycles(3)
    np.testing.assert_allclose(xr.open_zarr(store).t, [each.t for each in expected[:2]], rtol=1e-12)
    (resumed,) = cycles(3, store)
    xr.testing.assert_allclose(resumed, expected[2], rtol=1e-12)
    np.testing.assert_allclose(xr.open_zarr(store).t, [each.t for each in expected], rtol=1e-12)


# Each folder in it is named after the commit that ran the first two of `cycles_from_files`. Never write it again.
FROM_FILES = Path(__file__).with_name("format-1-from-files.zip")


def cycles_from_files(folder, count, store=None, radius="200 km", station="01001", **keywords):
    """Today's reader keeps the station 01001 as text, and adds a column t_units. The first release did neither."""
    files = [folder / f"observations{number}.csv" for number in range(count)]
    for number, file in enumerate(files):
        file.write_text(f"station,lat,lon,t [degC]\n{station},0.5,1.5,{5 + number}\n02002,0,0,7\n")
    grid = {"lat": [0.0, 1.0], "lon": [0.0, 1.0, 2.0]}
    xr.Dataset({"t": (("lat", "lon"), np.full((2, 3), 280.0), {"units": "K"})}, grid).to_netcdf(folder / "first.nc")
    sets = [files[0], *map(md.read_observations, files[1:])]
    analysis = partial(md.cressman, radius=radius, value="t")
    with md.open_state(folder / "first.nc") as state:
        return list(md.cycle(state, sets, analysis, lambda ds: ds.copy(data={"t": ds.t + 1}), store, **keywords))


@pytest.mark.parametrize("commit", ["88b39cf", "c21762c"])
def test_a_store_resumes_although_its_files_are_now_read_differently(tmp_path, commit, monkeypatch):
    shutil.unpack_archive(FROM_FILES, tmp_path)
    store, expected = tmp_path / commit, cycles_from_files(tmp_path, 3)
    before = xr.open_zarr(store).load()
    with pytest.raises(ValueError, match="cycle 0 had other observations.*changelog.*allow_changes=True"):
        cycles_from_files(tmp_path, 3, store, radius="100 km", station="01003")
    assert cycles_from_files(tmp_path, 2, store, radius="100 km", allow_changes=True) == []
    assert len(cycles_from_files(tmp_path, 3, store)) == 1
    # The store now knows those files as they are read today, so no cycle has to be reproduced to vouch for them.
    monkeypatch.setattr("mammoth_dask.cycling.resuming._Checks._reproduces", None)
    assert cycles_from_files(tmp_path, 3, store) == []
    after = xr.open_zarr(store)
    xr.testing.assert_equal(after.isel(cycle=slice(2)), before)
    np.testing.assert_allclose(after.t, [each.t for each in expected], rtol=1e-12)


# Two cycles each of `md.cycle`, of a job and of a job whose members differ in a scalar, with their inputs and their
# diagnostics, by commit cfe844f. Never write it again.
RELEASE = Path(__file__).with_name("release-0.1.0.zip")


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(RELEASE, tmp_path)
    for folder in tmp_path.iterdir():
        (folder / "obs3.csv").write_text((folder / "obs2.csv").read_text().replace(" 12:00", " 18:00"))
    for job in tmp_path.glob("*/job.toml"):
        job.write_text(job.read_text().replace('"python"', json.dumps(sys.executable)))
    return tmp_path


def released_cycles(folder, store=None, drift=0.5, **keywords):
    def forecast(ds):
        return ds.assign(t=ds.t.copy(data=ds.t.data + drift)).assign_coords(time=ds.time + np.timedelta64(6, "h"))

    analysis = partial(md.letkf, radius="300 km", value="t", error=0.5)
    first = md.open_state(folder / "mem*.nc")
    return list(md.cycle(first, sorted(folder.glob("obs*")), analysis, forecast, store, **keywords))


@pytest.mark.parametrize("name", ["cycle", pytest.param("job", marks=pytest.mark.slow)])
def test_the_stores_and_diagnostics_of_the_first_release_open_and_resume(released, name):
    folder = released / name
    before = xr.open_zarr(folder / "run.zarr").load()
    assert md.statistics(folder / "tables").table("cycle")["count"].tolist() == [2, 2]
    if name == "job":
        assert "3 cycles, of which 1 are new" in CliRunner().invoke(main, ["cycle", str(folder / "job.toml")]).output
    else:
        assert len(released_cycles(folder, folder / "run.zarr", diagnostics=folder / "tables")) == 1

    after = xr.open_zarr(folder / "run.zarr")
    xr.testing.assert_equal(after.isel(cycle=slice(2)), before)
    np.testing.assert_allclose(after.t, [each.t for each in released_cycles(folder)], rtol=1e-12)
    assert md.statistics(folder / "tables").table("cycle")["count"].tolist() == [2, 2, 2]


def test_a_result_that_differs_from_an_earlier_releases_is_explained(released):
    store = released / "cycle/run.zarr"
    with pytest.raises(ValueError, match=f"corrected in {md.__version__}: see the changelog.*allow_changes=True"):
        released_cycles(store.parent, store, drift=0.6)
    assert len(released_cycles(store.parent, store, drift=0.6, allow_changes=True)) == 1


@pytest.mark.parametrize("flags", [[], ["--allow-changes"]])
def test_a_job_whose_members_were_given_one_scalar_opens_but_does_not_resume(released, flags):
    result = CliRunner().invoke(main, ["cycle", str(released / "spoilt/job.toml"), *flags])
    assert result.exit_code == 1 and "own 'drag'" in result.output and "first one's scalars" in result.output
    assert xr.open_zarr(released / "spoilt/run.zarr").t.notnull().sum("cycle").min() == 2
