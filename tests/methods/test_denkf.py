"""The DEnKF and the degrees of freedom, against a singular value decomposition at each point and against TOPAZ."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, case, etkf, model


def by_svd(members, table, priors, radius, inflation=1.0):
    """Return the DEnKF's analysis of members of the shape (y, x, ..., member), and the degrees of freedom."""
    size = priors.shape[1]
    distances = oracle.euclidean(AXES, table)
    z = 2 * np.minimum(distances / radius, 1)  # The oracle's taper loses its digits near the edge.
    weights = np.where(z > 1, (2 - z) ** 4 * (z * z + 2 * z - 0.5) / (12 * z), oracle.gaspari_cohn(z / 2))
    roots = np.sqrt(weights / (size - 1)) / table.error.values
    spread = (priors - priors.mean(1, keepdims=True)) * inflation**0.5
    innovations = table.value.values - priors.mean(1)

    result = members.astype(float)
    freedom = np.zeros(distances.shape[:2])
    for point in zip(*np.nonzero((distances <= radius).any(axis=-1))):
        u, sigma, vt = np.linalg.svd(spread * roots[point][:, None], full_matrices=False)
        sigma[sigma < 1e-13 * sigma[0]] = 0
        shares = sigma**2 / (1 + sigma**2)
        shift = vt.T @ (sigma / (1 + sigma**2) * (u.T @ (innovations * roots[point])))
        mean = result[point].mean(-1, keepdims=True)
        matrix = np.eye(size) - vt.T * shares @ vt / 2 + shift[:, None]
        result[point] = mean + inflation**0.5 * (result[point] - mean) @ matrix
        freedom[point] = shares.sum()
    return result, freedom


@pytest.mark.parametrize("levels", [2, 70], ids=["direct", "by matrices"])
@pytest.mark.parametrize(
    ("members", "count", "error"),
    [(2, 25, 1), (21, 60, 1), (40, 200, 0.1), (13, 60, 1e-3), (13, 60, 1e-7), (6, 90, 1e-5)],
)
def test_it_equals_brute_force_in_either_space_and_with_precise_observations(members, count, error, levels):
    ds, table = case(members, count, levels)
    table = table.query("x < 6").assign(error=lambda rows: rows.error * error)
    keywords = {"radius": 3, "inflation": 1.2, "outlier": np.inf}
    result = md.denkf(ds, table, outputs=["dfs"], **keywords).compute()

    priors = oracle.linear(ds.t.values, AXES, table)
    expected, freedom = by_svd(ds.u.values, table, priors, radius=3, inflation=1.2)
    assert (freedom == 0).any()
    np.testing.assert_allclose(result.u, expected, atol=1e-8 * abs(expected).max())
    np.testing.assert_allclose(result.degrees_of_freedom, freedom, rtol=1e-8, atol=1e-13)
    xr.testing.assert_identical(md.denkf(ds, table, outputs="dfs", blocks={"y": 4, "x": 3}, **keywords), result)


def test_it_equals_the_column_of_topaz(data):
    peer = np.load(data / "filters" / "getkf.npz")
    ds = xr.Dataset({"t": (("x", "level", "member"), peer["x"][None])})
    table = pd.DataFrame({"x": 0, "value": 4 * peer["d"], "error": peer["r"] ** 0.5, "taper": peer["taper"]})
    table["hx"] = list(peer["h"] @ peer["x"])

    def squared(transitions, state):
        return transitions.taper**2

    result = md.denkf(ds, table, radius={"x": 1}, prior="hx", taper=squared, k_factor=2)
    np.testing.assert_allclose(result.t[0], peer["topaz"], atol=1e-9, rtol=0)


@pytest.mark.parametrize(
    "keywords",
    [{"stride": 2, "rtps": 0.5, "max_observations": 4}, {"update": {"t": ["t", "ps"]}, "buddy": 2}],
    ids=str,
)
def test_it_has_the_mean_of_the_letkf_and_more_spread(keywords):
    ds, table = model(dtype=np.float64)
    keywords = {"radius": {"horizontal": 4, "level": 2}, **keywords}
    half = md.denkf(ds, table, **keywords).compute()
    root = md.letkf(ds, table, **keywords).compute()
    xr.testing.assert_allclose(half.mean("member"), root.mean("member"), atol=1e-11)
    assert not (half.t.std("member") < root.t.std("member") - 1e-3).any()
    assert half.t.std("member").mean() > root.t.std("member").mean()
    xr.testing.assert_identical(md.denkf(ds, table, blocks={"y": 9, "level": 4}, **keywords), half)


