"""Kriging, against brute force, PyKrige and GSTools."""

from functools import partial

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md


def exponential(d):
    return 2 * np.exp(-d / 4)


def case(rows=60, seed=0):
    rng = np.random.default_rng(seed)
    ds = xr.Dataset({"h": (("y", "x"), rng.uniform(0, 900, (9, 11)))}, {"y": np.arange(9.0), "x": np.arange(11.0)})
    table = pd.DataFrame({"y": rng.uniform(0, 8, rows), "x": rng.uniform(0, 10, rows), "h": rng.uniform(0, 900, rows)})
    return ds, table.assign(value=280 - 0.006 * table.h + rng.normal(size=rows), error=rng.uniform(0.1, 1, rows))


def flat(a, b):
    return np.hypot(*np.moveaxis(a[:, None] - b, -1, 0))


def arcs(a, b):
    (lat, lon), (other_lat, other_lon) = np.radians(a).T[..., None], np.radians(b).T
    half = np.sin((lat - other_lat) / 2) ** 2 + np.cos(lat) * np.cos(other_lat) * np.sin((lon - other_lon) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(half))


def brute(points, table, radius, covariance=exponential, drift=(), most=None, axes=("y", "x"), distance=flat):
    """The textbook's bordered system at each row of `points`. It returns the estimates and their errors."""
    results = np.full((2, len(points)), np.nan)
    for number, (_, point) in enumerate(points.iterrows()):
        away = distance(point[list(axes)].to_numpy(float)[None], table[list(axes)].to_numpy())[0]
        near = [row for row in np.argsort(away, kind="stable") if away[row] <= radius][:most]
        if len(near) <= len(drift):
            continue
        rows = table.iloc[near]
        places = rows[list(axes)].to_numpy()
        border = np.column_stack([np.ones(len(rows)), *(rows[name] for name in drift)])
        among = covariance(distance(places, places)) + np.diag(rows.error**2)
        matrix = np.block([[among, border], [border.T, np.zeros((len(drift) + 1,) * 2)]])
        side = np.r_[covariance(away[near]), 1, [point[name] for name in drift]]
        solution = np.linalg.solve(matrix, side)
        results[:, number] = solution[: len(rows)] @ rows.value, max(covariance(0.0) - solution @ side, 0) ** 0.5
    return results


def points_of(ds):
    return ds.to_dataframe(["y", "x"]).reset_index()


def kriged(ds, table, **keywords):
    keywords = {"radius": 4, "covariance": exponential, "variable": "t", "outputs": ["error"]} | keywords
    result = md.kriging(ds, table, **keywords).compute()
    return np.array([result.t.values.ravel(), result.t_error.values.ravel()])


def assert_close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8)


@pytest.mark.parametrize(
    ("radius", "drift", "most"), [(4, [], None), (1, [], None), (1.5, ["h"], None), (5, ["h", "x", "y"], 12)]
)
def test_it_equals_brute_force_with_the_same_bits_for_any_blocks(radius, drift, most):
    ds, table = case()
    keywords = {"radius": radius, "drift": drift, "max_observations": most}
    ours = kriged(ds, table, **keywords)
    assert_close(ours, brute(points_of(ds), table, radius, drift=drift, most=most))
    np.testing.assert_array_equal(kriged(ds.chunk(y=4), table, blocks={"y": 2, "x": 5}, **keywords), ours)


def test_a_lazy_table_gives_the_same_bits():
    ds, table = case()
    table.loc[3, "error"] = 0
    np.testing.assert_array_equal(kriged(ds, dd.from_pandas(table, 3), drift="h"), kriged(ds, table, drift="h"))


@pytest.mark.parametrize("nugget", [0, 0.25])
def test_it_equals_pykrige_with_the_nearest_12(nugget):
    pykrige = pytest.importorskip("pykrige")
    ds, table = case()
    model = {"psill": 2, "range": 12, "nugget": nugget}
    theirs = pykrige.OrdinaryKriging(table.x, table.y, table.value, "exponential", model)
    values, variances = theirs.execute("grid", ds.x.values, ds.y.values, backend="loop", n_closest_points=12)
    ours = kriged(ds, table, radius=20, error=nugget**0.5, max_observations=12)
    assert_close(ours, [values.ravel(), np.sqrt(variances.ravel() - nugget)])


