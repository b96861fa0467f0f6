"""Sampling-error correction, against DART's table, random samples, and a filter that takes one row at a time."""

from functools import cache

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.methods.filtering import sampling_error
from tests import oracle
from tests.methods.cases import AXES, case, model

by_bin = cache(sampling_error.by_bin)


def factor(r, size):
    """As DART looks it up."""
    mean, alpha = by_bin(size)
    knots = np.r_[-1, -0.995 + 0.01 * np.arange(200), 1]
    expected = np.interp(r, knots, np.r_[-1, -mean[::-1], mean, 1])
    share = expected / np.where(abs(r) > 0.001, r, np.inf)
    return np.clip(share, 0, 1) * np.interp(r, knots, np.r_[1, alpha[::-1], alpha, 1])


def serially(members, table, priors, radius, sample):
    weights = oracle.gaspari_cohn(oracle.euclidean(AXES, table) / radius)
    between = oracle.gaspari_cohn(np.hypot(*(table[dim].values - table[dim].values[:, None] for dim in AXES)) / radius)
    result = members.copy()
    priors = priors.copy()
    for row, (value, error) in enumerate(zip(table.value, table.error)):
        y = priors[row] - priors[row].mean()
        total = y.var(ddof=1) + error**2
        change = value - priors[row].mean() - y / (1 + error / total**0.5)
        for target, taper in ((result, weights[..., row, None]), (priors, between[:, row])):
            x = target - target.mean(-1, keepdims=True)
            r = x @ y / np.sqrt((x * x).sum(-1) * (y @ y))
            gain = taper * factor(r, sample) * (x @ y) / (len(y) - 1) / total
            target += gain[..., None] * change
    return result


@pytest.mark.parametrize(("size", "noise"), [(6, 1e-2), (11, 5e-3), (20, 5e-3), (40, 5e-3), (81, 5e-3), (200, 5e-3)])
def test_the_factors_are_those_of_darts_table(data, size, noise):
    with netCDF4.Dataset(data / "filters" / "sampling_error_correction_table.nc") as dart:
        row = list(dart["ens_sizes"][:]).index(size)
        theirs = dart["true_corr_mean"][row], dart["alpha"][row]
    mean, alpha = by_bin(size)
    np.testing.assert_allclose(np.r_[-mean[::-1], mean], theirs[0], atol=noise)
    np.testing.assert_allclose(np.r_[alpha[::-1], alpha], theirs[1], atol=noise)


def test_the_factors_are_those_of_random_samples():
    size = 10
    rng = np.random.default_rng(0)
    rho = rng.uniform(-1, 1, (200_000, 1))
    y, noise = rng.normal(size=(2, len(rho), size))
    x = rho * y + np.sqrt(1 - rho**2) * noise
    r = ((x - x.mean(1, keepdims=True)) * y).mean(1) / (x.std(1) * y.std(1))
    slope = np.sign(r) * rho[:, 0] * y.std(1) / x.std(1)

    mean, alpha = by_bin(size)
    bins = (abs(r) * 100).astype(int)
    counts = np.bincount(bins)
    first, second = (np.bincount(bins, slope**power) / counts for power in (1, 2))
    q = first**2 / ((second - first**2) * (1 + 1 / size))
    assert abs(np.bincount(bins, np.sign(r) * rho[:, 0]) / counts - mean).mean() < 0.008
    assert abs(q / (1 + q) - alpha).mean() < 0.012


@pytest.mark.parametrize("size", [4, 5, 333, 100_000])
def test_any_size_has_factors_that_rise_with_the_correlation(size):
    factors = factor(np.linspace(0.01, 1, 100), size)
    assert (np.diff(factors) > -1e-3).all()
    assert 0 < factors[0] < factors[-1] == 1
    assert size < 1e4 or factors[10] > 0.99


