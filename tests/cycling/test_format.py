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
