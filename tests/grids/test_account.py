"""Every column of times or levels is matched, harmless or refused, and no dimension of a grid is lost."""

import datetime

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.grids.grids import Grids
from mammoth_dask.observations.table import from_frame

DAYS = pd.date_range("2020-01-30", periods=3)
NOON = pd.Timestamp("2020-01-31 12:00")
RNG = np.random.default_rng(0)
RING = xr.Dataset({"t": (("member", "x"), RNG.normal(size=(5, 40)))}, {"x": np.arange(40.0)})
STATIONS = pd.DataFrame({"x": np.arange(0, 40, 4.0), "value": 0.5, "error": 1.0})


def mapped(ds, table, **keywords):
    """Return the mean of the values that arrive at x = 0, as an output."""
    functions = lambda state, obs: {"value": obs.value}, lambda arrived, state: {"mean": arrived.value.mean()}
    result = md.run(ds, *functions, radius=0.5, observations=table, outputs={"mean": float}, **keywords)
    return result["mean"].sel(x=0).values.tolist()


def rows(columns, index=None, **attrs):
    frame = pd.DataFrame({"x": 0.0, "value": [1.0, 2, 6]} | columns, index)
    frame.attrs = attrs
    return frame


def repeated(column, labels):
    return pd.concat([STATIONS.assign(**{column: label}) for label in labels], ignore_index=True)


