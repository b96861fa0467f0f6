"""Stores that were written by a released version must still open and resume."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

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
def test_a_store_resumes_although_its_files_are_now_read_differently(tmp_path, commit):
    shutil.unpack_archive(FROM_FILES, tmp_path)
    store, expected = tmp_path / commit, cycles_from_files(tmp_path, 3)
    before = xr.open_zarr(store).load()
    with pytest.raises(ValueError, match="cycle 0 had other observations"):
        cycles_from_files(tmp_path, 3, store, radius="100 km", station="01003", allow_changes=True)
    # With another radius no cycle can be reproduced, so only the digests can vouch for the observations.
    assert cycles_from_files(tmp_path, 2, store, radius="100 km", allow_changes=True) == []
    assert len(cycles_from_files(tmp_path, 3, store)) == 1
    after = xr.open_zarr(store)
    xr.testing.assert_equal(after.isel(cycle=slice(2)), before)
    np.testing.assert_allclose(after.t, [each.t for each in expected], rtol=1e-12)
