from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from examples.lorenz96 import advance

FILTERS = [md.letkf, md.ensrf]


@pytest.mark.slow
def test_darts_twenty_cycles(data):
    dart = xr.load_dataset(data / "dart-l96/inf5.nc")
    inflation = md.AdaptiveInflation(0.6, 0.9, (0, 1e6))
    state = dart.initial.to_dataset(name="u")
    for number, (_, rows) in enumerate(pd.read_csv(data / "dart-l96/observations.csv").groupby("cycle")):
        state = state.assign(u=state.u.copy(data=advance(state.u.values))) if number else state
        state = md.ensrf(state, rows[["x", "value", "error"]], radius=0.4, periodic={"x": 1}, inflation=inflation)
        np.testing.assert_allclose(state.u, dart.analysis[number], rtol=0, atol=1e-9)
        np.testing.assert_allclose(state.u_inflation, dart.analysis_inflation_mean[number], rtol=0, atol=1e-9)
    assert number == 19


def model(seed=0):
    """Deep, float32 and staggered, with land."""
    rng = np.random.default_rng(seed)
    t = rng.normal(size=(9, 3, 14, 16)).astype("f4")
    t[..., :3, :4] = np.nan
    u = rng.normal(size=(9, 3, 14, 17)).astype("f4")
    ds = xr.Dataset(
        {"t": (("member", "k", "lat", "lon"), t), "u": (("member", "k", "lat", "lon_u"), u)},
        {
            "lat": np.arange(14.0),
            "lon": np.arange(16.0),
            "lon_u": ("lon_u", np.arange(17) - 0.5, {"units": "degrees_east"}),
        },
    )
    rows = {"lat": rng.uniform(5, 8, 40), "lon": rng.uniform(5, 9, 40), "value": rng.normal(3, 1, 40), "error": 0.5}
    return ds, pd.DataFrame(rows).assign(k=rng.integers(0, 3, 40), variable="t")


@pytest.mark.parametrize("method", FILTERS)
def test_the_field_grows_where_the_spread_is_too_small_for_any_blocks(method):
    ds, table = model()
    analyse = partial(method, radius="300 km", inflation=md.AdaptiveInflation())
    whole = analyse(analyse(ds, table), table).compute()
    assert whole.t.dtype == "f4" and whole.t_inflation.dtype == "f8" and whole.u_inflation.dims == ds.u.dims[1:]
    assert (
        whole.t_inflation[:, 6, 7].min() > 1 and whole.u_inflation.max() > 1 and (whole.t_inflation[:, -1] == 1).all()
    )
    parts = analyse(analyse(ds.chunk(member=4, lat=5), table, blocks={"lat": 4}), table, blocks={"lat": 6, "lon": 5})
    xr.testing.assert_identical(parts.compute(), whole)


@pytest.mark.parametrize("method", FILTERS)
def test_a_fixed_field_is_the_plain_filter_on_an_inflated_state(method):
    ds, table = model()
    ds = ds[["t"]].astype(float)
    field = 1 + ds.lat / 10
    fixed = method(ds.assign(t_inflation=field), table, radius="300 km", inflation=md.AdaptiveInflation(0, 1))
    plain = method(ds.mean("member") + (ds - ds.mean("member")) * field**0.5, table, radius="300 km")
    np.testing.assert_allclose(fixed.t, plain.t.transpose(*ds.t.dims), atol=1e-10)
    assert (fixed.t_inflation == field).all()


def test_the_letkfs_field_follows_the_formulas():
    rng, sd = np.random.default_rng(1), 0.6
    x, values, before = rng.normal(size=(8, 1)), rng.normal(0, 3, 6), 1.4
    ds = xr.Dataset({"t": (("member", "x"), x), "t_inflation": ("x", [before])})
    result = md.letkf(ds, {"x": [0] * 6, "value": values}, error=1, radius=1, inflation=md.AdaptiveInflation(sd, 1))
    factor, p = before, x.var(ddof=1)  # The correlation and the weight are 1.
    for value in values:
        theta = (factor - 1 / 8) * p + 1
        r = 2 * theta / (p * ((value - x.mean()) ** 2 / theta - 1))
        ratios = np.roots(np.polysub(sd**2 * np.poly([2, 2, 3]), [factor**2, 0, 0]))
        roots = np.roots([1 - 1 / ratios.real.max(), r - 2 * factor, factor**2 - r * factor])
        factor = np.clip(roots[abs(roots - factor).argmin()], 1, 100)
    np.testing.assert_allclose(result.t_inflation, factor, rtol=1e-9)


def test_cycle_carries_and_stores_the_field(tmp_path):
    ds, table = model()
    analyse, drop = (
        partial(md.letkf, radius="300 km", inflation=md.AdaptiveInflation()),
        lambda state: state[["t", "u"]],
    )
    expected = analyse(analyse(ds, table), table).compute()
    list(md.cycle(ds, [table], analyse, drop, tmp_path / "s.zarr"))
    (resumed,) = md.cycle(ds, [table] * 2, analyse, drop, tmp_path / "s.zarr")
    xr.testing.assert_equal(resumed, expected)


@pytest.mark.parametrize("keywords", [{"sd": -1}, {"damping": 2}, {"bounds": (2, 1)}, {"bounds": 3}])
def test_bad_settings_are_named(keywords):
    with pytest.raises(ValueError, match=f"{next(iter(keywords))}="):
        md.AdaptiveInflation(**keywords)
