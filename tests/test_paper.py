"""The paper's baselines call the filter's internals, so a change to those must not break them unseen."""

import numpy as np
import xarray as xr

import mammoth_dask as md
from benchmarks.paper import slabs
from benchmarks.paper.workloads import RADIUS, observe


def test_the_baselines_letkf_agrees_with_ours():
    state, observed = np.random.default_rng(0).random((30, 25, 10)), observe((30, 25), "broad", 0)
    ds = xr.Dataset({"t": (("y", "x", "member"), state)})
    ours = md.letkf(ds, xr.DataArray(observed, dims=("y", "x")), error=1, radius=RADIUS, blocks={"y": 12, "x": 12})
    theirs = slabs.letkf(state.copy(), slabs.reports(state, observed), side=16)
    assert abs(theirs - state).max() > 0.1
    np.testing.assert_allclose(ours.t, theirs, rtol=0, atol=1e-10)
