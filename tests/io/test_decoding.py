"""States and observations are decoded alike, and netCDF is told from plain HDF5."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr

from mammoth_dask.io import open_state, read_observations, write
from mammoth_dask.io.formats.detection import identify

NAN = np.nan


def stored(path, values, file_attrs=None, **attrs):
    with netCDF4.Dataset(path, "w") as file:
        file.setncatts(file_attrs or {})
        file.createDimension("x", len(values))
        variable = file.createVariable("t", values.dtype, "x", fill_value=attrs.pop("_FillValue", None))
        variable[:] = values
        variable.setncatts(attrs)
    return path


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (np.float32([10, -99.9]), {"missing_value": np.float64(-99.9)}),
        (np.float64([10, -99.9]), {"missing_value": np.float32(-99.9)}),
        (np.float64([10, np.float32(1e20)]), {"missing_value": 1e20}),
        (np.float32([10, -999]), {"missing_value": "-999"}),
        (np.float32([10, -999]), {"missing_value": "-888.f, -999.f"}),
        (np.float32([10, -999]), {"FillValue": np.float32(-999)}),
        (np.float32([10, -999]), {"_FillValue": 1e20, "missing_value": np.float32([-888, -999])}),
        (np.float32([10, -999]), {"file_attrs": {"missing_value": -999.0}}),
        (np.int16([10, -999]), {"fill_value": -999}),
        (np.int16([20, -999]), {"MissingValue": "-999", "scale_factor": "0.5"}),
        (np.int8([-56, -1]), {"_Unsigned": "true", "_FillValue": -1, "scale_factor": 0.05}),
        (np.int16([0, -1]), {"_FillValue": -1, "scale_factor": 0.0, "add_offset": 10.0}),
        (np.float32([10, 50]), {"valid_max": np.float32(40), "missing": 10}),
    ],
)
def test_what_is_declared_missing_is_hidden_in_states_and_observations(tmp_path, values, attrs):
    path = stored(tmp_path / "a.nc", values, **attrs)
    write(open_state(path), tmp_path / "again.nc")
    for found in (open_state(path), read_observations(path), open_state(tmp_path / "again.nc")):
        np.testing.assert_allclose(found.t, [10, NAN])


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "f4", "f8"])
def test_a_state_has_the_bits_that_xarray_gives(tmp_path, dtype):
    values = np.random.default_rng(0).integers(1, 120, 50).astype(dtype)
    packings = [{}, {"scale_factor": np.float32(0.1)}, {"scale_factor": 0.1}, {"add_offset": np.float32(273.15)}]
    packings += [{"scale_factor": np.float32(0.1), "add_offset": each(273.15)} for each in (np.float32, np.float64)]
    for number, packing in enumerate(packings):
        path = stored(tmp_path / f"{number}.nc", values, _FillValue=values[0], **packing)
        expected = xr.load_dataset(path).t
        found = open_state(path, chunks=None).t
        np.testing.assert_array_equal(found, expected, strict=True)
        assert found.encoding == expected.encoding


def test_another_variables_fill_value_hides_nothing_among_its_like(tmp_path):
    columns = {"t": [1.0, NAN, 2], "sst": [3.0, -9999, 4], "floor": [-10200.0, -9999, -8000]}
    encoding = {"t": {"_FillValue": -9999}, "sst": {"_FillValue": None}, "floor": {"_FillValue": None}}
    xr.Dataset({name: ("n", values) for name, values in columns.items()}).to_netcdf(
        tmp_path / "a.nc", encoding=encoding
    )
    table = read_observations(tmp_path / "a.nc")
    np.testing.assert_array_equal(table.loc[1, ["t", "sst", "floor"]], [NAN, NAN, -9999])


def test_netcdf_from_an_old_library_bears_no_marks(tmp_path):
    path = tmp_path / "wrfout"
    with h5py.File(path, "w") as file:
        field = file.create_dataset("T", data=np.float32([[1, 2, 3]]))
        for axis, name in enumerate(["Time", "west_east"]):
            scale = file.create_dataset(name, (field.shape[axis],), ">f4")
            scale.make_scale(f"This is a netCDF dimension but not a netCDF variable.{len(scale):10}")
            field.dims[axis].attach_scale(scale)
    assert identify(path) == "netCDF"
    assert dict(open_state(path).sizes) == {"Time": 1, "west_east": 3}

    with h5py.File(path, "a") as file:
        file["T"].attrs["ScaleFactor"] = 0.5
    assert open_state(path)["T"].values.tolist() == [[0.5, 1, 1.5]]

    with h5py.File(path, "a") as file:
        del file["T"].attrs["ScaleFactor"]
        file["loose"] = np.zeros(5)
    assert identify(path) == "HDF5"
