"""A method is one value, so its keywords work together, and a new filter or keyword is declared in one place."""

import inspect
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.methods import method as methods
from mammoth_dask.methods.filtering.analysis import EnsembleFilter
from mammoth_dask.methods.filtering.weighing import BuiltIn
from mammoth_dask.methods.keywords import keyword, positive
from tests.methods.cases import case


def on_points(count=14, seed=0):
    """An ensemble of two variables, and rows that lie on its points, so that leaving one out can be done by hand."""
    rng = np.random.default_rng(seed)
    ds = xr.Dataset({name: (("member", "x"), rng.normal(size=(7, 20))) for name in ("t", "q")})
    table = pd.DataFrame({"x": rng.permutation(20)[:count], "value": rng.normal(size=count), "error": 0.7})
    return ds, table.assign(variable=rng.choice(["t", "q"], count))


STATIC = on_points(seed=5)[0]
BOTH = {"both": lambda state: state.t - 2 * state.q}


@pytest.mark.parametrize(
    ("method", "keywords"),
    [
        (md.letkf, {"static": STATIC, "inflation": 1.1}),
        (md.letkf, {"static": STATIC, "bounds": {"t": (-0.2, None)}}),
        (md.letkf, {"static": STATIC, "mean": True}),
        (md.letkf, {"update": "q"}),
        (md.letkf, {"update": {"q": "q"}, "rtps": 0.5}),
        (md.letkf, {"update": {"t": "t", "q": "q"}, "operator": BOTH}),
        (md.letkf, {"update": "t", "operator": BOTH}),
        (md.cressman, {"bounds": (-0.2, 0.2), "max_observations": 2, "mean": True}),
        (md.barnes, {"length_scale": 2, "bounds": {"q": (0, None)}, "mean": True}),
    ],
)
def test_cross_validation_equals_leaving_each_row_out(method, keywords):
    ds, table = on_points()
    keywords = {"radius": 5.5, **keywords}
    if keywords.pop("mean", False):
        ds = ds.mean("member")
    if "operator" in keywords:
        table.loc[::3, "variable"] = "both"

    expected = []
    for row in table.itertuples():
        there = method(ds, table.drop(row.Index), **keywords).isel(x=row.x)
        expected.append(float((BOTH["both"](there) if row.variable == "both" else there[row.variable]).mean()))
    np.testing.assert_allclose(md.cross_validate(method, ds, table, **keywords).estimate, expected, atol=1e-12)


def test_barnes_without_a_length_scale_is_never_cressman():
    with pytest.raises(TypeError, match="length_scale=None"):
        md.cross_validate(md.barnes, *on_points(), radius=3, length_scale=None)


@pytest.mark.parametrize("method", [md.letkf, md.ensrf])
def test_a_filter_rejects_the_row_that_its_buddies_contradict(method):
    rng = np.random.default_rng(0)
    ds = xr.Dataset({"t": (("member", "x"), 5 * rng.normal(size=(30, 1)) + 0.1 * rng.normal(size=(30, 40)))})
    table = pd.DataFrame({"x": np.arange(0.0, 40, 2), "value": 6.0, "error": 0.5})
    table.loc[7, "value"] = -1  # nearer to the background than its neighbours are
    keywords = {"radius": 12, "outlier": 3}
    assert (md.observe(ds, table, **keywords).rejected == "").all()
    assert md.observe(ds, table, buddy=4, **keywords).query("rejected == 'buddy'").index.tolist() == [7]
    xr.testing.assert_identical(method(ds, table, buddy=4, **keywords), method(ds, table.drop(7), **keywords))


@pytest.mark.parametrize("method", [md.letkf, md.ensrf, md.cressman])
@pytest.mark.parametrize("kind", ["coordinate", "variable", "variable with members"])
def test_a_lapse_rate_moves_each_prior_to_its_station(method, kind):
    ds, table = on_points()
    ground = xr.DataArray(np.linspace(0, 1.9, 20), dims="x", attrs={"units": "km"})
    ds["elevation"] = ground.expand_dims(member=7) if kind == "variable with members" else ground
    ds = ds.set_coords("elevation") if kind == "coordinate" else ds
    table["elevation"] = 500.0
    table.attrs["units"] = {"elevation": "m"}

    result = method(ds, table, radius=4, lapse_rate={"t": -0.0065})
    gain = np.where(table.variable == "t", -0.0065 * (500 - 100 * table.x), 0)
    expected = method(ds, table.assign(value=table.value - gain), radius=4)
    xr.testing.assert_allclose(result, expected, atol=1e-12)


def test_one_lapse_rate_is_refused_for_quantities_of_two_units():
    ds, table = on_points()
    ds = ds.assign(elevation=("x", np.zeros(20)), t=ds.t.assign_attrs(units="K"), q=ds.q.assign_attrs(units="g/kg"))
    with pytest.raises(ValueError, match="say whose it is"):
        md.letkf(ds, table.assign(elevation=0), radius=4, lapse_rate=-0.0065)


