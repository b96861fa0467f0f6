"""ES-MDA against the Kalman filter's formulas, and against the LETKF in a loop."""

import pickle
from functools import partial

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.methods.filtering.esmda import holding

MEMBERS, POINTS, ROWS = 12, 20, 7
RNG = np.random.default_rng(0)
DS = xr.Dataset(
    {"k": (("member", "x"), RNG.normal(size=(MEMBERS, POINTS)))},
    {"x": np.arange(POINTS, dtype=float), "member": 101 + np.arange(MEMBERS)},
)
MODEL = RNG.normal(size=(ROWS, POINTS)) / 3
TABLE = pd.DataFrame(
    {"x": [1.0, 4, 8, 9, 12, 15, 18], "value": RNG.normal(size=ROWS), "error": RNG.uniform(0.3, 1, ROWS)}
)
EVERYWHERE = {"radius": 100, "taper": "box"}


def linear(ds):
    return MODEL @ ds.k.values.T


def curved(ds):
    return np.tanh(linear(ds)) * 2


def heads(ds):
    """A model whose result has another name, and lies on the same grid."""
    return (ds.k + 0.1 * ds.k.roll(x=1) ** 2).assign_attrs(units="m").to_dataset(name="head")


def at_rows(ds):
    return heads(ds)["head"].sel(x=TABLE.x.values).values.T


def by_hand(ds, table, forward, steps=4, **keywords):
    for _ in range(steps):
        rows = table.assign(hx=list(forward(ds)), error=table.error * np.sqrt(steps))
        ds = md.letkf(ds, rows, prior="hx", outlier=np.inf, **keywords).compute()
    return ds


def kalman(members, model, table):
    """Return the mean and the covariance after one step. `members` has a row for each."""
    covariance = np.cov(members.T)
    gain = covariance @ model.T @ np.linalg.inv(model @ covariance @ model.T + np.diag(table.error**2))
    mean = members.mean(axis=0)
    return mean + gain @ (table.value.values - model @ mean), covariance - gain @ model @ covariance


@pytest.fixture(scope="module")
def expected():
    return by_hand(DS, TABLE, at_rows, steps=2, radius=6)


def two_steps(forward, table=TABLE, ds=DS, **keywords):
    return md.esmda(ds, table, forward, **{"radius": 6, "steps": 2} | keywords)


@pytest.mark.parametrize("steps", [1, 5])
def test_a_linear_problem_has_the_mean_and_covariance_of_one_kalman_step(steps):
    result = md.esmda(DS, TABLE, linear, steps=steps, **EVERYWHERE)
    mean, covariance = kalman(DS.k.values, MODEL, TABLE)
    assert isinstance(result.k.data, np.ndarray)
    np.testing.assert_allclose(result.k.mean("member"), mean, atol=1e-10)
    np.testing.assert_allclose(np.cov(result.k.values.T), covariance, atol=1e-10)


def test_it_has_the_bits_of_the_letkf_in_a_loop_for_any_blocks():
    keywords = {"radius": 6, "inflation": 1.1, "rtps": 0.3, "bounds": {"k": (-1.5, None)}, "max_observations": 3}
    expected = by_hand(DS, TABLE, curved, **keywords)
    xr.testing.assert_identical(md.esmda(DS, TABLE, curved, **keywords), expected)
    xr.testing.assert_identical(md.esmda(DS, TABLE, curved, blocks={"x": 6}, **keywords), expected)


def labelled(ds):
    return xr.DataArray(at_rows(ds), {"member": ds.member}, ("row", "member"))