SPELLINGS = [
    rows({"JULD": DAYS}),
    rows({"when": DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")}),
    rows({"Datum": DAYS.strftime("%Y-%m-%d")}),
    rows({"day": DAYS.date}),
    rows({"period": DAYS.to_period("D")}),
    rows({"date": [20200130, 20200131, 20200201]}),
    rows({"t0": [29.0, 30, 31]}, units={"t0": "days since 2020-01-01"}),
    rows({"YEAR": 2020, "MO": DAYS.month, "DY": DAYS.day}),
    rows({"year": 2020, "doy": [30, 31, 32]}),
    rows({"stamp": DAYS, "created": pd.Timestamp("2024-05-05")}),
    rows({"stamp": DAYS, "launch": DAYS[0]}, standard_name={"launch": "forecast_reference_time"}),
    rows({}, DAYS),
    rows({"created": pd.Timestamp("2024-05-05")}, DAYS),
    rows({}, pd.MultiIndex.from_arrays([list("abc"), DAYS])),
]


@pytest.mark.parametrize("table", SPELLINGS)
def test_the_rows_time_is_found_by_its_type(table):
    for labels in (DAYS, xr.date_range(DAYS[0], periods=3, calendar="noleap")):
        assert mapped(xr.Dataset(coords={"time": labels, "x": [0.0, 1]}), table) == [1, 2, 6]
    with pytest.raises(ValueError, match="span 2 days"):
        mapped(xr.Dataset(coords={"x": [0.0, 1]}), table)


@pytest.mark.parametrize(
    "columns",
    [
        {"date": "2020-01-30", "hour": [0, 1, 2]},
        {"date": DAYS[0], "time": ["00:10", "1:00", "02:00:30"]},
        {"date": DAYS[0], "clock": [datetime.time(hour) for hour in range(3)]},
        {"year": 2020, "month": 1, "day": 30, "hour": [0, 0, 1], "minute": [0, 50, 55]},
        {"date": DAYS[0], "JULD": DAYS[0] + pd.to_timedelta([0, 1, 2], "h")},
    ],
)
def test_a_time_of_day_beside_the_date_is_never_lost(columns):
    grid = xr.Dataset(coords={"time": pd.date_range(DAYS[0], periods=3, freq="h"), "x": [0.0, 1]})
    assert mapped(grid, rows(columns)) == [1, 2, 6]


@pytest.mark.parametrize("day", ["01-01", "07-02", "12-31"])
def test_a_year_belongs_to_the_label_in_that_year(day):
    grid = xr.Dataset(coords={"time": pd.to_datetime([f"{year}-{day}" for year in (2019, 2020, 2021)]), "x": [0.0, 1]})
    assert mapped(grid, rows({"year": [2021, 2019, 2020]})) == [2, 6, 1]
    assert mapped(grid.isel(time=0), rows({"year": 2019})) == 3


@pytest.mark.parametrize(
    ("labels", "columns", "message"),
    [
        ({"time": DAYS}, {"start": DAYS, "stop": DAYS + pd.Timedelta("3h")}, "either could be the rows' time"),
        ({"time": DAYS}, {"year": 2020}, "gives only the year"),
        ({"time": DAYS}, {"date": DAYS, "time": 1330}, "neither a date nor a time of day"),
        ({"time": DAYS}, {"cycle": [0, 1, 2]}, "has the dimension 'time'.*drop_dims"),
        ({"time": [0, 1, 2]}, {"date": DAYS}, "has the dimension 'time'"),
        ({"month": [1, 2]}, {"date": DAYS}, "has the dimension 'month'"),
        ({"plev": [850.0, 500]}, {"level": [850, 850, 500]}, "has the dimension 'plev'"),
        ({"band": ["red", "green"]}, {}, "has the dimension 'band'"),
        ({"plev": [850.0, 500]}, {"PRES": 850, "PRES_ADJUSTED": 851}, "either could be the position along 'plev'"),
        ({"plev": ("plev", [85e3, 5e4], {"units": "Pa"})}, {"pressure": 850}, "could be in hPa"),
        ({"plev": ("plev", [850.0, 500], {"units": "hPa"})}, {"pressure": 85e3}, "could be in Pa"),
        ({"z_t": ("z_t", [500.0, 2e4], {"units": "cm", "positive": "down"})}, {"depth": 5}, "could be in m "),
        ({"z": ("z", [0.0, -50], {"units": "m", "positive": "up"})}, {"z": [20, 30, -20]}, "has both signs"),
    ],
)
def test_what_cannot_be_matched_is_refused(labels, columns, message):
    with pytest.raises(ValueError, match=message):
        mapped(xr.Dataset(coords=labels | {"x": [0.0, 1]}), rows(columns))


def test_the_plainest_name_chooses_among_levels():
    grid = xr.Dataset(coords={"plev": [850.0, 500], "x": [0.0, 1]})
    assert mapped(grid, rows({"PRES": 500, "pressure": [850, 850, 500]})) == [1.5, 6]


def test_a_bare_grid_may_have_members_bounds_and_a_staggered_twin():
    labels = {"x": ("x", [0.0, 1], {"bounds": "edges"}), "x_stag": [-0.5, 0.5, 1.5], "member": [1, 2], "side": [0, 1]}
    grid = xr.Dataset({"edges": (("x", "side"), [[-0.5, 0.5], [0.5, 1.5]])}, labels)
    assert mapped(grid, rows({})) == 3


def test_an_output_keeps_the_time_that_no_variable_has():
    ds = xr.Dataset({"terrain": ("x", [0.0, 5])}, {"time": DAYS, "x": [0.0, 1]})
    assert mapped(ds, rows({"date": DAYS})) == [1, 2, 6]


def test_dates_are_not_ignored_beside_a_dimension_that_counts_time():
    ds = xr.Dataset({"t": (("month", "x"), np.zeros((2, 2)))}, {"month": [1, 2], "x": [0.0, 1]})
    with pytest.raises(ValueError, match="'month' of ds has no dates"):
        mapped(ds, rows({"date": DAYS}))
    assert mapped(ds, rows({"date": DAYS, "month": DAYS.month})) == [1.5, 6]


def test_a_series_is_not_blended_into_the_one_variable_that_lacks_time():
    ds = xr.Dataset({"t": (("time", "x"), np.zeros((3, 40))), "h": ("x", np.zeros(40))}, {"time": DAYS})
    with pytest.raises(ValueError, match="blended"):
        md.cressman(ds, repeated("time", DAYS), variable="h", radius=2)

    ensemble = RING.assign(u=RING.t.expand_dims(time=DAYS))
    assert not md.letkf(ensemble, repeated("time", DAYS), variable="u", radius=2).t.equals(RING.t)


@pytest.mark.parametrize(
    ("coordinates", "table"),
    [
        ({"time": NOON}, repeated("time", NOON + pd.to_timedelta([-6, 0, 6], "h"))),
        ({"time": NOON}, STATIONS.assign(time=NOON - pd.Timedelta("2h"))),
        ({"time": NOON}, STATIONS.assign(date="2020-01-31")),
        ({"time": NOON}, STATIONS.assign(JULD=pd.date_range("2020-01-15", periods=10, freq="3D"))),
        ({"time": ((), NOON, {"bounds": "ends"}), "ends": ("side", DAYS[::2])}, repeated("time", DAYS)),
        ({"member": pd.date_range("1990", periods=5, freq="YS")}, repeated("time", DAYS)),
        ({}, repeated("time", ["01/31/2020 09:00", "01/31/2020 12:00"])),
        ({}, STATIONS.assign(elevation=RNG.uniform(0, 4000, 10), altitude=RNG.uniform(0, 4000, 10))),
        ({}, STATIONS.assign(pressure=[-999, *RNG.uniform(650, 1030, 9)])),
        ({}, STATIONS.assign(depth=RNG.uniform(0, 8, 10), snow_depth=RNG.uniform(0, 300, 10))),
        ({}, repeated("time", NOON + pd.to_timedelta([0, 1], "h")).assign(wave_height=RNG.uniform(0, 9, 20))),
        ({"height": 2.0, "number": 0}, STATIONS.assign(height=1.5, number=np.arange(10), altitude=900)),
        ({}, STATIONS.assign(pressure=200, height=RNG.uniform(11e3, 12.5e3, 10))),
        ({}, STATIONS.assign(azimuth=30, altitude=np.linspace(500, 11e3, 10))),
        ({"depth": 0.5}, STATIONS.assign(depth=RNG.uniform(0, 8, 10))),
        ({"isobaricInhPa": ((), 500.0, {"units": "hPa"})}, STATIONS.assign(pressure_Pa=50100)),
    ],
)
def test_ordinary_tables_stay_quiet_and_keep_their_result(coordinates, table):
    expected = md.letkf(RING, table[["x", "value", "error"]], radius=5)
    np.testing.assert_array_equal(md.letkf(RING.assign_coords(coordinates), table, radius=5).t, expected.t)


@pytest.mark.parametrize(
    ("coordinates", "table", "message"),
    [
        ({}, repeated("stamp", ["31/01/2020 09:00", "29/01/2020 12:00"]), "span"),
        ({}, repeated("timestamp", [1580428800, 1580515200]), "span 24 hours"),
        ({}, repeated("Month", [1, 2]), "span 30 days"),
        ({"time": NOON}, repeated("time", pd.to_timedelta([0, 24], "h")), "span 24 hours"),
        ({}, repeated("Year", [2019, 2020]), "span 365 days"),
        ({}, STATIONS.assign(t0=pd.date_range("2020", periods=10, freq="10D")), "span 90 days"),
        ({"time": NOON}, STATIONS.assign(obs_date="2020-02-02"), "contradicts.*36 hours away"),
        ({"time": NOON}, STATIONS.set_index(pd.date_range("2020-01-30", periods=10, freq="2h")), "contradicts"),
        ({"time": NOON}, STATIONS.assign(year=2019), "contradicts"),
        ({}, repeated("DEPH", [1, 5]), "'DEPH' puts the rows on several levels"),
        ({}, repeated("lev", [1, 2]), "several levels"),
        ({}, repeated("tower_height", [10, 80]), "several levels"),
        ({}, STATIONS.assign(depth=np.linspace(5, 900, 10)), "several levels"),
        ({}, STATIONS.assign(p_hPa=np.linspace(200, 900, 10)), "several levels"),
        ({}, STATIONS.assign(altitude=np.linspace(500, 11e3, 10)), "several levels"),
        ({"deptht": ((), 0.5, {"positive": "down"})}, STATIONS.assign(DEPTH=300), "deptht=0.5.*contradicts"),
        ({"channel": 4}, STATIONS.assign(channel=5), "channel=4.*contradicts"),
    ],
)
def test_times_and_levels_that_would_be_blended_are_refused(coordinates, table, message):
    ds = RING.assign_coords(coordinates)
    with pytest.raises(ValueError, match=message):
        md.letkf(ds, table, radius=5)
    with pytest.raises(ValueError, match=message):
        md.plan(ds, radius=5, observations=table)


def test_a_column_that_is_a_measurement_or_says_what_it_is_is_no_position():
    soundings = STATIONS.assign(depth=np.linspace(5, 900, 10))
    grid = xr.Dataset(coords={"x": STATIONS.x})
    assert md.cressman(grid, soundings, value="depth", radius=1).depth.values.tolist() == soundings.depth.tolist()
    soundings.attrs["standard_name"] = {"depth": "sea_floor_depth_below_sea_surface"}
    xr.testing.assert_identical(md.letkf(RING, soundings, radius=5), md.letkf(RING, STATIONS, radius=5))


@pytest.mark.parametrize(("column", "labels"), [("time", DAYS), ("depth", [5, 500])])
def test_rows_with_a_prior_or_an_operator_may_be_of_any_time_or_level(column, labels):
    table = repeated(column, labels)
    expected = md.letkf(RING, table.drop(columns=column), radius=5)
    given = table.assign(hx=list(RING.t.values.T[table.x.astype(int)]))
    xr.testing.assert_allclose(md.letkf(RING, given, radius=5, prior="hx"), expected)
    xr.testing.assert_allclose(md.letkf(RING, table, radius=5, operator=lambda state: state.t), expected)


def test_the_account_says_what_becomes_of_each_column():
    ds = RING.expand_dims(deptht=[0.0, 10]).assign_coords(time=NOON)
    table = STATIONS.assign(DEPH=3.0, JULD=NOON, radius=2.0, pressure=3.1)
    grids = Grids(ds, from_frame(table), 5, None)
    assert grids.account(grids.main()) == {
        "column x": "the position along x",
        "column DEPH": "the layer along deptht; the state is sampled between the levels",
        "column radius": "each row's own radius, for the entry horizontal",
        "column JULD": "times, all taken as one analysis window around time=2020-01-31T12:00:00",
        "column pressure": "not used for this grid",
    }
