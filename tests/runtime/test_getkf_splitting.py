from functools import partial

import dask
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import model
from tests.runtime.test_splitting import eager, watched  # noqa: F401


@pytest.mark.slow
@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize("stride", [1, 2])
def test_the_getkf_splits_and_no_bit_changes(threaded, stride):
    ds, table = model(24, 26, 6, 10, 900)
    table = table[table.variable != "t"]
    keywords = {"operator": {"u": lambda state: state.u}, "outputs": ["dfs"], "blocks": {"y": -1, "x": -1}}
    call = partial(md.getkf, ds, table, radius={"horizontal": 9, "level": 5}, stride=stride, **keywords)
    with dask.config.set(scheduler="sync"):
        whole = call().compute()
    result, report = watched(call())
    assert report.splits
    xr.testing.assert_identical(result, whole)
