import numba
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, both, brute, case


@both
@pytest.mark.parametrize("speed", [lambda f: f, numba.njit, md.batched])
def test_several_variables_an_operator_and_given_priors(method, speed):
    ds, table = case()
    ds["u"] = ds.u.isel(level=0)
    table["variable"] = np.resize(["t", "u", "speed"], len(table))
    t, u = (oracle.linear(ds[name].values, AXES, table) for name in "tu")
    priors = np.select([table.variable.to_numpy()[:, None] == name for name in ("t", "u")], [t, u], np.hypot(t, u))
    expected = brute(method, ds.u.values, table, priors, 4)
    operator = {"speed": speed(lambda state, obs: np.hypot(state.t, state.u))}
    np.testing.assert_allclose(method(ds, table, radius=4, operator=operator).u, expected, atol=1e-10)
    given = table.assign(**{f"prior_{number + 1}": column for number, column in enumerate(priors.T)})
    np.testing.assert_allclose(method(ds, given, radius=4, prior="prior").u, expected, atol=1e-10)
    np.testing.assert_allclose(method(ds, table.assign(hx=list(priors)), radius=4, prior="hx").u, expected, atol=1e-10)


@both
def test_one_operator_for_all_rows_sees_their_columns(method):
    ds, table = case()
    table["gain"] = np.linspace(1, 2, len(table))
    priors = oracle.linear(ds.u.values, AXES, table).sum(1) * table.gain.values[:, None]
    result = method(ds, table, radius=4, operator=lambda state, obs: obs.gain * state.u.sum(0), update="t")
    np.testing.assert_allclose(result.t, brute(method, ds.t.values, table, priors, 4), atol=1e-10)
    xr.testing.assert_identical(result.u, ds.u)


@both
def test_outliers_and_unusable_rows_are_counted(method):
    ds, table = case()
    priors = oracle.linear(ds.t.values, AXES, table)
    limit = 3 * np.sqrt(table.error**2 + priors.var(1, ddof=1))
    table["value"] = priors.mean(1) + limit * np.where(table.index < 2, 1.01, 0.99)
    table.loc[2, "value"] = table.loc[3, "error"] = table.loc[4, "x"] = np.nan
    table.loc[5, "x"] = -1
    with pytest.warns(UserWarning, match="dropped 3") as caught, md.monitor(progress=False) as report:
        result = method(ds, table, radius=4, outlier=3).compute()
    assert len(caught) == 1
    assert report.dropped == {"outlier": 2, "no value": 1, "no error": 1, "no position": 1, "no prior": 1}
    assert report.used == len(table) - 6
    xr.testing.assert_identical(result, method(ds, table[6:], radius=4).compute())


@pytest.mark.parametrize("outlier", [None, 3])
def test_an_undeclared_unit_is_refused(outlier):
    ds, table = case()
    keywords = {"radius": 4, "outlier": outlier}
    with pytest.raises(ValueError, match="another unit"):
        md.letkf(ds + 273.15, table, **keywords).compute()
    with pytest.raises(ValueError, match="another unit"):
        background = ds.mean("member") + 273.15
        md.optimal_interpolation(background, table, variable="t", length_scale=2, background_error=1, **keywords).load()