def test_it_equals_gstools_with_a_drift_and_keeps_the_model_of_the_call():
    gstools = pytest.importorskip("gstools")
    ds, table = case()
    points = points_of(ds)
    model = gstools.Matern(dim=2, var=2, len_scale=3, nu=1.5, nugget=0.25)
    theirs = gstools.krige.ExtDrift(model, (table.x, table.y), table.value, table.h.values)
    values, variances = theirs((points.x, points.y), ext_drift=points.h.values)

    call = partial(md.kriging, ds, table, radius=20, error=0.5, drift=["h"], outputs=["error"])
    ours = call(covariance=model.covariance)
    model.len_scale = 1
    other = call(covariance=model.covariance)
    both = xr.concat([ours, other], "model").compute()
    assert_close(both.value[0].values.ravel(), values)
    assert_close(both.value_error[0].values.ravel(), np.sqrt(variances - 0.25))
    assert abs(both.value[0] - both.value[1]).max() > 0.1


def test_on_the_sphere_across_the_date_line():
    ds, table = case()
    ds = ds.assign_coords(lat=60 + ds.y, lon=175 + ds.x).drop_vars(["y", "x"])
    table = table.assign(lat=60 + table.y, lon=(table.x + 355) % 360 - 180).drop(columns=["y", "x"])

    def covariance(km):
        return exponential(km / 50)

    expected = brute(points_of(ds), table, 300, covariance, axes=("lat", "lon"), distance=arcs)
    np.testing.assert_allclose(kriged(ds, table, radius="300 km", covariance=covariance), expected, atol=1e-5)


def test_a_variogram_without_a_sill_and_rows_with_huge_errors():
    ds, table = case()
    table.loc[[0, 1], "error"] = 1e7
    assert_close(kriged(ds, table, covariance=np.negative), brute(points_of(ds), table[2:], 4, np.negative))


def test_it_kriges_the_innovations_of_each_member_and_leaves_the_rest():
    ds, table = case()
    table = table[table.x < 4]
    guess = (275 + ds.x + 0 * ds.y + xr.DataArray([0, 1], dims="member") * ds.y).transpose("y", "member", "x").copy()
    guess[0, :, 5] = np.nan
    result = md.kriging(ds.assign(t=guess), table, radius=3, covariance=exponential, drift="h", outputs=["error"])
    for member in range(2):
        innovations = table.assign(value=table.value - 275 - table.x - member * table.y)
        steps, errors = brute(points_of(ds), innovations, 3, drift=["h"]).reshape(2, 9, 11)
        assert_close(result.t[:, member], guess[:, member] + np.nan_to_num(steps))
    errors[0, 5] = np.nan
    assert_close(result.t_error, errors)
    assert np.isnan(errors[:, -1]).all()


def test_each_time_has_its_own_rows():
    ds, table = case()
    times = pd.date_range("2024-01-01", periods=2)
    ours = kriged(
        xr.Dataset(coords={"time": times}).merge(ds), table.assign(time=times.repeat(30)), drift="h", radius=6
    )
    expected = [brute(points_of(ds), own, 6, drift=["h"]) for own in (table[:30], table[30:])]
    assert_close(ours, np.hstack(expected))


def test_a_drift_is_converted_and_what_lacks_one_is_left_out():
    ds, table = case()
    ds.h[2, 3] = np.nan
    expected = brute(points_of(ds), table[1:], 4, drift=["h"])
    table = table.assign(height=table.h.where(table.index > 0) / 1000).drop(columns="h")
    table.attrs["units"] = {"height": "km"}
    ds.h.attrs["units"] = "m"
    for state in (ds, ds.set_coords("h"), ds.set_coords("h").chunk(x=4)):
        assert_close(kriged(state, table, drift={"h": "height"}), expected)
    seen = md.observe(ds, table, radius=4, covariance=exponential, drift={"h": "height"})
    assert seen.rejected.tolist() == ["no drift"] + [""] * 59


def test_without_a_nugget_it_is_exact_and_rows_at_one_place_count_as_their_mean():
    ds, table = case()
    table.loc[:1, ["y", "x"]] = [[2, 3], [5, 5]]
    twice = pd.concat([table, table[:2].assign(value=table.value[:2] + np.array([2, 0]))])
    table.loc[0, "value"] += 1
    ours = kriged(ds, twice, error=0)
    np.testing.assert_allclose(ours, brute(points_of(ds), table.assign(error=0), 4), atol=1e-7)
    np.testing.assert_allclose(ours[:, 2 * 11 + 3], [table.value[0], 0], atol=1e-7)


