"""States that have only parameters, or only one column."""

import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md

ROW = {"value": [1.0], "error": [0.5]}


def test_the_plan_of_parameters_alone_shows_no_grid():
    ds = xr.Dataset({"a": ("member", [-1.0, 0.0, 1.0])})
    plan = md.plan(ds, observations=ROW, variable="a", radius=np.inf, update=["a"])
    assert (plan.variables, plan.spatial, plan.blocks) == (("a",), (), {})
    assert "_share" not in repr(plan)
    with pytest.raises(ValueError, match="no grid to draw"):
        plan.plot()


@pytest.mark.parametrize("method", ["letkf", "denkf", "ensrf", "getkf"])
@pytest.mark.parametrize("dim", ["level", "depth"])
def test_an_infinite_radius_takes_a_single_column_whole(method, dim):
    members = np.random.default_rng(0).normal(size=(6, 3))
    ds = xr.Dataset({"t": (("member", dim), members)})
    total = md.Operator(lambda state: state.t.sum(axis=-1), column=True)
    analysis = getattr(md, method)(ds, ROW, radius=np.inf, operator=total)

    covariance = np.cov(members.T)
    gain = covariance.sum(axis=1) / (covariance.sum() + 0.5**2)
    mean = members.mean(axis=0)
    np.testing.assert_allclose(analysis.t.mean("member"), mean + gain * (1 - mean.sum()))
