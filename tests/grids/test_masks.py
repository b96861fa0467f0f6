from functools import partial

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.conventions.cases import columns
from tests.methods.cases import case, model

pytestmark = pytest.mark.filterwarnings("ignore:dropped")


def nudge(ds, table, **keywords):
    return md.run(ds.isel(member=0), oracle.nudge_trigger, oracle.nudge_aggregate, observations=table, **keywords)


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    "method",
    [
        partial(md.letkf, rtps=0.5, bounds={"t": (-1, 1)}),
        partial(md.letkf, stride=2),
        md.ensrf,
        md.cressman,
        partial(md.optimal_interpolation, length_scale=2, background_error=1, outputs=["error"]),
        nudge,
    ],
)
def test_masked_points_are_as_if_nan_and_keep_their_values(method, lazy):
    ds, table = case()
    sea = xr.DataArray(np.random.default_rng(0).random((11, 9)) > 0.3, dims=("x", "y"))
    expected = method(ds.where(sea), table, radius=4)
    state = ds.where(sea, 7).assign(sea=sea.astype("i1"))
    result = method(state.chunk(y=4) if lazy else state, table, radius=4, mask="sea", blocks={"y": 2, "x": 3})
    xr.testing.assert_equal(result.drop_vars("sea"), expected.assign(expected[["t", "u"]].where(sea, 7)))


def test_land_stored_as_zero():
    ds = columns("z", [0], {})[["sfc"]] * 0.2 + 35
    ds.sfc[..., 3:] = 0
    table, mask = (
        {"lat": [2.0], "lon": 2.1, "value": 35.0, "error": 0.1},
        (ds.sfc[0] > 0).isel(lon=slice(None, None, -1)),
    )
    result = md.letkf(ds, table, radius="300 km", mask=mask)
    mask[:] = True
    np.testing.assert_allclose(result.sfc.mean("member")[2], [35, 35, 35, 0, 0])


def test_one_mask_serves_staggered_and_surface_variables():
    ds, table = model()
    sea, ds = ds.t.notnull().all("member") & (ds.x != 14), ds.fillna(0)
    call = partial(md.letkf, ds, table, radius={"horizontal": 30, "level": 30})
    moved = (call(mask=sea) != ds).any("member")
    np.testing.assert_array_equal(moved.t, sea)
    np.testing.assert_array_equal(moved.ps, sea.any("level"))
    np.testing.assert_array_equal(moved.u[..., 1:-1], sea.values[..., 1:] & sea.values[..., :-1])
    with pytest.raises(ValueError, match="no entry for 'u'"):
        call(mask={"t": sea, "v": None, "ps": None})
    moved = (call(mask={"t": sea, "u": None, "v": None, "ps": None}) != ds).any("member")
    assert moved.u.all() and not moved.t.all()


@pytest.mark.parametrize(
    ("mask", "message"),
    [
        ("tmask", "no variable of ds"),
        (np.ones((9, 11), bool), "must be a boolean DataArray"),
        (xr.DataArray(np.full(9, 2), dims="y"), "holds 2.*ds.KMT > 0"),
        (xr.DataArray(np.ones(8, bool), dims="y"), "8 points along 'y'"),
        (xr.DataArray(np.ones((2, 9), bool), dims=("z", "y")), "do not fit those of 't'"),
        ({"w": "t"}, "entry for 'w'"),
    ],
)
def test_mistakes(mask, message):
    with pytest.raises((ValueError, TypeError), match=message):
        md.letkf(*case(), radius=4, mask=mask)


@pytest.mark.parametrize("key", ["_FillValue", "missing_value"])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_declared_code_that_is_not_decoded_is_refused(key, is_lazy):
    wind = xr.Variable("x", np.float32([1, 1, -99.9, -99.9]), {key: -99.9, "units": "m/s"})
    ds = xr.Dataset({"gust": wind, "other": ("x", np.ones(4))})
    ds = ds.chunk() if is_lazy else ds
    row = {"x": [1.01], "value": [2.0]}
    with pytest.raises(ValueError, match=f"{key}=-99.9.*decode_cf"):
        md.cressman(ds, row, variable="gust", radius=3).compute()
    assert md.cressman(ds, row, variable="other", radius=3).other[1] == 2
    assert md.cressman(ds.isel(x=[0, 1]).compute(), row | {"x": [1]}, variable="gust", radius=3).gust[1] == 2

    ds.gust.attrs[key] = np.float32(-99.9)
    decoded = md.cressman(xr.decode_cf(ds), row, variable="gust", radius=3)
    np.testing.assert_allclose(decoded.gust, [2, 2, np.nan, np.nan])
