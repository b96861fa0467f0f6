import shutil

import netCDF4
import numpy as np
import pandas as pd

from mammoth_dask.io import read_observations


def test_argo(data):
    path = data / "pair-ostia-argo/2901623_prof.nc"
    table = read_observations(path)
    assert (len(table), table.TEMP.count(), read_observations(path, qc=False).TEMP.count()) == (8341, 8339, 8341)
    assert (table.attrs["units"]["TEMP"], table.attrs["units"]["pressure"]) == ("degree_Celsius", "decibar")
    assert table.time[0] == pd.Timestamp("2010-05-14 03:35")


def test_argo_delayed_mode_and_bad_positions(data, tmp_path):
    path = shutil.copyfile(data / "pair-ostia-argo/2901623_prof.nc", tmp_path / "copy")
    with netCDF4.Dataset(path, "a") as file:
        file["DATA_MODE"][0], file["POSITION_QC"][1], file["PRES_QC"][2, 0] = b"D", b"4", b"4"
        file["PRES_ADJUSTED"][0, :2], file["PRES_ADJUSTED_QC"][0, :2] = [5, 6], b"1"
        file["TEMP_ADJUSTED"][0, :2], file["TEMP_ADJUSTED_ERROR"][0, :2] = [20, 21], 0.25
        file["TEMP_ADJUSTED_QC"][0, :2] = [b"1", b"4"]
    table = read_observations(path, variables="TEMP")
    first, second, third = (table[index == table.N_PROF] for index in range(3))
    np.testing.assert_array_equal(first[["pressure", "TEMP", "TEMP_error"]], [[5, 20, 0.25], [6, np.nan, 0.25]])
    assert second.latitude.isna().all()
    assert third.pressure.isna().tolist()[:2] == [True, False]
    assert "PSAL" not in table
