import cftime
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md

HALF_A_DAY = np.timedelta64(12, "h")


def cycles(state, count, store=None, forecast=None):
    return list(md.cycle(state, [{"value": [1]}] * count, lambda ds, observations: ds, forecast, store))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.slow
def test_dates_and_durations_advance_and_resume(tmp_path, unit, lazy):
    def forecast(ds):
        return ds.assign(seen=ds.seen + HALF_A_DAY).assign_coords(time=ds.time + HALF_A_DAY, lead=ds.lead + HALF_A_DAY)

    dates = np.array(["2020-01-01", "NaT"], f"M8[{unit}]")
    state = xr.Dataset({"seen": ("x", dates)}, {"time": dates[:1], "lead": np.timedelta64(0, unit)})
    state, store = state.chunk() if lazy else state, tmp_path / "s"
    expected = cycles(state, 3, None, forecast)
    cycles(state, 2, store, forecast)
    resumed, time = (
        cycles(state, 3, store, forecast)[0],
        expected[2].time.astype("M8[ns]" if unit == "ns" else "M8[us]"),
    )
    assert resumed.time.dtype == time.dtype
    xr.testing.assert_identical(resumed, expected[2].assign_coords(time=time.values))
    np.testing.assert_array_equal(xr.open_zarr(store).seen, [each.seen for each in expected])


@pytest.mark.parametrize(
    ("times", "attrs"),
    [
        ([1, 2], {"units": "months since 2000-01-01"}),
        ([1, 2], {"units": "days since 2000-01-01"}),
        ([1, 2], {"units": "hours"}),
        ([cftime.Datetime360Day(2000, 2, 30)] * 2, {}),
        ([cftime.DatetimeGregorian(2000, 2, 1)] * 2, {}),
    ],
)
def test_numbers_and_model_calendars_resume_as_they_were(tmp_path, times, attrs):
    state = xr.Dataset({"ends": (("time", "end"), [times])}, {"time": ("time", times[:1], attrs | {"bounds": "ends"})})
    cycles(state, 1, tmp_path / "s")
    xr.testing.assert_identical(cycles(state, 2, tmp_path / "s")[0], state)


def test_a_store_that_has_lost_its_dates_is_refused(tmp_path):
    def forecast(ds):
        return ds.where(False)

    state = xr.Dataset({"seen": np.datetime64("2020-01-01")})
    cycles(state, 1, tmp_path / "s", forecast)
    with pytest.raises(ValueError, match="lost the dates of 'seen'"):
        cycles(state, 2, tmp_path / "s", forecast)


def test_an_array_of_single_characters_resumes_as_it_was(tmp_path):
    state = xr.Dataset({"flag": ("site", np.array([b"a", b"b"]))})
    cycles(state, 1, tmp_path / "s")
    xr.testing.assert_identical(cycles(state, 2, tmp_path / "s")[0], state)
