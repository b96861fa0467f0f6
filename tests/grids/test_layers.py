import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.cases import copied

DATES = pd.date_range("2020-02-28", periods=3)
DAYS_360 = xr.date_range("2020-02-29", periods=3, calendar="360_day", use_cftime=True)
HOURS = pd.to_timedelta([0, 6, 12], "h")


def layered(labels):
    return xr.Dataset({"t": (("time", "x"), np.zeros((3, 1)))}, {"time": labels})


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize(
    ("labels", "times", "expected"),
    [
        (DATES, ["2020-02-29", "2020-03-01 11:00"], [0, 1, 2]),
        (DATES, pd.to_datetime(["2020-02-28 11:00-05:00", None]), [0, 1, 0]),
        (DAYS_360, [None, DAYS_360[1]], [0, 2, 0]),
        (DAYS_360, ["2020-02-30", "2020-03-01T06:00:00Z"], [0, 1, 2]),
        (DAYS_360, pd.to_datetime(["2020-03-01", "2020-02-29"]), [2, 0, 1]),
        (DAYS_360, pd.to_datetime(["2020-03-01", None]), [0, 0, 1]),
        (HOURS, pd.to_timedelta([5, 16], "h"), [0, 1, 0]),
        (HOURS, xr.DataArray([5, 11], attrs={"units": "hours"}), [0, 1, 2]),
        (list("abc"), ["c", "z"], [0, 0, 1]),
    ],
)
def test_layers_of_times_and_labels(labels, times, expected):
    assert np.ravel(copied(layered(labels), {"x": [0, 0], "time": times, "value": [1, 2]})).tolist() == expected


@pytest.mark.parametrize(
    ("labels", "time", "message"),
    [
        (DATES, 1, "must hold dates"),
        (DAYS_360, 1, "must hold dates"),
        (DAYS_360, "2020-01-31", "360_day calendar lacks"),
        (HOURS, 6, "without a unit"),
    ],
)
def test_times_that_cannot_be_compared_are_refused(labels, time, message):
    with pytest.raises(ValueError, match=message):
        copied(layered(labels), {"x": [0], "time": [time], "value": [1]})