def test_a_drift_that_adds_nothing_changes_nothing():
    ds, table = case()
    more = {"same": 0.1, "feet": lambda each: each.h * 3.28 + 7}
    ds = ds.assign(more | {"same": xr.full_like(ds.h, 0.1, np.float32)})
    assert_close(kriged(ds, table.assign(**more), drift=["same", "h", "feet"]), kriged(ds, table, drift="h"))


@pytest.mark.parametrize(
    ("change", "keywords", "cause"),
    [
        ({}, {"covariance": lambda d: 1.0 * (d < 2), "error": 0.1}, "not positive definite for"),
        ({}, {"covariance": lambda d: -(d**3)}, "not positive definite for"),
        ({}, {"covariance": lambda d: np.exp(-((d / 30) ** 2)), "error": 0}, "rounding would decide"),
        ({"x": 3.0, "y": 3.0}, {"error": 0, "drift": "h"}, "rounding would decide"),
        ({"h": 5.0}, {"drift": "h"}, "the drift 'h' is constant"),
    ],
)
def test_a_system_without_an_answer_names_its_point(change, keywords, cause):
    ds, table = case()
    with pytest.raises(ValueError, match=rf"at the point at y=\d.0, x=\d+.0: .*{cause}"):
        kriged(ds, table.assign(**change), **keywords)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"covariance": 3}, "must be a function of distance"),
        ({"covariance": lambda d: 1 - np.exp(-d)}, "If it is a variogram"),
        ({"covariance": lambda d: 1.0}, "one number for each"),
        ({"covariance": lambda d: np.where(d > 5, np.nan, -d)}, "covariance is nan at the distance"),
        ({"error": -1}, "must be a positive"),
        ({"drift": "slope"}, "drift='slope' is no variable"),
        ({"drift": {"h": "slope"}}, "no column 'slope' for the drift"),
        ({"drift": 3}, "must list names"),
        ({"variable": None}, "drift='h' to make it a drift"),
        ({"outlier": 3}, "use buddy="),
    ],
)
def test_bad_keywords(keywords, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kriged(*case(), **keywords)


def test_cross_validation_equals_leaving_each_row_out():
    ds, table = case(30)
    keywords = {"radius": 5, "covariance": exponential, "drift": "h", "max_observations": 8}
    ours = md.cross_validate(md.kriging, ds, table, **keywords)
    expected = [brute(table[row : row + 1], table.drop(row), 5, drift=["h"], most=8) for row in range(30)]
    assert_close(ours[["estimate", "estimate_error"]].T, np.hstack(expected))

    table["h"] = 5.0
    table.loc[7, "h"] = 9.0
    with pytest.raises(ValueError, match="the point of row 7 "):
        md.cross_validate(md.kriging, ds, table, **keywords)


def test_quality_control():
    ds, table = case()
    table.loc[[4, 9], "value"] = [300, -999]
    keywords = {"radius": 4, "covariance": exponential, "drift": "h"}
    rejected = md.observe(ds, table, buddy=6, **keywords).rejected
    assert rejected[rejected != ""].to_dict() == {4: "buddy", 9: "gross error"}
    expected = brute(points_of(ds), table.drop([4, 9]), 4, drift=["h"])
    assert_close(kriged(ds, table, buddy=6, **keywords), expected)

    rejected = md.observe(ds.assign(t=277 + 0 * ds.h), table, outlier=5, **keywords).rejected
    assert rejected[rejected != ""].to_dict() == {4: "outlier", 9: "outlier"}


def test_plan_diagnose_and_cycle_take_it(tmp_path):
    ds, table = case()
    ds = ds.assign(t=0 * ds.h)
    keywords = {"radius": 4, "covariance": exponential, "error": 0, "drift": "h"}
    analysis = md.kriging(ds, table, **keywords).compute()
    assert "60" in repr(md.plan(ds, observations=table, method=md.kriging, **keywords))
    seen = md.diagnose(ds, analysis, table, **keywords).observations
    assert (seen.rejected == "").all() and abs(seen.value - seen.posterior).max() < 20

    (cycled,) = md.cycle(ds, [table], partial(md.kriging, **keywords), diagnostics=tmp_path / "scores")
    np.testing.assert_array_equal(cycled.t, analysis.t)
