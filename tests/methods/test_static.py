import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md

from .test_inflation import FILTERS, model

REACH = {"radius": "300 km"}


@pytest.mark.parametrize("method", FILTERS)
@pytest.mark.parametrize("weight", [None, 0.3])
def test_enoi_is_the_filters_mean_on_the_same_covariance(method, weight):
    static, table = model()
    state = model(1)[0].isel(member=0).astype(float)
    ensemble = state + (static.astype(float) - static.astype(float).mean("member")) * (weight or 1) ** 0.5
    result = method(state, table, static=static.chunk(lat=5), static_weight=weight, **REACH)
    xr.testing.assert_allclose(result, method(ensemble, table, **REACH).mean("member"), rtol=0, atol=1e-10)
    assert abs(result.u - state.u).max() > 0.1


@pytest.mark.parametrize("method", FILTERS)
def test_a_weight_of_zero_is_the_plain_filter(method):
    ds, table = model()
    xr.testing.assert_equal(method(ds, table, static=model(1)[0], static_weight=0, **REACH), method(ds, table, **REACH))


@pytest.mark.parametrize("method", FILTERS)
def test_the_hybrids_mean_is_kalmans_on_the_weighted_covariance(method):
    rng = np.random.default_rng(0)
    own, static = (xr.Dataset({"t": (("member", "x"), rng.normal(size=(size, 5)))}) for size in (4, 11))
    table = {"x": [1, 3], "value": [2.0, -1.0], "error": 0.5}
    result = method(own, table, static=static, static_weight=0.3, radius=99, taper="box")
    b, mean = 0.7 * np.cov(own.t.T) + 0.3 * np.cov(static.t.T), own.t.values.mean(axis=0)
    step = b[:, [1, 3]] @ np.linalg.solve(b[np.ix_([1, 3], [1, 3])] + 0.25 * np.eye(2), [2, -1] - mean[[1, 3]])
    assert result.sizes == own.sizes
    np.testing.assert_allclose(result.t.mean("member"), mean + step, atol=1e-12)


def test_the_hybrid_is_the_same_for_any_blocks():
    (ds, table), static = model(), model(1)[0]
    whole = md.letkf(ds, table, static=static, **REACH)
    parts = md.letkf(ds.chunk(lat=3), table, static=static.chunk(member=2, lon=5), blocks={"lat": 4}, **REACH)
    assert whole.t.dtype == "f4"
    xr.testing.assert_identical(parts.compute(), whole.compute())


def test_another_grid_or_a_bad_weight_is_refused():
    ds, table = model()
    with pytest.raises(ValueError, match="lat"):
        md.letkf(ds, table, static=ds.assign_coords(lat=ds.lat + 1), **REACH)
    with pytest.raises(ValueError, match="static_weight"):
        md.letkf(ds, table, static=ds, static_weight=2, **REACH)
