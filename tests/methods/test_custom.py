from typing import NamedTuple

import numba
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from mammoth_dask.functions.arguments import record_of
from tests import oracle
from tests.methods.cases import AXES, case, etkf, model, with_reach

COMPILED = numba.njit(etkf)
DEEP = {"horizontal": 4, "level": 2}


@md.batched
def batched_etkf(local):
    names, spans = ("perturbations", "innovation", "error", "weight"), zip(local.starts, local.starts[1:])
    return np.stack([etkf(record_of({name: local[name][start:stop] for name in names})) for start, stop in spans])


@pytest.mark.parametrize("transform", [etkf, pytest.param(COMPILED, marks=pytest.mark.slow), batched_etkf])
@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"inflation": 1.2, "rtps": 0.6, "rtpp": 0.2, "bounds": {"t": (9.5, None)}, "outlier": 1.5},
        {"stride": 2, "inflation": 1.1, "max_observations": 3, "taper": "box", "update": ["u", "ps"]},
    ],
)
def test_a_users_etkf_is_the_letkf_at_every_speed(transform, keywords):
    ds, table = model(dtype=np.float64)
    result = md.ensemble_filter(ds, table, transform, radius=DEEP, **keywords).compute()
    xr.testing.assert_allclose(result, md.letkf(ds, table, radius=DEEP, **keywords), rtol=0, atol=1e-11)
    assert (result.u != ds.u).mean() > 0.5


def test_the_matrix_is_applied_as_documented():
    ds, table = case(members=4)
    matrix = np.random.default_rng(0).normal(size=(4, 4))
    result = md.ensemble_filter(ds, table, lambda local: matrix, radius=100, inflation=4)
    mean = ds.u.values.mean(-1, keepdims=True)
    np.testing.assert_allclose(result.u, mean + 2 * (ds.u.values - mean) @ matrix, atol=1e-12)


class Filtered(NamedTuple):
    transform: np.ndarray
    reach: float
    seen: int


@pytest.mark.parametrize(
    "transform",
    [
        with_reach,
        pytest.param(
            numba.njit(lambda local: Filtered(COMPILED(local), local.weight.sum(), len(local.weight))),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_outputs(transform):
    ds, table = case(count=4)
    result = md.ensemble_filter(ds, table, transform, radius=3, outputs={"reach": float, "seen": int}).compute()
    distances = oracle.euclidean(AXES, table)
    seen = (distances <= 3).sum(-1)
    assert not seen.all()
    np.testing.assert_array_equal(result.seen, seen, strict=True)
    np.testing.assert_allclose(
        result.reach, np.where(seen, oracle.gaspari_cohn(distances / 3).sum(-1), np.nan), atol=1e-13
    )
    xr.testing.assert_allclose(result[["t", "u"]], md.letkf(ds, table, radius=3))


@pytest.mark.slow
def test_a_compiled_transform_returns_a_dict_of_a_matrix_and_a_number():
    @numba.njit
    def transform(local):
        return {"transform": COMPILED(local), "ess": local.weight.sum()}

    ds, table = case()
    result = md.ensemble_filter(ds.t, table.drop(columns="variable"), transform, radius=3, outputs={"ess": float})
    xr.testing.assert_allclose(result.t, md.letkf(ds, table, radius=3).t)
    assert result.ess.max() > 1


def test_none_leaves_a_point_alone():
    ds, table = case()
    result = md.ensemble_filter(ds, table, lambda local: etkf(local) if len(local.error) % 2 else None, radius=3)
    odd = xr.DataArray((oracle.euclidean(AXES, table) <= 3).sum(-1) % 2 == 1, dims=("y", "x"))
    xr.testing.assert_allclose(result, md.letkf(ds, table, radius=3).where(odd, ds), atol=1e-12)


@pytest.mark.parametrize("speed", [lambda function: function, pytest.param(numba.njit, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda local: np.eye(5), r"\(5, 5\).*\(6, 6\)"),
        (lambda local: np.ones(6), r"\(6,\).*\(6, 6\)"),
        (lambda local: np.eye(6) * np.nan, r"nan in T\[0, 0\]; expected a 6 × 6 matrix of finite numbers"),
        (lambda local: {"transform": np.eye(6), "es": 1.0}, "'es'.*'ess'"),
        (lambda local: {"transform": np.eye(6), "ess": np.ones(2)}, r"'ess'.*\(2,\).*\(\)"),
    ],
)
def test_a_wrong_result_names_the_point_what_came_and_what_was_expected(speed, transform, message):
    ds, _ = case()
    table = {"y": [2], "x": [7], "value": [1], "error": 1, "variable": "t"}
    with pytest.raises((ValueError, TypeError), match=message) as caught:
        md.ensemble_filter(ds, table, speed(transform), radius=0.5, outputs={"ess": float}).compute()
    assert "the point at y=2, x=7" in str(caught.value)
