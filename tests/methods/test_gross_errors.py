"""A value that cannot be weather is dropped, a system of them is refused, and extreme weather is analysed."""

from functools import partial

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

OI = partial(md.optimal_interpolation, length_scale=3, background_error=1)
METHODS = [md.letkf, md.ensrf, OI, md.cressman, partial(md.barnes, length_scale=[3, 2])]


def ring(mean=280.0, spread=1.0, **attrs):
    values = mean + spread * np.random.default_rng(0).normal(size=(10, 60))
    return xr.Dataset({"t": (("member", "x"), values, attrs)}, {"x": np.arange(60.0)})


def stations(value=280.0):
    return pd.DataFrame({"x": np.arange(0, 60, 3.0), "value": value + np.linspace(-0.5, 0.5, 20), "error": 1.0})


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("fill", [-999.0, -9999.9, 1e20, 9.96921e36])
def test_a_fill_value_is_dropped_and_counted(method, fill):
    table = stations()
    table.loc[5, "value"] = fill
    with md.monitor(progress=False) as report:
        result = method(ring(), table, radius=6, blocks={"x": 7}).compute()
    assert (report.used, report.dropped) == (19, {"gross error": 1})
    xr.testing.assert_identical(result, method(ring(), table.drop(5), radius=6).compute())


def test_a_code_is_known_before_its_unit_is_converted_and_on_a_bare_grid():
    table = stations(7.0).assign(units="degC")
    table.loc[5, "value"] = -999
    for ds in (ring(units="K"), ring().drop_vars("t")):
        xr.testing.assert_identical(md.cressman(ds, table, radius=6), md.cressman(ds, table.drop(5), radius=6))


def test_a_weighted_mean_refuses_what_may_be_a_code_and_keeps_what_is_among_its_like():
    grid = ring().drop_vars("t")
    with pytest.raises(ValueError, match="9999 in row 5.*may be a code"):
        md.cressman(grid, stations(12.0).replace({stations(12.0).value[5]: 9999}), radius=1)
    depths = pd.DataFrame({"x": [0.0, 5, 10], "value": [-999.0, -700, -20]})
    assert md.cressman(grid, depths, radius=1).value[0] == -999


def test_the_limit_is_fifty_deviations_and_infinity_keeps_all():
    ds = ring(0).isel(member=0) * 0
    table = {"x": [5, 15, 25, 35, 45], "value": [0, 0, 0, 249.9, 250.1], "error": 3}
    keywords = {"radius": 3, "length_scale": 1, "background_error": 4}
    assert md.observe(ds, table, **keywords).rejected.tolist() == ["", "", "", "", "gross error"]
    assert md.optimal_interpolation(ds, table, outlier=np.inf, **keywords).t[45] == pytest.approx(250.1 * 16 / 25)


@pytest.mark.filterwarnings("ignore:dropped")
@pytest.mark.parametrize("method", [md.letkf, md.ensrf, OI])
@pytest.mark.parametrize("form", ["whole", "blocks", "chunks", "lazy table"])
def test_over_half_of_a_system_is_refused_however_the_work_is_cut(method, form):
    def analysis(gross):
        table = stations().assign(system=["ships"] * 10 + ["buoys"] * 10).sample(frac=1, random_state=0)
        table.loc[range(gross), "value"] = 7.0
        ds = ring().chunk(x=5) if form == "chunks" else ring()
        table = dd.from_pandas(table, 3, sort=False) if form == "lazy table" else table
        return method(ds, table, radius=6, blocks=None if form == "whole" else {"x": 5})

    assert abs(analysis(gross=5).t - 280).max() < 5
    with pytest.raises(ValueError, match="6 of the 10 observations of 'ships'.*unit"):
        analysis(gross=6).compute()


def test_no_part_of_a_state_in_memory_comes_from_a_refused_table():
    analysis = md.letkf(ring(), stations(7.0), radius=6, blocks={"x": 5})
    for start in (0, 30, 55):
        with pytest.raises(ValueError, match="20 of the 20"):
            analysis.isel(x=start).compute()


@pytest.mark.slow
def test_the_refusal_needs_no_state_that_tasks_share():
    with dask.config.set(scheduler="processes", num_workers=2), pytest.raises(ValueError, match="20 of the 20"):
        md.letkf(ring().chunk(x=20), stations(7.0), radius=6).compute()


def test_rows_that_are_only_monitored_cannot_refuse_a_call():
    table = pd.concat([stations().assign(system="good"), stations(7.0).assign(system="trial", monitored=True)])
    with md.monitor(progress=False) as report:
        result = md.letkf(ring(), table, radius=6).compute()
    assert report.dropped == {"monitored": 20}
    xr.testing.assert_identical(result, md.letkf(ring(), stations(), radius=6).compute())


