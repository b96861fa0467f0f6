import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md

STATE = xr.Dataset({"t": (("time", "x"), np.zeros((2, 100)))}, {"time": pd.date_range("2024-01-01", periods=2)})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"x": [1], "time": ["2023-01-01"]}, "layers .time 2024-01-01T00:00:00 to 2024-01-02T00:00:00.*another date"),
        ({"x": [500], "time": ["2024-01-01"]}, "outside the grid .x 0 to 99.*swapped"),
        ({"x": np.r_[3, 0.5:20], "time": "2024-01-01"}, "20 observations lie inside.*only 1 are used.*0.1"),
    ],
)
def test_a_likely_mistake_is_named(table, message):
    with pytest.warns(UserWarning, match=message):
        md.plan(STATE, radius=0.1, observations=table)


@pytest.mark.filterwarnings("error")
def test_a_table_of_a_wider_region_is_no_mistake():
    plan = md.plan(STATE, radius=0.1, observations={"x": np.r_[3, 200:300], "time": "2024-01-01"})
    assert plan.dropped == {"out of reach": 100}
