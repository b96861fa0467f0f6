from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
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
        (DATES, ["2020-02-29", "2020-03-01 05:00"], [0, 1, 2]),
        (DATES, pd.to_datetime(["2020-02-28 14:00-05:00", None]), [0, 1, 0]),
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
        (DATES, 1582848000, "must hold dates"),
        (DATES, "01/03/2020", "must hold dates"),
        (DAYS_360, 1, "must hold dates"),
        (DAYS_360, "2020-01-31", "360_day calendar lacks"),
        (HOURS, 6, "without a unit"),
    ],
)
def test_times_that_cannot_be_compared_are_refused(labels, time, message):
    with pytest.raises(ValueError, match=message):
        copied(layered(labels), {"x": [0], "time": [time], "value": [1]})


DEPTHS = np.array([0.0, 100, 200, 400])


def ocean(name="depth", labels=DEPTHS, **attrs):
    """Its temperature is 25 - 0.05 depth in the mean, and the last column is 100 m deep."""
    wobble = np.random.default_rng(0).normal(size=(6, 1, 1))
    values = (25 - 0.05 * DEPTHS)[:, None] + wobble - wobble.mean() + np.zeros(3)
    values[:, 2:, 2] = np.nan
    attrs = attrs or {"units": "m", "positive": "down"}
    return xr.Dataset({"t": (("member", name, "x"), values)}, {name: (name, labels, attrs)})


def priors(ds, table, **keywords):
    rows = md.observe(ds, pd.DataFrame(table).assign(value=10.0), error=9, radius=0.5, **keywords)
    return rows.filter(regex=r"prior_\d").mean(axis=1).tolist()


@pytest.mark.parametrize("blocks", [None, {"level": 1, "x": 1}])
@pytest.mark.parametrize(
    ("labels", "attrs", "column", "scale"),
    [
        (DEPTHS, {"units": "m", "positive": "down"}, "level", 1),
        (DEPTHS, {"units": "m", "positive": "down"}, "DEPH", 1),
        (-DEPTHS, {"units": "m", "positive": "up"}, "depth", 1),
        (DEPTHS * 100, {"units": "cm", "positive": "down"}, "depth_km", 1e-3),
        (DEPTHS, {"units": "dbar"}, "PRES_ADJUSTED", 1),
    ],
)
def test_a_prior_is_interpolated_between_true_levels(labels, attrs, column, scale, blocks):
    depths = np.array([0, 30, 100, 149, 290, 301, 400])
    for ds in (ocean("level", labels, **attrs), ocean("level", labels, **attrs).isel(level=[2, 0, 3, 1])):
        assert priors(ds, {"x": 1, column: depths * scale}, blocks=blocks) == pytest.approx(25 - 0.05 * depths)


@pytest.mark.filterwarnings("ignore:dropped")
def test_a_row_takes_its_own_level_where_there_is_no_other():
    found = priors(ocean(), {"x": [1, 2, 2], "depth": [450, 140, 160]})
    assert found == pytest.approx([5, 20, np.nan], nan_ok=True)
    assert priors(ocean(), {"x": [1], "depth": 290}, sample="nearest") == pytest.approx([15])
    numbered = ocean("level", [1, 2, 3, 4], axis="Z")
    assert priors(numbered, {"x": [1], "level": 2.4}) == pytest.approx([20])


@pytest.mark.parametrize("blocks", [None, {"depth": 1}])
def test_a_row_between_levels_changes_only_the_nearest(blocks):
    ds = ocean().mean("member", keep_attrs=True)
    table = {"x": [1], "depth": [290.0], "value": [25 - 0.05 * 290 + 1]}
    for method in (md.cressman, partial(md.optimal_interpolation, error=1e-6, background_error=1, length_scale=1)):
        increments = (method(ds, table, radius=0.5, blocks=blocks) - ds).t.sel(x=1)
        assert increments.values == pytest.approx([0, 0, 1, 0])
