import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.cases import LINE, copied


def test_a_variable_of_a_pandas_type_passes_through():
    ds = LINE.assign(flag=("x", pd.array([1, None, 2, 3], "Int64")))
    assert copied(ds, {"x": [1], "value": [5]}) == [0, 5, 0, 0]


@pytest.mark.parametrize(("levels", "units"), [([300, 600, 900], "hPa"), ([900, 600, 300], "m")])
def test_a_surface_variable_is_updated_at_the_lowest_level(levels, units):
    ds = xr.Dataset(
        {"t": (("level", "x"), np.zeros((3, 4))), "ps": ("x", np.zeros(4))},
        {"level": ("level", levels, {"units": units})},
    )
    aggregate = lambda t, s: {"t": 1.0, "ps": s.level}
    keywords = {"radius": {"horizontal": 1, "level": 1000}, "observations": {"x": [0], "level": [600]}}
    for blocks in ({"level": 1}, {"x": 2}):
        result = md.run(ds, lambda s, o: {}, aggregate, blocks=blocks, **keywords)
        assert result.ps.values.tolist() == [levels[-1], 0, 0, 0]