SHUFFLED = np.array([3, 0, 6, 1, 5, 2, 4])
NAMED = TABLE.assign(well=list("abcdefg"))
FORMS = {
    "list": lambda ds: at_rows(ds).tolist(),
    "dask": lambda ds: da.from_array(at_rows(ds), chunks=3),
    "transposed": lambda ds: labelled(ds).T.chunk(),
    "members reversed": lambda ds: labelled(ds).isel(member=slice(None, None, -1)),
    "other name": lambda ds: labelled(ds).rename(member="realization").T,
    "rows by position": lambda ds: heads(ds)["head"].sel(x=TABLE.x.values[SHUFFLED]),
    "rows by coordinate": lambda ds: heads(ds)["head"].sel(x=xr.DataArray(TABLE.x.values[SHUFFLED], dims="row")),
    "frame": lambda ds: pd.DataFrame(at_rows(ds)),
    "frame shuffled": lambda ds: pd.DataFrame(at_rows(ds), columns=ds.member.values).iloc[SHUFFLED, ::-1],
    "frame by name": lambda ds: pd.DataFrame(at_rows(ds), index=list("abcdefg")).iloc[SHUFFLED],
    "frame of members": lambda ds: labelled(ds).T.to_pandas(),
    "field": lambda ds: heads(ds)["head"],
    "dataset": heads,
    "lazy dataset": lambda ds: heads(ds).isel(member=slice(None, None, -1)).chunk(x=7),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_priors_gives_the_same(form, expected):
    xr.testing.assert_identical(two_steps(FORMS[form], NAMED), expected)


@pytest.mark.parametrize(
    ("forward", "message"),
    [
        (lambda ds: at_rows(ds).T, "transpose it"),
        (lambda ds: at_rows(ds)[1:], r"shape \(6, 12\); expected \(rows, members\), \(7, 12\)"),
        (lambda ds: at_rows(ds)[:, 0], r"shape \(7,\)"),
        (lambda ds: None, "NoneType that is no array"),
        (lambda ds: labelled(ds).drop_sel(member=104), "lacks member=104"),
        (lambda ds: heads(ds).drop_sel(member=104), "lacks member=104"),
        (lambda ds: heads(ds).mean("member"), "none of which is the members"),
        (lambda ds: labelled(ds).assign_coords(member=ds.member.values[::-1] + 1), "do not match"),
        (lambda ds: at_rows(ds) * np.nan, "every member at every row"),
    ],
)
def test_priors_that_do_not_fit_are_refused(forward, message):
    with pytest.raises((TypeError, ValueError), match=message):
        two_steps(forward)


def test_labels_that_may_only_count_are_refused_beside_a_shuffled_index():
    with pytest.raises(ValueError, match="in another order"):
        two_steps(lambda ds: pd.DataFrame(at_rows(ds)), TABLE.iloc[SHUFFLED])


@pytest.mark.parametrize(
    "keywords", [{"prior": "hx"}, {"static": DS}, {"steps": 0}, {"radius": -1}, {"update": "q"}, {"value": "head"}]
)
def test_a_bad_keyword_is_refused_before_the_model_runs(keywords):
    runs = []
    with pytest.raises((TypeError, ValueError), match=next(iter(keywords))):
        two_steps(runs.append, **keywords)
    assert not runs


def test_an_operator_is_refused_beside_the_priors_themselves():
    with pytest.raises(ValueError, match="operator= is for observing a Dataset"):
        two_steps(at_rows, operator=lambda state: state.k)


@pytest.mark.parametrize("forward", [heads, lambda ds: labelled(ds).assign_attrs(units="m")])
def test_rows_are_converted_to_the_unit_of_the_priors(forward, expected):
    table = TABLE.assign(value=TABLE.value * 100, error=TABLE.error * 1000)
    table.attrs["units"] = {"value": "cm", "error": "mm"}
    xr.testing.assert_allclose(two_steps(forward, table), expected)


def test_bare_priors_are_in_the_unit_of_the_values(expected):
    table = TABLE.assign(error=TABLE.error * 100)
    table.attrs["units"] = {"value": "m", "error": "cm"}
    xr.testing.assert_allclose(two_steps(at_rows, table), expected)


def test_a_dataset_may_have_its_own_times_and_grid_and_an_operator():
    days = pd.date_range("2020-01-01", periods=3)
    table = TABLE.assign(time=days[[0, 1, 2, 0, 1, 2, 0]], variable="square")

    def forward(ds):
        coarse = ds.k.coarsen(x=2).mean()
        return (coarse * xr.DataArray([1, 2, 3], {"time": days})).to_dataset(name="head")

    def priors(ds):
        head = forward(ds)["head"].sel(time=xr.DataArray(table.time.values, dims="row"))
        return head.interp(x=xr.DataArray(table.x.values, dims="row")).transpose("row", "member").values ** 2

    result = two_steps(forward, table, operator={"square": lambda state: state.head**2}, blocks={"x": 8})
    xr.testing.assert_allclose(result, by_hand(DS, table, priors, steps=2, radius=6))


def test_a_vertical_radius_is_only_for_the_unknowns_if_the_model_gives_a_surface():
    deep = DS.k * xr.DataArray([1.0, 0.5, 2.0], {"depth": [0.0, 10, 30]})
    table = TABLE.assign(depth=5.0)
    radius = {"horizontal": 6, "depth": 20}
    result = two_steps(lambda k: k.sum("depth").to_dataset(name="head"), table, deep, radius=radius)
    forward = lambda k: k.sum("depth").sel(x=TABLE.x.values).values.T
    xr.testing.assert_allclose(result, by_hand(deep, table, forward, steps=2, radius=radius))


def test_with_at_the_model_gets_every_time_and_the_result_has_one():
    trajectory = (DS.k * xr.DataArray([1.0, 2.0, 4.0], {"time": [0, 1, 2]})).to_dataset(name="k")
    table = TABLE.assign(time=np.linspace(0, 2, ROWS))
    result = md.esmda(trajectory, table, lambda ds: ds, at=1, steps=3, **EVERYWHERE)
    once = md.letkf(trajectory, table, at=1, **EVERYWHERE)
    xr.testing.assert_allclose(result.mean("member"), once.mean("member"))
    xr.testing.assert_allclose(result.std("member"), once.std("member"))


def test_each_row_is_judged_once_by_its_true_error():
    table = TABLE.assign(error=2.0, monitored=[False] * 6 + [True])
    deviation = np.hypot(2, linear(DS).std(axis=1, ddof=1))
    table.loc[1, "value"] = linear(DS)[1].mean() + 3.1 * deviation[1]  # which twice the error would let pass
    table.loc[2, "value"] = np.nan
    with md.monitor(progress=False) as report, pytest.warns(UserWarning, match="1 with no value") as warnings:
        result = md.esmda(DS, table, linear, radius=6, outlier=3)
    assert len(warnings) == 1
    assert (report.used, report.dropped) == (4, {"no value": 1, "outlier": 1, "monitored": 1})
    kept = [0, 3, 4, 5]
    xr.testing.assert_identical(result, by_hand(DS, table.iloc[kept], lambda ds: linear(ds)[kept], radius=6))

    innovations = (table.value - linear(DS).mean(axis=1))[kept] / 2
    assert report.misfits[0] == pytest.approx(np.sqrt(np.mean(innovations**2)))
    assert len(report.misfits) == 4 and np.all(np.diff(report.misfits) < 0) and "misfit by step" in repr(report)


def test_the_buddy_check_and_adaptive_inflation_are_those_of_one_letkf():
    table = TABLE.assign(value=TABLE.value.where(TABLE.x != 9, 6.0), hx=list(linear(DS)))
    keywords = {"radius": 8, "buddy": 3, "inflation": md.AdaptiveInflation()}
    with md.monitor(progress=False) as report:
        result = md.esmda(DS, table, linear, steps=9, **keywords)
    assert report.dropped == {"buddy": 1}
    xr.testing.assert_identical(result.k_inflation, md.letkf(DS, table, prior="hx", **keywords).k_inflation.compute())


def test_values_in_another_unit_are_refused():
    with pytest.raises(ValueError, match="over 50 standard deviations"):
        two_steps(linear, TABLE.assign(value=TABLE.value + 273))


def test_a_row_without_priors_is_dropped_and_never_takes_them_from_the_unknowns():
    def forward(ds):
        return np.ma.masked_array(linear(ds), np.broadcast_to((np.arange(ROWS) == 0)[:, None], (ROWS, MEMBERS)))

    expected = by_hand(DS, TABLE[1:], lambda ds: linear(ds)[1:], steps=2, radius=6)
    xr.testing.assert_identical(two_steps(forward), expected)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("bad", [np.nan, np.inf, -9999.0, 1e20])
@pytest.mark.parametrize("as_fields", [False, True])
def test_a_member_with_a_bad_result_is_named(step, bad, as_fields):
    runs = []

    def forward(ds):
        runs.append(heads(ds))
        if len(runs) == step:
            runs[-1]["head"].loc[{"member": 105, "x": 8}] = bad
        return runs[-1] if as_fields else runs[-1]["head"].sel(x=TABLE.x.values).values.T

    with pytest.raises(ValueError, match="member=105"):
        two_steps(forward)


@pytest.mark.parametrize("member", [101, 108, 112])
@pytest.mark.parametrize("is_lazy", [False, True])
def test_a_member_whose_run_fails_is_named(member, is_lazy):
    def simulate(ds):
        if member in ds.member:
            raise ArithmeticError("no convergence")
        return ds

    forward = (lambda ds: ds.chunk(member=1).map_blocks(simulate, template=ds.chunk(member=1))) if is_lazy else simulate
    with pytest.raises(ArithmeticError, match=f"step 1 of 2, for the member member={member}: no convergence"):
        two_steps(forward)


def test_a_model_that_always_fails_blames_no_member():
    with pytest.raises(AttributeError) as raised:
        two_steps(lambda ds: ds.typo)
    assert "member=" not in str(raised.value) and raised.value.__notes__ == ["in forward, at step 1 of 2"]


def test_an_array_that_may_be_a_field_or_the_priors_is_refused():
    ds = xr.Dataset({"k": (("member", "x"), np.arange(12.0).reshape(4, 3))})
    table = {"x": [2, 0, 2], "value": [1, 2, 3], "error": 1}
    with pytest.raises(ValueError, match="may be a field or the priors of the 3 rows"):
        md.esmda(ds, table, lambda ds: ds.k.isel(x=table["x"]), radius=2)


def test_an_operator_reads_a_parameter_that_the_model_does_not_return():
    ds = DS.assign(bias=DS.k.isel(x=0, drop=True) ** 2)
    keywords = {"ds": ds, "operator": lambda state: state.head + state.bias, "update": ["k", "bias"]}
    whole = two_steps(lambda ds: heads(ds).assign(bias=ds.bias), **keywords)
    xr.testing.assert_identical(two_steps(heads, **keywords), whole)


def test_a_row_without_a_position_reaches_everything_if_its_own_radius_is_infinite():
    table = pd.DataFrame({"x": [np.nan], "radius": np.inf, "value": 1.0, "error": 1.0})

    def total(ds):
        return ds.k.sum("x").values[None]

    expected = md.esmda(DS, table[["value", "error"]], total, radius=np.inf)
    xr.testing.assert_allclose(md.esmda(DS, table, total, radius=np.inf), expected, atol=1e-12)


def test_a_model_may_change_its_argument(expected):
    def forward(ds):
        priors = at_rows(ds)
        ds.k.values[:] = 0
        return priors

    xr.testing.assert_identical(two_steps(forward), expected)
    assert DS.k.all()


def test_lazy_inputs_give_the_same_bits_and_the_model_gets_the_same_chunks(expected):
    def forward(ds):
        assert ds.k.chunks == ((1,) * MEMBERS, (POINTS,))
        return heads(ds)

    result = two_steps(forward, dd.from_pandas(TABLE, npartitions=3), DS.chunk(member=1), blocks={"x": 7})
    assert not result.chunks
    xr.testing.assert_identical(result, expected)


def test_large_arrays_are_written_in_place_and_keep_their_bits(monkeypatch, expected):
    monkeypatch.setattr(holding, "_LARGE", 0)
    ds = DS.assign(porosity=DS.k.isel(member=0, drop=True))
    result = two_steps(at_rows, ds=ds, blocks={"x": 7})
    xr.testing.assert_identical(result.k, expected.k)
    assert result.k.values.flags.writeable and np.shares_memory(result.porosity.values, ds.porosity.values)


def test_a_large_parameter_is_updated_chunk_by_chunk_with_the_same_bits(monkeypatch):
    ds = DS.drop_vars("x").rename(x="cell")
    fit = partial(md.esmda, ds, TABLE[["value", "error"]], linear, radius=np.inf, steps=2, update="k")
    whole = fit()
    monkeypatch.setattr(holding, "_LARGE", 0)
    monkeypatch.setattr(holding, "_SMALLEST", 1000)
    xr.testing.assert_identical(fit(), whole)


@pytest.mark.parametrize("chunks", [None, {"member": 1}])
def test_a_large_state_waits_on_the_disk_between_steps(monkeypatch, expected, chunks):
    monkeypatch.setattr("mammoth_dask.io.writing.spilling._SMALL_STATE", 0)
    monkeypatch.setattr("mammoth_dask.io.writing.spilling._SMALL_VARIABLE", 0)
    ds = DS.chunk(chunks) if chunks else DS

    def forward(given):
        assert given.k.chunks == ds.k.chunks
        priors = at_rows(pickle.loads(pickle.dumps(given)).compute())
        given.k.data *= 0
        return priors

    xr.testing.assert_identical(two_steps(forward, ds=ds, blocks={"x": 7}), expected)


def test_a_data_array_of_float32_stays_one():
    result = two_steps(lambda k: MODEL @ k.values.T, ds=DS.k.astype("f4"))
    assert result.dtype == "f4" and result.name == "k"
    xr.testing.assert_allclose(result, two_steps(linear).k, atol=1e-5)


def test_update_names_what_forward_gives():
    result = two_steps(heads, ds=DS.assign(other=DS.k), update={"head": "k"}, outputs=["count"])
    assert (result.other == DS.k).all() and (result.k != DS.k).all() and result.observation_count.max() == 5


def test_no_rows_need_no_model():
    xr.testing.assert_identical(two_steps(lambda ds: 1 / 0, TABLE[:0]), DS)


def test_the_tools_take_the_model(expected):
    table = TABLE.assign(value=TABLE.value * 100, error=TABLE.error * 100, units="cm")
    rows = md.diagnose(DS, expected, table, radius=6, forward=heads).observations
    np.testing.assert_allclose(rows[["value", "error"]], TABLE[["value", "error"]])
    np.testing.assert_allclose(rows.prior, at_rows(DS).mean(axis=1))
    np.testing.assert_allclose(rows.posterior, at_rows(expected).mean(axis=1))
    assert set(rows.units) == {"m"}

    seen = md.observe(DS, TABLE, radius=6, method=md.esmda, forward=at_rows)
    np.testing.assert_array_equal(seen.filter(like="prior_"), at_rows(DS))
    assert "each after a run of forward" in repr(md.plan(DS, radius=6, observations=TABLE, forward=lambda ds: 1 / 0))
    with pytest.raises(TypeError, match="Use md.letkf"):
        md.cross_validate(md.esmda, DS, TABLE, radius=6, forward=heads)


def test_parameters_alone_need_no_positions():
    ds = xr.Dataset({"slope": DS.k[:, 0].drop_vars("x"), "shape": (("member", "term"), DS.k.values[:, 1:4])})
    together = lambda ds: np.column_stack([ds.slope, ds["shape"]])
    table = TABLE.drop(columns="x")
    result = md.esmda(ds, table, lambda ds: MODEL[:, :4] @ together(ds).T, radius=np.inf, update=["slope", "shape"])
    mean, covariance = kalman(together(ds), MODEL[:, :4], table)
    np.testing.assert_allclose(together(result).mean(axis=0), mean, atol=1e-10)
    np.testing.assert_allclose(np.cov(together(result).T), covariance, atol=1e-10)
    assert set(result.coords) == {"member"}


@pytest.mark.parametrize("as_fields", [False, True])
def test_a_field_and_a_parameter_have_one_kalman_step_with_an_infinite_radius(as_fields):
    ds = DS.assign(offset=("member", RNG.normal(size=MEMBERS)))
    together = lambda ds: np.column_stack([ds.k, ds.offset])
    model = np.column_stack([np.eye(POINTS)[TABLE.x.astype(int)], np.ones(ROWS)])
    if as_fields:
        table, forward = TABLE, lambda ds: (ds.k + ds.offset).to_dataset(name="head")
    else:
        table, forward = TABLE.drop(columns="x"), lambda ds: model @ together(ds).T
    result = md.esmda(ds, table, forward, radius=np.inf, update=["k", "offset"], outputs=["dfs"])
    mean, covariance = kalman(together(ds), model, TABLE)
    np.testing.assert_allclose(together(result).mean(axis=0), mean, atol=1e-10)
    np.testing.assert_allclose(np.cov(together(result).T), covariance, atol=1e-10)
    np.testing.assert_allclose(
        result.degrees_of_freedom, np.trace(model @ covariance @ model.T / TABLE.error.values**2)
    )


def test_keywords_may_be_only_for_the_models_state():
    ds = DS.k[:, 0].drop_vars("x").to_dataset(name="rate")
    x = xr.DataArray(np.arange(POINTS), {"x": DS.x})
    forward = lambda ds: (ds.rate * np.sin(x)).to_dataset(name="head").assign(wet=x != 8)
    table = TABLE.assign(x=TABLE.x + POINTS)
    result = two_steps(forward, table, ds, update="rate", periodic={"x": POINTS}, blocks={"x": 9}, mask="wet")
    used = TABLE[TABLE.x != 8]
    mean, _ = kalman(np.column_stack([ds.rate] * 2), np.outer(np.sin(used.x), [1, 0]), used)
    assert result.rate.mean() == pytest.approx(mean[0])


def test_an_entry_of_the_radius_for_time_interpolates_between_the_models_times():
    growth = xr.DataArray([1.0, 3.0], {"time": pd.to_datetime(["2020-01-01", "2020-01-03"])})
    table = TABLE.assign(time=pd.Timestamp("2020-01-01 12:00"))
    result = two_steps(lambda ds: heads(ds) * growth, table, radius={"horizontal": 6, "time": "1 day"})
    xr.testing.assert_allclose(result, two_steps(lambda ds: 1.5 * at_rows(ds)))


def test_rows_of_whole_columns_have_no_vertical_limit():
    deep = (DS.k * xr.DataArray([1.0, 0.5, 2.0], {"depth": [0.0, 10, 30]})).to_dataset(name="k")
    total = md.Operator(lambda state: state.k.sum(axis=-1), column=True)
    keywords = {"radius": {"horizontal": 6, "depth": 5}, "operator": total}
    result = md.esmda(deep, TABLE, lambda ds: ds, steps=1, **keywords)
    xr.testing.assert_allclose(result, md.letkf(deep, TABLE, **keywords))


def test_series_at_named_wells_are_matched_to_the_rows_by_their_labels():
    days = pd.date_range("2020-01-01", periods=3)
    table = NAMED.assign(time=days[[0, 1, 2, 0, 1, 2, 0]]).iloc[SHUFFLED]

    def forward(ds):
        wells = labelled(ds).rename(row="well").assign_coords(well=NAMED.well.values)
        return wells * xr.DataArray([1, 2, 3], {"time": days})

    expected = two_steps(lambda ds: at_rows(ds)[SHUFFLED] * table.time.dt.day.values[:, None], table)
    xr.testing.assert_identical(two_steps(forward, table), expected)
    with pytest.raises(ValueError, match="do not match"):
        two_steps(forward, table.assign(time=table.time + pd.Timedelta("1h")))


def test_a_dataset_of_totals_is_observed_by_name():
    table = pd.DataFrame({"variable": ["gas", "oil"], "value": [1.0, 2.0], "error": 0.5})
    totals = lambda ds: xr.Dataset({"oil": ds.k.sum("x"), "gas": ds.k.max("x")})
    expected = two_steps(lambda ds: [ds.k.max("x"), ds.k.sum("x")], table, radius=np.inf)
    xr.testing.assert_identical(two_steps(totals, table, radius=np.inf), expected)
