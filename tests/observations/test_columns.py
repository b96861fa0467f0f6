import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy import nan

import mammoth_dask as md
from mammoth_dask.observations.columns import as_column
from tests.cases import LINE, copied

DAYS = np.array(["2020-01-01", "NaT"], "M8[s]")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (["a", nan], np.array(["a", None])),
        (np.ma.masked_equal(["a", "b"], "b"), np.array(["a", None])),
        (pd.Series(["a", None], dtype="category"), np.array(["a", None])),
        (np.array(["é".encode()]), np.array(["é"], object)),
        (["é".encode(), None], np.array(["é", None])),
        (np.ma.array(DAYS[[0, 0]], mask=[0, 1]), DAYS),
        (pd.Series(pd.to_timedelta([1, None], "h")).astype("duration[s][pyarrow]"), np.array([1, "NaT"], "m8[h]")),
        ([True, None], np.array([1, nan])),
        ([np.int64(2**60 + 1)], np.array([2**60 + 1])),
        ([[1, 2], [3, 4]], np.array([[1, 2], [3, 4]])),
        ([np.ma.masked_equal([1, -9], -9)], np.array([[1, nan]])),
        ([xr.DataArray(1.0), xr.DataArray(2.0)], np.array([1.0, 2.0])),
    ],
)
def test_columns_become_plain_arrays(given, expected):
    column = as_column(given)
    assert (type(column), column.dtype.kind) == (np.ndarray, expected.dtype.kind)
    np.testing.assert_array_equal(column, expected)


def test_a_ragged_column_rides_along():
    assert copied(LINE, {"x": [0, 1], "value": [1, 2], "flags": [[1], [1, 2]]}) == [1, 2, 0, 0]


@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_priors_that_concat_leaves_empty_are_sampled(order):
    ds = xr.Dataset({"t": (("member", "x"), np.random.default_rng(0).normal(size=(4, 6)))})
    parts = [
        pd.DataFrame({"x": [1, 2], "value": 1.0, "hx": list(ds.t.values.T[1:3])}),
        pd.DataFrame({"x": [4], "value": 2.0}),
    ]
    table = pd.concat([parts[number] for number in order])
    expected = md.letkf(ds, table.drop(columns="hx"), error=1, radius=3)
    xr.testing.assert_allclose(md.letkf(ds, table, error=1, radius=3, prior="hx"), expected)
