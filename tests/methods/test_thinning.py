import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import case


def test_thinning_keeps_the_most_central_of_each_cell_and_reports_the_rest():
    table = {"x": [0.1, 1.1, 0.9, 3.0, np.nan, 1.0], "value": [1.0, 2, 3, 4, 5, 6], "variable": list("tttttu")}
    thinned = md.thin(table, 2)
    assert thinned.value.tolist() in ([2, 4, 5, 6], [3, 4, 5, 6])
    assert thinned["count"].tolist() == [3, 1, 1, 1]
    ds = xr.Dataset({name: ("x", np.zeros(4)) for name in "tu"})
    with pytest.warns(UserWarning, match="no position"), md.monitor(progress=False) as report:
        md.cressman(ds, thinned, radius=2).compute()
    assert (report.used, report.dropped) == (3, {"thinned": 2, "no position": 1})


def test_a_super_observation_acts_like_its_rows_at_one_place():
    ds, table = case(count=30)
    table[["y", "x"]] = np.resize([[1.5, 2.5], [6.5, 7.5], [3.5, 9.5]], (30, 2))
    averaged = md.thin(table, 1, average=True)
    assert len(averaged) == 3
    xr.testing.assert_allclose(md.letkf(ds, averaged, radius=4), md.letkf(ds, table, radius=4))


def test_cells_on_the_sphere_have_equal_areas_and_longitudes_average_across_spellings():
    rng = np.random.default_rng(0)
    table = {"lat": np.degrees(np.arcsin(rng.uniform(-1, 1, 20000))), "lon": rng.uniform(-360, 360, 20000)}
    assert len(md.thin(table, "1000 km")) == pytest.approx(4 * np.pi * 6.371**2, rel=0.03)
    times = pd.to_datetime(["2020-01-01 00:00", "2020-01-01 02:00"])
    pair = md.thin({"lat": [1, 1], "lon": [-96.0, 265], "time": times}, "1000 km", average=True)
    assert (pair.lon[0] % 360, pair.time[0].hour) == (264.5, 1)


def test_it_weights_and_shrinks_the_errors_that_the_methods_read():
    table = {"x": [0.2, 0.4], "salt": [0.0, 5.0], "salt_error": [1.0, 2.0], "error": 9.0}
    averaged = md.thin(table, 1, average=True, value="salt")
    assert (averaged.salt[0], averaged.salt_error[0]) == pytest.approx((1, 0.8**0.5))
    named = md.thin(table, 1, average=True, value="salt", error="error")
    assert (named.salt[0], named.error[0]) == pytest.approx((2.5, 9 / 2**0.5))
    with pytest.raises(ValueError, match="no column 'sd'"):
        md.thin(table, 1, value="salt", error="sd")


def declared(columns, **units):
    frame = pd.DataFrame(columns)
    frame.attrs["units"] = units
    return frame


DAYS = pd.date_range("2024-01-01", periods=2)


@pytest.mark.parametrize(
    "columns",
    [
        {"system": ["buoy", "ship"]},
        {"variable": ["t", "q"]},
        {"monitored": [None, "yes"]},
        {"depth": [5, 8]},
        {"PRES": [850, 300]},
        {"level": [1, 2]},
        {"altitude": [200, 9000]},
        {"height": [10, 100], "x": 0.5},
        {"JULD": DAYS},
        {"date": ["2024-01-01", "2024-01-02"]},
        {"year": [2020, 2021]},
        {"month": [1, 2]},
        {"time": [0, 1]},
        {"time": ["2024-01-01 06:00", "2024-01-01 07:00"], "x": 0.5},
    ],
)
def test_rows_that_an_analysis_would_not_blend_stay_apart(columns):
    table = pd.DataFrame({"x": [0.2, 0.6], "value": [1.0, 3.0]} | columns)
    assert md.thin(table, 1, average=True).value.tolist() == [1, 3]
    assert len(md.thin(pd.concat([table, table]), 1)) == 2


