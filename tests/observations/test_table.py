import dask.array as da
import numpy as np
import pandas as pd
import pytest

from tests.cases import FRAME, LINE, copied


@pytest.mark.parametrize(
    "table",
    [
        FRAME,
        FRAME.convert_dtypes(),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype("category"),
        FRAME.astype(object),
        FRAME.set_index("x"),
        FRAME.reset_index(drop=True).to_xarray().chunk(3),
        {"x": [1, 2, None, 3], "value": [5, pd.NA, 7, 8]},
        {"x": [1, 2, np.ma.masked, 3], "value": np.ma.masked_equal([5, -9999, 7, 8], -9999)},
        {"x": ["1", "2", None, "3"], "value": da.ma.masked_equal(da.from_array([5, -9999, 7, 8]), -9999)},
    ],
)
def test_what_is_missing_is_dropped_with_one_warning(table):
    with pytest.warns(UserWarning, match="dropped 2 .* 1 with no value, 1 with no position") as caught:
        assert copied(LINE, table) == [0, 5, 0, 8]
    assert len(caught) == 1
