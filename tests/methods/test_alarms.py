"""Losses are warned of, broken members and absurd values are refused, and ordinary calls stay quiet."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import both, case

OI = partial(md.optimal_interpolation, length_scale=2, background_error=1)


def said(call):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call().compute()
    return [str(each.message) for each in caught if each.category is UserWarning]


def on_land(rows, outside=0, **columns):
    ds, table = case(count=20)
    ds.t[:2], table["y"] = np.nan, np.r_[[0.5] * rows, [5] * (20 - rows)]
    return ds, pd.concat([table.assign(**columns), table.sample(outside, replace=True, random_state=0).assign(x=12)])


@pytest.mark.parametrize("method", [md.letkf, md.ensrf, OI, md.cressman])
def test_losses_warn_once_past_a_fifth(method):
    keywords = {"radius": 4, "blocks": {"x": 3}}
    assert said(lambda: method(*on_land(4, outside=50), **keywords)) == []
    (message,) = said(lambda: method(*on_land(5, outside=50), **keywords))
    assert "dropped 5 of the 20 observations" in message and "5 no prior" in message


def test_losses_at_the_call_and_in_the_triggers_add_up():
    ds, table = on_land(3, variable="u", level=np.r_[[0] * 18, 7, 7])
    ds = ds.where(ds.t.notnull())[["u"]]
    (message,) = said(lambda: md.letkf(ds, table, radius=4))
    assert "2 outside the layers, 3 no prior" in message


def test_losing_all_of_one_variable_warns():
    ds, table = on_land(1, variable=["v"] + ["t"] * 19)
    (message,) = said(lambda: md.letkf(ds.assign(v=ds.t), table, radius=4))
    assert "None of ['v'] is left" in message


def test_what_the_user_rejects_counts_only_past_a_half():
    def rejecting(count):
        return said(lambda: md.letkf(*on_land(0, value=np.r_[[20] * count, [0] * (20 - count)]), radius=4, outlier=5))

    assert rejecting(10) == []
    assert "11 outlier" in rejecting(11)[0]


@both
@pytest.mark.parametrize("name", ["t", "u"])
@pytest.mark.parametrize("levels", [2, 12])
@pytest.mark.parametrize(
    ("where", "value"), [((...,), np.nan), ((4, 4), 9.969209968386869e36), ((0, 0), -1e20), ((0, 0), -999)]
)
def test_a_dead_or_absurd_member_is_named(method, name, levels, where, value):
    ds, table = case(levels=levels)
    ds = ds.assign_coords(member=list("abcdef"))
    ds[name].values[..., 3][where] = value
    with pytest.raises(ValueError, match=r"the member member=d has.*drop_isel\(member=3\)"):
        method(ds, table, radius=9).compute()


def test_a_member_in_another_unit_is_named():
    ds, table = case()
    ds["t"] = ds.t + 273.15 * (ds.member != 2)
    with pytest.raises(ValueError, match="member=2 has absurd"):
        md.letkf(ds, table.assign(value=273), radius=4).compute()


def test_rain_and_number_densities_are_quiet():
    ds, table = case()
    ds["t"], ds["u"] = 1e-9 * abs(ds.t) + 30.0 * (ds.member == 2), 1e25 * (ds.u + 9)
    assert said(lambda: md.letkf(ds, table.assign(error=0.1), radius=4)) == []
    assert said(lambda: md.cressman(ds, table.assign(value=40 * abs(table.value)), radius=4)) == []


@pytest.mark.parametrize("method", [md.cressman, partial(md.barnes, length_scale=1), OI, md.letkf])
@pytest.mark.parametrize(
    ("state", "unit", "value"), [(278, "K", 5), (278, None, 5), (1e5, "Pa", 1000), (9, None, 1e20)]
)
def test_every_method_refuses_absurd_innovations(method, state, unit, value):
    ds, table = case()
    ds = (ds[["t"]] + state).t.assign_attrs(units=unit)
    with pytest.raises(ValueError, match="another unit.*outlier=np.inf"):
        method(ds, table.assign(value=value), radius=4).compute()
    assert said(lambda: method(ds, table.assign(value=value), radius=4, outlier=np.inf)) == []


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "table.csv").write_text(text)
        return md.read_observations(tmp_path / "table.csv")

    return read


@pytest.mark.parametrize("name", ["t2m", "value"])
def test_units_survive_merge_and_concat(read, name):
    ds = xr.Dataset({"t": ("x", np.full(3, 280.0), {"units": "K"})})
    values, places = read(f"id,{name} [degC]\na,5\n"), pd.DataFrame({"id": ["a"], "x": [0]})
    other = read(f"x,{name} [K]\n2,281\n")
    for table in (values.merge(places), places.merge(values)):
        for joined in (pd.concat([table, other]), pd.concat([other, table]), md.thin(pd.concat([table, other]), 1)):
            assert md.cressman(ds, joined, value=name, radius=0.5).t.values == pytest.approx([278.15, 280, 281])


def test_given_priors_are_converted_and_the_rest_are_sampled():
    ds, table = case()
    ds["t"] = (8 * ds.t + 285).assign_attrs(units="K")
    table["value"] += 285
    given = md.observe(ds, table, radius=4).drop(columns="rejected")
    given.loc[::2, given.filter(like="prior_").columns] = np.nan
    given["value"] -= 273.15
    given.attrs["units"]["value"] = "degC"
    for method in (md.letkf, md.ensrf, OI, md.cressman):
        xr.testing.assert_allclose(method(ds, given, radius=4, prior="prior"), method(ds, table, radius=4))
    given.loc[1::2, "variable"] = "radiance"
    mixed = md.letkf(ds, given, radius=4, prior="prior", operator={"other": lambda state: state.t})
    xr.testing.assert_allclose(mixed, md.letkf(ds, table, radius=4))


def test_the_background_error_and_the_elevation_scale_are_converted():
    ds = xr.Dataset({"ssh": ("x", [0.0], {"units": "m"}), "sigma": ("x", [10.0], {"units": "cm"})})
    ds["elevation"] = "x", [0.2], {"units": "km"}
    call = partial(
        md.optimal_interpolation, ds, radius=1, length_scale=1, background_error="sigma", error=0.1, variable="ssh"
    )
    result = call({"x": [0], "value": [1]}, outputs=["error"])
    assert (result.ssh.values[0], result.ssh_error.values[0]) == pytest.approx((0.5, 0.1 / 2**0.5))
    result = call({"x": [0], "value": [1], "elevation": [0]}, elevation_scale="200 m")
    assert result.ssh.values[0] == pytest.approx(0.5 * np.exp(-0.5))


def test_tiny_errors_are_right_or_refused():
    ds, _ = case()
    twice = {"y": 4.0, "x": 4.0, "value": [0.0, 1.0], "variable": "t"}
    for method in (md.letkf, md.ensrf, OI):
        with pytest.raises(ValueError, match="error 1e-310"):
            method(ds, twice, radius=4, error=1e-310)
    with pytest.raises(ValueError, match="contradict each other"):
        md.ensrf(ds, twice, radius=4, error=1e-10)
    with pytest.raises(ValueError, match="would lose all digits"):
        md.ensrf(ds, twice | {"x": [4, 4 + 1e-12]}, radius=4, error=1e-10).compute()
    np.testing.assert_allclose(OI(ds, twice, radius=4, error=1e-8).t[4, 4], 0.5, atol=1e-4)
    np.testing.assert_allclose(md.letkf(ds, twice, radius=4, error=1e-10).t[4, 4], 0.5, atol=1e-4)
    tiny = twice | {"value": [0, 1e-160], "error": 1e-160}
    with pytest.raises(ValueError, match="cannot square"):
        md.ensrf(ds * 1e-160, tiny, radius=4)
    for method in (md.letkf, partial(md.letkf, rtps=0.5)):
        xr.testing.assert_allclose(1e160 * method(ds * 1e-160, tiny, radius=4), method(ds, twice, radius=4, error=1))