@pytest.mark.parametrize(
    "columns",
    [
        {"monitored": [False, None]},
        {"elevation": [20, 1500]},
        {"altitude": [20, 1500]},
        {"pressure": [1013, 850]},
        {"snow_depth": [0, 2]},
        {"time": ["2024-01-01 06:00", "2024-01-01 07:00"]},
    ],
)
def test_stations_at_other_heights_in_one_window_are_merged(columns):
    assert md.thin({"x": [0.2, 0.6], "value": [1.0, 3.0]} | columns, 1, average=True).value.tolist() == [2]


def test_the_gates_of_one_beam_are_merged_but_not_those_of_another():
    gates = {"x": [0.2, 0.4, 0.6, 0.8], "altitude": [510, 530, 9010, 9080], "value": [1.0, 3, 5, 7]}
    assert md.thin(gates, 1, average=True).value.tolist() == [2, 6]


@pytest.mark.parametrize("fill", [-999.0, -9999.9, 9.96921e36])
def test_a_fill_value_is_not_hidden_in_a_mean(fill):
    thinned = md.thin({"x": [0.1, 0.5, 0.8], "value": [280, fill, 282]}, 1, average=True)
    assert sorted(thinned.value) == sorted([fill, 281])


def test_an_entry_of_the_spacing_merges_levels_or_times_under_any_name():
    table = declared({"x": 0.5, "DEPH": [0.01, 0.02, 0.3], "JULD": DAYS[[0, 1, 1]], "value": [1.0, 3, 9]}, DEPH="km")
    spacing = {"horizontal": 1, "depth": "100 m", "time": "1000 days"}
    assert md.thin(table, spacing, average=True).value.tolist() == [2, 9]
    assert len(md.thin(table.drop(columns="DEPH").set_index("JULD").rename_axis(None), 1)) == 2
    assert md.thin({"x": [0.2, 0.6], "depth": [10.0, 500]}, 1, average=True, value="depth").depth.tolist() == [255]


def test_angles_are_averaged_round_the_circle():
    columns = {"x": 0.5, "azimuth": [359.0, 1], "wind_dir": [350.0, 30], "heading": [3.0, -3], "tilt": [1.0, 3]}
    mean = md.thin(declared(columns | {"value": [340.0, 0]}, value="degrees", heading="rad"), 1, average=True).iloc[0]
    assert mean[["azimuth", "wind_dir", "tilt", "value"]].tolist() == pytest.approx([0, 10, 2, 350])
    assert abs(mean.heading) == pytest.approx(np.pi)

    long = {"x": 0.5, "value": [350.0, 20, 350, 20], "variable": list("ddtt"), "units": ["degree"] * 2 + ["K"] * 2}
    assert md.thin(long, 1, average=True).value.tolist() == pytest.approx([5, 185])


@pytest.mark.parametrize(
    ("north", "east", "unit", "scale"),
    [("lat", "lng", None, 1), ("site_lat", "site_lon", None, 1), ("lat", "lon", "radians", np.pi / 180)],
)
@pytest.mark.parametrize("spacing", ["300 km", {"lat": 3, "lon": "3 deg"}])
def test_positions_are_read_as_a_method_reads_them(north, east, unit, scale, spacing):
    rng = np.random.default_rng(0)
    plain = pd.DataFrame({"lat": rng.uniform(40, 50, 200), "lon": rng.uniform(170, 190, 200), "value": rng.random(200)})
    spelt = declared({north: plain.lat * scale, east: plain.lon * scale, "value": plain.value})
    spelt.attrs["units"] = dict.fromkeys((north, east), unit) if unit else {}
    ours, expected = (md.thin(each, spacing, average=True) for each in (spelt, plain))
    np.testing.assert_allclose(ours / [scale, scale, 1, 1], expected)
    assert len(expected) < 50
