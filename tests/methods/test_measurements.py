import numpy as np
import pytest
import xarray as xr

import mammoth_dask as md
from tests.methods.cases import case


def test_units_are_converted_or_refused():
    ds, table = case()
    ds.t.attrs["units"] = "Pa"
    other = table.assign(value=table.value / 100, error=table.error / 100)
    other.attrs["units"] = {"value": "hPa"}
    xr.testing.assert_allclose(md.letkf(ds, other, radius=4), md.letkf(ds, table, radius=4))
    other.attrs["units"] = {"value": "degC"}
    with pytest.raises(ValueError, match="'degC' to 'Pa'"):
        md.letkf(ds, other, radius=4)


def test_a_column_that_contradicts_a_scalar_coordinate_is_refused():
    ds, table = case()
    with pytest.raises(ValueError, match="height=2.*contradicts"):
        md.letkf(ds.assign_coords(height=2), table.assign(height=500), radius=4)


def test_a_column_of_values_prefers_its_own_errors():
    ds, table = case()
    several = table.assign(salt=table.value, salt_error=table.error, error=99.0)
    xr.testing.assert_identical(md.letkf(ds, several, radius=4, value="salt"), md.letkf(ds, table, radius=4))
    named = md.letkf(ds, several, radius=4, value="salt", error="error")
    xr.testing.assert_identical(named, md.letkf(ds, table, radius=4, error=99))


def test_an_anomaly_is_converted_with_no_offset():
    attrs = {"units": "K", "units_metadata": "temperature: difference"}
    ds = xr.Dataset({"a": ("x", np.zeros(3), attrs)})
    assert md.cressman(ds, {"x": [1], "value": [1.5], "units": "degC"}, radius=1).a[1] == 1.5


def test_a_direction_is_neither_observed_nor_updated():
    ds, table = case()
    ds.u.attrs = {"standard_name": "wind_from_direction", "units": "degree"}
    with pytest.raises(ValueError, match="'u' is a direction.*update="):
        md.letkf(ds, table, radius=4)
    with pytest.raises(ValueError, match="'u' is a direction"):
        md.cressman(ds.isel(level=0), table.assign(variable="u"), radius=4)
    xr.testing.assert_identical(md.letkf(ds, table, radius=4, update="t").t, md.letkf(ds[["t"]], table, radius=4).t)


@pytest.mark.parametrize(
    ("coordinate", "column"),
    [
        ({"isobaricInhPa": 500}, {"pressure": 850}),
        ({"valid_time": np.datetime64("2024-01-01", "ns")}, {"time": "2023-01-01"}),
    ],
)
def test_so_is_one_under_its_usual_name(coordinate, column):
    ds, table = case()
    with pytest.raises(ValueError, match="contradicts"):
        md.letkf(ds.assign_coords(coordinate), table.assign(**column), radius=4)


def test_a_mapping_of_columns_declares_units_as_a_frame_does():
    levels = "depth", [0.0, 1.0], {"units": "km", "positive": "down"}
    ds = xr.Dataset({"t": (("depth", "x"), [[1.0, 1], [2, 2]])}, {"depth": levels})
    rows = {"x": 0.0, "depth": [0.0, 500], "depth_units": "m", "value": 1.0}
    assert md.observe(ds, rows, radius=1).prior.tolist() == [1, 1.5]
