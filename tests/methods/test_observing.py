import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, both, case, model

DEEP = {"horizontal": 4, "level": 2}
OI = {"length_scale": 2, "background_error": 1.5}


def test_rows_priors_and_reasons():
    ds, table = case(members=3, count=6)
    ds.t[4:6, 4:6] = np.nan
    table.loc[1:4, ["y", "x"]] = [50, 50], [4.5, 4.5], [1, 1], [np.nan, 1]
    table.loc[3, "value"] = 9
    table = table.assign(station=list("abcdef")).set_axis(range(10, 70, 10))
    with pytest.warns(UserWarning, match="no position"):
        rows = md.observe(ds, table, radius=3, outlier=3)
    assert list(rows) == [*table, "prior_1", "prior_2", "prior_3", "rejected"]
    pd.testing.assert_frame_equal(rows[list(table)], table, check_dtype=False)
    assert list(rows.rejected) == ["", "out of reach", "no prior", "outlier", "no position", ""]
    np.testing.assert_allclose(rows.filter(like="prior"), oracle.linear(ds.t.values, AXES, table))


@both
@pytest.mark.parametrize("keywords", [{}, {"outlier": 1.2, "inflation": 1.3}, {"sample": "nearest"}])
def test_a_filter_given_the_table_has_the_same_bits(method, keywords):
    ds, table = model()
    rows = md.observe(ds, table, radius=DEEP, **keywords)
    assert set(rows.rejected) >= {"", "no prior"}
    expected = method(ds, table, radius=DEEP, **keywords).compute()
    xr.testing.assert_identical(method(ds, rows, radius=DEEP, prior="prior", **keywords), expected)
    keywords = {name: value for name, value in keywords.items() if name != "outlier"}
    xr.testing.assert_identical(method(ds, rows, radius=DEEP, prior="prior", **keywords), expected)


@pytest.mark.parametrize(
    ("method", "keywords"),
    [(md.optimal_interpolation, OI | {"outlier": 1}), (md.cressman, {}), (md.barnes, {"length_scale": [3, 1]})],
)
def test_so_do_the_other_methods(method, keywords):
    ds, table = case()
    ds = ds[["t"]].isel(member=0)
    rows = md.observe(ds, table, radius=4, **keywords)
    np.testing.assert_allclose(rows.prior, oracle.linear(ds.t.values, AXES, table))
    expected = method(ds, table, radius=4, **keywords)
    xr.testing.assert_identical(method(ds, rows, radius=4, prior="prior", **keywords), expected)


def in_attributes(table):
    table.attrs["units"] = {"value": "degC"}
    return table, {}


def in_a_column(table):
    return table.assign(units="degC"), {}


def under_other_names(table):
    table = table.rename(columns={"value": "TEMP", "error": "TEMP_error"})
    table.attrs["units"] = {"TEMP": "degC"}
    return table, {"value": "TEMP"}


def under_other_names_in_a_column(table):
    table = table.rename(columns={"value": "TEMP", "error": "sigma"}).assign(units="degC")
    return table, {"value": "TEMP", "error": "sigma"}


@pytest.mark.parametrize("declare", [in_attributes, in_a_column, under_other_names, under_other_names_in_a_column])
def test_values_are_converted_once(declare):
    ds, celsius = case()
    ds["t"] = (ds.t + 273.15).assign_attrs(units="K")
    table, keywords = declare(celsius.copy())
    rows, expected = md.observe(ds, table, radius=4, **keywords), md.letkf(ds, table, radius=4, **keywords)
    np.testing.assert_allclose(rows[["value", "error"]], celsius[["value", "error"]] + [273.15, 0])
    xr.testing.assert_identical(md.letkf(ds, rows, radius=4, prior="prior"), expected)
    xr.testing.assert_identical(md.letkf(ds, rows, radius=4, prior="prior", **keywords), expected)
    xr.testing.assert_identical(md.letkf(ds, rows, radius=4), expected)
    pd.testing.assert_frame_equal(md.observe(ds, rows, radius=4), rows)


def test_an_error_in_the_old_unit_is_refused():
    ds, table = case()
    ds["t"] = (100 * ds.t).assign_attrs(units="Pa")
    rows = md.observe(ds, table.drop(columns="error").assign(units="hPa"), radius=4, error=1)
    with pytest.raises(ValueError, match="error=1 would replace the errors .* such as 100"):
        md.letkf(ds, rows, radius=4, error=1, prior="prior")


def test_an_operator_across_staggered_grids():
    ds, table = model()
    table, speed = table.drop(columns="variable").assign(value=14.0), lambda state: np.hypot(state.u, state.v)
    rows = md.observe(ds, table, radius=DEEP, operator=speed)
    u, v = (
        ds[name].astype(float).interp({dim: ("row", table[dim.removesuffix("_stag")]) for dim in ds[name].dims[1:]})
        for name in "uv"
    )
    np.testing.assert_allclose(rows.filter(like="prior"), np.hypot(u, v).transpose("row", ...))
    expected = md.letkf(ds, table, radius=DEEP, operator=speed)
    xr.testing.assert_identical(md.letkf(ds, rows, radius=DEEP, prior="prior"), expected)


def test_no_rows():
    ds, table = case(members=2)
    rows = md.observe(ds, table[:0], radius=3)
    assert (len(rows), list(rows)) == (0, [*table, "prior_1", "prior_2", "rejected"])
    xr.testing.assert_identical(md.letkf(ds, rows, radius=3, prior="prior").compute(), ds)
    assert md.diagnose(ds, ds, table[:0], radius=3).count.sum() == 0
