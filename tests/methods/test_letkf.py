import numpy as np
import pytest

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, brute, case


@pytest.mark.parametrize("error", [1e200, 1e3, 0.1, 1e-2, 3e-3, 1e-3, 1e-6, 1e-12, 1e-200])
@pytest.mark.parametrize("members", [4, 12])
def test_letkf_at_any_conditioning(error, members):
    """Observations at one place act as their mean, for which the answer is in closed form."""
    ds, _ = case(members)
    table = {"y": [4] * 6, "x": [5] * 6, "value": [1, 3] * 3}
    result = md.letkf(ds[["t"]], table, radius=20, taper="box", error=error).t.values
    spread = ds.t.values - ds.t.values.mean(-1, keepdims=True)
    seen = spread[4, 5]
    kept = error / np.hypot(error, np.sqrt(6 * seen @ seen / (members - 1)))
    change = (1 - kept**2) * (2 - ds.t.values[4, 5].mean()) + (kept - 1) * seen
    np.testing.assert_allclose(result, ds.t.values + (spread @ seen / (seen @ seen))[..., None] * change, atol=1e-9)


def test_inflation_acts_where_a_usable_observation_covers_whatever_its_weight():
    ds, table = case(count=3)
    table.loc[0, ["y", "x"]] = 0
    expected = brute(md.letkf, ds.t.values, table, oracle.linear(ds.t.values, AXES, table), 2, inflation=1.3)
    np.testing.assert_allclose(md.letkf(ds, table, radius=2, inflation=1.3).t, expected, atol=1e-11)
