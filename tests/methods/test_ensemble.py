"""What the two filters share."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, both, brute, case


@both
@pytest.mark.parametrize(
    ("members", "count", "levels"),
    [(2, 9, 1), (3, 40, 9), (7, 1, 3), (8, 600, 2), (21, 30, 50), (41, 150, 5), (130, 20, 1)],
)
def test_any_size_equals_brute_force_and_blocks_change_no_bit(method, members, count, levels):
    ds, table = case(members, count, levels)
    priors = oracle.linear(ds.t.values, AXES, table)
    result = method(ds, table, radius=4).compute()
    for name in ds:
        np.testing.assert_allclose(result[name], brute(method, ds[name].values, table, priors, 4), atol=1e-10)
    other = method(ds.transpose("member", ...).chunk(x=4), table, radius=4, blocks={"y": 2, "x": 3}).compute()
    xr.testing.assert_identical(other.transpose(..., "member"), result)


@both
def test_without_localisation_it_is_the_kalman_filter(method):
    ds, table = case(members=10, count=14)
    result = method(ds, table, radius=1000, taper="box", inflation=1.2).t.values.reshape(99, 10)
    h = oracle.linear(np.eye(99).reshape(9, 11, 99), AXES, table)
    members = ds.t.values.reshape(99, 10)
    p, mean = 1.2 * np.cov(members), members.mean(1)
    gain = p @ h.T @ np.linalg.inv(h @ p @ h.T + np.diag(table.error**2))
    np.testing.assert_allclose(result.mean(1), mean + gain @ (table.value - h @ mean), atol=1e-10)
    np.testing.assert_allclose(np.cov(result), p - gain @ h @ p, atol=1e-10)


@both
def test_float32_is_computed_in_float64(method):
    ds, table = case()
    single = (ds + 280).astype(np.float32)
    table["value"] += 280
    expected = method(single.astype(float), table, radius=4).astype(np.float32)
    assert method(single, table, radius=4).t.compute().dtype == np.float32
    xr.testing.assert_identical(method(single, table, radius=4), expected)


@both
@pytest.mark.parametrize("levels", [2, 30])
def test_nan_stays_where_it_is(method, levels):
    ds, table = case(levels=levels)
    ds.t[2:5, 2:5] = ds.t[7, 7, 1] = ds.u[0, 0, 1, 3] = np.nan
    result = method(ds, table, radius=4, inflation=1.1, rtps=0.5).compute()
    xr.testing.assert_identical(result.isnull(), ds.isnull())
    np.testing.assert_array_equal(result.t[7, 7], ds.t[7, 7])
    assert (result.u[0, 0, 0] != ds.u[0, 0, 0]).all()


@both
def test_a_far_observation_and_zero_weights_change_nothing(method):
    ds, table = case(count=6)
    table[["y", "x"]] = table[["y", "x"]] / 8
    table.loc[5, ["y", "x"]] = 8, 10
    near, with_far = (method(ds, rows, radius=3).compute() for rows in (table[:5], table))
    xr.testing.assert_identical(near.isel(x=slice(8)), with_far.isel(x=slice(8)))
    xr.testing.assert_identical(method(ds, table, radius=3, taper=lambda t, s: 0 * t.distance).compute(), ds)
    xr.testing.assert_identical(method(ds, table[:0], radius=3, inflation=2).compute(), ds)


@both
def test_relaxation_and_bounds(method):
    ds, table = case()
    run = lambda **keywords: method(ds, table, radius=4, **keywords).t.compute()
    plain, spread = run(), lambda t: t - t.mean("member")
    xr.testing.assert_allclose(run(rtpp=0.3), plain.mean("member") + 0.7 * spread(plain) + 0.3 * spread(ds.t))
    xr.testing.assert_allclose(run(rtps=0.3).std("member"), 0.7 * plain.std("member") + 0.3 * ds.t.std("member"))
    xr.testing.assert_allclose(run(rtps=0.3).mean("member"), plain.mean("member"))
    xr.testing.assert_identical(run(bounds={"t": (0, None)}), plain.clip(0))


@both
@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"error": 0}, "error=0 must be a positive"),
        ({"error": "value"}, "must be positive"),
        ({"error": "sigma"}, "no column 'sigma'"),
        ({"value": "temp"}, "no column 'temp'"),
        ({"variable": "q"}, "variable= is 'q'"),
        ({"variable": "u"}, "has the dimension 'level'"),
        ({"member": "ens"}, "member='ens' is no dimension"),
        ({"taper": "gauss"}, "taper='gauss'"),
        ({"inflation": -1}, "inflation=-1"),
        ({"rtpp": 2}, "rtpp=2"),
        ({"outlier": 0}, "outlier=0"),
        ({"update": ["q"]}, r"update=\['q'\]"),
        ({"bounds": {"t": (1, 0)}}, "lowest and highest"),
        ({"max_observations": 0}, "max_observations=0"),
        ({"prior": "hx"}, "no column 'hx'"),
        ({"radious": 3}, "unexpected keyword 'radious'"),
    ],
)
def test_mistakes(method, keywords, message):
    with pytest.raises((ValueError, TypeError), match=message):
        method(*case(), radius=4, **keywords)


def read_members(folder, pattern):
    return xr.Dataset({"t": (("member", "y", "x"), [np.loadtxt(path) for path in sorted(folder.glob(pattern))])})


def read_reports(path):
    grid = np.loadtxt(path).T
    x, y = np.nonzero(grid > -999)
    return {"x": x, "y": y, "value": grid[x, y], "error": 0.5}


def inflated(ds):
    return (ds - ds.mean("member")) * 1.25**0.5 + ds.mean("member")


@pytest.mark.parametrize(
    ("name", "analyse"),
    [
        ("ftype7s0", partial(md.letkf, radius=5, inflation=1.25)),
        ("ftype4s0", partial(md.letkf, radius=1e4, inflation=1.25)),
        ("ftype13s0", lambda ds, table, taper: md.ensrf(inflated(ds), table, radius=5, taper=taper)),
    ],
)
def test_pdaf_offline(data, name, analyse):
    folder = data / "pdaf-offline"
    result = analyse(read_members(folder, "inputs/ens_*"), read_reports(folder / "inputs/obs.txt"), taper="box")
    np.testing.assert_allclose(result.t, read_members(folder, f"expected/{name}/ens_*").t, rtol=0, atol=1e-10)


@pytest.mark.parametrize(("name", "method"), [("ftype5s0", md.letkf), ("ftype13s0", md.ensrf)])
def test_pdaf_cycled(data, name, method):
    folder = data / "pdaf-cycled-gc"
    sets = [read_reports(folder / f"inputs/obs_step{step}.txt") for step in (9, 18)]
    cycles = md.cycle(
        read_members(folder, "inputs/ens_*"), sets, partial(method, radius=5), lambda ds: inflated(ds.roll(y=9))
    )
    for step, analysis in zip((9, 18), cycles, strict=True):
        expected = read_members(folder, f"expected/{name}/ens_*_step{step:02}_ana.txt")
        np.testing.assert_allclose(analysis.t, expected.t, rtol=0, atol=1e-10)


def test_inflation_given_as_a_share_warns():
    with pytest.warns(UserWarning, match="write 1.05"):
        md.letkf(*case(), radius=4, inflation=0.05)