@pytest.mark.parametrize("method", [md.cressman, partial(md.barnes, length_scale=2)])
def test_a_weighted_mean_takes_an_operator_and_bounds(method):
    ds, table = on_points()
    ds, table = ds.mean("member"), table.drop(columns="variable")
    result = method(ds, table, radius=3, variable="t", operator=lambda state: state.t + state.q, bounds=(-0.5, None))
    plain = method(ds, table.assign(value=table.value - ds.q.values[table.x]), radius=3, variable="t")
    xr.testing.assert_allclose(result.t, plain.t.where(plain.t == ds.t, plain.t.clip(-0.5)), atol=1e-12)
    assert (plain.t < -0.5).any()


@pytest.mark.parametrize("keywords", [{"outlier": 3}, {"buddy": 3}, {"error": 1}])
def test_a_weighted_mean_has_no_errors_to_judge_by(keywords):
    with pytest.raises(TypeError, match="no errors to judge by"):
        md.cressman(*on_points(), radius=3, **keywords)


def test_the_plan_of_a_method_accounts_for_its_variables():
    ds, table = case()
    ds["drag"] = "member", np.arange(6.0)
    table.loc[0, "error"] = np.nan
    with pytest.warns(UserWarning, match="no error"):
        planned = md.plan(ds, observations=table, radius=2, update="t", inflation=1.1)
    assert (planned.variables, planned.dropped) == (("t",), {"no error": 1})
    assert planned.account["left out by update="] == "u"
    assert "drag" in repr(planned)
    with pytest.raises(TypeError, match="unexpected keyword 'inflaton'"):
        md.plan(ds, observations=table, radius=2, method=md.letkf, inflaton=1.1)


@pytest.mark.parametrize("dims", [("y", "x_stag"), ("y_stag", "x_stag"), ("y",)])
def test_a_variable_that_cannot_be_placed_is_refused_unless_it_is_left_out(dims):
    rng = np.random.default_rng(0)
    sizes = {"member": 5, "y": 6, "x": 7, "y_stag": 7, "x_stag": 8}
    j, i = np.mgrid[:6, :7] / 10
    ds = xr.Dataset(coords={"lat": (("y", "x"), 40 + j), "lon": (("y", "x"), 10 + i)})
    for name, own in {"t": ("member", "y", "x"), "other": ("member", *dims)}.items():
        ds[name] = own, rng.normal(size=[sizes[dim] for dim in own])
    call = partial(md.letkf, observations={"lat": [40.3], "lon": [10.3], "value": [1]}, radius="40 km", error=1)

    with pytest.raises(ValueError, match="'other' has members.*update="):
        call(ds, variable="t")
    assert call(ds, variable="t", update="t").t.equals(call(ds[["t"]]).t)
    alike = ds.assign(other=ds.other * 0)
    assert call(alike, variable="t").other.equals(alike.other)


def test_adaptive_inflation_learns_at_the_first_of_several_times():
    rng = np.random.default_rng(1)
    hours = pd.date_range("2024", periods=3, freq="h")
    ds = xr.Dataset({"t": (("member", "time", "x"), rng.normal(size=(6, 3, 11)))}, {"time": hours})
    table = {"x": rng.uniform(0, 10, 12), "time": hours[rng.integers(0, 3, 12)], "value": rng.normal(0, 2, 12)}
    call = partial(md.letkf, ds, table, radius=4, error=0.5, inflation=md.AdaptiveInflation())
    np.testing.assert_array_equal(call(at=hours[:2]).t_inflation, call(at=hours[0]).t_inflation)


@dataclass(frozen=True)
class Shrinking(BuiltIn):
    factor: float

    def update(self, local, perturbations, scratch):
        perturbations *= self.factor


@dataclass(frozen=True, kw_only=True, eq=False)
class Shrink(EnsembleFilter):
    by: float = keyword(0.5, kind="float", about="What multiplies the spread.", check=positive)

    def make_transform(self):
        return Shrinking(self.by)


def test_a_new_filter_with_a_new_keyword_needs_no_other_code():
    @methods.built_in(Shrink)
    def shrink(ds, observations=None, *, radius, **keywords):
        """Shrink the spread."""
        return methods.Method.of(Shrink, radius, keywords).analyse(ds, observations)

    try:
        ds, table = on_points()
        assert {"by", "rtps", "outlier", "blocks"} <= inspect.signature(shrink).parameters.keys()
        assert "What multiplies the spread" in shrink.__doc__
        xr.testing.assert_allclose(shrink(ds, table, radius=9, by=0.25).std("member"), ds.std("member") / 4)
        checked = md.cross_validate(shrink, ds, table, radius=9, by=0.25)
        spread = md.diagnose(ds, ds, table, radius=9, method=shrink, by=0.25).observations.prior_spread
        np.testing.assert_allclose(checked.estimate_error, spread / 4)
        with pytest.raises(ValueError, match="by=-1"):
            md.plan(ds, observations=table, radius=9, method=shrink, by=-1)
    finally:
        del methods.SOLVERS[shrink]
