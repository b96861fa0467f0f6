"""Parameters and global analyses on a cluster."""

import dask
import dask.dataframe as dd
import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.test_parameters import biased, ensemble, rows
from tests.runtime.scenes import assert_nothing_is_left
from tests.runtime.test_splitting import watched


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"radius": 3, "update": ["t", "bias"], "inflation": md.AdaptiveInflation()},
        {"radius": np.inf, "update": ["t", "bias"]},
        {"radius": np.inf, "buddy": 9},
    ],
)
def test_a_lazy_state_and_a_lazy_table_give_the_same_bits(threaded, keywords):
    ds, table = ensemble(), rows(300)
    with dask.config.set(scheduler="sync"):
        whole = md.letkf(ds, table, operator=biased, **keywords).compute()
    blocks = {"x": 3, "y": 2}
    result, report = watched(
        md.letkf(ds.chunk(blocks), dd.from_pandas(table, 3), operator=biased, blocks=blocks, **keywords)
    )
    xr.testing.assert_identical(result, whole)
    assert report.used == len(table)
    assert_nothing_is_left(threaded)
