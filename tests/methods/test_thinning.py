import numpy as np
import pandas as pd
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import case


def test_thinning_keeps_the_most_central_of_each_cell_and_reports_the_rest():
    table = {"x": [0.1, 1.1, 0.9, 3.0, np.nan, 1.0], "value": [1.0, 2, 3, 4, 5, 6], "variable": list("tttttu")}
    thinned = md.thin(table, 2)
    assert thinned.value.tolist() in ([2, 4, 5, 6], [3, 4, 5, 6])
    assert thinned["count"].tolist() == [3, 1, 1, 1]
    ds = xr.Dataset({name: ("x", np.zeros(4)) for name in "tu"})
    with pytest.warns(UserWarning, match="no position"), md.monitor(progress=False) as report:
        md.cressman(ds, thinned, radius=2).compute()
    assert (report.used, report.dropped) == (3, {"thinned": 2, "no position": 1})


def test_a_super_observation_acts_like_its_rows_at_one_place():
    ds, table = case(count=30)
    table[["y", "x"]] = np.resize([[1.5, 2.5], [6.5, 7.5], [3.5, 9.5]], (30, 2))
    averaged = md.thin(table, 1, average=True)
    assert len(averaged) == 3
    xr.testing.assert_allclose(md.letkf(ds, averaged, radius=4), md.letkf(ds, table, radius=4))


def test_cells_on_the_sphere_have_equal_areas_and_longitudes_average_across_spellings():
    rng = np.random.default_rng(0)
    table = {"lat": np.degrees(np.arcsin(rng.uniform(-1, 1, 20000))), "lon": rng.uniform(-360, 360, 20000)}
    assert len(md.thin(table, "1000 km")) == pytest.approx(4 * np.pi * 6.371**2, rel=0.03)
    times = pd.to_datetime(["2020-01-01 00:00", "2020-01-01 02:00"])
    pair = md.thin({"lat": [1, 1], "lon": [-96.0, 265], "time": times}, "1000 km", average=True)
    assert (pair.lon[0] % 360, pair.time[0].hour) == (264.5, 1)


def test_it_weights_and_shrinks_the_errors_that_the_methods_read():
    table = {"x": [0.2, 0.4], "salt": [0.0, 5.0], "salt_error": [1.0, 2.0], "error": 9.0}
    averaged = md.thin(table, 1, average=True, value="salt")
    assert (averaged.salt[0], averaged.salt_error[0]) == pytest.approx((1, 0.8**0.5))