@pytest.mark.parametrize(("members", "levels"), [(4, 1), (9, 3), (10, 21)])
def test_it_equals_brute_force_for_any_blocks(members, levels):
    ds, table = case(members, count=40, levels=levels)
    ds["u"] = ds.u + ds.t
    result = md.ensrf(ds, table, radius=4, sampling_correction=True).compute()
    expected = serially(ds.u.values, table, oracle.linear(ds.t.values, AXES, table), radius=4, sample=members)
    np.testing.assert_allclose(result.u, expected, atol=1e-11)
    blocked = md.ensrf(ds, table, radius=4, sampling_correction=True, blocks={"y": 4, "x": 3})
    xr.testing.assert_identical(blocked, result)


def test_land_no_spread_and_tiny_units_are_safe():
    ds, table = model()
    ds["flat"] = xr.full_like(ds.t, 3.3)
    ds["gas"] = ds.t * np.float32(2.0**-90)
    table.loc[:9, ["variable", "value"]] = "flat", 3
    keywords = {"radius": {"horizontal": 4, "level": 2}, "sampling_correction": True, "rtps": 0.3}
    result = md.ensrf(ds, table, **keywords).compute()
    assert result.t.isnull().equals(ds.t.isnull())
    assert result.flat.equals(ds.flat)
    np.testing.assert_allclose(result.gas * 2.0**90, result.t, rtol=1e-6)
    xr.testing.assert_identical(md.ensrf(ds, table, blocks={"level": 2, "x": 7}, **keywords), result)


@pytest.mark.parametrize(("weight", "sample"), [(0, 6), (0.5, 17), (1, 21)])
def test_a_static_ensemble_counts_by_its_share(weight, sample):
    ds, table = case(members=6)
    static, _ = case(members=21, seed=1)
    result = md.ensrf(ds, table, radius=4, sampling_correction=True, static=static, static_weight=weight)

    def joined(name):
        own, others = (each[name].values - each[name].values.mean(-1, keepdims=True) for each in (ds, static))
        parts = own * np.sqrt((1 - weight) * 26 / 5), others * np.sqrt(weight * 26 / 20)
        return ds[name].values.mean(-1, keepdims=True) + np.concatenate(parts, axis=-1)

    expected = serially(joined("u"), table, oracle.linear(joined("t"), AXES, table), radius=4, sample=sample)
    np.testing.assert_allclose(result.u.mean("member"), expected.mean(-1), atol=1e-11)


def test_adaptive_inflation_follows_the_corrected_members_but_judges_by_the_plain_correlation():
    ds = xr.Dataset({"t": (("member", "x"), np.random.default_rng(0).normal(size=(6, 3)))})
    table = pd.DataFrame({"x": [0, 2], "value": 3.0, "error": 0.5})  # neither row reaches the other

    def learnt(rows, is_corrected):
        keywords = {"radius": 1.9, "taper": "box", "inflation": md.AdaptiveInflation()}
        return md.ensrf(ds, rows, sampling_correction=is_corrected, **keywords).t_inflation.values[1]

    assert learnt(table[:1], True) == learnt(table[:1], False) > 1
    assert abs(learnt(table, True) - learnt(table, False)) > 1e-4


def test_a_parameter_and_a_global_analysis_are_corrected_entry_by_entry():
    ds, table = case(members=8)
    ds["drag"] = ("kind", "member"), ds.u.values[3, 4]
    result = md.ensrf(ds, table, radius=np.inf, update=["t", "u", "drag"], sampling_correction=True).compute()
    expected = serially(ds.u.values, table, oracle.linear(ds.t.values, AXES, table), radius=np.inf, sample=8)
    np.testing.assert_allclose(result.u, expected, atol=1e-11)
    np.testing.assert_allclose(result.drag, expected[3, 4], atol=1e-11)


@pytest.mark.parametrize(
    ("members", "keywords", "message"),
    [
        (3, {}, "at least 4 members"),
        (1, {}, "at least 2"),
        (6, {"stride": 2}, "no matrix for stride=2"),
        (6, {"sampling_correction": "no"}, "True or False"),
    ],
)
def test_what_has_no_meaning_is_refused(members, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        md.ensrf(*case(members), radius=3, **{"sampling_correction": True} | keywords)
