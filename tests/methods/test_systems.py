from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

from .test_inflation import FILTERS, model

REACH = {"radius": "300 km"}


@pytest.mark.parametrize("method", FILTERS)
def test_monitored_rows_are_scored_and_never_assimilated(method):
    ds, table = model()
    marked = table.assign(monitored=table.index % 2 == 1)
    result = method(ds, marked, **REACH)
    xr.testing.assert_equal(result, method(ds, table[::2], **REACH))
    rows = md.diagnose(ds, result, marked, **REACH).observations
    assert list(rows.rejected[1::2].unique()) == ["monitored"] and rows[["prior", "posterior"]].notna().all(axis=None)


@pytest.mark.parametrize("method", FILTERS)
def test_a_system_updates_only_its_variables(method):
    ds, table = model()
    table.loc[::2, "variable"] = "u"
    result = method(ds, table, update={"u": ["u"]}, **REACH)
    xr.testing.assert_equal(result.t, method(ds, table[1::2], **REACH).t)
    xr.testing.assert_equal(result.u, method(ds, table, **REACH).u)


def test_a_key_that_may_be_misspelt_is_refused():
    ds, table = model()
    keywords = {"operator": {"radiance": lambda state: state.t}, **REACH}
    table = table.assign(variable="radiance")
    with pytest.raises(ValueError, match="'radianse', which no row has.*'radiance'"):
        md.letkf(ds, table, update={"radianse": "t"}, **keywords)
    absent = md.letkf(ds, table, update={"radiance": "t", "buoys": "u"}, **keywords)
    xr.testing.assert_equal(absent, md.letkf(ds, table, update="t", **keywords))


@pytest.mark.parametrize("method", FILTERS)
def test_the_column_system_names_the_rows_that_a_key_means(method):
    ds, table = model()
    table["system"] = np.where(table.index % 2, "Ships", None)
    result = method(ds, table, update={"ships": "t"}, **REACH)
    xr.testing.assert_equal(result.t, method(ds, table, **REACH).t)
    xr.testing.assert_equal(result.u, method(ds, table[::2], **REACH).u)


def test_statistics_group_by_any_column():
    ds, table = model()
    table = table.assign(system=np.where(table.index % 3, "ships", None), flag=table.index % 2)
    found = md.diagnose(ds, ds, table, **REACH)
    statistics = md.statistics([found, found])
    used = found.observations.query("rejected == ''")
    assert statistics.table("system")["count"].to_dict() == (2 * used.system.fillna("t").value_counts()).to_dict()
    np.testing.assert_allclose(statistics.table("flag").prior_bias, -used.groupby("flag").innovation.mean())
    with pytest.raises(ValueError, match="columns that the observations have"):
        statistics.table("platform")


@pytest.mark.parametrize("method", FILTERS)
def test_surface_rows_soundings_and_given_priors_in_one_table(method):
    rng = np.random.default_rng(0)
    ds = xr.Dataset(
        {
            "t": (("member", "pressure", "lat", "lon"), rng.normal(260, 2, (9, 3, 8, 8)), {"units": "K"}),
            "t2m": (("member", "lat", "lon"), rng.normal(280, 2, (9, 8, 8)), {"units": "K"}),
        },
        {"pressure": ("pressure", [1000.0, 700, 400], {"units": "hPa"}), "lat": np.arange(8.0), "lon": np.arange(8.0)},
    )
    table = pd.DataFrame(
        {"lat": [3, 4, 5], "lon": [3, 4, 2], "pressure": [700, np.nan, 400], "variable": ["t", "t2m", "radiance"]}
    ).assign(value=[262, 9, 3], units=["K", "degC", None], error=[1, 0.5, 2], radius=[300, 200, 250])
    given = np.full((3, 9), np.nan)
    given[2] = rng.normal(size=9)
    radius = {"horizontal": "300 km", "pressure": "500 hPa"}
    result = method(ds, table.assign(hx=list(given)), prior="hx", radius=radius)
    given[:2] = ds.t[:, 1, 3, 3], ds.t2m[:, 4, 4]
    plain = table.drop(columns=["units", "variable"]).assign(value=[262, 282.15, 3], pressure=[700, 1000, 400])
    expected = method(ds, plain.assign(hx=list(given)), prior="hx", radius=radius)
    xr.testing.assert_allclose(result, expected, rtol=1e-12)


def test_statistics_match_sums_by_hand_and_find_the_true_error(tmp_path):
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(2, 1500))
    ds = xr.Dataset({"t": (("member", "k", "x"), rng.normal(size=(60, 2, 1500)))})
    k, x = np.indices(truth.shape).reshape(2, -1)
    sets = [
        pd.DataFrame(
            {"k": k, "x": x, "value": truth.ravel() + rng.normal(0, 0.5, 3000), "error": 0.5, "variable": "t"}
        ).assign(monitored=x < 100)
        for _ in range(2)
    ]
    analyse = partial(md.letkf, radius={"k": 0.5, "x": 0.5})
    analyses = list(md.cycle(ds, sets, analyse, lambda _: ds, diagnostics=tmp_path))
    statistics = md.statistics(tmp_path, levels={"k": [0, 1]})
    row = statistics.table().loc[(1, "t", 1.0, "used")]
    misfit = (analyses[1].t.mean("member")[1] - sets[1].value.values[1500:])[100:]
    assert row["count"] == 1400 and statistics.table("reason").loc["monitored", "count"] == 400
    np.testing.assert_allclose(row[["posterior_bias", "posterior_rmse"]], [misfit.mean(), (misfit**2).mean() ** 0.5])
    np.testing.assert_allclose(row.prior_spread**2, ds.t[:, 1, 100:].var("member", ddof=1).mean() + 0.25)
    np.testing.assert_allclose(statistics.table("variable").desroziers_error, 0.5, rtol=0.05)
    assert len(statistics.plot().axes) == 3
