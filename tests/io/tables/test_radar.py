import shutil

import h5py
import numpy as np
import pytest
import xarray as xr

from mammoth_dask.io import read_observations

pytestmark = pytest.mark.filterwarnings("error:.*open_.*_datatree")


def test_odim_volume(data):
    table = read_observations(data / "radar-brisbane/IDR66_20100206_111233.vol.h5")
    with h5py.File(data / "radar-brisbane/IDR66_20100206_111233.vol.h5") as file:
        stored = np.array([file[f"dataset{number}/data1/data"] for number in range(1, 15)])
    np.testing.assert_array_equal(table.DBZH, stored[stored > 0] * 0.5 - 32)
    np.testing.assert_array_equal(table.azimuth, np.nonzero(stored)[1])  # astart is -0.5
    far = table.iloc[table["range"].argmax()]
    slant, elevation = far["range"], np.radians(far.elevation)
    assert far.z == pytest.approx(slant * np.sin(elevation) + slant**2 / (2 * 4 / 3 * 6371e3), rel=2e-3)
    assert far.altitude - far.z == pytest.approx(175)
    np.testing.assert_allclose((table.latitude + 27.7181) * 110.8e3, table.y, atol=1500)
    np.testing.assert_allclose((table.longitude - 153.24) * 98.6e3, table.x, atol=1500)


def test_odim_undetect_is_no_echo(data, tmp_path):
    path = shutil.copyfile(data / "radar-brisbane/IDR66_20100206_111233.vol.h5", tmp_path / "copy")
    with h5py.File(path, "a") as file:
        for number in range(2, 15):
            del file[f"dataset{number}"]
        file["dataset1/data1/what"].attrs["nodata"] = 255.0
        stored = file["dataset1/data1/data"][:]
    assert len(read_observations(path)) == ((stored > 0) & (stored < 255)).sum()


def test_cfradial(data, tmp_path):
    import xradar

    (path,) = data.glob("radar-cfradial/*")
    table, source = read_observations(path), xr.load_dataset(path)
    np.testing.assert_array_equal(table.DBZH, source.sortby("azimuth").DBZH.to_series().dropna())
    assert table.attrs["units"]["DBZH"] == "dBZ"
    tree = xradar.transform.to_cfradial2(source)
    tree.attrs["history"] = ""
    xradar.io.to_cfradial2(tree, tmp_path / "version2.nc")
    np.testing.assert_allclose(np.sort(read_observations(tmp_path / "version2.nc").x), np.sort(table.x))
