import netCDF4
import numpy as np
import pandas as pd
import pytest

from mammoth_dask.io import read_observations


@pytest.mark.parametrize(
    ("name", "variable", "rows", "time"),
    [
        ("sfc_tv_obs_2018041500.nc4", "virtual_temperature", 39, "2018-04-14 22:30"),
        ("gdas.t12z.adpupa_bufr.tm00.nc", "airTemperature", 158, "2020-11-01 12:00"),
    ],
)
def test_ioda(data, name, variable, rows, time):
    table = read_observations(data / "obs-ioda" / name, variables=variable)
    assert (len(table), table.time[0]) == (rows, pd.Timestamp(time))
    assert (table.attrs["units"][variable], table.attrs["units"]["pressure"]) == ("K", "Pa")
    with netCDF4.Dataset(data / "obs-ioda" / name) as file:
        np.testing.assert_array_equal(table[variable], file["ObsValue"][variable][:].filled(np.nan).ravel())
        np.testing.assert_array_equal(table.longitude, file["MetaData/longitude"][:].data)
        if "ObsError" in file.groups:
            np.testing.assert_array_equal(table.error, file["ObsError"][variable][:].filled(np.nan))


def test_ioda_radiances(tmp_path):
    with netCDF4.Dataset(tmp_path / "obs.nc", "w") as file:
        for dim, labels in {"Location": [0, 0], "Channel": [7, 8, 9]}.items():
            file.createDimension(dim, len(labels))
            file.createVariable(dim, "i4", (dim,))[:] = labels
        for name in ("latitude", "longitude"):
            file.createVariable(f"MetaData/{name}", "f4", ("Location",))[:] = [10, 20]
        for group in ("ObsValue", "ObsError"):
            array = file.createVariable(f"{group}/tb", "f4", ("Location", "Channel"), fill_value=-3e38)
            array[:] = [[1, 2, 3], [4, -3e38, 6]]
    table = read_observations(tmp_path / "obs.nc")
    assert table[["latitude", "Channel", "tb", "error"]].to_numpy()[2:].tolist() == [
        [10, 9, 3, 3],
        [20, 7, 4, 4],
        [20, 9, 6, 6],
    ]
