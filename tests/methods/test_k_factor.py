"""The K-factor equals the same filter with errors that were raised beforehand."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import case, etkf, model

FILTERS = [md.letkf, md.denkf, md.ensrf, partial(md.ensemble_filter, transform=etkf)]


def moderated(table, variance, innovation, k_factor=2):
    squared = np.sqrt((variance + table.error**2) ** 2 + variance * innovation**2 / k_factor**2) - variance
    return table.assign(error=squared**0.5)


def priors_of(ds, table, **keywords):
    return md.observe(ds, table, **keywords).filter(regex=r"prior_\d").to_numpy()


def far_case():
    ds, table = case()
    return ds, table.assign(value=5 * table.value)


@pytest.mark.parametrize("method", FILTERS)
def test_the_variance_is_that_from_before_inflation(method):
    ds, table = far_case()
    priors = priors_of(ds, table, radius=3)
    by_hand = moderated(table, priors.var(1, ddof=1), table.value - priors.mean(1))
    result = method(ds, table, radius=3, inflation=2, k_factor=2).compute()
    xr.testing.assert_allclose(result, method(ds, by_hand, radius=3, inflation=2), atol=1e-12)
    xr.testing.assert_identical(method(ds, table, radius=3, inflation=2, k_factor=2, blocks={"x": 3}), result)
    xr.testing.assert_identical(method(ds, table, radius=3, k_factor=np.inf), method(ds, table, radius=3))


@pytest.mark.parametrize("method", [md.letkf, md.ensrf])
def test_also_before_adaptive_inflation_which_learns_from_the_stated_errors(method):
    ds, table = model(dtype=np.float64)
    rng = np.random.default_rng(1)
    for name in ("t", "u"):
        ds[name + "_inflation"] = ds[name].dims[1:], rng.uniform(1, 9, ds[name].shape[1:])
    table = table.assign(variable=table.variable.replace("v", "both"))
    observing = {
        "radius": {"horizontal": 4, "level": 2},
        "operator": {"both": lambda state: state.t * state.u / 10},
        "mask": {"t": ds.y + ds.x > 3, "u": None, "v": None, "ps": None},
    }
    fixed = md.AdaptiveInflation(sd=0, damping=1)
    plain = priors_of(ds, table, **observing)
    table = table[np.isfinite(plain[:, 0])]
    plain = plain[np.isfinite(plain[:, 0])]
    inflated = priors_of(ds, table, inflation=fixed, **observing)
    by_hand = moderated(table, plain.var(1, ddof=1), table.value - inflated.mean(1))

    call = partial(method, ds, inflation=md.AdaptiveInflation(damping=1), **observing)
    result = call(table, k_factor=2).compute()
    xr.testing.assert_allclose(result[["t", "u", "ps"]], call(by_hand)[["t", "u", "ps"]], atol=1e-11)
    xr.testing.assert_identical(call(table, k_factor=2, blocks={"x": 9}), result)
    if method is md.letkf:  # the EnSRF's correlations change as it goes
        xr.testing.assert_identical(result.t_inflation, call(table).t_inflation)


@pytest.mark.parametrize("has_grid", [True, False])
def test_a_parameter_too_counts_as_it_was_before_adaptive_inflation(has_grid):
    ds, table = far_case()
    ds = ds[["t"]].assign(bias=ds.u[0, 0, 0], bias_inflation=3.0, t_inflation=2.0)
    keywords = {"radius": 3, "update": ["t", "bias"], "operator": lambda state: state.t + state.bias}
    if not has_grid:
        ds = ds[["bias", "bias_inflation"]]
        table = table[["value", "error"]]
        keywords = {"radius": np.inf, "update": "bias", "variable": "bias"}
    priors = priors_of(ds, table, **keywords)
    by_hand = moderated(table, priors.var(1, ddof=1), table.value - priors.mean(1))
    call = partial(md.denkf, ds, inflation=md.AdaptiveInflation(sd=0), **keywords)
    xr.testing.assert_allclose(call(table, k_factor=2), call(by_hand), atol=1e-12)


def test_a_static_ensemble_has_its_share_of_the_variance():
    ds, table = far_case()
    static = 3 * case(members=9, seed=1)[0]
    own, others = (priors_of(each, table, radius=3) for each in (ds, static))
    by_hand = moderated(table, 0.75 * own.var(1, ddof=1) + 0.25 * others.var(1, ddof=1), table.value - own.mean(1))
    call = partial(md.denkf, ds, radius=3, static=static, static_weight=0.25)
    xr.testing.assert_allclose(call(table, k_factor=2), call(by_hand), atol=1e-12)


@pytest.mark.parametrize("error", [1e-9, 1, 1e200])
@pytest.mark.parametrize("value", [1e-7, 3, 1e8])
def test_one_row_moves_its_prior_by_at_most_k_spreads(error, value):
    ds = xr.Dataset({"t": (("member", "x"), [[-1.0, 5], [0, 5], [1, 5]])})
    table = {"x": [0, 1], "value": [value, value]}
    result = md.letkf(ds, table, radius=0.5, error=error, k_factor=2, outlier=np.inf).t.values
    np.testing.assert_allclose(result[:, 0].mean(), value / np.hypot(1 + min(error, 1e99) ** 2, value / 2), atol=1e-9)
    assert (result[:, 1] == 5).all()


def test_the_checks_and_the_reports_have_the_stated_errors():
    rng = np.random.default_rng(0)
    ds = xr.Dataset({"t": (("member", "x"), 5 * rng.normal(size=(30, 1)) + 0.1 * rng.normal(size=(30, 40)))})
    table = pd.DataFrame({"x": np.arange(0.0, 40, 2), "value": 6.0, "error": 0.5})
    table.loc[[3, 12], "value"] = 2, 22
    keywords = {"radius": 12, "outlier": 3, "buddy": 4}
    seen = md.observe(ds, table, k_factor=0.5, **keywords)
    pd.testing.assert_frame_equal(seen, md.observe(ds, table, **keywords))
    assert seen.rejected[seen.rejected != ""].to_dict() == {3: "buddy", 12: "outlier"}

    kept = table.drop([3, 12])
    expected = md.denkf(ds, kept, radius=12, k_factor=0.5)
    xr.testing.assert_identical(md.denkf(ds, table, k_factor=0.5, **keywords), expected)
    checked = md.cross_validate(md.denkf, ds, table, k_factor=0.5, **keywords)
    assert (checked.error == 0.5).all()
    np.testing.assert_allclose(checked.estimate[0], md.denkf(ds, kept[1:], radius=12, k_factor=0.5).t[:, 0].mean())


@pytest.mark.parametrize("value", [0, -2, np.nan, "2", True])
def test_it_must_be_a_positive_number(value):
    with pytest.raises((ValueError, TypeError), match="k_factor="):
        md.letkf(*case(), radius=3, k_factor=value)