def test_a_hurricane_in_one_member_and_in_the_stations_is_weather():
    ds = ring(1010, 0.3, units="hPa")
    ds.t[3, 25:35] = 915
    table = stations(1010.0)
    table.loc[9:11, "value"] = [960, 925, 955]
    assert md.letkf(ds, table, radius=6).t.mean("member")[30] < 950


def test_a_filter_that_has_diverged_still_runs():
    assert abs(md.letkf(ring(spread=1e-6), stations(295.0), radius=6).t - 280).max() < 1e-4


@pytest.mark.parametrize(
    ("background", "unit", "value"),
    [
        (0.01, "mm", 2),
        (0.001, None, 80),
        (0, "K", 280),
        (0, None, 280),
        (0, "Pa", 1e5),
        (0, None, 1e19),
        (900, "K", 1100),
    ],
)
def test_a_weighted_mean_takes_values_far_from_its_first_guess(background, unit, value):
    ds = xr.Dataset({"t": ("x", np.full(60, float(background)), {"units": unit} if unit else {})})
    assert md.cressman(ds, stations().assign(value=value), radius=[6, 4]).t.values[30] == pytest.approx(value)


def test_one_row_in_another_unit_stops_a_weighted_mean():
    table = stations()
    table.loc[5, "value"] = 7.0
    with pytest.raises(ValueError, match="1 of the 20 observations lie absurdly far"):
        md.cressman(ring(units="K"), table, radius=6).compute()


@pytest.mark.parametrize("code", [-888.0, -777.7, -32768.0, np.float32(-999.9)])
def test_a_weighted_mean_drops_a_negative_code_of_any_usual_form(code):
    table = stations().astype({"value": np.asarray(code).dtype})
    grid = ring().drop_vars("t")
    clean = md.cressman(grid, table.drop(5), radius=6).compute()
    table.loc[5, "value"] = code
    assert md.cressman(grid, table, radius=6).equals(clean)


@pytest.mark.parametrize("code", [999.9, 32767.0, 65535.0, -99.9])
def test_a_weighted_mean_refuses_what_may_be_a_code_only_far_from_the_other_values(code):
    grid = ring().drop_vars("t")
    table = stations()
    table.loc[5, "value"] = code
    with pytest.raises(ValueError, match="may be a code"):
        md.cressman(grid, table, radius=6)

    table = stations(code + 3)
    table.loc[5, "value"] = code
    assert md.cressman(grid, table, radius=1).value[15] == pytest.approx(code)


def test_a_member_that_alone_lacks_half_the_grid_is_refused():
    ds = ring()
    ds.t[3, 30:] = np.nan
    with pytest.raises(ValueError, match="member=3 has no finite value"):
        md.letkf(ds, stations(), radius=6).compute()


def test_a_static_member_with_a_fill_value_is_refused():
    static = ring()
    static.t[4, 10:20] = -999
    with pytest.raises(ValueError, match=r"static.drop_isel\(member=4\)"):
        md.letkf(ring(), stations(), radius=6, static=static).compute()


@pytest.mark.parametrize("method", [md.letkf, OI, md.cressman])
@pytest.mark.parametrize("fill", [-999.0, 1e20])
def test_land_stored_as_an_undeclared_fill_value_is_neither_sampled_nor_changed(method, fill):
    sea = ring(units="K").where(lambda ds: ds.x <= 30)
    filled = sea.fillna(fill)
    inland = stations().query("x < 22")
    assert method(filled, inland, radius=6).where(filled.x <= 30).equals(method(sea, inland, radius=6))

    at_the_coast = pd.concat([inland, inland.tail(1).assign(x=30.01)])
    with pytest.raises(ValueError, match="fill value.*mask="):
        method(filled, at_the_coast, radius=6).compute()
    if method is not md.letkf and fill == -999:  # where a filter has no spread, and 1e20 no room for an increment
        with pytest.raises(ValueError, match="fill value.*mask="):
            method(filled, inland, radius=15).compute()


@pytest.mark.parametrize(
    ("column", "times"), [("time", [0, 1, 2]), ("JULD", [25000.5, 25010.5]), ("MESS_DATUM", [2021010112, 2021030113])]
)
def test_a_series_whose_times_have_no_unit_is_not_blended(column, times):
    series = pd.concat(stations().assign(**{column: time}) for time in times)
    with pytest.raises(ValueError, match=f"{column!r} gives most places several times"):
        md.letkf(ring(), series, radius=6)
    assert len(md.thin(series, 1)) == len(series)
    assert md.letkf(ring(), series, radius=6, window="24 h").equals(
        md.letkf(ring(), series.drop(columns=column), radius=6)
    )

    once = stations().assign(**{column: np.arange(20) * 10.0})
    assert md.letkf(ring(), once, radius=6).equals(md.letkf(ring(), stations(), radius=6))
