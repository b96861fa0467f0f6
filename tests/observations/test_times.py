"""Time as layers and as an axis."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle

HOURS = pd.date_range("2023-07-01", periods=3, freq="h")


def state(labels, dim="time"):
    return xr.Dataset({"n": ((dim, "x"), np.zeros((len(labels), 2)))}, {dim: labels, "x": [0.0, 1]})


def counts(ds, times, **keywords):
    functions = lambda state, obs: {"one": 1.0}, lambda arrived, state: {"n": arrived.one.sum()}
    return (
        md.run(ds, *functions, observations={"time": times, "x": 0.0}, **{"radius": 2} | keywords)
        .n.values[..., 0]
        .tolist()
    )


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_rows_in_a_gap_are_dropped_and_counted(calendar):
    days = xr.date_range("2020-01-01", periods=700, calendar=calendar)
    summers = days[np.isin(days.month, [6, 7, 8])]
    with md.monitor(progress=False) as report:
        assert counts(state(summers), days.values) == [1] * len(summers)
    assert report.dropped == {"outside the layers": len(days) - len(summers)}


def test_a_missing_hour():
    hours = pd.date_range("2023-07-01", periods=6, freq="h")
    assert counts(state(hours.delete(2)), hours + pd.Timedelta("10min")) == [1] * 5


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_bounds_decide(calendar, tmp_path):
    edges = xr.date_range("2021-01-01", periods=4, freq="MS", calendar=calendar).values
    ds = state(edges[1:]).assign(time_bnds=(("time", "side"), np.stack([edges[:-1], edges[1:]], 1)))
    ds.time.attrs["bounds"], ds.time.encoding["units"] = "time_bnds", "days since 2021-01-01"
    ds.to_netcdf(tmp_path / "months.nc")
    dates = ["2021-02-01", "2021-02-10", "2021-03-31", "2021-04-01"]
    for each in (ds, md.open_state(tmp_path / "months.nc")):
        assert counts(each, dates) == [0, 2, 1]
        assert counts(each, dates, window="ending") == [1, 1, 2]
    assert counts(ds.isel(time=[1]), dates) == [2]


def test_dates_belong_to_the_day_that_is_stamped_at_noon():
    days = pd.date_range("2023-01-01", periods=5)
    assert counts(state(days + pd.Timedelta("12h")), days.repeat([1, 2, 3, 4, 5])) == [1, 2, 3, 4, 5]
    assert counts(state(days + pd.Timedelta("12h")), days[[2]]) == [0, 0, 1, 0, 0]


def test_rows_that_all_lie_midway_need_a_window():
    halves = HOURS + pd.Timedelta("30min")
    with pytest.raises(ValueError, match="every observation is a tie.*window="):
        counts(state(HOURS), halves)
    assert counts(state(HOURS), halves, window="starting") == [1, 1, 1]
    assert counts(state(HOURS), halves[:2], window="ending") == [0, 1, 1]


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
@pytest.mark.parametrize(
    ("step", "near", "far"), [("D", "01-02 05:00", "01-02 13:30"), ("MS", "02-07", "02-20"), ("YS", "12-20", "08-01")]
)
def test_labels_that_start_a_period_need_a_window_once_a_row_is_far_from_them(calendar, step, near, far):
    ds = state(xr.date_range("2021-01-01", periods=3, freq=step, calendar=calendar))
    assert counts(ds, [f"2021-{near}"]) == [0, 1, 0]
    with pytest.raises(ValueError, match="window='starting', window='ending' or window='centred'"):
        counts(ds, [f"2021-{near}", f"2021-{far}"])
    started = 0 if step == "YS" else 1
    assert counts(ds, [f"2021-{far}"], window="starting").index(1) == started
    assert counts(ds, [f"2021-{far}"], window="centred").index(1) == started + 1


def test_an_afternoon_after_the_last_label_is_not_just_dropped():
    with pytest.raises(ValueError, match="window="):
        counts(state(pd.date_range("2021-01-01", periods=3)), ["2021-01-01 00:00", "2021-01-03 14:00"])


def test_labels_in_the_middle_of_months_take_the_calendars_months():
    middles, days = pd.to_datetime(["2021-01-15", "2021-02-15", "2021-03-15"]), pd.date_range("2021-01", "2021-03-31")
    assert counts(state(middles), days) == [31, 28, 31]


def test_windows():
    minutes = pd.date_range("2023-07-01", periods=181, freq="min")
    assert counts(state(HOURS), minutes, window="starting") == [60, 60, 60]
    assert counts(state(HOURS), minutes, window="ending") == [1, 60, 60]
    assert counts(state(HOURS[::-1]), minutes, window="ending") == [60, 60, 1]
    assert counts(state([0, 6, 12]), np.arange(18), window="starting") == [6, 6, 6]
    months, days = pd.date_range("2022-12-01", periods=3, freq="MS"), pd.date_range("2022-10-01", "2023-04-01")
    assert counts(state(months), days, window="starting") == [31, 31, 28]
    assert counts(state(months), days, window="ending") == [30, 31, 31]
    assert counts(state(months + pd.offsets.MonthEnd()), days, window="ending") == [31, 31, 28]


@pytest.mark.parametrize("has_valid_time", [True, False])
def test_valid_time_is_matched_and_never_the_start(has_valid_time):
    starts, steps = pd.date_range("2023-01-01", periods=3, freq="6h"), pd.to_timedelta([6, 12, 18], "h")
    for ds in (state(starts).assign_coords(step=steps[0]), state(steps, "step").assign_coords(time=starts[0])):
        ds.time.attrs["standard_name"] = "forecast_reference_time"
        ds = ds.assign_coords(valid_time=ds.time + ds.step) if has_valid_time else ds
        assert counts(ds, ["2023-01-01 12:00"]) == [0, 1, 0]
        md.cressman(ds, {"x": [0], "time": ["2023-01-01 12:00"], "value": 1}, radius=1)
    with pytest.raises(ValueError, match="valid_time=2023-01-01T06.*contradicts"):
        md.cressman(ds.isel(step=0), {"x": [0], "time": starts[:1], "value": 1}, radius=1)
    both = state(starts).expand_dims(step=steps)
    with pytest.raises(ValueError, match="several forecasts"):
        counts(both.assign_coords(valid_time=both.time + both.step), starts)


def test_wrfs_times(data):
    ds = md.open_state(data / "wrf-katrina/wrfout_katrina.nc")[["T2", "Times"]].drop_vars("XTIME")
    time = ds.Times.values[2].decode().replace("_", " ")
    table = {"lat": [ds.XLAT.values[2, 9, 9]], "lon": ds.XLONG.values[2, 9, 9], "time": time, "value": 310}
    assert (md.cressman(ds, table, radius="30 km").T2 != ds.T2).any(["south_north", "west_east"]).values.tolist() == [
        0,
        0,
        1,
        0,
    ]


@pytest.mark.parametrize("order", [("time", "station"), ("station", "time")])
def test_stations_through_time_are_a_table(order):
    days = pd.date_range("2023-01-01", periods=4)
    stations = xr.Dataset({"v": (("time", "station"), [[2, 7], [np.nan, 8], [4, 9]]), "elevation": ("station", [5, 6])})
    stations = stations.assign_coords(time=days[1:], x=("station", [0.0, 1])).transpose(*order)
    assert md.cressman(state(days[:3]), stations, value="v", radius=0.5).n.values.tolist() == [[0, 0], [2, 7], [0, 8]]


def test_a_series_that_would_be_blended_into_one_map_is_refused():
    days = pd.date_range("2023-07-01", periods=3)
    for ds in (state(days).isel(time=0, drop=True), state(days).isel(time=0), state(days).isel(time=[0])):
        with pytest.raises(ValueError, match="span 2 days.*Give ds a time dimension.*window='2 days'"):
            counts(ds, days)
        assert np.ravel(counts(ds, days, window="2 days")) == np.ravel(counts(ds, HOURS)) == [3]
        with pytest.raises(ValueError, match="longer than window="):
            counts(ds, days, window=pd.Timedelta("36h"))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize("duration", ["3 h", "180min", pd.Timedelta("3h")])
def test_a_radius_in_time(calendar, duration):
    rng, minutes = (
        np.random.default_rng(0),
        xr.date_range("2023-02-28 18:00", periods=721, freq="min", calendar=calendar),
    )
    axes = {"time": np.arange(0.0, 721, 120), "level": np.arange(3.0), "y": np.arange(5.0), "x": np.arange(6.0)}
    field = rng.normal(size=[len(each) for each in axes.values()])
    ds = xr.Dataset({"t": (list(axes), field), "h": (("y", "x"), field[0, 0])}, axes | {"time": minutes[::120]})
    table = {name: rng.uniform(0, each[-1], 40) for name, each in axes.items()} | {"value": rng.normal(size=40)}
    table["time"] = table["time"].astype(int)
    distances = oracle.euclidean(axes, table, stretch={"time": 2 / 180, "level": 2})
    expected = oracle.ordered_nudge(field, distances, 2, table["value"] - oracle.linear(field, axes, table))
    keywords = {"observations": table | {"time": minutes.values[table["time"]]}, "blocks": {"time": 2, "x": 4}}
    ds.coords["level"] = ds.level.assign_attrs(positive="up")
    radius = {"time": duration, "horizontal": 2, "level": 1}
    np.testing.assert_allclose(
        md.run(ds, oracle.nudge_trigger, oracle.nudge_aggregate, radius=radius, **keywords).t, expected
    )


@pytest.mark.parametrize(
    ("labels", "keywords", "message"),
    [
        (HOURS[[0, 2, 1]], {}, "not sorted, at 2023-07-01T01"),
        (HOURS[[0, 1, 1]], {}, "2023-07-01T01.* repeated"),
        (HOURS[[0, 1, 1]], {"radius": {"x": 1, "time": "1 h"}}, "repeated"),
        (HOURS, {"radius": {"x": 1, "time": 3}}, "must be a duration"),
        (HOURS, {"window": "trailing"}, "must be 'ending' or 'starting'"),
        (HOURS, {"window": "3 km"}, "length of the analysis window"),
        (HOURS, {"window": "3 h"}, "for a state with one time"),
        (HOURS[:1], {"window": "ending"}, "needs a step"),
        (HOURS, {"radius": {"x": 1, "time": "1 h"}, "window": "ending"}, "there is none"),
    ],
)
def test_mistakes(labels, keywords, message):
    with pytest.raises(ValueError, match=message):
        counts(state(labels), HOURS[:1], **keywords)