@pytest.mark.parametrize(("method", "members"), [(md.letkf, 20), (md.denkf, 12)])
def test_a_block_without_the_surface_takes_the_same_way(method, members):
    ds, table = model(members=members, count=200, dtype=np.float64)
    for name in ("p1", "p2", "p3"):
        ds[name] = ds.ps
    keywords = {"radius": {"horizontal": 4, "level": 2}, "update": ["t", "ps", "p1", "p2", "p3"]}
    xr.testing.assert_identical(method(ds, table, blocks={"level": 2}, **keywords), method(ds, table, **keywords))


def test_cross_validation_has_its_spread():
    ds, table = case(count=12)
    table = table.round({"x": 0, "y": 0})
    row = table.iloc[0]
    there = md.denkf(ds, table[1:], radius=6).t[int(row.y), int(row.x)]
    checked = md.cross_validate(md.denkf, ds, table, radius=6).iloc[0]
    np.testing.assert_allclose([checked.estimate, checked.estimate_error], [there.mean(), there.std(ddof=1)])


def users_filter(ds, table, **keywords):
    return md.ensemble_filter(ds, table, etkf, **keywords)


@pytest.mark.parametrize("method", [md.letkf, md.denkf, users_filter])
@pytest.mark.parametrize("levels", [2, 20])
def test_the_degrees_of_freedom_change_no_bit_of_the_analysis(method, levels):
    ds, table = case(levels=levels)
    table = table.query("x < 3")
    keywords = {"radius": 2.5, "blocks": {"x": 4}}
    result = method(ds, table, outputs=["dfs", "count"], **keywords).compute()
    xr.testing.assert_identical(result[["t", "u"]], method(ds, table, **keywords))

    _, expected = by_svd(ds.t.values, table, oracle.linear(ds.t.values, AXES, table), radius=2.5)
    np.testing.assert_allclose(result.degrees_of_freedom, expected, atol=1e-12)
    assert (result.degrees_of_freedom <= result.observation_count).all()
    assert (method(result, table[:0], outputs="dfs", **keywords).degrees_of_freedom == 0).all()


def test_a_weak_signal_keeps_its_digits():
    ds, table = case(members=4, count=80)
    table["error"] *= 1e9
    _, expected = by_svd(ds.t.values, table, oracle.linear(ds.t.values, AXES, table), radius=5)
    np.testing.assert_allclose(md.letkf(ds, table, radius=5, outputs="dfs").degrees_of_freedom, expected, rtol=1e-9)


def test_with_a_stride_they_are_interpolated_down_to_zero():
    ds, table = case()
    table = table.query("x < 3")
    every = md.letkf(ds.assign_coords(AXES), table, radius=3, outputs="dfs").degrees_of_freedom.compute()
    strided = md.letkf(ds, table, radius=3, outputs="dfs", stride=2, blocks={"x": 3}).degrees_of_freedom
    np.testing.assert_allclose(strided, every[::2, ::2].interp(AXES), atol=1e-13)


def test_a_user_may_still_give_an_output_that_name():
    ds, table = case()

    def transform(local):
        return {"transform": etkf(local), "degrees_of_freedom": 7.0}

    result = md.ensemble_filter(ds, table[:1], transform, radius=2, outputs={"degrees_of_freedom": float})
    np.testing.assert_array_equal(np.unique(result.degrees_of_freedom), [7, np.nan])


@pytest.mark.parametrize("outputs", ["dfs", ["count", "dfs"]])
def test_the_ensrf_has_no_degrees_of_freedom(outputs):
    with pytest.raises(ValueError, match="EnSRF tapers the gain"):
        md.ensrf(*case(), radius=2, outputs=outputs)
