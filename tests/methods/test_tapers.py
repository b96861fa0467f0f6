from functools import partial

import numpy as np
import xarray as xr

import mammoth_dask as md
from tests import oracle
from tests.methods.cases import AXES, both, brute, case


@both
def test_a_users_taper_sees_columns_and_state(method):
    ds, table = case()
    ds["open"] = ("y", "x"), np.ones((9, 11))
    table = table.assign(kind=np.resize(["good", "bad"], len(table)), note=np.nan)
    result = method(
        ds, table, radius=4, taper=lambda t, s: (1 - t.scaled_distance) * (t.kind == "good") * s.open * (s.x >= 0)
    )
    good = table[table.kind == "good"]
    expected = brute(method, ds.t.values, good, oracle.linear(ds.t.values, AXES, good), 4, lambda scaled: 1 - scaled)
    np.testing.assert_allclose(result.t, expected, atol=1e-10)


def test_max_observations_keeps_the_nearest():
    ds, table = case()
    distances = oracle.euclidean(AXES, table)
    weights = oracle.gaspari_cohn(distances / 6) * (distances <= np.sort(distances)[..., 3:4])
    expected = oracle.letkf(
        ds.t.values,
        weights,
        distances <= 6,
        oracle.linear(ds.t.values, AXES, table),
        table.value.values,
        table.error.values,
    )
    np.testing.assert_allclose(md.letkf(ds, table, radius=6, max_observations=4).t, expected, atol=1e-10)


@both
def test_a_ragged_column_is_no_obstacle_to_a_users_taper(method):
    ds, table = case(count=2)
    analyse = partial(method, ds, radius=4, taper=lambda t, s: 1 - t.scaled_distance)
    xr.testing.assert_identical(analyse(table.assign(flags=[[1], [1, 2]])).compute(), analyse(table).compute())
